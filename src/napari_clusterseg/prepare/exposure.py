"""Follow bleaching and changes of exposure through a time-lapse, so that its classes hold.

A frame's contrasts are its values less the background's. A change of exposure multiplies them all,
which slides their histogram along a logarithmic axis. A class that appears or vanishes only adds or
removes a peak there, and growth only changes the peaks' heights. Where two frames show the same
scene, at rest or panned, the ratio of its spreads is the surer measure.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import irfft2, rfft2
from scipy.ndimage import gaussian_filter1d

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.image import Block, Exposure, Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.prepare.intensity import sorted_windows
from napari_clusterseg.prepare.pixel_samples import coordinates

_SAMPLES = 8192  # of a frame
_FEWEST = 8  # samples that stand out, without which a frame says nothing of its exposure
_BIN = 0.02  # of the logarithm of a contrast
_N_BINS = 700
_BLUR = 2.5  # bins
_FAINT = 0.6  # of the typical contrast
_DRIFT, _JUMP = 12, 80  # bins: the most that a frame may change by, and if its content does not
_UNCHANGED, _RELATED = 0.95, 0.3  # Bhattacharyya coefficients
_MOST_GAIN = 6.0  # a frame that is dimmer still has really faded
_GRID = 48  # squares along each side of the frame, in which a pan is measured
_SHARP, _SMOOTH = (gaussian_filter1d(np.eye(_GRID), width, 0) for width in (0.7, _GRID / 12))
_ALIKE, _BETTER = 0.4, 0.1  # a pan's correlation, and its lead over standing still
_SAME = 0.98  # the correlation of a scene at rest
_GLARE = 3  # deviations
_FARTHEST = 0.6  # the pan from a key frame, where the frame spans 2
_STEADY = 0.12  # of the contrast; a smaller change is left alone


class _Levels(NamedTuple):
    """Some of the 3x3 medians in one channel of a frame."""

    values: Floats
    noise: float
    sample: Floats
    """As `_sample` gave it, while `values` are sorted."""

    def gain_over(self, key: Self, pan: Floats) -> float | None:
        """The ratio of their spreads in what both show. None unless that is the same scene."""
        now, then = self._staying(-pan), key._staying(pan)
        if min(len(now), len(then)) < _FEWEST:
            return None
        now, then = _without_glare(now), _without_glare(then)
        ours, theirs = _covariance(now, now) - self.noise**2, _covariance(then, then) - key.noise**2
        if ours <= self.noise**2 or theirs <= key.noise**2:
            return None
        is_same = pan.any() or (
            len(now) == len(then) and _covariance(now, then) > _SAME * np.sqrt(ours * theirs)
        )
        return float(np.sqrt(ours / theirs)) if is_same else None

    def _staying(self, pan: Floats) -> Floats:
        values, *_, y, x = self.sample
        return values[(abs(y + pan[0]) < 1) & (abs(x + pan[1]) < 1)] if pan.any() else values

    def background(self, near: float | None = None, reach: float = 0) -> float | None:
        """The commonest level, or the commonest `near` another if there is one."""
        values = self.values
        if near is not None:
            values = values[abs(values - near) <= reach]
        if len(values) < max(1, 0.02 * len(self.values)):
            return None
        count = len(values) // 4  # The shortest run of a quarter of the values lies on the mode.
        start = np.argmin(values[count:] - values[: len(values) - count])
        mode = values[start + count // 2]
        return float(values[abs(values - mode) <= 3 * self.noise].mean())

    def contrasts(self, background: float) -> Floats:
        """Of the samples that stand out from the noise."""
        contrasts = self.values - background
        return contrasts[abs(contrasts) > 5 * self.noise]


def _without_glare(values: Floats) -> Floats:
    """A few glaring samples, which one frame hits and the other misses, must not decide."""
    deviations = values - values.sum() / len(values)
    most = _GLARE * np.sqrt(_covariance(deviations, deviations))
    return deviations.clip(-most, most)


def _covariance(first: Floats, second: Floats) -> float:
    return float(first @ second - first.sum() * second.sum() / len(first)) / len(first)


def measure_exposure(image: Image, progress: Progress) -> Exposure | None:
    """What brings each time point to the brightest one's exposure. None if that is steady."""
    n_times = image.label_shape[image.label_axes.index("T")] if "T" in image.axes else 1
    if n_times == 1:
        return None
    share = _SAMPLES * n_times / image.n_pixels
    parts = tiles.scan_tiles(image, partial(_sample, share), progress=progress, stage="Exposure")
    # Tiles come frame by frame, and the slices of a stack may be frames of their own.
    each = len(parts) // n_times
    frames = [np.concatenate(parts[at : at + each], axis=2) for at in range(0, len(parts), each)]
    pans = _pans(frames)
    courses = [
        _follow([_levels(frame[channel]) for frame in frames], pans)
        for channel in range(image.n_channels)
    ]
    gains, offsets = np.transpose(courses, (1, 2, 0))
    if (gains == 1).all() and not offsets.any():
        return None
    lowest, highest = (np.hstack([frame[:, row] for frame in frames]) for row in (1, 3))
    extremes = np.array([lowest.min(axis=1), highest.max(axis=1)])
    corrected = np.vstack(
        [*extremes, *(f[:, 0].T * g + o for f, g, o in zip(frames, gains, offsets, strict=True))]
    )
    limits = np.array([corrected.min(axis=0), corrected.max(axis=0)])
    n_slices = image.n_frames // n_times
    return Exposure(gains.repeat(n_slices, 0), offsets.repeat(n_slices, 0), extremes, limits)


