"""Join small regions to the neighbours that are most like them."""

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.adjacency import components, connected_parts
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.components import by_label


def absorb_specks(labels: Integers, values: Floats, least: float) -> tuple[Integers, Integers]:
    """Give pieces of under `least` pixels to the neighbouring piece that is most like them.

    A cluster that has only small pieces is made of small things, so it loses only smaller ones.
    0 is left out, and `values` is (C, Z, Y, X). Returns the new labels, and a number from 0 for
    each of their face-connected pieces.
    """
    pieces, links = _pieces_and_links(labels)
    weights = None, *map(np.ravel, values)
    sums: Floats = np.array([np.bincount(pieces, each) for each in weights], float).T.copy()
    clusters = by_label(pieces, labels.ravel())
    largest = np.zeros(labels.max() + 1)
    np.maximum.at(largest, clusters, sums[:, 0])
    bounds = np.clip(largest / 4, least / 8, least)

    groups: Integers = np.arange(len(sums))
    # The smallest go first, so that a mottled patch gathers itself before it is judged.
    for share in (1 / 16, 1 / 4, 1):
        first, second = groups[links]
        joined, hosts, sums = absorb_small(sums, first, second, share * bounds[clusters])
        groups, clusters = joined[groups], clusters[hosts]
    joined = connected_parts(clusters, *groups[links])
    pieces = groups[pieces].reshape(labels.shape)
    return clusters[pieces], joined[pieces]


def _pieces_and_links(labels: Integers) -> tuple[Integers, Integers]:
    """Each pixel's face-connected piece, flat, and (2, n) pieces that touch. 0 touches nothing."""
    flat, index = labels.ravel(), np.arange(labels.size).reshape(labels.shape)
    lines = [np.moveaxis(index, axis, 0) for axis in range(3)]
    pairs = np.hstack([[line[:-1].ravel(), line[1:].ravel()] for line in lines])
    first, second = flat[pairs]
    labelled = (first > 0) & (second > 0)
    pieces = components(flat.size, *pairs.compress(labelled & (first == second), axis=1))
    return pieces, pieces[pairs.compress(labelled & (first != second), axis=1)]


def absorb_small(
    sums: Floats, first: Integers, second: Integers, bounds: Floats
) -> tuple[Integers, Integers, Floats]:
    """Join each region that is smaller than its bound to its likest neighbour, until none is.

    A row of `sums` is a region's size, then its summed values; `first` and `second` are regions
    that touch. Returns each region's group, each group's host, and the groups' sums. The host is
    the largest region at each join, and the group takes its bound.
    """
    groups: Integers = np.arange(len(sums))
    hosts = groups
    while True:
        own = np.arange(len(sums))
        likest, least = own.copy(), np.full(len(sums), np.inf)
        _find_likest(sums, groups, first, second, bounds[hosts], likest, least)
        if np.array_equal(likest, own):
            return groups, hosts, sums
        joined = components(len(sums), own, likest)
        pooled, largest = np.zeros((joined.max() + 1, sums.shape[1])), np.full(joined.max() + 1, -1)
        _pool(sums, joined, pooled, largest)
        groups, hosts, sums = joined[groups], hosts[largest], pooled


@kernel
def _find_likest(
    sums: Floats,
    groups: Integers,
    first: Integers,
    second: Integers,
    bounds: Floats,
    likest: Integers,
    least: Floats,
) -> None:
    for pair in range(len(first)):
        a, b = groups[first[pair]], groups[second[pair]]
        if a != b and (sums[a, 0] < bounds[a] or sums[b, 0] < bounds[b]):
            gap = 0.0
            for c in range(1, sums.shape[1]):
                gap += (sums[a, c] / sums[a, 0] - sums[b, c] / sums[b, 0]) ** 2
            if sums[a, 0] < bounds[a] and gap < least[a]:
                likest[a], least[a] = b, gap
            if sums[b, 0] < bounds[b] and gap < least[b]:
                likest[b], least[b] = a, gap


@kernel
def _pool(sums: Floats, groups: Integers, pooled: Floats, largest: Integers) -> None:
    for region, group in enumerate(groups):
        for c in range(sums.shape[1]):
            pooled[group, c] += sums[region, c]
        if largest[group] < 0 or sums[region, 0] > sums[largest[group], 0]:
            largest[group] = region
