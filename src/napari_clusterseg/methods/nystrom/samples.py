"""The few thousand pixels from which Nyström's landmarks and eigenvectors are found."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block
from napari_clusterseg.methods.nystrom.models import positions
from napari_clusterseg.solvers.kmeans import kmeans

_POOL = 2**16  # pixels among which rare values are sought
_TYPICAL_VALUES = 16


@dataclass(frozen=True, eq=False)
class Sample:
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


def lattice_sample(blocks: Sequence[Block], values: Callable[[int], Floats], count: int) -> Sample:
    """About `count` valid pixels, evenly spaced. `values(i)` gives those of block i."""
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
        parts.append(
            (places, positions(at, block).T, _values_at(planes, at).T, _gradients(planes, at))
        )
    places, spots, seen, gradients = map(np.concatenate, zip(*parts, strict=True))
    steps: Floats = np.divide(blocks[0].spacing, min(blocks[0].spacing)) * strides
    return Sample(places, spots, seen, gradients, np.ones(len(places)), steps)


def _strides(blocks: Sequence[Block], count: int) -> Integers:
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
) -> Sample:
    """At most `count` pixels, among which rare values are common, and weigh little."""
    pool = lattice_sample(blocks, values, _POOL)
    if len(pool.values) <= count:
        return pool
    some = pool.values[rng.integers(len(pool.values), size=count)]
    _, typical, _ = kmeans(some, some[:_TYPICAL_VALUES], 3)
    rarity = np.min([np.square(pool.values.T - each[:, None]).sum(axis=0) for each in typical], 0)
    odds = np.cumsum(rarity + (rarity.mean(dtype=np.float64) or 1), dtype=np.float64)
    draws = np.searchsorted(odds, (np.arange(count) + rng.random(count)) * odds[-1] / count)
    kept, repeats = np.unique(draws, return_counts=True)
    weights = repeats / np.diff(odds, prepend=0)[kept]
    rows = (array[kept] for array in (pool.places, pool.positions, pool.values, pool.gradients))
    places, spots, seen, gradients = rows
    return Sample(places, spots, seen, gradients, weights / weights.mean(), pool.steps)
