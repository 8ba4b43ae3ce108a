"""C-KPCM-NLS, its family and the plain baselines: their parameters and sources.

`solver` is C-KPCM-NLS itself and `baselines` the others, on arrays. `stages` and `fitting` take
an image through them and through our own steps, to one of the `models`.
"""

from abc import abstractmethod
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, TypeAlias

from pydantic import Field

from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.base import Fit, FollowExposure, Method, Model

if TYPE_CHECKING:
    from napari_clusterseg.methods.cmeans.baselines import FuzzySetup, Samples
    from napari_clusterseg.methods.cmeans.fitting import PixelFitting
    from napari_clusterseg.methods.cmeans.steps import Solution

Tolerance: TypeAlias = Annotated[float, Field(gt=0, le=1)]
Radius: TypeAlias = Annotated[int, Field(ge=1, le=3)]

_LEVELLING = "read_stains", "generosity", "adaptation"
_SOLVING = "fuzziness", "tol", "max_iter", "spatial_strength", "radius", "cut", "penalty"
_STAGES = "reduce_channels", "correct_shading", "outline_objects", "safeguards", "tidy"
_IDLE_IF_EMPTY = "n_clusters", *_LEVELLING, *_SOLVING, *_STAGES


class PixelMethod(Method):
    """A method that gives each pixel to one of a few centres."""

    @property
    def looks_wide(self) -> bool:
        """Whether the fit measures things that span many pixels."""
        return False

    def fit(self, image: Image, progress: Progress) -> Fit:
        from napari_clusterseg.methods.cmeans.fitting import PixelFitting

        fitting = PixelFitting(image, self.n_clusters, self.seed, progress, wide=self.looks_wide)
        return self.fit_pixels(fitting)

    @abstractmethod
    def fit_pixels(self, fitting: "PixelFitting") -> Fit: ...

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        from napari_clusterseg.methods.cmeans.models import MODELS, CenterModel

        return MODELS.get(self.name, CenterModel).checked(stored)


class FuzzyMethod(PixelMethod):
    """A method that starts from fuzzy c-means and moves its centres until they settle."""

    fuzziness: float = Field(2.0, gt=1, le=10)
    """How softly pixels are shared among clusters. Just above 1 is nearly all or nothing (m)."""
    tol: Tolerance = 1e-4
    """Stop once no centre moves this share of the image's range."""
    max_iter: int = Field(300, ge=1, le=10_000)
    """Stop after this many rounds, with a warning, if the centres are still moving."""

    def setup(self, count: int, progress: Progress) -> "FuzzySetup":
        from napari_clusterseg.methods.cmeans.baselines import FuzzySetup, Stopping

        stopping = Stopping(self.tol, self.max_iter, progress)
        return FuzzySetup(count, self.fuzziness, self.seed, stopping)


