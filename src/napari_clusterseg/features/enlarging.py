"""Carry superpixels from a reduced level to full resolution, along the image's own edges."""

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Shape
from napari_clusterseg.compiled import kernel


def enlarge(
    coarse: Integers, means: Floats, factors: Shape, planes: Floats, origin: Shape
) -> Integers:
    """The superpixels of the (C, Z, Y, X) block `planes`, which starts at `origin` of its frame.

    `coarse` is the frame's reduced level, numbered from 1 with 0 where it is not valid, and `means`
    holds each superpixel's value in the planes.

    One axis at a time, the middle of every coarse pixel keeps its number, and the border between
    two middles goes where it fits best. So a connected superpixel stays connected, even in noise,
    and a pixel depends on none that is further away than `factors`.
    """
    middles = []
    for axis, (at, size, factor) in enumerate(zip(origin, planes.shape[1:], factors, strict=True)):
        cells = np.arange(at // factor, (at + size - 1) // factor + 1)
        coarse = coarse[(slice(None),) * axis + (slice(cells[0], cells[-1] + 1),)]
        middles.append(np.clip(cells * factor + factor // 2 - at, 0, size - 1))
    levels = [planes]
    for axis in (0, 1):
        keep_all = factors[axis] == 1
        levels.append(levels[-1] if keep_all else levels[-1].take(middles[axis], axis + 1))
    ids = np.array(coarse, np.int32, order="C")
    for axis in (2, 1, 0):
        if factors[axis] > 1:
            values = levels[axis]
            fine = np.empty(values.shape[1:], np.int32)
            lines = int(np.prod(fine.shape[:axis])), -1, int(np.prod(fine.shape[axis + 1 :]))
            _place_borders(
                ids.reshape(lines),
                middles[axis],
                values.reshape(len(values), *lines),
                means,
                fine.reshape(lines),
            )
            ids = fine
    return ids


@kernel
def _place_borders(
    coarse: Integers, middles: Integers, values: Floats, means: Floats, fine: Integers
) -> None:
    """Enlarge the middle axis of (outer, n, inner) numbers."""
    n_outer, size, n_inner = fine.shape
    for outer in range(n_outer):
        cell = 0
        for at in range(size):
            cell += cell + 1 < len(middles) and 2 * at >= middles[cell] + middles[cell + 1]
            for inner in range(n_inner):
                fine[outer, at, inner] = coarse[outer, cell, inner]
        for cell in range(len(middles) - 1):
            start, stop = middles[cell] + 1, middles[cell + 1]
            for inner in range(n_inner):
                before, after = coarse[outer, cell, inner], coarse[outer, cell + 1, inner]
                if before == after:
                    continue
                cut, cost, least = start, 0.0, 0.0
                if after == 0:
                    cut = stop
                elif before > 0:
                    for at in range(start, stop):
                        for c in range(len(values)):
                            value = values[c, outer, at, inner]
                            cost += (value - means[before - 1, c]) ** 2
                            cost -= (value - means[after - 1, c]) ** 2
                        if cost < least:
                            cut, least = at + 1, cost
                for at in range(start, stop):
                    fine[outer, at, inner] = before if at < cut else after
