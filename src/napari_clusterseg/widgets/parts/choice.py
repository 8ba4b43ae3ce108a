"""The list of a result's labels, in which they are named and chosen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QHeaderView

from napari_clusterseg.objects.columns import unit_of
from napari_clusterseg.widgets.parts.table import RowsView, rounded

_Role = Qt.ItemDataRole
_LABEL, _NAME = 0, 1
_MOST_CHANNELS = 4  # in one cell


class _ClusterModel(QAbstractTableModel):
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
        unit = unit_of(size, unit)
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
            shown = " / ".join(map(rounded, means[:_MOST_CHANNELS]))
            shown += " …" * (len(means) > _MOST_CHANNELS)
            return (str(label), self._names.get(label, ""), rounded(size), shown)[column]
        if role == _Role.DecorationRole and column == _LABEL:
            return QColor.fromRgbF(*self._colors[row].tolist())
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


class ClusterList(RowsView):
    """Each label's colour, name, size and mean. The chosen rows outlast a refill."""

    def __init__(self) -> None:
        model = _ClusterModel()
        super().__init__(model)
        self._model, self.renamed, self.clear = model, model.renamed, model.clear
        self._waiting: tuple[Any, ...] = ()
        self.setMinimumHeight(120)
        header = self.horizontalHeader()
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(_NAME, QHeaderView.ResizeMode.Stretch)

    @property
    def labels(self) -> list[int]:
        return self._model.labels

    @property
    def chosen(self) -> tuple[int, ...]:
        return tuple(sorted(self.labels[at] for at in self.chosen_rows))

    def choose(self, *labels: int) -> None:
        rows = np.flatnonzero(np.isin(self.labels, labels))
        self.choose_rows(rows)
        if len(rows):
            self.reveal(int(rows[0]))

    def fill(self, table: pd.DataFrame, names: Mapping[int, str], colormap: Any, unit: str) -> None:
        """Show `LabelledImage.summary`. A name that is being typed would be lost, so it waits."""
        if self.state() == self.State.EditingState:
            self._waiting = table, names, colormap, unit
            return
        chosen, self._waiting = self.chosen, ()
        self._model.fill(table, names, colormap, unit)
        self.choose(*chosen)

    def closeEditor(self, editor: Any, hint: Any) -> None:
        super().closeEditor(editor, hint)
        if self._waiting:
            self.fill(*self._waiting)
