"""Margins, which are no part of the specimen: blank padding, and the dark surround of a well."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.image import Block, Shape
from napari_clusterseg.prepare.denoising import noise_level
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.levelling import MAX_RADIUS, extreme
from napari_clusterseg.prepare.pixel_samples import sample_places

LEAST_ROUND_FIELD = 2 * MAX_RADIUS  # pixels; a smaller frame that a disc fills shows one object


class _Tuned:
    """Chosen on nuclei with borders, and on wells of worms."""

    blank_shares = 0.003, 0.9  # the least and the most of the area that padding covers
    at_the_edge = 0.9  # of the blank pixels
    wide = 0.3  # the radius of what padding leaves, over the shorter side
    spanning = 0.8  # of the frame's side
    oblong = 0.85  # of its box's diagonal, where a disc has 0.71
    least_edge = 0.15  # of the frame's outline
    # The surround of a well.
    surround_reach, most_reach = 1 / 16, 48  # of the shorter side, and in pixels
    flat_surround = 0.15  # its interquartile range, over the step up to the field
    least_field = 0.5  # how far a lit field reaches in every direction, of the way to the border
    dark_within = 0.25, 0.12  # the shares of its middle and its rim that may be as dark as outside


class Padding(NamedTuple):
    """Blank margins, as stitching, rotation or a round field of view leave them."""

    colour: Literal["black", "white", "plain"]
    level: float | None = None
    """Denoised pixels below this are blank. Without it, those of exactly that colour are."""
    reach: Annotated[int, Field(ge=1, le=_Tuned.most_reach)] = 1
    """Margins are made of blank squares that reach this far; anything smaller is an object."""
    fill: tuple[float, ...] = ()
    """The scaled values of a plain colour. Black and white are the ends of the range."""

    @classmethod
    def blank(cls, images: Sequence[Floats], scale: IntensityScale) -> list[Self]:
        """The margins of one exact colour that these raw (C, Z, Y, X) images have."""
        edges = np.hstack([_outline(each) for each in images])
        totals = edges.sum(axis=0)
        _, firsts, counts = np.unique(totals, return_index=True, return_counts=True)
        fill, tried = edges[:, firsts[counts.argmax()]], [cls("black"), cls("white")]
        is_common = counts.max() > _Tuned.least_edge * len(totals)
        if is_common and not any(np.array_equal(fill, end) for end in scale.limits):
            plain = cls("plain", fill=tuple(fill.tolist()))
            # In a picture without noise, it is one flat colour among others.
            if noise_level(images, [~plain._blank(each, scale) for each in images]):
                tried.append(plain)
        return [each for each in tried if each._frames(images, scale)]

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
        for plane, value in zip(
            raw, self.fill or scale.limits[self.colour == "white"], strict=True
        ):
            if blank.any():
                blank &= plane == value
        return blank

    def _frames(self, images: Sequence[Floats], scale: IntensityScale) -> bool:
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
        edge = np.concatenate([_outline(blank) for blank in blanks])
        if edge.mean() <= n_blank / size / 2:  # It is no commoner there than anywhere.
            return False
        if n_blank > size / 2 and edge.mean() > 1 - _Tuned.least_edge:  # It is an object's ground.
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
        edges = np.concatenate([_outline(np.asarray(field.mask)) for field in fields])
        _, y, x = places
        height, width, diagonal = np.ptp([y, x, y + x], axis=1)
        is_oblong = self.level is None and diagonal > _Tuned.oblong * (height + width)
        is_large = min((fields[0].frame_shape or fields[0].shape)[1:]) >= LEAST_ROUND_FIELD
        is_field = is_oblong or (is_large and max(height, width) > 2 * _Tuned.spanning)
        return bool(is_field and np.mean(~edges) > _Tuned.least_edge)

    def field(
        self, block: Block, raw: Floats, denoised: Floats, scale: IntensityScale, rim: int = 0
    ) -> Block:
        """The block, masked to what lies within the margins and at least `rim` pixels from them."""
        blank = self._blank(raw, scale) if self.level is None else denoised.mean(0) < self.level
        overhang = 0 if self.level is None else self.reach  # A well leaves thin wedges outside it.
        squares = extreme(np.logical_and, blank[None], self.reach, overhang)
        inside = ~extreme(np.logical_or, squares, self.reach + max(self._rim, rim), -overhang)[0]
        return replace(block, mask=inside if block.valid is None else inside & block.valid)


class BlankMargins(NamedTuple):
    """Padding of one exact colour, with the scale on which it has that colour."""

    padding: Padding
    scale: IntensityScale

    @classmethod
    def find(
        cls, blocks: Sequence[Block], raws: list[Floats], scale: IntensityScale
    ) -> Self | None:
        """`raws` are the blocks on that scale."""
        for padding in Padding.blank(raws, scale):
            fields = list(map(cls(padding, scale).field, blocks))
            # Without noise, what lies on a blank ground was drawn.
            is_photographed = noise_level(raws, [field.valid for field in fields]) > 0
            if is_photographed and padding.leaves_a_field(fields, sample_places(raws, fields)[1]):
                return cls(padding, scale)
        return None

    def field(self, block: Block) -> Block:
        """The block, masked to what lies within them."""
        raw = self.scale.apply(block)
        return self.padding.field(block, raw, raw, self.scale)


def _outline(planes: np.ndarray) -> np.ndarray:
    """(..., n): the first and last rows and columns of (..., Z, Y, X) planes."""
    sides = [planes.take([0, -1], axis).reshape(*planes.shape[:-3], -1) for axis in (-2, -1)]
    return np.concatenate(sides, axis=-1)


def _count_from_edges(blank: Booleans) -> int:
    """The pixels that an unbroken run along a row or column joins to an edge."""
    reached = np.zeros_like(blank)
    for lines, marks in (blank, reached), (blank.swapaxes(1, 2), reached.swapaxes(1, 2)):
        for ahead in slice(None), slice(None, None, -1):
            starts = lines[..., ahead][..., 0]
            marks[..., ahead][starts] |= np.logical_and.accumulate(lines[..., ahead][starts], 1)
    return int(np.count_nonzero(reached))
