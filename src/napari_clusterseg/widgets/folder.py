"""The dock that runs a method or a recipe on a folder of images."""

from functools import partial
from typing import Any, get_args

from magicgui.widgets import CheckBox
from pandas import DataFrame

from napari_clusterseg.io import layer_data
from napari_clusterseg.methods import METHODS, OBJECT_FINDER
from napari_clusterseg.metrics import SCORES, Reading
from napari_clusterseg.widgets.files import add_layers, axes_box
from napari_clusterseg.widgets.parts.controls import drop_down, path_box, text_box
from napari_clusterseg.widgets.parts.dock import Dock, button
from napari_clusterseg.widgets.parts.form import MethodSettings
from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.widgets.scores import ignore_box
from napari_clusterseg.workflows.folders.options import Format
from napari_clusterseg.workflows.folders.run import Summary, load_recipe, segment_files
from napari_clusterseg.workflows.recipe import Recipe

_DEFAULT_OUTPUT = "labels"
_MOST_LISTED = 3  # failures in the message; the table has them all


class ProcessFolder(Dock):
    """Writes each image's labels and one table. Run goes on where a stopped run left off."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.summary: Summary | None = None
        self._read_as: dict[str, Any] = {}
        self.images = path_box(label="Images", tooltip="The folder of images to segment.")
        self.output = path_box(
            f'its "{_DEFAULT_OUTPUT}" folder',
            label="Save in",
            tooltip="The folder for the labels and results.csv.",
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
        self.table = Table(self.runner)
        self.table.view.setMinimumHeight(160)
        self.show_button = button(
            "Show", self.runner.guarded(self.show_selected), "Open the selected image and labels."
        )
        self.table.footer.layout().insertWidget(0, self.show_button)
        self.table.hide()
        self.pin(
            self.images, self.output, self.recipe, *self.settings.main, self.channel, self.runner
        )
        self.add(self.table)
        self.fold("Settings", self.per_slice, self.settings)
        self.fold("Truths, masks and output", *self.options.values(), expanded=True)
        self._row = 0
        self.table.selected.connect(self._select)
        self.recipe.changed.connect(self._follow_recipe)

    def run(self) -> None:
        folder = self.images.value
        if folder is None:
            raise ValueError("Choose the folder of images first.")
        if self.recipe.value is not None:
            recipe = load_recipe(self.recipe.value)
        else:
            recipe = Recipe(
                self.settings.method().changed(
                    per_slice=self.per_slice.value, channel=self.channel.value.strip() or None
                )
            )
        output = self.output.value or folder / _DEFAULT_OUTPUT
        options = {name: control.value for name, control in self.options.items() if control.value}
        self.runner.start(
            lambda progress: segment_files(folder, output, recipe, progress=progress, **options),
            partial(self._show_summary, options.get("axes")),
        )

    def show_selected(self) -> None:
        assert self.summary is not None
        row = self.table.frame.iloc[self._row]
        key = row["image"], row.get("series", "")
        outcome = next(o for o in self.summary.outcomes if (o.name, o.series) == key)
        if outcome.path is None:
            raise ValueError(outcome.error)
        labels, read_as = outcome.path, {"series": outcome.series or None, **self._read_as}
        self.runner.start(
            lambda _: (
                layer_data.file_layers(outcome.source, **read_as) + layer_data.file_layers(labels)
            ),
            partial(add_layers, self.viewer),
            keep_message=True,
        )

    def _show_summary(self, axes: str | None, summary: Summary) -> None:
        self.summary, self._read_as, self._row = summary, {"axes": axes}, 0
        scores = {name: SCORES[name] for name in summary.table if name in SCORES}
        self.table.set_frame(
            DataFrame(summary.table).drop(columns="labels"),
            tooltips={name: score.explanation for name, score in scores.items()},
        )
        self.table.show()
        self.runner.say(f"{summary} The table is saved as {summary.table_path}")
        failures = (f"⚠ {o.name}: {o.error}" for o in summary.failures[:_MOST_LISTED])
        self.runner.note(*failures, *summary.notes)

    def _select(self, row: int) -> None:
        self._row = row

    def _follow_recipe(self) -> None:
        for control in (*self.settings.main, self.per_slice):
            control.enabled = self.recipe.value is None
        self.settings.setEnabled(self.recipe.value is None)
