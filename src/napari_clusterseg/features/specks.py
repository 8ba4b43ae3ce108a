"""Connected pieces of a labelled level, with the small ones absorbed by their neighbours."""

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.features.superpixels.borders import components


def absorb_specks(labels: Integers, values: Floats, least: float) -> tuple[Integers, Integers]:
    """Give pieces of under `least` pixels to the neighbouring piece that is most like them.

    A cluster that has only small pieces is made of small things, so it loses only smaller ones.
    `labels` is (Z, Y, X) with 0 left out, and `values` is (C, Z, Y, X). Returns the new labels,
    and a number from 0 for each of their face-connected pieces.
    """
    flat = labels.ravel()
    pieces, links = pieces_and_links(labels)
    sizes, clusters = np.bincount(pieces).astype(float), np.empty(pieces.max() + 1, flat.dtype)
    clusters[pieces] = flat
    sums = np.array([np.bincount(pieces, plane.ravel()) for plane in values])
    largest = np.zeros(flat.max() + 1)
    np.maximum.at(largest, clusters, sizes)
    bounds = np.clip(largest / 4, least / 8, least)

    groups: Integers = np.arange(len(sizes))
    # The smallest go first, so that a mottled patch gathers itself before it is judged.
    for share in (1 / 16, 1 / 4, 1):
        while (merges := _merges(groups[links], sizes, sums, share * bounds[clusters])).size:
            merged = components(len(sizes), *merges)
            by_size = np.lexsort((-sizes, merged))
            clusters = clusters[by_size[np.diff(merged[by_size], prepend=-1) > 0]]
            groups, sizes = merged[groups], np.bincount(merged, sizes)
            sums = np.array([np.bincount(merged, each) for each in sums])
    first, second = groups[links]
    same = clusters[first] == clusters[second]
    joined = components(len(sizes), first[same], second[same])
    return clusters[groups][pieces].reshape(labels.shape), joined[groups][pieces].reshape(
        labels.shape
    )


def pieces_and_links(labels: Integers) -> tuple[Integers, Integers]:
    """Each pixel's face-connected piece, flat, and (2, n) pieces that touch. 0 touches nothing."""
    flat, index = labels.ravel(), np.arange(labels.size).reshape(labels.shape)
    lines = [np.moveaxis(index, axis, 0) for axis in range(3)]
    pairs = np.hstack([[line[:-1].ravel(), line[1:].ravel()] for line in lines])
    first, second = flat[pairs]
    labelled = (first > 0) & (second > 0)
    pieces = components(flat.size, *pairs.compress(labelled & (first == second), axis=1))
    return pieces, pieces[pairs.compress(labelled & (first != second), axis=1)]


def _merges(links: Integers, sizes: np.ndarray, sums: np.ndarray, bounds: Floats) -> Integers:
    """(2, n): the pieces that are below their bound, and each one's likest neighbour."""
    own, other = np.hstack([links, links[::-1]])
    small = (own != other) & (sizes < bounds)[own]
    own, other, means = own[small], other[small], sums / sizes
    order = np.lexsort((np.square(means[:, own] - means[:, other]).sum(axis=0), own))
    best = order[np.diff(own[order], prepend=-1) > 0]
    return np.array([own[best], other[best]])
