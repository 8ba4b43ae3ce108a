"""Start a comparison, and follow it in a table, a grid and plots."""

import importlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog, QMainWindow, QMessageBox

from napari_clusterseg.core.noise import Noise
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.widgets.compare.choices import Choices
from napari_clusterseg.widgets.compare.ranking import show_ranking
from napari_clusterseg.widgets.compare.stage import Stage
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts import next_steps
from napari_clusterseg.widgets.parts.controls import Checklist, drop_down, offer
from napari_clusterseg.widgets.parts.dock import (
    Dock,
    Fold,
    button,
    column,
    labelled_rows,
    row,
    text_label,
)
from napari_clusterseg.widgets.parts.inputs import Inputs
from napari_clusterseg.widgets.parts.layers import is_input, is_labels, labels_of, result_of
from napari_clusterseg.widgets.parts.origin import truth_of
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.widgets.scores import TruthPicker, cut_truth
from napari_clusterseg.workflows.compare import figures
from napari_clusterseg.workflows.compare.cases import Case, ComparedInput, cases_of
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.destination import ExportFolder
from napari_clusterseg.workflows.compare.plan import Plan
from napari_clusterseg.workflows.compare.report import export_comparison
from napari_clusterseg.workflows.compare.runs import Group, Showcase, ShownRun
from napari_clusterseg.workflows.compare.statistics import MEASURES
from napari_clusterseg.workflows.compare.typeset import chosen_scores
from napari_clusterseg.workflows.plots import (
    draw_convergence,
    draw_message,
    draw_view_weights,
    plain_palette,
)
from napari_clusterseg.workflows.recipe import Recipe

_TICK = 60  # ms between steps of catching up with the worker
_WIDTH = 500  # pixels; room for the leading scores, and on 1366x768 for the grid too
_MOST_LAYERS = 12  # Further results get their layer when their row is selected.


@dataclass(frozen=True, eq=False)
class _Focus:
    """What the user is looking at."""

    scores: tuple[Comparison, str]
    """The comparison and the name of a measure."""
    scene: Showcase
    overlay: ShownRun


def _confusion(figure: Any, at: _Focus) -> None:
    comparison, run = at.scores[0], at.overlay.run
    group = next(group for group in comparison.groups() if run in group.runs)
    if comparison.has_confusion:
        figures.draw_confusion(_titled(figure, at), group, at.scene.truths[0].reading)
    else:
        draw_message(figure, "A confusion matrix needs a truth of a few classes.")


def _histogram(figure: Any, at: _Focus) -> None:
    if (result := at.overlay.output.result) is None:
        draw_message(figure, "Only our methods on an image have cluster centres to show.")
    else:
        figures.draw_pixel_values(_titled(figure, at), result)


def _titled(figure: Any, at: _Focus) -> Any:
    return figure.add_subplot(title=at.overlay.run.variant.title)


_PLOTS: dict[str, Callable[[Any, _Focus], Any]] = {
    "by setting": lambda f, at: figures.draw_by_setting(f, *at.scores, at.scene.noise),
    "by noise": lambda f, at: figures.draw_by_noise(f, *at.scores),
    "by method": lambda f, at: figures.draw_ranking(f, *at.scores, at.scene.noise),
    "confusion": _confusion,
    "histogram": _histogram,
    "convergence": lambda f, at: draw_convergence(f, at.scene.reports),
    "view weights": lambda f, at: draw_view_weights(f, at.scene.reports),
}


def _plots_for(plan: Plan) -> list[str]:
    """Those that apply, the most telling first."""
    applies = {"by setting": plan.swept is not None, "by noise": len(plan.noises) > 1}
    return [name for name in _PLOTS if applies.get(name, True)]


def _subject(source: LayerInput, truth: Any) -> ComparedInput:
    truth = None if truth is None else cut_truth(truth, source.part)
    arguments = source.arguments()
    (clean,) = arguments.pop("extra_views", [None])
    arguments["data"] = arguments.pop("image")
    return ComparedInput(arguments, truth, source.placement.calibration, clean)


def _labels_within(layer: Any, source: LayerInput) -> Any:
    """A copy, since the user may paint on. Labels that do not fit will cost only their row."""
    labels = labels_of(layer) if result_of(layer) else truth_of(layer)
    with suppress(ValueError):
        labels = cut_truth(labels, source.part)
    return labels.copy()


def _work(comparison: Comparison, cases: Any, progress: Progress) -> None:
    """`cases` is a list, or makes one: listing a folder reads its truths."""
    comparison.run(cases(progress) if callable(cases) else cases, progress)
    importlib.import_module("matplotlib.figure")  # Its first import would hold up the viewer.


