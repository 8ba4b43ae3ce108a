"""What strokes can tell pixels apart by: colour, texture, shape, and which side of an edge.

The scales are frozen, so that every block is described alike.
"""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.cache import digest, held
from napari_clusterseg.core.image import Block, Shape
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.parameters import Parameters, StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import box_counts, box_sums
from napari_clusterseg.numerics.filters import gaussian_blur, gaussian_reach, resampled, spread
from napari_clusterseg.prepare.colour import lightness
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.intensity import FILL_REACH
from napari_clusterseg.prepare.learned import patch_features

_EDGE_BLUR, _BLOB_BLUR, _SURROUND_BLUR = 1.5, 3.0, 8.0
_NEAR_LEVELS, _FAR_LEVELS = 3, 6
_EDGE_STEPS = 8  # a step between neighbours of this many typical ones is an edge
_SMOOTH = 0.3  # of lightness; anything fainter is no texture
_REACH = FILL_REACH + gaussian_reach([_SURROUND_BLUR] * 3)[0] + 2**_FAR_LEVELS
_SLAB_PIXELS = 2**20
_N_LEARNED = 12
_LEAST_REDUCED = 2**17  # pixels
_LOST_DETAIL = 0.15  # of the variance within patches


class Slab(NamedTuple):
    """The features of a run of a block's slices."""

    slices: slice
    planes: np.ndarray
    """(n_features, Z, Y, X), in `units`."""
    units: Floats

    def packed(self) -> "Slab":
        """In half the memory."""
        tops = np.array([max(each.max(), -each.min(), 1e-6) for each in self.planes])
        counts = np.empty(self.planes.shape, np.int16)
        for plane, top, out in zip(self.planes, tops, counts, strict=True):
            out[...] = np.rint(plane * np.float32(32000 / top))
        return Slab(self.slices, counts, tops / 32000)


