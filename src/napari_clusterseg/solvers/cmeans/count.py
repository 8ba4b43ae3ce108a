"""How many classes the values of an image's flat parts form."""

import numpy as np

from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.cmeans.iteration import Stopping
from napari_clusterseg.solvers.cmeans.pointwise import Samples, fuzzy_c_means
from napari_clusterseg.solvers.cmeans.steps import squared_distances

SILHOUETTE = "Silhouette (higher is better)"
_MOST = 8


def silhouettes(samples: Samples, seed: int, progress: Progress) -> dict[int, float]:
    """For each count, the mean of 1 - (distance to the nearest centre) / (that to the next)."""
    scores = {}
    for count in range(2, _MOST + 1):
        centers = fuzzy_c_means(samples, count, 2, seed, Stopping(1e-3, 30, progress)).centers
        if len(centers) < count:
            break
        nearest, second = np.sort(squared_distances(samples.values, centers)[0], axis=0)[:2]
        ratios = np.sqrt(nearest / np.maximum(second, 1e-20))
        scores[count] = 1 - float(np.average(ratios, weights=samples.weights))
    return scores
