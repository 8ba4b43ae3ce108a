"""The steps for objects: grow cells, count children, filter by a measurement, and cut."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import AnyArray, Booleans
from napari_clusterseg.core.channels import Channel, channel_indices
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.draft import Chosen, Draft, Edit, Removal
from napari_clusterseg.objects.columns import UNNAMED, length_unit, unit_of
from napari_clusterseg.objects.network import Kind

if TYPE_CHECKING:
    from pandas import DataFrame

_SURROUNDINGS = 3  # pixels around a child
_Coordinate = Annotated[float, Field(ge=-1e6, le=1e6)]


class ObjectStep(Edit):
    """A step that suits the objects of any image whose lengths are in the same unit."""

    unit: str | None = Field(None, repr=False)
    """Of the image that it was first applied to, if any of its numbers has a unit."""

    @property
    def has_unit(self) -> bool:
        return False

    def check(self, image: Image) -> None:
        if image.n_channels == 0 and self._channel is not None:
            raise ValueError(f'The step "{self}" needs the image under the objects.')
        channel_indices(self._channel, image.channel_names)
        if len({self.unit, length_unit(image)} - {None, UNNAMED}) > 1:
            raise ValueError(
                f'The step "{self}" was set for an image in {self.unit}, and this one is in '
                f"{length_unit(image)}. Give it a pixel size in that unit, or set the step anew."
            )

    @property
    def _channel(self) -> Channel:
        return None

    def _settled(self, draft: Draft) -> Self:
        unit = self.unit or length_unit(draft.image)
        return self.model_copy(update={"unit": unit}) if self.has_unit else self

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        return self.resume(draft, progress), self._settled(draft)


class GrowCells(ObjectStep):
    """Grow a cell around each object, as `grow_objects` does, and measure its parts too.

    The cells follow every later edit. Another such step takes this one's place.
    """

    example = 'channel="tubulin", ring=2'
    kind: Literal["grow-cells"] = "grow-cells"
    channel: Channel = None
    """The stain of the cytoplasm or the membranes, by index from 0 or by name."""
    distance: float | None = Field(None, gt=0)
    """How far to grow, in the units of the spacing. With a channel, how far at most."""
    ring: float | None = Field(None, gt=0)
    """The width of a ring around each object, which is measured apart."""

    def __str__(self) -> str:
        cells = [] if self.channel is None else [f"in channel {self.channel}"]
        if self.distance:
            cells.append(f"{'up to' if cells else 'by'} {self.distance:g}")
        parts = [" ".join(["cells", *cells])] if cells else []
        parts += [f"a ring {self.ring:g} wide"] if self.ring else []
        return f"Grow {' and '.join(parts) or 'no cells'}"

    @property
    def has_unit(self) -> bool:
        return bool(self.distance or self.ring)

    @property
    def _channel(self) -> Channel:
        return self.channel

    def resume(self, draft: Draft, progress: Progress) -> Draft:
        return draft.analysing(
            cell_channel=self.channel, cell_distance=self.distance, ring_width=self.ring
        )


class CountChildren(ObjectStep):
    """Find smaller objects, such as spots, as `find_objects` does, and count those in each."""

    example = 'channel=1, name="foci"'
    kind: Literal["count-children"] = "count-children"
    channel: Channel = None
    """The channel that shows them, by index from 0 or by name. Left unset: all."""
    child_kind: Kind = "spots"
    """What they are, as the `kind` of `find_objects`."""
    size: float | None = Field(None, gt=0)
    """Their usual width, in the units of the spacing. Left unset, it is found."""
    polarity: Literal["auto", "bright", "dark"] = "auto"
    """Whether they are brighter or darker than their surroundings."""
    min_contrast: float | None = Field(None, gt=0)
    """The grey levels by which a child's peak must differ from the pixels around it."""
    name: str = Field("spots", min_length=1, max_length=60)
    """Their column is this and `_count`. Another step with the same name takes this one's place."""

    def __str__(self) -> str:
        return f"Count {self.name}" + (
            "" if self.channel is None else f" in channel {self.channel}"
        )

    @property
    def has_unit(self) -> bool:
        return self.size is not None

    @property
    def _channel(self) -> Channel:
        return self.channel or 0  # Any choice needs an image.

    def resume(self, draft: Draft, progress: Progress) -> Draft:
        settings = self.model_dump(include={"channel", "size", "polarity"})
        found = draft.find_objects(draft.image, settings | {"kind": self.child_kind}, progress)
        if self.min_contrast is not None:
            found = self._without_faint(found, draft.image.only(self.channel), progress)
        return draft.analysing(children={**draft.analysis.children, self.name: found})

    def _without_faint(self, found: AnyArray, image: Image, progress: Progress) -> AnyArray:
        from napari_clusterseg.objects.cells import grown
        from napari_clusterseg.objects.compartments import Compartments
        from napari_clusterseg.objects.measurements import LabelledImage

        children = LabelledImage.on(image, found)
        rings = grown(children, None, _SURROUNDINGS * min(image.spacing[1:]), {}, progress)
        table = Compartments(children, rings=rings).measure(progress).table
        least, most, around = (
            table.filter(regex=f"^{name}_intensity").to_numpy()
            for name in ("min", "max", "ring_median")
        )
        is_faint = np.maximum(most - around, around - least).max(axis=1) < self.min_contrast
        return found * ~np.isin(found, table["label"][is_faint].to_numpy())


