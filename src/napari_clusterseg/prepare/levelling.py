"""Levelling, our step for objects on a background: follow the ground and each object's brightness.

All that is wide is computed slice by slice on cells of a few pixels. The cells are anchored to the
frame and invalid ones are NaN, so a tile gets what the whole image does.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.image import Block, Shape, Spacing
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.numerics import filters
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import gaussian_blur, local_mean
from napari_clusterseg.prepare.intensity import IntensityScale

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
    blank_shares = 0.003, 0.5  # the least and the most of the area that padding covers
    at_the_edge = 0.9  # of the blank pixels
    wide = 0.3  # the radius of what padding leaves, over the shorter side
    surround_reach, most_reach = 1 / 16, 48  # of the shorter side, and in pixels
    flat_surround = 0.15  # its interquartile range, over the step up to the field
    least_field = 0.5  # how far a lit field reaches in every direction, of the way to the border
    spanning, oblong = (
        0.8,
        0.85,
    )  # of the frame's side; of its box's diagonal, where a disc has 0.71
    least_edge = 0.15  # of the frame's outline
    dark_within = 0.25, 0.12  # the shares of its middle and its rim that may be as dark as outside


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


class Padding(NamedTuple):
    """Blank margins, as stitching, rotation or a round field of view leave them."""

    colour: Literal["black", "white"]
    level: float | None = None
    """Denoised pixels below this are blank. Without it, those at the range's very end are."""
    reach: Annotated[int, Field(ge=1, le=_Tuned.most_reach)] = 1
    """Margins are made of blank squares that reach this far; anything smaller is an object."""

    @classmethod
    def around(cls, values: Floats, places: Floats, centers: Floats, side: int) -> Self | None:
        """The flat, dark surround of a lit field, if these samples show one on all sides.

        `places` is (3, n) in -1..1, and `side` is the frame's shorter one.
        """
        low, high = centers.mean(axis=1)
        brightness, distance = values.mean(axis=0), np.hypot(places[1], places[2])
        dark = brightness < (low + high) / 2
        if dark.all() or dark[distance >= np.quantile(distance, 0.97)].mean() < 0.9:
            return None
        # How far out each sample lies, where the convex hull of the lit ones is at 1.
        angles = np.linspace(0, 2 * np.pi, 16, endpoint=False)
        along = np.transpose([np.sin(angles), np.cos(angles)]) @ places[1:]
        hull = along[:, ~dark].max(axis=1, keepdims=True)
        if hull.min() < _Tuned.least_field:
            return None
        outward = (along / hull).max(axis=0)
        inside, outside = outward < 0.95, brightness[outward > 1]
        parts = dark[inside & (outward < 0.75)], dark[inside & (outward >= 0.75)]
        shares = [part.mean() if part.size else 1 for part in parts]
        if outside.size == 0 or np.greater(shares, _Tuned.dark_within).any():
            return None
        reach = min(round(_Tuned.surround_reach * side), _Tuned.most_reach)
        is_flat = np.ptp(np.quantile(outside, [0.25, 0.75])) < _Tuned.flat_surround * (high - low)
        return cls("black", float(low + high) / 2, reach) if is_flat else None

    @property
    def halo(self) -> Shape:
        return 0, 2 * self.reach + self._rim, 2 * self.reach + self._rim

    @property
    def _rim(self) -> int:
        """What resampling, or a well's wall, leaves between the margin and the field."""
        return 1 + self.reach // 3

    def _blank(self, raw: Floats, scale: IntensityScale) -> Booleans:
        blank = np.ones(raw.shape[1:], bool)
        for plane, end in zip(raw, scale.limits[self.colour == "white"], strict=True):
            if blank.any():
                blank &= plane == end
        return blank

    def frames(self, images: Sequence[Floats], scale: IntensityScale) -> bool:
        """Whether it lies along the edges, around one wide field and not around many objects."""
        blanks = [self._blank(raw, scale) for raw in images]
        n_blank, size = sum(map(np.count_nonzero, blanks)), sum(blank.size for blank in blanks)
        if not _Tuned.blank_shares[0] < n_blank / size < _Tuned.blank_shares[1]:
            return False
        # Clipped noise leaves blank pixels in the field too, but seldom a square of them.
        squares = (
            rows[..., 1:] & rows[..., :-1] for rows in (b[:, 1:] & b[:, :-1] for b in blanks)
        )
        blanks = [each for each in squares if each.size]
        if not (n_blank := sum(map(np.count_nonzero, blanks))):
            return False
        edge = np.concatenate([b.take([0, -1], axis) for b in blanks for axis in (1, 2)], None)
        if edge.mean() <= n_blank / size / 2:  # It is no commoner there than anywhere.
            return False
        length = sum(np.count_nonzero(np.diff(b, axis=axis)) for b in blanks for axis in (1, 2))
        side = max(min(blank.shape[1:]) for blank in blanks)
        return bool(
            2 * (size - n_blank) > _Tuned.wide * side * length
            and sum(map(_count_from_edges, blanks)) > _Tuned.at_the_edge * n_blank
        )

    def leaves_a_field(self, fields: Sequence[Block], places: Floats) -> bool:
        """Whether it is neither a saturated object at the edge, nor what lies around a large one.

        `places` is (3, n) in -1..1: samples of the `fields` that it leaves.
        """
        edges = [np.asarray(f.mask).take([0, -1], axis).ravel() for f in fields for axis in (1, 2)]
        _, y, x = places
        height, width, diagonal = np.ptp([y, x, y + x], axis=1)
        is_oblong = self.level is None and diagonal > _Tuned.oblong * (height + width)
        is_field = is_oblong or max(height, width) > 2 * _Tuned.spanning
        return bool(is_field and np.mean(~np.concatenate(edges)) > _Tuned.least_edge)

    def field(
        self, block: Block, raw: Floats, denoised: Floats, scale: IntensityScale, rim: int = 0
    ) -> Block:
        """The block, masked to what lies within the margins and at least `rim` pixels from them."""
        blank = self._blank(raw, scale) if self.level is None else denoised.mean(0) < self.level
        overhang = 0 if self.level is None else self.reach  # A well leaves thin wedges outside it.
        squares = extreme(np.logical_and, blank[None], self.reach, overhang)
        inside = ~extreme(np.logical_or, squares, self.reach + max(self._rim, rim), -overhang)[0]
        return replace(block, mask=inside if block.valid is None else inside & block.valid)


def _count_from_edges(blank: Booleans) -> int:
    """The pixels that an unbroken run along a row or column joins to an edge."""
    reached = np.zeros_like(blank)
    for lines, marks in (blank, reached), (blank.swapaxes(1, 2), reached.swapaxes(1, 2)):
        for ahead in slice(None), slice(None, None, -1):
            starts = lines[..., ahead][..., 0]
            marks[..., ahead][starts] |= np.logical_and.accumulate(lines[..., ahead][starts], 1)
    return int(np.count_nonzero(reached))
