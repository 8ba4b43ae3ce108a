"""Bias field correction, our step for uneven light: a polynomial gain and offset."""

import itertools
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, row_medians
from napari_clusterseg.numerics.kmeans import kmeans, spread_centers

_DEGREE = 4  # across the slice; a vignette's tails need it
POWERS = np.array(
    [
        (z, y, x)
        for z, y, x in itertools.product(range(_DEGREE + 1), repeat=3)
        if z + y + x <= (2 if z else _DEGREE)
    ]
)
"""(n_terms, 3): each term's powers of z, y and x. The first term is the constant."""

_QUADRATIC = POWERS[1:].sum(axis=1) <= 2


class _Tuned:
    """Chosen so that a photograph's own gradients are not taken for uneven light."""

    n_rounds = 6
    n_bands = 16  # across the frame; samples within one count as near
    negligible = 0.02  # of the least gap between centres, and of the pixels
    crisp = 0.07  # the misfit that may remain, over the least gap
    promising, convincing, overwhelming = 0.8, 0.38, 0.25  # of the uncorrected misfit
    least_gain = 0.2
    ridges = 5e-5, 1e-6  # hold gain and offset still where the samples say nothing about them


class _Assignment(NamedTuple):
    labels: np.ndarray
    misfit: float  # the median distance from a centre
    gap: float  # the least distance between centres


def _assign(values: Floats, centers: Floats) -> _Assignment:
    squared = np.square(values - centers[:, :, None]).sum(axis=1)
    gaps = np.square(centers[:, None] - centers).sum(axis=2)[~np.eye(len(centers), dtype=bool)]
    return _Assignment(squared.argmin(axis=0), *np.sqrt([row_medians(squared.min(0)), gaps.min()]))


def fit(values: Floats, places: Floats, centers: Floats) -> Floats | None:
    """(2, n_terms) gain and offset, such that values = gain * centre + offset.

    `places` is (3, n) in -1..1. None unless the field leaves crisp classes.
    """
    plain = _assign(values, centers)
    if plain.misfit <= _Tuned.negligible * plain.gap:
        return None
    terms = _terms(places)
    means = terms.mean(axis=1)
    varying = (terms - means[:, None])[1:]
    level: Floats = values - _trend(values.mean(axis=0), varying[_QUADRATIC], places)
    seeds = spread_centers(level.T, len(centers), np.random.default_rng(0))
    centers = kmeans(level.T, seeds, _Tuned.n_rounds)[1]
    centers = centers[np.argsort(centers.sum(axis=1))]
    # A supple surface could swallow a class, so it only refines what a quadratic has found.
    level, centers, _ = _alternate(values, varying, _QUADRATIC, level, centers)
    gentle = _assign(level, centers).misfit / plain.misfit
    if gentle > _Tuned.promising:
        return None
    level, centers, slopes = _alternate(values, varying, np.ones_like(_QUADRATIC), level, centers)
    shaded = _assign(level, centers)
    convincing = gentle < _Tuned.convincing or shaded.misfit < _Tuned.overwhelming * plain.misfit
    changed = np.mean(shaded.labels != plain.labels)
    if not convincing or shaded.misfit > _Tuned.crisp * shaded.gap or changed < _Tuned.negligible:
        return None
    return _coefficients(slopes, means)


def beside_light(values: Floats, places: Floats) -> Floats:
    """For each channel, the share of these samples' spread that no smooth field explains."""
    terms, deviations = _terms(places), values - values.mean(axis=1, keepdims=True)
    rest = deviations - _least_squares(terms, deviations.T, _Tuned.ridges[1]).T @ terms
    return (rest.std(axis=1) + 1e-9) / (deviations.std(axis=1) + 1e-9)


