"""Decide once for all the images of a run: one model, or the size and polarity of objects."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median_low, mode

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.image import Block, Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, within
from napari_clusterseg.core.sampling import sample_blocks
from napari_clusterseg.io.folders import note_of
from napari_clusterseg.methods.object_finder import ObjectFinder
from napari_clusterseg.workflows.folders import outputs
from napari_clusterseg.workflows.folders.job import FileJob
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.segment import in_order, run_recipe

_MOST_IMAGES = 64  # that one model is fitted on
_SAMPLE_PIXELS = 2**23  # from all of them
_MOST_VOTERS = 8  # images that are asked for their objects' size and polarity
_MAJORITY = 0.75
_LIKE_SIZES = 1.6  # a ratio


def fit_one_model(jobs: Sequence[FileJob], progress: Progress) -> Recipe:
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
    names: tuple[str, ...] = ()
    with notices.collecting():
        for n_shares, stored, inner in _some_images(jobs, _MOST_IMAGES, progress):
            with suppress(ValueError, OSError):
                names = names or stored.channel_names
                recipe = replace(recipe, method=in_order(recipe.method, names, stored))
                image = stored.only(recipe.method.channel).as_grey_if_grey()
                blocks = sample_blocks(image, inner, _SAMPLE_PIXELS // n_shares)
                by_kind[image.n_channels, image.frame_shape[0] == 1] += map(_copied, blocks)
    if not by_kind:
        raise ValueError("None of the sampled images could be read, so no model can be fitted.")
    blocks = max(by_kind.values(), key=len)
    wide = [block.pixels for block in blocks if block.pixels.dtype != np.uint8]
    if len(wide) < len(blocks) and any((pixels > 255).any() for pixels in wide):
        raise ValueError("One model cannot suit both 8-bit and deeper images. Run each kind apart.")
    # The patches become frames, but are no time-lapse.
    plain = replace(recipe, method=recipe.method.changed(follow_exposure=False, channel=None))
    result = run_recipe(plain, _as_frames(blocks), progress)
    for message in result.warnings:
        notices.warn(message)
    return replace(result.fitted_recipe, method=recipe.method, source=recipe.source)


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


def settle_objects(jobs: Sequence[FileJob], progress: Progress) -> Recipe:
    """The recipe with one size and polarity, if the images form a plate or `one_model` is set.

    In a plate, all images have one shape and pixel size, and most agree on their objects.
    """
    recipe, is_forced = jobs[0].recipe, jobs[0].options.one_model
    finder = recipe.method
    assert isinstance(finder, ObjectFinder)
    if (finder.size and finder.polarity != "auto") or not (is_forced or _are_taken_alike(jobs)):
        return recipe
    if (earlier := _settled_earlier(jobs)) is not None:  # Further wells must not change the vote.
        return replace(recipe, method=finder.changed(size=earlier.size, polarity=earlier.polarity))
    votes: list[tuple[float, str]] = []
    with notices.collecting():
        for _, image, inner in _some_images(jobs, _MOST_VOTERS, progress):
            with suppress(ValueError, OSError):
                votes += filter(None, [finder.size_and_polarity(image, inner)])
    if not votes:
        return recipe
    polarity = mode(each for _, each in votes)
    size = median_low(width for width, each in votes if each == polarity)
    agree = [
        each == polarity and 1 / _LIKE_SIZES < width / size < _LIKE_SIZES for width, each in votes
    ]
    if np.mean(agree) < _MAJORITY and not is_forced:
        return recipe
    return replace(recipe, method=finder.changed(size=size, polarity=polarity))


def _are_taken_alike(jobs: Sequence[FileJob]) -> bool:
    kinds = []
    for job in jobs:
        with suppress(ValueError, OSError), notices.collecting():  # The run will list it.
            for entry in job.entries():
                calibration = entry.series.calibration
                kinds.append((entry.series.pixels.shape, calibration.scale, calibration.unit))
    return len(kinds) > 1 and all(kind == kinds[0] for kind in kinds)


def _settled_earlier(jobs: Sequence[FileJob]) -> ObjectFinder | None:
    """The settings in an output that is still up to date."""
    existing = outputs.existing([job.output for job in jobs])
    for job in jobs:
        for note in filter(None, map(note_of, sorted(existing[job.output]))):
            with suppress(OSError):
                if note.recipe and note.job == job.checksum:
                    method = Recipe.from_json(note.recipe).method
                    return method if isinstance(method, ObjectFinder) else None
    return None


def _some_images(
    jobs: Sequence[FileJob], most: int, progress: Progress
) -> Iterator[tuple[int, Image, Progress]]:
    """Images that are spread over the run, each after the n of its 1/n share in a sample."""
    chosen = _spread(len(jobs), most)
    for done, at in enumerate(chosen):
        inner = within(progress, "Sampling images", done, len(chosen))
        inner("", 0, 1)
        # The run itself will list what is wrong with this file.
        with suppress(ValueError, TypeError, OSError):
            entries = jobs[at].entries()
            places = _spread(len(entries), most // len(chosen))
            for place in places:
                image = jobs[at].read(entries[place])[1]
                yield len(chosen) * len(places), image, inner
