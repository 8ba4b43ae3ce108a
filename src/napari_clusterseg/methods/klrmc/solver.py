"""k-LRMC on arrays: learn a graph ``S_v`` for each view, and rebuild one graph S from them all.

With squared distances ``B_v``, reconstruction weights ``W_v`` and the centring ``H = I - 11'/n``::

    minimise  sum_v <B_v, S_v> + l1 |S - sum_v W_v S_v|^2
              + l2 sum_{v<u} |S_v' H S_u|^2 + l3 sum_v |W_v|^2

Each row of S, ``S_v`` and ``W_v`` lies on the simplex. Samples are rows here, and columns in the
paper. `fuse` holds its three update rules. What is marked "Ours" is not in the paper.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.numerics import neighbors
from napari_clusterseg.numerics.neighbors import link
from napari_clusterseg.numerics.simplex import minimize_quadratic, project_rows

_SETTLED = 1e-5  # the paper's least change of the objective
_BLOCK = 64  # rows that share one matrix product
_SCALE_NEIGHBORS = 5  # that say how crowded a sample's place is
_ONE_WAY = 0.05  # the worth of a link that is not returned
_TETHER = 1e-3  # the share of the views that are graphs in the affinity


class Terms(NamedTuple):
    """The weights of the objective's terms: l1, l2 and l3."""

    fusion: float
    diversity: float
    evenness: float


class Neighborhoods(NamedTuple):
    """Each view's ``S_v`` and ``W_v``, as (n_views, n_samples, k) arrays."""

    columns: Integers
    """Whom each sample is linked to, nearest first."""
    links: Floats
    """``S_v``, on `columns`."""
    weights: Floats
    """``W_v``, on `sources`."""

    @property
    def sources(self) -> Integers:
        """Whose links rebuild each sample's: its own, and those of its k - 1 nearest."""
        return np.insert(self.columns[..., :-1], 0, np.arange(self.columns.shape[1]), axis=2)


class Fusion(NamedTuple):
    """What was learned, as sparse (n_samples, n_samples) matrices."""

    graph: Any
    """S."""
    view_graphs: list[Any]
    weights: list[Any]
    objective: tuple[float, ...]
    converged: bool = True


def fuse(
    features: Sequence[Any],
    start: Neighborhoods,
    terms: Terms,
    n_rounds: int,
    progress: Progress,
    *,
    joint: bool,
) -> Fusion:
    """The paper's form, over all n x n entries. The objective is that after each round."""
    l1, l2, l3 = terms
    B = [neighbors.squared_distances(table, table) for table in features]
    S_v = [graph.toarray() for graph in map(link, start.columns, start.links)]
    W = list(map(link, start.sources, start.weights))
    overlaps = list(map(_centred_overlap, S_v))
    rebuilt: Any = sum(w @ s for w, s in zip(W, S_v, strict=True))
    objective: list[float] = []
    while len(objective) < n_rounds and not _has_settled(objective):
        report = partial(progress, "Fusing the views", len(objective), n_rounds)
        # The update of S: project sum_v W_v S_v on the simplex.
        S = project_rows(rebuilt)
        # The update of W_v: fit S by least squares on the simplex, a row at a time. That can raise
        # the objective. Ours: a `joint` fit is to what the other views leave of S.
        for v, sources in enumerate(start.sources):
            report()
            rebuilt -= W[v] @ S_v[v]
            W[v] = _best_weights(S_v[v], sources, S - rebuilt if joint else S, l3 / l1)
            rebuilt += W[v] @ S_v[v]
        # The update of S_v: minimise tr(S_v' Q S_v) + <C, S_v>, a row at a time.
        for v in range(len(S_v)):
            report()
            rebuilt -= W[v] @ S_v[v]
            Q = l2 * (sum(overlaps) - overlaps[v])
            Q += l1 * (W[v].T @ W[v])
            half_C = B[v] / 2 - l1 * (W[v].T @ (S - rebuilt))
            _sweep_rows(S_v[v], Q, half_C)
            report()
            overlaps[v] = _centred_overlap(S_v[v])
            rebuilt += W[v] @ S_v[v]
        # The HSIC of two views is the inner product of their centred overlaps.
        hsic = (_square(sum(overlaps)) - sum(map(_square, overlaps))) / 2
        value = sum(map(np.vdot, B, S_v)) + l1 * _square(S - rebuilt)
        objective.append(float(value + l2 * hsic + l3 * sum(_square(w.data) for w in W)))
    S, *S_v = (sparse.csr_array(each * (each > 1e-12)) for each in (project_rows(rebuilt), *S_v))
    return Fusion(S, S_v, W, tuple(objective), _has_settled(objective))


def _has_settled(objective: Sequence[float]) -> bool:
    return len(objective) > 1 and abs(objective[-1] - objective[-2]) < _SETTLED


def _square(matrix: Any) -> float:
    return float(np.vdot(matrix, matrix))


def _centred_overlap(links: Floats) -> Floats:
    """H S_v S_v' H."""
    centred = links - links.mean(axis=0)
    return centred @ centred.T


