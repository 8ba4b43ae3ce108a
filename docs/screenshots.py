"""Make the screenshots in docs/images by working through the walk-throughs in a real viewer.

xvfb-run -a -s "-screen 0 1366x768x24" python docs/screenshots.py [SCENE ...]
"""

import contextlib
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import napari
import numpy as np
import PIL.Image
import tifffile
from qtpy.QtCore import QSettings
from qtpy.QtTest import QTest

import napari_clusterseg as cs
from napari_clusterseg import samples
from napari_clusterseg.core import cache
from napari_clusterseg.methods import DEFAULT_METHOD, resolve
from napari_clusterseg.widgets.menu import menu_name
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.dock import PLUGIN, Fold, open_dock
from napari_clusterseg.widgets.parts.worker import Runner

IMAGES = Path(__file__).resolve().parent / "images"


def native(widget):
    return getattr(widget, "native", widget)


def is_busy(dock):
    runners = native(dock).findChildren(Runner)
    return not getattr(dock, "is_current", True) or any(each.is_running for each in runners)


def settle(viewer):
    docks = viewer.window.dock_widgets.values()
    for _ in range(3):  # A live run starts only after two timers, and Scores after the run.
        QTest.qWait(200)
        while any(map(is_busy, docks)):
            QTest.qWait(100)
    for dock in docks:
        assert not dock.runner.has_failed, dock.runner.message


def warm_up():
    """Load the kernels, or the times on show would be those of compiling."""
    cs.segment(samples.SAMPLES["nuclei"]().image)
    cs.segment(samples.SAMPLES["coffee"]().image, "nomf-mvc")
    cache.clear()


def run(viewer, dock):
    settle(viewer)
    dock.runner.run_button.click()
    settle(viewer)


def unfold(dock, title):
    (fold,) = (each for each in native(dock).findChildren(Fold) if each.title.startswith(title))
    fold.expand()
    fold.opened.emit()


def capture(viewer, name):
    settle(viewer)
    viewer.reset_view()
    QTest.qWait(400)
    picture = PIL.Image.fromarray(viewer.window.screenshot(flash=False)).convert("RGB")
    picture.save(IMAGES / f"{name}.png", optimize=True)


@contextlib.contextmanager
def side_by_side(viewer, layers):
    before = [(layer.visible, layer.opacity) for layer in layers]
    for layer in layers:
        layer.visible, layer.opacity, layer.name_overlay.visible = True, 1, True
    viewer.canvas.grid.enabled = True
    yield
    viewer.canvas.grid.enabled = False
    for layer, looks in zip(layers, before, strict=True):
        (layer.visible, layer.opacity), layer.name_overlay.visible = looks, False


@contextlib.contextmanager
def without_layer_panels(viewer):
    panels = viewer.window._qt_viewer.dockLayerControls, viewer.window._qt_viewer.dockLayerList
    for panel in panels:
        panel.hide()
    yield
    for panel in panels:
        panel.show()


def nuclei(viewer):
    viewer.open_sample(PLUGIN, "nuclei")
    baseline = open_method(viewer, resolve("otsu"))
    baseline.extras.value = []
    run(viewer, baseline)
    viewer.window.remove_dock_widget(baseline.native)
    run(viewer, open_method(viewer, resolve(DEFAULT_METHOD)))
    open_dock(viewer, "Scores")
    with side_by_side(viewer, [each for each in viewer.layers if "truth" not in each.name]):
        capture(viewer, "main")


def cells(viewer):
    viewer.open_sample(PLUGIN, "cells")
    dock = open_dock(viewer, "Find and measure objects")
    run(viewer, dock)
    capture(viewer, "cells-found")
    dock.cells.button.click()
    settle(viewer)
    unfold(dock, "Spots")
    dock.spots.button.click()
    capture(viewer, "cells-grown")
    unfold(dock, "Histogram")
    dock.filters.edge.value = True
    capture(viewer, "cells-filter")


