"""Windows that follow the pixel spacing, smoothing, and interpolation, on (C, Z, Y, X) planes."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import PIL.Image

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Shape, Spacing
from napari_clusterseg.core.threads import map_strips, map_threads
from napari_clusterseg.numerics.compiled import kernel

_TRUNCATE = 3  # sigmas
_STRIP_PIXELS = 2**17
_LEAST_LINK = np.float32(1e-9)  # products of weaker ones would turn subnormal and slow


def relative_steps(spacing: Spacing) -> Floats:
    """The spacing in units of a pixel's shorter side. Thinner slices count as that thick."""
    return np.maximum(np.divide(spacing, min(spacing[1:])), 1)


def reach_of(radius: float, spacing: Spacing, depth: int) -> Shape:
    """The pixels along Z, Y and X that `radius` spans, in an image of `depth` slices."""
    z, y, x = np.floor(radius / relative_steps(spacing) + 0.5).astype(int).tolist()
    return z if depth > 1 else 0, y, x


def offsets_within(reach: Shape) -> Integers:
    """(n, 3): every (dz, dy, dx) of a window in reading order, so the centre is in the middle."""
    return np.argwhere(np.ones([2 * side + 1 for side in reach], bool)) - reach


def neighbour_weights(radius: int, spacing: Spacing, depth: int) -> Floats:
    """A (Z, Y, X) window of 1 / (1 + distance), with 0 at its centre.

    The weights sum to those of a plane of square pixels, so that one strength suits all images.
    """

    def window(spacing: Spacing, depth: int) -> Floats:
        reach = reach_of(radius, spacing, depth)
        distances = np.linalg.norm(offsets_within(reach) * relative_steps(spacing), axis=1)
        return ((distances > 0) / (1 + distances)).reshape([2 * side + 1 for side in reach])

    weights = window(spacing, depth)
    return (weights * window((1, 1, 1), 1).sum() / weights.sum()).astype(np.float32)


def mirrored(planes: Floats, reach: Shape) -> Floats:
    """A C-contiguous float32 copy of the planes, extended by `reach` on every side."""
    widths = [(0, 0), *((side, side) for side in reach)]
    return np.pad(np.ascontiguousarray(planes, np.float32), widths, "symmetric")


@lru_cache(maxsize=64)
def mirrored_range(size: int, margin: int) -> Integers:
    """The indices of a line that is mirrored by `margin` at both ends. Do not change them."""
    places = np.arange(-margin, size + margin) % (2 * size)
    return np.minimum(places, 2 * size - 1 - places)


@kernel
def copy_window(rows: Floats, lines: Integers, columns: Integers, window: Floats) -> None:
    """Fill a 2-D window with ``rows[np.ix_(lines, columns)]``, in a fraction of NumPy's time."""
    for y, line in enumerate(lines):
        for x in range(len(columns)):
            window[y, x] = rows[line, np.uint64(columns[x])]


def flat_offsets(offsets: Integers, shape: tuple[int, ...]) -> Integers:
    """How far each (dz, dy, dx) leads in a flattened array whose shape ends in (Y, X)."""
    return offsets @ np.array([shape[-2] * shape[-1], shape[-1], 1])


def gaussian_reach(sigma: Sequence[float]) -> Shape:
    z, y, x = (math.floor(_TRUNCATE * each + 0.5) for each in sigma)
    return z, y, x


def gaussian_blur(planes: Floats, sigma: Sequence[float]) -> Floats:
    """Blur with a width in pixels along each of Z, Y and X. 0 leaves an axis alone."""
    return _smooth(planes, *map(_taps, gaussian_reach(sigma), sigma))


def local_mean(planes: Floats, reach: Shape) -> Floats:
    return _smooth(planes, *map(_taps, reach))


@lru_cache(maxsize=64)
def _taps(reach: int, sigma: float = math.inf) -> Floats:
    taps = np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / (sigma or 1)))
    return (taps / taps.sum()).astype(np.float32)


def _smooth(
    planes: Floats, across_slices: Floats, across_rows: Floats, along_row: Floats
) -> Floats:
    """Average with odd, symmetric weights along each of Z, Y and X."""
    planes = np.require(planes, np.float32, ["C", "W"])
    n_channels, depth, height, width = planes.shape
    if depth > 1 and len(across_slices) > 1:
        planes = _smooth_sheets(planes.reshape(n_channels, depth, -1), across_slices, _taps(0))
    smooth = _smooth_sheets(planes.reshape(-1, height, width), across_rows, along_row)
    return smooth.reshape(n_channels, depth, height, width)


