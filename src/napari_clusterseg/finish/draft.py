"""Labels on their way through the edits, and what every edit is."""

import hashlib
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Self, TypeAlias

import numpy as np
from pydantic import Field

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray, Booleans, Integers, is_lazy
from napari_clusterseg.core.channels import Channel
from napari_clusterseg.core.image import Image, Spacing
from napari_clusterseg.core.parameters import Parameters, numpydoc
from napari_clusterseg.core.progress import Progress, silent

if TYPE_CHECKING:  # These load numba, and recipes must be read without it.
    from napari_clusterseg.objects.compartments import Known, Measurements
    from napari_clusterseg.objects.measurements import LabelledImage
    from napari_clusterseg.objects.runs import Runs

RECORDS = {"kind", "made_on", "model", "removed", "unit"}
"""The fields that a step fills in itself."""

Label: TypeAlias = Annotated[int, Field(ge=1, lt=2**31)]
Chosen: TypeAlias = Mapping[int | None, Sequence[int]]
"""Labels by frame. Those under None stand for all frames."""
StoredModel: TypeAlias = dict[str, Any] | None
Recluster: TypeAlias = Callable[
    [Image, int, StoredModel, Progress], tuple[AnyArray, int, StoredModel]
]
"""Cluster an image into so many parts, or by a stored model: labels, their count, and the model."""
FindObjects: TypeAlias = Callable[[Image, Mapping[str, Any], Progress], AnyArray]
"""Number the objects of an image, with these settings of the object finder."""


@dataclass(frozen=True, eq=False)
class Analysis:
    """What is measured beside the objects themselves. It changes no label."""

    cell_channel: Channel = None
    cell_distance: float | None = None
    ring_width: float | None = None
    children: Mapping[str, AnyArray] = field(default_factory=dict)
    centerlines: bool = False
    removed: Mapping[int, "Runs"] = field(default_factory=dict)
    """By frame, the objects that are gone but whose cells no neighbour may take."""

    @property
    def has_cells(self) -> bool:
        return self.cell_channel is not None or self.cell_distance is not None

    @property
    def grows(self) -> bool:
        return self.has_cells or self.ring_width is not None


class _Memory:
    """What has been measured on an image. All drafts that come from one run share it."""

    def __init__(self) -> None:
        self.last: tuple[Draft, Measurements, Known] | None = None


@dataclass(frozen=True, eq=False)
class Draft:
    """Labels on their way through the edits, and what an edit may need to know of them."""

    labels: AnyArray
    """In the user's axes. Never written to."""
    clusters: AnyArray
    """The model's own labels."""
    image: Image
    recluster: Recluster
    find_objects: FindObjects
    highest: int
    """The highest number given out so far, whether or not this image shows it."""
    has_classes: bool
    """Whether a number means the same in another image, unlike a region's or an object's."""
    background: int | None = None
    """The background's number in `clusters`, if the model knows it."""
    has_objects: bool = False
    """Whether each label is one object, and the background 0."""
    analysis: Analysis = field(default_factory=Analysis)
    memory: _Memory = field(default_factory=_Memory)

    @property
    def scored(self) -> AnyArray:
        """False where the run left a pixel out. No edit labels such a pixel."""
        return self.clusters > 0

    @property
    def objects(self) -> "LabelledImage":
        from napari_clusterseg.objects.measurements import LabelledImage

        return LabelledImage.on(self.image, self.labels)

    def analysing(self, **changes: Any) -> "Draft":
        return replace(self, analysis=replace(self.analysis, **changes))

    def measure(self, progress: Progress = silent) -> "Measurements":
        """Grow the cells and measure all. Only objects that have changed are measured again."""
        from napari_clusterseg.objects.cells import grown
        from napari_clusterseg.objects.compartments import Compartments

        known: Known = {}
        if (last := self.memory.last) and _is_same_image(last[0].image, self.image):
            if last[0].labels is self.labels and last[0].analysis is self.analysis:
                return last[1]
            known = dict(last[2])
        objects, wanted = self.objects, self.analysis
        stain = None if wanted.cell_channel is None else self.image.only(wanted.cell_channel)
        cells = rings = None
        if wanted.has_cells:
            cells = grown(objects, stain, wanted.cell_distance, wanted.removed, progress)
        if wanted.ring_width is not None:
            rings = grown(objects, None, wanted.ring_width, wanted.removed, progress)
        parts = Compartments(objects, cells, rings, wanted.children, wanted.centerlines)
        measured = parts.measure(progress, known)
        self.memory.last = replace(self, memory=_Memory()), measured, known
        return measured

    def renumbered(self, old: Chosen, new: int) -> "Draft":
        """With one number in place of the chosen ones."""
        frames = self.image.from_user_axes(self.labels)
        if last := [at for at in old if at is not None and at >= len(frames)]:
            raise ValueError(f"There is no frame {last[0]}. The last is {len(frames) - 1}.")
        number = np.min_scalar_type(new).type(new)

        def replaced(labels: AnyArray, at: int | None) -> AnyArray:
            return np.where(np.isin(labels, old[at]), number, labels) if at in old else labels

        if None in old:
            labels = replaced(self.labels, None)
        else:
            each = [replaced(frames[at], at) for at in range(len(frames))]
            labels = self.image.to_user_axes(np.stack(each))
        return replace(self, labels=labels, highest=max(self.highest, new))

    def background_labels(self) -> tuple[int, ...]:
        """The labels that are no objects, after any splitting, editing and painting."""
        from napari_clusterseg.numerics.components import surrounding_label

        if self.has_objects:
            return ()
        if self.background is None:
            frames = map(self.image.from_user_axes, (self.labels, self.scored))
            return (surrounding_label(*frames),)
        labels, shared = np.unique(
            self.labels[self.clusters == self.background], return_counts=True
        )
        if self.has_classes:  # What was painted on the background, or split off it, is not.
            return tuple(labels[shared == shared.max(initial=0)].tolist())
        sizes = np.unique(self.labels[np.isin(self.labels, labels)], return_counts=True)[1]
        return tuple(labels[2 * shared > sizes].tolist())

    def after(self, edit: "Edit", progress: Progress = silent) -> tuple["Draft", "Edit"]:
        """Apply an edit. It comes back with all that it decided, ready to be replayed."""
        edit.check(self.image)
        if edit.made_on or edit.is_correction(self):
            checksum = self._checksum()
            if edit.made_on not in (None, checksum):
                raise ValueError(
                    f'The step "{edit}" names regions or objects of the image that it was made '
                    "on, and this image has others. Use the recipe without that step, which "
                    "recipe.for_other_images() leaves out if it corrects objects."
                )
            edit = edit.model_copy(update={"made_on": checksum})
        if unknown := [label for label in edit.subjects if label > self.highest]:
            # On replay, the label may be one that was painted by hand, or that this image lacks.
            notices.warn(f'The step "{edit}" names label {unknown[0]}, which this result lacks.')
        return edit.apply(self, progress)

    def _checksum(self) -> str:
        if is_lazy(self.labels):
            raise ValueError(
                "Editing regions by number needs the labels in memory. Load the image first."
            )
        return hashlib.sha256(np.ascontiguousarray(self.labels, "<u4").data).hexdigest()[:16]

    def by_frame(
        self,
        work: Callable[[Integers, Booleans, Spacing], Integers],
        progress: Progress,
        stage: str,
    ) -> Integers:
        """New labels from ``work(labels, scored, spacing)`` on each (Z, Y, X) frame."""
        image = self.image
        done: list[Integers] = []
        for labels, scored in zip(
            *map(image.from_user_axes, (self.labels, self.scored)), strict=True
        ):
            progress(stage, len(done), image.n_frames)
            done.append(work(labels, scored, image.spacing) * scored)
        return image.to_user_axes(np.stack(done))


