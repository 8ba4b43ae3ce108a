"""Read one image of a run, with its mask, hints, extra views and truth."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg import metrics, notices, tiles
from napari_clusterseg.arrays import AnyArray
from napari_clusterseg.image import Image
from napari_clusterseg.io.folders import is_image
from napari_clusterseg.io.images import Entry, list_entries, matching_entries, only_entry
from napari_clusterseg.io.labels import check_writable
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.truths import read_guide, read_truth
from napari_clusterseg.pipeline.batch.options import Options
from napari_clusterseg.pipeline.batch.plan import Task
from napari_clusterseg.pipeline.recipe import Recipe


def read_input(
    entry: Entry, task: Task, recipe: Recipe, options: Options
) -> tuple[StoredImage, Image]:
    """The image as its file has it, and as the recipe takes it."""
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
    ran_on = recipe.source.axes if recipe.source and not options.axes else stored.axes
    if len(ran_on) == len(stored.axes) and set(ran_on) != set(stored.axes):
        notices.warn(
            f"The recipe ran on axes {ran_on}, and this file says {stored.axes}. "
            "If the file is wrong, give --axes."
        )
    check_writable(task.output, len(stored.label_axes))
    guides: dict[str, Any] = {
        name: read_guide(_needed(task, path, name), name, entry.number)
        for name, path in task.guides.items()
    }
    views = [_needed(task, path, "extra view") for path in task.views]
    guides["extra_views"] = [_read_view(path, entry.number) for path in views]
    measured = stored
    if not stored.calibration.scale and len(usual.get("spacing", ())) == len(stored.spacing):
        calibration = stored.calibration.with_spacing(usual["spacing"], stored.axes)
        measured = replace(stored, calibration=calibration)
    return stored, measured.to_image(recipe.method.per_slice, **guides)


def _needed(task: Task, path: Path | None, what: str) -> Path:
    if path is None:
        raise ValueError(f"No {what} file is named like {task.path.name}.")
    return path


def _read_view(path: Path, series: int | None) -> AnyArray:
    view = only_entry(matching_entries(list_entries(path), series)).read()
    return np.moveaxis(view.data, view.axes.index("C"), -1) if "C" in view.axes else view.data


def read_truths(
    entry: Entry, task: Task, options: Options, shape: tuple[int, ...]
) -> list[metrics.Truth]:
    truth = task.truth
    if truth is None:
        return []
    if (
        entry.number
        and not options.series
        and not (is_image(truth) and list_entries(truth, as_labels=True)[1:])
    ):
        raise ValueError(
            f"{task.path} holds several images, and its truth {truth} only one. "
            "Choose the image with --series."
        )
    people = read_truth(truth, entry.number)
    return metrics.read_truths(people, shape, options.truth_as, options.ignore)
