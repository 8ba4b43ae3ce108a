"""Our layers: aligned with their input, and carrying their result and its history."""

import re
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from napari.layers import Image, Labels, Layer
from napari.utils.colormaps import CyclicLabelColormap

from napari_clusterseg.core import image as core
from napari_clusterseg.core.arrays import AnyArray, Integers
from napari_clusterseg.finish.draft import Edit
from napari_clusterseg.finish.edits import Rename
from napari_clusterseg.widgets.parts.colours import bright_colours, clear_colormap
from napari_clusterseg.widgets.parts.placement import Placement, finest
from napari_clusterseg.workflows.history import History
from napari_clusterseg.workflows.result import Result

LayerKind: TypeAlias = Literal["labels", "image", "points"]

RESULT = "result"
"""The role of a labels layer that holds a run's result."""
CHOICE = "choice"
"""The role of what a dock draws for a while, such as the chosen labels."""
_MASK_WORDS = re.compile(r"truth|(?<![a-z])(masks?|labels?|gt)(?![a-z])")
_SEE_THROUGH = ("additive", "minimum", "multiplicative")
_LARGEST_SIDE = 16384  # pixels; graphics cards hold no more, so a larger plane needs a pyramid
_COARSEST_SIDE = 2048
_OPACITY = 0.35  # The image's texture keeps two thirds of its contrast.
_REGION_OPACITY = 0.5  # Any less, and a photograph's own colours would outweigh the labels'.
_FINE_SIDE = 400  # pixels; on a larger plane, a line of one pixel is hard to see
_MOST_PATCHED = 2**17  # pixels
_BOOKKEEPING = ("role", "placement", "history", "measured", "named")  # keys of the metadata
LARGEST_LAZY_PLANE = 2**24  # pixels; napari computes a lazy layer's slice on the GUI thread


def role_of(layer: Layer) -> str:
    """What one of our layers shows, such as "result" or "noise". Empty for any other layer."""
    role = layer.metadata.get("role")
    return role if isinstance(role, str) and "placement" in layer.metadata else ""


def is_input(layer: Layer) -> bool:
    return isinstance(layer, Image) and not role_of(layer)


def is_labels(layer: Layer) -> bool:
    return isinstance(layer, Labels) and role_of(layer) != CHOICE


def is_own_labels(layer: Layer) -> bool:
    """The user's labels or a run's, and not those that are made of other labels."""
    return is_labels(layer) and role_of(layer) in ("", RESULT)


def is_result(layer: Layer) -> bool:
    return role_of(layer) in (RESULT, "") and result_of(layer) is not None


def is_truth(layer: Layer) -> bool:
    return "truth" in layer.name.lower() and not role_of(layer)


def is_picture(layer: Layer) -> bool:
    """False for an image whose name or folder says that it is a mask."""
    folder = Path(layer.source.path or "").parent.name
    return not _MASK_WORDS.search(f"{layer.name} {folder}".lower())


def result_of(layer: Layer) -> Result | None:
    """Of a run's labels, or of those that were `adopt`ed."""
    result = layer.metadata.get("result")
    is_placed = is_labels(layer) and "placement" in layer.metadata
    return result if is_placed and isinstance(result, Result) else None


def is_untouched(
    layer: Layer, names: Mapping[int, str] | None = None, repeated: tuple[Edit, ...] = ()
) -> bool:
    """Whether a layer holds only what its run gave: no paint, edit, step to undo or note.

    It may have been given these `names`, or taken the steps that the caller has `repeated`.
    """
    result = result_of(layer)
    if result is None:
        return False
    steps, history = result.recipe.for_other_images().edits, history_of(layer)
    columns = set(layer.features) - {*layer.metadata.get("measured", ())}
    if names and result.names == names and all(isinstance(step, Rename) for step in steps):
        columns -= {"label", "index", "name"}  # Strokes set the count, so no other step is left.
    elif (
        steps != repeated
        or len(steps) < len(result.recipe.edits)
        or (history.before and (not steps or history.older.any()))
    ):
        return False
    if columns or layer.metadata.keys() - {*_BOOKKEEPING, *_describe(result)}:
        return False
    labels, shown = layer.metadata["placement"].fit(result.labels), finest(layer)
    if isinstance(labels, np.ndarray) and not layer.multiscale:
        return np.array_equal(labels, shown)
    return True  # Neither a pyramid nor lazy labels can be painted.


def placement_of(layer: Layer) -> Placement:
    """Where a layer lies now. Of one of ours, also what it covers of which image."""
    made = layer.metadata.get("placement")
    return made.following(layer) if isinstance(made, Placement) else Placement.of(layer)


def calibrated_image(image: core.Image, placement: Placement) -> core.Image:
    """For measuring: with the pixel size and the frame interval of a layer's placement."""
    spacing, unit = placement.measures(image.frame_shape[0] > 1)
    seconds = placement.calibration.frame_seconds
    return replace(image, spacing=spacing, unit=unit, frame_seconds=seconds)


