"""Find objects of a named kind with the network: decide once how to look, then look anywhere.

This is not clustering, and none of the published methods uses it. The network was trained on
generated pictures alone.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, Self, TypeAlias

import numpy as np
import scipy
from pydantic import Field

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Shape, Spacing
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.progress import Progress, silent, within_several
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.numerics.components import holes
from napari_clusterseg.numerics.filters import gaussian_blur, local_mean, resized
from napari_clusterseg.numerics.median import ADAPTIVE_REACH
from napari_clusterseg.objects.brightness import Brightness
from napari_clusterseg.objects.crossings import joined_across
from napari_clusterseg.objects.instances import Rules, label_objects
from napari_clusterseg.objects.network import GRID, REACH, Kind, Subject, finder_maps
from napari_clusterseg.objects.sizing import PlaneSample, Sizer
from napari_clusterseg.prepare.denoising import noise_level

Polarity: TypeAlias = Literal["bright", "dark"]

_SIDES = [(0, 1, 2), (1, 0, 2), (2, 0, 1)]  # from above, then from the two sides
_SAMPLE_PLANES = 8
_SPOT_DEPTH, _MOST_SLICES_BLURRED = 3, 0.7  # deviations along Z, in pixels and in slices
_MOST_ZOOM = 3
_FURTHER = 0.6  # the second look's zoom, beside the first's
_CLEAR = 0.72  # a confidence that the blocks of a JPEG seldom reach
_BEARABLE_NOISE = 0.12
_DOUBT_IN_NOISE = 0.12  # the confidence that true objects lose in that much noise
_NEGLIGIBLE_STEP = 0.002  # of the range
_TINY, _TINY_CONFIDENCE = 5, 0.55  # An object of so few pixels is all edge, and never certain.
_WORMLIKE = 5  # Bacteria are less elongated. They seldom cross, and line up by chance.
_LEAST_SLICES = 8  # Fewer show nothing from the side.
_LEAST_SLICES_AN_OBJECT = 2.5


class _Tuned(NamedTuple):
    """Chosen on the tuning images of tests/benchmarks/accuracy_find_objects.py."""

    narrowest: float
    """Objects are enlarged until they are this many pixels wide."""
    widest: float
    """Or reduced to this."""
    rules: Rules
    twice_from: float = math.inf
    """From this width on, a look from further away is averaged in: faint things show from afar.
    Below it, that would cost more time than it is worth."""
    is_compact: bool = False
    """Whether an object of a volume looks from the side as it does from above."""
    stacked: Rules | None = None
    """For a volume of objects that are brightest within. Two above each other show no contact from
    above, only a dimmer slice between them, and slices through their caps are uncertain."""


_TUNED: dict[str, _Tuned] = {
    "nuclei": _Tuned(
        9,
        28,
        Rules(0.5, 0.46, 0.8, 0.78, 0.25),
        twice_from=28,
        is_compact=True,
        stacked=Rules(0.61, 0.42, 2, 0.66, 0.35),
    ),
    "cells": _Tuned(14, 30, Rules(0.36, 0.46, 0.5, 0.66, 0.6), twice_from=24, is_compact=True),
    "rods": _Tuned(11, 13, Rules(0.4, 0.66, 0.55, 0.77, 0.58)),
    "spots": _Tuned(
        4,
        6,
        Rules(0.35, 0.35, 0.5, 0.5, 0.3),
        is_compact=True,
        stacked=Rules(0.55, 0.5, 1.5, 0.78, 0.7),
    ),
    "lines": _Tuned(3, 8, Rules(0.65, math.inf, 0, 0.62, 1.8), twice_from=0),
}
_STAINED = _TUNED["nuclei"]._replace(
    widest=22, rules=Rules(0.53, 0.46, 0.7, 0.68, 0.3), twice_from=0
)


class Detector(Parameters):
    """All that is decided once for an image, a time-lapse or a plate, as plain numbers.

    Every block that it is applied to is treated alike, so frames and tiles agree.
    """

    kind: Kind
    size: float = Field(gt=0)
    """The objects' usual width in the spacing's units: that of the widest disc inside one."""
    polarity: Polarity
    elongation: float = Field(1, ge=1)
    """How many times longer than wide rods usually are."""
    brightness: Brightness
    noise: float = Field(0, ge=0)
    """Its deviation, as a share of the range of brightness."""
    seems_empty: bool = False
    """Whether the scout looked and saw nothing. Only clear objects then count."""

    @classmethod
    def fit(
        cls,
        blocks: Sequence[Block],
        kind: Kind,
        *,
        size: float | None = None,
        polarity: Polarity | Literal["auto"] = "auto",
    ) -> Self:
        """Find what is not given from sample blocks, which have valid pixels and one spacing.

        They should be wide enough to show several whole objects. If none is seen, the objects are
        taken to be bright, and of a width that the network reads without zooming.
        """
        brightness, pixel = Brightness.fit(blocks, kind), _pixel_size(blocks[0].spacing)
        if polarity == "auto" and brightness.white:
            polarity = "dark"
        samples = _sample_planes(list(map(brightness.field, blocks)), brightness, kind)
        noise = noise_level(
            [plane[None, None] for plane, _ in samples],
            [None if valid is None else valid[None] for _, valid in samples],
        )
        subject = Subject(kind, bool(brightness.white) and polarity == "dark")
        sizer, seems_empty, elongation = Sizer(samples, subject), False, 1.0
        if size is None or polarity == "auto":
            given = size and size / pixel, None if polarity == "auto" else polarity == "bright"
            found = sizer.width_and_polarity(*given)
            seems_empty = found is None
            width, is_bright = found or (_TUNED[kind].widest, polarity != "dark")
            size = size or float(f"{width * pixel:.3g}")
            polarity = "bright" if is_bright else "dark"
        if kind == "rods":
            elongation = sizer.elongation(size / pixel, polarity == "bright")
        decided = {"size": size, "polarity": polarity, "brightness": brightness, "noise": noise}
        return cls.checked(
            {"kind": kind, "seems_empty": seems_empty, "elongation": elongation, **decided}
        )

    def halo(self, spacing: Spacing, depth: int) -> Shape:
        """The margin along Z, Y and X within which a tile's maps differ from the whole frame's.

        `depth` is the frame's number of slices. An object that is cut by a tile's edge needs a
        margin of its own length besides, or to be joined across the edge.
        """
        periods = self._periods(spacing, self._zooms(spacing)[-1])
        z, y, x = (math.ceil(REACH * period / GRID) for period in periods)
        if not self._looks_sideways(spacing, depth):
            z = math.ceil(self.size / spacing[0]) + 2 if depth > 1 else 0
        return z, y + ADAPTIVE_REACH[1], x + ADAPTIVE_REACH[2]

    def maps(self, block: Block, progress: Progress = silent) -> Floats:
        """(3, Z, Y, X) float32 in 0..1: probability, depth within the object, and contact.

        The probability is 0 where the block is not valid. A volume is read slice by slice and, if
        it is sampled finely enough, from its two sides as well.
        """
        signal = _signal(block, self.brightness, self.kind)
        if self.polarity == "dark":
            signal *= -1
        depth = (block.frame_shape or block.shape)[0]
        sides = _SIDES if self._looks_sideways(block.spacing, depth) else _SIDES[:1]
        looks = list(itertools.product(sides, enumerate(self._zooms(block.spacing))))
        for done, ((across, *within), (turn, widest)) in enumerate(looks):
            # The second zoom is read transposed, so that its errors differ the more.
            axes = [across, *np.roll(within, turn)]
            periods = self._periods(block.spacing, widest)
            grid = [(periods[axis], block.origin[axis]) for axis in axes[1:]]
            width = self.size / block.spacing[2] * GRID / periods[2]
            inner = within_several(progress, "Finding objects", done, len(looks))
            seen = _zoomed_maps(signal.transpose(axes), grid, self._subject, width, inner)
            if done == 0:
                maps = seen
            else:
                maps += seen.transpose(0, *(1 + np.argsort(axes)))
        if len(looks) > 1:
            maps /= len(looks)
        if depth > 1 and self._tuned.stacked:
            maps[1] *= _in_focus(signal, [self.size / step for step in block.spacing])
        if self.kind == "spots" and self.brightness.step > _NEGLIGIBLE_STEP:
            # Where the noise is less than a grey level, rounding leaves specks on a flat ground.
            width = self.size / _pixel_size(block.spacing)
            maps[0] *= _rise(signal, width) > 1.2 * self.brightness.step
        if (valid := self.brightness.field(block).valid) is not None:
            maps[0] *= valid
        return maps

    def objects(self, maps: Floats, spacing: Spacing) -> Integers:
        """(Z, Y, X) int32 from `maps`: 0 for background, and 1..n. Lines that touch are one."""
        rules = self._tuned.rules
        if self.size < _TINY * _pixel_size(spacing):
            rules = rules._replace(confidence=min(rules.confidence, _TINY_CONFIDENCE))
        if maps.shape[1] > 1 and self._tuned.stacked:
            rules = self._tuned.stacked
        if self.seems_empty:
            rules = rules._replace(confidence=max(rules.confidence, _CLEAR))
        elif self.kind == "nuclei":
            doubt = _DOUBT_IN_NOISE * min(self.noise / _BEARABLE_NOISE, 1) ** 2
            rules = rules._replace(confidence=rules.confidence - doubt)
        if self.kind == "cells":
            maps = _with_holes_filled(
                maps, rules.foreground, (self.size / _pixel_size(spacing)) ** 2 / 2
            )
        narrowest = rules.speck * self.size / np.array(spacing)
        slices = np.clip(2 / 3 * narrowest[0], 1, maps.shape[1])
        least_area = math.pi / 4 * narrowest[1] * narrowest[2] * self.elongation
        labels = label_objects(maps, rules, least_area * slices)
        if self.elongation > _WORMLIKE and len(labels) == 1:
            return joined_across(labels[0], self.size / _pixel_size(spacing))[None]
        return labels

    @property
    def _subject(self) -> Subject:
        return Subject(self.kind, bool(self.brightness.white) and self.polarity == "dark")

    @property
    def _tuned(self) -> _Tuned:
        return _STAINED if self._subject.is_stained else _TUNED[self.kind]

    def _zooms(self, spacing: Spacing) -> tuple[float, ...]:
        width, widest = self.size / _pixel_size(spacing), self._tuned.widest
        if width < self._tuned.twice_from:
            return (widest,)
        return widest, _FURTHER * min(width, widest)

    def _periods(self, spacing: Spacing, widest: float) -> list[int]:
        """How many pixels along each axis become `GRID` of the network's, which are square."""
        width = self.size / _pixel_size(spacing)
        # Reducing averages the noise, down to what the network has learnt to see through.
        widest /= max(1, self.noise / _BEARABLE_NOISE)
        zoom = min(max(min(width, widest), self._tuned.narrowest) / width, _MOST_ZOOM)
        return [max(1, round(GRID / zoom * _pixel_size(spacing) / step)) for step in spacing]

    def _looks_sideways(self, spacing: Spacing, depth: int) -> bool:
        is_resolved = self.size >= _LEAST_SLICES_AN_OBJECT * spacing[0] and depth >= _LEAST_SLICES
        return self._tuned.is_compact and is_resolved


