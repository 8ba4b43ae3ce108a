"""The docks' classes, as the manifest names them. The viewer goes on while their code loads."""

import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any

from qtpy.QtCore import QEventLoop, QThread, QTimer
from qtpy.QtWidgets import QApplication

from napari_clusterseg.widgets.parts.loading import without_full_collections

_MODULES = {
    "FindObjects": "objects.dock",
    "LabelFolder": "labelling.dock",
    "OpenCalibrated": "files",
    "ProcessFolder": "folder",
    "EditClusters": "edit",
    "ClusterObjects": "collection",
    "CompareMethods": "compare.dock",
    "ScoresDock": "scores",
    "AddNoise": "add_noise",
}
_POLL = 10  # ms


def __getattr__(name: str) -> Any:
    """Any name but those above is that of a method's widget."""
    if name.startswith("_"):
        raise AttributeError(name)
    module = f"{__package__}.{_MODULES.get(name, 'method')}"
    application = QApplication.instance()
    is_gui_thread = application is not None and application.thread() == QThread.currentThread()
    if is_gui_thread and module not in sys.modules:
        _import_between_events(module)
    return getattr(import_module(module), name)


def _import_between_events(module: str) -> None:
    with without_full_collections(), ThreadPoolExecutor(1) as thread:
        loading, loop, timer = thread.submit(import_module, module), QEventLoop(), QTimer()
        timer.timeout.connect(lambda: loop.quit() if loading.done() else None)
        timer.start(_POLL)
        loop.exec()
        timer.stop()
        loading.result()
