import pytest

from napari_clusterseg.widgets.objects.finder import WarmUp
from napari_clusterseg.widgets.parts.dock import open_dock


@pytest.fixture
def dock(viewer, monkeypatch):
    monkeypatch.setattr(WarmUp, "prepare", lambda *_: None)
    return open_dock(viewer, "Find and measure objects")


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
