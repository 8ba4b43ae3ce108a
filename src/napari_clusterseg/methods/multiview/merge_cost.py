"""What it costs to merge two touching regions: the log odds that people draw a border there.

The weights are a logistic regression on the BSDS500 training photographs, in colour and in grey.
`python -m tests.benchmarks.fit_merge_cost` prints the table.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.features.superpixels.borders import Borders
from napari_clusterseg.features.superpixels.segments import Superpixels
from napari_clusterseg.features.superpixels.views import Canvas
from napari_clusterseg.features.texture import N_DIRECTIONS
from napari_clusterseg.solvers.merging import Cost, Pieces

_BROAD_REACH = 3  # pixels
_EDGE_WIDTH = 3.5  # pixels
_WIDEST_EDGE = 0.08  # of the image's side


class Cue(NamedTuple):
    """It adds ``weight * log((value + floor) / typical)``, so an unticked view shifts nothing."""

    floor: float
    typical: float
    weights: tuple[float, float, float, float]
    """For grey and for colour; then for each with the learned view."""


BIASES = (0.98, 0.9, 0.43, 0.54)
CUES = {
    "smaller size": Cue(0, 0.05, (0.53, 0.61, 0.52, 0.53)),
    "larger size": Cue(0, 0.18, (0.29, 0.23, 0.01, 0.01)),
    "border length": Cue(0, 0.45, (-0.34, -0.38, -0.22, -0.2)),
    "sharp lightness step": Cue(0.1, 10, (0.31, 0.49, 0.24, 0.33)),
    "sharp colour step": Cue(0.2, 6, (0, -0.29, 0, -0.14)),
    "broad lightness step": Cue(0.1, 19, (0.5, 0.17, 0.5, 0.26)),
    "broad colour step": Cue(0.2, 22, (0, 0.42, 0, 0.33)),
    "lightness": Cue(4, 240, (-0.25, -0.15, -0.13, -0.08)),
    "histogram": Cue(0.02, 0.7, (0.59, 0.95, 0.35, 0.56)),
    "textons": Cue(0.02, 0.37, (0.47, 0.39, 0.23, 0.19)),
    "grain": Cue(0.01, 0.09, (0.11, 0.12, -0.02, 0.01)),
    "learned step": Cue(0.01, 0.2, (0, 0, 0.56, 0.45)),
    "learned": Cue(0.01, 0.4, (0, 0, 1.0, 1.02)),
}
_HISTOGRAMS = ("histogram", "textons")


class Evidence(NamedTuple):
    """The superpixels as pieces, and the cues that `solvers.merging` will read from them."""

    pieces: Pieces
    names: tuple[str, ...]
    widths: Mapping[str, int]
    """The number of columns of each cue that compares the pieces' means."""
    has_colour: bool
    thinnest: float
    """Thinner pieces are blurred edges, not regions. As a share of the image's side."""

    @property
    def cost(self) -> Cost:
        variant = self.has_colour + 2 * ("learned" in self.names)
        floors, typical, weights = (
            np.array(part, float) for part in zip(*(CUES[name] for name in self.names), strict=True)
        )
        return Cost(
            BIASES[variant] - weights[:, variant] @ np.log(typical),
            weights[:, variant].copy(),
            floors,
            np.cumsum([1, *self.widths.values()]),
            np.array([name in _HISTOGRAMS for name in self.widths], np.int64),
            self.thinnest,
        )


def gather_evidence(
    canvas: Canvas,
    smooth: Floats,
    superpixels: Superpixels,
    borders: Borders,
    means: Mapping[str, Floats],
) -> Evidence:
    """The cues of the views in `means`. Sizes and lengths are relative to the whole image's."""
    contrasts: dict[str, Floats] = {}
    features = {}
    has_colour = len(canvas.layers[0]) > 1
    if "colour" in means:
        for width, planes, reach in (("sharp", canvas.colours, 0), ("broad", smooth, _BROAD_REACH)):
            lightness, colour = borders.contrasts(planes, reach).T
            if has_colour:
                contrasts |= {f"{width} lightness step": lightness, f"{width} colour step": colour}
            else:  # Extra views are not colour, whose lack would speak against a border.
                contrasts[f"{width} lightness step"] = np.maximum(lightness, colour)
        features["lightness"] = means["colour"][:, :1]
    if "histogram" in means:
        features["histogram"] = means["histogram"]
    if "texture" in means:
        features["textons"] = canvas.textons(superpixels)
        by_scale = means["texture"].reshape(superpixels.count, -1, N_DIRECTIONS)
        grain = by_scale - by_scale.mean(axis=2, keepdims=True)
        features["grain"] = grain.reshape(superpixels.count, -1)
    if "learned" in means:
        contrasts["learned step"] = borders.squared_steps(means["learned"])
        features["learned"] = means["learned"]
    for name, values in contrasts.items():
        values[borders.n_faces == 0] = CUES[name].typical

    shares = superpixels.sizes / superpixels.sizes.sum()
    n_dimensions = 3 if len(superpixels.ids) > 1 else 2
    side = (superpixels.sizes.sum() * math.prod(canvas.pixel_sides)) ** (1 / n_dimensions)
    lengths = borders.lengths / side ** (n_dimensions - 1)
    sums = np.column_stack([np.ones(superpixels.count), *features.values()])
    along = np.column_stack([np.ones(len(lengths)), *contrasts.values()])
    pieces = Pieces(
        sums * shares[:, None],
        borders.first,
        borders.second,
        along * lengths[:, None],
    )
    names = ("smaller size", "larger size", "border length", *contrasts, *features)
    widths = {name: values.shape[1] for name, values in features.items()}
    thinnest = min((_EDGE_WIDTH + 2 * canvas.blur) / side, _WIDEST_EDGE)
    return Evidence(pieces, names, widths, has_colour, thinnest)
