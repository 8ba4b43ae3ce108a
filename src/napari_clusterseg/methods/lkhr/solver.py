"""LKHR on arrays: samples rebuild each other under a learned low-rank kernel and a hypergraph.

With candidate kernels ``K_r`` and the hypergraph's Laplacian L; column j of Z rebuilds sample j::

    minimise  tr((I - Z)' K (I - Z)) / 2 + alpha rho(Z) + beta |K - sum_r g_r K_r|^2
              + gamma |K|_* + delta tr(Z' L Z)           over Z >= 0, K >= 0, g on the simplex

rho is the 1-norm (LKHRs) or the nuclear norm (LKHRr). `admm` holds the update rules, in the
patent's order. Its text has lost most formulas, so all but those of Z and the multipliers are
reconstructed. What is marked "Ours" is not in the patent.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.progress import Progress, within
from napari_clusterseg.numerics import lapack
from napari_clusterseg.numerics.neighbors import link, smallest, squared_distances
from napari_clusterseg.numerics.simplex import minimize_quadratic

_GROWTH, _LARGEST_PENALTY = 1.2, 1e6  # of mu, each round
_LOCAL_WIDTHS, _SCALE_NEIGHBOR = (0.25, 0.5, 1.0, 2.0), 7
_CLASSIC_WIDTHS = (0.01, 0.05, 0.1, 1.0, 10.0, 50.0, 100.0)
_POLYNOMIALS = ((0, 1), (0, 2), (0, 4), (1, 2), (1, 4))  # (offset, power)
_MARGIN = 1.2  # eigenvectors up to this multiple of the threshold are kept for the next round
_INVERSE_STEPS = 2
_DEEPEST, _NEGLIGIBLE = -25, 1e-12  # exponent and coefficient; lower ones make slow denormals
_TINY = 1e-30

KERNEL_NAMES = {
    "local": [f"local Gaussian {width:g}" for width in _LOCAL_WIDTHS],
    "classic": [f"Gaussian {width:g}" for width in _CLASSIC_WIDTHS]
    + [f"({offset} + x'y)^{power}" for offset, power in _POLYNOMIALS],
}


class Weights(NamedTuple):
    """Of the objective's terms."""

    alpha: float
    beta: float
    gamma: float
    delta: float


class SelfRepresentation(NamedTuple):
    coefficients: Floats
    """Z."""
    n_rounds: int = 1
    converged: bool = True
    kernel: Floats | None = None
    """K, where it was learned."""
    mix: Sequence[float] = ()
    """g, likewise."""


def admm(
    kernels: Floats,
    n_neighbors: int,
    weights: Weights,
    *,
    low_rank: bool,
    mu: float,
    consensus_start: bool,
    tol: float,
    max_iter: int,
    progress: Progress,
) -> SelfRepresentation:
    """The full form. `kernels` are the candidates, as float32 (n_kernels, n, n)."""
    alpha, beta, gamma, delta = weights
    n_kernels, n, _ = kernels.shape
    hypergraph, shrinker, norm = Hypergraph(kernels, n_neighbors), Shrinker(), np.linalg.norm
    overlaps = np.array([_inner_products(kernels, kernel) for kernel in kernels])
    # The patent starts from g = 1 and K = 0. Ours: from the mean candidate.
    g = np.full(n_kernels, 1 / n_kernels if consensus_start else 1.0)
    K = kernels.mean(axis=0) * consensus_start
    Z = np.eye(n, dtype=np.float32)
    J, W = Z, K.copy()  # ADMM's copies, which bear the two norms
    U1, U2 = np.zeros((2, n, n), np.float32)  # its multipliers over the penalty: Y1/mu, Y2/mu

    for done in range(max_iter):
        this_round = within(progress, "Learning the kernel", done, max_iter)
        # The update of Z: max((K + mu I + 2 delta L)^-1 (K + mu J + Y1), 0), with L built from g.
        targets = (J + U1) * mu + K
        system = hypergraph.plus_laplacian(_plus_identity(K, mu), g, 2 * delta)
        previous, Z = Z, _positive_solution(system, targets, this_round)
        gaps = [norm(Z - previous) / (norm(Z) + _NEGLIGIBLE)]
        del J, K, system, previous  # They are spent, and each is n x n.
        # The update of K: max((2 beta K_g + mu W + Y2 - (I - Z)(I - Z)'/2) / (2 beta + mu), 0).
        K = (W + U2) * mu - _misfit(Z) / 2
        K += np.tensordot((2 * beta * g).astype(np.float32), kernels, 1)
        K = _clipped(np.divide(K, 2 * beta + mu, out=K))
        # The update of J lowers singular values (LKHRr) or entries (LKHRs); that of W, the former.
        this_round("Shrinking", 0, 1)
        shrink = shrink_singular_values if low_rank else np.subtract
        J = _clipped(shrink(Z - U1, alpha / mu))
        W = _clipped(shrinker.shrink(K - U2, gamma / mu))
        # The update of g: the mix of the candidates that is nearest to K.
        g = minimize_quadratic(overlaps, _inner_products(kernels, K))
        # The penalty grows, Y1 += mu (J - Z), and Y2 += mu (W - K).
        last_mu, mu = mu, min(_GROWTH * mu, _LARGEST_PENALTY)
        gaps += [_ascend(U1, J, Z, last_mu / mu), _ascend(U2, W, K, last_mu / mu)]
        if max(gaps) <= tol:  # Ours: the patent's rule is lost.
            break
    return SelfRepresentation(Z, done + 1, bool(max(gaps) <= tol), K, g.tolist())


