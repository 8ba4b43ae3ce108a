"""Take on labels that no run here has made: yesterday's file, or another tool's masks."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import as_array
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.edits import Rename
from napari_clusterseg.io.folders import note_of
from napari_clusterseg.methods.given_labels import GivenLabels
from napari_clusterseg.metrics.colours import colors_as_ids
from napari_clusterseg.metrics.truth import whole_numbers
from napari_clusterseg.widgets.parts import feature_tables, layers
from napari_clusterseg.widgets.parts.channels import channel_layers
from napari_clusterseg.widgets.parts.origin import axes_of, origin_of, truth_of
from napari_clusterseg.widgets.parts.placement import Placement
from napari_clusterseg.widgets.parts.source import LayerInput, shape_of
from napari_clusterseg.workflows.given_labels import result_of_labels
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result


def is_editable(layer: Any) -> bool:
    """Whether steps can change this very layer. Any other is worked on as a copy."""
    is_in_memory = isinstance(layer.data, np.ndarray) and layer.data.flags.writeable
    return layers.is_own_labels(layer) and is_in_memory


def images_under(viewer: Any, layer: Any) -> list[LayerInput]:
    """The images that these labels fit: their own first, then the topmost that shows."""

    def rank(image: Any) -> tuple[bool, ...]:
        return is_made_on(layer, image), layers.is_picture(image), image.visible

    found = {}
    images = [each for each in reversed(viewer.layers) if layers.is_input(each)]
    for image in sorted(images, key=rank, reverse=True):
        channels = channel_layers(image, viewer.layers)
        if image is not layer and channels[0] not in found:
            found[channels[0]] = _fitted(layer, LayerInput.of(channels[0], channels=channels))
    return [source for source in found.values() if source is not None]


def _without_channels(values: tuple[Any, ...], axes: str) -> tuple[Any, ...]:
    return tuple(value for value, axis in zip(values, axes, strict=True) if axis != "C")


def _fitted(layer: Any, source: LayerInput) -> LayerInput | None:
    """The part of an image that these labels cover, or None if they do not fit it."""
    whole, shape = _part_of(source, [0] * len(source.axes), source.part.level), shape_of(layer)
    if shape in (whole.shape, _without_channels(whole.shape, source.axes)):
        return whole
    # Only labels of ours say where they lie. Others of another shape belong to another image.
    if "placement" not in layer.metadata and "recipe" not in layer.metadata:
        return None
    if layer.ndim != (under := whole.placement).ndim:
        return None
    to_image = np.linalg.solve(under.to_world, Placement.of(layer).to_world)
    start, leading = np.rint(to_image[:-1, -1]), whole.shape[: len(whole.shape) - layer.ndim]
    is_inside = (start >= 0).all() and (start + shape <= whole.shape[len(leading) :]).all()
    if not (is_inside and np.allclose(to_image[:, :-1], np.eye(layer.ndim + 1, layer.ndim))):
        return None
    is_plane = shape[-2:] == whole.shape[-2:] or layer.metadata.get("placement")
    start = [0] * len(leading) + start.astype(int).tolist()
    return _part_of(source, start, (*leading, *shape)) if is_plane else None


def _part_of(source: LayerInput, start: list[int], shape: tuple[int, ...]) -> LayerInput:
    window = tuple(slice(at, at + size) for at, size in zip(start, shape, strict=True))
    shift = [new.start - old.start for new, old in zip(window, source.part.window, strict=True)]
    part = replace(source.part, window=window)
    return replace(source, part=part, grid=source.grid.moved(shift), guides={})


def _misfit(viewer: Any, layer: Any, source: LayerInput) -> str:
    needed = _without_channels(source.part.level, source.axes)
    others = ", ".join(f'"{each.name}"' for each in images_under(viewer, layer))
    return f'"{layer.name}" has shape {shape_of(layer)}, but "{source.name}" needs {needed}. ' + (
        f"It fits {others}." if others else "Open the image that it was made on, or check Axes."
    )


class Noted(NamedTuple):
    """What one of our label files says of itself."""

    recipe: str | None = None
    background: tuple[int, ...] = ()
    image: str | None = None
    """The name of the file that it was made on."""
    features: str | None = None

    @classmethod
    def of(cls, layer: Any) -> Self:
        """Also if napari's own reader has taken it for an image."""
        origin, recipe = origin_of(layer), layer.metadata.get("recipe")
        if recipe is None and origin and origin.path and (note := note_of(origin.path)):
            return cls(note.recipe, note.background, note.image, note.features)
        image = layer.metadata.get("image") if layers.is_labels(layer) else None
        return cls(recipe if isinstance(recipe, str) else None, layers.background_of(layer), image)


def is_made_on(layer: Any, image: Any) -> bool:
    """Whether a run on this image made these labels, here or before they were saved."""
    if layers.is_result(layer) and layers.placement_of(layer).part:
        return layers.comes_from(layer, image.unique_id)
    name, origin = Noted.of(layer).image, origin_of(image)
    return name is not None and origin is not None and origin.name == name