def _signal(block: Block, brightness: Brightness, kind: Kind) -> Floats:
    signal = brightness.of(block)
    if kind != "spots" or len(signal) == 1:
        return signal
    # A spot shows in the next slices too, and a grain of noise does not.
    sigma = min(_SPOT_DEPTH * _pixel_size(block.spacing) / block.spacing[0], _MOST_SLICES_BLURRED)
    return gaussian_blur(signal[None], (sigma, 0, 0))[0]


def _pixel_size(spacing: Spacing) -> float:
    return math.sqrt(spacing[1] * spacing[2])


def _with_holes_filled(maps: Floats, foreground: float, most_pixels: float) -> Floats:
    """A flat part of a cell looks like the ground. What is masked out, and so 0, stays out."""
    gaps = holes(maps[0] > foreground)
    is_small = np.bincount(gaps.ravel()) < most_pixels
    is_small[0] = False
    filled = maps.copy()
    filled[0][is_small[gaps] & (maps[0] > 0)] = 0.5
    return filled


def _rise(signal: Floats, width: float) -> Floats:
    """How far the brightest pixel nearby stands above its surroundings, slice by slice."""
    reach = math.ceil(width)
    peaks = scipy.ndimage.maximum_filter(signal, (1, 2 * reach + 1, 2 * reach + 1))
    return peaks - local_mean(signal[None], (0, 2 * reach, 2 * reach))[0]


