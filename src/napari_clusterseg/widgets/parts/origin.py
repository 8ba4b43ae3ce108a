"""What the file behind a layer says. napari's own reader drops all of it but the raw pixels."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Image
from napari.utils.history import get_open_history

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray, is_lazy
from napari_clusterseg.core.image import with_gaps
from napari_clusterseg.io.calibration import SECONDS, Calibration, unit_symbol
from napari_clusterseg.io.formats import SUFFIXES, suffix_of
from napari_clusterseg.io.images import list_entries
from napari_clusterseg.io.orientation import as_stored
from napari_clusterseg.io.stored import FileChannel
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.metrics.colours import colors_as_ids

_READ_BY_NAPARI = ("tiff", "picture", "ome_zarr")
SPLIT_NAME = re.compile(r"(.+) layer (\d+)( \[\d+\])?")
_AXIS_LETTERS = {
    **dict.fromkeys(("t", "time", "frame"), "T"),
    **dict.fromkeys(("z", "depth", "slice", "plane"), "Z"),
    **dict.fromkeys(("c", "ch", "channel", "channels"), "C"),
}


@dataclass(frozen=True)
class Origin:
    calibration: Calibration
    """Of the pixels as the layer holds them."""
    name: str | None = None
    """The file's."""
    path: Path | None = None
    """Set unless our reader made the layer, which leaves nothing more to learn."""
    axes: str = ""
    """The file's letters for the layer's dimensions."""
    orientation: int = 1
    """What would turn the layer upright."""
    is_misread: bool = False
    """Whether the raw pixels may mean something else than they show, such as ink or absence."""
    nodata: float | None = None
    channels: tuple[FileChannel, ...] = ()
    lost_axis: str = ""
    """The file's letter for a first axis that the layer was split along."""


def origin_of(layer: Any) -> Origin | None:
    if isinstance(calibration := layer.metadata.get("calibration"), Calibration):
        axes, channels = layer.metadata.get("axes", ""), layer.metadata.get("channels", ())
        return Origin(calibration, layer.metadata.get("image"), axes=axes, channels=channels)
    shape = tuple(layer.level_shapes[0][: layer.ndim].tolist())
    for path in _files_of(layer):
        if (header := _header(path, _version(path))) is None:
            continue
        origin, whole = header
        if layer.source.reader_plugin not in (None, "napari"):
            origin = replace(origin, orientation=1, is_misread=False, nodata=None)
        n_dims = len(whole) - origin.axes.endswith("S")
        # With or without the colours, and whole or split along the first axis.
        for taken in (slice(None), slice(n_dims), slice(1, None), slice(1, n_dims)):
            if shape == whole[taken]:
                return replace(
                    origin, axes=origin.axes[taken], lost_axis=origin.axes[: taken.start or 0]
                )
        if shape == (1, *whole[:n_dims]):  # napari gives every GIF an axis of frames.
            return replace(origin, axes="Q" + origin.axes[:n_dims])
    return None


def _files_of(layer: Any) -> Iterator[Path]:
    if isinstance(path := layer.source.path or layer.metadata.get("file"), str):
        yield Path(path)
    elif (parent := layer.source.parent and layer.source.parent()) is not None:
        yield from _files_of(parent)
    elif (split := SPLIT_NAME.fullmatch(layer.name)) and isinstance(layer.data, np.ndarray):
        # It was split before any of our docks was open. Its name and its pixels tell its file.
        for folder in (*get_open_history(), "."):
            for suffix in (".tif", ".tiff", ".ome.tif", ".ome.tiff", ".lsm"):
                if _holds(path := Path(folder, split[1] + suffix), layer.data):
                    layer.metadata["file"] = str(path.absolute())
                    yield path.absolute()


