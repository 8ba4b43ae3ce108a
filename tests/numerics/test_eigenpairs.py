import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.sparse.csgraph import laplacian

from napari_clusterseg.numerics.eigenpairs import leading_eigenpairs, pivoted_rotation
from napari_clusterseg.numerics.neighbors import link, nearest


def neighbor_graph(n, n_dimensions):
    points = np.random.default_rng(0).random((n, n_dimensions))
    indices, _ = nearest(points, 8)
    links = link(indices, np.ones(indices.shape))
    return links + links.T


def with_tail(graph, length):
    """A wide band, whose eigenvalues are too crowded for Lanczos."""
    n = graph.shape[0] + length
    chain = sparse.diags_array([1.0 * (np.arange(n - 1) >= n - length - 1)] * 2, offsets=[-1, 1])
    return sparse.block_diag([graph, sparse.csr_array((length, length))]) + chain


@pytest.mark.parametrize(
    "graph",
    [
        lambda: neighbor_graph(60, 2),
        lambda: neighbor_graph(400, 2),
        lambda: neighbor_graph(1100, 16),
        lambda: sparse.diags_array([np.ones(1199)] * 2, offsets=[-1, 1]),
        lambda: with_tail(neighbor_graph(700, 16), 900),
        lambda: sparse.block_diag([neighbor_graph(150, 2)] * 3),
    ],
    ids=["small", "factored", "lanczos", "chain", "tail", "equal pieces"],
)
def test_eigenpairs_are_the_least_of_the_normalised_laplacian(graph):
    graph = graph()
    matrix = laplacian(graph.toarray(), normed=True)
    values, vectors = leading_eigenpairs(graph, 6)
    assert_allclose(values, np.linalg.eigvalsh(matrix)[:6], atol=1e-7)
    assert_allclose(matrix @ vectors, vectors * values, atol=1e-5)
    assert_allclose(vectors.T @ vectors, np.eye(6), atol=1e-6)


def test_rotation_undoes_any_mixing_of_cluster_indicators():
    indicators = np.repeat(np.eye(3), 4, axis=0) / 2
    mixing, _ = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))
    rotated = pivoted_rotation(indicators @ mixing)
    assert_allclose(rotated[:, rotated[::4].argmax(axis=1)], indicators, atol=1e-12)
