"""The main methods through Python, on small and large images of each kind."""

from functools import partial

import numpy as np

import napari_clusterseg as cs
from tests.benchmarks.harness import duration, markdown, once, seconds
from tests.benchmarks.speed.inputs import MAIN_METHODS, tissue, volume

KINDS = {
    "grey 8-bit": (1, np.uint8),
    "grey 16-bit": (1, np.uint16),
    "RGB": (3, np.uint8),
    "five channels": (5, np.uint16),
}
LARGE = 2**24  # pixels; timed once, since the smaller images have loaded every kernel


def cases():
    """Yield (name, image, axes, the number of clusters)."""
    for side, kinds in ((256, KINDS), (1024, KINDS), (4096, ("grey 16-bit", "RGB"))):
        for kind in kinds:
            image = tissue(side, *KINDS[kind])
            for count in (2, 3, 6, 12) if (side, kind) == (1024, "RGB") else (3,):
                yield f"{side}² {kind}", image, "YXC"[: image.ndim], count
    yield "256³ grey 16-bit", volume(256), "ZYX", 2


def table(data):
    rows = []
    for name, image, axes, count in cases():
        timed = once if image.size >= LARGE else partial(seconds, repeats=2)
        calls = (partial(cs.segment, image, m, axes=axes, n_clusters=count) for m in MAIN_METHODS)
        rows.append((name, count, *(duration(timed(call)) for call in calls)))
    return markdown(["Image", "Clusters", *(f"`{name}`" for name in MAIN_METHODS)], rows)
