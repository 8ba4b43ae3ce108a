import pytest
from napari.components import ViewerModel

from napari_clusterseg.widgets.objects.dock import FindObjects
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.widgets.parts.worker import WarmUp, pool


@pytest.fixture
def viewer(request, viewer, qtbot):
    """One without a canvas, which is much quicker, unless the test asks for `window`."""
    if "window" in request.fixturenames:
        yield viewer
    else:
        yield (model := ViewerModel())
        model.layers.clear()
        qtbot.waitUntil(lambda: pool().activeThreadCount() == 0)


@pytest.fixture
def window():
    """See `viewer`."""


@pytest.fixture
def dock(viewer, monkeypatch, qtbot):
    monkeypatch.setattr(WarmUp, "prepare", lambda *_: None)
    if hasattr(viewer, "window"):
        return open_dock(viewer, "Find and measure objects")
    qtbot.addWidget(alone := FindObjects(viewer), before_close_func=lambda it: it.closed.emit())
    return alone


@pytest.fixture
def settle(dock, qtbot):
    """Wait until the table is up to date, and give its rows by label."""

    def wait():
        for _ in range(2):
            qtbot.waitUntil(lambda: dock.is_current)
            qtbot.wait(5)
        return dock.sheet.rows.set_index("label")

    return wait


@pytest.fixture
def press(dock, settle):
    """`press(button or its text, *labels)` chooses those objects, clicks, and gives the rows."""

    def choose_and_click(button, *labels):
        dock.table.choose(dock.sheet.rows.index[dock.sheet.rows["label"].isin(labels)])
        button = dock.buttons.get(button, button)
        assert button.isEnabled()
        button.click()
        return settle()

    return choose_and_click
