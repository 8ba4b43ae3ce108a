"""Where layers lie in the world, so that outputs sit on their input and guides on its pixels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
from napari.layers import Shapes
from napari.utils.transforms import Affine, CompositeAffine

from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats
from napari_clusterseg.core.image import Spacing, as_array
from napari_clusterseg.io.calibration import Calibration, unit_symbol
from napari_clusterseg.widgets.parts.origin import Origin, origin_of

_LARGEST_DRAWN = 2**26  # pixels; a larger region is drawn tile by tile
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)[:, None]


@dataclass(frozen=True)
class Part:
    """A window on one level of a layer."""

    layer: object
    """The layer's `unique_id`, which outlasts renaming."""
    axes: str
    whole: tuple[int, ...]
    """The shape of the finest level."""
    level: tuple[int, ...]
    """The shape of the level that was taken."""
    window: tuple[slice, ...] = field(hash=False)
    arrays: frozenset[int] = field(default=frozenset(), compare=False)
    """The `id` of the data of each channel's layer."""

    @property
    def within(self) -> dict[str, tuple[int, float]]:
        """For each axis that is cut or reduced: where it starts, and its step in full pixels."""
        sides = zip(self.axes, self.whole, self.level, self.window, strict=True)
        return {a: (at.start, n / m) for a, n, m, at in sides if at.stop - at.start != n}

    def meets(self, other: "Part | None") -> bool:
        """Whether the two share pixels."""
        if other is None or (self.layer, self.whole) != (other.layer, other.whole):
            return False
        sides = zip(self.window, self.level, other.window, other.level, strict=True)
        return all(a.start / m < b.stop / n and b.start / n < a.stop / m for a, m, b, n in sides)

    def cut(self, truth: AnyArray) -> AnyArray:
        """This part of a truth of the whole layer, or of one that was drawn for its slice alone."""
        sides = list(zip(self.whole, self.level, self.window, strict=True))
        if "C" in self.axes:
            if truth.shape == self.whole:  # napari gives a new labels layer the channel axis too.
                truth = truth.max(axis=self.axes.index("C"))
            del sides[self.axes.index("C")]
        if truth.shape[: len(sides)] != tuple(whole for whole, *_ in sides):
            held = [at for at, (*_, taken) in enumerate(sides) if taken.stop - taken.start == 1]
            is_slice = truth.ndim == len(sides) - len(held)
            return np.expand_dims(truth, tuple(held)) if is_slice else truth
        for axis, (whole, level, taken) in enumerate(sides):
            middles = (2 * np.arange(taken.start, taken.stop) + 1) * whole // (2 * level)
            truth = truth[(slice(None),) * axis + (taken if whole == level else middles,)]
        return truth


