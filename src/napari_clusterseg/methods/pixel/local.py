"""The baselines that also look at a pixel's neighbours."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from napari_clusterseg.methods.base import Model
from napari_clusterseg.methods.pixel.base import FuzzyMethod, Job, Passes, Radius

if TYPE_CHECKING:
    from napari_clusterseg.methods.pixel.models import PixelModel
    from napari_clusterseg.solvers.cmeans.iteration import Solution


class FLICM(FuzzyMethod):
    """Fuzzy c-means in which neighbours vote (Krinidis and Chatzis, 2010)."""

    title: ClassVar[str] = "FLICM"
    name: Literal["flicm"] = "flicm"
    radius: Radius = 1
    """Reach of the vote in pixels. Raise it for heavier noise."""
    n_passes: Passes = 10
    """How often the neighbours vote on the final labels."""

    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        from napari_clusterseg.features.pixels.samples import Mosaic
        from napari_clusterseg.methods.pixel.models import FlicmModel
        from napari_clusterseg.solvers.cmeans.pointwise import Samples
        from napari_clusterseg.solvers.cmeans.spatial import Lattice, flicm

        mosaic = Mosaic.of([[job.scale.apply(block)] for block in job.blocks], job.valid)
        (planes,) = mosaic.layers
        start = self.start(Samples.of(mosaic.values(planes)).condensed(), job).centers
        lattice = Lattice.of(mosaic.shape, job.blocks[0].spacing, self.radius)
        solution = flicm(
            planes, mosaic.weights, lattice, start, self.fuzziness, self.stopping(job)
        ).darkest_first()
        return FlicmModel.of(self, job, solution), solution

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        from napari_clusterseg.methods.pixel.models import FlicmModel

        return FlicmModel.checked(stored)


class SmoothedKernelMethod(FuzzyMethod):
    smoothing: ClassVar[Literal["mean", "median"]]

    smooth_weight: float = Field(3.8, ge=0, le=100)
    """How much the smoothed image counts beside the raw one (alpha)."""

    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        from napari_clusterseg.features.pixels.samples import sample_pixels
        from napari_clusterseg.methods.pixel.models import CenterModel, smoothed
        from napari_clusterseg.solvers.cmeans.pointwise import Samples, kernel_fuzzy_c_means

        images = [
            np.concatenate([job.scale.apply(block), smoothed(block, job.scale, self.smoothing)])
            for block in job.blocks
        ]
        pairs = sample_pixels(images, job.valid)
        raw, smooth = (Samples.of(half).condensed() for half in np.split(pairs, 2))
        start = self.start(smooth, job).centers
        if len(raw.weights) < len(start):  # Smoothing made up the values in between.
            start = self.start(raw, job).centers
        solution = kernel_fuzzy_c_means(
            Samples.of(pairs).condensed(),
            start,
            self.fuzziness,
            self.stopping(job),
            smooth_weight=self.smooth_weight,
            sharpening=self.sharpening if isinstance(self, SharpenedMethod) else 0,
        ).darkest_first()
        return CenterModel.of(self, job, solution, smoothing=self.smoothing), solution


class SharpenedMethod(SmoothedKernelMethod):
    sharpening: float = Field(0.9, ge=0, lt=1)
    """Favour the nearest cluster, which makes the partition crisper (a)."""


class KFCMS1(SmoothedKernelMethod):
    """Kernel fuzzy c-means on the image and its local mean (Chen and Zhang, 2004)."""

    title: ClassVar[str] = "KFCM_S1"
    smoothing: ClassVar[Literal["mean"]] = "mean"
    name: Literal["kfcm-s1"] = "kfcm-s1"


class KFCMS2(SmoothedKernelMethod):
    """Kernel fuzzy c-means on the image and its local median (Chen and Zhang, 2004)."""

    title: ClassVar[str] = "KFCM_S2"
    smoothing: ClassVar[Literal["median"]] = "median"
    name: Literal["kfcm-s2"] = "kfcm-s2"


class KGFCMS1(SharpenedMethod):
    """KFCM_S1 with a sharpened partition."""

    title: ClassVar[str] = "KGFCM_S1"
    smoothing: ClassVar[Literal["mean"]] = "mean"
    name: Literal["kgfcm-s1"] = "kgfcm-s1"


class KGFCMS2(SharpenedMethod):
    """KFCM_S2 with a sharpened partition."""

    title: ClassVar[str] = "KGFCM_S2"
    smoothing: ClassVar[Literal["median"]] = "median"
    name: Literal["kgfcm-s2"] = "kgfcm-s2"
