"""Levelling, our step for objects on a background: follow the ground and each object's brightness.

All that is wide is computed slice by slice on cells of a few pixels. The cells are anchored to the
frame and invalid ones are NaN, so a tile gets what the whole image does.
"""

import math
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.image import Block, Shape, Spacing
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.numerics import filters
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import gaussian_blur, local_mean

MAX_RADIUS = 64


class _Tuned:
    """Chosen on the nuclei of docs/accuracy.md. Reaches and blurs are in object radii."""

    opening, background_blur = 1.7, 1.3
    object_blur, peak_reach, peak_blur = 0.35, 0.7, 0.5
    overhang = 0.5  # of the opening's reach, beyond the border
    dimmest = 0.8  # of the usual contrast; a lower outline would find things in the background
    parting = 0.33  # raises the outline between close objects
    black = 0.2  # keeps the optical density of the darkest, noisiest pixels finite
    saturation = 0.5  # of the way from the outline to the nearer class; there both are flat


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
            np.log(np.maximum(mixed, 0) + np.float32(_Tuned.black), out=mixed)
        return np.negative(mixed, out=mixed) if self.dark else mixed


def to_cells(planes: Floats, block: Block, side: int) -> Floats:
    """The means of a (1, Z, Y, X) image's valid pixels in squares of `side`."""
    if side == 1:
        return planes if block.valid is None else np.where(block.valid, planes, np.float32(np.nan))
    _, top, left = (at % side for at in block.origin)
    depth, height, width = block.shape
    shape = 1, depth, -(-(top + height) // side), -(-(left + width) // side)

    def sums(values: np.ndarray) -> Floats:
        out, line = np.empty(shape, np.float32), np.empty(shape[3] * side, np.float32)
        _sum_cells(np.require(values[0], np.float32, ["C", "W"]), side, top, left, line, out[0])
        return out

    if block.valid is None:
        return sums(planes) / np.float32(side**2)
    with np.errstate(invalid="ignore"):
        return sums(planes * block.valid) / sums(block.valid[None])


@kernel
def _sum_cells(sheets: Floats, side: int, top: int, left: int, line: Floats, out: Floats) -> None:
    """Beyond the border, the border's pixel counts."""
    _, height, width = sheets.shape
    inner = line[left:]
    for z in range(len(out)):
        for y in range(out.shape[1]):
            for x in range(width):
                inner[x] = 0
            for row in range(y * side - top, (y + 1) * side - top):
                values = sheets[z, min(max(row, 0), height - 1)]
                for x in range(width):
                    inner[x] += values[x]
            for x in range(left):
                line[x] = inner[0]
            for x in range(width, len(inner)):
                inner[x] = inner[width - 1]
            totals = out[z, y]
            for x in range(len(totals)):
                totals[x] = line[x * side]
            for column in range(1, side):
                for x in range(len(totals)):
                    totals[x] += line[x * side + column]


def blurred(cells: Floats, width: float, *, box: bool = False) -> Floats:
    """Smoothed over the valid cells alone, which also carries them a little into the others."""
    known = ~np.isnan(cells)
    both = np.concatenate([np.where(known, cells, 0), known], dtype=np.float32)
    reach = math.ceil(width)
    both = local_mean(both, (0, reach, reach)) if box else gaussian_blur(both, (0, width, width))
    with np.errstate(invalid="ignore"):
        return both[:1] / both[1:]


def extreme(pick: np.ufunc, cells: np.ndarray, reach: int, margin: int = 0) -> np.ndarray:
    """The least or greatest cell in a square, by doubling the run that each entry covers.

    The result is wider than the cells by `margin` on every side.
    """
    for _ in "yx":
        rows = np.arange(-reach - margin, cells.shape[2] + reach + margin)
        cells, covered = cells.take(rows, axis=2, mode="clip"), 1
        while step := min(covered, 2 * reach + 1 - covered):
            cells, covered = pick(cells[:, :, step:], cells[:, :, :-step]), covered + step
        cells = cells.swapaxes(2, 3)
    return np.ascontiguousarray(cells)


def opened(cells: Floats, radius: float, overhang: float = 0) -> Floats:
    """What is left when all objects of about `radius` cells are shaved off.

    Squares that `overhang` the border, by that share of their reach, follow slopes up to it.
    """
    reach = round(_Tuned.opening * radius)
    margin = round(overhang * reach)
    return extreme(np.fmax, extreme(np.fmin, cells, reach, margin), reach, -margin)


def background_under(opening: Floats, radius: float) -> Floats:
    return blurred(opening, _Tuned.background_blur * radius, box=True)


class Levelling(Parameters):
    """Brings the background to one level, and objects of any brightness to another."""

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
    """In pixels. Only large objects need any: the solver's votes reach a pixel or two."""

    @property
    def description(self) -> str:
        if self.signal.density:
            return "nuclei in stained tissue"
        kind, ground = "dark" if self.signal.dark else "bright", "uneven" if self.shaded else "even"
        return f"{kind} objects on an {ground} background"

    def reach(self, spacing: Spacing) -> Shape:
        radii = 3 * _Tuned.object_blur + _Tuned.peak_reach + _Tuned.peak_blur
        radii += (2 * _Tuned.opening + _Tuned.background_blur) * self.shaded
        wide = math.ceil(radii * self.radius) + 7 * self.side  # Each step rounds to whole cells.
        z, y, x = filters.gaussian_reach(self._sigma(spacing))
        return z, y + wide, x + wide

    def _sigma(self, spacing: Spacing) -> list[float]:
        return (self.smoothing / filters.relative_steps(spacing)).tolist()

    def apply(self, planes: Floats, block: Block) -> Floats:
        """(1, Z, Y, X) from -1 (darker) to 1 (brighter), with the objects' outlines at 0."""
        margins = self.signal.of(planes)
        cells, radius = to_cells(margins, block, self.side), self.radius / self.side
        ground: Floats | float = self.base
        if self.shaded:
            ground = background_under(opened(cells, radius, _Tuned.overhang), radius) + self.base
        around = blurred((cells - ground) / self.contrast, _Tuned.object_blur * radius)
        peaks = extreme(np.fmax, around, round(_Tuned.peak_reach * radius))
        peaks = np.maximum(blurred(peaks, _Tuned.peak_blur * radius, box=True), _Tuned.dimmest)
        crowding = np.maximum(around, 0) - self.level
        levels = self.level * peaks**self.adaptation + _Tuned.parting * crowding
        _, y, x = (at % self.side for at in block.origin)
        surface = np.nan_to_num(ground + levels * self.contrast)
        margins -= filters.resampled(surface, (1, self.side, self.side), (0, y, x), block.shape)
        room = (1 - _Tuned.parting) * max(min(self.level, 1 - self.level), 0.05) * self.contrast
        margins *= (-1 if self.signal.dark else 1) / (_Tuned.saturation * room)
        if block.valid is not None:
            margins *= block.valid
        if self.smoothing:
            margins = gaussian_blur(margins, self._sigma(block.spacing))
        return np.clip(margins, -1, 1, out=margins)
