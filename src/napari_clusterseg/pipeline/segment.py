"""Segment one image: fit once, then label block by block."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from napari_clusterseg import methods, notices
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Fit, Method, Report
from napari_clusterseg.pipeline.pieces import split_pieces
from napari_clusterseg.pipeline.predict import predict_labels
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.pipeline.result import Result
from napari_clusterseg.progress import Progress, silent


def segment(
    image: Any,
    method: str | Method | Recipe = methods.DEFAULT_METHOD,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    rgb: bool | None = None,
    mask: Any = None,
    hints: Any = None,
    superpixels: Any = None,
    extra_views: Sequence[Any] = (),
    progress: Progress | None = None,
    **parameters: Any,
) -> Result:
    """Segment an image by clustering.

    Parameters
    ----------
    image : array
        Of any real type. It is never changed. A dask or zarr array gives lazy labels.
    method : str, Method or Recipe
        A name from `METHODS`, one of its instances, or a recipe.
    axes : str, optional
        Letters from ``TZYXC``. Left out, two dimensions are ``YX``; three are ``YXC`` if the last
        has length 3 or 4, else ``ZYX``; more must be named.
    spacing : sequence of float, optional
        The pixel size along each spatial axis, in the order of `axes`.
    rgb : bool, optional
        True if the channels are red, green, blue and perhaps alpha, which is then dropped. Left
        out, three channels on the last axis are RGB, and a fourth is dropped only if constant.
    mask : array, optional
        Of the labels' shape. Pixels where it is 0 are left out and get label 0.
    hints : integer array, optional
        Painted strokes, 0 elsewhere. The result follows them and uses their numbers.
    superpixels : integer array, optional
        For the multi-view methods: labels to cluster in place of computed superpixels.
    extra_views : sequence of arrays, optional
        For the multi-view methods: other aligned images, with any channels last.
    progress : callable, optional
        Called as ``progress(stage, done, total)``. It may raise `Cancelled`.
    **parameters
        `n_clusters`, `connected`, `per_slice`, `seed` and the method's own parameters.

    Examples
    --------
    >>> import numpy as np
    >>> segment(np.array([[0, 0, 9, 9]] * 2), "fcm", n_clusters=2).labels.tolist()
    [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    recipe = _as_recipe(method, parameters)
    checked = Image.from_array(
        image,
        axes=axes,
        spacing=spacing,
        rgb=rgb,
        per_slice=recipe.method.per_slice,
        mask=mask,
        hints=hints,
        superpixels=superpixels,
        extra_views=extra_views,
    )
    result = run_recipe(recipe, checked, progress or silent)
    for message in result.warnings:
        notices.warn(message)
    return result


def _as_recipe(method: str | Method | Recipe, parameters: dict[str, Any]) -> Recipe:
    if not isinstance(method, Recipe):
        return Recipe(methods.resolve(method, **parameters))
    if parameters and method.model is not None:
        raise ValueError(
            f"This recipe's model is already fitted, so {', '.join(parameters)} cannot change. "
            "Pass recipe.method to fit afresh."
        )
    return replace(method, method=method.method.changed(**parameters))


def run_recipe(recipe: Recipe, image: Image, progress: Progress = silent) -> Result:
    """Segment a checked image. Warnings go into the result instead of being raised."""
    started = time.perf_counter()
    method, model = recipe.method, recipe.model
    if model is None or model.n_channels != image.n_channels:
        image = image.as_grey_if_grey()
    if model is not None and model.n_channels != image.n_channels:
        raise ValueError(
            f"The recipe's model was fitted on {model.n_channels} channel(s), and this image has "
            f"{image.n_channels}. Check the axes, or use the recipe without its model."
        )
    with notices.collecting() as messages:
        fit = method.fit(image, progress) if model is None else Fit(model, Report())
        must_split = method.splits_pieces and not fit.model.is_connected
        if must_split and image.is_lazy:
            raise ValueError(
                "connected=True needs the whole result in memory. "
                "Load the image first, or leave connected unset."
            )
        clusters = predict_labels(fit.model, image, progress)
    return Result(
        labels=split_pieces(clusters, image) if must_split else clusters,
        clusters=clusters,
        recipe=replace(recipe, model=None),
        seconds=time.perf_counter() - started,
        warnings=tuple(messages),
        report=fit.report,
        model=fit.model,
        image=image,
    )
