"""Checksums of a run's sources and settings, by which it knows its earlier outputs."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from napari_clusterseg.core import notices
from napari_clusterseg.io.formats import SUFFIXES, suffix_of
from napari_clusterseg.io.images import Entry, list_entries
from napari_clusterseg.io.stored import UnreadableError

_PIECE, _N_PIECES = 2**16, 256  # of a source's content that count in the checksum: 16 MB
_CLUTTER = re.compile(r"\.(?!z)|thumbs\.db$|desktop\.ini$", re.IGNORECASE)  # but .zarray is Zarr's


def digest(facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_tiff(source: Path) -> bool:
    """No other format has a set of files."""
    return SUFFIXES.get(suffix_of(source)) == "tiff"


def fingerprint(source: Path, entries: Callable[[Path], list[Entry]] = list_entries) -> list[Any]:
    """The size and date of each of a source's files, and a checksum of pieces spread over them."""
    series = []
    if is_tiff(source):
        with suppress(UnreadableError), notices.collecting():
            series = [entry.series for entry in entries(source)]
    if source.is_dir():
        files = sorted(f for f in source.rglob("*") if f.is_file() and not _CLUTTER.match(f.name))
    else:
        files = [*dict.fromkeys([source.resolve(), *(f for each in series for f in each.files)])]
    stamps = [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files)]
    chosen = list(zip(files, stamps, strict=True))[:: 1 + len(files) // _N_PIECES]
    content = hashlib.sha256()
    for path, (size, _) in chosen:
        with path.open("rb") as file:
            for start in range(0, size, max(_PIECE, size * len(chosen) // _N_PIECES)):
                file.seek(start)
                content.update(file.read(_PIECE))
    # A set's calibration may lie in a companion file.
    return [stamps, content.hexdigest(), [each.calibration.model_dump() for each in series]]