def _holds(path: Path, part: np.ndarray) -> bool:
    """Whether one of the file's arrays along its first axis has this part's middle plane."""
    with suppress(ValueError, OSError):
        pixels, middle = list_entries(path)[0].series.pixels, [n // 2 for n in part.shape[:-2]]
        if pixels.shape[1:] == part.shape:
            return any(np.array_equal(plane, part[*middle]) for plane in pixels[:, *middle])
    return False


def _version(path: Any) -> int:
    with suppress(OSError):
        return path.stat().st_mtime_ns
    return 0


@lru_cache(64)
def _header(path: Path, version: int) -> tuple[Origin, tuple[int, ...]] | None:
    if SUFFIXES.get(suffix_of(path)) not in _READ_BY_NAPARI:
        return None
    try:
        entry = list_entries(path)[0]
        series, note = entry.series, entry.note
    except (ValueError, OSError):
        return None
    has_marks = series.nodata is not None or series.visible is not None
    is_misread = series.is_converted or has_marks or (series.has_alpha and not series.rgb)
    calibration = series.calibration if note is None else note.calibration
    origin = Origin(
        calibration, path.name, path, series.axes, series.orientation, is_misread, series.nodata
    )
    return replace(origin, channels=series.channels), tuple(series.pixels.shape)


def axes_of(layer: Any) -> str:
    """Name a layer's dimensions, from its metadata, axis labels or file, else as a volume."""
    n_leading, rgb = layer.ndim - 2, getattr(layer, "rgb", False)
    letters = "TZ" if rgb else "TCZ"
    if n_leading > len(letters):
        raise ValueError(
            f'"{layer.name}" has {layer.ndim} dimensions, more than time, channels, Z, Y and X. '
            "Split the stack first."
        )
    if not n_leading:
        return "YX"
    stated = layer.metadata.get("axes")
    # Split Stack and projections take away the first axis, and leave the metadata as they were.
    stated = stated.upper()[-layer.ndim :] if isinstance(stated, str) else ""
    named = "".join(
        _AXIS_LETTERS.get(str(label).lower(), "T" if unit_symbol(str(unit)) in SECONDS else "?")
        for label, unit in zip(layer.axis_labels[:-2], layer.units, strict=False)
    )
    in_file = origin.axes.replace("S", "C") if (origin := origin_of(layer)) and origin.path else ""
    usual = ("Z", "TZ", "TCZ")[n_leading - 1]
    for leading in (stated.removesuffix("YX"), named, in_file.removesuffix("YX")):
        if len(leading) == len(set(leading) & set(letters)) == n_leading:
            return leading + "YX"
    is_pair = isinstance(layer, Image) and not rgb and layer.level_shapes[0][-1] == 2
    return "YXC" if n_leading == 1 and is_pair else usual + "YX"


def meant_pixels(origin: Origin | None, raw: AnyArray) -> tuple[AnyArray, bool] | None:
    """What our reader makes of a misread layer, turned as that lies, and whether it is RGB."""
    if origin and origin.nodata is not None and is_lazy(raw):
        return with_gaps(raw, raw == origin.nodata), False
    if origin is None or not _is_as_read(origin, raw):
        return None
    return _meant(origin.path, _version(origin.path), False)


def truth_of(layer: Any) -> AnyArray:
    """A layer's data, or its file's numbers where these have another background than it shows."""
    raw, origin = layer.data[0] if layer.multiscale else layer.data, origin_of(layer)
    if origin is None or not _is_as_read(origin, raw):
        return raw
    numbers, _ = _meant(origin.path, _version(origin.path), True)
    shown = colors_as_ids(raw, raw.shape[-1] != 3) if getattr(layer, "rgb", False) else raw
    return raw if np.array_equal(shown == 0, numbers == 0) else numbers


def _is_as_read(origin: Origin, raw: AnyArray) -> bool:
    """Whether it is misread, and the user has not changed it since."""
    if not (origin.is_misread and isinstance(raw, np.ndarray)):
        return False
    return np.array_equal(_raw(origin.path, _version(origin.path)), raw, equal_nan=True)


@lru_cache(1)
def _raw(path: Path, version: int) -> np.ndarray:
    from napari_builtins.io import imread

    return imread(str(path))


@lru_cache(2)
def _meant(path: Path, version: int, as_labels: bool) -> tuple[np.ndarray, bool]:
    entry = list_entries(path)[0]
    with notices.collecting():  # They are about axes, which the layer settles.
        stored = read_labels(path, 1) if as_labels else entry.read(lazy=False)
    return as_stored(np.asarray(stored.data), stored.axes, entry.series.orientation), bool(
        stored.rgb
    )
