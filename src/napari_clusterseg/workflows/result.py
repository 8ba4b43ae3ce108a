"""What segmenting an image gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray, Floats, is_lazy
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import one_blas_thread
from napari_clusterseg.finish.draft import Draft, Edit
from napari_clusterseg.methods.base import Model, Report
from napari_clusterseg.workflows.predict import (
    ClusterStatistics,
    noise_map,
    predict_memberships,
    predict_prepared,
    predict_solver_labels,
)
from napari_clusterseg.workflows.recipe import Recipe

if TYPE_CHECKING:
    from pandas import DataFrame

    from napari_clusterseg.objects.compartments import Measurements


@dataclass(frozen=True, eq=False)
class Result:
    """Labels, and how they came about.

    `noise`, `memberships`, `centers`, `solver_labels` and `prepared` are computed on first use,
    from the input array as it is then. Like `foreground`, they describe `clusters`.
    """

    recipe: Recipe
    """What gives this result again. It holds the model only if that came from a recipe or hints."""
    seconds: float
    warnings: tuple[str, ...]
    report: Report = field(repr=False)
    model: Model = field(repr=False)
    draft: Draft = field(repr=False)
    seen: Image = field(repr=False)
    """What the model was given: the chosen channels of `image`."""
    fitted_edits: tuple[Edit, ...] = field(default=(), repr=False)

    @property
    def labels(self) -> AnyArray:
        """The image's shape less its channels; 1..k, darkest first.

        0 is where the image is masked or not finite, or where an edit made background.
        """
        return self.draft.labels

    @property
    def clusters(self) -> AnyArray:
        """The model's own labels: `labels` before any renumbering, splitting or editing."""
        return self.draft.clusters

    @property
    def background(self) -> int | None:
        """The background's number in `clusters`, where the classes are objects and background."""
        return self.model.background

    @property
    def background_labels(self) -> tuple[int, ...]:
        """The numbers that the `background` has in `labels`. Not known for edited, lazy ones."""
        if self.background is None or self.recipe.finds_objects:
            return ()
        if self.labels is self.clusters:
            return (self.background,)
        return () if is_lazy(self.labels) else self.draft.background_labels()

    @property
    def foreground(self) -> AnyArray | None:
        """True on the objects, bright or dark. None if there is no `background`."""
        if self.background is None:
            return None
        return self.scored & (self.clusters != self.background)

    @cached_property
    def solver_labels(self) -> AnyArray:
        """The solver's own labels, before any finishing step."""
        return predict_solver_labels(self.model, self.seen)

    @cached_property
    def prepared(self) -> AnyArray:
        """The image as the solver saw it, as float32. Several channels come first."""
        return predict_prepared(self.model, self.seen)

    @property
    def image(self) -> Image:
        """With all its channels, for measuring."""
        return self.draft.image

    @property
    def names(self) -> dict[int, str]:
        """The names that edits gave to labels."""
        return self.recipe.names

    @property
    def fitted_recipe(self) -> Recipe:
        """The recipe with the model, so other images get the same classes. Regions have none."""
        model = self.model if self.model.is_portable else None
        return replace(self.recipe, model=model, edits=self.fitted_edits)

    @property
    def scored(self) -> AnyArray:
        """False where the run left a pixel out, because it was masked or not finite."""
        return self.draft.scored

    @one_blas_thread()
    def edited(self, *edits: Edit, progress: Progress | None = None) -> Self:
        """A new result with these steps from `edits` applied, and recorded in its recipe."""
        draft, fitted, given = self.draft, self.fitted_edits, self.recipe.edits
        with notices.collecting() as messages:
            for edit in edits:
                if not isinstance(edit, Edit):
                    raise TypeError(f"{edit!r:.60} is not a step from `napari_clusterseg.edits`.")
                draft, settled = draft.after(edit, progress or silent)
                fitted += (settled,)
                given += (settled if self.recipe.model else settled.without_model(),)
        for message in messages:
            notices.warn(message)
        return replace(
            self,
            draft=draft,
            report=replace(self.report, steps=(*self.report.steps, *map(str, edits))),
            recipe=replace(self.recipe, edits=given),
            fitted_edits=fitted,
            warnings=tuple(dict.fromkeys((*self.warnings, *messages))),
        )

    def measure(self, progress: Progress | None = None) -> "Measurements":
        """The `table`, with the `cells` and `children` that its steps ask for.

        After an edit, only the objects that it changed are measured again.
        """
        return self.draft.measure(progress or silent)

    @property
    def table(self) -> "DataFrame":
        """One row a label, measured in every channel, as by `measure_objects`."""
        return self.measure().table.copy()

    def with_children(self, name: str, labels: AnyArray) -> Self:
        """Count these labels in each object too. Unlike `CountChildren`, no recipe records it."""
        checked = self.draft.objects.beside(labels, name).array
        children = {**self.draft.analysis.children, name: checked}
        return replace(self, draft=self.draft.analysing(children=children))

    @cached_property
    def _statistics(self) -> ClusterStatistics:
        return ClusterStatistics.measure(self.seen, self.model, self.clusters)

    @cached_property
    def noise(self) -> AnyArray:
        """0..1: how badly each raw pixel fits its cluster. 0.5 is three robust spreads away."""
        return noise_map(self.seen, self._statistics, self.clusters)

    @cached_property
    def memberships(self) -> AnyArray:
        """(k, *labels.shape): each pixel's share in each cluster."""
        return predict_memberships(self.model, self.seen)

    @cached_property
    def centers(self) -> Floats:
        """(k, n_channels) in the image's units: the model's centres, else the clusters' medians."""
        centers = self.model.centers
        return self._statistics.medians[1:] if centers is None else centers
