"""How far each cell of a reduced level is from a stroke, when crossing an edge counts as far."""

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Spacing
from napari_clusterseg.compiled import kernel

_FLAT_COST = 0.05  # of a step across a typical gradient
_SIDE = 100  # steps across the level, whatever its number of cells
_ROUND_TRIPS = 3  # of sweeps; a path that winds more often is found a little too long


def step_costs(colours: Floats, spacing: Spacing) -> Floats:
    """(3, Z, Y, X): the cost of the step to each cell from the one before it along each axis."""
    shape = colours.shape[1:]
    changes = np.stack(
        [
            np.sqrt(np.square(np.diff(colours, axis=a, prepend=colours.take([0], a))).sum(axis=0))
            for a in (1, 2, 3)
        ]
    )
    typical = np.sqrt(np.square(changes).sum(axis=0)).mean() or 1
    lengths = np.multiply(spacing, _SIDE / np.multiply(spacing, shape)[1:].prod() ** 0.5)
    flat = _FLAT_COST * lengths.reshape(3, 1, 1, 1)
    return (flat + lengths[1:].mean() * np.square(changes / typical)).astype(np.float32)


def distances(starts: Floats, costs: Floats) -> Floats:
    """The cheapest path to each of (k, Z, Y, X) cells, given what it costs to start at each."""
    found = starts.astype(np.float32)
    for each in found:
        if each.min() < np.inf:
            _sweep(each, costs)
    return found


@kernel
def _sweep(found: Floats, costs: Floats) -> None:
    depth, height, width = found.shape
    for sweep in range(2 * _ROUND_TRIPS):
        back = sweep % 2
        way = 1 - 2 * back
        for z in range(back * (depth - 1), -1 if back else depth, way):
            for y in range(back * (height - 1), -1 if back else height, way):
                row = found[z, y]
                if 0 <= z - way < depth:
                    for x in range(width):
                        row[x] = min(row[x], found[z - way, y, x] + costs[0, z + back, y, x])
                if 0 <= y - way < height:
                    for x in range(width):
                        row[x] = min(row[x], found[z, y - way, x] + costs[1, z, y + back, x])
                for x in range(1, width):
                    row[x] = min(row[x], row[x - 1] + costs[2, z, y, x])
                for x in range(width - 1, 0, -1):
                    row[x - 1] = min(row[x - 1], row[x] + costs[2, z, y, x])
