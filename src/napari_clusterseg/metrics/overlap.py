"""How many pixels each label shares with each true label."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeAlias

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats, Integers, is_lazy
from napari_clusterseg.core.threads import map_strips

_STRIP = 2**18  # pixels; a strip's keys then stay in the processor's cache
MAX_CONTESTED = 8192
"""Labels with no clear partner that are paired exactly; the time grows with their square."""

_Tally: TypeAlias = tuple[Integers, Integers, Integers]
"""Distinct pairs of values, and how often each occurs."""


def short_codes(values: Integers) -> tuple[Integers, Integers]:
    """A short ascending list that holds all the 1-D values, and each value's place in it."""
    low, high = int(values.min()), int(values.max())
    if high - low > _STRIP:  # Labels come in runs, so it is enough to sort the first of each.
        starts = np.flatnonzero(np.append(True, values[1:] != values[:-1]))
        listed, places = np.unique(values[starts], return_inverse=True)
        return listed.astype(np.int64), places.repeat(np.diff(starts, append=len(values)))
    places = values.astype(np.int64)
    return np.arange(low, high + 1), np.subtract(places, low, out=places)


def _tally(first: Integers, second: Integers, scored: Booleans | None = None) -> _Tally:
    if scored is not None and not scored.all():
        first, second = first[scored], second[scored]
    if first.size == 0:
        return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64)
    first_values, keys = short_codes(first.ravel())
    second_values, places = short_codes(second.ravel())
    keys *= len(second_values)
    keys += places
    if len(first_values) * len(second_values) <= _STRIP:
        counts = np.bincount(keys)
        keys = np.flatnonzero(counts)
        counts = counts[keys]
    else:
        keys, counts = np.unique(keys, return_counts=True)
    rows, columns = np.divmod(keys, len(second_values))
    return first_values[rows], second_values[columns], counts


def _tally_in_parts(*arrays: AnyArray) -> list[_Tally]:
    chunks = next((array.chunks for array in arrays if is_lazy(array)), None)
    if chunks is None:
        flat = [array.reshape(-1) for array in arrays]
        return map_strips(lambda a, b: _tally(*(each[a:b] for each in flat)), flat[0].size, _STRIP)
    import dask
    import dask.array as da

    blocks = (da.asarray(array).rechunk(chunks).to_delayed().ravel() for array in arrays)
    return list(dask.compute(*(dask.delayed(_tally)(*each) for each in zip(*blocks, strict=True))))


