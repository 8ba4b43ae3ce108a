"""Choose an image, whose channels may lie in several layers, and choose among its channels."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from psygnal import Signal

from napari_clusterseg.core.channels import Channel, as_choice, channel_indices
from napari_clusterseg.widgets.parts.channels import channel_groups, image_name
from napari_clusterseg.widgets.parts.controls import Checklist, Control, drop_down, list_texts
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.layers import is_input
from napari_clusterseg.widgets.parts.pickers import LayerPicker, LayerTest


class ImagePicker(LayerPicker):
    """Offers each image once. Its value is the layer of the first channel."""

    regrouped = Signal()
    """The layers of the images' channels, or their names, may have changed."""
    channel_given = Signal(int)
    """The image was set by the layer of this one of its several channels."""
    picked = Signal()
    """The user has chosen from the list."""

    def __init__(self, dock: Dock, accept: LayerTest = is_input, **options: Any) -> None:
        self._groups: dict[Any, tuple[Any, ...]] = {}
        super().__init__(dock, lambda it: accept(it) and self._groups[it][0] is it, **options)
        # Whichever of its channels is selected, that image is the one that the user means.
        groups = {self._groups.get(layer, (None,))[0] for layer in self._layers.selection}
        if len(groups) == 1 and not self._optional and (first := groups.pop()) in self._offered:
            self._show(first if not self._prefer or self._prefer(first) else self._layer)

    @property
    def layers(self) -> tuple[Any, ...]:
        """Of the chosen image: one for each channel, or the one that holds them all."""
        return self._groups.get(self.value, ())

    def set_value(self, value: Any) -> None:
        layer = getattr(value, "__wrapped__", value)
        group = self._groups.get(layer, (layer,))
        super().set_value(group[0])
        if group[1:]:
            self.channel_given.emit(group.index(layer))

    def set_image(self, layer: Any) -> None:
        """Choose a layer's image, and leave the choice of a channel alone."""
        super().set_value(self._groups[layer][0])

    def refresh(self) -> None:
        self._groups = channel_groups(self._layers)
        super().refresh()
        self.regrouped.emit()

    def _announce(self) -> None:
        super().set_value(self._offered[self._box.native.currentIndex()])
        self.picked.emit()

    def _text(self, layer: Any) -> str:
        return super()._text(layer) if layer is None else image_name(self._groups[layer])


class ChannelPicker(Control):
    """A `Channel`, by name where there are names. Its row shows only if there is a choice.

    A value that the image lacks, as from a recipe, stays until a run refuses it.
    """

    def __init__(self, none_text: str = "all", *, several: bool = True, **options: Any) -> None:
        self.names: tuple[str, ...] = ()
        self._none_text, self._has_several = none_text, several
        self._missing: Channel = None
        self._order: tuple[int | str, ...] = ()
        self._box, self._ticks = drop_down(()), Checklist(label="Channels")
        super().__init__(self._box, self._ticks, layout="vertical", **options)

    def offer(self, names: Sequence[str]) -> None:
        """Follow another image. The choice stays if that has it too."""
        if tuple(names) != self.names:
            before, had_image, self.names = self.value, bool(self.names), tuple(names)
            is_lost = self._indices(before) is None
            self._show(None if is_lost and had_image else before)
            if self.value != before:
                self.changed.emit(self.value)
        self._follow_box()

    def get_value(self) -> Channel:
        place = self._box.native.currentIndex() - 1
        if place < 0:
            return None
        if place < len(self.names):
            return as_choice(self.names[place])
        if self._missing is not None:
            return self._missing
        # Ticks do not show an order, on which a recipe's model depends.
        return self._order if set(self._order) == set(self._ticks.value) else self._ticks.value

    def set_value(self, value: Channel) -> None:
        before = self.value
        self._show(value)
        if self.value != before:
            self.changed.emit(self.value)

    def _indices(self, value: Channel) -> tuple[int, ...] | None:
        with suppress(ValueError):
            return () if value is None else channel_indices(value, self.names)
        return None

    def _show(self, value: Channel) -> None:
        indices, choices = self._indices(value), list(map(as_choice, self.names))
        self._missing = value if indices is None else None
        texts = [self._none_text, *(c if isinstance(c, str) else f"channel {c}" for c in choices)]
        if indices is None:
            texts.append(f"{value} (not in this image)")
        elif indices[1:] or (self._has_several and self.names[2:]):
            texts.append("several…")
        self._order = tuple(choices[at] for at in indices or (0,) if choices)
        self._ticks.offer(list(zip(texts[1:], choices, strict=False)), self._order)
        is_last = indices is None or len(indices) > 1
        list_texts(self._box, texts)
        with self._box.changed.blocked():
            self._box.native.setCurrentIndex(
                len(texts) - 1 if is_last else sum(indices or (-1,)) + 1
            )
        self._follow_box()

    def _follow_box(self) -> None:
        is_last = self._box.native.currentIndex() > len(self.names)
        self._ticks.visible = is_last and self._missing is None
        if self.native.parent() is not None:  # Or it would open as a window of its own.
            self.visible = len(self.names) > 1 or self._missing is not None

    def _announce(self) -> None:
        self._follow_box()
        super()._announce()
