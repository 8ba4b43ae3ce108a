"""Fitted pixel methods: centres, and a rule for what each pixel would cost in each cluster."""

import math
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any, Literal, Self, TypeAlias, TypeVar

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS, require_memory
from napari_clusterseg.core.parameters import StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import potts
from napari_clusterseg.methods.base import Model
from napari_clusterseg.methods.cmeans import solver, steps
from napari_clusterseg.methods.cmeans.baselines import flicm_costs
from napari_clusterseg.methods.cmeans.preparation import NlsPreparation
from napari_clusterseg.methods.cmeans.steps import distances
from napari_clusterseg.numerics.filters import local_mean, reach_of
from napari_clusterseg.numerics.lattice import Costs, Lattice, cheapest, each_strip
from napari_clusterseg.numerics.median import median_filter
from napari_clusterseg.prepare.denoising import Versions
from napari_clusterseg.prepare.intensity import FILL_REACH, IntensityScale

T = TypeVar("T")
Smoothing: TypeAlias = Literal["mean", "median"]
Width: TypeAlias = Annotated[float, Field(ge=1e-9, le=1e3)]

_FAR = 1.2  # squared kernel widths: K < 0.3
# Of the solver and of Potts smoothing. They are fixed, so that a tile gets what the whole does.
_PASSES = 4, 10
_LEVELLED_PASSES = 2, 1  # more change next to nothing there


class CMeansModel(Model):
    scale: IntensityScale
    levels: StoredArray
    """(n_labels, n_channels): the centres, on `scale`."""
    fuzziness: float = Field(2.0, gt=1, le=10)
    background_label: int | None = Field(None, ge=1, le=2)

    @model_validator(mode="after")
    def _check_centers(self) -> Self:
        shape, (low, high, _) = self.levels.shape, self.scale
        is_ordered = len(low) == len(high) and np.less_equal(low, high).all()
        if len(self.fitted_range.low) != self.n_channels or not is_ordered:
            raise ValueError("scale should hold a low and a high value for each channel")
        if shape[1:] != (len(low),) or not 1 <= shape[0] <= MAX_CLUSTERS:
            raise ValueError(f"levels should be 1 to {MAX_CLUSTERS} rows of n_channels numbers")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.scale

    @property
    def n_labels(self) -> int:
        return len(self.levels)

    @property
    def centers(self) -> Floats:
        return self.scale.restore(self.levels)

    @property
    def background(self) -> int | None:
        return self.background_label

    @property
    def form(self) -> str:
        """Which of the method's forms the image called for, if it has several."""
        return ""

    @abstractmethod
    def costs(self, block: Block, progress: Progress) -> Costs: ...

    def to_shares(self, costs: Floats) -> Floats:
        return steps.to_memberships(costs, self.fuzziness)

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self._cheapest(self.costs(block, progress), block, progress)

    def _cheapest(self, costs: Costs, block: Block, progress: Progress) -> Integers:
        strips = self._each_strip(block, lambda rows: cheapest(costs(rows)) + 1, progress)
        return np.concatenate(strips).reshape(block.shape)

    def memberships(self, block: Block, progress: Progress) -> Floats:
        costs = self.costs(block, progress)
        shares = np.empty((self.n_labels, *block.shape), np.float32)
        by_row = shares.reshape(self.n_labels, -1, block.shape[2]).swapaxes(0, 1)

        def share(rows: slice) -> None:
            by_row[rows] = self.to_shares(costs(rows))

        self._each_strip(block, share, progress)
        return shares

    def _each_strip(self, block: Block, work: Callable[[slice], T], progress: Progress) -> list[T]:
        return each_strip(block.shape, self.n_labels, work, progress)

    def _require_planes(self, block: Block, count: int) -> None:
        """Refuse a block for which `count` float32 planes a cluster do not fit in memory."""
        require_memory(
            4 * count * self.n_labels * math.prod(block.shape),
            f"Labelling {math.prod(block.shape):,} pixels with {self.n_labels} clusters",
            "Ask for fewer clusters, or use fcm, which needs little memory.",
        )


def _total_reach(image: Image, *reaches: Any) -> Shape:
    """The halo of these steps in a row, after invalid pixels were filled."""
    z, y, x = (FILL_REACH + np.sum(reaches, axis=0)).tolist()
    return z if image.frame_shape[0] > 1 else 0, y, x


