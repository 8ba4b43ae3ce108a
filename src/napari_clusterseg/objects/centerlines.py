"""Length along the middle of an object: a bent worm's own, or all of a network's branches.

Each object is thinned to a skeleton. Spurs are pruned, the pixel grid's steps are smoothed away,
and each free end is carried on to the object's tip.
"""

import numpy as np
import scipy
import skimage

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.objects.runs import Runs
from napari_clusterseg.objects.shapes import covariance, run_moments, unit_ball

_SHEET_PIXELS = 2**22
_STAIR_ROUNDS, _HEADING_ROUNDS = 8, 40  # of smoothing; they reach about 2 and 4 pixels
_STRIDE = 0.25  # pixels


def centerline_lengths(runs: Runs, steps: Floats) -> Floats:
    """An object that is hardly longer than wide has no centre line, so it is measured straight."""
    lengths = _straight_lengths(runs, steps)
    for chosen in _sheets(runs, len(steps)):
        sheet = _laid_apart(runs.only(chosen), len(steps))
        along = _skeleton_lengths(sheet, runs.sizes[chosen] * steps.prod(), steps)
        lengths[chosen] = np.maximum(along, lengths[chosen])
    return lengths


def mean_widths(sizes: Floats, lengths: Floats, n_dims: int) -> Floats:
    """Of a band or a cylinder of this size and length."""
    return 2 * (sizes / lengths / unit_ball(n_dims - 1)) ** (1 / (n_dims - 1))


def _straight_lengths(runs: Runs, steps: Floats) -> Floats:
    """From tip to tip along the longest axis."""
    n_dims = len(steps)
    spread = covariance(run_moments(runs, n_dims)) * np.outer(steps, steps)
    axes = np.linalg.eigh(spread)[1][..., -1] * steps
    firsts = np.sum(runs.rows[:, 3 - n_dims : 3] * axes[runs.owners], axis=1)
    ends = firsts, firsts + (runs.lengths - 1) * axes[runs.owners, -1]
    span = runs.each(np.maximum, np.maximum(*ends)) - runs.each(np.minimum, np.minimum(*ends))
    return span + np.abs(axes).max(axis=1)


def _sheets(runs: Runs, n_dims: int) -> list[Integers]:
    """Groups of objects whose boxes are of like widths, and fit on one sheet."""
    boxes = (runs.high - runs.low + 1)[:, -n_dims:]
    classes = np.unique(np.ceil(np.log2(boxes[:, 1:])), axis=0, return_inverse=True)[1].ravel()
    groups: list[Integers] = []
    for each in np.unique(classes):
        alike = np.flatnonzero(classes == each)
        sheets = np.cumsum(boxes[alike].prod(axis=1)) // _SHEET_PIXELS
        groups += np.split(alike, np.flatnonzero(np.diff(sheets)) + 1)
    return groups


def _laid_apart(runs: Runs, n_dims: int) -> Integers:
    """One object after another along the first axis, numbered from 1, so that none touch."""
    heights = (runs.high - runs.low + 1)[:, -n_dims]
    shifts = -runs.low
    shifts[:, -n_dims] += np.cumsum(heights) - heights
    runs, shape = runs.moved(shifts).cropped()
    sheet = runs.drawn(shape, np.arange(1, len(runs) + 1, dtype=np.int32))
    return np.pad(sheet.reshape(shape[-n_dims:]), 1)


def _skeleton_lengths(sheet: Integers, sizes: Floats, steps: Floats) -> Floats:
    """0 for an object whose skeleton is shorter than it is wide."""
    points = np.argwhere(skimage.morphology.skeletonize(sheet > 0, method="lee"))
    owners, links = sheet[*points.T] - 1, _links(points)

    def link_lengths(places: Floats) -> Floats:
        return np.linalg.norm((places[links[0]] - places[links[1]]) * steps, axis=1)

    def totals(values: Floats, at: Integers) -> Floats:
        return np.bincount(owners[at], values, len(sizes)).astype(float)

    rough = link_lengths(points.astype(float))
    widths = np.minimum(
        mean_widths(sizes, totals(rough, links[0]) + steps.min(), len(steps)),
        sizes ** (1 / len(steps)),
    )
    links = links[:, ~_are_spurs(links, rough, widths[owners])]
    degrees = np.bincount(links.ravel(), minlength=len(points))
    ends = np.flatnonzero(degrees == 1)
    lengths = totals(link_lengths(_smoothed(points, links, degrees > 1, _STAIR_ROUNDS)), links[0])
    headings = (points - _smoothed(points, links, degrees > 0, _HEADING_ROUNDS))[ends]
    tips = np.linalg.norm(_way_out(sheet, points[ends], headings) * steps, axis=1)
    return (lengths + totals(tips, ends)) * (lengths > widths)


def _links(points: Integers) -> Integers:
    """(2, n) neighbouring points, without the shortcuts across a corner that shorter links turn."""
    links = scipy.spatial.KDTree(points).query_pairs(1, p=np.inf, output_type="ndarray").T
    n_axes = np.abs(points[links[0]] - points[links[1]]).sum(axis=1)
    is_kept = n_axes == 1
    for longer in range(2, n_axes.max(initial=0) + 1):
        shorter, these = _adjacency(links[:, n_axes < longer], len(points)), n_axes == longer
        is_kept[these] = (shorter[links[0, these]] * shorter[links[1, these]]).sum(axis=1) == 0
    return links[:, is_kept]


def _adjacency(links: Integers, n_points: int) -> "scipy.sparse.csr_array":
    both = np.hstack([links, links[::-1]])
    return scipy.sparse.csr_array((np.ones(links.size), tuple(both)), (n_points, n_points))


def _are_spurs(links: Integers, lengths: Floats, widths: Floats) -> Booleans:
    """For each link, whether its branch runs from a fork to a free end within one width."""
    degrees = np.bincount(links.ravel(), minlength=len(widths))[links]
    is_plain = degrees.max(axis=0) <= 2
    branches = components(len(widths), *links[:, is_plain])
    branch = branches[np.where(degrees[0] <= degrees[1], *links)]

    def along(values: np.ndarray) -> np.ndarray:
        return np.bincount(branch, values)[branch]

    is_free = (along(degrees.min(axis=0) == 1) > 0) & (along(~is_plain) > 0)
    return is_free & (along(lengths) < widths[links[0]])


def _smoothed(points: Integers, links: Integers, moves: Booleans, n_rounds: int) -> Floats:
    adjacency, places = _adjacency(links, len(points)), points.astype(float)
    degrees = adjacency.sum(axis=1)[:, None]
    rates = moves[:, None] / (2 * np.maximum(degrees, 1))
    for _ in range(n_rounds):
        places += rates * (adjacency @ places - degrees * places)
    return places


def _way_out(sheet: Integers, starts: Integers, headings: Floats) -> Floats:
    """The vector from each start, along its heading, to where it leaves its object."""
    norms = np.linalg.norm(headings, axis=1, keepdims=True)
    strides = _STRIDE * headings / np.where(norms > 0, norms, 1)
    ways, going = strides / 2, np.flatnonzero(norms)
    while len(going):
        reached = np.rint(starts[going] + ways[going]).astype(int)
        going = going[sheet[*reached.T] > 0]
        ways[going] += strides[going]
    return ways - strides / 2
