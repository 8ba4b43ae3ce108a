"""The moments of labelled pixels, and the ellipse or ellipsoid that shares them."""

import math

import numpy as np

from napari_clusterseg.arrays import Floats, Integers


def moments(labels: Integers, count: int) -> Floats:
    """(count + 1, d + 1, d + 1): each label's sum of outer products of (1, *position).

    Those of a union are the sum of its parts'. Row 0, the background's, is zero.
    """
    positions = np.nonzero(labels)
    owners = labels[positions].astype(np.intp)
    factors = (np.ones(len(owners)), *positions)
    sums = np.empty((count + 1, len(factors), len(factors)))
    for i, j in zip(*np.triu_indices(len(factors)), strict=True):
        sums[:, i, j] = sums[:, j, i] = np.bincount(owners, factors[i] * factors[j], count + 1)
    return sums


def covariance(sums: Floats) -> Floats:
    """(..., d, d), counting each pixel as a filled unit box."""
    means = sums / np.maximum(sums[..., :1, :1], 1)
    within_pixel = np.eye(sums.shape[-1] - 1) / 12
    return means[..., 1:, 1:] - means[..., 1:, :1] * means[..., :1, 1:] + within_pixel


def ellipse_excess(sums: Floats) -> Floats:
    """By how many pixels the ellipse with the same moments is larger than the shape.

    No shape is more compact than an ellipse, so this is 0 for one, however long or slanted.
    """
    n_dims = sums.shape[-1] - 1
    volume = unit_ball(n_dims) * np.sqrt(np.linalg.det((n_dims + 2) * covariance(sums)))
    return volume - sums[..., 0, 0]


def unit_ball(n_dims: int) -> float:
    """The area or volume within a radius of 1."""
    return math.pi ** (n_dims / 2) / math.gamma(n_dims / 2 + 1)
