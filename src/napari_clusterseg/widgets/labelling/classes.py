"""The class list: a button for each class, with its colour and its key."""

import html
from collections.abc import Callable
from functools import partial
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtGui import QColor, QIcon, QPixmap
from qtpy.QtWidgets import (
    QAction,
    QColorDialog,
    QComboBox,
    QGridLayout,
    QInputDialog,
    QLineEdit,
    QPushButton,
    QSizePolicy,
    QWidget,
)

from napari_clusterseg.widgets.labelling.session import Session
from napari_clusterseg.widgets.parts.dock import button
from napari_clusterseg.workflows.projects import LabelClass, Project

_COLUMNS = 3
_SWATCH = 14  # pixels


def class_names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def key_button(text: str, on_click: Callable[[], Any], tooltip: str = "") -> QPushButton:
    """One that never takes the focus, or napari's space bar would press it again."""
    push = button(text, on_click, tooltip)
    push.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    push.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    return push


def key_list(on_choice: Callable[[int], Any]) -> QComboBox:
    """A drop-down list that leaves the keys to the dock, and that long entries do not widen."""
    box = QComboBox(focusPolicy=Qt.FocusPolicy.NoFocus)
    box.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
    box.activated.connect(on_choice)
    return box


class ClassButtons(QWidget):
    """A click on a class does what its key does: it calls `choose` with the class's id."""

    def __init__(self, session: Session, choose: Callable[[int], Any]) -> None:
        super().__init__()
        self._session, self._choose = session, session.action(choose)
        self._classes: tuple[LabelClass, ...] = ()
        self.buttons: dict[int, QPushButton] = {}
        self.new = QLineEdit(placeholderText="Add a class…")
        self.new.setToolTip("Type its name and press Enter.")
        self.new.setFocusPolicy(Qt.FocusPolicy.ClickFocus)
        self.new.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.new.returnPressed.connect(session.action(self._add))
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setSpacing(3)
        for at in range(_COLUMNS):
            self._grid.setColumnStretch(at, 1)
        session.layers.bind({key: partial(self._press, key) for key in "1234567890"})
        session.follow(self._refresh)

    def _press(self, key: str) -> None:
        for each in self._classes:
            if each.key == key:
                self._choose(each.id)

    def _refresh(self) -> None:
        if (classes := self._session.project.classes) != self._classes:
            for old in self.buttons.values():
                old.deleteLater()
            self._classes = classes
            self.buttons = {each.id: self._button(each) for each in classes}
        for at, widget in enumerate([*self.buttons.values(), self.new]):
            self._grid.addWidget(widget, *divmod(at, _COLUMNS))
        bookmark = self._session.bookmark
        for class_id, push in self.buttons.items():
            push.setCheckable(bookmark.page == "Review")
            push.setChecked(class_id == bookmark.class_id)

    def _button(self, each: LabelClass) -> QPushButton:
        text = f"{each.key or ' '} {each.name}".replace("&", "&&")
        name = html.escape(each.name)  # The button cuts a long one short.
        tooltip = f"<p>Class {each.id}: {name}. Right-click to change its name or colour.</p>"
        push = key_button(text, partial(self._choose, each.id), tooltip)
        swatch = QPixmap(_SWATCH, _SWATCH)
        swatch.fill(QColor(each.colour))
        push.setIcon(QIcon(swatch))
        push.setStyleSheet("QPushButton { text-align: left }")
        push.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        for title, ask in (("Rename…", self._rename), ("Change colour…", self._recolour)):
            entry = QAction(title, push)
            entry.triggered.connect(partial(self._session.action(ask), each))
            push.addAction(entry)
        return push

    def _add(self) -> None:
        for name in class_names(self.new.text()):
            self._session.change(partial(Project.add_class, name=name))
        self.new.clear()
        self.setFocus()  # The number keys name classes again.

    def _rename(self, each: LabelClass, *_: object) -> None:
        name, is_accepted = QInputDialog.getText(self, "Rename a class", "Name", text=each.name)
        if is_accepted:
            self._session.change(lambda project: project.change_class(each.id, name=name))

    def _recolour(self, each: LabelClass, *_: object) -> None:
        chosen = QColorDialog.getColor(QColor(each.colour), self)
        if chosen.isValid():
            colour = chosen.name()
            self._session.change(lambda project: project.change_class(each.id, colour=colour))
