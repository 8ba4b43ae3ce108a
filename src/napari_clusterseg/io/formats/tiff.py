"""TIFF in its many forms, through tifffile."""

import logging
import math
import re
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_clusterseg.io.calibration import METRES, Calibration
from napari_clusterseg.io.stored import Note, Pixels, Series
from napari_clusterseg.progress import Progress

TILE = 512
_NOTE_START = "clusterseg:"
_SIDE_PICTURES = ("Thumbnail", "Label", "Macro", "Overview")
_COARSEST_PIXEL = 10.0  # µm; a plain TIFF with larger pixels gives a printer's resolution
_MOST_COMPRESSION = 2**17  # zstd reaches 2**15 on an empty image
_DAMAGE = re.compile(
    "corrupted (file|tag list)|invalid page offset|invalid offset to|incorrect Strip"
    "|failed to reshape|MMStack is missing|missing (data|ByteCounts)"
    "|TiffTag 270 .* invalid value offset"
)
_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


def _keep_complaint(record: logging.LogRecord) -> bool:
    if (complaints := _complaints.get()) is not None:
        complaints.append(record.getMessage())
    return complaints is None


logging.getLogger("tifffile").addFilter(_keep_complaint)


@contextmanager
def _strictly(path: Path) -> Iterator[Any]:
    """Open a file. tifffile only logs damage, and goes on with fewer planes or with zeros."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        _complaints.reset(token)
    if damage := next(filter(_DAMAGE.search, complaints), None):
        raise ValueError(f"It is cut short or damaged: {damage.rpartition('> ')[2]}.")


def open_series(path: Path, as_labels: bool) -> list[Series]:
    with _strictly(path) as file:
        return [
            _describe(path.absolute(), file, number, as_labels)
            for number, series in enumerate(file.series)
            if number == 0 or not (series.name in _SIDE_PICTURES or series.keyframe.is_reduced)
            if _lies_in(series, file)
        ]


def _lies_in(series: Any, file: Any) -> bool:
    """Each file of an OME set lists the positions of all the others too."""
    return series.kind != "ome" or any(page is not None and page.parent is file for page in series)


def _describe(path: Path, file: Any, number: int, as_labels: bool) -> Series:
    series = file.series[number]
    page, axes = series.keyframe, re.sub("[IQ]", "Q", series.axes).replace("E", "C")
    _check_complete(series)
    pixels, *levels = (_pixels(path, level, number, at) for at, level in enumerate(series.levels))
    photometric = tifffile.PHOTOMETRIC
    rgb: bool | None = page.photometric in (photometric.RGB, photometric.YCBCR)
    has_alpha = bool(page.extrasamples) and page.extrasamples[-1] in (1, 2)
    if series.kind == "shaped" and axes.endswith("SYX") and series.shape[-3] == 4:
        # tifffile calls any four planes RGBA unless told otherwise.
        rgb = has_alpha = False
    elif axes == "QYX" and series.shape[-1] in (3, 4):
        axes, rgb = "QQQ", None
    # ImageJ's palettes only tint the intensities.
    if page.photometric == photometric.PALETTE and not (as_labels or file.is_imagej):
        read = partial(_read_colours, pixels, page.colormap.T)
        pixels, levels = Pixels((*pixels.shape, 3), page.colormap.dtype, read), []
        axes, rgb = axes + "S", True
    calibration, note = _metadata(file, series, number)
    described = Series(pixels, axes, series.name, rgb, has_alpha, calibration, note, tuple(levels))
    if series.kind == "mmstack" and series.is_multifile and "R" in axes:
        # Micro-Manager's files of one position each are read as one series.
        own = [at for at, each in enumerate(series) if each is not None and each.parent is file]
        places = np.unravel_index(own, series.shape[: -page.ndim])[axes.index("R")]
        return replace(described, positions=frozenset((at,) for at in places.tolist()))
    return described


def _check_complete(series: Any) -> None:
    if series.kind == "ome" and (n_missing := sum(p is None for p in series)):
        raise ValueError(
            f"It is cut short, or other files of its set are gone: {n_missing} planes are missing."
        )
    page = series.keyframe
    size = page.parent.filehandle.size
    if series.dataoffset is not None:
        end = series.dataoffset + series.nbytes
    else:
        end = max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)
    least = page.size * page.bitspersample // 8
    least //= 1 if page.compression == tifffile.COMPRESSION.NONE else _MOST_COMPRESSION
    is_sparse = page.is_tiled and 0 in page.databytecounts
    if (
        end > size
        or len(page.dataoffsets) < math.prod(page.chunked)
        or (least > size and not is_sparse)
    ):
        raise ValueError(
            f"It is cut short or damaged: its header gives the shape {series.shape}, "
            f"but it has only {size:,} bytes."
        )


def _pixels(path: Path, series: Any, number: int, level: int) -> Pixels:
    shape, dtype, page = series.shape, series.dtype, series.keyframe
    if series.dataoffset is not None and not series.is_multifile:
        stored = dtype.newbyteorder(series.parent.byteorder)
        read = partial(_read_mapped, path, series.dataoffset, shape, stored)
        return Pixels(shape, dtype, read, (1,) * len(shape))
    piece = {
        "Y": page.tilelength or page.rowsperstrip,
        "X": page.tilewidth or page.imagewidth,
        "S": page.samplesperpixel,
    }
    chunks = tuple(piece.get(axis, 1) for axis in series.axes)
    return Pixels(shape, dtype, partial(_read_decoded, path, number, level), chunks)


def _read_mapped(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, index: Any
) -> np.ndarray:
    # Mapped anew each time, so that the pages that were read do not stay with the process.
    return np.array(np.memmap(path, dtype, "r", offset, shape)[index], dtype.newbyteorder("="))


def _read_decoded(path: Path, number: int, level: int, index: Any) -> np.ndarray:
    if index is not ...:
        return _as_zarr(path, path.stat().st_mtime_ns, number, level)[index]
    with _strictly(path) as file:
        return file.series[number].levels[level].asarray()


@lru_cache(8)
def _as_zarr(path: Path, modified: int, number: int, level: int) -> Any:
    """Kept open, because parsing a long stack's pages costs more than reading a chunk."""
    import zarr

    file = tifffile.TiffFile(path)
    array = zarr.open_array(file.series[number].aszarr(level=level), mode="r")
    weakref.finalize(array, file.close)
    return array


