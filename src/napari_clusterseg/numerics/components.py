"""The connected pieces of (Z, Y, X) labels: number them, absorb small ones, and fill holes.

No function changes its arguments.
"""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import scipy  # Both load their parts on first use, which keeps start-up short.
import skimage

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.compiled import kernel

_MOST_SHADES = 16
_SPECK = 4  # pixels; where most zones are no larger, they are noise or a halftone
_GLIMPSE = 8  # pixels between those that are looked at first


def by_label(labels: Integers, values: np.ndarray) -> np.ndarray:
    """The value that all pixels of a label share, for each label."""
    shared = np.zeros(labels.max() + 1, values.dtype)
    shared[labels] = values
    return shared


def run_lengths(labels: np.ndarray) -> tuple[Integers, Integers, Integers]:
    """The runs of one label along the last axis: their first flat places, lengths and labels."""
    flat = labels.ravel()
    is_first = np.empty(flat.size, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_first[1:])
    is_first[:: labels.shape[-1]] = True
    firsts = np.flatnonzero(is_first)
    return firsts, np.diff(firsts, append=flat.size), flat[firsts]


@kernel
def root_of(parents: Integers, member: int) -> int:
    """The member that stands for its group in a union-find forest, whose paths it shortens."""
    while parents[member] != member:
        parents[member] = parents[parents[member]]
        member = parents[member]
    return member


def split_pieces(clusters: Integers, image: Image) -> Integers:
    """Number the face-connected pieces of each frame from 1, darkest cluster first."""
    frames = image.from_user_axes(clusters)
    pieces = np.empty(frames.shape, np.uint32)
    for frame, output in zip(frames, pieces, strict=True):
        found = skimage.measure.label(frame, connectivity=1)
        output[...] = _ranked(found, by_label(found, frame))
    return image.to_user_axes(pieces.astype(np.min_scalar_type(pieces.max()), copy=False))


def _ranked(pieces: Integers, keys: np.ndarray) -> Integers:
    """Renumber the pieces in the order of their keys."""
    ranks = np.argsort(np.argsort(keys, kind="stable"))
    return ranks.astype(np.min_scalar_type(len(keys) - 1))[pieces]


def flat_zones(pixels: np.ndarray, valid: Booleans | None) -> Integers | None:
    """The connected areas of exactly one colour in (C, Z, Y, X) pixels; None if it is no drawing.

    They are numbered from 1, darkest first.

    Examples
    --------
    >>> flat_zones(np.repeat([9, 0, 9], 5).reshape(1, 1, 1, -1), None).ravel()[::5].tolist()
    [2, 1, 3]
    """
    valid = np.broadcast_to(True if valid is None else valid, pixels.shape[1:])
    few = np.s_[..., ::_GLIMPSE, ::_GLIMPSE]
    if len(np.unique(pixels[few][0][valid[few]])) > _MOST_SHADES:
        return None
    shades, left = np.zeros(valid.shape, np.uint8), valid.copy()
    lightness = [-np.inf]
    while left.any():
        if len(lightness) > _MOST_SHADES:
            return None
        z, y, x = np.unravel_index(left.argmax(), left.shape)
        colour = pixels[:, z, y, x]
        same = left & (pixels == colour.reshape(-1, 1, 1, 1)).all(axis=0)
        shades[same], left[same] = len(lightness), False
        lightness.append(colour.mean(dtype=float))
    zones, count = skimage.measure.label(shades, connectivity=1, return_num=True)
    if count and np.median(np.bincount(zones.ravel())[1:]) <= _SPECK:
        return None
    return _ranked(zones, np.take(lightness, by_label(zones, shades)))


def pieces_and_links(labels: Integers) -> tuple[Integers, Integers]:
    """Each pixel's face-connected piece, flat, and (2, n) pieces that touch. 0 touches nothing."""
    flat, index = labels.ravel(), np.arange(labels.size).reshape(labels.shape)
    lines = [np.moveaxis(index, axis, 0) for axis in range(3)]
    pairs = np.hstack([[line[:-1].ravel(), line[1:].ravel()] for line in lines])
    first, second = flat[pairs]
    labelled = (first > 0) & (second > 0)
    pieces = components(flat.size, *pairs.compress(labelled & (first == second), axis=1))
    return pieces, pieces[pairs.compress(labelled & (first != second), axis=1)]


def surrounding_label(labels: Integers, scored: Booleans) -> int:
    """The label that lies around the others, in (T, Z, Y, X) frames.

    It has the piece that reaches farthest, however thin. The image's edge counts for less.
    """
    reach: Counter[int] = Counter()
    for frame, inside in zip(labels, scored, strict=True):
        # Where two labels cross at a corner, the commonest is the one that a line cuts.
        values, counts = np.unique(frame, return_counts=True)
        common = inside & (frame == values[counts.argmax()])
        pieces, count = scipy.ndimage.label(common)
        others = skimage.measure.label((frame.astype(np.int64) + 1) * (inside & ~common))
        pieces = np.where(others > 0, others + count, pieces)
        owners = by_label(pieces, frame)
        boxes = [pieces[box].size / pieces.size for box in scipy.ndimage.find_objects(pieces)]
        order = np.argsort(boxes)
        reach.update(dict(zip(owners[order + 1].tolist(), np.sort(boxes), strict=True)))
        edge = np.concatenate([pieces.take([0, -1], axis).ravel() for axis in (1, 2)])
        found, counts = np.unique(owners[edge[edge > 0]], return_counts=True)
        reach.update(dict(zip(found.tolist(), counts / (2 * len(edge)), strict=True)))
    return reach.most_common(1)[0][0] if reach else 0


