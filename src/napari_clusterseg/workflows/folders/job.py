"""Read, segment, write and measure the images of one file."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self

import numpy as np

from napari_clusterseg import metrics
from napari_clusterseg.core import notices, tiles
from napari_clusterseg.core.arrays import AnyArray, is_lazy
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.draft import Removal
from napari_clusterseg.io import images
from napari_clusterseg.io.calibration import METRES
from napari_clusterseg.io.folders import LABELS_MARK, is_folder, note_of, shortened
from napari_clusterseg.io.formats import suffix_of
from napari_clusterseg.io.images import Entry
from napari_clusterseg.io.labels import (
    Counts,
    check_writable,
    count_labels,
    pixel_checksum,
    write_labels,
)
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.truths import read_guide, read_labels
from napari_clusterseg.metrics.truth import whole_numbers
from napari_clusterseg.workflows.folders import outputs
from napari_clusterseg.workflows.folders.checksums import digest, fingerprint, is_tiff
from napari_clusterseg.workflows.folders.inputs import InputFile, read_partner
from napari_clusterseg.workflows.folders.options import FolderOptions
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import run_recipe

_KEPT = (
    "{} is not as a run wrote it, so it is kept as your correction of this image. "
    "If it belongs to another, or to start afresh, move it away."
)


def as_integers(labels: AnyArray, path: Path) -> AnyArray:
    """Fiji saves floats. Integers keep their type, or the largest would wrap."""
    return (
        labels if labels.dtype.kind in "iu" else whole_numbers(labels, f"labels in {path.name}")[0]
    )


@dataclass(frozen=True, eq=False)
class Outcome:
    """What became of one image. Either `error` is set, or the rest."""

    source: Path
    name: str
    """Tells it from the run's other inputs."""
    series: str = ""
    error: str = ""
    path: Path | None = None
    """Of the labels."""
    was_kept: bool = False
    """Whether an earlier run had written them."""
    is_corrected: bool = False
    """Whether they are the user's own, which no run replaces."""
    steps: tuple[str, ...] = ()
    counts: Counts = field(default_factory=Counts)
    has_frames: bool = False
    pixel_size: tuple[float, str] = (1.0, "pixel")
    scores: Mapping[str, float] = field(default_factory=dict)
    truth_as: str = ""
    """How its truth was read."""
    warnings: tuple[str, ...] = ()
    is_given: bool = False
    """Whether the labels were an input, to be measured."""
    flag: str | None = None
    """For objects in a folder: how the image differs grossly from the rest, if it does."""

    @property
    def key(self) -> tuple[str, str]:
        return outputs.as_text(self.name), outputs.as_text(self.series)


