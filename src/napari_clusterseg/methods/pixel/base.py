"""What the pixel methods share: the course of a fit, and the settings of fuzzy iteration."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from pydantic import Field

from napari_clusterseg import notices
from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.block import Block
from napari_clusterseg.features.intensity import IntensityScale
from napari_clusterseg.features.sampling import sample_blocks
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Fit, Method, Model, Report
from napari_clusterseg.progress import Progress

if TYPE_CHECKING:
    from napari_clusterseg.methods.pixel.models import PixelModel
    from napari_clusterseg.solvers.cmeans.iteration import Solution, Stopping
    from napari_clusterseg.solvers.cmeans.pointwise import Samples

Fuzziness: TypeAlias = Annotated[float, Field(gt=1, le=10)]
Tolerance: TypeAlias = Annotated[float, Field(gt=0, le=1)]
Radius: TypeAlias = Annotated[int, Field(ge=1, le=3)]
Passes: TypeAlias = Annotated[int, Field(ge=1, le=50)]

SEARCH_RADIUS = 5
_MERGED = 0.02  # of the image's range


@dataclass(frozen=True)
class Job:
    """What a pixel method is fitted on."""

    blocks: Sequence[Block]
    scale: IntensityScale
    n_clusters: int
    progress: Progress

    @property
    def valid(self) -> list[Booleans | None]:
        return [block.valid for block in self.blocks]


class PixelMethod(Method):
    """A method that gives each pixel to one of a few centres."""

    @property
    def sees_objects(self) -> bool:
        """Whether the fit measures things that span many pixels."""
        return False

    def fit(self, image: Image, progress: Progress) -> Fit:
        blocks = sample_blocks(image, progress, wide=self.sees_objects)
        progress("Preparing", 0, 1)
        scale = IntensityScale.fit(blocks)
        if self.n_clusters == "auto":
            count, report = self._choose_count(blocks, scale, progress)
        else:
            count, report = self.n_clusters, Report()
        model, solution = self.fit_model(Job(blocks, scale, count, progress))
        warn_if_doubtful(model.levels, solution, count)
        rounds = solution.objective
        return Fit(
            model,
            replace(
                report,
                converged=solution.converged,
                n_iterations=len(rounds),
                objective=rounds,
                form=model.form,
            ),
        )

    @abstractmethod
    def fit_model(self, job: Job) -> tuple["PixelModel", "Solution"]:
        """The model, darkest centre first, and the solver's account of it."""

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        from napari_clusterseg.methods.pixel.models import CenterModel

        return CenterModel.checked(stored)

    def _choose_count(
        self, blocks: Sequence[Block], scale: IntensityScale, progress: Progress
    ) -> tuple[int, Report]:
        """Every method counts on the denoised image: noise would blur the classes together."""
        from napari_clusterseg.features.pixels.denoising import Denoiser
        from napari_clusterseg.features.pixels.samples import sample_flat_parts
        from napari_clusterseg.solvers.cmeans.count import SILHOUETTE, silhouettes
        from napari_clusterseg.solvers.cmeans.pointwise import Samples

        _, filtered = Denoiser.fit(blocks, scale, "impulses", SEARCH_RADIUS, progress)
        flat = sample_flat_parts([each.denoised for each in filtered], [b.valid for b in blocks])
        scores = silhouettes(Samples.of(flat).condensed(2048), self.seed, progress)
        count = max(scores, key=scores.__getitem__, default=2)
        return count, Report(count_scores=scores, count_criterion=SILHOUETTE)


def warn_if_doubtful(centers: Floats, solution: "Solution", count: int) -> None:
    from napari_clusterseg.solvers.cmeans.iteration import separations

    if len(centers) < count:
        notices.warn(
            f"The input has too few distinct values for {count} clusters, "
            f"so it gets {len(centers)}."
        )
    elif separations(centers).min() < _MERGED / count:
        notices.warn(
            "Two clusters have nearly the same centre. Ask for fewer, or try another method."
        )
    if not solution.converged:
        notices.warn(
            f"The centres were still moving after {len(solution.objective)} iterations. "
            "Raise max_iter."
        )


class FuzzyMethod(PixelMethod):
    """A method that starts from fuzzy c-means and moves its centres until they settle."""

    fuzziness: Fuzziness = 2.0
    """How softly pixels are shared among clusters. Just above 1 is nearly all or nothing (m)."""
    tol: Tolerance = 1e-4
    """Stop once no centre moves this share of the image's range."""
    max_iter: int = Field(300, ge=1, le=10_000)
    """Stop after this many rounds, with a warning, if the centres are still moving."""

    def stopping(self, job: Job) -> "Stopping":
        from napari_clusterseg.solvers.cmeans.iteration import Stopping

        return Stopping(self.tol, self.max_iter, job.progress)

    def start(self, samples: "Samples", job: Job) -> "Solution":
        from napari_clusterseg.solvers.cmeans.pointwise import fuzzy_c_means

        return fuzzy_c_means(samples, job.n_clusters, self.fuzziness, self.seed, self.stopping(job))
