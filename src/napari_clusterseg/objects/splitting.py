"""Turn a class into separate objects, with no size to enter.

Holes in objects are filled, but never a gap between them. Then the mask is cut at its `necks`.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy import ndimage

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Image, Spacing, as_array
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent, within_several
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.components import by_label, pieces_of_runs, run_lengths
from napari_clusterseg.numerics.distance import distance_map, distinct_pairs, neighbour_steps
from napari_clusterseg.objects.measurements import labels_as_image
from napari_clusterseg.objects.necks import ball, cut_at_necks, moments, typical
from napari_clusterseg.objects.shapes import axis_lengths, ellipse_excess

_BYTES_A_PIXEL = 80
_STAGE = "Splitting objects"


class _Tuned:
    """The tuned constants. An excess is `ellipse_excess` as a share of the size."""

    speck = 1 / 3  # of a typical object's diameter
    speck_radius = 2.75  # pixels; anything larger is an object, whatever lies beside it
    pinhole = 0.1  # of a typical object
    line = 3.0  # a line fills less of the disc that spans it than 1 in this
    shortest_line = 10.0  # pixels; noise makes shorter rows of pinholes
    solid = 2.3  # pixels, the least radius of what a line parts; anything thinner is mottling
    ring = 4  # typical pieces; a larger ring is a ring of objects
    ring_hole = 0.03  # of the ring with its hole
    ring_excess = 0.05  # of a filled ring
    hole_excess = 0.5  # of its hole
    bead_excess = 0.025  # of the objects that a ring is made of


def split_objects(
    mask: Any,
    *,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    min_size: int | None = None,
    progress: Progress | None = None,
) -> Integers:
    """Part the touching objects in a mask, and give each its own number.

    It cuts only at necks, so rods and worms stay whole. Holes inside an object are filled.

    Parameters
    ----------
    mask : array
        True on the objects, such as ``result.foreground``.
    axes : str, optional
        Letters from ``TZYX``. Left out, ``YX`` or ``ZYX``. Each time point has its own objects.
    spacing : sequence of float, optional
        The pixel size along each spatial axis.
    min_size : int, optional
        Objects of fewer pixels are dropped; 1 keeps all. Left out, specks are dropped, and a
        warning counts them: under 24 pixels (88 in a volume) and a third of the typical diameter.
    progress : callable, optional
        As for `segment`.

    Returns
    -------
    array
        Of the mask's shape: 0 for background, and 1..n.

    Examples
    --------
    >>> y, x = np.mgrid[:30, :50]
    >>> touching = (np.hypot(y - 15, x - 17) < 10) | (np.hypot(y - 15, x - 33) < 10)
    >>> split_objects(touching)[15, [0, 17, 33]].tolist()
    [0, 1, 2]
    """
    if mask is None:
        raise ValueError(
            "The mask is None, as result.foreground is where the classes are not objects and "
            "background. Pass one class, such as labels == 2."
        )
    image = labels_as_image(as_array(mask, "mask"), axes, spacing)
    _require_memory(image)
    values = np.nan_to_num(np.asarray(image.to_user_axes(image.data[:, 0])))
    inside = values != 0
    if (inside & (values != values.flat[inside.argmax()])).any():
        raise ValueError("The mask holds several labels. Pass one class, such as labels == 2.")
    return objects_in(inside, image, progress or silent, min_size)


def _require_memory(image: Image) -> None:
    n_bytes = 10 * image.n_pixels + _BYTES_A_PIXEL * image.n_pixels / image.n_frames
    require_memory(n_bytes, "Splitting into objects", "Work on a part or a coarser level.")


def objects_in(
    mask: Booleans, image: Image, progress: Progress, min_size: int | None = None
) -> Integers:
    """The objects of a mask that lies on an image. Numbers run on from frame to frame."""
    _require_memory(image)
    frames = image.from_user_axes(mask)
    objects = np.zeros(frames.shape, np.uint32)
    count = n_specks = largest = 0
    for done, (frame, output) in enumerate(zip(frames, objects, strict=True)):
        if frame.any():
            inner = within_several(progress, _STAGE, done, len(frames))
            found = _split_frame(frame, image.spacing, min_size or np.inf, inner)
            sizes = np.bincount(found.ravel())
            sizes[0] = 0
            is_small = _are_specks(sizes, found.ndim) if min_size is None else sizes < min_size
            is_kept, specks = (sizes > 0) & ~is_small, sizes[(sizes > 0) & is_small]
            output[...] = ((count + np.cumsum(is_kept, dtype=np.uint32)) * is_kept)[found]
            count += int(is_kept.sum())
            n_specks, largest = n_specks + len(specks), specks.max(initial=largest)
    if n_specks and min_size is None:
        notices.warn(
            f"Dropped {n_specks:,} speck(s) of up to {largest} px, and kept {count:,} object(s). "
            "A min_size of 1 keeps all."
        )
    return image.to_user_axes(objects.astype(np.min_scalar_type(count)))


def _split_frame(mask: Booleans, spacing: Spacing, min_size: float, progress: Progress) -> Integers:
    progress(_STAGE, 0, 3)
    mask = mask[0] if len(mask) == 1 else mask
    steps = np.divide(spacing[-mask.ndim :], min(spacing[-mask.ndim :]))
    distance, regions = distance_map(mask, steps), _Regions(mask, steps)
    if not len(regions.places):
        return cut_at_necks(distance, steps)
    progress(_STAGE, 1, 3)
    is_filled, is_open = (each[regions.holes] for each in regions.filled(distance, min_size))
    if is_filled.any():
        mask = mask.copy()
        mask.flat[regions.places[is_filled]] = True
        distance = distance_map(mask, steps)
    progress(_STAGE, 2, 3)
    objects, places = cut_at_necks(distance, steps), regions.places[is_open]
    objects.flat[places] = _sole_neighbours(objects, places, regions.holes[is_open])
    return objects


def _sole_neighbours(objects: Integers, places: Integers, holes: Integers) -> Integers:
    """For each flat place, the object around its hole, or 0 if the hole lies between several."""
    faces = neighbour_steps(objects.shape)[: 2 * objects.ndim].sum(axis=1, keepdims=True)
    found = objects.take(places + faces)
    high, low = np.zeros(holes.max(initial=0) + 1, int), np.full(holes.max(initial=0) + 1, np.inf)
    np.maximum.at(high, holes, found.max(axis=0))
    np.minimum.at(low, holes, np.where(found > 0, found, np.inf).min(axis=0))
    return (high * (low == high))[holes]


class _Regions:
    """A mask's gaps, then its pieces, numbered on from 1. Most arrays have a value for each."""

    def __init__(self, mask: Booleans, steps: Floats) -> None:
        self.mask, self.steps = mask, steps
        runs = firsts, lengths, are_inside = run_lengths(mask)
        shape = (1, *mask.shape)[-3:]
        found = pieces_of_runs(runs, shape, corners=False)
        is_piece = by_label(found, are_inside)
        numbers = (1 + is_piece.argsort(stable=True).argsort()).astype(np.int32)[found]
        self.labels = numbers.repeat(lengths).reshape(mask.shape)
        # The same for pieces that meet at corners.
        self.clumps = by_label(numbers, pieces_of_runs(runs, shape, corners=True))
        self.is_piece = np.r_[False, np.sort(is_piece)]
        rim = np.concatenate([self.labels.take([0, -1], axis) for axis in range(mask.ndim)], None)
        self.is_outside = np.isin(np.arange(len(self.is_piece)), np.r_[0, rim]) & ~self.is_piece
        self.is_hole = ~self.is_outside & ~self.is_piece
        in_hole = self.is_hole[numbers]
        spans = lengths[in_hole]
        # The holes' pixels: their flat places, and the hole that each is in.
        skipped = firsts[in_hole] - (spans.cumsum() - spans)
        self.places = np.arange(spans.sum()) + skipped.repeat(spans)
        self.holes = numbers[in_hole].repeat(spans)

    @cached_property
    def sums(self) -> Floats:
        return moments(self.labels)

    @property
    def sizes(self) -> Floats:
        return self.sums[:, 0, 0]

    @cached_property
    def _contacts(self) -> tuple[Integers, Booleans]:
        """(n, 2): each hole with each region that it touches, and whether they share a face."""
        found = []
        for index, step in enumerate(neighbour_steps(self.mask.shape).sum(axis=1)):
            others = self.labels.take(self.places + step)
            differ = np.flatnonzero(others != self.holes)
            found.append([self.holes[differ], others[differ], np.full(len(differ), index)])
        holes, others, indices = np.hstack(found)
        pairs, which = distinct_pairs(holes, others)
        return pairs, np.bincount(which, indices < 2 * self.mask.ndim) > 0

    def _groups(self, are_linked: Booleans) -> tuple[Integers, Floats]:
        """Each region's group, if these pairs are linked, and the groups' moments."""
        groups = components(len(self.sums), *self._contacts[0][are_linked].T.copy())
        sums = [np.bincount(groups, each) for each in self.sums.reshape(len(groups), -1).T]
        return groups, np.array(sums, float).T.reshape(-1, *self.sums.shape[1:])

    def filled(self, distance: Floats, min_size: float) -> tuple[Booleans, Booleans]:
        """The pinholes and rings' middles to fill; and the holes that stay open for now.

        Those lie in lines. A line may have breaks, so only the cuts show whether it parts objects.
        """
        radius = float(np.quantile(distance[self.mask], 0.98))
        is_small = self.sizes <= _Tuned.pinhole * ball(radius, len(self.steps)) / self.steps.prod()
        is_object = self.is_piece.copy()
        is_object[self.is_piece] = ~_are_specks(self.sizes[self.is_piece], len(self.steps))
        is_object |= self.is_piece & (self.sizes >= min_size)
        is_middle, in_line = self._are_middles(distance), self._are_in_lines(radius)
        is_inner = self.is_hole & is_small | is_middle
        is_solid = np.bincount(self.labels[distance > _Tuned.solid], None, len(in_line)) > 0
        # Mottling has no solid side, and at most one object. The scraps of a ring count as one.
        is_scrap = self._count_beside(is_middle) > 0
        names = np.where(is_scrap, len(is_scrap) + self.clumps, np.arange(len(is_scrap)))
        in_mottling = (self._count_beside(is_solid) == 0) & ~self._parts(is_object, names)
        is_filled = is_inner & np.where(in_line, in_mottling, self._count_beside(is_object) < 2)
        return is_filled, is_inner & in_line & ~is_filled

    def _count_beside(self, are_counted: Booleans) -> np.ndarray:
        """How many of these regions share a face with each."""
        pairs, at_face = self._contacts
        pairs = pairs[at_face]
        return np.bincount(pairs.ravel(), are_counted[pairs[:, ::-1]].ravel(), len(are_counted))

    def _parts(self, are_counted: Booleans, names: Integers) -> Booleans:
        """Whether each hole shares faces with such pieces under more than one name."""
        pairs, at_face = self._contacts
        holes, pieces = pairs[at_face & are_counted[pairs[:, 1]]].T
        holes = np.unique(np.c_[holes, names[pieces]], axis=0)[:, 0]
        return np.bincount(holes, minlength=len(names)) > 1

    def _are_in_lines(self, radius: float) -> Booleans:
        """A slanting line between objects is a chain of gaps that meet at corners."""
        chains, sums = self._groups(~self.is_piece[self._contacts[0][:, 1]])
        lengths = axis_lengths(sums, self.steps)[:, -1]
        spanned = ball(lengths / 2, len(self.steps)) / self.steps.prod()
        is_line = spanned > _Tuned.line * sums[:, 0, 0]
        is_line &= lengths > max(radius, _Tuned.shortest_line)
        is_line[chains[self.is_outside]] = True  # It leads out of the mask.
        return is_line[chains]

    def _are_middles(self, distance: Floats) -> Booleans:
        """Whether each hole is the middle of one ring-shaped object."""
        around, sums = self._groups(self._contacts[1])
        whole = sums[:, 0, 0]
        is_ring = ellipse_excess(sums) < _Tuned.ring_excess * whole
        is_ring &= whole < _Tuned.ring * typical(whole[np.unique(around[self.is_piece])])
        is_middle = (
            self.is_hole & is_ring[around] & (self.sizes >= _Tuned.ring_hole * whole[around])
        )
        is_middle &= ellipse_excess(self.sums) < _Tuned.hole_excess * self.sizes
        if not is_middle.any():
            return is_middle
        # A ring that falls into ellipses at its necks is a ring of objects.
        rings = np.isin(around, around[is_middle])[self.labels]
        lines = (rings.any(tuple({*range(rings.ndim)} - {axis})) for axis in range(rings.ndim))
        near = np.ix_(*(ndimage.binary_dilation(each, iterations=3) for each in lines))
        beads = cut_at_necks(distance[near] * rings[near], self.steps)
        parts, ring_of = moments(beads), around[by_label(beads, self.labels[near] * (beads > 0))]
        excess = np.bincount(ring_of, ellipse_excess(parts), len(sums))
        size = np.bincount(ring_of, parts[:, 0, 0], len(sums))
        return is_middle & (excess > _Tuned.bead_excess * size)[around]


def _are_specks(sizes: np.ndarray, n_dims: int) -> Booleans:
    """Small beside the others, and also too small to have a shape."""
    largest = float(ball(_Tuned.speck_radius, n_dims))
    return sizes < min(largest, _Tuned.speck**n_dims * typical(sizes))
