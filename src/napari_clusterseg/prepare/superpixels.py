"""SLIC superpixels (Achanta et al., 2012), and measurements within each of them.

SLIC is k-means of colour and place, started from a grid. Here a pixel chooses among the grid's
nodes at the corners of the box that it lies in. Each box is held contiguously, so every loop
vectorises, and a cell depends on the pixels within `slic_reach` alone.
"""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Shape, Spacing
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.absorption import absorb_small
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.components import pieces_of_runs, run_lengths
from napari_clusterseg.numerics.filters import gaussian_blur

f32 = np.float32

ROUNDS = 4
_BLUR = 0.8  # pixels
_SMALLEST = 0.25  # of a grid cell
_NOWHERE = f32(1e9)  # the place of a node without pixels
_STRIP_PIXELS = 2**17


def grid_steps(shape: Shape, spacing: Spacing, pixels_each: float) -> Shape:
    """The sides in pixels of a cell of this size that is as near a cube as the image allows."""
    sides = np.geomspace(min(spacing), np.multiply(shape, spacing).max(), 400)
    steps = np.clip(np.rint(sides[:, None] / spacing), 1, shape)
    z, y, x = steps[np.abs(np.log(steps.prod(axis=1) / pixels_each)).argmin()]
    return int(z), int(y), int(x)


def slic_reach(steps: Shape) -> Shape:
    """How far the pixels of a cell, and all that decides them, lie from any one of them."""
    z, y, x = (math.ceil((ROUNDS + 1.5) * step) if step > 1 else 0 for step in steps)
    return z, y, x


