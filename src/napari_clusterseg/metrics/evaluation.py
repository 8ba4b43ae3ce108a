"""Score labels against one truth or several, and against a clean image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import as_array
from napari_clusterseg.core.limits import explaining_memory, has_memory
from napari_clusterseg.metrics.overlap import Overlap
from napari_clusterseg.metrics.psnr import channels_last, psnr_of_frames
from napari_clusterseg.metrics.scores import (
    boundary_of,
    boundary_scores,
    object_scores,
    region_scores,
    shown_first,
)
from napari_clusterseg.metrics.truth import (
    Ignored,
    Reading,
    Truth,
    as_labels,
    both,
    describe,
    read_truths,
    whole_numbers,
)

MAX_SHAPE_PIXELS = 2**27
"""Boundary and object scores hold their arrays in memory, so larger labels go without."""
_SHAPE_BYTES = 16  # for each pixel: masks, boundaries, distances and numbered pieces
_PSNR_BYTES = 50


class Scores(dict[str, float]):
    """Scores by name, the most telling first."""

    reading: str = ""
    """A sentence that says how the truth was read."""


@dataclass(frozen=True)
class _Geometry:
    time_axis: int | None
    steps: tuple[float, ...]
    """The length of a pixel along each spatial axis; the shortest is 1."""

    @classmethod
    def checked(cls, ndim: int, axes: str | None, spacing: Sequence[float] | None) -> "_Geometry":
        names = "?" * ndim if axes is None else axes.upper().replace("C", "")
        if len(names) != ndim:
            raise ValueError(f"axes={axes!r} must have one letter for each of {ndim} dimensions.")
        time_axis = names.index("T") if "T" in names else None
        n_spatial = len(names.replace("T", ""))
        steps = np.ones(n_spatial) if spacing is None else np.array(spacing, float, ndmin=1)
        if time_axis is not None and len(steps) == ndim:
            steps = np.delete(steps, time_axis)
        if steps.shape != (n_spatial,) or not ((steps > 0) & (steps < np.inf)).all():
            raise ValueError(f"spacing={spacing!r} needs {n_spatial} positive numbers.")
        return cls(time_axis, tuple(steps / steps.min()))

    def frames(self, *arrays: AnyArray) -> Iterator[Any]:
        """The arrays' parts at each point in time, in memory. None stays None."""
        axis = self.time_axis
        for index in [None] if axis is None else range(np.shape(arrays[0])[axis]):
            where = () if axis is None else (*[slice(None)] * axis, index)
            yield [None if array is None else np.asarray(array[where]) for array in arrays]


