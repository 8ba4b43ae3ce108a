"""A further stroke, beside retraining and applying the peer's forest on features that it keeps."""

import itertools
import timeit

import numpy as np
from skimage import data

import napari_clusterseg as cs
from tests.benchmarks import strokes
from tests.benchmarks.harness import markdown

TARGET = 5
PEER = "scikit-image trainable segmentation"


def further_stroke(follow, classes):
    """The best of several calls after the first, each with dabs that are new."""
    painted = iter([strokes.dabs(classes, seed) for seed in range(4)])
    follow(next(painted))
    return min(timeit.repeat(lambda: follow(next(painted)), number=1, repeat=3))


def row(side, colour):
    tissue = np.tile(data.immunohistochemistry(), (2, 2, 1))[:side, :side]
    image = np.ascontiguousarray(tissue if colour else tissue[..., 2])
    classes = 1 + np.digitize(tissue[..., 2], np.percentile(tissue[..., 2], [33, 67]))
    features = strokes.peer_features(image)
    ours = further_stroke(lambda hints: cs.segment(image, hints=hints), classes)
    theirs = further_stroke(lambda hints: strokes.peer_labels(features, hints), classes)
    return (
        f"A further stroke, {side}x{side} {'RGB' if colour else 'grey'}",
        PEER,
        ours,
        theirs,
        TARGET,
    )


def rows():
    yield from itertools.starmap(row, [(128, True), (256, False), (1024, False), (1024, True)])


if __name__ == "__main__":
    table = [(w, f"{a * 1e3:.0f}", f"{b * 1e3:.0f}", f"{b / a:.1f}", t) for w, _, a, b, t in rows()]
    print(markdown(["Work", "Ours, ms", "Peer, ms", "Ratio", "Target"], table))
