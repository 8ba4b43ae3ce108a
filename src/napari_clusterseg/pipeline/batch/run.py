"""Run a recipe on files."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from napari_clusterseg import methods, tiles
from napari_clusterseg.io.folders import is_image
from napari_clusterseg.io.images import list_entries, only_entry
from napari_clusterseg.methods.base import Method
from napari_clusterseg.pipeline.batch import outputs, plan
from napari_clusterseg.pipeline.batch.one_image import Job, Outcome
from napari_clusterseg.pipeline.batch.one_model import fit_one_model
from napari_clusterseg.pipeline.batch.options import Options
from napari_clusterseg.pipeline.batch.table import FILE_NAME, save_table, tabulate
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.progress import Cancelled, Progress, silent
from napari_clusterseg.threads import map_threads

_SHARING_BYTES = 2**24  # A larger file keeps all cores busy alone, and needs the memory.


@dataclass(frozen=True, eq=False)
class Summary:
    """What a run on files did."""

    outcomes: Sequence[Outcome]
    """One for each image."""
    table: dict[str, list[Any]]
    """The columns of results.csv: class areas and scores."""
    table_path: Path | None = None
    """Where a folder run wrote them."""

    @property
    def failures(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.error]

    def __str__(self) -> str:
        n_kept = sum(outcome.was_kept for outcome in self.outcomes)
        counts = {
            "segmented": len(self.outcomes) - n_kept - len(self.failures),
            "already done": n_kept,
            "failed": len(self.failures),
        }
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
        A ``.tif``, ``.png`` or ``.ome.zarr`` for one image. Any other name is a folder, which also
        gets results.csv. There, an image that fails is listed, and the rest go on.
    method : str, Method or Recipe
        As for `segment`. Settings go into the method: ``METHODS[0].changed(n_clusters=3)``.
    progress : callable, optional
        Called as ``progress(stage, done, total)``, from any thread. It may raise `Cancelled`.
    **options
        The command's flags, such as `truth`, `mask`, `axes`, `one_model` and `overwrite`.
    """
    recipe = method if isinstance(method, Recipe) else Recipe(methods.resolve(method))
    paths = [Path(inputs)] if isinstance(inputs, str | Path) else list(map(Path, inputs))
    output, chosen = Path(output), Options.of(options)
    tasks = plan.plan(paths, output, chosen)
    found = frozenset(task.path.resolve() for task in tasks)
    jobs = [Job(recipe, chosen, task, inputs=found) for task in tasks]
    if outputs.is_one_file(output):
        return _run_one(jobs[0], progress or silent)
    return _run_folder(jobs, output, progress or silent)


def load_recipe(path: Path) -> Recipe:
    """From its JSON file, or from labels that it made."""
    if not is_image(path):
        return Recipe.load(path)
    note = list_entries(path)[0].note
    if note is None or note.recipe is None:
        raise ValueError(f"{path} is an image without a recipe in it. Give a recipe's .json file.")
    return Recipe.from_json(note.recipe)


def _check_outputs(jobs: Sequence[Job], written: list[Path], taken: list[Path], why: str) -> None:
    options = jobs[0].options
    inputs = [path for job in jobs for path in (*job.task.sources, job.task.truth) if path]
    if (saved := options.save_recipe) is not None:
        if saved.suffix.lower() != ".json":
            raise ValueError(f"A recipe is saved as .json, not as {saved.name}.")
        written = [*written, saved]
    outputs.protect(inputs, written)
    if not options.overwrite:
        outputs.refuse_existing(taken, why)


def _run_one(job: Job, progress: Progress) -> Summary:
    options, output = job.options, job.task.output
    written = outputs.with_noise(output, options.noise_map)
    taken = [path for path in (*written, options.save_recipe) if path and path.exists()]
    _check_outputs([job], written, taken, "")
    entry = only_entry(job.entries(), ", or segment them all into a folder")
    outcome, fitted = job.segment(entry, output, progress)
    if options.save_recipe:
        fitted.save(options.save_recipe, overwrite=options.overwrite)
    return Summary([outcome], tabulate([outcome], output.parent, fitted))


def _run_folder(jobs: list[Job], folder: Path, progress: Progress) -> Summary:
    options = jobs[0].options
    recipe = fit_one_model(jobs, progress) if options.one_model else jobs[0].recipe
    text = recipe.to_json()
    jobs = [replace(job, recipe=recipe, checksum=job.task.checksum(text, options)) for job in jobs]
    written, stale = [folder / FILE_NAME], []
    existing = outputs.existing(job.task.output for job in jobs)
    for job in jobs:
        for name in outputs.with_noise(job.task.output, options.noise_map):
            written += [name, *existing[name]]
            stale += [path for path in existing[name] if not job.is_current(path)]
    saved = options.save_recipe
    if saved and saved.exists() and saved.read_bytes() != text.encode():
        stale.append(saved)
    _check_outputs(jobs, written, stale, ", from other settings or another version of the input")
    folder.mkdir(parents=True, exist_ok=True)
    if saved:
        recipe.save(saved, overwrite=True)
    outcomes = _run_jobs(jobs, progress)
    table = tabulate(outcomes, folder, recipe)
    return Summary(outcomes, table, save_table(table, folder, overwrite=options.overwrite))


def _run_jobs(jobs: Sequence[Job], progress: Progress) -> list[Outcome]:
    """Small files side by side, a core each; then the large ones, each on all cores."""
    found: dict[Path, list[Outcome]] = {}
    stopped = threading.Event()

    def overall(*_: object) -> None:
        if stopped.is_set():
            raise Cancelled
        progress("Images", len(found), len(jobs))

    def work(job: Job, report: Progress = overall) -> None:
        try:
            found[job.task.path] = _run_job(job, report)
        except BaseException:
            stopped.set()
            raise

    small = [job for job in jobs if _is_small(job.task.path) and not tiles.active_client()]
    map_threads(work, small if small[1:] else [])
    for job in jobs:
        if job.task.path not in found:
            place = f"Image {len(found) + 1} of {len(jobs)}"
            work(job, partial(_with_place, progress, place))
    return [outcome for job in jobs for outcome in found[job.task.path]]


def _with_place(progress: Progress, place: str, stage: str, done: int, total: int) -> None:
    progress(f"{place}: {stage}", done, total)


def _is_small(path: Path) -> bool:
    return path.is_file() and path.stat().st_size <= _SHARING_BYTES


def _run_job(job: Job, progress: Progress) -> list[Outcome]:
    outcomes: list[Outcome] = []
    progress("Reading", 0, 1)
    with _listing_failure(outcomes, job.task):
        for entry in job.entries():
            with _listing_failure(outcomes, job.task, entry.name):
                outcomes.append(job.resume(entry, progress))
    return outcomes


@contextmanager
def _listing_failure(outcomes: list[Outcome], task: plan.Task, series: str = "") -> Iterator[None]:
    try:
        yield
    except Cancelled:
        raise
    except Exception as error:  # Whatever one image does, the rest go on.
        outcomes.append(Outcome(task.path, task.name, series, str(error) or type(error).__name__))
