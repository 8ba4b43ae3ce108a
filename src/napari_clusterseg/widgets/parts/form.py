"""Controls generated from a declaration. magicgui's own support for models changes defaults."""

import html
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from magicgui.widgets import CheckBox, PushButton, SpinBox
from psygnal import Signal
from pydantic.fields import FieldInfo
from qtpy.QtWidgets import QSizePolicy, QWidget

from napari_clusterseg.methods.base import Method, Preset, Task
from napari_clusterseg.widgets.parts.controls import Checklist, Control, drop_down, text_box
from napari_clusterseg.widgets.parts.dock import Fold, caption_of, column, labelled_rows

_LARGEST_INTEGER = 2**31 - 1
_SPELT_OUT = {
    "tol": "tolerance",
    "max_iter": "most iterations",
    "salt_pepper": "salt and pepper",
    "tidy": "tidy (Potts smoothing)",
    "learned": "add the learned view",
}
_CHOICE_TEXT = {None: "automatic", True: "yes", False: "no"}
_SET_ELSEWHERE = ("n_clusters", "preset", "channel", "per_slice")
_NEEDED_LEAST = ("tol", "max_iter", "seed")


class _CountOrWord(Control):
    """A whole number, or a word such as "auto"."""

    def __init__(self, spin: Any, word: str, **options: Any) -> None:
        self._spin, self._word, self._tick = spin, word, CheckBox(text=word)
        self._tick.changed.connect(self._follow_tick)
        spin.native.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        spin.value = max(spin.min, 2)
        super().__init__(spin, self._tick, **options)

    def get_value(self) -> int | str:
        return self._word if self._tick.value else self._spin.value

    def set_value(self, value: int | str) -> None:
        if value != self._word:
            self._spin.value = value
        self._tick.value = value == self._word

    def _follow_tick(self, is_ticked: bool) -> None:
        """A grey number would still be read as the count."""
        self._spin.native.setDisabled(is_ticked)
        self._spin.native.setStyleSheet("color: transparent" * is_ticked)


class _Typed(Control):
    """A value that is typed as text. A spin box would turn a typed 1e-4 into 14."""

    def __init__(self, kinds: Sequence[Any], *, optional: bool, **options: Any) -> None:
        self._line, self._optional = text_box("not set" if optional else ""), optional
        self._numbers = [kind for kind in kinds if kind in (int, float)]
        super().__init__(self._line, **options)

    def get_value(self) -> float | str | None:
        """Text that is no number stays text, for the declaration to refuse."""
        text = self._line.value.strip()
        for kind in self._numbers:
            with suppress(ValueError):
                return kind(text)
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


def setting_label(name: str) -> str:
    words = _SPELT_OUT.get(name) or name.removeprefix("n_").replace("_", " ")
    return words[0].upper() + words[1:]


def _tooltip(*paragraphs: str | None) -> str:
    """Qt wraps a tooltip only if it is rich text."""
    return "".join(f"<p>{html.escape(text, quote=False)}</p>" for text in paragraphs if text)


def _control(name: str, field: FieldInfo) -> Any:
    tooltip = _tooltip(field.description)
    label = field.title or setting_label(name)
    options: dict[str, Any] = {"name": name, "label": label, "tooltip": tooltip}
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
    return _Typed(kinds, optional=optional, **options)


class Form:
    """A control for each field of a `Parameters` class. Untouched, it gives the defaults."""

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
        defaults = {
            name: field.get_default(call_default_factory=True)
            for name, field in fields.items()
            if not field.is_required()
        }
        self.set_values(defaults)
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

    def mark(self, changed: Collection[str], unused: Mapping[str, str]) -> None:
        """Show the changed settings in bold, and grey out the unused ones, each with its reason."""
        for name, control in self.controls.items():
            reason = f"Unused: {unused[name].rstrip('.')}." if name in unused else None
            control.tooltip = _tooltip(reason, self.declared.model_fields[name].description)
            caption, style = caption_of(control), "font-weight: bold" * (name in changed)
            for widget in (control.native, caption):
                widget.setEnabled(name not in unused)
            if caption.styleSheet() != style:
                caption.setStyleSheet(style)

    def _announce(self) -> None:
        self.changed.emit()


class _PresetControl(Control):
    """The preset, and a button that shows only once settings differ from it."""

    def __init__(self, on_reset: Callable[[], Any]) -> None:
        self.box, self.reset = drop_down(get_args(Preset)), PushButton(text="Changed: reset")
        super().__init__(self.box, name="preset", label="Preset")
        self._insert_widget(1, self.reset)
        self.reset.changed.connect(lambda: on_reset())

    def get_value(self) -> Preset:
        return self.box.value

    def set_value(self, value: Preset) -> None:
        self.box.value = value


