"""Six methods at three noise levels on a 512 x 512 image, from Python and from Run to plot.

The dock needs a display: on a server, start this under `xvfb-run -a`.
"""

import itertools
import time

import numpy as np

import napari_clusterseg as cs
from napari_clusterseg import cache
from tests.benchmarks.harness import markdown, seconds

LEVELS = 0, 0.01, 0.05
TARGET = 5.0  # seconds
WORK = "Six methods at three noise levels, 512²"


def example():
    rows, columns = np.mgrid[:512, :512]
    truth = np.digitize(np.sin(rows / 31) + np.cos(columns / 43), [-0.5, 0.5]).astype(np.uint8)
    return cs.add_noise(50 + 70 * truth, gaussian_variance=0.002), truth


def in_the_dock(image, truth):
    """Seconds until all is shown, and the viewer's longest pause: with new layers, then again."""
    import napari
    from qtpy.QtCore import QEventLoop, QTimer

    from napari_clusterseg.widgets.dock import open_dock

    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    layer = viewer.add_image(image, name="to warm up")
    viewer.add_labels(truth, name="truth")
    dock = open_dock(viewer, "Compare methods")
    dock.choices.noise_levels.value = " ".join(map(str, LEVELS))

    def click():
        cache.clear()
        loop, timer, beats = QEventLoop(), QTimer(), [time.perf_counter()]
        timer.timeout.connect(lambda: beats.append(time.perf_counter()))
        timer.timeout.connect(lambda: dock.is_current and loop.quit())
        timer.start(5)
        dock.runner.run_button.click()
        loop.exec()
        assert len(dock.table.frame) == 18, dock.runner.message
        assert not dock.comparison.failures
        return beats[-1] - beats[0], max(b - a for a, b in itertools.pairwise(beats))

    click()
    del viewer.layers[2:]
    layer.name = "image"
    timings = click(), click()
    viewer.close()
    return timings


def rows():
    """There is no peer, so the target stands in its place."""
    image, truth = example()
    yield (
        WORK,
        f"{TARGET:g} s",
        seconds(lambda: cs.compare(image, truth, noise=LEVELS), 2),
        TARGET,
        1,
    )


if __name__ == "__main__":
    table = [["`cs.compare`", f"{ours:.2f}", TARGET, ""] for _, _, ours, _, _ in rows()]
    for name, (total, pause) in zip(("first", "again"), in_the_dock(*example()), strict=True):
        table.append([f"Dock, {name}", f"{total:.2f}", TARGET, f"{1000 * pause:.0f}"])
    print(markdown([WORK, "Seconds", "Target", "Longest pause (ms)"], table))