class CompareMethods(Dock):
    """Runs several methods on one image or a folder."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.comparison: Comparison | None = None
        self._source: LayerInput | None = None
        self._groups: list[Group] = []
        self._selected: Group | None = None
        self._showing: Iterator[bool] = iter(())
        """What is left to do for showing the selected row."""
        self._chosen_noise: Noise | None = None
        self._mosaics: dict[Showcase, figures.ResultGrid] = {}
        self._done: dict[str, Any] = {}
        """The state that each part of the display last showed."""
        self.inputs, self.truth, self.choices = Inputs(self), TruthPicker(self), Choices(self)
        self.clean = LayerPicker(
            self,
            optional=True,
            label="Clean",
            tooltip="The image without noise, for the PSNR of one that is noisy already.",
        )
        self.runner = Runner(self, self.run)
        self.stage, self.plot = Stage(self), Plot(self, 190)
        self.table = Table(self.runner, "{:.3f}".format)
        self.level, self.plot_name, self.measure = drop_down(()), drop_down(()), drop_down(())
        self.against = drop_down((), label="Test against", tooltip="The row for the paired tests.")
        self.columns = Checklist(label="Columns")
        self._lay_out()
        guarded = self.runner.guarded
        self._timer = self.timer(guarded(self._catch_up))
        self._timer.setInterval(_TICK)
        self.table.selected.connect(guarded(self._select))
        self.level.changed.connect(guarded(lambda _: self.show_all()))
        self.against.changed.connect(guarded(self._test_against))
        for control in (self.choices.folder, self.choices.table):
            control.changed.connect(self._follow_files)
        for control in (self.plot_name, self.measure):
            control.changed.connect(guarded(lambda _: self._draw()))

    def _lay_out(self) -> None:
        choices, guarded = self.choices, self.runner.guarded
        self.table.view.setMinimumHeight(200)
        self.export_button = button(
            "Export all…", guarded(self._ask_and_export), "Save tables, labels, plots and a report."
        )
        self.table.footer.layout().addWidget(self.export_button)
        self.use_button = button(
            "Use these settings", guarded(self.use_settings), "Open the selected row's method."
        )
        show_all = button("Grid", guarded(self.show_all), "Show all the results side by side.")
        self.level.native.setMinimumContentsLength(4)
        show_all.setMaximumWidth(48)
        actions = row(show_all, self.level, self.use_button)
        self._note = text_label()
        self._results = column(
            *(actions, self.table, self._note, labelled_rows(self.against)),
            *(row(self.plot_name, self.measure), self.plot),
            Fold("Columns of the printed tables", self.columns.native),
        )
        self._results.hide()
        self.pin(*self.inputs.main, self.truth.layer, choices.n_clusters, self.runner)
        self.add(self._results)
        self.fold("Noise, repeats and sweep", *choices.variations, self.clean)
        self.fold("Your own rows: settings, recipes, results", *choices.other_rows)
        self.fold("A folder of images", choices.folder, choices.truth_folder, choices.clean_folder)
        self.fold("A feature table", choices.table, choices.truth_column)
        self.fold(
            "Truth's reading, aim and region",
            self.truth.reading,
            self.truth.ignore,
            choices.aim,
            choices.kind,
            *self.inputs.more,
        )
        self.fold(
            "Methods", choices.preset, choices.all_presets, choices.methods.native, expanded=True
        )
        self.inputs.follow_image()
        choices.offer_settings()

    @property
    def is_current(self) -> bool:
        """Whether the work has ended, and all of it is on show."""
        return not (self.runner.is_running or self._timer.isActive())

    def run(self) -> None:
        choices, truth = self.choices, self.truth.layer.value
        options = {"ignore": self.truth.ignore.value, "reading": self.truth.reading.value}
        if choices.table.value or choices.folder.value:
            source, truth = None, None
            plan, cases = self._of_files(**options)
        else:
            source = self.inputs.source(
                views=[] if self.clean.value is None else [self.clean.value]
            )
            results = {each.name: _labels_within(each, source) for each in choices.layers.value}
            options |= {"per_slice": True} if self.inputs.per_slice else {}
            plan = choices.plan(**options, results=results, channel=self.inputs.chosen_channel)
            read = partial(_subject, source, None if truth is None else truth_of(truth))
            cases = [Case(source.name, read)]
        comparison = Comparison(plan)

        self.comparison, self._source, self._selected = comparison, source, None
        self._palette = truth.colormap.map if truth and is_labels(truth) else plain_palette
        self._mosaics, self._done, self._chosen_noise, self._showing = {}, {}, None, iter(())
        self._results.hide()
        self.runner.offer({})
        self.runner.start(partial(_work, comparison, cases), self._sum_up)
        self._timer.start()

    def _of_files(self, **options: Any) -> tuple[Plan, Any]:
        choices = self.choices
        if choices.table.value and choices.folder.value:
            raise ValueError("Both a folder of images and a table are chosen. Clear one of them.")
        if choices.layers.value:
            raise ValueError("A layer is the result on one image. Untick it, or clear the files.")
        plan = choices.plan(**options)
        if choices.table.value:
            truth = choices.truth_column.value.strip() or None
            return plan, partial(cases_of, plan, choices.table.value, truth=truth)
        partners = {"truth": choices.truth_folder.value, "clean": choices.clean_folder.value}
        return plan, partial(cases_of, plan, choices.folder.value, **partners)

    def show_all(self) -> None:
        """Show every result at the chosen noise level."""
        self._selected, self._chosen_noise, self._showing = None, self.level.value, iter(())
        self._done.pop("grid", None)
        self.table.view.selectionModel().clear()
        self._offer_next()
        self._timer.start()

    def use_settings(self) -> None:
        if (recipe := self._selected_recipe) is None:
            return
        identity = self._source and self._source.part.layer
        layers = (each for each in self.viewer.layers if is_input(each))
        self._showing = iter(())
        self.stage.leave()
        layer = next((each for each in layers if each.unique_id == identity), None)
        open_method(self.viewer, recipe, layer)

    @property
    def _selected_recipe(self) -> Recipe | None:
        """None unless the selected row is one of our methods on images."""
        group = self._selected
        if group is None or self.comparison is None or self.comparison.is_of_tables:
            return None
        source, method = group.variant.row.source, group.runs[0].method
        return None if method is None else source if isinstance(source, Recipe) else Recipe(method)

    def _offer_next(self) -> None:
        offered: next_steps.Offer = {}
        if recipe := self._selected_recipe:
            offered = next_steps.process_folder(self.viewer, recipe.for_other_images)
        self.use_button.setEnabled(recipe is not None)
        self.runner.offer(offered | {"export a report": self._ask_and_export})

    def _follow_files(self) -> None:
        """A folder or a table, which may be folded away, takes the place of the layers."""
        of_layers = *self.inputs.main, *self.inputs.more, self.truth.layer, self.clean
        for control in of_layers:
            control.enabled = not (self.choices.folder.value or self.choices.table.value)

    def export(self, folder: str | Path, *, overwrite: bool = False) -> None:
        if self.comparison is None or self.runner.is_running:
            raise ValueError("Export once the comparison has finished or been cancelled.")
        work = partial(
            export_comparison, self.comparison, folder, overwrite, columns=self.columns.value
        )
        self.runner.start(work, lambda _: self.runner.say(f"Saved in {folder}: see report.html."))

    def _ask_and_export(self) -> None:
        if not (folder := QFileDialog.getExistingDirectory(self, "Export the comparison to")):
            return
        try:
            ExportFolder(folder).check()
        except FileExistsError:
            question = "This folder holds files that are named like a comparison's. Replace them?"
            if QMessageBox.question(self, "Export", question) == QMessageBox.StandardButton.Yes:
                self.export(folder, overwrite=True)
        else:
            self.export(folder)

    def _sum_up(self, _: None) -> None:
        assert self.comparison is not None
        failures = (f"⚠ {failure}" for failure in self.comparison.failures)
        told = *dict.fromkeys(self.comparison.notes), *self.comparison.warnings
        self.runner.note(self.comparison.reading, *failures, *told)

    def _catch_up(self) -> None:
        """Do one short step towards showing all that has finished, so the viewer never stalls."""
        if next(self._showing, False):
            self._timer.start()
            return
        is_running = self.runner.is_running
        due = [step for step in self._steps(is_running) if self._done.get(step[0]) != step[1]]
        # The parts take turns: the one that has waited longest goes first.
        turns = {part: turn for turn, part in enumerate(self._done)}
        for part, state, show in sorted(due, key=lambda step: turns.get(step[0], -1))[:1]:
            self._done.pop(part, None)
            self._done[part] = state
            show()
        if due or is_running:
            self._timer.start()

    def _steps(self, is_running: bool) -> Iterator[tuple[str, Any, Callable[[], Any]]]:
        """Each part of the display, the state that it should show, and how to show it."""
        comparison, scene = self.comparison, self._scene
        if comparison is None or not comparison.runs:
            return
        # Measures are added to a scene's runs as it ends, when their agreement becomes known.
        state = len(comparison.runs), len(comparison.runs[-1].measures), is_running
        yield "table", state, partial(self._fill_table, comparison)
        if scene is None:
            return
        if not is_running:
            yield "plot", scene, self._draw
        if comparison.is_of_tables:
            return
        first = next(each for each in comparison.scenes if each.overlays)
        yield "stage", True, partial(self._prepare_stage, comparison, first)
        if self._selected is None:
            shown = scene, len(scene.overlays), scene.disagreement is None
            yield "grid", shown, partial(self._show_grid, comparison, scene)
        # All the layers show one noise level, or the Scores dock would rank them unfairly.
        for place, overlay in enumerate(scene.overlays):
            title = overlay.run.variant.title
            if place < _MOST_LAYERS or self.stage.has_result(title):
                yield f"layer {title}", overlay, partial(self.stage.add_result, scene, overlay)
        if not is_running:
            yield "others", scene, partial(self.stage.remove_all_but, scene)

    def _fill_table(self, comparison: Comparison) -> None:
        plan, main = comparison.plan, comparison.main_measure
        if self._results.isHidden():
            self._results.show()
            self.scroll_to_top()
            if isinstance(window := self.window(), QMainWindow) and self.width() < _WIDTH:
                window.resizeDocks([self.parent()], [_WIDTH], Qt.Orientation.Horizontal)
            self._offer_next()
            levels = [(each.label, each) for each in plan.noises]
            offer(self.level, levels if len(levels) > 1 else [], plan.noises[0])
            offer(self.plot_name, [(name, name) for name in _plots_for(plan)], _plots_for(plan)[0])
            measures = [(MEASURES[name].heading, name) for name in comparison.measures]
            offer(self.measure, measures, main)
            self.columns.offer(measures, [each.name for each in chosen_scores(comparison, None)])
            offer(self.against, [], None)
        if comparison.names[1:] and not self.against.choices:
            offer(self.against, [(v.title, v.title) for v in plan.variants], comparison.against)
        self._groups = comparison.groups()
        explanation = show_ranking(self.table, comparison, self._groups)
        self._note.setText(f"{explanation} Click a row to see its labels.")
        self._reveal_level()

    def _reveal_level(self) -> None:
        """Scroll the table to the rows that the grid shows."""
        if self._selected is None and (scene := self._scene):
            rows = [at for at, group in enumerate(self._groups) if group.noise == scene.noise]
            for position in rows[-1:] + rows[:1]:
                self.table.reveal(position)

    def _test_against(self, title: str) -> None:
        assert self.comparison is not None
        self.comparison.against = title
        self._fill_table(self.comparison)

    def _prepare_stage(self, comparison: Comparison, scene: Showcase) -> None:
        titles = [variant.title for variant in comparison.plan.variants]
        self.stage.prepare(scene, self._source, self._palette, titles)

    def _show_grid(self, comparison: Comparison, scene: Showcase) -> None:
        if scene not in self._mosaics:
            layout = comparison.main_measure, len(comparison.plan.variants)
            self._mosaics[scene] = figures.ResultGrid(scene, *layout, self._palette)
        self.stage.show_grid(scene, np.asarray(self._mosaics[scene].picture(aspect=1)))
        self._name_level(scene)
        self._reveal_level()

    def _select(self, position: int) -> None:
        assert self.comparison is not None
        self._selected = group = self._groups[position]
        self._offer_next()
        if group.error:
            self.runner.note(f"⚠ {group.error}")
        if self.comparison.is_of_tables:
            self._draw()
        elif (found := self.comparison.overlay_of(group)) and "stage" in self._done:
            self._chosen_noise = group.noise
            self._name_level(found[0])
            self._showing = self.stage.showing_result(*found)
            next(self._showing, False)
            for part in ("plot", f"layer {group.variant.title}"):
                self._done.pop(part, None)
            self._timer.start()

    def _name_level(self, scene: Showcase) -> None:
        if scene.noise in self.level.choices:
            with self.level.changed.blocked():
                self.level.value = scene.noise

    @property
    def _scene(self) -> Showcase | None:
        """That of the chosen noise level; until one is chosen, the latest."""
        assert self.comparison is not None
        scenes = [each for each in reversed(self.comparison.scenes) if each.overlays]
        chosen = [each for each in scenes if each.noise == self._chosen_noise]
        return next(iter(chosen + scenes), None)

    def _draw(self) -> None:
        scene = self._scene
        if self.comparison is None or scene is None:
            return
        found = self._selected and self.comparison.overlay_of(self._selected)
        overlay: ShownRun = found[1] if found else scene.overlays[0]
        focus = _Focus((self.comparison, self.measure.value), scene, overlay)
        self.plot.show_figure(lambda figure: _PLOTS[self.plot_name.value](figure, focus))
