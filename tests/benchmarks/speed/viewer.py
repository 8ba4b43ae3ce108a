"""The stated limits on what the user waits for in napari."""

import itertools
import subprocess
import sys

import napari
import numpy as np

import napari_clusterseg as cs
from napari_clusterseg import methods
from napari_clusterseg.core import cache
from napari_clusterseg.widgets.parts.dock import open_dock
from tests.benchmarks.harness import duration, limits_table, seconds, under
from tests.benchmarks.speed import clicking, inputs, labelling_dock, opening
from tests.benchmarks.speed.event_loop import stopwatch
from tests.benchmarks.speed.limits import NOISE_LEVELS

REPEATS = 5

_START_UP = """
import time, napari, npe2
from npe2 import PluginManifest
from napari._qt._qplugins._qnpe2 import _register_qt_actions
from napari.plugins._npe2 import _register_manifest_actions
from napari._qt.qt_event_loop import get_qapp
app = get_qapp()
PluginManifest.from_distribution("napari")
started = time.perf_counter()
manifest = PluginManifest.from_distribution("napari-clusterseg")
npe2.PluginManager.instance().register(manifest)
_register_manifest_actions(manifest)
_register_qt_actions(manifest)
print(time.perf_counter() - started)
"""


def start_up():
    """Reading the manifest and building the menus: all that napari does for a plugin at start."""
    runs = (subprocess.check_output([sys.executable, "-c", _START_UP]) for _ in range(2))
    return under("Added to napari's start", min(map(float, runs)), 0.05)


def docks():
    for name, held in opening.holds().items():
        yield under(f'Longest hold of the GUI thread while "{name}" first opens', held, 0.1)


def method_widget():
    image, truth = inputs.three_classes(1024)
    method = methods.resolve(methods.DEFAULT_METHOD, n_clusters=3)
    in_python = seconds(lambda: cs.segment(image, method))
    viewer = napari.Viewer()
    viewer.add_image(image)
    widget = clicking.warm_widget(viewer, method)
    for what, replacing in (("a new layer", False), ("a rerun", True)):
        widget.rerun.value = replacing
        trials = []
        for _ in range(REPEATS):
            if not replacing:
                del viewer.layers[1:]
            trials.append(clicking.click_run(viewer, widget))
        shown, held = np.median(trials, axis=0)
        yield under(f"Click to layer less the Python time, 1024², {what}", shown - in_python, 0.15)
        yield under(f"Longest hold of the GUI thread, {what}", held, 0.1)

    def add_plain_labels():
        _, held = stopwatch(lambda: viewer.add_labels(truth), lambda: True, lambda: True)
        del viewer.layers[-1]
        return held

    held = np.median([add_plain_labels() for _ in range(REPEATS)])
    yield "Longest hold of the GUI thread, napari's own `add_labels`", duration(held), "", ""

    widget.live.start_painting()
    places = [np.argwhere(truth == number) for number in range(3)]
    dabs = ((own[at], n) for at in itertools.count(0, 30_001) for n, own in enumerate(places, 1))

    def paint(count):
        def action():
            for dab in itertools.islice(dabs, count):
                widget.live.hints.value.paint(*dab)

        return clicking.until_new_labels(viewer, widget, action)[0]

    paint(3)
    yield under("Stroke to layer in live mode, 1024²", np.median([*map(paint, [1] * REPEATS)]), 0.2)
    viewer.close()


def compare_dock():
    image, truth = inputs.three_classes(512)
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    layer = viewer.add_image(image, name="to warm up")
    viewer.add_labels(truth, name="truth")
    dock = open_dock(viewer, "Compare methods")
    dock.choices.noise_levels.value = " ".join(map(str, NOISE_LEVELS))

    def click():
        cache.clear()
        ends = [lambda: dock.is_current] * 2
        timings = stopwatch(dock.runner.run_button.click, *ends)
        assert len(dock.table.frame) == 6 * len(NOISE_LEVELS), dock.runner.message
        assert not dock.comparison.failures, dock.comparison.failures
        return timings

    click()
    del viewer.layers[2:]
    layer.name = "image"
    for what in ("new layers", "a rerun"):
        taken, held = click()
        yield under(f"Compare six methods at three noise levels, 512², {what}", taken, 5)
        yield under(f"Longest hold of the GUI thread while comparing, {what}", held, 0.1)
    viewer.close()


def table(data):
    runs = *method_widget(), *compare_dock(), *labelling_dock.rows()
    return limits_table([start_up(), *docks(), *runs])
