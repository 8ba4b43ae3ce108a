"""What the docks that edit labels share: which layer they work on, and steps with undo."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
from psygnal import Signal

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.draft import Edit
from napari_clusterseg.widgets.parts import layers, outputs
from napari_clusterseg.widgets.parts.dock import Dock, button
from napari_clusterseg.widgets.parts.pickers import LayerPicker, LayerTest
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.history import History
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result

_ENDS = 40  # characters that are shown of each end of a long step


class ShownLabels(LayerPicker):
    """Moves to labels that are added, shown or selected, and leaves those that are hidden."""

    moved = Signal()
    """It has followed the layers, rather than a choice in its list."""

    def __init__(
        self, dock: Dock, accept: LayerTest, *, keeps_image: bool = False, **options: Any
    ) -> None:
        """With `keeps_image`, hiding labels to see their image is no move to another's."""
        self._keeps_image = keeps_image
        super().__init__(dock, accept, optional=True, prefer=self._is_work, **options)
        self._watched: list[Any] = []
        dock.follow_layers(self._watch)
        dock.listen(self._layers.selection.events.active, lambda event: self._move_to(event.value))
        self._watch(is_new=False)

    def _is_work(self, layer: Any) -> bool:
        """A layer that the user paints beside a result is more likely its hints or its region."""
        is_own = layers.role_of(layer) in ("", layers.RESULT) and not layers.is_truth(layer)
        is_made = layers.is_result(layer) or layer.source.path or "recipe" in layer.metadata
        is_free = self._layer not in self._layers or not layers.is_result(self._layer)
        return is_own and layer.visible and bool(is_made or is_free)

    def _watch(self, is_new: bool = True) -> None:
        known, self._watched = self._watched, list(filter(self._accept, self._layers))
        for layer in set(known) ^ set(self._watched):
            change = self._dock.ignore if layer in known else self._dock.listen
            change(layer.events.visible, self._follow_visible)
        for layer in self._watched:
            if is_new and layer not in known:
                self._move_to(layer)

    def _move_to(self, layer: Any) -> None:
        if layer in self._watched and self._is_work(layer):
            self.value = layer
            self.moved.emit()

    def _follow_visible(self, event: Any) -> None:
        if event.source.visible:
            self._move_to(event.source)
        elif event.source is self.value:
            part = layers.placement_of(self.value).part if self._keeps_image else None
            near = [e for e in self._watched if not part or layers.comes_from(e, part.layer)]
            self._move_to(next(filter(self._is_work, reversed(near)), None))


class Steps:
    """Each step goes into the layer's recipe, can be undone, and keeps what was painted."""

    taken = Signal()

    def __init__(
        self, dock: Dock, layer: LayerPicker, runner: Runner, *, measures: bool = False
    ) -> None:
        self._measures = measures
        """Whether measuring is part of each step, and so of its progress bar."""
        self._viewer, self._layer, self._runner = dock.viewer, layer, runner
        self.undo_button = button("Undo", runner.guarded(self.undo))

    @property
    def is_ready(self) -> bool:
        """False while a step runs: a second one would overtake it, and it would be lost."""
        layer = self._layer.value
        return layer is not None and layers.is_result(layer) and not self._runner.is_running

    def refresh(self) -> None:
        step = layers.history_of(self._layer.value).step if self.is_ready else ""
        self.undo_button.setEnabled(bool(step))
        self.undo_button.setToolTip(step and f"Take back: {_brief(step)}. What you painted stays.")

    def in_sight(self) -> Any:
        """The layer to work on. No step changes what the user cannot see."""
        layer = self._layer.required()
        layers.bring_into_sight(self._viewer.layers, layer)
        return layer

    def edit(self, *edits: Edit, message: str = "") -> None:
        self.advance(partial(edited, edits), message)

    def undo(self) -> None:
        step = layers.history_of(self._layer.required()).step
        self.advance(lambda history, _: history.undone(), f"Taken back: {_brief(step)}.")

    def advance(self, step: Callable[[History, Progress], History], message: str = "") -> None:
        layer = self.in_sight()
        history, shown = layers.calibrated_history(layer), layers.snapshot(layer)
        history = replace(history, notes=layer.features.copy() if layer.features.size else None)
        show = partial(self._show, layer, layer.metadata["result"], shown, message)

        def work(progress: Progress) -> History:
            after = step(history.seeing(shown), progress)
            if self._measures:
                after.current.measure(progress)
            return after

        self._runner.start(work, show, keep_message=True)  # Or the buttons would jump.

    def _show(
        self, layer: Any, start: Result, snapshot: Integers, message: str, history: History
    ) -> None:
        if layer.metadata["result"] is not start:
            raise ValueError(f'"{layer.name}" got a new result meanwhile, so the step is dropped.')
        layers.set_history(layer, history.with_strokes(snapshot, layers.shown_labels(layer)))
        if history.result.model is not start.model:
            outputs.drop_stale_extras(self._viewer, layer)
            layer.features = pd.DataFrame() if history.notes is None else history.notes
        self._runner.say(message or f"Done: {_brief(history.step)}.")
        self.taken.emit()


def _brief(step: object) -> str:
    """A deletion may list thousands of labels."""
    text = str(step)
    return text if len(text) <= 2 * _ENDS else f"{text[:_ENDS]}…{text[-_ENDS:]}"


def steps_in_order(recipe: Recipe | None) -> str:
    steps = map(_brief, recipe.edits if recipe else ())
    return "\n".join(f"{at}. {step}" for at, step in enumerate(steps, 1))


def edited(edits: tuple[Edit, ...], history: History, progress: Progress) -> History:
    """Each of these is a step of its own, for Undo."""
    for edit in edits:
        history = history.edited(edit, progress)
    return history
