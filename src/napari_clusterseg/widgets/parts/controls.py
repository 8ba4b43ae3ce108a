"""magicgui controls, adapted to a narrow dock."""

from collections.abc import Collection, Sequence
from typing import Any

from magicgui.widgets import CheckBox, ComboBox, FileEdit, Label, LineEdit, Slider
from magicgui.widgets.bases import ValuedContainerWidget
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QLabel, QSizePolicy

_SLIDER_END = 12  # clusters


class Control(ValuedContainerWidget):
    """Several magicgui widgets that stand for one value."""

    def __init__(self, *widgets: Any, layout: str = "horizontal", **options: Any) -> None:
        super().__init__(widgets=widgets, layout=layout, labels=False, **options)
        self.margins = (0, 0, 0, 0)
        for widget in widgets:
            widget.changed.connect(self._announce)

    def _announce(self) -> None:
        self.changed.emit(self.get_value())


class Checklist(Control):
    """Ticks for (text, value) choices. The value is a tuple of those that are ticked."""

    def __init__(
        self, choices: Sequence[tuple[str, Any]] = (), value: Collection[Any] = (), **options: Any
    ) -> None:
        self._ticks: list[tuple[Any, Any]] = []
        self._nothing = Label(value="none to choose from", enabled=False)
        super().__init__(self._nothing, layout="vertical", **options)
        self.native.layout().setSpacing(2)
        self.offer(choices, value)

    def offer(self, choices: Sequence[tuple[str, Any]], ticked: Collection[Any]) -> None:
        """Replace the choices, without announcing a change."""
        while self._ticks:
            self._pop_widget(0).native.deleteLater()
            self._ticks.pop()
        for text, value in choices:
            tick = CheckBox(text=text.replace("&", "&&"), value=value in ticked)
            tick.native.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
            tick.changed.connect(self._announce)
            self._insert_widget(len(self._ticks), tick)
            self._ticks.append((tick, value))
        self._nothing.visible = not choices

    def get_value(self) -> tuple[Any, ...]:
        return tuple(value for tick, value in self._ticks if tick.value)

    def set_value(self, value: Collection[Any] | None) -> None:
        offered = [choice for _, choice in self._ticks]
        if unknown := [each for each in value or () if each not in offered]:
            name = getattr(unknown[0], "name", unknown[0])
            raise ValueError(f"{name!r} is not among the choices of {self.label}.")
        for tick, choice in self._ticks:
            tick.value = choice in (value or ())


class _DropDown(ComboBox):
    def reset_choices(self, *_: Any) -> None:
        """Keep them: magicgui calls this whenever the box or its container gets another parent."""
        if not self.native.count():
            super().reset_choices()


def drop_down(choices: Sequence[Any], **options: Any) -> Any:
    """A combo box that long choices do not widen."""
    box = _DropDown(choices=choices, **options)
    box.native.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
    box.native.setMinimumContentsLength(8)
    return box


def offer(box: Any, choices: Sequence[tuple[str, Any]], value: Any) -> None:
    """Replace a drop-down's choices, without announcing a change. With none, its row hides."""
    with box.changed.blocked():
        box.choices = ()
        box.choices = choices
        if value in box.choices:
            box.value = value
    box.visible = bool(choices)


def list_texts(box: Any, texts: Sequence[str]) -> None:
    """Fill a drop-down that is read by its index, without announcing a change."""
    with box.changed.blocked():
        box.native.clear()
        for at, text in enumerate(texts):
            box.native.addItem(text, at)  # magicgui announces no choice of an item without data.


def text_box(placeholder: str, **options: Any) -> Any:
    box = LineEdit(**options)
    box.native.setPlaceholderText(placeholder)
    return box


def path_box(placeholder: str = "", mode: Any = "d", **options: Any) -> Any:
    """A folder or, in mode "r", a file. Its value is None while it is empty."""
    box = FileEdit(mode=mode, nullable=True, **options)
    box.choose_btn.text = "…"
    box.line_edit.native.setPlaceholderText(placeholder)
    return box


class CountSlider(Control):
    """A count of clusters. With `has_auto`, the left end stands for "auto"."""

    def __init__(self, tooltip: str, *, has_auto: bool = False) -> None:
        self._slider: Any = Slider(min=0 if has_auto else 1, max=_SLIDER_END, readout=False)
        super().__init__(self._slider, label="Clusters", tooltip=tooltip)
        self.readout = QLabel(alignment=Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self.readout.setMinimumWidth(self.readout.fontMetrics().horizontalAdvance("auto "))
        self.native.layout().addWidget(self.readout)

    def get_value(self) -> int | str:
        return self._slider.value or "auto"

    def set_value(self, value: int | str) -> None:
        place = value if isinstance(value, int) else 0
        self._slider.max = max(self._slider.max, place)
        self._slider.value = max(self._slider.min, place)

    def show_count(self, count: int | str) -> None:
        """Move it, without announcing a change."""
        with self.changed.blocked():
            self.set_value(count)
            self._announce()

    def _announce(self) -> None:
        self.readout.setText(str(self.value))
        super()._announce()
