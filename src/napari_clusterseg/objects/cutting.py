"""Cut objects along a stroke."""

from itertools import pairwise

import numpy as np
import scipy

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Spacing
from napari_clusterseg.objects.runs import Runs

_NEIGHBOURS = np.ones((3, 3, 3))


def cut_along(labels: Integers, points: Floats, spacing: Spacing, first_new: int) -> Integers:
    """Part each object of a (Z, Y, X) frame that a polyline of (n, 3) points goes right across.

    The cut runs through the whole depth, as seen in the plane of the stroke. No pixel is lost. The
    largest part keeps the number, and the others get numbers from `first_new`.
    """
    across = int(np.ptp(points, axis=0).argmin()) if np.ptp(points[:, 0]) else 0
    stroke = _pixels_along(points)
    stroke = stroke[((stroke >= 0) & (stroke < labels.shape)).all(axis=1)]
    blade = np.zeros([1 if axis == across else n for axis, n in enumerate(labels.shape)], bool)
    blade[*(stroke * (np.arange(3) != across)).T] = True
    runs, parts = Runs.of(labels), []
    for at in np.flatnonzero(np.isin(runs.ids, labels[*stroke.T])):
        box = tuple(map(slice, runs.low[at], runs.high[at]))
        inside = labels[box] == runs.ids[at]
        on_blade = np.broadcast_to(blade, labels.shape)[box]
        parts += [(box, part) for part in _parts_cut_off(inside, on_blade & inside, spacing)]
    if not parts:
        raise ValueError("The stroke parts no object. Draw it right across one, from side to side.")
    cut = labels.astype(np.result_type(labels, np.min_scalar_type(first_new + len(parts))))
    for number, (box, part) in enumerate(parts, first_new):
        cut[box][part] = number
    return cut


def _pixels_along(points: Floats) -> Integers:
    """Each shares a side with the next, so that nothing slips through at a corner."""
    lines = [np.linspace(a, b, 2 + int(2 * np.abs(b - a).max())) for a, b in pairwise(points)]
    pixels = np.floor(np.concatenate(lines) + 0.5).astype(int)
    turns = [np.where(np.arange(3) < axis, pixels[1:], pixels[:-1]) for axis in (1, 2)]
    return np.concatenate([pixels, *turns])


def _parts_cut_off(inside: Booleans, blade: Booleans, spacing: Spacing) -> list[Booleans]:
    """All but the largest. Pieces that were apart already go with the nearest part."""
    before = scipy.ndimage.label(inside, _NEIGHBOURS)[0]
    pieces, count = scipy.ndimage.label(inside & ~blade, _NEIGHBOURS)
    hosts = np.zeros(count + 1, int)
    hosts[pieces[pieces > 0]] = before[pieces > 0]
    is_part = np.bincount(hosts)[hosts] > 1
    if not is_part.any():
        return []
    nearest = scipy.ndimage.distance_transform_edt(~is_part[pieces], spacing, False, True)
    parts = [inside & (pieces[*nearest] == piece) for piece in np.flatnonzero(is_part)]
    return sorted(parts, key=np.count_nonzero, reverse=True)[1:]
