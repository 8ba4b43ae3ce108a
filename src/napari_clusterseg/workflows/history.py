"""Edits that can be undone, on labels that the user may paint on at any time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import edits
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import run_recipe

_AROUND_PAINT = (edits.SplitCluster, edits.RemoveSpecks, edits.FillHoles)
"""These leave painted pixels alone. What other steps do to a label holds for those pixels too."""


def _with_paint(labels: Integers, painted: Booleans, paint: Integers) -> Integers:
    """`paint` where `painted`, else `labels`, in a type that holds both."""
    return np.where(painted, paint.astype(np.min_scalar_type(paint.max())), labels)


@dataclass(frozen=True, eq=False)
class History:
    """A result, what has been painted on it since, and the state before its last step."""

    result: Result
    shown: Integers
    fresh: Booleans | np.bool_ = np.False_
    """Painted since the last step, so undoing that step must leave it."""
    older: Booleans | np.bool_ = np.False_
    """Painted before the last step."""
    step: str = ""
    before: "History | None" = None
    is_recount: bool = False
    notes: object = None
    """What the user had noted on these clusters when the next step began."""

    @classmethod
    def of(cls, result: Result) -> Self:
        return cls(result, result.labels)

    def seeing(self, shown: Integers) -> Self:
        """Take note of what has been painted."""
        changed = shown != self.shown
        return replace(self, shown=shown, fresh=self.fresh | changed) if changed.any() else self

    def with_strokes(self, before: Integers, after: Integers) -> Self:
        """Add what was painted, from `before` to `after`, while this step was being worked out."""
        changed = before != after
        if not changed.any():
            return self
        shown = _with_paint(self.shown, changed, after)
        return replace(self, shown=shown, fresh=self.fresh | changed)

    @property
    def current(self) -> Result:
        """The result with what has been painted on it."""
        draft = self.result.draft
        highest = max(draft.highest, int(self.shown.max()))
        result = replace(self.result, draft=replace(draft, labels=self.shown, highest=highest))
        renames = [edits.Rename(label=n, name=name) for n, name in self._moved_names().items()]
        return result.edited(*renames) if renames else result

    def _moved_names(self) -> dict[int, str]:
        """A named object or region takes its name along, if it is erased or given a new number."""
        result = self.result
        if result.draft.has_classes or not (result.names and self.fresh.any()):
            return {}
        is_changed = self.shown != result.labels
        before, after = result.labels[is_changed], self.shown[is_changed]
        touched, kept = np.intersect1d(list(result.names), before), result.labels[~is_changed]
        gone = touched[~np.isin(touched, kept)].tolist()
        names = dict.fromkeys(gone, "")
        for label in gone:
            numbers, counts = np.unique(after[before == label], return_counts=True)
            if (now := int(numbers[counts.argmax()])) and now not in kept:
                names[now] = result.names[label]
        return names

    def edited(self, edit: edits.Edit, progress: Progress) -> "History":
        result = self.current.edited(edit, progress=progress)
        if isinstance(edit, edits.SplitObjects):
            return History.of(result)
        shown = (
            self._painted_on(result.labels) if isinstance(edit, _AROUND_PAINT) else result.labels
        )
        result = replace(result, draft=replace(result.draft, labels=shown))
        return History(result, shown, older=self._painted, step=str(edit), before=self)

    @property
    def can_recount(self) -> bool:
        """False where strokes have set the classes, or the labels are objects."""
        return self.result.model.numbers is None and not self.result.recipe.finds_objects

    def recounted(self, n_clusters: int | str, progress: Progress) -> "History":
        """Cluster afresh. The edits named the old clusters, so only undoing brings them back."""
        method = self.result.recipe.method.changed(n_clusters=n_clusters)
        result = run_recipe(Recipe(method), self.result.image, progress)
        is_dragging = self.is_recount and self.notes is None  # Dragging a slider is one step.
        before = self.undone() if is_dragging else self
        shown = self._painted_on(result.labels)
        step = f"Clusters: {n_clusters}"
        return History(
            result, shown, older=self._painted, step=step, before=before, is_recount=True
        )

    def undone(self) -> "History":
        before = self.before
        if before is None:
            raise ValueError("There is no step to undo.")
        if not self.fresh.any():
            return before
        paint = self._apart_from(before.shown) if self.result.recipe.finds_objects else self.shown
        shown = _with_paint(before.shown, np.asarray(self.fresh), paint)
        return replace(before, shown=shown, fresh=before.fresh | self.fresh)

    def _apart_from(self, earlier: Integers) -> Integers:
        """What is shown, with a new number for each object that took a deleted one's elsewhere."""
        paint = self.shown[self.fresh]
        kept = np.union1d(self.result.labels, paint[paint == earlier[self.fresh]])
        shown, highest = self.shown.astype(np.int64), int(max(paint.max(), earlier.max()))
        for at, label in enumerate(np.setdiff1d(np.intersect1d(paint, earlier), [0, *kept]), 1):
            shown[self.shown == label] = highest + at
        return shown

    @property
    def _painted(self) -> Booleans | np.bool_:
        return self.fresh | self.older

    def _painted_on(self, labels: Integers) -> Integers:
        painted = np.asarray(self._painted)
        return _with_paint(labels, painted, self.shown) if painted.any() else labels
