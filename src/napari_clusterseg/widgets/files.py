"""napari's reader and writer for our labels, and the dock that opens files with calibration."""

import itertools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.layers import Labels, Layer
from napari.settings import get_settings
from qtpy.QtWidgets import QFileDialog

from napari_clusterseg.core.image import as_array
from napari_clusterseg.io import labels, layer_data
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.folders import LABELS_MARK
from napari_clusterseg.io.formats import SUFFIXES, UNREAD_SUFFIXES, suffix_of
from napari_clusterseg.io.layer_data import LayerData
from napari_clusterseg.io.orientation import as_stored, upright, upright_calibration
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.widgets.parts import next_steps
from napari_clusterseg.widgets.parts.controls import text_box
from napari_clusterseg.widgets.parts.dock import PLUGIN, Dock, button, row, text_label
from napari_clusterseg.widgets.parts.feature_tables import as_text, own_columns
from napari_clusterseg.widgets.parts.layers import background_of, is_input, placement_of
from napari_clusterseg.widgets.parts.origin import axes_of, origin_of
from napari_clusterseg.widgets.parts.placement import Placement, finest
from napari_clusterseg.widgets.parts.reopened import as_saved, recognise
from napari_clusterseg.widgets.parts.source import LayerInput, shape_of
from napari_clusterseg.widgets.parts.worker import Runner

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine")


def get_reader(path: str | list[str]) -> Callable[[Any], list[LayerData]]:
    """For files named like this package's labels."""
    return _read


def _read(path: str | list[str]) -> list[LayerData]:
    get_settings().plugins.events.extension2reader.connect(_narrow_preference)
    paths = path if isinstance(path, list) else [path]
    viewer = napari.current_viewer()
    like = _first_oriented([each.metadata for each in viewer.layers] if viewer else [])
    layers = (layer_data.labels_layer(read_labels(each, like=like)) for each in paths)
    return [_on_its_image(_as_saved(layer), viewer) for layer in layers]


def _narrow_preference() -> None:
    """napari's "Remember this choice" would give us every *.tif, and then warn on each."""
    settings = get_settings().plugins
    chosen = dict(settings.extension2reader)
    for suffix in (".tif", ".png", ".gz"):
        if chosen.get(f"*{suffix}") == PLUGIN:
            chosen[f"*.labels{suffix.replace('.gz', '.nii.gz')}"] = chosen.pop(f"*{suffix}")
    settings.extension2reader = chosen


def _as_saved(layer: LayerData) -> LayerData:
    data, options, kind = layer
    dtype = (data[0] if isinstance(data, list) else data).dtype
    return data, options | as_saved(options["metadata"], dtype), kind


def _on_its_image(labels: LayerData, viewer: Any) -> LayerData:
    """Follow the image if napari's own reader has opened it, which ignores the calibration."""
    data, options, kind = labels
    metadata = options["metadata"]
    if viewer is None or kind != "labels" or "image" not in metadata:
        return labels
    ran_on = json.loads(metadata.get("recipe", "{}")).get("source", {}).get("axes", "")
    for layer in filter(is_input, reversed(viewer.layers)):
        origin = origin_of(layer)
        if origin is None or origin.path is None or origin.name != metadata["image"]:
            continue
        axes = ran_on[: layer.ndim] if {"Y", "X"} <= set(ran_on[: layer.ndim]) else ""
        source = LayerInput.of(layer, axes=axes if len(axes) == layer.ndim else None)
        placement, letters = source.placement, source.axes.replace("C", "")
        levels = data if isinstance(data, list) else [data]
        if levels[0].ndim != len(letters):
            continue
        levels = [as_stored(level, letters, origin.orientation) for level in levels]
        whole = tuple(n for axis, n in zip(source.axes, source.shape, strict=True) if axis != "C")
        if levels[0].shape != whole:
            if placement.world is None or origin.orientation != 1:
                continue
            placement = _at(placement, metadata["calibration"])
        levels = [placement.fit(level) for level in levels]
        options |= placement.layer_options() | {"metadata": metadata | {"placement": placement}}
        return levels if levels[1:] else levels[0], options, kind
    return labels


def _at(image: Placement, part: Calibration) -> Placement:
    """Where a slice, crop or level with this calibration lies on its image."""
    whole = image.calibration
    steps = np.array(whole.steps(image.axes))
    shifts = [part.offset.get(axis, 0) - whole.offset.get(axis, 0) for axis in image.axes]
    moved = image.moved((shifts / steps).tolist())
    return replace(moved, scale=image.scale * part.steps(image.axes) / steps, part=None)


def add_layers(viewer: Any, layers: list[LayerData]) -> None:
    for layer in layers:
        viewer.add_layer(Layer.create(*_on_its_image(_as_saved(layer), viewer)))


def _first_oriented(metadata: list[dict[str, Any]]) -> Calibration | None:
    """What is opened later is turned like it, so that a truth lies on its image."""
    calibrations = (each.get("calibration") for each in metadata)
    return next((c for c in calibrations if isinstance(c, Calibration) and c.affine), None)


def axes_box() -> Any:
    return text_box("from the file", label="Axes", tooltip="If the file has none: ZYX, say.")