def _voting_reach(image: Image, radius: int, n_passes: int) -> Integers:
    return np.multiply(reach_of(radius, image.spacing, image.frame_shape[0]), n_passes)


def smoothed(block: Block, scale: IntensityScale, how: Smoothing) -> Floats:
    def compute() -> Floats:
        smooth = local_mean if how == "mean" else median_filter
        return smooth(scale.apply(block), reach_of(1, block.spacing, block.shape[0]))

    return block.cached(("smoothed", scale, how), compute)


class CenterModel(CMeansModel):
    """The nearest centre wins, by the method's own measure of distance."""

    kernel_width: Width | None = None
    scales: StoredArray | None = None
    """Each cluster's unit of distance."""
    mix: StoredArray | None = None
    """Weights that turn the channels into one brightness, which alone is compared."""
    smoothing: Smoothing | None = None
    smooth_weight: float = Field(0, ge=0, le=100)
    sharpening: float = Field(0, ge=0, lt=1)

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        scales, mix = self.scales, self.mix
        if scales is not None and (scales.shape != (self.n_labels,) or scales.min() < 1e-12):
            raise ValueError("scales should hold a positive number for each centre")
        if mix is not None and (mix.shape != (self.n_channels,) or self.smoothing):
            raise ValueError("mix should hold a number for each channel, and excludes smoothing")
        return self

    @property
    def preparation(self) -> tuple[str, ...]:
        return (f"local {self.smoothing}",) if self.smoothing else ()

    def halo(self, image: Image) -> Shape:
        return _total_reach(image, _voting_reach(image, 1, 1)) if self.smoothing else (0, 0, 0)

    def costs(self, block: Block, progress: Progress) -> Costs:
        planes, centers = self.scale.apply(block), self.levels
        if self.mix is not None:
            mixed = sum(plane * np.float32(w) for plane, w in zip(planes, self.mix, strict=True))
            planes, centers = np.asarray(mixed)[None], centers @ self.mix[:, None]
        smooth = smoothed(block, self.scale, self.smoothing) if self.smoothing else None

        def of_rows(rows: slice) -> Floats:
            costs = distances(planes, centers, self.kernel_width, rows)
            if smooth is not None:
                costs += self.smooth_weight * distances(smooth, centers, self.kernel_width, rows)
            if self.scales is not None:
                costs /= self.scales.astype(np.float32)[:, None]
            return costs

        return of_rows

    def to_shares(self, costs: Floats) -> Floats:
        return super().to_shares(costs - self.sharpening * steps.least(costs))


class FlicmModel(CMeansModel):
    radius: int = Field(ge=1, le=3)
    n_passes: int = Field(ge=1, le=50)

    def halo(self, image: Image) -> Shape:
        return _total_reach(image, _voting_reach(image, self.radius, self.n_passes))

    def costs(self, block: Block, progress: Progress) -> Costs:
        self._require_planes(block, 3)
        lattice = Lattice.of(block.shape, block.spacing, self.radius, progress)
        planes = self.scale.apply(block)
        return flicm_costs(planes, lattice, self.levels, self.fuzziness, self.n_passes).__getitem__


