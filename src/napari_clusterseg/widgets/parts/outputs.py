"""What a run leaves: its layers, which a rerun may take over, and a summary in words."""

import math
import re
import time
from collections.abc import Callable, Collection, Hashable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image

from napari_clusterseg.core import cache, notices, tiles
from napari_clusterseg.core.arrays import AnyArray, is_lazy
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.edits import Rename
from napari_clusterseg.methods.base import Report
from napari_clusterseg.widgets.parts import feature_tables, layers
from napari_clusterseg.widgets.parts.colours import one_colour
from napari_clusterseg.widgets.parts.form import setting_label
from napari_clusterseg.widgets.parts.placement import Placement, finest
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.workflows.plots import draw_convergence, draw_count
from napari_clusterseg.workflows.predict import (
    predict_memberships,
    predict_prepared,
    predict_solver_labels,
    uncertainty,
)
from napari_clusterseg.workflows.result import Result

_PREVIEW = "preview"
_GUIDES = {"mask": "Within the region only.", "superpixels": "From your superpixels."}
_BENEATH = ("noise", "prepared", "part: cells", "part: ring", "part: types")  # the labels
_GLOW = {"blending": "additive", "contrast_limits": (0, 1), "rgb": False}


def in_memory(result: Result, progress: Progress) -> Result:
    """Compute lazy labels now: napari would do it on the GUI thread, again for each slice."""
    if not is_lazy(result.labels):
        return result
    require_memory(
        3 * result.labels.nbytes,
        f"A labels layer of shape {result.labels.shape}",
        "Choose a coarser level or one slice, or let `clusterseg segment` write an OME-Zarr.",
    )
    started = time.perf_counter()
    labels, clusters = tiles.compute([result.labels, result.clusters], progress, "Labelling")
    draft = replace(result.draft, labels=labels, clusters=clusters)
    return replace(result, draft=draft, seconds=result.seconds + time.perf_counter() - started)


def _uncertainty(result: Result, progress: Progress) -> AnyArray:
    doubt = uncertainty(result.model, result.seen, progress)
    if not is_lazy(doubt) and not doubt.any():
        notices.warn("This result has no degrees of membership, so its uncertainty is 0.")
    return doubt


def _superpixels(result: Result, progress: Progress) -> AnyArray:
    superpixels = result.report.superpixels
    return None if superpixels is None else superpixels.copy()


@dataclass(frozen=True)
class Extra:
    """A further layer that a run can add."""

    text: str
    kind: layers.LayerKind
    compute: Callable[[Result, Progress], AnyArray]
    """Gives None if this result has nothing of the kind."""
    options: dict[str, Any]


EXTRAS = {
    "noise": Extra(
        "noise: pixels that fit badly",
        "image",
        lambda result, _: result.noise,
        {**_GLOW, "colormap": "inferno"},
    ),
    "prepared": Extra(
        "prepared: what the solver saw",
        "image",
        lambda result, progress: predict_prepared(result.model, result.seen, progress),
        {"rgb": False},
    ),
    "solver": Extra(
        "solver: its own, unfinished labels",
        "labels",
        lambda result, progress: predict_solver_labels(result.model, result.seen, progress),
        {"opacity": 1, "contour": 1},
    ),
    "memberships": Extra(
        "memberships: one slice each",
        "image",
        lambda result, progress: predict_memberships(result.model, result.seen, progress),
        {**_GLOW, "colormap": "gray", "opacity": 0.6},
    ),
    "uncertainty": Extra(
        "uncertainty: where to paint next", "image", _uncertainty, {**_GLOW, "colormap": "inferno"}
    ),
    "superpixels": Extra(
        "superpixel outlines",
        "labels",
        _superpixels,
        {"colormap": one_colour("yellow"), "contour": 1},
    ),
    "landmarks": Extra(
        "landmarks",
        "points",
        lambda result, _: result.report.landmarks,
        {"face_color": "yellow", "border_color": "black"},
    ),
}


def compute_extras(result: Result, roles: Collection[str], progress: Progress) -> dict[str, Any]:
    found = {}
    is_huge = math.prod(result.image.frame_shape[1:]) > layers.LARGEST_LAZY_PLANE
    for role in roles:
        progress(role.capitalize(), 0, 1)
        if result.image.is_lazy and is_huge and EXTRAS[role].kind != "points":
            notices.warn(f"There is no {role} layer at this size. A coarser level gives one.")
        elif (data := EXTRAS[role].compute(result, progress)) is None:
            notices.warn(f"This run has no {role} to show.")
        else:
            found[role] = data
    return found


