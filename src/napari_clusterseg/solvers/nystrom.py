"""Spectral clustering of very many points through a few landmarks (Nyström's approximation).

The affinity exp(-|f - g|^2 / 2) of all points is taken as E W^+ E', where W holds the landmarks'
affinities with each other and E those of the points with the landmarks. Points come in units of
the kernel's width.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.solvers.kmeans import kmeans
from napari_clusterseg.solvers.spectral import pivoted_rotation

_RANK_CUTOFF = 1e-6
_LEAST_EIGENVALUE = 1e-5  # of the largest; float32 leaves rounding errors of 1e-6
_KMEANS_ROUNDS = 20
_LEAST_LOG_AFFINITY = -30.0  # below it, float32 products turn subnormal and slow


def affinities(points: Floats, others: Floats) -> Floats:
    logs = points @ others.T
    logs -= 0.5 * np.einsum("ij,ij->i", others, others)
    logs -= 0.5 * np.einsum("ij,ij->i", points, points)[:, None]
    return np.exp(np.clip(logs, _LEAST_LOG_AFFINITY, 0, out=logs), out=logs)


def _whitening(landmarks: Floats) -> Floats:
    """T such that T T' = W^+. Wide kernels make W singular, so it is never inverted."""
    landmarks = landmarks.astype(np.float64)
    values, vectors = np.linalg.eigh(affinities(landmarks, landmarks))
    kept = values > _RANK_CUTOFF * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Leading eigenpairs of the normalised affinity D^-1/2 E W^+ E' D^-1/2."""

    values: Floats
    """Descending, from about 1."""
    vectors: Floats
    """(n_points, n_values) with orthonormal columns."""
    extension: Floats
    """(n_landmarks, n_values): turns any point's affinities into the direction of its row."""

    @classmethod
    def of(
        cls, points: Floats, weights: Floats, landmarks: Floats, *, floor: float, damping: float
    ) -> Self:
        """`weights` says how many pixels each of the (n_points, n_features) stands for.

        Approximate degrees can even be negative. They are raised to at least `floor` times their
        median, and then by `damping` times it, which ranks a small cluster below a large one.
        """
        whitening = _whitening(landmarks)
        factor = affinities(points, landmarks) @ whitening.astype(points.dtype)
        weights = weights.astype(points.dtype)
        degrees = factor @ (weights @ factor)
        median = np.median(np.abs(degrees))
        degrees = np.maximum(degrees, floor * median) + damping * median
        factor *= np.sqrt(weights / degrees)[:, None]
        values, rotation = np.linalg.eigh((factor.T @ factor).astype(np.float64))
        kept = np.flatnonzero(values > _LEAST_EIGENVALUE * values[-1])[::-1]
        rotation = rotation[:, kept] / np.sqrt(values[kept])
        return cls(values[kept], factor @ rotation.astype(points.dtype), whitening @ rotation)

    def clusters(self, count: int) -> tuple[Integers, Floats, Floats]:
        """Labels from 0, and the extension and centres that `center_distances` takes.

        There are fewer than `count` clusters if the affinity's rank is lower.
        """
        vectors = self.vectors[:, :count]
        rotated = pivoted_rotation(vectors)
        rows = _unit(rotated.T).T
        labels, centers, _ = kmeans(rows, np.eye(rows.shape[1]), _KMEANS_ROUNDS)
        used, labels = np.unique(labels, return_inverse=True)
        return labels, self.extension[:, :count] @ (vectors.T @ rotated), centers[used]


def _unit(columns: Floats) -> Floats:
    tiny = np.finfo(columns.dtype).tiny
    columns = columns / np.maximum(np.abs(columns).max(axis=0), tiny)  # or squares may underflow
    return columns / np.maximum(np.sqrt(np.square(columns).sum(axis=0)), 1)


def center_distances(
    points: Floats, landmarks: Floats, extension: Floats, centers: Floats
) -> Floats:
    """Squared distances (n_centers, n_points) in the embedding, of (n_features, n_points)."""
    # A point's own |f|^2 and its degree only scale its row, so neither is needed.
    logs = landmarks @ points
    logs -= 0.5 * np.square(landmarks).sum(axis=1, keepdims=True)
    logs -= logs.max(axis=0)  # or a point far from every landmark would underflow to nothing
    np.maximum(logs, _LEAST_LOG_AFFINITY, out=logs)
    directions = _unit(extension.T @ np.exp(logs, out=logs))
    return 1 + np.square(centers).sum(axis=1, keepdims=True) - 2 * centers @ directions


def kernel_error(points: Floats, landmarks: Floats) -> float:
    """|K - E W^+ E'| / |K| in the Frobenius norm, over a few hundred points."""
    factor = affinities(points, landmarks) @ _whitening(landmarks).astype(points.dtype)
    exact = affinities(points, points)
    return float(np.linalg.norm(exact - factor @ factor.T) / np.linalg.norm(exact))
