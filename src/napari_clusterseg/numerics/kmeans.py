"""k-means for paths that cannot afford scikit-learn's import, and means over groups of rows.

Groups and clusters are numbered from 0.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from napari_clusterseg.core.arrays import Floats, Integers

Nearest: TypeAlias = Callable[[Any, Any], Integers]
"""Each point's nearest centre, given (n, D) points and (k, D) centres."""


def membership(groups: Integers) -> Any:
    """The sparse (n_groups, n_rows) matrix that sums the rows of each group."""
    return summing(groups, np.ones(len(groups), np.float32))


def group_means(rows: Any, groups: Integers) -> Any:
    """The mean of each group's rows, dense or sparse; zeros for an empty group."""
    means = summing(groups, (1 / np.bincount(groups)[groups]).astype(np.float32))
    return (means.tocsr() if sparse.issparse(rows) else means) @ rows


def summing(groups: Integers, weights: Floats) -> Any:
    """The sparse (n_groups, n_rows) matrix that sums the weighted rows of each group."""
    starts = np.arange(len(groups) + 1, dtype=np.int32)
    return sparse.csc_array((weights, groups.astype(np.int32), starts))


def darkest_first(labels: Integers, values: Floats, weights: Floats) -> Integers:
    """Renumber the labels that occur from 0, by their weighted mean of (n, C) values."""
    labels = np.unique(labels, return_inverse=True)[1]
    means = np.bincount(labels, values.mean(axis=1) * weights) / np.bincount(labels, weights)
    return np.argsort(np.argsort(means, kind="stable"))[labels]


def spread_centers(
    points: Floats, count: int, rng: np.random.Generator, weights: Floats | None = None
) -> Floats:
    """Greedy k-means++: (count, n_features) of the points, each far from those before it."""
    weights = np.ones(len(points)) if weights is None else weights
    centred = points - points.mean(axis=0, dtype=np.float64)
    norms = np.einsum("ij,ij->i", centred, centred)
    n_trials = 2 + int(np.log(count))
    gaps = np.full(len(points), np.inf)
    odds = weights
    chosen = []
    for _ in range(count):
        bounds = odds.cumsum()
        trials = bounds.searchsorted(rng.random(n_trials) * bounds[-1])
        distances = norms[trials, None] - 2 * centred[trials] @ centred.T + norms
        trial_gaps = np.minimum(np.maximum(distances, 0), gaps)
        best = (trial_gaps @ weights).argmin()
        chosen.append(trials[best])
        gaps = trial_gaps[best]
        odds = gaps * weights
    return points[chosen]


def kmeans(points: Floats, centers: Floats, n_rounds: int) -> tuple[Integers, Floats, float]:
    """A few clusters: labels, centres and the sum of squared distances. Empty ones stay put."""
    labels, centers = lloyd(points, centers.astype(points.dtype), n_rounds)
    return labels, centers, float(((points - centers[labels]) ** 2).sum())


def _nearest_of_few(points: Floats, centers: Floats) -> Integers:
    return np.argmax(points @ centers.T - (centers**2).sum(axis=1) / 2, axis=1)


def lloyd(
    points: Any,
    centers: Any,
    n_rounds: int,
    nearest: Nearest = _nearest_of_few,
    *,
    means: Callable[[Any, Integers], Any] | None = None,
) -> tuple[Integers, Any]:
    """Lloyd's rounds, until no label changes: the labels, and their centres.

    For a codebook of many centres, pass a `nearest` and `means` that suit the points. Then no
    (k, n) matrix is held, the points may be sparse, and empty clusters are dropped.
    """
    labels = np.full(points.shape[0], -1)
    for _ in range(n_rounds):
        previous, labels = labels, nearest(points, centers)
        if np.array_equal(labels, previous):
            break
        if means:
            labels = (np.cumsum(np.bincount(labels) > 0) - 1).take(labels)
            centers = means(points, labels)
        else:
            members = (labels == np.arange(len(centers))[:, None]).astype(points.dtype)
            sizes = members.sum(axis=1, keepdims=True)
            centers = np.divide(members @ points, sizes, out=centers.copy(), where=sizes > 0)
    return labels, centers


def ward_joined(points: Floats, labels: Integers, count: int) -> Integers:
    """Join clusters until `count` are left, each time the two that add the least squared error."""
    labels = np.unique(labels, return_inverse=True)[1]
    while labels.max() >= count:
        sizes, means = np.bincount(labels), group_means(points, labels).astype(np.float64)
        norms = np.square(means).sum(axis=1)
        costs = (norms[:, None] + norms - 2 * means @ means.T) / (1 / sizes[:, None] + 1 / sizes)
        np.fill_diagonal(costs, np.inf)
        kept, gone = sorted(np.unravel_index(costs.argmin(), costs.shape))
        labels = np.where(labels == gone, kept, labels - (labels > gone))
    return labels
