"""Remove the small pieces of (Z, Y, X) labels, in time that follows their runs of pixels."""

from collections.abc import Sequence

import numpy as np
import scipy

from napari_clusterseg.core.arrays import Booleans, Integers
from napari_clusterseg.core.image import Spacing
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.components import pieces_of_runs, run_lengths
from napari_clusterseg.numerics.filters import offsets_within

_NEARBY = 12  # pixels; to look farther, a distance transform is quicker


def without_specks(
    labels: Integers, scored: Booleans, spacing: Spacing, *, chosen: Sequence[int], size: int
) -> Integers:
    """Each pixel of a piece of at most `size` takes the nearest other label. No `chosen` is all.

    Unlike `absorb_specks`, it goes by place alone, so it suits labels that were drawn or edited.
    """
    require_memory(40 * labels.size, "Removing specks", "Work on a part of the image.")
    runs = _, lengths, values = run_lengths(labels)
    pieces = pieces_of_runs(runs, labels.shape, corners=True)  # A slanting line is no specks.
    is_speck = (np.bincount(pieces, lengths) <= size)[pieces]
    is_speck &= np.isin(values, chosen) if chosen else values != 0
    specks = np.repeat(is_speck, lengths).reshape(labels.shape)
    places, donors = np.flatnonzero(specks), np.ascontiguousarray(scored > specks)
    if not len(places) or not donors.any():
        return labels
    sources = _nearest(places, donors, _by_distance(spacing, labels.shape))
    if (is_far := sources < 0).any():
        nearest = scipy.ndimage.distance_transform_edt(~donors, spacing, False, True)
        far = nearest.reshape(3, -1)[:, places[is_far]]
        sources[is_far] = np.ravel_multi_index(tuple(far), labels.shape)
    cleared = labels.copy()
    cleared.put(places, cleared.take(sources))
    return cleared


def _by_distance(spacing: Spacing, shape: tuple[int, ...]) -> Integers:
    """Nearby offsets, the nearest first. Ties fall as in SciPy's distance transform."""
    radius = _NEARBY * min(spacing)
    z, y, x = np.minimum(np.floor_divide(radius, spacing) + 1, np.subtract(shape, 1)).astype(int)
    offsets = offsets_within((z, y, x))
    squares = np.square(offsets * spacing).sum(axis=1)
    order = np.lexsort((*offsets.T, squares))
    return offsets[order[squares[order] <= radius**2]]


@kernel
def _nearest(places: Integers, donors: Booleans, offsets: Integers) -> Integers:
    """The flat place of the first donor at these offsets from each place, or -1."""
    depth, height, width = donors.shape
    found = np.full(len(places), -1)
    for i, place in enumerate(places):
        line, column = divmod(place, width)
        sheet, row = divmod(line, height)
        for k in range(len(offsets)):
            z, y, x = sheet + offsets[k, 0], row + offsets[k, 1], column + offsets[k, 2]
            if 0 <= z < depth and 0 <= y < height and 0 <= x < width and donors[z, y, x]:
                found[i] = (z * height + y) * width + x
                break
    return found
