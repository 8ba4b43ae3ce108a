"""Cluster a sample of pixels: its landmarks, its eigenvectors, and how many clusters they show."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from napari_clusterseg import cache, notices
from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block
from napari_clusterseg.methods.base import Report
from napari_clusterseg.methods.nystrom.models import Clusters
from napari_clusterseg.methods.nystrom.samples import Sample, lattice_sample, value_sample
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.landmarks import (
    N_SPATIAL,
    minimum_error_landmarks,
    value_landmarks,
)
from napari_clusterseg.solvers.nystrom import Spectrum, kernel_error

if TYPE_CHECKING:
    from napari_clusterseg.methods.nystrom import Nystrom

_PIXELS_A_LANDMARK, _FEWEST_PIXELS = 12, 3000
_ERROR_PIXELS = 400
_MOST_AUTOMATIC = 20


class _Tuning(NamedTuple):
    width: float
    """The kernel's width in grey levels is this times the root of the values' spread."""
    apart: float
    """The eigenvalue above which a cluster counts as apart from the rest."""
    floor: float
    damping: float


_TUNING = {
    "regions": _Tuning(width=1.35, apart=0.985, floor=0.01, damping=0),
    "classes": _Tuning(width=1.6, apart=0.7, floor=0, damping=0.002),
}


@dataclass(frozen=True, eq=False)
class _Embedding:
    """All that does not depend on the number of clusters."""

    offset: Floats
    widths: Floats
    landmarks: Floats
    spectrum: Spectrum
    report: Report


def cluster_pixels(
    method: "Nystrom", blocks: Sequence[Block], values: Callable[[int], Floats], progress: Progress
) -> tuple[Clusters, Report]:
    """Clusters, darkest first. The report's landmarks are (frame, Z, Y, X)."""
    count = max(_FEWEST_PIXELS, _PIXELS_A_LANDMARK * method.n_landmarks)
    if method.finds_regions:
        sample = lattice_sample(blocks, values, count)
    else:
        sample = value_sample(blocks, values, count, np.random.default_rng(method.seed))
    settings = method.model_dump_json(exclude={"n_clusters", "connected"})
    key = settings, *map(cache.digest, vars(sample).values())
    embedding = cache.remembered(key, lambda: _embed(method, sample, progress))
    spectrum, report = embedding.spectrum, embedding.report

    progress("Clustering", 0, 1)
    is_flat = not np.ptp(sample.values, axis=0).any()
    if is_flat:  # Position alone would cut it anywhere.
        notices.warn("The image is of one colour throughout, so it gets one label.")
        wanted = 1
    elif method.n_clusters == "auto":
        weighed = spectrum.values[:_MOST_AUTOMATIC]
        wanted = max(2, int((weighed > _TUNING[method.aim].apart).sum()))
        scores = dict(enumerate(weighed.tolist(), start=1))
        criterion = f"Eigenvalue (a cluster if over {_TUNING[method.aim].apart})"
        report = replace(report, count_scores=scores, count_criterion=criterion)
    else:
        wanted = method.n_clusters
    labels, extension, centers = spectrum.clusters(wanted)
    if len(centers) < wanted and method.n_clusters != "auto":
        notices.warn(
            f"Only {len(centers)} of the {wanted} clusters could be told apart. "
            "Lower n_clusters or value_width, or raise n_landmarks."
        )
    n_light = 1 if method.grey or blocks[0].rgb else len(blocks[0].pixels)
    light = sample.values[:, :n_light].sum(axis=1) * sample.weights
    order = np.argsort(np.bincount(labels, light) / np.bincount(labels, sample.weights))
    clusters = Clusters(
        offset=embedding.offset,
        widths=embedding.widths,
        landmarks=embedding.landmarks,
        extension=extension,
        centers=centers[order],
    )
    return clusters, report


def _embed(method: "Nystrom", sample: Sample, progress: Progress) -> _Embedding:
    progress("Placing landmarks", 0, 1)
    points, widths = _points_and_widths(method, sample)
    rng = np.random.default_rng(method.seed)
    count, rounds = min(method.n_landmarks, len(points)), 0
    if method.sampling == "random":
        odds = sample.weights / sample.weights.sum()
        landmarks = points[rng.choice(len(points), count, replace=False, p=odds)]
    elif method.finds_regions:
        landmarks, rounds = minimum_error_landmarks(
            points,
            sample.gradients,
            sample.steps,
            count=count,
            max_iter=method.max_iter,
        )
    else:
        landmarks, rounds = (
            value_landmarks(points, count, method.max_iter, rng),
            method.max_iter,
        )

    progress("Finding eigenvectors", 0, 1)
    offset = landmarks.mean(axis=0)
    points, landmarks = (points - offset) / widths, (landmarks - offset) / widths
    checked = points[rng.choice(len(points), min(len(points), _ERROR_PIXELS), replace=False)]
    # A landmark is a mean, so it is shown at the pixel that is most like it.
    likest = (2 * landmarks @ points.T - np.square(points).sum(axis=1)).argmax(axis=1)
    report = Report(
        n_iterations=rounds,
        landmarks=sample.places[likest].astype(float),
        kernel_error=kernel_error(checked, landmarks),
    )
    _, _, floor, damping = _TUNING[method.aim]
    spectrum = Spectrum.of(points, sample.weights, landmarks, floor=floor, damping=damping)
    return _Embedding(offset, widths, landmarks, spectrum, report)


def _points_and_widths(method: "Nystrom", sample: Sample) -> tuple[Floats, Floats]:
    mean = np.average(sample.values, 0, sample.weights)
    spread = math.sqrt(np.average(np.square(sample.values - mean), 0, sample.weights).sum())
    width = method.value_width * _TUNING[method.aim].width * math.sqrt(max(spread, 1))
    widths = np.full(sample.values.shape[1], width, np.float32)
    if not method.finds_regions:
        return sample.values, widths
    spans = np.ptp(sample.positions, axis=0)
    sides = (spans + sample.steps)[spans > 0]
    side = sides.prod() ** (1 / len(sides)) if len(sides) else 1
    in_space = np.full(N_SPATIAL, method.spatial_width * side, np.float32)
    return np.hstack([sample.positions, sample.values]), np.append(in_space, widths)
