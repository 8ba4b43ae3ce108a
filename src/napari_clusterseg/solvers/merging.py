"""Join touching pieces, cheapest first, under a cost that is linear in the logs of its cues."""

from typing import NamedTuple

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.compiled import kernel


class Pieces(NamedTuple):
    """A graph in which every quantity adds up when two pieces, or two borders, become one."""

    sums: Floats
    """(n_pieces, 1 + D): the size, then the size times each feature."""
    first: Integers
    second: Integers
    borders: Floats
    """(n_borders, 1 + n_contrasts): the length, then the length times each contrast."""

    def grouped(self, groups: Integers) -> "Pieces":
        count = int(groups.max()) + 1
        a, b = groups[self.first], groups[self.second]
        keys = (np.minimum(a, b) * count + np.maximum(a, b))[a != b]
        pairs, border = np.unique(keys, return_inverse=True)
        first, second = np.divmod(pairs, count)
        return Pieces(_add(self.sums, groups), first, second, _add(self.borders[a != b], border))


def _add(rows: Floats, groups: Integers) -> Floats:
    order = np.argsort(groups, kind="stable")
    return np.add.reduceat(rows[order], np.flatnonzero(np.diff(groups[order], prepend=-1)))


class Cost(NamedTuple):
    """``bias + sum(weights * log(cues + floors))``.

    The cues of a pair are its smaller size, its larger size, its border's length, the border's mean
    contrasts, and the squared distance between the pieces' means in each group of features.
    """

    bias: float
    weights: Floats
    floors: Floats
    bounds: Integers
    """The column of `Pieces.sums` where each group starts, and where the last ends."""
    rooted: Integers
    """1 for a group that is a histogram, and is compared by its square roots."""


def merge_order(pieces: Pieces, cost: Cost) -> tuple[Integers, Floats]:
    """Every merge until nothing touches: the (n, 2) pieces that it joins, and its cost."""
    pairs, costs = np.empty((len(pieces.sums), 2), np.int64), np.empty(len(pieces.sums))
    n_merges = _merge(*(array.copy() for array in pieces), *cost, pairs, costs)
    return pairs[:n_merges], costs[:n_merges]


@kernel
def _merge(
    sums: Floats,
    first: Integers,
    second: Integers,
    borders: Floats,
    bias: float,
    weights: Floats,
    floors: Floats,
    bounds: Integers,
    rooted: Integers,
    pairs: Integers,
    costs: Floats,
) -> int:
    n_borders, n_contrasts = len(first), borders.shape[1] - 1
    prices, cues = np.empty(n_borders), np.empty(len(weights))
    border_to = np.empty(len(sums), np.int64)
    kept = -1
    for step in range(len(sums)):
        best = -1
        for e in range(n_borders):
            if first[e] < 0:
                continue
            if kept < 0 or first[e] == kept:
                a, b = sums[first[e]], sums[second[e]]
                cues[0], cues[1], cues[2] = min(a[0], b[0]), max(a[0], b[0]), borders[e, 0]
                for c in range(n_contrasts):
                    cues[3 + c] = borders[e, 1 + c] / borders[e, 0]
                for group in range(len(rooted)):
                    gap = 0.0
                    for column in range(bounds[group], bounds[group + 1]):
                        x, y = a[column] / a[0], b[column] / b[0]
                        gap += x + y - 2 * np.sqrt(x * y) if rooted[group] else (x - y) * (x - y)
                    cues[3 + n_contrasts + group] = gap
                prices[e] = bias
                for c in range(len(cues)):
                    prices[e] += weights[c] * np.log(cues[c] + floors[c])
            if best < 0 or prices[e] < prices[best]:
                best = e
        if best < 0:
            return step
        kept, gone = first[best], second[best]
        pairs[step, 0], pairs[step, 1], costs[step] = kept, gone, prices[best]
        for column in range(sums.shape[1]):
            sums[kept, column] += sums[gone, column]
        first[best] = second[best] = -1
        for piece in range(len(sums)):
            border_to[piece] = -1
        for e in range(n_borders):
            starts_here = first[e] == kept or first[e] == gone
            if starts_here or second[e] == kept or second[e] == gone:
                other = second[e] if starts_here else first[e]
                if border_to[other] < 0:
                    first[e], second[e], border_to[other] = kept, other, e
                else:
                    for column in range(borders.shape[1]):
                        borders[border_to[other], column] += borders[e, column]
                    first[e] = second[e] = -1
    return len(sums)
