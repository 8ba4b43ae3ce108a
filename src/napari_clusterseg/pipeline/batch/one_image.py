"""Segment, write and measure one image of a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg import metrics, notices
from napari_clusterseg.arrays import AnyArray, is_lazy
from napari_clusterseg.image import Image
from napari_clusterseg.io import images
from napari_clusterseg.io.labels import Counts, count_labels, write_labels
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.truths import read_guide, read_labels
from napari_clusterseg.pipeline.batch import outputs
from napari_clusterseg.pipeline.batch.options import Options
from napari_clusterseg.pipeline.batch.plan import Task
from napari_clusterseg.pipeline.batch.reading import read_input, read_truths
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.pipeline.segment import run_recipe
from napari_clusterseg.progress import Progress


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
    counts: Counts = field(default_factory=Counts)
    has_frames: bool = False
    pixel_size: tuple[float, str] = (1.0, "pixel")
    scores: Mapping[str, float] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True)
class Job:
    """A recipe and options, applied to the images of one task."""

    recipe: Recipe
    options: Options
    task: Task
    checksum: str | None = None
    """Set in a folder run, which keeps the outputs that carry it."""
    inputs: frozenset[Path] = frozenset()
    """All those of a folder run. An image that is spread over several is left to its first."""

    def entries(self) -> list[images.Entry]:
        path = self.task.path
        return [
            entry
            for entry in images.choose_entries(images.list_entries(path), self.options.series)
            if entry.series.first_file not in self.inputs
            or entry.series.first_file == path.resolve()
        ]

    def read(self, entry: images.Entry) -> tuple[StoredImage, Image]:
        return read_input(entry, self.task, self.recipe, self.options)

    def segment(
        self, entry: images.Entry, path: Path, progress: Progress
    ) -> tuple[Outcome, Recipe]:
        """Write an image's labels. Its recipe comes back with the fitted model."""
        progress("Reading", 0, 1)
        with notices.collecting() as on_reading:
            stored, image = self.read(entry)
        truths = read_truths(entry, self.task, self.options, image.label_shape)
        result = run_recipe(self.recipe, image, progress)
        warnings = (*on_reading, *result.warnings)
        noted: dict[str, Any] = {
            "axes": stored.label_axes,
            "calibration": stored.calibration,
            "recipe_json": result.recipe.to_json(),
            "image": self.task.path.name.encode(errors="replace").decode(),
            "job": self.checksum,
            "warnings": warnings,
            "skips_zero": not self.recipe.edits,  # An edit may make 0 a class.
            "progress": progress,
        }
        counts = Counts()
        if not self.is_current(path):
            counts = write_labels(path, result.labels, overwrite=self.options.overwrite, **noted)
        if self.options.noise_map and not self.is_current(noise := outputs.noise_path(path)):
            write_labels(noise, result.noise, overwrite=self.options.overwrite, **noted)
        if is_lazy(result.labels) or not counts:  # Reading back is far quicker than labelling.
            labels, scored = self._reopen(entry, path)
        else:
            labels = replace(stored, data=result.labels, axes=stored.label_axes)
            scored = result.scored
        counts = counts or count_labels(labels.data, labels.axes, progress)
        outcome = replace(self._outcome(entry, path, labels, counts), warnings=warnings)
        return self._with_scores(outcome, labels, truths, scored), result.fitted_recipe

    def resume(self, entry: images.Entry, progress: Progress) -> Outcome:
        """Segment an image, unless an earlier run did."""
        path = outputs.series_path(self.task.output, entry.number)
        if not all(map(self.is_current, outputs.with_noise(path, self.options.noise_map))):
            return self.segment(entry, path, progress)[0]
        labels, scored = self._reopen(entry, path)
        outcome = self._outcome(
            entry, path, labels, count_labels(labels.data, labels.axes, progress)
        )
        truths = read_truths(entry, self.task, self.options, labels.data.shape)
        return self._with_scores(replace(outcome, was_kept=True), labels, truths, scored)

    def is_current(self, path: Path) -> bool:
        return self.checksum is not None and outputs.job_of(path) == self.checksum

    def _reopen(self, entry: images.Entry, path: Path) -> tuple[StoredImage, AnyArray | None]:
        """Written labels, and the pixels of them that count in scores."""
        labels = read_labels(path)
        scored = labels.scored
        if scored is None and (mask := self.task.guides.get("mask")):
            inside = read_guide(mask, "mask", entry.number) != 0
            scored = np.broadcast_to(inside, labels.data.shape)
        return labels, scored

    def _outcome(
        self, entry: images.Entry, path: Path, labels: StoredImage, counts: Counts
    ) -> Outcome:
        return Outcome(
            self.task.path,
            self.task.name,
            entry.name,
            path=path,
            counts=counts,
            has_frames="T" in labels.axes,
            pixel_size=labels.calibration.pixel_size(labels.axes),
            warnings=labels.note.warnings if labels.note else (),
        )

    def _with_scores(
        self, outcome: Outcome, labels: StoredImage, truths: list[Any], scored: AnyArray | None
    ) -> Outcome:
        with notices.collecting() as messages:
            if truths:
                geometry: dict[str, Any] = {"axes": labels.axes, "spacing": labels.spacing}
                scores = metrics.evaluate(labels.data, truths, scored=scored, **geometry)
                outcome = replace(outcome, scores=scores)
            elif self.options.truth:
                notices.warn(f"No truth in {self.options.truth} is named like it.")
        return replace(outcome, warnings=(*outcome.warnings, *messages))
