"""Any method, steered by painted strokes.

The method over-segments the image. A linear discriminant learns the strokes' classes from pixel
features and from those clusters, and a spatial prior adds what a pixel's place says. In a scene of
whole things, the strokes spread over its superpixels instead.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from napari_clusterseg.core import notices
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.base import Fit, Method, Model


def fit(method: Method, image: Image, progress: Progress) -> Fit:
    """Classes that follow the image's hints. With nothing painted, the method's own fit."""
    from napari_clusterseg.hints.fitting import fit_strokes
    from napari_clusterseg.hints.unpainted import Unpainted

    guides = {name: guide for name, guide in image.guides.items() if name != "hints"}
    plain = replace(image, guides=guides)
    if fitted := fit_strokes(image, Unpainted(plain, method, progress)):
        return fitted
    notices.warn("No usable pixel is painted in the hints, so they had no effect.")
    return method.fit(plain, progress)


def is_hinted(stored: Mapping[str, Any]) -> bool:
    return "painted_numbers" in stored


def load_model(stored: Mapping[str, Any]) -> Model:
    from napari_clusterseg.hints.model import HintedModel

    return HintedModel.checked(stored)
