"""Write the outlines of objects for other programs: ImageJ's ROIs, and GeoJSON for QuPath."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.io.writing import writing
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.objects.outlines import Polygon, outlines

_MOVE, _LINE, _CLOSE = 0, 1, 4  # the steps of a path, as Java numbers them
_FARTHEST_WHOLE = 2**15 - 1  # ImageJ stores a plain polygon's corners in 16 bits
_LAST_GROUP = 255
_BYTES_A_PIXEL = 24


@dataclass(frozen=True)
class _Outline:
    """An object in one plane."""

    label: int
    t: int
    z: int
    polygons: list[Polygon]
    cell: list[Polygon] | None
    measurements: dict[str, float]
    class_name: str | None


def write_outlines(
    path: str | Path,
    labels: Any,
    axes: str | None = None,
    *,
    table: Any = None,
    classes: Sequence[Any] | None = None,
    cells: Any = None,
    within: Mapping[str, tuple[int, float]] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
) -> int:
    """Write each object's outline along its pixels' edges, with its holes, in pixels.

    Parameters
    ----------
    path : str or Path
        Ends in .zip for ImageJ's ROI Manager, or in .geojson for QuPath.
    labels : integer array
        0 for background, and a number for each object.
    axes : str, optional
        Letters from ``TZYX``. Left out, ``YX`` or ``ZYX``. An object has an outline in each plane.
    table : DataFrame, optional
        Measurements for QuPath, with ``label``, and ``frame`` in a time-lapse.
    classes : sequence, optional
        A name for each row of `table`: its class in QuPath, and its group in ImageJ.
    cells : integer array, optional
        A cell around each object, with its number, as from `grow_objects`.
    within : dict, optional
        For labels of a slice, a crop or a pyramid's level: by axis, the index at which they start,
        and their step in the full image's pixels. The outlines then lie on the full image.
    overwrite : bool
        Whether an existing file may be replaced.
    progress : callable, optional
        Called with (stage, done, total).

    Returns
    -------
    int
        How many outlines were written.

    Examples
    --------
    >>> write_outlines("RoiSet.zip", [[1, 1, 0, 7]])
    2
    """
    path = Path(path)
    if (suffix := path.suffix.lower()) not in (".zip", ".geojson"):
        raise ValueError(f"Cannot write outlines as {path.name}. Use .zip or .geojson.")
    objects = LabelledImage.from_arrays(labels, axes=axes)
    around = None if cells is None else objects.beside(cells, "cells")
    found = _outlines(objects, around, _rows(table, classes), progress)
    if within:
        found = (_placed(each, within) for each in found)
    with writing(path, overwrite=overwrite) as draft:
        if suffix == ".zip":
            groups = sorted(set(map(str, filter(_is_name, () if classes is None else classes))))
            n_frames, _, depth, *_ = objects.labels.data.shape
            stacked = {*"T" * (n_frames > 1), *"Z" * (depth > 1), *(within or ())}
            return _write_rois(draft, found, stacked, groups)
        return _write_geojson(draft, found)


def _is_name(name: Any) -> bool:
    return str(name) not in ("", "None", "nan", "<NA>")


def _rows(table: Any, classes: Sequence[Any] | None) -> dict[tuple[int, int], Any]:
    """By (frame, label): the measurements and the class."""
    if table is None and classes is None:
        return {}
    if table is None or "label" not in table:
        raise ValueError('Measurements and classes need a table with the column "label".')
    names = [None] * len(table) if classes is None else list(classes)
    if len(names) != len(table):
        raise ValueError(f"There are {len(names)} classes for the table's {len(table)} rows.")
    rows = table.select_dtypes(["number", "bool"]).astype(float).to_dict("records")
    return {
        (int(row.get("frame", 0)), int(label)): (
            {str(column): value for column, value in row.items() if math.isfinite(value)},
            str(name) if _is_name(name) else None,
        )
        for label, row, name in zip(table["label"], rows, names, strict=True)
    }


def _outlines(
    objects: LabelledImage, cells: LabelledImage | None, rows: dict, progress: Progress
) -> Iterator[_Outline]:
    labels = objects.labels
    n_frames, _, depth, *plane = labels.data.shape
    require_memory(_BYTES_A_PIXEL * math.prod(plane), "Tracing outlines", "Work on a part.")
    is_per_slice = depth > 1 and any(frame >= n_frames for frame, _ in rows)
    for t, z in np.ndindex(n_frames, depth):
        progress("Tracing outlines", t * depth + z, n_frames * depth)
        inner = outlines(np.asarray(labels.data[t, 0, z]))
        outer = {} if cells is None else outlines(np.asarray(cells.labels.data[t, 0, z]))
        for label in sorted({*inner, *outer}):
            noted = rows.get((t * depth + z if is_per_slice else t, label), ({}, None))
            yield _Outline(label, t, z, inner.get(label, []), outer.get(label), *noted)


def _placed(outline: _Outline, within: Mapping[str, tuple[int, float]]) -> _Outline:
    start, step = np.transpose([within.get(axis, (0, 1)) for axis in "XYZT"])

    def moved(polygons: list[Polygon]) -> list[Polygon]:
        return [[np.rint((r + start[:2]) * step[:2]).astype(int) for r in p] for p in polygons]

    z, t = ((start[2:] + (outline.z, outline.t) + 0.5) * step[2:]).astype(int).tolist()
    cell = outline.cell and moved(outline.cell)
    return replace(outline, t=t, z=z, polygons=moved(outline.polygons), cell=cell)


def _write_rois(path: Path, found: Iterator[_Outline], stacked: set[str], groups: list) -> int:
    import roifile

    numbers = dict(zip(groups, range(1, _LAST_GROUP + 1), strict=False))
    names: list[str] = []

    def rois() -> Iterator[roifile.ImagejRoi]:
        for each in found:
            # ImageJ counts from 1, and shows a ROI at 0 in every plane.
            z, t = (each.z + 1) * ("Z" in stacked), (each.t + 1) * ("T" in stacked)
            place: dict[str, Any] = {
                "z_position": z,
                "t_position": t,
                "position": 0 if z and t else z + t,
            }
            name = f"{each.label}{f'-t{t}' * (t > 0)}{f'-z{z}' * (z > 0)}"
            group = numbers.get(each.class_name, 0)
            for ending, polygons in (("", each.polygons), ("-cell", each.cell)):
                if polygons:
                    names.append(name + ending)
                    shape = _roi_shape([ring for polygon in polygons for ring in polygon])
                    yield roifile.ImagejRoi(name=names[-1], group=group, **place, **shape)

    roifile.roiwrite(path, rois(), mode="w")
    return len(names)


def _roi_shape(rings: list[np.ndarray]) -> dict[str, Any]:
    from roifile import ROI_TYPE

    corners = np.concatenate(rings)
    (left, top), (right, bottom) = corners.min(axis=0).tolist(), corners.max(axis=0).tolist()
    box = {"left": left, "top": top, "right": right, "bottom": bottom}
    if len(rings) == 1 and max(right, bottom) <= _FARTHEST_WHOLE:
        relative = (corners - (left, top)).astype(np.int32)
        ring = {"integer_coordinates": relative, "n_coordinates": len(corners)}
        return box | ring | {"roitype": ROI_TYPE.TRACED}
    steps = [
        np.append(np.column_stack([[_MOVE] + [_LINE] * (len(ring) - 1), ring]), _CLOSE)
        for ring in rings
    ]
    path = np.concatenate(steps, dtype=np.float32)
    return box | {"roitype": ROI_TYPE.RECT, "multi_coordinates": path, "shape_roi_size": len(path)}


def _write_geojson(path: Path, found: Iterator[_Outline]) -> int:
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for count, each in enumerate(found, 1):
            file.write("," * (count > 1) + "\n" + json.dumps(_feature(each)))
        file.write("\n]}\n")
    return count


def _feature(outline: _Outline) -> dict[str, Any]:
    def geometry(polygons: list[Polygon]) -> dict[str, Any]:
        closed = [[[*ring.tolist(), ring[0].tolist()] for ring in each] for each in polygons]
        plane = {"plane": {"c": -1, "z": outline.z, "t": outline.t}}
        if len(closed) == 1:
            return {"type": "Polygon", "coordinates": closed[0], **plane}
        return {"type": "MultiPolygon", "coordinates": closed, **plane}

    properties: dict[str, Any] = {
        "objectType": "cell" if outline.cell else "detection",
        "name": str(outline.label),
        "measurements": outline.measurements,
    }
    if outline.class_name:
        properties["classification"] = {"name": outline.class_name}
    feature = {"type": "Feature", "geometry": geometry(outline.cell or outline.polygons)}
    if outline.cell and outline.polygons:
        feature["nucleusGeometry"] = geometry(outline.polygons)
    return feature | {"properties": properties}
