"""The candidate kernels that LKHR weighs: each bank is float32 (n_kernels, n, n)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Floats
from napari_clusterseg.solvers.neighbors import smallest, squared_distances

_LOCAL_WIDTHS = (0.25, 0.5, 1.0, 2.0)
_SCALE_NEIGHBOR = 7
_CLASSIC_WIDTHS = (0.01, 0.05, 0.1, 1.0, 10.0, 50.0, 100.0)
_POLYNOMIALS = ((0, 1), (0, 2), (0, 4), (1, 2), (1, 4))  # (offset, power)
_DEEPEST = -25  # exponent; lower ones put slow denormal numbers into the products
_TINY = 1e-30


def local_kernels(points: Any) -> Floats:
    """Gaussians whose width follows the density around each sample."""
    distances = _all_distances(points)
    reach = smallest(distances, _SCALE_NEIGHBOR, 0)[1][:, -1]
    reach = np.sqrt(np.maximum(reach, max(1e-6 * float(distances.mean()), _TINY)))
    distances /= np.outer(reach, reach)
    return _gaussians(distances, _LOCAL_WIDTHS)


def classic_kernels(points: Any) -> Floats:
    """Seven Gaussians, the linear kernel and four polynomials, each with a largest entry of 1."""
    distances = _all_distances(points)
    distances /= max(float(distances.max()), _TINY)
    products = points @ points.T
    products = (products.toarray() if sparse.issparse(products) else products).astype(np.float64)
    powers = [(offset + products) ** power for offset, power in _POLYNOMIALS]
    polynomials = [each / max(each.max(), _TINY) for each in powers]
    return np.concatenate([_gaussians(distances, _CLASSIC_WIDTHS), polynomials], dtype=np.float32)


def graph_kernels(graphs: Sequence[Any]) -> Floats:
    """One positive semi-definite kernel for each graph: I + D^-1/2 W D^-1/2."""
    kernels = np.array([graph.toarray() for graph in graphs], dtype=np.float32)
    for links in kernels:
        degrees = links.sum(axis=1)
        # Weakly linked samples stay weakly linked, instead of bridging their surroundings.
        roots = np.sqrt(np.maximum(degrees, max(float(degrees.mean()), _TINY)))
        links /= np.outer(roots, roots)
        np.fill_diagonal(links, 1)
    return kernels


def _all_distances(points: Any) -> Floats:
    distances = squared_distances(points, points)
    np.fill_diagonal(distances, 0)
    return distances


def _gaussians(distances: Floats, widths: Sequence[float]) -> Floats:
    kernels = distances * np.array([-1 / width for width in widths], np.float32)[:, None, None]
    return np.exp(np.maximum(kernels, _DEEPEST, out=kernels), out=kernels)
