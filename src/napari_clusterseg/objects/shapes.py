"""The size, outline and shape of objects, from their runs. A plane has 2 `steps`, a volume 3."""

import math
from functools import cache

import numpy as np
import scipy

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import flat_offsets, offsets_within
from napari_clusterseg.objects.runs import Runs

_INSIDE, _BORDER = 1, 2
_FACES = np.vstack([np.eye(3), -np.eye(3)]) / 2
_ON_THE_HULL = 1e-9  # pixels


def run_moments(runs: Runs, n_dims: int) -> Floats:
    """Like `moments`, with positions within each object's box, which keeps them precise."""
    return _sums(runs.moved(-runs.low), n_dims)


def _sums(runs: Runs, n_dims: int) -> Floats:
    z, y, x, _ = runs.rows.T
    lengths = runs.lengths.astype(float)
    factors = (1, *(z, y, x + (lengths - 1) / 2)[-n_dims:])
    sums = np.empty((len(runs), len(factors), len(factors)))
    for i, j in zip(*np.triu_indices(len(factors)), strict=True):
        sums[:, i, j] = sums[:, j, i] = runs.each(np.add, lengths * factors[i] * factors[j])
    sums[:, -1, -1] += runs.each(np.add, (lengths**3 - lengths) / 12)
    return sums


def covariance(sums: Floats) -> Floats:
    """(..., d, d), counting each pixel as a filled unit box."""
    means = sums / np.maximum(sums[..., :1, :1], 1)
    within_pixel = np.eye(sums.shape[-1] - 1) / 12
    return means[..., 1:, 1:] - means[..., 1:, :1] * means[..., :1, 1:] + within_pixel


def axis_lengths(sums: Floats, steps: Floats) -> Floats:
    """(..., d): the axes of the ellipse with these moments, the shortest first."""
    variances = np.linalg.eigvalsh(covariance(sums) * np.outer(steps, steps))
    return 2 * np.sqrt((len(steps) + 2) * variances)


def ellipse_excess(sums: Floats) -> Floats:
    """By how many pixels the ellipse with the same moments is larger than the shape.

    No shape is more compact than an ellipse, so this is 0 for one, however long or slanted.
    """
    n_dims = sums.shape[-1] - 1
    volume = unit_ball(n_dims) * np.sqrt(np.linalg.det((n_dims + 2) * covariance(sums)))
    return volume - sums[..., 0, 0]


def proportions(sums: Floats, steps: Floats) -> dict[str, Floats]:
    """The columns that compare an object with the ellipse that has its moments."""
    lengths, n_pixels = axis_lengths(sums, steps), sums[:, 0, 0]
    return {
        "length": lengths[:, -1],
        "width": lengths[:, 0],
        "elongation": lengths[:, -1] / lengths[:, 0],
        "ellipse_fit": n_pixels / (n_pixels + ellipse_excess(sums)),
    }


def unit_ball(n_dims: int) -> float:
    """The area or volume within a radius of 1."""
    return math.pi ** (n_dims / 2) / math.gamma(n_dims / 2 + 1)


def perimeters(runs: Runs, steps: Floats) -> Floats:
    """Of a line through the border pixels' middles (Benkrid et al., 2000), as in scikit-image."""
    runs, (_, height, width) = runs.cropped()
    canvas = np.zeros((height + 2, width + 2), np.uint8)
    return _perimeters(runs.moved((0, 1, 1)).rows, runs.starts, canvas, *steps)


@kernel
def _perimeters(rows: Integers, starts: Integers, canvas: Integers, dy: float, dx: float) -> Floats:
    found, slant = np.zeros(len(starts) - 1), math.hypot(dy, dx)
    for i in range(len(found)):
        own = range(starts[i], starts[i + 1])
        for run in own:
            for x in range(rows[run, 2], rows[run, 3]):
                canvas[rows[run, 1], x] = _INSIDE
        for run in own:
            y, first, last = rows[run, 1], rows[run, 2], rows[run, 3] - 1
            for x in range(first, last + 1):
                if not (first < x < last and canvas[y - 1, x] and canvas[y + 1, x]):
                    canvas[y, x] = _BORDER
        for run in own:
            y = rows[run, 1]
            for x in range(rows[run, 2], rows[run, 3]):
                if canvas[y, x] != _BORDER:
                    continue
                above = beside = corners = 0
                for side in (-1, 1):
                    above += canvas[y + side, x] == _BORDER
                    beside += canvas[y, x + side] == _BORDER
                    corners += canvas[y - 1, x + side] == _BORDER
                    corners += canvas[y + 1, x + side] == _BORDER
                sides, straight = above + beside, above * dy + beside * dx
                if 2 <= sides <= 3 and corners <= 2:
                    found[i] += straight / sides
                elif sides == 1 and 1 <= corners <= 2:
                    found[i] += (straight + slant) / 2
                elif sides <= 1 and corners == sides + 2:
                    found[i] += slant
        for run in own:
            for x in range(rows[run, 2], rows[run, 3]):
                canvas[rows[run, 1], x] = 0
    return found


