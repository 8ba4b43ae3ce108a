"""Spread labelled samples over a graph, so that each acts where it lies."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.hints.discriminant import softmax


def spread(
    scores: Floats, links: Integers, strengths: Floats, seeds: Integers, holds: Floats | float = 1.0
) -> Floats:
    """Each sample's (k, n) shares of the classes: a random walk with priors (Grady, 2005).

    A seed adds only to its own class, and less with each weak link on the way.

    Parameters
    ----------
    scores : (k, n)
        Log odds from the samples' own features.
    links, strengths : (2, m) and (m,)
        Pairs of samples, and how firmly each pair keeps to one class.
    seeds : (n,)
        The class of each labelled sample, which it keeps, and -1 for the others.
    holds : float or (n,)
        How firmly a sample keeps to its `scores`, in the units of `strengths`. Above 0.
    """
    is_free = seeds < 0
    wanted = np.where(is_free, softmax(scores), np.arange(len(scores))[:, None] == seeds)
    return smoother(len(seeds), links, strengths, holds, is_free)(wanted.T).T.clip(0, 1)


def smoother(
    count: int,
    links: Integers,
    strengths: Floats,
    holds: Floats | float,
    is_free: Booleans | bool = True,
) -> Callable[[Floats], Floats]:
    """For (count, D) values: a free one becomes the weighted mean of itself and its neighbours."""
    is_free = np.broadcast_to(is_free, count)
    first, second = np.hstack([links, links[::-1]])
    pulls = np.tile(strengths, 2) * is_free[first]
    own = np.where(is_free, holds, 1.0)
    system = sparse.diags_array(own + np.bincount(first, pulls, count))
    system -= sparse.coo_array((pulls, (first, second)), (count, count))
    factors = splu(system.tocsc())
    return lambda values: factors.solve(own[:, None] * values)
