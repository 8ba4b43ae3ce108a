"""Read any part of a TIFF series."""

import weakref
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from napari_clusterseg.io.formats.tiff.damage import strictly
from napari_clusterseg.io.stored import Pixels


def pixels_of(path: Path, file: Any, number: int, level: int) -> Pixels:
    series = file.series[number].levels[level]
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
    chunks = tuple(piece.get(axis, 1) for axis in series.axes.upper())
    return Pixels(shape, dtype, partial(_read_decoded, path, number, level), chunks)


def _read_mapped(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, index: Any
) -> np.ndarray:
    # Mapped anew each time, so that the pages that were read do not stay with the process.
    return np.array(np.memmap(path, dtype, "r", offset, shape)[index], dtype.newbyteorder("="))


def _read_decoded(path: Path, number: int, level: int, index: Any) -> np.ndarray:
    if index is not ...:
        return _as_zarr(path, path.stat().st_mtime_ns, number, level)[index]
    with strictly(path) as file:
        return file.series[number].levels[level].asarray()


@lru_cache(8)
def _as_zarr(path: Path, modified: int, number: int, level: int) -> Any:
    """Kept open, because parsing a long stack's pages costs more than reading a chunk."""
    import zarr
    from zarr.storage import WrapperStore

    class WholeChunks(WrapperStore):
        """zarr may ask for part of a chunk, which tifffile refuses, and accepts all of it."""

        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            return await super().get(key, prototype)

    file = tifffile.TiffFile(path)
    array = zarr.open_array(WholeChunks(file.series[number].aszarr(level=level)), mode="r")
    weakref.finalize(array, file.close)
    return array


def coloured(indices: Pixels, palette: np.ndarray) -> Pixels:
    """With the palette's red, green and blue along a further axis."""
    return Pixels((*indices.shape, 3), palette.dtype, partial(_read_colours, indices, palette))


def _read_colours(indices: Pixels, palette: np.ndarray, index: Any) -> np.ndarray:
    return palette[indices[...]][index]
