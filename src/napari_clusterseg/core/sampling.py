"""Small stand-ins for a large or lazy image: a reduced level, or a sample of its patches."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
from numpy.typing import DTypeLike

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import Floats, Integers, exact_float
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Block, Image, Shape, Window
from napari_clusterseg.core.progress import Progress, silent, within_several

FULL_SIZE: Shape = (1, 1, 1)
SAMPLE_PIXELS = 2**21
_GLANCES, _GLANCE_LENGTH = 48, 256
_UNUSUAL_SHARE = 0.25
_GRAIN = 4  # pixels; anything smaller is averaged away before a patch is called unusual


def reduced_shape(shape: Shape, factors: Shape) -> Shape:
    z, y, x = (-(-size // factor) for size, factor in zip(shape, factors, strict=True))
    return z, y, x


def reduction_factors(image: Image, max_pixels: int) -> Shape:
    """Powers of two along Z, Y and X that leave at most `max_pixels`, as near cubes as may be."""
    factors = FULL_SIZE
    while math.prod(shape := reduced_shape(image.frame_shape, factors)) > max_pixels:
        sides = np.where(np.greater(shape, 1), np.multiply(factors, image.spacing), np.inf)
        z, y, x = np.where(sides < 1.5 * sides.min(), 2, 1) * factors
        factors = int(z), int(y), int(x)
    return factors


def reduced_frames(image: Image, factors: Shape, progress: Progress) -> Iterator[Block]:
    """Each frame as the means of its valid pixels in boxes of `factors`, with its extra views.

    A box is valid if any of its pixels is. Only at full size does a block keep other guides.
    """
    for frame in range(image.n_frames):
        if factors == FULL_SIZE:
            yield from tiles.read_blocks(image, [(frame, tiles.whole_frame(image))])
        else:
            inner = within_several(progress, "Reducing", frame, image.n_frames)
            yield _reduce_frame(image, frame, factors, inner)


def _reduce_frame(image: Image, frame: int, factors: Shape, progress: Progress) -> Block:
    guides = {name: guide for name, guide in image.guides.items() if name == "mask"}
    one = replace(image, guides=guides).one_frame(frame)
    parts = tiles.scan_tiles(one, partial(_tile_sums, factors), progress=progress, stage="Reducing")
    totals = np.zeros((len(parts[0][1]), *reduced_shape(image.frame_shape, factors)))
    for corner, sums in parts:
        window = (slice(at, at + side) for at, side in zip(corner, sums.shape[1:], strict=True))
        totals[:, *window] += sums
    counts, means = totals[0], totals[1:] / np.maximum(totals[0], 1)
    channel_counts = [array.shape[1] for array in (image.data, *image.extra_views)]
    pixels, *views = np.split(means, np.cumsum(channel_counts)[:-1])
    z, y, x = np.multiply(image.spacing, factors).tolist()
    return Block(pixels, counts > 0, (z, y, x), image.rgb, frame, extra_views=tuple(views))


def _tile_sums(factors: Shape, block: Block) -> tuple[list[int], Floats]:
    """The tile's corner in the level, and its counts of valid pixels, then sums by channel."""
    arrays = [block.pixels, *block.extra_views]
    if block.valid is not None:
        arrays = [np.where(block.valid, array, 0) for array in arrays]
    sums = [box_counts(block, factors), *(box_sums(array, factors) for array in arrays)]
    return np.floor_divide(block.origin, factors).tolist(), np.concatenate(sums)


def box_counts(block: Block, factors: Shape) -> np.ndarray:
    """(1, Z, Y, X): how many valid pixels each box holds."""
    if block.valid is not None:
        return box_sums(block.valid[None], factors)
    sides = zip(block.shape, factors, strict=True)
    z, y, x = np.ix_(*(np.minimum(f, n - np.arange(0, n, f)) for n, f in sides))
    return (z * y * x)[None]


def box_sums(planes: np.ndarray, factors: Shape) -> Floats:
    """Add up (C, Z, Y, X) values within boxes. Those at the far edges may be smaller."""
    # float32 holds sums of small integers exactly, but would lose a float's detail to its offset.
    dtype = np.float32 if planes.dtype.itemsize == 1 else np.float64
    return combine_boxes(np.add, planes, factors, dtype)


def combine_boxes(
    combine: np.ufunc, planes: np.ndarray, factors: Shape, dtype: DTypeLike = np.float64
) -> Floats:
    """Combine (C, Z, Y, X) values within boxes, such as by their sum or their least."""
    for axis, side in enumerate(factors, 1):
        if side > 1:
            # Whole strided slices: several times as fast as `reduceat` on short runs.
            parts = np.moveaxis(planes, axis, 0)
            total: Floats = parts[::side].astype(dtype)
            for offset in range(1, side):
                part = parts[offset::side]
                combine(total[: len(part)], part, out=total[: len(part)])
            planes = np.moveaxis(total, 0, axis)
    return planes


