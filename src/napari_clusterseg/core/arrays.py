"""Names for the kinds of array that pass between modules, and small facts about them."""

import sys
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.floating[Any]]
Integers: TypeAlias = NDArray[np.integer[Any]]
Booleans: TypeAlias = NDArray[np.bool_]
AnyArray: TypeAlias = Any
"""A NumPy array, or a dask array for data that need not fit in memory."""


def is_lazy(array: object) -> bool:
    """Tell a dask array without paying for dask's import."""
    return isinstance(array, getattr(sys.modules.get("dask.array"), "Array", ()))


def exact_float(pixels: np.ndarray) -> type[np.floating[Any]]:
    """Short integers are exact in float32; all else may need float64 until it is scaled."""
    return np.float32 if pixels.itemsize <= 2 and pixels.dtype.kind != "f" else np.float64


def row_medians(rows: Floats) -> Floats:
    """Of finite values. A vectorised sort is quicker than the selection in `np.median`."""
    ranked, count = np.sort(rows), rows.shape[-1]
    return ranked[..., (count - 1) // 2] / 2 + ranked[..., count // 2] / 2


def quantiles(rows: Floats, share: float) -> Floats:
    """Of each row's finite values, as `np.quantile` gives them, in a fraction of its time."""
    ranked, (below, part) = np.sort(rows), divmod(share * (rows.shape[-1] - 1), 1)
    lower, upper = ranked[..., int(below)], ranked[..., int(below) + (part > 0)]
    return lower + (upper - lower) * part


def best_cut(ascending: Floats) -> tuple[int, float]:
    """Otsu's cut of sorted values: how many lie below it, and the variance that it explains."""
    sizes = np.arange(1, len(ascending))
    excess = np.cumsum(ascending - ascending.mean(dtype=np.float64), dtype=np.float64)[:-1]
    explained = excess**2 / (sizes * sizes[::-1])
    return int(explained.argmax()) + 1, float(explained.max())
