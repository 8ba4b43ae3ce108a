"""Files as the (data, options, kind) that napari makes layers from."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import is_lazy
from napari_clusterseg.core.image import type_without_gaps
from napari_clusterseg.io.calibration import LONG_NAMES
from napari_clusterseg.io.images import Entry, list_entries, matching_entries
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.truths import read_labels, read_truth, without_nan

LayerData: TypeAlias = tuple[Any, dict[str, Any], str]

_PER_AXIS = ("scale", "translate", "units", "axis_labels")
_NOTED = {"recipe", "image", "background"}
_GLANCE = 256  # pixels a side, looked at to set a lazy image's contrast


def file_layers(path: Path, series: str | None = None, **options: Any) -> list[LayerData]:
    """A layer for each image of a file: labels if it holds this package's, else an image."""
    entries = list_entries(path, axes=options.get("axes"))
    return [_entry_layer(entry, options) for entry in matching_entries(entries, series)]


def truth_layers(path: Path, image: LayerData, series: str | None = None) -> list[LayerData]:
    """A hidden labels layer for each person's truth, lying on the image."""
    _, given, _ = image
    people = read_truth(path, series, given["metadata"]["calibration"])
    layers: list[LayerData] = []
    for number, truth in enumerate(people, 1):
        name = f"{given['name']} truth" + (f" {number}" if people[1:] else "")
        options = {key: given[key][-truth.ndim :] for key in _PER_AXIS}
        layers.append((_whole(truth), options | {"name": name, "visible": False}, "labels"))
    return layers


def _whole(labels: Any) -> Any:
    return labels if labels.dtype.kind in "iu" else without_nan(labels).astype(np.int32)


def _entry_layer(entry: Entry, options: dict[str, Any]) -> LayerData:
    if entry.note is None:
        data, placed, kind = image_layer(entry.read(**options))
        placed["metadata"]["image"] = entry.path.name
        return data, placed, kind
    if np.dtype(entry.series.pixels.dtype).kind == "f":
        data, placed, kind = image_layer(entry.read())
        noise = {"contrast_limits": (0, 1), "colormap": "magma", "blending": "additive"}
        return data, placed | noise, kind
    return labels_layer(read_labels(entry.path, like=options.get("like")))


def image_layer(stored: StoredImage) -> LayerData:
    """Channels come first, because napari aligns layers by their last axes; RGB comes last."""
    is_rgb = "C" in stored.axes and stored.to_image().rgb
    axes = "".join(a for a in ("TZYXC" if is_rgb else "CTZYX") if a in stored.axes)
    levels = _levels(stored, axes)
    options = _placed(stored, axes.removesuffix("C")) | {"rgb": is_rgb}
    if is_rgb and (dtype := type_without_gaps(levels[-1])) != stored.data.dtype:
        levels = [_with_alpha(level, dtype) for level in levels]
    if is_lazy(stored.data) and not is_rgb:  # napari would read far more to find them.
        middle = tuple(slice(max(0, n // 2 - _GLANCE), n // 2 + _GLANCE) for n in levels[-1].shape)
        glance = np.nan_to_num(np.asarray(levels[-1][*(0,) * (len(axes) - 2), *middle[-2:]]))
        low, high = float(glance.min()), float(glance.max())
        options["contrast_limits"] = (low, high if high > low else low + 1)
    return levels if levels[1:] else levels[0], options, "image"


def _with_alpha(colours: Any, dtype: Any) -> Any:
    """napari draws absent pixels as transparent only from alpha."""
    alpha = ~np.isnan(colours[..., :1]) * np.iinfo(dtype).max
    return np.concatenate([without_nan(colours), alpha], axis=-1).astype(dtype)


def labels_layer(stored: StoredImage) -> LayerData:
    note = stored.note
    saved = note and note.placement
    axes = stored.axes if saved else "".join(a for a in "TZYX" if a in stored.axes)
    levels = [_whole(level) for level in _levels(stored, axes)]
    options: dict[Any, Any] = _placed(stored, axes) | (saved or {}) | {"opacity": 0.5}
    if note is not None:
        options["metadata"] |= note.model_dump(include=_NOTED, exclude_defaults=True)
    return levels if levels[1:] else levels[0], options, "labels"


def _levels(stored: StoredImage, axes: str) -> list[Any]:
    order = [stored.axes.index(axis) for axis in axes]
    return [level.transpose(order) for level in (stored.data, *stored.levels)]


def _placed(stored: StoredImage, axes: str) -> dict[str, Any]:
    calibration = stored.calibration
    return {
        "name": stored.name,
        "scale": calibration.steps(axes),
        "translate": tuple(calibration.offset.get(axis, 0.0) for axis in axes),
        "units": tuple(LONG_NAMES.get(calibration.unit_of(axis) or "", "pixel") for axis in axes),
        "axis_labels": tuple(axes.lower()),
        "metadata": {"axes": axes, "calibration": calibration},
    }
