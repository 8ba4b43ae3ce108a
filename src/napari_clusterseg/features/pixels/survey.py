"""Find out whether an image holds objects on a background, and measure them.

Two centres place a boundary halfway, which loses dim objects and fattens bright ones. The level at
which the contours are steepest does neither, and does not care how sparse the objects are.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block
from napari_clusterseg.features.pixels.contours import Contours, convexity
from napari_clusterseg.features.pixels.outline import (
    MAX_RADIUS,
    Outline,
    Signal,
    background_under,
    blurred,
    opened,
    to_cells,
)
from napari_clusterseg.features.pixels.samples import sample_pixels
from napari_clusterseg.progress import Progress

Parts: TypeAlias = Sequence[tuple[Floats, Block]]
"""Images, each with the block that it lies on."""

_LEAST_SIDE = 32  # pixels
_SCALES = ((2, 1.0), (6, 1.4))  # a cell's side, and the blur in cells
_CONVEX = 0.65
_SHAPELESS = 0.6  # crowded nuclei on glass lie between the two, and tissue below

_FIRST_RADIUS = 48
_LEAST_RADIUS = 4
_N_ROUNDS = 3
_CELLS_A_RADIUS = 6
_MOST_CELLS = 2**19
_DETAIL = 0.1  # the blur under the contours, in radii

# The range of the background, in units of the objects' contrast.
_UNEVEN = 0.2
_TISSUE = 0.28
_HILLY = 0.8
_IMPLAUSIBLE = 6

_SHARP = 0.2  # the length of sharp edges in the background, over that of the outlines
_CROWDED = 0.75  # of the area; nuclei do not cover so much
_GRAIN = 3  # pixels of radius
_CARPET = 0.15  # of the area
_OUTSTANDING = 0.3  # of the steepest contour's slope
_PLATEAU = 0.18  # of the contrast
_CAUTION = 0.5  # the generosity is halved for a level this many noise deviations high
_SMOOTHING = 0.03  # radii
_NOISE_SMOOTHING = 0.22

_HAEMATOXYLIN = Signal((1.0, 0.0, 0.0), dark=True, density=True)  # Eosin lets red through.
_TOWARDS_BLUE = (0.35, 0.35, -0.9)  # Pale blue nuclei then count nearly as much as brown ones.
_MOST_LOST = 0.4  # of the contrast


class Objects(NamedTuple):
    outline: Outline
    centers: Floats
    """(2, n_channels): the two classes' usual values, darkest first."""
    are_even: bool
    """Whether they and the background are so flat that two centres describe them fully."""


@dataclass(frozen=True)
class _Look:
    """The objects as they appear if they have about this radius."""

    signal: Signal
    radius: float
    side: int
    contours: Contours
    level: float
    ground: Contours | None
    """Of what lies under the objects, if the background was followed."""

    @property
    def base(self) -> float:
        return self.contours.medians(self.level)[0]

    @property
    def contrast(self) -> float:
        return self.contours.medians(self.level)[1] - self.base

    @property
    def area(self) -> float:
        return self.contours.area(self.level)

    @property
    def steepness(self) -> float:
        """The rise across one cell of the outline."""
        return self.contours.slope(self.level)

    @property
    def is_grain(self) -> bool:
        """Whether it found a carpet of specks, which is noise or texture."""
        return self.side * self.contours.radius(self.level) < _GRAIN and self.area > _CARPET

    @property
    def ground_range(self) -> float:
        return self.ground.range / self.contrast if self.ground else 0

    @property
    def is_shaded(self) -> bool:
        """Whether the background varies, but not in steps: those would be large objects."""
        if self.ground is None or not _UNEVEN < self.ground_range < _IMPLAUSIBLE:
            return False
        steps = self.ground.length_steeper_than(0.7 * self.steepness)
        return steps < _SHARP * self.contours.length(self.level)


