"""Measure labels that were made elsewhere, as a folder run measures its own."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.io import folders
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.images import Entry
from napari_clusterseg.io.stored import Note, StoredImage
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.methods.given_labels import GivenLabels
from napari_clusterseg.metrics.colours import census, cut_if_soft
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.workflows.folders import outputs
from napari_clusterseg.workflows.folders.inputs import InputFile, holds_frames
from napari_clusterseg.workflows.folders.job import FileJob, Outcome, as_integers, count_as
from napari_clusterseg.workflows.folders.objects import Records, save_plate
from napari_clusterseg.workflows.folders.options import FolderOptions, MeasureOptions
from napari_clusterseg.workflows.folders.run import Summary, plan_jobs, run_jobs, summed_up
from napari_clusterseg.workflows.given_labels import result_of_labels
from napari_clusterseg.workflows.measure import as_objects, is_like_classes, warn_unless_objects
from napari_clusterseg.workflows.recipe import Recipe

_MOST_JUDGES = 16  # files that tell whether a folder holds masks


@dataclass(frozen=True, eq=False)
class _MeasureJob(FileJob):
    """Its file's `truth` is the labels to measure."""

    usual: tuple[Recipe, ...] = ()
    """The distinct recipes of the objects that are measured with it."""
    are_numbered: bool = False
    """Whether the labels that are measured with it number their objects, and are no masks."""

    def resume(self, entry: Entry, progress: Progress) -> Outcome:
        if (path := self.file.truth_of(entry)) is None:
            raise ValueError(f"No labels in {self.options.truth} are named like it.")
        with notices.collecting() as messages:
            note = folders.note_of(path)
            own = outputs.recipe_in(note)
            recipe = self._with_asked(own or self._in_place_of_lost(path))
            stored = self._image_of(entry, path, recipe, note)
            (given,) = self.file.read_truth(entry, self.options.series, stored)
            numbers = as_integers(given, path)
            if note and self.options.spacing is None:
                stored = _calibrated(stored, note.calibration, path)
            image = stored.to_image(recipe.method.per_slice)
            checked = LabelledImage.on(image, numbers)
            is_from_elsewhere = not (own and own.has_method)
            if is_from_elsewhere:
                checked = as_objects(checked, path.name, is_numbered=self.are_numbered)
                numbers = checked.array
            labels = replace(stored, data=numbers, axes=stored.label_axes)
            counts = count_as(recipe, labels, progress)
            is_classes = not recipe.finds_objects or all(label for _, label in counts)
            if is_classes or is_from_elsewhere:
                warn_unless_objects(checked, path.name, is_classes=is_classes)
            outcome = self.outcome(entry, path, labels, counts, is_given=True)
            self.record(
                entry,
                outcome,
                labels,
                lambda: result_of_labels(numbers, image, recipe, progress=progress),
                progress,
                recipe.to_json() + stored.calibration.model_dump_json(),
            )
        return replace(outcome, warnings=tuple(messages))

    def _image_of(self, entry: Entry, path: Path, recipe: Recipe, note: Note | None) -> StoredImage:
        """Where its file is silent, it is read as it was for its labels."""
        source = recipe.source
        if source and note:  # Its pixel size may have been set after that run.
            source = source.model_copy(update={"spacing": ()})
        stored = replace(self, recipe=replace(self.recipe, source=source)).read(entry)[0]
        is_guessed = stored.label_axes == "ZYX" and "Q" in entry.series.axes
        if is_guessed and not self.options.axes and holds_frames(path):
            return replace(stored, axes=stored.axes.replace("Z", "T"))
        return stored

    def _with_asked(self, saved: Recipe | None) -> Recipe:
        """The cells and children that the labels were saved with, and then those asked for now."""
        if saved is None:
            return self.recipe
        per_slice = saved.method.per_slice or self.recipe.method.per_slice
        method = saved.method.changed(per_slice=per_slice)
        return replace(saved, method=method, edits=saved.edits + self.recipe.edits)

    def _in_place_of_lost(self, path: Path) -> Recipe | None:
        """Other programs drop the recipe when they save a correction."""
        if len(self.usual) == 1:
            notices.warn(f"{path.name} holds no recipe, so it is measured by that of the others.")
            return self.usual[0]
        if self.usual or outputs.recorded_source(path):
            notices.warn(
                f"{path.name} holds no recipe, and no other labels settle which it had, so it gets "
                "none of a recipe's cells or spots. For those, repeat the run that made it."
            )
        return None


def _distinct_recipes(files: Sequence[InputFile]) -> tuple[Recipe, ...]:
    """Of those labels that are objects, less what belongs to one image."""
    found: list[Recipe] = []
    for path in dict.fromkeys(file.truth for file in files):
        recipe = outputs.recipe_in(folders.note_of(path)) if path else None
        if recipe and recipe.finds_objects:
            shared = recipe.for_other_images().without_model()
            found += [shared] * (shared not in found)
    return tuple(found)


