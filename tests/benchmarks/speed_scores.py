"""Region scores of a 4096 x 4096 result, beside scikit-learn and scikit-image."""

import numpy as np
from skimage.metrics import variation_of_information
from sklearn.metrics import rand_score

from napari_clusterseg import evaluate
from tests.benchmarks.harness import markdown, seconds

SIDE = 4096
TARGET = 10


def pair(n_labels):
    """A truth of squares, and a result with a tenth of its pixels wrong."""
    rng = np.random.default_rng(0)
    dtype = np.min_scalar_type(n_labels)
    truth = np.kron(rng.integers(1, n_labels + 1, (64, 64), dtype), np.ones((64, 64), dtype))
    wrong = rng.random((SIDE, SIDE), np.float32) < 0.1
    return np.where(wrong, np.roll(truth, 64, axis=1), truth), truth


def timed(labels, truth):
    def peer():
        rand_score(truth.ravel(), labels.ravel())
        variation_of_information(truth, labels)

    return seconds(lambda: evaluate(labels, truth, boundaries=False)), seconds(peer, repeats=1)


def rows():
    for n_labels in (4, 1000):
        work = f"Region scores, {SIDE}², {n_labels} labels"
        yield work, "`rand_score` with `variation_of_information`", *timed(*pair(n_labels)), TARGET


if __name__ == "__main__":
    table = [
        (work, peer, f"{ours:.3f}", f"{theirs:.2f}", f"{theirs / ours:.0f}x", f"{target}x")
        for work, peer, ours, theirs, target in rows()
    ]
    print(markdown(["Work", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Target"], table))
