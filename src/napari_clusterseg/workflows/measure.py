"""Measure any labels, and grow cells around them."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.channels import Channel
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.finish.edits import GrowCells
from napari_clusterseg.io.images import image_arguments
from napari_clusterseg.metrics.colours import (
    LIKE_A_PICTURE,
    census,
    cut_if_soft,
    is_picture,
    middle_of,
)
from napari_clusterseg.numerics.components import mask_pieces
from napari_clusterseg.objects.cells import grown
from napari_clusterseg.objects.compartments import Compartments, with_parents
from napari_clusterseg.objects.measurements import LabelledImage

if TYPE_CHECKING:
    from pandas import DataFrame


_BYTES_A_PIXEL = 24
_WHITES = 255, 65535
_MOST_BORDER = 0.4  # steps along the rows of labels, for each labelled pixel


def labelled_image(
    objects: Any, image: Any, per_slice: bool = False, **reading: Any
) -> LabelledImage:
    """Check the arguments that `measure_objects` documents."""
    given = reading if image is None else image_arguments(image, per_slice, **reading)
    checked = LabelledImage.from_arrays(objects, **given, per_slice=per_slice)
    # Classes of a noisy image may be measured, unless the other array is more like labels.
    return as_objects(checked, "The first array", allows_noise=not _is_like_labels(checked.image))


def _is_like_labels(image: Image | None) -> bool:
    if image is None or image.n_channels > 1 or image.data.dtype.kind not in "iu":
        return False
    plane = middle_of(image.data)
    n_borders = np.count_nonzero(np.diff(plane))
    return bool(plane.min() == 0 and n_borders < _MOST_BORDER * np.count_nonzero(plane))


def as_objects(
    given: LabelledImage, name: str, *, allows_noise: bool = False, is_numbered: bool = False
) -> LabelledImage:
    """Labels from elsewhere. A mask, also one with soft edges, gives its connected pieces.

    Where they are known to number their objects, only a white one is a mask.
    """
    numbers, image = given.array, given.labels
    values, sizes = census(numbers)
    if (cut := cut_if_soft(numbers, values, sizes)) is not None:
        given, values = given.beside(cut, name), census(cut)[0]
    if is_picture(given.labels.data, allows_noise=allows_noise):
        raise ValueError(f"{name} {LIKE_A_PICTURE} Give the labels first, and then the image.")
    if np.count_nonzero(values) != 1 or (is_numbered and values[-1] not in _WHITES):
        return given
    require_memory(_BYTES_A_PIXEL * image.n_pixels, "Numbering a mask", "Measure a part of it.")
    pieces = mask_pieces(np.asarray(given.array) != 0, image)
    if pieces.max() <= 1:  # It may be labels with one object, which keeps its number.
        return given
    notices.warn(
        f"{name} is a mask, so each connected piece is taken for one object. "
        "To part objects that touch, use cs.split_objects first."
    )
    return given.beside(pieces, name)


def _count_pieces(plane: np.ndarray) -> int:
    from skimage.measure import label

    return int(label(plane, return_num=True)[1])


def is_like_classes(numbers: AnyArray) -> bool:
    """Whether it has several numbers, and these recur in separate places."""
    plane = middle_of(numbers)
    return 1 < int(np.count_nonzero(np.unique(plane))) <= _count_pieces(plane) / 2


def warn_unless_objects(given: LabelledImage, name: str, *, is_classes: bool = False) -> None:
    """For labels from elsewhere, whose rows would pass for objects whatever they hold."""
    plane = middle_of(given.labels.data)
    is_lit = plane != 0
    if is_classes or is_like_classes(plane):
        notices.warn(
            f"{name} holds classes, or has no background of 0. Each of its numbers is taken for "
            "one object. To count what is in a class, use cs.split_objects first."
        )
    elif is_lit.mean() > 0.5 and _count_pieces(~is_lit) > _count_pieces(plane) == 1:
        notices.warn(
            f"{name} is one large object with holes. If its black parts are the objects, invert it."
        )


def measure_objects(
    objects: Any,
    image: Any = None,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    rgb: bool | None = None,
    channel_names: Sequence[str] | None = None,
    cells: Any = None,
    ring: float | None = None,
    children: Mapping[str, Any] | None = None,
    parents: Any = None,
    centerlines: bool = False,
    per_slice: bool = False,
    progress: Progress | None = None,
) -> "DataFrame":
    """Measure each object of a labels image in every channel, in the units of `spacing`.

    Parameters
    ----------
    objects : integer array
        0 for background, and a number for each object. A dask array is read tile by tile.
        A mask, with one value beside 0, gives its connected pieces, and a warning.
    image : array, StoredImage or path, optional
        The image under the objects, for their intensities.
    axes, spacing, rgb, channel_names, progress : optional
        As for `segment`. Without `axes`, an axis that the objects lack holds the channels.
    cells : integer array, optional
        A cell for each object, with its number, as from `grow_objects`. It adds the columns that
        begin with ``cell_`` and ``cytoplasm_``.
    ring : float, optional
        The width of a ring around each object, within its cell. It adds ``ring_`` columns.
    children : dict of integer arrays, optional
        Labels to count in each object: ``{"spots": labels}`` adds ``spots_count``.
    parents : integer array, optional
        Labels that the objects lie in. It adds ``parent``, which is 0 for an object in none.
    centerlines : bool
        Whether to take ``length`` and ``width`` along the centre line, for worms and networks.
    per_slice : bool
        Whether each slice of a stack has its own objects. Slices then count as frames.

    Returns
    -------
    pandas.DataFrame
        One row for each `label`, and for each `frame` of a time-lapse.

    Examples
    --------
    >>> measure_objects([[1, 1, 0, 7]], spacing=(0.5, 0.5))[["label", "area"]].values.tolist()
    [[1.0, 0.5], [7.0, 0.25]]
    >>> measure_objects([[1, 1, 0, 7]], children={"spots": [[1, 2, 3, 0]]})["spots_count"].tolist()
    [2, 0]
    """
    progress, ring = progress or silent, GrowCells.checked({"ring": ring}).ring
    reading = {"axes": axes, "spacing": spacing, "rgb": rgb, "channel_names": channel_names}
    checked = labelled_image(objects, image, per_slice, **reading)
    if not isinstance(children, Mapping | None):
        raise TypeError('Give the children a name, as in children={"spots": labels}.')

    def others(labels: Any, name: str) -> LabelledImage:
        return as_objects(checked.beside(labels, name), f"The array of {name}", allows_noise=True)

    measured = Compartments(
        checked,
        None if cells is None else _around(checked, checked.beside(cells, "cells")),
        None if ring is None else grown(checked, None, ring, {}, progress),
        {name: others(labels, name).array for name, labels in (children or {}).items()},
        centerlines,
    ).measure(progress)
    if parents is None:
        return measured.table
    return with_parents(measured, Compartments(others(parents, "parents")))


def _around(objects: LabelledImage, cells: LabelledImage) -> AnyArray:
    """The cells, each with the whole of its object."""
    hosts = Compartments(cells).parents_of(objects)
    ids = np.concatenate([objects.runs(at).ids for at in range(objects.labels.n_frames)])
    if (is_astray := (hosts != ids) & (hosts != 0)).any():
        raise ValueError(
            f"Object {ids[is_astray][0]} lies in cell {hosts[is_astray][0]}, and each cell needs "
            "its object's number. For cells with numbers of their own, pass them as parents."
        )
    return np.where(objects.array != 0, objects.array, cells.array)


def grow_objects(
    objects: Any,
    image: Any = None,
    distance: float | None = None,
    *,
    channel: Channel = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    channel_names: Sequence[str] | None = None,
    per_slice: bool = False,
    progress: Progress | None = None,
) -> AnyArray:
    """Grow a cell around each object, such as a nucleus: in a stain, or by a distance.

    Parameters
    ----------
    objects : integer array
        0 for background, and a number for each object.
    image : array, StoredImage or path, optional
        A stain of the cytoplasm or of the membranes. The cells stop at its background.
    distance : float, optional
        How far to grow, in the units of `spacing`. With an image, how far at most.
    channel : int, str or a sequence of them, optional
        The image's channels that show the cells. Left out: all.
    axes, spacing, channel_names, per_slice, progress : optional
        As for `measure_objects`.

    Returns
    -------
    array
        Labels in which each cell holds its object, and has its number.

    Examples
    --------
    >>> grow_objects([[0, 0, 0, 4, 0, 0, 9]], distance=1).tolist()
    [[0, 0, 4, 4, 4, 9, 9]]
    """
    step = GrowCells.checked({"channel": channel, "distance": distance})
    if image is None and distance is None:
        raise ValueError("Give an image to grow the cells in, or a distance to grow them by.")
    if np.isscalar(image) and not isinstance(image, str):
        raise TypeError(f"The image is one number. For a distance, pass distance={image!r}.")
    reading = {"axes": axes, "spacing": spacing, "channel_names": channel_names}
    checked = labelled_image(objects, image, per_slice, **reading)
    stain = checked.image and checked.image.only(step.channel)
    return grown(checked, stain, step.distance, {}, progress or silent)
