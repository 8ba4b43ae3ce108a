"""Objects on the canvas: which one was clicked, showing those that are meant, and going to one."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from napari.layers import Labels
from numpy.typing import ArrayLike

from napari_clusterseg.core.arrays import AnyArray, Integers
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.colours import one_colour
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.placement import Placement, finest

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


def frame_at(layer: Any, position: ArrayLike) -> int:
    """The frame of a result's layer at a point of the world."""
    frames = frame_numbers(layer)
    at = np.clip(np.rint(layer.world_to_data(position)), 0, np.subtract(frames.shape, 1))
    return int(frames[*at.astype(int)])


@dataclass(frozen=True, eq=False)
class _Mask:
    """1 on the labels that `meant` lists for each frame. Only the slice in view is computed."""

    layer: Any
    level: int
    frames: Integers
    meant: Mapping[int, Integers]
    dtype = np.dtype(np.uint8)

    @property
    def labels(self) -> AnyArray:
        return self.layer.data[self.level] if self.layer.multiscale else self.layer.data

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
        if self.frames.size == 1:
            return np.isin(labels, self.meant.get(0, ())).astype(self.dtype)
        frames = np.broadcast_to(self.frames, self.shape)[key]
        mask = np.zeros(labels.shape, bool)
        for frame in range(frames.min(), frames.max() + 1):
            mask |= (frames == frame) & np.isin(labels, self.meant.get(frame, ()))
        return mask.astype(self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


class Highlight:
    """A layer that shows some of another layer's labels.

    With none to show it is only hidden, since napari is slow to add and to remove a layer.
    """

    def __init__(self, dock: Dock, name: str, colour: str) -> None:
        self._layers, self._name, self._colour = dock.viewer.layers, name, colour
        self._shown: Any = None
        self._layer: Any = None
        self._by_frame = False
        self._meant: dict[int, Integers] = {}
        self._timer = dock.timer(self._draw)
        dock.closed.connect(self._remove)

    def show(self, layer: Any, labels: ArrayLike = (), frames: ArrayLike | None = None) -> None:
        """Without `frames`, each label is meant in all of them."""
        self._layer, self._by_frame = layer, frames is not None
        frames, labels = np.broadcast_arrays(0 if frames is None else frames, labels)
        self._meant.clear()
        self._meant |= {frame: labels[frames == frame] for frame in np.unique(frames).tolist()}
        self._timer.start(0)  # Not at once: a layer may be in the middle of leaving.

    def _draw(self) -> None:
        layer, listed = self._layer, self._layers
        is_on_it = self._shown in listed and layer in listed
        if not (is_on_it and self._shown.metadata["of"] == _place_of(layer)):
            self._remove()
            if self._meant and layer in listed:
                self._shown = self._new_layer(layer)
                layers.insert_above(listed, layer, self._shown)
                self._shown.editable = False
                self._timer.start(0)  # It is filled in a turn of its own.
        elif self._shown.visible != bool(self._meant):
            self._shown.visible = bool(self._meant)
            if listed.index(self._shown) < listed.index(layer):
                listed.move(listed.index(self._shown), listed.index(layer) + 1)
        else:
            self._shown.refresh()  # New data would make napari draw every layer anew.

    def _new_layer(self, layer: Any) -> Any:
        """Outlined objects are filled in, and filled ones outlined."""
        frames = frame_numbers(layer) if self._by_frame else np.zeros((), int)
        levels = range(len(layer.level_shapes))
        masks = [_Mask(layer, level, frames, self._meant) for level in levels]
        placement = layers.placement_of(layer)
        shown = Labels(
            masks if layer.multiscale else masks[0],
            name=self._name,
            metadata={"role": layers.CHOICE, "placement": placement, "of": _place_of(layer)},
            colormap=one_colour(self._colour),
            visible=False,
            opacity=0.6 if layer.contour else 1,
            **placement.layer_options(),
        )
        if not layer.contour:
            shown.contour = layers.outline_width(layer) + 1
        return shown

    def _remove(self) -> None:
        shown, self._shown = self._shown, None
        if shown in self._layers:
            self._layers.remove(shown)


def _place_of(layer: Any) -> tuple[Any, ...]:
    to_world = Placement.of(layer).to_world.tobytes()
    return layer.unique_id, to_world, layer.units, finest(layer).shape, bool(layer.contour)


def ends_as_click(event: Any) -> Generator[None, None, bool]:
    """For `yield from` in a mouse callback: whether the mouse stays put until release."""
    pressed = np.array(event.pos)
    yield
    while event.type == "mouse_move":
        if np.abs(event.pos - pressed).max() > _SLIP:
            return False
        yield
    return True


def on_click(
    dock: Dock, layer_of: Callable[[], Any], callback: Callable[[int, int, bool], Any]
) -> None:
    """Call back with the label and frame under a click, and whether it adds to the choice.

    It needs no tool. A drag, a tool that paints and a dock that is out of sight get no call.
    """
    viewer = dock.viewer

    def follow(_: Any, event: Any) -> Any:
        mode = getattr(viewer.layers.selection.active, "mode", "pan_zoom")
        if not (event.button == 1 and mode in _LOOKING and (yield from ends_as_click(event))):
            return
        layer = layer_of()
        if not (dock.is_in_front and layer is not None and layer.visible):
            return
        view = {"view_direction": event.view_direction, "dims_displayed": event.dims_displayed}
        value = layer.get_value(event.position, world=True, **view)
        label = int((value[1] if isinstance(value, tuple) else value) or 0)
        frames = frame_numbers(layer)
        if viewer.dims.ndisplay == 3 and any(
            frames.shape[a] > 1 for a in axes_in_view(viewer, layer)
        ):
            return  # The click goes through many frames.
        is_adding = any(key in event.modifiers for key in _ADDING_KEYS)
        callback(label, frame_at(layer, event.position), is_adding)

    viewer.mouse_drag_callbacks.append(follow)
    dock.closed.connect(lambda: viewer.mouse_drag_callbacks.remove(follow))


def axes_in_view(viewer: Any, layer: Any) -> list[int]:
    """The layer's axes that are in view, counted from the last."""
    axes = (axis - viewer.dims.ndim for axis in viewer.dims.displayed)
    return [axis for axis in axes if axis >= -layer.ndim]


def go_to(viewer: Any, layer: Any, place: ArrayLike, across: float) -> None:
    """Centre this pixel of a layer, and zoom in until a thing `across` pixels wide can be seen."""
    world, camera = np.asarray(layer.data_to_world(place)), viewer.scene.camera
    point = np.array(viewer.dims.point)
    point[-len(world) :] = world
    for axis in viewer.dims.not_displayed:  # Any change of the point makes napari slice anew.
        viewer.dims.set_point(axis, point[axis])
    camera.center = tuple(point[list(viewer.dims.displayed)])
    camera.zoom = max(camera.zoom, _LEAST_ON_SCREEN / (across * layer.extent.step[-1]))
