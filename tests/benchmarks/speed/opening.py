"""How long opening each dock holds the viewer, in a process that has loaded none yet."""

import gc
import json
import subprocess
import sys

import napari
import numpy as np
from npe2 import PluginManifest

from tests.benchmarks.speed.event_loop import stopwatch

PLUGIN = "napari-clusterseg"


def holds():
    """Seconds by the dock's name, in the menu's order."""
    return json.loads(subprocess.check_output([sys.executable, "-m", __name__]))


def _hold(viewer, name):
    opened = []

    def action():
        opened.append(viewer.window.add_plugin_dock_widget(PLUGIN, name)[0])

    def has_loaded_kernels():
        from napari_clusterseg.widgets.parts.worker import WarmUp

        return not any(each.is_running for each in opened[0].findChildren(WarmUp))

    gc.collect()  # Or one dock would pay for the garbage of all before it.
    _, held = stopwatch(action, lambda: opened, has_loaded_kernels)
    viewer.window.remove_dock_widget(opened[0])
    return held


if __name__ == "__main__":
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    viewer.add_image(np.random.default_rng(0).integers(256, size=(1024, 1024), dtype=np.uint8))
    docks = PluginManifest.from_distribution(PLUGIN).contributions.widgets
    print(json.dumps({each.display_name: _hold(viewer, each.display_name) for each in docks}))
    viewer.close()
