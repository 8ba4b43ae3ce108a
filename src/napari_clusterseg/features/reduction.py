"""A reduced level of a large or lazy image, made tile by tile."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import DTypeLike

from napari_clusterseg import tiles
from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.image import Image
from napari_clusterseg.progress import Progress, within_several

FULL_SIZE: Shape = (1, 1, 1)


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
