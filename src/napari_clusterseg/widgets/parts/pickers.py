"""Choose layers. The choice follows renaming, and never slips to an unsuitable layer."""

from collections.abc import Callable, Collection
from typing import Any, TypeAlias

from napari.layers import Layer

from napari_clusterseg.widgets.parts.controls import Checklist, Control, drop_down, list_texts
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.layers import is_input

LayerTest: TypeAlias = Callable[[Any], bool]


class PaintWatcher:
    """Calls back with a watched layer when its pixels change."""

    def __init__(self, dock: Dock, callback: Callable[[Any], Any]) -> None:
        self._dock, self._callback = dock, callback
        self._slices: dict[Any, object] = {}

    def watch(self, layers: Collection[Any]) -> None:
        """Watch these layers and no others."""
        for layer in self._slices.keys() ^ set(layers):
            change = self._dock.listen if layer in layers else self._dock.ignore
            for name in ("data", "paint", "set_data"):
                if name in layer.events:
                    change(layer.events[name], self._notice)
        self._slices = {layer: self._slice_of(layer) for layer in layers}

    def _slice_of(self, layer: Any) -> object:
        dims = self._dock.viewer.dims
        own = (axis for axis in dims.not_displayed if axis >= dims.ndim - layer.ndim)
        return [(axis - dims.ndim, dims.point[axis]) for axis in own]

    def _notice(self, event: Any) -> None:
        layer = event.source
        # Undo announces only a redraw, and so does moving a slider or panning a pyramid.
        before, self._slices[layer] = self._slices[layer], self._slice_of(layer)
        if event.type != "set_data" or (before == self._slices[layer] and not layer.multiscale):
            self._callback(layer)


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
        none_text: str = "none",
        **options: Any,
    ) -> None:
        self._dock, self._layers = dock, dock.viewer.layers
        self._listeners: list[tuple[str, Callable[[], Any]]] = []
        self._accept, self._prefer, self._optional = accept, prefer, optional
        self._none_text = none_text
        self._offered: list[Any] = []
        self._layer: Any = None
        self._is_chosen = False
        self._box = drop_down(())
        super().__init__(self._box, **options)
        dock.follow_layers(self.refresh)
        self.refresh()
        active = self._layers.selection.active
        if not optional and active in self._offered and (prefer is None or prefer(active)):
            self._show(active)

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

    def listen(self, event: str, callback: Callable[[], Any]) -> None:
        """Follow this event of whichever layer is chosen, if it has one."""
        self._listeners.append((event, callback))
        if self._layer is not None and event in self._layer.events:
            self._dock.listen(self._layer.events[event], callback)

    def refresh(self) -> None:
        known = self._offered
        suitable = [layer for layer in self._layers if self._accept(layer)]
        self._offered = [*[None] * self._optional, *reversed(suitable)]
        list_texts(self._box, list(map(self._text, self._offered)))
        if self._layer not in self._offered:
            self._is_chosen = False
        if self._is_chosen:
            self._show(self._layer)
            return
        newest_first = [each for each in self._offered if each not in known]
        newest_first += [each for each in (self._layer, *self._offered) if each in self._offered]
        layers = [each for each in newest_first if each is not None]
        preferred = filter(self._prefer, layers) if self._prefer else ()
        others = [each for each in layers if each is self._layer or not self._optional]
        self._show(next(iter([*preferred, *others]), None))

    @property
    def _what(self) -> str:
        return self.label.lower() or "layer"

    def _text(self, layer: Any) -> str:
        return self._none_text if layer is None else layer.name

    def _announce(self) -> None:
        self.set_value(self._offered[self._box.native.currentIndex()])

    def _show(self, layer: Any) -> None:
        with self._box.changed.blocked():
            self._box.native.setCurrentIndex(self._offered.index(layer) if self._offered else -1)
        if layer is not self._layer:
            for event, callback in self._listeners:
                if self._layer is not None and event in self._layer.events:
                    self._dock.ignore(self._layer.events[event], callback)
                if layer is not None and event in layer.events:
                    self._dock.listen(layer.events[event], callback)
            self._layer = layer
            self.changed.emit(layer)


class LayerChecklist(Checklist):
    """Any number of the layers that `accept` admits, bottom layer first."""

    def __init__(self, dock: Dock, accept: LayerTest = is_input, **options: Any) -> None:
        self._layers, self._accept = dock.viewer.layers, accept
        self._choices: list[tuple[str, Any]] = []
        super().__init__(**options)
        dock.follow_layers(self.refresh)
        self.refresh()

    def refresh(self) -> None:
        choices = [(layer.name, layer) for layer in self._layers if self._accept(layer)]
        if choices != self._choices:
            self._choices, ticked = choices, self.value
            self.offer(choices, ticked)
            if self.value != ticked:
                self._announce()
