"""OME-Zarr 0.4 to 0.6, and plain Zarr arrays. Written as 0.5, with a pyramid."""

import base64
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import zarr
from zarr.storage import LocalStore

from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.io.calibration import LONG_NAMES, Calibration
from napari_clusterseg.io.formats import is_zarr
from napari_clusterseg.io.stored import FileChannel, Note, Series, is_side_picture

_NOTE_KEY = "clusterseg"
_METADATA_FILES = ("zarr.json", ".zarray", ".zattrs")
_LETTERS = {"TIME": "T", "CHANNEL": "C", "BAND": "C"} | {axis: axis for axis in "TCZYX"}
_ANATOMY = {
    "right": (1, 0, 0),
    "anterior": (0, 1, 0),
    "superior": (0, 0, 1),
    "left": (-1, 0, 0),
    "posterior": (0, -1, 0),
    "inferior": (0, 0, -1),
    "rostral": (0, 1, 0),
    "cranial": (0, 1, 0),
    "caudal": (0, -1, 0),
    "dorsal": (0, 0, 1),
    "ventral": (0, 0, -1),
}
"""Where an axis that runs towards each points in NIfTI's world. The last five are a quadruped's."""
_SMALLEST_LEVEL = 1024  # pixels along the longer side; such a plane is shown whole at once


def open_series(path: Path, as_labels: bool) -> list[Series]:
    root = zarr.open(path.absolute(), mode="r")
    found = [_plain(root)] if isinstance(root, zarr.Array) else _images_in(root, path)
    for series in found:
        # A chunk of zeros is not stored, so labels may have none. An image without any is broken.
        files = (path / series.pixels.path).iterdir()
        if not (as_labels or series.note) and all(f.name in _METADATA_FILES for f in files):
            raise ValueError(f"Its header gives the shape {series.pixels.shape}, but no pixels.")
    return found


def _images_in(root: Any, path: Path) -> list[Series]:
    """Plain arrays count only in a store without OME-Zarr images, beside which they are tables."""
    nodes = list(_nodes_in(root))
    images = [
        _describe(node, multiscale)
        for node in nodes
        for multiscale in node.attrs.get("ome", node.attrs).get("multiscales", ())
        if not is_side_picture(multiscale.get("name") or "") or node is nodes[0]
    ]
    if (listing := path / "OME" / "METADATA.ome.xml").is_file():  # by bioformats2raw
        names = [image.get("Name", "") for image in ElementTree.parse(listing).findall("{*}Image")]
        aside = {str(at) for at, name in enumerate(names) if at and is_side_picture(name)}
        images = [image for image in images if image.name not in aside]
    return images or [_plain(n) for n in nodes if isinstance(n, zarr.Array) and n.ndim >= 2]


def _nodes_in(node: Any) -> Iterator[Any]:
    """The node itself if it is an image or an array; else what a plate or a collection holds."""
    if isinstance(node, zarr.Array) or "multiscales" in node.attrs.get("ome", node.attrs):
        yield node
        return
    # Group.members would warn about each file that lies between them, such as .DS_Store.
    names = [each.name for each in (node.store.root / node.path).iterdir() if is_zarr(each)]
    for name in sorted(names, key=lambda name: (len(name), name)):
        yield from _nodes_in(node[name])


def _plain(array: Any) -> Series:
    """With the names of axes and the value of absent pixels, as xarray stores them."""
    names = getattr(array.metadata, "dimension_names", None) or ()
    nodata = array.attrs.get("_FillValue")
    if isinstance(nodata, str) and len(nodata) == 12:  # the eight bytes of a float
        nodata = np.frombuffer(base64.b64decode(nodata), "<f8").item()
    if "_ARRAY_DIMENSIONS" in array.attrs:  # Zarr 2. Other writers fill with 0, and mean a value.
        names = array.attrs["_ARRAY_DIMENSIONS"]
        nodata = array.fill_value.item() if array.fill_value else nodata
    letters = _letters([{"name": name or ""} for name in names])
    axes = letters if {"Y", "X"} <= set(letters) else "Q" * array.ndim
    nodata = nodata if isinstance(nodata, int | float) else None
    return Series(array, axes, array.path, rgb=None, nodata=nodata)


