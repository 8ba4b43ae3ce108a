"""The "Scores" dock: a row for each labels layer, kept up to date off the GUI thread."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, get_args

import numpy as np
import pandas as pd
from psygnal import Signal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QMainWindow, QSizePolicy

from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import as_array
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.metrics import SCORES, Reading, Truth, evaluate
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.controls import drop_down, text_box
from napari_clusterseg.widgets.parts.dock import Dock, labelled_rows, row, text_label
from napari_clusterseg.widgets.parts.origin import truth_of
from napari_clusterseg.widgets.parts.pickers import LayerPicker, PaintWatcher
from napari_clusterseg.widgets.parts.placement import Part, finest
from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.widgets.parts.worker import Runner

_NOT_SCORED = ("preview", "hints", "superpixels", "montage")
_HEIGHT = 200  # pixels; three rows
_PAUSE = 120  # ms without a change before scoring starts


def cut_truth(truth: AnyArray, part: Part | None) -> AnyArray:
    truth = as_array(truth, "truth")
    return truth if part is None else part.cut(truth)


def _cut_clean(layer: Any, part: Part | None) -> AnyArray:
    """The part of a clean image that labels cover, with any channels last."""
    pixels = as_array(finest(layer), "clean image")
    if layer.rgb:
        channels = np.moveaxis(pixels[..., :3], -1, 0)
    elif part is not None and "C" in part.axes and pixels.shape == part.whole:
        channels = np.moveaxis(pixels, part.axes.index("C"), 0)
    else:
        return cut_truth(pixels, part)
    return np.stack([cut_truth(channel, part) for channel in channels], axis=-1)


def ignore_box() -> Any:
    tooltip = "Values of the truth that mean 'not labelled', such as 0, 255 or #e0e0c0."
    return text_box("none: 0 is a class", label="Ignore", tooltip=tooltip)


class TruthPicker:
    """Starts on a layer with "truth" in its name. A mask that opened as an image will do."""

    changed = Signal()

    def __init__(self, dock: Dock) -> None:
        self.layer = LayerPicker(
            dock,
            lambda layer: layers.is_labels(layer) or layers.is_input(layer),
            optional=True,
            prefer=layers.is_truth,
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
            widget.changed.connect(lambda: self.changed.emit())

    def reader(self) -> Callable[..., Truth] | None:
        """Reads the truth as it is chosen now, for labels' shape and `Part`, in the worker."""
        if self.layer.value is None:
            return None
        layer, reading, ignore = self.layer.value, self.reading.value, self.ignore.value
        return lambda shape, part: Truth.read(
            cut_truth(truth_of(layer), part), shape, reading, ignore
        )


