"""Run a recipe on files."""

import os
import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from napari_clusterseg import methods
from napari_clusterseg.core import notices, tiles
from napari_clusterseg.core.limits import explaining_memory
from napari_clusterseg.core.progress import Cancelled, Progress, silent
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.finish.object_edits import GrowCells, ObjectStep
from napari_clusterseg.io.folders import comparable, is_folder, is_image
from napari_clusterseg.io.images import list_entries, only_entry
from napari_clusterseg.methods.base import Method
from napari_clusterseg.workflows.folders import outputs
from napari_clusterseg.workflows.folders.inputs import InputFile, find_inputs, judge_reading
from napari_clusterseg.workflows.folders.job import FileJob, Outcome
from napari_clusterseg.workflows.folders.options import FolderOptions
from napari_clusterseg.workflows.folders.plate import fit_one_model, settle_objects
from napari_clusterseg.workflows.folders.table import TABLE_NAME, save_table, tabulate
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.segment import as_recipe

if TYPE_CHECKING:  # It loads pandas, which only runs on objects need.
    from napari_clusterseg.workflows.folders.objects import Plate

Job = TypeVar("Job", bound=FileJob)

_MOST_STORIES = 3  # kinds of run that are printed; the table has them all
_MEMORY_ADVICE = "Segment a part of it, or fewer of its channels."
_SHARING_BYTES = 2**24  # A larger file keeps all cores busy alone, and needs the memory.


@dataclass(frozen=True, eq=False)
class Summary:
    """What a run on files did."""

    outcomes: Sequence[Outcome]
    """One for each image."""
    table: dict[str, list[Any]]
    """The columns of results.csv for these images: class areas and scores."""
    table_path: Path | None = None
    """Where a folder run wrote them."""
    plate: "Plate | None" = None
    """For objects: the `table_path` of objects.csv, the `sheet_path`, the `count` and `flags`."""

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    @property
    def notes(self) -> list[str]:
        """Where the objects are, what was done to the images, and how their truths were read."""
        stories = Counter(outcome.steps for outcome in self.outcomes if outcome.steps)
        notes = [
            f"Steps{f' for {n:,} of them' if len(stories) > 1 else ''}: {', '.join(steps)}."
            for steps, n in stories.most_common(_MOST_STORIES)
        ]
        if plate := self.plate:
            sheet = f" Check them on {plate.sheet_path.name}." if plate.sheet_path else ""
            notes.insert(0, f"{plate.count:,} object(s) are in {plate.table_path.name}.{sheet}")
        readings = {outcome.truth_as for outcome in self.outcomes} - {""}
        return notes + [f"Every truth was read as {each}." for each in readings if self.table_path]

    def __str__(self) -> str:
        kinds = "segmented", "measured", "already done", "kept as corrected", "failed"
        counts = dict.fromkeys(kinds, 0)
        for each in self.outcomes:
            if each.error or each.is_corrected:
                counts["failed" if each.error else "kept as corrected"] += 1
            elif each.is_given:
                counts["measured"] += 1
            else:
                counts["already done" if each.was_kept else "segmented"] += 1
        return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + "."


