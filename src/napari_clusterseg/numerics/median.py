"""Median filters, by a sorting network that ranks many windows side by side."""

from functools import cache

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Shape
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import (
    copy_window,
    flat_offsets,
    mirrored,
    mirrored_range,
    offsets_within,
)

ADAPTIVE_REACH: Shape = (0, 3, 3)

_LANES = 256  # windows sorted at once; they stay in the first-level cache
_STRIP = 2**16


def median_filter(planes: Floats, reach: Shape) -> Floats:
    """The median of the window that extends `reach` pixels along Z, Y and X."""
    padded = mirrored(planes, reach)
    offsets = flat_offsets(offsets_within(reach), padded.shape)
    flat, margin = padded.ravel(), offsets[-1]
    # Each median is stored at its window's first corner, which leaves the margins at the far end.
    out = np.empty_like(flat)

    def rank(start: int, stop: int) -> None:
        out[start:stop] = _ranks(flat, np.arange(start, stop) + margin, offsets)[1]

    map_strips(rank, flat.size - 2 * margin, _STRIP)
    return np.ascontiguousarray(out.reshape(padded.shape)[tuple(map(slice, planes.shape))])


def adaptive_median(
    planes: Floats, suspects: Booleans | None, progress: Progress = silent
) -> Floats:
    """Replace each pixel that is the extreme of its window by the median, slice by slice.

    The window grows from 3x3 to 7x7 until its median is no extreme. If `suspects` are given, only
    they are visited, and those in a flat 3x3 window are kept: they are saturated, not impulses.
    """
    height, width, margin = *planes.shape[2:], ADAPTIVE_REACH[-1]
    rows = np.require(planes, np.float32, ["C", "W"]).reshape(-1, width)
    out = np.empty_like(rows)
    visit = np.broadcast_to(True, rows.shape) if suspects is None else suspects.reshape(rows.shape)
    # All slices are stacked, each with its own margin.
    lines = np.add.outer(np.arange(0, len(rows), height), mirrored_range(height, margin)).ravel()
    columns = mirrored_range(width, margin)
    reaches = [(0, radius, radius) for radius in range(1, margin + 1)]
    windows = [flat_offsets(offsets_within(reach), (0, len(columns))) for reach in reaches]

    def clean(start: int, stop: int) -> None:
        own_rows = np.arange(start, stop)
        tops = own_rows + own_rows // height * 2 * margin
        padded = np.empty((tops[-1] + 2 * margin + 1 - tops[0], len(columns)), np.float32)
        copy_window(rows, lines[tops[0] :][: len(padded)], columns, padded)
        out[start:stop] = rows[start:stop]
        flat, cleaned = padded.ravel(), out[start:stop].ravel()
        shifts = (tops - tops[0] + margin) * len(columns) + margin - (own_rows - start) * width
        pixels = np.flatnonzero(visit[start:stop])
        places = pixels + shifts[pixels // width]
        for offsets in windows:
            low, median, high = _ranks(flat, places, offsets)
            own = flat[places]
            settled = (low < median) & (median < high)
            cleaned[pixels] = np.where(settled & (low < own) & (own < high), own, median)
            left = np.flatnonzero(~settled if suspects is None else ~settled & (low < high))
            pixels, places = pixels[left], places[left]

    map_strips(clean, len(rows), max(1, 4 * _STRIP // width), progress, "Removing impulses")
    return out.reshape(planes.shape)


def _ranks(flat: Floats, places: Integers, offsets: Integers) -> Floats:
    """(3, n): the least, median and greatest value of the window around each ascending place."""
    out = np.empty((3, len(places)), np.float32)
    lanes = np.empty((len(offsets), _LANES), np.float32)
    _rank_windows(flat, places, offsets, _network(len(offsets)), lanes, out)
    return out


@cache
def _network(size: int) -> Integers:
    """(n, 2) swaps: Batcher's odd-even merge sort, less those that the three ranks do not need."""
    swaps = []
    for run in (1 << level for level in range(size.bit_length())):
        for gap in (run >> level for level in range(run.bit_length())):
            for first in range(gap % run, size - gap, 2 * gap):
                for low in range(first, min(first + gap, size - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        swaps.append((low, low + gap))
    needed, kept = {0, size // 2, size - 1}, []
    for swap in reversed(swaps):
        if needed.intersection(swap):
            needed.update(swap)
            kept.append(swap)
    return np.array(kept[::-1], np.intp).reshape(-1, 2)


@kernel
def _rank_windows(
    flat: Floats, places: Integers, offsets: Integers, swaps: Integers, lanes: Floats, out: Floats
) -> None:
    size, n_lanes = lanes.shape
    for start in range(0, len(places), n_lanes):
        count = min(n_lanes, len(places) - start)
        here = places[start:]
        for tap in range(size):
            lane, shifted = lanes[tap], flat[here[0] + offsets[tap] :]
            if here[count - 1] - here[0] == count - 1:
                for x in range(count):
                    lane[x] = shifted[x]
            else:
                for x in range(count):
                    lane[x] = shifted[np.uint64(here[x] - here[0])]
        for swap in range(len(swaps)):
            lower, upper = lanes[swaps[swap, 0]], lanes[swaps[swap, 1]]
            for x in range(count):
                a, b = lower[x], upper[x]
                lower[x], upper[x] = np.minimum(a, b), np.maximum(a, b)
        for rank in range(3):
            lane, target = lanes[rank * (size // 2)], out[rank, start:]
            for x in range(count):
                target[x] = lane[x]
