"""Size, shape and intensity of the objects in a labels image."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Image, Shape, Spacing, as_array
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.objects import shapes
from napari_clusterseg.objects.centerlines import centerline_lengths, mean_widths
from napari_clusterseg.objects.hulls import convex_sizes
from napari_clusterseg.objects.runs import Runs

if TYPE_CHECKING:
    from pandas import DataFrame

Columns: TypeAlias = dict[str, np.ndarray]

STAGE = "Measuring objects"
_BYTES_A_PIXEL = 60
_STATISTICS = ("mean", "median", "std", "min", "max", "total")


@dataclass(frozen=True, eq=False)
class ObjectFrame:
    """The objects of one time point, in memory. Measurements have one value for each of `ids`."""

    runs: Runs
    shape: Shape
    pixels: np.ndarray | None
    """(C, Z, Y, X)."""
    spacing: Spacing

    @property
    def ids(self) -> Integers:
        return self.runs.ids

    @cached_property
    def places(self) -> tuple[Integers, ...]:
        """Where the objects' pixels lie."""
        return np.unravel_index(self.runs.places(self.shape), self.shape)

    @cached_property
    def owners(self) -> Integers:
        """For each of `places`, the position of its object in `ids`."""
        return np.repeat(np.arange(len(self.ids)), self.runs.sizes)

    @cached_property
    def numbers(self) -> Integers:
        """(Z, Y, X): i + 1 on the object `ids[i]`, and 0 on background."""
        return self.runs.drawn(self.shape, np.arange(1, len(self.ids) + 1, dtype=np.int32))

    def total(self, values: np.ndarray) -> np.ndarray:
        """Sum values at `places` over each object, leaving out NaN and infinity."""
        return np.bincount(self.owners, np.where(np.isfinite(values), values, 0), len(self.ids))

    def mean(self, values: np.ndarray) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.total(values) / self.total(np.isfinite(values))

    def channels(self) -> Iterator[tuple[str, Floats]]:
        """Each channel's suffix for column names, and its values at `places`."""
        channels = [] if self.pixels is None else list(self.pixels)
        for number, channel in enumerate(channels):
            values = channel[self.places].astype(np.float64)
            values[np.isinf(values)] = np.nan
            yield f"_{number}" if len(channels) > 1 else "", values


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """A checked labels image, and perhaps the image under it."""

    labels: Image
    image: Image | None

    @classmethod
    def from_arrays(
        cls, labels: Any, data: Any = None, *, axes: str | None = None, **reading: Any
    ) -> Self:
        """Check the arguments of `measure_objects`. `reading` is for `Image.from_array`."""
        labels = as_numbered(labels)
        if data is None:
            axes = axes and axes.upper().replace("C", "")
            spacing, per_slice = reading.get("spacing"), reading.get("per_slice", False)
            return cls(labels_as_image(labels, axes, spacing, per_slice), None)
        data = as_array(data, "image")
        if axes is None and labels.ndim in (2, 3) and data.ndim <= labels.ndim + 1:
            axes = "ZYX"[-min(labels.ndim, data.ndim) :]
            if data.ndim == labels.ndim + 1:
                is_last = data.shape[:-1] == labels.shape or (
                    data.shape[1:] != labels.shape and data.shape[-1] < data.shape[0]
                )
                axes = axes + "C" if is_last else "C" + axes
        return cls.on(Image.from_array(data, axes=axes, **reading), labels)

    @classmethod
    def on(cls, image: Image, labels: Any) -> Self:
        """An `image` without channels gives only the axes and the spacing."""
        if labels.shape != image.label_shape:
            raise ValueError(
                f"The objects have shape {labels.shape}; the image needs {image.label_shape}, "
                f"for its axes {image.label_axes}. {_why_unlike(labels.shape, image)}"
            )
        placed = replace(
            image,
            data=image.from_user_axes(labels)[:, None],
            axes=image.label_axes,
            rgb=False,
            extra_views=(),
            exposure=None,
            channel_names=("0",),
        )
        return cls(placed, image.as_grey_if_grey() if image.n_channels else None)

    def beside(self, labels: Any, name: str) -> Self:
        """Other labels on the same image."""
        labels = as_numbered(labels, name)
        if labels.shape != self.labels.label_shape:
            raise ValueError(
                f"The {name} have shape {labels.shape}, and the objects {self.labels.label_shape}. "
                + _why_unlike(labels.shape, self.labels)
            )
        data = self.labels.from_user_axes(labels)[:, None]
        return replace(self, labels=replace(self.labels, data=data))

    @property
    def array(self) -> Any:
        """The labels, in the user's axes."""
        return self.labels.to_user_axes(self.labels.data[:, 0])

    @property
    def steps(self) -> Floats:
        """The spacing: two numbers in a plane, and three in a volume."""
        return np.array(self.labels.spacing[self.labels.frame_shape[0] == 1 :])

    def runs(self, at: int, progress: Progress = silent) -> Runs:
        return Runs.in_frame(self.labels, at, progress)

    def frames(self, progress: Progress) -> Iterator[ObjectFrame]:
        """Bring one time point after another into memory."""
        labels, image = self.labels, self.image
        n_bytes = _BYTES_A_PIXEL + (image.n_channels * image.data.dtype.itemsize if image else 0)
        n_bytes *= math.prod(labels.frame_shape)
        require_memory(n_bytes, STAGE, "Work on a part or a coarser level.")
        for at in range(labels.n_frames):
            progress(STAGE, at, labels.n_frames)
            pixels = None if image is None else np.asarray(image.data[at])
            yield ObjectFrame(self.runs(at), labels.frame_shape, pixels, labels.spacing)

    def identities(self, ids: Integers, at: int) -> Columns:
        """The columns that say which object a row describes."""
        columns = {"label": ids}
        if self.labels.n_frames > 1:
            columns["frame"] = np.full(len(ids), at)
        return columns

    def times(self, ids: Integers, at: int) -> Columns:
        """The seconds since the first frame, where they are known."""
        labels = self.labels
        if labels.frame_seconds is None or "T" not in labels.axes or labels.n_frames == 1:
            return {}
        n_slices = labels.n_frames // labels.label_shape[labels.axes.index("T")]
        return {"time": np.full(len(ids), at // n_slices * labels.frame_seconds)}

    def centroids(self, frame: ObjectFrame, at: int) -> Floats:
        """(n_objects, n_axes): each object's middle in pixels, along the user's axes."""
        middles = shapes.middles(frame.runs, shapes.run_moments(frame.runs, 3))
        places = dict(zip("ZYX", middles.T, strict=True))
        places["T"] = np.full(len(frame.ids), float(at))
        if "Z" in self.labels.axes and frame.shape[0] == 1:  # Each slice is a frame.
            depth = self.labels.label_shape[self.labels.axes.index("Z")]
            places["T"], places["Z"] = np.divmod(places["T"], depth)
        return np.transpose([places[axis] for axis in self.labels.axes])

    def painted(self, identities: Columns, values: Integers, progress: Progress) -> Integers:
        """Labels with a value in place of each of these objects' numbers, and 0 elsewhere."""
        frames = identities.get("frame", np.zeros(len(values)))
        shape = (self.labels.n_frames, *self.labels.frame_shape)
        painted = np.zeros(shape, np.min_scalar_type(values.max()))
        for at in range(len(painted)):
            runs, here = self.runs(at, progress), frames == at
            numbers = np.zeros(len(runs), painted.dtype)
            numbers[np.searchsorted(runs.ids, identities["label"][here])] = values[here]
            painted[at] = runs.drawn(shape[1:], numbers)
        return self.labels.to_user_axes(painted)

    def geometry(self, runs: Runs, centerlines: bool = False) -> Columns:
        steps = self.steps
        n_dims, size = len(steps), runs.sizes * steps.prod()
        diameter = 2 * (size / shapes.unit_ball(n_dims)) ** (1 / n_dims)
        # The pixel grid would make the smallest objects rounder than a circle or a ball.
        if n_dims == 2:
            border = shapes.perimeters(runs, steps)
            circularity = (np.pi * diameter / np.maximum(border, np.pi * diameter)) ** 2
            outline = {"perimeter": border, "circularity": circularity}
        else:
            border = shapes.surfaces(runs, steps)
            outline = {"surface": border, "sphericity": np.minimum(np.pi * diameter**2 / border, 1)}
        sums = shapes.run_moments(runs, n_dims)
        proportions = shapes.proportions(sums, steps)
        if centerlines:
            length = centerline_lengths(runs, steps)
            width = mean_widths(size, length, n_dims)
            proportions |= {"length": length, "width": width, "elongation": length / width}
        centroids = (shapes.middles(runs, sums) * steps).T
        at_edge = (runs.low == 0) | (runs.high == self.labels.frame_shape)
        return {
            **self.size(runs),
            "diameter": diameter,
            **outline,
            "solidity": runs.sizes / convex_sizes(runs, n_dims),
            **proportions,
            **{f"centroid_{a}": at for a, at in zip("zyx"[-n_dims:], centroids, strict=True)},
            "touches_edge": at_edge[:, -n_dims:].any(axis=1),
        }

    def size(self, runs: Runs) -> Columns:
        return {self._size_name: runs.sizes * self.steps.prod()}

    @property
    def _size_name(self) -> str:
        return "area" if len(self.steps) == 2 else "volume"

    def intensities(self, runs: Runs, at: int) -> Columns:
        if (image := self.image) is None:
            return {}
        names = map(str, range(3)) if image.rgb else image.channel_names
        suffixes = [f"_{name}" for name in names] if image.n_channels > 1 else [""]
        return {
            f"{name}_intensity{suffix}": column
            for suffix, values in zip(suffixes, runs.values_in(image.data[at]), strict=True)
            for name, column in statistics(values, runs.sizes).items()
        }

    def summary(self, progress: Progress = silent) -> "DataFrame":
        """One row a label, over all frames: its area or volume, then its mean in each channel."""
        from pandas import DataFrame

        parts = []
        for frame in self.frames(progress):
            sums = {f"mean{suffix}": frame.total(values) for suffix, values in frame.channels()}
            known = {f"n{suffix}": frame.total(np.isfinite(v)) for suffix, v in frame.channels()}
            parts.append({"label": frame.ids, "count": frame.runs.sizes, **sums, **known})
        totals = DataFrame(stacked(parts)).groupby("label").sum()
        counts = totals.pop("count")
        table = totals[list(sums)] / totals[list(known)].to_numpy()
        table.insert(0, self._size_name, counts * self.steps.prod())
        return table.reset_index()


def labels_as_image(
    labels: Any, axes: str | None, spacing: Sequence[float] | None, per_slice: bool = False
) -> Image:
    """Check an array that has no channels, even if its last axis has length 3 or 4."""
    axes = "ZYX" if axes is None and labels.ndim == 3 else axes
    if axes and "C" in axes.upper():
        raise ValueError(f"Labels have no channels, so axes={axes!r} must not hold C.")
    return Image.from_array(labels, axes=axes, spacing=spacing, per_slice=per_slice)


def stacked(parts: Sequence[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def as_numbered(labels: Any, name: str = "objects") -> Any:
    labels = as_array(labels, name)
    if labels.dtype.kind == "b":
        raise TypeError(f"The {name} are a mask. Number them first, with split_objects(mask).")
    if labels.dtype.kind == "f":
        raise TypeError(f"The {name} must be whole numbers, not {labels.dtype}.")
    return labels


def _why_unlike(shape: tuple[int, ...], image: Image) -> str:
    wanted = image.label_shape
    if shape == wanted[-len(shape) :]:
        return "They are of one plane or frame: give that part of the image."
    if shape[:-1] == wanted and shape[-1] in (3, 4):
        return "They seem to be a colour picture: save them as numbers."
    if shape[-2:] == wanted[-2:]:
        return "They have another number of planes or frames: check the image's axes."
    if sorted(shape) == sorted(wanted):
        return "Their axes are in another order, or they are turned."
    if shape[1:] and math.isclose(shape[-1] / shape[-2], wanted[-1] / wanted[-2], rel_tol=0.01):
        return "They may be of the image at another resolution: give that one."
    return "They are of another image, or of a part of this one."


def statistics(values: np.ndarray, sizes: Integers) -> Columns:
    """Of one object's values after another's, leaving out NaN and infinity."""
    return dict(zip(_STATISTICS, _statistics(values.astype(np.float64), sizes), strict=True))


@kernel
def _statistics(values: Floats, sizes: Integers) -> Floats:
    found, stop = np.full((len(_STATISTICS), len(sizes)), np.nan), 0
    for i, size in enumerate(sizes):
        own, n, total, squares = values[stop : stop + size], 0, 0.0, 0.0
        stop += size
        for value in own:
            if np.isfinite(value):
                own[n] = value
                n += 1
                total += value
        if n:
            own, mean, least, most = own[:n], total / n, own[0], own[0]
            for value in own:
                squares += (value - mean) ** 2
                least, most = min(least, value), max(most, value)
            found[0, i], found[1, i], found[2, i] = mean, _median(own), math.sqrt(squares / n)
            found[3, i], found[4, i], found[5, i] = least, most, total
    return found


@kernel
def _median(values: Floats) -> float:
    """By Hoare's selection, in place. numba's own takes seconds to compile."""
    middle, low, high = len(values) // 2, 0, len(values) - 1
    while low < high:
        pivot, i, j = values[(low + high) // 2], low, high
        while i <= j:
            while values[i] < pivot:
                i += 1
            while values[j] > pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = (i if j < middle else low), (j if middle < i else high)
    below = values[(len(values) - 1) // 2]
    for value in values[: (len(values) + 1) // 2]:
        below = max(below, value)
    return below / 2 + values[middle] / 2
