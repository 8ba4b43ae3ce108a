"""Bring a file's pixels into memory, or leave a large image in its file as a dask array."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.arrays import AnyArray
from napari_clusterseg.io.stored import Pixels, UnreadableError
from napari_clusterseg.limits import require_memory

LAZY_BYTES = 2**26
"""A larger image is read piece by piece, if its format allows."""
MAX_FILE_VALUES = 2**39
_CHUNK_VALUES = 2**21


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a decoder raises; each has its own kinds of error."""
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        raise UnreadableError(f"Cannot read {path}. {cause[:1].upper()}{cause[1:]}") from error


def load(path: Path, pixels: Any, index: tuple[Any, ...], lazy: bool | None) -> AnyArray:
    """`pixels[index]`. Left unset, `lazy` goes by size."""
    shape, itemsize = pixels.shape, np.dtype(pixels.dtype).itemsize
    what = f"An image of shape {shape}"
    if math.prod(shape) > MAX_FILE_VALUES:
        raise ValueError(f"{what} is past the limit of {MAX_FILE_VALUES:,} values.")
    pieces = getattr(pixels, "chunks", None)
    advice = "Save it as tiled TIFF or OME-Zarr, which are read piece by piece."
    if pieces is None or (math.prod(shape) * itemsize <= LAZY_BYTES and not lazy):
        require_memory(2 * math.prod(shape) * itemsize, what, advice)
        array = pixels[...][index]
        return _as_lazy(array, (1,) * array.ndim) if lazy else array
    require_memory(2 * math.prod(map(min, pieces, shape)) * itemsize, what, advice)
    checked = Pixels(shape, np.dtype(pixels.dtype), partial(_read_piece, path, pixels))
    array = _as_lazy(checked, pieces)[index]
    if lazy is False or (lazy is None and array.nbytes <= LAZY_BYTES):
        require_memory(2 * array.nbytes, what, "Choose settings that need no whole image.")
        return array.compute(scheduler="threads")
    return array


def _read_piece(path: Path, pixels: Any, index: Any) -> np.ndarray:
    with reading(path):
        return pixels[index]


def _as_lazy(pixels: Any, pieces: Sequence[int]) -> AnyArray:
    """A dask array whose chunks are whole pieces, doubled until they are worth a task."""
    import dask.array as da

    shape = pixels.shape
    chunks = list(map(min, pieces, shape))
    while math.prod(chunks) < _CHUNK_VALUES:
        short = [at for at in reversed(range(len(shape))) if chunks[at] < shape[at]]
        if not short:
            break
        # Planes grow before stacks of them do.
        in_plane = [at for at in short if at >= len(shape) - 2 - (shape[-1] <= 4)]
        at = min(in_plane or short[:1], key=chunks.__getitem__)
        chunks[at] = min(2 * chunks[at], shape[at])
    meta = np.empty((0,) * len(shape), pixels.dtype)
    return da.from_array(pixels, tuple(chunks), name=False, meta=meta, fancy=False)
