"""The controls that say what to compare."""

import re
from typing import Any, get_args

from magicgui.widgets import CheckBox, SpinBox
from qtpy.QtWidgets import QFileDialog, QTextEdit

from napari_clusterseg.core.noise import WORDING, Noise
from napari_clusterseg.methods import OBJECT_FINDER
from napari_clusterseg.methods.base import AimedMethod, Method, Preset, Task
from napari_clusterseg.objects.network import KINDS
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.controls import Checklist, drop_down, offer, path_box, text_box
from napari_clusterseg.widgets.parts.dock import Dock, button, column, row
from napari_clusterseg.widgets.parts.pickers import LayerChecklist
from napari_clusterseg.workflows.compare.plan import DEFAULT_METHODS, Plan
from napari_clusterseg.workflows.compare.rows import OFFERED

_KINDS = [(WORDING[name].axis, name) for name in WORDING if name != "gaussian_mean"]
_NOT_SWEPT = {"name", "per_slice"}
_EXAMPLES = "One a line, such as:\nfcm:fuzziness=3\nmine=script.py:segment"


def typed_values(text: str) -> list[str]:
    """Values parted by commas, semicolons or spaces."""
    for word in re.split(r"[;\s]+", text):
        if re.fullmatch(r"\d+,\d+,?", word):
            raise ValueError(
                f"{word.rstrip(',')} could be one number or two. "
                "Write decimals with a point, and put a space between values."
            )
    return re.findall(r"[^\s,;]+", text)


class Choices:
    def __init__(self, dock: Dock) -> None:
        self.methods = Checklist(label="Methods")
        self.all_presets = CheckBox(
            text="Run all three presets",
            tooltip="Each method with our steps, as its solver alone, and as printed in its paper.",
        )
        self.rows = QTextEdit(placeholderText=_EXAMPLES, maximumHeight=70, acceptRichText=False)
        self.rows.setToolTip(
            "A method with its settings, a recipe's file, a Python function, or another tool's "
            "labels. Each may start with NAME=."
        )
        adders = row(
            button("Add recipe…", lambda: self._add(_ask_for_recipe(dock))),
            button("Add results…", lambda: self._add(_ask_for_results(dock))),
        )
        self.layers = LayerChecklist(
            dock, _is_a_result, label="Layers", tooltip="Labels to score as they are."
        )
        self.other_rows = column(self.rows, adders), self.layers
        self.n_clusters = text_box(
            "as in the truth, or each default",
            label="Clusters",
            tooltip='A number or "auto", for all the methods.',
        )
        aims = AimedMethod.model_fields["aim"]
        self.aim = drop_down(
            [("as the truth suggests", None), ("regions", "regions"), ("classes", "classes")],
            label="Aim",
            tooltip=aims.description,
        )
        self.preset = drop_down(
            get_args(Preset), label="Preset", tooltip=Method.model_fields["preset"].description
        )
        self.kind = drop_down(
            [(kind, kind) for kind in KINDS],
            label="Objects",
            tooltip="What the object finder seeks.",
        )
        self.noise_kind = drop_down(_KINDS, label="Noise", tooltip="The kind of noise to add.")
        self.noise_levels = text_box(
            "none; try 0, 0.01, 0.05",
            label="Levels",
            tooltip="Each method runs at each. 0 is the image as it is.",
        )
        self.repeats = SpinBox(
            min=1, max=100, label="Repeats", tooltip="Each has other noise and other seeds."
        )
        self.swept = drop_down((), label="Sweep", tooltip="A setting to try at several values.")
        self.swept_values = text_box(
            "such as 2, 3, 4", label="Values", tooltip="The values of the swept setting."
        )
        self.folder = path_box("none", label="Images", tooltip="Used in place of the image layer.")
        self.truth_folder = path_box(
            "none", label="Truths", tooltip="Files named like their images."
        )
        noise = self.noise_kind, self.noise_levels
        self.clean_folder = path_box(
            "none", label="Clean", tooltip="The images without noise, named alike, for the PSNR."
        )
        self.variations = *noise, self.repeats, self.swept, self.swept_values
        self.table = path_box(
            "none", "r", label="File", tooltip="A .csv or .mat file, used in place of an image."
        )
        self.truth_column = text_box(
            "found by its name", label="Truth", tooltip="The column that holds the true classes."
        )
        self._offered: Task | None = None
        self.methods.changed.connect(self.offer_settings)
        self.table.changed.connect(self.offer_settings)
        self.all_presets.changed.connect(lambda on: self.preset.native.setDisabled(on))

    @property
    def task(self) -> Task:
        return "tables" if self.table.value else "segmenting an image"

    def offer_settings(self) -> None:
        """List the methods, and the ticked ones' settings. Call it once they are in a dock."""
        if (task := self.task) != self._offered:
            self._offered, usual = task, DEFAULT_METHODS[task]
            ordered = sorted(OFFERED[task], key=lambda m: (m.name not in usual, not m.purpose))
            self.methods.offer([(method.title, method.name) for method in ordered], usual)
        names = dict.fromkeys(
            name
            for kind in self._ticked
            for name in kind.model_fields
            if name not in _NOT_SWEPT | kind.idle_settings(task)
        )
        offer(self.swept, [("nothing", ""), *((name, name) for name in names)], self.swept.value)

    def plan(self, **options: Any) -> Plan:
        values = typed_values(self.swept_values.value)
        if values and not self.swept.value:
            raise ValueError("There are values to sweep, but no setting. Choose one under Sweep.")
        is_aimed = any(issubclass(kind, AimedMethod) for kind in self._ticked)
        if self.aim.value and is_aimed and self.task != "tables":
            options["aim"] = self.aim.value
        if OBJECT_FINDER.name in self.methods.value:
            options["kind"] = self.kind.value
        preset = "all" if self.all_presets.value else self.preset.value
        typed = (line.strip().strip('"') for line in self.rows.toPlainText().splitlines())
        levels, kind = typed_values(self.noise_levels.value), self.noise_kind.value
        return Plan.of(
            [*self.methods.value, *filter(None, typed)],
            task=self.task,
            noise=[Noise() if level == "0" else {kind: level} for level in levels],
            repeats=self.repeats.value,
            sweep={self.swept.value: values} if self.swept.value else None,
            n_clusters=self.n_clusters.value.strip().lower() or None,
            preset=None if preset == "default" else preset,
            **options,
        )

    def _add(self, path: str) -> None:
        if path:
            self.rows.setPlainText(f"{self.rows.toPlainText()}\n{path}".lstrip())

    @property
    def _ticked(self) -> list[Any]:
        return [type(m) for m in OFFERED[self.task] if m.name in self.methods.value]


def _is_a_result(layer: Any) -> bool:
    is_ours = layers.role_of(layer) not in ("", layers.RESULT)
    return layers.is_labels(layer) and not (is_ours or layers.is_truth(layer))


def _ask_for_recipe(dock: Dock) -> str:
    return QFileDialog.getOpenFileName(dock, "Add a recipe", "", "Recipes (*.json)")[0]


def _ask_for_results(dock: Dock) -> str:
    return QFileDialog.getExistingDirectory(
        dock, "Add another tool's labels, named like the images"
    )