def _are_numbered(files: Sequence[InputFile], series: str | None) -> bool:
    """Whether most labels that hold anything hold several objects, each with its own number."""
    paths, votes = list(dict.fromkeys(file.truth for file in files if file.truth)), []
    for path in paths[:: 1 + len(paths) // _MOST_JUDGES] if paths[1:] else ():
        with suppress(ValueError, TypeError, OSError), notices.collecting():  # Its job will say.
            numbers = as_integers(read_labels(path, series).data, path)
            values, sizes = census(numbers)
            if count := np.count_nonzero(values):
                is_mask = count == 1 or cut_if_soft(numbers, values, sizes) is not None
                votes.append(not (is_mask or is_like_classes(numbers)))
    return 2 * sum(votes) > len(votes)


def _calibrated(image: StoredImage, made_with: Calibration, labels: Path) -> StoredImage:
    """With the pixel size that its labels were made with, as by --spacing, if it has none."""
    if made_with.unit and not image.calibration.unit:
        return replace(image, calibration=made_with)
    if made_with.unit and image.calibration.contradicts(made_with):
        notices.warn(
            f"{labels.name} was made with another pixel size than its image has, and the image's "
            "is taken. If that is wrong, give --spacing."
        )
    return image


def measure_files(
    labels: str | Path,
    images: str | Path | Sequence[str | Path],
    output: str | Path,
    *,
    per_slice: bool = False,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Measure the objects of label files in their images. `clusterseg measure` calls this.

    Parameters
    ----------
    labels : path
        From any program: one file for all images, or a folder of files named like the images.
    images : path or sequence of paths
        Image files, and folders of them. They give the pixel size and the channels' names.
    output : path
        A .csv file, which gets a row for each object. The counts, the overlays and the contact
        sheet go into a folder beside it, whose name ends in "-report".
    per_slice : bool
        Whether each slice of a stack has its own objects. Our own labels say so themselves.
    progress : callable, optional
        As for `segment_files`.
    **options
        The command's flags, such as `cells_from`, `spacing`, `recursive` and `overwrite`.

    Returns
    -------
    Summary
        As for `segment_files`.

    Examples
    --------
    >>> import numpy as np, tifffile
    >>> tifffile.imwrite("field.tif", np.uint8([[9, 9, 0, 0, 5]] * 2))
    >>> tifffile.imwrite("field_masks.tif", np.uint8([[1, 1, 0, 0, 2]] * 2))
    >>> measure_files("field_masks.tif", "field.tif", "field.csv").table["n_labels"]
    [2]
    """
    output, progress = Path(output), progress or silent
    if output.suffix.lower() != ".csv":
        raise ValueError(f"The output is a table: name it .csv, not {output.name}.")
    chosen = FolderOptions.of(vars(MeasureOptions(**options)) | {"truth": labels})
    records = Records(output.with_name(f"{output.stem}-report"))
    recipe = Recipe(GivenLabels(per_slice=per_slice))
    jobs = plan_jobs(_MeasureJob, images, records.folder, recipe, chosen)
    files = [job.file for job in jobs]
    asked, usual = jobs[0].recipe.to_json(), _distinct_recipes(files)
    # Among a run's own labels, a correction may well be a mask.
    numbered = not usual and _are_numbered(files, chosen.series)
    jobs = [replace(job, recipe_json=asked, usual=usual, are_numbered=numbered) for job in jobs]
    inputs = [path for file in files for path in (file.path, file.truth) if path]
    outputs.protect(inputs, [output, *(outputs.overlay_path(job.output) for job in jobs)])
    if output.exists() and not (chosen.overwrite or _goes_on(records, output, files)):
        outputs.refuse_existing([output], ", with rows that this run would not give again")
    _warn_of_unpaired(Path(labels), files)
    outcomes = run_jobs(jobs, progress)
    done = {outcome.key for outcome in outcomes if not outcome.error}
    if not done and outcomes:  # A table without rows would pass for a plate without objects.
        raise ValueError(f"{outcomes[0].name}: {outcomes[0].error}")
    kept = records.keep(lambda record: record.key in done)
    plate = save_plate(records, kept, output, True, progress)
    return summed_up(outcomes, records.folder, jobs[0].recipe, plate, is_whole=True, overwrite=True)


def _goes_on(records: Records, table: Path, files: Sequence[InputFile]) -> bool:
    """Whether a table is from an earlier run on some of the same images and labels."""
    pairs = {
        (outputs.as_text(file.name), folders.image_stem(file.truth), file.truth.parent.resolve())
        for file in files
        if file.truth
    }
    earlier = ((record.image, records.folder / record.labels) for record in records.all())
    return records.wrote(table) and all(
        (image, folders.image_stem(labels), labels.parent.resolve()) in pairs
        for image, labels in earlier
    )


def _warn_of_unpaired(labels: Path, files: Sequence[InputFile]) -> None:
    if folders.is_folder(labels) and files[1:]:
        used = (path for file in files for path in (file.path, file.truth) if path)
        stems = set(map(folders.image_stem, used))
        left = [
            each for each in folders.list_labels(labels) if folders.image_stem(each) not in stems
        ]
        folders.pass_over(left, "no image is named like it")
