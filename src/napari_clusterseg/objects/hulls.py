"""The size of each object's convex hull, for its solidity.

As in scikit-image, the hull goes through the middles of the pixels' sides. It is worked out in half
pixels, where all is whole numbers, so that a pixel whose middle lies on it surely counts.
"""

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.objects.runs import Runs

_SIDES = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [-1, 0, 0], [0, -1, 0], [0, 0, -1]])
_FIRST_FACES = np.array([[0, 1, 2], [3, 2, 1], [0, 2, 3], [0, 3, 1]])  # between the first 4 sides
_STRIDE = 2654435761  # A prime, so its multiples visit every point, in a scattered order.


def convex_sizes(runs: Runs, n_dims: int) -> Integers:
    """In pixels."""
    if n_dims == 2:
        return _convex_areas(runs.rows, runs.starts)
    return _convex_volumes(runs.moved(-runs.low).rows, runs.starts, runs.high - runs.low)


@kernel
def _left_hull(xs: Floats) -> Integers:
    """Where the convex hull of the points (i, xs[i]) has its corners, on the side of low xs."""
    corners, n = np.empty(len(xs), np.int64), 0
    for c in range(len(xs)):
        if xs[c] == np.inf:
            continue
        while n >= 2:
            a, b = corners[n - 2], corners[n - 1]
            if (xs[b] - xs[a]) * (c - a) < (xs[c] - xs[a]) * (b - a):
                break
            n -= 1
        corners[n] = c
        n += 1
    return corners[:n]


@kernel
def _outermost(rows: Integers, is_right: bool) -> Floats:
    """The least x in each line of one slice, or infinity. For the right side, x is negated."""
    xs = np.full(rows[-1, 1] - rows[0, 1] + 1, np.inf)
    for run in range(len(rows)):
        line = rows[run, 1] - rows[0, 1]
        xs[line] = min(xs[line], 1 - rows[run, 3] if is_right else rows[run, 2])
    return xs


@kernel
def _convex_areas(rows: Integers, starts: Integers) -> Integers:
    areas = np.zeros(len(starts) - 1, np.int64)
    for i in range(len(areas)):
        own = rows[starts[i] : starts[i + 1]]
        areas[i] = own[-1, 1] - own[0, 1] + 1
        for is_right in (False, True):
            xs = _outermost(own, is_right)
            halves = np.full(2 * len(xs) + 1, np.inf)
            for line, x in enumerate(xs):
                halves[2 * line] = min(halves[2 * line], 2 * x)
                halves[2 * line + 1], halves[2 * line + 2] = 2 * x - 1, 2 * x
            corners = _left_hull(halves)
            for k in range(len(corners) - 1):
                a, b = corners[k], corners[k + 1]
                for c in range(a | 1, b, 2):
                    crossing = int(halves[a] * (b - c) + halves[b] * (c - a))
                    areas[i] += -crossing // (2 * (b - a))
    return areas


@kernel
def _convex_volumes(rows: Integers, starts: Integers, shapes: Integers) -> Integers:
    """Each line along X enters the hull through one face, and leaves it through another."""
    volumes = np.zeros(len(shapes), np.int64)
    for i in range(len(shapes)):
        points = _candidates(rows[starts[i] : starts[i + 1]])
        faces = _hull_faces(points)
        ends = np.empty((2, shapes[i, 1]), np.int64)  # the first x, negated, and the last
        for z in range(shapes[i, 0]):
            top, bottom = shapes[i, 1], -1
            for k in range(len(faces)):
                slope = 2 * faces[k, 2]
                if slope == 0:
                    continue
                low, high = _lines_through(faces, k, points, z)
                for y in range(low, high + 1):
                    room = faces[k, 3] - 2 * (faces[k, 0] * z + faces[k, 1] * y)
                    ends[int(slope > 0), y] = room // abs(slope)
                top, bottom = min(top, low), max(bottom, high)
            for y in range(top, bottom + 1):
                volumes[i] += ends[0, y] + ends[1, y] + 1
    return volumes


@kernel
def _lines_through(faces: Integers, at: int, points: Integers, z: int) -> tuple[int, int]:
    """The first and the last y of the lines of one slice that meet a face."""
    low, high = 2**31, -1
    for edge in range(3):
        a, b = faces[at, 4 + edge], faces[at, 4 + (edge + 1) % 3]
        before, after = 2 * z - points[a, 0], points[b, 0] - 2 * z
        if before * after >= 0 and before + after:
            crossing = points[a, 1] * after + points[b, 1] * before
            low = min(low, -(-crossing // (2 * (before + after))))
            high = max(high, crossing // (2 * (before + after)))
    return low, high


@kernel
def _candidates(rows: Integers) -> Integers:
    """(n, 3): the sides of the pixels at each slice's corners. No others can be on the hull."""
    points, n, start = np.empty((12 * len(rows), 3), np.int64), 0, 0
    for stop in range(1, len(rows) + 1):
        if stop < len(rows) and rows[stop, 0] == rows[start, 0]:
            continue
        for is_right in (False, True):
            xs = _outermost(rows[start:stop], is_right)
            for line in _left_hull(xs):
                x = int(-xs[line] if is_right else xs[line])
                for side in _SIDES:
                    points[n, 0] = 2 * rows[start, 0] + side[0]
                    points[n, 1] = 2 * (rows[start, 1] + line) + side[1]
                    points[n, 2] = 2 * x + side[2]
                    n += 1
        start = stop
    return points[:n]


@kernel
def _set_face(faces: Integers, at: int, points: Integers, a: int, b: int, c: int) -> None:
    """Its outward normal, its offset, and its three corners."""
    faces[at, 3], faces[at, 4], faces[at, 5], faces[at, 6] = 0, a, b, c
    for axis in range(3):
        j, k = (axis + 1) % 3, (axis + 2) % 3
        faces[at, axis] = (points[b, j] - points[a, j]) * (points[c, k] - points[a, k])
        faces[at, axis] -= (points[b, k] - points[a, k]) * (points[c, j] - points[a, j])
        faces[at, 3] += faces[at, axis] * points[a, axis]


@kernel
def _hull_faces(points: Integers) -> Integers:
    """Add point after point: the faces that it sees give way to a fan from it to their rim."""
    faces, n = np.empty((2 * len(points), 7), np.int64), 4
    seen = np.empty((len(faces), 3), np.int64)
    for at in range(4):
        _set_face(faces, at, points, _FIRST_FACES[at, 0], _FIRST_FACES[at, 1], _FIRST_FACES[at, 2])
    for step in range(len(points)):
        new, n_seen = step * _STRIDE % len(points), 0
        z, y, x = points[new, 0], points[new, 1], points[new, 2]
        for at in range(n - 1, -1, -1):
            if faces[at, 0] * z + faces[at, 1] * y + faces[at, 2] * x > faces[at, 3]:
                for k in range(3):
                    seen[n_seen, k] = faces[at, 4 + k]
                n, n_seen = n - 1, n_seen + 1
                for k in range(7):
                    faces[at, k] = faces[n, k]
        for edge in range(3 * n_seen):
            a, b = seen[edge // 3, edge % 3], seen[edge // 3, (edge + 1) % 3]
            for other in range(3 * n_seen):
                if seen[other // 3, other % 3] == b and seen[other // 3, (other + 1) % 3] == a:
                    break
            else:
                _set_face(faces, n, points, a, b, new)
                n += 1
    return faces[:n]
