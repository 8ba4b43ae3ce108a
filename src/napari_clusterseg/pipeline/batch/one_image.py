"""Read, segment, write and measure one image of a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg import metrics, notices, tiles
from napari_clusterseg.arrays import AnyArray, is_lazy
from napari_clusterseg.image import Image
from napari_clusterseg.io import images
from napari_clusterseg.io.labels import Counts, check_writable, count_labels, write_labels
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.pipeline.batch.options import Options
from napari_clusterseg.pipeline.batch.plan import Task, is_current, noise_path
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

    def entries(self) -> list[images.Entry]:
        return images.choose_entries(images.list_entries(self.task.path), self.options.series)

    def read(self, entry: images.Entry) -> tuple[StoredImage, Image]:
        recipe, options = self.recipe, self.options
        # Where the file is silent, the image is read as the recipe's own was.
        shape = entry.series.pixels.shape
        usual = recipe.source.arguments_for(shape, options.axes) if recipe.source else {}
        needs_memory = recipe.method.connected or any(edit.needs_memory for edit in recipe.edits)
        stored = entry.read(
            axes=options.axes or (usual.get("axes") if "Q" in entry.series.axes else None),
            spacing=options.spacing,
            unit=options.unit,
            rgb=options.rgb,
            lazy=False if needs_memory else True if tiles.active_client() else None,
        )
        check_writable(self.task.output, len(stored.label_axes))
        guides: dict[str, Any] = {
            name: images.read_labels(self._needed(path, name), entry.number).data
            for name, path in self.task.guides.items()
        }
        views = [images.read_image(self._needed(path, "extra view")) for path in self.task.views]
        guides["extra_views"] = [
            np.moveaxis(view.data, view.axes.index("C"), -1) if "C" in view.axes else view.data
            for view in views
        ]
        measured = stored
        if not stored.calibration.scale and len(usual.get("spacing", ())) == len(stored.spacing):
            calibration = stored.calibration.with_spacing(usual["spacing"], stored.axes)
            measured = replace(stored, calibration=calibration)
        return stored, measured.to_image(recipe.method.per_slice, **guides)

    def _needed(self, path: Path | None, what: str) -> Path:
        if path is None:
            raise ValueError(f"No {what} file is named like {self.task.path.name}.")
        return path

    def segment(
        self, entry: images.Entry, path: Path, progress: Progress
    ) -> tuple[Outcome, Recipe]:
        """Write an image's labels. Its recipe comes back with the fitted model."""
        progress("Reading", 0, 1)
        stored, image = self.read(entry)
        truths = self._truths(entry, image.label_shape)
        result = run_recipe(self.recipe, image, progress)
        noted: dict[str, Any] = {
            "axes": stored.label_axes,
            "calibration": stored.calibration,
            "recipe_json": result.recipe.to_json(),
            "image": self.task.path.name.encode(errors="replace").decode(),
            "job": self.checksum,
            "warnings": result.warnings,
            "skips_zero": not self.recipe.edits,  # An edit may make 0 a class.
            "progress": progress,
        }
        counts = Counts()
        if not self.is_current(path):
            counts = write_labels(path, result.labels, overwrite=self.options.overwrite, **noted)
        if self.options.noise_map and not self.is_current(noise := noise_path(path)):
            write_labels(noise, result.noise, overwrite=self.options.overwrite, **noted)
        if is_lazy(result.labels) or not counts:  # Reading back is far quicker than labelling.
            labels, scored = self._reopen(entry, path)
        else:
            labels = replace(stored, data=result.labels, axes=stored.label_axes)
            scored = result.scored
        counts = counts or count_labels(labels.data, labels.axes, progress)
        outcome = replace(self._outcome(entry, path, labels, counts), warnings=result.warnings)
        return self._with_scores(outcome, labels, truths, scored), result.fitted_recipe

    def resume(self, entry: images.Entry, progress: Progress) -> Outcome:
        """Segment an image, unless an earlier run did."""
        path = self.task.labels_path(entry.number)
        wanted = [path, noise_path(path)] if self.options.noise_map else [path]
        if not all(map(self.is_current, wanted)):
            return self.segment(entry, path, progress)[0]
        labels, scored = self._reopen(entry, path)
        outcome = self._outcome(
            entry, path, labels, count_labels(labels.data, labels.axes, progress)
        )
        truths = self._truths(entry, labels.data.shape)
        return self._with_scores(replace(outcome, was_kept=True), labels, truths, scored)

    def is_current(self, path: Path) -> bool:
        return self.checksum is not None and is_current(path, self.checksum)

    def _truths(self, entry: images.Entry, shape: tuple[int, ...]) -> list[Any]:
        truth, options = self.task.truth, self.options
        if truth is None:
            return []
        if entry.number and not options.series and len(images.list_entries(truth)) == 1:
            raise ValueError(
                f"{self.task.path} holds several images, and its truth {truth} only one. "
                "Choose the image with --series."
            )
        people = images.read_truth(truth, entry.number)
        return metrics.read_truths(people, shape, options.truth_as, options.ignore)

    def _reopen(self, entry: images.Entry, path: Path) -> tuple[StoredImage, AnyArray | None]:
        """Written labels, and the pixels of them that count in scores."""
        labels = images.read_labels(path)
        scored = labels.scored
        if scored is None and (mask := self.task.guides.get("mask")):
            inside = images.read_labels(mask, entry.number).data != 0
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
