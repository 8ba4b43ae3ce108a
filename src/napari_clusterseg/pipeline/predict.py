"""Apply a fitted model to a whole image, block by block."""

from functools import partial

import numpy as np

from napari_clusterseg import tiles
from napari_clusterseg.arrays import AnyArray, Floats, Integers
from napari_clusterseg.block import Block
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Model
from napari_clusterseg.progress import Progress, silent


def label_block(model: Model, block: Block, progress: Progress = silent) -> Integers:
    """(1, Z, Y, X) labels, 0 where the block is not valid."""
    dtype = np.min_scalar_type(model.n_labels)
    if block.is_empty:
        return np.zeros((1, *block.shape), dtype)
    labels = model.predict(block, progress).astype(dtype, copy=False)
    return (labels if block.valid is None else labels * block.valid)[None]


def _share_block(model: Model, block: Block, progress: Progress) -> Floats:
    if block.is_empty:
        return np.zeros((model.n_labels, *block.shape), np.float32)
    shares = model.memberships(block, progress).astype(np.float32, copy=False)
    return shares if block.valid is None else shares * block.valid


def predict_labels(model: Model, image: Image, progress: Progress = silent) -> AnyArray:
    """Labels in the user's axes; lazy for a lazy image."""
    frames = tiles.map_tiles(
        image,
        partial(label_block, model),
        halo=model.halo(image),
        dtype=np.min_scalar_type(model.n_labels),
        progress=progress,
        stage="Labelling",
    )
    return image.to_user_axes(frames[0])


def predict_memberships(model: Model, image: Image, progress: Progress = silent) -> AnyArray:
    """The class axis, then the user's axes; lazy for a lazy image."""
    frames = tiles.map_tiles(
        image,
        partial(_share_block, model),
        halo=model.halo(image),
        dtype=np.float32,
        n_planes=model.n_labels,
        progress=progress,
        stage="Memberships",
    )
    return image.to_user_axes(frames)
