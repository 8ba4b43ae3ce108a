"""How far each main kernel is from what one core can move or compute."""

import os
import re
import time
import timeit

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from napari_clusterseg.finish import potts
from napari_clusterseg.methods.cmeans import steps
from napari_clusterseg.numerics import median
from napari_clusterseg.numerics.filters import _smooth_rows, gaussian_blur
from napari_clusterseg.numerics.lattice import Lattice, _add_votes
from napari_clusterseg.prepare import colour, denoising
from napari_clusterseg.prepare.superpixels import ROUNDS, _assign, slic_cells
from napari_clusterseg.prepare.views import _nearest, quantise
from tests.benchmarks.harness import markdown

SHAPE = (1, 2048, 4096)  # a plane is 32 MB, so that the pixels come from memory
_DECAY = 15  # operations in `compiled.decay`


def seconds(work):
    """On one thread CPU time is the same thing, and other programs disturb it less."""
    return min(timeit.repeat(work, timer=time.process_time, number=1, repeat=4))


def machine_limits():
    """Bytes a second in a large copy, and operations a second in a float32 matrix product."""
    source, target = np.ones((2, 2**26), np.float32)
    square = np.ones((2000, 2000), np.float32)
    with threadpool_limits(1):
        product = seconds(lambda: square @ square)
    return 2 * source.nbytes / seconds(lambda: np.copyto(target, source)), 2 * 2000**3 / product


def cases():
    """Yield (name, kernel, call, operations a pixel, bytes a pixel), counted from the loops."""
    rgb = np.random.default_rng(0).random((3, *SHAPE), np.float32)
    grey, centers = rgb[:1], np.array([[0.2], [0.5], [0.8]])
    own = steps.distances(grey, centers)
    votes, lattice = own.copy(), Lattice.of(SHAPE, (1, 1, 1), 1)
    leads, scratch = own[:, 1:].copy(), np.empty((3, SHAPE[2]), np.float32)
    vocabulary = np.ascontiguousarray(rgb[:, 0, 0, :48].T)
    yield (
        "Non-local means, 11 x 11",
        denoising._add_alike,
        lambda: denoising.non_local_means(grey, 0.3, (0, 5, 5)),
        60 * (19 + _DECAY),
        8,
    )
    swaps = len(median._network(9))
    yield (
        "Median, 3 x 3",
        median._rank_windows,
        lambda: median.median_filter(grey, (0, 1, 1)),
        2 * swaps,
        8,
    )
    yield "Blur, 13 taps", _smooth_rows, lambda: gaussian_blur(grey, (0, 2, 2)), 52, 8
    yield (
        "Distances to 3 centres",
        steps._squared_distances,
        lambda: steps.distances(grey, centers),
        3 * 3,
        16,
    )
    yield "Votes for 3 clusters", _add_votes, lambda: lattice.costs(own, votes), 3 * 13, 36
    yield (
        "Softmax of 3 costs",
        potts._to_leads,
        lambda: potts._to_leads(leads, *scratch),
        3 * (4 + _DECAY),
        16,
    )
    yield "RGB to Lab", colour._convert, lambda: colour.to_lab(rgb), 3 * (28 + 26) + 6, 24
    yield (
        "SLIC",
        _assign,
        lambda: slic_cells(rgb, None, (1, 32, 32), 0.1),
        (ROUNDS + 1) * 4 * 34,
        (ROUNDS + 1) * 20,
    )
    yield (
        "Nearest of 48 colours",
        _nearest,
        lambda: quantise(rgb, vocabulary),
        48 * 11,
        16,
    )


def vector_lanes(kernel):
    """The most floats that one arithmetic instruction of the kernel's loops handles."""
    fresh = numba.jit(**kernel.targetoptions)(kernel.py_func)  # Cached code cannot be inspected.
    signature = kernel.signatures[0]
    fresh.compile(signature)
    arithmetic = r"= f(?:add|sub|mul|div|cmp) [a-z ]*<(\d+) x float>"
    return max(map(int, re.findall(arithmetic, fresh.inspect_llvm(signature))), default=1)


def table(data):
    os.environ["CLUSTERSEG_THREADS"] = "1"
    bandwidth, arithmetic = machine_limits()
    rows = []
    for name, kernel, call, operations, traffic in cases():
        taken = seconds(call) / np.prod(SHAPE)
        least, bound = max((traffic / bandwidth, "memory"), (operations / arithmetic, "arithmetic"))
        lanes = vector_lanes(kernel)
        times = f"{1e9 * taken:.1f}", f"{1e9 * least:.2f} ({bound})", f"{taken / least:.1f}x"
        rows.append((name, operations, traffic, *times, f"{lanes} lanes" if lanes > 1 else "no"))
    header = ["Kernel", "Operations", "Bytes", "ns", "Limit, ns", "From the limit", "Vectorised"]
    return (
        f"One core copies {bandwidth / 1e9:.0f} GB/s (read and written), and does "
        f"{arithmetic / 1e9:.0f} billion float32 operations a second in a matrix product.\n\n"
        + markdown(header, rows)
    )
