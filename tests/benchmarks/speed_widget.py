"""What the user waits for in napari, beyond the work itself. Needs a display (or xvfb-run)."""

import itertools
import statistics
import subprocess
import sys
import time

import numpy as np

import napari_clusterseg as cs
from napari_clusterseg import cache, samples
from tests.benchmarks.harness import markdown

SIDE = 1024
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
    runs = (subprocess.check_output([sys.executable, "-c", _START_UP]) for _ in range(3))
    return min(map(float, runs))


class Stopwatch:
    """Drives the event loop, and notes the longest time for which it did not turn."""

    def __init__(self):
        from qtpy.QtCore import QEventLoop, Qt, QTimer

        self._loop, self._timer = QEventLoop(), QTimer()
        self._timer.setTimerType(Qt.TimerType.PreciseTimer)
        self._timer.timeout.connect(self._tick)

    def measure(self, action, is_shown, is_done):
        """(seconds until `is_shown()`, the longest hold until `is_done()`)."""
        self._tests, self._shown = (is_shown, is_done), None
        self._ticks = [time.perf_counter()]
        action()
        self._timer.start(2)
        self._loop.exec()
        self._timer.stop()
        return self._shown - self._ticks[0], max(np.diff(self._ticks))

    def _tick(self):
        is_shown, is_done = self._tests
        self._ticks.append(time.perf_counter())
        if self._shown is None and is_shown():
            self._shown = self._ticks[-1]
        if self._shown is not None and is_done():
            self._loop.quit()


def _python_seconds(image, **arguments):
    cache.clear()
    started = time.perf_counter()
    cs.segment(image, **arguments)
    return time.perf_counter() - started


def waits():
    """Yield (what, seconds, the limit in seconds)."""
    import napari
    from qtpy.QtTest import QTest

    from napari_clusterseg.methods import DEFAULT_METHOD, resolve
    from napari_clusterseg.widgets.layers import is_result
    from napari_clusterseg.widgets.method import open_method

    yield "Added to napari's start", start_up(), 0.05
    viewer, watch = napari.Viewer(), Stopwatch()
    sample = samples.three_classes()
    image = np.tile(sample.image, (SIDE // 256, SIDE // 256))
    viewer.add_image(image)
    widget = open_method(viewer, resolve(DEFAULT_METHOD, n_clusters=3))

    def runs():
        return [layer.metadata["run"] for layer in viewer.layers if is_result(layer)]

    def timed(action):
        QTest.qWait(300)
        before = runs()
        return watch.measure(action, lambda: runs() != before, lambda: not widget.runner.is_running)

    while widget.warm_up.is_running:
        QTest.qWait(50)
    timed(widget.run)
    for what, replacing in (("a new layer", False), ("a rerun", True)):
        widget.rerun.value = replacing
        trials = []
        for _ in range(REPEATS):
            if not replacing:
                del viewer.layers[1:]
            python = _python_seconds(image, n_clusters=3)
            cache.clear()
            shown, held = timed(widget.runner.run_button.click)
            trials.append((shown - python, held))
        added, held = map(statistics.median, zip(*trials, strict=True))
        yield f"Click to layer less the Python time, {what}", added, 0.15
        yield f"Longest hold of the GUI thread, {what}", held, 0.1

    widget.live.start_painting()
    hints = widget.live.hints.value
    dabs = (
        (np.argwhere(sample.truth == n)[at], n + 1) for at in range(99, 999, 99) for n in range(3)
    )
    timed(lambda: [hints.paint(*dab) for dab in itertools.islice(dabs, 3)])
    strokes = [timed(lambda: hints.paint(*next(dabs)))[0] for _ in range(REPEATS)]
    yield "Stroke to layer in live mode", statistics.median(strokes), 0.2
    viewer.close()


def main():
    table = [(what, f"{1e3 * took:.0f}", f"{1e3 * limit:.0f}") for what, took, limit in waits()]
    print(markdown([f"In the viewer, at {SIDE} x {SIDE}", "ms", "limit"], table))


if __name__ == "__main__":
    main()
