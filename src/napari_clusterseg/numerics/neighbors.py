"""Exact nearest neighbours, a strip of rows at a time, and the graphs that they make."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from scipy import sparse

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel

_STRIP_ENTRIES = 2**19  # a strip of distances stays in the cache
_FEWEST_ROWS = 128  # below this, matrix products lose their speed
_MOST_STRIPS_AT_ONCE = 8  # bounds the memory
_STRETCH = 128  # distances that are checked at once, since most stretches hold no near one

Nearest: TypeAlias = tuple[Integers, Floats]
"""The indices of each point's neighbours and their squared distances, nearest first."""


class Distances:
    """Squared distances to a fixed set of points, dense or sparse."""

    def __init__(self, points: Any) -> None:
        self._norms = _squared_norms(points)
        across = (-2 * points.T).astype(np.float32, copy=False)
        self._across = across.tocsr() if sparse.issparse(across) else across

    def to(self, points: Any) -> Floats:
        """float32 (n_points, n_fixed). Rounding can leave a zero slightly negative."""
        products = points.astype(np.float32, copy=False) @ self._across
        distances = products.toarray() if sparse.issparse(products) else products
        distances += self._norms
        distances += _squared_norms(points)[:, None]
        return np.ascontiguousarray(distances)


def side_by_side(tables: Sequence[Any]) -> Any:
    """One float32 table, sparse if any of these is."""
    if any(map(sparse.issparse, tables)):
        return sparse.hstack(list(map(sparse.csr_array, tables)), format="csr", dtype=np.float32)
    return np.hstack(tables, dtype=np.float32)


def squared_distances(points: Any, others: Any) -> Floats:
    """float32 (n_points, n_others)."""
    return np.maximum(Distances(others).to(points), 0)


def search_strips(
    work: Callable[[slice], Nearest], n_rows: int, n_columns: int, progress: Progress
) -> Nearest:
    """Search a matrix of distances on all cores, in strips of rows, and join what is found."""
    strip = max(_FEWEST_ROWS, _STRIP_ENTRIES // n_columns)
    found = map_strips(
        lambda *ends: work(slice(*ends)),
        n_rows,
        strip,
        progress,
        "Finding neighbours",
        at_once=_MOST_STRIPS_AT_ONCE,
    )
    indices, values = zip(*found, strict=True)
    return np.concatenate(indices, axis=-2), np.concatenate(values, axis=-2)


def nearest(points: Any, count: int, progress: Progress = silent, among: Any = None) -> Nearest:
    """Each point's nearest others, or its nearest in `among`: indices and squared distances.

    Both are (n_points, count), nearest first, with fewer columns if there are too few points.
    """
    candidates = points if among is None else among
    distances = Distances(candidates)

    def search(rows: slice) -> Nearest:
        return smallest(distances.to(points[rows]), count, rows.start if among is None else None)

    return search_strips(search, points.shape[0], candidates.shape[0], progress)


def smallest(distances: Floats, count: int, first_row: int | None) -> Nearest:
    """The least entries of each row of a strip, ascending: their columns and values.

    With `first_row`, the strip's place in a square matrix, the diagonal is passed over.
    """
    n_rows, n_columns = distances.shape
    count = min(count, n_columns - (first_row is not None))
    columns = np.zeros((n_rows, count), np.int32)
    values = np.full((n_rows, count), np.inf, np.float32)
    if count:
        _keep_smallest(distances, -n_rows if first_row is None else first_row, columns, values)
    return columns, np.maximum(values, 0)


def link(indices: Integers, weights: Floats, n_columns: int | None = None) -> Any:
    """The sparse matrix, square by default, whose row i has `weights[i]` at `indices[i]`."""
    n_rows, count = indices.shape
    starts = np.arange(n_rows + 1, dtype=np.int32) * count
    shape = n_rows, n_columns or n_rows
    return sparse.csr_array((weights.ravel(), indices.ravel(), starts), shape=shape, copy=True)


def gap_weights(sq_distances: Floats) -> Floats:
    """Weights that sum to 1 and fall linearly to 0 at the last neighbour, which is dropped."""
    gaps = sq_distances[..., -1:].astype(np.float64) - sq_distances[..., :-1] + 1e-12
    return gaps / gaps.sum(axis=-1, keepdims=True)


def _squared_norms(points: Any) -> Floats:
    return (points * points).sum(axis=1).astype(np.float32)


@kernel
def _keep_smallest(distances: Floats, first_row: int, columns: Integers, values: Floats) -> None:
    last = values.shape[1] - 1
    for row in range(len(distances)):
        line, kept, places = distances[row], values[row], columns[row]
        bound = kept[last]
        for start in range(0, len(line), _STRETCH):
            stretch, is_nearer = line[start : start + _STRETCH], False
            for column in range(len(stretch)):
                is_nearer |= stretch[column] < bound
            for column in range(start, start + len(stretch) * is_nearer):
                value = line[column]
                if value < bound and column != first_row + row:
                    at = last
                    while at > 0 and kept[at - 1] > value:
                        kept[at], places[at] = kept[at - 1], places[at - 1]
                        at -= 1
                    kept[at], places[at] = value, column
                    bound = kept[last]
