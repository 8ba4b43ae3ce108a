"""Grow a cell around each nucleus: by a distance, or in a stain of the cytoplasm or the membranes.

In a stain, each pixel goes to the nucleus with the easiest path to it, where both distance and
changes of brightness count (after Jones, Carpenter and Golland, 2005). Where cells end is ours.
"""

import heapq
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import scipy

from napari_clusterseg.core import cache, tiles
from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats, Integers, is_lazy
from napari_clusterseg.core.image import Block, Image, Spacing
from napari_clusterseg.core.limits import has_memory, require_memory
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import flat_offsets, gaussian_blur, offsets_within
from napari_clusterseg.objects.measurements import LabelledImage
from napari_clusterseg.objects.runs import Runs

_STAGE = "Growing cells"
_BYTES_A_PIXEL = 80
_ROOM_TO_SPARE = 8


class _Tuned:
    """Lengths are in widths of a nucleus. A contrast is that of the stain next to the nuclei."""

    blur = 0.05
    blur_pixels = 1, 3  # the least and the most
    collar = 0.25  # where a cell's own brightness is read
    reach = 2.0  # within which a cell's border is expected
    tail = 0.03  # the share of those pixels that is taken for background or membrane
    walled = 1.25  # how much more they must rise than fall, for a stain of the membranes
    block = 0.3  # over which the background is averaged
    stiffness = 0.01  # keeps the background level where little of it shows
    rounds = 8  # of fitting it
    edge = 0.17  # of the contrast, at which a cell ends
    noise = 4.0  # deviations, which a cell must exceed
    gap = 0.2  # of a nucleus's size; anything smaller and dark is no background
    wall = 0.3  # of the membranes' contrast
    distance_cost = 0.3  # of one width, beside a change by the whole contrast
    climb_cost = 0.3  # towards a border, beside 1 away from it


def grown(
    objects: LabelledImage,
    stain: Image | None,
    distance: float | None,
    removed: Mapping[int, Runs],
    progress: Progress,
) -> AnyArray:
    """Cells with the numbers of their objects; lazy only if they are too large for memory.

    The objects that were `removed` from each frame keep their room, so no neighbour takes it.
    """
    labels = objects.labels
    if stain is None:
        assert distance is not None
        halo = np.minimum(np.ceil(np.divide(distance, labels.spacing)), labels.frame_shape)
    else:
        halo = np.array(labels.frame_shape)  # The stain is judged as a whole.
        advice = "Grow them by a distance, or work on a part of the image."
        require_memory(_BYTES_A_PIXEL * math.prod(halo), "Growing cells in a channel", advice)
    guides = {"hints": labels.data} | {n: g for n, g in labels.guides.items() if n == "mask"}
    image = replace(stain or labels, guides=guides, extra_views=(), exposure=None)
    z, y, x = halo.astype(int).tolist()
    work = partial(_grow_block, stain is not None, distance, removed)
    dtype = labels.data.dtype
    cells = tiles.map_tiles(
        image, work, halo=(z, y, x), dtype=dtype, progress=progress, stage=_STAGE
    )
    if is_lazy(cells) and has_memory(_ROOM_TO_SPARE * cells.nbytes):  # Or each use grows them anew.
        (cells,) = tiles.compute([cells], progress, _STAGE)
    return labels.to_user_axes(cells[0])


def _grow_block(
    has_stain: bool, distance: float | None, removed: Mapping[int, Runs], block: Block, _: Progress
) -> Integers:
    assert block.hints is not None
    seeds, absent = block.hints, np.zeros(0, int)
    if block.frame in removed:
        others = removed[block.frame].within(block.window)
        drawn = others.drawn(block.shape, others.ids)
        # One that has been painted over, or whose number is in use again, is forgotten.
        absent = np.setdiff1d(others.ids, np.append(drawn[seeds != 0], Runs.of(seeds).ids))
        seeds = np.where(np.isin(drawn, absent), drawn, seeds.astype(np.int64))
    if not len(runs := Runs.of(seeds)):
        return block.hints[None]
    # Removing an object leaves these seeds as they were, and so costs no second growth.
    shapes, valid = cache.digest(runs.fingerprints), cache.digest(block.valid)
    stain = cache.digest(block.pixels) if has_stain else block.shape
    key = _STAGE, shapes, valid, stain, block.spacing, distance
    cells = cache.cached(key, partial(_cells, runs, block, has_stain, distance))
    numbers = np.append(0, np.where(np.isin(runs.ids, absent), 0, runs.ids))
    return numbers.astype(block.hints.dtype)[cells][None]