class NlsModel(CMeansModel):
    """C-KPCM-NLS, with our steps before and after it."""

    prepare: NlsPreparation
    levelled_centers: StoredArray | None = None
    """(2, 1): the solver's centres in a levelled image. `levels` then only describes them."""
    kernel_width: Width = 1.0
    cut: float = Field(1.0, gt=0, le=1)
    penalty: float = Field(2.0, ge=1e-3, le=1e3)
    radius: int = Field(1, ge=1, le=3)
    strength: float = Field(0, ge=0, le=10)
    safeguards: bool = False
    evidence: StoredArray | None = None
    """(prepare.n_channels, n_labels, n_bins): what each raw value costs in each class."""
    coupling: float = Field(0, ge=0, le=10)
    """The neighbours' strength in Potts smoothing."""

    @model_validator(mode="after")
    def _check_parts(self) -> Self:
        expected = (self.prepare.n_channels, self.n_labels, potts.N_BINS)
        if self.evidence is not None and self.evidence.shape != expected:
            raise ValueError(f"evidence should have shape {expected}")
        centers = None if self.levelled_centers is None else self.levelled_centers.shape
        if centers != ((self.n_labels, 1) if self.prepare.levelling else None):
            raise ValueError("levelled_centers should hold a number for each class, if levelled")
        if self.prepare.filters.scale != self.scale:
            raise ValueError("the filters should have the model's scale")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.prepare.first_filters.scale

    @property
    def centers(self) -> Floats:
        return self.prepare.restore(self.levels)

    @property
    def _is_empty_field(self) -> bool:
        return self.n_labels == 1 and self.background == 1

    @property
    def is_portable(self) -> bool:
        """What was fitted on an empty field would find nothing in any other."""
        return not self._is_empty_field

    @property
    def form(self) -> str:
        if self._is_empty_field:
            return "an empty field"
        levelling, padding = self.prepare.levelling, self.prepare.padding
        found = levelling.description if levelling else "classes of even brightness"
        if padding:
            found += f", within {padding.colour if padding.level is None else 'dark'} margins"
        return found if self.prepare.bias is None else f"{found}, under uneven light"

    @property
    def preparation(self) -> tuple[str, ...]:
        medians = {self.prepare.first_filters.median, self.prepare.filters.median}
        done = {
            "adaptive median": medians != {"off"},
            "principal components": self.prepare.projection is not None,
            "non-local means": self.prepare.filters.averages,
            "empty-field test": self._is_empty_field,
            "bias field correction": self.prepare.bias is not None,
            "levelling": self.prepare.levelling is not None,
        }
        return tuple(step for step in done if done[step])

    @property
    def finishing(self) -> tuple[str, ...]:
        return () if self.evidence is None else ("Potts smoothing",)

    @property
    def n_prepared(self) -> int:
        return 1 if self.prepare.levelling else self.n_channels

    def prepared(self, block: Block, progress: Progress) -> Floats:
        """In the image's units, unless it was levelled."""
        planes = self.prepare.apply(block, progress).denoised
        return planes if self.prepare.levelling else self.prepare.restore(planes.T).T

    @property
    def _passes(self) -> tuple[int, int]:
        voting, smoothing = _LEVELLED_PASSES if self.prepare.levelling else _PASSES
        return voting, 0 if self.evidence is None else smoothing

    def halo(self, image: Image) -> Shape:
        votes = _voting_reach(image, self.radius, sum(self._passes))
        return _total_reach(image, self.prepare.reach(image), votes)

    def _each_strip(self, block: Block, work: Callable[[slice], T], progress: Progress) -> list[T]:
        band = Lattice.of(block.shape, block.spacing, self.radius).band_height
        return each_strip(block.shape, self.n_labels, work, progress, band)

    def solver_labels(self, block: Block, progress: Progress) -> Integers:
        return self._cheapest(self.costs(block, progress, smooth=False), block, progress)

    def costs(self, block: Block, progress: Progress, smooth: bool = True) -> Costs:
        if self.n_labels == 1:
            return lambda rows: np.zeros((rows.stop - rows.start, 1, block.shape[2]), np.float32)
        self._require_planes(block, 4)
        versions = self.prepare.apply(block, progress)
        lattice = Lattice.of(block.shape, block.spacing, self.radius, progress)
        costs = self.solver_costs(versions, lattice.scaled(self.strength))
        if self.evidence is None or not smooth:
            return costs
        labels, coupled = lattice.labels(self.n_labels, costs), lattice.scaled(self.coupling)
        del costs  # It is as large as those that follow.
        return potts.smooth(
            versions.raw, self.prepare.limits, self.evidence, labels, coupled, self._passes[1]
        )

    def solver_costs(self, versions: Versions, lattice: Lattice) -> Costs:
        constants = solver.NlsConstants(self.kernel_width, self.cut, self.fuzziness, self.penalty)
        centers = self.levels if self.levelled_centers is None else self.levelled_centers
        n_passes, images = self._passes[0], versions[1:]
        costs = lattice.in_bands(
            n_passes, lambda band: solver.label_costs(*images, band, centers, constants, n_passes)
        )
        if not self.safeguards or self.prepare.levelling:  # No levelled pixel is far off.
            return costs

        def of_rows(rows: slice) -> Floats:
            squared = distances(versions.denoised, centers, rows=rows)
            is_far = steps.least(squared) > _FAR * self.kernel_width**2
            np.copyto(found := costs(rows), squared, where=is_far)
            return found

        return of_rows

    def to_shares(self, costs: Floats) -> Floats:
        return super().to_shares(costs) if self.evidence is None else potts.to_shares(costs)


MODELS: dict[str, type[CMeansModel]] = {"c-kpcm-nls": NlsModel, "flicm": FlicmModel}
