"""Scores of where the borders between labels lie."""

import math
from collections.abc import Sequence

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.metrics.regions import share


def boundary_of(labels: np.ndarray, scored: Booleans | None = None) -> Booleans:
    """Pixels whose label differs from the next pixel's along some axis, where both are scored."""
    boundary = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        before = (slice(None),) * axis
        here, following = (*before, slice(None, -1)), (*before, slice(1, None))
        differs = labels[here] != labels[following]
        boundary[here] |= differs if scored is None else differs & scored[here] & scored[following]
    return boundary


def _distances(source: Booleans, target: Booleans, steps: Sequence[float]) -> Floats:
    """From each pixel of `source` to the nearest of `target`."""
    from scipy.ndimage import distance_transform_edt

    if not (source.any() and target.any()):
        return np.full(np.count_nonzero(source), np.inf)
    nearest = distance_transform_edt(
        ~target, sampling=steps, return_distances=False, return_indices=True
    )
    at = np.nonzero(source)
    offsets = (np.stack([each[at] for each in nearest]) - at).T
    return np.linalg.norm(offsets * steps, axis=1)


def boundary_scores(
    frames: Sequence[tuple[Booleans, Booleans]], *, tolerance: float, steps: Sequence[float]
) -> dict[str, float]:
    """Pool pairs of found and true boundaries. `steps` is the pixel's length along each axis."""
    to_true = np.concatenate([_distances(found, true, steps) for found, true in frames])
    to_found = np.concatenate([_distances(true, found, steps) for found, true in frames])
    neither = float(len(to_true) + len(to_found) == 0)
    precision, recall = (
        share((distances <= tolerance).sum(), len(distances), of_nothing=neither)
        for distances in (to_true, to_found)
    )
    n_shared = int((to_true == 0).sum())
    # A frame in which only one side has a boundary has no distances to give.
    to_true_known, to_found_known = to_true[np.isfinite(to_true)], to_found[np.isfinite(to_found)]
    if len(to_true_known):
        displacement = (to_true_known.mean() + to_found_known.mean()) / 2
    else:
        displacement = 0.0 if neither else math.nan
    return {
        "boundary_recall": recall,
        "boundary_precision": precision,
        "boundary_f1": share(2 * precision * recall, precision + recall, of_nothing=0.0),
        "boundary_iou": share(n_shared, len(to_true) + len(to_found) - n_shared, of_nothing=1.0),
        "bde": displacement,
    }