def _best_weights(links: Floats, sources: Integers, targets: Floats, evenness: float) -> Any:
    ridge = evenness * np.eye(sources.shape[1])
    best = []
    for near, target in zip(sources, targets, strict=True):
        rows = links[near]
        best.append(minimize_quadratic(rows @ rows.T + ridge, rows @ target))
    return link(sources, np.array(best))


def _sweep_rows(links: Floats, quadratic: Floats, linear: Floats) -> None:
    """Minimise over one row at a time, in place, given the rows that are already updated."""
    for first in range(0, len(links), _BLOCK):
        block = slice(first, first + _BLOCK)
        gradients = linear[block] + quadratic[block] @ links
        changes = np.zeros_like(gradients)
        for at, (row, coupling) in enumerate(
            zip(links[block], quadratic[block, block], strict=True)
        ):
            gradient = gradients[at] + coupling[:at] @ changes[:at]
            best = project_rows(row - gradient / max(coupling[at], 1e-12))
            changes[at] = best - row
            row[:] = best


def affinity_of(fused: Any, graphs: Sequence[Any], *, mutual: bool) -> Any:
    """``S + S'``. Ours: with `mutual`, mostly the geometric mean of a link's two directions."""
    if mutual:
        links = fused - sparse.diags_array(fused.diagonal())
        affinity = (links * links.T).sqrt() + _ONE_WAY * (links + links.T)
    else:
        affinity = fused + fused.T
    for graph in graphs:
        # Fusing leaves some samples with no link, and each would take a cluster for itself.
        affinity += graph * (_TETHER * fused.shape[0] / len(graphs) / (graph.sum() or 1))
    return affinity


def from_features(
    features: Sequence[Any],
    count: int,
    *,
    blend: float,
    hub_damping: float,
    fade: float,
    progress: Progress,
) -> Neighborhoods:
    """The start, on each sample's `count` nearest. Ours: `blend`, `hub_damping` and `fade`."""
    columns, distances = _blended_nearest(features, count + 1, blend, hub_damping, progress)
    # Neighbours far beyond the first few belong to another cluster, or lie further along a curve.
    reach = distances[..., min(_SCALE_NEIGHBORS, count) - 1, None].astype(np.float64)
    reach = np.maximum(reach, reach.mean(axis=1, keepdims=True) + 1e-30)
    trust = np.exp(-fade * np.maximum(distances[..., :-1] / reach - 1, 0))
    links = neighbors.gap_weights(distances) * trust
    weights = np.insert(trust[..., :-1], 0, 1, axis=2)
    links /= links.sum(axis=2, keepdims=True)
    weights /= weights.sum(axis=2, keepdims=True)
    return Neighborhoods(columns[..., :-1].copy(), links, weights)


def from_graphs(graphs: Sequence[Any], count: int) -> Neighborhoods:
    """Ours: start from each sample's `count` strongest links. Spare places point to itself."""
    n = graphs[0].shape[0]
    columns = np.tile(np.arange(n, dtype=np.int32)[:, None], (len(graphs), 1, count + 1))
    links = np.zeros(columns.shape)
    for view, graph in enumerate(graphs):
        edges = sparse.csr_array(graph).tocoo()
        order = np.lexsort((-edges.data, edges.row))
        ranks = np.arange(edges.nnz) - np.searchsorted(edges.row, edges.row)
        kept, ranks = order[ranks < count], ranks[ranks < count]
        columns[view, edges.row[kept], ranks] = edges.col[kept]
        links[view, edges.row[kept], ranks] = edges.data[kept]
    degrees = links.sum(axis=2, keepdims=True)
    links /= np.maximum(degrees, degrees.mean(axis=1, keepdims=True) + 1e-300)
    # A weakly linked sample keeps the rest to itself, instead of bridging its surroundings.
    links[..., -1] = np.maximum(1 - links.sum(axis=2), 0)
    weights = np.roll(links, 1, axis=2) / 2
    weights[..., 0] += 0.5
    return Neighborhoods(columns, links, weights)


def _blended_nearest(
    features: Sequence[Any], count: int, blend: float, hub_damping: float, progress: Progress
) -> tuple[Integers, Floats]:
    """Indices and squared distances, both (n_views, n_samples, count)."""
    n = features[0].shape[0]
    damping = _damping(features, hub_damping, progress) if hub_damping else np.float32(1)
    measures = [(neighbors.Distances(table), table) for table in features]

    def search(rows: slice) -> neighbors.Nearest:
        strip = [measure.to(table[rows]) for measure, table in measures]
        shared, found = sum(strip) * (blend / len(features)), []
        for own in strip:
            own *= 1 - blend
            own += shared
            own *= damping
            found.append(neighbors.smallest(own, count, rows.start))
        columns, distances = map(np.array, zip(*found, strict=True))
        return columns, distances

    return neighbors.search_strips(search, n, n, progress)


def _damping(features: Sequence[Any], power: float, progress: Progress) -> Floats:
    """Factors that move samples in dense places away, so that they are not everyone's nearest."""
    points = neighbors.side_by_side(features)
    reach = neighbors.nearest(points, _SCALE_NEIGHBORS, progress)[1].mean(axis=1)
    return np.maximum(reach / (float(reach.mean()) or 1.0), 0.01) ** (-power / 2)