def calibrated(result: Result, placement: Placement) -> Result:
    image = calibrated_image(result.image, placement)
    return replace(result, draft=replace(result.draft, image=image))


def comes_from(layer: Layer, identity: object) -> bool:
    """Whether this is one of our layers, made for the image with this `unique_id`."""
    part = layer.metadata["placement"].part if role_of(layer) or is_result(layer) else None
    return part is not None and part.layer == identity


def has_slipped(layer: Layer, image: Layer) -> bool:
    """Whether a result or its image has been moved or scaled without the other."""
    placement = placement_of(layer)
    if (part := placement.part) is None or part.layer != image.unique_id:
        return False
    for corner in (np.zeros(layer.ndim), np.array(finest(layer).shape)):
        under = image.world_to_data(layer.data_to_world(corner - 0.5)) + 0.5
        for axis in "YX":
            at = part.axes.index(axis)
            expected = part.window[at].start + corner[placement.axes.index(axis)]
            if abs(under[at] * part.level[at] / part.whole[at] - expected) > 0.5:
                return True
    return False


def labels_of(layer: Layer) -> AnyArray:
    """What a labels layer shows, less any repeats along its image's channels."""
    result, shown = result_of(layer), finest(layer)
    if result is None or shown.ndim != result.labels.ndim + 1:
        return shown
    return placement_of(layer).unfit(np.asarray(shown), result.labels)


def scorable(layer: Layer) -> Any:
    """The layer's labels: within its result, if it has one, which knows what the run left out."""
    result, labels = result_of(layer), labels_of(layer)
    if result is None or result.labels.shape != labels.shape:
        return labels
    return replace(result, draft=replace(result.draft, labels=labels))


def can_be_painted(shape: Sequence[int]) -> bool:
    """Whether labels of this shape are shown as they are, and not as a pyramid."""
    return max(shape[-2:]) <= _LARGEST_SIDE


def layer_data(data: AnyArray, placement: Placement) -> AnyArray | list[AnyArray]:
    """A result as a layer takes it: in the layer's dimensions, and as a pyramid if it is huge."""
    levels = [placement.fit(data)]
    if data.ndim > placement.ndim or can_be_painted(levels[0].shape):
        return levels[0]
    while max(levels[-1].shape[-2:]) > _COARSEST_SIDE:
        levels.append(levels[-1][..., ::2, ::2])
    return levels


def make_layer(
    kind: LayerKind, data: AnyArray, name: str, placement: Placement, role: str = "", **options: Any
) -> Any:
    """A layer that lies where `placement` says. One with a `role` is never offered as an input."""
    options = {**placement.layer_options(), **options, "name": name}
    if role:
        options["metadata"] = {**options.get("metadata", {}), "role": role, "placement": placement}
    elif kind == "image" and placement.origin and placement.origin.path:
        # A new input, such as a noisy copy, has its image's calibration and rotation.
        options["metadata"] = {**options.get("metadata", {}), "file": str(placement.origin.path)}
    if kind == "image":
        options.setdefault("rgb", data.ndim > placement.ndim)
    if kind != "points":
        data = layer_data(data, placement)
    return Layer.create(data, options, kind)


def add_layer(viewer: Any, *arguments: Any, **options: Any) -> Any:
    """Add what `make_layer` makes."""
    return viewer.add_layer(make_layer(*arguments, **options))


def add_result(
    viewer: Any, result: Result, name: str, placement: Placement, role: str = RESULT
) -> Labels:
    opacity = _REGION_OPACITY if result.recipe.method.finds_regions else _OPACITY
    options: dict[str, Any] = {"metadata": _describe(result), "opacity": opacity}
    layer = make_layer("labels", _own_labels(result.labels), name, placement, role, **options)
    _clear_background(layer)
    # napari's "shuffle colors" would move the transparency to another label.
    layer.events.colormap.connect(lambda event: _clear_background(event.source))
    viewer.add_layer(layer)
    if result.recipe.finds_objects:  # Only now, or napari would trace the outlines twice.
        _outline(layer)
    return layer


def set_result(layer: Labels, result: Result) -> None:
    """Show another result of the same shape in this layer."""
    layer.metadata.update(_describe(result))
    _set_pixels(layer, result.labels, may_patch=False)


def _set_pixels(layer: Labels, labels: AnyArray, may_patch: bool) -> None:
    if not (may_patch and _patch(layer, labels)):
        layer.data = layer_data(_own_labels(labels), layer.metadata["placement"])
    layer._reset_history()  # Or napari's undo would paint the old labels' numbers into these.
    _clear_background(layer)


