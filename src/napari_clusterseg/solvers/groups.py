"""Sums and means over groups of rows, dense or sparse. Groups are numbered from 0."""

from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Floats, Integers


def membership(groups: Integers) -> Any:
    """The sparse (n_groups, n_rows) matrix that sums the rows of each group."""
    places = groups.astype(np.int32), np.arange(len(groups), dtype=np.int32)
    return sparse.csr_array((np.ones(len(groups), np.float32), places))


def group_means(rows: Any, groups: Integers) -> Any:
    """The mean row of each group; zeros for an empty one."""
    members = membership(groups)
    members.data /= np.bincount(groups)[groups[members.indices]]
    return members @ rows


def darkest_first(labels: Integers, values: Floats, weights: Floats) -> Integers:
    """Renumber the labels that occur from 0, by their weighted mean of (n, C) values."""
    labels = np.unique(labels, return_inverse=True)[1]
    means = np.bincount(labels, values.mean(axis=1) * weights) / np.bincount(labels, weights)
    return np.argsort(np.argsort(means, kind="stable"))[labels]
