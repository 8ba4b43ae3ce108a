"""Any method, steered by painted strokes."""

from collections.abc import Mapping
from typing import Any

from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Fit, Method, Model
from napari_clusterseg.progress import Progress


def fit(method: Method, image: Image, progress: Progress) -> Fit:
    """Classes that follow the image's hints. With nothing painted, the method's own fit."""
    from napari_clusterseg.methods.hinted.fitting import fit_strokes

    return fit_strokes(method, image, progress)


def is_hinted(stored: Mapping[str, Any]) -> bool:
    return "painted_numbers" in stored


def load_model(stored: Mapping[str, Any]) -> Model:
    from napari_clusterseg.methods.hinted.model import HintedModel

    return HintedModel.checked(stored)
