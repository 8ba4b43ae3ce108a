"""Bring a labels or shapes layer onto the pixels of an image, by where it lies in the world."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from napari.layers import Shapes

from napari_clusterseg.arrays import AnyArray, Booleans, Floats
from napari_clusterseg.image import as_array
from napari_clusterseg.widgets.placement import Placement

_LARGEST_DRAWN = 2**26  # pixels; a larger region is drawn tile by tile
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)[:, None]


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