def _earlier(viewer: Any, source: LayerInput, name: str, role: str) -> list[Any]:
    """The layers of earlier runs on this input that still have their name, topmost first."""
    return [
        layer
        for layer in reversed(viewer.layers)
        if layers.role_of(layer) == role
        and layers.comes_from(layer, source.part.layer)
        and re.fullmatch(re.escape(name) + r"( \[\d+\])?", layer.name)
    ]


def show_labels(
    viewer: Any,
    result: Result,
    source: LayerInput,
    may_replace: Callable[[Any], bool],
    *,
    preview: bool = False,
) -> Any:
    """Put a run's labels in the viewer. It supersedes the preview, and perhaps its predecessor."""
    method = result.recipe.method
    name = f"{source.name}: {getattr(method, 'kind', method.name)}"
    name += f" ({method.preset})" * (method.preset != "default")
    previews = _earlier(viewer, source, f"{name} preview", _PREVIEW)
    shown = next(filter(layers.is_untouched, previews), None)
    if preview:
        layer = _show_preview(viewer, result, source, f"{name} preview", shown)
    else:
        if shown is not None:
            viewer.layers.remove(shown)
        earlier = filter(may_replace, _earlier(viewer, source, name, layers.RESULT))
        result = _with_earlier_names(viewer, result, source)
        repeated = result.recipe.for_other_images().edits if method.finds_objects else ()
        untouched = partial(layers.is_untouched, names=result.names, repeated=repeated)
        layer = next(filter(untouched, earlier), None)
        if layer is None or not _lies_alike(layer, source):
            layer = layers.add_result(viewer, result, name, source.placement)
        else:
            layer.metadata["placement"] = source.placement
            layers.set_result(layer, result)
        feature_tables.show_names(layer, result.names, result.model.numbers or result.names)
    _show_alone(viewer, layer)
    return layer


def _with_earlier_names(viewer: Any, result: Result, source: LayerInput) -> Result:
    """A hinted class keeps the name that it last had, as long as it keeps one of its strokes."""
    strokes = result.image.guides.get("hints")
    if not isinstance(strokes, np.ndarray) or not result.draft.has_classes:
        return result
    for layer in reversed(viewer.layers):
        if layers.is_result(layer) and layers.comes_from(layer, source.part.layer):
            earlier = layer.metadata["result"]
            before = earlier.image.guides.get("hints")
            if earlier.draft.has_classes and np.shape(before) == strokes.shape:
                names = (earlier.names | result.names).items() - result.names.items()
                kept = np.unique(strokes[(strokes > 0) & (strokes == before)]) if names else ()
                return result.edited(
                    *(Rename(label=n, name=x) for n, x in sorted(names) if n in kept)
                )
    return result


def _show_alone(viewer: Any, labels: Any) -> None:
    """Hide the results that these labels cover: two translucent ones cannot be told apart."""
    part = labels.metadata["placement"].part
    for each in viewer.layers:
        is_rival = layers.result_of(each) is not None and part.meets(layers.placement_of(each).part)
        if is_rival and each.visible != (each is labels):
            for layer in (each, *companions(viewer, each)):
                layer.visible = each is labels and layers.role_of(layer) != "noise"


def _show_preview(viewer: Any, result: Result, source: LayerInput, name: str, layer: Any) -> Any:
    placement = source.placement
    if layer is None or layer.ndim != placement.ndim or layer.multiscale:
        return layers.add_result(viewer, result, name, placement, _PREVIEW)
    # In place, because napari collects all garbage whenever a layer is removed.
    layer.metadata["placement"] = placement
    layers.set_result(layer, result)
    layer.scale, layer.translate = placement.scale, placement.translate
    return layer


def _lies_alike(layer: Any, source: LayerInput) -> bool:
    before, now = layers.placement_of(layer), source.placement
    return before.part == now.part and np.array_equal(before.to_world, now.to_world)


def companions(viewer: Any, labels: Any) -> list[Any]:
    """Its further layers. One that the user has renamed, copied or painted on is theirs."""
    return [
        each
        for each in viewer.layers
        if each.metadata.get("labels") == labels.unique_id
        and each.metadata.get("made") == fingerprint(each)
    ]


