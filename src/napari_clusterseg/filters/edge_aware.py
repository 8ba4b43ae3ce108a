"""Smoothing that spreads far within a thing and stops at its edges."""

import numpy as np

from napari_clusterseg.arrays import Floats

_LEAST_LINK = np.float32(1e-9)  # products of weaker ones would turn subnormal and slow


def spread(planes: Floats, down: Floats, along: Floats, n_levels: int) -> Floats:
    """Smooth (..., Y, X) planes up to 2**n_levels - 1 pixels away.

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
