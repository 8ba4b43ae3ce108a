"""The survey, our step before levelling: whether an image holds objects, and what they are like.

Two centres place a boundary halfway, which loses dim objects and fattens bright ones. The level at
which the contours are steepest does neither, and does not care how sparse the objects are.
Images are (1, Z, Y, X) here, and NaN marks what is left out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import Floats, best_cut
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.prepare import levelling
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.levelling import Levelling, Signal, blurred, to_cells
from napari_clusterseg.prepare.pixel_samples import sample_pixels

_Parts: TypeAlias = Sequence[tuple[Floats, Block]]
"""Images, each with the block that it lies on."""

_N_LEVELS = 41
_HEIGHTS = np.linspace(0, 1, _N_LEVELS)[:-1] ** 2  # closer near the bottom, where dim objects are
_N_ROUNDS = 3
_MOST_SQUARES = 2**16
_MOST_CELLS = 2**19
_LEAST_SIDE = 32  # pixels
_GLANCE = (4, 512, 512)
_HAEMATOXYLIN = Signal((1.0, 0.0, 0.0), dark=True, density=True)  # Eosin lets red through.


class _Tuned:
    """Chosen on the nuclei of docs/accuracy.md."""

    # Whether there are objects, by the convexity of their contours.
    scales = (2, 1.0), (6, 1.4)  # a cell's side, and the blur in cells
    convex, shapeless = 0.65, 0.6  # crowded nuclei on glass lie between the two, and tissue below
    towards_blue = 0.35, 0.35, -0.9  # Pale blue nuclei then count nearly as much as brown ones.
    most_lost = 0.4  # of the contrast, by that tilt
    # Their level.
    area_weight, rest_weight = 0.85, 0.2  # powers of the areas above and below it
    noise_margin, beyond_doubt = 1.1, 40  # times the slope of noise
    most_objects = 0.5  # of the longest contour that is beyond doubt
    outstanding = 0.3  # of the steepest contour's slope
    ink = 2  # times the rise from the median to the 95th percentile
    caution = 0.5  # the generosity is halved for a level this many noise deviations high
    # Their size.
    first_radius, least_radius, grain = 48, 4, 3  # pixels
    cells_a_radius = 6
    detail, smoothing, noise_smoothing = 0.1, 0.03, 0.22  # blurs, in radii
    voted = 0.7  # pixels; this much of the blur is left to the solver's votes
    carpet, crowded = 0.15, 0.75  # of the area: specks that are texture, and too much for nuclei
    # Their background.
    uneven, tissue, hilly, implausible = 0.2, 0.28, 0.8, 6  # its range, over their contrast
    sharp = 0.2  # the length of its sharp edges, over that of the outlines
    plateau = 0.18  # of the contrast


def convexity(images: Sequence[Floats]) -> float:
    """1 if the steep contours all curve around bright spots, -1 if around dark ones."""
    net = total = 0.0
    for image in images:
        up, middle, down = image[..., :-2, :], image[..., 1:-1, :], image[..., 2:, :]
        rise = down - up
        y, x = rise[..., 1:-1], middle[..., 2:] - middle[..., :-2]
        yy = (up + down - 2 * middle)[..., 1:-1]
        xx = middle[..., 2:] + middle[..., :-2] - 2 * middle[..., 1:-1]
        # The curvature, times the cube of the slope.
        bend = (rise[..., 2:] - rise[..., :-2]) * x * y / 2 - xx * y * y - yy * x * x
        net, total = net + np.nansum(bend), total + np.nansum(np.abs(bend))
    return float(net / total) if total > 1e-12 else 0.0


@dataclass(frozen=True, eq=False)
class Contours:
    """The contours at all levels. One crosses each square of four cells that it divides."""

    values: Floats  # a corner of each square, ascending
    square_slopes: Floats
    levels: Floats
    areas: Floats  # the share of the image above each level
    lengths: Floats  # of each level's contour, over the image's area
    slopes: Floats  # the mean slope along each level's contour

    @classmethod
    def of(cls, images: Sequence[Floats]) -> Self | None:
        """None if the images are flat, or next to nothing is valid."""
        step = 1 + sum(int(np.count_nonzero(~np.isnan(image))) for image in images) // _MOST_SQUARES
        corners = np.concatenate([_corners(image, step) for image in images], axis=1)
        lows, highs = corners.min(axis=0), corners.max(axis=0)
        if not (known := ~np.isnan(lows)).all():
            corners, lows, highs = corners[:, known], lows[known], highs[known]
        values = np.sort(corners[0])
        if len(values) < _N_LEVELS:
            return None
        bottom, top = values[len(values) // 10], values[-1 - len(values) // 2000]
        if top - bottom < 1e-6:
            return None
        levels = bottom + (top - bottom) * _HEIGHTS
        square_slopes = np.sqrt(np.square(corners[:2] - corners[:1:-1]).sum(axis=0))  # diagonals
        heights = np.clip((np.stack([lows, highs]) - bottom) / (top - bottom), 0, 1)
        first, last = np.ceil(np.sqrt(heights) * len(levels)).astype(int)
        crossed, climbed = (
            np.cumsum(np.bincount(first, w, _N_LEVELS) - np.bincount(last, w, _N_LEVELS))[:-1]
            for w in (None, square_slopes)
        )
        areas = 1 - np.searchsorted(values, levels, "right") / len(values)
        crossed = np.maximum(crossed, 1)
        # A line crosses 4 / pi squares for each unit of its length, averaged over directions.
        lengths = crossed * np.pi / 4 / len(values)
        slopes = np.maximum(climbed / crossed, 1e-9)
        return cls(values, square_slopes, levels, areas, lengths, slopes)

    def at(self, level: float, measure: Floats) -> float:
        """One of `areas`, `lengths` and `slopes`, between the levels."""
        return float(np.interp(level, self.levels, measure))

    def radius(self, level: float) -> float:
        """Of discs with the same area and outline."""
        return 2 * self.at(level, self.areas) / self.at(level, self.lengths)

    @property
    def range(self) -> float:
        return _quantile(self.values, 0.97) - _quantile(self.values, 0.03)

    def medians(self, level: float) -> tuple[float, float]:
        """Of the values below and above the level."""
        below, above = self._split(level)
        return _quantile(below, 0.5), _quantile(above, 0.5)

    def unevenness(self, level: float) -> float:
        """How much more the tops of the objects vary than the background does."""
        below, above = self._split(level)
        noise = _quantile(below, 0.5) - _quantile(below, 0.05)
        return _quantile(above, 0.95) - _quantile(above, 0.6) - noise

    def _split(self, level: float) -> tuple[Floats, Floats]:
        at = int(self.values.searchsorted(self.values.dtype.type(level), "right"))
        at = min(max(at, 1), len(self.values) - 1)
        return self.values[:at], self.values[at:]

    def steepest(self, least: float = 0) -> float:
        """The level whose contours are steep and hold much: a few bright specks do not decide.

        Only levels count whose slope is at `least` this share of the greatest.
        """
        # Noise is equally steep at all levels, and would win by its area.
        noise = _Tuned.noise_margin * np.interp(0.8, self.areas[::-1], self.slopes[::-1])
        clear = np.maximum(1 - np.minimum(noise / self.slopes, 1) ** 4, 1e-3)
        clear[self.slopes < least * self.slopes.max()] = 1e-6
        scores = clear * self.slopes * self.areas**_Tuned.area_weight
        scores *= (1 - self.areas) ** _Tuned.rest_weight
        # A few glaring objects must not outvote many that are dim, but beyond doubt.
        longest = self.lengths[self.slopes > _Tuned.beyond_doubt * noise].max(initial=1e-9)
        scores *= np.minimum(self.lengths / (_Tuned.most_objects * longest), 1)
        return float(np.average(self.levels, weights=(scores / scores.max()) ** 32))

    def upper_split(self) -> float:
        """The level that parts the upper half of the values into two clusters, ink aside."""
        upper = self.values[len(self.values) // 2 :].astype(np.float64)
        upper = upper[upper <= upper[0] + _Tuned.ink * (_quantile(upper, 0.9) - upper[0]) + 1e-6]
        return float(upper[best_cut(upper)[0] - 1])


def _quantile(ascending: Floats, share: float) -> float:
    return float(ascending[int(share * len(ascending))])


def _corners(image: Floats, step: int) -> Floats:
    """(4, n): the squares of every `step`-th row."""
    _, depth, height, _ = image.shape
    z, y = np.divmod(np.arange(0, depth * (height - 1), step), height - 1)
    upper, lower = image[0, z, y], image[0, z, y + 1]
    return np.reshape([upper[:, :-1], upper[:, 1:], lower[:, :-1], lower[:, 1:]], (4, -1))


class SurveyedObjects(NamedTuple):
    levelling: Levelling
    centers: Floats  # (2, n_channels): the two classes' usual values, darkest first
    are_even: bool
    """Whether they and the background are so flat that two centres describe them fully."""


@dataclass(frozen=True)
class _Seen:
    """The objects as they appear if they have about this radius."""

    signal: Signal
    radius: float
    side: int
    contours: Contours
    level: float
    ground: Contours | None  # of what lies under the objects, if the background was followed

    @cached_property
    def base(self) -> float:
        return self.contours.medians(self.level)[0]

    @cached_property
    def contrast(self) -> float:
        return self.contours.medians(self.level)[1] - self.base

    @property
    def area(self) -> float:
        return self.contours.at(self.level, self.contours.areas)

    @property
    def steepness(self) -> float:
        """The rise across one cell of the outline."""
        return self.contours.at(self.level, self.contours.slopes)

    @property
    def found_radius(self) -> float:
        return self.side * self.contours.radius(self.level)

    @property
    def is_grain(self) -> bool:
        """Whether it found a carpet of specks, which is noise or texture."""
        return self.found_radius < _Tuned.grain and self.area > _Tuned.carpet

    @property
    def ground_range(self) -> float:
        return self.ground.range / self.contrast if self.ground else 0

    @property
    def is_shaded(self) -> bool:
        """Whether the background varies, but not in steps: those would be large objects."""
        if self.ground is None or not _Tuned.uneven < self.ground_range < _Tuned.implausible:
            return False
        steps = float(np.mean(self.ground.square_slopes > 0.7 * self.steepness))
        return steps < _Tuned.sharp * self.contours.at(self.level, self.contours.lengths)


@dataclass(frozen=True)
class ObjectSurvey:
    shading: bool
    stains: bool
    generosity: float
    adaptation: float
    noise: float
    progress: Progress
    unseen_range: float = 0  # of the background beyond the excerpt that is surveyed, if it is one
    least_slope: float = 0

    def find(self, images: Sequence[Floats], blocks: Sequence[Block]) -> SurveyedObjects | None:
        """The objects in these denoised images of the blocks, or None if there are none."""
        parts = [p for p in zip(images, blocks, strict=True) if min(p[1].shape[1:]) >= _LEAST_SIDE]
        colours = sample_pixels(images, [block.valid for block in blocks])
        signal = Signal(_main_axis(colours), dark=False)
        bulge = _bulge([(signal.of(planes), block) for planes, block in parts])
        if not parts or (abs(bulge) < _Tuned.convex and not (self.stains and _is_stained(colours))):
            return None
        if bulge < _Tuned.convex:
            # Objects that take away only blue would vanish.
            tilt = self.stains and np.dot(signal.mix, _Tuned.towards_blue) > -_Tuned.most_lost
            mix = np.add(signal.mix, _Tuned.towards_blue if tilt else 0)
            signal = Signal(tuple(mix.tolist()), dark=True)
        seen = self._best(parts, signal, maybe_tissue=abs(bulge) < _Tuned.shapeless)
        return None if seen is None or seen.is_grain else self._describe(seen, colours)

    def _best(self, parts: _Parts, signal: Signal, maybe_tissue: bool) -> _Seen | None:
        widest = max(min(block.shape[1:]) for _, block in parts)
        seen = self._settle(parts, signal, min(_Tuned.first_radius, widest / 6), follow=True)
        if seen is None:
            return None
        if maybe_tissue and (seen.ground_range > _Tuned.tissue or seen.area > _Tuned.crowded):
            return self._settle(parts, _HAEMATOXYLIN, seen.radius, follow=False)
        if seen.ground_range > _Tuned.hilly and seen.radius > 4 * _Tuned.least_radius:
            # The top of a strong vignette passes for one large object with soft edges.
            finer = self._settle(parts, signal, seen.radius / 4, follow=True)
            if finer and finer.steepness * finer.contrast > seen.steepness * seen.contrast:
                seen = finer
        if (seen.is_grain or seen.ground_range > _Tuned.implausible) and not self.least_slope:
            # That was the background's own texture: the objects must be few, and far steeper.
            return replace(self, least_slope=_Tuned.outstanding)._best(parts, signal, maybe_tissue)
        if self.shading and (seen.is_shaded or self.unseen_range > _Tuned.uneven * seen.contrast):
            return seen
        return self._settle(parts, signal, seen.radius, follow=False)

    def _settle(self, parts: _Parts, signal: Signal, radius: float, follow: bool) -> _Seen | None:
        """Estimate again until the objects have the radius that was assumed."""
        signals = [(signal.of(planes), block) for planes, block in parts]
        for done in range(_N_ROUNDS):
            self.progress("Looking for objects", done, _N_ROUNDS)
            seen = self._estimate(signals, signal, radius, follow)
            if seen is None:
                break
            radius = min(max(seen.found_radius, _Tuned.least_radius), levelling.MAX_RADIUS)
            if 0.85 < radius / seen.radius < 1.2:
                break
        return seen

    def _estimate(self, parts: _Parts, signal: Signal, radius: float, follow: bool) -> _Seen | None:
        n_pixels = sum(values.size if b.valid is None else b.valid.sum() for values, b in parts)
        side = max(int(radius / _Tuned.cells_a_radius), 2 if n_pixels > _MOST_CELLS else 1)
        heights, grounds = [], []
        for values, block in parts:
            cells = to_cells(values, block, side)
            height = np.where(np.isnan(cells), cells, blurred(cells, _Tuned.detail * radius / side))
            if follow:
                opening = levelling.opened(cells, radius / side)
                grounds.append(np.where(np.isnan(cells), cells, opening))
                height -= levelling.background_under(opening, radius / side)
            heights.append(height)
        contours = Contours.of(heights)
        if contours is None:
            return None
        level = contours.upper_split() if signal.density else contours.steepest(self.least_slope)
        if not signal.dark:
            # Denoising blurs the flanks, so in noise the same generosity would reach further.
            rise = level - contours.medians(level)[0]
            level -= self.generosity * rise**2 / (rise + _Tuned.caution * self.noise + 1e-9)
        ground = Contours.of(grounds) if follow else None
        seen = _Seen(signal, radius, side, contours, level, ground)
        return seen if seen.contrast > 1e-6 else None

    def _describe(self, seen: _Seen, colours: Floats) -> SurveyedObjects:
        noisiness = _Tuned.noise_smoothing * np.sqrt(seen.radius * self.noise / seen.contrast)
        blur = min(np.hypot(_Tuned.smoothing * seen.radius, noisiness), seen.radius)
        outline = Levelling(
            signal=seen.signal,
            radius=seen.radius,
            side=seen.side,
            shaded=seen.ground is not None,
            base=seen.base,
            contrast=seen.contrast,
            level=np.clip((seen.level - seen.base) / seen.contrast, 0, 1),
            adaptation=self.adaptation,
            smoothing=np.sqrt(max(blur**2 - _Tuned.voted**2, 0)),
        )
        order = np.argsort(seen.signal.of(colours)[0])
        n_objects = min(max(1, round(seen.area * len(order))), len(order) - 1)
        classes = np.split(colours.take(order, axis=1), [len(order) - n_objects], axis=1)
        centers = np.array([np.median(each, axis=1) for each in classes], float)
        flat = seen.contours.unevenness(seen.level) < _Tuned.plateau * seen.contrast
        are_even = flat and not (outline.shaded or seen.signal.density)
        return SurveyedObjects(outline, centers[::-1] if seen.signal.dark else centers, are_even)


def background_of_two(blocks: Sequence[Block], scale: IntensityScale) -> int | None:
    """Which of two classes, darkest first, is the background, if the other one is objects."""
    return {1: 1, -1: 2}.get(polarity(blocks[len(blocks) // 2], scale))


def polarity(block: Block, scale: IntensityScale) -> int:
    """1 if the middle of a block shows bright objects, -1 if it shows dark ones, else 0."""
    sizes = zip(block.shape, _GLANCE, strict=True)
    middle = tuple(slice(max(0, (size - most) // 2), (size + most) // 2) for size, most in sizes)
    part = Block(block.pixels[:, *middle], None if block.valid is None else block.valid[middle])
    grey = scale.apply(part).mean(axis=0, keepdims=True)
    bulge = _bulge([(grey, part)])
    return int(np.sign(bulge)) if abs(bulge) >= _Tuned.convex else 0


def _main_axis(colours: Floats) -> tuple[float, ...]:
    """The mix of channels that varies most, towards the brighter."""
    axis = np.linalg.eigh(np.atleast_2d(np.cov(colours, bias=True)))[1][:, -1]
    return tuple((axis if axis.sum() >= 0 else -axis).tolist())


def _bulge(signals: _Parts) -> float:
    """The convexity at the scale where it is clearest."""
    found = [
        convexity([blurred(to_cells(values, block, side), width) for values, block in signals])
        for side, width in _Tuned.scales
    ]
    return max(found, key=abs)


def _is_stained(colours: Floats) -> bool:
    """Haematoxylin and eosin both absorb green most, and darken all three channels."""
    red, green, blue = colours[:, colours[1] <= np.median(colours[1])]
    purple = np.mean(green < np.minimum(red, blue)) > 0.9
    return bool(purple and np.ptp(colours, axis=1).all() and np.corrcoef(colours).min() > 0.6)
