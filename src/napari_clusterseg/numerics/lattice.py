"""Passes in which a pixel's cost for each cluster is its own plus its neighbours' weighted votes.

Costs and votes are (n_rows, n_clusters, width), with the rows of all slices in one sequence.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Shape, Spacing
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import neighbour_weights

T = TypeVar("T")
Costs: TypeAlias = Callable[[slice], Floats]
"""Gives the costs of some rows."""
Vote: TypeAlias = Callable[[Floats, slice], object]
"""Turns the costs of some rows into their votes, in place."""

_STRIP_VALUES = 2**17  # a strip stays in the second-level cache from one step to the next
_BAND_PIXELS, _BAND_ROWS = 2**17, 128  # a band stays in the third from one pass to the next


def each_strip(
    shape: Shape, n_clusters: int, work: Callable[[slice], T], progress: Progress, least: int = 1
) -> list[T]:
    """Work through a block's rows, those of all slices in one sequence, on all cores."""
    depth, height, width = shape
    strip = max(least, _STRIP_VALUES // (n_clusters * width))
    return map_strips(
        lambda *ends: work(slice(*ends)), depth * height, strip, progress, "Labelling"
    )


@dataclass(frozen=True, eq=False)
class Lattice:
    """The pixels of a block, and how much each neighbour's vote weighs."""

    shape: Shape
    weights: Floats
    """The window from its middle row and column on: the other three quarters mirror it."""
    progress: Progress
    band: slice | None = None
    """Its rows in the block, if it is a band. One thread then works on all of it at once."""

    @classmethod
    def of(cls, shape: Shape, spacing: Spacing, radius: int, progress: Progress = silent) -> Self:
        return cls(shape, _quarter_window(radius, spacing, shape[0]), progress)

    def scaled(self, strength: float) -> Self:
        return replace(self, weights=self.weights * np.float32(strength))

    @property
    def band_height(self) -> int:
        """How many rows it pays to take at once from costs that come `in_bands`."""
        depth, _, width = self.shape
        return max(_BAND_ROWS * self._reach, _BAND_PIXELS // width) if depth == 1 else 1

    @property
    def _reach(self) -> int:
        return int(self.weights.shape[1]) - 1

    def in_bands(self, n_passes: int, costs_on: Callable[[Self], Floats]) -> Costs:
        """Run all passes on the rows that are asked for, with the margin that reaches them.

        That spares memory, and threads need not wait for each other after each pass. In a volume
        the margins would be most of the work, so it goes whole.
        """
        depth, height, width = self.shape
        if depth > 1 or height <= self.band_height:
            return costs_on(self).__getitem__
        margin = n_passes * self._reach

        def of_rows(rows: slice) -> Floats:
            top, bottom = max(rows.start - margin, 0), min(rows.stop + margin, height)
            band = replace(self, shape=(1, bottom - top, width), band=slice(top, bottom))
            return costs_on(band)[rows.start - top : rows.stop - top]

        return of_rows

    def gather(self, n_clusters: int, work: Costs) -> Floats:
        """(n_rows, n_clusters, width), from what `work` gives for rows of the block."""
        if self.band:
            return work(self.band)
        depth, height, width = self.shape
        out = np.empty((depth * height, n_clusters, width), np.float32)
        each_strip(self.shape, n_clusters, lambda r: np.copyto(out[r], work(r)), self.progress)
        return out

    def labels(self, n_clusters: int, costs: Costs) -> Integers:
        """(n_rows, width): the cluster of least cost, from 0."""
        strips = each_strip(
            self.shape, n_clusters, lambda r: cheapest(costs(r)), self.progress, self.band_height
        )
        return np.concatenate(strips)

    def costs(self, own: Floats, votes: Floats) -> Floats:
        """Each pixel's own cost plus its neighbours' weighted votes."""
        return self.relax(own, votes, lambda *_: None, 0)

    def relax(self, own: Floats, votes: Floats, vote: Vote, n_passes: int) -> Floats:
        """The costs after all pixels have voted `n_passes` more times. It overwrites `votes`."""
        out = np.empty_like(own)
        for remaining in range(n_passes, -1, -1):
            self._pass(own, votes, vote if remaining else None, out)
            votes, out = out, votes
        return votes

    def _pass(self, own: Floats, votes: Floats, vote: Vote | None, out: Floats) -> None:
        def update(rows: slice) -> None:
            _add_votes(own, votes, self.shape[1], self.weights, rows.start, rows.stop, out)
            if vote:
                vote(out[rows], rows)

        if self.band:
            update(slice(0, len(own)))
        else:
            each_strip(self.shape, own.shape[1], update, self.progress)


@lru_cache(maxsize=16)
def _quarter_window(radius: int, spacing: Spacing, depth: int) -> Floats:
    window = neighbour_weights(radius, spacing, depth)
    quarter = window[:, window.shape[1] // 2 :, window.shape[2] // 2 :]
    return np.pad(quarter, [(0, 0), *((0, int(size == 1)) for size in quarter.shape[1:])])


@kernel
def _add_votes(
    own: Floats, votes: Floats, height: int, weights: Floats, start: int, stop: int, out: Floats
) -> None:
    """Each sweep adds the nine votes at steps of dy and dx, so a 3x3 window takes one.

    Beyond the border, the border's pixel votes. It indexes rather than slices, as counting a
    slice's references costs as much as a short row.
    """
    n_rows, n_clusters, width = own.shape
    n_slices, n_lines, n_columns = weights.shape
    last = width - 1
    for row in range(start, stop):
        z, y = divmod(row, height)
        for dz, line, column in np.ndindex(n_slices, n_lines - 1, n_columns - 1):
            dy, dx, step = line + 1, column + 1, np.uint64(column + 1)
            top = min(max(z + dz - n_slices // 2, 0) * height, n_rows - height)
            rows = top + max(y - dy, 0), top + y, top + min(y + dy, height - 1)
            # The middle row and column belong to the first sweep that meets them.
            upright = weights[dz, dy, 0] * np.float32(dx == 1)
            beside = weights[dz, 0, dx] * np.float32(dy == 1)
            middle = weights[dz, 0, 0] * np.float32(dx == dy == 1)
            shares = weights[dz, dy, dx], upright, beside, middle
            is_first = dz == line == column == 0
            for k in range(n_clusters):
                for at in range(np.uint64(max(0, width - 2 * dx))):
                    columns = at, at + step, at + step + step
                    total = own[row, k, at + step] if is_first else out[row, k, at + step]
                    out[row, k, at + step] = total + _nine(votes, k, rows, columns, shares)
                for end in range(min(2 * dx, width)):
                    x = end if end < dx else last + dx - end
                    clamped = np.uint64(max(x - dx, 0)), np.uint64(x), np.uint64(min(x + dx, last))
                    total = own[row, k, x] if is_first else out[row, k, x]
                    out[row, k, x] = total + _nine(votes, k, rows, clamped, shares)


@kernel
def _nine(
    votes: Floats, k: int, rows: tuple[int, ...], columns: tuple[Any, ...], shares: tuple[Any, ...]
) -> Any:
    (up, level, down), (left, x, right) = rows, columns
    corner, upright, beside, middle = shares
    above = votes[up, k, left] + votes[up, k, right]
    below = votes[down, k, left] + votes[down, k, right]
    return (
        corner * (above + below)
        + upright * (votes[up, k, x] + votes[down, k, x])
        + beside * (votes[level, k, left] + votes[level, k, right])
        + middle * votes[level, k, x]
    )


def cheapest(costs: Floats) -> Integers:
    """(n_rows, width) uint8: the cluster of least cost, from 0. The first wins a tie."""
    out = np.empty((len(costs), costs.shape[2]), np.uint8)
    _cheapest(costs, np.empty(costs.shape[2], np.float32), np.empty(costs.shape[2], np.int32), out)
    return out


@kernel
def _cheapest(costs: Floats, lowest: Floats, best: Integers, out: Integers) -> None:
    for row in range(len(costs)):
        first, labels = costs[row, 0], out[row]
        for x in range(len(labels)):
            lowest[x], best[x] = first[x], 0
        for cluster in range(1, costs.shape[1]):
            values = costs[row, cluster]
            for x in range(len(labels)):
                gain = np.int32(values[x] < lowest[x]) * np.int32(cluster)
                best[x] = max(best[x], gain)
                lowest[x] = np.minimum(lowest[x], values[x])
        for x in range(len(labels)):
            labels[x] = best[x]
