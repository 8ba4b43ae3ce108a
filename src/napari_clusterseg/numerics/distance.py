"""The distance from each pixel of a mask to the background, and the basins of that map."""

import math
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel

_STRIP_PIXELS = 2**18
_BUNDLE = 16  # lines, whose float32 values share a line of the cache


def distance_map(mask: Booleans, steps: Floats) -> Floats:
    """As SciPy's `distance_transform_edt`, in float32 (Felzenszwalb and Huttenlocher, 2012).

    Examples
    --------
    >>> distance_map(np.array([[False, True, True]]), np.array([1, 0.5])).tolist()
    [[0.0, 0.5, 1.0]]
    """
    squared = np.multiply(mask, np.float32(np.square(mask.shape * steps).sum()), order="C")
    for axis, step in enumerate(steps.tolist()):
        sheets = squared.reshape(math.prod(mask.shape[:axis]), mask.shape[axis], -1)
        n_bundles = len(sheets) * -(-sheets.shape[2] // _BUNDLE)
        strip = 1 + n_bundles * _STRIP_PIXELS // mask.size
        map_strips(partial(_sweep, sheets, step**2), n_bundles, strip)
    return np.sqrt(squared, out=squared)


@kernel
def _sweep(sheets: Floats, weight: float, start: int, stop: int) -> None:
    """Along the middle axis. Lines are copied out in bundles, since each spans much memory."""
    _, length, width = sheets.shape
    lines, scratch = np.empty((_BUNDLE, length + 1), np.float32), np.empty((3, length + 1))
    for bundle in range(start, stop):
        z, left = divmod(bundle, -(-width // _BUNDLE))
        sheet, left = sheets[z], left * _BUNDLE
        count = min(_BUNDLE, width - left)
        if width == 1:
            _to_lower_envelope(sheet.reshape(-1), weight, scratch[0], scratch[1], scratch[2])
            continue
        for y in range(length):
            for x in range(count):
                lines[x, y] = sheet[y, left + x]
        for x in range(count):
            _to_lower_envelope(lines[x, :length], weight, scratch[0], scratch[1], scratch[2])
        for y in range(length):
            for x in range(count):
                sheet[y, left + x] = lines[x, y]


@kernel
def _to_lower_envelope(
    line: Floats, weight: float, places: Floats, heights: Floats, starts: Floats
) -> None:
    """Each value becomes the least of value + weight * offset^2 along the line."""
    first = 0
    while first < len(line):
        if line[first] == 0:
            first += 1
            continue
        stop, least = first, np.inf
        while stop < len(line) and line[stop] > 0:
            stop, least = stop + 1, min(least, line[stop])
        if first > 0 and stop < len(line) and 4 * least >= weight * (stop - first + 1) ** 2:
            for x in range(first, stop):  # Only the zeros count, as always along the first axis.
                line[x] = weight * min(x - first + 1, stop - x) ** 2
        else:  # Nothing beyond the zeros at a run's ends is nearer than they are.
            top = -1
            for x in range(max(first - 1, 0), min(stop + 1, len(line))):
                height, start = line[x] / weight + x * x, -1.0
                while top >= 0:
                    start = (height - heights[top]) / (2 * (x - places[top]))
                    if start > starts[top]:
                        break
                    top -= 1
                top += 1
                places[top], heights[top], starts[top] = x, height, start
            for x in range(stop - 1, first - 1, -1):
                while top > 0 and starts[top] > x:
                    top -= 1
                line[x] = weight * (heights[top] + x * (x - 2 * places[top]))
        first = stop + 1


class Basins(NamedTuple):
    """The pixels that climb to each peak of a map, numbered from 1; and where they meet."""

    labels: Integers
    peaks: Floats
    """Each basin's greatest height."""
    pairs: Integers
    """(n, 2): basins that touch, the lower number first."""
    passes: Floats
    """The greatest height on each border; 0 where two meet only at corners."""
    side_by_side: Booleans
    """Whether such a corner is on a body's side, rather than where a thin line runs on."""

    @classmethod
    def of(cls, heights: Floats, low: float) -> Self:
        """Of a map that is 0 on the background. Corners count only at pixels below `low`."""
        padded = np.pad(heights.astype(np.float32, copy=False), 1)
        labels, steps = np.zeros(padded.shape, np.int32), neighbour_steps(padded.shape)
        arrays = labels.ravel(), padded.ravel(), steps.sum(axis=1), steps
        peaks, contacts = _climb(*arrays), _contacts(*arrays, low)
        pairs, which = distinct_pairs(*contacts[:, :2].T)
        passes = np.zeros(len(pairs))
        np.maximum.at(passes, which, contacts[:, 2])
        inner = labels[(slice(1, -1),) * heights.ndim].copy()
        return cls(inner, peaks, pairs, passes, np.bincount(which, contacts[:, 3]) > 0)


def neighbour_steps(shape: tuple[int, ...]) -> Integers:
    """(n, d) flat steps along each axis: across the faces in order, then edges and corners."""
    steps = np.argwhere(np.ones((3,) * len(shape))) - 1
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (steps * strides)[np.argsort(abs(steps).sum(axis=1), kind="stable")[1:]]


def distinct_pairs(first: np.ndarray, second: np.ndarray) -> tuple[Integers, Integers]:
    """The (n, 2) distinct pairs of labels, the lower first; and which of them each given one is."""
    lower, upper = np.sort(np.array([first, second], np.int64), axis=0)
    count = upper.max(initial=0) + 1
    keys, which = np.unique(lower * count + upper, return_inverse=True)
    return np.column_stack(np.divmod(keys, count)), which


@kernel
def _count_inside(heights: Floats, at: int, steps: Integers, sign: int) -> int:
    """How many of the face neighbours that lie towards a corner, or away from it, are not 0."""
    count = 0
    for step in steps:
        count += step != 0 and heights[at + sign * step] > 0
    return count


@kernel
def _climb(labels: Integers, heights: Floats, offsets: Integers, steps: Integers) -> Floats:
    """Give each pixel the number of the peak that steepest steps lead to. Ties go backwards."""
    ways, peaks, count = np.zeros(len(labels), np.uint8), np.zeros(len(labels) // 2 + 1), 0
    n_faces = 2 * steps.shape[1]
    for at in range(len(labels)):
        if heights[at] > 0:
            top, way = heights[at], -1
            for index in range(len(offsets)):
                if index == n_faces and way >= 0:
                    break  # Only a slanting ridge needs the corners.
                if index >= n_faces and not _count_inside(heights, at, steps[index], 1):
                    continue  # That corner lies across a gap.
                height = heights[at + offsets[index]]
                is_higher = (height > top) | ((height == top) & (offsets[index] < 0))
                top, way = max(top, height), index if is_higher else way
            ways[at] = way + 1
            if way < 0:
                count += 1
                labels[at], peaks[count] = count, top
    for start in range(len(labels)):
        if ways[start]:
            end = at = start
            while not labels[end]:
                end += offsets[ways[end] - 1]
            while at != end:
                labels[at] = labels[end]
                at += offsets[ways[at] - 1]
    return peaks[: count + 1].copy()


@kernel
def _contacts(
    labels: Integers, heights: Floats, offsets: Integers, steps: Integers, low: float
) -> Floats:
    """(n, 4) for pixels that meet: their labels, the height between them, and if at a side."""
    found, n_faces = [0.0][:0], 2 * steps.shape[1]
    for at in range(len(labels)):
        own = labels[at]
        if own:
            for index in range(n_faces // 2, len(offsets) if heights[at] < low else n_faces):
                there = at + offsets[index]
                if labels[there] == 0 or labels[there] == own:
                    continue
                behind = _count_inside(heights, at, steps[index], -1)
                ahead = _count_inside(heights, there, steps[index], 1)
                found.append(own)
                found.append(labels[there])
                found.append((heights[at] + heights[there]) / 2 * (index < n_faces))
                found.append(max(behind, ahead) > 1)
    return np.array(found).reshape(-1, 4)
