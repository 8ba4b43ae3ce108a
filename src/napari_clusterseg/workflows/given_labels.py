"""Any labels as a result, to edit and measure: yesterday's file, or another tool's masks."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.finish.object_edits import CountChildren, GrowCells
from napari_clusterseg.methods.base import Report
from napari_clusterseg.methods.given_labels import GivenLabels, GivenModel
from napari_clusterseg.objects.measurements import LabelledImage, as_numbered, labels_as_image
from napari_clusterseg.workflows.measure import as_objects, warn_unless_objects
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import first_draft


def result_of_labels(
    labels: Any,
    image: Image | None,
    recipe: Recipe | None = None,
    *,
    background: Sequence[int] = (),
    mask_name: str | None = None,
    progress: Progress = silent,
    **reading: Any,
) -> Result:
    """Go on from labels as if they had just been made.

    Parameters
    ----------
    labels : integer array
        Of the image's shape, less its channels.
    image : Image or None
        The image under them. Without it, only shapes are measured.
    recipe : Recipe, optional
        The one that was saved with them. It changes no label, but brings back the names, cells and
        children. A step that this image does not suit is left out, with a warning. Without a
        recipe, each label is taken for one object.
    background : sequence of int
        For clusters, the labels that were known to be background.
    mask_name : str, optional
        If given, a mask gives its connected pieces, and warnings call the labels so.
    progress : callable, optional
        As for `segment`.
    **reading
        Without an image: `axes`, `spacing`, `unit` and `frame_seconds`.

    Returns
    -------
    Result

    Examples
    --------
    >>> result_of_labels([[1, 1, 0, 7]], None).table["area"].tolist()
    [2.0, 1.0]
    """
    labels, recipe = as_numbered(labels), recipe or Recipe(GivenLabels())
    if image is None:
        axes, spacing = reading.pop("axes", None), reading.pop("spacing", None)
        plain = labels_as_image(labels, axes, spacing, recipe.method.per_slice)
        image = replace(plain, data=plain.data[:, :0], channel_names=(), **reading)
    given = LabelledImage.on(image, labels)
    if mask_name and not recipe.has_method:
        given = as_objects(given, mask_name, allows_noise=True)
        warn_unless_objects(given, mask_name)
        labels = given.array
    method, highest = recipe.method, int(labels.max())
    # No pixel is known to have been left out, so each has a class: background, or not.
    clusters = np.where(np.isin(labels, background), np.uint8(1), np.uint8(2))
    known = {
        "has_classes": not (recipe.finds_objects or method.finds_regions or method.splits_pieces),
        "has_objects": recipe.finds_objects,
        "background": 1 if background else None,
    }
    seen = _seen_by(recipe, image)
    draft = replace(first_draft(method, seen, labels, clusters, highest, **known), image=image)
    with notices.collecting() as messages:
        for edit in recipe.edits:
            try:
                if isinstance(edit, GrowCells | CountChildren):
                    edit.check(image)
            except ValueError as error:
                notices.warn(f'"{edit}" is left out. {error}')
            else:
                draft = edit.resume(draft, progress)
    for message in messages:
        notices.warn(message)
    model = GivenModel(
        n_channels=seen.n_channels or 1, highest=highest, background_label=known["background"]
    )
    report = Report(steps=(method.title, *map(str, recipe.edits)))
    return Result(recipe, 0, tuple(messages), report, model, draft, seen, recipe.edits)


def _seen_by(recipe: Recipe, image: Image) -> Image:
    """The channels that its method used, or all of an image that lacks them."""
    try:
        return image.only(recipe.method.channel).as_grey_if_grey()
    except ValueError:
        return image
