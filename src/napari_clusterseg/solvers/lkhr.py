"""LKHR: samples rebuild each other under a learned low-rank kernel and a hypergraph.

Column j of the coefficients Z rebuilds sample j. docs/methods/lkhr.md has the equations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.linalg
from scipy import sparse

from napari_clusterseg.arrays import Floats
from napari_clusterseg.progress import Progress, within
from napari_clusterseg.solvers.neighbors import link, smallest
from napari_clusterseg.solvers.shrinkage import SymmetricShrinker, shrink_singular_values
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
        mixed: Any = sum(g * each for g, each in zip(mix, self._neighborhoods, strict=True))
        incidence = mixed.T.maximum(0)  # The linear kernel has negative entries.
        degrees = incidence @ incidence.sum(axis=0)
        scaled = incidence * (1 / np.sqrt(np.maximum(degrees, _NEGLIGIBLE)))[:, None]
        shared = (scaled @ scaled.T).tocoo()
        matrix[shared.coords] -= weight * shared.data
        matrix[np.diag_indices_from(matrix)] += weight


def quick_coefficients(
    kernels: Floats, hypergraph: Hypergraph, smoothness: float, progress: Progress
) -> Floats:
    """One solve, under the mean kernel."""
    mean = kernels.mean(axis=0)
    system = mean.copy()
    hypergraph.add_laplacian(system, np.full(len(kernels), 1 / len(kernels)), 2 * smoothness)
    system[np.diag_indices_from(system)] += 1e-4  # Equal samples make the kernel singular.
    return _positive_solution(system, mean, progress)


def learned_coefficients(
    kernels: Floats, hypergraph: Hypergraph, settings: Settings, progress: Progress
) -> tuple[Floats, int, bool]:
    """The full ADMM: the coefficients, the number of rounds, and whether it settled."""
    n_kernels, n, _ = kernels.shape
    flat = kernels.reshape(n_kernels, -1)
    overlaps = np.array([_inner_products(kernels, kernel) for kernel in kernels])
    mix = np.full(n_kernels, 1 / n_kernels if settings.consensus_start else 1.0)
    kernel = kernels.mean(axis=0) * settings.consensus_start
    kernel_copy = kernel.copy()
    coefficients, copy = np.eye(n, dtype=np.float32), np.eye(n, dtype=np.float32)
    # The duals are kept divided by mu. Arithmetic is in place: new matrices cost page faults.
    dual, kernel_dual, scratch = np.zeros((3, n, n), np.float32)
    mu, beta = settings.penalty, settings.kernel_fidelity
    diagonal = np.diag_indices(n)
    shrinker = SymmetricShrinker()
    norm = np.linalg.norm

    for done in range(settings.max_iter):
        this_round = within(progress, "Learning the kernel", done, settings.max_iter)
        copy += dual
        copy *= mu
        copy += kernel
        kernel[diagonal] += mu
        hypergraph.add_laplacian(kernel, mix, 2 * settings.smoothness)
        previous, coefficients = coefficients, _positive_solution(kernel, copy, this_round)
        change = norm(np.subtract(coefficients, previous, out=scratch))

        np.copyto(scratch, coefficients)
        scratch[diagonal] -= 1
        np.matmul(scratch, scratch.T, out=kernel)
        kernel *= -0.5
        kernel_copy += kernel_dual
        kernel_copy *= mu
        kernel += kernel_copy
        np.matmul((2 * beta * mix).astype(np.float32), flat, out=scratch.reshape(-1))
        kernel += scratch
        kernel /= 2 * beta + mu
        np.maximum(kernel, 0, out=kernel)

        this_round("Shrinking", 0, 1)
        copy = np.subtract(coefficients, dual, out=previous)
        if settings.low_rank:
            copy = shrink_singular_values(copy, settings.regularization / mu)
        else:
            copy -= settings.regularization / mu
        np.subtract(kernel, kernel_dual, out=kernel_copy)
        shrinker.shrink(kernel_copy, settings.kernel_rank / mu)
        mix = minimize_quadratic(overlaps, _inner_products(kernels, kernel))

        last_mu, mu = mu, min(_GROWTH * mu, _LARGEST_PENALTY)
        gaps = [change / (norm(coefficients) + _NEGLIGIBLE)]
        for own, twin, multiplier in (coefficients, copy, dual), (kernel, kernel_copy, kernel_dual):
            np.maximum(twin, 0, out=twin)
            multiplier += np.subtract(twin, own, out=scratch)
            multiplier *= last_mu / mu
            gaps.append(norm(scratch) / (norm(own) + _NEGLIGIBLE))
        if max(gaps) <= settings.tol:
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


def _inner_products(kernels: Floats, other: Floats) -> Floats:
    return np.vecdot(kernels, other).sum(axis=1, dtype=np.float64)


def _positive_solution(system: Floats, targets: Floats, progress: Progress) -> Floats:
    """``max(system^-1 targets, 0)`` for a symmetric system. The targets are overwritten."""
    progress("Solving", 0, 3)
    try:
        # On the transposes, which BLAS reads without copying.
        factor, _ = scipy.linalg.cho_factor(system.T, lower=True, check_finite=False)
        solution = targets
        for done, transpose in enumerate((True, False), 1):
            progress("Solving", done, 3)
            solution = scipy.linalg.blas.strsm(
                1, factor, solution.T, side=1, lower=True, trans_a=transpose, overwrite_b=True
            ).T
    except np.linalg.LinAlgError:  # A clipped kernel need not stay positive definite.
        solution = np.linalg.solve(system, targets)
    solution *= solution > _NEGLIGIBLE
    return solution
