"""Join touching pieces, cheapest first, under a cost that is linear in the logs of its cues."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.compiled import kernel

_THIN_DISCOUNT = 10.0  # more than the spread of all other costs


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
    thinnest: float
    """Pieces whose size is below this times half their outline go before all others."""


def border_costs(pieces: Pieces, cost: Cost) -> Floats:
    """What it would cost to merge across each border."""
    prices = np.empty(len(pieces.first))
    _price(pieces, cost, -1, prices)
    return prices


def merge_order(pieces: Pieces, cost: Cost) -> tuple[Integers, Floats]:
    """Every merge until nothing touches: the (n, 2) pieces that it joins, and its cost.

    The time grows with the square of the number of pieces.
    """
    pairs, costs = np.empty((len(pieces.sums), 2), np.int64), np.empty(len(pieces.sums))
    count = _merge(deepcopy(pieces), cost, border_costs(pieces, cost), pairs, costs)
    return pairs[:count], costs[:count]


@kernel
def _merge(pieces: Pieces, cost: Cost, prices: Floats, pairs: Integers, costs: Floats) -> int:
    count = 0
    while True:
        best, price = _cheapest(pieces, cost.thinnest, prices)
        if price == np.inf:
            return count
        kept, gone = pieces.first[best], pieces.second[best]
        pairs[count, 0], pairs[count, 1], costs[count] = kept, gone, price
        _join(pieces, kept, gone, prices)
        _price(pieces, cost, kept, prices)
        count += 1


@kernel
def _cheapest(pieces: Pieces, thinnest: float, prices: Floats) -> tuple[int, float]:
    sums, first, second, borders = pieces
    outlines = np.zeros(len(sums))
    for e in range(len(first)):
        if first[e] >= 0:
            outlines[first[e]] += borders[e, 0]
            outlines[second[e]] += borders[e, 0]
    best, least = 0, np.inf
    for e, price in enumerate(prices):
        a, b = first[e], second[e]
        if 2 * sums[a, 0] < thinnest * outlines[a] or 2 * sums[b, 0] < thinnest * outlines[b]:
            price -= _THIN_DISCOUNT
        if price < least:
            best, least = e, price
    return best, least


@kernel
def _price(pieces: Pieces, cost: Cost, only: int, prices: Floats) -> None:
    """Price the borders whose first piece is `only`, or all of them if that is negative."""
    n_contrasts = pieces.borders.shape[1] - 1
    cues = np.empty(len(cost.weights))
    for e, border in enumerate(pieces.borders):
        if only < 0 or pieces.first[e] == only:
            a, b = pieces.sums[pieces.first[e]], pieces.sums[pieces.second[e]]
            cues[0], cues[1], cues[2] = min(a[0], b[0]), max(a[0], b[0]), border[0]
            for c in range(n_contrasts):
                cues[3 + c] = border[1 + c] / border[0]
            for group, rooted in enumerate(cost.rooted):
                gap = 0.0
                for column in range(
                    np.uint64(cost.bounds[group]), np.uint64(cost.bounds[group + 1])
                ):
                    x, y = a[column] / a[0], b[column] / b[0]
                    gap += x + y - 2 * np.sqrt(x * y) if rooted else (x - y) * (x - y)
                cues[3 + n_contrasts + group] = gap
            prices[e] = cost.bias
            for c in range(len(cues)):
                prices[e] += cost.weights[c] * np.log(cues[c] + cost.floors[c])


@kernel
def _join(pieces: Pieces, kept: int, gone: int, prices: Floats) -> None:
    """Make two pieces one, which is then first in all its borders. Spent borders are marked -1."""
    sums, first, second, borders = pieces
    for column in range(sums.shape[1]):
        sums[kept, column] += sums[gone, column]
    border_to = np.full(len(sums), -1)
    for e in range(len(first)):
        starts_here = first[e] == kept or first[e] == gone
        ends_here = second[e] == kept or second[e] == gone
        other = second[e] if starts_here else first[e]
        if starts_here != ends_here and border_to[other] < 0:
            first[e], second[e], border_to[other] = kept, other, e
        elif starts_here or ends_here:
            if starts_here != ends_here:
                for column in range(borders.shape[1]):
                    borders[border_to[other], column] += borders[e, column]
            first[e], second[e], prices[e] = -1, -1, np.inf
