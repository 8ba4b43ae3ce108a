"""The viewer as a whole: small screens, random use, and closing mid-run."""

import gc
import os
import random
import re
import subprocess
import sys
import weakref
from pathlib import Path

import numpy as np
import pytest
from napari.components import ViewerModel
from npe2 import PluginManifest
from numpy.testing import assert_array_equal
from qtpy.QtCore import QEvent
from qtpy.QtWidgets import QPushButton, QScrollArea, QTableView

from napari_clusterseg import samples
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.menu import METHOD_WIDGETS, menu_name
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.dock import PLUGIN, Dock, Fold, open_dock
from napari_clusterseg.widgets.parts.worker import Runner, pool

WIDGETS = [w.display_name for w in PluginManifest.from_distribution(PLUGIN).contributions.widgets]


def native(widget):
    return getattr(widget, "native", widget)


def run_buttons(dock):
    return [each for each in native(dock).findChildren(QPushButton) if each.text() == "Run"]


@pytest.mark.parametrize("name", METHOD_WIDGETS)
def test_a_script_that_knows_only_the_public_names_gets_layers_and_scores(viewer, qtbot, name):
    method = METHOD_WIDGETS[name][0]
    sample = samples.phantom()
    viewer.add_image(sample.image[::2, ::2], name="cells")
    viewer.add_labels(sample.truth[::2, ::2], name="truth")
    _, scores = viewer.window.add_plugin_dock_widget("napari-clusterseg", "Scores")
    _, widget = viewer.window.add_plugin_dock_widget("napari-clusterseg", menu_name(method))
    (run,) = run_buttons(widget)
    run.click()
    qtbot.waitUntil(lambda: f"cells: {method.name} noise" in viewer.layers)
    model = scores.findChild(QTableView).model()
    qtbot.waitUntil(lambda: model.columnCount() > 5)
    assert model.index(0, 0).data() == f"cells: {method.name}"


def test_every_dock_fits_a_small_screen_when_unfolded(viewer, qtbot):
    viewer.add_image(np.zeros((3, 8, 8)), name="a very long name " * 12)
    viewer.add_labels(np.zeros((3, 8, 8), int))
    viewer.theme = "light"
    for name in WIDGETS:
        dock = native(open_dock(viewer, name))
        while closed := [fold for fold in dock.findChildren(Fold) if not fold.is_expanded]:
            closed[0].expand()  # That can bring further ones to light.
        qtbot.wait(30)
        window = dock.window()
        assert window.width() <= 1366, name
        assert window.height() <= 768, name
        assert all(not each.visibleRegion().isEmpty() for each in run_buttons(dock)), name
        assert dock.findChild(QScrollArea).horizontalScrollBar().maximum() == 0, name
    assert len(window.tabifiedDockWidgets(dock.parent())) == len(WIDGETS) - 2


def test_a_dock_works_where_the_canvas_is_not_found(qtbot):
    model = ViewerModel()
    qtbot.addWidget(Dock(model))
    model.layers.remove(model.add_image(np.zeros((4, 4))))
    assert not model.layers


def test_the_menu_entry_opens_a_working_widget(viewer, run):
    from napari._app_model import get_app_model

    viewer.open_sample(PLUGIN, "phantom")
    get_app_model().commands.execute_command(f"{PLUGIN}.c_kpcm_nls").result()
    (dock,) = viewer.window.dock_widgets.values()
    run(dock)
    assert_array_equal(viewer.layers[-1].data, viewer.layers["phantom truth"].data + 1)


def test_the_manuals_script_runs(viewer, monkeypatch):
    page = (Path(__file__).parents[2] / "docs/viewer.md").read_text(encoding="utf-8")
    monkeypatch.setattr("napari.Viewer", lambda: viewer)
    variables = {}
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], variables)
    assert variables["labels"].metadata["settings"]["preset"] == "solver"
    assert variables["labels"].data.max() == 3


