"""A list of the labels in a layer: colour, a name to type, size and mean intensity."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QItemSelection, QModelIndex, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView, QTableView

_Role = Qt.ItemDataRole
_LABEL, _NAME = 0, 1
_MOST_CHANNELS = 4  # in one cell


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


class _Model(QAbstractTableModel):
    renamed = Signal(int, str)

    def __init__(self) -> None:
        super().__init__()
        self.labels: list[int] = []
        self._headings = ("Label", "Name", "Area", "Mean")
        self._names: Mapping[int, str] = {}
        self._colors = self._values = np.empty((0, 0))

    def fill(self, table: pd.DataFrame, names: Mapping[int, str], colormap: Any, unit: str) -> None:
        self.beginResetModel()
        self.labels, self._names = table["label"].tolist(), names
        self._values = table.drop(columns="label").to_numpy()
        self._colors = colormap.map(np.array([0, *self.labels]))[1:]
        size = table.columns[1]
        unit = "px" if unit == "pixel" else unit + ("²" if size == "area" else "³")
        self._headings = ("Label", "Name", f"{size.capitalize()}, {unit}", "Mean")
        self.endResetModel()

    def clear(self) -> None:
        self.beginResetModel()
        self.labels = []
        self.endResetModel()

    def rowCount(self, parent: QModelIndex | None = None) -> int:
        return len(self.labels)

    def columnCount(self, parent: QModelIndex | None = None) -> int:
        return len(self._headings)

    def headerData(self, section: int, orientation: Any, role: Any = _Role.DisplayRole) -> Any:
        is_heading = orientation == Qt.Orientation.Horizontal and role == _Role.DisplayRole
        return self._headings[section] if is_heading else None

    def flags(self, index: QModelIndex) -> Any:
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsEditable if index.column() == _NAME else flags

    def data(self, index: QModelIndex, role: Any = _Role.DisplayRole) -> Any:
        row, column = index.row(), index.column()
        if role in (_Role.DisplayRole, _Role.EditRole):
            label, (size, *means) = self.labels[row], self._values[row].tolist()
            shown = " / ".join(map(_number, means[:_MOST_CHANNELS]))
            shown += " …" * (len(means) > _MOST_CHANNELS)
            return (str(label), self._names.get(label, ""), _number(size), shown)[column]
        if role == _Role.DecorationRole and column == _LABEL:
            return QColor.fromRgbF(*self._colors[row, :3].tolist())
        if role == _Role.ToolTipRole and column == _NAME:
            return "Double-click to type a name."
        if role == _Role.TextAlignmentRole and column > _NAME:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None

    def setData(self, index: QModelIndex, value: Any, role: Any = _Role.EditRole) -> bool:
        label, name = self.labels[index.row()], str(value).strip()
        if name != self._names.get(label, ""):
            self.renamed.emit(label, name)
        return True


class ClusterList(QTableView):
    """Several rows can be chosen. The choice outlasts a refill."""

    def __init__(self) -> None:
        super().__init__()
        self._model = _Model()
        self.renamed = self._model.renamed
        self.setModel(self._model)
        self.setMinimumHeight(120)
        self.setWordWrap(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + 8)
        header = self.horizontalHeader()
        header.setResizeContentsPrecision(20)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(_NAME, QHeaderView.ResizeMode.Stretch)

    @property
    def labels(self) -> list[int]:
        return self._model.labels

    @property
    def chosen(self) -> tuple[int, ...]:
        return tuple(sorted(self.labels[at.row()] for at in self.selectionModel().selectedRows()))

    def choose(self, *labels: int) -> None:
        rows, selection = np.flatnonzero(np.isin(self.labels, labels)).tolist(), QItemSelection()
        for row in rows:
            selection.select(self._model.index(row, 0), self._model.index(row, 3))
        self.selectionModel().select(selection, self.selectionModel().SelectionFlag.ClearAndSelect)
        if rows:
            self.scrollTo(self._model.index(rows[0], 0))

    def fill(self, table: pd.DataFrame, names: Mapping[int, str], colormap: Any, unit: str) -> None:
        """Show `Objects.summary`."""
        chosen = self.chosen
        self._model.fill(table, names, colormap, unit)
        self.choose(*chosen)

    def clear(self) -> None:
        self._model.clear()