def _read_colours(indices: Pixels, palette: np.ndarray, index: Any) -> np.ndarray:
    return palette[indices[...]][index]


def _metadata(file: Any, series: Any, number: int) -> tuple[Calibration, str | None]:
    if file.ome_metadata:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
        # An image whose file is gone has no series, so numbers can slip.
        named = [image for image in images if image.get("Name") == series.name]
        for image in named if len(named) == 1 else images[number : number + 1]:
            return _ome_metadata(image)
    page = series.keyframe
    per_unit = dict(zip("XY", page.resolution, strict=True))
    if imagej := file.imagej_metadata:
        unit = imagej.get("unit")
        steps = {
            "T": (imagej.get("finterval"), imagej.get("tunit", "s")),
            "Z": (abs(imagej.get("spacing", bool(unit))), imagej.get("zunit", unit)),
            "Y": (unit and per_unit["Y"] and 1 / per_unit["Y"], imagej.get("yunit", unit)),
            "X": (unit and per_unit["X"] and 1 / per_unit["X"], unit),
        }
        return Calibration.of(steps), None
    if file.is_lsm:
        sizes = {axis: file.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"}
        return Calibration.of({axis: (1e6 * size, "µm") for axis, size in sizes.items()}), None
    microns = {tifffile.RESUNIT.INCH: 25400, tifffile.RESUNIT.CENTIMETER: 1e4}
    length = microns.get(page.resolutionunit, math.inf)
    if length < _COARSEST_PIXEL * min(per_unit.values()):
        return Calibration.of({axis: (length / n, "µm") for axis, n in per_unit.items()}), None
    return Calibration(), None


def _ome_metadata(image: Any) -> tuple[Calibration, str | None]:
    given = image.find("{*}Pixels").attrib
    keys = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
    steps = {
        axis: (float(given.get(key, 0)), given.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in keys.items()
    }
    before, _, note = image.findtext("{*}Description", "").partition(_NOTE_START)
    return Calibration.of(steps), None if before else note or None


def write(path: Path, array: Any, axes: str, note: Note, progress: Progress) -> None:
    """OME-TIFF from a NumPy or zarr array in TZYX order."""
    calibration = note.calibration
    metadata: dict[str, Any] = {
        "axes": axes,
        "Description": _NOTE_START + note.model_dump_json(exclude_defaults=True),
    }
    for axis in filter(calibration.unit_of, axes):
        key = "TimeIncrement" if axis == "T" else f"PhysicalSize{axis}"
        metadata |= {key: calibration.scale[axis], f"{key}Unit": calibration.unit_of(axis)}
    options: dict[str, Any] = {}
    if unit := calibration.unit_of("X"):  # For programs that do not read OME's metadata.
        per_cm = [1e-2 / (step * METRES[unit]) for step in calibration.steps("XY")]
        if max(per_cm) < 2**32:
            options = {"resolution": per_cm, "resolutionunit": "CENTIMETER"}
    dtype = array.dtype
    if dtype.kind in "bu" or dtype.itemsize != 4:
        # napari takes a TIFF for labels only if it has 32 bits or more.
        dtype = np.dtype(np.int32 if dtype.kind == "i" else np.uint32)
    is_tiled = not isinstance(array, np.ndarray)  # ImageJ reads only strips.
    piece = (TILE, TILE) if is_tiled else array.shape[-2:]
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
        ome=True,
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
