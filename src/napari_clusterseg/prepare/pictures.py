"""Describe whole images of any sizes for the multi-view solvers, and lay them out by cluster."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.numerics.filters import resized

_THUMBNAIL = 128  # pixels along the longer side
_SIDE = 64  # of the square that views are measured on
_LAYOUT_SIDE = 16
_N_LEVELS = 16
_N_CELLS, _N_ANGLES = 4, 8
_MOST_READ = 2**22  # pixels of a plane; a larger one is read with a stride
_RING = ((0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1))
_FLAT = 0.01  # of the range; smaller differences are not texture
_GAP = 2  # pixels between the pictures of a montage
_MONTAGE_SIDE = 8192  # pixels, about


def _within(picture: Floats, side: int) -> Floats:
    """Enlarged or reduced, so that its longer side has this length."""
    height, width = (max(1, round(n * side / max(picture.shape[1:]))) for n in picture.shape[1:])
    return resized(picture, height, width)


def thumbnail(image: Image) -> Floats:
    """A small (C, Y, X) picture in the image's units. Depth and time are projected."""
    stride = math.ceil(math.sqrt(math.prod(image.frame_shape[1:]) / _MOST_READ))
    pixels = image.data[..., ::stride, ::stride]
    if pixels.dtype.kind == "f":  # One slice's NaN would hide all the others.
        pixels = np.where(np.isfinite(pixels), pixels, -np.inf)
    picture = np.asarray(pixels.max(axis=(0, 2)), np.float32)
    finite = np.isfinite(picture)
    if not finite.any():
        raise ValueError(NO_USABLE_PIXEL)
    if not finite.all():
        picture = np.where(finite, picture, picture[finite].min())
    return _within(picture, _THUMBNAIL) if max(picture.shape[1:]) > _THUMBNAIL else picture


def on_one_scale(pictures: Sequence[np.ndarray], kinds: Sequence[object]) -> list[Floats]:
    """Bring pictures to 0..1. Those of one kind, such as 16-bit ones, share a scale."""
    ends: dict[object, list[Floats]] = {}
    for picture, kind in zip(pictures, kinds, strict=True):
        finite = picture[np.isfinite(picture)].astype(np.float64)
        ends.setdefault(kind, []).append(np.quantile(finite, [0.001, 0.999]))
    ranges = {kind: (np.min(found), np.ptp(found) or 1) for kind, found in ends.items()}
    return [
        np.nan_to_num((picture - low) / span).clip(0, 1).astype(np.float32)
        for picture, (low, span) in zip(pictures, map(ranges.__getitem__, kinds), strict=True)
    ]


def with_same_channels(pictures: Sequence[Floats]) -> list[Floats]:
    """Among colour pictures, grey becomes RGB. Any other channel that one lacks is black."""
    most = max(map(len, pictures))
    widened = (each.repeat(min(most, 3), axis=0) if len(each) == 1 else each for each in pictures)
    return [np.pad(each, [(0, most - len(each)), (0, 0), (0, 0)]) for each in widened]


def _intensity(square: Floats) -> Floats:
    """Each channel's quantiles."""
    levels = (np.arange(_N_LEVELS) + 0.5) / _N_LEVELS
    values = np.sort(square.reshape(len(square), -1))
    return np.sqrt(values[:, (levels * values.shape[1]).astype(int)]).ravel()


def _layout(square: Floats) -> Floats:
    """What lies where."""
    return resized(square, _LAYOUT_SIDE, _LAYOUT_SIDE).ravel()


def _shape(square: Floats) -> Floats:
    """The directions of the edges in each cell of a grid."""
    down, across = np.gradient(square.mean(axis=0))
    angles = np.rint(np.arctan2(down, across) * _N_ANGLES / np.pi).astype(int) % _N_ANGLES
    cell = np.arange(_SIDE) * _N_CELLS // _SIDE
    bins = (cell[:, None] * _N_CELLS + cell) * _N_ANGLES + angles
    sums = np.bincount(bins.ravel(), np.hypot(down, across).ravel(), _N_CELLS**2 * _N_ANGLES)
    return np.sqrt(sums / (sums.sum() or 1))


def _texture(square: Floats) -> Floats:
    """Local binary patterns at three radii: how many neighbours are brighter, in one arc or not."""
    grey, counts = square.mean(axis=0), []
    for radius in (1, 2, 4):
        middle = slice(radius, _SIDE - radius)
        around = [np.roll(grey, (radius * y, radius * x), (0, 1)) for y, x in _RING]
        brighter = (np.stack(around) > grey + _FLAT)[:, middle, middle]
        is_arc = (brighter != np.roll(brighter, 1, axis=0)).sum(axis=0) <= 2
        patterns = np.where(is_arc, brighter.sum(axis=0), len(_RING) + 1)
        counts.append(np.bincount(patterns.ravel(), minlength=len(_RING) + 2) / patterns.size)
    return np.sqrt(np.concatenate(counts))


VIEWS: dict[str, Callable[[Floats], Floats]] = {
    "intensity": _intensity,
    "layout": _layout,
    "shape": _shape,
    "texture": _texture,
}


def describe(picture: Floats, views: Sequence[str]) -> list[Floats]:
    """One vector a view for a (C, Y, X) picture in 0..1."""
    square = resized(picture, _SIDE, _SIDE).clip(0, 1)
    return [VIEWS[name](square) for name in views]


class Montage(NamedTuple):
    sheet: np.ndarray
    """8-bit grey or RGB."""
    borders: Integers
    """Labels of the sheet's shape: each picture's cluster, in a border around it."""
    middles: Floats
    """(n_pictures, 2): where each picture lies on the sheet."""


def _cells(labels: Integers) -> Integers:
    """(n, 2): each picture's row and column. Every cluster starts a row."""
    n_columns = math.ceil(math.sqrt(len(labels)))
    cells = np.empty((len(labels), 2), int)
    row = 0
    for label in np.unique(labels):
        rows, columns = np.divmod(np.arange(np.sum(labels == label)), n_columns)
        cells[labels == label] = np.transpose([row + rows, columns])
        row += rows[-1] + 1
    return cells


def montage(pictures: Sequence[Floats], labels: Integers) -> Montage:
    cells = _cells(labels)
    largest = max(max(picture.shape[1:]) for picture in pictures)
    side = max(8, min(max(largest, 32), _MONTAGE_SIDE // (cells.max() + 1)))
    pitch = side + 2 * _GAP
    shape = tuple((cells.max(axis=0) + 1) * pitch)
    require_memory(4 * math.prod(shape), "The montage", "Use the table instead.")
    is_grey = len(pictures[0]) == 1
    sheet = np.zeros((*shape, 1 if is_grey else 3), np.uint8)
    borders = np.zeros(shape, np.min_scalar_type(labels.max()))
    for picture, label, (top, left) in zip(pictures, labels, cells * pitch, strict=True):
        borders[top : top + pitch, left : left + pitch] = label
        borders[top + _GAP : top + pitch - _GAP, left + _GAP : left + pitch - _GAP] = 0
        shown = np.moveaxis(_within(picture[:3], side), 0, -1).clip(0, 1)
        height, width, n_channels = shown.shape
        y, x = top + (pitch - height) // 2, left + (pitch - width) // 2
        sheet[y : y + height, x : x + width, :n_channels] = np.rint(255 * shown)
    return Montage(sheet[..., 0] if is_grey else sheet, borders, (cells + 0.5) * pitch - 0.5)
