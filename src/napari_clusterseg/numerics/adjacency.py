"""The region adjacency graph of a label image: which regions touch, and along how much."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Spacing
from napari_clusterseg.numerics.compiled import kernel


@dataclass(frozen=True, eq=False)
class AdjacencyGraph:
    """One entry for each border: a touching pair of regions, which are numbered from 0."""

    count: int
    """Of regions."""
    first: Integers
    second: Integers
    """Always above `first`."""
    lengths: Floats
    """Each border's length, or its area in a volume."""
    faces: Integers
    """(2, n_faces): the flat indices of the pixels on either side of each face."""
    border_of_face: Integers

    @classmethod
    def between(cls, ids: Integers, count: int, sides: Spacing) -> Self:
        """Of (Z, Y, X) superpixels of pixels with these sides. Those marked -1 touch nothing."""
        flat, found = ids.ravel(), [np.empty((2, 0), np.intp)]
        for axis in np.flatnonzero(np.greater(ids.shape, 1)):
            stride = math.prod(ids.shape[axis + 1 :])
            differs = np.zeros(ids.shape, bool)
            np.not_equal(flat[:-stride], flat[stride:], out=differs.ravel()[:-stride])
            differs.swapaxes(0, axis)[-1] = False
            found.append(np.flatnonzero(differs) + np.array([[0], [stride]]))
        faces = np.concatenate(found, axis=1)
        ends = flat[faces]
        low, high = np.minimum(*ends), np.maximum(*ends)
        if len(low) and low.min() < 0:
            faces, low, high = (part.compress(low >= 0, -1) for part in (faces, low, high))
        pairs, border_of_face = np.unique(low * np.int64(count) + high, return_inverse=True)
        areas = math.prod(sides) / np.array(sides)
        strides, (_, height, width) = faces[1] - faces[0], ids.shape
        axes = np.add(strides < width, strides < width * height, dtype=np.intp)
        lengths = np.bincount(border_of_face, areas[axes]).astype(float)
        first, second = np.divmod(pairs, count)
        return cls(count, first, second, lengths, faces, border_of_face)

    @cached_property
    def n_faces(self) -> Integers:
        """On each border; 0 on those that `bridged` added."""
        return np.bincount(self.border_of_face, minlength=len(self.lengths))

    def bridged(self, lightness: Floats) -> Self:
        """Link the islands of a mask, by short borders between superpixels of like lightness."""
        islands = components(self.count, self.first, self.second)
        if islands.max() == 0:
            return self
        order = np.argsort(lightness, kind="stable")
        steps = np.flatnonzero(np.diff(islands[order]))
        # One bridge to each island, where it first appears in the order, is enough.
        steps = steps[np.unique(islands[order[steps + 1]], return_index=True)[1]]
        ends = np.sort([order[steps], order[steps + 1]], axis=0)
        return replace(
            self,
            first=np.concatenate([self.first, ends[0]]),
            second=np.concatenate([self.second, ends[1]]),
            lengths=np.concatenate([self.lengths, np.ones(len(steps))]),
        )

    def contrasts(self, colours: Floats, reach: int) -> Floats:
        """(n_borders, 2): the mean step in the first channel, and in all the others together.

        Steps are between the pixels of (C, Z, Y, X) `colours` that lie `reach` beyond each side.
        """
        sums = np.zeros((len(self.lengths), 2))
        planes, (_, height, width) = colours.reshape(len(colours), -1), colours.shape[1:]
        _add_steps(planes, width, width * height, self.faces, self.border_of_face, reach, sums)
        return sums / np.maximum(self.n_faces, 1)[:, None]

    def squared_steps(self, features: Floats) -> Floats:
        """The squared distance across each border, between rows of (count, D) features."""
        steps = features[self.first] - features[self.second]
        return np.einsum("ij,ij->i", steps, steps)


def symmetric_matrices(count: int, first: Integers, second: Integers, weights: Floats) -> list[Any]:
    """A sparse matrix of `count` nodes for each row of the links' weights. Repeats add up."""
    keys = np.append(first * count + second, second * count + first)
    entries, entry_of = np.unique(keys, return_inverse=True)
    rows, columns = np.divmod(entries, count)
    layout = columns.astype(np.int32), np.searchsorted(rows, np.arange(count + 1)).astype(np.int32)
    return [
        scipy.sparse.csr_array((np.bincount(entry_of, row), *layout), shape=(count, count))
        for row in np.tile(weights, 2)
    ]


@kernel
def _add_steps(
    planes: Floats,
    width: int,
    sheet: int,
    faces: Integers,
    borders: Integers,
    reach: int,
    sums: Floats,
) -> None:
    for face, border in enumerate(borders):
        near, far = faces[0, face], faces[1, face]
        if reach:
            stride = far - near
            span = width if stride < width else sheet if stride < sheet else planes.shape[1]
            place = near % span // stride
            near -= stride * min(reach, place)
            far += stride * min(reach, span // stride - place - 2)
        others = 0.0
        for c in range(1, len(planes)):
            others += (planes[c, near] - planes[c, far]) ** 2
        sums[border, 0] += abs(planes[0, near] - planes[0, far])
        sums[border, 1] += np.sqrt(others)


def connected_parts(labels: Integers, first: Integers, second: Integers) -> Integers:
    """Split the clusters of a graph's nodes into the parts that its links hold together."""
    alike = labels[first] == labels[second]
    return components(len(labels), first[alike], second[alike])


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
