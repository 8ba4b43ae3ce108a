"""The table of a layer's objects. A row goes to its object, and a click on an object to its row."""

import operator
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from psygnal import Signal

from napari_clusterseg.core.arrays import Booleans
from napari_clusterseg.objects.columns import heading, with_units
from napari_clusterseg.objects.compartments import Measurements
from napari_clusterseg.widgets.parts import feature_tables, layers
from napari_clusterseg.widgets.parts.dock import Dock, text_label
from napari_clusterseg.widgets.parts.features import LiveMeasurements
from napari_clusterseg.widgets.parts.highlight import (
    Highlight,
    frame_at,
    frame_numbers,
    go_to,
    on_click,
)
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.table import Table, rounded
from napari_clusterseg.widgets.parts.worker import Runner

_IDENTITY = ["label", "frame"]
_POLLING = 400  # ms
_NO_OBJECTS = pd.DataFrame({"label": np.empty(0, int)})


def objects_in_words(count: int, noun: str = "object") -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def _keys(rows: pd.DataFrame) -> np.ndarray:
    """One number for each object. Other tools use a label again in every frame."""
    return np.asarray(rows.get("frame", 0), np.int64) << 32 | rows["label"].to_numpy(np.int64)


class ObjectSheet:
    """Shows the layer's features, which `LiveMeasurements` keeps true."""

    filled = Signal()

    def __init__(self, dock: Dock, layer: LayerPicker, runner: Runner) -> None:
        self._viewer, self._layer = dock.viewer, layer
        self.rows = _NO_OBJECTS
        """As in the table, but with no units in the columns' names."""
        self.count = text_label()
        self.count.setStyleSheet("font-weight: bold")
        self.table = Table(runner, rounded, self.current)
        self.table.view.setMinimumHeight(106)
        self._filled_from: tuple[object, object] = None, None
        self._chosen = Highlight(dock, "chosen", "white")
        self._rejected = Highlight(dock, "to remove", "red")
        self._timer = dock.timer(runner.guarded(self.refill))
        layer.listen("features", self._follow_features)
        self._own: pd.DataFrame | None = None
        self._poll = dock.timer(runner.guarded(self._follow_typing))
        on_click(dock, lambda: layer.value if len(self.rows) else None, self._follow_click)
        self.table.selected.connect(runner.guarded(self.go_to))
        self.table.view.selectionModel().selectionChanged.connect(lambda: self._show_choice())

    @property
    def _found(self) -> Measurements | None:
        live = LiveMeasurements.find(self._layer.value)
        return None if live is None else live.measurements

    @property
    def is_measured(self) -> bool:
        return self._found is not None

    @property
    def is_current(self) -> bool:
        """Whether the table shows the layer as it is now."""
        live = LiveMeasurements.find(self._layer.value)
        return not (self._timer.isActive() or (live and live.is_running))

    @property
    def is_behind(self) -> bool:
        return self.is_measured and self.live.is_behind

    @property
    def live(self) -> LiveMeasurements:
        return LiveMeasurements.of(self._viewer, self._layer.required())

    def current(self) -> Measurements:
        """The measurements of the layer as it is this moment. The rows are brought up to date."""
        if (found := self.live.measurements) is None or not self.live.is_true():
            raise ValueError("The objects are still being measured. Try again in a moment.")
        if self._timer.isActive() or self._was_typed_in():
            self.refill()
            self.live.follow_types()
        return found

    @property
    def chosen(self) -> pd.DataFrame:
        return self.rows.iloc[self.table.chosen_rows]

    @property
    def headings(self) -> dict[str, str]:
        return dict(zip(self.rows, self.table.frame, strict=True))

    @property
    def file_stem(self) -> str:
        """For the files that are made of these objects: named like their image's."""
        origin = layers.placement_of(self._layer.value).origin
        name = PurePath(origin.name).stem if origin and origin.name else self._layer.value.name
        return name.removesuffix(".labels")

    def refill(self) -> None:
        layer, found = self._layer.value, self._found
        source = layer, found and layer.metadata["result"].model
        is_same = bool(found) and all(map(operator.is_, source, self._filled_from))
        self._filled_from = source
        chosen, known = _keys(self.chosen) if is_same else (), set(self.rows)
        self.rows = self._rows_of(layer, found.table) if found else _NO_OBJECTS
        self.table.set_frame(with_units(self.rows, found.unit) if found else self.rows)
        self.table.choose(np.flatnonzero(np.isin(_keys(self.rows), chosen)))
        self._show_choice()
        self._own = feature_tables.own_columns(layer) if found else None
        if found:
            self._poll.start(_POLLING)
            self.table.file_name = f"{self.file_stem} objects.csv"
            self.count.setText(self._count_in_words(layer, found))
        if found and is_same and (added := [name for name in self.rows if name not in known]):
            self.table.reveal_column(heading(added[0], found.unit))
        self.filled.emit()

    def _follow_features(self) -> None:
        """napari also announces them with new data, before that has been measured."""
        found, columns = self._found, set(self._layer.value.features)
        if not (found and self.rows is found.table and columns <= {*self.rows, "index"}):
            self._timer.start(0)

    def _follow_typing(self) -> None:
        """napari's Features table changes a layer's features without a word."""
        if self.is_measured:
            self._poll.start(_POLLING)
            if self.is_current and self._was_typed_in():
                self.refill()
                self.live.follow_types()

    def _was_typed_in(self) -> bool:
        own = feature_tables.own_columns(self._layer.value)
        return not (self._own is None if own is None else own.equals(self._own))

    @staticmethod
    def _rows_of(layer: Any, measured: pd.DataFrame) -> pd.DataFrame:
        """The user's own columns, and the types, come before the measurements."""
        keys = list(measured.columns.intersection(_IDENTITY))
        features = feature_tables.features_of(layer)
        own = features.columns.difference([*measured, "index"], sort=False).tolist()
        if not own or not set(keys) <= set(features):
            return measured
        notes = features[keys + own].drop_duplicates(keys).convert_dtypes()
        return measured[keys].merge(notes, how="left").join(measured.drop(columns=keys))

    def _count_in_words(self, layer: Any, found: Measurements) -> str:
        result, rows = layer.metadata["result"], self.rows
        text = objects_in_words(len(rows), "object" if result.recipe.finds_objects else "label")
        if result.image.n_frames > 1:
            noun = "frame" if "T" in result.image.axes else "slice"
            text += f" in {objects_in_words(result.image.n_frames, noun)}"
        totals = (f"{int(rows[f'{name}_count'].sum()):,} {name} inside" for name in found.children)
        return ", ".join([text, *totals])

    def go_to(self, position: int) -> None:
        layer, row = self._layer.value, self.rows.iloc[position]
        layers.bring_into_sight(self._viewer.layers, layer)
        image, frames = layers.calibrated_history(layer).result.image, frame_numbers(layer)
        place = np.argwhere(frames == row.get("frame", 0))[0].astype(float)
        axes = layers.placement_of(layer).axes
        for axis, step in zip("ZYX", image.spacing, strict=True):
            if (column := f"centroid_{axis.lower()}") in row:
                place[axes.index(axis)] = row[column] / step
        if "C" in axes:  # The channel in view stays.
            place[axes.index("C")] = layer.world_to_data(self._viewer.dims.point)[axes.index("C")]
        go_to(self._viewer, layer, place, row["diameter"] / image.spacing[-1])

    def show_chosen_frame(self) -> None:
        """Go to a chosen object, if the user has since moved to a frame that holds none."""
        frame = frame_at(self._layer.value, self._viewer.dims.point)
        if "frame" in self.rows and frame not in self.chosen["frame"].tolist():
            self.go_to(self.table.chosen_rows[0])

    def show_rejected(self, is_rejected: Booleans) -> None:
        self.table.tint(is_rejected)
        self._show(self._rejected, self.rows[is_rejected])

    def _show_choice(self) -> None:
        self._show(self._chosen, self.chosen)

    def _show(self, highlight: Highlight, rows: pd.DataFrame) -> None:
        highlight.show(self._layer.value, rows["label"], rows.get("frame"))

    def _follow_click(self, label: int, frame: int, is_adding: bool) -> None:
        clicked = np.flatnonzero(_keys(self.rows) == (frame << 32 | label))
        self.table.choose(np.setxor1d(clicked, self.table.chosen_rows) if is_adding else clicked)
        if len(clicked):
            layers.bring_into_sight(self._viewer.layers, self._layer.value)
            self.table.reveal(clicked[0])
