"""The methods that look at each pixel alone."""

from abc import abstractmethod
from typing import TYPE_CHECKING, ClassVar, Literal

import numpy as np
from pydantic import Field

from napari_clusterseg.arrays import Floats
from napari_clusterseg.methods.pixel.base import FuzzyMethod, Job, PixelMethod

if TYPE_CHECKING:
    from napari_clusterseg.methods.pixel.models import PixelModel
    from napari_clusterseg.solvers.cmeans.iteration import Solution
    from napari_clusterseg.solvers.cmeans.pointwise import Samples

_LUMINANCE = (0.2125, 0.7154, 0.0721)  # as scikit-image's rgb2gray


def _pixel_values(job: Job) -> Floats:
    from napari_clusterseg.features.pixels.samples import sample_pixels

    return sample_pixels([job.scale.apply(block) for block in job.blocks], job.valid)


class PointwiseMethod(PixelMethod):
    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        from napari_clusterseg.methods.pixel.models import CenterModel
        from napari_clusterseg.solvers.cmeans.pointwise import Samples

        solution = self.solve(Samples.of(_pixel_values(job)).condensed(), job).darkest_first()
        return CenterModel.of(self, job, solution), solution

    @abstractmethod
    def solve(self, samples: "Samples", job: Job) -> "Solution": ...


class FCM(PointwiseMethod, FuzzyMethod):
    """Fuzzy c-means (Bezdek, 1981): the classic, for clean images."""

    title: ClassVar[str] = "FCM"
    name: Literal["fcm"] = "fcm"

    def solve(self, samples: "Samples", job: Job) -> "Solution":
        return self.start(samples, job)


class PFCM(PointwiseMethod, FuzzyMethod):
    """Possibilistic fuzzy c-means (Pal, Pal, Keller and Bezdek, 2005): resists outliers."""

    title: ClassVar[str] = "PFCM"
    name: Literal["pfcm"] = "pfcm"
    typicality_weight: float = Field(1.0, gt=0, le=100)
    """How much being typical of a cluster counts beside belonging to it (b, with a = 1)."""

    def solve(self, samples: "Samples", job: Job) -> "Solution":
        from napari_clusterseg.solvers.cmeans.pointwise import possibilistic_fuzzy_c_means

        start = self.start(samples, job).centers
        return possibilistic_fuzzy_c_means(
            samples, start, self.fuzziness, self.stopping(job), balance=self.typicality_weight
        )


class PossibilisticMethod(PointwiseMethod, FuzzyMethod):
    uses_kernel: ClassVar[bool] = False

    def solve(self, samples: "Samples", job: Job) -> "Solution":
        from napari_clusterseg.solvers.cmeans.pointwise import possibilistic_c_means

        return possibilistic_c_means(
            samples,
            self.start(samples, job).centers,
            self.fuzziness,
            self.stopping(job),
            kernel=self.uses_kernel,
            cut=self.cut if isinstance(self, CutSetMethod) else None,
        )


class CutSetMethod(PossibilisticMethod):
    cut: float = Field(0.5, gt=0, le=1)
    """A pixel this typical of one cluster no longer pulls on the others (beta)."""


class PCM(PossibilisticMethod):
    """Possibilistic c-means (Krishnapuram and Keller, 1993): centres seek modes, and may merge."""

    title: ClassVar[str] = "PCM"
    name: Literal["pcm"] = "pcm"


class KPCM(PossibilisticMethod):
    """Possibilistic c-means with a Gaussian kernel, which discounts far pixels."""

    title: ClassVar[str] = "KPCM"
    uses_kernel: ClassVar[bool] = True
    name: Literal["kpcm"] = "kpcm"


class CPCM(CutSetMethod):
    """Cut-set possibilistic c-means, whose cut keeps the centres apart."""

    title: ClassVar[str] = "C-PCM"
    name: Literal["c-pcm"] = "c-pcm"


class CKPCM(CutSetMethod):
    """Cut-set possibilistic c-means with a Gaussian kernel (Fan, Yan, Yu, Liang and Gao, 2020)."""

    title: ClassVar[str] = "C-KPCM"
    uses_kernel: ClassVar[bool] = True
    name: Literal["c-kpcm"] = "c-kpcm"


class KMeans(PointwiseMethod):
    """Plain k-means, by scikit-learn."""

    title: ClassVar[str] = "k-means"
    name: Literal["kmeans"] = "kmeans"

    def solve(self, samples: "Samples", job: Job) -> "Solution":
        from napari_clusterseg.solvers.cmeans.crisp import k_means

        return k_means(samples, job.n_clusters, self.seed)


class Otsu(PixelMethod):
    """Otsu's thresholds on brightness (Otsu, 1979), for any number of classes."""

    title: ClassVar[str] = "Otsu"
    name: Literal["otsu"] = "otsu"

    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        from napari_clusterseg.methods.pixel.models import CenterModel
        from napari_clusterseg.solvers.cmeans.crisp import otsu

        values = _pixel_values(job)
        mix = np.array(_LUMINANCE) if job.blocks[0].rgb else np.full(len(values), 1 / len(values))
        solution = otsu(values, mix, job.n_clusters)
        return CenterModel.of(self, job, solution, mix=mix), solution
