"""Grey or RGB that rises with brightness, from a TIFF's ink, palette indices or chroma."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PHOTOMETRIC

from napari_clusterseg.io.formats.palette import palette_labels
from napari_clusterseg.io.orientation import as_stored
from napari_clusterseg.io.stored import ArrayOnDisk, Series

_DECODED_AS_RGB = (COMPRESSION.JPEG, COMPRESSION.OJPEG, COMPRESSION.APERIO_JP2000_YCBC)
_SIGNED = {"cf": 0, "c0": -(2**15), "c1": 1}
"""ImageJ has no signed type. It stores such values shifted, with this straight line back."""


def as_light(described: Series, path: Path, file: Any, series: Any, as_labels: bool) -> Series:
    page, pixels, axes = series.keyframe, described.pixels, described.axes
    kind, bits = page.photometric, page.bitspersample

    def converted(convert: Any, shape: tuple[int, ...], dtype: Any, **changes: Any) -> Series:
        whole = ArrayOnDisk(shape, np.dtype(dtype), partial(_read_whole, convert, pixels))
        return replace(described, pixels=whole, levels=(), **changes)

    def mapped(convert: Any, dtype: Any) -> Series:
        whole, *levels = (
            replace(each, dtype=np.dtype(dtype), read=partial(_read_part, convert, each))
            for each in (pixels, *described.levels)
        )
        return replace(described, pixels=whole, levels=tuple(levels))

    if pixels.dtype == np.uint16 and _SIGNED.items() <= (file.imagej_metadata or {}).items():
        return mapped(_signed, np.int16)
    if kind == PHOTOMETRIC.PALETTE and not _is_tint(file, page):
        palette = page.colormap.T
        if not as_labels:
            convert = partial(np.take, palette, axis=0)
            return converted(convert, (*pixels.shape, 3), palette.dtype, axes=axes + "S", rgb=True)
        if palette[0].any():
            rgba = np.insert(palette // (256 if palette.max() > 255 else 1), 3, 255, axis=1)
            return converted(partial(palette_labels, palette=rgba), pixels.shape, np.int64)
    if kind == PHOTOMETRIC.MINISWHITE and _stores_ink(file, page, as_labels):
        if described.has_alpha:
            convert = partial(_inverted_but_alpha, axes.index("S"), bits)
            return converted(convert, pixels.shape, pixels.dtype)
        if (nodata := described.nodata) is not None:
            nodata = _inverted(np.array(nodata, pixels.dtype), bits).item()
        return replace(mapped(partial(_inverted, bits=bits), pixels.dtype), nodata=nodata)
    has_four_inks = page.samplesperpixel - len(page.extrasamples) == 4
    if kind == PHOTOMETRIC.SEPARATED and has_four_inks and page.tags.valueof("InkSet", 1) == 1:
        at = axes.index("S")
        shape = tuple(size - (axis == at) for axis, size in enumerate(pixels.shape))
        return converted(partial(_from_cmyk, at, bits), shape, pixels.dtype, rgb=True)
    if kind == PHOTOMETRIC.CIELAB and page.samplesperpixel == 3:
        convert = partial(_from_lab, axes.index("S"), bits)
        return converted(convert, pixels.shape, pixels.dtype, rgb=True)
    if kind == PHOTOMETRIC.YCBCR and page.compression not in _DECODED_AS_RGB and "S" in axes:
        shape = (*(size for size, a in zip(pixels.shape, axes, strict=True) if a != "S"), 3)
        pages = [each.index for each in series]
        read = partial(_read_by_libtiff, path, pages, shape, described.orientation)
        pixels, axes = ArrayOnDisk(shape, np.dtype(np.uint8), read), axes.replace("S", "") + "S"
        return replace(described, pixels=pixels, axes=axes, rgb=True, has_alpha=False, levels=())
    return described


def _is_tint(file: Any, page: Any) -> bool:
    """Whether a palette only shows a channel's intensities, as those of microscopes do."""
    is_ramp = (np.diff(page.colormap.astype(int)) >= 0).all()
    return file.is_imagej or file.is_ome or file.is_lsm or is_ramp


def _stores_ink(file: Any, page: Any, as_labels: bool) -> bool:
    """ImageJ writes WhiteIsZero for an inverting lookup table, and tifffile for any booleans."""
    is_tifffile = page.is_shaped or page.software.startswith("tifffile")
    if file.is_imagej or (is_tifffile and (as_labels or page.bitspersample == 1)):
        return False
    return not as_labels or page.bitspersample <= 8


def _read_whole(convert: Any, pixels: ArrayOnDisk, index: Any) -> np.ndarray:
    return convert(pixels[...])[index]


def _read_part(convert: Any, pixels: ArrayOnDisk, index: Any) -> np.ndarray:
    return convert(pixels[index])


def _signed(values: np.ndarray) -> np.ndarray:
    return (values ^ np.uint16(2**15)).view(np.int16)


def _inverted(values: np.ndarray, bits: int) -> np.ndarray:
    if values.dtype.kind in "bi":
        return ~values
    return (1 if values.dtype.kind == "f" else 2**bits - 1) - values


def _inverted_but_alpha(axis: int, bits: int, samples: np.ndarray) -> np.ndarray:
    ink, alpha = np.split(samples, [-1], axis)
    return np.concatenate([_inverted(ink, bits), alpha], axis)


def _from_cmyk(axis: int, bits: int, samples: np.ndarray) -> np.ndarray:
    inks, black, others = np.split(samples, [3, 4], axis)
    is_float = samples.dtype.kind == "f"
    rgb = _inverted(inks, bits) * (1 - black.astype(np.float32) / (1 if is_float else 2**bits - 1))
    return np.concatenate([(rgb if is_float else np.rint(rgb)).astype(samples.dtype), others], axis)


def _from_lab(axis: int, bits: int, samples: np.ndarray) -> np.ndarray:
    from skimage.color import lab2rgb

    lightness, chroma = np.split(samples, [1], axis)
    chroma = chroma.astype(f"i{bits // 8}") / 2 ** (bits - 8)  # It is signed.
    lab = np.concatenate([lightness * (100 / (2**bits - 1)), chroma], axis)
    with warnings.catch_warnings(action="ignore"):  # about colours that RGB lacks
        return np.rint(lab2rgb(lab, channel_axis=axis) * (2**bits - 1)).astype(samples.dtype)


def _read_by_libtiff(
    path: Path, pages: list[int], shape: tuple[int, ...], orientation: int, index: Any
) -> np.ndarray:
    """tifffile leaves YCbCr as stored, and cannot undo its subsampling."""
    import imagecodecs

    content = path.read_bytes()
    rgba = np.stack([imagecodecs.tiff_decode(content, index=page, asrgb=True) for page in pages])
    # libtiff mirrors as the orientation says, but never exchanges rows and columns.
    return as_stored(rgba[..., :3], "QYXS", (orientation - 1) % 4 + 1).reshape(shape)[index]
