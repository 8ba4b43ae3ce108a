"""Write OME-TIFF, piece by piece."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_clusterseg.io.calibration import METRES
from napari_clusterseg.io.formats.tiff.metadata import NOTE_START, OME_KEYS
from napari_clusterseg.io.stored import Note
from napari_clusterseg.progress import Progress

_TILE = (512, 512)


def write(path: Path, array: Any, axes: str, note: Note, progress: Progress) -> None:
    """From a NumPy or zarr array in TZYX order."""
    calibration = note.calibration
    metadata: dict[str, Any] = {
        "axes": axes,
        "Description": NOTE_START + note.model_dump_json(exclude_defaults=True),
    }
    for axis in filter(calibration.unit_of, axes):
        key = OME_KEYS[axis]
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
