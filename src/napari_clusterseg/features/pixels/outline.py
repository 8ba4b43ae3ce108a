"""Outline objects at a level that follows the background and each object's own brightness.

All that is wide is computed slice by slice on cells of a few pixels. The cells are anchored to the
frame and invalid ones are NaN, so a tile gets what the whole image does.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block, Shape, Spacing
from napari_clusterseg.declared import Declared
from napari_clusterseg.features.reduction import box_sums
from napari_clusterseg.filters.linear import gaussian_blur, gaussian_reach, local_mean
from napari_clusterseg.filters.window import relative_steps

MAX_RADIUS = 64

# Lengths in object radii.
_OPENING = 1.7
_BACKGROUND_BLUR = 1.3
_OBJECT_BLUR = 0.35
_PEAK_REACH = 0.7
_PEAK_BLUR = 0.5

_OVERHANG = 0.5
_DIMMEST = 0.8  # of the usual contrast; a lower outline would find things in the background
_PARTING = 0.33  # raises the outline between close objects
_BLACK = 0.2  # keeps the optical density of the darkest, noisiest pixels finite


class Signal(NamedTuple):
    """One number a pixel, high on objects."""

    mix: tuple[float, ...]
    dark: bool
    density: bool = False
    """Optical density, which grows in proportion to a stain."""

    def of(self, planes: Floats) -> Floats:
        """(1, Z, Y, X)."""
        mixed = planes[:1] * np.float32(self.mix[0])
        for plane, weight in zip(planes[1:], self.mix[1:], strict=True):
            mixed += plane * np.float32(weight)
        if self.density:
            np.log(np.maximum(mixed, 0) + np.float32(_BLACK), out=mixed)
        return np.negative(mixed, out=mixed) if self.dark else mixed


def to_cells(planes: Floats, block: Block, side: int) -> Floats:
    """The means of the valid pixels in squares of `side`."""
    ends = zip(block.origin[1:], block.shape[1:], strict=True)
    margins = [(0, 0), (0, 0), *((at % side, -(at + size) % side) for at, size in ends)]

    def sums(values: np.ndarray) -> Floats:
        whole = np.pad(values, margins, "edge") if np.any(margins) else values
        return box_sums(whole, (1, side, side)).astype(np.float32)

    if block.valid is None:
        return sums(planes) / np.float32(side**2)
    with np.errstate(invalid="ignore"):
        return sums(planes * block.valid) / sums(block.valid[None])


def _to_pixels(cells: Floats, block: Block, side: int) -> Floats:
    for axis in (3, 2):
        at, size = block.origin[axis - 1], block.shape[axis - 1]
        cell, twice = np.divmod(2 * (at % side + np.arange(size)) + 1 - side, 2 * side)
        share = (twice / (2 * side)).astype(np.float32).reshape(-1, *[1] * (3 - axis))
        before, cells = (cells.take(each, axis, mode="clip") for each in (cell, cell + 1))
        cells -= before
        cells *= share
        cells += before
    return cells


def blurred(cells: Floats, width: float, *, box: bool = False) -> Floats:
    """Smoothed over the valid cells alone, which also carries them a little into the others."""
    known = ~np.isnan(cells)
    both = np.concatenate([np.where(known, cells, 0), known], dtype=np.float32)
    reach = math.ceil(width)
    both = local_mean(both, (0, reach, reach)) if box else gaussian_blur(both, (0, width, width))
    with np.errstate(invalid="ignore"):
        return both[:1] / both[1:]


def _extreme(pick: np.ufunc, cells: Floats, reach: int, margin: int = 0) -> Floats:
    """The least or greatest cell in a square, by doubling the run that each entry covers.

    The result is wider than the cells by `margin` on every side.
    """
    cells = np.pad(cells, [(0, 0), (0, 0), *[(reach + margin,) * 2] * 2], "edge")
    for _ in "yx":
        covered = 1
        while step := min(covered, 2 * reach + 1 - covered):
            cells, covered = pick(cells[..., step:], cells[..., :-step]), covered + step
        cells = cells.swapaxes(2, 3)
    return cells


def opened(cells: Floats, radius: float, overhang: float = 0) -> Floats:
    """What is left when all objects of about `radius` cells are shaved off.

    Squares that `overhang` the border, by that share of their reach, follow slopes up to it.
    """
    reach = round(_OPENING * radius)
    margin = round(overhang * reach)
    return _extreme(np.fmax, _extreme(np.fmin, cells, reach, margin), reach, -margin)


def background_under(opening: Floats, radius: float) -> Floats:
    return blurred(opening, _BACKGROUND_BLUR * radius, box=True)


class Outline(Declared):
    signal: Signal
    radius: float = Field(ge=1, le=MAX_RADIUS)
    """The objects' usual radius in pixels."""
    side: int = Field(ge=1, le=MAX_RADIUS)
    """Of a cell."""
    shaded: bool
    """Whether the background is followed."""
    base: float
    """The background's usual signal, above what is followed."""
    contrast: Annotated[float, Field(gt=1e-9)]
    """The objects' usual signal above the background."""
    level: float = Field(ge=0, le=1)
    """The share of the contrast at which such an object is outlined."""
    adaptation: float = Field(ge=0, le=1)
    smoothing: float = Field(ge=0, le=MAX_RADIUS)
    """In pixels."""

    @property
    def description(self) -> str:
        if self.signal.density:
            return "nuclei in stained tissue"
        kind, ground = "dark" if self.signal.dark else "bright", "uneven" if self.shaded else "even"
        return f"{kind} objects on an {ground} background"

    def reach(self, spacing: Spacing) -> Shape:
        radii = 3 * _OBJECT_BLUR + _PEAK_REACH + _PEAK_BLUR
        radii += (2 * _OPENING + _BACKGROUND_BLUR) * self.shaded
        wide = math.ceil(radii * self.radius) + 7 * self.side  # Each step rounds to whole cells.
        z, y, x = gaussian_reach(self._sigma(spacing))
        return z, y + wide, x + wide

    def _sigma(self, spacing: Spacing) -> list[float]:
        return (self.smoothing / relative_steps(spacing)).tolist()

    def margins(self, planes: Floats, block: Block) -> Floats:
        """(1, Z, Y, X): how far each pixel is above the outline's level, in units of contrast."""
        margins = self.signal.of(planes)
        cells, radius = to_cells(margins, block, self.side), self.radius / self.side
        ground: Floats | float = self.base
        if self.shaded:
            ground = background_under(opened(cells, radius, _OVERHANG), radius) + self.base
        around = blurred((cells - ground) / self.contrast, _OBJECT_BLUR * radius)
        peaks = _extreme(np.fmax, around, round(_PEAK_REACH * radius))
        peaks = np.maximum(blurred(peaks, _PEAK_BLUR * radius, box=True), _DIMMEST)
        levels = self.level * peaks**self.adaptation + _PARTING * (
            np.maximum(around, 0) - self.level
        )
        margins -= _to_pixels(np.nan_to_num(ground + levels * self.contrast), block, self.side)
        margins /= self.contrast
        if block.valid is not None:
            margins *= block.valid
        return gaussian_blur(margins, self._sigma(block.spacing))
