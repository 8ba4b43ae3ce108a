"""A graph's leading eigenpairs, and how a count and clusters are read from them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh, splu

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import one_blas_thread
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.lapack import least_eigenpairs

_DENSE_UP_TO = 250  # samples
_FEW_SAMPLES, _NARROW_BAND = 1000, 300  # either makes the Laplacian quick to factor as a band
_LANCZOS_RESTARTS = 100
_AFFORDABLE = 1e11  # operations
_SHIFT = 1e-6


@one_blas_thread()
def leading_eigenpairs(
    affinity: Any, count: int, progress: Progress = silent
) -> tuple[Floats, Floats]:
    """The least eigenvalues of ``I - D^-1/2 W D^-1/2``, ascending, and their (n, count) vectors.

    Each connected component has the eigenvalue 0. Those vectors are written down, largest
    component first, because Lanczos can miss repeated eigenvalues.
    """
    links = sparse.csr_array(affinity, dtype=np.float64, copy=True)
    links.sum_duplicates()
    links.eliminate_zeros()
    n = links.shape[0]
    count = min(count, n)
    rows, columns = np.arange(n).repeat(np.diff(links.indptr)), links.indices.astype(np.intp)
    degrees = np.bincount(rows, links.data, n)
    roots = np.sqrt(np.where(degrees > 0, degrees, 1))
    links.data /= roots[rows] * roots[columns]

    pieces = components(n, rows, columns)
    largest = np.argsort(-np.bincount(pieces), kind="stable")[:count]
    known = (pieces[:, None] == largest) * roots[:, None]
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
        return least_eigenpairs(laplacian, count=count)

    def largest_of(multiply: Any, **options: Any) -> tuple[Floats, Floats]:
        def deflated(vector: Floats) -> Floats:
            progress("Finding eigenvectors", 0, 1)
            product = multiply(vector)
            return product - known @ (product @ known)

        start = np.random.default_rng(0).standard_normal(n)
        operator = LinearOperator((n, n), deflated, dtype=np.float64)
        start -= known @ (start @ known)
        return eigsh(operator, count, which="LA", v0=start, tol=1e-7, **options)

    places, width = _as_band(normalised)
    if n <= _FEW_SAMPLES or width <= _NARROW_BAND:
        values, vectors = largest_of(_banded_inverse(normalised, places, width))
        return 1 / values - _SHIFT, vectors
    try:
        restarts = _LANCZOS_RESTARTS if n * width**2 < _AFFORDABLE else None
        values, vectors = largest_of(lambda x: normalised @ x + x, maxiter=restarts)
        return 2 - values, vectors
    except ArpackNoConvergence:  # Long, thin parts of a graph crowd its eigenvalues.
        values, vectors = largest_of(_sparse_inverse(normalised))
        return 1 / values - _SHIFT, vectors


def _as_band(links: Any) -> tuple[Integers, int]:
    """Each sample's place in an order that keeps links short, and the longest link's length."""
    places = np.argsort(reverse_cuthill_mckee(links, symmetric_mode=True))
    return places, int((places.repeat(np.diff(links.indptr)) - places[links.indices]).max())


def _banded_inverse(normalised: Any, places: Integers, width: int) -> Callable[[Floats], Floats]:
    """What solves with the slightly shifted Laplacian."""
    rows, columns = places.repeat(np.diff(normalised.indptr)), places[normalised.indices]
    band, lower = np.zeros((width + 1, len(places)), order="F"), rows >= columns
    band[(rows - columns)[lower], columns[lower]] = -normalised.data[lower]
    band[0] += 1 + _SHIFT
    factor = scipy.linalg.cholesky_banded(band, overwrite_ab=True, lower=True, check_finite=False)
    order = np.argsort(places)
    return lambda vector: scipy.linalg.lapack.dpbtrs(factor, vector[order], lower=True)[0][places]


def _sparse_inverse(normalised: Any) -> Callable[[Floats], Floats]:
    """Likewise, for a graph whose band would be too wide."""
    shifted = sparse.csc_array((1 + _SHIFT) * sparse.eye_array(normalised.shape[0]) - normalised)
    factors = splu(shifted, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return factors.solve


def eigengap_scores(values: Floats) -> dict[int, float]:
    """For each count from 2, how sharply the Laplacian's eigenvalues rise after it."""
    # Ratios among tiny eigenvalues mostly mark trends along a cluster, so they count for less.
    jumps = np.diff(values) * (0.8 / (values[1:] + 0.03) + 0.2 / (values[1:] + 1e-6))
    return dict(enumerate(jumps[1:].tolist(), start=2))


def pivoted_rotation(vectors: Floats) -> Floats:
    """Rotate (n, k) eigenvectors so that each column marks one cluster (Damle et al., 2019)."""
    _, pivots = scipy.linalg.qr(vectors.T, mode="r", pivoting=True, check_finite=False)
    left, _, right = np.linalg.svd(vectors[pivots[: vectors.shape[1]]].T)
    return vectors @ (left @ right)