@explaining_memory("Scoring these labels", "Score a part of the image, or pass dask arrays.")
def evaluate(
    labels: Any,
    truth: Any = None,
    ignore: Ignored = None,
    *,
    reading: Reading = "auto",
    boundaries: bool = True,
    tolerance: float = 2.0,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    scored: Any = None,
    clean: Any = None,
) -> Scores:
    """Score labels against a truth, whatever their numbering.

    Parameters
    ----------
    labels : Result or integer array
        Of an image, or one label for each row of a table. In an array, 0 is a class like any
        other. A result also brings its axes, its spacing and the pixels that it left out.
    truth : array or list of arrays, optional
        Classes, a mask (grey, palette or RGB) or object ids; for a table's rows, also names.
        The scores of a list are averaged. It may be left out if `clean` is given.
    ignore : int, str or sequence, optional
        Values of the truth that mean "not labelled". A colour is written ``"#rrggbb"``.
    reading : {"auto", "classes", "mask", "objects"}
        How to read the truth. Against object ids, pixel scores are those of the foreground.
    boundaries : bool
        False leaves out the boundary scores, which take most of the time.
    tolerance : float
        How many pixels apart two boundaries may lie and still match.
    axes : str, optional
        Neither boundaries nor objects reach across a ``T`` axis.
    spacing : sequence of float, optional
        The pixel size along each spatial axis. Distances are in units of the smallest.
    scored : bool array, optional
        Pixels where it is False are left out.
    clean : array, optional
        The image without noise, with any channels last or where `axes` has them. It adds `psnr`:
        this image against its own mean in each label.

    Returns
    -------
    Scores
        A dict of the numbers in `metrics.SCORES`. Its `reading` says how the truth was read.

    Examples
    --------
    >>> scores = evaluate([[0, 0, 0, 1]] * 4, [[0, 0, 1, 1]] * 4)
    >>> scores["accuracy"], scores["bde"], scores.reading
    (0.75, 1.0, 'Truth read as a mask: foreground on a background of 0.')
    >>> round(evaluate([[1, 1, 2, 2]], clean=np.uint8([[0, 10, 200, 210]]))["psnr"], 2)
    34.15
    """
    if truth is None and clean is None:
        raise ValueError("There is nothing to score against. Give a truth, or a clean image.")
    if not tolerance >= 0:
        raise ValueError(f"tolerance={tolerance!r} should be 0 or more pixels.")
    result = labels
    labels, counted = whole_numbers(as_labels(result, "labels array"), "labels")
    if labels.ndim == 0:
        raise ValueError("The labels are a single number. Pass an array or a result.")
    counted = both(counted, getattr(result, "scored", None))
    if scored is not None:
        if np.shape(scored) != labels.shape:
            raise ValueError(f"scored has shape {np.shape(scored)}; it needs {labels.shape}.")
        counted = both(counted, as_array(scored, "scored array") != 0)
    if (image := getattr(result, "image", None)) is not None:
        axes = axes or image.axes
        if spacing is None:
            spacing = [image.spacing["ZYX".index(a)] for a in image.label_axes if a != "T"]
    geometry = _Geometry.checked(labels.ndim, axes, spacing)
    scores = Scores()
    if truth is not None:
        truths = read_truths(truth, labels.shape, reading, ignore)
        scores = _against(truths, labels, counted, geometry, tolerance if boundaries else None)
    if clean is not None:
        pixels = channels_last(clean, labels.shape, axes)
        if _fit_in_memory(labels, _PSNR_BYTES, "PSNR is"):
            scores["psnr"] = psnr_of_frames(geometry.frames(labels, pixels, counted), pixels)
    return scores


def _fit_in_memory(labels: AnyArray, bytes_a_pixel: int, what: str) -> bool:
    if labels.size > MAX_SHAPE_PIXELS:
        why = f"above {MAX_SHAPE_PIXELS:,} pixels"
    elif not has_memory(needed := labels.size * bytes_a_pixel):
        why = f"for want of {needed / 1e9:,.1f} GB of free memory"
    else:
        return True
    notices.warn(f"{what} left out {why}. Score a part of the image instead.")
    return False


def _against(
    truths: Sequence[Truth],
    labels: AnyArray,
    counted: AnyArray | None,
    geometry: _Geometry,
    tolerance: float | None,
) -> Scores:
    """The mean scores over the truths. With no `tolerance`, those of boundaries are left out."""
    tolerance = tolerance if labels.ndim > 1 else None
    needs_shapes = tolerance is not None or truths[0].reading == "objects"
    in_memory = needs_shapes and _fit_in_memory(
        labels, _SHAPE_BYTES, "Boundary and object scores are"
    )
    if in_memory:  # Lazy labels are then computed once.
        labels, counted = np.asarray(labels), None if counted is None else np.asarray(counted)
    rows = []
    for one in truths:
        where = both(counted, one.known)
        overlap = Overlap.count(labels, one.values, where)
        if overlap.total == 0:
            raise ValueError("No pixel is left to score: each one is masked or ignored.")
        of_objects = one.reading == "objects"
        row = region_scores(overlap.as_foreground() if of_objects else overlap)
        if of_objects and in_memory:
            row |= object_scores(geometry.frames(labels, one.values, where), overlap)
        if tolerance is not None and in_memory:
            found = labels != overlap.background if of_objects else labels
            edges = [
                (boundary_of(first, mask), boundary_of(second, mask))
                for first, second, mask in geometry.frames(found, one.classes, where)
            ]
            row |= boundary_scores(edges, tolerance=tolerance, steps=geometry.steps)
        rows.append(row | {"n_scored": int(overlap.total)})

    names = [name for name in shown_first(truths[0].reading) if name in rows[0]]
    scores = Scores({name: _mean([row[name] for row in rows]) for name in names})
    scores.reading = describe(truths)
    return scores


def _mean(values: list[float]) -> float:
    """Over the truths for which a score is defined. A count that they share stays whole."""
    defined = [value for value in values if not math.isnan(value)]
    if not defined:
        return math.nan
    if isinstance(defined[0], int) and len(set(defined)) == 1:
        return defined[0]
    return math.fsum(defined) / len(defined)
