"""The contour lines of (1, Z, Y, X) images at every level at once. NaN marks what is left out."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_clusterseg.arrays import Floats

_N_LEVELS = 41
_MOST_SQUARES = 2**16
_AREA_WEIGHT = 0.85
_REST_WEIGHT = 0.2
_NOISE_MARGIN = 1.1
_BEYOND_DOUBT = 40  # times the slope of noise
_MOST_OBJECTS = 0.5  # of the longest such contour
_INK = 2  # times the rise from the median to the 95th percentile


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
    """Measured on squares of four cells: a contour crosses those with corners on both sides."""

    values: Floats
    """A corner of each square, ascending."""
    square_slopes: Floats
    levels: Floats
    areas: Floats
    """The share of the image above each level."""
    lengths: Floats
    """Of each level's contour, over the image's area."""
    slopes: Floats
    """The mean slope along each level's contour."""

    @classmethod
    def of(cls, images: Sequence[Floats]) -> Self | None:
        """None if the images are flat, or next to nothing is valid."""
        step = 1 + sum(image.size for image in images) // _MOST_SQUARES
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
        # Levels are closer near the bottom, where dim objects are.
        levels = bottom + (top - bottom) * np.linspace(0, 1, _N_LEVELS)[:-1] ** 2
        square_slopes = np.hypot(corners[0] - corners[3], corners[1] - corners[2])
        first, last = (
            np.ceil(np.sqrt(np.clip((ends - bottom) / (top - bottom), 0, 1)) * len(levels)).astype(
                int
            )
            for ends in (lows, highs)
        )
        crossed, climbed = (
            np.cumsum(np.bincount(first, w, _N_LEVELS) - np.bincount(last, w, _N_LEVELS))[:-1]
            for w in (None, square_slopes)
        )
        areas = 1 - np.searchsorted(values, levels, "right") / len(values)
        crossed = np.maximum(crossed, 1)
        # A line crosses 4 / pi squares for each unit of its length, averaged over directions.
        lengths = crossed * np.pi / 4 / len(values)
        return cls(
            values, square_slopes, levels, areas, lengths, np.maximum(climbed / crossed, 1e-9)
        )

    def area(self, level: float) -> float:
        return float(np.interp(level, self.levels, self.areas))

    def length(self, level: float) -> float:
        return float(np.interp(level, self.levels, self.lengths))

    def slope(self, level: float) -> float:
        return float(np.interp(level, self.levels, self.slopes))

    def radius(self, level: float) -> float:
        """Of discs with the same area and outline."""
        return 2 * self.area(level) / self.length(level)

    def length_steeper_than(self, slope: float) -> float:
        return float(np.mean(self.square_slopes > slope))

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

    def _split(self, level: float) -> list[Floats]:
        at = np.searchsorted(self.values, self.values.dtype.type(level), "right")
        return np.split(self.values, [np.clip(at, 1, len(self.values) - 1)])

    def steepest(self, least: float = 0) -> float:
        """The level whose contours are steep and hold much: a few bright specks do not decide.

        Only levels count whose slope is at `least` this share of the greatest.
        """
        # Noise is equally steep at all levels, and would win by its area.
        noise = _NOISE_MARGIN * np.interp(0.8, self.areas[::-1], self.slopes[::-1])
        clear = np.maximum(1 - np.minimum(noise / self.slopes, 1) ** 4, 1e-3)
        clear[self.slopes < least * self.slopes.max()] = 1e-6
        scores = clear * self.slopes * self.areas**_AREA_WEIGHT * (1 - self.areas) ** _REST_WEIGHT
        # A few glaring objects must not outvote many that are dim, but beyond doubt.
        longest = self.lengths[self.slopes > _BEYOND_DOUBT * noise].max(initial=1e-9)
        scores *= np.minimum(self.lengths / (_MOST_OBJECTS * longest), 1)
        return float(np.average(self.levels, weights=(scores / scores.max()) ** 32))

    def upper_split(self) -> float:
        """The level that parts the upper half of the values into two clusters, ink aside."""
        upper = self.values[len(self.values) // 2 :].astype(np.float64)
        upper = upper[upper <= upper[0] + _INK * (_quantile(upper, 0.9) - upper[0]) + 1e-6]
        sizes = np.arange(1, len(upper))
        excess = np.cumsum(upper - upper.mean())[:-1]
        return float(upper[np.argmax(excess**2 / (sizes * sizes[::-1]))])


def _quantile(ascending: Floats, share: float) -> float:
    return float(ascending[int(share * len(ascending))])


def _corners(image: Floats, step: int) -> Floats:
    """(4, n): the squares of every `step`-th row."""
    _, depth, height, _ = image.shape
    z, y = np.divmod(np.arange(0, depth * (height - 1), step), height - 1)
    upper, lower = image[0, z, y], image[0, z, y + 1]
    return np.reshape([upper[:, :-1], upper[:, 1:], lower[:, :-1], lower[:, 1:]], (4, -1))