def _smooth_sheets(sheets: Floats, down: Floats, along: Floats) -> Floats:
    n_sheets, height, width = sheets.shape
    rows = mirrored_range(height, len(down) // 2)
    margin = len(along) // 2
    columns = mirrored_range(width, margin) if margin else rows  # Without a margin, none is read.
    out = np.empty_like(sheets)

    def smooth(start: int, stop: int) -> None:
        line = np.empty(width + 2 * margin, np.float32)
        _smooth_rows(sheets, down, along, rows, columns, line, out, start, stop)

    map_strips(smooth, n_sheets * height, max(1, _STRIP_PIXELS // width))
    return out


@kernel
def _smooth_rows(
    sheets: Floats,
    down: Floats,
    along: Floats,
    rows: np.ndarray,
    columns: np.ndarray,
    line: Floats,
    out: Floats,
    start: int,
    stop: int,
) -> None:
    _, height, width = sheets.shape
    margin = len(along) // 2
    middle = line[margin:]
    for row in range(start, stop):
        sheet, y = row // height, row % height
        for x in range(width):
            middle[x] = 0
            out[sheet, y, x] = 0
        for tap in range(len(down)):
            other, weight = rows[y + tap], down[tap]
            for x in range(width):
                middle[x] += weight * sheets[sheet, other, x]
        for x in range(margin):
            line[x] = middle[columns[x]]
            middle[width + x] = middle[columns[margin + width + x]]
        for tap in range(len(along)):
            weight = along[tap]
            for x in range(width):
                out[sheet, y, x] += weight * line[tap + x]


def spread(planes: Floats, down: Floats, along: Floats, n_levels: int) -> Floats:
    """Smooth (..., Y, X) planes up to 2**n_levels - 1 pixels away, but not across edges.

    `down` (..., Y - 1, X) and `along` (..., Y, X - 1) link neighbours with strengths in 0..1.
    Pixels 1, 2, 4, ... apart exchange values through the product of the links between them.
    """
    planes = planes.copy()
    links = [down, along.swapaxes(-1, -2)]
    for step in (2**level for level in range(n_levels)):
        for axis, lines in enumerate((planes, planes.swapaxes(-1, -2))):
            link = np.maximum(links[axis], _LEAST_LINK)
            flow = lines[..., step:, :] - lines[..., :-step, :]
            flow *= link / 3
            lines[..., step:, :] -= flow
            lines[..., :-step, :] += flow
            links[axis] = link[..., step:, :] * link[..., :-step, :]
    return planes


def resized(planes: Floats, height: int, width: int) -> Floats:
    """Interpolate the last two axes, averaging where they shrink."""
    if planes.shape[-2:] == (height, width):
        return planes
    result = np.empty((*planes.shape[:-2], height, width), np.float32)

    def resize(index: tuple[int, ...]) -> None:
        plane = PIL.Image.fromarray(planes[index])
        result[index] = np.asarray(plane.resize((width, height), PIL.Image.Resampling.BILINEAR))

    map_threads(resize, list(np.ndindex(planes.shape[:-2])))
    return result


def resampled(grid: Floats, cell: Sequence[float], origin: Shape, shape: Shape) -> Floats:
    """(C, *shape) values from a (C, Z, Y, X) grid whose cells are `cell` pixels wide."""
    spans = zip(origin, shape, cell, grid.shape[1:], strict=True)
    places = [np.clip((at + np.arange(n) + 0.5) / side - 0.5, 0, m - 1) for at, n, side, m in spans]
    grid = grid[:, *(slice(int(each[0]), int(each[-1]) + 2) for each in places)]
    for axis in (0, 2, 1):  # X before Y, because whole rows are much quicker to gather.
        last, within = grid.shape[1 + axis] - 1, places[axis] - int(places[axis][0])
        if axis == 0 and last == 0 and shape[0] == 1:
            continue
        below = within.astype(np.intp)
        lower, upper = (grid.take(at, 1 + axis) for at in (below, np.minimum(below + 1, last)))
        upper -= lower
        upper *= (within - below).astype(np.float32).reshape(-1, *(1,) * (2 - axis))
        grid = np.add(lower, upper, out=lower)
    return grid
