"""The calibration and the note in a TIFF's tags: read in each program's form, written as OME."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_clusterseg.core.progress import Progress
from napari_clusterseg.io.calibration import METRES, Calibration
from napari_clusterseg.io.stored import NOTE_START, Note

_OME_KEYS = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
_MICRONS = {2: 25400, 3: 1e4, 4: 1e3, 5: 1.0}  # by ResolutionUnit: inch, cm, mm and µm
_COARSEST_PIXEL = 10.0  # µm; a plain TIFF with larger pixels gives a printer's resolution
_METAMORPH = "spatial-calibration-"
_TILE = (512, 512)


def ome_image(file: Any, series: Any, number: int) -> Any:
    """The element of OME's XML that describes a series, if there is one."""
    if not file.ome_metadata:
        return None
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    # An image whose file is gone has no series, so numbers can slip.
    named = [image for image in images if image.get("Name") == series.name]
    return next(iter(named if len(named) == 1 else images[number : number + 1]), None)


def read_metadata(file: Any, series: Any, ome: Any) -> tuple[Calibration, str | None]:
    if ome is not None:
        calibration = _ome_calibration(ome)
        if not calibration.scale:  # tifffile puts a resolution only into the tags.
            calibration = Calibration.of(_steps(file, series.keyframe))
        return calibration, _note_in(ome.findtext("{*}Description"))
    note = _note_in(file.shaped_metadata[0].get("Description")) if series.kind == "shaped" else None
    return Calibration.of(_steps(file, series.keyframe)), note


def _note_in(description: object) -> str | None:
    before, _, note = str(description).partition(NOTE_START)
    return None if before else note or None


def _ome_calibration(image: Any) -> Calibration:
    given = image.find("{*}Pixels").attrib
    steps = {
        axis: (float(given.get(key, 0)), given.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in _OME_KEYS.items()
    }
    return Calibration.of(steps)


def _makers_sizes(file: Any) -> tuple[Any, ...]:
    """A pixel's height, width and unit, from the notes of a scanner or a microscope."""
    if file.is_svs:
        microns = tifffile.tifffile.svs_description_metadata(file.pages.first.description)["MPP"]
        return microns, microns, "µm"
    if file.is_fei:  # It gives metres.
        scan = file.fei_metadata["Scan"]
        return 1e6 * scan["PixelHeight"], 1e6 * scan["PixelWidth"], "µm"
    if file.is_sem:  # Zeiss
        _, size, unit = file.sem_metadata["ap_image_pixel_size"]
        return size, size, unit
    if (
        file.is_metaseries
        and (plane := file.metaseries_metadata["PlaneInfo"])[_METAMORPH + "state"]
    ):
        return tuple(plane[_METAMORPH + name] for name in ("y", "x", "units"))
    return ()


def _steps(file: Any, page: Any) -> dict[str, Any]:
    if file.is_lsm:
        return {axis: (1e6 * file.lsm_metadata[f"VoxelSize{axis}"], "µm") for axis in "ZYX"}
    with suppress(KeyError, TypeError, ValueError, SyntaxError):  # Its maker has left it out.
        if stated := _makers_sizes(file):
            height, width, unit = stated
            return {"Y": (float(height), str(unit)), "X": (float(width), str(unit))}
    sizes = {axis: n and 1 / n for axis, n in zip("XY", page.resolution, strict=True)}
    length = _MICRONS.get(page.resolutionunit, math.inf)
    is_microscopic = 0 < length * max(sizes.values()) < _COARSEST_PIXEL
    imagej = file.imagej_metadata or {}
    unit, depth = imagej.get("unit"), imagej.get("spacing")
    steps: dict[str, Any] = {"T": (imagej.get("finterval"), imagej.get("tunit", "s"))}
    if is_microscopic and not unit:
        return steps | {a: (n and length * n, "µm") for a, n in (sizes | {"Z": depth}).items()}
    if unit or depth:  # ImageJ leaves out a depth of 1.
        sizes["Z"] = 1 if depth is None else depth
        steps |= {a: (size, imagej.get(f"{a.lower()}unit", unit)) for a, size in sizes.items()}
    return steps


def write(
    path: Path, array: Any, dtype: np.dtype, axes: str, note: Note, progress: Progress
) -> None:
    """From a NumPy or zarr array in TZYX order."""
    calibration = note.calibration
    metadata: dict[str, Any] = {
        "axes": axes,
        "Description": NOTE_START + note.model_dump_json(exclude_defaults=True),
    }
    for axis in filter(calibration.unit_of, axes):
        key = _OME_KEYS[axis]
        metadata |= {key: calibration.scale[axis], f"{key}Unit": calibration.unit_of(axis)}
    options: dict[str, Any] = {}
    if unit := calibration.unit_of("X"):  # For programs that do not read OME's metadata.
        per_cm = [1e-2 / (step * METRES[unit]) for step in calibration.steps("XY")]
        if max(per_cm) < 2**32:
            options = {"resolution": per_cm, "resolutionunit": "CENTIMETER"}
    is_tiled = not isinstance(array, np.ndarray)  # ImageJ reads only strips.
    piece = _TILE if is_tiled else array.shape[-2:]
    tifffile.imwrite(
        path,
        _pieces(array, piece, dtype, progress),
        shape=array.shape,
        dtype=dtype,
        tile=piece if is_tiled else None,
        photometric="minisblack",
        compression="zlib",
        compressionargs={"level": 1},
        bigtiff=math.prod(array.shape) * dtype.itemsize > 2**32 - 2**25,
        ome=dtype.kind == "f" or dtype.itemsize == 4,  # OME has no integers of 64 bits.
        metadata=metadata,
        buffersize=2**26,
        **options,
    )


def _pieces(
    array: Any, piece: tuple[int, ...], dtype: np.dtype, progress: Progress
) -> Iterator[np.ndarray]:
    *leading, height, width = array.shape
    bands = [(*at, top) for at in np.ndindex(*leading) for top in range(0, height, piece[0])]
    for done, (*at, top) in enumerate(bands):
        progress("Writing", done, len(bands))
        band = array[*at, top : top + piece[0]]
        for left in range(0, width, piece[1]):
            yield band[:, left : left + piece[1]].astype(dtype)
