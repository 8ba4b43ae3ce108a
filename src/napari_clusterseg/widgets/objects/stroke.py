"""One stroke of the mouse over a layer, as a line of points."""

from collections.abc import Callable
from typing import Any

import numpy as np

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.colours import one_colour
from napari_clusterseg.widgets.parts.dock import Dock, button
from napari_clusterseg.widgets.parts.highlight import axes_in_view
from napari_clusterseg.widgets.parts.placement import finest
from napari_clusterseg.widgets.parts.worker import Runner

_PEN = 3  # screen pixels


class CutButton:
    """While it is down, the brush draws on a layer of its own. The stroke's end lifts it."""

    def __init__(
        self,
        dock: Dock,
        runner: Runner,
        layer_of: Callable[[], Any],
        on_stroke: Callable[[Floats], Any],
    ) -> None:
        self._viewer, self._runner = dock.viewer, runner
        self._layer_of, self._on_stroke = layer_of, on_stroke
        self._layer: Any = None
        self._paper: Any = None
        self._points: list[Any] = []
        self.button = button(
            "Cut", runner.guarded(self._toggle), "Then draw a line across objects that are joined."
        )
        self.button.setCheckable(True)
        # Not at once: napari is still handling the mouse, or the change of its selection.
        self._timer = dock.timer(runner.guarded(self._end))
        dock.listen(self._viewer.layers.selection.events.active, self._follow_active)
        dock.closed.connect(self._put_down)

    def _toggle(self) -> None:
        self.button.setChecked(False)
        if self._paper is not None:
            self._put_down()
            return
        layer, dims = self._layer_of(), self._viewer.dims
        placement = layers.placement_of(layer)
        shown = {placement.axes[axis] for axis in axes_in_view(self._viewer, layer)}
        if dims.ndisplay != 2 or shown != {"Y", "X"}:
            raise ValueError("A cut is drawn on a slice. Switch to the usual 2-D view first.")
        if layer.multiscale:
            raise ValueError("These labels are too large to draw on. Work on a part of the image.")
        looks: dict[str, Any] = {"colormap": one_colour("white"), "opacity": 1}
        blank = np.zeros(finest(layer).shape, np.uint8)
        paper = layers.add_layer(
            self._viewer, "labels", blank, "cut", placement, layers.CHOICE, **looks
        )
        paper.brush_size = max(1, round(_PEN / self._viewer.scene.camera.zoom / layer.scale[-1]))
        paper.mode = "paint"
        paper.mouse_drag_callbacks.append(self._follow_mouse)
        self._layer, self._paper, self._points = layer, paper, []
        self.button.setChecked(True)
        self._runner.say("Drag a line right across the objects to cut.")

    def _follow_mouse(self, paper: Any, event: Any) -> Any:
        points = [paper.world_to_data(event.position)]
        yield
        while event.type == "mouse_move":
            points.append(paper.world_to_data(event.position))
            yield
        self._points = [*points, paper.world_to_data(event.position)]
        self._timer.start(0)

    def _follow_active(self) -> None:
        if self._paper is not None:
            self._timer.start(0)

    def _end(self) -> None:
        layer, points = self._layer, np.array(self._points)
        self._put_down()
        self._runner.say("")
        if len(points) and layer is self._layer_of():
            channels = layers.placement_of(layer).channels
            self._on_stroke(points if channels is None else np.delete(points, channels[0], axis=1))

    def _put_down(self) -> None:
        shown, paper, layer = self._viewer.layers, self._paper, self._layer
        self._layer, self._paper, self._points = None, None, []
        self.button.setChecked(False)
        if paper in shown:
            if shown.selection.active is paper and layer in shown:
                shown.selection.active = layer
            shown.remove(paper)
