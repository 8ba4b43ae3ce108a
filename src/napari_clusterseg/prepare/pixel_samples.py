"""Small stand-ins for filtered images, on which centres settle in a few milliseconds."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Block, Shape
from napari_clusterseg.core.sampling import box_sums, evenly
from napari_clusterseg.numerics.filters import local_mean
from napari_clusterseg.prepare.levelling import extreme

_SAMPLE_SIZE = 2**16
_N_PLACES = 2**11
_FLAT_REACH = (0, 2, 2)
_ROUGH = 2  # times the usual local variance
_PLATEAU, _EDGE_REACH = 0.1, 3  # of the greatest variance within so many pixels
_PATCH = (4, 16, 16)


def sample_pixels(
    images: Sequence[Floats], valid: Sequence[Booleans | None], count: int = _SAMPLE_SIZE
) -> Floats:
    """(n_channels, n): valid pixels, evenly spread over the (C, Z, Y, X) images."""
    usable = [
        planes.reshape(len(planes), -1) if inside is None else planes[:, inside]
        for planes, inside in zip(images, valid, strict=True)
    ]
    values = usable[0] if len(usable) == 1 else np.concatenate(usable, axis=1)
    return values.take(evenly(values.shape[1], count), axis=1)


def sample_flat_parts(images: Sequence[Floats], valid: Sequence[Booleans | None]) -> Floats:
    """(n_channels, n): local means away from edges, whose mixed values would pass for classes.

    A small or bright class is nowhere as calm as the background, but it is calm beside its edges.
    """
    described = []
    for planes in images:
        wide, near = local_mean(planes, _FLAT_REACH), local_mean(planes, (0, 1, 1))
        spread = local_mean(np.square(planes - wide).sum(axis=0, keepdims=True), _FLAT_REACH)
        rough = (local_mean(np.square(planes), (0, 1, 1)) - np.square(near)).sum(0, keepdims=True)
        is_plateau = rough < _PLATEAU * extreme(np.fmax, rough, _EDGE_REACH)
        described.append(np.concatenate([wide, near, spread, is_plateau]))
    sample = sample_pixels(described, valid)
    wide, near = np.split(sample[:-2], 2)
    is_calm = sample[-2] <= _ROUGH * np.median(sample[-2]) + 1e-9
    return np.hstack([wide[:, is_calm], near[:, ~is_calm & (sample[-1] > 0)]])


def coordinates(block: Block) -> list[Floats]:
    """The block's positions along Z, Y and X, where its frame spans -1 to 1."""
    axes = zip(block.origin, block.shape, block.frame_shape or block.shape, strict=True)
    return [(2 * (at + np.arange(size)) + 1) / whole - 1 for at, size, whole in axes]


def sample_places(images: Sequence[Floats], blocks: Sequence[Block]) -> tuple[Floats, Floats]:
    """A few valid pixels: their (n_channels, n) values and (3, n) coordinates."""
    values, places = [], []
    for planes, block in zip(images, blocks, strict=True):
        count = max(1, _N_PLACES // len(blocks))
        if block.valid is None:
            chosen = evenly(planes[0].size, count)
        else:
            usable = np.flatnonzero(block.valid)
            chosen = usable[evenly(len(usable), count)]
        index = np.unravel_index(chosen, block.shape)
        values.append(planes.reshape(len(planes), -1)[:, chosen])
        places.append([along[at] for along, at in zip(coordinates(block), index, strict=True)])
    return np.concatenate(values, axis=1), np.concatenate(places, axis=1)


class PatchMosaic(NamedTuple):
    """Patches side by side along X, for the methods that look at neighbours."""

    layers: tuple[Floats, ...]
    """The same patches from each version of the image, each (C, Z, Y, X)."""
    counted: Booleans
    """(Z, Y, X): valid, and not beside a seam."""

    @classmethod
    def of(cls, images: Sequence[Sequence[Floats]], valid: Sequence[Booleans | None]) -> Self:
        """Patches of every brightness in proportion. Each image is a sequence of its versions."""
        shapes = [layers[0].shape[1:] for layers in images]
        masks = [np.ones(s, bool) if v is None else v for s, v in zip(shapes, valid, strict=True)]
        if len(images) == 1 and masks[0].size <= _SAMPLE_SIZE:
            return cls(tuple(images[0]), masks[0])
        z, y, x = np.minimum(_PATCH, np.max(shapes, axis=0)).tolist()
        found = [_patches(each[-1], m, (z, y, x)) for each, m in zip(images, masks, strict=True)]
        corners, brightness = (np.concatenate(parts) for parts in zip(*found, strict=True))
        owners = np.repeat(np.arange(len(images)), [len(each) for each, _ in found])
        order = np.argsort(brightness, kind="stable")
        chosen = np.sort(order[evenly(len(order), _SAMPLE_SIZE // (z * y * x))])
        pieces = [
            _cut(images[owner], masks[owner], corners[chosen[owners[chosen] == owner]], (z, y, x))
            for owner in np.unique(owners[chosen])
        ]
        *layers, counted = (np.concatenate(parts, axis=-1) for parts in zip(*pieces, strict=True))
        inner = counted & ~np.isin(np.arange(counted.shape[-1]) % x, (0, x - 1))
        return cls(tuple(layers), inner if inner.sum() > counted.sum() / 2 else counted)

    @property
    def shape(self) -> Shape:
        depth, height, width = self.counted.shape
        return depth, height, width

    def values(self, layer: Floats) -> Floats:
        """(n_channels, n): a layer's counted pixels."""
        return layer.reshape(len(layer), -1).compress(self.counted.ravel(), axis=1)

    @property
    def weights(self) -> Floats:
        """`counted` as the solvers take it."""
        return self.counted.reshape(-1, 1, self.shape[2]).astype(np.float32)


def _patches(planes: Floats, valid: Booleans, patch: Shape) -> tuple[Integers, Floats]:
    """The (n, 3) corners of the patches with a valid pixel, and a glance at their brightness."""
    glance = box_sums(planes[:, :, ::4, ::4], (patch[0], -(-patch[1] // 4), -(-patch[2] // 4)))
    usable = np.ones(glance.shape[1:], bool) if valid.all() else box_sums(valid[None], patch)[0] > 0
    return np.argwhere(usable) * patch, glance.sum(axis=0)[usable]


def _cut(
    layers: Sequence[Floats], valid: Booleans, corners: Integers, patch: Shape
) -> list[np.ndarray]:
    """Each layer's patches, then their validity. What overhangs the image is not valid."""
    places: Integers = np.zeros(1, np.intp)
    inside: Booleans = np.ones(1, bool)
    for starts, steps, size in zip(
        corners.T, np.ogrid[*map(slice, patch)], valid.shape, strict=True
    ):
        at = starts[:, None] + steps[:, :, None]
        places, inside = places * size + np.minimum(at, size - 1), inside & (at < size)
    places = places.reshape(*patch[:2], -1)
    cuts = [planes.reshape(len(planes), -1).take(places, axis=1) for planes in layers]
    return [*cuts, valid.take(places) & inside.reshape(places.shape)]