@dataclass(frozen=True, eq=False)
class GivenLayer:
    """A layer of labels and the image under it, as they were at the click."""

    layer: Any
    labels: AnyArray
    source: LayerInput | None
    placement: Placement
    noted: Noted
    names: dict[int, str]
    per_slice: bool
    """For labels that no method of ours has made: whether each slice is a picture of its own."""

    @classmethod
    def of(cls, viewer: Any, layer: Any, image: LayerInput | None, per_slice: bool = False) -> Self:
        source = image and _fitted(layer, image)
        if image is not None and source is None:
            raise ValueError(_misfit(viewer, layer, image))
        own = layers.placement_of(layer)
        own = own if own.axes else Placement.of(layer, axes_of(layer))
        placement = own if source is None else source.placement
        if own.calibration.unit and not placement.calibration.unit and own.ndim == placement.ndim:
            placement = replace(own, part=placement.part, channels=placement.channels)
        labels = as_array(truth_of(layer), "labels")
        require_memory(3 * labels.nbytes, f'Measuring "{layer.name}"', "Work on a part of it.")
        if labels.ndim > layer.ndim:
            labels = colors_as_ids(labels, has_alpha=labels.shape[-1] == 4)
        is_whole = labels.dtype.kind in "iu"  # Fiji saves floats, and a 1-bit mask is boolean.
        labels = labels.copy() if is_whole else whole_numbers(labels, f'layer "{layer.name}"')[0]
        noted, names = Noted.of(layer), feature_tables.names_in(layer)
        return cls(layer, labels, source, placement, noted, names, per_slice)

    def result(self, progress: Progress, *, splits_mask: bool = False) -> Result:
        """For the worker."""
        progress("Reading", 0, 1)
        labels, recipe, source = np.asarray(self.labels), self._recipe(), self.source
        axes = self.placement.axes if source is None else source.axes
        if "C" in axes and labels.ndim == len(axes):  # napari gives a new layer that axis too.
            labels = labels.max(axis=axes.index("C"))
        if not recipe.has_method:
            is_sliced = recipe.method.per_slice and not self._is_taken
            recipe = replace(recipe, method=GivenLabels(per_slice=self.per_slice or is_sliced))
        axes, per_slice = axes.replace("C", ""), recipe.method.per_slice
        image, reading = None, dict[str, Any]()
        if source is None:
            sizes = dict(zip(axes, labels.shape, strict=True))
            reading = {"axes": axes, **self.placement.calibration.image_arguments(sizes, per_slice)}
        else:
            image = layers.calibrated_image(source.image(per_slice), self.placement)
        reading["mask_name"] = f'"{self.layer.name}"' if splits_mask else None
        result = result_of_labels(
            labels, image, recipe, background=self.noted.background, progress=progress, **reading
        )
        made_on, origin = self.noted.image, source and source.grid.origin
        if made_on and origin and origin.name not in (None, made_on):
            notices.warn(f"These labels were made on another file, {made_on}.")
        known = dict.fromkeys(self.names, "") | result.names
        names = sorted(self.names.items() - known.items())
        return result.edited(*(Rename(label=label, name=name) for label, name in names))

    def _recipe(self) -> Recipe:
        try:
            if self.noted.recipe:
                return Recipe.from_json(self.noted.recipe)
        except ValueError as error:
            notices.warn(f'The recipe in "{self.layer.name}" is left out. {error}')
        return Recipe(GivenLabels())

    @property
    def _is_taken(self) -> bool:
        """Whether the layer already holds a result on some image."""
        return bool(layers.result_of(self.layer) and self.layer.metadata["placement"].part)

    def show(self, viewer: Any, result: Result) -> Any:
        """The layer that holds this result: the given one if it can, and else a copy."""
        layer, placement, is_taken = self.layer, self.placement, self._is_taken
        layers.require_present(viewer.layers, layer)
        if is_editable(layer) and not is_taken and self._shows(result):
            layers.adopt(layer, result, placement)
            layers.bring_into_sight(viewer.layers, layer)
            return layer
        name = f"{self.source.name}: {layer.name}" if is_taken and self.source else layer.name
        layer.visible = False
        copy = layers.add_result(viewer, result, name, placement)
        if self.noted.features:
            copy.features = feature_tables.from_text(self.noted.features)
        elif layers.is_own_labels(layer) and self._has_frames_of(result):
            copy.features = feature_tables.own_columns(layer)
        return copy

    def _has_frames_of(self, result: Result) -> bool:
        """False if the stack is now read another way, so that its objects are other ones."""
        earlier = layers.result_of(self.layer)
        return earlier is None or earlier.image.n_frames == result.image.n_frames

    def _shows(self, result: Result) -> bool:
        """Strokes since the click count as paint, unless the layer has a slider for channels."""
        shown = self.placement.fit(result.labels)
        if self.placement.channels is None:
            return shown.shape == self.layer.data.shape and np.array_equal(shown, self.labels)
        return np.array_equal(shown, self.layer.data)
