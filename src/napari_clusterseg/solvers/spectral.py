"""The spectral step: from a graph of affinities to labels."""

from typing import Any, Literal

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.progress import Progress, silent
from napari_clusterseg.solvers.kmeans import kmeans, spread_centers
from napari_clusterseg.solvers.views import Partition

MOST_AUTOMATIC = 40  # clusters

_DENSE_UP_TO = 250  # samples
_FACTORED_UP_TO = 1000  # samples; beyond, a neighbour graph's factors can fill in
_LANCZOS_RESTARTS = 100
_SHIFT = 1e-6
_RANDOM_STARTS = 4
_KMEANS_ROUNDS = 30


def leading_eigenpairs(
    affinity: Any, count: int, progress: Progress = silent
) -> tuple[Floats, Floats]:
    """The least eigenvalues of ``I - D^-1/2 W D^-1/2``, ascending, and their (n, count) vectors.

    Each connected component has the eigenvalue 0. Those vectors are written down, largest
    component first, because Lanczos can miss repeated eigenvalues.
    """
    links = sparse.csr_array(affinity, dtype=np.float64, copy=True)
    links.eliminate_zeros()
    n = links.shape[0]
    count = min(count, n)
    degrees = links.sum(axis=1)
    roots = np.sqrt(np.where(degrees > 0, degrees, 1))
    links.data /= np.repeat(roots, np.diff(links.indptr)) * roots[links.indices]

    _, components = connected_components(links, directed=False)
    largest = np.argsort(-np.bincount(components), kind="stable")[:count]
    known = (components[:, None] == largest) * roots[:, None]
    known /= np.linalg.norm(known, axis=0)
    if len(largest) == count:
        return np.zeros(count), known
    values, vectors = _further_eigenpairs(links, known, count - len(largest), progress)
    order = np.argsort(values)
    values = np.concatenate([np.zeros(len(largest)), np.maximum(values[order], 0)])
    return values, np.hstack([known, vectors[:, order]])


def _further_eigenpairs(
    normalised: Any, known: Floats, count: int, progress: Progress
) -> tuple[Floats, Floats]:
    n = len(known)
    if n <= max(_DENSE_UP_TO, 5 * count):
        laplacian = np.eye(n) - normalised.toarray() + 3 * known @ known.T
        return scipy.linalg.eigh(laplacian, subset_by_index=(0, count - 1), check_finite=False)

    def largest_of(multiply: Any, **options: Any) -> tuple[Floats, Floats]:
        def deflated(vector: Floats) -> Floats:
            progress("Finding eigenvectors", 0, 1)
            product = multiply(vector)
            return product - known @ (product @ known)

        start = np.random.default_rng(0).standard_normal(n)
        operator = LinearOperator((n, n), deflated, dtype=np.float64)
        start -= known @ (start @ known)
        return eigsh(operator, count, which="LA", v0=start, tol=1e-7, **options)

    if n > _FACTORED_UP_TO:
        try:
            values, vectors = largest_of(lambda x: normalised @ x + x, maxiter=_LANCZOS_RESTARTS)
            return 2 - values, vectors
        except ArpackNoConvergence:
            pass  # Crowded eigenvalues mean narrow cuts, and such a graph is cheap to factor.
    shifted = sparse.csc_array((1 + _SHIFT) * sparse.eye_array(n) - normalised)
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    values, vectors = largest_of(factors.solve)
    return 1 / values - _SHIFT, vectors


def pivoted_rotation(vectors: Floats) -> Floats:
    """Rotate (n, k) eigenvectors so that each column marks one cluster (Damle et al., 2019)."""
    _, pivots = scipy.linalg.qr(vectors.T, mode="r", pivoting=True, check_finite=False)
    left, _, right = np.linalg.svd(vectors[pivots[: vectors.shape[1]]].T)
    return vectors @ (left @ right)


def embedding_labels(vectors: Floats, seed: int) -> Integers:
    """Labels from 0, one cluster a column: k-means on unit rows, from the best of a few starts."""
    count = vectors.shape[1]
    rotated = pivoted_rotation(vectors)
    lengths = np.linalg.norm(rotated, axis=1, keepdims=True)
    rows = (rotated / np.maximum(lengths, 1e-12)).astype(np.float32)
    rng = np.random.default_rng(seed)
    starts = [np.eye(count), *(spread_centers(rows, count, rng) for _ in range(_RANDOM_STARTS))]
    labels, _, _ = min((kmeans(rows, s, _KMEANS_ROUNDS) for s in starts), key=lambda fit: fit[2])
    return np.unique(labels, return_inverse=True)[1]


def spectral_partition(
    affinity: Any, n_clusters: int | Literal["auto"], seed: int, progress: Progress
) -> Partition:
    """Cut a symmetric graph. An automatic count is where its eigenvalues jump most."""
    if n_clusters != "auto":
        _, vectors = leading_eigenpairs(affinity, n_clusters, progress)
        return Partition(embedding_labels(vectors, seed), affinity)
    most = min(MOST_AUTOMATIC, max(2, affinity.shape[0] // 4))
    values, vectors = leading_eigenpairs(affinity, most + 1, progress)
    jumps = np.diff(values) / (values[1:] + 0.02)
    scores = dict(enumerate(jumps[1:].tolist(), start=2))
    count = max(scores, key=scores.__getitem__, default=1)
    labels = embedding_labels(vectors[:, :count], seed)
    return Partition(labels, affinity, count_scores=scores, count_criterion="Relative eigengap")
