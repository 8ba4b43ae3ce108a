"""The aim "regions": each frame is cut on its own, on a reduced level if it is large."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from napari_clusterseg import tiles
from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.features.enlargement import cell_middles, owning_cells
from napari_clusterseg.features.reduction import FULL_SIZE, reduced_frames, reduction_factors
from napari_clusterseg.features.superpixels.treatment import Treatment
from napari_clusterseg.image import NO_USABLE_PIXEL, Image
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import Fit, Model, Report
from napari_clusterseg.methods.multiview.base import MultiViewMethod, report_of
from napari_clusterseg.methods.multiview.scene import Scene
from napari_clusterseg.progress import Progress, within_several

_PLANE_PIXELS, _VOLUME_PIXELS = 2**19, 2**21  # of the level that is measured
_LEVEL_VALUES = 2**24
_PIXELS_A_SUPERPIXEL = 64  # on that level, at the least


class _Frame(NamedTuple):
    superpixels: Integers
    """The level's, from 1; 0 where it is not valid."""
    labels: Integers
    """By superpixel, likewise."""
    values: Floats
    treatment: Treatment


class RegionModel(Model):
    """The superpixels of each frame and their regions. It suits no other image."""

    frames: dict[int, Any]
    frame_shape: Shape
    factors: Shape
    """How many pixels one of the frames' level stands for."""
    is_split: bool

    @property
    def n_labels(self) -> int:
        return max(int(frame.labels.max()) for frame in self.frames.values())

    @property
    def is_portable(self) -> bool:
        return False

    @property
    def is_connected(self) -> bool:
        return self.is_split

    def halo(self, image: Image) -> Shape:
        reach = np.max([frame.treatment.reach for frame in self.frames.values()], axis=0)
        z, y, x = np.where(np.greater(self.factors, 1), self.factors + reach, 0).tolist()
        return z, y, x

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self.frames[block.frame].labels.take(self.superpixels(block, progress)[0])

    def superpixels(self, block: Block, progress: Progress) -> Integers:
        """(1, Z, Y, X) from 1, and 0 where the block is not valid."""
        if block.is_empty:
            return np.zeros((1, *block.shape), np.uint8)
        frame = self.frames[block.frame]
        if self.factors == FULL_SIZE:
            return frame.superpixels[None, *block.window]
        first, *others = frame.treatment.layers(block, progress)
        planes = np.concatenate([first, *others]) if others else first
        middles = list(map(cell_middles, self.frame_shape, self.factors))
        means = frame.values.T.take(frame.superpixels.astype(int) - 1, axis=1)
        owners = owning_cells(planes, block.origin, middles, frame.superpixels, means)
        numbers = frame.superpixels.take(owners)
        return (numbers if block.valid is None else numbers * block.valid)[None]


def fit_regions(method: MultiViewMethod, image: Image, progress: Progress) -> Fit:
    factors = _level(method, image)
    frames, report = {}, None
    for block in reduced_frames(image, factors, progress):
        if block.is_empty:
            continue
        inner = within_several(progress, "Frames", block.frame, image.n_frames)
        scene = Scene.of(method, block, inner)
        partition = scene.regions(method, inner)
        report = report or report_of(partition)
        labels = np.concatenate([[0], partition.labels + 1])
        frames[block.frame] = _Frame(
            (scene.ids + 1).astype(np.min_scalar_type(len(labels))),
            labels.astype(np.min_scalar_type(labels.max())),
            scene.values,
            scene.treatment,
        )
    if report is None:
        raise ValueError(NO_USABLE_PIXEL)
    # The user's superpixels may themselves be in pieces, which only the pixels can tell.
    is_split = method.splits_pieces and (image.is_lazy or "superpixels" not in image.guides)
    model = RegionModel(
        n_channels=image.n_channels,
        frames=frames,
        frame_shape=image.frame_shape,
        factors=factors,
        is_split=is_split,
    )
    return _with_superpixels(model, report, image, progress)


def _level(method: MultiViewMethod, image: Image) -> Shape:
    """The factors of reduction, once it is clear that the work fits in memory."""
    n_channels = sum(array.shape[1] for array in (image.data, *image.extra_views))
    limit = _VOLUME_PIXELS if image.frame_shape[0] > 1 else _PLANE_PIXELS
    limit = min(limit, _LEVEL_VALUES // n_channels)
    limit = max(limit, (method.n_superpixels or 0) * _PIXELS_A_SUPERPIXEL)
    given = "superpixels" in image.guides
    factors = FULL_SIZE if given else reduction_factors(image, limit)
    n_pixels = math.prod(image.frame_shape) / math.prod(factors)
    require_memory(
        n_pixels * (80 + 24 * n_channels + 2 * image.n_frames),
        f"Finding regions in {image.n_frames:,} frame(s) of {image.frame_shape}",
        "Leave out your own superpixels, so that a reduced level is used."
        if given
        else 'Segment fewer frames at once, or set aim="classes".',
    )
    return factors


def _with_superpixels(model: RegionModel, report: Report, image: Image, progress: Progress) -> Fit:
    """Report the superpixels at full size. In memory, the model then keeps those."""
    (superpixels,) = tiles.map_tiles(
        image,
        model.superpixels,
        halo=model.halo(image),
        dtype=np.result_type(*(frame.superpixels for frame in model.frames.values())),
        progress=progress,
        stage="Outlining superpixels",
    )
    if not image.is_lazy:
        frames = {t: each._replace(superpixels=superpixels[t]) for t, each in model.frames.items()}
        model = model.model_copy(update={"frames": frames, "factors": FULL_SIZE})
    return Fit(model, replace(report, superpixels=image.to_user_axes(superpixels)))
