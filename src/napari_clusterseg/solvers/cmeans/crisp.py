"""The baselines that give each sample wholly to one cluster."""

import numpy as np
from threadpoolctl import threadpool_limits

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.solvers.cmeans.iteration import Solution
from napari_clusterseg.solvers.cmeans.pointwise import Samples, histogram_bins

_OTSU_BINS = 257


def k_means(samples: Samples, count: int, seed: int) -> Solution:
    from sklearn.cluster import KMeans

    count = min(count, np.unique(samples.values, axis=1).shape[1])
    fitted = KMeans(count, n_init=4, tol=1e-6, random_state=seed)
    with threadpool_limits(1, "openmp"):  # The samples are few, and its threads would only spin.
        fitted.fit(samples.values.T.astype(np.float64), sample_weight=samples.weights)
    return Solution(fitted.cluster_centers_, (fitted.inertia_,))


def otsu(values: Floats, mix: Floats, count: int) -> Solution:
    """The means of Otsu's classes of ``mix @ values``. His thresholds lie halfway between them."""
    bins = histogram_bins(mix @ values, max(_OTSU_BINS, 2 * count))
    counts = np.bincount(bins)
    sums = np.array([np.bincount(bins, channel) for channel in values])[:, counts > 0]
    counts = counts[counts > 0]
    starts = _best_cuts(counts, mix @ sums, min(count, len(counts)))
    return Solution((np.add.reduceat(sums, starts, axis=1) / np.add.reduceat(counts, starts)).T)


def _best_cuts(counts: Integers, sums: Floats, n_classes: int) -> list[int]:
    """The first bin of each class, for the most variance between classes.

    Dynamic programming finds what scikit-image's search of all thresholds does, which takes
    minutes from six classes on.
    """
    running = np.pad(np.cumsum([counts, sums], axis=1), [(0, 0), (1, 0)])
    mass, moment = running[:, None] - running[:, :, None]
    # gain[i, j]: what a class of bins i..j-1 adds.
    gain = np.divide(moment**2, mass, out=np.full(mass.shape, -np.inf), where=mass > 0)
    best, choices = gain[0], []
    for _ in range(n_classes - 1):
        totals = best[:, None] + gain
        choices.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    ends = [len(counts)]
    for choice in reversed(choices):
        ends.append(int(choice[ends[-1]]))
    return [0, *ends[:0:-1]]
