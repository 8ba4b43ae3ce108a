"""The main methods through Python, the widget and the command line."""

import tempfile
from functools import partial
from pathlib import Path

import napari
import tifffile

import napari_clusterseg as cs
from napari_clusterseg import methods
from tests.benchmarks.harness import command, duration, markdown, seconds, verdict
from tests.benchmarks.speed import clicking, inputs


def from_command_line(image, name):
    with tempfile.TemporaryDirectory() as scratch:
        source, *outputs = (Path(scratch, f"{stem}.tif") for stem in ("image", "a", "b"))
        tifffile.imwrite(source, image)
        return min(command("segment", name, source, "-o", output).wall for output in outputs)


def rows(side):
    image = inputs.tissue(side, 3)
    viewer = napari.Viewer()
    viewer.add_image(image)
    for name in inputs.MAIN_METHODS:
        python = seconds(partial(cs.segment, image, name), repeats=3)
        del viewer.layers[1:]
        widget = clicking.warm_widget(viewer, methods.resolve(name))
        clicked = min(clicking.click_run(viewer, widget)[0] for _ in range(3))
        typed = from_command_line(image, name)
        if side == 256:
            target, is_met = "command under 1.5 s", typed < 1.5
        else:
            target, is_met = "widget adds under 150 ms", clicked - python < 0.15
        times = map(duration, (python, clicked, typed))
        yield f"`{name}`", f"{side}² RGB", *times, target, verdict(is_met)
    viewer.close()


def table(data):
    header = ["Method", "Image", "Python", "Widget", "Command line", "Target", ""]
    return markdown(header, [*rows(256), *rows(1024)])