def _cells(runs: Runs, block: Block, has_stain: bool, distance: float | None) -> Integers:
    """Numbered by position in `runs.ids`, from 1."""
    seeds = runs.drawn(block.shape, np.arange(1, len(runs) + 1, dtype=np.int32))
    away, nearest = _nearest(seeds, block.spacing)
    room = away <= (np.inf if distance is None else distance * (1 + 1e-9))
    if block.valid is not None:
        room &= block.valid | (seeds > 0)
    if not has_stain or block.is_empty:
        return nearest * room
    width = float(np.median((runs.high - runs.low)[:, 1:] @ block.spacing[1:]) / 2)
    widths = width / np.array(block.spacing)  # in pixels along each axis
    widths[0] *= block.shape[0] > 1
    stain = _smoothed(block, widths)
    is_collar = (away > 0) & (away <= max(_Tuned.collar * width, 2 * min(block.spacing[1:])))
    around = (away > 0) & (away <= _Tuned.reach * width)
    if not is_collar.any():
        return seeds
    sums, counts = (
        np.bincount(nearest[is_collar], w, len(runs) + 1) for w in (stain[is_collar], None)
    )
    levels = np.where(counts > 0, sums / np.maximum(counts, 1), stain[is_collar].mean())
    own = levels.astype(np.float32)[nearest]
    rises = (stain - own)[around]
    low, middle, high = np.quantile(rises, [_Tuned.tail, 0.5, 1 - _Tuned.tail])
    is_walled = rises.mean() > 0 and high > -_Tuned.walled * low
    if is_walled and middle < high / 4:
        heights, nobody = stain / high, _behind_walls(stain, seeds, high, widths, runs.sizes)
        seeds = np.where(nobody, -1, seeds)
    else:
        sign = np.float32(-1 if is_walled else 1)  # Bright all around is a background.
        heights, is_cell = _cytoplasm(sign * stain, sign * own, is_collar, widths)
        room &= _without_small_gaps(is_cell | (seeds > 0), _Tuned.gap * np.median(runs.sizes))
    return _spread(np.where(room, seeds, -1), seeds < 0, heights, np.divide(block.spacing, width))


def _nearest(seeds: Integers, spacing: Spacing) -> tuple[Floats, Integers]:
    """The distance to the nearest seed, and its number."""
    squeezed = seeds[0] if len(seeds) == 1 else seeds
    away, places = scipy.ndimage.distance_transform_edt(
        squeezed == 0, spacing[-squeezed.ndim :], return_indices=True
    )
    return away.reshape(seeds.shape), squeezed[*places].reshape(seeds.shape)


def _smoothed(block: Block, widths: Floats) -> Floats:
    stain = block.pixels.mean(axis=0, dtype=np.float64)
    valid = np.broadcast_to(True if block.valid is None else block.valid, stain.shape)
    stain = np.where(valid, stain - stain[valid].min(), 0)
    sigma = widths / widths.max() * np.clip(_Tuned.blur * widths.max(), *_Tuned.blur_pixels)
    return gaussian_blur((stain / (stain.max() or 1))[None], sigma.tolist())[0]


def _cytoplasm(
    stain: Floats, own: Floats, is_collar: Booleans, widths: Floats
) -> tuple[Floats, Booleans]:
    """Heights that rise towards the cells' borders, and what is no background."""
    background = _background(stain, own, is_collar, widths)
    above, contrasts = stain - background, own - background
    contrast = float(np.median(contrasts[is_collar]))
    noise = math.sqrt(np.square(above[above < 0]).sum() / max(np.count_nonzero(above < 0), 1))
    least = _Tuned.noise * noise
    heights = -np.log(np.maximum(above + least, 0) + _Tuned.edge * max(contrast, least, 1e-6))
    if contrast <= least:  # The cells fill the field.
        return heights, np.ones(stain.shape, bool)
    least = np.clip(least, _Tuned.edge**2 * contrast, contrast / 2)
    return heights, above > np.maximum(_Tuned.edge * contrasts, least)


