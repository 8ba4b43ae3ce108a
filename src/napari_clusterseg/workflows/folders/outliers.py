"""Find the images that differ grossly from the rest of their plate, and say how."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.objects.compartments import Measurements
from napari_clusterseg.workflows.folders.overlays import Plane, edges
from napari_clusterseg.workflows.result import Result

_FEWEST_IMAGES = 3
_SPREADS = 3.5  # robust standard deviations, on a logarithmic scale
_MAD_TO_SIGMA = 1.4826
_GRAIN = 1.0  # pixels; edges are measured on an image this smooth, or noise would seem sharp


class ImageFigure(Parameters):
    """One figure that sums up an image."""

    value: float
    scale: str = ""
    """Only images that share this are compared, such as those with lengths in µm."""


class _Rule(NamedTuple):
    ratio: float
    """How many times the plate's median, or what fraction of it, is gross."""
    below: str
    above: str
    figures: str
    leeway: float = 0
    """Added to each value, so that 1 and 4 objects do not differ as 100 and 400 do."""


_RULES = {
    "count": _Rule(3, "few objects", "many objects", "{value}, usually {usual}", leeway=2),
    "size": _Rule(1.6, "small objects", "large objects", "{value} {scale} wide, usually {usual}"),
    "brightness": _Rule(2, "dim", "bright", "{value}, usually {usual}"),
    "contrast": _Rule(2.5, "low contrast", "high contrast", "{value}, usually {usual}"),
    "blur": _Rule(1.5, "", "out of focus", "edges {value} px wide, usually {usual}"),
}


class Flag(NamedTuple):
    what: str
    figures: str

    def __str__(self) -> str:
        return f"{self.what.capitalize()} ({self.figures})."


def traits_of(plane: Plane, result: Result, measured: Measurements) -> dict[str, ImageFigure]:
    """The count in a frame, the objects' usual width, and how the segmented channels look."""
    image, table = result.image, measured.table
    n_times = dict(zip(image.label_axes, image.label_shape, strict=True)).get("T", 1)
    found = {"count": (len(table) / n_times, "")}
    if len(table):
        found["size"] = table["diameter"].median(), measured.unit
    pixels, labels = plane.pixels(result.seen).mean(axis=0), plane.labels(measured.labels)
    is_known = ~np.isnan(pixels)
    inside, outside = pixels[is_known & (labels != 0)], pixels[is_known & (labels == 0)]
    if inside.size and outside.size:
        levels = float(np.median(inside)), float(np.median(outside))
        contrast, kind = abs(levels[0] - levels[1]), f"{image.data.dtype.kind}{image.data.itemsize}"
        found |= {"brightness": (max(levels), kind), "contrast": (contrast, kind)}
        filled = np.where(is_known, pixels, np.float32(levels[1]))
        slopes = ndimage.gaussian_gradient_magnitude(filled, _GRAIN)[edges(labels)]
        if slope := float(np.median(slopes)):
            found["blur"] = plane.index[1].step * contrast / slope, ""
    return {
        name: ImageFigure(value=value, scale=scale)
        for name, (value, scale) in found.items()
        if 0 < value + _RULES[name].leeway < np.inf
    }


def flags_among(plate: Sequence[dict[str, ImageFigure]]) -> list[list[Flag]]:
    """For each image, what is unusual about it."""
    flags: list[list[Flag]] = [[] for _ in plate]
    for name, rule in _RULES.items():
        by_scale: dict[str, dict[int, float]] = defaultdict(dict)
        for at, traits in enumerate(plate):
            if name in traits:
                by_scale[traits[name].scale][at] = traits[name].value
        for scale, values in by_scale.items():
            for at, flag in _outliers(values, rule, scale):
                flags[at].append(flag)
    return flags


def _outliers(values: dict[int, float], rule: _Rule, scale: str) -> Iterator[tuple[int, Flag]]:
    """Those far from the median both by the rule's ratio and by the plate's own spread."""
    if len(values) < _FEWEST_IMAGES:
        return
    usual = float(np.median([*values.values()]))
    offsets = np.log(np.add([*values.values()], rule.leeway) / (usual + rule.leeway))
    limit = max(np.log(rule.ratio), _SPREADS * _MAD_TO_SIGMA * np.median(np.abs(offsets)))
    for (at, value), offset in zip(values.items(), offsets, strict=True):
        if abs(offset) > limit and (what := rule.above if offset > 0 else rule.below):
            figures = rule.figures.format(value=_short(value), usual=_short(usual), scale=scale)
            yield at, Flag(what, figures)


def _short(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
