"""The "Edit clusters" dock: from clusters to finished labels."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtWidgets import QSpinBox

from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import edits
from napari_clusterseg.objects.columns import length_unit
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts import feature_tables, layers, next_steps, outputs
from napari_clusterseg.widgets.parts.choice import ClusterList
from napari_clusterseg.widgets.parts.controls import CountSlider
from napari_clusterseg.widgets.parts.dock import Dock, button, row, text_label
from napari_clusterseg.widgets.parts.features import SETTLING, LiveMeasurements
from napari_clusterseg.widgets.parts.given import GivenLayer, Noted, images_under, is_editable
from napari_clusterseg.widgets.parts.highlight import Highlight, on_click
from napari_clusterseg.widgets.parts.pickers import PaintWatcher
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.widgets.parts.recipes import RecipeControls
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.steps import ShownLabels, Steps, steps_in_order
from napari_clusterseg.widgets.parts.worker import Actions, Runner
from napari_clusterseg.workflows.result import Result

_SPECK, _LARGEST_SIZE = 20, 9_999_999  # pixels


def _lies_on(layer: Any, source: LayerInput) -> bool:
    own, under = layers.placement_of(layer).to_world, source.placement.to_world
    return own.shape == under.shape and np.allclose(own, under)


class EditClusters(Dock):
    """Works on a run's labels, on reopened ones, and on any others."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.layer = ShownLabels(
            self, layers.is_own_labels, label="Labels", tooltip="Those of a run, or of a file."
        )
        self.runner = Runner(self)
        self.measurer = self.runner.beside()
        self.history = Steps(self, self.layer, self.runner)
        self.list = ClusterList()
        self._highlight = Highlight(self, "chosen", "white")
        self.count = CountSlider("Cluster afresh. Undo brings back the edited clusters.")
        self.parts = QSpinBox(minimum=2, maximum=MAX_CLUSTERS, prefix="into ", suffix=" parts")
        size = {"maximum": _LARGEST_SIZE, "prefix": "up to ", "suffix": " px"}
        self.speck = QSpinBox(minimum=1, **size)
        self.speck.setValue(_SPECK)
        self.hole = QSpinBox(specialValueText="of any size", **size)
        self.steps = text_label()
        self.plot = Plot(self, height=150)
        self.recipes = RecipeControls(
            self,
            self.runner,
            lambda: self._result().recipe,
            partial(open_method, self.viewer),
            self.layer,
        )
        self.take_button = button("Edit these labels", self.runner.guarded(self.take_on))
        self.buttons = self._make_buttons() | {"Undo": self.history.undo_button}
        self._lay_out()
        self._chosen_on: object = None
        self._timer = self.timer(self.runner.guarded(self._refresh_list))
        self._watcher = PaintWatcher(self, self._follow_pixels)
        for event in ("colormap", "scale", "units", "translate"):
            self.layer.listen(event, lambda: self._timer.start(SETTLING))
        self.layer.listen("features", self._follow_notes)
        self.listen(self.viewer.layers.events.inserted, self._take_on_quietly)
        on_click(self, lambda: self._shown_result and self.layer.value, self._follow_click)
        self.list.selectionModel().selectionChanged.connect(self._show_choice)
        self.list.model().modelReset.connect(self._show_choice)
        self.layer.changed.connect(self._follow_layer)
        self.count.changed.connect(lambda count: self.runner.guarded(self.recount)(count))
        self.list.renamed.connect(self.runner.guarded(self.rename))
        self.runner.finished.connect(self._refresh_controls)
        self.runner.started.connect(self._refresh_controls)
        self.history.taken.connect(self._refresh_list)
        self._follow_layer()

    def _make_buttons(self) -> dict[str, Any]:
        actions: Actions = {
            "Merge": (self.merge, "Give the chosen labels the lowest of their numbers."),
            "Make background": (self.make_background, "Turn the chosen labels into 0."),
            "Split again": (self.split_again, "Cluster the chosen label's pixels by themselves."),
            "Remove specks": (self.remove_specks, "Of the chosen labels; of all if none is."),
            "Fill holes": (self.fill_holes, "Give the chosen labels what they enclose."),
            "Automatic count": (partial(self.recount, "auto"), "Let the data choose the count."),
            "Uncertainty": (self.show_uncertainty, "Show where a stroke of hints would help most."),
        }
        return self.runner.buttons(actions)

    def _lay_out(self) -> None:
        named = self.buttons
        self.pin(self.layer, self.take_button, self.runner)
        self.add(self.list, stretch=1)
        self.add(
            row(named["Merge"], named["Make background"]),
            row(named["Split again"], self.parts),
            row(named["Remove specks"], self.speck),
            row(named["Fill holes"], self.hole),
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

    def take_on(self) -> None:
        """Go on from labels that no run here has made, on the image that lies under them."""
        layer = self.layer.required()
        given = GivenLayer.of(
            self.viewer, layer, next(iter(images_under(self.viewer, layer)), None)
        )

        def show(result: Result) -> None:
            self.layer.value = given.show(self.viewer, result)
            self._follow_pixels(layer)
            self._offer_next()

        self.runner.start(given.result, show)

    def rename(self, label: int, name: str) -> None:
        self.history.edit(edits.Rename.checked({"label": label, "name": name}))

    def merge(self) -> None:
        self.history.edit(edits.Merge(labels=self._chosen("two or more labels", least=2)))
        self.list.choose()  # Or the next merge would take these in too.

    def make_background(self) -> None:
        self.history.edit(edits.MakeBackground(labels=self._chosen("the labels to clear")))

    def split_again(self) -> None:
        (label,) = self._chosen("one label", most=1)
        self.history.edit(edits.SplitCluster(label=label, n_clusters=self.parts.value()))

    def remove_specks(self) -> None:
        self.history.edit(edits.RemoveSpecks(labels=self.list.chosen, size=self.speck.value()))

    def fill_holes(self) -> None:
        labels = self._chosen("the labels to fill")
        self.history.edit(edits.FillHoles(labels=labels, size=self.hole.value() or None))

    def recount(self, n_clusters: int | str) -> None:
        self.history.advance(lambda history, progress: history.recounted(n_clusters, progress))

    def show_uncertainty(self) -> None:
        layer, extra = self.layer.required(), outputs.EXTRAS["uncertainty"]
        show = partial(outputs.show_extra, self.viewer, layer, "uncertainty")
        self.runner.start(partial(extra.compute, self._result()), show)

    @property
    def _shown_result(self) -> Result | None:
        return self.layer.value and layers.result_of(self.layer.value)

    def _result(self) -> Result:
        if (result := layers.result_of(self.layer.required())) is None:
            raise ValueError('These labels have no recipe yet. Press "Edit these labels" first.')
        return result

    def _chosen(self, what: str, least: int = 1, most: float = np.inf) -> tuple[int, ...]:
        self.layer.required()
        if not least <= len(self.list.chosen) <= most:
            raise ValueError(f"First choose {what} in the list. Ctrl-click adds one.")
        return self.list.chosen

    def _follow_layer(self) -> None:
        layer = self.layer.value
        self._watcher.watch([] if layer is None else [layer])
        self.list.clear()
        self._chosen_on = self._shown_result and self._shown_result.model
        self._offer_next()
        self.runner.guarded(self._refresh_list)()
        self._take_on_quietly()

    def _take_on_quietly(self, *_: object) -> None:
        """A file of ours, if that needs no copy and no move. Its image may be opened later."""
        layer = self.layer.value
        if layer is None or not is_editable(layer) or Noted.of(layer).recipe is None:
            return
        if layers.is_result(layer) and layers.placement_of(layer).part:
            return
        source = next(iter(images_under(self.viewer, layer)), None)
        is_on_it = source is None or _lies_on(layer, source)
        has_news = not layers.is_result(layer) or (source and not layers.history_of(layer).before)
        if is_on_it and has_news:
            self.runner.guarded(self.take_on)()

    def _offer_next(self) -> None:
        offered = next_steps.measure(self.viewer, self.layer.value, lambda: self.list.chosen)
        offered |= next_steps.process_folder(self.viewer, self.recipes.for_other_images)
        self.runner.offer(offered if self._shown_result else {})

    def _follow_click(self, label: int, frame: int, is_adding: bool) -> None:
        self.list.choose(*({label} ^ set(self.list.chosen) if is_adding else {label}))

    def _show_choice(self, *_: object) -> None:
        self._highlight.show(self.layer.value, self.list.chosen)

    def _follow_pixels(self, layer: Any) -> None:
        result = self._shown_result
        if result and self._chosen_on is not result.model:  # Its numbers mean other things now.
            self._chosen_on = result.model
            self.list.clear()
        self._timer.start(SETTLING)

    def _refresh_list(self) -> None:
        self._timer.stop()
        self._refresh_controls()
        if self._shown_result is None:
            self.measurer.cancel()
            return
        self._follow_notes()
        layer = self.layer.value
        history, shown = layers.calibrated_history(layer), layers.snapshot(layer)
        image = history.result.image

        def work(progress: Progress) -> tuple[pd.DataFrame, dict[int, str]]:
            rows = LabelledImage.on(image, shown).summary(progress)
            return rows, history.seeing(shown).current.names

        def show(found: tuple[pd.DataFrame, dict[int, str]]) -> None:
            rows, names = found
            feature_tables.show_names(layer, names, rows["label"].tolist())
            names = feature_tables.names_in(layer)  # Some may be typed in napari's table.
            self.list.fill(rows, names, layer.colormap, length_unit(image))

        self.measurer.start(work, show)

    def _follow_notes(self) -> None:
        """Only the notes of a measured layer stay with their objects when numbers change."""
        result, layer = self._shown_result, self.layer.value
        if result and result.recipe.finds_objects and feature_tables.has_notes(layer):
            LiveMeasurements.of(self.viewer, layer)

    def _refresh_controls(self) -> None:
        layer, is_ready = self.layer.value, self.history.is_ready
        self.enable((self.list, *self.buttons.values()), is_ready)
        self.history.refresh()
        history = layers.history_of(layer) if self._shown_result else None
        self.take_button.setVisible(not (layer is None or history or self.runner.is_running))
        can_recount = bool(history and history.can_recount and history.result.image.n_channels)
        self.count.enabled = can_recount
        self.buttons["Automatic count"].setEnabled(is_ready and can_recount)
        if history is None or not is_ready:
            return
        result = history.result
        self.steps.setText(steps_in_order(result.recipe) or "None yet.")
        self.count.show_count(result.model.n_labels)
        self.plot.setVisible(bool(result.report.count_scores))
        if result.report.count_scores:
            self.plot.show_later(partial(outputs.draw_fit, result))