@dataclass(frozen=True, eq=False)
class FileJob:
    """A recipe and options, applied to the images of one file."""

    recipe: Recipe
    options: FolderOptions
    file: InputFile
    destination: Path
    """The run's folder, or its one labels file."""
    inputs: frozenset[Path]
    """All those of the run. An image that is spread over several is left to its first."""
    recipe_json: str | None = None
    """Set in a folder run, whose outputs carry a checksum of it."""
    correction: Path | None = None
    """The user's labels for this image, if an earlier run gave them another name."""

    @cached_property
    def output(self) -> Path:
        """Of its labels. Those of a series get its number too."""
        if outputs.is_one_file(self.destination):
            return self.destination
        if self.correction:
            return self.correction
        suffix = self.options.format or ("ome.zarr" if os.path.isdir(self.file.path) else "tif")
        return self.destination / f"{shortened(self.file.stem)}{LABELS_MARK}.{suffix}"

    @cached_property
    def checksum(self) -> str | None:
        """Of the settings and the sources. A folder run keeps the outputs that carry it."""
        if self.recipe_json is None:
            return None
        settings = self.recipe_json, [*self.options.overrides.values()], [*self.file.guides]
        return digest((*settings, self._fingerprints))

    @cached_property
    def _fingerprints(self) -> list[list[Any]]:
        image, *others = self.file.sources
        return [fingerprint(image, lambda _: self._tiff_entries), *map(fingerprint, others)]

    @property
    def _content(self) -> str:
        """The checksum of the image alone, which a copy keeps."""
        return self._fingerprints[0][1]

    def keeps(self, path: Path) -> bool:
        """Whether a folder run leaves an output as it is: if it is up to date, or the user's."""
        if self.recipe_json is None:
            return False
        return self._wrote(path) or (
            outputs.holds_users_work(path)
            and outputs.recorded_source(path) in (None, self._content)
        )

    def with_correction(self, earlier: Mapping[str, Sequence[Path]]) -> Self:
        """It may be in another format. The name also changes when its stem is no longer unique."""
        name = self.file.name
        for stem in (name, name[: -len(suffix_of(self.file.path))]):
            for path in earlier.get(shortened(stem), ()):
                is_known = path in (self.output, self.file.truth, *self.file.sources)
                if is_known or not outputs.holds_users_work(path):
                    continue
                source = outputs.recorded_source(path)
                with suppress(OSError):  # The run will list an input that cannot be read.
                    # What lay there before the run's labels may be a truth.
                    if source is None and path.stat().st_mtime > self.output.stat().st_mtime:
                        source = outputs.recorded_source(self.output)
                    if source == self._content and not outputs.holds_users_work(self.output):
                        return replace(self, correction=path)
                if outputs.recorded_source(path) is None:
                    notices.warn(
                        f"{path.name} is not used. If it is your correction, save it as "
                        f"{self.output.name}."
                    )
        return self

    def _wrote(self, path: Path) -> bool:
        return (note := note_of(path)) is not None and note.job == self.checksum

    def entries(self) -> list[Entry]:
        if is_folder(path := self.file.path):
            list(path.iterdir())  # It is among the images only because this fails, and says why.
        entries = self._tiff_entries if is_tiff(path) else self._all_entries()
        return entries and images.choose_entries(entries, self.options.series)

    def _all_entries(self) -> list[Entry]:
        return images.entries_among(self.file.path, self.inputs, self.options.axes)

    @cached_property
    def _tiff_entries(self) -> list[Entry]:
        """These hold no pixels, unlike a picture's, and cost a tenth of a small file's run."""
        return self._all_entries()

    def read(self, entry: Entry) -> tuple[StoredImage, Image]:
        """The image as its file has it, and as the recipe takes it."""
        recipe, options = self.recipe, self.options
        # Where the file is silent, the image is read as the recipe's own was.
        shape = entry.series.pixels.shape
        usual = recipe.source.arguments_for(shape, options.axes) if recipe.source else {}
        needs_memory = recipe.method.connected or any(edit.needs_memory for edit in recipe.edits)
        axes = options.axes or (usual.get("axes") if "Q" in entry.series.axes else None)
        lazy = False if needs_memory else True if tiles.active_client() else None
        stored = entry.read(**replace(options, axes=axes).overrides, lazy=lazy)
        ran_on = recipe.source.axes if recipe.source and not options.axes else stored.axes
        if len(ran_on) == len(stored.axes) and set(ran_on) != set(stored.axes):
            notices.warn(
                f"The recipe ran on axes {ran_on}, and this file says {stored.axes}. "
                "If the file is wrong, give --axes."
            )
        check_writable(self.output, len(stored.label_axes))
        guides: dict[str, Any] = {
            name: read_guide(self._needed(path, name), name, entry.number, stored)
            for name, path in self.file.guides.items()
        }
        views = [self._needed(path, "extra view") for path in self.file.views]
        guides["extra_views"] = [read_partner(path, entry.number, stored) for path in views]
        measured = stored
        if not stored.calibration.scale and len(usual.get("spacing", ())) == len(stored.spacing):
            calibration = stored.calibration.with_spacing(usual["spacing"], stored.axes)
            if recipe.finds_objects and recipe.source and recipe.source.unit in METRES:
                calibration = calibration.with_unit(recipe.source.unit)
                notices.warn(
                    "It has no pixel size, so its objects are measured with the recipe's: "
                    f"{calibration.scale['X']:.4g} {calibration.unit}."
                )
                stored = replace(stored, calibration=calibration)  # for its labels and counts too
            measured = replace(stored, calibration=calibration)
        return stored, measured.to_image(recipe.method.per_slice, **guides)

    def resume(self, entry: Entry, progress: Progress) -> Outcome:
        """Segment an image, unless an earlier run did."""
        path = outputs.series_path(self.output, entry.number)
        wanted = outputs.with_noise(path, self.options.noise_map)
        if all(map(self.keeps, wanted)):
            outcome = self._kept(entry, path, progress)
        else:
            outcome = self.segment(entry, path, progress)[0]
        foreign = [_KEPT.format(noise.name) for noise in wanted[1:] if not self._wrote(noise)]
        return replace(outcome, warnings=(*outcome.warnings, *foreign))

    def segment(self, entry: Entry, path: Path, progress: Progress) -> tuple[Outcome, Recipe]:
        """Write an image's labels. Its recipe comes back with the fitted model."""
        progress("Reading", 0, 1)
        checksum = self.checksum  # First, since the file may yet be growing.
        with notices.collecting() as on_reading:
            stored, image = self.read(entry)
            references = self._references(entry, stored)
        result = run_recipe(self.recipe, image, progress)
        story: dict[str, Any] = {
            "steps": result.report.steps,
            "warnings": (*on_reading, *result.warnings, *result.report.unused_in_words),
        }
        write = partial(
            write_labels,
            axes=stored.label_axes,
            calibration=stored.calibration,
            recipe_json=result.recipe.to_json(),
            image=(name := outputs.as_text(self.file.path.name)),
            job=checksum,
            skips_zero=self.recipe.skips_zero,
            background=result.background_labels,
            sealed=True,
            overwrite=self.options.overwrite,
            progress=progress,
            **story,
        )
        counts = None
        if not self.keeps(path):
            if self.recipe_json and self.options.overwrite:
                story["warnings"] += outputs.set_aside_if_in_doubt(path)
            replaces = self.recipe_json or os.path.exists(path)
            counts = write(path=path, labels=result.labels)
            if replaces and not self.options.noise_map:
                story["warnings"] += outputs.set_aside_old_noise(path, name, checksum)
            if self.recipe_json:
                outputs.record_source(path, self._content)
        if self.options.noise_map and not self.keeps(noise := outputs.noise_path(path)):
            write(path=noise, labels=result.noise)
        if counts is None:
            return replace(self._kept(entry, path, progress), was_kept=False), result.fitted_recipe
        if is_lazy(result.labels):  # Reading back is far quicker than labelling.
            labels = read_labels(path)
            scored = self._scored(entry, labels)
        else:
            labels = replace(stored, data=result.labels, axes=stored.label_axes)
            scored = result.scored
        outcome = self.outcome(entry, path, labels, counts, **story)
        if self.recipe.finds_objects and self.recipe_json:
            self.record(entry, outcome, labels, lambda: result, progress)
        elif self.recipe.finds_objects:
            from napari_clusterseg.workflows.folders.objects import write_beside

            write_beside(path, result, self.options.overwrite, progress)
        return self._with_scores(outcome, labels, scored, *references), result.fitted_recipe

    def _kept(self, entry: Entry, path: Path, progress: Progress) -> Outcome:
        """Measure labels that were there before."""
        labels = read_labels(path, like=entry.series.calibration)
        saved = labels.note.recipe if labels.note else None
        story: dict[str, Any]
        if labels.note is not None and outputs.is_as_written(labels):
            story = {"steps": labels.note.steps, "warnings": labels.note.warnings}
        else:
            with notices.collecting() as messages:
                labels = self._as_correction(entry, path, labels)
            if outputs.recorded_source(path) is None:
                outputs.record_source(path, self._content)
            story = {"is_corrected": True, "warnings": (_KEPT.format(path.name), *messages)}
        counts = count_as(self.recipe, labels, progress)
        with notices.collecting() as on_reading:
            references = self._references(entry, labels)
        story["warnings"] = tuple(dict.fromkeys([*story["warnings"], *on_reading]))
        outcome = self.outcome(entry, path, labels, counts, was_kept=True, **story)
        if self.recipe.finds_objects:
            resumed = partial(self._resumed, entry, labels, saved, progress)
            self.record(entry, outcome, labels, resumed, progress)
        return self._with_scores(outcome, labels, self._scored(entry, labels), *references)

    def _resumed(
        self, entry: Entry, labels: StoredImage, saved: str | None, progress: Progress
    ) -> Result:
        """With the run's steps, and the `saved` recipe's removals, whose cells stay empty."""
        from napari_clusterseg.workflows.given_labels import result_of_labels

        steps = self.recipe.edits
        with suppress(ValueError):
            earlier = Recipe.from_json(saved).edits if saved else ()
            steps += tuple(step for step in earlier if isinstance(step, Removal))
        with notices.collecting():
            image = self.read(entry)[1]
        for step in self.recipe.object_steps:
            step.check(image)
        recipe = replace(self.recipe, edits=steps)
        return result_of_labels(labels.data, image, recipe, progress=progress)

    def record(
        self,
        entry: Entry,
        outcome: Outcome,
        labels: StoredImage,
        result: Callable[[], Result],
        progress: Progress,
        steps: str = "",
    ) -> None:
        """Keep an image's objects for the plate. `steps` is what else their rows depend on."""
        # It loads pandas, which would slow the start of every other run.
        from napari_clusterseg.workflows.folders.objects import Record, Records

        assert outcome.path is not None
        listed = outputs.as_text(outputs.as_listed(outcome.path, self.destination))
        facts = self.checksum, outcome.key, listed, pixel_checksum(labels.data, labels.axes), steps
        image, series = outcome.key
        wanted = Record(image=image, series=series, labels=listed, checksum=digest(facts))
        overlay = outputs.overlay_path(outputs.series_path(self.output, entry.number))
        Records(self.destination).update(wanted, overlay, result, progress)

    def _as_correction(self, entry: Entry, path: Path, labels: StoredImage) -> StoredImage:
        """With their image's axes and calibration, which another program may have dropped."""
        with notices.collecting():
            stored, image = self.read(entry)
        if labels.data.shape != image.label_shape:
            raise ValueError(
                f"{path} has the shape {labels.data.shape}, so it is not this image's labels, "
                "and no run wrote it. Move it away."
            )
        numbers = as_integers(labels.data, path)
        if self.recipe.finds_objects and labels.note is None:
            from napari_clusterseg.objects.measurements import LabelledImage
            from napari_clusterseg.workflows.measure import as_objects

            numbers = as_objects(LabelledImage.on(image, numbers), path.name).array
        return replace(stored, data=numbers, axes=stored.label_axes, note=None)

    def _needed(self, path: Path | None, what: str) -> Path:
        if path is None:
            raise ValueError(f"No {what} file is named like {self.file.path.name}.")
        return path

    def _references(
        self, entry: Entry, like: StoredImage
    ) -> tuple[list[metrics.Truth], AnyArray | None]:
        """The truths and the clean image, for an image or its labels."""
        options, shape = self.options, tuple(like.sizes.values())
        people = self.file.read_truth(entry, options.series, like)
        truths = people and metrics.read_truths(people, shape, options.truth_as, options.ignore)
        clean = self.file.clean and read_partner(self.file.clean, entry.number, like, options.axes)
        return truths, clean

    def _scored(self, entry: Entry, labels: StoredImage) -> AnyArray | None:
        """The pixels of written labels that count in scores."""
        if labels.scored is not None or not (self.file.truth or self.file.clean):
            return labels.scored
        with notices.collecting():  # An edit or a correction may have made 0 a class.
            image = self.read(entry)[1].only(self.recipe.method.channel)
        inside = image.guides.get("mask", True) & np.isfinite(image.data).all(axis=1, keepdims=True)
        return image.to_user_axes(inside[:, 0])

    def outcome(
        self, entry: Entry, path: Path, labels: StoredImage, counts: Counts, **story: Any
    ) -> Outcome:
        return Outcome(
            self.file.path,
            self.file.name,
            entry.name,
            path=path,
            counts=counts,
            has_frames="T" in labels.axes,
            pixel_size=labels.calibration.pixel_size(labels.axes),
            **story,
        )

    def _with_scores(
        self,
        outcome: Outcome,
        labels: StoredImage,
        scored: AnyArray | None,
        truths: list[metrics.Truth],
        clean: AnyArray | None,
    ) -> Outcome:
        with notices.collecting() as messages:
            if self.options.truth and not truths:
                notices.warn(f"No truth in {self.options.truth} is named like it.")
            if self.options.clean and clean is None:
                notices.warn(f"No clean image in {self.options.clean} is named like it.")
            if truths or clean is not None:
                given: dict[str, Any] = {"axes": labels.axes, "spacing": labels.spacing}
                given |= {"scored": scored, "clean": clean}
                scores = metrics.evaluate(labels.data, truths or None, **given)
                outcome = replace(
                    outcome, scores=scores, truth_as=truths[0].reading if truths else ""
                )
        return replace(outcome, warnings=(*outcome.warnings, *messages))


def count_as(recipe: Recipe, labels: StoredImage, progress: Progress) -> Counts:
    """Where each slice has its own objects, a number that is used again is another object."""
    axes = labels.axes
    if not (recipe.finds_objects and recipe.method.per_slice and "Z" in axes):
        return count_labels(labels.data, axes, progress)
    counts, depth = Counts(), labels.data.shape[axes.index("Z")]
    for z in range(depth):
        plane = labels.data[*[slice(None)] * axes.index("Z"), z]
        for (frame, label), size in count_labels(plane, axes.replace("Z", ""), progress).items():
            counts[frame, label and label * depth + z] += size
    return counts
