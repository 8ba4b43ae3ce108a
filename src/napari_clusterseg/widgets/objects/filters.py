"""A histogram of one column, and the limits on it that objects must keep."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from magicgui.widgets import CheckBox
from psygnal import Signal

from napari_clusterseg.core.arrays import Booleans
from napari_clusterseg.finish.edits import Filter
from napari_clusterseg.widgets.objects.sheet import objects_in_words
from napari_clusterseg.widgets.parts.controls import Control, drop_down, offer, text_box
from napari_clusterseg.widgets.parts.dock import Dock, button, text_label
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.workflows.plots import draw_histogram

_TYPING = 200  # ms without a key before the limits count
_FIRST = ("area", "volume")


class _Limits(Control):
    """The least and the most, each typed or left empty."""

    def __init__(self, **options: Any) -> None:
        self._boxes = text_box("from"), text_box("up to")
        super().__init__(*self._boxes, **options)

    def get_value(self) -> tuple[str, ...]:
        return tuple(box.value.strip() for box in self._boxes)

    def set_value(self, value: tuple[Any, ...]) -> None:
        for box, limit in zip(self._boxes, value, strict=True):
            box.value = "" if limit is None else str(limit)

    def numbers(self) -> list[float | None]:
        try:
            return [float(text) if text else None for text in self.value]
        except ValueError:
            raise ValueError("A limit is a number with a decimal point, such as 12.5.") from None


class Filters:
    """Nothing is removed before its button is pressed. Until then, `rejected` says what would."""

    previewed = Signal()

    def __init__(self, dock: Dock, on_remove: Callable[[], Any]) -> None:
        self._table, self._headings = pd.DataFrame(), dict[str, str]()
        self._span: Any = None
        self.rejected: Booleans = np.empty(0, bool)
        self.column = drop_down((), label="Column", tooltip="Or click a heading in the table.")
        self.plot = Plot(dock, height=110)
        self.plot.setMaximumHeight(110)
        self.plot.setToolTip("Drag across the range to keep.")
        self.limits = _Limits(label="Keep", tooltip="In the column's unit. Either may stay empty.")
        self.edge = CheckBox(text="Remove those that touch the edge")
        self.remove_button = button("", on_remove)
        self.problem = text_label()
        self.widgets = (
            *(self.column, self.plot, self.limits, self.edge),
            *(self.problem, self.remove_button),
        )
        timer = dock.timer(self.preview)
        self.limits.changed.connect(lambda: timer.start(_TYPING))
        self.edge.changed.connect(self.preview)
        self.column.changed.connect(self._follow_column)

    def steps(self) -> list[Filter]:
        steps = [Filter(column="touches_edge", maximum=0)] * self.edge.value
        least, most = self.limits.numbers()
        if self.column.value and (least, most) != (None, None):
            given = {"column": self.column.value, "minimum": least, "maximum": most}
            steps.append(Filter.checked(given))
        return steps

    def clear(self) -> None:
        self.limits.value, self.edge.value = (None, None), False
        self.preview()

    def set_table(self, table: pd.DataFrame, headings: Mapping[str, str]) -> None:
        self._table, self._headings = table, dict(headings)
        names = list(table.drop(columns="label").select_dtypes(["number", "bool"]))
        before = self.column.value
        first = next((name for name in (before, *_FIRST) if name in names), None)
        offer(self.column, [(headings[name], name) for name in names], first)
        if self.column.value != before:
            self.limits.value = None, None
        self.preview()

    def _follow_column(self) -> None:
        self.limits.value = None, None
        self.preview()

    def preview(self) -> None:
        self.rejected, problem = np.zeros(len(self._table), bool), ""
        try:
            for step in self.steps() if len(self._table) else ():
                self.rejected |= np.asarray(step.rejects(self._table))
        except ValueError as error:
            self.rejected[:], problem = False, str(error)
        self.problem.setText(problem)
        self.problem.setVisible(bool(problem))
        count = int(self.rejected.sum())
        self.remove_button.setText(f"Remove {objects_in_words(count)}")
        self.remove_button.setEnabled(count > 0)
        if (name := self.column.value) is not None:
            values = self._table[name].to_numpy(float, na_value=np.nan)
            self.plot.show_later(partial(self._draw, values, self.rejected, self._headings[name]))
        self.previewed.emit()

    def _draw(self, values: np.ndarray, rejected: Booleans, heading: str, figure: Any) -> None:
        from matplotlib.widgets import SpanSelector

        if self._span is not None:
            self._span.disconnect_events()
        axes = draw_histogram(figure, values, rejected, heading)
        shown = axes.get_xlim()  # The selector would stretch it to 0.
        self._span = SpanSelector(axes, self._follow_drag, "horizontal", props={"alpha": 0.3})
        axes.set_xlim(shown)

    def _follow_drag(self, least: float, most: float) -> None:
        """A limit beyond all the objects is left open, so that it does not bind other images."""
        values = self._table[self.column.value]
        limits = (least, least > values.min()), (most, most < values.max())
        self.limits.value = [
            f"{at:.4g}" if binds and least < most else None for at, binds in limits
        ]
