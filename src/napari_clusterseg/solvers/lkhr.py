"""LKHR: samples rebuild each other under a learned low-rank kernel and a hypergraph.

Column j of the coefficients Z rebuilds sample j. docs/methods/lkhr.md has the equations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from napari_clusterseg.arrays import Floats
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.neighbors import link, smallest
from napari_clusterseg.solvers.simplex import minimize_quadratic

_GROWTH = 1.2  # of the penalty, each round
_LARGEST_PENALTY = 1e6
_NEGLIGIBLE = 1e-12  # smaller coefficients would become slow denormal numbers


@dataclass(frozen=True)
class Settings:
    """The weights of the objective's terms, and how ADMM runs."""

    low_rank: bool
    regularization: float
    kernel_fidelity: float
    kernel_rank: float
    smoothness: float
    penalty: float
    consensus_start: bool
    tol: float
    max_iter: int


class Hypergraph:
    """One hyperedge a sample, over its nearest others under each candidate kernel."""

    def __init__(self, kernels: Floats, n_neighbors: int) -> None:
        self._neighborhoods = [
            strongest(kernel, n_neighbors) + sparse.diags_array(kernel.diagonal())
            for kernel in kernels
        ]

    def add_laplacian(self, matrix: Floats, mix: Floats, weight: float) -> None:
        """Add `weight` times the normalised Laplacian under this mix of the kernels."""
        incidence = sum(g * each for g, each in zip(mix, self._neighborhoods, strict=True)).T
        incidence = incidence.maximum(0)  # The linear kernel has negative entries.
        degrees = incidence @ incidence.sum(axis=0)
        scaled = incidence * (1 / np.sqrt(np.maximum(degrees, _NEGLIGIBLE)))[:, None]
        shared = (scaled @ scaled.T).tocoo()
        matrix[shared.coords] -= weight * shared.data
        matrix[np.diag_indices_from(matrix)] += weight


def quick_coefficients(kernels: Floats, hypergraph: Hypergraph, smoothness: float) -> Floats:
    """One solve, under the mean kernel."""
    mean = kernels.mean(axis=0)
    system = mean.copy()
    hypergraph.add_laplacian(system, np.full(len(kernels), 1 / len(kernels)), 2 * smoothness)
    system[np.diag_indices_from(system)] += 1e-4  # Equal samples make the kernel singular.
    return _positive_solution(system, mean)


def learned_coefficients(
    kernels: Floats, hypergraph: Hypergraph, settings: Settings, progress: Progress
) -> tuple[Floats, int, bool]:
    """The full ADMM: the coefficients, the number of rounds, and whether it settled."""
    n_kernels, n, _ = kernels.shape
    flat = kernels.reshape(n_kernels, -1)
    overlaps = np.array([_inner_products(kernels, kernel) for kernel in kernels])
    mix = np.full(n_kernels, 1 / n_kernels if settings.consensus_start else 1.0)
    kernel = kernels.mean(axis=0) * settings.consensus_start
    kernel_copy = kernel
    coefficients = copy = np.eye(n, dtype=np.float32)
    dual, kernel_dual = np.zeros((2, n, n), np.float32)
    mu, beta = settings.penalty, settings.kernel_fidelity
    diagonal = np.diag_indices(n)

    for done in range(settings.max_iter):
        progress("Learning the kernel", done, settings.max_iter)
        system = kernel.copy()
        system[diagonal] += mu
        hypergraph.add_laplacian(system, mix, 2 * settings.smoothness)
        previous = coefficients
        coefficients = _positive_solution(system, kernel + mu * copy + dual)

        residual = coefficients.copy()
        residual[diagonal] -= 1
        kernel = ((2 * beta * mix).astype(np.float32) @ flat).reshape(n, n)
        kernel += mu * kernel_copy + kernel_dual - residual @ residual.T / 2
        kernel = np.maximum(kernel / (2 * beta + mu), 0)

        progress("Learning the kernel", done, settings.max_iter)
        shrink = shrink_singular_values if settings.low_rank else np.subtract
        copy = np.maximum(shrink(coefficients - dual / mu, settings.regularization / mu), 0)
        kernel_copy = shrink_eigenvalues(kernel - kernel_dual / mu, settings.kernel_rank / mu)
        kernel_copy = np.maximum(kernel_copy, 0)
        mix = minimize_quadratic(overlaps, _inner_products(kernels, kernel))

        gap, kernel_gap = copy - coefficients, kernel_copy - kernel
        dual += mu * gap
        kernel_dual += mu * kernel_gap
        mu = min(_GROWTH * mu, _LARGEST_PENALTY)
        norm = np.linalg.norm
        change = max(norm(gap), norm(coefficients - previous))
        if change <= settings.tol * norm(coefficients) and (
            norm(kernel_gap) <= settings.tol * norm(kernel)
        ):
            return coefficients, done + 1, True
    return coefficients, settings.max_iter, False


def affinity_of(coefficients: Floats, n_links: int | None) -> Any:
    """Link each sample to the `n_links` others that do most to rebuild it, or to all."""
    links = coefficients if n_links is None else strongest(coefficients.T, n_links)
    return links + links.T


def strongest(matrix: Floats, count: int) -> Any:
    """The `count` largest entries of each row, off the diagonal, as a sparse matrix."""
    columns, _ = smallest(np.subtract(matrix.max(), matrix, order="C"), count, 0)
    return link(columns, np.take_along_axis(matrix, columns, axis=1))


def shrink_eigenvalues(symmetric: Floats, threshold: float) -> Floats:
    """Lower each singular value of a symmetric matrix by `threshold`, to no less than 0."""
    if threshold == 0:
        return symmetric
    # Subtracting the threshold from the diagonal is right for all eigenvalues above it,
    # so only the few below it need finding.
    values, vectors = scipy.linalg.eigh(
        symmetric, subset_by_value=(-np.inf, threshold), check_finite=False
    )
    lifted = vectors * np.sqrt(np.clip(threshold - values, 0, 2 * threshold))
    shrunk = symmetric + lifted @ lifted.T
    shrunk[np.diag_indices_from(shrunk)] -= threshold
    return shrunk


def shrink_singular_values(matrix: Floats, threshold: float) -> Floats:
    """Lower each singular value by `threshold`, to no less than 0."""
    squares, vectors = scipy.linalg.eigh(matrix.T @ matrix, driver="evd", check_finite=False)
    kept = squares > threshold**2
    vectors = vectors[:, kept] * np.sqrt(1 - threshold / np.sqrt(squares[kept]))
    return matrix @ (vectors @ vectors.T)


def _inner_products(kernels: Floats, other: Floats) -> Floats:
    return np.vecdot(kernels, other).sum(axis=1, dtype=np.float64)


def _positive_solution(system: Floats, targets: Floats) -> Floats:
    try:
        factor = scipy.linalg.cho_factor(system, check_finite=False)
        solution = scipy.linalg.cho_solve(factor, targets, check_finite=False)
    except np.linalg.LinAlgError:  # A clipped kernel need not stay positive definite.
        solution = np.linalg.solve(system, targets)
    return np.multiply(solution, solution > _NEGLIGIBLE, order="C")