def _in_focus(signal: Floats, widths: Sequence[float]) -> Floats:
    """0..1: how bright each voxel is beside those above and below, for objects this wide."""
    smooth = gaussian_blur(signal[None], (widths[0] / 14, widths[1] / 8, widths[2] / 8))[0]
    reach = math.ceil(widths[0] / 4)
    high = scipy.ndimage.maximum_filter1d(smooth, 2 * reach + 1, 0)
    low = np.minimum(scipy.ndimage.minimum_filter1d(smooth, 4 * reach + 1, 0), 0)
    return (smooth - low + 1e-6) / (high - low + 1e-6)


def _sample_planes(
    blocks: Sequence[Block], brightness: Brightness, kind: Kind
) -> list[PlaneSample]:
    slices = [(block, z) for block in blocks if not block.is_empty for z in range(block.shape[0])]
    samples = []
    for block, z in (slices[index] for index in evenly(len(slices), _SAMPLE_PLANES)):
        slab = replace(block, pixels=block.pixels[:, max(0, z - 1) : z + 2], mask=None)
        plane = _signal(slab, brightness, kind)[min(z, 1)]
        samples.append((plane, None if block.valid is None else block.valid[z]))
    return samples


def _zoomed_maps(
    planes: Floats,
    grid: Sequence[tuple[int, int]],
    subject: Subject,
    width: float,
    progress: Progress,
) -> Floats:
    """The finder's maps of (n, Y, X) planes. `grid` is the period and origin along Y and X.

    The network's grid is pinned to the frame's corner, so a tile is read as the whole would be.
    """
    margins = [
        (origin % period, -(origin + side) % period)
        for (period, origin), side in zip(grid, planes.shape[1:], strict=True)
    ]
    padded = np.pad(planes, [(0, 0), *margins], "symmetric")
    height, length = padded.shape[1:]
    zoomed = resized(padded, height * GRID // grid[0][0], length * GRID // grid[1][0])
    maps = finder_maps(zoomed, subject, width, progress)
    (top, bottom), (left, right) = margins
    return resized(maps, height, length)[..., top : height - bottom, left : length - right]
