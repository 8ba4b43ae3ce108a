"""`clusterseg view` and `demo`. Only this module of the command line knows napari."""

import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

import napari_clusterseg as cs
from napari_clusterseg.cli import terminal
from napari_clusterseg.cli.terminal import Flags, Switch
from napari_clusterseg.methods import DEFAULT_METHOD, resolve
from napari_clusterseg.workflows.folders.options import ImageOptions

if TYPE_CHECKING:
    from napari_clusterseg.samples import SampleImage

_PLUGIN = "napari-clusterseg"
_OBJECTS_DOCK = "Find and measure objects"
_START_QT = "from qtpy.QtWidgets import QApplication; QApplication([])"
_LAYOUT_MS = 100
_GAP = 16  # pixels between the demo's pictures
_SAMPLES = ("coins", "noisy_phantom")
_FOLDER = Path("clusterseg-demo")
_PICTURE = "demo.png"


def view(
    *images: Annotated[Path, Parameter(name="IMAGE")],
    truth: Path | None = None,
    reading: Flags[ImageOptions] | None = None,
) -> None:
    """Open images in napari with their calibration, and with the docks showing.

    Parameters
    ----------
    images
        Image files or folders. Labels that this package wrote open as labels.
    truth
        A truth for the first image, or a folder of truths named like the images.
    """
    _require_window()
    layers = _read_layers(terminal.expanded(images), truth, reading or ImageOptions())
    import napari

    viewer = _open_window(layers)
    _open_docks(viewer)
    napari.run()


def demo(
    *,
    output: Annotated[Path | None, Parameter(alias="-o")] = None,
    objects: Switch = False,
    labelling: Switch = False,
) -> None:
    """Segment a bundled picture and a noisy phantom, and open them in napari.

    With no display, it writes the labels and a picture, and prints the scores.

    Parameters
    ----------
    output
        Write to this folder, and open no window. With no display, it is ./clusterseg-demo.
    objects
        Instead, open "Find and measure objects" on stained cells, and count their nuclei.
    labelling
        Instead, open "Label a folder" on twelve drawn landscapes, kept in the output folder.
    """
    from napari_clusterseg.samples import SAMPLES

    if objects:
        _show_objects(SAMPLES["cells"]())
        return
    if labelling:
        _show_labelling(output or _FOLDER)
        return
    samples = [SAMPLES[key]() for key in _SAMPLES]
    if output is None:
        if not (obstacle := _why_no_window()):
            _show_demo(samples)
            return
        print(obstacle)
    _write_demo(samples, output or _FOLDER)


def _require_window() -> None:
    if obstacle := _why_no_window():
        raise ValueError(obstacle)


def _why_no_window() -> str:
    """Empty if napari can open."""
    has_screen = os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    is_offscreen = os.environ.get("QT_QPA_PLATFORM") in ("offscreen", "minimal")
    if is_offscreen or (sys.platform == "linux" and not has_screen):
        return "There is no display to open napari on."
    try:
        import napari.qt  # noqa: F401
    except ImportError:
        return 'napari needs Qt and its system libraries: pip install "napari-clusterseg[qt]"'
    # Qt aborts the whole process if it cannot start, as on an Ubuntu without libxcb-cursor0.
    trial = subprocess.run([sys.executable, "-c", _START_QT], capture_output=True, errors="replace")
    if trial.returncode:
        return f"Qt cannot open a window. {trial.stderr.strip()}"
    return ""


def _read_layers(given: Sequence[Path], truth: Path | None, reading: ImageOptions) -> list[Any]:
    from napari_clusterseg.io import folders, layer_data

    paths = [p for g in given for p in (folders.list_images(g) if folders.is_folder(g) else [g])]
    if truth and not paths:
        raise ValueError("--truth needs an image to go with.")
    truths = {}
    if truth:
        truths = folders.pair_truths(paths if folders.is_folder(truth) else paths[:1], truth)
    layers = []
    for path in paths:
        layers += layer_data.file_layers(path, **vars(reading))
        if path in truths:
            layers += layer_data.truth_layers(truths[path], layers[-1], reading.series)
    return layers


def _open_window(layers: Sequence[Any]) -> Any:
    import napari
    from napari.layers import Layer

    viewer = napari.Viewer(title="ClusterSeg")
    for layer in layers:
        viewer.add_layer(Layer.create(*layer))
    return viewer