class MeasureCenterlines(ObjectStep):
    """Take length and width along the centre line, as is always done for found rods and lines."""

    example = "along=True"
    kind: Literal["measure-centerlines"] = "measure-centerlines"
    along: bool = True
    """False goes back to the axes of an ellipse."""

    def __str__(self) -> str:
        return f"Measure along {'centre lines' if self.along else 'straight axes'}"

    def resume(self, draft: Draft, progress: Progress) -> Draft:
        return draft.analysing(centerlines=self.along)


class Filter(Removal, ObjectStep):
    """Keep the objects whose value in a column of the table lies within limits, or on them."""

    example = 'column="touches_edge", maximum=0'
    kind: Literal["filter"] = "filter"
    column: str
    """Any column of the table, such as "area". False counts as 0, and true as 1."""
    minimum: float | None = None
    """In the column's unit. Left unset, there is no lower limit."""
    maximum: float | None = None
    """Left unset, there is no upper limit."""

    @model_validator(mode="after")
    def _has_limits(self) -> Self:
        if self.minimum is None and self.maximum is None:
            raise ValueError("A filter needs a minimum, a maximum or both")
        if self._limits[0] > self._limits[1]:
            raise ValueError("A filter's minimum must not exceed its maximum")
        return self

    def __str__(self) -> str:
        if self._is_on_edge and self._limits[1] < 1:
            return f"Remove {'cells' if 'cell' in self.column else 'objects'} at the edge"
        limits = {"from": self.minimum, "up to": self.maximum}
        words = [f"{word} {limit:g}" for word, limit in limits.items() if limit is not None]
        unit = [unit_of(self.column, self.unit)] if self.unit else []
        return " ".join(["Keep", self.column, *words, *unit])

    @property
    def _limits(self) -> tuple[float, float]:
        low = -np.inf if self.minimum is None else self.minimum
        return low, np.inf if self.maximum is None else self.maximum

    @property
    def _is_on_edge(self) -> bool:
        return self.column.endswith("touches_edge")

    @property
    def has_unit(self) -> bool:
        return UNNAMED in unit_of(self.column, UNNAMED)

    def rejects(self, table: "DataFrame") -> Booleans:
        """For each row, whether this step would remove it, as it does one that has no value."""
        if self.column not in table:
            raise ValueError(
                f"There is no column {self.column!r:.80} to filter by. "
                f"The columns are {', '.join(map(str, table))}."
            )
        return ~table[self.column].astype(float).between(*self._limits).to_numpy()

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        table = draft.measure(progress).table
        gone = table[self.rejects(table)]
        frames = gone["frame"] if "frame" in gone else np.zeros(len(gone), int)
        old: Chosen = {int(at): labels.to_numpy() for at, labels in gone["label"].groupby(frames)}
        # An object at the edge is a true nucleus, also for cells that are grown later.
        leaves_room = draft.analysis.grows or self._is_on_edge
        return self._settled(draft)._remove(draft, old, leaves_room)


class Cut(Edit):
    """Part each object that a stroke goes right across. The largest part keeps its number."""

    needs_memory = True
    example = "points=((10, 40), (30, 45))"
    kind: Literal["cut"] = "cut"
    points: tuple[tuple[_Coordinate, ...], ...] = Field(min_length=2)
    """The stroke, in pixels along the labels' axes. In a volume, it cuts through all slices."""

    def __str__(self) -> str:
        start, end = (", ".join(f"{at:.0f}" for at in self.points[i]) for i in (0, -1))
        return f"Cut from ({start}) to ({end})"

    def is_correction(self, draft: Draft) -> bool:
        return True

    def apply(self, draft: Draft, progress: Progress) -> tuple[Draft, Self]:
        from napari_clusterseg.objects.cutting import cut_along

        image, axes = draft.image, draft.image.label_axes
        if {len(point) for point in self.points} != {len(axes)}:
            raise ValueError(f"Each point of the stroke needs one number for each of {axes}.")
        along = dict.fromkeys("TZ", np.zeros(len(self.points)))
        along |= dict(zip(axes, np.transpose(self.points), strict=True))
        times = np.rint(along["T"])
        if "Z" in axes and image.frame_shape[0] == 1:  # Each slice is a frame.
            times = times * image.label_shape[axes.index("Z")] + np.rint(along["Z"])
            along["Z"] = 0 * times
        if np.ptp(times) or not 0 <= (at := int(times[0])) < image.n_frames:
            raise ValueError("The stroke must lie within one frame of the image.")
        frames = list(image.from_user_axes(draft.labels))
        points = np.transpose([along[axis] for axis in "ZYX"])
        frames[at] = cut_along(frames[at], points, image.spacing, draft.highest + 1)
        labels = image.to_user_axes(np.stack(frames))
        return replace(draft, labels=labels, highest=int(frames[at].max())), self
