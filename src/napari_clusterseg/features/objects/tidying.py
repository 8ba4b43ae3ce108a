"""Remove specks from labels and fill their holes. Arrays are (Z, Y, X) and are never changed."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.measure import label

from napari_clusterseg.arrays import Booleans, Integers
from napari_clusterseg.block import Spacing
from napari_clusterseg.limits import require_memory


def without_specks(
    labels: Integers, scored: Booleans, spacing: Spacing, *, chosen: Sequence[int], size: int
) -> Integers:
    """Pieces of at most `size` pixels take the nearest other label. No `chosen` means all."""
    require_memory(40 * labels.size, "Removing specks", "Work on a part of the image.")
    # Pixels that meet at a corner are one piece, so that a slanting line is not a row of specks.
    pieces = label(labels * np.isin(labels, chosen) if chosen else labels)
    is_speck = np.bincount(pieces.ravel()) <= size
    is_speck[0] = False
    specks = is_speck[pieces]
    donors = scored & ~specks
    if not specks.any() or not donors.any():
        return labels
    nearest = ndimage.distance_transform_edt(~donors, spacing, False, return_indices=True)
    tidied = labels.copy()
    tidied[specks] = labels[*nearest[:, specks]]
    return tidied


def holes(mask: Booleans) -> Integers:
    """Number the gaps that a mask encloses; all else is 0. A single slice has no top or bottom."""
    gaps, count = ndimage.label(~mask)
    number = np.arange(count + 1, dtype=gaps.dtype)
    for axis in range(len(mask) == 1, 3):
        number[gaps.take([0, -1], axis)] = 0
    return number[gaps]


def without_holes(labels: Integers, *, chosen: Sequence[int], size: int | None) -> Integers:
    """Each chosen label in turn takes the holes in it that have at most `size` pixels."""
    require_memory(20 * labels.size, "Filling holes", "Work on a part of the image.")
    tidied = labels.copy()
    for number in chosen:
        gaps = holes(tidied == number)
        is_hole = np.bincount(gaps.ravel()) <= (size or labels.size)
        is_hole[0] = False
        if is_hole.any():
            tidied[is_hole[gaps]] = number
    return tidied
