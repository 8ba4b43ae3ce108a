"""What Nyström's kernel sees, which is ours: each pixel's features, and a sample of the pixels."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Shape, Spacing
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.numerics.filters import local_mean, reach_of
from napari_clusterseg.numerics.kmeans import kmeans
from napari_clusterseg.numerics.median import median_filter
from napari_clusterseg.prepare.colour import lightness
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.intensity import FILL_REACH

_GREY_LEVELS = 2.55  # in one step of lightness


class _Tuned:
    """Chosen on the BSDS500 training photographs."""

    chroma_gain = 1.5
    smooth = 1.0  # grey levels; anything fainter is no texture
    roughness_gain = 35.0  # grey levels for a factor of e
    roughness_reach = 3
    volume_reach = 1  # of a median; a wider cube costs five times as much
    pool, n_typical = 2**16, 16  # pixels among which rare values are sought, and common values


class KernelFeatures(Parameters):
    """A pixel's colour in grey levels, and how rough its place is."""

    preprocessing: Preprocessing
    grey: bool
    median_radius: int = Field(ge=0, le=3)
    texture: float = Field(ge=0)

    @property
    def n_colours(self) -> int:
        return 1 if self.grey else self.preprocessing.n_channels

    @property
    def n_values(self) -> int:
        return self.n_colours + (self.texture > 0)

    @property
    def steps(self) -> tuple[str, ...]:
        """What `values` does to the image."""
        done = {
            "conversion to grey": self.grey and self.preprocessing.n_channels > 1,
            "median filter": self.median_radius,
            "roughness": self.texture,
        }
        return tuple(filter(done.get, done))

    def halo(self) -> int:
        return FILL_REACH + max(
            self.median_radius, 3 + _Tuned.roughness_reach if self.texture else 0
        )

    def colours(self, block: Block, progress: Progress = silent) -> Floats:
        """(n_colours, Z, Y, X), unfiltered."""
        colours = self.preprocessing.colours(block)
        colours *= _GREY_LEVELS
        if self.grey:
            return lightness(colours, self.preprocessing.rgb)[None]
        if self.preprocessing.rgb:
            colours[1:] *= _Tuned.chroma_gain
        return colours

    def values(self, block: Block) -> Floats:
        """The filtered colours, then the roughness if texture counts."""
        values = colours = self.colours(block)
        if self.median_radius:
            values = median_filter(colours, self._window(block.spacing, block.shape[0]))
        if self.texture:
            light = lightness(colours, self.preprocessing.rgb)[None]
            values = np.concatenate([values, np.float32(self.texture) * _roughness(light)])
        return values

    def _window(self, spacing: Spacing, depth: int) -> Shape:
        z, y, x = reach_of(self.median_radius, spacing, depth)
        return (z, y, x) if z == 0 else (_Tuned.volume_reach, min(y, 2), min(x, 2))


def _roughness(light: Floats) -> Floats:
    # A median keeps an edge, so only what it removes is texture.
    detail = local_mean(np.abs(light - median_filter(light, (0, 1, 1))), (0, 1, 1))
    typical = median_filter(detail, (0, _Tuned.roughness_reach, _Tuned.roughness_reach))
    return _Tuned.roughness_gain * np.log(_Tuned.smooth + local_mean(typical, (0, 1, 1)))


def sharpened(values: Floats) -> Floats:
    """Cells that lie across an edge take the values of the nearer side, not a mixture."""
    for axis in range(1, 4):
        if values.shape[axis] < 3:
            continue
        values = np.moveaxis(values, axis, 1).copy()
        before, here, after = values[:, :-2], values[:, 1:-1], values[:, 2:]
        steps = np.square(np.diff(values, axis=1)).sum(axis=0)
        back, forth = steps[:-1], steps[1:]
        between = np.square(after - before).sum(axis=0) > back + forth
        np.copyto(here, np.where(back <= forth, before, after), where=between)
        values = np.moveaxis(values, 1, axis)
    return np.ascontiguousarray(values)


def positions(indices: ArrayLike, block: Block) -> Floats:
    """(3, n) places in the frame, in units of the block's finest spacing."""
    steps = np.divide(block.spacing, min(block.spacing))
    return ((np.transpose(indices) + block.origin) * steps).T.astype(np.float32)