def _sample(share: float, block: Block) -> Floats:
    """(C, 6, n): the middle, least, spread and greatest in some 3x3 windows, then their Y and X."""
    size = block.pixels[0].size
    places = evenly(size, round(share * size) + 1)
    if block.valid is not None:
        places = places[sorted_windows(block.valid, None, places)[:, 0]]
    sample = np.empty((len(block.pixels), 6, len(places)))
    for own, plane in zip(sample, block.pixels, strict=True):
        ranks = sorted_windows(plane, None, places).T.astype(float)
        middles = (
            ranks[3] + ranks[4] + ranks[5]
        ) / 3  # Medians of whole numbers would make a comb.
        own[:4] = middles, ranks[0], ranks[6] - ranks[2], ranks[8]
    _, ys, xs = coordinates(block)
    lines = places // len(xs)
    sample[:, 4], sample[:, 5] = ys.take(lines, mode="wrap"), xs[places - lines * len(xs)]
    return sample


def _pans(frames: Sequence[Floats]) -> list[tuple[int, Floats]]:
    """For each frame, an earlier key frame and how far the scene has moved since."""
    padded = 2 * _GRID, 2 * _GRID
    pans, key, reference = [], 0, rfft2(_thumbnail(frames[0]), padded)
    for time, frame in enumerate(frames):
        spectrum = rfft2(_thumbnail(frame), padded)
        matches = irfft2(spectrum * reference.conj())
        best = np.array(np.unravel_index(matches.argmax(), padded))
        has_moved = matches.max() > max(_ALIKE, matches[0, 0] + _BETTER)
        pan = has_moved * ((best + _GRID) % (2 * _GRID) - _GRID) * 2 / _GRID
        pans.append((key, pan))
        if abs(pan).max() > _FARTHEST or matches.max() < _ALIKE + _BETTER:
            key, reference = time, spectrum
    return pans


def _thumbnail(sample: Floats) -> Floats:
    """Of unit length, and without the smooth light that stays with the camera."""
    y, x = ((sample[0, 4:] + 1) * _GRID / 2).astype(int)
    values = sample[:, 0].sum(axis=0)
    values -= values.sum() / max(len(values), 1)
    sums, counts = (np.bincount(y * _GRID + x, each, _GRID**2) for each in (values, None))
    means = np.reshape(sums / np.maximum(counts, 1), (_GRID, _GRID))
    detail = _SHARP @ means @ _SHARP.T - _SMOOTH @ means @ _SMOOTH.T
    return detail / (np.linalg.norm(detail) or 1)


