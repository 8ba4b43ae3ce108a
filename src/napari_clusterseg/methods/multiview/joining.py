"""Classes of anchors: the solver cuts them too finely, and its clusters are joined."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from napari_clusterseg.arrays import Integers
from napari_clusterseg.limits import MAX_CLUSTERS
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.cmeans.count import SILHOUETTE, silhouettes
from napari_clusterseg.solvers.cmeans.pointwise import Samples
from napari_clusterseg.solvers.groups import group_means
from napari_clusterseg.solvers.kmeans import kmeans, ward_joined
from napari_clusterseg.solvers.preparation import joined
from napari_clusterseg.solvers.views import Partition, View

_SPARE_CLUSTERS = 14
_LEADING = 0.25  # of the widest view's variance; as a rule, that leaves colour and extra views
_ROUNDS = 10
_TIE = 0.003  # the few superpixels that straddle an edge gain this much as classes of their own
_COUNTED = 2048  # superpixels


def joined_classes(
    method: MultiViewMethod, anchors: Sequence[View], groups: Integers, progress: Progress
) -> Partition:
    """Each anchor's class. `groups` holds each superpixel's anchor, and so weighs the anchors."""
    spreads = np.array([view.features[groups].var(axis=0).sum() for view in anchors])
    leading = list(itertools.compress(anchors, spreads >= _LEADING * spreads.max()))
    points, main = joined(anchors)[groups], joined(leading)[groups]
    if method.n_clusters == "auto":
        scores = silhouettes(Samples.of(main.T).condensed(_COUNTED), method.seed, progress)
        enough = max(scores.values(), default=0) - _TIE
        count = min((k for k, score in scores.items() if score >= enough), default=1)
        criterion = SILHOUETTE
    else:
        count, scores, criterion = method.n_clusters, {}, ""
    solver = method.changed(n_clusters=min(count + _SPARE_CLUSTERS, MAX_CLUSTERS))
    overcut = solver.solve(anchors, progress)
    first = ward_joined(main, overcut.labels[groups], count)
    settled, centers, _ = kmeans(points, group_means(points, first), _ROUNDS)
    classes = np.empty(anchors[0].n_samples, int)
    classes[groups] = settled if len(np.unique(settled)) == len(centers) else first
    return replace(overcut, labels=classes, count_scores=scores, count_criterion=criterion)
