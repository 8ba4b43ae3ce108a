"""What a pixel's place says about its class: the strokes near it, and the region that it lies in.

It is worked out on a reduced level, as log odds of shape (k, Z, Y, X) for each painted frame.
"""

from dataclasses import dataclass

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.features import nearness
from napari_clusterseg.solvers.discriminant import group_means, softmax

_NEAR = 0.5  # distance within which all cells are about as near
_NEARNESS_IN_TRAINING = 0.3
_TWIN_NEARNESS = 40.0
_TWIN_GAP = 0.05
_TWIN_TEXTURE = 0.1
_REGION_NEARNESS = 4.0
_REGION_PULL = 4.0


@dataclass(frozen=True, eq=False)
class Nearness:
    """Log odds from the distance to each class's strokes."""

    plain: Floats
    twins: Floats
    """Strong, but only between classes that nothing else tells apart."""

    @classmethod
    def of(cls, classes: Integers, cells: Integers, costs: Floats, likeness: Floats) -> "Nearness":
        strokes = np.zeros((len(likeness), *costs.shape[1:]), bool)
        strokes[classes, *cells] = True
        present = strokes.any(axis=(1, 2, 3))
        near = np.empty(strokes.shape, np.float32)
        near[present] = -np.log(_NEAR + nearness.distances(strokes[present], costs))
        near[~present] = near[present].mean()  # It is painted in other frames only.
        behind = [
            (alike.reshape(-1, 1, 1, 1) * (own - near)).min(axis=0)
            for own, alike in zip(near, likeness, strict=True)
        ]
        return cls(near, _TWIN_NEARNESS * np.array(behind))

    def in_training(self, cells: Integers) -> Floats:
        """Less than in the result, or the cues would learn the strokes' layout."""
        return _NEARNESS_IN_TRAINING * self.plain[:, *cells] + self.twins[:, *cells]

    def leanings(self) -> Floats:
        return self.plain + self.twins

    def by_region(
        self,
        regions: Integers,
        painted: Integers,
        classes: Integers,
        cells: Integers,
        scores: Floats,
    ) -> Floats:
        """Leanings that also keep each region in one class, as far as the classes are regions.

        `painted` are the cells of the strokes, of `classes`; `scores` are the cues' at `cells`.
        """
        own, count = regions[*cells], regions.max() + 1
        guesses = softmax(scores + self.leanings()[:, *cells])
        majorities = _votes(guesses, own, count).argmax(axis=0)
        # Many small things inside one region, such as nuclei, must not be voted away.
        trust = _agreement(guesses.argmax(axis=0), majorities[own]) ** 2
        leanings = self.leanings() + _REGION_NEARNESS * trust * self.plain
        votes = _votes(softmax(scores + leanings[:, *cells]), own, count)
        votes += _votes(np.eye(len(scores))[:, classes], regions[*painted], count)
        pull = _REGION_PULL * trust * np.log(votes + 0.02)
        return leanings + pull.astype(np.float32)[:, regions]


def _votes(shares: Floats, regions: Integers, count: int) -> Floats:
    """(k, count): the mean share of each class in each region, or 0 where there is no pixel."""
    sums = np.array([np.bincount(regions, each, count) for each in shares])
    return sums / np.maximum(sums.sum(axis=0), 1)


def _agreement(first: Integers, second: Integers) -> float:
    """Cohen's kappa, or 0 if it is negative."""
    count = 1 + max(first.max(), second.max())
    shares = [np.bincount(labels, minlength=count) / len(labels) for labels in (first, second)]
    chance = float(shares[0] @ shares[1])
    return max(0, float(np.mean(first == second)) - chance) / max(1 - chance, 1e-6)


def likeness(looks: Floats, textures: Floats, classes: Integers) -> Floats:
    """(k, k): near 1 for twins, two classes that look the same and can be parted only by place."""
    means = group_means(np.vstack([looks, _TWIN_TEXTURE * textures]).T, classes)
    spreads = group_means(np.square(looks.T - means[classes, : len(looks)]), classes).sum(axis=1)
    gaps = np.square(means[:, None] - means).sum(axis=2) + spreads + spreads[:, None]
    return np.exp(-gaps / _TWIN_GAP).astype(np.float32)
