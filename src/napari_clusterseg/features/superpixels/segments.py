"""Superpixels, and measurements within each of them."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats, Integers
from napari_clusterseg.block import Shape
from napari_clusterseg.compiled import kernel
from napari_clusterseg.features.superpixels.borders import components
from napari_clusterseg.features.superpixels.slic import slic_cells
from napari_clusterseg.filters.linear import gaussian_blur
from napari_clusterseg.progress import Progress, silent

BLUR = 0.8  # pixels
_SMALLEST = 0.25  # of a grid cell


def smoothed(colours: Floats, steps: Shape) -> Floats:
    """What superpixels are drawn on: (C, Z, Y, X) colours without their finest grain."""
    return gaussian_blur(colours, blur_sigmas(steps))


def blur_sigmas(steps: Shape) -> tuple[float, float, float]:
    z, y, x = (min(BLUR, step / 10) if 2 * step > max(steps) else 0.0 for step in steps)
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
        starts = _run_starts(cells)
        owners, lengths = cells.ravel()[starts[:-1]], np.diff(starts)
        first, second = _touching_runs(starts, cells.shape)
        sides = owners[first], owners[second]
        alike = np.equal(*sides)
        same = np.flatnonzero(alike)
        pieces = components(len(owners), first[same], second[same]).astype(np.int32)
        sums = np.zeros((pieces.max() + 1, len(smooth) + 1))
        _add_runs(pieces, starts[:-1], starts[1:], smooth.reshape(len(smooth), -1), sums)
        across = np.flatnonzero(~alike & (np.minimum(*sides) >= 0))
        smallest = _SMALLEST * math.prod(steps)
        groups = _absorb_small(sums, pieces[first[across]], pieces[second[across]], smallest)
        runs = cls.numbered(groups[pieces], owners >= 0)
        return cls(runs.ids.repeat(lengths).reshape(cells.shape), runs.count)

    @cached_property
    def _runs(self) -> tuple[Integers, Integers]:
        """Where each run of one number along a row starts (and the last ends), and its number."""
        starts = _run_starts(self.ids)
        return starts, self.ids.ravel()[starts[:-1]]

    @cached_property
    def sizes(self) -> Floats:
        starts, owners = self._runs
        return np.bincount(owners + 1, np.diff(starts))[1:].astype(float)

    @cached_property
    def centroids(self) -> Floats:
        """(count, 3) in pixels."""
        starts, owners = self._runs
        lengths = np.diff(starts)
        z, y, x = np.unravel_index(starts[:-1], self.ids.shape)
        sums = [np.bincount(owners + 1, lengths * at)[1:] for at in (z, y, x + (lengths - 1) / 2)]
        return np.transpose(sums / self.sizes)

    def means(self, planes: Floats) -> Floats:
        """(count, C) of float32 (C, Z, Y, X) planes, which may have half the height and width."""
        sums = np.zeros((self.count, len(planes) + 1))
        _add_runs(*self._spans(planes.shape[1:]), planes.reshape(len(planes), -1), sums)
        return (sums[:, 1:] / sums[:, :1]).astype(np.float32)

    def shares(self, words: Integers, n_words: int) -> Floats:
        """(count, n_words) histograms of int32 (Z, Y, X) words, which may be halved likewise."""
        counts = np.zeros((self.count, n_words), np.float32)
        _count_runs(*self._spans(words.shape), words.ravel(), counts)
        return counts / counts.sum(axis=1, keepdims=True)

    def _spans(self, shape: tuple[int, ...]) -> tuple[Integers, Integers, Integers]:
        """Each run's owner, start and end, on the full grid or the halved one."""
        starts, owners = self._runs
        return (owners, starts[:-1], starts[1:]) if shape == self.ids.shape else self._halved_spans

    @cached_property
    def _halved_spans(self) -> tuple[Integers, Integers, Integers]:
        starts, owners = self._runs
        _, height, width = self.ids.shape
        z, y, x = np.unravel_index(starts[:-1], self.ids.shape)
        rows = (z * ((height + 1) // 2) + (y >> 1)) * ((width + 1) // 2)
        return owners, rows + (x >> 1), rows + ((x + np.diff(starts) + 1) >> 1)


def _touching_runs(starts: Integers, shape: tuple[int, ...]) -> tuple[Integers, Integers]:
    """Pairs of runs that share a face. Of two that overlap, one starts beside the other."""
    _, height, width = shape
    runs = np.arange(len(starts) - 1)
    run_at, begins = runs.repeat(np.diff(starts)), starts[:-1]
    follows = runs[begins % width > 0]
    first, second = [follows], [follows - 1]
    for stride, size in ((width, height), (width * height, shape[0])):
        if size > 1:
            place = begins // stride % size
            for inside, offset in ((place > 0, -stride), (place < size - 1, stride)):
                first.append(runs[inside])
                second.append(run_at[begins[inside] + offset])
    return np.concatenate(first), np.concatenate(second)


def _absorb_small(sums: Floats, first: Integers, second: Integers, smallest: float) -> Integers:
    """Each piece's group. `sums` holds its size, then its summed colours."""
    groups: Integers = np.arange(len(sums))
    while True:
        own = np.arange(len(sums))
        likest, least = own.copy(), np.full(len(sums), np.inf)
        _find_likest(sums, groups, first, second, smallest, likest, least)
        if np.array_equal(likest, own):
            return groups
        joined = components(len(sums), own, likest)
        sums = np.column_stack([np.bincount(joined, column) for column in sums.T])
        groups = joined[groups]


@kernel
def _find_likest(
    sums: Floats,
    groups: Integers,
    first: Integers,
    second: Integers,
    smallest: float,
    likest: Integers,
    least: Floats,
) -> None:
    for pair in range(len(first)):
        a, b = groups[first[pair]], groups[second[pair]]
        if a != b and min(sums[a, 0], sums[b, 0]) < smallest:
            gap = 0.0
            for c in range(1, sums.shape[1]):
                gap += (sums[a, c] / sums[a, 0] - sums[b, c] / sums[b, 0]) ** 2
            if sums[a, 0] < smallest and gap < least[a]:
                likest[a], least[a] = b, gap
            if sums[b, 0] < smallest and gap < least[b]:
                likest[b], least[b] = a, gap


@kernel
def _run_starts(ids: Integers) -> Integers:
    flat, width = ids.ravel(), ids.shape[2]
    starts = np.empty(len(flat) + 1, np.int64)
    n = 0
    for row in range(0, len(flat), width):
        starts[n] = row
        n += 1
        for at in range(row + 1, row + width):
            starts[n] = at  # kept only if a run starts here, which spares a branch
            n += flat[at] != flat[at - 1]
    starts[n] = len(flat)
    return starts[: n + 1].copy()


@kernel
def _add_runs(
    owners: Integers, starts: Integers, ends: Integers, planes: Floats, sums: Floats
) -> None:
    for run, owner in enumerate(owners):
        if owner >= 0:
            sums[owner, 0] += ends[run] - starts[run]
            for c in range(len(planes)):
                total = np.float32(0)
                for at in range(np.uint64(starts[run]), np.uint64(ends[run])):
                    total += planes[c, at]
                sums[owner, c + 1] += total


@kernel
def _count_runs(
    owners: Integers, starts: Integers, ends: Integers, words: Integers, counts: Floats
) -> None:
    for run, owner in enumerate(owners):
        if owner >= 0:
            for at in range(starts[run], ends[run]):
                counts[owner, words[at]] += 1
