"""The blank margins that stitching, rotation or a round field of view leave around an image."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.block import Block
from napari_clusterseg.features.intensity import IntensityScale
from napari_clusterseg.filters.linear import local_mean

PADDING_REACH = (0, 3, 3)

_SHARES = 0.003, 0.5  # of the area
_AT_THE_EDGE = 0.9  # of the blank pixels
_WIDE = 0.3  # the radius of what is left, over the shorter side


class Padding(NamedTuple):
    """Pixels at one end of the range in every channel."""

    colour: Literal["black", "white"]

    def _blank(self, raw: Floats, scale: IntensityScale) -> Booleans:
        end = scale.limits[self.colour == "white"]
        return np.logical_and.reduce(raw == end.reshape(-1, 1, 1, 1))

    def frames(self, images: Sequence[Floats], scale: IntensityScale) -> bool:
        """Whether it lies along the edges, around one wide field and not around many objects."""
        blanks = [self._blank(raw, scale) for raw in images]
        n_blank, size = sum(map(np.count_nonzero, blanks)), sum(blank.size for blank in blanks)
        if not _SHARES[0] < n_blank / size < _SHARES[1]:
            return False
        length = sum(np.count_nonzero(np.diff(b, axis=axis)) for b in blanks for axis in (1, 2))
        side = max(min(blank.shape[1:]) for blank in blanks)
        return bool(
            2 * (size - n_blank) > _WIDE * side * length
            and sum(map(_count_from_edges, blanks)) > _AT_THE_EDGE * n_blank
        )

    def field(self, block: Block, raw: Floats, scale: IntensityScale) -> Block:
        """The block, masked: less its blank 3x3 squares and the rim that resampling leaves."""
        squares = local_mean(self._blank(raw, scale)[None].astype(np.float32), (0, 1, 1)) > 0.95
        inside = local_mean(squares.astype(np.float32), (0, 2, 2))[0] < 0.01
        return replace(block, mask=inside if block.valid is None else inside & block.valid)


def _count_from_edges(blank: Booleans) -> int:
    """The pixels that an unbroken run along a row or column joins to an edge."""
    reached = np.zeros_like(blank)
    for axis in (1, 2):
        reached |= np.logical_and.accumulate(blank, axis)
        reached |= np.flip(np.logical_and.accumulate(np.flip(blank, axis), axis), axis)
    return int(np.count_nonzero(reached))