def _open_docks(viewer: Any) -> Any:
    """Open Scores, the objects' dock and the default method's widget, and return the last."""
    from qtpy.QtCore import QTimer

    method = resolve(DEFAULT_METHOD)
    viewer.window.add_plugin_dock_widget(_PLUGIN, "Scores")
    viewer.window.add_plugin_dock_widget(_PLUGIN, _OBJECTS_DOCK)
    dock, widget = viewer.window.add_plugin_dock_widget(
        _PLUGIN, f"{method.purpose} ({method.title})"
    )
    dock.raise_()
    QTimer.singleShot(_LAYOUT_MS, viewer.reset_view)  # The docks narrow the canvas.
    return widget


def _show_objects(sample: "SampleImage") -> None:
    _require_window()
    import napari
    from qtpy.QtCore import QTimer

    viewer = _open_window(sample.layers())
    _, dock = viewer.window.add_plugin_dock_widget(_PLUGIN, _OBJECTS_DOCK)
    QTimer.singleShot(_LAYOUT_MS, viewer.reset_view)
    dock.runner.run_button.click()
    napari.run()


def _show_demo(samples: Sequence["SampleImage"]) -> None:
    """Lay the samples side by side, and press Run on each in turn."""
    import napari

    layers, left = [], 0
    for sample in samples:
        layers += [(d, o | {"translate": (0, left)}, kind) for d, o, kind in sample.layers()]
        left += sample.image.shape[1] + _GAP
    viewer = _open_window(layers)
    widget = _open_docks(viewer)
    waiting = list(samples)

    def run_next() -> None:
        if waiting:
            sample = waiting.pop(0)
            widget.inputs.image.value = viewer.layers[sample.name]
            widget.settings.n_clusters.value = sample.n_clusters
            widget.runner.run_button.click()

    widget.runner.finished.connect(run_next)
    run_next()
    napari.run()


def _show_labelling(folder: Path) -> None:
    _require_window()
    import napari

    viewer = _open_window([])
    _, dock = viewer.window.add_plugin_dock_widget(_PLUGIN, "Label a folder")
    dock.try_sample(folder.resolve())
    napari.run()


def _write_demo(samples: Sequence["SampleImage"], folder: Path) -> None:
    from napari_clusterseg.io.folders import unused

    names = [f"{sample.name.replace(' ', '-')}.labels.tif" for sample in samples]
    if any((folder / name).exists() for name in (*names, _PICTURE)):
        folder = unused(folder.resolve())
    results = []
    for sample, name in zip(samples, names, strict=True):
        with terminal.progress_bar() as progress:
            result = cs.segment(sample.image, n_clusters=sample.n_clusters, progress=progress)
        recipe, background = result.recipe.to_json(), result.background_labels
        cs.write_labels(
            folder / name, result.labels, "YX", recipe_json=recipe, background=background
        )
        results.append(result)
        print(f"{sample.name}: {sample.n_clusters} classes by {result.recipe.method.title}")
        if sample.truth is not None:
            terminal.print_scores(cs.evaluate(result, sample.truth))
    _draw(samples, results, folder / _PICTURE)
    print(f"Wrote the labels and {_PICTURE} to {terminal.one_line(folder)}")


def _draw(samples: Sequence["SampleImage"], results: Sequence["cs.Result"], path: Path) -> None:
    from matplotlib.figure import Figure

    from napari_clusterseg.io.writing import writing

    figure = Figure(figsize=(11, 3.4 * len(samples)), layout="constrained")
    rows = figure.subplots(len(samples), 3)
    for row, sample, result in zip(rows, samples, results, strict=True):
        panels: dict[str, Any] = {
            sample.name: (sample.image, {"cmap": "gray"}),
            "labels": (result.labels, {"cmap": "tab10", "vmin": 1, "vmax": 10}),
            "noise": (result.noise, {"cmap": "magma", "vmin": 0, "vmax": 1}),
        }
        for axes, (title, (picture, style)) in zip(row, panels.items(), strict=True):
            axes.imshow(picture, interpolation="nearest", **style)
            axes.set_title(title)
            axes.set_axis_off()
    with writing(path, overwrite=False) as draft:
        figure.savefig(draft)
