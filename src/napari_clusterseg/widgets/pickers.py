"""Choose layers. The choice follows renaming, and never slips to an unsuitable layer."""

from collections.abc import Callable
from typing import Any, TypeAlias

from napari.layers import Layer

from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.form import Checklist, Control, drop_down
from napari_clusterseg.widgets.layers import is_input

LayerTest: TypeAlias = Callable[[Any], bool]


def follow_layers(dock: Dock, callback: Callable[..., Any]) -> None:
    """Call back whenever the layers, their order or their names change."""
    events = dock.viewer.layers.events
    for emitter in (events.inserted, events.removed, events.reordered, events.renamed):
        dock.listen(emitter, callback)


class LayerPicker(Control):
    """One layer among those that `accept` admits.

    Until the user chooses, it takes the newest layer that `prefer` admits; failing that, the
    newest of all, or none if it is `optional`.
    """

    def __init__(
        self,
        dock: Dock,
        accept: LayerTest = is_input,
        *,
        optional: bool = False,
        prefer: LayerTest | None = None,
        **options: Any,
    ) -> None:
        self._layers = dock.viewer.layers
        self._accept, self._prefer, self._optional = accept, prefer, optional
        self._offered: list[Any] = []
        self._layer: Any = None
        self._is_chosen = False
        self._box = drop_down(())
        self._box.native_parent_changed.disconnect(self._box.reset_choices)
        super().__init__(self._box, **options)
        follow_layers(dock, self.refresh)
        self.refresh()
        if not (optional or prefer) and self._layers.selection.active in self._offered:
            self._show(self._layers.selection.active)

    def get_value(self) -> Any:
        return self._layer

    def set_value(self, value: Any) -> None:
        layer = getattr(value, "__wrapped__", value)
        if layer not in self._offered:
            raise ValueError(f"{getattr(layer, 'name', layer)!r} cannot be the {self._what}.")
        self._is_chosen = True
        self._show(layer)

    def required(self) -> Layer:
        if self._layer is None:
            raise ValueError(f"No {self._what} is chosen. Open one, or try File > Open Sample.")
        return self._layer

    def refresh(self) -> None:
        known = self._offered
        suitable = [layer for layer in self._layers if self._accept(layer)]
        self._offered = [*[None] * self._optional, *reversed(suitable)]
        with self._box.changed.blocked():
            self._box.native.clear()
            self._box.native.addItems([getattr(each, "name", "none") for each in self._offered])
        if self._layer not in self._offered:
            self._is_chosen = False
        if self._is_chosen:
            self._show(self._layer)
            return
        newest_first = [each for each in self._offered if each not in known]
        newest_first += [each for each in (self._layer, *self._offered) if each in self._offered]
        layers = [each for each in newest_first if each is not None]
        preferred = filter(self._prefer, layers) if self._prefer else ()
        self._show(next(iter([*preferred, *([] if self._optional else layers)]), None))

    @property
    def _what(self) -> str:
        return self.label.lower() or "layer"

    def _announce(self) -> None:
        self.set_value(self._offered[self._box.native.currentIndex()])

    def _show(self, layer: Any) -> None:
        with self._box.changed.blocked():
            self._box.native.setCurrentIndex(self._offered.index(layer) if self._offered else -1)
        if layer is not self._layer:
            self._layer = layer
            self.changed.emit(layer)


class LayerChecklist(Checklist):
    """Any number of the layers that `accept` admits, bottom layer first."""

    def __init__(self, dock: Dock, accept: LayerTest = is_input, **options: Any) -> None:
        self._layers, self._accept = dock.viewer.layers, accept
        self._choices: list[tuple[str, Any]] = []
        super().__init__(**options)
        follow_layers(dock, self.refresh)
        self.refresh()

    def refresh(self) -> None:
        choices = [(layer.name, layer) for layer in self._layers if self._accept(layer)]
        if choices != self._choices:
            self._choices, ticked = choices, self.value
            self.offer(choices, ticked)
            if self.value != ticked:
                self._announce()