class CKPCMNLS(FuzzyMethod):
    """Cut-set kernel possibilistic c-means with non-local spatial information.

    It removes impulses, denoises, clusters with the neighbours' votes, and smooths the boundaries.

    References
    ----------
    Fan, Yan, Yu, Liang and Gao, "Image Segmentation Algorithm Combining Non-Local Information
    Interception Kernel Possibilistic Clustering", 2020.
    """

    main_settings: ClassVar[tuple[str, ...]] = (
        "outline_objects",
        "generosity",
        "correct_shading",
        "read_stains",
        "search_radius",
        "spatial_strength",
        "tidy",
        "connected",
    )
    title: ClassVar[str] = "C-KPCM-NLS"
    purpose: ClassVar[str | None] = "Classes in a noisy image"
    as_solver: ClassVar[Mapping[str, Any]] = dict.fromkeys(
        ("reduce_channels", "detect_empty", "correct_shading", "outline_objects", "tidy"), False
    )
    as_printed: ClassVar[Mapping[str, Any]] = {
        **as_solver,
        "median": "everywhere",
        "patch_weights": "gaussian",
        "spatial_strength": 1.0,
        "safeguards": False,
    }

    name: Literal["c-kpcm-nls"] = "c-kpcm-nls"
    follow_exposure: FollowExposure = True
    tol: Tolerance = 5e-4
    """Stop once no centre moves this share of the image's range."""
    median: Literal["impulses", "everywhere", "off"] = "impulses"
    """Where the adaptive median removes salt and pepper: at the range's ends, or at any pixel."""
    search_radius: int = Field(5, ge=0, le=15)
    """How far, in pixels, denoising looks for similar patches. 0 switches it off."""
    patch_weights: Literal["flat", "gaussian"] = "flat"
    """How denoising compares patches: flat, allowing for noise, or Gaussian, as printed."""
    filter_strength: float | None = Field(None, ge=1e-4, le=10)
    """How hard denoising smooths, as a share of the range (h). Left unset, it follows the noise."""
    spatial_strength: float | None = Field(None, ge=0, le=10)
    """How strongly neighbours pull a pixel to their class. Left unset, it follows the noise."""
    radius: Radius = 1
    """Reach of the neighbours' vote in pixels."""
    cut: float = Field(0.2, gt=0, le=1)
    """A pixel this typical of one cluster no longer pulls on the others (beta)."""
    penalty: float = Field(2.0, ge=1e-3, le=1e3)
    """The cost at which a pixel is half typical of a cluster (eta)."""
    safeguards: bool = True
    """Fit the kernel to the classes, keep centres near their start, and catch far-off pixels."""
    tidy: bool = True
    """Finish with Potts smoothing, which learns each class's own noise."""
    reduce_channels: bool = True
    """With 10 channels or more, work in the principal components that stand above the noise."""
    detect_empty: bool = True
    """Give a field of mere noise one class, and seek out objects that are very rare."""
    outline_objects: bool = True
    """With two classes that are objects on a background, level dim and bright objects first."""
    correct_shading: bool = True
    """Allow for uneven light or a hazy background, where the image clearly has it."""
    read_stains: bool = True
    """In tissue stained with haematoxylin and eosin, take the nuclei as the objects."""
    generosity: float = Field(0.24, ge=0, le=0.9)
    """How far down their flanks bright objects are outlined. 0 is where they are steepest."""
    adaptation: float = Field(0.2, ge=0, le=1)
    """How much higher the outline lies around brighter objects, which keeps their glow out."""

    @property
    def looks_wide(self) -> bool:
        return self.outline_objects and self.n_clusters in (2, "auto")

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        """The paper has the two filters, `start` and `solve`. Every step under an `if` is ours."""
        from napari_clusterseg.methods.cmeans.stages import NlsStages

        if self.reduce_channels:
            fitting.project(self.median)
        means = {"patch_weights": self.patch_weights, "filter_strength": self.filter_strength}
        stages = NlsStages(fitting, self.median, self.search_radius, **means)
        if self.detect_empty and self.n_clusters != 1 and not stages.detect():
            return stages.empty_field(_IDLE_IF_EMPTY)
        stages.start(self.setup(fitting.n_clusters, fitting.progress), self.safeguards)
        if self.correct_shading:
            stages.correct_bias()
        levelling = self.read_stains, self.generosity, self.adaptation
        if self.outline_objects:
            stages.level(self.correct_shading, *levelling)
        changed = self.changed_settings
        if self.median == "everywhere" or self.preset == "paper":  # That median alters any image.
            changed.pop("median", None)
        stages.note_moot(changed, self.correct_shading, self.outline_objects, *levelling)
        stages.solve(self.spatial_strength, self.radius, self.cut, self.penalty)
        if self.tidy:  # Potts smoothing
            stages.smooth(self.spatial_strength)
        return stages.concluded()

    def unused_settings(self) -> dict[str, str]:
        unused = super().unused_settings()
        if self.search_radius == 0:
            unused |= dict.fromkeys(("patch_weights", "filter_strength"), "search_radius is 0")
        if self.spatial_strength == 0:
            unused["radius"] = "spatial_strength is 0"
        if self.n_clusters not in (2, "auto"):
            unused |= dict.fromkeys(("outline_objects", *_LEVELLING), "levelling needs two classes")
        elif not self.outline_objects:
            unused |= dict.fromkeys(_LEVELLING, "outline_objects is off")
        return unused


