"""Each view's first graph."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.neighbors import Distances, gap_weights, nearest, smallest, strips
from napari_clusterseg.solvers.preparation import joined
from napari_clusterseg.solvers.views import View

_SCALE_NEIGHBORS = 5


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """Three (n_views, n_samples, k) arrays. Each row of `links` and of `weights` sums to 1."""

    columns: Integers
    """Whom each sample is linked to, nearest first."""
    links: Floats
    weights: Floats
    """On `sources`."""

    @property
    def sources(self) -> Integers:
        """Whose links rebuild each sample's: its own, and those of its k - 1 nearest."""
        return np.insert(self.columns[..., :-1], 0, np.arange(self.columns.shape[1]), axis=2)


def from_features(
    views: Sequence[View],
    count: int,
    *,
    blend: float,
    hub_damping: float,
    fade: float,
    progress: Progress,
) -> Neighborhoods:
    """Link each sample to its `count` nearest, under each view's distance blended with all."""
    columns, distances = _blended_nearest(views, count + 1, blend, hub_damping, progress)
    # Neighbours far beyond the first few belong to another cluster, or lie further along a curve.
    reach = distances[..., min(_SCALE_NEIGHBORS, count) - 1, None].astype(np.float64)
    reach = np.maximum(reach, reach.mean(axis=1, keepdims=True) + 1e-30)
    trust = np.exp(-fade * np.maximum(distances[..., :-1] / reach - 1, 0))
    links = gap_weights(distances) * trust
    weights = np.insert(trust[..., :-1], 0, 1, axis=2)
    links /= links.sum(axis=2, keepdims=True)
    weights /= weights.sum(axis=2, keepdims=True)
    return Neighborhoods(columns[..., :-1].copy(), links, weights)


def from_graphs(graphs: Sequence[Any], count: int) -> Neighborhoods:
    """Keep each sample's `count` strongest links. Spare places point to the sample itself."""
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
    views: Sequence[View], count: int, blend: float, hub_damping: float, progress: Progress
) -> tuple[Integers, Floats]:
    """Indices and squared distances, both (n_views, n_samples, count)."""
    n = views[0].n_samples
    damping = _damping(views, hub_damping, progress) if hub_damping else np.float32(1)
    measures = [(Distances(view.features), view.features) for view in views]
    columns = np.empty((len(views), n, count), np.int32)
    distances = np.empty(columns.shape, np.float32)
    for rows in strips(n, n, progress):
        strip = [measure.to(features[rows]) for measure, features in measures]
        shared = sum(strip) * (blend / len(views))
        for view, own in enumerate(strip):
            own *= 1 - blend
            own += shared
            own *= damping
            columns[view, rows], distances[view, rows] = smallest(own, count, rows.start)
    return columns, distances


def _damping(views: Sequence[View], power: float, progress: Progress) -> Floats:
    """Factors that move samples in dense places away, so that they are not everyone's nearest."""
    reach = nearest(joined(views), _SCALE_NEIGHBORS, progress)[1].mean(axis=1)
    usual = float(reach.mean()) or 1.0
    return np.maximum(reach / usual, 0.01) ** (-power / 2)
