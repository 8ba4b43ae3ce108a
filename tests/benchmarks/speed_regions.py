"""NOMF-MVC and its superpixels on 481 x 321 photographs, beside scikit-image."""

import itertools
import time

import numpy as np
from skimage import color, data, graph, segmentation, transform

import napari_clusterseg as cs
from napari_clusterseg.block import Block
from napari_clusterseg.features.superpixels.segments import Superpixels, smoothed
from napari_clusterseg.features.superpixels.slic import grid_steps
from napari_clusterseg.features.superpixels.views import Canvas, fit_scales
from tests.benchmarks.harness import markdown, seconds

SHAPE = (321, 481)
N_SUPERPIXELS = 400


def photographs():
    """Bundled pictures, which nothing was tuned on."""
    pictures = data.coffee(), data.chelsea(), data.rocket(), data.astronaut()
    return [(transform.resize(picture, SHAPE) * 255).astype(np.uint8) for picture in pictures]


def our_superpixels(picture):
    block = Block(np.moveaxis(picture, -1, 0)[:, None], rgb=True)
    colours = Canvas.of(block, fit_scales([block]), block.rgb).colours
    steps = grid_steps(block.shape, block.spacing, colours[0].size / N_SUPERPIXELS)
    return Superpixels.connected(smoothed(colours, steps), None, steps, 10.0)


def slic(picture):
    return segmentation.slic(picture, N_SUPERPIXELS)


def felzenszwalb(picture):
    return segmentation.felzenszwalb(picture, scale=300, sigma=1.5, min_size=1000)


def normalized_cut(picture):
    labels = slic(picture)
    links = graph.rag_mean_color(color.rgb2lab(picture), labels, mode="similarity", sigma=30)
    return graph.cut_normalized(labels, links, thresh=0.003, rng=0)


def mean_seconds(work, pictures, repeats=5):
    return np.mean([seconds(lambda p=picture: work(p), repeats) for picture in pictures])


def count_change_seconds(picture):
    """The slowest of several new counts, each once, after a first run on the picture."""
    cs.segment(picture, "nomf-mvc")
    marks = [time.perf_counter()]
    for count in (2, 4, 8, 12):
        cs.segment(picture, "nomf-mvc", n_clusters=count)
        marks.append(time.perf_counter())
    return max(after - before for before, after in itertools.pairwise(marks))


def rows():
    pictures = photographs()
    ours = mean_seconds(lambda picture: cs.segment(picture, "nomf-mvc"), pictures)
    work = "NOMF-MVC, 481x321"
    yield work, "`felzenszwalb`", ours, mean_seconds(felzenszwalb, pictures), 4
    yield work, "`slic` with `cut_normalized`", ours, mean_seconds(normalized_cut, pictures, 1), 25
    timings = (mean_seconds(work, pictures) for work in (our_superpixels, slic))
    yield "Superpixels, 481x321", "scikit-image `slic`", *timings, 10


if __name__ == "__main__":
    table = [
        (work, peer, f"{ours:.4f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x", f"{target}x")
        for work, peer, ours, theirs, target in rows()
    ]
    print(markdown(["Work", "Peer", "Ours (s)", "Peer (s)", "Ratio", "Target"], table))
    slowest = max(map(count_change_seconds, photographs()))
    print(f"\nA change of the count alone takes at most {slowest * 1e3:.0f} ms (target: 50).")
