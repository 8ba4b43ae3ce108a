"""Keep the features of a result's layer true to its pixels, whether or not any dock is open."""

from typing import Any

import numpy as np
from napari.utils.notifications import show_warning
from qtpy.QtCore import QCoreApplication, QObject, QTimer, Signal

from napari_clusterseg.objects.compartments import Compartments
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.worker import Jobs

SETTLING = 100  # ms after a stroke, before anything is measured again
_EVENTS = ("data", "paint", "set_data", "scale", "units")  # napari's undo announces only set_data


class LiveMeasurements(QObject):
    """Measures a layer of objects again after each change, until it leaves the viewer."""

    closed = Signal()

    def __init__(self, viewer: Any, layer: Any, *, is_measured: bool) -> None:
        super().__init__(QCoreApplication.instance())
        self._layers, self._layer = viewer.layers, layer
        self.jobs = Jobs(self)
        self.jobs.failed.connect(
            lambda why: show_warning(f'The features of "{layer.name}" are out of date. {why}')
        )
        self._timer = QTimer(self)
        self._timer.setSingleShot(True)
        self._timer.timeout.connect(self.jobs.guarded(self._measure))
        self._seen = self._state() if is_measured else None
        for name in _EVENTS:
            layer.events[name].connect(self._notice)
        self._layers.events.removed.connect(self._end)
        self._notice()

    @classmethod
    def of(cls, viewer: Any, layer: Any, *, is_measured: bool = False) -> "LiveMeasurements":
        """The one that follows this layer. `is_measured` says that its features are up to date."""
        application: Any = QCoreApplication.instance()
        running = (each for each in application.findChildren(cls) if each._layer is layer)
        return next(running, None) or cls(viewer, layer, is_measured=is_measured)

    @property
    def is_running(self) -> bool:
        return self._timer.isActive() or self.jobs.is_running

    def _notice(self, _: object = None) -> None:
        self._timer.start(SETTLING)

    def _state(self) -> tuple[Any, np.ndarray]:
        result = self._layer.metadata["result"]
        result, _ = layers.calibrated(result, layers.placement_of(self._layer))
        return result.image, np.array(layers.labels_of(self._layer))

    def _measure(self) -> None:
        seen, (image, labels) = self._seen, self._state()
        if seen is None or seen[0].spacing != image.spacing or not np.array_equal(seen[1], labels):
            self._seen = image, labels
            measured = Compartments(LabelledImage.on(image, labels))
            self.jobs.start(lambda progress: measured.measure(progress).table, self._show)

    def _show(self, table: Any) -> None:
        layers.set_features(self._layer, table, drop_other_rows=True)

    def _end(self, event: Any) -> None:
        if event.value is self._layer:
            self._timer.stop()
            self.closed.emit()
            self._layers.events.removed.disconnect(self._end)
            for name in _EVENTS:
                self._layer.events[name].disconnect(self._notice)
            self._layer = self._seen = None
            self.deleteLater()