@dataclass(frozen=True, eq=False)
class Overlap:
    """A sparse contingency table: one entry for each pair of labels that share a pixel."""

    label_values: Integers
    truth_values: Integers
    rows: Integers
    """Each entry's place in `label_values`."""
    columns: Integers
    """Each entry's place in `truth_values`."""
    counts: Floats

    @classmethod
    def count(cls, labels: AnyArray, truth: AnyArray, scored: AnyArray | None = None) -> Self:
        """Count over integer arrays of one shape, in memory or lazy."""
        parts = _tally_in_parts(labels, truth, *(() if scored is None else (scored,)))
        return cls._of_pairs(*map(np.concatenate, zip(*parts, strict=True)))

    @classmethod
    def _of_pairs(cls, labels: np.ndarray, truth: np.ndarray, counts: np.ndarray) -> Self:
        label_values, rows = np.unique(labels, return_inverse=True)
        truth_values, columns = np.unique(truth, return_inverse=True)
        keys, entries = np.unique(rows * len(truth_values) + columns, return_inverse=True)
        rows, columns = np.divmod(keys, max(len(truth_values), 1))
        return cls(label_values, truth_values, rows, columns, _sums(entries, counts))

    @cached_property
    def total(self) -> float:
        return float(self.counts.sum())

    @cached_property
    def label_sizes(self) -> Floats:
        return _sums(self.rows, self.counts)

    @cached_property
    def truth_sizes(self) -> Floats:
        return _sums(self.columns, self.counts)

    @cached_property
    def iou(self) -> Floats:
        """Each entry's intersection over union."""
        both = self.label_sizes[self.rows] + self.truth_sizes[self.columns]
        return self.counts / (both - self.counts)

    @cached_property
    def background(self) -> int | None:
        """The label that best overlaps the truth's 0, if the truth has one."""
        entries = np.flatnonzero(self.truth_values[self.columns] == 0)
        if len(entries) == 0:
            return None
        best = entries[np.lexsort((self.counts[entries], self.iou[entries]))[-1]]
        return int(self.label_values[self.rows[best]])

    def as_foreground(self) -> Self:
        """The table of background (0) and all the rest (1), on both sides."""
        found = self.label_values[self.rows] != self.background
        true = self.truth_values[self.columns] != 0
        return self._of_pairs(found.astype(np.int64), true.astype(np.int64), self.counts)

    @cached_property
    def matched(self) -> Integers:
        """The entries of the one-to-one pairing that covers the most pixels."""
        # The fraction is worth under a pixel in all. It settles ties, which numbering would else.
        worth = self.counts + self.iou / (len(self.truth_values) + 1)
        # A pair worth its two best rivals together is in a best pairing. That settles most.
        sure = worth > _best_rival(self.rows, worth) + _best_rival(self.columns, worth)
        taken = np.isin(self.rows, self.rows[sure]) | np.isin(self.columns, self.columns[sure])
        rest = np.flatnonzero(~taken)
        chosen = rest[_assign(self.rows[rest], self.columns[rest], worth[rest])]
        return np.concatenate([np.flatnonzero(sure), chosen])


def _sums(groups: Integers, values: np.ndarray) -> Floats:
    return np.bincount(groups, values).astype(np.float64)


def largest_in_group(groups: Integers, values: Floats) -> Floats:
    """The largest of the values, none negative, in each group."""
    largest = np.zeros(groups.max() + 1)
    np.maximum.at(largest, groups, values)
    return largest


def _best_rival(groups: Integers, worth: Floats) -> Floats:
    """For each entry, the highest worth among the others of its group."""
    best = largest_in_group(groups, worth)[groups]
    leads = worth == best
    leads &= np.bincount(groups, leads)[groups] == 1
    return np.where(leads, largest_in_group(groups, worth * ~leads)[groups], best)


def _assign(rows: Integers, columns: Integers, worth: Floats) -> Booleans:
    """Which entries of a sparse table make up its pairing of the greatest worth."""
    if len(worth) == 0:
        return np.zeros(0, bool)
    from scipy.sparse import coo_array, eye_array, hstack
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    places = (np.unique(each, return_inverse=True)[1] for each in (rows, columns))
    few, many = sorted(places, key=np.max)
    if few.max() >= MAX_CONTESTED:
        notices.warn(
            f"Over {MAX_CONTESTED:,} labels have no clear partner in the truth and were paired "
            "greedily, so accuracy, Dice and IoU are approximate. The other scores are exact."
        )
        return _assign_greedily(few, many, worth)
    table = coo_array((worth + 1, (few, many)))
    # The solver must pair every row, so each gets a spare column that adds nothing.
    padded = hstack([table, eye_array(table.shape[0])], format="csr")
    _, partners = min_weight_full_bipartite_matching(padded, maximize=True)
    return partners[few] == many


def _assign_greedily(rows: Integers, columns: Integers, worth: Floats) -> Booleans:
    chosen = np.zeros(len(worth), bool)
    taken_rows, taken_columns = set(), set()
    order = np.argsort(-worth, kind="stable")
    for entry, row, column in zip(order, rows[order], columns[order], strict=True):
        if row not in taken_rows and column not in taken_columns:
            chosen[entry] = True
            taken_rows.add(row)
            taken_columns.add(column)
    return chosen
