"""The region methods on BSDS500 photographs, with their defaults, beside tuned felzenszwalb."""

import itertools
from functools import partial
from importlib.util import find_spec
from unittest import mock

import numpy as np
from skimage.segmentation import felzenszwalb

import napari_clusterseg as cs
from napari_clusterseg.core import notices
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.problem import Partition
from tests.benchmarks.datasets import bsds
from tests.benchmarks.harness import markdown, parser

SOLVERS = "nomf-mvc", "k-lrmc", "lkhr"


def labels_of(picture, name, **settings):
    with notices.collecting():
        return cs.segment(picture, name, **settings).labels


def without_solver(picture, **settings):
    """Every sample stays alone. For regions, merging then takes the weights fitted for that."""

    def alone(_, views, *__):
        return Partition(np.arange(views[0].n_samples))

    with mock.patch.object(MultiViewMethod, "solve_for", alone):
        return labels_of(picture, "nomf-mvc", **settings)


def run(name, **settings):
    title = ", ".join([f"`{name}`", *(f"`{key}={value!r}`" for key, value in settings.items())])
    return title.replace("'", '"'), partial(labels_of, name=name, **settings)


def runs():
    """By title. Those that share a picture's superpixels and views come together."""
    yield from map(run, SOLVERS)
    yield "no solver", without_solver
    yield run("nystrom")
    if find_spec("transformers"):
        yield from (run(name, learned=True) for name in SOLVERS)
        yield "no solver, `learned=True`", partial(without_solver, learned=True)
    yield from (run(name, preset="solver", connected=True) for name in (*SOLVERS, "nystrom"))
    yield run("nomf-mvc", n_clusters=8)
    yield (
        "scikit-image `felzenszwalb`, tuned",
        partial(felzenszwalb, scale=300, sigma=1.5, min_size=1000),
    )


def scores(labels, truths):
    found = cs.evaluate(labels, truths, boundaries=False, reading="classes")
    return found["pri"], found["voi"], found["covering"], len(np.unique(labels))


def main(photographs):
    """Mean PRI and VoI, covering pooled over truths as BSDS500 does, and the mean count."""
    found, differences = {title: [] for title, _ in runs()}, []
    for _, picture, truths in photographs:
        results = {title: work(picture) for title, work in runs()}
        for title, labels in results.items():
            found[title].append(scores(labels, truths))
        pairs = itertools.combinations([results[f"`{name}`"] for name in SOLVERS], 2)
        differences += [
            1 - cs.evaluate(*pair, boundaries=False, reading="classes")["accuracy"]
            for pair in pairs
        ]
    n_truths, rows = [len(truths) for *_, truths in photographs], []
    for title, each in found.items():
        (pri, voi, _, count), pooled = np.mean(each, axis=0), np.average(each, 0, n_truths)[2]
        means = f"{pri:.3f}", f"{voi:.3f}", f"{pooled:.3f}", f"{count:.1f}"
        rows.append([title, *means])
    print(markdown(["Method", "PRI ↑", "VoI ↓", "Covering ↑", "Regions"], rows))
    for name in SOLVERS:
        gains = np.subtract(found[f"`{name}`"], found["no solver"])[:, 2]
        error = gains.std(ddof=1) / np.sqrt(len(gains))
        print(f"{name} adds {np.average(gains, 0, n_truths):.3f} ± {error:.3f} of covering.")
    print(f"Two solvers' results differ in {np.mean(differences):.0%} of the pixels.")


if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--split", choices=["val", "train"], default="val")
    options = arguments.parse_args()
    main(list(bsds(options.data, options.split)))