def one_solve(
    kernels: Floats, n_neighbors: int, delta: float, progress: Progress
) -> SelfRepresentation:
    """Ours, the quick form: ``Z = max((K + 2 delta L)^-1 K, 0)``, with the mean candidate as K."""
    K, g = kernels.mean(axis=0), np.full(len(kernels), 1 / len(kernels))
    system = Hypergraph(kernels, n_neighbors).plus_laplacian(K.copy(), g, 2 * delta)
    # Equal samples make the kernel singular.
    return SelfRepresentation(_positive_solution(_plus_identity(system, 1e-4), K, progress))


def affinity_of(coefficients: Floats, n_links: int | None) -> Any:
    """``Z + Z'``. Ours: each column of Z first keeps only its `n_links` largest entries."""
    links = coefficients if n_links is None else _strongest(coefficients.T, n_links)
    return links + links.T


class Hypergraph:
    """One hyperedge a sample, over its nearest others under each candidate kernel."""

    def __init__(self, kernels: Floats, n_neighbors: int) -> None:
        self._neighborhoods = [
            _strongest(kernel, n_neighbors) + sparse.diags_array(kernel.diagonal())
            for kernel in kernels
        ]

    def plus_laplacian(self, matrix: Floats, mix: Floats, weight: float) -> Floats:
        """Add `weight` times ``L = I - d^-1/2 H H' d^-1/2``, in place. H is mixed by `mix`."""
        mixed: Any = sum(g * each for g, each in zip(mix, self._neighborhoods, strict=True))
        incidence = mixed.T.maximum(0)  # The linear kernel has negative entries.
        degrees = incidence @ incidence.sum(axis=0)
        scaled = incidence * (1 / np.sqrt(np.maximum(degrees, _NEGLIGIBLE)))[:, None]
        shared = (scaled @ scaled.T).tocoo()
        matrix[shared.coords] -= weight * shared.data
        return _plus_identity(matrix, weight)


def classic_kernels(points: Any) -> Floats:
    """Seven Gaussians, the linear kernel and four polynomials, each with a largest entry of 1."""
    distances = _all_distances(points)
    distances /= max(float(distances.max()), _TINY)
    products = points @ points.T
    products = (products.toarray() if sparse.issparse(products) else products).astype(np.float64)
    powers = [(offset + products) ** power for offset, power in _POLYNOMIALS]
    polynomials = [each / max(each.max(), _TINY) for each in powers]
    return np.concatenate([_gaussians(distances, _CLASSIC_WIDTHS), polynomials], dtype=np.float32)


def local_kernels(points: Any) -> Floats:
    """Ours: Gaussians whose width follows the density around each sample."""
    distances = _all_distances(points)
    reach = smallest(distances, _SCALE_NEIGHBOR, 0)[1][:, -1]
    reach = np.sqrt(np.maximum(reach, max(1e-6 * float(distances.mean()), _TINY)))
    distances /= np.outer(reach, reach)
    return _gaussians(distances, _LOCAL_WIDTHS)


def graph_kernels(graphs: Sequence[Any]) -> Floats:
    """Ours: one positive semi-definite kernel for each graph, ``I + D^-1/2 W D^-1/2``."""
    kernels = np.array([graph.toarray() for graph in graphs], dtype=np.float32)
    for links in kernels:
        np.fill_diagonal(links, 0)  # The links within a joined sample would drown its others.
        degrees = links.sum(axis=1)
        # Weakly linked samples stay weakly linked, instead of bridging their surroundings.
        roots = np.sqrt(np.maximum(degrees, max(float(degrees.mean()), _TINY)))
        links /= np.outer(roots, roots)
        np.fill_diagonal(links, 1)
    return kernels


