"""Refuse damaged files. tifffile only logs damage, and goes on with fewer planes or with zeros."""

import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import tifffile

_MOST_COMPRESSION = 2**17  # zstd reaches 2**15 on an empty image
_DAMAGE = re.compile(
    "corrupted (file|tag list)|invalid page offset|invalid offset to|incorrect Strip"
    "|failed to reshape|missing (data|ByteCounts)|truncated (strip|tile)"
    "|TiffTag 270 .* invalid value offset"
)
_complaints: ContextVar[list[str] | None] = ContextVar("complaints", default=None)


def _keep_complaint(record: logging.LogRecord) -> bool:
    if (complaints := _complaints.get()) is not None:
        complaints.append(record.getMessage())
    return complaints is None


logging.getLogger("tifffile").addFilter(_keep_complaint)


@contextmanager
def strictly(path: Path) -> Iterator[Any]:
    """Open a file, and raise on leaving if tifffile has logged damage."""
    complaints: list[str] = []
    token = _complaints.set(complaints)
    try:
        with tifffile.TiffFile(path) as file:
            yield file
    finally:
        _complaints.reset(token)
    if damage := next(filter(_DAMAGE.search, complaints), None):
        cause = damage.rpartition("> ")[2].removesuffix("')")
        raise ValueError(f"It is cut short or damaged: {cause}.")


def _lies_with(other: Any, page: Any) -> bool:
    return other is not None and other.parent is page.parent


def _end_of(page: Any) -> int:
    return max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=False)), default=0)


def check_size(series: Any) -> None:
    """Refuse a header that claims more than the file holds."""
    page = series.keyframe
    size = page.parent.filehandle.size
    if series.dataoffset is not None:
        end = series.dataoffset + series.nbytes
    else:
        end = max(_end_of(each) for each in (page, series[-1]) if _lies_with(each, page))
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