def slic_cells(
    colours: Floats,
    valid: Booleans | None,
    steps: Shape,
    compactness: float,
    origin: Shape = (0, 0, 0),
    progress: Progress = silent,
) -> Integers:
    """Each pixel's cell, as int32 (Z, Y, X); -1 if it is not valid.

    `colours` is (C, Z, Y, X), and `origin` its place on the grid. A cell may be empty or in pieces.
    """
    shape = colours.shape[1:]
    before = [(at + step // 2) % step for at, step in zip(origin, steps, strict=True)]
    counts = [-(-(pad + n) // step) for pad, n, step in zip(before, shape, steps, strict=True)]
    z, y, x = (slice(pad, pad + size) for pad, size in zip(before, shape, strict=True))
    padded = np.zeros((len(colours) + 1, *np.multiply(counts, steps)), f32)
    padded[0, z, y, x] = 1 if valid is None else valid
    padded[1:, z, y, x] = colours
    # NumPy moves a box's row several times as fast if it is one item.
    row = np.dtype((np.void, padded.itemsize * steps[2]))
    split = counts[0], steps[0], counts[1], steps[1], counts[2]
    rows = padded.view(row).reshape(-1, *split).transpose(1, 3, 5, 0, 2, 4).ravel()
    boxes = rows.view(f32).reshape(math.prod(counts), len(padded), -1)

    choices = _cluster_boxes(boxes, counts, steps, compactness, progress)
    cells = choices.view(row).reshape(*counts, *steps[:2]).transpose(0, 3, 1, 4, 2).ravel()
    return np.ascontiguousarray(cells.view(np.int32).reshape(padded.shape[1:])[z, y, x])


def _cluster_boxes(
    boxes: Floats, counts: list[int], steps: Shape, compactness: float, progress: Progress
) -> Integers:
    """The node of each pixel of (n_boxes, 1 + C, pixels) boxes, whose first plane is validity."""
    corners = np.array(list(itertools.product(*(range(min(step, 2)) for step in steps))))
    grid = counts + corners[-1]
    views = [tuple(map(slice, corner, corner + counts)) for corner in corners]
    numbers = np.arange(grid.prod(), dtype=np.int32).reshape(grid)
    nodes = np.stack([numbers[view].ravel() for view in views], axis=1)
    # Places count from the candidate's own node, so a block computes just what the whole does.
    within = (np.indices(steps).reshape(3, -1).T + 0.5) / steps
    places = (compactness * (within - corners[:, None])).transpose(0, 2, 1).astype(f32, order="C")

    choices = np.empty((len(boxes), boxes.shape[2]), np.int32)
    centers = np.zeros((numbers.size, boxes.shape[1] + 2), f32)
    sums = np.empty((*nodes.shape, centers.shape[1] + 1), f32)

    def assign(start: int, stop: int) -> None:
        part = slice(start, stop)
        _assign(boxes[part], nodes[part], places, centers, done, choices[part], sums[part])

    for done in range(ROUNDS + 1):
        progress("Superpixels", done, ROUNDS + 1)
        map_strips(assign, len(boxes), -(-_STRIP_PIXELS // boxes.shape[2]))
        if done < ROUNDS:
            _move_centers(nodes, sums, centers)
    return choices


@kernel
def _move_centers(nodes: Integers, sums: Floats, centers: Floats) -> None:
    """To the means of their pixels, from what `_assign` has summed in each box."""
    totals = np.zeros((len(centers), sums.shape[2]), f32)
    for corner in range(nodes.shape[1]):
        for box, node in enumerate(nodes[:, corner]):
            for c in range(sums.shape[2]):
                totals[node, c] += sums[box, corner, c]
    for node, c in np.ndindex(centers.shape):
        centers[node, c] = totals[node, c + 1] / totals[node, 0] if totals[node, 0] else _NOWHERE


@kernel
def _assign(
    boxes: Floats,
    nodes: Integers,
    places: Floats,
    centers: Floats,
    rounds_done: int,
    choices: Integers,
    sums: Floats,
) -> None:
    """Give pixels to their nearest centres, and sum each one's count, colours and places."""
    n_boxes, n_planes, size = boxes.shape
    n_channels = n_planes - 1
    least, distance = np.empty(size, f32), np.empty(size, f32)
    for b in range(n_boxes):
        box, choice = boxes[b], choices[b]
        for p in range(size):
            least[p], choice[p] = np.inf, 0
        for k in range(len(places)):
            node, place = nodes[b, k], places[k]
            z, y, x = centers[node, -3], centers[node, -2], centers[node, -1]
            for p in range(size):
                dz, dy, dx = place[0, p] - z, place[1, p] - y, place[2, p] - x
                distance[p] = dz * dz + dy * dy + dx * dx
            for c in range(n_channels if rounds_done else 0):  # the first cells are the grid's
                mean = centers[node, c]
                for p in range(size):
                    distance[p] += (box[c + 1, p] - mean) * (box[c + 1, p] - mean)
            for p in range(size):  # a box's nodes ascend
                choice[p] = max(choice[p], np.int32(np.int32(distance[p] < least[p]) * node))
                least[p] = np.minimum(least[p], distance[p])
        for p in range(size):
            choice[p] = (choice[p] + 1) * np.int32(box[0, p]) - 1
        for k in range(len(places) if rounds_done < ROUNDS else 0):  # no round follows the last
            node, place, member = nodes[b, k], places[k], distance
            count = z = y = x = f32(0)
            for p in range(size):
                member[p] = weight = f32(choice[p] == node)
                count += weight
                z += weight * place[0, p]
                y += weight * place[1, p]
                x += weight * place[2, p]
            sums[b, k, 0], sums[b, k, -3], sums[b, k, -2], sums[b, k, -1] = count, z, y, x
            for c in range(1, n_planes):
                total = f32(0)
                for p in range(size):
                    total += member[p] * box[c, p]
                sums[b, k, c] = total


def smoothed(colours: Floats, steps: Shape) -> Floats:
    """What superpixels are drawn on: (C, Z, Y, X) colours without their finest grain."""
    return gaussian_blur(colours, blur_sigmas(steps))


def blur_sigmas(steps: Shape) -> tuple[float, float, float]:
    z, y, x = (min(_BLUR, step / 10) if 2 * step > max(steps) else 0.0 for step in steps)
    return z, y, x


@dataclass(frozen=True, eq=False)
class Superpixels:
    ids: Integers
    """int32 (Z, Y, X) from 0, with every number used; -1 where a pixel is not valid."""
    count: int

    @classmethod
    def numbered(cls, labels: Integers, valid: Booleans | None) -> Self:
        """One superpixel for each label within `valid`, 0 included, in the labels' order."""
        values = labels.ravel() if valid is None else labels[valid]
        if values.max() < 4 * labels.size:
            used = np.bincount(values.astype(np.intp)) > 0
            numbers = (np.cumsum(used, dtype=np.int32) - 1)[values]
        else:
            numbers = np.unique(values, return_inverse=True)[1].astype(np.int32)
        ids = np.full(labels.shape, -1, np.int32)
        ids.ravel()[... if valid is None else valid.ravel()] = numbers
        return cls(ids, int(numbers.max()) + 1)

    @classmethod
    def connected(
        cls,
        smooth: Floats,
        valid: Booleans | None,
        steps: Shape,
        compactness: float,
        progress: Progress = silent,
    ) -> Self:
        """SLIC's cells in connected pieces, each small one joined to its likest neighbour."""
        cells = slic_cells(smooth, valid, steps, compactness, progress=progress)
        runs = starts, lengths, owners = run_lengths(cells)
        pieces = pieces_of_runs(runs, cells.shape, corners=False).astype(np.int32)
        sums = np.zeros((pieces.max() + 1, len(smooth) + 1))
        _add_runs(pieces, starts, lengths, smooth.reshape(len(smooth), -1), sums)
        bounds = np.full(len(sums), _SMALLEST * math.prod(steps))
        is_small, usable = sums[:, 0] < bounds, np.where(owners >= 0, pieces, -1)
        links = _links_of_small(starts, usable, is_small, cells.shape)
        found = cls.numbered(absorb_small(sums, *links, bounds)[0][pieces], owners >= 0)
        return cls(found.ids.repeat(lengths).reshape(cells.shape), found.count)

    @cached_property
    def _runs(self) -> tuple[Integers, Integers, Integers]:
        """The number, flat start and length of each run along a row."""
        starts, lengths, owners = run_lengths(self.ids)
        return owners, starts, lengths

    @cached_property
    def _run_places(self) -> tuple[Integers, ...]:
        return np.unravel_index(self._runs[1], self.ids.shape)

    @cached_property
    def sizes(self) -> Floats:
        owners, _, lengths = self._runs
        return np.bincount(owners + 1, lengths)[1:].astype(float)

    @cached_property
    def centroids(self) -> Floats:
        """(count, 3) in pixels."""
        (owners, _, lengths), (z, y, x) = self._runs, self._run_places
        sums = [np.bincount(owners + 1, lengths * at)[1:] for at in (z, y, x + (lengths - 1) / 2)]
        return np.transpose(sums / self.sizes)

    def means(self, planes: Floats) -> Floats:
        """(count, C) of float32 (C, Z, Y, X) planes, which may have half the height and width."""
        sums = np.zeros((self.count, len(planes) + 1))
        _add_runs(*self._spans(planes.shape[1:]), planes.reshape(len(planes), -1), sums)
        return (sums[:, 1:] / sums[:, :1]).astype(np.float32)

    def shares(self, codes: Integers, n_codes: int) -> Floats:
        """(count, n_codes) histograms of int32 (Z, Y, X) codes, which may be halved likewise."""
        counts = np.zeros((self.count, n_codes), np.float32)
        _count_runs(*self._spans(codes.shape), codes.ravel(), counts)
        return counts / counts.sum(axis=1, keepdims=True)

    def _spans(self, shape: tuple[int, ...]) -> tuple[Integers, Integers, Integers]:
        """`_runs`, on the full grid or the halved one."""
        return self._runs if shape == self.ids.shape else self._halved_runs

    @cached_property
    def _halved_runs(self) -> tuple[Integers, Integers, Integers]:
        (owners, _, lengths), (z, y, x) = self._runs, self._run_places
        _, height, width = self.ids.shape
        rows = (z * ((height + 1) // 2) + (y >> 1)) * ((width + 1) // 2)
        return owners, rows + (x >> 1), ((x & 1) + lengths + 1) >> 1


@kernel
def _links_of_small(
    starts: Integers, pieces: Integers, is_small: Booleans, shape: tuple[int, int, int]
) -> tuple[Integers, Integers]:
    """Pairs of the runs' pieces that share a face, where either is small. -1 touches nothing.

    Of two runs that touch, one starts beside the other.
    """
    depth, height, width = shape
    links, count = np.empty((2, 5 * len(starts)), np.int32), 0
    for dz, dy, dx in ((0, 0, -1), (0, -1, 0), (0, 1, 0), (-1, 0, 0), (1, 0, 0)):
        z = y = line_start = other = 0
        for run in range(len(starts) if depth > abs(dz) else 0):
            if starts[run] >= line_start + width:
                line_start += width
                z, y = divmod(line_start // width, height)
            if 0 <= z + dz < depth and 0 <= y + dy < height and starts[run] + dx >= line_start:
                beside = starts[run] + (dz * height + dy) * width + dx
                while other + 1 < len(starts) and starts[other + 1] <= beside:
                    other += 1
                a, b = links[0, count], links[1, count] = pieces[run], pieces[other]
                count += (a != b) & (min(a, b) >= 0) & (is_small[a] | is_small[b])
    return links[0, :count], links[1, :count]


@kernel
def _add_runs(
    owners: Integers, starts: Integers, lengths: Integers, planes: Floats, sums: Floats
) -> None:
    for run, owner in enumerate(owners):
        if owner >= 0:
            sums[owner, 0] += lengths[run]
            for c in range(len(planes)):
                total = np.float32(0)
                for at in range(np.uint64(starts[run]), np.uint64(starts[run] + lengths[run])):
                    total += planes[c, at]
                sums[owner, c + 1] += total


@kernel
def _count_runs(
    owners: Integers, starts: Integers, lengths: Integers, codes: Integers, counts: Floats
) -> None:
    for run, owner in enumerate(owners):
        if owner >= 0:
            for at in range(starts[run], starts[run] + lengths[run]):
                counts[owner, codes[at]] += 1