def surfaces(runs: Runs, steps: Floats) -> Floats:
    """By Crofton's formula: from how often lines in 13 directions leave each object."""
    runs, shape = runs.cropped()
    canvas = np.zeros(np.add(shape, 2), np.bool_)
    directions, weights = _crofton_weights(tuple(steps))
    places, ends = runs.moved((1, 1, 1)).places(canvas.shape), np.cumsum(runs.sizes)
    return _exits(places, ends, canvas.ravel(), flat_offsets(directions, canvas.shape)) @ weights


@cache
def _crofton_weights(steps: tuple[float, ...]) -> tuple[Integers, Floats]:
    """Each direction stands for those nearest to it on the sphere, and each line for an area."""
    directions = np.delete(offsets_within((1, 1, 1)), 13, axis=0)
    lengths = np.linalg.norm(directions * steps, axis=1)
    cells = scipy.spatial.SphericalVoronoi(directions * steps / lengths[:, None], threshold=1e-9)
    shares = cells.calculate_areas() / (2 * np.pi)
    return directions[:13], (4 * shares * math.prod(steps) / lengths)[:13]


@kernel
def _exits(places: Integers, ends: Integers, canvas: np.ndarray, offsets: Integers) -> Floats:
    counts = np.zeros((len(ends), len(offsets)))
    for i in range(len(ends)):
        own = places[ends[i - 1] if i else 0 : ends[i]]
        for place in own:
            canvas[place] = True
        for k, offset in enumerate(offsets):
            count = 0
            for place in own:
                count += not canvas[place + offset]
            counts[i, k] = count
        for place in own:
            canvas[place] = False
    return counts


def convex_sizes(runs: Runs, n_dims: int) -> Integers:
    """The pixels inside the convex hull of the middles of each object's pixels' sides."""
    if n_dims == 2:
        return _convex_areas(runs.rows, runs.starts)
    sizes = np.empty(len(runs), np.int64)
    for i, (low, high) in enumerate(zip(runs.low, runs.high, strict=True)):
        corners = _slice_corners(runs.rows[runs.starts[i] : runs.starts[i + 1]]) - low
        hull = scipy.spatial.ConvexHull((corners[:, None] + _FACES).reshape(-1, 3))
        sizes[i] = _count_inside(hull.equations, high - low)
    return sizes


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
    """In half pixels, where all is whole numbers, so that a pixel on the hull surely counts."""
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
def _slice_corners(rows: Integers) -> Floats:
    """(n, 3): the pixels at the corners of each slice's hull. No others can be on the whole's."""
    points, n, start = np.empty((2 * len(rows), 3)), 0, 0
    for stop in range(1, len(rows) + 1):
        if stop < len(rows) and rows[stop, 0] == rows[start, 0]:
            continue
        for is_right in (False, True):
            xs = _outermost(rows[start:stop], is_right)
            for line in _left_hull(xs):
                points[n, 0], points[n, 1] = rows[start, 0], rows[start, 1] + line
                points[n, 2] = -xs[line] if is_right else xs[line]
                n += 1
        start = stop
    return points[:n]


@kernel
def _count_inside(facets: Floats, shape: Integers) -> int:
    """The pixels of a box that lie behind all facets, each given as its normal and offset."""
    count = 0
    for z in range(shape[0]):
        for y in range(shape[1]):
            first, last = 0.0, shape[2] - 1.0
            for k in range(len(facets)):
                room = _ON_THE_HULL - facets[k, 0] * z - facets[k, 1] * y - facets[k, 3]
                slope = facets[k, 2]
                if slope > 0:
                    last = min(last, room / slope)
                elif slope < 0:
                    first = max(first, room / slope)
                elif room < 0:
                    last = -1.0
            if first <= last:
                count += math.floor(last) - math.ceil(first) + 1
    return count