@dataclass(frozen=True, eq=False)
class Placement:
    """A layer's transforms, as they were when the work started."""

    scale: Floats
    translate: Floats
    rotate: Floats
    shear: Floats
    """As a matrix."""
    affine: Floats
    units: tuple[Any, ...]
    axis_labels: tuple[str, ...]
    channels: tuple[int, int] | None = None
    """(axis, length) of a channel axis that results lack, and must be repeated along."""
    part: Part | None = None
    """For results: what they cover of their input."""
    axes: str = ""
    """A letter for each dimension, where a calibration is wanted."""
    origin: Origin | None = None
    world: Calibration | None = None
    """How long 1 is in the viewer, if the layer has no units and its file has."""

    @classmethod
    def of(cls, layer: Any, axes: str = "") -> Self:
        shear = CompositeAffine(shear=layer.shear, ndim=layer.ndim).linear_matrix
        transforms = (layer.scale, layer.translate, layer.rotate, shear, layer.affine.affine_matrix)
        scale, translate, rotate, shear, affine = (np.array(each, float) for each in transforms)
        placement = cls(scale, translate, rotate, shear, affine, layer.units, layer.axis_labels)
        return replace(placement, axes=axes)._from(origin_of(layer)) if axes else placement

    def following(self, layer: Any) -> Self:
        """With the transforms that a layer has now, which was made with this placement."""
        if layer.ndim != self.ndim:
            return self
        now = replace(self.of(layer), channels=self.channels, part=self.part, axes=self.axes)
        if np.allclose(now.scale, self.scale, atol=0) and now.units == self.units:
            return replace(now, origin=self.origin, world=self.world)
        return now._from(self.origin)

    def _from(self, origin: Origin | None) -> Self:
        """The file's calibration holds, unless the layer was given another."""
        world = None
        if origin and origin.calibration.scale and not any(map(_symbol, self.units)):
            file = origin.calibration
            if np.allclose(np.abs(self.scale), file.steps(self.axes), atol=0):
                # Split Stack keeps the scale, and drops the units.
                world = file.model_copy(
                    update={"scale": dict.fromkeys(file.scale, 1), "offset": {}}
                )
            elif (np.abs(self.scale) == 1).all():
                world = file
        return replace(self, origin=origin, world=world)

    @property
    def ndim(self) -> int:
        return len(self.scale)

    @property
    def calibration(self) -> Calibration:
        """The one spacing and unit for runs, tables and saved files."""
        sizes = dict(zip(self.axes, np.abs(self.scale).tolist(), strict=False))
        offset = dict(zip(self.axes, self.translate.tolist(), strict=False))
        units = dict(zip(self.axes, map(_symbol, self.units), strict=False))
        if world := self.world:
            known = {axis: step for axis, step in world.scale.items() if axis in sizes}
            sizes = {axis: sizes[axis] * step for axis, step in known.items()}
            offset = {a: offset[a] * step + world.offset.get(a, 0) for a, step in known.items()}
            units = {axis: world.time_unit if axis == "T" else world.unit for axis in known}
        elif "Z" in sizes and not units["Z"] and sizes["Z"] not in (1, min(sizes["Y"], sizes["X"])):
            units["Z"] = units["X"]  # The user has set a depth beside a calibrated plane.
        steps = {axis: (size, units[axis]) for axis, size in sizes.items()}
        return Calibration.of(steps, offset, self._file_affine)

    @property
    def _file_affine(self) -> Floats | None:
        """The file's, for the part that was taken."""
        if self.origin is None or (affine := self.origin.calibration.affine) is None:
            return None
        if (part := self.part) is None:
            return np.array(affine)
        to_whole = np.eye(4)
        for axis, whole, level, taken in zip(
            part.axes, part.whole, part.level, part.window, strict=True
        ):
            if (at := "XYZ".find(axis)) >= 0:
                step = whole / level
                to_whole[at, [at, 3]] = step, (taken.start + 0.5) * step - 0.5
        return np.array(affine) @ to_whole

    def measures(self, is_volume: bool) -> tuple[Spacing, str]:
        return self.calibration.measures(is_volume)

    @property
    def to_world(self) -> Floats:
        """The homogeneous matrix from pixel indices to world coordinates."""
        return self.affine @ self._to_physical.affine_matrix

    @property
    def _to_physical(self) -> Any:
        return CompositeAffine(self.scale, self.translate, rotate=self.rotate, shear=self.shear)

    def layer_options(self) -> dict[str, Any]:
        """Keyword arguments for any layer class."""
        return {
            "scale": self.scale,
            "translate": self.translate,
            "rotate": self.rotate,
            "shear": self.shear,
            "affine": Affine(affine_matrix=self.affine, units=self.units),
            "units": self.units,
            "axis_labels": self.axis_labels,
        }

    def holds_for(self, layer: Any) -> bool:
        return self.units == layer.units and np.array_equal(self.to_world, self.of(layer).to_world)

    def move(self, layer: Any) -> None:
        """Put a layer here. napari slices it anew for each transform that is set."""
        now = self.of(layer)
        for name, value in self.layer_options().items():
            if not np.array_equal(getattr(now, name), getattr(self, name)):
                setattr(layer, name, value)

    def fit(self, array: AnyArray) -> AnyArray:
        """Give a result the dimensions of its layer."""
        if self.channels is None or array.ndim == self.ndim:
            return array
        axis, length = self.channels
        return np.repeat(np.expand_dims(array, axis), length, axis=axis)

    def unfit(self, shown: AnyArray, known: AnyArray) -> AnyArray:
        """Undo `fit` on a layer that was given `known`. A stroke has landed on only one channel."""
        if self.channels is None:
            return shown
        axis = self.channels[0]
        painted = (shown != np.expand_dims(known, axis)).argmax(axis, keepdims=True)
        return np.take_along_axis(shown, painted, axis).squeeze(axis)

    def moved(self, offset: Sequence[float]) -> Self:
        """The placement of a crop that starts at these pixel indices."""
        return replace(self, translate=np.asarray(self._to_physical(offset), float))

    def coarser(self, factors: Sequence[float]) -> Self:
        """The placement of a pyramid level. Its outer edges, not its first centre, stay put."""
        return replace(self.moved([(each - 1) / 2 for each in factors]), scale=self.scale * factors)

    def without_channels(self, axis: int, length: int) -> Self:
        """For results. napari aligns layers by their last axes, so only the first axis can go."""
        if axis > 0:
            return replace(self, channels=(axis, length))
        square = slice(1, None), slice(1, None)
        return replace(
            self,
            scale=self.scale[1:],
            translate=self.translate[1:],
            rotate=self.rotate[square],
            shear=self.shear[square],
            affine=self.affine[square],
            units=self.units[1:],
            axis_labels=self.axis_labels[1:],
            axes=self.axes[1:],
        )

    def with_leading_axis(self, name: str) -> Self:
        def grown(matrix: Floats) -> Floats:
            larger = np.eye(len(matrix) + 1)
            larger[1:, 1:] = matrix
            return larger

        return type(self)(
            np.insert(self.scale, 0, 1),
            np.insert(self.translate, 0, 0),
            grown(self.rotate),
            grown(self.shear),
            grown(self.affine),
            ("pixel", *self.units),
            (name, *self.axis_labels),
            self.channels and (self.channels[0] + 1, self.channels[1]),
        )


