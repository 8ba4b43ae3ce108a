"""A fitted C-KPCM-NLS."""

from typing import Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.features.intensity import IntensityScale
from napari_clusterseg.features.pixels.denoising import Denoiser, Versions, extremes
from napari_clusterseg.features.pixels.outline import Outline
from napari_clusterseg.features.pixels.padding import PADDING_REACH, Padding
from napari_clusterseg.features.pixels.samples import coordinates
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import StoredArray
from napari_clusterseg.methods.pixel.base import Radius
from napari_clusterseg.methods.pixel.models import (
    Costs,
    PixelModel,
    Width,
    total_reach,
    voting_reach,
)
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.cmeans import potts, shading, steps
from napari_clusterseg.solvers.cmeans.spatial import CutKernel, Lattice, nls_costs

N_PASSES = 4
_N_TIDY_PASSES = 10
_CERTAINTY = 5  # log odds of 5 at half the contrast from the outline
_FAR = 1.2  # squared kernel widths: K < 0.3


def evenly_lit(
    versions: Versions, block: Block, scale: IntensityScale, light: Floats | None
) -> Versions:
    if light is None:
        return versions
    gain, offset = (shading.field(each, *coordinates(block)) for each in light)
    raw, cleaned, denoised = (shading.unshaded(each, gain, offset) for each in versions)
    # Impulses stay at the ends of the range, where the closing step knows them.
    raw = np.clip(raw, *(end.reshape(-1, 1, 1, 1) for end in scale.limits))
    return Versions(np.where(extremes(versions.raw, scale), versions.raw, raw), cleaned, denoised)


class NlsModel(PixelModel):
    denoiser: Denoiser
    kernel_width: Width
    cut: float = Field(gt=0, le=1)
    radius: Radius
    strength: float = Field(ge=0, le=10)
    safeguards: bool
    light: StoredArray | None = None
    """(2, n_terms): the gain and offset of uneven light, as polynomials over the frame."""
    evidence: StoredArray | None = None
    """(n_channels, n_labels, n_bins): what each raw value costs in each class."""
    coupling: float = Field(0, ge=0, le=10)
    """The neighbours' strength in the closing step."""
    outline: Outline | None = None
    """If the image holds objects on a background, this labels it in place of the votes."""
    padding: Padding | None = None
    """Blank margins, which the outline passes over and calls background."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        expected = (self.n_channels, self.n_labels, potts.N_BINS)
        if self.evidence is not None and self.evidence.shape != expected:
            raise ValueError(f"evidence should have shape {expected}")
        if self.light is not None and self.light.shape != (2, len(shading.POWERS)):
            raise ValueError(f"light should have shape {(2, len(shading.POWERS))}")
        if self.outline and (self.n_labels, len(self.outline.signal.mix)) != (2, self.n_channels):
            raise ValueError("an outline needs two centres, and a weight for each channel")
        if self.denoiser.scale != self.scale:
            raise ValueError("the denoiser should have the model's scale")
        return self

    @property
    def form(self) -> str:
        found = self.outline.description if self.outline else "classes of even brightness"
        if self.padding:
            found += f", within {self.padding.colour} margins"
        return found if self.light is None else f"{found}, under uneven light"

    def halo(self, image: Image) -> Shape:
        filters = self.denoiser.reach(image.spacing, image.frame_shape[0])
        if self.outline:
            rim = PADDING_REACH if self.padding else (0, 0, 0)
            return total_reach(image, filters, self.outline.reach(image.spacing), rim)
        n_passes = N_PASSES + (0 if self.evidence is None else _N_TIDY_PASSES)
        return total_reach(image, filters, voting_reach(image, self.radius, n_passes))

    def costs(self, block: Block, progress: Progress) -> Costs:
        self.require_planes(block, 4)
        versions = evenly_lit(self.denoiser.apply(block, progress), block, self.scale, self.light)
        if self.outline:
            margins = self._margins(self.outline, versions, block).reshape(-1, 1, block.shape[2])
            gains = np.array([[1], [-1]], np.float32) * (-1 if self.outline.signal.dark else 1)
            return lambda rows: margins[rows] * (_CERTAINTY * gains)
        lattice = Lattice.of(block.shape, block.spacing, self.radius, progress)
        voting, coupled = lattice.scaled(self.strength), lattice.scaled(self.coupling)
        if self.evidence is None:
            return self.cluster_costs(versions, voting)
        labels = self.cluster_labels(versions, voting)
        return potts.tidy(
            versions.raw, self.scale.limits, self.evidence, labels, coupled, _N_TIDY_PASSES
        ).__getitem__

    def _margins(self, outline: Outline, versions: Versions, block: Block) -> Floats:
        if self.padding is None:
            return outline.margins(versions.denoised, block)
        field = self.padding.field(block, versions.raw, self.scale)
        return np.where(np.asarray(field.mask), outline.margins(versions.denoised, field), -1)

    def cluster_costs(self, versions: Versions, lattice: Lattice) -> Costs:
        constants = CutKernel(self.kernel_width, self.cut, self.fuzziness)
        costs = nls_costs(*versions[1:], lattice, self.levels, constants, N_PASSES)
        if not self.safeguards:
            return costs.__getitem__

        def of_rows(rows: slice) -> Floats:
            squared = steps.squared_distances(versions.denoised, self.levels, rows)
            return np.where(
                steps.least(squared) > _FAR * self.kernel_width**2, squared, costs[rows]
            )

        return of_rows

    def cluster_labels(self, versions: Versions, lattice: Lattice) -> Integers:
        costs = self.cluster_costs(versions, lattice)
        return np.concatenate(lattice.each_strip(self.n_labels, lambda r: steps.cheapest(costs(r))))

    def to_shares(self, costs: Floats) -> Floats:
        closed = self.outline or self.evidence is not None
        return steps.to_probabilities(costs) if closed else super().to_shares(costs)
