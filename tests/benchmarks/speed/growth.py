"""What ten times the pixels costs in time and memory, for every image method."""

from functools import partial

import numpy as np

import napari_clusterseg as cs
from tests.benchmarks.harness import duration, markdown, megabytes, seconds, traced, verdict
from tests.benchmarks.speed.inputs import tissue

REPEATS = {324: 5, 1024: 3, 3238: 2}  # by side; each has ten times the pixels of the last
TARGET = 12


def row(method, images):
    calls = [partial(cs.segment, image, method) for image in images]
    times = np.array([*map(seconds, calls, REPEATS.values())])
    peaks = np.array([*map(traced, calls)])
    growths = np.concatenate([each[1:] / each[:-1] for each in (times, peaks)])
    figures = duration(times[1]), megabytes(peaks[1]), *(f"{each:.1f}x" for each in growths)
    return f"`{method.name}`", *figures, f"{TARGET}x", verdict(growths.max() <= TARGET)


def table(data):
    images = [tissue(side) for side in REPEATS]
    steps = [f"{what}, {step} MP" for what in ("Time", "Memory") for step in ("0.1 → 1", "1 → 10")]
    header = ["Method", "Time at 1 MP", "Memory at 1 MP", *steps, "Target", ""]
    return markdown(header, [row(method, images) for method in cs.METHODS])
