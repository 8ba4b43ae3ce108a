"""From an image to a fitted model: sample its pixels, count the classes, and run a baseline."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import sample_blocks
from napari_clusterseg.methods.base import Fit, Report
from napari_clusterseg.methods.cmeans import baselines, models
from napari_clusterseg.methods.cmeans.baselines import FuzzySetup, Samples
from napari_clusterseg.methods.cmeans.steps import Solution, separations
from napari_clusterseg.numerics.lattice import Lattice
from napari_clusterseg.prepare import pixel_samples
from napari_clusterseg.prepare.denoising import MedianUse, Preprocessing
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.pixel_samples import PatchMosaic, sample_pixels
from napari_clusterseg.prepare.projection import MANY_CHANNELS, Projection
from napari_clusterseg.prepare.survey import background_of_two

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # as scikit-image's rgb2gray
_COUNT_FILTERS: tuple[MedianUse, int] = "impulses", 5  # C-KPCM-NLS's defaults, so it reuses them
_APART = 0.83  # a cluster's silhouette; the halves of one class have about 0.6
_CRITERION = f"Worst class's silhouette (the last above {_APART} wins)"
_MERGED = 0.02  # of the image's range
_IN_NOISE, _CROWDED = 0.6, 0.4  # of the noise, and of the distance that even spacing would leave
_COLLAPSED = 0.3  # of the least distance between the starting centres


class PixelFitting:
    """The blocks that a model is fitted on, and the fits of the baselines."""

    def __init__(
        self, image: Image, count: int | Literal["auto"], seed: int, progress: Progress, wide: bool
    ) -> None:
        self.progress, self.report = progress, Report()
        self.blocks = sample_blocks(image, progress, side=256 if wide else 128)
        progress("Preparing", 0, 1)
        self.scale = IntensityScale.fit(self.blocks)
        self.projection: Projection | None = None
        self._count, self._seed = count, seed

    def project(self, median: MedianUse) -> None:
        """Put principal components in place of many channels, if a few hold all that they show."""
        if len(self.scale.low) >= MANY_CHANNELS and (
            found := Projection.fit(self.blocks, self.scale, median, self.progress)
        ):
            self.projection, self.blocks = found
            # Components share one unit, as colours do.
            self.scale = IntensityScale.fit(self.blocks)._replace(stretched=())

    @property
    def valid(self) -> list[Booleans | None]:
        return [block.valid for block in self.blocks]

    @cached_property
    def n_clusters(self) -> int:
        """Every method counts on the denoised image: noise would blur the classes together."""
        if self._count != "auto":
            return self._count
        _, parts = Preprocessing.fit(self.blocks, self.scale, *_COUNT_FILTERS, self.progress)
        flat = pixel_samples.sample_flat_parts([each.denoised for each in parts], self.valid)
        samples = Samples.of(flat).condensed(2048)
        scores = baselines.silhouettes(samples, self._seed, self.progress, of_worst=True)
        self.report = Report(count_scores=scores, count_criterion=_CRITERION)
        # The best score alone would join two dim classes beside a bright one.
        apart = [count for count, score in scores.items() if score >= _APART]
        return max(apart) if apart else max(scores, key=scores.__getitem__, default=2)

    def samples(self) -> Samples:
        return Samples.of(self._values()).condensed()

    def _values(self) -> np.ndarray:
        return sample_pixels([self.scale.apply(block) for block in self.blocks], self.valid)

    def k_means(self, seed: int) -> Fit:
        solution = baselines.k_means(self.samples(), self.n_clusters, seed)
        return self.nearest_center(solution.darkest_first())

    def otsu(self) -> Fit:
        values = self._values()
        mix = np.array(_LUMINANCE) if self.blocks[0].rgb else np.full(len(values), 1 / len(values))
        return self.nearest_center(baselines.otsu(values, mix, self.n_clusters), mix=mix)

    def flicm(self, setup: FuzzySetup, radius: int, n_passes: int) -> Fit:
        mosaic = PatchMosaic.of([[self.scale.apply(block)] for block in self.blocks], self.valid)
        (planes,) = mosaic.layers
        start = setup.start(Samples.of(mosaic.values(planes)).condensed()).centers
        lattice = Lattice.of(mosaic.shape, self.blocks[0].spacing, radius)
        solution = baselines.flicm(planes, mosaic.weights, lattice, start, setup).darkest_first()
        rule = {"fuzziness": setup.fuzziness, "radius": radius, "n_passes": n_passes}
        return self.concluded(models.FlicmModel(**self.fields(solution), **rule), solution)

    def kernel_fcm(
        self, setup: FuzzySetup, how: models.Smoothing, smooth_weight: float, sharpening: float
    ) -> Fit:
        images = [
            np.concatenate([self.scale.apply(block), models.smoothed(block, self.scale, how)])
            for block in self.blocks
        ]
        values = sample_pixels(images, self.valid)
        raw, smooth = (Samples.of(half).condensed() for half in np.split(values, 2))
        start = setup.start(smooth).centers
        if len(raw.weights) < len(start):  # Smoothing made up the values in between.
            start = setup.start(raw).centers
        pairs = Samples.of(values).condensed()
        rule = {"smooth_weight": smooth_weight, "sharpening": sharpening}
        solution = baselines.kernel_fuzzy_c_means(pairs, start, setup, **rule).darkest_first()
        return self.nearest_center(solution, fuzziness=setup.fuzziness, smoothing=how, **rule)

    def nearest_center(self, solution: Solution, **rule: Any) -> Fit:
        rule |= {"kernel_width": solution.kernel_width, "scales": solution.scales}
        return self.concluded(models.CenterModel(**self.fields(solution), **rule), solution)

    def fields(self, solution: Solution) -> dict[str, Any]:
        """Those that all models have."""
        centers = solution.centers
        fields = {"n_channels": centers.shape[1], "scale": self.scale, "levels": centers}
        return fields | {"background_label": self.background(centers)}

    def background(self, centers: Floats) -> int | None:
        """The background's label, if there are two classes and one of them is objects."""
        if len(centers) != 2:
            return None
        return background_of_two(self.blocks, self.scale)

    def concluded(
        self, model: models.CMeansModel, solution: Solution, noise: float = 0, **more: Any
    ) -> Fit:
        warn_if_doubtful(solution, self.n_clusters, noise)
        rounds, converged = solution.objective, solution.converged
        report = replace(self.report, converged=converged, form=model.form, **more)
        return Fit(model, replace(report, n_iterations=len(rounds), objective=rounds))


def warn_if_doubtful(solution: Solution, count: int, noise: float = 0) -> None:
    even = np.linalg.norm(np.ptp(solution.centers, axis=0)) / max(count - 1, 1)
    least = max(_MERGED / count, min(_IN_NOISE * noise, _CROWDED * even))
    if (found := len(solution.centers)) < count:
        notices.warn(
            f"The input has too few distinct values for {count} clusters, so it gets {found}."
        )
    elif separations(solution.centers).min() < least or solution.closing < _COLLAPSED:
        notices.warn(
            "Two clusters have nearly the same centre. Ask for fewer, or try another method."
        )
    if not solution.converged:
        notices.warn(
            f"The centres were still moving after {len(solution.objective)} iterations. "
            "Raise max_iter."
        )