class ScoresDock(Dock):
    """Scores every labels layer against the chosen truth, and against a clean image."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self._rows: dict[Any, dict[str, Any]] = {}
        self._stale: set[Any] = set()
        self._shown: list[Any] = []
        self._is_placed = False
        self.truth = TruthPicker(self)
        self.clean = LayerPicker(
            self,
            optional=True,
            label="Clean",
            tooltip="The image before noise was added. With it, each row gets a PSNR.",
        )
        self.runner = Runner(self)
        self.table = Table(self.runner)
        self.reading = text_label()
        controls = row(*map(labelled_rows, (*self.truth.widgets, self.clean)), self.table.footer)
        controls.layout().setStretch(0, 1)
        controls.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.pin(controls, self.reading, self.runner)
        self.add(self.table, stretch=1)
        self._timer = self.timer(self.runner.guarded(self._score_stale))
        self._watcher = PaintWatcher(self, self._follow_paint)
        self.truth.changed.connect(self._follow_truth)
        self.clean.changed.connect(self._follow_truth)
        self.clean.listen("data", self._follow_truth)
        self.table.selected.connect(self._select_layer)
        self.follow_layers(self._follow_layers)
        self._follow_layers()

    @property
    def is_current(self) -> bool:
        """Whether every row shows its layer as it is now."""
        return not (self._stale or self._timer.isActive() or self.runner.is_running)

    def showEvent(self, event: Any) -> None:
        super().showEvent(event)
        # Beneath the layer list, this dock would leave room for two layers on a small screen.
        if isinstance(window := self.window(), QMainWindow) and not self._is_placed:
            self._is_placed = True
            window.resizeDocks([self.parent()], [_HEIGHT], Qt.Orientation.Vertical)
            window.setCorner(Qt.Corner.BottomLeftCorner, Qt.DockWidgetArea.LeftDockWidgetArea)

    def _follow_layers(self) -> None:
        truth = self.truth.layer.value
        scored = [
            layer
            for layer in reversed(self.viewer.layers)
            if layers.is_labels(layer)
            and layer is not truth
            and layers.role_of(layer) not in _NOT_SCORED
            and not layers.is_truth(layer)
        ]
        self._stale = {layer for layer in scored if layer in self._stale or layer not in self._rows}
        self._rows = {layer: self._rows.get(layer, {}) for layer in scored}
        self._watcher.watch([*scored, *([] if truth is None else [truth])])
        self._timer.start(_PAUSE)

    def _follow_truth(self) -> None:
        self._rows = {}
        self.runner.cancel()
        self._follow_layers()

    def _follow_paint(self, layer: Any) -> None:
        self._stale |= self._rows.keys() if layer is self.truth.layer.value else {layer}
        self.runner.cancel()
        self._timer.start(_PAUSE)

    def _score_stale(self) -> None:
        read_truth, clean = self.truth.reader(), self.clean.value
        if self._stale and (read_truth or clean is not None):
            waiting = [layer for layer in self._rows if layer in self._stale]
            work = partial(self._score, read_truth and cache(read_truth), clean, waiting)
            self.runner.start(work, self._show_rows)
        else:
            self._stale.clear()
            self._show_rows()

    def _score(self, read_truth: Any, clean: Any, waiting: list[Any], progress: Progress) -> None:
        for done, layer in enumerate(waiting):
            progress("Scoring", done, len(waiting))
            labels = layers.scorable(layer)
            shape, part = getattr(labels, "labels", labels).shape, layers.placement_of(layer).part
            try:
                truth = read_truth and read_truth(shape, part)
                scores: Any = evaluate(labels, truth, clean=clean and _cut_clean(clean, part))
            except (ValueError, TypeError) as error:
                scores = {"note": str(error)}
            self.runner.post(self._keep, layer, scores)

    def _keep(self, layer: Any, scores: dict[str, Any]) -> None:
        if layer in self._rows:
            self._rows[layer] = scores
            self._stale.discard(layer)

    def _state_in_words(self) -> str:
        if self.truth.layer.value is None and self.clean.value is None:
            return "Choose a truth layer to score against, or a clean image for the PSNR."
        if not self._rows:
            return "Run a method: each labels layer gets a row here."
        readings = [each.reading for each in self._rows.values() if hasattr(each, "reading")]
        notes = [each["note"] for each in self._rows.values() if "note" in each]
        if readings and notes:
            return f"{readings[0]} A row without scores says why in its last column.".strip()
        return "".join((readings + notes)[:1])

    def _show_rows(self, _: object = None) -> None:
        self.reading.setText(self._state_in_words())
        self._shown = list(self._rows)
        rows = [{"layer": layer.name, **scores} for layer, scores in self._rows.items()]
        for cells, result in zip(rows, map(layers.result_of, self._rows), strict=True):
            cells["seconds"] = result and result.seconds
        frame = pd.DataFrame(rows, dtype=object)
        first = [name for name in ("layer", "psnr") if name in frame]
        last = [name for name in ("seconds", "note") if name in frame]
        self.table.set_frame(
            frame[[*first, *frame.columns.drop(first + last), *last]],
            {name: score.higher_is_better for name, score in SCORES.items()},
            {name: score.meaning for name, score in SCORES.items()},
            {name: SCORES[name].heading if name in SCORES else name.capitalize() for name in frame},
        )

    def _select_layer(self, position: int) -> None:
        if self._shown[position] in self.viewer.layers:
            self.viewer.layers.selection.active = self._shown[position]
