"""Classes from a few labelled points and many unlabelled ones that are already clustered.

Each class is one or more Gaussians. All share one covariance, so the scores are linear.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.kmeans import group_means

_CHUNK = 512  # points whose features stay in the first-level cache


class _Tuned:
    """The tuned constants of the discriminant."""

    rounds = 2  # more let the unlabelled points drift away from the labelled ones
    labelled_share = 0.4
    later_ridge = 0.3  # of the first; the unlabelled points steady the covariance
    sharpness = 3.0
    prior_power = 2.0  # more than 1, since classes overlap more than Gaussians would
    touched = 0.0075  # the least share of the labelled weight that puts a cluster in play
    most_splits = 12
    least_split = 0.15  # of a class's labelled points
    rival_ratio = 5.0
    clear = 30.0  # squared spreads
    tail = 12.0  # beyond these log odds a verdict grows ever more slowly, so it can be overruled


@dataclass(frozen=True, eq=False)
class Points:
    features: Floats
    """(n_features, n)."""
    clusters: Integers
    """(n,) from 0."""


def softmax(scores: Floats) -> Floats:
    shares = np.exp(np.maximum(scores - scores.max(axis=0), -30))
    return shares / shares.sum(axis=0)


class Discriminant(NamedTuple):
    """Scores each class by its best component."""

    owners: Integers
    """Each component's class, from 0."""
    slopes: Floats
    """(n_components, n_features), with `offsets` the log posterior."""
    offsets: Floats

    @classmethod
    def fit(
        cls,
        labelled: Points,
        classes: Integers,
        weights: Floats,
        unlabelled: Points,
        ridge: Floats | float,
        *,
        looks: Floats | None = None,
        prior: Floats | None = None,
        labelled_share: float = _Tuned.labelled_share,
        sharpness: float = _Tuned.sharpness,
    ) -> Self:
        """The labelled points give a first guess, which the unlabelled ones then steady.

        Only those in the clusters that labelled points touch take part, each drawn towards the
        class of its whole cluster.

        Parameters
        ----------
        classes, weights : (n_labelled,)
            Classes count from 0, and none is missing.
        ridge : float or (n_features,)
            The variance of each feature that the labelled points are assumed to have missed.
        looks : (n, n_labelled), optional
            What a class is split into components by, in place of all features.
        prior : (n_classes, n_unlabelled), optional
            Log odds that do not come from the features.
        labelled_share, sharpness : float, optional
            The labelled points' part of all weight, and how firmly the others hold their guesses.
        """
        by_looks = labelled if looks is None else Points(looks, labelled.clusters)
        components, owners = split_classes(by_looks, classes)
        weights = weights / weights.sum()
        known = (components == np.arange(len(owners))[:, None]) * weights
        slopes, offsets = _linear_scores(labelled.features, known, ridge, 1)
        painted = np.bincount(labelled.clusters, weights, unlabelled.clusters.max(initial=0) + 1)
        in_play = painted[unlabelled.clusters] > _Tuned.touched
        if not in_play.any():
            return cls(owners, slopes, offsets)
        others = unlabelled.features[:, in_play]
        odds = 0 if prior is None else prior[owners][:, in_play]
        clusters = np.unique(unlabelled.clusters[in_play], return_inverse=True)[1]
        features = np.hstack([labelled.features, others])
        share, ridge = labelled_share, _Tuned.later_ridge * ridge
        for _ in range(_Tuned.rounds):
            scores = sharpness * (slopes @ others + offsets[:, None] + odds)
            consensus = group_means(softmax(scores).T, clusters)[clusters].T
            guessed = softmax(scores + np.log(consensus + 0.02)) / len(clusters)
            shares = np.hstack([share * known, (1 - share) * guessed])
            slopes, offsets = _linear_scores(features, shares, ridge, _Tuned.prior_power)
        return cls(owners, slopes, offsets)

    def scores(self, features: np.ndarray, part: slice = slice(None)) -> Floats:
        """(k, n) log odds against the likeliest class, for a `part` of (n_features, n) points."""
        start, stop, _ = part.indices(features.shape[1])
        slopes, offsets = np.array(self.slopes, np.float32, order="C"), self.offsets.astype("f4")
        behind = np.full((self.owners.max() + 1, stop - start), -np.inf, np.float32)
        features, unit = np.ascontiguousarray(features), np.float32(1 / _Tuned.tail)
        _fall_behind(features, start, self.owners, unit * slopes, unit * offsets, behind)
        return np.multiply(np.log(behind, out=behind), -_Tuned.tail, out=behind)


@kernel
def _fall_behind(
    features: np.ndarray,
    start: int,
    owners: Integers,
    slopes: Floats,
    offsets: Floats,
    behind: Floats,
) -> None:
    """Turn -inf into 1 plus how far each class's best component lies behind the best of all."""
    total, best = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for at in range(0, behind.shape[1], _CHUNK):
        count = min(_CHUNK, behind.shape[1] - at)
        best[:] = -np.inf
        for component, owner in enumerate(owners):
            total[:] = offsets[component]
            for feature, slope in enumerate(slopes[component]):
                values = features[feature, start + at :]
                for p in range(count):
                    total[p] += slope * np.float32(values[p])
            own = behind[owner, at:]
            for p in range(count):
                own[p], best[p] = np.maximum(own[p], total[p]), np.maximum(best[p], total[p])
        for owner in range(len(behind)):
            own = behind[owner, at:]
            for p in range(count):
                own[p] = np.float32(1) + (best[p] - own[p])


def split_classes(points: Points, classes: Integers) -> tuple[Integers, Integers]:
    """Each point's component, and each component's class.

    A class starts as one component. A cluster of its points leaves to form another if the mean
    serves it little better than that of a rival class, from which it is clearly distinct.
    """
    values = points.features.T
    pairs, groups = np.unique(classes * (points.clusters.max() + 1) + points.clusters, False, True)
    group_classes = pairs // (points.clusters.max() + 1)
    means = group_means(values, groups)
    shares = np.bincount(groups) / np.bincount(classes)[group_classes]
    owners, components = np.arange(classes.max() + 1), group_classes.copy()
    for _ in range(_Tuned.most_splits):
        centers = group_means(values, components[groups])
        misses = np.square(values - centers[components[groups]]).sum(axis=1, keepdims=True)
        spreads = group_means(misses, components[groups])[:, 0] + 1e-6
        gaps = np.square(means[:, None] - centers).sum(axis=2)
        own = gaps[np.arange(len(gaps)), components]
        rivals = np.where(owners == group_classes[:, None], np.inf, gaps)
        astray = (rivals / spreads).min(axis=1) > _Tuned.clear
        astray &= rivals.min(axis=1) < _Tuned.rival_ratio * own
        astray &= shares > _Tuned.least_split
        if not astray.any():
            break
        leader = np.argmax(astray * shares)
        follows = np.square(means - means[leader]).sum(axis=1) < own
        components[follows & (group_classes == group_classes[leader])] = len(owners)
        used, components = np.unique(components, return_inverse=True)
        owners = np.append(owners, group_classes[leader])[used]
    return components[groups], owners


def _linear_scores(
    features: Floats, shares: Floats, ridge: Floats | float, prior_power: float
) -> tuple[Floats, Floats]:
    priors = shares.sum(axis=1)
    means = shares @ features.T / priors[:, None]
    covariance = (features * shares.sum(axis=0)) @ features.T - (means.T * priors) @ means
    slopes = np.linalg.solve(covariance + ridge * np.eye(len(features)), means.T).T
    return slopes, prior_power * np.log(priors) - (slopes * means).sum(axis=1) / 2