def segment_files(
    inputs: str | Path | Sequence[str | Path],
    output: str | Path,
    method: str | Method | Recipe = methods.DEFAULT_METHOD,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> Summary:
    """Segment image files, and write their labels. `clusterseg segment` and `run` call this.

    Parameters
    ----------
    inputs : path or sequence of paths
        Image files, and folders of them.
    output : path
        A .tif, .png, .ome.zarr or .nii.gz for one image. Any other name is a folder, which also
        gets results.csv. There, an image that fails is listed, and the rest go on. Objects also
        get objects.csv, with a row for each, overlays and a contact sheet.
    method : str, Method or Recipe
        As for `segment`. The object finder's name is "objects".
    progress : callable, optional
        Called as ``progress(stage, done, total)``, from any thread. It may raise `Cancelled`.
    **options
        The command's flags, such as `truth`, `mask`, `axes`, `cells_from` and `overwrite`, and the
        method's settings, such as `n_clusters`, `kind` and `channel`.

    Returns
    -------
    Summary
        Its `table` has the columns of results.csv, and its `failures` say what went wrong.

    Examples
    --------
    >>> import numpy as np, pathlib, tempfile, tifffile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     tifffile.imwrite(pathlib.Path(folder, "a.tif"), np.uint8([[0, 0, 0, 9, 9]] * 2))
    ...     summary = segment_files(folder, folder, "otsu")
    >>> print(summary, summary.table["labels"], summary.table["area_2"])
    1 segmented. ['a.labels.tif'] [4]
    """
    names = {field.name for field in fields(FolderOptions)}
    recipe = as_recipe(method, {name: options.pop(name) for name in options.keys() - names})
    output, chosen, progress = Path(output), FolderOptions.of(options), progress or silent
    jobs = plan_jobs(FileJob, inputs, output, recipe, chosen)
    if chosen.truth_as == "auto":
        truths = {job.file.path: job.file.truth for job in jobs}
        reading = judge_reading(truths, chosen.truth, chosen.ignore, chosen.series, progress)
        chosen = replace(chosen, truth_as=reading)
        jobs = [replace(job, options=chosen) for job in jobs]
    if outputs.is_one_file(output):
        return _run_one(jobs[0], progress)
    return _run_folder(jobs, output, any(map(is_folder, _as_paths(inputs))), progress)


def _as_paths(inputs: str | Path | Sequence[str | Path]) -> list[Path]:
    return [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))


def plan_jobs(
    kind: type[Job],
    inputs: str | Path | Sequence[str | Path],
    output: Path,
    recipe: Recipe,
    options: FolderOptions,
) -> list[Job]:
    """One for each input file."""
    advice = "" if options.recursive else " For subfolders, ask for --recursive."
    files = find_inputs(_as_paths(inputs), options, advice)
    outputs.check_output(output, len(files), options.format)
    shared = recipe.for_other_images()
    if len(shared.edits) < len(recipe.edits):
        if files[1:]:
            notices.warn("The recipe's corrections belong to one image, so they are left out.")
        else:
            shared = recipe
    recipe = _with_cells(shared, options.cells_from)
    found = frozenset(file.path.resolve() for file in files)
    jobs = [kind(recipe, options, file, output, found) for file in files]
    if options.spacing is not None and options.unit is None:
        _require_one_unit(jobs, "Say which unit --spacing is in, with --unit.")
    if options.spacing is None and _has_bare_lengths(recipe, options):
        _require_one_unit(jobs, "One size of objects needs one unit. Run each kind by itself.")
    return jobs


def _with_cells(recipe: Recipe, channel: str | None) -> Recipe:
    """Grown in this channel, in place of any that the recipe names for them."""
    if channel is None:
        return recipe
    if not recipe.finds_objects:
        raise ValueError("--cells-from grows cells around objects. Use `clusterseg objects`.")
    if not any(isinstance(step, GrowCells) for step in recipe.edits):
        return replace(recipe, edits=(*recipe.edits, GrowCells.checked({"channel": channel})))
    steps = (
        step.checked(dict(step) | {"channel": channel}) if isinstance(step, GrowCells) else step
        for step in recipe.edits
    )
    return replace(recipe, edits=tuple(steps))


def load_recipe(path: Path) -> Recipe:
    """From its JSON file, or from labels that it made."""
    if not is_image(path):
        return Recipe.load(path)
    note = list_entries(path)[0].note
    if note is None or note.recipe is None:
        raise ValueError(f"{path} is an image without a recipe in it. Give a recipe's .json file.")
    return Recipe.from_json(note.recipe)


