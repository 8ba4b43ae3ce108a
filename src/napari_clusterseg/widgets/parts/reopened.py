"""What our label files hold beside their pixels, whichever reader has opened them."""

from contextlib import suppress
from typing import Any

from napari.layers import Image, Labels
from napari.utils.colormaps import label_colormap

from napari_clusterseg.io.folders import note_of
from napari_clusterseg.io.layer_data import NOTED
from napari_clusterseg.widgets.parts import feature_tables
from napari_clusterseg.widgets.parts.colours import clear_colormap
from napari_clusterseg.widgets.parts.origin import origin_of
from napari_clusterseg.workflows.recipe import Recipe


def as_saved(metadata: dict[str, Any], dtype: Any) -> dict[str, Any]:
    """The colormap and features of a label file. Those are taken out of its layer's `metadata`."""
    options: dict[str, Any] = {}
    if background := metadata.get("background"):
        options["colormap"] = clear_colormap(label_colormap(49), background, dtype)
    with suppress(KeyError, ValueError):  # Labels open also if their recipe does not.
        if names := Recipe.from_json(metadata["recipe"]).names:
            options["features"] = feature_tables.as_features(
                feature_tables.name_table(names, names)
            )
    if text := metadata.pop("features", None):
        options["features"] = feature_tables.from_text(text)
    return options


def recognise(layer: Any) -> None:
    """Complete a layer from napari's own reader, which gives only a file's pixels."""
    if layer.source.reader_plugin != "napari" or not layer.source.path:
        return
    if isinstance(layer, Image):  # Split Stack and Duplicate copy metadata, but not the source.
        layer.metadata.setdefault("file", layer.source.path)
    elif isinstance(layer, Labels):
        origin = origin_of(layer)
        if origin and origin.path and (note := note_of(origin.path)):
            layer.metadata.update(note.model_dump(include=NOTED, exclude_defaults=True))
            layer.metadata.update(calibration=origin.calibration, axes=origin.axes)
            options = as_saved(layer.metadata, layer.dtype)
            if "colormap" in options:
                layer.colormap = options["colormap"]
            if "features" in options and layer.features.empty:
                layer.features = options["features"]