@dataclass(frozen=True)
class Survey:
    shading: bool
    stains: bool
    generosity: float
    adaptation: float
    noise: float
    progress: Progress
    least_slope: float = 0

    def find(self, images: Sequence[Floats], blocks: Sequence[Block]) -> Objects | None:
        """The objects in these denoised images of the blocks, or None if there are none."""
        parts = [p for p in zip(images, blocks, strict=True) if min(p[1].shape[1:]) >= _LEAST_SIDE]
        colours = sample_pixels(images, [block.valid for block in blocks])
        signal = Signal(_main_axis(colours), dark=False)
        bulge = _bulge([(signal.of(planes), block) for planes, block in parts])
        if not parts or (abs(bulge) < _CONVEX and not (self.stains and _is_stained(colours))):
            return None
        if bulge < _CONVEX:
            # Objects that take away only blue would vanish.
            tilt = self.stains and np.dot(signal.mix, _TOWARDS_BLUE) > -_MOST_LOST
            mix = np.add(signal.mix, _TOWARDS_BLUE if tilt else 0)
            signal = Signal(tuple(mix.tolist()), dark=True)
        look = self._best_look(parts, signal, maybe_tissue=abs(bulge) < _SHAPELESS)
        return None if look is None or look.is_grain else self._describe(look, colours)

    def _best_look(self, parts: Parts, signal: Signal, maybe_tissue: bool) -> _Look | None:
        widest = max(min(block.shape[1:]) for _, block in parts)
        look = self._settle(parts, signal, min(_FIRST_RADIUS, widest / 6), follow=True)
        if look is None:
            return None
        if maybe_tissue and (look.ground_range > _TISSUE or look.area > _CROWDED):
            return self._settle(parts, _HAEMATOXYLIN, look.radius, follow=False)
        if look.ground_range > _HILLY and look.radius > 4 * _LEAST_RADIUS:
            # The top of a strong vignette passes for one large object with soft edges.
            finer = self._settle(parts, signal, look.radius / 4, follow=True)
            if finer and finer.steepness * finer.contrast > look.steepness * look.contrast:
                look = finer
        if (look.is_grain or look.ground_range > _IMPLAUSIBLE) and not self.least_slope:
            # That was the background's own texture: the objects must be few, and far steeper.
            return replace(self, least_slope=_OUTSTANDING)._best_look(parts, signal, maybe_tissue)
        if self.shading and look.is_shaded:
            return look
        return self._settle(parts, signal, look.radius, follow=False)

    def _settle(self, parts: Parts, signal: Signal, radius: float, *, follow: bool) -> _Look | None:
        """Look again until the objects have the radius that was assumed."""
        signals = [(signal.of(planes), block) for planes, block in parts]
        for done in range(_N_ROUNDS):
            self.progress("Looking for objects", done, _N_ROUNDS)
            look = self._look(signals, signal, radius, follow)
            if look is None:
                break
            found = look.side * look.contours.radius(look.level)
            radius = min(max(found, _LEAST_RADIUS), MAX_RADIUS)
            if 0.85 < radius / look.radius < 1.2:
                break
        return look

    def _look(self, signals: Parts, signal: Signal, radius: float, follow: bool) -> _Look | None:
        n_pixels = sum(values.size for values, _ in signals)
        side = max(int(radius / _CELLS_A_RADIUS), 1 + (n_pixels > _MOST_CELLS))
        heights, grounds = [], []
        for values, block in signals:
            cells = to_cells(values, block, side)
            height = np.where(np.isnan(cells), cells, blurred(cells, _DETAIL * radius / side))
            if follow:
                opening = opened(cells, radius / side)
                grounds.append(np.where(np.isnan(cells), cells, opening))
                height -= background_under(opening, radius / side)
            heights.append(height)
        contours = Contours.of(heights)
        if contours is None:
            return None
        level = contours.upper_split() if signal.density else contours.steepest(self.least_slope)
        if not signal.dark:
            # Denoising blurs the flanks, so in noise the same generosity would reach further.
            rise = level - contours.medians(level)[0]
            level -= self.generosity * rise**2 / (rise + _CAUTION * self.noise + 1e-9)
        ground = Contours.of(grounds) if follow else None
        look = _Look(signal, radius, side, contours, level, ground)
        return look if look.contrast > 1e-6 else None

    def _describe(self, look: _Look, colours: Floats) -> Objects:
        noisiness = _NOISE_SMOOTHING * np.sqrt(look.radius * self.noise / look.contrast)
        outline = Outline(
            signal=look.signal,
            radius=look.radius,
            side=look.side,
            shaded=look.ground is not None,
            base=look.base,
            contrast=look.contrast,
            level=np.clip((look.level - look.base) / look.contrast, 0, 1),
            adaptation=self.adaptation,
            smoothing=min(np.hypot(_SMOOTHING * look.radius, noisiness), look.radius),
        )
        order = np.argsort(look.signal.of(colours)[0])
        n_objects = min(max(1, round(look.area * len(order))), len(order) - 1)
        classes = np.split(colours.take(order, axis=1), [len(order) - n_objects], axis=1)
        centers = np.array([np.median(each, axis=1) for each in classes], float)
        flat = look.contours.unevenness(look.level) < _PLATEAU * look.contrast
        are_even = flat and not (outline.shaded or look.signal.density)
        return Objects(outline, centers[::-1] if look.signal.dark else centers, are_even)


def _main_axis(colours: Floats) -> tuple[float, ...]:
    """The mix of channels that varies most, towards the brighter."""
    axis = np.linalg.eigh(np.atleast_2d(np.cov(colours, bias=True)))[1][:, -1]
    return tuple((axis if axis.sum() >= 0 else -axis).tolist())


def _bulge(signals: Parts) -> float:
    """The convexity at the scale where it is clearest."""
    found = [
        convexity([blurred(to_cells(values, block, side), width) for values, block in signals])
        for side, width in _SCALES
    ]
    return max(found, key=abs)


def _is_stained(colours: Floats) -> bool:
    """Haematoxylin and eosin both absorb green most, and darken all three channels."""
    red, green, blue = colours[:, colours[1] <= np.median(colours[1])]
    purple = np.mean(green < np.minimum(red, blue)) > 0.9
    return bool(purple and np.ptp(colours, axis=1).all() and np.corrcoef(colours).min() > 0.6)
