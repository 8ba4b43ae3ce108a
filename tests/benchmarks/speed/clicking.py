"""Time what a user does in a real viewer."""

from qtpy.QtTest import QTest

from napari_clusterseg.core import cache
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.layers import is_result
from tests.benchmarks.speed.event_loop import stopwatch


def until_new_labels(viewer, widget, action):
    def runs():
        return [layer.metadata["run"] for layer in viewer.layers if is_result(layer)]

    before = runs()
    return stopwatch(action, lambda: runs() != before, lambda: not widget.runner.is_running)


def click_run(viewer, widget):
    cache.clear()
    return until_new_labels(viewer, widget, widget.runner.run_button.click)


def warm_widget(viewer, method):
    """The method's widget, once it has run on the viewer's image."""
    widget = open_method(viewer, method)
    while widget.warm_up.is_running:
        QTest.qWait(50)
    click_run(viewer, widget)
    return widget
