"""The images that a TIFF holds: plain, ImageJ, OME, Micro-Manager, LSM or Aperio."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from napari_clusterseg.io.formats.tiff.access import (
    check_size,
    first_files,
    lies_in,
    opened,
    pixels_of,
)
from napari_clusterseg.io.formats.tiff.channels import read_channels
from napari_clusterseg.io.formats.tiff.metadata import ome_image, read_metadata, write
from napari_clusterseg.io.formats.tiff.photometric import as_light
from napari_clusterseg.io.stored import ArrayOnDisk, Series, is_side_picture

__all__ = ["first_files", "open_series", "write"]

_ALPHA = ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
_LETTERS = str.maketrans("IE", "QC")  # a sequence of images, and wavelengths


def open_series(path: Path, as_labels: bool) -> list[Series]:
    with opened(path) as file:
        # A camera may put its preview first.
        main = next((n for n, each in enumerate(file.series) if not each.keyframe.is_reduced), 0)
        return [
            _describe(path.absolute(), file, number, levels, as_labels)
            for number, series in enumerate(file.series)
            if number == main or not _is_aside(series)
            # Each file of an OME set lists the positions of all the others too.
            if series.kind != "ome" or any(lies_in(page, file) for page in series)
            for levels in _pyramids(series)
        ]


def _is_aside(series: Any) -> bool:
    return is_side_picture(series.name) or series.keyframe.is_reduced or series.keyframe.is_mask


def _pyramids(series: Any) -> Iterator[list[int]]:
    """tifffile takes any page of half the size for a level, though it may be another image."""
    pages = [level.keyframe for level in series.levels]
    apart = [
        at
        for at, page in enumerate(pages)
        if at
        and series.kind == "generic"
        and not (page.is_reduced or page.is_subifd or page.is_tiled)
    ]
    yield [at for at in range(len(pages)) if at not in apart]
    yield from ([at] for at in apart)


def _describe(path: Path, file: Any, number: int, levels: list[int], as_labels: bool) -> Series:
    series = file.series[number].levels[levels[0]]
    page, axes = series.keyframe, series.axes.upper().translate(_LETTERS)
    check_size(series)
    pixels, *reduced = (pixels_of(path, file, number, level) for level in levels)
    ome = ome_image(file, series, number)
    calibration, note = read_metadata(file, series, ome)
    described = Series(
        pixels,
        axes if {"Y", "X"} <= set(axes) else "Q" * len(axes),
        series.name,
        rgb=page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR),
        has_alpha="S" in axes and page.extrasamples[-1:] in _ALPHA,
        nodata=_nodata(page),
        visible=_transparency_mask(path, file, number),
        orientation=int(page.tags.valueof("Orientation", 1)),
        calibration=calibration,
        note=note,
        levels=tuple(reduced),
        channels=read_channels(file, series, ome),
    )
    if series.kind in ("ome", "mmstack"):
        described = _with_its_set(described, series, file)
    if file.is_ome and series.kind != "ome" and "BinaryOnly" in file.ome_metadata:
        guess = "is one file of a set whose metadata file is missing, so it is read alone."
        described = replace(described, guess=guess)
    if (light := as_light(described, path, file, series, as_labels)) is not described:
        described = replace(light, is_converted=True)
    if series.kind == "shaped" and page.photometric == PHOTOMETRIC.RGB:
        return _with_rgb_in_doubt(described, as_labels)
    if axes == "QYX" and series.shape[-1] in (3, 4):
        return replace(described, axes="QQQ", rgb=None)
    return described


def _nodata(page: Any) -> float | None:
    """tifffile gives 0 for a value that the pixels' type cannot hold, and for the lowest float."""
    try:
        value = float(page.tags.valueof("GDAL_NODATA", "").replace(",", "."))
    except ValueError:
        return None
    if page.dtype.kind == "f":
        top = float(np.finfo(page.dtype).max)  # Its digits are often cut short.
        return math.copysign(top, value) if abs(value) > 0.99999 * top else value
    limits = np.iinfo(np.uint8 if page.dtype == bool else page.dtype)
    return value if limits.min <= value <= limits.max else None


def _transparency_mask(path: Path, file: Any, number: int) -> ArrayOnDisk | None:
    """A page of the same size that follows the image, as GDAL writes."""
    page = file.series[number].keyframe
    for series in file.series[number + 1 : number + 2]:
        if series.keyframe.is_mask and series.shape == (page.imagelength, page.imagewidth):
            return pixels_of(path, file, number + 1, 0)
    return None


def _with_rgb_in_doubt(series: Series, as_labels: bool) -> Series:
    """tifffile marks any array with 3 or 4 planes or samples as RGB(A) unless told otherwise."""
    if "S" not in series.axes:  # Its writer has named the axes.
        return replace(series, rgb=None)
    count = series.pixels.shape[series.axes.index("S")]
    has_8_bits = series.pixels.dtype == np.uint8
    if series.axes.endswith("SYX"):
        if as_labels:
            return replace(series, axes=series.axes.replace("S", "Q"), rgb=False, has_alpha=False)
        stack = "TZYX"[-len(series.axes) :]
        guess = f"has {count} planes, taken as channels. For slices, give --axes {stack}."
        return replace(series, rgb=count == 3 and has_8_bits, has_alpha=False, guess=guess)
    if as_labels or not series.has_alpha:
        return series
    if not has_8_bits:
        return replace(series, rgb=False, has_alpha=False)
    guess = "marks its fourth channel as alpha, which is dropped. To keep it, give --no-rgb."
    return replace(series, guess=guess)


def _with_its_set(described: Series, series: Any, file: Any) -> Series:
    """Add which planes were never written, and which lie in other files."""
    pages, leading = list(series), series.shape[: -series.keyframe.ndim]
    if any(page is None for page in pages):
        present = np.reshape([page is not None for page in pages], leading)
        described = replace(described, present=present)
    if not series.is_multifile:
        return described
    if series.kind == "mmstack" and "R" in series.axes:
        # Micro-Manager's files of one position each are read as one series.
        own = [at for at, page in enumerate(pages) if lies_in(page, file)]
        places = np.unravel_index(own, leading)[series.axes.index("R")]
        return replace(described, positions=frozenset((at,) for at in places.tolist()))
    names = dict.fromkeys(page.parent.filehandle.path for page in pages if page is not None)
    return replace(described, files=tuple(Path(name).resolve() for name in names))
