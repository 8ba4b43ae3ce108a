"""Bring pixels of any type and range to float32 in 0..1."""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers, exact_float
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.sampling import box_sums
from napari_clusterseg.core.threads import map_strips, map_threads

FILL_REACH = 3
"""How far, along each axis, `IntensityScale.apply` carries values into invalid pixels."""

_TAIL = 0.001  # the share of pixels at each end that may be hot or dead
_TAIL_SAMPLES = 2**15
_STRIP_VALUES = 2**18
_CELL = (1, 4, 4)
_EDGE = 2.8  # times the mean step between pixels; noise alone reaches 1.8
_FAR_MIDDLE, _FAR_TOP = 1.5, 4.0  # times the range, for the median and the 95th percentile
_FAR_BELOW = 0.25  # of the least value that was seen
_COMPARABLE = 0.5  # of the widest channel's range; a channel that has this much is left alone


class IntensityScale(NamedTuple):
    """Each channel is clipped to its own range. All but the dim ones are then scaled together."""

    low: tuple[float, ...]
    high: tuple[float, ...]
    stretched: tuple[int, ...] = ()
    """Channels that show something but are dim beside the others. Each fills 0..1 by itself."""

    @classmethod
    def fit(cls, blocks: Sequence[Block]) -> Self:
        """Leave out the extreme 0.1% at each end, unless they form a spot: a rare, real class."""
        step = _sampling_step(blocks)
        measure, n_channels = partial(_robust_range, blocks, step), len(blocks[0].pixels)
        ranges = map_threads(
            measure, range(n_channels), at_once=1 + blocks[0].pixels.size // _STRIP_VALUES
        )
        if all(low == high for low, high in ranges):  # Lone pixels are all that there is to see.
            values = np.concatenate([_valid_values(b.pixels, b.valid) for b in blocks], axis=1)
            ranges = list(zip(values.min(axis=1), values.max(axis=1), strict=True))
        low, high = (tuple(map(float, end)) for end in zip(*ranges, strict=True))
        # Red, green and blue share one unit. Other channels have each their own dye and detector.
        is_dim = np.subtract(high, low) < _COMPARABLE * cls(low, high).span
        dim = [] if blocks[0].rgb else np.flatnonzero(is_dim).tolist()
        return cls(low, high, tuple(c for c in dim if _shows_edges(blocks, c, low[c], high[c])))

    def flattened(self, channels: Sequence[int]) -> Self:
        """With these channels held at the middle of their range, so that only the others count."""
        ends = np.array([self.low, self.high])
        ends[:, channels] = ends[:, channels].mean(axis=0)
        low, high = map(tuple, ends.tolist())
        widths = np.subtract(high, low)
        wide = np.flatnonzero(widths >= _COMPARABLE * widths.max()).tolist()
        return self._replace(low=low, high=high, stretched=tuple(sorted({*wide, *self.stretched})))

    @property
    def span(self) -> float:
        return (max(self.high) - min(self.low)) or 1.0

    @property
    def _units(self) -> tuple[Floats, Floats]:
        """Each channel's value at 0, and its step from there to 1."""
        return _measures(self)[:2]

    def apply(self, block: Block) -> Floats:
        """(C, Z, Y, X) contiguous float32. Invalid pixels take the value of a valid one nearby."""
        pixels = block.pixels
        n_channels, depth, height, width = pixels.shape
        exact = exact_float(pixels)
        low, high = self.limits
        origins, spans = np.array(self._units, exact)[..., None, None, None]
        scaled = np.empty(pixels.shape, np.float32)
        axis = 1 if depth > 1 else 2

        def scale(start: int, stop: int) -> None:
            strip = (slice(None),) * axis + (slice(start, stop),)
            values: Floats = pixels[strip].astype(exact, order="C")
            with np.errstate(over="ignore", invalid="ignore"):
                values -= origins
                np.divide(values, spans, out=scaled[strip], casting="same_kind")
            for plane, least, most in zip(scaled[strip], low, high, strict=True):
                plane.clip(least, most, out=plane)

        size = n_channels * width * (height if depth > 1 else 1)
        map_strips(scale, pixels.shape[axis], max(1, _STRIP_VALUES // size))
        if block.valid is not None:
            _fill(scaled, block.valid, (low + high) / 2)
        return scaled

    @property
    def limits(self) -> tuple[Floats, Floats]:
        """The least and the greatest scaled value of each channel."""
        return _measures(self)[2:]

    def is_far_from(self, values: Floats) -> bool:
        """Whether (C, n) values are on another scale, as those of another bit depth are.

        A dimmer image, an empty one and one with some glare are not.
        """
        origins, spans = self._units
        middle, top = (np.quantile(values, [0.5, 0.95], axis=1) - origins) / spans
        low, _ = self.limits
        is_above = (middle > _FAR_MIDDLE).any() or (top > _FAR_TOP).any()
        is_below = 0 <= values.max() < _FAR_BELOW * min(self.low) or (top < low - 1).any()
        are_fractions = 0 < abs(values).max() <= 1 and (values % 1).any() and self.span > 100
        return bool(is_above or is_below or are_fractions)

    def restore(self, values: Floats) -> Floats:
        """Bring (..., n_channels) values back to the image's own units."""
        origins, spans = self._units
        return np.asarray(values, np.float64) * spans + origins


@lru_cache(maxsize=16)
def _measures(scale: IntensityScale) -> tuple[Floats, Floats, Floats, Floats]:
    """Its units and its limits, which every block and step asks for."""
    low, high = ends = np.array([scale.low, scale.high])
    own = np.array([c in scale.stretched for c in range(len(low))]) & (high > low)
    origins, spans = np.where(own, low, low.min()), np.where(own, high - low, scale.span)
    least, greatest = ((ends - origins) / spans).astype(np.float32)
    return origins, spans, least, greatest


def _valid_values(pixels: np.ndarray, valid: Booleans | None) -> np.ndarray:
    return pixels.reshape(*pixels.shape[:-3], -1) if valid is None else pixels[..., valid]


def _sampling_step(blocks: Sequence[Block]) -> int:
    n_valid = sum(b.pixels[0].size if b.valid is None else b.valid.sum() for b in blocks)
    step = 1 + int(n_valid) // _TAIL_SAMPLES
    while math.gcd(step, blocks[0].shape[2]) > 1:  # It would visit only some of the columns.
        step += 1
    return step


def _robust_range(blocks: Sequence[Block], step: int, channel: int) -> tuple[float, float]:
    planes = [np.ascontiguousarray(block.pixels[channel]) for block in blocks]
    sample = [_valid_values(p, b.valid)[::step] for p, b in zip(planes, blocks, strict=True)]
    values = np.sort(np.concatenate(sample).astype(np.result_type(planes[0].dtype, np.float32)))
    tail = int(len(values) * _TAIL)
    low, high = values[[tail, -1 - tail]].astype(planes[0].dtype)
    for plane, block in zip(planes, blocks, strict=True):
        beyond = (plane < low) | (plane > high)
        places = np.flatnonzero(beyond if block.valid is None else beyond & block.valid)
        medians = sorted_windows(plane, block.valid, places)[:, 4]
        low, high = medians.min(initial=low), medians.max(initial=high)
    return float(low), float(high)


def sorted_windows(plane: np.ndarray, valid: Booleans | None, places: Integers) -> np.ndarray:
    """(n, 9): the 3x3 values at flat places, less the places that an invalid pixel would spoil."""
    _, height, width = plane.shape
    lines = places // width
    y, x = lines - lines // height * height, places - lines * width  # `%` is not vectorised
    rows = width * np.array([lines - (y > 0), lines, lines + (y < height - 1)])
    around = (rows[:, None] + np.array([x - (x > 0), x, x + (x < width - 1)])).reshape(9, -1)
    windows = plane.take(around if valid is None else around[:, valid.take(around).all(axis=0)])
    for turn in range(9):  # Swapping neighbours in all windows at once beats sorting each.
        lower, upper = windows[turn % 2 : 8 : 2], windows[turn % 2 + 1 :: 2]
        lower[:], upper[:] = np.minimum(lower, upper), np.maximum(lower, upper)
    return windows.T


def _shows_edges(blocks: Sequence[Block], channel: int, low: float, high: float) -> bool:
    """Whether a channel holds more than noise and a slow change of light."""
    noise, edges = [], []
    for block in blocks:
        plane = np.clip((block.pixels[channel] - np.float64(low)) / ((high - low) or 1), 0, 1)
        plane = plane if block.valid is None else np.where(block.valid, plane, np.nan)
        cells = box_sums(plane[None], _CELL)[0, :, :-1, :-1] / math.prod(_CELL)
        noise.append((plane[:, ::4, 2:] - plane[:, ::4, :-2]).ravel())
        # Second differences, over two cells, are blind to a slope.
        for lines in (cells, cells.swapaxes(1, 2)):
            edges.append((lines[..., 4:] - 2 * lines[..., 2:-2] + lines[..., :-4]).ravel())
    steps, grain = (abs(each[~np.isnan(each)]) for each in map(np.concatenate, (edges, noise)))
    if not (len(steps) and len(grain)):
        return False
    return np.quantile(steps, 1 - _TAIL) > _EDGE * grain.mean()


def _fill(planes: Floats, valid: Booleans, far: Floats) -> None:
    """Carry edge values outwards. The reach is bounded, so that a tile gets what the whole does."""
    missing = ~valid
    np.copyto(planes, far.reshape(-1, 1, 1, 1), where=missing)
    for axis in (2, 1, 0):
        gaps, values = np.moveaxis(missing, axis, 0), np.moveaxis(planes, axis + 1, 1)
        for to, source in [(slice(1, None), slice(-1)), (slice(-1), slice(1, None))] * FILL_REACH:
            reached = gaps[to] & ~gaps[source]
            if reached.any():
                np.copyto(values[:, to], values[:, source], where=reached)
                gaps[to] ^= reached
