"""The closing step: learn each class's noise from the raw values, then smooth under a Potts prior."""

from typing import TypeAlias

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.filters.linear import gaussian_blur
from napari_clusterseg.solvers.cmeans import steps
from napari_clusterseg.solvers.cmeans.spatial import Lattice

Limits: TypeAlias = tuple[Floats, Floats]

N_BINS = 69
_COUPLING = 2.19


def _bins(values: Floats, low: np.float32, high: np.float32) -> Integers:
    scaled = (values - low) / ((high - low) or 1) * np.float32(N_BINS - 2)
    return scaled.astype(np.uint8) + (values > low)


def learn_evidence(raw: Floats, limits: Limits, labels: Integers, n_classes: int) -> Floats:
    counts = np.array(
        [
            np.bincount(labels * np.intp(N_BINS) + _bins(*each), minlength=n_classes * N_BINS)
            for each in zip(raw, *limits, strict=True)
        ],
        np.float32,
    ).reshape(len(raw), 1, n_classes, N_BINS)
    counts[..., 1:-1] = gaussian_blur(counts[..., 1:-1], (0, 0, 1))
    shares = counts[:, 0] / np.maximum(counts[:, 0].sum(axis=2, keepdims=True), 1)
    return -np.log(shares / np.maximum(shares.sum(axis=1, keepdims=True), 1e-12) + 1e-4)


def tidy(
    raw: Floats, limits: Limits, evidence: Floats, labels: Integers, lattice: Lattice, n_passes: int
) -> Floats:
    tables = evidence.astype(np.float32)
    sheets = raw.reshape(len(raw), -1, raw.shape[-1])
    numbers = np.arange(tables.shape[1], dtype=labels.dtype)[:, None]

    def look_up(rows: slice) -> Floats:
        channels = zip(tables, sheets[:, rows], *limits, strict=True)
        return np.swapaxes(sum(table.take(_bins(*each), 1) for table, *each in channels), 0, 1)

    own = lattice.gather(len(numbers), look_up)
    votes = lattice.gather(len(numbers), lambda rows: labels[rows, None] == numbers)
    return lattice.scaled(-_COUPLING).relax(
        own, votes, lambda costs, _: steps.to_probabilities(costs), n_passes - 1
    )