def _describe(group: Any, multiscale: dict[str, Any]) -> Series:
    # The finest level should come first, but a writer that sorts by name may not put it there.
    pyramid = [(group[dataset["path"]], dataset) for dataset in multiscale["datasets"]]
    (finest, *levels), datasets = zip(*sorted(pyramid, key=lambda p: -p[0].size), strict=True)
    axes, steps = _way_to_world(multiscale | {"datasets": datasets})
    if len(axes) != finest.ndim:
        raise ValueError(f"It names {len(axes)} axes for the shape {finest.shape}.")
    letters, matrix = _letters(axes), _matrix(steps, len(axes))
    lengths = np.linalg.norm(matrix[:-1, :-1], axis=0)
    units = [axes[at].get("unit") for at in np.abs(matrix[:-1, :-1]).argmax(axis=0)]
    affine = np.eye(4)
    spatial = [axis for axis in "XYZ" if axis in letters]
    own, theirs = [*map("XYZ".index, spatial), 3], [*map(letters.index, spatial), -1]
    affine[np.ix_(own, own)] = matrix[np.ix_(theirs, theirs)]
    towards = [_direction(axes[letters.index(axis)]) for axis in spatial]
    if len(spatial) == 3 and np.linalg.det(towards):
        affine[:3] = np.transpose(towards) @ affine[:3]
        # The format does not say where a mirrored copy starts, so each lies about its middle.
        middle = [(finest.shape[at] - 1) / 2 for at in theirs[:3]]
        affine[:3, 3] = -affine[:3, :3] @ middle
    calibration = Calibration.of(
        dict(zip(letters, zip(lengths, units, strict=True), strict=True)),
        dict(zip(letters, matrix[:-1, -1].tolist(), strict=True)),
        affine,
    )
    name, note = group.path or multiscale.get("name", ""), group.attrs.get(_NOTE_KEY)
    described = Series(finest, letters, name, calibration=calibration, note=note, levels=(*levels,))
    shown = group.attrs.get("ome", group.attrs).get("omero") or {}
    channels = (FileChannel.of(c.get("label"), c.get("color")) for c in shown.get("channels", ()))
    return replace(described, channels=tuple(channels))


def _direction(axis: dict[str, Any]) -> tuple[int, int, int]:
    """From an anatomical orientation such as "left-to-right"."""
    end = (axis.get("orientation") or {}).get("value", "").rpartition("-")[2]
    return _ANATOMY.get(end, (0, 0, 0))


def _way_to_world(multiscale: dict[str, Any]) -> tuple[list[Any], list[Any]]:
    """The world's axes, and the transformations from the finest level to it."""
    first = multiscale["datasets"][0].get("coordinateTransformations", [])
    further = multiscale.get("coordinateTransformations", [])
    if "coordinateSystems" not in multiscale:
        # Before 0.4, axes were plain names, or always these five.
        axes = [a if isinstance(a, dict) else {"name": a} for a in multiscale.get("axes", "tczyx")]
        return axes, first + further
    systems = {system["name"]: system["axes"] for system in multiscale["coordinateSystems"]}

    def axes_at(end: Any) -> Any:
        return systems.get(end.get("name") if isinstance(end, dict) else end, [])

    axes = axes_at(first[0].get("output")) or next(iter(systems.values()))
    # Further systems, such as an atlas, would distort sizes if the image's own has units.
    for step in () if any("unit" in axis for axis in axes) else further:
        if axes_at(step["input"]) is axes and len(axes_at(step["output"])) == len(axes):
            return axes_at(step["output"]), [*first, step]
    return axes, first


