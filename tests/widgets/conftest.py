"""One real viewer, shared by the widget tests because it takes seconds to make."""

import gc
import warnings
from functools import partial

import pytest
from qtpy.QtCore import QEvent, QPoint, Qt

from napari_clusterseg.widgets.parts.dock import guard_layer_removal
from napari_clusterseg.widgets.parts.worker import pool

TIMEOUT = 180_000  # ms; a first run compiles


@pytest.fixture(scope="session")
def shared_viewer(qapp):
    import napari

    viewer = napari.Viewer()
    guard_layer_removal(viewer)
    viewer.window.resize(1366, 768)
    gc.freeze()  # napari collects all garbage whenever a layer is removed.
    yield viewer
    gc.unfreeze()
    viewer.close()


@pytest.fixture
def qtbot(qtbot):
    """Waits as long as a loaded machine may need."""
    qtbot.waitUntil = partial(qtbot.waitUntil, timeout=TIMEOUT)
    return qtbot


@pytest.fixture
def viewer(shared_viewer, qapp, qtbot):
    """Empty and without docks. An error in a slot fails the test, through `qtbot`."""
    # napari silences this itself, but a worker that ends at that moment resets the filters.
    warnings.filterwarnings("ignore", "Conversion from CIE-LAB")
    yield shared_viewer
    shared_viewer.window.remove_dock_widget("all")
    qtbot.waitUntil(lambda: pool().activeThreadCount() == 0)
    shared_viewer.dims.order = sorted(shared_viewer.dims.order)
    shared_viewer.layers.clear()
    shared_viewer.canvas.grid.enabled = False
    shared_viewer.dims.ndisplay = 2
    shared_viewer.theme = "dark"
    qapp.processEvents()
    qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)


@pytest.fixture
def wait(qtbot):
    """`wait(runner)` handles events until the runner is idle."""
    return lambda runner: qtbot.waitUntil(lambda: not runner.is_running)


@pytest.fixture
def run(wait):
    """`run(dock)` clicks Run and waits."""

    def click_and_wait(dock):
        dock.runner.run_button.click()
        wait(dock.runner)

    return click_and_wait


@pytest.fixture
def on_canvas(viewer):
    """The canvas's Qt widget, and where on it a point of the world lies."""

    def at(y, x):
        canvas = viewer.window._qt_viewer.canvas
        across, down = canvas.view.scene.transform.map([x, y])[:2]
        return canvas.native, QPoint(int(across), int(down))

    return at


@pytest.fixture
def click(qtbot, on_canvas):
    """A real click on the canvas, at a point of the world."""

    def at(y, x, modifier=Qt.KeyboardModifier.NoModifier):
        canvas, point = on_canvas(y, x)
        qtbot.mouseClick(canvas, Qt.MouseButton.LeftButton, modifier, point)
        qtbot.wait(20)

    return at
