"""All that following strokes needs and that no stroke changes. It is remembered between runs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from napari_clusterseg import cache, notices, tiles
from napari_clusterseg.arrays import Floats, Integers, is_lazy
from napari_clusterseg.block import Block
from napari_clusterseg.features import nearness
from napari_clusterseg.features.enlargement import cell_middles
from napari_clusterseg.features.reduction import reduced_frames, reduction_factors
from napari_clusterseg.features.sampling import sample_blocks
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Fit, Method, Model
from napari_clusterseg.methods.hinted.description import Description
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.progress import Progress

T = TypeVar("T")

_FEWEST_CLUSTERS = 8
_LEVEL_CELLS = 2**14


class Groundwork:
    def __init__(self, method: Method, image: Image, progress: Progress) -> None:
        guides = {name: guide for name, guide in image.guides.items() if name != "hints"}
        self.method, self.image, self._progress = method, replace(image, guides=guides), progress
        self.cell = reduction_factors(image, _LEVEL_CELLS)
        arrays = [image.data, *guides.values(), *image.extra_views]
        self._identity: Hashable = None  # A lazy image may have changed on disk.
        if not any(map(is_lazy, arrays)):
            self._identity = *map(cache.digest, arrays), *guides, image.spacing, image.rgb

    def _remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        if self._identity is None:
            return compute()
        return cache.remembered((self._identity, key), compute)

    def _fit(self, method: Method) -> Fit:
        with notices.collecting():  # Too many clusters for the image are no fault here.
            return method.fit(self.image, self._progress)

    def clustered(self) -> Fit:
        """The method's own clusters of like pixels, more than there will be classes."""
        count = max(self.method.count_or(0), _FEWEST_CLUSTERS)
        aim = {"aim": "classes"} if self.method.finds_regions else {}
        method = self.method.changed(n_clusters=count, **aim)
        return self._remembered(("clustered", method), lambda: self._fit(method))

    @cached_property
    def regions(self) -> Integers:
        """(T, Z, Y, X): the method's own regions, on the level."""

        def find() -> Integers:
            model = self._fit(self.method).model
            labels = tiles.map_tiles(
                self.image,
                partial(_label, model),
                halo=model.halo(self.image),
                dtype=np.min_scalar_type(model.n_labels),
                progress=self._progress,
                stage="Labelling",
            )[0]
            for axis, middles in enumerate(map(cell_middles, labels.shape[1:], self.cell), 1):
                labels = np.take(labels, middles, axis)
            return np.asarray(labels, np.intp)

        return self._remembered(("regions", self.method), find)

    @cached_property
    def description(self) -> Description:
        method, learned = self.method, None
        if isinstance(method, MultiViewMethod) and (method.learned or "learned" in method.views):
            learned = method.learned_model

        def fit() -> Description:
            blocks = sample_blocks(self.image, self._progress)
            return Description.fit(blocks, learned, self._progress)

        return self._remembered(("description", learned), fit)

    def step_costs(self, frame: int) -> Floats:
        def measure() -> Floats:
            one = replace(self.image, extra_views=()).one_frame(frame)
            (level,) = reduced_frames(one, self.cell, self._progress)
            return nearness.step_costs(self.description.colours(level), level.spacing)

        return self._remembered(("step costs", frame), measure)


def _label(model: Model, block: Block, progress: Progress) -> Integers:
    if block.is_empty:
        return np.zeros((1, *block.shape), np.uint8)
    return model.predict(block, progress)[None]
