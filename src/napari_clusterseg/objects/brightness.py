"""Reduce an image's channels to the one plane of brightness that the network reads."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Floats, exact_float
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.numerics.median import adaptive_median
from napari_clusterseg.objects.network import Kind
from napari_clusterseg.prepare.denoising import extremes, has_impulses
from napari_clusterseg.prepare.intensity import IntensityScale

_N_SAMPLES = 2**16
_TAIL = 0.0005  # the share of values at each end that does not set the scale
_HARMLESS = 0.002  # a share of impulses that the network ignores by itself
_LIMIT = 50.0  # spans from the level; more would only swamp a pixel's surroundings
_VESSELS = (0.2, 0.7, 0.1)  # Blood absorbs green, and a fundus is saturated in red.
_HAEMATOXYLIN = (0.8, 0.2, 0.0)  # Eosin lets red through, and takes green.
_BLACK = 0.1  # of white; added to the light, so that a black pixel's density is finite


class Brightness(Parameters):
    """How the channels become one signal, whose median is 0 and whose extremes are near 1 or -1."""

    weights: tuple[float, ...]
    """Of each channel in the sum."""
    white: float | None = Field(None, gt=0)
    """For stained tissue, the light without stain. The signal is then minus the optical density."""
    impulses: IntensityScale | None = None
    """The range at whose ends dead and hot pixels lie, if there are enough to need replacing."""
    level: float = 0
    span: float = Field(1, gt=0)
    step: float = Field(0, ge=0)
    """One grey level, in the signal's units. 0 for fractions, and for a mask of 0 and 1."""

    @classmethod
    def fit(cls, blocks: Sequence[Block], kind: Kind) -> Self:
        """Measure the valid pixels of these blocks."""
        scale = IntensityScale.fit(blocks)
        is_speckled = any(has_impulses(scale.apply(block), scale, _HARMLESS) for block in blocks)
        impulses = scale if is_speckled else None
        values = np.hstack([_sample(b, impulses, _N_SAMPLES // len(blocks)) for b in blocks])
        weights, white = np.full(len(values), 1 / len(values)), None
        if not blocks[0].rgb:
            # Channels of a microscope have unrelated units, so each counts by its own range.
            weights = weights / [_level_and_span(channel)[1] for channel in values]
        elif kind == "nuclei" and _is_stained(values):
            weights, white = np.array(_HAEMATOXYLIN), float(np.quantile(values[0], 0.99))
        elif kind == "lines":
            weights = np.array(_VESSELS)
        mixed = cls(weights=tuple(weights.tolist()), white=white, impulses=impulses)
        level, span = _level_and_span(mixed._mixed(values))
        is_rounded = blocks[0].pixels.dtype.kind != "f" and np.ptp(values) > 1
        step = float(weights.max() / span) if is_rounded else 0
        return mixed.model_copy(update={"level": level, "span": span, "step": step})

    def of(self, block: Block) -> Floats:
        """(Z, Y, X) float32. Pixels that are not finite read as the level."""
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
        return signal.clip(-_LIMIT, _LIMIT, out=signal).astype(np.float32, copy=False)

    def _mixed(self, pixels: np.ndarray) -> Floats:
        exact = exact_float(pixels)
        first, *rest = (
            np.multiply(channel, weight, dtype=exact)
            for channel, weight in zip(pixels, self.weights, strict=True)
        )
        total = sum(rest, first)
        return total if self.white is None else np.log(total.clip(0) / self.white + _BLACK)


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
