"""Separable smoothing: the Gaussian blur and the local mean."""

import math
from collections.abc import Sequence

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Shape
from napari_clusterseg.compiled import kernel
from napari_clusterseg.threads import map_strips

_TRUNCATE = 3  # sigmas
_STRIP_PIXELS = 2**17


def gaussian_reach(sigma: Sequence[float]) -> Shape:
    z, y, x = (math.floor(_TRUNCATE * each + 0.5) for each in sigma)
    return z, y, x


def gaussian_blur(planes: Floats, sigma: Sequence[float]) -> Floats:
    """Blur with a width in pixels along each of Z, Y and X. 0 leaves an axis alone."""
    taps = [
        np.exp(-0.5 * np.square(np.arange(-reach, reach + 1) / (width or 1)))
        for width, reach in zip(sigma, gaussian_reach(sigma), strict=True)
    ]
    return _smooth(planes, taps)


def local_mean(planes: Floats, reach: Shape) -> Floats:
    return _smooth(planes, [np.ones(2 * side + 1) for side in reach])


def _smooth(planes: Floats, taps: Sequence[Floats]) -> Floats:
    """Average with odd, symmetric weights along each of Z, Y and X."""
    planes = np.require(planes, np.float32, ["C", "W"])
    n_channels, depth, height, width = planes.shape
    across_slices, across_rows, along_row = ((t / t.sum()).astype(np.float32) for t in taps)
    if depth > 1 and len(across_slices) > 1:
        unchanged = np.ones(1, np.float32)
        planes = _smooth_sheets(planes.reshape(n_channels, depth, -1), across_slices, unchanged)
    smooth = _smooth_sheets(planes.reshape(-1, height, width), across_rows, along_row)
    return smooth.reshape(n_channels, depth, height, width)


def _smooth_sheets(sheets: Floats, down: Floats, along: Floats) -> Floats:
    n_sheets, height, width = sheets.shape
    rows = np.pad(np.arange(height), len(down) // 2, "symmetric")
    margin = len(along) // 2
    columns = np.pad(np.arange(width), margin, "symmetric") if margin else np.zeros(0, np.intp)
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
        target = out[sheet, y]
        for x in range(width):
            middle[x] = 0
            target[x] = 0
        for tap in range(len(down)):
            _add_scaled(middle, sheets[sheet, rows[y + tap]], down[tap], width)
        for x in range(margin):
            line[x] = middle[columns[x]]
            middle[width + x] = middle[columns[margin + width + x]]
        for tap in range(len(along)):
            _add_scaled(target, line[tap:], along[tap], width)


@kernel
def _add_scaled(total: Floats, values: Floats, weight: np.float32, count: int) -> None:
    for x in range(count):
        total[x] += weight * values[x]
