"""Objects on the canvas: which one was clicked, showing those that are meant, and going to one."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from napari_clusterseg.core.arrays import AnyArray, Integers
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.placement import finest

_ADDING_KEYS = ("Control", "Meta", "Shift")
_LOOKING = ("pan_zoom", "pick")  # the modes of a layer in which a click changes nothing
_SLIP = 4  # screen pixels that a click may move
_LEAST_ON_SCREEN = 30  # pixels across an object, after going to it


def frame_numbers(layer: Any) -> Integers:
    """The frame of each pixel of a result's layer, as an array that broadcasts to its shape."""
    image, axes = layer.metadata["result"].image, layers.placement_of(layer).axes
    shape = finest(layer).shape
    numbers = np.zeros([1] * len(shape), int)
    for axis in "TZ" if image.frame_shape[0] == 1 else "T":  # Slices may be frames too.
        if (at := axes.find(axis)) >= 0:
            numbers = numbers * shape[at] + np.indices(shape, sparse=True)[at]
    return numbers


@dataclass(frozen=True, eq=False)
class _Mask:
    """1 on the labels that `meant` lists for each frame. Only the slice in view is computed."""

    labels: AnyArray
    frames: Integers
    meant: Mapping[int, Collection[int]]
    dtype = np.dtype(np.uint8)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.labels.shape

    @property
    def ndim(self) -> int:
        return self.labels.ndim

    @property
    def size(self) -> int:
        return self.labels.size

    def __getitem__(self, key: Any) -> np.ndarray:
        labels = np.asarray(self.labels[key])
        frames = np.broadcast_to(self.frames, self.shape)[key]
        mask = np.zeros(labels.shape, bool)
        for frame in range(frames.min(), frames.max() + 1):
            mask |= (frames == frame) & np.isin(labels, list(self.meant.get(frame, ())))
        return mask.astype(self.dtype)


class Highlight:
    """A layer that shows some of another layer's labels, for as long as there are any."""

    def __init__(self, dock: Dock, name: str, colour: str) -> None:
        self._layers, self._name, self._colour = dock.viewer.layers, name, colour
        self._shown: Any = None
        self._wanted: tuple[Any, Mapping[int, Collection[int]], bool] = None, {}, False
        self._timer = dock.timer(self._draw)
        dock.closed.connect(self._remove)

    def show(self, layer: Any, labels: ArrayLike = (), frames: ArrayLike | None = None) -> None:
        """Without `frames`, each label is meant in all of them."""
        meant: dict[int, list[int]] = {}
        pairs = np.transpose(np.broadcast_arrays(0 if frames is None else frames, labels))
        for frame, label in pairs.tolist():
            meant.setdefault(frame, []).append(label)
        self._wanted = layer, meant, frames is not None
        self._timer.start(0)  # Not at once: a layer may be in the middle of leaving.

    def _draw(self) -> None:
        (layer, meant, by_frame), self._wanted = self._wanted, (None, {}, False)
        is_wanted = bool(meant) and layer in self._layers
        if self._shown is not None and not (is_wanted and self._is_on(layer)):
            self._remove()
        if not is_wanted:
            return
        frames = frame_numbers(layer) if by_frame else np.zeros((), int)
        levels = layer.data if layer.multiscale else [layer.data]
        masks = [_Mask(level, frames, meant) for level in levels]
        data = masks if layer.multiscale else masks[0]
        if self._shown is None:
            self._shown = self._new_layer(layer, data)
            layers.insert_above(self._layers, layer, self._shown)
        else:
            self._shown.data = data
        for name, value in layers.placement_of(layer).layer_options().items():
            setattr(self._shown, name, value)
        self._shown.editable = False

    def _is_on(self, layer: Any) -> bool:
        return self._shown in self._layers and self._shown.metadata["of"] == layer.unique_id

    def _new_layer(self, layer: Any, data: Any) -> Any:
        """Outlined objects are filled in, and filled ones outlined."""
        options: dict[str, Any] = {
            "metadata": {"of": layer.unique_id},
            "opacity": 0.4 if layer.contour else 1,
            "colormap": {None: self._colour, 0: "transparent"},
        }
        placement = layers.placement_of(layer)
        shown = layers.make_layer("labels", data, self._name, placement, layers.CHOICE, **options)
        shown.contour = 0 if layer.contour else layers.outline_width(layer) + 1
        return shown

    def _remove(self) -> None:
        shown, self._shown = self._shown, None
        if shown in self._layers:
            self._layers.remove(shown)


def on_click(
    dock: Dock, layer_of: Callable[[], Any], callback: Callable[[int, int, bool], Any]
) -> None:
    """Call back with the label and frame under a click, and whether it adds to the choice.

    It needs no tool. A drag, a tool that paints and a dock that is out of sight get no call.
    """
    viewer = dock.viewer

    def follow(_: Any, event: Any) -> Any:
        pressed, active = np.array(event.pos), viewer.layers.selection.active
        is_looking = event.button == 1 and getattr(active, "mode", "pan_zoom") in _LOOKING
        yield
        while event.type == "mouse_move":
            is_looking &= np.abs(event.pos - pressed).max() <= _SLIP
            yield
        layer = layer_of()
        if not (is_looking and dock.is_in_front and layer is not None and layer.visible):
            return
        view = {"view_direction": event.view_direction, "dims_displayed": event.dims_displayed}
        value = layer.get_value(event.position, world=True, **view)
        label = int((value[1] if isinstance(value, tuple) else value) or 0)
        frames = frame_numbers(layer)
        at = np.clip(np.rint(layer.world_to_data(event.position)), 0, np.subtract(frames.shape, 1))
        is_adding = any(key in event.modifiers for key in _ADDING_KEYS)
        callback(label, int(frames[*at.astype(int)]), is_adding)

    viewer.mouse_drag_callbacks.append(follow)
    dock.closed.connect(lambda: viewer.mouse_drag_callbacks.remove(follow))


def go_to(viewer: Any, layer: Any, place: ArrayLike, across: float) -> None:
    """Centre this pixel of a layer, and zoom in until a thing `across` pixels wide can be seen."""
    world, camera = np.asarray(layer.data_to_world(place)), viewer.scene.camera
    point = np.array(viewer.dims.point)
    point[-len(world) :] = world
    viewer.dims.point = tuple(point)
    camera.center = tuple(point[list(viewer.dims.displayed)])
    camera.zoom = max(camera.zoom, _LEAST_ON_SCREEN / (across * layer.extent.step[-1]))
