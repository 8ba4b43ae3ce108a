"""How an image is scaled and denoised before its superpixels are drawn."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block
from napari_clusterseg.features.intensity import FILL_REACH, IntensityScale
from napari_clusterseg.features.pixels.denoising import Denoiser
from napari_clusterseg.features.superpixels.views import CHROMA_BLUR, Canvas
from napari_clusterseg.filters.linear import gaussian_reach
from napari_clusterseg.filters.median import ADAPTIVE_REACH
from napari_clusterseg.progress import Progress

_HARMLESS_NOISE = 0.035  # of the image's range
_HARMLESS_IMPULSES = 5e-4  # of its values
_BLUR_FOR_NOISE, _MOST_BLUR = 14, 2  # pixels


class Treatment(NamedTuple):
    """Measured once, so that all blocks are treated alike."""

    denoiser: Denoiser
    """The image's range, its noise, and whether it has impulses."""
    extras: tuple[IntensityScale, ...]
    """The range of each extra view."""
    rgb: bool

    @classmethod
    def fit(cls, blocks: Sequence[Block], denoise: bool, progress: Progress) -> Self:
        denoiser = Denoiser(IntensityScale.fit(blocks), "off", 0, 0)
        if denoise:
            denoiser, _ = Denoiser.fit(
                blocks, denoiser.scale, "impulses", 0, progress, _HARMLESS_IMPULSES
            )
        extras = []
        for number, view in enumerate(zip(*map(_extra_blocks, blocks), strict=True), start=1):
            if not (usable := [block for block in view if not block.is_empty]):
                raise ValueError(f"Extra view {number} is not finite anywhere that the image is.")
            extras.append(IntensityScale.fit(usable))
        return cls(denoiser, tuple(extras), blocks[0].rgb)

    @property
    def widths(self) -> list[int]:
        """The number of channels in the image, then in each extra view."""
        return [len(scale.low) for scale in (self.denoiser.scale, *self.extras)]

    @property
    def blur(self) -> float:
        """As much as the noise calls for, which would hide colours and textures."""
        excess = self.denoiser.noise - _HARMLESS_NOISE
        return float(np.clip(_BLUR_FOR_NOISE * excess, 0, _MOST_BLUR))

    @property
    def reach(self) -> np.ndarray:
        """How far a canvas depends on other pixels, along Z, Y and X."""
        blurred = gaussian_reach((0, CHROMA_BLUR * self.blur, CHROMA_BLUR * self.blur))
        return np.multiply(ADAPTIVE_REACH, self.denoiser.median != "off") + blurred + FILL_REACH

    def layers(self, block: Block, progress: Progress) -> list[Floats]:
        """The image, then each extra view, as (C, Z, Y, X) in 0..1."""
        extras = zip(self.extras, _extra_blocks(block), strict=True)
        own = self.denoiser.apply(block, progress).cleaned
        return [own, *(scale.apply(view) for scale, view in extras)]

    def canvas(self, block: Block, progress: Progress) -> Canvas:
        return Canvas(self.layers(block, progress), self.rgb, block.valid, block.spacing, self.blur)


def _extra_blocks(block: Block) -> list[Block]:
    return [Block(view, block.valid) for view in block.extra_views]