def holes(mask: Booleans, *, leak_at_corners: bool = False) -> Integers:
    """Number the gaps that a mask encloses; all else is 0. A single slice has no top or bottom.

    Unless gaps leak at corners, a slanting line between two objects is a row of holes.
    """
    gaps, count = scipy.ndimage.label(~mask, np.ones((3, 3, 3)) if leak_at_corners else None)
    number = np.arange(count + 1, dtype=gaps.dtype)
    for axis in range(len(mask) == 1, 3):
        number[gaps.take([0, -1], axis)] = 0
    return number[gaps]


def without_holes(labels: Integers, *, chosen: Sequence[int], size: int | None) -> Integers:
    """Each chosen label in turn takes the holes in it that have at most `size` pixels.

    A thin outline encloses its inside, but a thin line between objects is no hole.
    """
    require_memory(30 * labels.size, "Filling holes", "Work on a part of the image.")
    filled = labels.copy()
    for number in chosen:
        mask = filled == number
        gaps = holes(mask)
        is_hole = np.zeros(gaps.max() + 1, bool)
        is_hole[gaps[holes(mask, leak_at_corners=True) > 0]] = True
        block = np.ones((min(len(mask), 2), 2, 2))
        is_hole[gaps[scipy.ndimage.binary_erosion(gaps, block)]] = True
        is_hole &= np.bincount(gaps.ravel()) <= (size or labels.size)
        is_hole[0] = False
        filled[is_hole[gaps]] = number
    return filled


def absorb_specks(labels: Integers, values: Floats, least: float) -> tuple[Integers, Integers]:
    """Give pieces of under `least` pixels to the neighbouring piece that is most like them.

    A cluster that has only small pieces is made of small things, so it loses only smaller ones.
    0 is left out, and `values` is (C, Z, Y, X). Returns the new labels, and a number from 0 for
    each of their face-connected pieces.
    """
    pieces, links = pieces_and_links(labels)
    weights = None, *map(np.ravel, values)
    sums: Floats = np.array([np.bincount(pieces, each) for each in weights], float).T.copy()
    clusters = by_label(pieces, labels.ravel())
    largest = np.zeros(labels.max() + 1)
    np.maximum.at(largest, clusters, sums[:, 0])
    bounds = np.clip(largest / 4, least / 8, least)

    groups: Integers = np.arange(len(sums))
    # The smallest go first, so that a mottled patch gathers itself before it is judged.
    for share in (1 / 16, 1 / 4, 1):
        first, second = groups[links]
        joined, hosts, sums = absorb_small(sums, first, second, share * bounds[clusters])
        groups, clusters = joined[groups], clusters[hosts]
    first, second = groups[links]
    same = clusters[first] == clusters[second]
    joined = components(len(sums), first[same], second[same])
    pieces = groups[pieces].reshape(labels.shape)
    return clusters[pieces], joined[pieces]


def absorb_small(
    sums: Floats, first: Integers, second: Integers, bounds: Floats
) -> tuple[Integers, Integers, Floats]:
    """Join each region that is smaller than its bound to its likest neighbour, until none is.

    A row of `sums` is a region's size, then its summed values; `first` and `second` are regions
    that touch. Returns each region's group, each group's host, and the groups' sums. The host is
    the largest region at each join, and the group takes its bound.
    """
    groups: Integers = np.arange(len(sums))
    hosts = groups
    while True:
        own = np.arange(len(sums))
        likest, least = own.copy(), np.full(len(sums), np.inf)
        _find_likest(sums, groups, first, second, bounds[hosts], likest, least)
        if np.array_equal(likest, own):
            return groups, hosts, sums
        joined = components(len(sums), own, likest)
        pooled, largest = np.zeros((joined.max() + 1, sums.shape[1])), np.full(joined.max() + 1, -1)
        _pool(sums, joined, pooled, largest)
        groups, hosts, sums = joined[groups], hosts[largest], pooled


@kernel
def _find_likest(
    sums: Floats,
    groups: Integers,
    first: Integers,
    second: Integers,
    bounds: Floats,
    likest: Integers,
    least: Floats,
) -> None:
    for pair in range(len(first)):
        a, b = groups[first[pair]], groups[second[pair]]
        if a != b and (sums[a, 0] < bounds[a] or sums[b, 0] < bounds[b]):
            gap = 0.0
            for c in range(1, sums.shape[1]):
                gap += (sums[a, c] / sums[a, 0] - sums[b, c] / sums[b, 0]) ** 2
            if sums[a, 0] < bounds[a] and gap < least[a]:
                likest[a], least[a] = b, gap
            if sums[b, 0] < bounds[b] and gap < least[b]:
                likest[b], least[b] = a, gap


@kernel
def _pool(sums: Floats, groups: Integers, pooled: Floats, largest: Integers) -> None:
    for region, group in enumerate(groups):
        for c in range(sums.shape[1]):
            pooled[group, c] += sums[region, c]
        if largest[group] < 0 or sums[region, 0] > sums[largest[group], 0]:
            largest[group] = region
