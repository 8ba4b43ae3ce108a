"""The "Find and measure objects" dock: from an image, or any labels, to a table of objects."""

import itertools
from functools import partial
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QSpinBox

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish import edits
from napari_clusterseg.methods.object_finder import ObjectFinder
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.objects.compartments import Cells, Children
from napari_clusterseg.widgets.objects.filters import Filters
from napari_clusterseg.widgets.objects.finder import Finder
from napari_clusterseg.widgets.objects.saving import Saving
from napari_clusterseg.widgets.objects.sheet import ObjectSheet, objects_in_words
from napari_clusterseg.widgets.objects.stroke import CutButton
from napari_clusterseg.widgets.objects.types import Types
from napari_clusterseg.widgets.parts import layers, next_steps
from napari_clusterseg.widgets.parts.dock import (
    Dock,
    Fold,
    column,
    labelled_rows,
    row,
    text_label,
)
from napari_clusterseg.widgets.parts.features import LiveMeasurements
from napari_clusterseg.widgets.parts.given import GivenLayer, is_made_on
from napari_clusterseg.widgets.parts.placement import Placement
from napari_clusterseg.widgets.parts.recipes import RecipeControls
from napari_clusterseg.widgets.parts.steps import ShownLabels, Steps, steps_in_order
from napari_clusterseg.widgets.parts.worker import Actions
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.result import Result

_LARGEST_SIZE = 9_999_999  # pixels
_POLLING = 300  # ms; a table that is out of date for longer is greyed out
_OUTDATED = "⚠ The table was measured on another image, or with other settings. Press Measure."
_SLIPPED = "⚠ The objects no longer lie on their image. Their intensities are from where they lay."
_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine")


def _holds_labels(layer: Any) -> bool:
    """napari opens 8-bit and 16-bit masks as images."""
    is_mask = layers.is_input(layer) and not layers.is_picture(layer)
    return is_mask or layers.is_labels(layer)


def _has_objects(recipe: Recipe) -> bool:
    """Labels from elsewhere may just as well be a mask, or classes."""
    was_split = any(isinstance(edit, edits.SplitObjects) for edit in recipe.edits)
    return was_split or (recipe.has_method and recipe.finds_objects)