def sample_blocks(
    image: Image, progress: Progress = silent, n_pixels: int = SAMPLE_PIXELS, *, side: int = 128
) -> list[Block]:
    """Whole frames if they hold at most `n_pixels`, else patches. None is without valid pixels.

    Most patches are evenly spread. The rest are those least like them, so a rare class is kept.
    Those of a longer `side`, a power of two, are fewer but show whole objects.
    """
    if image.n_pixels <= n_pixels:
        places = [(frame, tiles.whole_frame(image)) for frame in range(image.n_frames)]
        blocks = [block for block in tiles.read_blocks(image, places) if not block.is_empty]
    else:
        blocks = tiles.read_blocks(image, _choose_patches(image, n_pixels, side, progress))
        blocks = [replace(block, reusable=False) for block in blocks]
    if not blocks:
        raise ValueError(NO_USABLE_PIXEL)
    return blocks


def glance(image: Image) -> Floats:
    """(C, n) valid values from short rows all over the image. Little of a lazy one is read."""
    shape = image.n_frames, *image.frame_shape
    places = []
    for frame, z, y, x in np.random.default_rng(0).integers(shape, size=(_GLANCES, 4)).tolist():
        places.append((frame, (slice(z, z + 1), slice(y, y + 1), slice(x, x + _GLANCE_LENGTH))))
    blocks = tiles.read_blocks(image, places)
    values = [b.pixels[:, 0, 0] if b.valid is None else b.pixels[:, b.valid] for b in blocks]
    return np.hstack(values, dtype=np.float64)


def _choose_patches(
    image: Image, n_pixels: int, side: int, progress: Progress
) -> list[tuple[int, Window]]:
    patch = (1, side, side) if image.frame_shape[0] == 1 else (2048 // side, side // 2, side // 2)
    found = tiles.scan_tiles(image, partial(_describe, patch), progress=progress, stage="Sampling")
    corners, traits = (np.concatenate(parts) for parts in zip(*found, strict=True))
    count = max(2, n_pixels // math.prod(map(min, patch, image.frame_shape)))
    if len(corners) > count:
        corners = corners[_spread_and_unusual(traits, count)]
    places = []
    for frame, *corner in corners.tolist():
        z, y, x = (slice(at, at + size) for at, size in zip(corner, patch, strict=True))
        places.append((frame, (z, y, x)))
    return places


def _describe(patch: Shape, block: Block) -> tuple[Integers, Floats]:
    """Each usable patch's (frame, z, y, x), and its darkest and brightest grain in each channel."""
    pixels = block.pixels if block.valid is None else np.where(block.valid, block.pixels, 0)
    grain = (1, _GRAIN, _GRAIN)
    with np.errstate(invalid="ignore"):
        grains = combine_boxes(np.add, pixels, grain, exact_float(pixels)) / box_counts(
            block, grain
        )
    least = most = grains
    for axis, side in (3, patch[2] // _GRAIN), (2, patch[1] // _GRAIN), (1, patch[0]):
        starts = np.arange(0, grains.shape[axis], side)
        least, most = np.fmin.reduceat(least, starts, axis), np.fmax.reduceat(most, starts, axis)
    traits = np.concatenate([least, most])
    usable = ~np.isnan(traits[0])
    corners = np.argwhere(usable) * patch + block.origin
    return np.insert(corners, 0, block.frame, axis=1), traits[:, usable].T


def evenly(total: int, count: int) -> Integers:
    """One index from each of `count` runs, at a fixed random place: a stride could alias."""
    if total <= count:
        return np.arange(total)
    places = _jittered(count) * (total / count)
    return np.minimum(places.astype(np.intp), total - 1)


@lru_cache(8)
def _jittered(count: int) -> Floats:
    return np.arange(count) + np.random.default_rng(0).random(count)


def _spread_and_unusual(traits: Floats, count: int) -> Integers:
    chosen = evenly(len(traits), count - math.ceil(count * _UNUSUAL_SHARE)).tolist()
    ranges = np.ptp(traits, axis=0)
    traits = traits / np.where(ranges > 0, ranges, 1)
    distance = np.full(len(traits), np.inf)
    for step in range(count):
        if step == len(chosen):
            chosen.append(int(distance.argmax()))
        distance = np.minimum(distance, np.square(traits - traits[chosen[step]]).sum(axis=1))
    return np.unique(chosen)
