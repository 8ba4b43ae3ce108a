"""Open a TIFF with the rest of its set, refuse it if it is damaged, and read any part of it.

tifffile only logs damage, and goes on with fewer planes or with zeros, so we check the structure.
"""

import glob
import logging
import math
import re
import struct
import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile

from napari_clusterseg.io.stored import ArrayOnDisk

_MOST_COMPRESSION = 2**17  # zstd reaches 2**15 on an empty image
_VITAL_TAGS = {270, 273, 279, 320, 324, 325}  # description, palette, and where the pixels lie
_HOLDER = re.compile(r"\.ome(\.xml|\.tiff?)?$", re.IGNORECASE)
_is_checking = ContextVar("is_checking", default=False)
logging.getLogger("tifffile").addFilter(lambda _: not _is_checking.get())


@contextmanager
def opened(path: Path) -> Iterator[Any]:
    """An undamaged file. tifffile's log stays quiet meanwhile."""
    token = _is_checking.set(True)
    try:
        with _open(path) as file:
            if damage := _damage(file):
                raise ValueError(f"It is cut short or damaged: {damage}.")
            yield file
    finally:
        _is_checking.reset(token)


def _open(path: Path) -> Any:
    """A file whose set has its metadata elsewhere gets them, as if it held them itself."""
    with ExitStack() as closing:
        file = closing.enter_context(tifffile.TiffFile(path))
        metadata, pointer = _ome_metadata(path, file)
        if pointer is None:
            closing.pop_all()
            return file
    root = ElementTree.fromstring(metadata)
    root.attrib = {"UUID": pointer.attrib["UUID"]} if "UUID" in pointer.attrib else {}
    return tifffile.TiffFile(path, omexml=ElementTree.tostring(root, "unicode"), is_ome=True)


def _ome_metadata(path: Path, file: Any) -> tuple[Any, Any]:
    """The XML that describes a file, and its own root if that only names a master or companion."""
    text = (file.ome_metadata or "") if file.pages else ""
    own = ElementTree.fromstring(text if "BinaryOnly" in text else "<OME/>")
    holders = [path.parent / each.get("MetadataFile", "") for each in own.iterfind("{*}BinaryOnly")]
    if not text:  # Only the metadata can then say that it is one of a set.
        folder = path.absolute().parent
        holders = _holders(_holders_in(folder, folder.stat().st_mtime_ns)).get(path.name, [])
    if (holder := next(filter(Path.is_file, holders), None)) is None:
        return text, None
    return _held_by(holder), own


def _is_companion(holder: Path) -> bool:
    return holder.suffix.lower() in (".ome", ".xml")


def _held_by(holder: Path) -> Any:
    return holder.read_bytes() if _is_companion(holder) else tifffile.tiffcomment(holder)


@lru_cache(8)
def _holders_in(folder: Path, version: int) -> tuple[Path, ...]:
    names = glob.glob("*.[oO][mM][eE]*", root_dir=folder)  # noqa: PTH207 (it makes no Path of each)
    return tuple(folder / name for name in sorted(filter(_HOLDER.search, names)))


@lru_cache(8)
def _holders(candidates: tuple[Path, ...]) -> dict[str, list[Path]]:
    """By a file's name, those of these files whose metadata give it planes."""
    found = defaultdict(list)
    for holder in candidates:
        with suppress(OSError, ValueError, TypeError, SyntaxError, struct.error):
            names = _first_files(_held_by(holder))
            # A TIFF that was renamed still gives its old name, which another may have by now.
            for name in names if _is_companion(holder) or holder.name in names else ():
                found[name].append(holder)
    return found


def first_files(path: Path) -> set[Path]:
    """Where the OME images start that have planes in this file. No other plane is opened."""
    with tifffile.TiffFile(path) as file:
        metadata, _ = _ome_metadata(path, file)
    names = _first_files(metadata).get(path.name, ()) if metadata else ()
    return {(path.parent / name).resolve() for name in names}


@lru_cache(1)
def _first_files(metadata: str | bytes) -> dict[str, set[str]]:
    found = defaultdict(set)
    for pixels in ElementTree.fromstring(metadata).iterfind("{*}Image/{*}Pixels"):
        planes = {
            tuple(int(data.get(f"First{axis}", 0)) for axis in "TZC"): uuid.get("FileName", "")
            for data in pixels.iterfind("{*}TiffData")
            for uuid in data.iterfind("{*}UUID")
        }
        for name in planes.values():
            found[name].add(planes.get((0, 0, 0), name))
    return found


