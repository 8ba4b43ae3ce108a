"""Classes that were learnt from strokes."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.hints.discriminant import Discriminant, softmax
from napari_clusterseg.hints.features import HALO, PixelFeatures
from napari_clusterseg.methods.base import Model, StoredArray
from napari_clusterseg.numerics.filters import resampled
from napari_clusterseg.prepare.intensity import IntensityScale

_STRIP_PIXELS = 2**16


class HintedModel(Model):
    """Scores each class by its best component and, on the painted image, by nearness to strokes."""

    painted_numbers: tuple[Annotated[int, Field(ge=1, lt=2**63)], ...] = Field(
        min_length=2, max_length=MAX_CLUSTERS
    )
    features: PixelFeatures
    owners: tuple[int, ...]
    """Each component's class, from 0."""
    slopes: StoredArray
    offsets: StoredArray
    clustering: Model | None = Field(None, exclude=True)
    """The method's own fit, which guided the learning. A saved model no longer needs it."""
    cell: Shape = Field((1, 1, 1), exclude=True)
    spatial_prior: dict[int, StoredArray] = Field({}, exclude=True)
    """For each painted frame, (k, Z, Y, X) log odds from nearness, in cells of `cell` pixels.

    They mean nothing on another image, so they are not saved, and act only together with hints.
    """

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (
            list(self.painted_numbers) == sorted(set(self.painted_numbers))
            and set(self.owners) == set(range(self.n_labels))
            and self.slopes.shape == (len(self.owners), len(self.features.kinds))
            and self.offsets.shape == (len(self.owners),)
            and self.features.preprocessing.n_channels == self.n_channels
        ):
            raise ValueError("The model's arrays do not fit its classes and channels")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.features.preprocessing.scale

    @property
    def n_labels(self) -> int:
        return len(self.painted_numbers)

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.painted_numbers

    @property
    def of_solver(self) -> Model:
        return self.clustering or self

    @property
    def preparation(self) -> tuple[str, ...]:
        return self.clustering.preparation if self.clustering else ()

    @property
    def finishing(self) -> tuple[str, ...]:
        before = self.clustering.finishing if self.clustering else ()
        return (*before, "classes learnt from strokes")

    def halo(self, image: Image) -> Shape:
        return HALO

    def predict(self, block: Block, progress: Progress) -> Integers:
        labels = np.empty((1, *block.shape), np.uint8)
        self._fill(labels, lambda scores: scores.argmax(axis=0) + 1, block, progress)
        painted, classes = self._strokes(block)
        labels.flat[painted] = classes + 1
        return labels[0]

    def memberships(self, block: Block, progress: Progress) -> Floats:
        shares = np.empty((self.n_labels, *block.shape), np.float32)
        self._fill(shares, softmax, block, progress)
        painted, classes = self._strokes(block)
        certain = np.arange(self.n_labels)[:, None] == classes
        shares.reshape(self.n_labels, -1)[:, painted] = certain
        return shares

    def _strokes(self, block: Block) -> tuple[Integers, Integers]:
        """The flat indices of the painted pixels, and their classes from 0."""
        if block.hints is None:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        painted = np.flatnonzero(block.hints > 0)
        classes = np.searchsorted(self.painted_numbers, block.hints.flat[painted])
        return painted, np.minimum(classes, self.n_labels - 1)  # Others lie outside the mask.

    def _fill(
        self,
        out: np.ndarray,
        convert: Callable[[Floats], np.ndarray],
        block: Block,
        progress: Progress,
    ) -> None:
        prior = None if block.hints is None else self.spatial_prior.get(block.frame)

        def fill(slab: slice, features: Floats, start: int, stop: int) -> None:
            scores = self.scores(features[:, :, start:stop])
            if prior is not None:
                z, y, x = np.add(block.origin, (slab.start, start, 0))
                scores += resampled(prior, self.cell, (z, y, x), scores.shape[1:])
            out[:, slab, start:stop] = convert(scores)

        for slab, features in self.features.slabs(block, progress):
            _, depth, height, width = features.shape
            rows = max(1, _STRIP_PIXELS // (depth * width))
            map_strips(partial(fill, slab, features), height, rows)

    def scores(self, features: Floats) -> Floats:
        """(k, ...) log odds against the likeliest class, from (n_features, ...)."""
        return Discriminant(np.array(self.owners), self.slopes, self.offsets).scores(features)
