"""The "Edit clusters" dock: from clusters to finished labels and objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QSpinBox

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import edits
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts import layers, outputs
from napari_clusterseg.widgets.parts.choice import CanvasChoice, ClusterList
from napari_clusterseg.widgets.parts.controls import count_slider, show_count
from napari_clusterseg.widgets.parts.dock import Dock, button, row, text_label
from napari_clusterseg.widgets.parts.features import SETTLING, LiveMeasurements
from napari_clusterseg.widgets.parts.pickers import LayerPicker, PaintWatcher, follow_layers
from napari_clusterseg.widgets.parts.placement import finest
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.widgets.parts.recipes import RecipeControls
from napari_clusterseg.widgets.parts.worker import Jobs, Runner
from napari_clusterseg.workflows.history import History
from napari_clusterseg.workflows.result import Result

_HISTORY = "history"  # in the layer's metadata, so that undo outlasts the dock
_SPECK, _LARGEST_SIZE = 20, 9_999_999  # pixels


def _history_of(layer: Any) -> History:
    history, result = layer.metadata.get(_HISTORY), layer.metadata["result"]
    return history if history is not None and history.result is result else History.of(result)


def _snapshot(layer: Any) -> Integers:
    """A copy of what the layer shows, in its result's shape."""
    shown, known = np.array(finest(layer)), _history_of(layer).shown
    placement = layer.metadata["placement"]
    if shown.shape != placement.fit(known).shape:
        raise ValueError(f'The data of "{layer.name}" has changed shape. Run the method again.')
    return placement.unfit(shown, known)