def _levels(sample: Floats) -> _Levels:
    medians, _, spreads, *_ = sample
    usual = np.sort(spreads)[len(spreads) // 4 : 1 + 3 * len(spreads) // 4]
    # In Gaussian noise, that spread is 1.1 sigma, and a median of nine varies by 0.41 sigma.
    return _Levels(np.sort(medians), 0.37 * float(usual.mean()) if len(usual) else 0, sample)


def _follow(frames: Sequence[_Levels], pans: Sequence[tuple[int, Floats]]) -> tuple[Floats, Floats]:
    """One channel's gain and offset at each time point."""
    backgrounds, shifts = np.full(len(frames), np.nan), np.zeros(len(frames))
    unit = max((float(np.ptp(each.values)) for each in frames if len(each.values)), default=0.0)
    background: float | None = None
    shift, contrast = 0, unit
    # Both have the first frame's exposure. The sum of all frames keeps errors from adding up.
    previous, seen = np.zeros((2, 2, _N_BINS))
    for time, (frame, (key, pan)) in enumerate(zip(frames, pans, strict=True)):
        if unit and (commonest := frame.background()) is not None:
            contrasts = frame.contrasts(commonest)
            histogram = _histogram(contrasts / unit)
            jump, match = _best_shift(histogram, previous, shift, _JUMP)
            if background is None or match > _UNCHANGED:
                background, shift = commonest, jump
            else:  # The content has changed, and the commonest level may now be another class.
                nearby = frame.background(background, _FAINT / 2 * contrast)
                background = background if nearby is None else nearby
                contrasts = frame.contrasts(background)
                histogram = _histogram(contrasts / unit)
            drift, match = _best_shift(histogram, seen, shift, _DRIFT)
            shift = drift if match > _RELATED else shift
            if key < time and (gain := frame.gain_over(frames[key], pan)):
                shift, seen = round(shifts[key] + np.log(gain) / _BIN), 0 * seen
            previous = _slid(histogram, shift)
            seen = seen + previous
            contrast = _typical(contrasts) if histogram.any() else contrast
        backgrounds[time], shifts[time] = np.nan if background is None else background, shift
    gains = np.minimum(np.exp(_BIN * (shifts.max() - shifts)), _MOST_GAIN)
    known = ~np.isnan(backgrounds)
    moved = np.ptp(backgrounds[known]) if known.any() else 0
    if not seen.any() or (gains.max() < 1 + _STEADY and moved < _STEADY * contrast):
        return np.ones(len(frames)), np.zeros(len(frames))
    backgrounds[~known] = backgrounds[known][0]
    return gains, backgrounds[shifts.argmax()] - gains * backgrounds


def _typical(contrasts: Floats) -> float:
    """The contrast above which half of their sum lies."""
    sizes = np.sort(abs(contrasts))
    return float(sizes[np.searchsorted(sizes.cumsum(), sizes.sum() / 2)])


def _histogram(contrasts: Floats) -> Floats:
    """(2, n_bins) shares of the bright and of the dark contrasts, by their logarithm."""
    counts = np.zeros((2, _N_BINS))
    if len(contrasts) >= _FEWEST:
        bins = np.rint(np.log(abs(contrasts)) / _BIN).astype(int) + _N_BINS * 2 // 3
        # Faint ones fade out: where noise cuts them off does not move with the exposure.
        weights = np.minimum(1, (contrasts / _typical(contrasts)) ** 2 / _FAINT**2)
        places = (contrasts < 0).astype(int), bins.clip(0, _N_BINS - 1)
        np.add.at(counts, places, weights / weights.sum())
    return gaussian_filter1d(counts, _BLUR)


def _slid(histogram: np.ndarray, shift: int) -> np.ndarray:
    return histogram.take(np.arange(shift, shift + _N_BINS), axis=1, mode="wrap")


def _best_shift(histogram: Floats, reference: Floats, start: int, reach: int) -> tuple[int, float]:
    """How far the histogram has slid from the reference, near `start`, and how well they match."""
    if not (histogram.any() and reference.any()):
        return start, 0
    ours = np.zeros((2, _N_BINS + 2 * reach))
    ours[:, reach:-reach] = _slid(np.sqrt(histogram), start)
    matches = np.add(*map(np.correlate, ours, np.sqrt(reference / reference.sum())))
    best = int(np.argmax(matches))
    # At the end of the reach, it is climbing towards the peak of another class.
    return (start + best - reach, matches[best]) if 0 < best < 2 * reach else (start, 0)
