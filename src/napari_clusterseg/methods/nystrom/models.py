"""Fitted Nyström models: one that labels each pixel, and one that holds a picture's regions."""

from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import model_validator

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.declared import Declared
from napari_clusterseg.features.enlargement import cell_middles, owning_cells
from napari_clusterseg.features.intensity import FILL_REACH
from napari_clusterseg.image import Image
from napari_clusterseg.limits import MAX_CLUSTERS
from napari_clusterseg.methods.base import Model, StoredArray
from napari_clusterseg.methods.nystrom.appearance import Appearance
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.landmarks import N_SPATIAL
from napari_clusterseg.solvers.nystrom import center_distances
from napari_clusterseg.threads import map_strips

_STRIP_AFFINITIES = 2**17  # they stay in the second-level cache
_LEAST_DISTANCE = 1e-6


class Clusters(Declared):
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


def positions(indices: ArrayLike, block: Block) -> Floats:
    """(3, n) places in the frame, in units of the block's finest spacing."""
    steps = np.divide(block.spacing, min(block.spacing))
    return ((np.transpose(indices) + block.origin) * steps).T.astype(np.float32)


class PixelModel(Model):
    """Labels every pixel through its own row of the kernel."""

    appearance: Appearance
    clusters: Clusters

    @model_validator(mode="after")
    def _check(self) -> Self:
        look = self.appearance
        if not (
            len(look.scale.low) == len(look.scale.high) == self.n_channels
            and (self.n_channels == 3 or not look.rgb)
            and len(self.clusters.offset) - look.n_values in (0, N_SPATIAL)
            and self.n_labels <= MAX_CLUSTERS
        ):
            raise ValueError("The model's arrays do not fit its number of channels")
        return self

    @property
    def n_labels(self) -> int:
        return len(self.clusters.centers)

    @property
    def is_portable(self) -> bool:
        return len(self.clusters.offset) == self.appearance.n_values

    def halo(self, image: Image) -> Shape:
        reach = self.appearance.halo()
        return reach, reach, reach

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self.clusters.labels(self.appearance.values(block), block, progress)

    def memberships(self, block: Block, progress: Progress) -> Floats:
        return self.clusters.shares(self.appearance.values(block), block, progress)


class LevelModel(Model):
    """Regions that were found on a reduced level. Only their borders are settled at full size."""

    appearance: Appearance
    frame_shape: Shape
    factors: Shape
    labels: StoredArray
    """(T, Z, Y, X) on the level."""
    colours: StoredArray
    """(T, C, Z, Y, X) on the level."""
    certainty: StoredArray
    """Each cell's membership of the cluster that it ended in."""
    highest: int
    connected: bool

    @property
    def n_labels(self) -> int:
        return self.highest

    @property
    def is_portable(self) -> bool:
        return False

    @property
    def is_connected(self) -> bool:
        return self.connected

    def halo(self, image: Image) -> Shape:
        z, y, x = (factor + FILL_REACH for factor in self.factors)
        return z, y, x

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self.labels[block.frame].take(self._owners(block))

    def memberships(self, block: Block, progress: Progress) -> Floats:
        """A pixel has its cell's share in its own region; the other regions divide the rest."""
        owners = self._owners(block)
        own = np.clip(self.certainty[block.frame], 1.01 / self.n_labels, 1).take(owners)
        numbers = np.arange(1, self.n_labels + 1).reshape(-1, 1, 1, 1)
        rest = (1 - own) / max(1, self.n_labels - 1)
        return np.where(self.labels[block.frame].take(owners) == numbers, own, rest)

    def _owners(self, block: Block) -> Integers:
        middles = list(map(cell_middles, self.frame_shape, self.factors))
        cells = self.labels[block.frame], self.colours[block.frame]
        return owning_cells(self.appearance.colours(block), block.origin, middles, *cells)
