"""What the user waits for in "Find and measure objects" with 50,000 objects. It needs a display.

Times are the processor time of the GUI thread, drawing included, and of the whole process.
"""

import tempfile
import time
from pathlib import Path

import napari
import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest

from napari_clusterseg.widgets.menu import FIND_OBJECTS
from napari_clusterseg.widgets.parts.dock import open_dock
from tests.benchmarks.harness import duration, markdown

ACROSS, PITCH = 224, 12  # 50,176 discs on 2,688² pixels


def discs():
    rng = np.random.default_rng(0)
    numbers = np.arange(1, ACROSS**2 + 1, dtype=np.int32).reshape(ACROSS, ACROSS)
    labels = np.kron(numbers, np.ones((PITCH, PITCH), np.int32))
    distance = np.hypot(*(np.indices(labels.shape) % PITCH - PITCH / 2))
    labels *= distance < rng.uniform(3, 5.5, numbers.size + 1)[labels]
    return labels, rng.poisson(20 + 80 * (labels > 0)).astype(np.uint16)


def timed(dock, action):
    started = time.thread_time(), time.process_time()
    action()
    for _ in range(2):
        QTest.qWait(300)
        while not dock.is_current:
            QTest.qWait(200)
    assert not dock.runner.has_failed, dock.runner.message
    return duration(time.thread_time() - started[0]), duration(time.process_time() - started[1])


def actions(dock, layer, folder):
    view = dock.table.view
    return {
        "Measure": dock.buttons["Measure"].click,
        "Sort by a column": lambda: view.sortByColumn(1, Qt.SortOrder.DescendingOrder),
        "Scroll to the end": view.scrollToBottom,
        "Click a row": lambda: view.selectRow(49_990),
        "Click another row": lambda: view.selectRow(49_995),
        "Delete an object": dock.buttons["Delete"].click,
        "Undo": dock.steps.undo_button.click,
        "Delete again": lambda: (dock.table.choose([0]), dock.buttons["Delete"].click()),
        "Paint a dab": lambda: layer.paint((100, 100), 0),
        "Choose all rows": view.selectAll,
        "Show a filter": lambda: (view.clearSelection(), dock.filters.limits.set_value((60, None))),
        "Export CSV": lambda: dock.table.export(folder / "objects.csv"),
    }


if __name__ == "__main__":
    labels, image = discs()
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    viewer.add_image(image)
    layer = viewer.add_labels(labels)
    layer.contour = 2  # as found objects are drawn
    dock = open_dock(viewer, FIND_OBJECTS)
    while dock.finder.warm_up.is_running:
        QTest.qWait(200)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        rows = [(name, *timed(dock, each)) for name, each in actions(dock, layer, folder).items()]
        while not (folder / "objects.csv").exists():
            QTest.qWait(200)
    print(markdown([f"{len(dock.table.frame):,} objects", "GUI thread", "In all"], rows))
    viewer.close()
