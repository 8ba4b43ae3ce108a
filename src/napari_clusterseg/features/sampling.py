"""Choose the patches of a large image that a model is fitted on."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from napari_clusterseg import tiles
from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block, Shape, Window
from napari_clusterseg.features.reduction import box_counts, combine_boxes
from napari_clusterseg.image import NO_USABLE_PIXEL, Image
from napari_clusterseg.progress import Progress, silent

SAMPLE_PIXELS = 2**21
_UNUSUAL_SHARE = 0.25
_GRAIN = 4  # pixels; anything smaller is averaged away before a patch is called unusual


def sample_blocks(
    image: Image, progress: Progress = silent, n_pixels: int = SAMPLE_PIXELS, *, wide: bool = False
) -> list[Block]:
    """Whole frames if they hold at most `n_pixels`, else patches. None is without valid pixels.

    Most patches are evenly spread. The rest are those least like them, so a rare class is kept.
    `wide` patches are fewer, but show whole objects.
    """
    if image.n_pixels <= n_pixels:
        places = [(frame, tiles.whole_frame(image)) for frame in range(image.n_frames)]
        blocks = [block for block in tiles.read_blocks(image, places) if not block.is_empty]
    else:
        blocks = tiles.read_blocks(image, _choose_patches(image, n_pixels, wide, progress))
        blocks = [replace(block, reusable=False) for block in blocks]
    if not blocks:
        raise ValueError(NO_USABLE_PIXEL)
    return blocks


def _choose_patches(
    image: Image, n_pixels: int, wide: bool, progress: Progress
) -> list[tuple[int, Window]]:
    plane, volume = ((1, 256, 256), (8, 128, 128)) if wide else ((1, 128, 128), (16, 64, 64))
    patch = plane if image.frame_shape[0] == 1 else volume
    found = tiles.scan_tiles(image, partial(_describe, patch), progress=progress, stage="Sampling")
    corners, traits = (np.concatenate(parts) for parts in zip(*found, strict=True))
    count = max(2, n_pixels // math.prod(map(min, patch, image.frame_shape)))
    if len(corners) > count:
        corners = corners[_spread_and_unusual(traits, count)]
    places = []
    for frame, *corner in corners.tolist():
        z, y, x = (slice(at, at + side) for at, side in zip(corner, patch, strict=True))
        places.append((frame, (z, y, x)))
    return places


def _describe(patch: Shape, block: Block) -> tuple[Integers, Floats]:
    """Each usable patch's (frame, z, y, x), and its darkest and brightest grain in each channel."""
    pixels = block.pixels if block.valid is None else np.where(block.valid, block.pixels, 0)
    grain = (1, _GRAIN, _GRAIN)
    with np.errstate(invalid="ignore"):
        grains = combine_boxes(np.add, pixels, grain) / box_counts(block, grain)
    grains_in_patch = (patch[0], patch[1] // _GRAIN, patch[2] // _GRAIN)
    traits = np.concatenate([combine_boxes(f, grains, grains_in_patch) for f in (np.fmin, np.fmax)])
    usable = ~np.isnan(traits[0])
    corners = np.argwhere(usable) * patch + block.origin
    return np.insert(corners, 0, block.frame, axis=1), traits[:, usable].T


def evenly(total: int, count: int) -> Integers:
    """One index from each of `count` runs, at a fixed random place: a stride could alias."""
    if total <= count:
        return np.arange(total)
    places = (np.arange(count) + np.random.default_rng(0).random(count)) * (total / count)
    return np.minimum(places.astype(np.intp), total - 1)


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
