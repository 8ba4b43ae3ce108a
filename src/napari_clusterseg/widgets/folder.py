"""The dock that runs a method or a recipe on a folder of images."""

from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
from magicgui.widgets import CheckBox
from napari.utils.history import update_save_history
from pandas import DataFrame

from napari_clusterseg.io import layer_data
from napari_clusterseg.methods import METHODS, OBJECT_FINDER
from napari_clusterseg.metrics import SCORES, Reading
from napari_clusterseg.widgets.files import add_layers, axes_box
from napari_clusterseg.widgets.parts import next_steps
from napari_clusterseg.widgets.parts.controls import drop_down, path_box, text_box
from napari_clusterseg.widgets.parts.dock import Dock, button, column, text_label
from napari_clusterseg.widgets.parts.form import MethodSettings
from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.widgets.scores import ignore_box
from napari_clusterseg.workflows.folders.options import Format
from napari_clusterseg.workflows.folders.run import Summary, load_recipe, segment_files
from napari_clusterseg.workflows.recipe import Recipe

_DEFAULT_OUTPUT = "labels"
_MOST_LISTED = 3  # failures, and flags, in the message; the table has them all


class ProcessFolder(Dock):
    """Writes each image's labels and one table. Run goes on where a stopped run left off."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.summary: Summary | None = None
        self._read_as: dict[str, Any] = {}
        self.images = path_box(
            "a folder", label="Images", tooltip="The folder of images to segment."
        )
        self.output = path_box(
            f'its "{_DEFAULT_OUTPUT}" folder',
            label="Save in",
            tooltip="The folder for the labels and the tables.",
        )
        self.recipe = path_box(
            "none",
            mode="r",
            filter="*.json",
            label="Recipe",
            tooltip="A saved recipe, in place of the method and settings here.",
        )
        self.settings = MethodSettings((*METHODS, OBJECT_FINDER))
        self.channel = text_box(
            "all", label="Channel", tooltip="The channel to segment: a name, or an index from 0."
        )
        self.cells_from = text_box(
            "none",
            label="Cells from",
            tooltip="A channel in which to grow a cell around each object.",
        )
        self._given: Recipe | None = None
        self._given_steps = text_label()
        self._given_note = column(
            self._given_steps, button("Use other settings", partial(self.set_recipe, None))
        )
        self._given_note.hide()
        self.per_slice = CheckBox(
            text="Slice by slice", tooltip="Treat each slice of a stack as a picture of its own."
        )
        self.options = {
            "truth": path_box("none", label="Truths", tooltip="Files named like their images."),
            "truth_as": drop_down(
                get_args(Reading), label="Read as", tooltip="One reading holds for all the truths."
            ),
            "ignore": ignore_box(),
            "mask": path_box("none", label="Masks", tooltip="Where to segment, named likewise."),
            "axes": axes_box(),
            "format": drop_down(
                [("as suits the input", None), *((name, name) for name in get_args(Format))],
                label="Format",
            ),
            "one_model": CheckBox(
                text="One model for all images",
                tooltip="Fit once, on a sample of them all, so that a class is the same in each.",
            ),
            "recursive": CheckBox(text="Include subfolders"),
            "noise_map": CheckBox(text="Also save noise maps"),
            "overwrite": CheckBox(
                text="Overwrite earlier labels",
                tooltip="Replace those from other settings or an older file, unless corrected.",
            ),
        }
        self.runner = Runner(self, self.run)
        self.opener = self.runner.beside()
        self.table = Table(self.runner)
        self.table.view.setMinimumHeight(160)
        self.show_button = button(
            "Show", self.runner.guarded(self.show_selected), "Open the selected image and labels."
        )
        self.sheet_button = button(
            "Overview",
            self.runner.guarded(self.show_sheet),
            "Open the contact sheet of all images.",
        )
        for place, each in enumerate((self.show_button, self.sheet_button)):
            self.table.footer.layout().insertWidget(place, each)
        self.table.hide()
        self.pin(
            self.images,
            self.output,
            self.recipe,
            *self.settings.main,
            self.channel,
            self.cells_from,
        )
        self.pin(self._given_note, self.runner)
        self.add(self.table)
        self._settings_fold = self.fold("Settings", self.per_slice, self.settings)
        self.fold("Truths, masks and output", *self.options.values(), expanded=True)
        self.recipe.changed.connect(self._follow_recipe)
        self.settings.choice.changed.connect(self._follow_method)
        self._show_controls()

    def set_recipe(self, recipe: Recipe | None) -> None:
        """Run this one, as another dock has tuned it. None goes back to the settings here."""
        self.recipe.value = None
        self._given = recipe
        if recipe is not None:
            changed = recipe.method.changed_settings.items()
            settings = (f"{name} {value}" for name, value in changed if name != "weights")
            steps = [", ".join([recipe.method.title, *settings]), *map(str, recipe.edits)]
            self._given_steps.setText(f"Runs: {'. '.join(steps)}.")
        self._show_controls()

    def run(self) -> None:
        folder = self.images.value
        if folder is None:
            raise ValueError("Choose the folder of images first.")
        recipe, output = self.chosen_recipe(), self.output.value or folder / _DEFAULT_OUTPUT
        options = {name: control.value for name, control in self.options.items() if control.value}
        if self._has_own_settings and recipe.finds_objects:
            options["cells_from"] = self.cells_from.value.strip() or None
        self.runner.start(
            lambda progress: segment_files(folder, output, recipe, progress=progress, **options),
            partial(self._show_summary, options.get("axes")),
        )

    @property
    def _has_own_settings(self) -> bool:
        return self._given is None and self.recipe.value is None

    def chosen_recipe(self) -> Recipe:
        if not self._has_own_settings:
            return self._given or load_recipe(self.recipe.value)
        channel, per_slice = self.channel.value.strip() or None, self.per_slice.value
        return Recipe(self.settings.method().changed(channel=channel, per_slice=per_slice))

    def show_sheet(self) -> None:
        assert self.summary is not None
        assert self.summary.plate is not None
        assert self.summary.plate.sheet_path is not None
        next_steps.open_outside(self.summary.plate.sheet_path)

    def show_selected(self) -> None:
        assert self.summary is not None
        if not len(self.table.chosen_rows):
            raise ValueError("First click the row of the image to show.")
        row = self.table.frame.iloc[self.table.chosen_rows[0]]
        key = row["image"], row.get("series", "")
        outcome = next(o for o in self.summary.outcomes if (o.name, o.series) == key)
        if outcome.path is None:
            raise ValueError(outcome.error)
        labels, read_as = outcome.path, {"series": outcome.series or None, **self._read_as}
        self.opener.start(
            lambda _: (
                layer_data.file_layers(outcome.source, **read_as) + layer_data.file_layers(labels)
            ),
            partial(self._show_files, labels),
        )

    def _show_files(self, labels: Path, found: list[layer_data.LayerData]) -> None:
        add_layers(self.viewer, found)
        update_save_history(str(labels))  # A correction counts once it is saved in their place.
        self._offer(next_steps.measure(self.viewer, self.viewer.layers[-1]))

    def _offer(self, steps: next_steps.Offer) -> None:
        table = self.summary and self.summary.table_path
        self.runner.offer(steps | (next_steps.open_files(table.parent) if table else {}))

    def _show_summary(self, axes: str | None, summary: Summary) -> None:
        self.summary, self._read_as = summary, {"axes": axes}
        scores = {name: SCORES[name] for name in summary.table if name in SCORES}
        self.table.set_frame(
            DataFrame(summary.table).drop(columns="labels"),
            tooltips={name: score.explanation for name, score in scores.items()},
        )
        if "flagged" in summary.table:
            self.table.tint(np.array(summary.table["flagged"], object).astype(bool))
        self.sheet_button.setVisible(bool(summary.plate and summary.plate.sheet_path))
        self.table.choose([0])
        self.table.show()
        self._offer({})
        self.runner.say(f"{summary} The table is saved as {summary.table_path}")
        failures = (f"⚠ {o.name}: {o.error}" for o in summary.failures[:_MOST_LISTED])
        flagged = [f"⚠ {' '.join(o.key).strip()}: {o.flag}" for o in summary.outcomes if o.flag]
        self.runner.note(*failures, *flagged[:_MOST_LISTED], *summary.notes)

    def _follow_recipe(self) -> None:
        self._given = None
        self._show_controls()

    def _follow_method(self) -> None:
        if self.settings.default.finds_objects:  # Their kind must not stay hidden.
            self._settings_fold.expand()
        self._show_controls()

    def _show_controls(self) -> None:
        """Only those that the run would use."""
        is_own, of_objects = self._has_own_settings, self.settings.default.finds_objects
        for control in (self.settings.choice, self.channel):
            control.visible = is_own
        for control in (self.settings.n_clusters, self.settings.preset):
            control.visible = is_own and not of_objects
        self.cells_from.visible = is_own and of_objects
        self._settings_fold.setVisible(is_own)
        self.recipe.visible = self._given is None
        self._given_note.setVisible(self._given is not None)
