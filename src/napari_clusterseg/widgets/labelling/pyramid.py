"""Layer data whose picture can be exchanged for another of any size, in a few milliseconds.

To give a napari layer new data or another scale takes ten times as long, and makes it flicker.
"""

import math
from typing import Any

import numpy as np

_THUMBNAIL_SIDE = 64  # pixels


class Pyramid:
    """Its `levels` stretch the latest picture over an image of this height and width."""

    def __init__(self, shape: tuple[int, ...], picture: np.ndarray) -> None:
        self.shape, self.picture = shape, picture
        n_levels = max(2, 1 + math.ceil(math.log2(max(shape) / _THUMBNAIL_SIDE)))
        *finer, self._coarsest = (_PyramidLevel(self, 2**at) for at in range(n_levels))
        # napari keeps the coarsest level as an array, so that one is overwritten in place.
        self.levels: list[Any] = [*finer, np.asarray(self._coarsest)]

    def exchange(self, picture: np.ndarray) -> None:
        self.picture = picture
        self.levels[-1][:] = self._coarsest


class _PyramidLevel:
    """An array that takes the nearest pixels of the picture when it is indexed."""

    def __init__(self, pyramid: Pyramid, step: int) -> None:
        self._pyramid = pyramid
        self.shape = (*(-(-side // step) for side in pyramid.shape), *pyramid.picture.shape[2:])
        self.dtype, self.ndim = pyramid.picture.dtype, pyramid.picture.ndim
        self.size = math.prod(self.shape)

    def __getitem__(self, key: Any) -> np.ndarray:
        picture = self._pyramid.picture
        parts = (*np.index_exp[key], *[slice(None)] * self.ndim)
        kept = 0  # A whole number takes its axis away.
        for side, own, part in zip(self.shape, picture.shape, parts, strict=False):
            places = (2 * np.arange(side)[part] + 1) * own // (2 * side)
            if not (side == own and isinstance(part, slice) and part == slice(None)):
                picture = picture.take(places, kept)
            kept += np.ndim(places)
        return picture

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self[:], dtype)