def _has_bare_lengths(recipe: Recipe, options: FolderOptions) -> bool:
    """Whether it has lengths that name no unit, as those of a saved recipe do."""
    method, steps = recipe.method, (s for s in recipe.edits if isinstance(s, ObjectStep))
    has_size = method.finds_objects and (getattr(method, "size", None) or options.one_model)
    return bool(has_size and not recipe.source) or any(s.has_unit and not s.unit for s in steps)


def _require_one_unit(jobs: Sequence[FileJob], advice: str) -> None:
    """A length alone is taken in the files' unit, so they must agree on one."""
    examples = {}
    for job in jobs:
        with suppress(ValueError, OSError), notices.collecting():  # The run will list it.
            for entry in job.entries():
                examples[(entry.note or entry.series).calibration.unit or "pixels"] = job.file.name
    if len(examples) > 1:
        found = ", ".join(f"{name} is in {unit}" for unit, name in examples.items())
        raise ValueError(f"{advice} The files differ: {found}.")


def _check_outputs(jobs: list[FileJob], written: list[Path], taken: list[Path], why: str) -> None:
    options = jobs[0].options
    files = [job.file for job in jobs]
    inputs = [path for file in files for path in (*file.sources, file.truth, file.clean) if path]
    if (saved := options.save_recipe) is not None:
        if saved.suffix.lower() != ".json":
            raise ValueError(f"A recipe is saved as .json, not as {saved.name}.")
        written = [*written, saved]
    outputs.protect(inputs, written)
    if not options.overwrite:
        outputs.refuse_existing(taken, why)


def _run_one(job: FileJob, progress: Progress) -> Summary:
    options, output = job.options, job.output
    written = outputs.with_noise(output, options.noise_map)
    written += outputs.beside_objects(output) if job.recipe.finds_objects else []
    taken = [path for path in (*written, options.save_recipe) if path and path.exists()]
    is_users = not options.overwrite and outputs.holds_users_work(output)
    _check_outputs([job], written, taken, ", and may hold your corrections" * is_users)
    entry = only_entry(job.entries(), ", or segment them all into a folder")
    with explaining_memory("This image", _MEMORY_ADVICE):
        outcome, fitted = job.segment(entry, output, progress)
    if options.save_recipe:
        fitted.save(options.save_recipe, overwrite=options.overwrite)
    return Summary([outcome], tabulate([outcome], output.parent, fitted))


def _run_folder(jobs: list[FileJob], folder: Path, is_whole: bool, progress: Progress) -> Summary:
    options = jobs[0].options
    recipe = jobs[0].recipe
    if options.one_model and not recipe.method.finds_objects:
        recipe = fit_one_model(jobs, progress)
    asked = replace(recipe, method=recipe.method.as_run()).to_json()
    jobs = [replace(job, recipe=recipe, recipe_json=asked) for job in jobs]
    if recipe.method.finds_objects:
        recipe = settle_objects(jobs, progress)
        jobs = [replace(job, recipe=recipe) for job in jobs]
    earlier = outputs.labels_by_stem([job.output for job in jobs], folder)
    jobs = [job.with_correction(earlier) for job in jobs]
    text = recipe.to_json()
    owners = {n: job for job in jobs for n in outputs.with_noise(job.output, options.noise_map)}
    existing = outputs.existing([*owners])
    written, stale = [folder / TABLE_NAME, *owners, *set().union(*existing.values())], []
    if recipe.finds_objects:
        written += [folder / outputs.OBJECTS_NAME, *(outputs.overlay_path(j.output) for j in jobs)]
    for name, job in () if options.overwrite else owners.items():
        progress("Checking earlier outputs", 0, 1)
        with suppress(OSError):  # The run will list an input that cannot be read.
            stale += [path for path in sorted(existing[name]) if not job.keeps(path)]
    saved = options.save_recipe
    if saved and saved.exists() and saved.read_bytes() != text.encode():
        stale.append(saved)
    _check_outputs(jobs, written, stale, ", from other settings or another version of the input")
    folder.mkdir(parents=True, exist_ok=True)
    if saved:
        recipe.save(saved, overwrite=True)
    outcomes = run_jobs(jobs, progress)
    has_objects = recipe.finds_objects or (folder / outputs.RECORDS).exists()
    plate = _updated_plate(outcomes, folder, recipe, progress) if has_objects else None
    return summed_up(outcomes, folder, recipe, plate, is_whole, options.overwrite)


