"""A further stroke on a large photograph and on a stack, in Python and in a live widget."""

import itertools
import time
import tracemalloc

import napari
import numpy as np
import PIL.Image
import skimage

import napari_clusterseg as cs
from napari_clusterseg.core import cache
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.method import open_method
from tests.benchmarks.harness import duration, markdown, megabytes
from tests.benchmarks.speed import clicking, inputs

REPEATS = 5


def photograph():
    """A cup at 12 megapixels with a camera's noise, and dabs on it and on the table in turn."""
    large = PIL.Image.fromarray(skimage.data.coffee()).resize((4242, 2828), PIL.Image.BICUBIC)
    noise = np.random.default_rng(0).integers(-4, 5, (2828, 4242, 3), np.int16)
    image = (np.asarray(large) + noise).clip(0, 255).astype(np.uint8)
    on_cup = [(150, 290), (230, 290), (330, 260), (230, 130), (220, 440)]
    on_table = [(60, 60), (330, 540), (60, 520), (360, 40), (190, 560)]
    dabs = zip(itertools.chain(*zip(on_cup, on_table, strict=True)), itertools.cycle([1, 2]))
    return image, [((7 * row, 7 * column), number) for (row, column), number in dabs]


def stack():
    """60 noisy slices of 512², and dabs on each of three classes in turn, in several slices."""
    plane, truth = inputs.three_classes(512)
    image = np.stack([np.roll(plane, 2 * z, axis=1) for z in range(60)])
    dabs = []
    for turn in range(9):
        z, inside = 7 * turn, skimage.morphology.isotropic_erosion(truth == turn % 3, 8)
        row, column = np.argwhere(np.roll(inside, 2 * z, axis=1))[1009 * turn]
        dabs.append(((z, row, column), 1 + turn % 3))
    return image, dabs


def in_python(image, dabs, method, clock=time.perf_counter):
    """The seconds of the first run and of a further one, the peak bytes, and the pieces."""
    hints = np.zeros(image.shape[:2] if image.shape[-1] == 3 else image.shape, np.uint16)

    def follow(some):
        for (*z, row, column), number in some:
            hints[*z, *skimage.draw.disk((row, column), 5, shape=hints.shape[-2:])] = number
        started = clock()
        return cs.segment(image, method, hints=hints).labels, clock() - started

    cache.clear()
    tracemalloc.start()
    _, first = follow(dabs[:-REPEATS])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    labels, seconds = zip(*(follow([dab]) for dab in dabs[-REPEATS:]), strict=True)
    return first, np.median(seconds), peak, skimage.measure.label(labels[-1]).max()


def in_widget(image, dabs, method):
    viewer = napari.Viewer()
    viewer.add_image(image)
    widget = open_method(viewer, resolve(method))
    widget.live.start_painting()

    def follow(some):
        def paint():
            for dab in some:
                widget.live.hints.value.paint(*dab)

        return clicking.until_new_labels(viewer, widget, paint)[0]

    follow(dabs[:-REPEATS])
    seconds = np.median([follow([dab]) for dab in dabs[-REPEATS:]])
    viewer.close()
    return seconds


def table(_):
    rows = []
    for name, make in (("12 megapixels, RGB", photograph), ("60 slices of 512²", stack)):
        image, dabs = make()
        for method in ("c-kpcm-nls", "nomf-mvc"):
            first, further, peak, pieces = in_python(image, dabs, method)
            seconds = first, further, in_widget(image, dabs, method)
            rows.append([name, f"`{method}`", *map(duration, seconds), megabytes(peak), pieces])
    header = ["Image", "Method", "First run", "A further stroke", "In a widget", "Memory", "Pieces"]
    return markdown(header, rows)
