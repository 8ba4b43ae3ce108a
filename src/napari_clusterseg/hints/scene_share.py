"""Whether strokes mean whole things in a scene, or materials and small things wherever they are.

It is a logistic regression on a few cues, none of which needs the scene to be built.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.hints.discriminant import softmax
from napari_clusterseg.numerics.kmeans import group_means

_GRID = 6  # parts along each side
_MOST_STROKES = 200
_NEGLIGIBLE = 0.05  # A smaller share is not worth building the scene for.


class _Tuned:
    """Log odds, fitted to the IoU after random and correcting dabs on the tuning images."""

    usual, in_colour, for_regions = -2.4, 1.35, 0.6
    uneven_classes, uneven_texture, doubt, looks_lead = 4.5, 4.9, 1.25, -0.13
    by_looks, by_place = 4, 2  # the powers of the squared distance by which a stroke's vote falls
    slips = 0.3  # the share of strokes that nothing foretells


class StrokeMeans(NamedTuple):
    """One row for each stroke, of any frame."""

    classes: Integers
    looks: Floats
    places: Floats
    """In shares of the frame's side."""


def scene_share(
    scores: Floats,
    nearness: Floats,
    textures: Floats,
    places: Integers,
    strokes: StrokeMeans,
    *,
    rgb: bool,
    finds_regions: bool,
) -> float:
    """0 where classes are materials or many small things, and 1 where they are whole things.

    The arrays have a column for each of some random pixels of a frame: the log odds of the classes
    by features and by nearness, the features of texture, and Y and X.
    """
    places = places - places.min(axis=1, keepdims=True)
    row, column = _GRID * places // (places.max(axis=1, keepdims=True) + 1)
    parts = _GRID * row + column
    # Whole things each keep to their part of the frame, whereas nuclei lie all over it.
    uneven_classes = min(_unevenness(each[None], parts) for each in softmax(scores + nearness))
    doubt = np.log(1.01 - softmax(scores).max(axis=0).mean())
    classes, looks, middles = (each[evenly(len(each), _MOST_STROKES)] for each in strokes)
    looks_lead = _foretold(classes, looks, _Tuned.by_looks)
    looks_lead -= _foretold(classes, middles, _Tuned.by_place)
    share = expit(
        _Tuned.usual
        + _Tuned.in_colour * rgb
        + _Tuned.for_regions * finds_regions
        + _Tuned.uneven_classes * uneven_classes
        + _Tuned.uneven_texture * _unevenness(textures, parts)
        + _Tuned.doubt * doubt
        + _Tuned.looks_lead * looks_lead
    )
    return float(share) if share > _NEGLIGIBLE else 0


def _unevenness(values: Floats, parts: Integers) -> float:
    """The share of the variance of (D, n) values that lies between the parts."""
    between = group_means(values.T, parts)[parts].var(axis=0).sum()
    return float(between / (values.var(axis=1).sum() + 1e-6))


def _foretold(classes: Integers, points: Floats, power: float) -> float:
    """The log likelihood, against chance, of each stroke's class by the votes of the others."""
    gaps = np.square(points[:, None] - points).sum(axis=2, dtype=np.float64)
    votes = (gaps + 1e-3) ** -power
    np.fill_diagonal(votes, 0)
    is_own = classes[:, None] == np.unique(classes)
    n_voters = is_own.sum(axis=0) - is_own
    has_fellow = n_voters[is_own] > 0
    support = (votes @ is_own)[has_fellow] / n_voters[has_fellow]
    against_chance = support[is_own[has_fellow]] / support.mean(axis=1)
    return float(np.log(_Tuned.slips + (1 - _Tuned.slips) * against_chance).sum())
