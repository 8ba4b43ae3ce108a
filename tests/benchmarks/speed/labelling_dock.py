"""What the user waits for in "Label a folder", on 12-megapixel photographs."""

import itertools
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import napari
import numpy as np
import PIL.Image
from qtpy.QtCore import QSettings
from qtpy.QtTest import QTest

from napari_clusterseg.widgets.parts.dock import open_dock
from tests.benchmarks.harness import under
from tests.benchmarks.speed import inputs
from tests.benchmarks.speed.event_loop import stopwatch

REPEATS = 5


def _actions(dock, shape):
    session, numbers = dock.session, itertools.cycle("123")
    points = iter(np.random.default_rng(0).integers(shape, size=(2 * REPEATS, 2)).tolist())

    def press(key):
        QTest.keyClick(dock, key)

    def click():
        session.layers.clicked.emit(tuple(next(points)), SimpleNamespace(button=1))

    def paint():
        session.layers.corrections.paint(next(points), int(next(numbers)))

    return {
        "An answer": lambda: press(next(numbers)),
        "The next image": partial(press, "d"),
        "A click on a region": click,
        "A stroke": paint,
    }


def rows(shape=(3000, 4000)):
    with tempfile.TemporaryDirectory() as scratch:
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, scratch)
        (folder := Path(scratch, "photos")).mkdir()
        for at, picture in enumerate(inputs.photographs()):
            PIL.Image.fromarray(inputs.resized(picture, *shape)).save(folder / f"{at}.jpg")
        viewer = napari.Viewer()
        viewer.window.resize(1366, 768)
        dock = open_dock(viewer, "Label a folder")
        dock.form.folder.value, dock.form.classes.value = folder, "a, b, c"
        session, size = dock.session, f"{shape[0] * shape[1] / 1e6:.2g} MP"

        def timed(action):
            before = session.sight
            return stopwatch(action, lambda: session.sight is not before, lambda: dock.is_current)

        timed(dock.run)
        for what, action in _actions(dock, shape).items():
            shown, held = np.median([timed(action) for _ in range(REPEATS)], axis=0)
            assert not dock.runner.has_failed, dock.runner.message
            yield under(f"Label a folder, {size}: {what.lower()} shows", shown, 0.2)
            yield under(f"Longest hold of the GUI thread after {what.lower()}", held, 0.1)
        viewer.window.remove_dock_widget(dock)
        viewer.close()
