"""A read-only table that sorts numbers as numbers, marks winners, and copies and exports."""

import html
import math
from collections.abc import Callable, Collection, Mapping
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from qtpy.QtCore import (
    QAbstractTableModel,
    QItemSelection,
    QItemSelectionModel,
    QModelIndex,
    Qt,
    Signal,
)
from qtpy.QtGui import QColor, QFont, QKeySequence, QShortcut
from qtpy.QtWidgets import QApplication, QTableView, QWidget

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.io.writing import csv_text, write_csv
from napari_clusterseg.widgets.parts.dock import ask_to_save, button, column, row
from napari_clusterseg.widgets.parts.worker import Runner

_Role = Qt.ItemDataRole
_BEST = QColor(60, 170, 90, 90)  # translucent, so that they suit both themes
_TINT = QColor(230, 50, 50, 90)
_WIDEST_COLUMN = 220  # pixels
_WIDEST_KEPT = 80  # pixels
_MOST_AT_ONCE = 100_000  # cells; more are copied and exported in a worker
_NO_ROWS: Integers = np.empty(0, np.intp)


def _is_missing(value: object) -> bool:
    return value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value))


def rounded(value: float) -> str:
    """A measurement, to three digits or to a whole number."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def _numbers_first(value: object) -> tuple[int, Any]:
    return (0, value) if isinstance(value, Real) else (1, str(value).casefold())


class _FrameModel(QAbstractTableModel):
    def __init__(self, fraction: Callable[[Any], str]) -> None:
        super().__init__()
        self.frame = pd.DataFrame()
        self.order = _NO_ROWS
        """The frame's row at each place in the view."""
        self.is_tinted = np.empty(0, bool)
        self._fraction = fraction
        self._columns: list[np.ndarray] = []
        self._headings: list[tuple[str, str]] = []
        self._best: set[tuple[int, int]] = set()
        self._sorting = -1, False

    def fill(
        self, frame: pd.DataFrame, headings: list[tuple[str, str]], best: set[tuple[int, int]]
    ) -> None:
        self.beginResetModel()
        self.frame, self._headings, self._best = frame, headings, best
        # pandas would turn whole numbers with gaps into floats.
        self._columns = [
            values.to_numpy(None if isinstance(values.dtype, np.dtype) else object)
            for _, values in frame.items()
        ]
        self.is_tinted = np.zeros(len(frame), bool)
        self.order = self._sorted()
        self.endResetModel()

    def sort(self, column: int, order: Any = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self._sorting = column, order == Qt.SortOrder.DescendingOrder
        self.order = self._sorted()
        self.endResetModel()

    def _sorted(self) -> Integers:
        column, descending = self._sorting
        if not 0 <= column < len(self._headings):
            return np.arange(len(self.frame))
        values = self.frame.iloc[:, column].reset_index(drop=True)
        if not pd.api.types.is_numeric_dtype(values):
            values = values.astype(object).map(_numbers_first, na_action="ignore")
        return values.sort_values(ascending=not descending, kind="stable").index.to_numpy()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.order)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._headings)

    def headerData(self, section: int, orientation: Any, role: Any = _Role.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return self.data(self.index(section, 0)) if role == _Role.DisplayRole else None
        if section >= len(self._headings):
            return None
        heading, tooltip = self._headings[section]
        is_tooltip = role == _Role.ToolTipRole
        return heading if role == _Role.DisplayRole else tooltip if is_tooltip else None

    def _as_text(self, value: Any) -> str:
        if _is_missing(value):
            return ""
        is_fraction = isinstance(value, Real) and not isinstance(value, Integral)
        return self._fraction(value) if is_fraction else str(value)

    def data(self, index: QModelIndex, role: Any = _Role.DisplayRole) -> Any:
        at = self.order[index.row()]
        value = self._columns[index.column()].item(at)
        if role == _Role.DisplayRole:
            return self._as_text(value)
        if role == _Role.ToolTipRole and isinstance(value, str) and value:
            return f"<p>{html.escape(value)}</p>"
        if role == _Role.TextAlignmentRole and isinstance(value, Real):
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role == _Role.BackgroundRole and self.is_tinted[at]:
            return _TINT
        if (at, index.column()) in self._best:
            if role == _Role.BackgroundRole:
                return _BEST
            if role == _Role.FontRole:
                font = QFont()
                font.setBold(True)
                return font
        return None


class RowsView(QTableView):
    """Low rows that are chosen whole, and quickly however many they are."""

    def __init__(self, model: QAbstractTableModel) -> None:
        super().__init__()
        self.setModel(model)
        self.setWordWrap(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        self.horizontalHeader().setResizeContentsPrecision(20)
        # With the view's, the header would look through every chosen row each time it is drawn.
        self.horizontalHeader().setSelectionModel(QItemSelectionModel(model, self))

    @property
    def chosen_rows(self) -> Integers:
        spans = [np.arange(s.top(), s.bottom() + 1) for s in self.selectionModel().selection()]
        return np.unique(np.concatenate([_NO_ROWS, *spans]))

    def choose_rows(self, rows: Integers) -> None:
        """Choose these rows, given in ascending order, and no others."""
        model, selection = self.model(), QItemSelection()
        runs = np.split(rows, np.flatnonzero(np.diff(rows) > 1) + 1) if len(rows) else []
        for run in runs:
            last = model.index(int(run[-1]), model.columnCount() - 1)
            selection.select(model.index(int(run[0]), 0), last)
        self.selectionModel().select(selection, QItemSelectionModel.SelectionFlag.ClearAndSelect)

    def reveal(self, row: int) -> None:
        """Scroll up or down to it. The next click on any row then counts as going to that."""
        across = self.horizontalScrollBar().value()
        self.scrollTo(self.model().index(row, 0))
        self.horizontalScrollBar().setValue(across)
        self.selectionModel().clearCurrentIndex()


class Table(QWidget):
    """Shows a DataFrame, with each `fraction` as text. Errors in exporting it go to `runner`."""

    selected = Signal(int)
    """The position in the frame of the row that the user went to."""

    def __init__(
        self,
        runner: Runner,
        fraction: Callable[[Any], str] = "{:.4f}".format,
        catch_up: Callable[[], Any] = lambda: None,
    ) -> None:
        super().__init__()
        self._catch_up = catch_up
        """Called before the rows are copied or exported."""
        self.file_name = "table.csv"
        """What the dialog for exporting proposes."""
        self._runner = runner
        self._model = _FrameModel(fraction)
        self._chosen = _NO_ROWS
        self.view = RowsView(self._model)
        self.view.setMinimumHeight(80)
        self.view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.view.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.view.horizontalHeader().setMaximumSectionSize(_WIDEST_COLUMN)
        self.view.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.DescendingOrder)
        self.view.setSortingEnabled(True)
        self.view.horizontalScrollBar().valueChanged.connect(self._follow_scroll)
        self.view.selectionModel().currentRowChanged.connect(self._announce)
        self.view.selectionModel().selectionChanged.connect(self._note_choice)
        self._model.modelReset.connect(lambda: self.choose(self._chosen))
        shortcut = QShortcut(QKeySequence(QKeySequence.StandardKey.Copy), self.view)
        shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)
        shortcut.activated.connect(runner.guarded(self.copy))
        self.footer = row(
            button(
                "Copy", runner.guarded(self.copy), "Copy the table, to paste into a spreadsheet."
            ),
            button("Export CSV…", runner.guarded(self._ask_and_export)),
        )
        column(self.view, self.footer, within=self).layout().setStretch(0, 1)

    @property
    def frame(self) -> pd.DataFrame:
        return self._model.frame

    @property
    def chosen_rows(self) -> Integers:
        """By their positions in the frame, so sorting does not change them."""
        return self._chosen

    def choose(self, positions: ArrayLike) -> None:
        self.view.choose_rows(np.flatnonzero(np.isin(self._model.order, positions)))

    def reveal(self, position: int) -> None:
        self.view.reveal(int(np.argmax(self._model.order == position)))

    def reveal_column(self, name: str) -> None:
        left = self.view.horizontalHeader().sectionPosition(self.frame.columns.get_loc(name))
        self._follow_scroll(left)
        self.view.updateGeometries()
        self.view.horizontalScrollBar().setValue(left)

    def tint(self, is_tinted: np.ndarray) -> None:
        """Tint these rows red, until the next frame."""
        self._model.is_tinted = is_tinted
        self.view.viewport().update()

    def set_frame(
        self,
        frame: pd.DataFrame,
        higher_is_better: Mapping[str, bool | None] | None = None,
        tooltips: Mapping[str, str] | None = None,
        headings: Mapping[str, str] | None = None,
        marked: Collection[tuple[int, str]] = (),
    ) -> None:
        """Show these rows, keeping the sorting. A column with a direction gets an arrow.

        `marked` names the cells to show in green, each by its row's position and its column.
        """
        titles = []
        for name in frame.columns:
            title, tooltip = (headings or {}).get(name, name), (tooltips or {}).get(name, "")
            if (higher := (higher_is_better or {}).get(name)) is not None:
                title += " ↑" if higher else " ↓"
                tooltip += " Higher is better." if higher else " Lower is better."
            titles.append((str(title), tooltip.strip()))
        best = {(at, frame.columns.get_loc(name)) for at, name in marked if name in frame}
        self._chosen = _NO_ROWS
        is_refill = frame.size > _MOST_AT_ONCE and frame.columns.equals(self.frame.columns)
        self._model.fill(frame, titles, best)
        if not is_refill:
            self.view.resizeColumnsToContents()

    def copy(self) -> None:
        self._with_rows(partial(csv_text, delimiter="\t"), QApplication.clipboard().setText)

    def export(self, path: str | Path, *, overwrite: bool = False) -> None:
        self._with_rows(
            partial(write_csv, path, overwrite=overwrite),
            lambda _: self._runner.note(f"Saved {Path(path).name}."),
        )

    def _with_rows(self, work: Callable[[Any], Any], on_done: Callable[[Any], Any]) -> None:
        self._catch_up()
        rows = self.frame.iloc[self._model.order]
        if rows.size <= _MOST_AT_ONCE:
            on_done(work(rows))
        else:
            self._runner.beside().start(lambda _: work(rows), on_done)

    def _ask_and_export(self) -> None:
        if path := ask_to_save(self, "Export CSV", self.file_name, "CSV (*.csv)"):
            self.export(path, overwrite=True)  # The dialog has asked.

    def _follow_scroll(self, position: int) -> None:
        """A narrow first column says whose each row is, so it stays in sight."""
        width = self.view.columnWidth(0)
        self.view.verticalHeader().setVisible(width <= min(position, _WIDEST_KEPT))

    def _note_choice(self) -> None:
        self._chosen = np.sort(self._model.order[self.view.chosen_rows])

    def _announce(self, current: QModelIndex) -> None:
        if current.isValid():
            self.selected.emit(int(self._model.order[current.row()]))
