"""`clusterseg export`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import napari_clusterseg as cs
from napari_clusterseg.cli import terminal


def export(
    project: Path,
    /,
    *,
    output: Annotated[Path, Parameter(alias="-o")],
    format: Literal["masks", "coco", "yolo", "labelme"] = "masks",
    images: Path | None = None,
    background: str | None = None,
) -> int:
    """Export a labelling project, with each image marked as finished or predicted.

    Parameters
    ----------
    project
        The project's folder, such as photos.labels.
    output
        The folder to write to. An earlier export there is replaced, unless it was changed.
    format
        Palette PNG masks, COCO, YOLO segmentation or labelme.
    images
        Another folder of images, to label with what the project has learned.
    background
        The name of a class to leave out. It gets 0 in masks, and no annotations.
    """
    with cs.Project.open(project) as opened, terminal.progress_bar() as progress:
        exported = opened.export(
            format, output, images=images, background=background, progress=progress
        )
    terminal.say(exported)
    return terminal.FAILED if exported.n_left_out else terminal.DONE
