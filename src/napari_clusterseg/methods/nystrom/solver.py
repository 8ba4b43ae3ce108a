"""Spectral clustering of very many points through minimum-error landmarks (Liu et al., 2017).

The affinity K = exp(-|f - g|^2 / 2) of all points is taken as E W^+ E', where W holds the
landmarks' affinities with each other and E those of the points with the landmarks. The error is
bounded by the distances from the points to their nearest landmarks, which steps 1 to 4 shrink.

1. Put a landmark in the middle of each cell of a grid of side S = sqrt(N / m).
2. Move it to the point of least gradient in its 3 x 3 neighbourhood.
3. Give each point to the landmark within S of least |d position| + |d value|.
4. Move each landmark to the mean of its points. Repeat from step 3 until they settle.
5. Find the leading eigenvectors of D^-1/2 E W^+ E' D^-1/2.
6. Cluster their rows, at unit length, by k-means.
7. Label any other point through its own row of E.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.eigenpairs import pivoted_rotation
from napari_clusterseg.numerics.kmeans import kmeans, lloyd, spread_centers

N_SPATIAL = 3
_CELL_IN_GREY_LEVELS = 40.0  # the paper adds pixels to grey levels, and its cells are this wide
_TIE = 1e-6  # a cell of even width has two middles, and takes the later
_SETTLED = 0.5  # grey levels
_RANK_CUTOFF = 1e-6
_LEAST_EIGENVALUE = 1e-5  # of the largest; float32 leaves rounding errors of 1e-6
_KMEANS_ROUNDS = 20
_LEAST_LOG_AFFINITY = -30.0  # below it, float32 products turn subnormal and slow


def minimum_error_landmarks(
    points: Floats, gradients: Floats, steps: Floats, *, count: int, max_iter: int
) -> tuple[Floats, int, bool]:
    """Steps 1 to 4: landmarks from a grid that then moves as superpixels do.

    Parameters
    ----------
    points : (n_points, 3 + n_channels)
        Z, Y and X on a lattice, then values in grey levels. The landmarks come in the same form.
    gradients : (n_points,)
        How steep the image is at each point.
    steps : (3,)
        The lattice's step along each axis.

    Returns
    -------
    landmarks : (about count, 3 + n_channels)
    n_rounds : int
    settled : bool
        False if they were still moving after `max_iter` rounds.

    Examples
    --------
    >>> row = np.column_stack([np.zeros((8, 2)), np.arange(8), [0] * 3 + [200] * 5])
    >>> minimum_error_landmarks(row, np.ones(8), np.ones(3), count=2, max_iter=9)[0][:, 2:].round()
    array([[  1.,   0.],
           [  5., 200.]], dtype=float32)
    """
    seeds, cells, sides = _grid_seeds(points[:, :N_SPATIAL], gradients, steps, count)
    scale = np.ones(points.shape[1], np.float32)
    scale[:N_SPATIAL] = _CELL_IN_GREY_LEVELS / sides.max()
    scaled = points * scale
    columns = np.ascontiguousarray(scaled.T, np.float32)
    landmarks = np.ascontiguousarray(scaled[seeds], np.float32)
    for done in range(1, max_iter + 1):
        if _move_to_means(columns, cells, landmarks) < _SETTLED:
            return landmarks / scale, done, True
    return landmarks / scale, max_iter, False


def value_landmarks(
    points: Floats, count: int, max_iter: int, rng: np.random.Generator
) -> tuple[Floats, int, bool]:
    """Where position does not count there is no grid, and the same rounds are those of k-means."""
    landmarks = spread_centers(points, count, rng)
    for done in range(1, max_iter + 1):
        previous, landmarks = landmarks, lloyd(points, landmarks, 1)[1]
        if np.array_equal(landmarks, previous):
            return landmarks, done, True
    return landmarks, max_iter, False


def _grid_seeds(
    positions: Floats, gradients: Floats, steps: Floats, count: int
) -> tuple[Integers, Integers, Floats]:
    """Steps 1 and 2: each landmark's first point, each point's cell, and the cells' sides."""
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
    off_centre = np.maximum(np.abs(within - widths / 2 - _TIE).max(axis=1), 1.5)
    ranked = np.lexsort((gradients, off_centre, cells))
    seeds = ranked[np.searchsorted(cells[ranked], np.arange(cells.max() + 1))]
    return seeds, cells.astype(np.int32), widths * steps * (shape > 1) + steps.min() * (shape == 1)


@kernel
def _move_to_means(columns: Floats, owners: Integers, landmarks: Floats) -> float:
    """Steps 3 and 4, once. Gives the landmarks' mean move."""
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