def test_200_random_actions(viewer, qtbot, qapp, wait, caplog):
    rng = random.Random(0)
    picture = samples.three_classes().image[::4, ::4]
    names = [menu_name(resolve(each)) for each in ("c-kpcm-nls", "fcm")]
    results = weakref.WeakSet()
    n_results = 0

    def note_result(event):
        nonlocal n_results
        if (result := layers.result_of(event.value)) is not None:
            results.add(result)
            n_results += 1

    def method_dock():
        return open_dock(viewer, rng.choice(names))

    def with_layer(action):
        return lambda: viewer.layers and action(rng.choice(list(viewer.layers)))

    def close_dock():
        docks = list(map(native, viewer.window.dock_widgets.values()))
        return docks and viewer.window.remove_dock_widget(rng.choice(docks))

    actions = {
        lambda: method_dock().runner.run_button.click(): 5,
        lambda: [open_dock(viewer, name).runner.run_button.click() for name in names]: 2,
        lambda: method_dock().runner.cancel_button.click(): 2,
        lambda: setattr(method_dock().live.slider, "value", rng.randint(2, 6)): 1,
        lambda: open_dock(viewer, "Scores"): 1,
        lambda: viewer.add_image(picture.copy()): 2,
        lambda: viewer.add_labels((picture > 99).astype(np.int32), name="truth"): 1,
        with_layer(lambda layer: setattr(layer, "name", f"<b>{rng.random():.2f}")): 2,
        with_layer(lambda layer: layers.is_labels(layer) and layer.paint((9, 9), 7)): 1,
        with_layer(viewer.layers.remove): 3,
        lambda: len(viewer.layers) > 6 and viewer.layers.clear(): 2,
        close_dock: 1,
    }
    viewer.layers.events.inserted.connect(note_result)
    for action in rng.choices(list(actions), list(actions.values()), k=200):
        action()
        qtbot.wait(rng.choice([1, 1, 20]))
    viewer.layers.events.inserted.disconnect(note_result)

    docks = list(map(native, viewer.window.dock_widgets.values()))
    for dock in docks:
        for runner in dock.findChildren(Runner):
            wait(runner)
            assert not runner.bar.isVisible()
        viewer.window.remove_dock_widget(dock)
    viewer.layers.clear()
    assert [record.message for record in caplog.records if record.levelname == "ERROR"] == []
    qtbot.waitUntil(lambda: pool().activeThreadCount() == 0)
    docks = dock = runner = None
    for _ in range(2):
        qtbot.wait(20)
        qapp.sendPostedEvents(None, QEvent.Type.DeferredDelete)
        gc.collect()
    assert n_results > 5
    assert len(results) <= 1  # napari remembers the last layer that was selected.


CLOSING = """
import napari, numpy as np
from numpy.testing import assert_array_equal
from qtpy.QtCore import QTimer
from napari_clusterseg.core import cache
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets import method

def forever(recipe, image, progress):
    while True:
        cache.clear()
        real(recipe, image, progress)
        rounds.add(recipe.method.name)

def meddle():
    viewer.add_labels(np.arange(64 * 64, dtype=np.int32).reshape(64, 64))
    QTimer.singleShot(100, viewer.close if len(rounds) == 2 else meddle)

rounds, real, method.run_recipe = set(), method.run_recipe, forever
viewer = napari.Viewer()
viewer.add_image(np.random.default_rng(0).random((128, 128)))
for name in ("fcm", "c-kpcm-nls"):
    method.open_method(viewer, resolve(name)).run()
QTimer.singleShot(0, meddle)
napari.run()
print("closed")
"""


@pytest.mark.usefixtures("qapp")
def test_two_endless_runs_survive_int32_labels_and_end_with_the_window():
    """On numba's workqueue layer, parallel kernels in two threads would abort the process."""
    done = subprocess.run(
        [sys.executable, "-c", CLOSING],
        env={**os.environ, "NUMBA_THREADING_LAYER": "workqueue"},
        capture_output=True,
        text=True,
        timeout=240,
    )
    assert (done.returncode, done.stdout.split()[-1:]) == (0, ["closed"]), done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.usefixtures("qapp")
@pytest.mark.parametrize("ending", ["viewer.close()", ""], ids=["closed", "left open"])
def test_a_script_may_end_while_a_widget_warms_up(ending):
    name = menu_name(resolve("c-kpcm-nls"))
    script = "import napari; viewer = napari.Viewer(); "
    script += f"viewer.window.add_plugin_dock_widget({PLUGIN!r}, {name!r}); {ending}"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "Traceback" not in done.stderr