def _patch(layer: Labels, labels: AnyArray) -> bool:
    """Paint a small change into a plane. Given new data, napari traces every outline anew."""
    if layer.multiscale or layer.ndim != 2 or not np.can_cast(labels.dtype, layer.dtype):
        return False
    changed = np.flatnonzero(labels != layer.data)
    if len(changed) > _MOST_PATCHED:
        return False
    pixels = np.unravel_index(changed, labels.shape)
    layer.data_setitem(pixels, labels[pixels])
    layer.events.data(value=layer.data)
    return True


def adopt(layer: Labels, result: Result, placement: Placement) -> None:
    """Make the user's own layer that of a result. It gets no role, so no run will replace it."""
    layer.metadata.update(_describe(result), placement=placement)
    placement.move(layer)
    if result.recipe.finds_objects and result.recipe.has_method:
        _outline(layer)
    _clear_background(layer)


def history_of(layer: Labels) -> History:
    """It is kept in the layer's metadata, so that undo outlasts the dock."""
    history, result = layer.metadata.get("history"), layer.metadata["result"]
    is_current = isinstance(history, History) and history.result is result
    return history if is_current else History.of(result)


def calibrated_history(layer: Labels) -> History:
    """With the pixel size that the layer has now."""
    history = history_of(layer)
    return replace(history, result=calibrated(history.result, placement_of(layer)))


def set_history(layer: Labels, history: History) -> None:
    # Until its first step, an adopted layer may show the user's array, which stays as it is.
    may_patch = bool(role_of(layer) or layer.source.path) or "history" in layer.metadata
    layer.metadata["history"] = history
    if layer.metadata["result"] is not history.result:
        layer.metadata.update(_describe(history.result))
        _set_pixels(layer, history.shown, may_patch)


def shown_labels(layer: Labels) -> Integers:
    """What a result's layer shows, in its result's shape. A stroke may change it at any time."""
    shown, known = np.asarray(finest(layer)), history_of(layer).shown
    placement = layer.metadata["placement"]
    if shown.shape != placement.fit(known).shape:
        raise ValueError(f'The data of "{layer.name}" has changed shape. Run the method again.')
    return placement.unfit(shown, known)


def snapshot(layer: Labels) -> Integers:
    return shown_labels(layer).copy()


def insert_above(shown: Any, under: Layer, layer: Layer, places: int = 1) -> None:
    """Add a layer to the viewer's list, and leave the user's selection and tool as they are."""
    active = shown.selection.active
    shown.insert(shown.index(under) + places, layer)
    shown.selection.active = active


def bring_into_sight(shown: Any, layer: Layer) -> None:
    """Show a layer, and lift it above the images that may cover it."""
    if not layer.visible:  # Setting it also puts down the picker or the brush.
        layer.visible = True
    covers = [at for at, each in enumerate(shown) if is_input(each) and is_picture(each)]
    if covers and covers[-1] > shown.index(layer):
        shown.move(shown.index(layer), covers[-1] + 1)


def uncover(shown: Any, channels: Sequence[Layer]) -> None:
    """Lift an image, with all that was made of it, if another picture hides it."""
    above = shown[min(map(shown.index, channels)) :]
    solid = (e for e in above if e.visible and e.opacity == 1 and e.blending not in _SEE_THROUGH)
    if any(is_input(each) and is_picture(each) and each not in channels for each in solid):
        own = (each for each in shown if comes_from(each, channels[0].unique_id))
        shown.move_multiple(sorted(map(shown.index, {*channels, *own})), len(shown))


def require_present(shown: Any, layer: Layer) -> None:
    if layer not in shown:
        raise ValueError(f'"{layer.name}" was removed meanwhile.')


def outline_width(layer: Labels) -> int:
    return 1 + (max(finest(layer).shape[-2:]) > _FINE_SIDE)


def _outline(layer: Labels) -> None:
    layer.colormap, layer.opacity, layer.contour = bright_colours(), 1, outline_width(layer)


def background_of(layer: Layer) -> tuple[int, ...]:
    """The labels that a result, or a reopened file of one, leaves clear."""
    background = layer.metadata.get("background")
    return background if isinstance(background, tuple) else ()


def _clear_background(layer: Labels) -> None:
    """Colours that the user has set by label stay."""
    if isinstance(colormap := layer.colormap, CyclicLabelColormap):
        cleared = clear_colormap(colormap, background_of(layer), layer.dtype)
        if cleared is not colormap:
            layer.colormap = cleared


def _own_labels(labels: AnyArray) -> AnyArray:
    """A copy to paint on, unless it is too large to be painted."""
    return labels.copy() if can_be_painted(labels.shape) else labels


def _describe(result: Result) -> dict[str, Any]:
    return {
        "result": result,
        "run": uuid.uuid4().hex,
        "recipe": result.recipe.to_json(),
        "settings": result.recipe.method.model_dump(mode="json"),
        "axes": result.image.label_axes,
        "background": result.background_labels,
        "steps": result.report.steps,
        "unused": dict(result.report.unused),
        "seconds": result.seconds,
        "converged": result.report.converged,
        "n_iterations": result.report.n_iterations,
        "warnings": result.warnings,
    }