def _symbol(unit: Any) -> str | None:
    """Of one of napari's units. None stands for pixels."""
    return unit_symbol(str(unit))


def finest(layer: Any) -> AnyArray:
    """A layer's full resolution. `np.asarray` of a pyramid would give its coarsest level."""
    return layer.data[0] if layer.multiscale else layer.data


def _last_axes(matrix: Floats, ndim: int) -> Floats:
    return matrix[-ndim - 1 :, -ndim - 1 :]


@dataclass(frozen=True, eq=False)
class Painted:
    """A labels layer, as it was at the click."""

    data: AnyArray
    to_world: Floats

    @classmethod
    def of(cls, layer: Any, image_layer: Any) -> Self:
        data, to_world = finest(layer), Placement.of(layer).to_world
        if isinstance(data, np.ndarray):
            data = data.copy()  # The user may paint on while the worker reads.
        # A mask from a PNG has the image's shape but not its calibration.
        is_uncalibrated = np.array_equal(to_world, np.eye(len(to_world)))
        if is_uncalibrated and data.shape == tuple(image_layer.level_shapes[0][-data.ndim :]):
            to_world = _last_axes(Placement.of(image_layer).to_world, data.ndim)
        return cls(data, to_world)

    def on(self, placement: Placement, shape: tuple[int, ...]) -> AnyArray:
        """The nearest label at each pixel of the last axes of `shape`; 0 beyond the layer."""
        data = as_array(self.data, "labels layer")
        ndim = min(data.ndim, len(shape))
        if data.ndim > ndim:
            data = data.max(axis=tuple(range(data.ndim - ndim)))
        matrix = np.linalg.solve(
            _last_axes(self.to_world, ndim), _last_axes(placement.to_world, ndim)
        )
        shape, steps = shape[-ndim:], np.diag(matrix)[:-1]
        if not np.allclose(matrix[:-1, :-1], np.diag(steps)):
            from scipy.ndimage import affine_transform

            source = np.asarray(data)
            return affine_transform(
                source, matrix, output_shape=shape, order=0, mode="grid-constant"
            )
        for axis, size in enumerate(shape):
            index = np.floor(np.arange(size) * steps[axis] + matrix[axis, -1] + 0.5).astype(int)
            inside = (index >= 0) & (index < data.shape[axis])
            if size != data.shape[axis] or not np.array_equal(index, np.arange(size)):
                taken = data[(slice(None),) * axis + (index * inside,)]
                data = taken * inside.reshape(-1, *[1] * (ndim - axis - 1))
        return data


@dataclass(frozen=True, eq=False)
class Outlines:
    """The closed shapes of a shapes layer. Each holds for every slice and frame."""

    polygons: tuple[Floats, ...]
    """(n_corners, 2) world coordinates along the last two axes."""

    @classmethod
    def of(cls, layer: Any) -> Self:
        to_world = _last_axes(Placement.of(layer).to_world, 2)
        polygons = [
            _transformed(_ellipse(corners) if kind == "ellipse" else corners, to_world)
            for kind, corners in zip(layer.shape_type, layer.data, strict=True)
            if kind not in ("line", "path")
        ]
        if not polygons:
            raise ValueError(
                f'"{layer.name}" has no rectangle, ellipse or polygon. Draw one, or use no region.'
            )
        return cls(tuple(polygons))

    def on(self, placement: Placement, shape: tuple[int, ...]) -> AnyArray:
        """True inside the shapes, for the last two axes of `shape`."""
        to_pixels = np.linalg.inv(_last_axes(placement.to_world, 2))
        polygons = [_transformed(corners, to_pixels) for corners in self.polygons]
        height, width = shape[-2:]
        if height * width <= _LARGEST_DRAWN:
            return _fill(polygons, [(0, height), (0, width)])
        import dask.array as da

        chunks = da.core.normalize_chunks(2048, (height, width))
        return da.map_blocks(partial(_fill_tile, polygons), chunks=chunks, dtype=bool)


def guide_of(layer: Any, image_layer: Any) -> Painted | Outlines:
    return Outlines.of(layer) if isinstance(layer, Shapes) else Painted.of(layer, image_layer)


def _transformed(points: Floats, matrix: Floats) -> Floats:
    return points[:, -2:] @ matrix[:2, :2].T + matrix[:2, 2]


def _ellipse(box: Floats) -> Floats:
    first, second = (box[1] - box[0]) / 2, (box[3] - box[0]) / 2
    return box.mean(axis=0) + first * np.cos(_ELLIPSE_ANGLES) + second * np.sin(_ELLIPSE_ANGLES)


def _fill_tile(polygons: list[Floats], block_info: Any) -> Booleans:
    return _fill(polygons, block_info[None]["array-location"])


def _fill(polygons: list[Floats], window: list[tuple[int, int]]) -> Booleans:
    from PIL import Image, ImageDraw

    (top, bottom), (left, right) = window
    canvas = Image.new("1", (right - left, bottom - top))
    for corners in polygons:
        points = np.rint(corners - (top, left))[:, ::-1]
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), fill=1)
    return np.asarray(canvas)
