"""Euclidean projection on the probability simplex."""

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.compiled import kernel


@kernel
def project(values: Floats) -> None:
    """Replace a float64 vector by the nearest one that is non-negative and sums to 1."""
    # The shift only rises, and is found when no further entry falls below it (Michelot, 1986).
    shift = -np.inf
    n_kept = len(values) + 1
    while True:
        total, count = 0.0, 0
        for value in values:
            if value > shift:
                total += value
                count += 1
        if count == 0 or count >= n_kept:
            break
        shift, n_kept = (total - 1) / count, count
    for at in range(len(values)):
        values[at] = max(values[at] - shift, 0.0)


@kernel
def _project_each(rows: Floats) -> None:
    for row in range(len(rows)):
        project(rows[row])


def project_rows(values: Floats) -> Floats:
    """Project each row of a matrix."""
    rows = np.array(values, dtype=np.float64, order="C")
    _project_each(rows)
    return rows
