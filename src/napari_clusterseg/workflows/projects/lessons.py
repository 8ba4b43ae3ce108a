"""What one image teaches: the superpixels that its answers and corrections name."""

from typing import NamedTuple, Self

import numpy as np
from skimage.measure import label

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.kmeans import group_means
from napari_clusterseg.workflows.projects.description import ASKED, Description
from napari_clusterseg.workflows.projects.patches import Patch
from napari_clusterseg.workflows.projects.pool import FeatureSpace

_MOST_SAMPLES = 400  # superpixels of one image
_SIZE_POWER = 0.2  # A piece's weight hardly grows with its size: it is one judgement.
_SHRINKAGE = 0.5  # of a seed towards its region's other seeds of that class


class Lesson(NamedTuple):
    seeds: Integers
    """Each superpixel's class id, or 0."""
    seen: Integers
    """The regions that need no question, being named or passed over."""
    marks: Floats
    """The mean point of each of those."""
    points: Floats
    """Of some of the seeds."""
    classes: Integers
    weights: Floats

    @classmethod
    def of(
        cls, description: Description, space: FeatureSpace, named: Integers, passed: Integers
    ) -> Self:
        """`named` holds class ids, and `passed` is 1 in the regions that were passed over."""
        seeds, pieces = covered(description, named)
        seen = np.flatnonzero(seeds | covered(description, passed)[0])
        points = space.points(description.features(seen))
        regions, groups = np.unique(description.levels[ASKED][seen], return_inverse=True)
        if not len(seen):
            return cls(seeds, regions, points, points, seeds[seen], np.zeros(0))
        marks = group_means(points, groups)
        # An answer is true of its region as a whole, and less so of each superpixel in it.
        fellows = np.ravel_multi_index((groups, seeds[seen]), (len(regions), int(seeds.max()) + 1))
        points += _SHRINKAGE * (group_means(points, fellows)[fellows] - points)
        samples = np.flatnonzero(seeds[seen])
        pieces = pieces[seen][samples]
        sizes = np.bincount(pieces)
        # Small pieces come first, so that a rare class is not left out.
        order = np.argsort(np.random.default_rng(0).random(len(pieces)) * sizes[pieces] ** 0.5)
        samples, pieces = samples[order[:_MOST_SAMPLES]], pieces[order[:_MOST_SAMPLES]]
        weights = sizes[pieces] ** _SIZE_POWER / np.bincount(pieces)[pieces]
        return cls(seeds, regions, marks, points[samples], seeds[seen][samples], weights)


def covered(description: Description, named: Integers) -> tuple[Integers, Integers]:
    """Each superpixel's class or 0, and the connected piece of `named` that gives it that class.

    A piece takes the superpixels that it covers at least half as well as it covers any. So a thin
    stroke takes those that it crosses, and a mask leaves those that its rim only grazes.
    """
    count = len(description.sizes)
    classes, owners = np.zeros(count, np.uint8), np.zeros(count, np.intp)
    patch = Patch.around(named)
    if not patch.values.size:
        return classes, owners
    inside = patch.values > 0
    keys = label(patch.values)[inside] * np.int64(count) + description.ids[patch.window][inside]
    pairs, firsts, areas = np.unique(keys, return_index=True, return_counts=True)
    pieces, superpixels = np.divmod(pairs, count)
    shares = areas / description.sizes[superpixels]
    best = np.zeros(pieces.max() + 1)
    np.maximum.at(best, pieces, shares)
    kept = np.flatnonzero(2 * shares >= best[pieces])
    kept = kept[np.argsort(-shares[kept], kind="stable")]
    kept = kept[np.unique(superpixels[kept], return_index=True)[1]]
    classes[superpixels[kept]] = patch.values[inside][firsts[kept]]
    owners[superpixels[kept]] = pieces[kept]
    return classes, owners
