"""Linear interpolation of a coarse grid at the pixels of a block."""

from collections.abc import Sequence

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Shape


def resampled(grid: Floats, cell: Sequence[float], origin: Shape, shape: Shape) -> Floats:
    """(C, *shape) values from a (C, Z, Y, X) grid whose cells are `cell` pixels wide."""
    for axis in (0, 2, 1):  # X before Y, because whole rows are much quicker to gather.
        last = grid.shape[1 + axis] - 1
        places = np.clip((origin[axis] + np.arange(shape[axis]) + 0.5) / cell[axis] - 0.5, 0, last)
        below = places.astype(np.intp)
        lower, upper = (grid.take(at, 1 + axis) for at in (below, np.minimum(below + 1, last)))
        upper -= lower
        upper *= (places - below).astype(np.float32).reshape(-1, *(1,) * (2 - axis))
        grid = np.add(lower, upper, out=lower)
    return grid
