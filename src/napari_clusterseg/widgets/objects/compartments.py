"""The controls for what lies around and inside objects: their cells, and their children."""

from pathlib import Path
from typing import Any

from napari_clusterseg.core.channels import as_choice
from napari_clusterseg.finish.draft import RECORDS
from napari_clusterseg.finish.object_edits import CountChildren, GrowCells
from napari_clusterseg.io.writing import write_csv
from napari_clusterseg.objects.columns import with_units
from napari_clusterseg.widgets.objects.sheet import ObjectSheet
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.dock import Dock, ask_to_save, button, row
from napari_clusterseg.widgets.parts.form import Form
from napari_clusterseg.widgets.parts.inputs import Inputs
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.source import shape_of
from napari_clusterseg.widgets.parts.steps import Steps
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.recipe import Recipe


def _other_channels(inputs: Inputs) -> list[Any]:
    """Those that the objects are not found in."""
    choices = map(as_choice, inputs.channel.names)
    others = [each for each in choices if each != inputs.channel.value]
    return others if len(others) < len(inputs.channel.names) else []


class Cells:
    def __init__(self, inputs: Inputs, steps: Steps, runner: Runner) -> None:
        self._inputs, self._steps = inputs, steps
        self.channel = inputs.channel_picker(
            "no channel: by the distance",
            label="Grow in",
            tooltip=GrowCells.model_fields["channel"].description,
        )
        self.form = Form(GrowCells, only=("distance", "ring"))
        self.button = button(
            "Grow cells", runner.guarded(self.grow), "Each has its nucleus's number."
        )
        self.widgets = self.channel, *self.form.controls.values(), self.button
        inputs.channel.changed.connect(self.suggest)

    def suggest(self) -> None:
        self.channel.value = next(iter(_other_channels(self._inputs)), None)

    def follow(self, recipe: Recipe) -> None:
        for step in recipe.edits:
            if isinstance(step, GrowCells):
                self.form.set_values(dict(step))
                self.channel.value = step.channel

    def grow(self) -> None:
        step = GrowCells.checked(self.form.values() | {"channel": self.channel.value})
        if step == GrowCells():
            raise ValueError("Choose the channel that shows the cells, or type a distance or ring.")
        self._steps.edit(step)


class Children:
    def __init__(
        self, dock: Dock, inputs: Inputs, steps: Steps, runner: Runner, sheet: ObjectSheet
    ) -> None:
        self._dock, self._inputs, self._steps = dock, inputs, steps
        self._runner, self._sheet = runner, sheet
        self.layer = LayerPicker(
            dock,
            layers.is_own_labels,
            optional=True,
            none_text="find them in the image",
            label="Source",
            tooltip="Or choose a layer of objects that you already have.",
        )
        self.channel = inputs.channel_picker(label="Channel", tooltip="The one that shows them.")
        self.form = Form(CountChildren, exclude=(*RECORDS, "channel"))
        self.form.controls["child_kind"].label = "Kind"
        self.button = button("Count", runner.guarded(self.count), "Adds a column to the table.")
        export = button("Export each…", runner.guarded(self._ask), "A row each, with its parent.")
        controls = self.form.controls.values()
        self.widgets = self.layer, self.channel, *controls, row(self.button, export)
        inputs.channel.changed.connect(self.suggest)
        self.layer.changed.connect(self._follow_layer)

    def suggest(self) -> None:
        self.channel.value = next(reversed(_other_channels(self._inputs)), None)

    def follow(self, recipe: Recipe) -> None:
        for step in recipe.edits:
            if isinstance(step, CountChildren):
                self.form.set_values(dict(step))
                self.channel.value = step.channel

    def count(self) -> None:
        step, children = self._step(), self.layer.value
        parents, live = self._steps.in_sight(), self._sheet.live
        if children is None:
            live.counted.pop(step.name, None)
            self._steps.edit(step)
        elif children is parents or shape_of(children) != shape_of(parents):
            raise ValueError(f"Choose another layer of shape {shape_of(parents)} to count.")
        else:
            live.count(step.name, children)

    def export(self, path: str | Path, *, overwrite: bool = False) -> None:
        found, name = self._sheet.current(), self._step().name

        def work(progress: Any) -> None:
            table = with_units(found.child_table(name, progress), found.unit)
            write_csv(path, table, overwrite=overwrite)

        self._runner.start(work, lambda _: self._runner.say(f"Saved {Path(path).name}."))

    def _step(self) -> CountChildren:
        values = self.form.values() | {"channel": self.channel.value}
        return CountChildren.checked(values | {"name": values["child_kind"]})

    def _ask(self) -> None:
        if (name := self._step().name) not in self._sheet.current().children:
            raise ValueError(f"No {name} have been counted yet. Press Count first.")
        proposed = f"{self._sheet.file_stem} {name}.csv"
        if path := ask_to_save(self._dock, "Export CSV", proposed, "CSV (*.csv)"):
            self.export(path, overwrite=True)  # The dialog has asked.

    def _follow_layer(self) -> None:
        for name, control in {"channel": self.channel, **self.form.controls}.items():
            control.enabled = self.layer.value is None or name == "child_kind"
