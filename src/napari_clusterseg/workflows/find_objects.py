"""Find the objects of one image, through the same run as any method."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.finish.draft import Edit
from napari_clusterseg.methods.object_model import ObjectModel
from napari_clusterseg.objects.finding import Polarity
from napari_clusterseg.objects.network import Kind
from napari_clusterseg.workflows.predict import Prediction
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result
from napari_clusterseg.workflows.segment import segment

if TYPE_CHECKING:
    from pandas import DataFrame


@dataclass(frozen=True, eq=False)
class FoundObjects:
    """Numbered objects. `table` and `probability` are computed on first use."""

    result: Result = field(repr=False)
    """The run as `segment` gives it, with its `report`, `warnings` and `edited`."""
    size: float
    """The objects' usual width, as given or found, in the units of the spacing."""
    polarity: Polarity
    """As given or found."""
    count: int
    """How many objects there are, in all frames together."""

    @property
    def labels(self) -> AnyArray:
        """0 for background, and a number for each object. Numbers run on from frame to frame."""
        return self.result.labels

    @property
    def recipe(self) -> Recipe:
        """The settings and steps, but no corrections. `segment` and `segment_files` run it."""
        return self.result.recipe.for_other_images()

    @property
    def cells(self) -> AnyArray | None:
        """After the step `GrowCells`: a cell around each object, with its number."""
        return self.result.measure().cells

    def edited(self, *edits: Edit, progress: Progress | None = None) -> Self:
        """With these steps from `edits` applied, such as `GrowCells`, `Filter` and `Cut`."""
        result = self.result.edited(*edits, progress=progress)
        return replace(self, result=result, count=len(result.measure(progress).table))

    @cached_property
    def table(self) -> "DataFrame":
        """One row an object, measured in every channel, as by `measure_objects`."""
        return self.result.table

    @cached_property
    def probability(self) -> AnyArray:
        """0..1, of the labels' shape: an image that any method can take as input or as a view."""
        model = self.result.model
        assert isinstance(model, ObjectModel)
        prediction = Prediction(model, model.probability, np.float32)
        return prediction.over(self.result.seen, silent, "Finding objects")[0]


def find_objects(
    image: Any,
    kind: Kind = "nuclei",
    size: float | None = None,
    polarity: Literal["auto", "bright", "dark"] = "auto",
    channel: int | str | Sequence[int | str] | None = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    mask: Any = None,
    *,
    progress: Progress | None = None,
    **options: Any,
) -> FoundObjects:
    """Find and number the objects of a named kind, with no annotation.

    This is ours, and no clustering: a small network that was trained on generated pictures alone.

    Parameters
    ----------
    image : array, StoredImage or path
        Grey or in colour; a plane, a volume or a time-lapse. A dask array gives lazy labels.
    kind : {"nuclei", "cells", "rods", "spots", "lines"}
        Nuclei are any compact things, such as particles. Cells are whole cells, also in phase
        contrast. Rods are bacteria or worms. Lines are vessels, neurites or cracks.
    size : float, optional
        The objects' usual width, in the units of `spacing`. Left out, it is found, once for all
        frames.
    polarity : {"auto", "bright", "dark"}
        Whether the objects are brighter or darker than their surroundings.
    channel : int, str or a sequence of them, optional
        The channels that show the objects, by index from 0 or by name. Left out: all. Every
        channel is measured.
    axes, spacing, mask, progress : optional
        As for `segment`.
    **options
        `rgb`, `channel_names` and `per_slice`, as for `segment`.

    Returns
    -------
    FoundObjects
        The `labels`, their `table`, the `probability` map, and the `size` and `polarity`.

    Examples
    --------
    >>> from skimage import data
    >>> found = find_objects(data.coins(), "nuclei")
    >>> found.count, found.polarity
    (24, 'bright')
    """
    options |= {"kind": kind, "size": size, "polarity": polarity, "channel": channel}
    result = segment(
        image, "objects", axes=axes, spacing=spacing, mask=mask, progress=progress, **options
    )
    assert isinstance(result.model, ObjectModel)
    detector = result.model.detector
    return FoundObjects(result, detector.size, detector.polarity, result.draft.highest)
