"""From layers to an `Image`: what is taken at the click, and converted in the worker."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray, is_lazy
from napari_clusterseg.core.image import Image, as_array
from napari_clusterseg.finish.draft import Draft
from napari_clusterseg.widgets.parts.channels import channel_names, image_name
from napari_clusterseg.widgets.parts.layers import background_of, result_of
from napari_clusterseg.widgets.parts.origin import axes_of, meant_pixels
from napari_clusterseg.widgets.parts.placement import Outlines, Painted, Part, Placement, guide_of

_LOADED_BYTES = 2**28  # A lazy layer up to this size is read once rather than in every pass.


def is_stack_of_files(layer: Any) -> bool:
    """Whether napari has made this one layer of a folder, or of several files, a slice for each."""
    # Its own reader loads a single file at once, and names Zarr stores by their suffix.
    is_from_napari = layer.source.reader_plugin == "napari" and layer.ndim > 2
    return is_from_napari and is_lazy(layer.data) and ".zarr" not in layer.source.path.lower()


def _shown_labels(layer: Any) -> Callable[[AnyArray], AnyArray]:
    """A region is what its layer shows: neither a result's background nor hidden labels."""
    if getattr(layer, "show_selected_label", False):
        return partial(operator.eq, layer.selected_label)
    result = result_of(layer)
    background = background_of(layer)
    if result and not background and not layer.multiscale and layer.data.all():
        return partial(_within_surround, result.draft)
    return lambda values: ~np.isin(values, (0, *background))


def _within_surround(draft: Draft, values: AnyArray) -> AnyArray:
    """For a result that names no background, and so would leave nothing out."""
    surround = draft.background_labels()
    notices.warn(
        f"The region leaves out label {', '.join(map(str, surround))}, which surrounds the others. "
        'For one label only, tick "show selected" in its layer\'s controls.'
    )
    return ~np.isin(values, (0, *surround))


