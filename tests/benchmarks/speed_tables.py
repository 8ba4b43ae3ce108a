"""The multi-view solvers' speed beside their peers, and their time and memory on many samples."""

import time
import warnings
from importlib.util import find_spec
from unittest import mock

import numpy as np
from sklearn.cluster import SpectralClustering

import napari_clusterseg as cs
from napari_clusterseg import cache, methods
from napari_clusterseg.pipeline.cluster import as_views
from napari_clusterseg.solvers import lkhr
from napari_clusterseg.solvers.preparation import joined, prepare
from tests.benchmarks import literal_lkhr
from tests.benchmarks.accuracy_tables import SOLVERS, shuffled
from tests.benchmarks.datasets import DEFAULT_FOLDER
from tests.benchmarks.harness import markdown, parser, peak_bytes, seconds


def once(work):
    cache.clear()
    started = time.perf_counter()
    outcome = work()
    return outcome, time.perf_counter() - started


def lrmc_rows(folder):
    views, _ = shuffled(folder, "Handwritten")
    ours = seconds(lambda: cs.cluster(views, "k-lrmc", n_clusters=10))
    peer = SpectralClustering(10, affinity="nearest_neighbors", random_state=0)
    theirs = seconds(lambda: peer.fit(joined(prepare(as_views(views), "auto"))))
    yield "k-LRMC, handwritten", "scikit-learn `SpectralClustering`", ours, theirs, 1 / 3
    if find_spec("mvlearn"):  # Install it with --no-deps: it pins an old matplotlib.
        from mvlearn.cluster import MultiviewCoRegSpectralClustering

        prepared = [view.features for view in prepare(as_views(views), "auto")]
        peer = MultiviewCoRegSpectralClustering(10, affinity="nearest_neighbors", random_state=0)
        with warnings.catch_warnings(action="ignore"):
            _, theirs = once(lambda: peer.fit(prepared))
        yield "k-LRMC, handwritten", "mvlearn co-regularised", ours, theirs, 10


def lkhr_row(views, regularizer):
    method = methods.resolve("lkhr", n_clusters=20, form="full", regularizer=regularizer)

    def literal_loop(kernels, hypergraph, settings, progress):
        found, n_rounds = literal_lkhr.coefficients(kernels, method.n_neighbors, settings)
        return found.astype(np.float32), n_rounds, True

    ours = seconds(lambda: cs.cluster(views, method), repeats=2)
    with mock.patch.object(lkhr, "learned_coefficients", literal_loop):
        _, theirs = once(lambda: cs.cluster(views, method))
    work = f"LKHR ({regularizer}), COIL20, full loop"
    return work, "the literal float64 form with full SVDs", ours, theirs, 8


def rows(folder=DEFAULT_FOLDER):
    yield from lrmc_rows(folder)
    views, _ = shuffled(folder, "COIL20")
    for regularizer in ("sparse", "low-rank"):
        yield lkhr_row(views, regularizer)


def many_samples(n_samples):
    """Three 16-column views of ten overlapping clusters."""
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=n_samples)
    centers = 0.7 * rng.normal(size=(3, 10, 16))
    return [own[truth] + rng.normal(size=(n_samples, 16)) for own in centers], truth


def size_row(n_samples, solver):
    views, truth = many_samples(n_samples)
    peak = peak_bytes(lambda: cs.cluster(views, solver, n_clusters=10))
    found, taken = once(lambda: cs.cluster(views, solver, n_clusters=10))
    accuracy = cs.evaluate(found.labels, truth, reading="classes")["accuracy"]
    figures = f"{taken:.1f}", f"{peak / 1e9:.2f}", f"{100 * accuracy:.1f}"
    target = "30 s, 2 GB" if n_samples == 20_000 else ""
    return f"{n_samples:,}", f"`{solver}`", found.report.form, *figures, target


if __name__ == "__main__":
    table = [
        (work, peer, f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2g}x", f"{target:.2g}x")
        for work, peer, ours, theirs, target in rows(parser(__doc__).parse_args().data)
    ]
    print(markdown(["Work", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Target"], table), end="\n\n")
    sizes = [size_row(n, solver) for n in (20_000, 100_000) for solver in SOLVERS]
    print(markdown(["Samples", "Solver", "Form", "Seconds", "Peak GB", "ACC", "Target"], sizes))
