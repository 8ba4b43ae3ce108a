"""The cues of a block, on scales that are frozen, so that every block is described alike."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.cache import digest, remembered
from napari_clusterseg.declared import Declared
from napari_clusterseg.features import cues
from napari_clusterseg.features.colour import lightness, perceptual
from napari_clusterseg.features.intensity import FILL_REACH, IntensityScale
from napari_clusterseg.features.learned import patch_features
from napari_clusterseg.filters.resampling import resampled
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import StoredArray
from napari_clusterseg.progress import Progress

HALO: Shape = (FILL_REACH, FILL_REACH + cues.REACH, FILL_REACH + cues.REACH)

_SLAB_PIXELS = 2**20
_LEARNED_CUES = 12


class Description(Declared):
    scale: IntensityScale
    rgb: bool
    typical_step: float = Field(gt=0)
    learned_model: str | None = None
    learned_axes: StoredArray = np.zeros((0, 0))
    """(n_cues, D): the directions in which the network's features vary most."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        n_channels = len(self.scale.low)
        if len(self.scale.high) != n_channels or (self.rgb and n_channels != 3):
            raise ValueError("has a scale that does not fit its channels")
        if self.learned_axes.ndim != 2 and self.learned_model is not None:
            raise ValueError("lacks the axes of its learned cues")
        return self

    @classmethod
    def fit(cls, blocks: Sequence[Block], learned_model: str | None, progress: Progress) -> Self:
        scale, rgb = IntensityScale.fit(blocks), blocks[0].rgb
        colours = [perceptual(scale.apply(block), rgb) for block in blocks]
        step = cues.typical_step(colours, [block.valid for block in blocks])
        plain = cls(scale=scale, rgb=rgb, typical_step=step)
        if learned_model is None:
            return plain
        scaled = scale.apply(blocks[0])
        tokens = _tokens(scaled[:, scaled.shape[1] // 2], learned_model, progress)
        rows = tokens.reshape(-1, tokens.shape[-1])
        axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[2][:_LEARNED_CUES]
        return plain.model_copy(update={"learned_model": learned_model, "learned_axes": axes})

    @property
    def kinds(self) -> list[str]:
        n_learned = 0 if self.learned_model is None else len(self.learned_axes)
        return cues.kinds(len(self.scale.low)) + ["learned"] * n_learned

    def colours(self, block: Block) -> Floats:
        return perceptual(self.scale.apply(block), self.rgb)

    def slabs(
        self, block: Block, progress: Progress, wanted: Booleans | None = None
    ) -> Iterator[tuple[slice, Floats]]:
        """Runs of slices, or those with a `wanted` one, and their (n_cues, Z, Y, X) cues."""
        depth, height, width = block.shape
        thickness = max(1, _SLAB_PIXELS // (height * width))
        require_memory(
            10 * len(self.kinds) * min(depth, thickness) * height * width,
            f"Following hints in {len(self.scale.low)} channel(s)",
            "Use fewer channels, or a smaller part of the image.",
        )
        key = "hint cues", self.model_dump_json(exclude={"learned_axes"}), digest(self.learned_axes)
        for start in range(0, depth, thickness):
            slab = slice(start, min(start + thickness, depth))
            progress("Describing pixels", start, depth)
            if wanted is None or wanted[slab].any():
                describe = partial(self._describe, block, slab, progress)
                yield slab, block.remembered((key, start), describe)

    def _describe(self, block: Block, slab: slice, progress: Progress) -> Floats:
        valid = None if block.valid is None else block.valid[slab]
        part = replace(block, pixels=block.pixels[:, slab], mask=valid)
        colours = self.colours(part)
        found = cues.describe(colours, lightness(colours, self.rgb)[None], valid, self.typical_step)
        if self.learned_model is None:
            return found
        scaled = self.scale.apply(part)
        tokens = [_tokens(scaled[:, z], self.learned_model, progress) for z in range(len(found[0]))]
        grid = np.moveaxis(tokens @ self.learned_axes.astype(np.float32).T, -1, 0)
        cell = np.divide(part.shape, grid.shape[1:]).tolist()
        return np.concatenate([found, resampled(grid, cell, (0, 0, 0), part.shape)])


def _tokens(picture: Floats, model: str, progress: Progress) -> Floats:
    return remembered((digest(picture), model), lambda: patch_features(picture, model, progress))