def fingerprint(layer: Any) -> Hashable:
    """It changes once the user renames a layer, paints on it or gives it features."""
    is_editable = not isinstance(layer, Image) and isinstance(layer.data, np.ndarray)
    n_features = len(layer.features.columns) if is_editable else 0
    return layer.name, n_features, cache.digest(layer.data) if is_editable else None


def show_extra(viewer: Any, labels: Any, role: str, data: AnyArray) -> None:
    """Add or update one of the `EXTRAS` of a labels layer."""
    if labels not in viewer.layers:
        return
    extra, placement = EXTRAS[role], layers.placement_of(labels)
    options = deepcopy(extra.options) | {"visible": role != "noise"}
    if role in ("memberships", "prepared") and data.ndim > len(labels.metadata["axes"]):
        placement = placement.with_leading_axis("cluster" if role == "memberships" else "channel")
    elif role == "landmarks":
        options["size"] = max(finest(labels).shape[-2:]) / 80
        data = data if placement.channels is None else np.insert(data, placement.channels[0], 0, 1)
    show_companion(viewer, labels, role, role, extra.kind, data, placement, **options)


def show_companion(
    viewer: Any,
    labels: Any,
    role: str,
    name: str,
    kind: layers.LayerKind,
    data: AnyArray,
    placement: Placement | None = None,
    contour: int = 0,
    **options: Any,
) -> None:
    """Add or update a layer that is made of a labels layer, and named after it."""
    placement = placement or layers.placement_of(labels)
    metadata = {key: labels.metadata[key] for key in ("settings", "seconds", "converged", "run")}
    metadata["labels"] = labels.unique_id
    same = (each for each in companions(viewer, labels) if layers.role_of(each) == role)
    layer = next(same, None)
    if layer is not None and layer.ndim == placement.ndim:
        layer.metadata.update(metadata, placement=placement)
        if not placement.holds_for(layer):
            placement.move(layer)
        layer.data = data if kind == "points" else layers.layer_data(data, placement)
        if role == "prepared":
            layer.reset_contrast_limits()
    else:
        name = f"{labels.name} {name}"
        layer = layers.make_layer(kind, data, name, placement, role, metadata=metadata, **options)
        if contour:
            layer.contour = contour
        layers.insert_above(viewer.layers, labels, layer, role not in _BENEATH)
    layer.editable = False  # The next run or edit overwrites it.
    layer.metadata["made"] = fingerprint(layer)


def drop_stale_extras(viewer: Any, labels: Any) -> None:
    """Remove what still describes the run that these labels have replaced."""
    for layer in companions(viewer, labels):
        if layer.metadata["run"] != labels.metadata["run"]:
            viewer.layers.remove(layer)


def steps_in_words(report: Report) -> list[str]:
    """One line of what was done, and one for each changed setting that did nothing."""
    unused = report.unused.items()
    return [
        f"Steps: {' → '.join(report.steps)}.",
        *(f'"{setting_label(name)}" had no effect: {why.rstrip(".")}.' for name, why in unused),
    ]


def in_words(result: Result) -> list[str]:
    report, method, count = result.report, result.recipe.method, result.model.n_labels
    kind = "region" if method.finds_regions and result.model.numbers is None else "cluster"
    if method.splits_pieces and result.model.numbers is None:
        kind, count = "region", result.draft.highest
    lines = [f"{count} {kind}{'s' * (count != 1)} in {result.seconds:.2g} s."]
    lines += steps_in_words(report)
    # Their controls are folded away, and easily forgotten.
    lines += [text for name, text in _GUIDES.items() if name in result.image.guides]
    if result.model.numbers is not None:
        lines.append("Numbered as in the hints.")
    elif report.form:
        lines.append(f"{report.form[0].upper()}{report.form[1:]}.")
    if report.view_weights:
        weights = (f"{view} {weight:.2f}" for view, weight in report.view_weights.items())
        lines.append(f"View weights: {', '.join(weights)}.")
    if report.kernel_error is not None:
        lines.append(f"Kernel error: {report.kernel_error:.3g}.")
    return [*lines, *result.warnings]


def draw_fit(result: Result, figure: Any) -> None:
    """Why an automatic count was chosen; for a given count, how the fit converged."""
    if result.report.count_scores:
        draw_count(figure, result.report, result.model.n_labels)
    else:
        draw_convergence(figure, {result.recipe.method.title: result.report})
    for axes in figure.axes:  # The plot is too low for a long upright label.
        axes.set_title(axes.get_ylabel(), wrap=True, fontsize="medium")
        axes.set_ylabel("")
