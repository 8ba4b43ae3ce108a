"""Hints, and reruns that follow each stroke and each change of a setting."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
from magicgui.widgets import CheckBox

from napari_clusterseg.core import cache
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.channels import image_name
from napari_clusterseg.widgets.parts.controls import CountSlider
from napari_clusterseg.widgets.parts.dock import Dock, button
from napari_clusterseg.widgets.parts.inputs import Inputs
from napari_clusterseg.widgets.parts.pickers import LayerPicker, PaintWatcher
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.worker import Runner

_HINTS = "hints"


class Live:
    """Calls `rerun` once for a burst of changes, if the user has asked for that."""

    def __init__(
        self, dock: Dock, runner: Runner, inputs: Inputs, count: Any, rerun: Callable[[], Any]
    ) -> None:
        self._viewer, self._runner, self._inputs, self._count = dock.viewer, runner, inputs, count
        self._strokes: Hashable = None
        self.hints = LayerPicker(
            dock,
            lambda layer: layers.is_labels(layer) and layers.role_of(layer) in ("", _HINTS),
            optional=True,
            label="Hints",
            tooltip="Paint a few strokes for each class. The result takes their numbers.",
        )
        self.enabled = CheckBox(
            text="Live: run after each stroke or change",
            tooltip="A run that has been overtaken is dropped.",
        )
        self.slider = CountSlider("Drag to try other counts at once.", has_auto=True)
        self.widgets = (
            self.slider,
            self.hints,
            self.enabled,
            button("Paint hints", runner.guarded(self.start_painting), "Add a layer to paint on."),
        )
        self._timer = dock.timer(runner.guarded(rerun))
        check = dock.timer(self._follow_strokes)
        self._watcher = PaintWatcher(dock, lambda _: self.enabled.value and check.start(0))
        self.hints.changed.connect(self._follow_hints)
        self.enabled.changed.connect(self.follow_change)
        self.slider.changed.connect(self._follow_slider)
        count.changed.connect(self.slider.show_count)
        self.slider.show_count(count.value)
        inputs.image.changed.connect(self._leave_other_hints)

    def follow_change(self) -> None:
        if self.enabled.value:
            self._strokes = self._digest()
            self._timer.start(0)

    def start_painting(self) -> None:
        image = self._inputs.image.required()
        if self.hints.value is None:
            self.hints.value = self._add_hints(image)
        self._viewer.layers.selection.active = self.hints.value
        layers.bring_into_sight(self._viewer.layers, self.hints.value)
        self.hints.value.mode = "paint"
        self._strokes = self._digest()
        with self.enabled.changed.blocked():
            self.enabled.value = True
        self._runner.say("Paint a stroke on each class, each with another label number.")

    def _add_hints(self, image: Any) -> Any:
        inputs = self._inputs
        source = LayerInput.of(image, axes=inputs.axes.value, level=inputs.level.value or 0)
        shape = [n for axis, n in zip(source.axes, source.shape, strict=True) if axis != "C"]
        if not layers.can_be_painted(shape):
            raise ValueError(f"A layer of shape {shape} cannot be painted. Choose a coarser level.")
        blank, name = np.zeros(shape, np.uint16), f"{image_name(inputs.image.layers)} hints"
        return layers.add_layer(
            self._viewer, "labels", blank, name, source.placement, _HINTS, opacity=1
        )

    def keep_hints_in_hand(self, was_painting: bool) -> None:
        """A new layer covers the strokes and takes the selection, and with it the brush."""
        shown, hints = self._viewer.layers, self.hints.value
        if hints is not None and was_painting and shown.selection.active is not hints:
            shown.move(shown.index(hints), len(shown))
            shown.selection.active = hints

    def _digest(self) -> Hashable:
        strokes = self.hints.value and self.hints.value.data
        return cache.digest(strokes) if isinstance(strokes, np.ndarray) else object()

    def _follow_strokes(self) -> None:
        """napari also redraws the strokes whenever another layer comes or goes."""
        if (strokes := self._digest()) != self._strokes:
            self._strokes = strokes
            self._timer.start(0)

    def _follow_hints(self) -> None:
        self._watcher.watch([self.hints.value] if self.hints.value is not None else [])

    def _leave_other_hints(self) -> None:
        """Strokes belong to the image that they were painted on."""
        image, hints = self._inputs.image.value, self.hints.value
        self.enabled.value = False
        if hints is not None and not layers.comes_from(hints, image and image.unique_id):
            self.hints.value = None

    def _follow_slider(self, count: int | str) -> None:
        self._count.value = count
        self._timer.start(0)
