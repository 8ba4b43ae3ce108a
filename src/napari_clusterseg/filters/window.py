"""Windows that are about as long as they are wide, whatever the spacing."""

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Shape, Spacing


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


def flat_offsets(offsets: Integers, shape: tuple[int, ...]) -> Integers:
    """How far each (dz, dy, dx) leads in a flattened array whose shape ends in (Y, X)."""
    return offsets @ np.array([shape[-2] * shape[-1], shape[-1], 1])