def _is_same_image(first: Image, second: Image) -> bool:
    told = ("spacing", "channel_names", "unit", "frame_seconds")
    return first.data is second.data and all(getattr(first, n) == getattr(second, n) for n in told)


class Edit(Parameters):
    """One step. Apply it with `Result.edited`."""

    needs_memory: ClassVar[bool] = False
    example: ClassVar[str] = ""
    """The arguments that its docstring shows."""

    kind: str
    made_on: str | None = Field(None, repr=False)
    """For a step that names regions or objects: a checksum of the labels that it was made on."""

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        if cls.example:
            given = {n: field for n, field in cls.model_fields.items() if n not in RECORDS}
            cls.__doc__ = numpydoc(cls, given, f">>> step = {cls.__name__}({cls.example})")

    @property
    def subjects(self) -> tuple[int, ...]:
        """The labels that it names."""
        return ()

    def is_correction(self, draft: Draft) -> bool:
        """Whether it makes sense on these very labels only."""
        return bool(self.subjects) and not draft.has_classes

    @abstractmethod
    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        """The edited draft, and this step with all that it decided on the way."""

    def resume(self, draft: Draft, progress: Progress) -> Draft:
        """For labels that were saved after this step: bring back what it did beside them."""
        return draft

    def check(self, image: Image) -> None:
        if self.needs_memory and image.is_lazy:
            raise ValueError(
                f'The step "{self}" needs the whole image in memory, and this one is lazy. '
                "Load the image first, or leave out that step."
            )

    def renamed(self, names: Mapping[int, str]) -> Mapping[int, str]:
        """The labels' names after this step."""
        return names

    def without_model(self) -> Self:
        return self


class Removal(Edit):
    """A step that removes objects. Their cells go with them, also after saving and reopening."""

    removed: dict[int, str] | None = Field(None, repr=False)
    """By frame, the pixels of the objects that it removed, where cells may depend on them."""

    def _remove(self, draft: Draft, old: Chosen, leaves_room: bool) -> tuple[Draft, Self]:
        objects, removed = draft.objects, {}
        for at in range(draft.image.n_frames if leaves_room else 0):
            if len(chosen := old.get(at, old.get(None, ()))):
                runs = objects.runs(at)
                removed[at] = runs.only(np.isin(runs.ids, chosen)).to_text()
        settled = self.model_copy(update={"removed": removed or None})
        return settled.resume(draft.renumbered(old, 0), silent), settled

    def resume(self, draft: Draft, progress: Progress) -> Draft:
        if not self.removed:
            return draft
        from napari_clusterseg.objects.runs import Runs

        removed, highest = dict(draft.analysis.removed), draft.highest
        for at, text in self.removed.items():
            runs = Runs.from_text(text)
            if earlier := removed.get(at):
                runs = Runs.joined([earlier.only(~np.isin(earlier.ids, runs.ids)), runs])
            removed[at], highest = runs, int(runs.ids.max(initial=highest))
        return replace(draft.analysing(removed=removed), highest=highest)