class PointwiseMethod(FuzzyMethod):
    """A method that looks at each pixel alone, so it can cluster the rows of a table too."""

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        solution = self.solve(fitting.samples(), self.setup(fitting.n_clusters, fitting.progress))
        return fitting.nearest_center(solution.darkest_first(), fuzziness=self.fuzziness)

    def solve(self, samples: "Samples", setup: "FuzzySetup") -> "Solution":
        """FCM, from which the others go on."""
        return setup.start(samples)


class FCM(PointwiseMethod):
    """Fuzzy c-means: the classic, for clean images.

    References
    ----------
    Bezdek, 1981.
    """

    title: ClassVar[str] = "FCM"
    name: Literal["fcm"] = "fcm"


class PFCM(PointwiseMethod):
    """Possibilistic fuzzy c-means, which resists outliers.

    References
    ----------
    Pal, Pal, Keller and Bezdek, 2005.
    """

    title: ClassVar[str] = "PFCM"
    name: Literal["pfcm"] = "pfcm"
    typicality_weight: float = Field(1.0, gt=0, le=100)
    """How much being typical of a cluster counts beside belonging to it (b, with a = 1)."""

    def solve(self, samples: "Samples", setup: "FuzzySetup") -> "Solution":
        from napari_clusterseg.methods.cmeans.baselines import possibilistic_fuzzy_c_means

        start = setup.start(samples).centers
        return possibilistic_fuzzy_c_means(samples, start, setup, balance=self.typicality_weight)


class PossibilisticMethod(PointwiseMethod):
    def solve(self, samples: "Samples", setup: "FuzzySetup") -> "Solution":
        from napari_clusterseg.methods.cmeans.baselines import possibilistic_c_means

        settings = self.model_dump(include={"kernel_width", "cut", "update_penalty"})
        return possibilistic_c_means(samples, setup.start(samples).centers, setup, **settings)


class CutSetMethod(PossibilisticMethod):
    cut: float = Field(0.5, gt=0, le=1)
    """A pixel this typical of one cluster no longer pulls on the others (beta)."""


class UpdatedPenaltyMethod(PossibilisticMethod):
    as_printed: ClassVar[Mapping[str, Any]] = {"update_penalty": True}

    update_penalty: bool = False
    """Estimate each cluster's spread (eta) anew in every round, as printed."""


class KernelMethod(UpdatedPenaltyMethod):
    as_printed: ClassVar[Mapping[str, Any]] = {"update_penalty": True, "kernel_width": "deviation"}

    kernel_width: Literal["gap", "deviation"] = "gap"
    """The kernel's width: the gap between the starting centres, or eq. 14 as printed (sigma)."""


class PCM(UpdatedPenaltyMethod):
    """Possibilistic c-means: centres seek modes, and may merge.

    References
    ----------
    Krishnapuram and Keller, 1993.
    """

    title: ClassVar[str] = "PCM"
    name: Literal["pcm"] = "pcm"


class KPCM(KernelMethod):
    """Possibilistic c-means with a Gaussian kernel, which discounts far pixels.

    References
    ----------
    As restated by Fan, Yan, Yu, Liang and Gao, 2020.
    """

    title: ClassVar[str] = "KPCM"
    name: Literal["kpcm"] = "kpcm"


class CPCM(CutSetMethod):
    """Cut-set possibilistic c-means, whose cut keeps the centres apart.

    References
    ----------
    As restated by Fan, Yan, Yu, Liang and Gao, 2020.
    """

    title: ClassVar[str] = "C-PCM"
    name: Literal["c-pcm"] = "c-pcm"


