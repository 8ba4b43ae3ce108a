"""Cluster the rows of tables: check the views, solve, and number the clusters."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg import methods, notices
from napari_clusterseg.arrays import Integers
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import Method, Report
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.progress import Progress, silent
from napari_clusterseg.solvers.views import Partition, View

MAX_SAMPLES = 5_000_000
IMAGE_SETTINGS = MultiViewMethod.model_fields.keys() - {"n_clusters", "seed", "scaling"}
"""The settings that say how an image becomes samples, and so do nothing here."""

_BYTES_A_VALUE = 40  # preparation holds a few float64 copies
_LARGEST_VALUE = 1e100  # squares must not overflow


@dataclass(frozen=True, eq=False)
class Clustering:
    """The cluster of each row, and how it came about."""

    labels: Integers = field(repr=False)
    """(n_samples,) from 1, the largest cluster first."""
    method: MultiViewMethod
    seconds: float
    warnings: tuple[str, ...]
    report: Report = field(repr=False)

    @property
    def affinity(self) -> Any:
        """The fused sample-by-sample matrix, dense or sparse; None if anchors were clustered."""
        return self.report.affinity


def cluster(
    views: Any,
    method: str | Method = "k-lrmc",
    *,
    progress: Progress | None = None,
    **parameters: Any,
) -> Clustering:
    """Cluster samples that one or several tables describe.

    Parameters
    ----------
    views : table, list of tables, or dict from names to tables
        Each is an array, a DataFrame or a sparse matrix with one row a sample, in the same order.
    method : str or Method
        ``"k-lrmc"``, ``"lkhr"`` or ``"nomf-mvc"``.
    progress : callable, optional
        Called as ``progress(stage, done, total)``. It may raise `Cancelled`.
    **parameters
        `n_clusters`, `seed`, `scaling` and the method's own parameters.

    Examples
    --------
    >>> import numpy as np
    >>> sizes = np.concatenate([np.linspace(0, 1, 30), np.linspace(8, 9, 20)])
    >>> np.bincount(cluster(sizes, n_clusters=2).labels).tolist()
    [0, 30, 20]
    """
    chosen = multiview_method(method, **parameters)
    clustering = run_clustering(chosen, as_views(views), progress or silent)
    for message in clustering.warnings:
        notices.warn(message)
    return clustering


def multiview_method(method: str | Method, /, **parameters: Any) -> MultiViewMethod:
    """The checked method, if it is one that clusters any kind of sample."""
    chosen = methods.resolve(method, **parameters)
    if not isinstance(chosen, MultiViewMethod):
        names = ", ".join(each.name for each in methods.multiview.METHODS)
        raise ValueError(f"{chosen.name} clusters only pixels. Choose {names}.")
    return chosen


def run_clustering(
    method: MultiViewMethod, views: Sequence[View], progress: Progress = silent
) -> Clustering:
    """Cluster checked views. Warnings go into the result instead of being raised."""
    started = time.perf_counter()
    n_samples = views[0].n_samples
    wanted = 1 if method.n_clusters == "auto" else method.n_clusters
    if n_samples < wanted:
        raise ValueError(
            f"View {views[0].name!r} has only n_samples={n_samples}, too few for "
            f"n_clusters={wanted}. Ask for fewer clusters, and check that the rows are the samples."
        )
    firsts, copies = _distinct_rows(views)
    with notices.collecting() as messages:
        if len(firsts) > wanted:
            partition = method.solve(views, progress)
        else:
            partition = Partition(copies, sparse.eye_array(n_samples, format="csr"))
        labels = _by_size(partition.labels[firsts][copies])
        if labels.max() < wanted:
            notices.warn(
                f"Only {labels.max()} of the {wanted} clusters were found, "
                f"among {len(firsts):,} distinct sample(s)."
            )
    findings = {name: value for name, value in vars(partition).items() if name != "labels"}
    seconds = time.perf_counter() - started
    return Clustering(labels, method, seconds, tuple(messages), Report(**findings))


def as_views(tables: Any) -> list[View]:
    """Check one table, a list or a dict of them. An error names the view, column and row."""
    if sparse.issparse(tables) or not isinstance(tables, Mapping):  # A dok_array is a dict too.
        is_list = isinstance(tables, list | tuple)
        # Plain lists of numbers are the rows of one table, not several views.
        several = is_list and all(hasattr(each, "shape") or np.ndim(each) > 1 for each in tables)
        tables = {f"view {n}": each for n, each in enumerate(tables if several else [tables], 1)}
    views = [View(str(name), _checked(str(name), table)) for name, table in tables.items()]
    if not views:
        raise ValueError("There is no view to cluster. Give at least one table.")
    for view in views[1:]:
        if view.n_samples != views[0].n_samples:
            raise ValueError(
                f"{view.name!r} has {view.n_samples:,} rows, but {views[0].name!r} has "
                f"{views[0].n_samples:,}. Every view needs one row a sample, in the same order."
            )
    return views


def _checked(name: str, table: Any) -> Any:
    if isinstance(table, str | Path):
        raise TypeError(
            f"{table} is a file name, not a table. "
            "Pass napari_clusterseg.io.tables.read_tables([name]).views."
        )
    column_names = getattr(table, "columns", None)
    values = table if sparse.issparse(table) else _numbers(name, table, column_names)
    if values.ndim == 1:
        values = values.reshape((-1, 1))
    if values.ndim != 2 or 0 in values.shape or values.dtype.kind not in "buif":
        raise ValueError(
            f"{name!r} has shape {values.shape} and type {values.dtype}. "
            "A view is a table of real numbers, with at least one row and one column."
        )
    if values.shape[0] > MAX_SAMPLES:
        raise ValueError(
            f"{name!r} has {values.shape[0]:,} rows; the limit is {MAX_SAMPLES:,}. Take a sample."
        )
    require_memory(_BYTES_A_VALUE * values.size, repr(name), "Use fewer rows or columns.")
    if sparse.issparse(values):
        values = sparse.csr_array(values, dtype=np.float64, copy=True)
        values.sum_duplicates()
        stored = values.tocoo()
        places = np.transpose(stored.coords)[~(np.abs(stored.data) < _LARGEST_VALUE)]
    else:
        places = np.argwhere(~(np.abs(values, dtype=np.float64) < _LARGEST_VALUE))
    if len(places):
        row, column = places[0]
        raise ValueError(
            f"{name!r} has {len(places):,} missing (NaN), infinite or huge value(s); the first is "
            f"{_place(row, column, column_names)}. Fill them in, or drop those rows or columns."
        )
    return values


def _numbers(name: str, table: Any, column_names: Any) -> np.ndarray:
    if hasattr(table, "iloc"):
        table = table.to_numpy(na_value=np.nan) if table.isna().any(axis=None) else table.to_numpy()
    elif np.ma.is_masked(table):
        table = table.astype(np.float64).filled(np.nan)
    values = np.asarray(table)
    if values.dtype.kind not in "OUS" or values.ndim not in (1, 2):
        return values
    cells = values.reshape(len(values), -1)
    try:
        return cells.astype(np.float64)
    except (TypeError, ValueError):
        row, column = next(at for at in np.ndindex(cells.shape) if not _is_number(cells[at]))
    raise ValueError(
        f"{name!r} holds {cells.item(row, column)!r:.40}, which is not a number, "
        f"{_place(row, column, column_names)}. Leave that column out, or code it as numbers."
    )


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _place(row: int, column: int, column_names: Any) -> str:
    named = column if column_names is None else repr(column_names[column])
    return f"in column {named}, row {row} (counting from 0)"


def _distinct_rows(views: Sequence[View]) -> tuple[Integers, Integers]:
    """The first of each set of equal samples, and the set of each sample. They share a label."""
    rng = np.random.default_rng(0)
    checksums = np.zeros(views[0].n_samples, np.uint64)
    for table in (view.features for view in views):
        salts = rng.integers(2**64, size=table.shape[1], dtype=np.uint64) | 1
        if sparse.issparse(table):
            stored = table.tocoo()
            np.add.at(checksums, stored.row, _scrambled(stored.data, salts[stored.col]))
        else:
            checksums += _scrambled(table, salts).sum(axis=1)
    _, firsts, copies = np.unique(checksums, return_index=True, return_inverse=True)
    return firsts, copies


def _scrambled(values: np.ndarray, salts: Integers) -> Integers:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
    bits = (bits ^ bits >> 32) * salts
    return bits ^ bits >> 29


def _by_size(labels: Integers) -> Integers:
    _, firsts, dense, sizes = np.unique_all(labels)
    return (np.argsort(np.lexsort((firsts, -sizes))) + 1).astype(np.int32)[dense]
