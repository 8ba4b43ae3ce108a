"""Which superpixels touch, and along how much."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.compiled import kernel


@dataclass(frozen=True, eq=False)
class Borders:
    """One entry for each touching pair of superpixels, which are numbered from 0."""

    count: int
    """Of superpixels."""
    first: Integers
    second: Integers
    """Always above `first`."""
    lengths: Floats
    """How many faces of pixels lie on each border."""
    faces: Integers
    """(2, n_faces): the flat indices of the pixels on either side of each face."""
    border_of_face: Integers

    @classmethod
    def between(cls, ids: Integers, count: int) -> Self:
        """Of (Z, Y, X) superpixels. Pixels marked -1 touch nothing."""
        flat, found = ids.ravel(), [np.empty((2, 0), np.intp)]
        for axis in np.flatnonzero(np.greater(ids.shape, 1)):
            stride = math.prod(ids.shape[axis + 1 :])
            differs = np.zeros(ids.shape, bool)
            np.not_equal(flat[:-stride], flat[stride:], out=differs.ravel()[:-stride])
            differs.swapaxes(0, axis)[-1] = False
            found.append(np.flatnonzero(differs) + np.array([[0], [stride]]))
        faces = np.concatenate(found, axis=1)
        sides = flat[faces]
        low, high = np.minimum(*sides), np.maximum(*sides)
        if len(low) and low.min() < 0:
            faces, low, high = faces[:, low >= 0], low[low >= 0], high[low >= 0]
        pairs, border_of_face = np.unique(low * np.int64(count) + high, return_inverse=True)
        lengths = np.bincount(border_of_face).astype(float)
        return cls(count, *np.divmod(pairs, count), lengths, faces, border_of_face)

    def mean_along(self, values: Floats) -> Floats:
        """Each border's mean of a value that is given for every face."""
        return np.bincount(self.border_of_face, values) / self.lengths

    def squared_steps(self, features: Floats) -> Floats:
        """The squared distance across each border, between rows of (count, D) features."""
        steps = features[self.first] - features[self.second]
        return np.einsum("ij,ij->i", steps, steps)

    def graph(self, weights: Floats) -> Any:
        """The sparse, symmetric matrix with one weight for each border."""
        from scipy import sparse

        ends = np.concatenate([self.first, self.second]), np.concatenate([self.second, self.first])
        places = tuple(end.astype(np.int32) for end in ends)
        return sparse.csr_array((np.tile(weights, 2), places), shape=(self.count, self.count))


@kernel
def components(count: int, first: Integers, second: Integers) -> Integers:
    """Number the linked groups of `count` nodes from 0, in the order of their first nodes."""
    parents = np.empty(count, np.int64)
    for node in range(count):
        parents[node] = node
    for link in range(len(first)):
        a, b = first[link], second[link]
        while parents[a] != parents[b]:  # Rem's union: a parent is never above its child.
            if parents[a] < parents[b]:
                a, b = b, a
            above = parents[a]
            parents[a] = parents[b]
            a = above
    n_groups = 0
    for node in range(count):
        is_root = parents[node] == node
        parents[node] = n_groups if is_root else parents[parents[node]]
        n_groups += is_root
    return parents