def _updated_plate(
    outcomes: Sequence[Outcome], folder: Path, recipe: Recipe, progress: Progress
) -> "Plate":
    """With the objects of this run, and those whose image and labels it has not touched."""
    from napari_clusterseg.workflows.folders.objects import (
        Record,
        Records,
        remove_drawn,
        save_plate,
    )

    renewed = {each.key for each in outcomes if recipe.finds_objects and not each.error}
    images = {each.key for each in outcomes}
    files = {comparable(outputs.as_listed(each.path, folder)) for each in outcomes if each.path}

    def holds(record: Record) -> bool:
        is_touched = record.key in images or comparable(record.labels) in files
        return record.key in renewed or (not is_touched and os.path.exists(folder / record.labels))

    for each in outcomes:
        if each.path and not (recipe.finds_objects or each.error):
            remove_drawn(outputs.overlay_path(each.path))
    records = Records(folder)
    return save_plate(records, records.keep(holds), folder / outputs.OBJECTS_NAME, False, progress)


def summed_up(
    outcomes: Sequence[Outcome],
    folder: Path,
    recipe: Recipe,
    plate: "Plate | None",
    is_whole: bool,
    overwrite: bool,
) -> Summary:
    """Write results.csv, with the plate's flags."""
    if plate is not None and recipe.finds_objects:
        outcomes = [replace(each, flag=plate.flags.get(each.key, "")) for each in outcomes]
    table = tabulate(outcomes, folder, recipe)
    path = save_table(table, outcomes, folder, is_whole=is_whole, overwrite=overwrite)
    return Summary(outcomes, table, path, plate if recipe.finds_objects else None)


def run_jobs(jobs: Sequence[FileJob], progress: Progress) -> list[Outcome]:
    """Small files side by side, a core each; then the large ones, each on all cores."""
    found: dict[Path, list[Outcome]] = {}
    stopped = threading.Event()

    def overall(*_: object) -> None:
        if stopped.is_set():
            raise Cancelled
        progress("Images", len(found), len(jobs))

    def work(job: FileJob, report: Progress = overall) -> None:
        try:
            found[job.file.path] = _run_job(job, report)
        except BaseException:
            stopped.set()
            raise

    plain = [job for job in jobs if os.path.isfile(job.file.path) and not tiles.active_client()]
    small = [job for job in plain if job.file.path.stat().st_size <= _SHARING_BYTES]
    map_threads(work, small if small[1:] else [])
    for job in jobs:
        if job.file.path not in found:
            place = f"Image {len(found) + 1} of {len(jobs)}"
            work(job, lambda stage, *counts, at=place: progress(f"{at}: {stage}", *counts))
    return [outcome for job in jobs for outcome in found[job.file.path]]


def _run_job(job: FileJob, progress: Progress) -> list[Outcome]:
    outcomes: list[Outcome] = []
    progress("Reading", 0, 1)
    with _listing_failure(outcomes, job.file):
        for entry in job.entries():
            with _listing_failure(outcomes, job.file, entry.name):
                outcomes.append(job.resume(entry, progress))
    return outcomes


@contextmanager
def _listing_failure(found: list[Outcome], file: InputFile, series: str = "") -> Iterator[None]:
    try:
        with explaining_memory("This image", _MEMORY_ADVICE):
            yield
    except Cancelled:
        raise
    except Exception as error:  # Whatever one image does, the rest go on.
        found.append(Outcome(file.path, file.name, series, str(error) or type(error).__name__))