class EditClusters(Dock):
    """Each step goes into the layer's recipe, can be undone, and keeps what was painted."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.layer = LayerPicker(
            self, layers.is_result, label="Result", tooltip="The labels layer of a run."
        )
        self.runner = Runner(self)
        self.measurer = Jobs(self)
        self.list = ClusterList()
        self.choice = CanvasChoice(self, self.list)
        self.count = count_slider("Cluster afresh. Undo brings back the edited clusters.")
        self.parts = QSpinBox(minimum=2, maximum=MAX_CLUSTERS, prefix="into ", suffix=" parts")
        size = {"maximum": _LARGEST_SIZE, "prefix": "up to ", "suffix": " px"}
        self.speck = QSpinBox(minimum=1, **size)
        self.speck.setValue(_SPECK)
        self.hole = QSpinBox(specialValueText="of any size", **size)
        self.least = QSpinBox(maximum=_LARGEST_SIZE, prefix="from ", suffix=" px")
        self.least.setSpecialValueText("without specks")
        self.least.setToolTip("The least size of an object (min_size). 1 keeps all.")
        self.steps = text_label()
        self.plot = Plot(self, height=150)
        self.recipes = RecipeControls(
            self, self.runner, lambda: self._result().recipe, partial(open_method, self.viewer)
        )
        self.buttons = self._make_buttons()
        self._lay_out()
        self._chosen_on: object = None
        self._timer = self.timer(self.runner.guarded(self._refresh_list))
        self._watcher = PaintWatcher(self, self._follow_pixels)
        for event in ("colormap", "scale", "units", "translate"):
            self.layer.listen(event, lambda: self._timer.start(SETTLING))
        self._results: list[Any] = []
        follow_layers(self, self._follow_results)
        self.listen(self.viewer.layers.selection.events.active, self._follow_active)
        self.layer.changed.connect(self._follow_layer)
        self.count.changed.connect(lambda count: self.runner.guarded(self.recount)(count))
        self.list.renamed.connect(self.runner.guarded(self.rename))
        self.runner.finished.connect(self._refresh_controls)
        self.measurer.failed.connect(self.runner.fail)
        self._follow_results()
        self._follow_layer()

    def _make_buttons(self) -> dict[str, Any]:
        actions: dict[str, tuple[Callable[[], None], str]] = {
            "Merge": (self.merge, "Give the chosen labels the lowest of their numbers."),
            "Make background": (self.make_background, "Turn the chosen labels into 0."),
            "Split again": (self.split_again, "Cluster the chosen label's pixels by themselves."),
            "Remove specks": (self.remove_specks, "Of the chosen labels; of all if none is."),
            "Fill holes": (self.fill_holes, "Give the chosen labels what they enclose."),
            "Split into objects": (
                self.split_objects,
                "Number and measure the objects of the chosen labels, or of the foreground.",
            ),
            "Undo": (self.undo, "Take back the last step. What you painted stays."),
            "Automatic count": (partial(self.recount, "auto"), "Let the data choose the count."),
            "Uncertainty": (self.show_uncertainty, "Show where a stroke of hints would help most."),
        }
        return {
            text: button(text, self.runner.guarded(action), tooltip)
            for text, (action, tooltip) in actions.items()
        }

    def _lay_out(self) -> None:
        named = self.buttons
        self.pin(self.layer, self.runner)
        self.add(self.list, stretch=1)
        self.add(
            row(named["Merge"], named["Make background"]),
            row(named["Split again"], self.parts),
            row(named["Remove specks"], self.speck),
            row(named["Fill holes"], self.hole),
            row(named["Split into objects"], self.least),
            named["Undo"],
        )
        self.fold("Steps so far", self.steps)
        self.fold(
            "Cluster count and uncertainty",
            self.count,
            row(named["Automatic count"], named["Uncertainty"]),
            self.plot,
        )
        self.fold("Recipe", *self.recipes.widgets)

    def rename(self, label: int, name: str) -> None:
        self._edit(edits.Rename.checked({"label": label, "name": name}))

    def merge(self) -> None:
        self._edit(edits.Merge(labels=self._chosen("two or more labels", least=2)))
        self.list.choose()  # Or the next merge would take these in too.

    def make_background(self) -> None:
        self._edit(edits.MakeBackground(labels=self._chosen("the labels to clear")))

    def split_again(self) -> None:
        (label,) = self._chosen("one label", most=1)
        self._edit(edits.SplitCluster(label=label, n_clusters=self.parts.value()))

    def remove_specks(self) -> None:
        self._edit(edits.RemoveSpecks(labels=self.list.chosen, size=self.speck.value()))

    def fill_holes(self) -> None:
        labels = self._chosen("the labels to fill")
        self._edit(edits.FillHoles(labels=labels, size=self.hole.value() or None))

    def split_objects(self) -> None:
        layer = self._in_sight()
        history, shown = _history_of(layer), _snapshot(layer)
        edit = edits.SplitObjects(labels=self.list.chosen, min_size=self.least.value() or None)
        placement, name = layers.placement_of(layer), f"{layer.name} objects"
        history = replace(history, result=layers.calibrated(history.result, placement)[0])

        def work(progress: Progress) -> tuple[Result, pd.DataFrame]:
            result = history.seeing(shown).edited(edit, progress).result
            if not result.labels.any():
                raise ValueError("There is only background, so there are no objects.")
            return result, result.measure(progress).table

        def show(found: tuple[Result, pd.DataFrame]) -> None:
            result, features = found
            objects = layers.add_result(self.viewer, result, name, placement)
            layers.set_features(objects, features)
            LiveMeasurements.of(self.viewer, objects, is_measured=True)
            layer.visible = False
            self.runner.say(f"{edit}: {len(features):,} found and measured.")

        self._start(work, show)

    def recount(self, n_clusters: int | str) -> None:
        self._advance(lambda history, progress: history.recounted(n_clusters, progress))

    def undo(self) -> None:
        self._advance(lambda history, _: history.undone())

    def show_uncertainty(self) -> None:
        layer, extra = self.layer.required(), outputs.EXTRAS["uncertainty"]
        show = partial(outputs.show_extra, self.viewer, layer, "uncertainty")
        self._start(partial(extra.compute, self._result()), show)

    def _result(self) -> Result:
        return self.layer.required().metadata["result"]

    def _in_sight(self) -> Any:
        """The layer to work on. No step changes what the user cannot see."""
        layer = self.layer.required()
        if not layer.visible:  # Setting it also puts down the picker or the brush.
            layer.visible = True
        return layer

    def _chosen(self, what: str, least: int = 1, most: float = np.inf) -> tuple[int, ...]:
        self.layer.required()
        if not least <= len(self.list.chosen) <= most:
            raise ValueError(f"First choose {what} in the list. Ctrl-click adds one.")
        return self.list.chosen

    def _start(self, work: Callable[[Progress], Any], on_done: Callable[[Any], None]) -> None:
        self.runner.start(work, on_done)
        self._refresh_controls()

    def _edit(self, edit: edits.Edit) -> None:
        self._advance(lambda history, progress: history.edited(edit, progress))

    def _advance(self, step: Callable[[History, Progress], History]) -> None:
        layer = self._in_sight()
        history, shown = _history_of(layer), _snapshot(layer)
        history = replace(history, notes=layer.features.copy() if layer.features.size else None)

        def work(progress: Progress) -> History:
            return step(history.seeing(shown), progress)

        self._start(work, partial(self._show, layer, history.result, shown))

    def _show(self, layer: Any, start: Result, snapshot: Integers, history: History) -> None:
        if layer.metadata["result"] is not start:
            raise ValueError(f'"{layer.name}" got a new result meanwhile, so the step is dropped.')
        history = history.with_strokes(snapshot, _snapshot(layer))
        layer.metadata[_HISTORY] = history
        layers.set_result(layer, history.result)
        if history.shown is not history.result.labels:
            layer.data = layers.layer_data(history.shown.copy(), layer.metadata["placement"])
        if history.result.model is not start.model:
            outputs.drop_stale_extras(self.viewer, layer)
            layer.features = pd.DataFrame() if history.notes is None else history.notes
        self._refresh_list()

    def _follow_results(self) -> None:
        """Work on the newest result, and watch which of them show."""
        known, self._results = self._results, list(filter(layers.is_result, self.viewer.layers))
        for layer in set(known) ^ set(self._results):
            change = self.ignore if layer in known else self.listen
            change(layer.events.visible, self._follow_visible)
        added = [layer for layer in self._results if layer.visible and layer not in known]
        if added and (known or not self.layer.value.visible):
            self.layer.value = added[-1]

    def _follow_visible(self, event: Any) -> None:
        layer = event.source
        showing = [each for each in self._results if each.visible]
        if layer.visible:
            self.layer.value = layer
        elif layer is self.layer.value and showing:
            self.layer.value = showing[-1]

    def _follow_active(self, event: Any) -> None:
        if event.value in self._results and event.value.visible:
            self.layer.value = event.value

    def _follow_layer(self) -> None:
        layer = self.layer.value
        self._watcher.watch([] if layer is None else [layer])
        self.list.clear()
        self._chosen_on = layer and self._result().model
        self.choice.follow(layer)
        if layer is not None and self._result().recipe.finds_objects:
            LiveMeasurements.of(self.viewer, layer)
        self.runner.guarded(self._refresh_list)()

    def _follow_pixels(self, layer: Any) -> None:
        if self._chosen_on is not self._result().model:  # Its numbers mean other things now.
            self._chosen_on = self._result().model
            self.list.clear()
        self._timer.start(SETTLING)

    def _refresh_list(self) -> None:
        self._timer.stop()
        self._refresh_controls()
        if (layer := self.layer.value) is None:
            self.measurer.cancel()
            return
        result, unit = layers.calibrated(self._result(), layers.placement_of(layer))

        def show(rows: pd.DataFrame) -> None:
            self.list.fill(rows, result.names, layer.colormap, unit)
            layers.show_names(layer, result.names, rows["label"].tolist())

        self.measurer.start(LabelledImage.on(result.image, _snapshot(layer)).summary, show)

    def _refresh_controls(self) -> None:
        layer = self.layer.value
        # A second step would overtake the first, which would then be lost.
        is_ready = layer is not None and not self.runner.is_running
        for widget in (self.list, *self.buttons.values()):
            widget.setEnabled(is_ready)
        history = None if layer is None else _history_of(layer)
        self.buttons["Undo"].setEnabled(is_ready and bool(history and history.before))
        can_recount = bool(history and history.can_recount)
        self.count.enabled = can_recount
        self.buttons["Automatic count"].setEnabled(is_ready and can_recount)
        if history is None or not is_ready:
            return
        result = history.result
        self.buttons["Undo"].setToolTip(f"Take back: {history.step}" if history.step else "")
        lines = [f"{at}. {edit}" for at, edit in enumerate(result.recipe.edits, 1)]
        self.steps.setText("\n".join(lines) or "None yet.")
        show_count(self.count, result.model.n_labels)
        self.plot.setVisible(bool(result.report.count_scores))
        if result.report.count_scores:
            self.plot.show_later(partial(outputs.draw_fit, result))
