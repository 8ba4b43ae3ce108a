"""What a comparison runs on: images or tables, from memory or from files."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.io import folders
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.images import choose_entries, image_arguments, list_entries, only_entry
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.tables import TABLE_SUFFIXES, Tables, read_clusters, read_tables
from napari_clusterseg.io.truths import read_guide, read_to_score
from napari_clusterseg.methods.base import Task
from napari_clusterseg.metrics import Reading
from napari_clusterseg.workflows.cluster import as_views, named_tables, paired_by_index
from napari_clusterseg.workflows.compare.plan import Plan
from napari_clusterseg.workflows.compare.rows import listed
from napari_clusterseg.workflows.folders.inputs import (
    InputFile,
    find_inputs,
    judge_reading,
    read_partner,
)
from napari_clusterseg.workflows.folders.options import FolderOptions


def _read_result(path: Path, like: StoredImage | None = None) -> Any:
    if folders.is_folder(path):
        raise ValueError(f"{path} is a folder. For an image in memory, give one file or an array.")
    return read_to_score(path, like=like).data


@dataclass(frozen=True, eq=False)
class ComparedInput:
    """An image or a table, with what belongs to it."""

    arguments: dict[str, Any]
    """Those of `Image.from_array`. Of a table, only "data", which holds its views."""
    truth: Any = None
    calibration: Calibration = field(default_factory=Calibration)
    clean: Any = None
    """The image without noise, if that is another than the one given."""
    reading: Reading = "auto"
    """That of all its folder's truths. The plan's own comes first."""
    notes: tuple[str, ...] = ()
    """How its files were read."""
    read_result: Callable[[Path], Any] = _read_result
    """Its labels in the file or folder of an outside result."""


@dataclass(frozen=True, eq=False)
class Case:
    """An input that is read only when its turn comes."""

    name: str
    read: Callable[[], ComparedInput]
    flags: Mapping[str, Any] | None = None
    """What names the "inputs" of the whole comparison in a command. None if they are no files."""
    files: Sequence[Path | None] = ()
    """Those that it reads."""


def sources_of(plan: Plan, cases: Sequence[Case]) -> list[Path]:
    """The files of the inputs and of the outside results."""
    results = (each.labels for each in plan.outside_results if isinstance(each.labels, Path))
    files = [path for case in cases for path in case.files if path]
    return files + [path for where in results for path in _within(where)]


def _paths(given: Any) -> list[Path]:
    each = given if isinstance(given, list | tuple) else [given]
    return [Path(path) for path in each] if all(isinstance(p, str | Path) for p in each) else []


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES


def task_of(given: Any, truth: Any = None) -> Task:
    """Files go by their suffix. A plain array is a table only if its truth is a column."""
    if paths := _paths(given):
        files = [each for path in paths for each in _within(path)]
        is_table = any(map(_is_table, files)) and not any(map(folders.is_image, files))
    else:
        parts = given if isinstance(given, list | tuple) else [given]
        first = truth[0] if isinstance(truth, list | tuple) and truth else None
        is_table = (
            any(isinstance(p, Mapping) or hasattr(p, "iloc") or hasattr(p, "nnz") for p in parts)
            or (len(parts) > 1 and len(set(map(np.shape, parts))) > 1)
            or getattr(truth, "ndim", 0) == 1
            or np.isscalar(first)
        )
    return "tables" if is_table else "segmenting an image"


def _within(path: Path) -> list[Path]:
    return folders.visible(path) if folders.is_folder(path) else [path]


def cases_of(
    plan: Plan,
    given: Any,
    progress: Progress = silent,
    *,
    drop: Sequence[str] | str | None = None,
    **options: Any,
) -> list[Case]:
    """The inputs of `compare`. `options` are `truth`, `clean`, `mask` and how to read an image."""
    options = {name: value for name, value in options.items() if value is not None}
    paths, truth, drop = _paths(given), options.get("truth"), listed(drop)
    if plan.task == "tables":
        for name in options.keys() - {"truth"}:
            raise ValueError(f"{name} is for images, and this is a table. Leave it out.")
        cases = _table_files(paths, truth, drop) if paths else [_table(given, truth, drop)]
    elif drop:
        raise ValueError("drop names the columns of a table, and this is an image.")
    else:
        for name in ("truth", "clean"):
            if name in options and bool(paths) != isinstance(options[name], str | Path):
                raise TypeError(f"Give the image and its {name} both as arrays, or both as paths.")
        cases = (
            _image_files(plan, paths, progress, options) if paths else [_image(given, **options)]
        )
    for result in plan.outside_results if cases[1:] else ():
        if not (isinstance(result.labels, Path) and folders.is_folder(result.labels)):
            raise ValueError(f"For {len(cases)} inputs, a result is a folder of files named alike.")
    return cases


def _image(image: Any, truth: Any = None, clean: Any = None, **options: Any) -> Case:
    def read() -> ComparedInput:
        arguments, like = image_arguments(image, **options), None
        calibration = Calibration()
        if isinstance(image, StoredImage):
            like, calibration = image, image.calibration
        if "spacing" in options:
            checked = Image.from_array(**arguments)
            steps = {a: n for a, n in zip("ZYX", checked.spacing, strict=True) if a in checked.axes}
            calibration = Calibration.of({a: (n, options.get("unit")) for a, n in steps.items()})
        read_result = partial(_read_result, like=like)
        return ComparedInput(arguments, truth, calibration, clean, read_result=read_result)

    return Case("image", read)


def _image_files(
    plan: Plan, paths: list[Path], progress: Progress, given: dict[str, Any]
) -> list[Case]:
    if "channel_names" in given:
        raise ValueError("channel_names is for an array. In files, choose a channel by its index.")
    flags = {"inputs": paths, **given}
    mask = None if isinstance(given.get("mask"), str | Path) else given.pop("mask", None)
    results = [each.labels for each in plan.outside_results if isinstance(each.labels, Path)]
    # Results are paired with their images as any other aligned files are.
    options = FolderOptions.of(given | {"extra_views": results})
    files = find_inputs(paths, options)
    if plan.reading == "auto":
        truths = {file.path: file.truth for file in files}
        reading = judge_reading(truths, options.truth, plan.ignore, options.series, progress)
        options = replace(options, truth_as=reading)
    read = partial(_read_image, options=options, mask=mask)
    return [Case(f.stem, partial(read, f), flags, (*f.sources, f.truth, f.clean)) for f in files]


def _read_image(file: InputFile, options: FolderOptions, mask: Any) -> ComparedInput:
    partners = {"truth": file.truth, "clean": file.clean, **file.guides}
    for name, partner in partners.items():
        if getattr(options, name) and partner is None:
            raise ValueError(f"No file in {getattr(options, name)} has its name.")
    entry = only_entry(choose_entries(list_entries(file.path, axes=options.axes), options.series))
    stored = entry.read(**options.overrides)
    if path := file.guides.get("mask"):
        mask = read_guide(path, "mask", entry.number, stored)

    def read_result(where: Path) -> Any:
        if (path := file.views[options.extra_views.index(where)]) is None:
            raise ValueError(f"No file in {where} has its name.")
        return read_to_score(path, options.series, stored).data

    return ComparedInput(
        image_arguments(stored, mask=mask),
        file.read_truth(entry, options.series, stored) or None,
        stored.calibration,
        file.clean and read_partner(file.clean, options.series, stored, options.axes),
        options.truth_as,
        read_result=read_result,
    )


def _table(views: Any, truth: Any, drop: Sequence[str]) -> Case:
    if named := [*drop, *[truth] * isinstance(truth, str)]:
        columns = list(getattr(views, "columns", ()))
        for name in set(named) - set(columns):
            raise ValueError(f"There is no column {name!r}. The table has {columns or 'no names'}.")
        views, truth = views.drop(columns=named), views[truth] if isinstance(truth, str) else truth
    if hasattr(truth, "iloc"):
        *_, truth = paired_by_index({**named_tables(views), "": truth}).values()
        truth = truth.to_numpy()

    def read_result(path: Path) -> Any:
        features = {view.name: view.features for view in as_views(views)}
        return read_clusters(path, Tables(features, None, None, ()))

    return Case("table", lambda: ComparedInput({"data": views}, truth, read_result=read_result))


def _table_files(paths: list[Path], truth: Any, drop: Sequence[str]) -> list[Case]:
    """CSV files are the views of one data set. A .mat file, or a folder's file, is a whole one."""
    if not isinstance(truth, str | Path | None):
        raise TypeError("The truth of a table in a file is the name of its column.")
    files = [each for path in paths for each in _within(path) if _is_table(each)]
    are_views = files == paths and not any(file.suffix.lower() == ".mat" for file in files)
    sets = [files] if are_views else [[file] for file in files]
    flags = {"inputs": paths, "truth": truth, "drop": tuple(drop) or None}
    is_clear = len({some[0].stem for some in sets}) == len(sets)
    read = partial(_read_table, str(truth) if truth else None, drop)
    return [Case(s[0].stem if is_clear else str(s[0]), partial(read, s), flags, s) for s in sets]


def _read_table(truth: str | None, drop: Sequence[str], paths: list[Path]) -> ComparedInput:
    tables = read_tables(paths, truth=truth, ignore=drop)

    def read_result(where: Path) -> Any:
        name = folders.comparable(paths[0].stem)
        for path in filter(_is_table, _within(where)):
            if path == where or folders.comparable(path.stem) == name:
                return read_clusters(path, tables)
        raise ValueError(f"No file in {where} has its name.")

    return ComparedInput(
        {"data": tables.views}, tables.truth, notes=tables.notes, read_result=read_result
    )
