"""Keep the features of a result's layer true to its pixels, whether or not any dock is open."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from napari.utils.notifications import show_warning
from qtpy.QtCore import QCoreApplication, QObject, QTimer, Signal

from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.objects.compartments import Measurements
from napari_clusterseg.widgets.parts import feature_tables, layers, outputs
from napari_clusterseg.widgets.parts.colours import bright_colours, one_colour
from napari_clusterseg.widgets.parts.feature_tables import TYPE
from napari_clusterseg.widgets.parts.notes import Notes, ended_objects
from napari_clusterseg.widgets.parts.worker import Jobs
from napari_clusterseg.workflows.history import History

SETTLING = 100  # ms after a stroke, before anything is measured again
# napari's undo announces only set_data.
_EVENTS = ("data", "paint", "set_data", "scale", "units", "translate")
_PART = "part: "  # starts the role of a layer that follows the objects


class LiveMeasurements(QObject):
    """Measures a layer again after each change, until it leaves the viewer.

    Its cells, children and types are layers that follow it too.
    """

    closed = Signal()

    def __init__(self, viewer: Any, layer: Any) -> None:
        super().__init__(QCoreApplication.instance())
        self._viewer, self._layer = viewer, layer
        self.measurements: Measurements | None = None
        self.is_behind = False
        """Whether it has seen a change, and is still measuring that."""
        self.counted: dict[str, Any] = {}
        """The layers whose objects are counted in each of these, by the name of their column."""
        # Types with no record came from a file. "Cluster objects" has drawn its own.
        self._shows_types = TYPE in layer.features and "types" not in layer.metadata
        self._notes = Notes()
        self._seen: tuple[tuple[Any, ...], list[AnyArray]] = (), []
        self.jobs = Jobs(self)
        self.jobs.failed.connect(self._withdraw)
        self.jobs.finished.connect(partial(self._set_behind, False))
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.jobs.guarded(self._measure))
        self._watch(layer)
        viewer.layers.events.removed.connect(self._follow_removal)
        self._timer.start(0)

    @classmethod
    def find(cls, layer: Any) -> Self | None:
        application: Any = QCoreApplication.instance()
        running = (each for each in application.findChildren(cls) if each._layer is layer)
        return None if layer is None else next(running, None)

    @classmethod
    def of(cls, viewer: Any, layer: Any) -> Self:
        """The one that follows this layer, which starts now if there is none."""
        return cls.find(layer) or cls(viewer, layer)

    @property
    def is_running(self) -> bool:
        return self._timer.isActive() or self.jobs.is_running

    def count(self, name: str, children: Any) -> None:
        self.counted[name] = children
        self._watch(children)
        self.notice()

    def set_types(self, types: pd.DataFrame) -> None:
        feature_tables.set_types(self._layer, types)
        self._shows_types, self._seen = True, ((), [])
        self.notice()

    def _watch(self, layer: Any) -> None:
        for name in _EVENTS:
            layer.events[name].connect(self.notice)

    def notice(self, event: Any = None) -> None:
        """Measure again soon, if anything has changed."""
        if self._layer is not None:
            self._timer.start(0 if event and event.type == "data" else SETTLING)

    def _measure(self) -> None:
        if self.jobs.is_running:  # A slider also gives notice, and must not hold the work up.
            self.notice()
            return
        layer = self._layer
        history = layers.calibrated_history(layer)
        work = partial(self._work, layer, dict(self.counted), self._state(), history)
        self.jobs.start(work, self._show)

    def _state(self) -> tuple[Any, ...]:
        layer = self._layer
        return layer.metadata["run"], layers.placement_of(layer).calibration, *self.counted

    def _has_seen(self, state: tuple[Any, ...], arrays: list[AnyArray]) -> bool:
        return state == self._seen[0] and all(map(np.array_equal, arrays, self._seen[1]))

    def is_true(self) -> bool:
        """Whether the measurements are those of the pixels, even just after a stroke."""
        if not self.is_running:
            return True
        arrays = [layers.shown_labels(self._layer), *map(layers.labels_of, self.counted.values())]
        return self._has_seen(self._state(), arrays)

    def _work(
        self,
        layer: Any,
        counted: dict[str, Any],
        state: tuple[Any, ...],
        history: History,
        progress: Progress,
    ) -> Any:
        """A stroke may spoil these copies, but it also starts the next measurement."""
        arrays = [
            layers.snapshot(layer),
            *(np.array(layers.labels_of(c)) for c in counted.values()),
        ]
        if self._has_seen(state, arrays):
            return None
        self.jobs.post(self._set_behind, True)
        result = history.seeing(arrays[0]).current
        for name, children in zip(counted, arrays[1:], strict=True):
            result = result.with_children(name, children)
        found = result.measure(progress)
        before = self.measurements if result.recipe.finds_objects else None  # Classes keep numbers.
        return (state, arrays), found, ended_objects(before, found)

    def _withdraw(self, why: str) -> None:
        """No dock goes on showing, or exporting, what is no longer true."""
        self.measurements, self._seen = None, ((), [])
        show_warning(f'The features of "{self._layer.name}" are out of date. {why}')
        self._layer.events.features()

    def _set_behind(self, is_behind: bool) -> None:
        self.is_behind = is_behind

    def _show(self, outcome: Any) -> None:
        if outcome is None:
            return
        self._seen, found, ended = outcome
        follow = partial(self._notes.follow, before=self.measurements, after=found, ended=ended)
        layer, self.measurements, self.is_behind = self._layer, found, False
        feature_tables.set_measurements(layer, found.table, follow)
        self._draw_parts(found, self.jobs.follow_up)

    def follow_types(self) -> None:
        """Draw them again, as the user may have typed others."""
        if self._shows_types and self.measurements and not self.is_running:
            self._draw_parts(self.measurements, lambda work: self.jobs.start(work, lambda _: None))

    def _draw_parts(self, found: Measurements, start: Callable[[Any], Any]) -> None:
        parts = {"ring": found.rings, "cells": found.cells}
        parts |= {name: each for name, each in found.children.items() if name not in self.counted}
        if not (self._shows_types and TYPE in self._layer.features):
            self._show_parts(parts)
            return
        features = feature_tables.features_of(self._layer)

        def paint(progress: Progress) -> None:
            self.jobs.post(self._show_parts, parts | {"types": _painted(found, features, progress)})

        start(paint)

    def _show_parts(self, parts: dict[str, Any]) -> None:
        viewer, layer = self._viewer, self._layer
        for each in outputs.companions(viewer, layer):
            role = layers.role_of(each)
            if role.startswith(_PART) and parts.get(role.removeprefix(_PART)) is None:
                viewer.layers.remove(each)
        for name, labels in parts.items():
            if labels is not None:
                looks = _looks(name, layer)
                outputs.show_companion(
                    viewer, layer, _PART + name, name, "labels", labels.copy(), **looks
                )

    def _follow_removal(self, event: Any) -> None:
        if event.value is self._layer:
            self._timer.stop()
            self.closed.emit()
            self._viewer.layers.events.removed.disconnect(self._follow_removal)
            for name in _EVENTS:
                self._layer.events[name].disconnect(self.notice)
            self._layer, self.measurements, self._seen, self.counted = None, None, ((), []), {}
            self.deleteLater()
        elif event.value in self.counted.values():
            self.counted = {n: each for n, each in self.counted.items() if each is not event.value}
            self.notice()


def _painted(found: Measurements, features: pd.DataFrame, progress: Progress) -> AnyArray | None:
    keys = list(found.table.columns.intersection(["label", "frame"]))
    rows = found.table[keys].merge(features[[*keys, TYPE]]).apply(pd.to_numeric, errors="coerce")
    columns = {name: values.to_numpy(int) for name, values in rows[rows[TYPE] > 0].items()}
    types = columns.pop(TYPE)
    return found.objects.painted(columns, types, progress) if len(types) else None


def _looks(name: str, objects: Any) -> dict[str, Any]:
    """A cell has the colour of its nucleus. All children have one colour."""
    if name == "types":
        return {"colormap": bright_colours(), "opacity": 0.6}
    if name in ("cells", "ring"):
        looks = {"colormap": objects.colormap.model_copy(), "contour": 1}
        return looks | {"opacity": 1 if name == "cells" else 0.5}
    return {"colormap": one_colour("yellow"), "opacity": 1, "contour": 1}