def affinities(points: Floats, others: Floats) -> Floats:
    """A block of K, for points in units of the kernel's widths."""
    logs = points @ others.T
    logs -= 0.5 * np.einsum("ij,ij->i", others, others)
    logs -= 0.5 * np.einsum("ij,ij->i", points, points)[:, None]
    return np.exp(np.clip(logs, _LEAST_LOG_AFFINITY, 0, out=logs), out=logs)


def _whitening(landmarks: Floats) -> Floats:
    """T such that T T' = W^+. Wide kernels make W singular, so it is never inverted."""
    landmarks = landmarks.astype(np.float64)
    values, vectors = np.linalg.eigh(affinities(landmarks, landmarks))
    kept = values > _RANK_CUTOFF * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept])


@dataclass(frozen=True, eq=False)
class Spectrum:
    """Step 5: leading eigenpairs of the normalised affinity D^-1/2 E W^+ E' D^-1/2."""

    values: Floats
    """Descending, from about 1."""
    vectors: Floats
    """(n_points, n_values) with orthonormal columns."""
    extension: Floats
    """(n_landmarks, n_values): turns any point's affinities into the direction of its row."""

    @classmethod
    def of(
        cls, points: Floats, weights: Floats, landmarks: Floats, *, floor: float, damping: float
    ) -> Self:
        """`weights` says how many pixels each of the (n_points, n_features) stands for.

        Approximate degrees can even be negative. They are raised to at least `floor` times their
        median, and then by `damping` times it, which ranks a small cluster below a large one.
        """
        whitening = _whitening(landmarks)  # T
        factor = affinities(points, landmarks) @ whitening.astype(points.dtype)  # G = E T
        weights = weights.astype(points.dtype)
        degrees = factor @ (weights @ factor)  # d = G G' 1
        median = np.median(np.abs(degrees))
        degrees = np.maximum(degrees, floor * median) + damping * median
        factor *= np.sqrt(weights / degrees)[:, None]  # G = D^-1/2 G
        values, rotation = np.linalg.eigh((factor.T @ factor).astype(np.float64))  # G'G = R L R'
        kept = np.flatnonzero(values > _LEAST_EIGENVALUE * values[-1])[::-1]
        rotation = rotation[:, kept] / np.sqrt(values[kept])  # V = G R L^-1/2
        return cls(values[kept], factor @ rotation.astype(points.dtype), whitening @ rotation)

    def clusters(self, count: int) -> tuple[Integers, Floats, Floats]:
        """Step 6: labels from 0, and the extension and centres that `center_distances` takes.

        There are fewer than `count` clusters if the affinity's rank is lower.
        """
        vectors = self.vectors[:, :count]
        rotated = pivoted_rotation(vectors)
        rows = _unit(rotated.T).T
        labels, centers, _ = kmeans(rows, np.eye(rows.shape[1]), _KMEANS_ROUNDS)
        used, labels = np.unique(labels, return_inverse=True)
        return labels, self.extension[:, :count] @ (vectors.T @ rotated), centers[used]


def _unit(columns: Floats) -> Floats:
    tiny = np.finfo(columns.dtype).tiny
    columns = columns / np.maximum(np.abs(columns).max(axis=0), tiny)  # or squares may underflow
    return columns / np.maximum(np.sqrt(np.square(columns).sum(axis=0)), 1)


def center_distances(
    points: Floats, landmarks: Floats, extension: Floats, centers: Floats
) -> Floats:
    """Step 7: squared distances (n_centers, n_points) to centres, of (n_features, n_points)."""
    # A point's own |f|^2 and its degree only scale its row, so neither is needed.
    logs = np.dot(landmarks, points)  # `@` is slow for a single feature.
    _to_relative_logs(logs, 0.5 * np.square(landmarks).sum(axis=1), np.empty_like(logs[0]))
    directions = _unit(extension.T @ np.exp(logs, out=logs))
    return 1 + np.square(centers).sum(axis=1, keepdims=True) - 2 * centers @ directions


@kernel
def _to_relative_logs(products: Floats, half_norms: Floats, nearest: Floats) -> None:
    """Log affinities less each point's greatest, or a far point's would all underflow."""
    nearest[:] = -np.inf
    for row, half_norm in enumerate(half_norms):
        for point in range(len(nearest)):
            nearest[point] = np.maximum(nearest[point], products[row, point] - half_norm)
    for row, half_norm in enumerate(half_norms):
        for point in range(len(nearest)):
            relative = products[row, point] - half_norm - nearest[point]
            products[row, point] = max(relative, np.float32(_LEAST_LOG_AFFINITY))


def kernel_error(points: Floats, landmarks: Floats) -> float:
    """|K - E W^+ E'| / |K| in the Frobenius norm, over a few hundred points."""
    factor = affinities(points, landmarks) @ _whitening(landmarks).astype(points.dtype)
    exact = affinities(points, points)
    return float(np.linalg.norm(exact - factor @ factor.T) / np.linalg.norm(exact))
