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

    @classmethod
    def of(cls, heights: Floats, low: float) -> Self:
        """Of a map that is 0 on the background. Corners count only at pixels below `low`."""
        padded = np.pad(heights.astype(np.float32, copy=False), 1)
        labels, offsets = np.zeros(padded.shape, np.int32), _neighbours(padded.shape)
        peaks = _climb(labels.ravel(), padded.ravel(), offsets, 2 * heights.ndim)
        inner = labels[(slice(1, -1),) * heights.ndim].copy()
        return cls(inner, peaks, *_borders(labels, padded, low))


def touching(labels: Integers, at_corners: Booleans) -> tuple[Integers, Booleans]:
    """(n, 2) labels other than 0 that touch, the lower first, and whether they share a face.

    Corners count only at the pixels that `at_corners` marks.
    """
    heights = np.subtract(2, np.pad(at_corners, 1), dtype=np.float32)
    pairs, passes = _borders(np.pad(labels.astype(np.int32, copy=False), 1), heights, 1.5)
    return pairs, passes > 0


def _neighbours(shape: tuple[int, ...]) -> Integers:
    """Flat offsets: across the faces in ascending order, then across edges and corners."""
    steps = np.argwhere(np.ones((3,) * len(shape))) - 1
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    return (steps @ strides)[np.argsort(abs(steps).sum(axis=1), kind="stable")[1:]]


def _borders(labels: Integers, heights: Floats, low: float) -> tuple[Integers, Floats]:
    offsets = _neighbours(labels.shape)
    contacts = _contacts(labels.ravel(), heights.ravel(), offsets, 2 * labels.ndim, low)
    first, second = contacts[:, :2].astype(np.int64).T
    count = second.max(initial=0) + 1
    keys, which = np.unique(first * count + second, return_inverse=True)
    passes = np.zeros(len(keys))
    np.maximum.at(passes, which, contacts[:, 2])
    return np.column_stack(np.divmod(keys, count)), passes


@kernel
def _climb(labels: Integers, heights: Floats, offsets: Integers, n_faces: int) -> Floats:
    """Give each pixel the number of the peak that steepest steps lead to. Ties go backwards."""
    ways, peaks, count = np.zeros(len(labels), np.uint8), np.zeros(len(labels) // 2 + 1), 0
    for at in range(len(labels)):
        if heights[at] > 0:
            top, way = heights[at], -1
            for index in range(len(offsets)):
                if index == n_faces and way >= 0:
                    break  # Only a slanting ridge needs the corners.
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
    labels: Integers, heights: Floats, offsets: Integers, n_faces: int, low: float
) -> Floats:
    """(n, 3): two labels and the height between them, for each pair of pixels where they meet."""
    found = [0.0][:0]
    for at in range(len(labels)):
        own = labels[at]
        if own:
            for index in range(n_faces // 2, len(offsets) if heights[at] < low else n_faces):
                other = labels[at + offsets[index]]
                if other and other != own:
                    found.append(min(own, other))
                    found.append(max(own, other))
                    found.append(
                        (heights[at] + heights[at + offsets[index]]) / 2 * (index < n_faces)
                    )
    return np.array(found).reshape(-1, 3)
