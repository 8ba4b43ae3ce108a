import threading
import time

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose

from napari_clusterseg.numerics import lapack

PRECISIONS = pytest.mark.parametrize(("dtype", "atol"), [("f4", 2e-4), ("f8", 1e-11)])


def definite(n, dtype, seed=0):
    rows = np.random.default_rng(seed).normal(size=(n, n))
    return (rows @ rows.T / n + np.eye(n)).astype(dtype)


@PRECISIONS
@pytest.mark.parametrize(("n_columns", "order"), [(1, "C"), (7, "F"), (1001, "C")])
def test_solutions_agree_with_numpy(dtype, atol, n_columns, order):
    matrix = definite(30, dtype)
    targets = np.random.default_rng(1).normal(size=(30, n_columns)).astype(dtype, order=order)
    expected = np.linalg.solve(matrix, targets)
    assert_allclose(lapack.solve(lapack.cholesky(matrix), targets), expected, atol=atol)
    assert_allclose(matrix, definite(30, dtype))


@PRECISIONS
def test_eigenpairs_agree_with_scipy(dtype, atol):
    matrix, metric = definite(30, dtype), definite(30, dtype, seed=1)
    plain = np.linalg.eigvalsh(matrix)
    for (values, vectors), expected, right in (
        (lapack.eigenpairs(matrix), plain, np.eye(30)),
        (lapack.eigenpairs(matrix, metric), scipy.linalg.eigvalsh(matrix, metric), metric),
        (lapack.least_eigenpairs(matrix, count=4), plain[:4], np.eye(30)),
        (lapack.least_eigenpairs(matrix, up_to=2), plain[plain < 2], np.eye(30)),
        (lapack.least_eigenpairs(matrix, up_to=0.5), [], np.eye(30)),
    ):
        assert_allclose(values, expected, atol=atol)
        assert_allclose(matrix @ vectors, right @ vectors * values, atol=atol)
        assert_allclose(vectors.T @ right @ vectors, np.eye(len(values)), atol=atol)


def test_unfit_matrices_are_refused():
    with pytest.raises(np.linalg.LinAlgError):
        lapack.cholesky(np.diag([1.0, -1.0]))
    with pytest.raises(ValueError, match="shape"):
        lapack.cholesky(np.ones((3, 2)))
    with pytest.raises(ValueError, match="shape"):
        lapack.solve(np.eye(3), np.ones((4, 2)))


def test_another_thread_runs_in_the_middle_of_a_factorisation():
    matrix, ticks, span = definite(600, "f8"), [], []

    def factorise():
        span.append(time.perf_counter())
        lapack.eigenpairs(matrix)
        span.append(time.perf_counter())

    worker = threading.Thread(target=factorise)
    worker.start()
    while worker.is_alive():
        ticks.append(time.perf_counter())
    shares = (np.array(ticks) - span[0]) / (span[1] - span[0])
    assert (abs(shares - 0.5) < 0.35).any()
