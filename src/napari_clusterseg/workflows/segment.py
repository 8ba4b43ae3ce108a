"""Segment one image: fit once, then label block by block."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from napari_clusterseg import hints, methods
from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.limits import explaining_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.sampling import glance
from napari_clusterseg.core.threads import one_blas_thread
from napari_clusterseg.finish.draft import Draft, StoredModel
from napari_clusterseg.io.images import image_arguments
from napari_clusterseg.methods.base import Fit, Method, Model, Report
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.object_finder import ObjectFinder
from napari_clusterseg.numerics.components import split_pieces
from napari_clusterseg.workflows.predict import predict_labels
from napari_clusterseg.workflows.recipe import ImageLayout, Recipe
from napari_clusterseg.workflows.result import Result


def segment(
    image: Any,
    method: str | Method | Recipe = methods.DEFAULT_METHOD,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    rgb: bool | None = None,
    channel_names: Sequence[str] | None = None,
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
    image : array, StoredImage or path
        Of any real type. It is never changed. A dask or zarr array gives lazy labels. A file, or
        what `read_image` gives, brings its own `axes`, `spacing`, `rgb` and `channel_names`.
    method : str, Method or Recipe
        A name from `METHODS`, one of its instances, or a recipe. A recipe supplies the `axes`,
        `spacing` and `rgb` that it ran with, where they are left out and suit this image.
    axes : str, optional
        Letters from ``TZYXC``. Left out, two dimensions are ``YX``; three are ``YXC`` if the last
        has length 3 or 4, else ``ZYX``; more must be named.
    spacing : sequence of float, optional
        The pixel size along each spatial axis, in the order of `axes`.
    rgb : bool, optional
        True if the channels are red, green, blue and perhaps alpha, whose transparent pixels are
        left out. By default, three channels on the last axis are RGB, and a fourth is alpha only
        if it is constant, or in 8 bits nearly all 0 and 255.
    channel_names : sequence of str, optional
        One for each channel of an array, for `channel` to choose by and for tables.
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
        `n_clusters`, `preset`, `channel`, `connected`, `per_slice`, `seed` and the method's own
        parameters. `channel` is an index from 0, a name, or a list of them.

    Returns
    -------
    Result
        The `labels`, from 1 and darkest first, with the noise map, a report and the recipe.

    Examples
    --------
    >>> import numpy as np
    >>> segment(np.array([[0, 0, 9, 9]] * 2), "fcm", n_clusters=2).labels.tolist()
    [[1, 1, 2, 2], [1, 1, 2, 2]]
    """
    recipe = as_recipe(method, parameters)
    given = {"axes": axes, "spacing": spacing, "rgb": rgb, "channel_names": channel_names}
    reading = image_arguments(image, recipe.method.per_slice, **given)
    if recipe.source is not None:
        reading = recipe.source.arguments_for(reading["data"].shape, reading.get("axes")) | reading
    checked = Image.from_array(
        **reading,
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


def as_recipe(method: str | Method | Recipe, parameters: dict[str, Any]) -> Recipe:
    """A method in any form, with these settings changed."""
    if not isinstance(method, Recipe):
        return Recipe(methods.resolve(method, **parameters))
    if method.model is not None and (fitted := [name for name in parameters if name != "channel"]):
        raise ValueError(
            f"This recipe's model is already fitted, so {', '.join(fitted)} cannot change. "
            "Pass recipe.without_model() to fit afresh."
        )
    return replace(method, method=method.method.changed(**parameters))


@one_blas_thread()
@explaining_memory("Segmenting this image", "Segment a part of it, or fewer of its channels.")
def run_recipe(recipe: Recipe, image: Image, progress: Progress = silent) -> Result:
    """Segment a checked image. Warnings go into the result instead of being raised."""
    started = time.perf_counter()
    _require_unit(recipe, image)
    if recipe.model is not None and recipe.source is not None:
        recipe = replace(recipe, method=in_order(recipe.method, recipe.source.channel_names, image))
    recipe = replace(recipe, source=ImageLayout.of(image))
    has_hints = "hints" in image.guides  # Strokes overrule a model that was fitted without them.
    method, model = recipe.method, None if has_hints else recipe.model
    has_views = "superpixels" in image.guides or image.extra_views
    if has_views and not isinstance(method, MultiViewMethod):
        raise ValueError(
            f"{method.name} clusters pixels, so it has no use for superpixels or extra views. "
            "Leave them out, or choose a multi-view method such as nomf-mvc."
        )
    if has_hints and method.finds_objects:
        raise ValueError("The object finder takes no hints. Give them to a clustering method.")
    method.refuse_idle_settings("segmenting an image")
    for edit in recipe.edits:
        edit.check(image)
    whole = replace(image, exposure=None)
    image = whole.only(method.channel)
    if model is None or model.n_channels != image.n_channels:
        image = image.as_grey_if_grey()
    if method.follow_exposure and "T" in image.axes and (has_hints or not method.finds_regions):
        from napari_clusterseg.prepare.exposure import measure_exposure

        image = replace(image, exposure=measure_exposure(image, progress))
    with notices.collecting() as messages:
        recipe = replace(recipe, method=method.as_run())
        if has_hints:
            fit = hints.fit(method, image, progress)
        elif model is None:
            fit = method.fit(image, progress)
        else:
            _require_channels(model, image)
            _require_range(model, image)
            fit = Fit(model, Report())
        draft = replace(_label(method, fit.model, image, progress), image=whole)
        # Settings alone cannot bring back what strokes have taught.
        kept = model if fit.model.numbers is None else fit.model
        report = _with_steps(method, fit, image)
        unedited = replace(recipe, model=kept, edits=())
        result = Result(unedited, 0, (), report, fit.model, draft, image)
        result = result.edited(*recipe.edits, progress=progress)
    return replace(result, seconds=time.perf_counter() - started, warnings=tuple(messages))


def in_order(method: Method, names: tuple[str, ...], image: Image) -> Method:
    """Set to take the channels in the order of `names`, if the image has them in another."""
    is_shuffled = names != image.channel_names and set(names) == set(image.channel_names)
    return method.changed(channel=names) if is_shuffled and method.channel is None else method


def _with_steps(method: Method, fit: Fit, image: Image) -> Report:
    """The fit's report, with the steps that make the labels and the settings that do not."""
    model = fit.model
    pieces = ("connected components",) if _wants_pieces(method, model) else ()
    exposure = () if image.exposure is None else ("bleaching correction",)
    moot = {} if "T" in image.axes else {"follow_exposure": "the image is no time-lapse"}
    moot |= {} if "Z" in image.axes else {"per_slice": "the image has no slices"}
    return replace(
        fit.report,
        steps=(*exposure, *model.preparation, method.title, *model.finishing, *pieces),
        unused=method.unused_changes({**moot, **fit.report.unused}),
    )


def _wants_pieces(method: Method, model: Model) -> bool:
    # Strokes have chosen the numbers, so their classes are split only on request.
    return method.splits_pieces if model.numbers is None else bool(method.connected)


def first_draft(
    method: Method, seen: Image, labels: AnyArray, clusters: AnyArray, highest: int, **known: Any
) -> Draft:
    """Labels before any edit. `known` has the other fields of a `Draft`."""
    recluster = partial(_recluster, method, seen)
    draft = Draft(labels, clusters, seen, recluster, _find_objects, highest, **known)
    return draft.analysing(centerlines=isinstance(method, ObjectFinder) and method.is_slender)


def _find_objects(image: Image, settings: Mapping[str, Any], progress: Progress) -> AnyArray:
    """What the edit `CountChildren` runs."""
    guides = {name: guide for name, guide in image.guides.items() if name == "mask"}
    plain = replace(image, guides=guides, extra_views=())
    return run_recipe(Recipe(ObjectFinder.checked(settings)), plain, progress).labels


def _label(method: Method, model: Model, image: Image, progress: Progress) -> Draft:
    if found := model.objects(image, progress):
        return first_draft(method, image, *found, has_classes=False, has_objects=True)
    must_split = _wants_pieces(method, model) and not model.is_connected
    if must_split and image.is_lazy:
        raise ValueError(
            "connected=True needs the whole result in memory. "
            "Load the image first, or leave connected unset."
        )
    labels = clusters = predict_labels(model, image, progress)
    highest = model.n_labels
    if must_split:
        labels = split_pieces(clusters, image)
        highest = int(labels.max())
    elif model.numbers is not None:
        highest = max(model.numbers)
        numbers = np.array([0, *model.numbers], np.min_scalar_type(highest))
        if highest > model.n_labels:  # Else they are 1, 2, 3, ..., as the clusters are.
            labels = clusters.map_blocks(numbers.take) if image.is_lazy else numbers.take(clusters)
    known = {"has_classes": model.is_portable and not must_split, "background": model.background}
    return first_draft(method, image, labels, clusters, highest, **known)


def _recluster(
    method: Method,
    seen: Image,
    part: Image,
    n_clusters: int,
    stored: StoredModel,
    progress: Progress,
) -> tuple[AnyArray, int, StoredModel]:
    """What the edit `SplitCluster` runs on the pixels of one label."""
    if method.finds_objects:
        raise ValueError("These are objects, not clusters, so they cannot be clustered again.")
    image = replace(seen, guides=part.guides)
    method = method.changed(n_clusters=n_clusters, connected=False)
    model = method.fit(image, progress).model if stored is None else method.load_model(stored)
    _require_channels(model, image)
    stored = model.model_dump(mode="json") if model.is_portable else None
    return predict_labels(model, image, progress), model.n_labels, stored


def _require_unit(recipe: Recipe, image: Image) -> None:
    """The finder's size is a length, which would mean another in another unit."""
    units = recipe.source and recipe.source.unit, image.unit
    if getattr(recipe.method, "size", None) and len(set(units) - {None, "unit"}) > 1:
        raise ValueError(
            f"The recipe's size is in the unit {units[0]}, and this image in {units[1]}. "
            "Give the image a pixel size in that unit, or set the size anew."
        )


def _require_channels(model: Model, image: Image) -> None:
    if model.n_channels != image.n_channels:
        raise ValueError(
            f"The recipe's model was fitted on {model.n_channels} channel(s), and this image has "
            f"{image.n_channels}. Check the axes and channel, or use the recipe without its model."
        )


def _require_range(model: Model, image: Image) -> None:
    fitted, values = model.fitted_range, glance(image)
    if fitted is not None and values.size and fitted.is_far_from(values):
        raise ValueError(
            f"The recipe's model was fitted on values from {min(fitted.low):.4g} to "
            f"{max(fitted.high):.4g}, and this image has {values.min():.4g} to {values.max():.4g}. "
            "Use the recipe without its model, or fit one on images like this."
        )
