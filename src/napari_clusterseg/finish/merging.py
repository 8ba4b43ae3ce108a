"""Region merging: join touching regions, cheapest first. `merge_cost` says what a merge costs."""

from copy import deepcopy
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.kmeans import group_means, kmeans, membership, ward_joined

_THIN_DISCOUNT = 10.0  # more than the spread of all other costs
MOST_REGIONS = 2000  # that are merged one by one; more are first merged in batches
_CLASS_ROUNDS = 10
_BLOCK = 32  # borders that a search passes over at once, on vectors


class RegionGraph(NamedTuple):
    """A region adjacency graph, whose every quantity adds up when regions or borders are joined."""

    sums: Floats
    """(n_regions, 1 + D): the size, then the size times each feature."""
    first: Integers
    second: Integers
    borders: Floats
    """(n_borders, 1 + n_contrasts): the length, then the length times each contrast."""

    def grouped(self, groups: Integers) -> "RegionGraph":
        count = int(groups.max()) + 1
        a, b = groups[self.first], groups[self.second]
        keys = (np.minimum(a, b) * count + np.maximum(a, b))[a != b]
        pairs, border = np.unique(keys, return_inverse=True)
        first, second = np.divmod(pairs, count)
        borders = membership(border) @ self.borders[a != b] if len(keys) else self.borders[:0]
        return RegionGraph(membership(groups) @ self.sums, first, second, borders)


class Cost(NamedTuple):
    """``bias + sum(weights * log(cues + floors))``.

    The cues of a pair are its smaller size, its larger size, its border's length, the border's mean
    contrasts, and the squared distance between the regions' means in each group of features.
    """

    bias: float
    weights: Floats
    floors: Floats
    bounds: Integers
    """The column of `RegionGraph.sums` where each group starts, and where the last ends."""
    rooted: Integers
    """1 for a group that is a histogram, and is compared by its square roots."""
    thinnest: float
    """Regions whose size is below this times half their outline go before all others."""