class PixelFeatures(Parameters):
    preprocessing: Preprocessing
    typical_step: float = Field(gt=0)
    reduction: Literal[1, 2, 4, 8, 16] = 1
    """The side of the boxes of pixels that are described as one."""
    learned_model: str | None = None
    learned_axes: StoredArray = np.zeros((0, 0))
    """(n_features, D): the directions in which the network's features vary most."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.learned_axes.ndim != 2 and self.learned_model is not None:
            raise ValueError("lacks the axes of its learned features")
        return self

    @classmethod
    def fit(
        cls, blocks: Sequence[Block], reduction: int, learned_model: str | None, progress: Progress
    ) -> Self:
        blocks = [_reduced(block, reduction) for block in blocks]
        preprocessing = Preprocessing.unfiltered(blocks)
        colours = list(map(preprocessing.colours, blocks))
        step = _typical_step(colours, [block.valid for block in blocks])
        plain = cls.checked(
            {"preprocessing": preprocessing, "typical_step": step, "reduction": reduction}
        )
        if learned_model is None:
            return plain
        scaled = preprocessing.scale.apply(blocks[0])
        tokens = patch_features(scaled[:, scaled.shape[1] // 2], learned_model, progress)
        rows = tokens.reshape(-1, tokens.shape[-1])
        axes = np.linalg.svd(rows - rows.mean(axis=0), full_matrices=False)[2][:_N_LEARNED]
        return plain.model_copy(update={"learned_model": learned_model, "learned_axes": axes})

    @property
    def kinds(self) -> list[str]:
        n_learned = 0 if self.learned_model is None else len(self.learned_axes)
        by_colour = np.repeat(["colour", "smooth", "surround"], self.preprocessing.n_channels)
        by_lightness = ["texture", "texture", "slope", "slope", "blob", "blob", "side"]
        return [*by_colour.tolist(), *by_lightness, *["learned"] * n_learned]

    @property
    def halo(self) -> Shape:
        return FILL_REACH, _REACH * self.reduction, _REACH * self.reduction

    def slabs(
        self, block: Block, owner: Hashable, progress: Progress, wanted: Booleans | None = None
    ) -> Iterator[Slab]:
        """Runs of slices, or those with a `wanted` one. They are held for an `owner`, if any."""
        depth, area = block.shape[0], max(1, math.prod(block.shape[1:]) // self.reduction**2)
        runs = runs_of_slices(block.shape, _SLAB_PIXELS * self.reduction**2)
        require_memory(
            10 * len(self.kinds) * runs[0].stop * area,
            f"Following hints in {self.preprocessing.n_channels} channel(s)",
            "Use fewer channels, or a smaller part of the image.",
        )
        owner = owner and (owner, self.learned_model, digest(self.learned_axes))

        def describe(slices: slice) -> Slab:
            planes = self._describe(_reduced(only_slices(block, slices), self.reduction), progress)
            slab = Slab(slices, planes, np.ones(len(self.kinds)))
            return slab.packed() if owner else slab

        for slices in runs:
            progress("Describing pixels", slices.start, depth)
            if wanted is None or wanted[slices].any():
                key = block.frame, block.origin, block.shape, slices.start
                yield held(owner, key, partial(describe, slices)) if owner else describe(slices)

    def _describe(self, part: Block, progress: Progress) -> Floats:
        colours = self.preprocessing.colours(part)
        grey = lightness(colours, self.preprocessing.rgb)[None]
        found = _features(colours, grey, part.valid, self.typical_step)
        if self.learned_model is None:
            return found
        scaled = self.preprocessing.scale.apply(part)
        tokens = [
            patch_features(scaled[:, z], self.learned_model, progress) for z in range(len(found[0]))
        ]
        grid = np.moveaxis(tokens @ self.learned_axes.astype(np.float32).T, -1, 0)
        cell = np.divide(part.shape, grid.shape[1:]).tolist()
        return np.concatenate([found, resampled(grid, cell, (0, 0, 0), part.shape)])


def runs_of_slices(shape: Shape, n_pixels: int) -> list[slice]:
    """Each has at most `n_pixels`, or one slice."""
    depth, thickness = shape[0], max(1, n_pixels // math.prod(shape[1:]))
    return [slice(start, min(start + thickness, depth)) for start in range(0, depth, thickness)]


def only_slices(block: Block, slices: slice) -> Block:
    if slices == slice(0, block.shape[0]):
        return block
    return replace(
        block,
        pixels=block.pixels[:, slices],
        mask=None if block.valid is None else block.valid[slices],
        origin=(block.origin[0] + slices.start, *block.origin[1:]),
        frame_shape=block.frame_shape or block.shape,
        core=(slice(None), *block.core[1:]),
        hints=None,
        superpixels=None if block.superpixels is None else block.superpixels[slices],
        extra_views=tuple(view[:, slices] for view in block.extra_views),
        reusable=False,
    )


def harmless_reduction(patches: Sequence[Block], n_pixels: int) -> int:
    """How much a picture of `n_pixels` can be reduced without losing the detail in its patches.

    A camera has far more pixels than a scene has detail. Noise does not count as detail.
    """
    greys = [p.pixels.mean(axis=0, keepdims=True) for p in patches if p.valid is None]
    greys = [each for each in greys if each.shape == (1, 1, 128, 128)]
    if not greys:
        return 1
    pixels = np.concatenate(greys)

    def variance_within(side: int) -> float:
        means = box_sums(pixels, (1, side, side)) / side**2
        return (pixels.var() - means.var()) / (1 - side**-2)

    noise, reduction = variance_within(2), 1
    allowed = noise + _LOST_DETAIL * (variance_within(128) - noise)
    while reduction < 16 and n_pixels / (2 * reduction) ** 2 >= _LEAST_REDUCED:
        if variance_within(4 * reduction) > allowed:
            break
        reduction *= 2
    return reduction


def _reduced(block: Block, side: int) -> Block:
    """The means of the valid pixels in boxes."""
    if side == 1:
        return block
    pixels = block.pixels if block.valid is None else np.where(block.valid, block.pixels, 0)
    counts = box_counts(block, (1, side, side))
    means = box_sums(pixels, (1, side, side)) / np.maximum(counts, 1)
    return Block(means, counts[0] > 0, rgb=block.rgb)


def _typical_step(pictures: Sequence[Floats], valid: Sequence[Booleans | None]) -> float:
    """How much neighbours differ away from edges, in (C, Z, Y, X) pictures."""
    steps, contrast = [], 0.0
    for colours, inside in zip(pictures, valid, strict=True):
        guide = _blur(colours, _EDGE_BLUR)
        found = np.sqrt(_squared_steps(guide, -1))
        steps.append(found.ravel() if inside is None else found[inside[..., 1:]])
        contrast = max(contrast, float(np.sqrt(guide.var(axis=(1, 2, 3)).sum())))
    pooled = np.concatenate(steps)
    median = np.median(pooled[:: 1 + len(pooled) // 2**16]) if len(pooled) else 0
    return float(median + 0.005 * contrast) or 1.0


def _features(colours: Floats, grey: Floats, valid: Booleans | None, step: float) -> Floats:
    """(n_features, Z, Y, X), slice by slice, from colours and their (1, Z, Y, X) lightness."""
    down, along = _links(_blur(colours, _EDGE_BLUR), valid, step)
    fine, coarse = _blur(grey, 1), _blur(grey, 2)
    textures = [_blur(np.abs(grey - fine), 2), _blur(np.abs(fine - coarse), 4)]
    # Contrast with the surroundings fades away from an edge. Spread, it tells a thing from its
    # background even where both are equally bright, as in relief and phase-contrast images.
    contrast = fine - _surround(grey, valid)
    signed, size = spread(np.stack([contrast, np.abs(contrast)]), down, along, _FAR_LEVELS)
    return np.concatenate(
        [
            colours,
            spread(colours, down, along, _NEAR_LEVELS),
            _surround(colours, valid),
            *(np.log(_SMOOTH + texture) for texture in textures),
            *(_slope(grey, axis) for axis in (-2, -1)),
            *_blobs(_blur(grey, _BLOB_BLUR)),
            signed / (size + 0.1),
        ]
    )


def _blur(planes: Floats, sigma: float) -> Floats:
    return gaussian_blur(planes, (0, sigma, sigma))


def _surround(planes: Floats, valid: Booleans | None) -> Floats:
    if valid is None:
        return _blur(planes, _SURROUND_BLUR)
    weights = _blur(valid[None].astype(np.float32), _SURROUND_BLUR)
    return _blur(planes * valid, _SURROUND_BLUR) / np.maximum(weights, 1e-6)


def _squared_steps(planes: Floats, axis: int) -> Floats:
    return np.square(np.diff(planes, axis=axis)).sum(axis=0)


def _links(guide: Floats, valid: Booleans | None, step: float) -> tuple[Floats, Floats]:
    down, along = (
        np.exp(-np.minimum(_squared_steps(guide, axis) / (_EDGE_STEPS * step) ** 2, 20))
        for axis in (-2, -1)
    )
    if valid is not None:
        down *= valid[:, 1:] & valid[:, :-1]
        along *= valid[..., 1:] & valid[..., :-1]
    return down, along


def _slope(planes: Floats, axis: int) -> Floats:
    return np.gradient(planes, axis=axis) if planes.shape[axis] > 1 else np.zeros_like(planes)


def _blobs(grey: Floats) -> tuple[Floats, Floats]:
    """How much a place curves up, and down, in every direction. An edge does neither."""
    slope_y, slope_x = _slope(grey, -2), _slope(grey, -1)
    yy, xy, xx = _slope(slope_y, -2), _slope(slope_y, -1), _slope(slope_x, -1)
    mean, spare = (xx + yy) / 2, np.sqrt(np.square((xx - yy) / 2) + np.square(xy))
    return np.maximum(mean - spare, 0), np.minimum(mean + spare, 0)