def _matrix(steps: Sequence[dict[str, Any]], ndim: int) -> np.ndarray:
    """The homogeneous matrix of these transformations, one after the other."""
    total = np.eye(ndim + 1)
    for step in steps:
        kind, matrix = step["type"], np.eye(ndim + 1)
        if kind == "sequence":
            matrix = _matrix(step["transformations"], ndim)
        elif kind == "scale" and kind in step:
            matrix = np.diag([*step[kind], 1.0])
        elif kind == "translation" and kind in step:
            matrix[:-1, -1] = step[kind]
        elif kind in ("rotation", "affine") and kind in step:
            matrix[:-1, : len(step[kind][0])] = step[kind]
        elif kind == "mapAxis":
            matrix = matrix[[*step[kind], ndim]]
        elif kind != "identity":
            raise ValueError(f'Its pixel size lies in a "{kind}" transformation that is not read.')
        total = matrix @ total
    return total


def _letters(axes: Sequence[dict[str, Any]]) -> str:
    """By name, else by type. Axes of space under other names are Z, Y and X in their order."""
    by_type = {"time": "T", "channel": "C", "space": "?"}
    names = [axis["name"].upper() for axis in axes]
    letters = [
        _LETTERS.get(name) or by_type.get(axis.get("type", ""), "Q")
        for name, axis in zip(names, axes, strict=True)
    ]
    free = (axis for axis in "XYZ" if axis not in letters)
    return "".join(next(free, "Q") if each == "?" else each for each in reversed(letters))[::-1]


class _DraftStore(LocalStore):
    """Writes chunks in place. zarr's temporary names would take paths past Windows' limit."""

    async def set(self, key: str, value: Any) -> None:
        file = self.root / key
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(value.as_buffer_like())

    async def set_if_not_exists(self, key: str, value: Any) -> None:
        if not await self.exists(key):
            await self.set(key, value)


def create_level(
    path: Path, shape: tuple[int, ...], chunks: tuple[int, ...], dtype: Any, axes: Sequence[str]
) -> Any:
    names = [axis.lower() for axis in axes]
    # Absolute, because the workers that fill it may have other working folders.
    store = _DraftStore(path.absolute())
    return zarr.create_array(store, shape=shape, chunks=chunks, dtype=dtype, dimension_names=names)


def complete(path: Path, name: str, finest: Any, axes: str, note: Note, progress: Progress) -> None:
    """Add the pyramid and the metadata to a store whose level "0" is written."""
    levels = [finest]
    while max(levels[-1].shape[-2:]) > _SMALLEST_LEVEL:
        levels.append(_halved(levels[-1], path / str(len(levels)), progress))
    calibration = note.calibration
    offset = [calibration.offset.get(axis, 0.0) for axis in axes]
    datasets = []
    *others, y, x = calibration.steps(axes)
    for number in range(len(levels)):
        # A level keeps every second pixel, so its first lies where the finest level's does.
        transforms = [
            {"type": "scale", "scale": [*others, y * 2**number, x * 2**number]},
            {"type": "translation", "translation": offset},
        ]
        datasets.append({"path": str(number), "coordinateTransformations": transforms})
    described = [
        {"name": axis.lower(), "type": "time" if axis == "T" else "space"}
        | ({"unit": LONG_NAMES[unit]} if (unit := calibration.unit_of(axis)) else {})
        for axis in axes
    ]
    ome: dict[str, Any] = {
        "version": "0.5",
        "multiscales": [{"name": name, "axes": described, "datasets": datasets}],
    }
    if finest.dtype.kind != "f":
        ome["image-label"] = {}
    stored = note.model_dump_json(exclude_defaults=True)
    zarr.create_group(_DraftStore(path), attributes={"ome": ome, _NOTE_KEY: stored})


def _halved(level: Any, path: Path, progress: Progress) -> Any:
    *leading, height, width = level.shape
    shape = (*leading, math.ceil(height / 2), math.ceil(width / 2))
    half = create_level(path, shape, level.chunks, level.dtype, level.metadata.dimension_names)

    def fill(corner: tuple[int, ...]) -> None:
        *others, y, x = (slice(at, at + side) for at, side in zip(corner, half.chunks, strict=True))
        whole = level[*others, 2 * y.start : 2 * y.stop, 2 * x.start : 2 * x.stop]
        half[*others, y, x] = whole[..., ::2, ::2]

    corners = itertools.product(*map(range, [0] * len(shape), shape, half.chunks))
    map_threads(fill, list(corners), progress, "Pyramid")
    return half
