"""What every dock has: a fixed top, a scrolling rest, and an end to its subscriptions."""

import itertools
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias
from weakref import WeakSet

from magicgui.widgets import Widget
from magicgui.widgets.bases import ButtonWidget
from napari.utils.history import get_save_history, update_save_history
from qtpy.QtCore import QEvent, QSize, Qt, QTimer, Signal
from qtpy.QtWidgets import (
    QFileDialog,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from napari_clusterseg.widgets.parts.reopened import recognise

PLUGIN, PLUGIN_TITLE = "napari-clusterseg", "ClusterSeg"
_WIDTH = 340  # pixels; leaves a usable canvas on a 1366x768 screen
_LAYOUT = 50  # ms, for Qt to make room for a section that has opened
_SHOWING = QEvent.Type.ShowToParent, QEvent.Type.HideToParent
AnyWidget: TypeAlias = Widget | QWidget
_guarded: WeakSet[Any] = WeakSet()


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas's context current before each removal, for as long as the viewer lives.

    napari 0.10 sends a removed layer's OpenGL deletions to whichever context is current. After any
    other widget has been painted that is the window's, and a later draw of the canvas crashes.
    """
    if viewer not in _guarded:
        _guarded.add(viewer)
        viewer.layers.events.removing.connect(partial(_make_current, viewer))


def _make_current(viewer: Any, _: object) -> None:
    # napari has no public way to the canvas. Where it has moved or is gone, go unguarded.
    with suppress(AttributeError, RuntimeError):
        viewer.window._qt_viewer.canvas.native.makeCurrent()


class _Scrolling(QScrollArea):
    """Asks for the height that its content has now. Qt's own keeps asking for the first."""

    def __init__(self, content: QWidget) -> None:
        super().__init__()
        self.setWidgetResizable(True)
        self.setFrameShape(QScrollArea.Shape.NoFrame)
        self.setWidget(content)

    def sizeHint(self) -> QSize:
        return self.widget().sizeHint() + (self.size() - self.maximumViewportSize())

    def event(self, event: QEvent) -> bool:
        if event.type() == QEvent.Type.LayoutRequest:
            self.updateGeometry()
        return super().event(event)


class Dock(QWidget):
    """A plugin widget that never pushes the window beyond the screen."""

    closed = Signal()

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__()
        # napari's proxy is slow, breaks `is`, and resets the warning filters on every access.
        self.viewer = getattr(napari_viewer, "__wrapped__", napari_viewer)
        guard_layer_removal(self.viewer)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        self._subscriptions: list[tuple[Any, Callable[..., Any]]] = []
        for layer in self.viewer.layers:
            recognise(layer)
        events = self.viewer.layers.events
        self.listen(events.inserted, lambda event: recognise(event.value))
        self._followers: list[Callable[[], Any]] = []
        for emitter in (events.inserted, events.removed, events.reordered, events.renamed):
            self.listen(emitter, self._tell_followers)
        content = column()
        self._body = content.layout()
        self._body.addStretch()
        self._scroll = _Scrolling(content)
        self._whole = QVBoxLayout(self)
        self._whole.setContentsMargins(6, 6, 6, 6)
        self._whole.addWidget(self._scroll, 1)

    def pin(self, *widgets: AnyWidget, fills: bool = False) -> None:
        """Add to the top, which does not scroll. What `fills` takes the room that is left over."""
        for widget in _native(widgets):
            self._whole.insertWidget(self._whole.indexOf(self._scroll), widget, fills)
        if fills:
            self._whole.setStretchFactor(self._scroll, 0)

    def add(self, *widgets: AnyWidget, stretch: int = 0) -> None:
        """Add to the part that scrolls."""
        for widget in _native(widgets):
            self._body.insertWidget(self._body.count() - 1, widget, stretch)

    def fold(self, title: str, *widgets: AnyWidget, expanded: bool = False) -> "Fold":
        """Add a section that opens on a click."""
        section = Fold(title, *widgets)
        section.expand(expanded)
        self.add(section)
        reveal = self.timer(partial(self._reveal, section))
        section.opened.connect(lambda: reveal.start(_LAYOUT))
        return section

    def scroll_to_top(self) -> None:
        self._scroll.verticalScrollBar().setValue(0)

    def _reveal(self, section: QWidget) -> None:
        """Scroll until it shows whole, or from its top."""
        bar = self._scroll.verticalScrollBar()
        whole = section.geometry().bottom() - self._scroll.viewport().height()
        bar.setValue(min(section.y(), max(bar.value(), whole)))

    def enable(self, widgets: Iterable[QWidget], is_enabled: bool) -> None:
        """Qt would pass the focus on from one that is greyed out, and scroll to where it went."""
        for widget in widgets:
            if not is_enabled and widget.isAncestorOf(self.focusWidget()):
                self.setFocus()
            widget.setEnabled(is_enabled)

    @property
    def is_in_front(self) -> bool:
        """False while it is hidden, or behind another dock's tab."""
        return not self.visibleRegion().isEmpty()

    def timer(self, callback: Callable[[], Any]) -> QTimer:
        """Calls back once, however often it is started meanwhile, and never after closing."""
        timer = QTimer(self)
        timer.setSingleShot(True)
        timer.timeout.connect(callback)
        self.closed.connect(timer.stop)
        return timer

    def listen(self, emitter: Any, callback: Callable[..., Any]) -> None:
        """Follow a napari event until the dock closes."""
        emitter.connect(callback)
        self._subscriptions.append((emitter, callback))

    def follow_layers(self, callback: Callable[[], Any]) -> None:
        """Call back whenever the layers, their order or their names change."""
        self._followers.append(callback)

    def _tell_followers(self) -> None:
        for callback in self._followers:
            callback()

    def ignore(self, emitter: Any, callback: Callable[..., Any]) -> None:
        """Undo `listen`."""
        emitter.disconnect(callback)
        self._subscriptions = [each for each in self._subscriptions if each != (emitter, callback)]

    def sizeHint(self) -> QSize:
        return QSize(_WIDTH, super().sizeHint().height())

    def event(self, event: QEvent) -> bool:
        # napari closes a dock by orphaning its widget; no close event comes.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            for subscription in self._subscriptions.copy():
                self.ignore(*subscription)
            self._followers = []
            self.closed.emit()
            self.deleteLater()  # PySide would keep it, and the images that it refers to, for good.
        return super().event(event)


class Fold(QWidget):
    """A titled section whose content shows on a click."""

    opened = Signal()
    """By the user."""

    def __init__(self, title: str, *widgets: AnyWidget) -> None:
        super().__init__()
        self.title = title
        self._content = column(*_native(widgets))
        self._content.layout().setContentsMargins(4, 0, 0, 4)
        self._header = button("", self._toggle)
        self._header.setStyleSheet("text-align: left; background: transparent; padding: 3px 0;")
        # The content joins when it is first shown: Qt styles even hidden widgets as a dock opens.
        column(self._header, within=self)
        self.destroyed.connect(self._content.deleteLater)
        self.expand(False)

    @property
    def is_expanded(self) -> bool:
        return not self._content.isHidden()

    def set_title(self, title: str) -> None:
        self.title = title
        self.expand(self.is_expanded)

    def expand(self, expanded: bool = True) -> None:
        if expanded and self._content.parent() is None:
            self.layout().addWidget(self._content)
        self._content.setVisible(expanded)
        self._header.setText(f"{'▼' if expanded else '►'}  {self.title}")

    def _toggle(self) -> None:
        self.expand(not self.is_expanded)
        if self.is_expanded:
            self.opened.emit()


def _native(widgets: tuple[AnyWidget, ...]) -> list[QWidget]:
    """Qt widgets as they are, and each run of magicgui widgets as labelled rows."""
    natives: list[QWidget] = []
    for is_magic, group in itertools.groupby(widgets, lambda each: isinstance(each, Widget)):
        run = list(group)
        natives += [labelled_rows(*run)] if is_magic else run
    return natives


class _Caption(QLabel):
    """A control's label, which shows, hides and changes with it."""

    def __init__(self, control: Widget) -> None:
        super().__init__(control.label, toolTip=control.tooltip or "", indent=0)
        is_chosen = control.native.testAttribute(Qt.WidgetAttribute.WA_WState_ExplicitShowHide)
        if is_chosen and control.native.isHidden():
            self.hide()
        control.label_changed.connect(self.setText, check_nargs=False)
        control.native.installEventFilter(self)

    def eventFilter(self, control: QWidget, event: QEvent) -> bool:
        if event.type() in _SHOWING:
            self.setVisible(event.type() == QEvent.Type.ShowToParent)
        return False


def labelled_rows(*widgets: Widget) -> QWidget:
    """magicgui's own container adds two widgets a row, each as slow to make as a control."""
    holder = QWidget()
    grid = QGridLayout(holder)
    grid.setContentsMargins(0, 0, 0, 0)
    grid.setColumnStretch(1, 1)
    for at, widget in enumerate(widgets):
        if isinstance(widget, ButtonWidget):  # It shows its own text.
            grid.addWidget(widget.native, at, 0, 1, 2)
        else:
            grid.addWidget(_Caption(widget), at, 0)
            grid.addWidget(widget.native, at, 1)
    return holder


def caption_of(control: Widget) -> QWidget:
    """The Qt widget that shows a control's name, once it is in `labelled_rows`."""
    grid = control.native.parentWidget().layout()
    return grid.itemAtPosition(grid.getItemPosition(grid.indexOf(control.native))[0], 0).widget()


def _fill(layout: Any, widgets: tuple[AnyWidget, ...]) -> QWidget:
    layout.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        layout.addWidget(getattr(widget, "native", widget))
    return layout.parentWidget()


def row(*widgets: AnyWidget) -> QWidget:
    """Widgets side by side."""
    holder = QWidget()
    return _fill(QHBoxLayout(holder), widgets)


def column(*widgets: AnyWidget, within: QWidget | None = None) -> QWidget:
    """Widgets from top to bottom, in a new widget or `within` one that has no layout yet."""
    holder = within or QWidget()
    return _fill(QVBoxLayout(holder), widgets)


def button(text: str, on_click: Callable[[], Any], tooltip: str = "") -> QPushButton:
    push = QPushButton(text)
    push.setToolTip(tooltip)
    push.clicked.connect(lambda *_: on_click())
    return push


def text_label(text: str = "") -> QLabel:
    """A label that wraps, can be copied from, and never reads a layer's name as markup."""
    label = QLabel(text)
    label.setTextFormat(Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    label.setWordWrap(True)
    policy = label.sizePolicy()
    policy.setHorizontalPolicy(QSizePolicy.Policy.Ignored)  # A long path must not widen the dock.
    label.setSizePolicy(policy)
    return label


def ask_to_save(parent: QWidget, title: str, name: str, kinds: str) -> str:
    """Ask where to save, starting in napari's last folder. Empty if the user cancels."""
    proposed = Path(get_save_history()[0], re.sub(r'[<>:"/\\|?*]', "", name))
    path, _ = QFileDialog.getSaveFileName(parent, title, str(proposed), kinds)
    if path:
        update_save_history(path)
    return path


def open_dock(viewer: Any, name: str) -> Any:
    """Open one of this plugin's widgets by its menu name, or bring it to the front."""
    # napari names a dock after the plugin's title if the menu opened it, and else after its name.
    widget = viewer.window.dock_widgets.get(f"{name} ({PLUGIN_TITLE})")
    if widget is None:
        _, widget = viewer.window.add_plugin_dock_widget(PLUGIN, name)
    bring_to_front(widget)
    return widget


def bring_to_front(widget: Any) -> None:
    holder = getattr(widget, "native", widget).parentWidget()
    holder.show()
    holder.raise_()