class CKPCM(KernelMethod, CutSetMethod):
    """Cut-set possibilistic c-means with a Gaussian kernel.

    References
    ----------
    Fan, Yan, Yu, Liang and Gao, 2020.
    """

    title: ClassVar[str] = "C-KPCM"
    name: Literal["c-kpcm"] = "c-kpcm"


class KMeans(PixelMethod):
    """Plain k-means.

    References
    ----------
    scikit-learn's `sklearn.cluster.KMeans`, which does the work.
    """

    title: ClassVar[str] = "k-means"
    name: Literal["kmeans"] = "kmeans"

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        return fitting.k_means(self.seed)


class Otsu(PixelMethod):
    """Otsu's thresholds on brightness, for any number of classes.

    References
    ----------
    Otsu, 1979.
    """

    title: ClassVar[str] = "Otsu"
    name: Literal["otsu"] = "otsu"

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        return fitting.otsu()


class FLICM(FuzzyMethod):
    """Fuzzy c-means in which neighbours vote.

    References
    ----------
    Krinidis and Chatzis, 2010.
    """

    title: ClassVar[str] = "FLICM"
    name: Literal["flicm"] = "flicm"
    radius: Radius = 1
    """Reach of the vote in pixels. Raise it for heavier noise."""
    n_passes: int = Field(10, ge=1, le=50)
    """How often the neighbours vote on the final labels."""

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        setup = self.setup(fitting.n_clusters, fitting.progress)
        return fitting.flicm(setup, self.radius, self.n_passes)


class SmoothedKernelMethod(FuzzyMethod):
    smoothing: ClassVar[Literal["mean", "median"]]

    smooth_weight: float = Field(3.8, ge=0, le=100)
    """How much the smoothed image counts beside the raw one (alpha)."""

    def fit_pixels(self, fitting: "PixelFitting") -> Fit:
        setup = self.setup(fitting.n_clusters, fitting.progress)
        sharpening = self.sharpening if isinstance(self, SharpenedMethod) else 0
        return fitting.kernel_fcm(setup, self.smoothing, self.smooth_weight, sharpening)


class SharpenedMethod(SmoothedKernelMethod):
    sharpening: float = Field(0.9, ge=0, lt=1)
    """Favour the nearest cluster, which makes the partition crisper (a)."""


class KFCMS1(SmoothedKernelMethod):
    """Kernel fuzzy c-means on the image and its local mean.

    References
    ----------
    Chen and Zhang, 2004.
    """

    title: ClassVar[str] = "KFCM_S1"
    smoothing: ClassVar[Literal["mean"]] = "mean"
    name: Literal["kfcm-s1"] = "kfcm-s1"


class KFCMS2(SmoothedKernelMethod):
    """Kernel fuzzy c-means on the image and its local median.

    References
    ----------
    Chen and Zhang, 2004.
    """

    title: ClassVar[str] = "KFCM_S2"
    smoothing: ClassVar[Literal["median"]] = "median"
    name: Literal["kfcm-s2"] = "kfcm-s2"


class KGFCMS1(SharpenedMethod):
    """KFCM_S1 with a sharpened partition.

    References
    ----------
    Our reconstruction of a baseline that Fan, Yan, Yu, Liang and Gao, 2020, only name.
    """

    title: ClassVar[str] = "KGFCM_S1"
    smoothing: ClassVar[Literal["mean"]] = "mean"
    name: Literal["kgfcm-s1"] = "kgfcm-s1"


class KGFCMS2(SharpenedMethod):
    """KFCM_S2 with a sharpened partition.

    References
    ----------
    Our reconstruction of a baseline that Fan, Yan, Yu, Liang and Gao, 2020, only name.
    """

    title: ClassVar[str] = "KGFCM_S2"
    smoothing: ClassVar[Literal["median"]] = "median"
    name: Literal["kgfcm-s2"] = "kgfcm-s2"
