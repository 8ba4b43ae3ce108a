"""Apply a fitted model to a whole image, block by block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from napari_clusterseg import tiles
from napari_clusterseg.arrays import AnyArray, Integers
from napari_clusterseg.block import Block
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Model
from napari_clusterseg.progress import Progress, silent


@dataclass(frozen=True)
class Prediction:
    """Something that a model gives for each pixel, and that is 0 where a pixel is not valid."""

    model: Model
    of_block: Callable[[Block, Progress], np.ndarray]
    dtype: DTypeLike
    n_planes: int = 1

    def __call__(self, block: Block, progress: Progress) -> np.ndarray:
        """(n_planes, Z, Y, X). The model never sees a block without a valid pixel."""
        shape = self.n_planes, *block.shape
        if block.is_empty:
            return np.zeros(shape, self.dtype)
        values = self.of_block(block, progress).astype(self.dtype, copy=False).reshape(shape)
        return values if block.valid is None else values * block.valid

    def over(self, image: Image, progress: Progress, stage: str) -> AnyArray:
        """The planes' axis, then the user's axes; lazy for a lazy image."""
        frames = tiles.map_tiles(
            image,
            self,
            halo=self.model.halo(image),
            dtype=self.dtype,
            n_planes=self.n_planes,
            progress=progress,
            stage=stage,
        )
        return image.to_user_axes(frames)


def _labels(model: Model) -> Prediction:
    return Prediction(model, model.predict, np.min_scalar_type(model.n_labels))


def label_block(model: Model, block: Block) -> Integers:
    """(1, Z, Y, X) labels, 0 where the block is not valid."""
    return _labels(model)(block, silent)


def predict_labels(model: Model, image: Image, progress: Progress = silent) -> AnyArray:
    """Labels in the user's axes; lazy for a lazy image."""
    return _labels(model).over(image, progress, "Labelling")[0]


def predict_memberships(model: Model, image: Image, progress: Progress = silent) -> AnyArray:
    """The class axis, then the user's axes; lazy for a lazy image."""
    shares = Prediction(model, model.memberships, np.float32, model.n_labels)
    return shares.over(image, progress, "Memberships")
