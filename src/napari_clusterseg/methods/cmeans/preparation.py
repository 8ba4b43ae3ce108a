"""What a fitted C-KPCM-NLS does to a block before its solver reads it."""

from typing import Self

import numpy as np
from pydantic import model_validator

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image
from napari_clusterseg.core.parameters import Parameters, StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import potts
from napari_clusterseg.numerics.median import ADAPTIVE_REACH
from napari_clusterseg.prepare import bias_field
from napari_clusterseg.prepare.denoising import Preprocessing, Versions, extremes
from napari_clusterseg.prepare.intensity import FILL_REACH
from napari_clusterseg.prepare.levelling import Levelling
from napari_clusterseg.prepare.margins import Padding
from napari_clusterseg.prepare.pixel_samples import coordinates
from napari_clusterseg.prepare.projection import Projection

_LEVELLED_LIMITS = np.full(1, -1, np.float32), np.full(1, 1, np.float32)


class NlsPreparation(Parameters):
    """From a block to the images that C-KPCM-NLS reads. The paper has only the filters."""

    projection: Projection | None = None
    """All that follows it reads its components as the image's channels."""
    filters: Preprocessing
    bias: StoredArray | None = None
    """(2, n_terms): the bias field's gain and offset, as polynomials over the frame."""
    levelling: Levelling | None = None
    padding: Padding | None = None
    """Blank margins, which levelling passes over and makes background."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        if self.bias is not None and self.bias.shape != (2, len(bias_field.POWERS)):
            raise ValueError(f"bias should have shape {(2, len(bias_field.POWERS))}")
        if self.levelling and len(self.levelling.signal.mix) != self.filters.n_channels:
            raise ValueError("levelling needs a weight for each channel")
        if self.projection and len(self.projection.axes) != self.filters.n_channels:
            raise ValueError("the filters need a range for each component")
        return self

    @property
    def first_filters(self) -> Preprocessing:
        """Those that read the image's own channels."""
        return (self.projection or self).filters

    def restore(self, values: Floats) -> Floats:
        """Bring (..., n) values on the filters' scale back to the image's channels and units."""
        values = self.filters.scale.restore(values)
        return self.projection.restore(values) if self.projection else values

    @property
    def n_channels(self) -> int:
        return 1 if self.levelling else self.filters.n_channels

    @property
    def limits(self) -> potts.Limits:
        return _LEVELLED_LIMITS if self.levelling else self.filters.scale.limits

    def reach(self, image: Image) -> Integers:
        reaches = [self.filters.reach(image.spacing, image.frame_shape[0])]
        reaches += [ADAPTIVE_REACH, (FILL_REACH,) * 3] if self.projection else []
        reaches += [self.levelling.reach(image.spacing)] if self.levelling else []
        return np.sum(reaches + ([self.padding.halo] if self.padding else []), axis=0)

    def apply(self, block: Block, progress: Progress) -> Versions:
        block = self.projection.apply(block, progress) if self.projection else block
        return self.levelled(self.without_bias(self.filters.apply(block, progress), block), block)

    def without_bias(self, versions: Versions, block: Block) -> Versions:
        if self.bias is None:
            return versions
        scale = self.filters.scale
        gain, offset = (bias_field.field(each, *coordinates(block)) for each in self.bias)
        raw, cleaned, denoised = (bias_field.corrected(each, gain, offset) for each in versions)
        # Impulses stay at the ends of the range, where Potts smoothing knows them.
        raw = np.clip(raw, *(end.reshape(-1, 1, 1, 1) for end in scale.limits))
        raw = np.where(extremes(versions.raw, scale), versions.raw, raw)
        return Versions(raw, cleaned, denoised)

    def levelled(self, versions: Versions, block: Block) -> Versions:
        """The levelled image takes the place of all three versions."""
        if (levelling := self.levelling) is None:
            return versions

        def compute() -> Floats:
            if self.padding is None:
                return levelling.apply(versions.denoised, block)
            field = self.padding.field(block, versions.raw, versions.denoised, self.filters.scale)
            ground = np.float32(1 if levelling.signal.dark else -1)
            return np.where(
                np.asarray(field.mask), levelling.apply(versions.denoised, field), ground
            )

        image = block.cached(("levelled", self.model_dump_json(), block.frame_shape), compute)
        return Versions(image, image, image)
