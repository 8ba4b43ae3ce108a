"""Bring pixels of any type and range to float32 in 0..1."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block


class IntensityScale(NamedTuple):
    """Each channel is clipped to its own range; then all are scaled together."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def fit(cls, blocks: Sequence[Block]) -> Self:
        values = np.concatenate(
            [
                b.pixels.reshape(len(b.pixels), -1) if b.valid is None else b.pixels[:, b.valid]
                for b in blocks
            ],
            axis=1,
        )
        low, high = (tuple(map(float, end)) for end in (values.min(axis=1), values.max(axis=1)))
        return cls(low, high)

    @property
    def span(self) -> float:
        return (max(self.high) - min(self.low)) or 1.0

    def apply(self, block: Block) -> Floats:
        """(C, Z, Y, X) contiguous float32. Invalid pixels take their nearest valid one's value."""
        low, high = (np.reshape(end, (-1, 1, 1, 1)) for end in (self.low, self.high))
        clipped = np.clip(block.pixels, low, high)
        scaled = np.ascontiguousarray((clipped - min(self.low)) / self.span, dtype=np.float32)
        if block.valid is not None:
            from scipy.ndimage import distance_transform_edt

            nearest = distance_transform_edt(~block.valid, None, False, return_indices=True)
            scaled = np.ascontiguousarray(scaled[:, *nearest])
        return scaled

    def restore(self, values: Floats) -> Floats:
        """Back to the image's own units."""
        return np.asarray(values, np.float64) * self.span + min(self.low)
