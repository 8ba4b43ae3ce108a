"""Cut a mask at its necks.

A distance watershed cuts it into basins. A cut stays only at a neck: a deep one, or a slight one
where two ellipses describe its sides better than one. A neck's depth is the share of its thinner
side's radius that it lacks. An excess is `ellipse_excess` as a share of the size.
"""

import math

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.components import root_of
from napari_clusterseg.numerics.distance import Basins, distinct_pairs
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.objects.shapes import unit_ball

_SMOOTHING = 0.7  # pixels, of the distance map
_THIN = 0.9  # pixels, the radius of a line, which holds together even at corners
_ROUGHNESS = 0.3  # pixels of a neck's depth that come from the pixel grid
_RIPPLE = 0.5  # pixels by which the grid varies a rod's radius in a plane
_ROD_DEPTH = 0.1  # a rod's or a worm's own width varies by less
_ROD_LENGTH = 3.2  # widths
_ELLIPSE = 0.06  # the most excess, in a plane, of a side that can show a neck with no depth
_ELLIPSE_WEIGHT = 3.0  # of the better fit against the neck's depth, both as shares
_SIZE_WEIGHT = 0.08  # of the smaller side's log size: a sliver needs more evidence
_CLEAN = 0.01  # the excess of a body too regular to have slivers
_LEAST_BEAD = 2.0  # pixels, the radius of what can be seen to be round


def cut_at_necks(distance: Floats, steps: Floats) -> Integers:
    """Cut into basins, then undo each cut that has no evidence for it, the shallowest first."""
    sigma = [0] * (3 - len(steps)) + (_SMOOTHING / steps).tolist()
    smooth = gaussian_blur(np.array(distance, ndmin=4, copy=None), sigma).reshape(distance.shape)
    basins, radii, pairs, widths, side_by_side = Basins.of(smooth * (distance > 0), _THIN)
    sums = moments(basins)
    # By radius, since a sliver has a small area but the radius of the object that it belongs to.
    usual_size = typical(ball(radii, len(steps))) / steps.prod()
    in_rod = _cuts_through_rods(pairs, widths, radii, sums[:, 0, 0], steps)
    order = np.argsort(-widths / radii[pairs].min(axis=1), kind="stable")
    owners = np.arange(len(radii), dtype=np.int32)

    def join(cuts: Integers) -> None:
        _join(owners, pairs[cuts], widths[cuts], in_rod[cuts], radii, sums, usual_size)

    join(order[widths[order] > 0])
    # A thin line holds together at corners, but not with a body, nor with a line alongside it.
    corners = np.flatnonzero(widths == 0)
    which = distinct_pairs(*owners[pairs[corners]].T)[1]
    join(corners[np.bincount(which, side_by_side[corners])[which] == 0])
    return owners[basins]


def _cuts_through_rods(
    pairs: Integers, widths: Floats, radii: Floats, sizes: Floats, steps: Floats
) -> Booleans:
    """The cuts within a long body of even width. Ellipses would fit it better piece by piece."""
    # A rod that slants through coarse slices seems to narrow at each.
    depths = 1 - (widths + _ROUGHNESS * (1 + steps.max()) / 2) / radii[pairs].min(axis=1)
    is_slight = (depths < _ROD_DEPTH) & (widths > 0)
    bodies = components(len(radii), pairs[is_slight, 0], pairs[is_slight, 1])
    radius = np.zeros(bodies.max() + 1)
    # Smoothing lowers the peaks, and in a volume so far that two small beads would pass for a rod.
    np.maximum.at(radius, bodies, radii + _SMOOTHING * (len(steps) - 2))
    shortest_rod = _ROD_LENGTH * 2 * radius * ball(radius, len(steps) - 1) / steps.prod()
    return is_slight & (np.bincount(bodies, sizes) > shortest_rod)[bodies[pairs[:, 0]]]


