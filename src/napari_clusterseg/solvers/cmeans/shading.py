"""Uneven light: a gain and an offset, each a quadratic in position, shared by all classes."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_clusterseg.arrays import Floats

POWERS = np.array([each for each in itertools.product(range(3), repeat=3) if sum(each) <= 2])
"""(n_terms, 3): each term's powers of z, y and x. The first term is the constant."""

_N_ROUNDS = 12
_NEGLIGIBLE = 0.02  # of the least gap between centres, and of the pixels
_CONVINCING = 0.5  # of the misfit without shading
_CRISP = 0.07  # of the least gap
_LEAST_GAIN = 0.2


class _Partition(NamedTuple):
    labels: np.ndarray
    misfit: float
    """The median distance from a centre, over the least gap between centres."""


def _partition(values: Floats, centers: Floats) -> _Partition:
    squared = np.square(values - centers[:, :, None]).sum(axis=1)
    gaps = np.square(centers[:, None] - centers).sum(axis=2)[np.triu_indices(len(centers), 1)]
    misfit = np.sqrt(np.median(squared.min(axis=0)) / max(gaps.min(), 1e-12))
    return _Partition(squared.argmin(axis=0), float(misfit))


def fit_shading(values: Floats, places: Floats, centers: Floats) -> Floats | None:
    """(2, n_terms) gain and offset, such that values = gain * centre + offset.

    `places` is (3, n) in -1..1. None unless the shading leaves crisp classes where there were
    none: a photograph's own gradients must not be taken for it.
    """
    plain = _partition(values, centers)
    if plain.misfit < _NEGLIGIBLE:
        return None
    terms = np.stack([np.ones_like(places), places, places**2])[POWERS, [0, 1, 2]].prod(axis=1)
    means = terms.mean(axis=1)
    varying = (terms - means[:, None])[1:]
    # At first all that is smooth is taken for an offset, and the centres shrink with the spread.
    slopes = np.array([np.zeros(len(varying)), _least_squares(varying, values.mean(axis=0))])
    level = values - slopes[1] @ varying
    mean = values.mean(axis=1)
    centers = mean + (centers - mean) * level.std() / values.std()
    for _ in range(_N_ROUNDS):
        labels = _partition(level, centers).labels
        members = labels == np.arange(len(centers))[:, None]
        if not members.any(axis=1).all():
            return None
        centers = members @ level.T / members.sum(axis=1, keepdims=True)
        ideal = centers[labels].T
        design = np.concatenate([np.concatenate([varying * each, varying]) for each in ideal], 1)
        slopes = _least_squares(design, (values - ideal).ravel()).reshape(2, -1)
        gain, offset = slopes @ varying
        level = unshaded(values, gain + 1, offset)
    shaded = _partition(level, centers)
    convincing = shaded.misfit < min(_CONVINCING * plain.misfit, _CRISP)
    if not convincing or np.mean(shaded.labels != plain.labels) < _NEGLIGIBLE:
        return None
    return np.column_stack([np.array([1, 0]) - slopes @ means[1:], slopes])


def _least_squares(design: Floats, target: Floats) -> Floats:
    """A little ridge keeps at 0 the terms that the samples say nothing about."""
    ridge = 1e-5 * len(target) * np.eye(len(design))
    return np.linalg.solve(design @ design.T + ridge, design @ target)


def unshaded(values: Floats, gain: Floats, offset: Floats) -> Floats:
    return (values - offset) / np.maximum(gain, _LEAST_GAIN)


def field(coefficients: Floats, z: Floats, y: Floats, x: Floats) -> Floats:
    """One quadratic on the grid of these coordinates, as float32."""
    rows = np.zeros((3, len(z), len(y), 1), np.float32)
    for coefficient, (of_z, of_y, of_x) in zip(coefficients, POWERS, strict=True):
        rows[of_x, ..., 0] += coefficient * np.outer(z**of_z, y**of_y)
    x = x.astype(np.float32)
    return rows[0] + (rows[1] + rows[2] * x) * x
