"""Find out whether an image holds objects on a background, and measure them.

Two centres place a boundary halfway, which loses dim objects and fattens bright ones. The level at
which the contours are steepest does neither, and does not care how sparse the objects are.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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

_LEAST_SIDE = 32  # pixels
_CONVEX = 0.65
_SCALES = ((2, 1.0), (6, 1.4))  # a cell's side, and the blur in cells
_TILT = (0.35, 0.35, -0.9)
_FIRST_RADIUS = 48
_LEAST_RADIUS = 4
_N_ROUNDS = 3
_CELLS_A_RADIUS = 6
_MOST_CELLS = 2**19
_UNEVEN = 0.2  # the background's range, in units of contrast
_HILLY = 0.8  # likewise
_IMPLAUSIBLE = 6  # likewise
_TISSUE = 0.28  # likewise
_CROWDED = 0.75  # of the area; nuclei do not cover so much
_SHARP = 0.2  # the share of the outlines' length that the background may repeat
_PLATEAU = 0.18  # in units of contrast
_DETAIL = 0.1  # radii
_SMOOTHING = 0.03
_NOISE_SMOOTHING = 0.22
_HAEMATOXYLIN = Signal((1.0, 0.0, 0.0), dark=True, density=True)  # Eosin lets red through.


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
    shaded: bool
    contours: Contours
    level: float
    base: float
    contrast: float
    ground_range: float
    sharp_ground: float

    @property
    def steepness(self) -> float:
        """The rise across one cell of the outline."""
        return self.contours.slope(self.level)

    @property
    def area(self) -> float:
        return self.contours.area(self.level)


@dataclass(frozen=True)
class Survey:
    shading: bool
    stains: bool
    generosity: float
    adaptation: float
    progress: Progress

    def find(
        self, images: Sequence[Floats], blocks: Sequence[Block], noise: float
    ) -> Objects | None:
        """The objects in these denoised images of the blocks, or None if there are none."""
        parts = [p for p in zip(images, blocks, strict=True) if min(p[1].shape[1:]) >= _LEAST_SIDE]
        if not parts:
            return None
        colours = sample_pixels(images, [block.valid for block in blocks])
        plain = Signal(_main_axis(colours), dark=False)
        bulge = _bulge([(plain.of(planes), block) for planes, block in parts])
        stained = self.stains and bulge < _CONVEX and _is_stained(colours)
        if abs(bulge) < _CONVEX and not stained:
            return None
        signal = plain._replace(dark=stained or bulge < 0)
        if signal.dark and self.stains:
            signal = signal._replace(mix=tuple(np.add(signal.mix, _TILT).tolist()))
        widest = max(min(block.shape[1:]) for _, block in parts)
        look = self._settle(
            parts, signal, min(_FIRST_RADIUS, widest / 6), shaded=self.shading or stained
        )
        if look and abs(bulge) < _CONVEX and (look.ground_range > _TISSUE or look.area > _CROWDED):
            look = self._settle(parts, _HAEMATOXYLIN, look.radius, shaded=False)
        elif look and look.shaded:
            if look.ground_range > _HILLY and look.radius > 4 * _LEAST_RADIUS:
                # The top of a strong vignette passes for one large object with soft edges.
                finer = self._settle(parts, signal, look.radius / 4, shaded=True)
                if finer and finer.steepness > look.steepness:
                    look = finer
            smooth = look.sharp_ground < _SHARP and _UNEVEN < look.ground_range < _IMPLAUSIBLE
            if not (self.shading and smooth):
                look = self._settle(parts, signal, look.radius, shaded=False)
        return look and self._describe(look, colours, noise)

    def _settle(
        self, parts: Sequence[tuple[Floats, Block]], signal: Signal, radius: float, *, shaded: bool
    ) -> _Look | None:
        """Look again until the objects have the radius that was assumed."""
        signals = [(signal.of(planes), block) for planes, block in parts]
        for done in range(_N_ROUNDS):
            self.progress("Looking for objects", done, _N_ROUNDS)
            look = self._look(signals, signal, radius, shaded)
            if look is None:
                break
            radius = float(
                np.clip(look.side * look.contours.radius(look.level), _LEAST_RADIUS, MAX_RADIUS)
            )
            if 0.85 < radius / look.radius < 1.2:
                break
        return look

    def _look(
        self, signals: Sequence[tuple[Floats, Block]], signal: Signal, radius: float, shaded: bool
    ) -> _Look | None:
        n_pixels = sum(values.size for values, _ in signals)
        side = max(int(radius / _CELLS_A_RADIUS), 1 + (n_pixels > _MOST_CELLS))
        span = radius / side
        heights, grounds = [], []
        for values, block in signals:
            cells = to_cells(values, block, side)
            height = blurred(cells, _DETAIL * span) + 0 * cells  # Invalid cells stay NaN.
            if shaded:
                grounds.append(opened(cells, span))
                height -= background_under(grounds[-1], span)
            heights.append(height)
        contours = Contours.of(heights)
        if contours is None:
            return None
        level = contours.upper_split() if signal.density else contours.steepest()
        if not signal.dark:
            level -= self.generosity * (level - contours.medians(level)[0])
        base, top = contours.medians(level)
        if top - base < 1e-6:
            return None
        ground_range = sharp_ground = 0.0
        if shaded and (ground := Contours.of(grounds)):
            ground_range = ground.range / (top - base)
            sharp_ground = ground.length_steeper_than(
                0.7 * contours.slope(level)
            ) / contours.length(level)
        return _Look(
            signal,
            radius,
            side,
            shaded,
            contours,
            level,
            base,
            top - base,
            ground_range,
            sharp_ground,
        )

    def _describe(self, look: _Look, colours: Floats, noise: float) -> Objects:
        noisiness = _NOISE_SMOOTHING * np.sqrt(look.radius * noise / look.contrast)
        outline = Outline(
            signal=look.signal,
            radius=look.radius,
            side=look.side,
            shaded=look.shaded,
            base=look.base,
            contrast=look.contrast,
            level=(look.level - look.base) / look.contrast,
            adaptation=self.adaptation,
            smoothing=min(np.hypot(_SMOOTHING * look.radius, noisiness), look.radius),
        )
        order = np.argsort(look.signal.of(colours)[0])
        rest, objects = np.split(
            order, [min(max(1, int(len(order) * (1 - look.area))), len(order) - 1)]
        )
        centers = np.array([np.median(colours[:, each], axis=1) for each in (rest, objects)], float)
        are_even = (
            not (look.shaded or look.signal.density)
            and look.contours.unevenness(look.level) < _PLATEAU * look.contrast
        )
        return Objects(outline, centers[::-1] if look.signal.dark else centers, are_even)


def _main_axis(colours: Floats) -> tuple[float, ...]:
    """The mix of channels that varies most, towards the brighter."""
    axis = np.linalg.eigh(np.atleast_2d(np.cov(colours, bias=True)))[1][:, -1]
    return tuple((axis if axis.sum() >= 0 else -axis).tolist())


def _bulge(signals: Sequence[tuple[Floats, Block]]) -> float:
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