def _laid_out(form: Form, main: Sequence[str]) -> QWidget:
    """The settings that users need most, then a fold with the rest."""
    first = [form.controls[name] for name in main if name in form.controls]
    names = [name for name in form.controls if name not in _NEEDED_LEAST]
    names += [name for name in _NEEDED_LEAST if name in form.controls]
    rest = [form.controls[name] for name in names if name not in main]
    return column(labelled_rows(*first), Fold("Advanced", *rest)) if first else labelled_rows(*rest)


class MethodSettings(QWidget):
    """The form of one of these methods. `main` holds the controls that belong in view."""

    changed = Signal()

    def __init__(
        self,
        methods: Sequence[Method],
        task: Task = "segmenting an image",
        exclude: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._methods = {method.name: method for method in methods}
        self._task: Task = task
        self._excluded = (*_SET_ELSEWHERE, *exclude)
        self._pages: dict[str, tuple[Form, QWidget]] = {}
        self._presets: dict[str, Preset] = {}
        """The preset that each method's form was last filled from."""
        self.choice = drop_down([(each.title, each.name) for each in methods], label="Method")
        self._count = Form(type(methods[0]), only=["n_clusters"])
        self.n_clusters = self._count.controls["n_clusters"]
        self.preset = _PresetControl(self._reset)
        self.main = [*[self.choice] * (len(methods) > 1), self.n_clusters, self.preset]
        column(within=self)
        self._default_count = methods[0].n_clusters
        self._count.changed.connect(self._announce)
        self.choice.changed.connect(self._show_page)
        self.preset.changed.connect(self._follow_preset)
        self._show_page()

    @property
    def default(self) -> Method:
        return self._methods[self.choice.value]

    @property
    def form(self) -> Form:
        return self._pages[self.choice.value][0]

    @property
    def controls(self) -> dict[str, Any]:
        """By the name of their setting."""
        return {"preset": self.preset, "n_clusters": self.n_clusters, **self.form.controls}

    def offers(self, method: Method) -> bool:
        return method.name in self._methods

    def method(self) -> Method:
        shared = {"preset": self.preset.value, **self._count.values()}
        idle = self.default.idle_settings(self._task)
        values = {name: value for name, value in shared.items() if name not in idle}
        return self.default.checked(values | self.form.values())

    def set_method(self, method: Method) -> None:
        self.choice.value, self.preset.value = method.name, method.preset
        for form in (self.form, self._count):
            form.set_values(dict(method))

    def _show_page(self) -> None:
        method = self.default
        if method.name not in self._pages:
            form = Form(type(method), exclude={*self._excluded, *method.idle_settings(self._task)})
            self._pages[method.name] = form, _laid_out(form, method.main_settings)
            self.layout().addWidget(self._pages[method.name][1])
            form.changed.connect(self._announce)
        for name, (_, page) in self._pages.items():
            page.setVisible(name == method.name)
        if self.n_clusters.value == self._default_count:  # Untouched, it follows the method.
            self.n_clusters.value = method.n_clusters
        self._default_count = method.n_clusters
        self.n_clusters.enabled = not method.finds_objects
        self.choice.tooltip = (type(method).__doc__ or "").partition("\n")[0]
        self.preset.box.enabled = has_presets = bool(method.as_solver or method.as_printed)
        meaning = Method.model_fields["preset"].description
        self.preset.tooltip = _tooltip(meaning if has_presets else "Its presets are all the same.")
        self._follow_preset()

    def _preset_values(self) -> dict[str, Any]:
        return dict(self.default.checked({"preset": self.preset.value}))

    def _follow_preset(self) -> None:
        """Fill in what tells the presets apart. The user's other settings stay."""
        method, values = self.default, self._preset_values()
        is_new = self._presets.get(method.name) != self.preset.value
        self._presets[method.name] = self.preset.value
        telling = {*method.as_solver, *method.as_printed} if is_new else ()
        self.form.set_values({name: values[name] for name in telling})

    def _reset(self) -> None:
        self.form.set_values(self._preset_values())

    def _announce(self) -> None:
        usual = self._preset_values()
        changed = [name for name, value in self.form.values().items() if value != usual[name]]
        self.preset.reset.visible = bool(changed)
        captions = ", ".join(self.form.controls[name].label for name in changed)
        self.preset.reset.tooltip = _tooltip(f"Changed from the preset: {captions}.")
        try:
            unused = self.method().unused_settings()
        except ValueError:  # Run names the wrong setting, and the user must be able to reach it.
            unused = {}
        self.form.mark(changed, unused)
        self.changed.emit()