@kernel
def _join(
    owners: Integers,
    pairs: Integers,
    widths: Floats,
    in_rod: Booleans,
    radii: Floats,
    sums: Floats,
    usual_size: float,
) -> None:
    for cut in range(len(pairs)):
        a, b = root_of(owners, pairs[cut, 0]), root_of(owners, pairs[cut, 1])
        if a != b and (
            in_rod[cut]
            or not _is_neck(widths[cut], radii[a], radii[b], sums[a], sums[b], usual_size)
        ):
            a, b = min(a, b), max(a, b)
            owners[b], radii[a] = a, max(radii[a], radii[b])
            for i in range(sums.shape[1]):
                for j in range(sums.shape[2]):
                    sums[a, i, j] += sums[b, i, j]
    for basin in range(len(owners)):
        owners[basin] = owners[owners[basin]]


@kernel
def _is_neck(
    width: float, radius: float, other_radius: float, one: Floats, other: Floats, usual_size: float
) -> bool:
    """Weigh a cut of this half-width, given the radii and the moments of its two sides."""
    n_across, thinner = len(one) - 2, min(radius, other_radius)
    if width == 0:
        return max(radius, other_radius) >= _THIN
    if max(radius, other_radius) - width < _RIPPLE / n_across:
        return False
    if one[0, 0] < other[0, 0]:
        one, other = other, one
    size, other_size = one[0, 0], other[0, 0]
    excess, other_excess = _excess(one.copy()), _excess(other.copy())
    depth = 1 - (width + _ROUGHNESS) / thinner
    if depth < 0 and min(excess / size, other_excess / other_size) > _ELLIPSE * n_across:
        return False
    better_fit = (_excess(one + other) - excess - other_excess) / (size + other_size)
    is_bead = thinner > _LEAST_BEAD and other_excess < _ELLIPSE * n_across * other_size
    is_sliver = not (is_bead and excess < _CLEAN * n_across * size)
    smallness = is_sliver * max(0.0, math.log(usual_size / other_size))
    return depth + _ELLIPSE_WEIGHT * better_fit >= _SIZE_WEIGHT * smallness


@kernel
def _excess(sums: Floats) -> float:
    """`ellipse_excess` of one shape, by an elimination that uses up its moments."""
    size, n_dims = sums[0, 0], len(sums) - 1
    squared = (math.pi if n_dims == 2 else 4 / 3 * math.pi) ** 2
    for pivot in range(n_dims):
        for i in range(pivot + 1, len(sums)):
            for j in range(pivot + 1, len(sums)):
                sums[i, j] -= sums[i, pivot] * sums[pivot, j] / sums[pivot, pivot]
        sums[pivot + 1, pivot + 1] += size / 12
        squared *= (n_dims + 2) * sums[pivot + 1, pivot + 1] / size
    return math.sqrt(squared) - size


def moments(labels: Integers) -> Floats:
    """(max + 1, d + 1, d + 1): each label's sum of outer products of (1, *position).

    Those of a union are the sum of its parts'. Row 0, the background's, is zero.
    """
    sums = np.zeros((labels.max() + 1, 4, 4))
    _add_moments(np.array(labels, np.int32, ndmin=3, order="C", copy=None), sums)
    kept = [0, *range(4 - labels.ndim, 4)]
    return np.ascontiguousarray(sums[:, kept][:, :, kept])


@kernel
def _add_moments(labels: Integers, sums: Floats) -> None:
    for z in range(labels.shape[0]):
        for y in range(labels.shape[1]):
            line, start = labels[z, y], 0
            for stop in range(1, len(line) + 1):
                if stop == len(line) or line[stop] != line[start]:
                    if line[start]:
                        total, n = sums[line[start]], float(stop - start)
                        middle = (1.0, float(z), float(y), (start + stop - 1) / 2)
                        for i in range(4):
                            for j in range(4):
                                total[i, j] += n * middle[i] * middle[j]
                        total[3, 3] += n * (n * n - 1) / 12
                    start = stop


def ball(radius: Floats | float, n_dims: int) -> Floats:
    return unit_ball(n_dims) * np.power(radius, n_dims)


def typical(sizes: np.ndarray) -> float:
    """A median that neither a swarm of specks nor one huge clump can take over."""
    return float(np.quantile(sizes, 0.5, weights=np.sqrt(sizes), method="inverted_cdf"))