def shrink_singular_values(matrix: Floats, threshold: float) -> Floats:
    """Lower each one of a square matrix by the threshold, to no less than 0, without an SVD."""
    squares, vectors = lapack.eigenpairs(matrix.T @ matrix)
    kept = squares > threshold**2
    vectors = vectors[:, kept] * np.sqrt(1 - threshold / np.sqrt(squares[kept]))
    return (matrix @ vectors) @ vectors.T


class Shrinker:
    """`shrink_singular_values` in place, for symmetric matrices that are each close to the last.

    Subtracting the threshold from the diagonal is right for every eigenvalue above it. The few
    below it are found in full once, and then followed by inverse iteration.
    """

    _vectors: Floats | None = None

    def shrink(self, matrix: Floats, threshold: float) -> Floats:
        if threshold == 0:
            return matrix
        values, self._vectors = self._follow(matrix, threshold) or lapack.least_eigenpairs(
            matrix, up_to=_MARGIN * threshold
        )
        below = values < threshold
        lifts = np.minimum(threshold - values[below], 2 * threshold)
        lifted = self._vectors[:, below] * np.sqrt(lifts)
        matrix += lifted @ lifted.T.copy()  # NumPy's symmetric product is slower at low rank.
        return _plus_identity(matrix, -threshold)

    def _follow(self, matrix: Floats, threshold: float) -> tuple[Floats, Floats] | None:
        """The least eigenpairs, or None where the last ones are no cheap and safe guide."""
        vectors = self._vectors
        if vectors is None or not 0 < vectors.shape[1] < len(matrix) / 5:
            return None
        try:
            factor = lapack.cholesky(matrix)
            for _ in range(_INVERSE_STEPS):
                vectors = lapack.solve(factor, vectors)
                vectors /= np.linalg.norm(vectors, axis=0)
            values, mix = lapack.eigenpairs(vectors.T @ (matrix @ vectors), vectors.T @ vectors)
        except np.linalg.LinAlgError:  # Some eigenvalue is not positive.
            return None
        return (values, vectors @ mix) if values[-1] > _MARGIN * threshold else None


def _positive_solution(system: Floats, targets: Floats, progress: Progress) -> Floats:
    """``max(system^-1 targets, 0)`` for a symmetric system. The targets are overwritten."""
    progress("Solving", 0, 1)
    try:
        solution = lapack.solve(lapack.cholesky(system), targets, progress)
    except np.linalg.LinAlgError:  # A clipped kernel need not stay positive definite.
        solution = np.linalg.solve(system, targets)
    solution *= solution > _NEGLIGIBLE
    return solution


def _misfit(coefficients: Floats) -> Floats:
    """``(I - Z)(I - Z)'``."""
    residual = _plus_identity(coefficients.copy(), -1)
    return residual @ residual.T


def _ascend(multiplier: Floats, copy: Floats, original: Floats, rescale: float) -> Any:
    """Add the copy's gap to its multiplier, in place. Returns the gap's relative size."""
    multiplier += (gap := copy - original)
    multiplier *= rescale
    return np.linalg.norm(gap) / (np.linalg.norm(original) + _NEGLIGIBLE)


def _clipped(matrix: Floats) -> Floats:
    return np.maximum(matrix, 0, out=matrix)


def _plus_identity(matrix: Floats, weight: float) -> Floats:
    """In place."""
    matrix[np.diag_indices_from(matrix)] += weight
    return matrix


def _inner_products(kernels: Floats, other: Floats) -> Floats:
    return np.vecdot(kernels, other).sum(axis=1, dtype=np.float64)


def _strongest(matrix: Floats, count: int) -> Any:
    """The `count` largest entries of each row, off the diagonal, as a sparse matrix."""
    columns, _ = smallest(np.subtract(matrix.max(), matrix, order="C"), count, 0)
    return link(columns, np.take_along_axis(matrix, columns, axis=1))


def _all_distances(points: Any) -> Floats:
    distances = squared_distances(points, points)
    np.fill_diagonal(distances, 0)
    return distances


def _gaussians(distances: Floats, widths: Sequence[float]) -> Floats:
    kernels = distances * np.array([-1 / width for width in widths], np.float32)[:, None, None]
    return np.exp(np.maximum(kernels, _DEEPEST, out=kernels), out=kernels)