@dataclass(frozen=True, eq=False)
class LayerInput:
    """An input as it was at the click, so that its layers may be deleted or renamed mid-run."""

    name: str
    channels: tuple[AnyArray, ...]
    """One array for each chosen layer."""
    part: Part
    rgb: bool
    grid: Placement
    """Where the window's pixels lie."""
    guides: Mapping[str, Painted | Outlines] = field(default_factory=dict)
    views: tuple[AnyArray, ...] = ()
    is_files: bool = False
    """Whether each slice comes from a file of its own, which may have another shape."""
    in_region: Callable[[AnyArray], AnyArray] | None = None
    """Which values of the guide "mask" lie inside the region."""
    channel_names: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        layer: Any,
        *,
        channels: Sequence[Any] = (),
        axes: str | None = None,
        level: int = 0,
        window: Sequence[slice] | None = None,
        name: str | None = None,
        guides: Mapping[str, Any] | None = None,
        views: Sequence[Any] = (),
    ) -> Self:
        """Take a layer, with `guides`, extra `views` and the layers of more or all `channels`."""
        shape = shape_of(layer, level)
        axes = axes or axes_of(layer)
        layers = list(channels) if layer in channels else [layer, *channels]
        if len(layers) > 1 and ("C" in axes or any(each.rgb for each in layers)):
            raise ValueError(
                "Only layers of one channel each can be joined as channels. "
                "Untick the others, or split the stack first."
            )
        window = tuple(window or (slice(0, size) for size in shape))
        grid, region = Placement.of(layer, axes), (guides or {}).get("mask")
        if level:
            grid = grid.coarser(layer.downsample_factors[level][: layer.ndim].tolist())
        arrays = frozenset(id(each.data) for each in layers)
        return cls(
            name=name or image_name(layers),
            channels=tuple(_level_like(each, layer, level) for each in layers),
            part=Part(layer.unique_id, axes, shape_of(layer), shape, window, arrays),
            rgb=bool(layer.rgb),
            grid=grid.moved([taken.start for taken in window]),
            guides={k: guide_of(v, layer) for k, v in (guides or {}).items() if v is not None},
            views=tuple(_level_like(each, layer, level) for each in views),
            is_files=is_stack_of_files(layer),
            in_region=region and _shown_labels(region),
            channel_names=channel_names(layers, axes),
        )

    @property
    def axes(self) -> str:
        """Of the layer's dimensions, which leave out RGB."""
        return self.part.axes

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(taken.stop - taken.start for taken in self.part.window)

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.grid.calibration.spacing(self.axes)

    @property
    def placement(self) -> Placement:
        """Where results lie."""
        grid = self.grid
        if (axis := self.axes.find("C")) >= 0:
            grid = grid.without_channels(axis, self.shape[axis])
        return replace(grid, part=self.part)

    def pixels(self) -> AnyArray:
        """Joined layers lie along a first axis. This may read files, so call it in the worker."""
        parts = [self._read(data) for data in self.channels]
        return np.stack(parts) if len(parts) > 1 else parts[0]

    def arguments(self, per_slice: bool = False) -> dict[str, Any]:
        """The "image" and the options of `Image.from_array`. Like `pixels`, for the worker."""
        data, rgb = (meant := self._as_meant()) or (self.pixels(), self.rgb)
        sizes = dict(zip(self.axes, self.shape, strict=True))
        axes = "C" * (len(self.channels) > 1) + self.axes + "C" * rgb
        arguments = {
            "image": data,
            "axes": axes,
            "rgb": rgb,
            "channel_names": () if meant else self.channel_names,
            **self.grid.calibration.image_arguments(sizes, per_slice),
            **{name: self._guide(name, guide) for name, guide in self.guides.items()},
        }
        if self.views:
            arguments["extra_views"] = [self._as_view(self._read(view)) for view in self.views]
        return arguments

    def image(self, per_slice: bool = False) -> Image:
        arguments = self.arguments(per_slice)
        return Image.from_array(arguments.pop("image"), per_slice=per_slice, **arguments)

    def _as_meant(self) -> tuple[AnyArray, bool] | None:
        """Where napari has misread a file: the pixels that it means, and whether they are RGB."""
        meant = meant_pixels(self.grid.origin, self.channels[0]) if not self.channels[1:] else None
        if meant is None or self.grid.origin is None:
            return None
        pixels, rgb = meant
        sides = zip(self.axes, self.grid.origin.axes, self.part.whole, strict=True)
        shape = [1 if (own, stored) == ("C", "S") else size for own, stored, size in sides]
        if (rgb and "C" in self.axes) or pixels.size != math.prod(shape) * (3 if rgb else 1):
            return None
        return _loaded(pixels.reshape(shape + [3] * rgb)[self.part.window]), rgb

    def _read(self, data: AnyArray) -> AnyArray:
        array = as_array(data, "image")
        if self.is_files and is_lazy(array):
            return _loaded(_files_in(array, self.part.window))
        return _loaded(array[self.part.window])

    def _as_view(self, view: AnyArray) -> AnyArray:
        return np.moveaxis(view, self.axes.index("C"), -1) if "C" in self.axes else view

    def _guide(self, name: str, guide: Painted | Outlines) -> AnyArray:
        values = guide.on(self.grid, self.shape)
        if name == "mask" and self.in_region:
            painted, values = values, self.in_region(values)
            if not is_lazy(values) and values.all() and painted.min() != painted.max():
                notices.warn(
                    "The region's labels cover every pixel, so none is left out. To use one of "
                    'them, tick "show selected" in its layer\'s controls.'
                )
        own_axes = self.axes[-values.ndim :]
        return _loaded(values.max(axis=own_axes.index("C")) if "C" in own_axes else values)


def _files_in(stack: AnyArray, window: tuple[slice, ...]) -> AnyArray:
    """napari takes every file to have the first one's shape and type, which dask never checks."""
    files, within = stack[window[0]], (slice(None), *window[1:])
    if len(files) == 1 and (file := files.compute()).ndim == stack.ndim:
        is_whole = all(
            at == slice(0, n) for at, n in zip(window[1:], stack.shape[1:], strict=False)
        )
        return file if is_whole else file[within]

    def checked(file: np.ndarray) -> np.ndarray:
        if (file.shape[1:], file.dtype) != (stack.shape[1:], stack.dtype):
            raise ValueError(
                f"This layer's files differ: one is {file.dtype} of shape {file.shape[1:]}, and "
                f"the first {stack.dtype} of shape {stack.shape[1:]}. "
                'Use "Process a folder", or segment the current slice.'
            )
        return file

    return files.map_blocks(checked, meta=files._meta)[within]


def _loaded(array: AnyArray) -> AnyArray:
    is_small = math.prod(array.shape) * array.dtype.itemsize <= _LOADED_BYTES
    return array.compute() if is_lazy(array) and is_small else array


def shape_of(layer: Any, level: int = 0) -> tuple[int, ...]:
    return tuple(layer.level_shapes[level][: layer.ndim].tolist())


def _level_like(layer: Any, first: Any, level: int) -> AnyArray:
    """The level of `layer` that has the shape of this level of `first`."""
    shape = shape_of(first, level)
    for own_level in range(len(layer.level_shapes)):
        if shape_of(layer, own_level) == shape:
            return layer.data[own_level] if layer.multiscale else layer.data
    raise ValueError(
        f'"{layer.name}" has shape {shape_of(layer, 0)}, but "{first.name}" has {shape}. '
        "Layers that are used together must have the same shape."
    )
