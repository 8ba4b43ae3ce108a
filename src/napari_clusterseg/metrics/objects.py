"""Scores of how many objects were found."""

from collections.abc import Iterable

import numpy as np

from napari_clusterseg.arrays import Booleans, Integers
from napari_clusterseg.metrics.overlap import Overlap
from napari_clusterseg.metrics.regions import share
from napari_clusterseg.metrics.truth import looks_like_objects

_MATCHING_IOU = 0.5


def _as_objects(labels: Integers, whole: Overlap) -> tuple[Integers, int | None]:
    """Object ids, and their background. Of classes, each piece of the foreground is an object."""
    background = whole.background
    if labels.ndim == 1 or looks_like_objects(labels, whole.label_values, whole.label_sizes):
        return labels, background
    from skimage.measure import label

    outside = whole.label_values[0] - 1 if background is None else background
    _, n_pieces = label(labels, background=outside, return_num=True)
    if n_pieces <= np.count_nonzero(whole.label_values != outside):  # No label is in two places.
        return labels, background
    return label(labels != outside, connectivity=1), 0


def _counts(overlap: Overlap, background: int | None) -> tuple[int, int, int]:
    """Matches, found objects and true objects."""
    found, true = overlap.label_values != background, overlap.truth_values != 0
    close = (overlap.iou >= _MATCHING_IOU) & found[overlap.rows] & true[overlap.columns]
    # An object cut exactly in half reaches the threshold twice, and is one match.
    n_involved = len(np.unique(overlap.rows[close])) + len(np.unique(overlap.columns[close]))
    return n_involved - int(close.sum()), int(found.sum()), int(true.sum())


def object_scores(
    frames: Iterable[tuple[Integers, Integers, Booleans | None]], whole: Overlap
) -> dict[str, float]:
    """Pool frames of labels, true ids and scored pixels. `whole` is the table of them all."""
    counts = []
    for labels, truth, scored in frames:
        objects, background = _as_objects(labels, whole)
        counts.append(_counts(Overlap.count(objects, truth, scored), background))
    n_matches, n_found, n_true = map(sum, zip(*counts, strict=True))
    return {
        "object_precision": share(n_matches, n_found, of_nothing=float(n_true == 0)),
        "object_recall": share(n_matches, n_true, of_nothing=float(n_found == 0)),
        "object_f1": share(2 * n_matches, n_found + n_true, of_nothing=1.0),
        "count_error": sum(abs(found - true) for _, found, true in counts),
    }