def over_segmentation(graph: RegionGraph, cost: Cost, fewest: int, limit: float) -> Integers:
    """Each node's region, after the merges that cost under `limit` and leave at least `fewest`."""
    groups: Integers = np.arange(len(graph.sums))
    cost = cost._replace(thinnest=0.0)
    while (count := len(graph.sums)) > max(MOST_REGIONS, fewest):
        cheapest = border_costs(graph, cost).argsort()[: count // 4]
        joined = components(count, graph.first[cheapest], graph.second[cheapest])
        graph, groups = graph.grouped(joined), joined[groups]
    return _joined(count, merge_order(graph, cost, fewest, limit)[0])[groups]


def merge_regions(
    graph: RegionGraph, cost: Cost, count: int | None, limit: float
) -> tuple[Integers, Floats]:
    """Merge down to `count` regions or, without one, up to the first cost above `limit`.

    Returns each node's region, and the cost of every merge until nothing touches.
    """
    pairs, costs = merge_order(graph, cost)
    n_nodes = len(graph.sums)
    n_merges = max(0, n_nodes - count) if count else np.argmax(np.append(costs[:-1] > limit, True))
    return _joined(n_nodes, pairs[:n_merges]), costs


def _joined(n_nodes: int, pairs: Integers) -> Integers:
    return components(n_nodes, *pairs.T.copy())


def join_classes(clusters: Integers, main: Floats, points: Floats, count: int) -> Integers:
    """Join clusters by Ward's rule on the `main` features; points then go to the nearest class."""
    classes = ward_joined(main, clusters, count)
    settled, centers, _ = kmeans(points, group_means(points, classes), _CLASS_ROUNDS)
    return settled if len(np.unique(settled)) == len(centers) else classes


def border_costs(graph: RegionGraph, cost: Cost) -> Floats:
    """What it would cost to merge across each border."""
    prices = np.empty(len(graph.first))
    _price_all(graph, cost, np.empty(graph.sums.shape, np.float32), prices)
    return prices


def merge_order(
    graph: RegionGraph, cost: Cost, fewest: int = 1, limit: float = np.inf
) -> tuple[Integers, Floats]:
    """Every merge until `fewest` regions are left or none touch: its (n, 2) regions, and its cost.

    It also stops at the first cost above `limit`. The time grows with the square of the number of
    regions.
    """
    most = max(0, len(graph.sums) - fewest)
    pairs, costs = np.empty((most, 2), np.int64), np.empty(most)
    means, prices = np.empty(graph.sums.shape, np.float32), np.empty(len(graph.first))
    _price_all(graph, cost, means, prices)
    ends, lengths = np.append(graph.first, graph.second), np.tile(graph.borders[:, 0], 2)
    outlines = np.bincount(ends, lengths, len(graph.sums)).astype(float)
    count = _merge(deepcopy(graph), cost, float(limit), means, outlines, prices, pairs, costs)
    return pairs[:count], costs[:count]


@kernel
def _merge(
    graph: RegionGraph,
    cost: Cost,
    limit: float,
    means: Floats,
    outlines: Floats,
    prices: Floats,
    pairs: Integers,
    costs: Floats,
) -> int:
    sums, first, second, borders = graph
    n_live, border_to = len(first), np.full(len(sums), -1)
    changed = np.empty(len(sums), np.int64)
    for e in range(n_live):
        prices[e] -= _discount(sums, outlines, first[e], second[e], cost.thinnest)
    for count in range(len(costs)):
        best = _least(prices, n_live)
        if n_live == 0 or prices[best] > limit:
            return count
        kept, gone = first[best], second[best]
        pairs[count, 0], pairs[count, 1], costs[count] = kept, gone, prices[best]
        outlines[kept] += outlines[gone] - 2 * borders[best, 0]
        for column in range(sums.shape[1]):
            sums[kept, column] += sums[gone, column]
        _average(sums, kept, cost, means)
        n_live, n_changed = _join_borders(graph, n_live, kept, gone, prices, border_to, changed)
        for e in changed[:n_changed]:
            discount = _discount(sums, outlines, kept, second[e], cost.thinnest)
            prices[e], border_to[second[e]] = _price(graph, cost, means, e) - discount, -1
    return len(costs)


@kernel
def _least(prices: Floats, count: int) -> int:
    """The place of the least among the first `count`."""
    best, least = 0, np.inf
    for start in range(0, count, _BLOCK):
        has_less = start + _BLOCK > count
        for e in range(0 if has_less else _BLOCK):
            has_less |= prices[np.uint64(start + e)] < least
        for e in range(start, min(start + _BLOCK, count) if has_less else start):
            if prices[e] < least:
                best, least = e, prices[e]
    return best


@kernel
def _discount(sums: Floats, outlines: Floats, a: int, b: int, thinnest: float) -> float:
    is_thin = 2 * sums[a, 0] < thinnest * outlines[a] or 2 * sums[b, 0] < thinnest * outlines[b]
    return _THIN_DISCOUNT if is_thin else 0.0


@kernel
def _join_borders(
    graph: RegionGraph,
    n_live: int,
    kept: int,
    gone: int,
    prices: Floats,
    border_to: Integers,
    changed: Integers,
) -> tuple[int, int]:
    """Give `kept` one border to each neighbour of either, and list those in `changed`.

    The live borders stay at the front. Returns their number, and that of the changed ones.
    """
    _, first, second, borders = graph
    e = n_changed = 0
    while e < n_live:
        if e % _BLOCK == 0 and e + _BLOCK <= n_live:
            is_met = False
            for step in range(_BLOCK):
                a, b = first[np.uint64(e + step)], second[np.uint64(e + step)]
                is_met |= (a == kept) | (a == gone) | (b == kept) | (b == gone)
            if not is_met:
                e += _BLOCK
                continue
        starts_here = (first[e] == kept) | (first[e] == gone)
        ends_here = (second[e] == kept) | (second[e] == gone)
        if not starts_here | ends_here:
            e += 1
            continue
        other = second[e] if starts_here else first[e]
        if starts_here != ends_here and border_to[other] < 0:
            first[e], second[e], border_to[other], changed[n_changed] = kept, other, e, e
            e, n_changed = e + 1, n_changed + 1
            continue
        n_live -= 1
        for column in range(borders.shape[1]):
            if starts_here != ends_here:
                borders[border_to[other], column] += borders[e, column]
            borders[e, column] = borders[n_live, column]
        first[e], second[e], prices[e] = first[n_live], second[n_live], prices[n_live]
    return n_live, n_changed


@kernel
def _price_all(graph: RegionGraph, cost: Cost, means: Floats, prices: Floats) -> None:
    for region in range(len(means)):
        _average(graph.sums, region, cost, means)
    for e in range(len(prices)):
        prices[e] = _price(graph, cost, means, e)


@kernel
def _average(sums: Floats, region: int, cost: Cost, means: Floats) -> None:
    for group, rooted in enumerate(cost.rooted):
        for column in range(np.uint64(cost.bounds[group]), np.uint64(cost.bounds[group + 1])):
            mean = np.float32(sums[region, column] / sums[region, 0])
            means[region, column] = np.sqrt(mean) if rooted else mean


@kernel
def _price(graph: RegionGraph, cost: Cost, means: Floats, e: int) -> float:
    sums, first, second, borders = graph
    a, b, weights, floors = first[e], second[e], cost.weights, cost.floors
    price = cost.bias + weights[0] * np.log(min(sums[a, 0], sums[b, 0]) + floors[0])
    price += weights[1] * np.log(max(sums[a, 0], sums[b, 0]) + floors[1])
    price += weights[2] * np.log(borders[e, 0] + floors[2])
    for c in range(1, borders.shape[1]):
        price += weights[2 + c] * np.log(borders[e, c] / borders[e, 0] + floors[2 + c])
    for group in range(len(cost.rooted)):
        gap, cue = np.float32(0), 2 + borders.shape[1] + group
        for column in range(np.uint64(cost.bounds[group]), np.uint64(cost.bounds[group + 1])):
            gap += (means[a, column] - means[b, column]) * (means[a, column] - means[b, column])
        price += weights[cue] * np.log(gap + floors[cue])
    return price
