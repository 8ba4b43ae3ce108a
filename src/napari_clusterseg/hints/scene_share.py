"""Whether strokes mean whole things in a scene, or materials and small things wherever they are.

It is a logistic regression on four cues, none of which needs the scene to be built. It foretells
which of the two follows dabs better: `python -m tests.benchmarks.fit_scene_share` fits it.
"""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.hints.discriminant import Discriminant, softmax
from napari_clusterseg.numerics.kmeans import group_means

_GRID = 6  # parts along each side
_FLOOR = 0.01  # under a logarithm
_FOR_REGIONS, _FOR_GREY = 1.5, -1.5  # log odds, not fitted; a grey image is seldom a photograph
_SHARPNESS = 2.0  # times the log odds, since a blend is seldom as good as the better of the two
_NEGLIGIBLE = 0.05  # A smaller share is not worth building the scene for.


class SceneCues(NamedTuple):
    uneven_classes: float
    """Whole things each keep to their part of the frame, whereas nuclei lie all over it."""
    uneven_looks: float
    """A material looks the same everywhere, whereas the background of a scene does not."""
    doubt: float
    """How many pixels the features expect to get wrong."""

    hues: float
    """How much the colours vary beyond one line, on which those of grey or of one stain lie."""

    @classmethod
    def of(
        cls,
        discriminant: Discriminant,
        features: Floats,
        kinds: np.ndarray,
        nearness: Floats,
        places: Integers,
    ) -> Self:
        """From some random pixels of a frame: their features, log odds by nearness, and Y and X."""
        places = places - places.min(axis=1, keepdims=True)
        row, column = _GRID * places // (places.max(axis=1, keepdims=True) + 1)

        def variances_between_parts(values: Floats) -> Floats:
            parts = _GRID * row + column
            return group_means(values.T, parts)[parts].var(axis=0)

        scores, (owners, slopes, offsets) = discriminant.scores(features), discriminant
        shares, fits = softmax(scores + nearness), slopes @ features + offsets[:, None]
        components = np.where(owners[:, None] == shares.argmax(0), fits, -np.inf).argmax(axis=0)
        looks = features[np.isin(kinds, ["colour", "texture"])]
        looks = looks / (looks.std(axis=1, keepdims=True) + 1e-3)
        misses = looks - group_means(looks.T, components)[components].T
        colours = np.linalg.eigvalsh(np.atleast_2d(np.cov(features[kinds == "smooth"])))
        return cls(
            (variances_between_parts(shares) / (shares.var(axis=1) + 1e-6)).min(),
            np.log(_FLOOR + variances_between_parts(misses).mean()),
            np.log(_FLOOR + 1 - softmax(scores).max(axis=0).mean()),
            np.log(2 * _FLOOR + colours[:-1].sum() / (colours.sum() + 1e-9)),
        )


_BIAS, _WEIGHTS = 5.81, SceneCues(uneven_classes=4.83, uneven_looks=2.26, doubt=0.94, hues=0.42)


def scene_share(cues: SceneCues, n_strokes: int, *, rgb: bool, finds_regions: bool) -> float:
    """0 where classes are materials or many small things, and 1 where they are whole things.

    Whoever runs a method for regions on a colour picture probably wants things. That counts the
    less, the more the cues rest on: `n_strokes` is the least that any class has.
    """
    presumed = finds_regions * _FOR_REGIONS / n_strokes if rgb else _FOR_GREY
    share = expit(_SHARPNESS * (_BIAS + np.dot(_WEIGHTS, cues) + presumed))
    return float(share) if share > _NEGLIGIBLE else 0
