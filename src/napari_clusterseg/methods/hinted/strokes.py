"""Gather the painted pixels, and some unpainted ones from the same tiles, with their cues."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats, Integers
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.methods.base import Method, Model
from napari_clusterseg.methods.hinted.description import Description
from napari_clusterseg.progress import Progress

_UNPAINTED = 2000  # pixels of a tile
_PAINTED = 1000  # pixels of each number in a tile


@dataclass(frozen=True, eq=False)
class Pixels:
    """Every array has one column a pixel."""

    numbers: Integers
    """As painted; 0 for an unpainted pixel."""
    places: Integers
    """Frame, Z, Y and X."""
    cues: Floats
    clusters: Integers

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in columns))

    def where(self, chosen: np.ndarray) -> "Pixels":
        return Pixels(*(array[..., chosen] for array in vars(self).values()))

    def cells_in(self, frame: int, cell: Shape) -> tuple[Booleans, Integers]:
        """Which pixels lie in a frame, and their (3, n) places on a level with such cells."""
        here = self.places[0] == frame
        return here, self.places[1:, here] // np.reshape(cell, (3, 1))


def gather(
    description: Description,
    method: Method,
    clustering: Model,
    progress: Progress,
    block: Block,
) -> list[Pixels]:
    """Nothing is computed for the slices in which nothing is painted."""
    assert block.hints is not None
    usable = np.zeros(block.shape, bool)
    usable[block.core] = True if block.valid is None else block.valid[block.core]
    painted = usable & (block.hints > 0)
    wanted = np.array([each.any() for each in painted])
    if not wanted.any():
        return []
    key = "hint clusters", method, block.guides_key()
    clusters = block.remembered(key, lambda: clustering.predict(block, progress))
    rng = np.random.default_rng(method.seed)
    parts = []
    for slab, cues in description.slabs(block, progress, wanted):
        others = _some(usable[slab], _UNPAINTED, rng)
        strokes = np.flatnonzero(painted[slab])
        numbers = block.hints[slab].flat[strokes].astype(np.int64)
        kept = _thinned(numbers)
        chosen = np.append(strokes[kept], others)
        z, y, x = np.unravel_index(chosen, cues.shape[1:])
        corner = np.add((block.frame, *block.origin), (0, slab.start, 0, 0))
        parts.append(
            Pixels(
                np.append(numbers[kept], np.zeros_like(others)),
                np.array([0 * z, z, y, x]) + corner[:, None],
                cues[:, z, y, x],
                clusters[slab][z, y, x].astype(np.intp),
            )
        )
    return parts


def _some(usable: Booleans, count: int, rng: np.random.Generator) -> Integers:
    """Flat indices of usable pixels, painted or not, so that a stroke does not change them."""
    if usable.all():
        return rng.integers(usable.size, size=count)
    return rng.choice(np.flatnonzero(usable), count)


def _thinned(numbers: Integers) -> Booleans:
    """A fixed random share of each number's pixels, if there are many."""
    _, classes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return np.random.default_rng(0).random(len(numbers)) * counts[classes] < _PAINTED