class OpenCalibrated(Dock):
    """Opens images and labels of every format that the command line reads."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.runner = Runner(self)
        self.axes = axes_box()
        guarded = self.runner.guarded
        self.pin(
            text_label("Opens an image or its labels with the axes and pixel size of the file."),
            row(button("File…", guarded(self._ask_file)), button("Zarr…", guarded(self._ask_zarr))),
            self.axes,
            self.runner,
        )

    def open(self, *paths: str | Path) -> None:
        axes, known = (
            self.axes.value.strip() or None,
            [each.metadata for each in self.viewer.layers],
        )

        def read(_: object) -> list[LayerData]:
            found: list[LayerData] = []
            for path in paths:
                like = _first_oriented([*known, *(options["metadata"] for _, options, _ in found)])
                found += layer_data.file_layers(Path(path), axes=axes, like=like)
            return found

        self.runner.start(read, self._show)

    def _show(self, found: list[LayerData]) -> None:
        add_layers(self.viewer, found)
        self.runner.offer(next_steps.find_objects(self.viewer) | next_steps.segment(self.viewer))

    def _ask_file(self) -> None:
        patterns = " ".join(f"*{suffix}" for suffix in SUFFIXES)
        paths, _ = QFileDialog.getOpenFileNames(self, "Open", "", f"Images ({patterns})")
        self.open(*paths)

    def _ask_zarr(self) -> None:
        if path := QFileDialog.getExistingDirectory(self, "Open a Zarr store"):
            self.open(path)


def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """napari's dialog has asked about overwriting, but only under the very name that it gives."""
    target = Path(path)
    if not (suffix_of(target) or target.suffix.lower() in UNREAD_SUFFIXES):
        stem = target.name.removesuffix(LABELS_MARK)
        stems = (f"{stem}-{number}" if number > 1 else stem for number in itertools.count(1))
        names = (target.with_name(f"{each}{LABELS_MARK}.tif") for each in stems)
        target = next(each for each in names if not each.exists())
    layer = _layer_of(data, meta)
    array, placement = as_array(finest(layer), "labels layer"), _placement_to_save(layer)
    axes, calibration, origin = placement.axes, placement.calibration, placement.origin
    transforms: Any = {name: np.asarray(meta[name], float).tolist() for name in _TRANSFORMS}
    transforms |= {"units": list(map(str, layer.units)), "axis_labels": list(layer.axis_labels)}
    is_straight = np.array_equal(placement.to_world[:-1, :-1], np.diag(np.abs(placement.scale)))
    if placement.world is not None and is_straight:
        transforms = None  # The file's calibration says as much, and has units.
    if "C" in axes:
        first = array[(slice(None),) * axes.index("C") + (slice(1),)]
        if placement.channels and (array == first).all():
            # The layer only repeats its labels along the image's channels, to stay on them.
            array, axes, transforms = first.squeeze(axes.index("C")), axes.replace("C", ""), None
        elif array.ndim > 4:
            raise ValueError(f"Labels have at most T, Z, Y and X, not the shape {array.shape}.")
        else:
            axes = axes.replace("C", "T" if "Z" in axes else "Z")
    part = placement.part
    is_whole = part is None or all(
        at == slice(0, n) for at, n in zip(part.window, part.whole, strict=True)
    )
    if origin and origin.orientation != 1 and is_whole:
        array, transforms = upright(array, axes, origin.orientation), None
        calibration = upright_calibration(calibration, origin.orientation)
    recipe, features = layer.metadata.get("recipe"), own_columns(layer)
    labels.write_labels(
        target,
        array,
        axes,
        calibration=calibration,
        recipe_json=recipe if isinstance(recipe, str) else None,
        overwrite=True,
        image=origin and origin.name,
        placement=transforms,
        background=background_of(layer),
        features=None if features is None else as_text(features),
    )
    return [str(target)]


def _layer_of(data: Any, meta: dict[str, Any]) -> Any:
    """napari gives a writer a layer's state, which lacks the file that it came from."""
    viewer = napari.current_viewer()
    for layer in viewer.layers if viewer else ():
        if layer.metadata is meta["metadata"]:
            recognise(layer)
            return layer
    kept = (*_TRANSFORMS, "units", "axis_labels", "metadata", "features", "multiscale", "name")
    return Labels(data, **{key: meta[key] for key in kept})


def _placement_to_save(layer: Labels) -> Placement:
    """A layer that the user made takes its axes and calibration from the image that it lies on."""
    if (placement := placement_of(layer)).axes:
        return placement
    stated = layer.metadata.get("axes")
    is_stated = isinstance(stated, str) and sorted(stated) == sorted("TZYX"[-layer.ndim :])
    own = Placement.of(layer, str(stated) if is_stated else axes_of(layer))
    viewer = napari.current_viewer()
    images = filter(is_input, reversed(viewer.layers)) if viewer and own.origin is None else ()
    for image in sorted(images, key=lambda each: not each.visible):
        if image.ndim == own.ndim and shape_of(image) == shape_of(layer) and origin_of(image):
            under = Placement.of(image, axes_of(image))
            if np.allclose(under.to_world, own.to_world):
                return under
    return own
