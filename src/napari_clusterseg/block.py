"""A box of pixels in memory: what methods work on."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias, TypeVar

import numpy as np

from napari_clusterseg import cache
from napari_clusterseg.arrays import Booleans, Integers

T = TypeVar("T")

Shape: TypeAlias = tuple[int, int, int]
Window: TypeAlias = tuple[slice, slice, slice]
Spacing: TypeAlias = tuple[float, float, float]


@dataclass(frozen=True, eq=False)
class Block:
    """Part or all of one frame. A plane is the one-slice case of a volume."""

    pixels: np.ndarray
    """(C, Z, Y, X) in the user's type, byte order and strides. Never written to."""
    mask: Booleans | None = None
    """(Z, Y, X): where the user wants labels. See `valid`."""
    spacing: Spacing = (1.0, 1.0, 1.0)
    rgb: bool = False
    """Whether the three channels are red, green and blue."""
    frame: int = 0
    origin: Shape = (0, 0, 0)
    """Where the block starts within its frame."""
    frame_shape: Shape | None = None
    """Of the whole frame. None if the block is all of it."""
    core: Window = (slice(None), slice(None), slice(None))
    """The part of the block that is not halo."""
    hints: Integers | None = None
    superpixels: Integers | None = None
    extra_views: tuple[np.ndarray, ...] = ()
    """Other aligned images, each (C, Z, Y, X)."""
    reusable: bool = True
    """False for the tiles of a large image, which would only flush the cache."""

    @property
    def shape(self) -> Shape:
        _, depth, height, width = self.pixels.shape
        return depth, height, width

    @property
    def window(self) -> Window:
        """Where the block lies within its frame."""
        z, y, x = (slice(at, at + n) for at, n in zip(self.origin, self.shape, strict=True))
        return z, y, x

    @cached_property
    def valid(self) -> Booleans | None:
        """(Z, Y, X): inside the mask and finite in every channel. None if all pixels are."""
        valid = self.mask
        if self.pixels.dtype.kind == "f":
            finite = np.isfinite(self.pixels)
            if not finite.all():
                valid = finite.all(axis=0) if valid is None else valid & finite.all(axis=0)
        return None if valid is None or valid.all() else valid

    @property
    def is_empty(self) -> bool:
        return self.valid is not None and not self.valid.any()

    @cached_property
    def _identity(self) -> Hashable:
        content = cache.digest(self.pixels), cache.digest(self.valid)
        return content, self.spacing, self.rgb, self.origin

    def guides_key(self) -> Hashable:
        """For the `key` of a step that reads the superpixels and extra views."""
        return tuple(map(cache.digest, (self.superpixels, *self.extra_views)))

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Reuse work done on the same pixels, in this run or a recent one.

        `key` must name the step and hold all else that it depends on: settings, and the
        `guides_key` or the `cache.digest` of the hints if it reads those.
        """
        return cache.remembered((self._identity, key), compute) if self.reusable else compute()
