"""Connected pieces of a labelled level, with the small ones absorbed by their neighbours."""

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.compiled import kernel


def absorb_specks(labels: Integers, values: Floats, least: float) -> tuple[Integers, Integers]:
    """Give pieces of under `least` pixels to the neighbouring piece that is most like them.

    A cluster that has only small pieces is made of small things, so it loses only smaller ones.
    `labels` is (Z, Y, X) with 0 left out, and `values` is (C, Z, Y, X). Returns the new labels,
    and for each pixel the flat index of one pixel of its face-connected piece.
    """
    flat = labels.ravel()
    first, second = _touching(labels)
    roots = _join(np.arange(flat.size), first, second, flat[first] == flat[second])
    largest = np.zeros(flat.max() + 1)
    np.maximum.at(largest, flat, np.bincount(roots)[roots])
    bounds = np.clip(largest / 4, least / 8, least)[flat]
    # The smallest go first, so that a mottled patch gathers itself before it is judged.
    for share in (1 / 16, 1 / 4, 1):
        while True:
            apart = roots[first] != roots[second]
            first, second = first[apart], second[apart]
            specks, hosts = _hosts(roots, first, second, values, share * bounds)
            if len(specks) == 0:
                break
            roots = _join(roots, specks, hosts, np.ones(len(specks), bool))
    flat = flat[roots]
    roots = _join(roots, first, second, flat[first] == flat[second])
    return flat.reshape(labels.shape), roots.reshape(labels.shape)


def _touching(labels: Integers) -> Integers:
    """(2, n) flat indices of the labelled pixels that share a face."""
    index = np.arange(labels.size).reshape(labels.shape)
    lines = [np.moveaxis(index, axis, 0) for axis in range(3)]
    pairs = np.hstack([[line[:-1].ravel(), line[1:].ravel()] for line in lines])
    return pairs if labels.all() else pairs.compress(labels.ravel()[pairs].all(axis=0), axis=1)


def _hosts(
    roots: Integers, first: Integers, second: Integers, values: Floats, bounds: Floats
) -> tuple[Integers, Integers]:
    """The pieces that are below their bound, smallest first, and each one's likest neighbour."""
    sizes = np.bincount(roots)
    own, other = roots[np.append(first, second)], roots[np.append(second, first)]
    small = sizes[own] < bounds[own]
    own, other = own[small], other[small]
    unlike = np.zeros(len(own))
    for plane in values:
        sums = np.bincount(roots, plane.ravel())
        unlike += np.square(sums[own] / sizes[own] - sums[other] / sizes[other])
    order = np.lexsort((unlike, own, sizes[own]))
    best = order[np.diff(own[order], prepend=-1) != 0]
    return own[best], other[best]


@kernel
def _join(parents: Integers, first: Integers, second: Integers, wanted: np.ndarray) -> Integers:
    """Hang the set of each wanted `first` on that of its `second`. Gives every pixel's root."""
    for pair in range(len(first)):
        if wanted[pair]:
            parents[_root(parents, first[pair])] = _root(parents, second[pair])
    for pixel in range(len(parents)):
        parents[pixel] = _root(parents, pixel)
    return parents


@kernel
def _root(parents: Integers, pixel: int) -> int:
    while parents[pixel] != pixel:
        parents[pixel] = parents[parents[pixel]]
        pixel = parents[pixel]
    return pixel
