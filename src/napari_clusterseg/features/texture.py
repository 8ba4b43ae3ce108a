"""How rough an image is at each place, by direction and scale."""

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.compiled import kernel

f32 = np.float32

N_SCALES = 2
TEXTURE_REACH = 2 * 2**N_SCALES  # pixels
_DIRECTIONS = np.array([(0, 1), (1, 1), (1, 0), (1, -1)])
N_DIRECTIONS = len(_DIRECTIONS)
_FLOOR = f32(0.5)  # of lightness; anything fainter counts as smooth


def texture_energy(lightness: Floats) -> Floats:
    """Log energy of (Z, Y, X) lightness within each slice, in 4 directions at each scale.

    Returns (4 * N_SCALES, Z, Y / 2, X / 2), the sizes rounded up: texture needs no finer grid.
    """
    level = lightness
    height, width = ((size + 1) // 2 for size in lightness.shape[1:])
    energies = np.empty((N_SCALES, len(_DIRECTIONS), len(level), height, width), f32)
    for scale in range(N_SCALES):
        _, rows, columns = level.shape
        padded = np.pad(level, ((0, 0), (1, 1 + rows % 2), (1, 1 + columns % 2)), "edge")
        energy = np.empty(
            (len(_DIRECTIONS), len(level), rows + rows % 2, columns + columns % 2), f32
        )
        _oriented_energy(padded, _DIRECTIONS, energy)
        if scale == 0:
            energy = _halve(energy)
        grown = 2 ** max(scale - 1, 0)
        energies[scale] = energy.repeat(grown, -2).repeat(grown, -1)[..., :height, :width]
        level = _halve(padded[:, 1:-1, 1:-1])
    energies += _FLOOR
    return np.log(energies, out=energies).reshape(-1, len(level), height, width)


def _halve(planes: Floats) -> Floats:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * f32(0.25)


@kernel
def _oriented_energy(padded: Floats, directions: np.ndarray, energy: Floats) -> None:
    """The magnitude of the smallest quadrature pair: a first and a second difference."""
    _, depth, height, width = energy.shape
    for direction, (dy, dx) in enumerate(directions):
        for z in range(depth):
            for y in range(height):
                before = padded[z, y + 1 - dy, 1 - dx :]
                here, after = padded[z, y + 1, 1:], padded[z, y + 1 + dy, 1 + dx :]
                row = energy[direction, z, y]
                for x in range(width):
                    odd = f32(0.5) * (after[x] - before[x])
                    even = here[x] - f32(0.5) * (after[x] + before[x])
                    row[x] = np.sqrt(odd * odd + even * even)
