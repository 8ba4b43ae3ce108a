"""Cluster the rows of tables: solve, and number the clusters."""

import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg import methods, notices
from napari_clusterseg.arrays import Integers
from napari_clusterseg.methods.base import Method, Report, Task
from napari_clusterseg.methods.multiview.base import MultiViewMethod, report_of
from napari_clusterseg.pipeline.tables import as_views
from napari_clusterseg.progress import Progress, silent
from napari_clusterseg.solvers.repeats import distinct_rows, spread_repeats
from napari_clusterseg.solvers.views import Partition
from napari_clusterseg.threads import one_blas_thread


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
        `n_clusters`, `seed`, `scaling` and the method's own parameters.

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
        names = ", ".join(each.name for each in methods.multiview.METHODS)
        raise ValueError(f"{chosen.name} clusters only pixels. Choose {names}.")
    chosen.refuse_idle_settings(task)
    return chosen


def run_clustering(method: MultiViewMethod, tables: Any, progress: Progress) -> Clustering:
    """`cluster`, with a checked method."""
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
            partition = Partition(sets, sparse.eye_array(n_samples, format="csr"))
        else:
            if len(firsts) <= method.most_samples:  # More go through anchors, which are distinct.
                views = spread_repeats(views, firsts, sets, method.scaling, method.seed, progress)
            partition = method.solve(views, progress)
        labels = _by_size(partition.labels[firsts][sets])
        if labels.max() < wanted:
            notices.warn(
                f"Only {labels.max()} of the {wanted} clusters were found, "
                f"among {len(firsts):,} distinct sample(s)."
            )
    for message in messages:
        notices.warn(message)
    seconds = time.perf_counter() - started
    return Clustering(labels, method, seconds, tuple(messages), report_of(partition))


def _by_size(labels: Integers) -> Integers:
    _, firsts, dense, sizes = np.unique_all(labels)
    return (np.argsort(np.lexsort((firsts, -sizes))) + 1).astype(np.int32)[dense]
