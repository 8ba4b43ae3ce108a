"""The controls that say what to segment: image, channel, axes, slices, level and region."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from napari.layers import Shapes

from napari_clusterseg.core.channels import Channel, as_choice, distinct_names
from napari_clusterseg.widgets.parts.channel_pickers import ChannelPicker, ImagePicker
from napari_clusterseg.widgets.parts.channels import channel_names, image_name, is_incomplete
from napari_clusterseg.widgets.parts.controls import drop_down, offer
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.layers import (
    comes_from,
    is_input,
    is_labels,
    is_picture,
    is_result,
)
from napari_clusterseg.widgets.parts.origin import axes_of
from napari_clusterseg.widgets.parts.pickers import LayerChecklist, LayerPicker
from napari_clusterseg.widgets.parts.source import LayerInput, is_stack_of_files, shape_of

_AXIS_WORDS = {"T": "time", "Z": "depth", "C": "channels"}


def _axes_choices(layer: Any) -> list[tuple[str, str]]:
    orders = itertools.permutations("ZT" if layer.rgb else "ZTC", layer.ndim - 2)
    names = ["".join(order) + "YX" for order in orders]
    names += [axes[1:] + "C" for axes in names if axes.startswith("C")]
    words = (", ".join(_AXIS_WORDS[a] for a in axes if a in _AXIS_WORDS) for axes in names)
    return [(f"{axes} ({meaning})", axes) for axes, meaning in zip(names, words, strict=True)]


def _scope_choices(axes: str) -> list[tuple[str, str]]:
    if "Z" not in axes:
        return [("all frames", "all"), ("current frame", "slice")]
    volumes = [("all frames, as volumes", "all"), ("current frame, as a volume", "frame")]
    return [
        *(volumes if "T" in axes else [("as a volume", "all")]),
        ("slice by slice", "slices"),
        ("current slice", "slice"),
    ]


def is_aligned(layer: Any, image: Any) -> bool:
    """Whether this is another image of the same shape."""
    if image is None or layer is image or not is_input(layer):
        return False
    return shape_of(layer) == shape_of(image)


def channel_checklist(dock: Dock, image: ImagePicker) -> LayerChecklist:
    def can_join(layer: Any) -> bool:
        is_other = is_aligned(layer, image.value) and layer not in image.layers
        return is_other and not (layer.rgb or image.value.rgb)

    channels = LayerChecklist(
        dock,
        can_join,
        label="More channels",
        tooltip="Other layers of the same shape, to use as further channels of the image.",
    )
    # Those of the last image would else be measured, unseen, as this one's.
    image.changed.connect(lambda: channels.set_value(()))
    image.changed.connect(channels.refresh)
    return channels


class Inputs:
    """`main` belongs in view, where a row shows only if the image needs it; `more` can fold."""

    def __init__(self, dock: Dock) -> None:
        self._viewer = dock.viewer
        self.image = ImagePicker(
            dock, prefer=is_picture, label="Image", tooltip="The image to segment."
        )
        self._pickers: list[ChannelPicker] = []
        self.axes = drop_down((), label="Axes", tooltip="What the layer's dimensions stand for.")
        self.scope = drop_down(
            (),
            label="Segment",
            tooltip="In a whole stack, a class keeps its number in every slice and frame.",
        )
        self.level = drop_down((), label="Level", tooltip="Which level of the pyramid to segment.")
        self.channels = channel_checklist(dock, self.image)
        self.region = LayerPicker(
            dock,
            lambda layer: is_labels(layer) or isinstance(layer, Shapes),
            optional=True,
            label="Region",
            tooltip="Segment only where this layer is painted, or inside its shapes in all slices.",
        )
        self.channel = self.channel_picker(
            label="Channel", tooltip="The channel to segment. All of them are measured."
        )
        self.main = self.image, self.channel, self.axes, self.scope, self.level
        self.more = self.channels, self.region
        self.image.changed.connect(self.follow_image)
        self.image.changed.connect(self._leave_other_region)
        self.image.regrouped.connect(self._offer_channels)
        self.image.channel_given.connect(self.channel.set_value)
        self.channels.changed.connect(self._offer_channels)
        self.axes.changed.connect(self._follow_axes)

    def channel_picker(self, none_text: str = "all", **options: Any) -> ChannelPicker:
        """A control that offers the channels of whichever image is chosen."""
        self._pickers.append(ChannelPicker(none_text, **options))
        return self._pickers[-1]

    @property
    def chosen_channel(self) -> Channel:
        """For a method. "All" are listed if the file has more, so that a recipe takes no others."""
        if self.channel.value == ():
            raise ValueError("No channel is ticked. Tick one or more under Channel.")
        if self.channel.value is None and self.layers and is_incomplete(self.layers):
            return tuple(map(as_choice, self.channel.names))
        return self.channel.value

    @property
    def layers(self) -> tuple[Any, ...]:
        """Those of all the channels, with the further ones that are ticked."""
        return (*self.image.layers, *self.channels.value) if self.image.layers else ()

    @property
    def per_slice(self) -> bool:
        return self.scope.value == "slices"

    @per_slice.setter
    def per_slice(self, wanted: bool) -> None:
        if wanted != self.per_slice and "slices" in self.scope.choices:
            self.scope.value = "slices" if wanted or self._is_files else "all"

    @property
    def _is_files(self) -> bool:
        """Whether each slice is a file. Where each file is a volume, those stay volumes."""
        layer = self.image.value
        return layer is not None and layer.ndim == 3 and is_stack_of_files(layer)

    def source(
        self, *, in_view: bool = False, views: Sequence[Any] = (), **guides: Any
    ) -> LayerInput:
        """What is chosen; with `in_view`, only the part that the canvas shows."""
        layer = self.image.required()
        if self._described != (layer.ndim, len(layer.level_shapes)):  # Its data was replaced.
            self.follow_image()
        axes = self.axes.value or axes_of(layer)
        level = layer.data_level if in_view else self.level.value or 0
        scope = "slice" if in_view else self.scope.value
        window = self._in_view(layer, level) if in_view else _whole(layer, level)
        details = [f"level {level}"] if level else []
        for axis, index in self._held_axes(layer, axes, level, scope).items():
            window[axis] = slice(index, index + 1)
            details.append(f"{axes[axis].lower()}={index}")
        name = image_name(self.image.layers) + (f" +{n}" if (n := len(self.channels.value)) else "")
        if (channel := self.channel.value) is not None:
            chosen = channel if isinstance(channel, tuple) else (channel,)
            name += " " + "+".join(c if isinstance(c, str) else f"channel {c}" for c in chosen)
        return LayerInput.of(
            layer,
            channels=self.layers,
            axes=axes,
            level=level,
            window=window,
            name=f"{name} ({', '.join(details)})" if details and not in_view else name,
            guides={"mask": self.region.value, **guides},
            views=views,
        )

    def follow_image(self) -> None:
        """Offer what suits the chosen image. Call it once the controls are in a dock."""
        layer = self.image.value
        self._described = layer and (layer.ndim, len(layer.level_shapes))
        axes = _axes_choices(layer) if layer is not None and layer.ndim > 2 else []
        offer(self.axes, axes, axes_of(layer) if axes else None)
        n_levels = len(layer.level_shapes) if layer is not None and layer.multiscale else 0
        sizes = (" x ".join(map(str, shape_of(layer, level))) for level in range(n_levels))
        offer(self.level, [(f"{level}: {size}", level) for level, size in enumerate(sizes)], 0)
        self.channels.refresh()
        self._follow_axes()
        # A folder's files may be unrelated, and slice by slice is also nearly right for a volume.
        if self._is_files and self.scope.value == "all" and "slices" in self.scope.choices:
            self.scope.value = "slices"

    def _leave_other_region(self) -> None:
        """A drawn region may suit any image, but a result shows what lies in its own."""
        region, image = self.region.value, self.image.value
        if region and is_result(region) and not comes_from(region, image and image.unique_id):
            self.region.value = None

    def _follow_axes(self) -> None:
        axes = self.axes.value or ""
        offer(self.scope, _scope_choices(axes) if set(axes) & set("TZ") else [], self.scope.value)
        self._offer_channels()

    def _offer_channels(self) -> None:
        names: tuple[str, ...] = ()
        if layers := self.layers:
            layer, axes = layers[0], self.axes.value or "YX"
            count = shape_of(layer)[axes.index("C")] if "C" in axes else len(layers)
            names = distinct_names(channel_names(layers, axes), count, layer.rgb)
        for picker in self._pickers:
            picker.offer(names)

    def _held_axes(self, layer: Any, axes: str, level: int, scope: str | None) -> dict[int, int]:
        """The index at each axis that stays where its slider is."""
        dims = self._viewer.dims
        with_slider = {axis - dims.ndim + layer.ndim for axis in dims.not_displayed}
        letters = {"slice": "TZYX", "frame": "T"}.get(scope or "", "")
        point = np.rint(layer.world_to_data(dims.point))
        point //= layer.downsample_factors[level][: layer.ndim]
        indices = np.clip(point, 0, np.subtract(shape_of(layer, level), 1)).astype(int).tolist()
        return {at: indices[at] for at, a in enumerate(axes) if a in letters and at in with_slider}

    def _in_view(self, layer: Any, level: int) -> list[slice]:
        window, dims = _whole(layer, level), self._viewer.dims
        if dims.ndisplay == 2:
            for axis in (each - dims.ndim + layer.ndim for each in dims.displayed):
                first, last = layer.corner_pixels[:, axis].tolist()
                if axis >= 0 and last > first:
                    window[axis] = slice(first, min(last + 1, window[axis].stop))
        return window


def _whole(layer: Any, level: int) -> list[slice]:
    return [slice(0, size) for size in shape_of(layer, level)]