class FindObjects(Dock):
    """Image, channel, kind and Run are in view. All else comes with the objects."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.finder = Finder(self)
        self.inputs, self.runner = inputs, runner = self.finder.inputs, self.finder.runner
        self.layer = ShownLabels(
            self,
            _holds_labels,
            keeps_image=True,
            label="Objects",
            tooltip="What Run has found, or any other labels.",
        )
        self.steps = Steps(self, self.layer, runner, measures=True)
        self.sheet = ObjectSheet(self, self.layer, runner)
        self.table = self.sheet.table
        self.filters = Filters(self, runner.guarded(self.remove_rejected))
        self.cells = Cells(inputs, self.steps, runner)
        self.spots = Children(self, inputs, self.steps, runner, self.sheet)
        self.cut = CutButton(self, runner, self.steps.in_sight, self._cut)
        self.least = QSpinBox(maximum=_LARGEST_SIZE, prefix="from ", suffix=" px")
        self.least.setSpecialValueText("without specks")
        self.least.setToolTip("The least size of an object (min_size). 1 keeps all.")
        self.types = Types(self, self.layer, runner, self.sheet)
        self.saving = Saving(self, self.layer, runner, self.sheet)
        self.recipes = RecipeControls(
            self, runner, self.finder.recipe, self.set_recipe, self.layer, has_model=False
        )
        self.recipe_steps, self.outdated = text_label(), text_label()
        self.buttons = self._make_buttons()
        self._lay_out()
        self._poll = self.timer(self._refresh)
        self._connect()
        self.finder.start()
        self._follow_layer()
        self._start_on_one_image()

    def _make_buttons(self) -> dict[str, Any]:
        actions: Actions = {
            "Measure": (self.measure, "Measure these labels in the image that is chosen above."),
            "Split into objects": (
                self.split_objects,
                "Number the separate objects of the chosen rows, or of the foreground.",
            ),
            "Delete": (self.delete, "First click objects or rows. Ctrl-click adds one."),
            "Merge": (self.merge, "Make one object of those that are chosen."),
            "Process a folder…": (self._process_folder, "Do the same to every image of a folder."),
        }
        return self.runner.buttons(actions)

    def _lay_out(self) -> None:
        named = self.buttons
        self._choosing = labelled_rows(self.layer)
        self._splitting = row(named["Split into objects"], self.least)
        self.pin(*self.finder.main, self._choosing, self.sheet.count)
        self.pin(self.outdated, named["Measure"], self._splitting)
        undo = self.steps.undo_button
        self._corrections = row(named["Delete"], named["Merge"], self.cut.button, undo)
        self._listing = column(self.table, self._corrections)
        self._listing.layout().setStretch(0, 1)
        self.pin(self._listing, fills=True)
        self.filter_fold = self.fold("Histogram and filters", *self.filters.widgets)
        self._folds = (
            self.filter_fold,
            self.fold("Cells around nuclei", *self.cells.widgets),
            self.fold("Spots in each object", *self.spots.widgets),
            self.fold("Types", *self.types.widgets),
            self.fold("Save labels and outlines", *self.saving.widgets),
        )
        self.fold("Size, polarity and region", *self.finder.more)
        folder = named["Process a folder…"]
        self.fold("Recipe and folders", self.recipe_steps, *self.recipes.widgets, folder)

    def _connect(self) -> None:
        self.finder.found.connect(self._show_found)
        self.layer.changed.connect(self._follow_layer)
        self.layer.moved.connect(self._choose_its_image)
        self.layer.listen("set_data", lambda: self._poll.start(_POLLING))
        self.inputs.image.changed.connect(self._follow_image)
        self.inputs.image.picked.connect(self._uncover_image)
        for event in ("data", "scale", "units"):
            self.inputs.image.listen(event, self._follow_reading)
        for picker, event in itertools.product((self.inputs.image, self.layer), _TRANSFORMS):
            picker.listen(event, lambda: self._poll.start(_POLLING))
        for control in (self.inputs.axes, self.inputs.scope, self.inputs.channels):
            control.changed.connect(self._follow_reading)
        self.sheet.filled.connect(self._follow_table)
        for fold in self.findChildren(Fold):
            fold.opened.connect(partial(self._close_others, fold))
        self.filters.previewed.connect(lambda: self.sheet.show_rejected(self.filters.rejected))
        self.table.view.horizontalHeader().sectionClicked.connect(self._follow_heading)
        self.steps.taken.connect(self._refresh)
        self.runner.started.connect(self._refresh)
        self.runner.finished.connect(self._refresh)
        self.listen(self.viewer.layers.events.removed, self._follow_removal)
        self.listen(self.viewer.layers.events.inserted, self._refresh)

    @property
    def is_current(self) -> bool:
        """Whether all work has ended, and the table shows its outcome."""
        return self.sheet.is_current and not self.runner.is_running

    def set_recipe(self, recipe: Recipe) -> None:
        """Show a recipe's settings, and let Run repeat its steps. A method's opens its widget."""
        if not recipe.method.finds_objects:
            open_method(self.viewer, recipe, self.inputs.image.value)
            return
        self.finder.set_recipe(recipe)
        self._show_settings_of(recipe)

    def take(self, layer: Any, labels: tuple[int, ...] = ()) -> None:
        """Go on from another dock's result: to objects of these labels, or of its foreground."""
        self.layer.value = layer
        self._choose_its_image()
        recipe = (result := layers.result_of(layer)) and result.recipe
        is_classes = recipe and not (recipe.finds_objects or recipe.method.finds_regions)
        self.runner.guarded(partial(self.split_objects, labels) if is_classes else self.measure)()

    def measure(self) -> None:
        layer = self.steps.in_sight()
        if not self._needs_adopting(layer):
            result = layers.calibrated_history(layer).seeing(layers.snapshot(layer)).current
            self.runner.start(result.measure, lambda _: self._show_found(layer))
            return
        image = self.inputs.image.value
        source = None if image in (None, layer) else self.inputs.source()
        given = GivenLayer.of(self.viewer, layer, source, self._is_sliced)

        def work(progress: Progress) -> Result:
            result = given.result(progress, splits_mask=True)
            result.measure(progress)
            return result

        def show(result: Result) -> None:
            self._show_found(given.show(self.viewer, result))
            if isinstance(result.recipe.method, ObjectFinder):
                self.finder.set_recipe(result.recipe)
            self.inputs.per_slice = result.recipe.method.per_slice
            self.runner.say("" if source else "With no image, only shapes are measured.")

        self.runner.start(work, show)

    def split_objects(self, labels: tuple[int, ...] = ()) -> None:
        layer = self.steps.in_sight()
        history, shown = layers.calibrated_history(layer), layers.snapshot(layer)
        chosen = labels or tuple(self.sheet.chosen["label"].unique().tolist())
        edit = edits.SplitObjects(labels=chosen, min_size=self.least.value() or None)
        placement, name = layers.placement_of(layer), f"{layer.name} objects"

        def work(progress: Progress) -> Result:
            result = history.seeing(shown).edited(edit, progress).result
            result.measure(progress)
            return result

        def show(result: Result) -> None:
            self._show_found(layers.add_result(self.viewer, result, name, placement))
            layer.visible = False
            self.runner.say(f"Done: {edit}.")

        self.runner.start(work, show)

    def delete(self) -> None:
        chosen = self._chosen("the objects to delete")
        message = f"Deleted {objects_in_words(len(chosen))}."
        self.steps.edit(*_deletions(chosen, self.sheet.rows), message=message)

    def merge(self) -> None:
        measured = self.sheet.current().table
        chosen = self._chosen("two or more objects", least=2)
        frames = chosen["frame"].unique().tolist() if "frame" in chosen else [None]
        if len(frames) > 1:
            raise ValueError("Only objects of one frame can be merged.")
        # The first keeps its number, and so its notes.
        notes = chosen.drop(columns=measured.columns).astype("string")
        n_blanks = notes.fillna("").eq("").sum(axis=1).to_numpy()
        labels = chosen["label"].iloc[n_blanks.argsort(kind="stable")]
        self.steps.edit(edits.Merge(labels=tuple(labels.tolist()), frame=frames[0]))
        self.table.choose(())  # Or the next merge would take these in too.

    def remove_rejected(self) -> None:
        """A filter on a column that only this layer has, such as a note, is a correction."""
        found, steps = self.sheet.current(), list[edits.Edit]()
        counts = tuple(f"{name}_count" for name in self.sheet.live.counted)
        self.filters.preview()  # A limit may only just have been typed.
        for step in self.filters.steps():
            if step.column in found.table and not step.column.endswith(counts):
                steps.append(step)
            else:
                steps += _deletions(self.sheet.rows[step.rejects(self.sheet.rows)], self.sheet.rows)
        count = int(self.filters.rejected.sum())
        self.steps.edit(*steps, message=f"Removed {objects_in_words(count)}.")
        self.filters.clear()

    def _cut(self, points: Floats) -> None:
        self.steps.edit(edits.Cut(points=tuple(map(tuple, points.tolist()))))

    def _chosen(self, what: str, least: int = 1) -> pd.DataFrame:
        if len(self.sheet.chosen) < least:
            raise ValueError(f"First click {what}, in the image or the table. Ctrl-click adds one.")
        self.sheet.show_chosen_frame()
        return self.sheet.chosen

    def _process_folder(self) -> None:
        next_steps.open_folder_dock(self.viewer, self.recipes.for_other_images())

    def _show_found(self, layer: Any) -> None:
        layers.require_present(self.viewer.layers, layer)
        LiveMeasurements.of(self.viewer, layer).notice()
        self.layer.value = layer
        self._choose_its_image()
        self._uncover_image()
        self._show_settings_of(layer.metadata["result"].recipe)

    def _show_settings_of(self, recipe: Recipe) -> None:
        self.cells.follow(recipe)
        self.spots.follow(recipe)

    @property
    def _is_sliced(self) -> bool:
        """Other programs' labels are measured whole, so one slice stands for each."""
        return self.inputs.scope.value in ("slices", "slice") and "Z" in self.inputs.axes.value

    def _needs_adopting(self, layer: Any) -> bool:
        """Whether it is no result yet, or not one of the image as that is chosen now."""
        image, axes = self.inputs.image.value, self.inputs.axes.value
        if not layers.is_result(layer) or image is None or not layers.is_picture(image):
            return not layers.is_result(layer)
        part, recipe = layer.metadata["placement"].part, layer.metadata["result"].recipe
        if part is None or not {id(each.data) for each in self.inputs.layers} <= part.arrays:
            return True
        # A method's labels depend on how it read the stack, so only a run reads it anew.
        is_alike = (axes or part.axes, self._is_sliced) == (part.axes, recipe.method.per_slice)
        return part.layer != image.unique_id or not (recipe.has_method or is_alike)

    def _uncover_image(self) -> None:
        layer = self.layer.value
        if self.inputs.layers and not (layer and self._needs_adopting(layer)):
            layers.uncover(self.viewer.layers, self.inputs.layers)

    def _follow_removal(self, event: Any) -> None:
        """The list of objects has moved on by itself, perhaps to those of another image."""
        (self._follow_image if layers.is_own_labels(event.value) else self._refresh)()

    def _follow_image(self) -> None:
        """The table is never that of another image, unless the user asks for it."""
        image, layer = self.inputs.image.value, self.layer.value
        if image is not None and (layer is None or layers.placement_of(layer).part):
            own = (each for each in self.viewer.layers if layers.comes_from(each, image.unique_id))
            shown = [each for each in own if layers.is_result(each) and each.visible]
            if layer is None or not layers.comes_from(layer, image.unique_id):
                self.layer.value = shown[-1] if shown else None
        self._follow_reading()

    def _follow_reading(self, *_: object) -> None:
        image, axes = self.inputs.image.value, self.inputs.axes.value or "YX"
        unit = "pixel" if image is None else Placement.of(image, axes).measures("Z" in axes)[1]
        lengths = *self.cells.form.controls.values(), self.spots.form.controls["size"]
        for control in (*lengths, self.finder.size):
            control.label = f"{control.name.capitalize()} ({unit.replace('pixel', 'px')})"
        self._refresh()

    def _close_others(self, opened: Fold) -> None:
        """There is room for one beneath the table."""
        for fold in self.findChildren(Fold):
            fold.expand(fold is opened)

    def _start_on_one_image(self) -> None:
        """A file that waits to be measured gets its image. Else the image gets its objects."""
        if self.layer.value is not None and not layers.is_result(self.layer.value):
            self._choose_its_image()
        self._follow_image()

    def _choose_its_image(self) -> None:
        layer, images = self.layer.value, filter(layers.is_input, self.viewer.layers)
        own = [image for image in images if layer is not None and is_made_on(layer, image)]
        if own and not set(own) & set(self.inputs.image.layers):
            self.inputs.image.set_image(own[0])

    def _follow_layer(self) -> None:
        result = self.layer.value and layers.result_of(self.layer.value)
        if result and _has_objects(result.recipe):
            LiveMeasurements.of(self.viewer, self.layer.value)
        self.filters.clear()
        self.sheet.refill()

    def _follow_table(self) -> None:
        self.filters.set_table(self.sheet.rows, self.sheet.headings)
        if self.sheet.is_measured:
            self.finder.follow(self.layer.value.metadata["result"].recipe)
        self._refresh()

    def _follow_heading(self, at: int) -> None:
        name = self.sheet.rows.columns[at]
        if name in self.filters.column.choices and not any(self.filters.limits.value):
            self.filters.column.value = name

    def _refresh(self, *_: object) -> None:
        layer, is_measured = self.layer.value, self.sheet.is_measured
        recipe = layer.metadata["result"].recipe if layer and layers.is_result(layer) else None
        self._choosing.setVisible(any(map(_holds_labels, self.viewer.layers)))
        is_outdated = layer is not None and self._needs_adopting(layer)
        is_waiting = layer is not None and not is_measured and self.sheet.is_current
        image = self.inputs.image.value
        has_slipped = is_measured and image is not None and layers.has_slipped(layer, image)
        self.outdated.setText(_OUTDATED if is_outdated else _SLIPPED)
        self.outdated.setVisible(is_measured and (is_outdated or has_slipped))
        self.buttons["Measure"].setVisible(is_outdated or is_waiting)
        self._splitting.setVisible(recipe is not None and not _has_objects(recipe))
        for widget in (self.sheet.count, self._listing, *self._folds):
            widget.setVisible(is_measured)
        # A second job would overtake the first, which would then be lost.
        is_ready = not (self.runner.is_running or self.sheet.is_behind)
        starters = self.buttons["Measure"], self._splitting, self._corrections, self.runner.links
        self.enable((*starters, *self._folds), is_ready)
        self.enable([self.table], not self.sheet.is_behind)
        if not self.sheet.is_current:
            self._poll.start(_POLLING)
        offered = {"sort into types": self.types.sort, "process a folder": self._process_folder}
        self.runner.offer(offered if is_measured and len(self.sheet.rows) else {})
        self.steps.refresh()
        self.recipe_steps.setText(steps_in_order(recipe))
        self.recipe_steps.setVisible(bool(recipe and recipe.edits))


def _deletions(rows: pd.DataFrame, table: pd.DataFrame) -> list[edits.Edit]:
    """One step, or one for each frame where frames share their numbers."""
    groups: Any = [(None, rows)] if table["label"].is_unique else rows.groupby("frame")
    return [
        edits.MakeBackground(labels=tuple(part["label"].tolist()), frame=frame)
        for frame, part in groups
        if len(part)
    ]
