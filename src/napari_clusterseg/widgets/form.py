"""Controls generated from a declaration. magicgui's own support for models changes the defaults."""

import html
import types
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from magicgui.widgets import CheckBox, SpinBox
from psygnal import Signal
from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QSizePolicy

from napari_clusterseg.widgets.controls import Checklist, Control, drop_down, text_box

_LARGEST_INTEGER = 2**31 - 1
_SPELT_OUT = {"tol": "tolerance", "max_iter": "most iterations", "salt_pepper": "salt and pepper"}
_CHOICE_TEXT = {None: "automatic", True: "yes", False: "no"}


class _CountOrWord(Control):
    """A whole number, or a word such as "auto"."""

    def __init__(self, spin: Any, word: str, **options: Any) -> None:
        self._spin, self._word, self._tick = spin, word, CheckBox(text=word)
        self._tick.changed.connect(lambda ticked: spin.native.setDisabled(ticked))
        spin.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        spin.value = max(spin.min, 2)
        super().__init__(spin, self._tick, **options)

    def get_value(self) -> int | str:
        return self._word if self._tick.value else self._spin.value

    def set_value(self, value: int | str) -> None:
        if value != self._word:
            self._spin.value = value
        self._tick.value = value == self._word


class _Typed(Control):
    """Text that the declaration parses. A spin box would turn a typed 1e-4 into 14."""

    def __init__(self, *, optional: bool, **options: Any) -> None:
        self._line, self._optional = text_box("not set" if optional else ""), optional
        super().__init__(self._line, **options)

    def get_value(self) -> str | None:
        text = self._line.value.strip()
        return None if self._optional and not text else text

    def set_value(self, value: object) -> None:
        self._line.value = "" if value is None else str(value)


def _members(annotation: Any, limits: Sequence[Any]) -> Iterator[tuple[Any, Sequence[Any]]]:
    """The plain types within unions and `Annotated`, each with its constraints."""
    if get_origin(annotation) is Annotated:
        inner, *extras = get_args(annotation)
        nested = [limit for extra in extras for limit in getattr(extra, "metadata", [extra])]
        yield from _members(inner, [*limits, *nested])
    elif get_origin(annotation) in (Union, types.UnionType):
        for member in get_args(annotation):
            yield from _members(member, limits)
    else:
        yield annotation, limits


def _spin_box(limits: Sequence[Any], **options: Any) -> Any:
    found = {k: getattr(m, k) for m in limits for k in ("ge", "gt", "le", "lt") if hasattr(m, k)}
    low = found.get("ge", found.get("gt", -_LARGEST_INTEGER) + 1)
    high = found.get("le", found.get("lt", _LARGEST_INTEGER) - 1)
    return SpinBox(min=low, max=min(high, _LARGEST_INTEGER), **options)


def _label(name: str) -> str:
    words = _SPELT_OUT.get(name) or name.removeprefix("n_").replace("_", " ")
    return words[0].upper() + words[1:]


def _control(name: str, field: FieldInfo) -> Any:
    # Qt wraps a tooltip only if it is rich text.
    tooltip = f"<p>{html.escape(field.description or '')}</p>"
    options: dict[str, Any] = {
        "name": name,
        "label": field.title or _label(name),
        "tooltip": tooltip,
    }
    members = dict(_members(field.annotation, field.metadata))
    optional = members.pop(type(None), None) is not None
    words = [word for kind in members if get_origin(kind) is Literal for word in get_args(kind)]
    kinds = [kind for kind in members if get_origin(kind) is not Literal]
    if kinds == [bool] and not optional and not words:
        return CheckBox(**options)
    if kinds in ([], [bool]):
        values = [*[None] * optional, *words, *[True, False] * len(kinds)]
        texts = [_CHOICE_TEXT[v] if v is None or isinstance(v, bool) else str(v) for v in values]
        return drop_down(list(zip(texts, values, strict=True)), **options)
    if get_origin(kinds[0]) is tuple:
        names = get_args(get_args(kinds[0])[0])
        return Checklist([(str(each), each) for each in names], **options)
    if kinds == [int] and not optional:
        if words:
            return _CountOrWord(_spin_box(members[int]), words[0], **options)
        return _spin_box(members[int], **options)
    return _Typed(optional=optional, **options)


class Form:
    """A control for each field of a `Declared` class. Untouched, it gives exactly the defaults."""

    changed = Signal()

    def __init__(
        self, declared: Any, only: Collection[str] | None = None, exclude: Collection[str] = ()
    ) -> None:
        self.declared = declared
        declared.model_rebuild()
        fields = {
            name: field
            for name, field in declared.model_fields.items()
            if name not in {"name", *exclude} and (only is None or name in only)
        }
        self.controls = {name: _control(name, field) for name, field in fields.items()}
        self._given: dict[str, tuple[Any, Any]] = {}
        self._defaults = {
            name: field.get_default(call_default_factory=True)
            for name, field in fields.items()
            if not field.is_required()
        }
        self.reset()
        for control in self.controls.values():
            control.changed.connect(self._announce)

    def values(self) -> dict[str, Any]:
        """What the controls hold, unchecked."""
        values = {}
        for name, control in self.controls.items():
            # Ticks show neither the order of a tuple nor None, so keep what was set while it holds.
            shown, exact = self._given.get(name, (None, None))
            values[name] = exact if control.value == shown else control.value
        return values

    def value(self) -> Any:
        """A checked instance, or a ValueError that names the wrong setting."""
        return self.declared.checked(self.values())

    def set_values(self, values: Mapping[str, Any]) -> None:
        """Set the controls that the form has; other names are passed over."""
        with self.changed.blocked():
            for name in values.keys() & self.controls.keys():
                self.controls[name].value = values[name]
                self._given[name] = self.controls[name].value, values[name]
        self.changed.emit()

    def reset(self) -> None:
        self.set_values(self._defaults)

    def _announce(self) -> None:
        self.changed.emit()
