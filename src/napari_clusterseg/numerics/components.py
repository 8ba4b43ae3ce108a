"""The connected pieces of (Z, Y, X) labels: number them, and fill their holes.

No function changes its arguments.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import scipy  # Both load their parts on first use, which keeps start-up short.
import skimage

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.numerics.compiled import kernel

RunLengths: TypeAlias = tuple[Integers, Integers, np.ndarray]
"""The runs of one label along the last axis: their first flat places, lengths and labels."""

_MOST_SHADES = 16
_SPECK = 4  # pixels; where most zones are no larger, they are noise or a halftone
_GLIMPSE = 8  # pixels between those that are looked at first


def by_label(labels: Integers, values: np.ndarray) -> np.ndarray:
    """The value that all pixels of a label share, for each label."""
    shared = np.zeros(labels.max() + 1, values.dtype)
    shared[labels] = values
    return shared


def run_lengths(labels: np.ndarray) -> RunLengths:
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


def pieces_of_runs(runs: RunLengths, shape: tuple[int, ...], *, corners: bool) -> Integers:
    """Each run's piece, from 0 in reading order. Pixels join at faces, or also at `corners`."""
    firsts, lengths, values = runs
    return _join_runs(firsts, lengths, values.astype(np.int64), shape[1], shape[2], int(corners))


@kernel
def _join_runs(
    firsts: Integers, lengths: Integers, values: Integers, height: int, width: int, reach: int
) -> Integers:
    parents = np.arange(len(firsts))
    # How far back the lines lie that touch a run's own, and the first run there that may touch it.
    steps, cursors = ((0, -1), (-1, 0), (-1, -1), (-1, 1)), np.zeros(4, np.int64)
    line = y = 0
    for run, first in enumerate(firsts):
        if first >= (line + 1) * width:
            line, y = line + 1, (line + 1) % height
        for k in range(2 + 2 * reach if line >= height else 1):
            dz, dy = steps[k]
            if not 0 <= y + dy < height:
                continue
            start, x = (line + dz * height + dy) * width, first - line * width
            low, high = start + max(x - reach, 0), start + min(x + lengths[run] + reach, width)
            other = cursors[k]
            while firsts[other] + lengths[other] <= low:
                other += 1
            cursors[k] = other
            while firsts[other] < high:
                if values[other] == values[run]:
                    a, b = root_of(parents, other), root_of(parents, run)
                    parents[max(a, b)] = min(a, b)
                other += 1
    count = 0
    for run in range(len(firsts)):  # A parent is never after its child, so it has its number.
        is_root = parents[run] == run
        parents[run] = count if is_root else parents[parents[run]]
        count += is_root
    return parents


def split_pieces(clusters: Integers, image: Image) -> Integers:
    """Number the face-connected pieces of each frame from 1, darkest cluster first."""
    frames = image.from_user_axes(clusters)
    pieces = np.empty(frames.shape, np.uint32)
    for frame, output in zip(frames, pieces, strict=True):
        output[...] = _ranked_pieces(frame)
    return image.to_user_axes(pieces.astype(np.min_scalar_type(pieces.max()), copy=False))


def mask_pieces(mask: Booleans, image: Image) -> Integers:
    """As `split_pieces`, but thin lines hold together at corners.

    Thicker pieces do not, since a slanting gap of one pixel may be all that parts them.
    """
    pieces = image.from_user_axes(split_pieces(mask.astype(np.uint8), image))
    for frame in pieces:
        is_inner = scipy.ndimage.minimum_filter(frame > 0, (1, 3, 3), mode="constant")
        is_thick = np.bincount(frame[is_inner], minlength=int(frame.max()) + 1) > 0
        kinds = np.where(is_thick, np.arange(len(is_thick)), -1)
        kinds[0] = 0
        runs = _, lengths, values = run_lengths(kinds[frame])
        joined = (pieces_of_runs(runs, frame.shape, corners=True) + 1) * (values != 0)
        numbers = np.unique(np.r_[0, joined], return_inverse=True)[1][1:]
        frame[...] = numbers.astype(frame.dtype).repeat(lengths).reshape(frame.shape)
    return image.to_user_axes(pieces)


def _ranked_pieces(labels: Integers, keys: Floats | None = None) -> Integers:
    """Face-connected pieces from 1, in the order of their labels or those labels' keys. 0 stays."""
    runs = _, lengths, values = run_lengths(labels)
    pieces = (pieces_of_runs(runs, labels.shape, corners=False) + 1) * (values > 0)
    used = np.flatnonzero(owners := by_label(pieces, values))
    order = np.argsort(owners[used] if keys is None else keys[owners[used]], kind="stable")
    ranks = np.zeros(len(owners), np.min_scalar_type(len(used)))
    ranks[used[order]] = np.arange(1, len(used) + 1)
    return ranks[pieces].repeat(lengths).reshape(labels.shape)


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
    zones = _ranked_pieces(shades, np.array(lightness))
    sizes = np.bincount(zones.ravel())[1:]
    return None if len(sizes) and np.median(sizes) <= _SPECK else zones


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


def holes(mask: Booleans) -> Integers:
    """A number of its own for each gap that a mask encloses; all else is 0."""
    framed, inner = _framed(mask)
    runs = _, lengths, is_mask = run_lengths(framed)
    gaps = pieces_of_runs(runs, framed.shape, corners=False) * ~is_mask
    return gaps.astype(np.int32).repeat(lengths).reshape(framed.shape)[inner]


def _framed(mask: Booleans) -> tuple[Booleans, tuple[slice, ...]]:
    """The mask in a margin, which makes all that is open piece 0; and its place there.

    A single slice has no top or bottom.
    """
    margins = int(len(mask) > 1), 1, 1
    inner = tuple(slice(at, at + size) for at, size in zip(margins, mask.shape, strict=True))
    return np.pad(mask, [(margin, margin) for margin in margins]), inner


def without_holes(labels: Integers, *, chosen: Sequence[int], size: int | None) -> Integers:
    """Each chosen label in turn takes the holes in it that have at most `size` pixels.

    A thin outline encloses its inside, but a thin line between objects is no hole: a gap that leaks
    at a corner must be two pixels thick somewhere.
    """
    require_memory(30 * labels.size, "Filling holes", "Work on a part of the image.")
    filled, (firsts, lengths, values) = labels.copy(), run_lengths(labels)
    for number in chosen:
        if len(own := np.flatnonzero(values == number)):
            z, y, x = np.unravel_index(firsts[own], labels.shape)
            ends = (z, z), (y, y), (x, x + lengths[own])
            box = filled[*(slice(max(low.min() - 1, 0), high.max() + 2) for low, high in ends)]
            box[_to_fill(box == number, size or labels.size)] = number
    return filled


def _to_fill(mask: Booleans, size: int) -> Booleans:
    framed, inner = _framed(mask)
    runs = firsts, lengths, is_mask = run_lengths(framed)
    gaps = pieces_of_runs(runs, framed.shape, corners=False) * ~is_mask
    is_sealed = pieces_of_runs(runs, framed.shape, corners=True) > 0
    thick = ~framed  # Only the first pixel of each square or cube of gap stays.
    for axis in range(len(mask) == 1, 3):
        lines = thick.swapaxes(0, axis)
        lines[:-1] &= lines[1:]
    is_hole = np.bincount(gaps, is_sealed | np.logical_or.reduceat(thick.ravel(), firsts)) > 0
    is_hole &= np.bincount(gaps, lengths) <= size
    is_hole[0] = False
    return is_hole[gaps].repeat(lengths).reshape(framed.shape)[inner]
