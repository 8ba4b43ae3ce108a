"""Steps from clusters to finished labels. Each is data, so a recipe can record and replay it.

Examples
--------
>>> import napari_clusterseg as cs
>>> result = cs.segment([[0, 0, 5, 5, 9, 9]], "fcm", n_clusters=3)
>>> edited = result.edited(cs.edits.Merge(labels=(2, 3)), cs.edits.Rename(label=2, name="cells"))
>>> edited.labels.tolist(), edited.names
([[1, 1, 2, 2, 2, 2]], {2: 'cells'})
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import Booleans, Integers, is_lazy
from napari_clusterseg.core.image import Spacing
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.draft import Draft, Edit, Label, Removal, StoredModel
from napari_clusterseg.finish.object_edits import (
    CountChildren,
    Cut,
    Filter,
    GrowCells,
    MeasureCenterlines,
)

__all__ = [
    "CountChildren",
    "Cut",
    "Edit",
    "FillHoles",
    "Filter",
    "GrowCells",
    "MakeBackground",
    "MeasureCenterlines",
    "Merge",
    "RemoveSpecks",
    "Rename",
    "SplitCluster",
    "SplitObjects",
]


class _OnLabels(Edit):
    labels: tuple[Label, ...] = Field(min_length=1)

    @property
    def subjects(self) -> tuple[int, ...]:
        return self.labels

    @property
    def _listed(self) -> str:
        return ", ".join(map(str, self.labels))


class _InFrame(_OnLabels):
    frame: int | None = Field(None, ge=0)
    """The one frame of a time-lapse to change, from 0. Left unset: all."""

    @property
    def _listed(self) -> str:
        return super()._listed + ("" if self.frame is None else f" of frame {self.frame}")


class Rename(Edit):
    """Give a label a name, which tables then show. An empty name removes it."""

    example = 'label=2, name="nuclei"'
    kind: Literal["rename"] = "rename"
    label: Label
    name: str = Field(max_length=200)

    def __str__(self) -> str:
        return f"Name {self.label} {self.name!r}"

    @property
    def subjects(self) -> tuple[int, ...]:
        return (self.label,)

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        return draft, self

    def renamed(self, names: Mapping[int, str]) -> Mapping[int, str]:
        return {label: name for label, name in {**names, self.label: self.name}.items() if name}


class Merge(_InFrame):
    """Give all these labels the number of the first. No other label changes its number."""

    example = "labels=(2, 3)"
    kind: Literal["merge"] = "merge"
    labels: tuple[Label, ...] = Field(min_length=2)

    def __str__(self) -> str:
        return f"Merge {self._listed}"

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        return draft.renumbered({self.frame: self.labels}, self.labels[0]), self

    def renamed(self, names: Mapping[int, str]) -> Mapping[int, str]:
        if self.frame is not None:  # The other frames still have them all.
            return names
        kept = {label: name for label, name in names.items() if label not in self.labels}
        merged = [names[label] for label in self.labels if label in names]
        return {**kept, self.labels[0]: merged[0]} if merged else kept


class MakeBackground(_InFrame, Removal):
    """Turn these labels into 0. It deletes objects, with any cells that were grown around them."""

    example = "labels=(1,)"
    kind: Literal["make-background"] = "make-background"

    def __str__(self) -> str:
        return f"Make {self._listed} background"

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        return self._remove(draft, {self.frame: self.labels}, draft.analysis.grows)

    def renamed(self, names: Mapping[int, str]) -> Mapping[int, str]:
        gone = self.labels if self.frame is None else ()
        return {label: name for label, name in names.items() if label not in gone}


class SplitCluster(Edit):
    """Cluster one label's pixels again, with the same method. The darkest part keeps its number."""

    example = "label=2, n_clusters=3"
    kind: Literal["split-cluster"] = "split-cluster"
    label: Label
    n_clusters: int = Field(2, ge=2, le=MAX_CLUSTERS)
    first_new: Label | None = None
    """The number of the second part. Left unset, it follows the highest so far."""
    model: StoredModel = Field(None, repr=False)
    """What was fitted, so that other images are split alike."""

    def __str__(self) -> str:
        return f"Split {self.label} in {self.n_clusters}"

    @property
    def subjects(self) -> tuple[int, ...]:
        return (self.label,)

    def without_model(self) -> Self:
        return self.model_copy(update={"model": None})

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        first_new = self.first_new or draft.highest + 1
        highest = max(draft.highest, first_new + self.n_clusters - 2)
        settled = self.model_copy(update={"first_new": first_new})
        inside = (draft.labels == self.label) & draft.scored
        if not is_lazy(inside) and not inside.any():
            return replace(draft, highest=highest), settled
        guides = {name: guide for name, guide in draft.image.guides.items() if name != "hints"}
        guides["mask"] = draft.image.from_user_axes(inside)[:, None]
        image = replace(draft.image, guides=guides)
        parts, count, model = draft.recluster(image, self.n_clusters, self.model, progress)
        highest = max(highest, first_new + count - 2)
        parts = parts.astype(np.min_scalar_type(highest))
        labels = np.where(parts > 1, parts - 2 + first_new, draft.labels)
        settled = settled.model_copy(update={"model": model})
        return replace(draft, labels=labels, highest=highest), settled


