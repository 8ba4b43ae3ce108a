"""C-KPCM-NLS, the default method."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import Field

from napari_clusterseg.methods.base import Model
from napari_clusterseg.methods.pixel.base import SEARCH_RADIUS, FuzzyMethod, Job, Radius, Tolerance

if TYPE_CHECKING:
    from napari_clusterseg.methods.pixel.models import PixelModel
    from napari_clusterseg.solvers.cmeans.iteration import Solution


class CKPCMNLS(FuzzyMethod):
    """Cut-set kernel possibilistic c-means with non-local spatial information (Fan et al., 2020).

    It removes impulses, denoises, clusters with the neighbours' votes, and tidies the boundaries.
    """

    title: ClassVar[str] = "C-KPCM-NLS"
    purpose: ClassVar[str | None] = "Classes in a noisy image"
    as_printed: ClassVar[Mapping[str, Any]] = {
        "median": "everywhere",
        "spatial_strength": 1.0,
        "safeguards": False,
        "tidy": False,
        "outline_objects": False,
        "correct_shading": False,
    }

    name: Literal["c-kpcm-nls"] = "c-kpcm-nls"
    tol: Tolerance = 5e-4
    """Stop once no centre moves this share of the image's range."""
    median: Literal["impulses", "everywhere", "off"] = "impulses"
    """Where the adaptive median removes salt and pepper: at the range's ends, or at any pixel."""
    search_radius: int = Field(SEARCH_RADIUS, ge=0, le=15)
    """How far, in pixels, denoising looks for similar patches. 0 switches it off."""
    spatial_strength: float | None = Field(None, ge=0, le=10)
    """How strongly neighbours pull a pixel to their class. Left unset, it follows the noise."""
    radius: Radius = 1
    """Reach of the neighbours' vote in pixels."""
    cut: float = Field(0.2, gt=0, le=1)
    """A pixel this typical of one cluster no longer pulls on the others (beta)."""
    safeguards: bool = True
    """Start from the denoised image, keep centres from drifting, and catch far-off pixels."""
    tidy: bool = True
    """Finish by learning each class's own noise, and smoothing boundaries with it."""
    outline_objects: bool = True
    """With two classes that are objects on a background, follow each object's own brightness."""
    correct_shading: bool = True
    """Allow for uneven light or a hazy background, where the image clearly has it."""
    read_stains: bool = True
    """In tissue stained with haematoxylin and eosin, take the nuclei as the objects."""
    generosity: float = Field(0.24, ge=0, le=0.9)
    """How far down their flanks bright objects are outlined. 0 is where they are steepest."""
    adaptation: float = Field(0.2, ge=0, le=1)
    """How much higher the outline lies around brighter objects, which keeps their glow out."""

    @property
    def sees_objects(self) -> bool:
        return self.outline_objects and self.n_clusters in (2, "auto")

    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        from napari_clusterseg.methods.pixel.nls_fit import fit_nls

        return fit_nls(self, job)

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        from napari_clusterseg.methods.pixel.nls_model import NlsModel

        return NlsModel.checked(stored)
