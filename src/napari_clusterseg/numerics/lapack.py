"""Factorisations of symmetric matrices that let other threads run, such as the viewer's.

SciPy's wrappers hold the GIL, and NumPy's have no triangular solve, no subset of eigenpairs and
no single precision. So SciPy's routines are called through ctypes, which releases it. LAPACK
reads a matrix by columns, which for a symmetric one is the same.
"""

import ctypes
from functools import cache
from typing import Any

import numpy as np
import scipy.linalg  # noqa: F401 (`one_blas_thread` can hold only a BLAS that is loaded)
from numba.extending import get_cython_function_address

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import map_strips

_PREFIXES = {"float32": "s", "float64": "d"}
_STRIP = 384  # columns that are solved together


def cholesky(matrix: Floats) -> Floats:
    """The factor for `solve`, or a LinAlgError if the matrix is not positive definite."""
    factor, n = _working_copy(matrix)
    _checked("potrf", "L", n, factor, n)
    return factor


def solve(factor: Floats, targets: Floats, progress: Progress = silent) -> Floats:
    """``matrix^-1 targets`` on all cores, in place of the targets where their layout allows."""
    solution = np.require(targets, factor.dtype, ["C", "W"])
    n, n_columns = solution.shape
    if factor.shape != (n, n):
        raise ValueError(f"Targets of shape {solution.shape} do not suit {factor.shape}.")

    def solve_columns(start: int, stop: int) -> None:
        # BLAS sees the transposed solution, so the factor stands on the right.
        for transposed in "TN":
            layout = "R", "L", transposed, "N", stop - start, n
            _call("blas", "trsm", *layout, 1.0, factor, n, solution[:, start:], n_columns)

    map_strips(solve_columns, n_columns, _STRIP, progress, "Solving")
    return solution


def eigenpairs(matrix: Floats, metric: Floats | None = None) -> tuple[Floats, Floats]:
    """All eigenvalues, ascending, and their vectors; with a `metric` B, of ``A x = value B x``."""
    vectors, n = _working_copy(matrix)
    values = np.empty(n, vectors.dtype)
    if metric is None:
        _with_workspace("syevd", "V", "L", n, vectors, n, values)
    else:
        factor = np.array(metric, vectors.dtype, order="C").reshape(n, n)
        _with_workspace("sygvd", 1, "V", "L", n, vectors, n, factor, n, values)
    return values, vectors.T


def least_eigenpairs(
    matrix: Floats, *, count: int | None = None, up_to: float = np.inf
) -> tuple[Floats, Floats]:
    """The `count` least eigenvalues, or else those `up_to` a value, and their vectors."""
    spent, n = _working_copy(matrix)
    values, vectors = np.empty(n, spent.dtype), np.empty((count or n, n), spent.dtype)
    n_found, supports = np.zeros(1, np.int64), np.empty(2 * n, np.int64)
    wanted = -np.inf, float(up_to), 1, int(count or n), 0.0
    found = n_found, values, vectors, n, supports
    _with_workspace("syevr", "V", "I" if count else "V", "L", n, spent, n, *wanted, *found)
    return values[: n_found[0]], vectors[: n_found[0]].T.copy(order="F")


def _working_copy(matrix: Floats) -> tuple[Floats, int]:
    """And its side. LAPACK checks no bounds, so one that is not square fails here."""
    return np.array(matrix, order="C").reshape(len(matrix), len(matrix)), len(matrix)


def _with_workspace(name: str, *arguments: Any) -> None:
    """Ask the routine how much it needs, then call it."""
    floats, integers = np.zeros(1, _precision(arguments)), np.zeros(1, np.int64)
    _checked(name, *arguments, floats, -1, integers, -1)
    n_floats, n_integers = int(np.nextafter(floats[0], np.inf)), int(integers[0])  # It is rounded.
    floats, integers = np.empty(n_floats, floats.dtype), np.empty(n_integers, np.int64)
    _checked(name, *arguments, floats, n_floats, integers, n_integers)


def _checked(name: str, *arguments: Any) -> None:
    _call("lapack", name, *arguments, status := np.zeros(1, np.int64))
    if status[0]:
        raise np.linalg.LinAlgError(f"LAPACK's {name} failed with status {status[0]}.")


def _call(library: str, name: str, *arguments: Any) -> None:
    """Pass each argument by reference, with floats in the precision of the first array."""
    precision = _precision(arguments)
    # A 32-bit LAPACK uses the low half of an int64, which comes first on every machine of numba's.
    kinds: dict[type, Any] = {str: "S1", int: np.int64, float: precision}
    held = [x if isinstance(x, np.ndarray) else np.array(x, kinds[type(x)]) for x in arguments]
    routine = _routine(library, _PREFIXES[precision.name] + name, len(held))
    routine(*(each.ctypes.data for each in held))


def _precision(arguments: tuple[Any, ...]) -> np.dtype:
    return next(each.dtype for each in arguments if isinstance(each, np.ndarray))


@cache
def _routine(library: str, name: str, n_arguments: int) -> Any:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)
