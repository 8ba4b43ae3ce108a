"""Cluster the rows of tables. An error in a table names its view, column and row."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg import methods
from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import one_blas_thread
from napari_clusterseg.methods.base import Method, Report, Task
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.problem import Partition, View
from napari_clusterseg.methods.multiview.views import chosen_scaling, distinct_rows, spread_repeats

MAX_SAMPLES = 5_000_000

_BYTES_A_VALUE = 40  # preparation holds a few float64 copies
_LARGEST_VALUE = 1e100  # squares must not overflow
_SCALING_STEPS = {"z-score": "z-scores", "unit-rows": "unit rows"}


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
        DataFrames whose indexes hold the same rows are paired by them, in the first one's order.
    method : str or Method
        ``"k-lrmc"``, ``"lkhr"`` or ``"nomf-mvc"``.
    progress : callable, optional
        Called as ``progress(stage, done, total)``. It may raise `Cancelled`.
    **parameters
        `n_clusters`, `preset`, `seed`, `scaling` and the method's own parameters.

    Returns
    -------
    Clustering
        Its `labels` count from 1, the largest cluster first.

    Examples
    --------
    >>> import numpy as np
    >>> sizes = np.concatenate([np.linspace(0, 1, 30), np.linspace(8, 9, 20)])
    >>> np.bincount(cluster(sizes, n_clusters=2).labels).tolist()
    [0, 30, 20]
    """
    chosen = multiview_method(method, "tables", **parameters)
    return run_clustering(chosen, views, progress or silent)


def multiview_method(method: str | Method, task: Task, /, **parameters: Any) -> MultiViewMethod:
    """The checked method, if it is one that clusters any kind of sample."""
    chosen = methods.resolve(method, **parameters)
    if not isinstance(chosen, MultiViewMethod):
        names = ", ".join(each.name for each in methods.MULTIVIEW_METHODS)
        raise ValueError(f"{chosen.name} clusters only pixels. Choose {names}.")
    chosen.refuse_idle_settings(task)
    return chosen


def run_clustering(
    method: MultiViewMethod, tables: Any, progress: Progress, measured: Sequence[str] = ()
) -> Clustering:
    """`cluster`, with a checked method. `measured` names the views that we made, for the report."""
    started = time.perf_counter()
    views = as_views(tables)
    n_samples = views[0].n_samples
    wanted = 1 if method.n_clusters == "auto" else method.n_clusters
    if n_samples < wanted:
        raise ValueError(
            f"View {views[0].name!r} has only n_samples={n_samples}, too few for "
            f"n_clusters={wanted}. Ask for fewer clusters, and check that the rows are the samples."
        )
    firsts, sets = distinct_rows(views)
    with notices.collecting() as messages, one_blas_thread():
        if len(firsts) <= wanted:
            report = Report(("grouping equal rows",), affinity=sparse.eye_array(n_samples).tocsr())
            partition = Partition(sets, report)
        else:
            partition = _solved(method, views, firsts, sets, progress)
        labels = _by_size(partition.labels[firsts][sets])
        if labels.max() < wanted:
            notices.warn(
                f"Only {labels.max()} of the {wanted} clusters were found, "
                f"among {len(firsts):,} distinct sample(s)."
            )
    for message in messages:
        notices.warn(message)
    seconds = time.perf_counter() - started
    made = [f"views: {', '.join(measured)}"] if measured else []
    report = replace(
        partition.report,
        steps=(*made, *partition.report.steps),
        unused=method.unused_changes(partition.report.unused),
    )
    return Clustering(labels, method, seconds, tuple(messages), report)


def _solved(
    method: MultiViewMethod, views: list[View], firsts: Integers, sets: Integers, progress: Progress
) -> Partition:
    """The solver's partition, with the steps that made it."""
    steps = []
    # More samples go through anchors, which are distinct.
    if len(firsts) <= method.most_samples and (
        spread := spread_repeats(views, firsts, sets, method.scaling, method.seed, progress)
    ):
        views, steps = spread, ["spreading equal rows"]
    scalings = {chosen_scaling(view.features, method.scaling) for view in views}
    steps += [step for scaling, step in _SCALING_STEPS.items() if scaling in scalings]
    is_large = views[0].n_samples > method.most_samples
    steps += (
        ["k-means anchors", method.title, "vote of the anchors"] if is_large else [method.title]
    )
    return method.solve(views, progress).reporting(steps=tuple(steps))


def _by_size(labels: Integers) -> Integers:
    _, firsts, dense, sizes = np.unique_all(labels)
    return (np.argsort(np.lexsort((firsts, -sizes))) + 1).astype(np.int32)[dense]


def holds_views(tables: Any) -> bool:
    """Whether this is a dict or list of tables, rather than one table such as a list of rows."""
    if isinstance(tables, list | tuple):
        is_table = (_is_pandas(each) or getattr(each, "ndim", 0) > 1 for each in tables)
        return not tables or np.ndim(tables[0]) > 1 or any(is_table)
    return isinstance(tables, Mapping) and not sparse.issparse(tables)  # A dok_array is a dict.


def named_tables(tables: Any) -> dict[str, Any]:
    """One table, a list or a dict of them, by the names of their views."""
    if not holds_views(tables):
        return {"view 1": tables}
    if isinstance(tables, Mapping):
        return {str(name): table for name, table in tables.items()}
    return {f"view {number}": table for number, table in enumerate(tables, 1)}


def as_views(tables: Any) -> list[View]:
    """Check one table, a list or a dict of them."""
    is_list = isinstance(tables, list | tuple) and len(tables) > 1
    if is_list and all(isinstance(each, np.ndarray) and each.ndim == 1 for each in tables):
        raise ValueError(
            f"These {len(tables):,} vectors could be samples or features. Pass "
            "np.stack(vectors) if each is a sample, or np.column_stack(vectors) if it is a feature."
        )
    named = paired_by_index(named_tables(tables))
    views = [View(name, _checked(name, table)) for name, table in named.items()]
    if not views:
        raise ValueError("There is no view to cluster. Give at least one table.")
    for view in views[1:]:
        if view.n_samples != views[0].n_samples:
            raise ValueError(
                f"{view.name!r} has {view.n_samples:,} rows, but {views[0].name!r} has "
                f"{views[0].n_samples:,}. Every view needs one row a sample, in the same order."
            )
    return views


def _is_pandas(table: Any) -> bool:
    return hasattr(table, "iloc")


def paired_by_index(tables: dict[str, Any]) -> dict[str, Any]:
    """Put pandas tables in the first one's order, where they index the same rows."""
    indexed = {name: table for name, table in tables.items() if _is_pandas(table)}
    order: Any = next((table.index for table in indexed.values()), None)
    return tables | {
        name: table.loc[order]
        for name, table in indexed.items()
        if order.is_unique and len(order) == len(table) and not order.equals(table.index)
        if order.isin(table.index).all()
    }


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
    if _is_pandas(table):
        table = table.to_numpy(na_value=np.nan) if table.isna().any(axis=None) else table.to_numpy()
    elif np.ma.is_masked(table):
        table = table.astype(np.float64).filled(np.nan)
    elif isinstance(table, list | tuple) and len(set(map(np.size, table))) > 1:
        raise ValueError(f"The rows of {name!r} differ in length. Give each the same columns.")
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
