"""How rough an image is at each place, by direction and scale."""

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.compiled import kernel

f32 = np.float32

TEXTURE_REACH = 4  # pixels; a block must also start at a multiple of it to match the whole
_DIRECTIONS = np.array([(0, 1), (1, 1), (1, 0), (1, -1)])
N_DIRECTIONS = len(_DIRECTIONS)
_FLOOR = f32(0.5)  # of lightness; anything fainter counts as smooth


def texture_energy(lightness: Floats) -> Floats:
    """Log energy of (Z, Y, X) lightness within each slice, in 4 directions at each of 2 scales.

    Returns (8, Z, Y / 2, X / 2), the sizes rounded up: texture needs no finer grid.
    """
    _, height, width = lightness.shape
    fine = np.pad(lightness, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2)), "edge")
    coarse = np.pad(_halve(fine[:, 1:-1, 1:-1]), ((0, 0), (1, 1), (1, 1)), "edge")
    energies = np.concatenate([_halve(_energy(fine)), _energy(coarse)])
    energies += _FLOOR
    return np.log(energies, out=energies)


def _halve(planes: Floats) -> Floats:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * f32(0.25)


def _energy(padded: Floats) -> Floats:
    depth, height, width = padded.shape
    energy = np.empty((N_DIRECTIONS, depth, height - 2, width - 2), f32)
    _oriented_energy(padded, _DIRECTIONS, energy)
    return energy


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
