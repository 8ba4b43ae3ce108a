"""What following strokes needs to know of the image itself. It is cached between strokes."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from napari_clusterseg.core import cache, notices, tiles
from napari_clusterseg.core.arrays import Floats, Integers, is_lazy
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import (
    SAMPLE_PIXELS,
    reduced_frames,
    reduction_factors,
    sample_blocks,
)
from napari_clusterseg.finish.enlargement import cell_middles
from napari_clusterseg.hints.features import PixelFeatures, harmless_reduction
from napari_clusterseg.hints.scene import Scene
from napari_clusterseg.hints.spatial_prior import step_costs
from napari_clusterseg.methods.base import Fit, Method
from napari_clusterseg.methods.multiview import MultiViewMethod

_FEWEST_CLUSTERS = 8  # more than there will be classes
_NEARNESS_CELLS, _SCENE_CELLS = 2**14, 2**19  # of their levels
_MOST_HELD = 2**28  # values of features

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Unpainted:
    image: Image
    method: Method
    progress: Progress

    @cached_property
    def identity(self) -> Hashable:
        """None for a lazy image, which may have changed on disk."""
        image = self.image
        arrays = [image.data, *image.guides.values(), *image.extra_views]
        if any(map(is_lazy, arrays)):
            return None
        arrays += image.exposure or ()
        return *map(cache.digest, arrays), *image.guides, image.spacing, image.rgb

    def _cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        return cache.cached((self.identity, key), compute) if self.identity else compute()

    def _fit(self, method: Method) -> Fit:
        with notices.collecting():  # Too many clusters for the image are no fault here.
            return method.fit(self.image, self.progress)

    @cached_property
    def oversegmenter(self) -> Method:
        aim = {"aim": "classes"} if self.method.finds_regions else {}
        return self.method.changed(n_clusters=max(self.method.count_or(0), _FEWEST_CLUSTERS), **aim)

    @cached_property
    def oversegmentation(self) -> Fit:
        method = self.oversegmenter
        return self._cached(("oversegmentation", method), lambda: self._fit(method))

    @property
    def _learned_model(self) -> str | None:
        method = self.method
        if isinstance(method, MultiViewMethod) and "learned" in method.view_names:
            return method.learned_model
        return None

    @cached_property
    def features(self) -> PixelFeatures:
        def fit() -> PixelFeatures:
            blocks, area = sample_blocks(self.image, self.progress), self._area
            is_photograph = self.image.rgb and area > SAMPLE_PIXELS
            reduction = harmless_reduction(blocks, area) if is_photograph else 1
            if reduction > 1:
                blocks = sample_blocks(self.image, self.progress, side=32 * reduction)
            return PixelFeatures.fit(blocks, reduction, self._learned_model, self.progress)

        return self._cached(("features", self._learned_model), fit)

    @property
    def _area(self) -> int:
        return math.prod(self.image.frame_shape[1:])

    @property
    def owner(self) -> Hashable:
        """Whom the features are held for, or None if they are too many."""
        n_values = self.image.n_pixels * len(self.features.kinds) / self.features.reduction**2
        return self.identity if n_values <= _MOST_HELD else None

    @cached_property
    def nearness_cell(self) -> Shape:
        return reduction_factors(self.image, _NEARNESS_CELLS)

    @cached_property
    def scene_cell(self) -> Shape:
        return reduction_factors(self.image, _SCENE_CELLS)

    def _level(self, frame: int, cell: Shape) -> Block:
        (level,) = reduced_frames(self.image.one_frame(frame), cell, self.progress)
        return replace(level, superpixels=None)

    def step_costs(self, frame: int) -> Floats:
        def measure() -> Floats:
            level = self._level(frame, self.nearness_cell)
            return step_costs(self.features.preprocessing.colours(level), level.spacing)

        return self._cached(("step costs", frame), measure)

    def scene(self, frame: int) -> Scene | None:
        """None if the frame has more detail than a scene's superpixels can follow."""
        if self._area / self.features.reduction**2 > 4 * SAMPLE_PIXELS:
            return None
        method = self.method if self.method.finds_regions else None

        def measure() -> Scene | None:
            regions = self._cached(("regions", method), self._regions)[frame] if method else None
            level = self._level(frame, self.scene_cell)
            return Scene.of(level, regions, self._learned_model, self.progress)

        return self._cached(("scene", frame, method, self._learned_model), measure)

    def _regions(self) -> Integers:
        """The method's own, as (T, Z, Y, X) on the scene's level."""
        model = self._fit(self.method).model

        def label(block: Block, progress: Progress) -> Integers:
            if block.is_empty:
                return np.zeros((1, *block.shape), np.uint8)
            return model.predict(block, progress)[None]

        halo, dtype = model.halo(self.image), np.min_scalar_type(model.n_labels)
        labels = tiles.map_tiles(
            self.image, label, halo=halo, dtype=dtype, progress=self.progress, stage="Labelling"
        )[0]
        for axis, middles in enumerate(map(cell_middles, labels.shape[1:], self.scene_cell), 1):
            labels = np.take(labels, middles, axis)
        return np.asarray(labels)