def _background(stain: Floats, own: Floats, is_collar: Booleans, widths: Floats) -> Floats:
    """(Y, X): a quadratic surface, which follows uneven light, through all that is far too dark."""
    sides = np.maximum(np.rint(_Tuned.block * widths), (1, 4, 4)).astype(int)
    sides[1:] = np.minimum(sides[1:], stain.shape[1:])
    means = scipy.ndimage.uniform_filter(stain, sides)[:, :: sides[1], :: sides[2]]
    y, x = (np.polynomial.legendre.legvander(np.linspace(-1, 1, n), 2) for n in stain.shape[1:])
    terms = np.einsum("yi,xj->yxij", y[:: sides[1]], x[:: sides[2]]).reshape(*means.shape[1:], 9)
    weights = np.append(np.quantile(means, _Tuned.tail / 3), np.zeros(8))
    margin = _Tuned.edge / 2 * max(np.median(own[is_collar]) - weights[0], 0)
    stiffness = np.diag([0] + [_Tuned.stiffness] * 8)
    for _ in range(_Tuned.rounds):
        is_dark = means <= terms @ weights + margin
        if not is_dark.any():
            break
        known = np.broadcast_to(terms, (*means.shape, 9))[is_dark]
        normal = known.T @ known + len(known) * stiffness
        weights = np.linalg.solve(normal, known.T @ means[is_dark])
    return (y @ weights.reshape(3, 3) @ x.T).astype(np.float32)


def _without_small_gaps(is_cell: Booleans, least: float) -> Booleans:
    gaps = scipy.ndimage.label(~is_cell)[0]
    return is_cell | (np.bincount(gaps.ravel()) < least)[gaps]


def _behind_walls(
    stain: Floats, seeds: Integers, contrast: float, widths: Floats, sizes: Integers
) -> Booleans:
    """The rooms between membranes that hold no nucleus: background, or cells with none found."""
    ridges = scipy.ndimage.white_tophat(stain, 2 * np.rint(widths / 2).astype(int) + 1)
    # Thickened, so that a faint stretch of membrane is no door.
    thickness = 2 * np.rint(_Tuned.collar * widths / 2).astype(int) + 1
    rooms = scipy.ndimage.label(
        ~scipy.ndimage.maximum_filter(ridges > _Tuned.wall * contrast, thickness) | (seeds > 0)
    )[0]
    is_empty = np.bincount(rooms.ravel()) > np.median(sizes) / 2
    is_empty[rooms[seeds > 0]] = is_empty[0] = False
    return is_empty[rooms]


def _spread(cells: Integers, is_rival: Booleans, heights: Floats, steps: Floats) -> Integers:
    """Share the pixels that are 0 among the numbered ones and the rivals, whose share stays 0."""
    reach = (int(len(cells) > 1), 1, 1)
    margins = [(side, side) for side in reach]
    owners = np.pad(np.where(is_rival, np.iinfo(np.int32).max, cells), margins, constant_values=-1)
    offsets = offsets_within(reach)
    lengths = _Tuned.distance_cost * np.linalg.norm(offsets * steps, axis=1)
    heights = np.pad(heights.astype(np.float32), margins).ravel()
    owners = owners.astype(np.int32)
    _dijkstra(
        owners.ravel(), heights, flat_offsets(offsets, owners.shape), lengths, _Tuned.climb_cost
    )
    owners = owners[reach[0] : len(owners) - reach[0], 1:-1, 1:-1]
    return owners * ((owners > 0) & (owners < np.iinfo(np.int32).max))


@kernel
def _dijkstra(
    owners: Integers, heights: Floats, offsets: Integers, lengths: Floats, climb_cost: float
) -> None:
    costs = np.where(owners == 0, np.inf, 0.0)
    waiting = [(0.0, 0)][:0]
    for place in range(len(owners)):
        if owners[place] > 0:
            for offset in offsets:
                if owners[place + offset] == 0:
                    waiting.append((0.0, place))
                    break
    while waiting:
        cost, place = heapq.heappop(waiting)
        if cost > costs[place]:
            continue
        for k, offset in enumerate(offsets):
            rise = heights[place + offset] - heights[place]
            further = cost + lengths[k] + max(climb_cost * rise, -rise)
            if further < costs[place + offset]:
                costs[place + offset], owners[place + offset] = further, owners[place]
                heapq.heappush(waiting, (further, place + offset))
