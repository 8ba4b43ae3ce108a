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


def run_moments(runs: Runs, n_dims: int) -> Floats:
    """(n, d + 1, d + 1): sums of products of 1 and the coordinates within each object's box."""
    z, y, x, _ = runs.moved(-runs.low).rows.T
    lengths = runs.lengths.astype(float)
    factors = (1, *(z, y, x + (lengths - 1) / 2)[-n_dims:])
    sums = np.empty((len(runs), len(factors), len(factors)))
    for i, j in zip(*np.triu_indices(len(factors)), strict=True):
        sums[:, i, j] = sums[:, j, i] = runs.each(np.add, lengths * factors[i] * factors[j])
    sums[:, -1, -1] += runs.each(np.add, (lengths**3 - lengths) / 12)
    return sums


def middles(runs: Runs, sums: Floats) -> Floats:
    """(n, d) in pixels, from their `run_moments`."""
    return sums[:, 0, 1:] / sums[:, :1, 0] + runs.low[:, 1 - sums.shape[-1] :]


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
