"""A fitted Nyström model: it labels any pixel through that pixel's own row of the kernel."""

from collections.abc import Callable
from typing import Literal, Self

import numpy as np
from pydantic import model_validator

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.parameters import Parameters, StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.methods.base import Model
from napari_clusterseg.methods.nystrom.features import KernelFeatures, positions
from napari_clusterseg.methods.nystrom.solver import N_SPATIAL, center_distances
from napari_clusterseg.prepare.intensity import IntensityScale

_STRIP_AFFINITIES = 2**17  # they stay in the second-level cache
_LEAST_DISTANCE = 1e-6


class SpectralClusters(Parameters):
    """Clusters of the spectral embedding, and the way into it."""

    offset: StoredArray
    widths: StoredArray
    """A point less `offset`, over `widths`, is in the kernel's units."""
    landmarks: StoredArray
    extension: StoredArray
    centers: StoredArray

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (
            self.landmarks.ndim == self.extension.ndim == self.centers.ndim == 2
            and self.offset.shape == self.widths.shape == self.landmarks.shape[1:]
            and self.extension.shape == (len(self.landmarks), self.centers.shape[1])
            and self.centers.size > 0
            and (self.widths > 0).all()
        ):
            raise ValueError("has arrays that do not fit each other")
        return self

    def labels(self, values: Floats, block: Block, progress: Progress) -> Integers:
        labels = np.empty(values[0].size, np.uint8)

        def keep(strip: slice, distances: Floats) -> None:
            labels[strip] = distances.argmin(axis=0) + 1

        self._visit(values, block, keep, progress)
        return labels.reshape(block.shape)

    def shares(self, values: Floats, block: Block, progress: Progress) -> Floats:
        """Fuzzy memberships, by squared distance from the centres."""
        shares = np.empty((len(self.centers), values[0].size), np.float32)

        def keep(strip: slice, distances: Floats) -> None:
            closeness = 1 / np.maximum(distances, _LEAST_DISTANCE)
            shares[:, strip] = closeness / closeness.sum(axis=0)

        self._visit(values, block, keep, progress)
        return shares.reshape(-1, *block.shape)

    def _visit(
        self,
        values: Floats,
        block: Block,
        keep: Callable[[slice, Floats], None],
        progress: Progress,
    ) -> None:
        offset, widths, *arrays = (np.asarray(array, np.float32) for _, array in self)
        flat = values.reshape(len(values), -1)

        def visit(start: int, stop: int) -> None:
            points = flat[:, start:stop]
            if len(offset) > len(flat):
                indices = np.unravel_index(np.arange(start, stop), block.shape)
                points = np.concatenate([positions(indices, block), points])
            points = (points - offset[:, None]) / widths[:, None]
            keep(slice(start, stop), center_distances(points, *arrays))

        strip = max(1, _STRIP_AFFINITIES // len(self.landmarks))
        map_strips(visit, flat.shape[1], strip, progress, "Labelling")


class NystromModel(Model):
    appearance: KernelFeatures
    clusters: SpectralClusters
    background_label: Literal[1, 2] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        look = self.appearance
        if not (
            look.preprocessing.n_channels == self.n_channels
            and len(self.clusters.offset) - look.n_values in (0, N_SPATIAL)
            and self.n_labels <= MAX_CLUSTERS
        ):
            raise ValueError("The model's arrays do not fit its number of channels")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.appearance.preprocessing.scale

    @property
    def n_labels(self) -> int:
        return len(self.clusters.centers)

    @property
    def is_portable(self) -> bool:
        return len(self.clusters.offset) == self.appearance.n_values

    @property
    def background(self) -> int | None:
        return self.background_label

    @property
    def preparation(self) -> tuple[str, ...]:
        return self.appearance.steps

    @property
    def n_prepared(self) -> int:
        return self.appearance.n_values

    def prepared(self, block: Block, progress: Progress) -> Floats:
        return self.appearance.values(block)

    def halo(self, image: Image) -> Shape:
        reach = self.appearance.halo()
        return reach, reach, reach

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self.clusters.labels(self.appearance.values(block), block, progress)

    def memberships(self, block: Block, progress: Progress) -> Floats:
        return self.clusters.shares(self.appearance.values(block), block, progress)
