"""Landmarks that keep the error of Nyström's approximation low (Liu et al., 2017).

The error is bounded by the distances from the points to their nearest landmarks.
"""

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.compiled import kernel
from napari_clusterseg.solvers.kmeans import kmeans, spread_centers

N_SPATIAL = 3
_CELL_IN_GREY_LEVELS = 40.0  # the paper adds pixels to grey levels, and its cells are this wide
_SETTLED = 0.5  # grey levels


def minimum_error_landmarks(
    points: Floats, gradients: Floats, steps: Floats, *, count: int, max_iter: int
) -> tuple[Floats, int]:
    """About `count` landmarks, from a grid that then moves as superpixels do; and the rounds run.

    Parameters
    ----------
    points : (n_points, 3 + n_channels)
        Z, Y and X on a lattice, then values in grey levels. The landmarks come in the same form.
    gradients : (n_points,)
        How steep the image is at each point.
    steps : (3,)
        The lattice's step along each axis.
    """
    seeds, cells, sides = _grid_seeds(points[:, :N_SPATIAL], gradients, steps, count)
    scale = np.ones(points.shape[1], np.float32)
    scale[:N_SPATIAL] = _CELL_IN_GREY_LEVELS / sides.max()
    scaled = points * scale
    columns = np.ascontiguousarray(scaled.T, np.float32)
    landmarks = np.ascontiguousarray(scaled[seeds], np.float32)
    for done in range(1, max_iter + 1):
        if _move_to_means(columns, cells, landmarks) < _SETTLED:
            return landmarks / scale, done
    return landmarks / scale, max_iter


def value_landmarks(points: Floats, count: int, n_rounds: int, rng: np.random.Generator) -> Floats:
    """Where position does not count there is no grid, and the same rounds are those of k-means."""
    return kmeans(points, spread_centers(points, count, rng), n_rounds)[1]


def _grid_seeds(
    positions: Floats, gradients: Floats, steps: Floats, count: int
) -> tuple[Integers, Integers, Floats]:
    """The flattest point near the middle of each cell, each point's cell, and the cells' sides."""
    lattice = np.rint((positions - positions.min(axis=0)) / steps).astype(np.intp)
    shape = lattice.max(axis=0) + 1
    # Where a mask leaves cells empty, the rest must be smaller.
    remaining = count * max(1.0, shape.prod() / len(positions))
    extents, n_cells = shape * steps, np.ones(N_SPATIAL, np.intp)
    order = np.lexsort((extents, shape > 1))
    for done, axis in enumerate(order):
        side = (extents[order[done:]].prod() / remaining) ** (1 / (N_SPATIAL - done))
        n_cells[axis] = np.clip(round(extents[axis] / side), 1, shape[axis])
        remaining /= n_cells[axis]
    widths = shape / n_cells
    cell, within = np.divmod(lattice + 0.5, widths)
    cells = np.ravel_multi_index(tuple(cell.astype(np.intp).T), n_cells)
    cells = (np.cumsum(np.bincount(cells) > 0) - 1)[cells]
    off_centre = np.maximum(np.abs(within - widths / 2).max(axis=1), 1.5)
    ranked = np.lexsort((gradients, off_centre, cells))
    seeds = ranked[np.searchsorted(cells[ranked], np.arange(cells.max() + 1))]
    return seeds, cells.astype(np.int32), widths * steps * (shape > 1) + steps.min() * (shape == 1)


@kernel
def _move_to_means(columns: Floats, owners: Integers, landmarks: Floats) -> float:
    """One round: points join the nearest landmark within a cell's side. Gives the mean move."""
    n_features, n_points = columns.shape
    best = np.full(n_points, np.inf, np.float32)
    unlike = np.empty(n_points, np.float32)
    reach = np.float32(_CELL_IN_GREY_LEVELS)
    for index, landmark in enumerate(landmarks):
        unlike[:] = 0
        for feature in range(N_SPATIAL, n_features):
            column, value = columns[feature], landmark[feature]
            for point in range(n_points):
                unlike[point] += (column[point] - value) ** 2
        z, y, x = landmark[0], landmark[1], landmark[2]
        for point in range(n_points):
            dz, dy, dx = columns[0, point] - z, columns[1, point] - y, columns[2, point] - x
            distance = np.sqrt(dz * dz + dy * dy + dx * dx) + np.sqrt(unlike[point])
            wins = (distance < best[point]) & (max(abs(dz), abs(dy), abs(dx)) <= reach)
            best[point] = distance if wins else best[point]
            owners[point] = index if wins else owners[point]
    sums = np.zeros(landmarks.shape)
    counts = np.zeros(len(landmarks))
    for point in range(n_points):
        counts[owners[point]] += 1
        for feature in range(n_features):
            sums[owners[point], feature] += columns[feature, point]
    moved = 0.0
    for index in range(len(landmarks)):
        in_space = in_value = 0.0
        for feature in range(n_features if counts[index] else 0):
            mean = sums[index, feature] / counts[index]
            if feature < N_SPATIAL:
                in_space += (mean - landmarks[index, feature]) ** 2
            else:
                in_value += (mean - landmarks[index, feature]) ** 2
            landmarks[index, feature] = mean
        moved += np.sqrt(in_space) + np.sqrt(in_value)
    return moved / len(landmarks)
