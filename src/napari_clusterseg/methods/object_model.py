"""The object finder, once it has decided how to look at an image."""

from collections.abc import Sequence
from typing import Literal, Self

import numpy as np

from napari_clusterseg.core.arrays import AnyArray, Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import sample_blocks
from napari_clusterseg.methods.base import Model
from napari_clusterseg.objects.finding import Detector, Polarity
from napari_clusterseg.objects.network import Kind
from napari_clusterseg.objects.stitching import number_objects

_SAMPLE_PIXELS = 2**22
_PATCH_SIDE = 1024  # It shows the widest objects whole.


def sample_for_objects(image: Image, progress: Progress) -> list[Block]:
    return sample_blocks(image, progress, _SAMPLE_PIXELS, side=_PATCH_SIDE)


class ObjectModel(Model):
    """Its two classes are background and objects. Its labels are the objects' own numbers."""

    detector: Detector

    @classmethod
    def fit(
        cls,
        blocks: Sequence[Block],
        kind: Kind,
        size: float | None,
        polarity: Polarity | Literal["auto"],
        progress: Progress,
    ) -> Self:
        progress("Finding size and polarity", 0, 1)
        detector = Detector.fit(blocks, kind, size=size, polarity=polarity)
        return cls(n_channels=len(blocks[0].pixels), detector=detector)

    @property
    def n_labels(self) -> int:
        return 2

    @property
    def background(self) -> int:
        return 1

    @property
    def is_portable(self) -> bool:
        return False  # Each image has its own brightness.

    @property
    def preparation(self) -> tuple[str, ...]:
        detector = self.detector
        return (f"{detector.polarity} {detector.kind}, {detector.size:.3g} wide",)

    @property
    def finishing(self) -> tuple[str, ...]:
        return ("watershed",)

    def halo(self, image: Image) -> Shape:
        # Pieces are joined across a tile's edge by what both tiles see of the other side.
        z, y, x = np.maximum(self.detector.halo(image.spacing, image.frame_shape[0]), 1).tolist()
        return z, y, x

    def probability(self, block: Block, progress: Progress) -> Floats:
        """(Z, Y, X): the chance that a pixel belongs to an object."""
        return self._maps(block, progress)[0]

    def predict(self, block: Block, progress: Progress) -> Integers:
        return 1 + (self.probability(block, progress) > 0.5).astype(np.uint8)

    def memberships(self, block: Block, progress: Progress) -> Floats:
        probability = self.probability(block, progress)
        return np.stack([1 - probability, probability])

    def objects(self, image: Image, progress: Progress) -> tuple[AnyArray, AnyArray, int]:
        return number_objects(image, self._objects_of, self.halo(image), progress)

    def sees_objects(self, blocks: Sequence[Block], progress: Progress) -> bool:
        return any(self._objects_of(block, progress).any() for block in blocks)

    def _objects_of(self, block: Block, progress: Progress) -> Integers:
        return self.detector.objects(self._maps(block, progress), block.spacing)

    def _maps(self, block: Block, progress: Progress) -> Floats:
        return block.cached(self, lambda: self.detector.maps(block, progress))
