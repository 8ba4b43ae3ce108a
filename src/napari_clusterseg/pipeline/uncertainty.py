"""Where a model hesitates between two clusters: where a painted stroke would help most."""

from functools import partial

import numpy as np

from napari_clusterseg.arrays import AnyArray, Floats
from napari_clusterseg.block import Block
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Model
from napari_clusterseg.pipeline.predict import Prediction
from napari_clusterseg.progress import Progress, silent


def _of_block(model: Model, block: Block, progress: Progress) -> Floats:
    first, second = np.zeros((2, *block.shape), np.float32)
    for shares in model.memberships(block, progress):
        np.maximum(second, np.minimum(first, shares), out=second)
        np.maximum(first, shares, out=first)
    return np.clip(1 - (first - second), 0, 1)


def uncertainty(model: Model, image: Image, progress: Progress = silent) -> AnyArray:
    """One less the lead of the largest membership over the next: 0 is sure, and 1 is a tie."""
    doubt = Prediction(model, partial(_of_block, model), np.float32)
    return doubt.over(image, progress, "Uncertainty")[0]