def _damage(file: Any) -> str:
    if not file.pages:
        return "it has no page"
    handle, form, first = file.filehandle, file.tiff, file.pages.first
    handle.seek(file.pages.next_page_offset)
    # ScanImage's pages go on past the reach of their offsets.
    if handle.read(form.offsetsize) != bytes(form.offsetsize) and not file.is_scanimage:
        return f"what follows page {len(file.pages):,} is missing"
    handle.seek(first.offset)
    (n_tags,) = struct.unpack(form.tagnoformat, handle.read(form.tagnosize))
    codes = np.frombuffer(handle.read(n_tags * form.tagsize), f"{form.byteorder}u2")
    if _VITAL_TAGS.intersection(codes[:: form.tagsize // 2].tolist()) - set(first.tags.keys()):
        return "a part of its header is missing"
    # ImageJ describes only the first page of a stack of over 4 GB.
    n_planes = (file.imagej_metadata or {}).get("images", 1)
    if len(file.pages) == 1 < n_planes and first.is_final and file.series[0].kind == "generic":
        return f"its header gives {n_planes:,} planes, but it has only {handle.size:,} bytes"
    return ""


def lies_in(page: Any, file: Any) -> bool:
    return page is not None and page.parent is file


def _end_of(page: Any) -> int:
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)


def check_size(series: Any) -> None:
    """Refuse a header that claims more than the file holds."""
    page = series.keyframe
    size = page.parent.filehandle.size
    if series.dataoffset is not None and not page.is_subsampled:
        end = series.dataoffset + series.nbytes
    else:
        end = max(_end_of(each) for each in (page, series[-1]) if lies_in(each, page.parent))
    least = page.size * page.bitspersample // (24 if page.is_subsampled else 8)
    least //= 1 if page.compression == tifffile.COMPRESSION.NONE else _MOST_COMPRESSION
    is_sparse = page.is_tiled and 0 in page.databytecounts
    if (
        end > size
        or min(len(page.dataoffsets), len(page.databytecounts)) < math.prod(page.chunked)
        or (least > size and not is_sparse)
    ):
        raise ValueError(
            f"It is cut short or damaged: its header gives the shape {series.shape}, "
            f"but it has only {size:,} bytes."
        )


def pixels_of(path: Path, file: Any, number: int, level: int) -> ArrayOnDisk:
    series = file.series[number].levels[level]
    shape, dtype, page = series.shape, series.dtype, series.keyframe
    if series.dataoffset is not None and not series.is_multifile:
        stored = dtype.newbyteorder(series.parent.byteorder)
        read = partial(_read_mapped, path, series.dataoffset, shape, stored)
        return ArrayOnDisk(shape, dtype, read, (1,) * len(shape))
    piece = {
        "Y": page.tilelength or page.rowsperstrip,
        "X": page.tilewidth or page.imagewidth,
        "S": page.samplesperpixel,
    }
    chunks = tuple(piece.get(axis, 1) for axis in series.axes.upper())
    return ArrayOnDisk(shape, dtype, partial(_read_decoded, path, number, level), chunks)


def _read_mapped(
    path: Path, offset: int, shape: tuple[int, ...], dtype: np.dtype, index: Any
) -> np.ndarray:
    # Mapped anew each time, so that the pages that were read do not stay with the process.
    return np.array(np.memmap(path, dtype, "r", offset, shape)[index], dtype.newbyteorder("="))


def _read_decoded(path: Path, number: int, level: int, index: Any) -> np.ndarray:
    if index is ...:
        with opened(path) as file:
            return file.series[number].levels[level].asarray()
    status = path.stat()
    version = status.st_mtime_ns, status.st_size, status.st_ino
    return _parsed(path, version).read(number, level, index)


class _ParsedTiff:
    """Parsing a long stack's pages costs more than reading a chunk, so they are kept.

    The file is open only while it is read, since Windows lets nobody replace an open one.
    """

    def __init__(self, path: Path) -> None:
        with opened(path) as self._file:
            self._series = self._file.series
        self._lock, self._n_readers = threading.Lock(), 0
        self._arrays: dict[tuple[int, int], Any] = {}

    def read(self, number: int, level: int, index: Any) -> np.ndarray:
        with self._lock:
            self._file.filehandle.open()
            self._n_readers += 1
        try:
            with self._lock:
                if (number, level) not in self._arrays:
                    self._arrays[number, level] = _as_zarr(self._series[number], level)
            return self._arrays[number, level][index]
        finally:
            with self._lock:
                self._n_readers -= 1
                if not self._n_readers:
                    for array in self._arrays.values() if self._file.is_ome else ():
                        array.store.close()  # the other files of its set
                    self._file.filehandle.close()


@lru_cache(8)
def _parsed(path: Path, version: tuple[int, ...]) -> _ParsedTiff:
    return _ParsedTiff(path)


def _as_zarr(series: Any, level: int) -> Any:
    import zarr
    from zarr.storage import WrapperStore

    class WholeChunks(WrapperStore):
        """zarr may ask for part of a chunk, which tifffile refuses, and accepts all of it."""

        async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
            return await super().get(key, prototype)

    return zarr.open_array(WholeChunks(series.aszarr(level=level)), mode="r")
