"""Fit one model on a sample of many images, so that a class is the same in all of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from napari_clusterseg import notices
from napari_clusterseg.block import Block
from napari_clusterseg.features.sampling import sample_blocks
from napari_clusterseg.image import Image
from napari_clusterseg.limits import require_memory
from napari_clusterseg.pipeline.batch.one_image import Job
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.pipeline.segment import run_recipe
from napari_clusterseg.progress import Progress, within

_MOST_IMAGES = 64
_SAMPLE_PIXELS = 2**23


def fit_one_model(jobs: Sequence[Job], progress: Progress) -> Recipe:
    recipe, options = jobs[0].recipe, jobs[0].options
    if recipe.model is not None:
        return recipe
    if recipe.method.finds_regions:
        raise ValueError("Regions belong to one image, so they have no model. Aim for classes.")
    if options.hints or options.superpixels or options.extra_views:
        raise ValueError(
            "One model cannot be fitted with hints, superpixels or extra views. Segment one image "
            "with them, save its recipe, and run that on the rest."
        )
    by_kind: dict[object, list[Block]] = defaultdict(list)
    chosen = _spread(len(jobs), _MOST_IMAGES)
    for done, at in enumerate(chosen):
        inner = within(progress, "Sampling images", done, len(chosen))
        inner("", 0, 1)
        # The run itself will list what is wrong with this file.
        with suppress(ValueError, TypeError, OSError), notices.collecting():
            entries = jobs[at].entries()
            places = _spread(len(entries), _MOST_IMAGES // len(chosen))
            for place in places:
                image = jobs[at].read(entries[place])[1].as_grey_if_grey()
                blocks = sample_blocks(image, inner, _SAMPLE_PIXELS // len(chosen) // len(places))
                by_kind[image.n_channels, image.frame_shape[0] == 1] += map(_copied, blocks)
    if not by_kind:
        raise ValueError("None of the sampled images could be read, so no model can be fitted.")
    result = run_recipe(recipe, _as_frames(max(by_kind.values(), key=len)), progress)
    for message in result.warnings:
        notices.warn(message)
    return replace(result.fitted_recipe, source=recipe.source)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, most)).round().astype(int).tolist()


def _copied(block: Block) -> Block:
    """A patch is a view, which would keep its whole image in memory."""
    mask = None if block.mask is None else block.mask.copy()
    return replace(block, pixels=block.pixels.copy(), mask=mask)


def _as_frames(blocks: Sequence[Block]) -> Image:
    """One frame for each block. The smaller ones are padded, and the padding is masked out."""
    shape = (len(blocks), *np.max([block.pixels.shape for block in blocks], axis=0).tolist())
    dtype = np.result_type(*{block.pixels.dtype for block in blocks})
    advice = "Fit on one image, save its recipe, and run that."
    require_memory(np.prod(shape) * (dtype.itemsize + 1), "A sample of these images", advice)
    pixels, mask = np.zeros(shape, dtype), np.zeros((shape[0], *shape[2:]), bool)
    for frame, block in enumerate(blocks):
        depth, height, width = block.shape
        pixels[frame, :, :depth, :height, :width] = block.pixels
        mask[frame, :depth, :height, :width] = True if block.mask is None else block.mask
    first = blocks[0]
    inside = None if mask.all() else mask
    return Image.from_array(pixels, axes="TCZYX", spacing=first.spacing, rgb=first.rgb, mask=inside)