def photograph(viewer):
    viewer.open_sample(PLUGIN, "coffee")
    dock = open_method(viewer, resolve("nomf-mvc"))
    run(viewer, dock)
    capture(viewer, "photograph-regions")
    unfold(dock, "Hints")
    dock.live.start_painting()
    first = [(1, (40, 560), (370, 560)), (2, (200, 110), (320, 180)), (3, (45, 240), (45, 340))]
    corrections = [
        (3, (140, 250), (140, 330)),
        (3, (225, 240), (225, 330)),
        (2, (150, 440), (260, 455)),
        (2, (335, 220), (335, 320)),
        (2, (280, 350), (300, 375)),
    ]
    hints = dock.live.hints.value
    for label, start, end in first + corrections:
        hints.selected_label = label
        for point in np.linspace(start, end, 81):
            hints.paint(point, label)
    capture(viewer, "photograph-hints")


def choosing(viewer):
    viewer.open_sample(PLUGIN, "phantom")
    dock = open_dock(viewer, "Compare methods")
    dock.choices.methods.value = ["c-kpcm-nls", "nystrom", "nomf-mvc", "k-lrmc", "lkhr"]
    dock.choices.noise_levels.value = "0, 0.05, 0.1, 0.2"
    dock.choices.repeats.value = 2
    run(viewer, dock)
    with without_layer_panels(viewer):
        capture(viewer, "compare-noise")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        page = (IMAGES.parent / "walkthroughs/choosing.md").read_text(encoding="utf-8")
        Path("mine.py").write_text(textwrap.dedent(page.split("```py\n")[1].split("```")[0]))
        dock.choices.rows.setPlainText("blur + Otsu=mine.py:segment")
        run(viewer, dock)
        dock.table.view.selectRow(len(dock.table.frame) - 1)
        capture(viewer, "choosing-errors")
        dock.export("comparison")
        settle(viewer)
        assert Path("comparison/report.html").exists()
        dock.table.view.selectRow(list(dock.table.frame["method"]).index("c-kpcm-nls"))
        settle(viewer)
        dock.use_button.click()
        method = open_dock(viewer, menu_name(resolve(DEFAULT_METHOD)))
        run(viewer, method)
        method.runner.links.linkActivated.emit("process a folder")
        phantom = samples.phantom()
        for folder in ("plate", "truths"):
            Path(folder).mkdir()
        for well in range(1, 5):
            image = cs.add_noise(phantom.image, gaussian_variance=0.03 * well, seed=well)
            tifffile.imwrite(f"plate/well{well}.tif", image)
            tifffile.imwrite(f"truths/well{well}.tif", phantom.truth)
        folder = open_dock(viewer, "Process a folder")
        folder.images.line_edit.value = "plate"
        folder.options["truth"].line_edit.value = "truths"
        run(viewer, folder)
        folder.table.view.selectRow(3)
        folder.show_button.click()
        capture(viewer, "choosing-folder")


def labelling(viewer):
    def truth():
        return samples.landscape(int(session.sight.name[9:-4])).truth

    def press(*keys):
        for key in keys:
            QTest.keyClick(dock, key)
            settle(viewer)

    with tempfile.TemporaryDirectory() as scratch:
        QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, scratch)
        dock = open_dock(viewer, "Label a folder")
        session = dock.session
        dock.try_sample(Path(scratch))
        settle(viewer)
        session.project.wait()
        for _ in range(12):
            press(str(np.bincount(truth()[session.sight.question.region]).argmax()))
        capture(viewer, "labelling-question")
        press("u", "5", "w")
        house = np.median(np.argwhere(truth() == 5), axis=0).astype(int)
        session.layers.clicked.emit(tuple(house), SimpleNamespace(button=1))
        capture(viewer, "labelling-review")
        clear(viewer)


def clear(viewer):
    viewer.window.remove_dock_widget("all")
    viewer.layers.clear()


if __name__ == "__main__":
    warm_up()
    viewer = napari.Viewer()
    viewer.theme = "dark"
    viewer.window.resize(1366, 768)
    for scene in (nuclei, cells, photograph, labelling, choosing):
        if scene.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            scene(viewer)
            clear(viewer)
    viewer.close()