class RemoveSpecks(_OnLabels):
    """Give small pieces the label of what lies around them."""

    needs_memory = True
    example = "size=20"
    kind: Literal["remove-specks"] = "remove-specks"
    labels: tuple[Label, ...] = ()
    """Whose specks to remove. Left empty: every label's."""
    size: int = Field(ge=1)
    """The most pixels that a speck has."""

    def __str__(self) -> str:
        return f"Remove specks of {self._listed or 'all labels'} up to {self.size} px"

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        from napari_clusterseg.numerics.specks import without_specks

        work = partial(without_specks, chosen=self.labels, size=self.size)
        return replace(draft, labels=draft.by_frame(work, progress, "Removing specks")), self


class FillHoles(_OnLabels):
    """Give each of these labels all that it encloses."""

    needs_memory = True
    example = "labels=(2,), size=50"
    kind: Literal["fill-holes"] = "fill-holes"
    size: int | None = Field(None, ge=1)
    """The most pixels that a hole has. Left unset: any number."""

    def __str__(self) -> str:
        return f"Fill holes in {self._listed}" + (f" up to {self.size} px" if self.size else "")

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        from napari_clusterseg.numerics.components import without_holes

        def work(labels: Integers, scored: Booleans, spacing: Spacing) -> Integers:
            return without_holes(labels, chosen=self.labels, size=self.size)

        return replace(draft, labels=draft.by_frame(work, progress, "Filling holes")), self


class SplitObjects(_OnLabels):
    """Turn these labels into separate objects, as `split_objects` does, and all else into 0."""

    needs_memory = True
    example = "labels=(2,)"
    kind: Literal["split-objects"] = "split-objects"
    labels: tuple[Label, ...] = ()
    """Left empty: each image's foreground, bright or dark."""
    min_size: int | None = Field(None, ge=1)
    """Objects of fewer pixels are dropped. Left unset: specks are, and a warning counts them."""

    def __str__(self) -> str:
        least = f" of {self.min_size} px or more" if self.min_size else ""
        return f"Split {self._listed or 'the foreground'} into objects{least}"

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        from napari_clusterseg.objects.splitting import objects_in

        mask = np.isin(draft.labels, self.labels) if self.labels else draft.labels > 0
        # The one class of an empty field has the number that dark objects have elsewhere.
        is_empty = draft.background == 1 and draft.clusters.max() == 1
        if is_empty or not self.labels:
            mask &= ~np.isin(draft.labels, draft.background_labels())
        objects = objects_in(mask & draft.scored, draft.image, progress, self.min_size)
        objects *= draft.scored
        draft = replace(draft.analysing(removed={}), has_classes=False, has_objects=True)
        return replace(draft, labels=objects, highest=int(objects.max())), self

    def renamed(self, names: Mapping[int, str]) -> Mapping[int, str]:
        return {}


AnyEdit: TypeAlias = Annotated[
    Rename
    | Merge
    | MakeBackground
    | SplitCluster
    | RemoveSpecks
    | FillHoles
    | SplitObjects
    | Cut
    | Filter
    | GrowCells
    | CountChildren
    | MeasureCenterlines,
    Field(discriminator="kind"),
]
