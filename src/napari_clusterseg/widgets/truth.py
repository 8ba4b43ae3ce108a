"""The controls that choose a truth layer and say how to read it."""

from collections.abc import Callable
from typing import Any, get_args

from psygnal import Signal

from napari_clusterseg.arrays import AnyArray
from napari_clusterseg.image import as_array
from napari_clusterseg.metrics import Reading, Truth
from napari_clusterseg.widgets.controls import drop_down, text_box
from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.guides import finest
from napari_clusterseg.widgets.layers import is_input, is_labels, is_truth
from napari_clusterseg.widgets.part import Part
from napari_clusterseg.widgets.pickers import LayerPicker


def cut_truth(truth: AnyArray, part: Part | None) -> AnyArray:
    truth = as_array(truth, "truth")
    return truth if part is None else part.cut(truth)


def ignore_box() -> Any:
    tooltip = "Values of the truth that mean 'not labelled', such as 0, 255 or #e0e0c0."
    return text_box("none: 0 is a class", label="Ignore", tooltip=tooltip)


class TruthPicker:
    """Starts on a layer with "truth" in its name. A mask that opened as an image will do."""

    changed = Signal()

    def __init__(self, dock: Dock) -> None:
        self.layer = LayerPicker(
            dock,
            lambda layer: is_labels(layer) or is_input(layer),
            optional=True,
            prefer=is_truth,
            label="Truth",
            tooltip="Classes, a mask or object ids, as a labels or an image layer.",
        )
        self.reading = drop_down(
            get_args(Reading),
            label="Read as",
            tooltip="Of object ids, the foreground and the objects are scored.",
        )
        self.ignore = ignore_box()
        self.widgets = self.layer, self.reading, self.ignore
        for widget in self.widgets:
            widget.changed.connect(self._announce)

    def reader(self) -> Callable[..., Truth] | None:
        """Reads the truth as it is chosen now, for labels' shape and `Part`, in the worker."""
        if self.layer.value is None:
            return None
        data, reading, ignore = finest(self.layer.value), self.reading.value, self.ignore.value
        return lambda shape, part: Truth.read(cut_truth(data, part), shape, reading, ignore)

    def _announce(self, *_: Any) -> None:
        self.changed.emit()
