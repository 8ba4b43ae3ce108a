"""Turn a class into separate objects, with no size to enter.

A distance watershed cuts the mask into basins. A cut stays only at a neck: a deep one, or a slight
one where two ellipses describe its sides better than one. No gap between objects is ever filled.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from skimage.morphology import local_maxima
from skimage.segmentation import watershed

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Image, Spacing, as_array
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent, within, within_several
from napari_clusterseg.numerics.adjacency import components
from napari_clusterseg.numerics.components import by_label, holes
from napari_clusterseg.objects.measurements import labels_as_image
from napari_clusterseg.objects.shapes import axis_lengths, ellipse_excess, moments, unit_ball

_BYTES_A_PIXEL = 80
_STAGE = "Splitting objects"


class _Tuned:
    """The tuned constants. A neck's depth is the share of its thinner side's radius that it lacks.

    An excess is `ellipse_excess` as a share of the size.
    """

    smoothing = 0.7  # pixels, of the distance map
    roughness = 0.3  # pixels of a neck's depth that come from the pixel grid
    ripple = 0.5  # pixels by which the grid varies a rod's radius in a plane
    rod_depth = 0.1  # a rod's or a worm's own width varies by less
    rod_length = 3.2  # widths
    ellipse = 0.06  # the most excess, in a plane, of a side that can show a neck with no depth
    ellipse_weight = 3.0  # of the better fit against the neck's depth, both as shares
    size_weight = 0.08  # of the smaller side's log size: a sliver needs more evidence
    speck = 1 / 3  # of a typical object's diameter
    speck_radius = 2.75  # pixels; anything larger is an object, whatever lies beside it
    pinhole = 0.1  # of a typical object
    line = 3.0  # a line fills less of the disc that spans it than 1 in this
    shortest_line = 10.0  # pixels; noise makes shorter rows of pinholes
    solid = 1.6  # pixels, the least radius of what a line parts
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
    if inside.any() and (values[inside] != values[inside][0]).any():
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
            found = _split_frame(frame, image.spacing, inner)
            sizes = np.bincount(found[found > 0])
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


def _split_frame(mask: Booleans, spacing: Spacing, progress: Progress) -> Integers:
    progress(_STAGE, 0, 4)
    gaps, chains = holes(mask), holes(mask, leak_at_corners=True)
    if len(mask) == 1:
        mask, gaps, chains = mask[0], gaps[0], chains[0]
    steps = np.divide(spacing[-mask.ndim :], min(spacing[-mask.ndim :]))
    distance = ndimage.distance_transform_edt(mask, steps)
    if gaps.any():
        progress(_STAGE, 1, 4)
        mask = mask | _inner_holes(mask, gaps, chains, distance, steps)
        distance = ndimage.distance_transform_edt(mask, steps)
    progress(_STAGE, 2, 4)
    return _cut_at_necks(mask, distance, steps, within(progress, _STAGE, 3, 4))


def _inner_holes(
    mask: Booleans, gaps: Integers, chains: Integers, distance: Floats, steps: Floats
) -> Booleans:
    """Pinholes and the middles of rings, but no gap between objects.

    A slanting line between objects is a row of `gaps` that meet at corners: one of the `chains`.
    """
    hollows = moments(gaps, int(gaps.max()))
    radius = float(np.quantile(distance[mask], 0.98))
    is_inner = hollows[:, 0, 0] <= _Tuned.pinhole * _ball(radius, mask.ndim) / steps.prod()
    is_inner |= _are_middles(mask, gaps, hollows, distance, steps)

    sums = moments(chains, int(chains.max()))
    lengths = axis_lengths(sums, steps)[:, -1]
    is_thin = _ball(lengths / 2, mask.ndim) > _Tuned.line * sums[:, 0, 0] * steps.prod()
    is_line = is_thin & (lengths > max(radius, _Tuned.shortest_line))
    is_line[0] = True  # It leads out of the mask.
    in_line = by_label(gaps, is_line[chains])
    in_line[0] = is_inner[0] = False

    pieces = ndimage.label(mask)[0]
    is_object = ~_are_specks(np.bincount(pieces[mask]), mask.ndim)
    is_inner &= in_line | ~_lie_between(gaps, pieces, is_object)
    if (lines := (is_inner & in_line)[gaps]).any():
        # A line may have breaks, so its sides are told apart as basins. Mottling has thin ones.
        beside = np.isin(pieces, pieces[ndimage.binary_dilation(lines)]) & mask
        basins, radii, _ = _basins(beside, distance, steps)
        is_inner &= ~(in_line & _lie_between(gaps, basins, radii > _Tuned.solid))
    return is_inner[gaps]


def _are_middles(
    mask: Booleans, gaps: Integers, hollows: Floats, distance: Floats, steps: Floats
) -> Booleans:
    """For each gap, given its moments, whether it is the middle of one ring-shaped object."""
    filled, count = ndimage.label(mask | (gaps > 0))
    around = by_label(gaps, filled)
    sums, sizes = moments(filled, count), hollows[:, 0, 0]
    whole = sums[:, 0, 0]
    is_ring = ellipse_excess(sums) < _Tuned.ring_excess * whole
    is_ring &= whole < _Tuned.ring * _typical(whole)
    is_middle = is_ring[around] & (sizes >= _Tuned.ring_hole * whole[around])
    is_middle &= ellipse_excess(hollows) < _Tuned.hole_excess * sizes
    if not is_middle.any():
        return is_middle
    # A ring that falls into ellipses at its necks is a ring of objects.
    beads = _cut_at_necks(mask & np.isin(filled, around[is_middle]), distance, steps, silent)
    parts, ring_of = moments(beads, int(beads.max())), by_label(beads, filled * (beads > 0))
    excess = np.bincount(ring_of, ellipse_excess(parts), count + 1)
    size = np.bincount(ring_of, parts[:, 0, 0], count + 1)
    return is_middle & (excess > _Tuned.bead_excess * size)[around]


def _lie_between(gaps: Integers, parts: Integers, counts: Booleans) -> Booleans:
    """For each gap, whether it borders more than one of the parts that count."""
    sides = np.where(gaps > 0, gaps + len(counts), parts * counts[parts])
    first, second = _borders(sides, sides)[0].T - len(counts)
    return np.bincount(second[(first < 0) & (second > 0)], minlength=gaps.max() + 1) > 1


def _basins(mask: Booleans, distance: Floats, steps: Floats) -> tuple[Integers, Floats, Floats]:
    """Cut between all peaks of the smoothed distance: the basins, their radii, and that map."""
    smoothing = _Tuned.smoothing / steps
    distance = ndimage.gaussian_filter(distance.astype(np.float32), smoothing) * mask
    peaks, count = ndimage.label(local_maxima(distance), np.ones((3,) * mask.ndim))
    basins = watershed(-distance, peaks, mask=mask)
    # A piece has no peak if it meets a larger one at a corner, or if it fills the image.
    rest, n_more = ndimage.label(mask & (basins == 0))
    basins, radii = np.where(rest > 0, rest + count, basins), np.zeros(count + n_more + 1, "f4")
    np.maximum.at(radii, basins.ravel(), distance.ravel())
    return basins, radii, distance


def _borders(basins: Integers, distance: np.ndarray) -> tuple[Integers, Floats]:
    """Each pair of touching basins, the lower first, and the greatest distance on their border."""
    pairs, widths = [], []
    for axis in range(basins.ndim):
        ids, heights = np.moveaxis(basins, axis, 0), np.moveaxis(distance, axis, 0)
        border = (ids[1:] != ids[:-1]) & (ids[1:] > 0) & (ids[:-1] > 0)
        pairs.append(np.sort(np.stack([ids[1:][border], ids[:-1][border]], axis=1)))
        widths.append((heights[1:][border] + heights[:-1][border]) / 2)
    distinct, which = np.unique(np.concatenate(pairs), axis=0, return_inverse=True)
    widest = np.zeros(len(distinct))
    np.maximum.at(widest, which.ravel(), np.concatenate(widths))
    return distinct, widest


def _cut_at_necks(mask: Booleans, distance: Floats, steps: Floats, progress: Progress) -> Integers:
    """Cut into basins, then undo each cut that has no evidence for it, the shallowest first."""
    basins, radii, distance = _basins(mask, distance, steps)
    n_dims, count = basins.ndim, len(radii) - 1
    sums = moments(basins, count)
    # By radius, since a sliver has a small area but the radius of the object that it belongs to.
    usual_size = _typical(_ball(radii, n_dims)) / steps.prod()
    pairs, widths = _borders(basins, distance)
    in_rod = _cuts_through_rods(pairs, widths, radii, sums[:, 0, 0], steps)
    joined = DisjointSet(range(count + 1))
    for done, cut in enumerate(np.argsort(-widths / radii[pairs].min(axis=1), kind="stable")):
        if done % 1024 == 0:
            progress(_STAGE, done, len(pairs))
        sides = [joined[basin] for basin in pairs[cut].tolist()]
        if sides[0] != sides[1] and (
            in_rod[cut] or not _is_neck(widths[cut], radii[sides], sums[sides], usual_size)
        ):
            joined.merge(*sides)
            sums[joined[sides[0]]] = sums[sides].sum(axis=0)
            radii[joined[sides[0]]] = radii[sides].max()
    return np.array([joined[basin] for basin in range(count + 1)], np.int32)[basins]


def _depth(width: Any, radii: Floats, step: float = 1) -> Any:
    return 1 - (width + _Tuned.roughness * step) / radii.min(axis=-1)


def _cuts_through_rods(
    pairs: Integers, widths: Floats, radii: Floats, sizes: Floats, steps: Floats
) -> Booleans:
    """The cuts within a long body of even width. Ellipses would fit it better piece by piece."""
    # A rod that slants through coarse slices seems to narrow at each.
    is_slight = _depth(widths, radii[pairs], (1 + steps.max()) / 2) < _Tuned.rod_depth
    bodies = components(len(radii), pairs[is_slight, 0], pairs[is_slight, 1])
    radius = np.zeros(bodies.max() + 1)
    np.maximum.at(radius, bodies, radii)
    shortest_rod = _Tuned.rod_length * 2 * radius * _ball(radius, len(steps) - 1) / steps.prod()
    return is_slight & (np.bincount(bodies, sizes) > shortest_rod)[bodies[pairs[:, 0]]]


def _is_neck(width: float, radii: Floats, sums: Floats, usual_size: float) -> bool:
    """Weigh a cut of this half-width, given the radii and the moments of its two sides."""
    n_across, sizes = sums.shape[-1] - 2, sums[:, 0, 0]
    if radii.max() - width < _Tuned.ripple / n_across:
        return False
    together, *apart = ellipse_excess(np.stack([sums[0] + sums[1], *sums]))
    depth = _depth(width, radii)
    if depth < 0 and min(apart / sizes) > _Tuned.ellipse * n_across:
        return False
    better_fit = (together - sum(apart)) / sizes.sum()
    smallness = max(0, math.log(usual_size / sizes.min()))
    return depth + _Tuned.ellipse_weight * better_fit >= _Tuned.size_weight * smallness


def _are_specks(sizes: Integers, n_dims: int) -> Booleans:
    """Small beside the others, and also too small to have a shape."""
    largest = _ball(_Tuned.speck_radius, n_dims)
    return sizes < min(largest, _Tuned.speck**n_dims * _typical(sizes))


def _ball(radius: Any, n_dims: int) -> Any:
    return unit_ball(n_dims) * radius**n_dims


def _typical(sizes: np.ndarray) -> float:
    """A median that neither a swarm of specks nor one huge clump can take over."""
    return float(np.quantile(sizes, 0.5, weights=np.sqrt(sizes), method="inverted_cdf"))