def fit_background(values: Floats, places: Floats) -> Floats | None:
    """As `fit`, from samples of the background alone. None unless the field leaves it flat."""
    if beside_light(values.mean(axis=0, keepdims=True), places)[0] >= _Tuned.overwhelming:
        return None
    terms = _terms(places)
    means, center = terms.mean(axis=1), values.mean(axis=1)[None]
    varying = (terms - means[:, None])[1:]
    *_, slopes = _alternate(values, varying, np.ones_like(_QUADRATIC), values, center)
    return _coefficients(slopes, means)


def _coefficients(slopes: Floats, means: Floats) -> Floats:
    """With the constants that make the gain 1 and the offset 0 on average."""
    return np.column_stack([np.array([1, 0]) - slopes @ means[1:], slopes])


def _terms(places: Floats) -> Floats:
    powers = np.ones((_DEGREE + 1, *places.shape))
    for degree in range(_DEGREE):
        powers[degree + 1] = powers[degree] * places
    z, y, x = POWERS.T
    return powers[z, 0] * powers[y, 1] * powers[x, 2]


def _trend(values: Floats, terms: Floats, places: Floats) -> Floats:
    """The smooth surface that explains the differences between near samples, edges aside."""
    bands = np.floor(places * _Tuned.n_bands / 2)
    # Within a band along one axis, each sample is near the next.
    order = np.concatenate([np.lexsort([places[a], *np.delete(bands, a, 0)]) for a in (1, 2)])
    rises, design = np.diff(values[order]), np.diff(terms[:, order])
    near = np.abs(np.diff(places[:, order])).max(axis=0) < 4 / _Tuned.n_bands
    misses = np.square(rises)
    for _ in range(_Tuned.n_rounds):
        weights = near / (1 + misses / (8 * row_medians(misses) + 1e-9))
        slopes = _least_squares(design * weights, rises * weights, _Tuned.ridges[1])
        misses = np.square(rises - slopes @ design)
    return slopes @ terms


def _alternate(
    values: Floats, terms: Floats, used: Booleans, level: Floats, centers: Floats
) -> tuple[Floats, Floats, Floats]:
    """Take turns at k-means and at fitting slopes: the corrected values, centres and slopes."""
    free = np.array([_QUADRATIC, used])  # A sparse class cannot support a supple gain.
    slopes, ridge = np.zeros(free.shape), np.repeat(_Tuned.ridges, free.sum(axis=1))
    gains, offsets = terms[_QUADRATIC], terms[used]
    fixed = len(values) * offsets @ offsets.T
    for _ in range(_Tuned.n_rounds):
        labels, centers, _ = kmeans(level.T, centers, 1)
        # The normal equations of values - ideal = ideal * gain + offset, summed over the channels.
        ideal = centers[labels].T
        misses, mixed = values - ideal, gains * ideal.sum(axis=0) @ offsets.T
        products = [[gains * np.square(ideal).sum(axis=0) @ gains.T, mixed], [mixed.T, fixed]]
        targets = np.append(gains @ (misses * ideal).sum(axis=0), offsets @ misses.sum(axis=0))
        slopes[free] = np.linalg.solve(np.block(products) + np.diag(ridge * values.size), targets)
        level = corrected(values, 1 + slopes[0] @ terms, slopes[1] @ terms)
    return level, kmeans(level.T, centers, 1)[1], slopes


def _least_squares(design: Floats, target: Floats, ridge: float) -> Floats:
    damping = ridge * len(target) * np.eye(len(design))
    return np.linalg.solve(design @ design.T + damping, design @ target)


def corrected(values: Floats, gain: Floats, offset: Floats) -> Floats:
    return (values - offset) / np.maximum(gain, _Tuned.least_gain)


def field(coefficients: Floats, z: Floats, y: Floats, x: Floats) -> Floats:
    """One polynomial on the grid of these coordinates, as float32."""
    rows = np.zeros((_DEGREE + 1, len(z), len(y), 1), np.float32)
    for coefficient, (of_z, of_y, of_x) in zip(coefficients, POWERS, strict=True):
        rows[of_x, ..., 0] += coefficient * np.outer(z**of_z, y**of_y)
    return np.polynomial.polynomial.polyval(x.astype(np.float32), rows, tensor=False)
