"""Reduce an image's channels to the one plane of brightness that the network reads."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Floats, exact_float
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.numerics.median import adaptive_median
from napari_clusterseg.objects.network import Kind
from napari_clusterseg.prepare.denoising import extremes, has_impulses, noise_level
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.margins import BlankMargins

_N_SAMPLES = 2**16
_TAIL = 0.0005  # the share of values at each end that does not set the scale
_HARMLESS = 0.002  # a share of impulses that the network ignores by itself
_LIMIT = 50.0  # spans from the level; more would only swamp a pixel's surroundings
_GRAIN_PERIOD = 128  # pixels
_VESSELS = (0.2, 0.7, 0.1)  # Blood absorbs green, and a fundus is saturated in red.
# In dense stroma only the red light, which eosin lets through, tells nuclei apart, and by its
# density. On a clear ground green helps too, and the palest nuclei need a gentler curve.
_DENSE, _CLEAR = 0.55, 0.85  # the median share of green light that gets through
_GREEN, _GLARE = (0.0, 0.4), (0.1, 1.0)


class Brightness(Parameters):
    """How the channels become one signal, whose median is 0 and whose extremes are near 1 or -1."""

    weights: tuple[float, ...]
    """Of each channel in the sum."""
    white: float | None = Field(None, gt=0)
    """For stained tissue, the light without stain. The signal is then minus the optical density."""
    glare: float = Field(0.1, gt=0)
    """The share of white that is added to the light, so that black has a finite density."""
    impulses: IntensityScale | None = None
    """The range at whose ends dead and hot pixels lie, if there are enough to need replacing."""
    margins: BlankMargins | None = None
    """What stitching or rotation has left blank. It counts as masked."""
    grain: float = Field(0, ge=0)
    """The noise that they are given. Between flat margins, an empty field looks like a cell."""
    level: float = 0
    span: float = Field(1, gt=0)
    step: float = Field(0, ge=0)
    """One grey level, in the signal's units. 0 for fractions, and for a mask of 0 and 1."""

    @classmethod
    def fit(cls, blocks: Sequence[Block], kind: Kind) -> Self:
        """Measure the valid pixels of these blocks."""
        scale = IntensityScale.fit(blocks)
        raws = [scale.apply(block) for block in blocks]
        impulses = scale if any(has_impulses(raw, scale, _HARMLESS) for raw in raws) else None
        if margins := BlankMargins.find(blocks, raws, scale):
            blocks = [field for field in map(margins.field, blocks) if not field.is_empty]
        values = np.hstack([_sample(b, impulses, _N_SAMPLES // len(blocks)) for b in blocks])
        weights, stain = np.full(len(values), 1 / len(values)), {}
        if not blocks[0].rgb:
            # Channels of a microscope have unrelated units, so each counts by its own range.
            weights = weights / [_level_and_span(channel)[1] for channel in values]
        elif kind == "nuclei" and _is_stained(values):
            white = float(np.quantile(values[0], 0.99))
            passed = np.median(values[1]) / white
            green, glare = (np.interp(passed, (_DENSE, _CLEAR), ends) for ends in (_GREEN, _GLARE))
            weights, stain = np.array([1 - green, green, 0]), {"white": white, "glare": glare}
        elif kind == "lines":
            weights = np.array(_VESSELS)
        mixed = cls(weights=tuple(weights.tolist()), impulses=impulses, margins=margins, **stain)
        level, span = _level_and_span(mixed._mixed(values))
        is_rounded = blocks[0].pixels.dtype.kind != "f" and np.ptp(values) > 1
        step = float(weights.max() / span) if is_rounded else 0
        fitted = mixed.model_copy(update={"level": level, "span": span, "step": step})
        if not margins:
            return fitted
        grain = noise_level([fitted.of(b)[None] for b in blocks], [b.valid for b in blocks])
        return fitted.model_copy(update={"grain": float(grain)})

    def field(self, block: Block) -> Block:
        """The block, masked to what lies within any blank margins."""
        return self.margins.field(block) if self.margins else block

    def of(self, block: Block) -> Floats:
        """(Z, Y, X) float32. Blank margins and pixels that are not finite read as the level."""
        if len(block.pixels) != len(self.weights):
            raise ValueError(
                f"These settings were found on an image of {len(self.weights)} channel(s), but "
                f"this one has {len(block.pixels)}."
            )
        with np.errstate(invalid="ignore", over="ignore"):
            signal = self._mixed(_cleaned(block, self.impulses))
            signal -= self.level
            signal /= self.span
        if block.pixels.dtype.kind == "f":
            signal[~np.isfinite(signal)] = 0
        if self.margins:
            is_inside = np.asarray(self.margins.field(replace(block, mask=None)).mask)
            signal = np.where(is_inside, signal, self.grain * _unit_noise(block))
        return signal.clip(-_LIMIT, _LIMIT, out=signal).astype(np.float32, copy=False)

    def _mixed(self, pixels: np.ndarray) -> Floats:
        exact = exact_float(pixels)
        first, *rest = (
            np.multiply(channel, weight, dtype=exact)
            for channel, weight in zip(pixels, self.weights, strict=True)
        )
        total = sum(rest, first)
        return total if self.white is None else np.log(total.clip(0) / self.white + self.glare)


def _unit_noise(block: Block) -> Floats:
    """(Y, X), pinned to the frame's corner so that tiles agree."""
    pattern = np.random.default_rng(0).standard_normal((_GRAIN_PERIOD,) * 2, np.float32)
    y, x = ((block.origin[axis] + np.arange(block.shape[axis])) % _GRAIN_PERIOD for axis in (1, 2))
    return pattern[np.ix_(y, x)]


def _cleaned(block: Block, impulses: IntensityScale | None) -> np.ndarray:
    if impulses is None:
        return block.pixels

    def clean() -> Floats:
        suspects = extremes(impulses.apply(block), impulses)
        return adaptive_median(block.pixels.astype(np.float32), suspects)

    return block.cached(("without impulses", impulses), clean)


def _sample(block: Block, impulses: IntensityScale | None, count: int) -> Floats:
    """(C, n) evenly spread valid pixels."""
    if block.valid is None:
        places = evenly(block.pixels[0].size, count)
    else:
        places = np.flatnonzero(block.valid)
        places = places[evenly(len(places), count)]
    z, y, x = np.unravel_index(places, block.shape)
    values = _cleaned(block, impulses)[:, z, y, x]
    # The median beside a missing pixel may be missing too.
    return values[:, np.isfinite(values).all(axis=0)].astype(np.float64)


def _level_and_span(values: Floats) -> tuple[float, float]:
    ranked, tail = np.sort(values), int(_TAIL * len(values))
    level = ranked[len(ranked) // 2]
    # A lone object on flat ground lies wholly in the tail.
    spans = (max(ranked[-1 - cut] - level, level - ranked[cut]) for cut in (tail, 0))
    return float(level), float(next((span for span in spans if span > 0), 1))


def _is_stained(colours: Floats) -> bool:
    """Whether the picture is in colour and lit from behind, so that no channel is mostly dark."""
    white = np.quantile(colours, 0.99)
    is_coloured = np.ptp(colours, axis=0).mean() > 0.02 * white
    return bool(white > 0 and is_coloured and np.median(colours, axis=1).min() > 0.15 * white)
