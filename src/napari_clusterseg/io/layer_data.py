"""Files as the (data, options, kind) that napari makes layers from."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import is_lazy
from napari_clusterseg.core.image import type_without_gaps
from napari_clusterseg.io.calibration import LONG_NAMES
from napari_clusterseg.io.images import Entry, list_entries, matching_entries
from napari_clusterseg.io.stored import FileChannel, StoredImage
from napari_clusterseg.io.truths import read_labels, read_truth, without_nan

LayerData: TypeAlias = tuple[Any, dict[str, Any], str]

_PER_AXIS = ("scale", "translate", "units", "axis_labels")
NOTED = {"recipe", "image", "background", "features"}
_GLANCE = 256  # pixels a side, looked at to set a lazy image's contrast
_MOST_LAYERS = 8  # More channels, such as a spectrum's, stay in one layer with a slider.
_COLOURS = ("green", "magenta", "cyan", "yellow", "red", "blue", "bop orange", "gray")


@dataclass(frozen=True)
class ChannelMark:
    """In a layer's metadata: which channel of which image it shows."""

    identity: str
    image_name: str
    index: int
    count: int
    name: str
    """Empty if the channel has none."""
    shape: tuple[int, ...]

    @classmethod
    def of_each(cls, image_name: str, names: Sequence[str], shape: tuple[int, ...]) -> list[Self]:
        identity = uuid.uuid4().hex
        return [cls(identity, image_name, at, len(names), n, shape) for at, n in enumerate(names)]

    @property
    def layer_name(self) -> str:
        return f"{self.image_name}: {self.name or f'channel {self.index}'}"


def file_layers(path: Path, series: str | None = None, **options: Any) -> list[LayerData]:
    """A layer for each image and channel of a file; labels if it holds this package's."""
    entries = list_entries(path, axes=options.get("axes"))
    chosen = matching_entries(entries, series)
    return [layer for entry in chosen for layer in _entry_layers(entry, options)]


def truth_layers(path: Path, image: LayerData, series: str | None = None) -> list[LayerData]:
    """A hidden labels layer for each person's truth, lying on the image."""
    _, given, _ = image
    people = read_truth(path, series, given["metadata"]["calibration"])
    mark = given["metadata"].get("channel")
    layers: list[LayerData] = []
    for number, truth in enumerate(people, 1):
        name = f"{mark.image_name if mark else given['name']} truth" + (
            f" {number}" if people[1:] else ""
        )
        options = {key: given[key][-truth.ndim :] for key in _PER_AXIS}
        layers.append((_whole(truth), options | {"name": name, "visible": False}, "labels"))
    return layers


def _whole(labels: Any) -> Any:
    return labels if labels.dtype.kind in "iu" else without_nan(labels).astype(np.int32)


def _entry_layers(entry: Entry, options: dict[str, Any]) -> list[LayerData]:
    if entry.note is None:
        layers = coloured_layers(entry.read(**options))
        for _, placed, _ in layers:
            placed["metadata"]["image"] = entry.path.name
        return layers
    if np.dtype(entry.series.pixels.dtype).kind == "f":
        data, placed, kind = image_layer(entry.read())
        noise = {"contrast_limits": (0, 1), "colormap": "magma", "blending": "additive"}
        return [(data, placed | noise, kind)]
    return [labels_layer(read_labels(entry.path, like=options.get("like")))]


def coloured_layers(stored: StoredImage) -> list[LayerData]:
    """A coloured layer for each channel, drawn as napari draws a split stack. RGB stays whole."""
    if (
        "C" not in stored.axes
        or (image := stored.to_image()).rgb
        or image.n_channels > _MOST_LAYERS
    ):
        return [image_layer(stored)]
    count, before = image.n_channels, (slice(None),) * stored.axes.index("C")
    channels = stored.channels[:count] or (FileChannel(),) * count
    own = [f"#{channel.colour:06x}" for channel in channels if channel.colour]
    colours = own if len(own) == count and len(set(own)) > 1 else _COLOURS
    names = [channel.name for channel in channels]
    layers = []
    for mark in ChannelMark.of_each(stored.name, names, image.label_shape):
        whole, *levels = (level[*before, mark.index] for level in (stored.data, *stored.levels))
        alone = replace(stored, data=whole, axes=stored.label_axes, levels=(*levels,), channels=())
        data, options, kind = image_layer(alone)
        options["metadata"]["channel"] = replace(mark, shape=(data[0] if levels else data).shape)
        options |= {
            "name": mark.layer_name,
            "colormap": colours[mark.index],
            "blending": "additive" if mark.index else "translucent_no_depth",
            "contrast_limits": options.get("contrast_limits") or _range_of(whole),
        }
        layers.append((data, options, kind))
    return layers


def _range_of(pixels: Any) -> tuple[float, float]:
    values = np.nan_to_num(np.asarray(pixels), posinf=0, neginf=0)
    low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1


def image_layer(stored: StoredImage) -> LayerData:
    """Channels come first, because napari aligns layers by their last axes; RGB comes last."""
    is_rgb = "C" in stored.axes and stored.to_image().rgb
    axes = "".join(a for a in ("TZYXC" if is_rgb else "CTZYX") if a in stored.axes)
    levels = _levels(stored, axes)
    options: dict[str, Any] = _placed(stored, axes.removesuffix("C")) | {"rgb": is_rgb}
    options["metadata"]["channels"] = stored.channels
    if is_rgb and (dtype := type_without_gaps(levels[-1])) != stored.data.dtype:
        levels = [_with_alpha(level, dtype) for level in levels]
    if is_lazy(stored.data) and not is_rgb:  # napari would read far more to find them.
        middle = tuple(slice(max(0, n // 2 - _GLANCE), n // 2 + _GLANCE) for n in levels[-1].shape)
        options["contrast_limits"] = _range_of(levels[-1][*(0,) * (len(axes) - 2), *middle[-2:]])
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
        options["metadata"] |= note.model_dump(include=NOTED, exclude_defaults=True)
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