class PixelSample(NamedTuple):
    places: Integers
    """(n, 4): frame, Z, Y and X in pixels."""
    positions: Floats
    """(n, 3) in units of the finest spacing."""
    values: Floats
    gradients: Floats
    weights: Floats
    """How much of the image each stands for."""
    steps: Floats
    """(3,): the lattice's step, in the units of `positions`."""


def lattice_sample(
    blocks: Sequence[Block], values: Callable[[int], Floats], count: float, *, steepness: bool
) -> PixelSample:
    """About `count` valid pixels, evenly spaced. `values(i)` gives those of block i.

    Without `steepness`, the gradients are left at 0.
    """
    strides = _strides(blocks, count)
    parts = []
    for index, block in enumerate(blocks):
        chosen = np.zeros(block.shape, bool)
        starts = (strides // 2 - block.origin) % strides
        chosen[tuple(map(slice, starts, block.shape, strides))] = True
        if block.valid is not None:
            chosen &= block.valid
        if not chosen.any():  # The lattice has missed a thin mask.
            chosen.flat[0 if block.valid is None else block.valid.argmax()] = True
        at, planes = np.array(np.nonzero(chosen)), values(index)
        places = np.insert(at.T + block.origin, 0, block.frame, axis=1)
        gradients = _gradients(planes, at) if steepness else np.zeros(len(places))
        parts.append((places, positions(at, block).T, _values_at(planes, at).T, gradients))
    places, spots, seen, gradients = map(np.concatenate, zip(*parts, strict=True))
    steps: Floats = np.divide(blocks[0].spacing, min(blocks[0].spacing)) * strides
    return PixelSample(places, spots, seen, gradients, np.ones(len(places)), steps)


def _strides(blocks: Sequence[Block], count: float) -> Integers:
    n_valid = sum(math.prod(b.shape) if b.valid is None else int(b.valid.sum()) for b in blocks)
    shape, strides = np.max([block.shape for block in blocks], axis=0), np.ones(3, np.intp)
    while n_valid > count * strides.prod() and (strides < shape).any():
        strides[np.where(strides < shape, strides * blocks[0].spacing, np.inf).argmin()] += 1
    return strides


def _values_at(planes: Floats, at: Integers) -> Floats:
    """(C, n) at the (3, n) places, or at the nearest ones inside."""
    flat = np.ravel_multi_index(tuple(at), planes.shape[1:], mode="clip")
    return planes.reshape(len(planes), -1).take(flat, axis=1)


def _gradients(planes: Floats, at: Integers) -> Floats:
    """Squared central differences, summed over channels and axes."""
    steps = np.eye(3, dtype=np.intp)[:, :, None]
    changes = [_values_at(planes, at + step) - _values_at(planes, at - step) for step in steps]
    return np.square(changes).sum(axis=(0, 1))


def value_sample(
    blocks: Sequence[Block], values: Callable[[int], Floats], count: int, rng: np.random.Generator
) -> PixelSample:
    """At most `count` pixels, among which rare values are common, and weigh little."""
    pool = lattice_sample(blocks, values, _Tuned.pool, steepness=False)
    if len(pool.values) <= count:
        return pool
    some = pool.values[rng.integers(len(pool.values), size=count)]
    _, typical, _ = kmeans(some, some[: _Tuned.n_typical], 3)
    rarity = np.min([np.square(pool.values.T - each[:, None]).sum(axis=0) for each in typical], 0)
    odds = np.cumsum(rarity + (rarity.mean(dtype=np.float64) or 1), dtype=np.float64)
    draws = np.searchsorted(odds, (np.arange(count) + rng.random(count)) * odds[-1] / count)
    kept, repeats = np.unique(draws, return_counts=True)
    weights = repeats / np.diff(odds, prepend=0)[kept]
    rows = (array[kept] for array in (pool.places, pool.positions, pool.values, pool.gradients))
    places, spots, seen, gradients = rows
    return PixelSample(places, spots, seen, gradients, weights / weights.mean(), pool.steps)
