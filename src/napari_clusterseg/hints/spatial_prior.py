"""What a pixel's place says about its class: how near it lies to the strokes of each.

It is worked out on a reduced level, as log odds of shape (k, Z, Y, X) for each painted frame.
Distances are geodesic: crossing an edge counts as far.
"""

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Spacing
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.kmeans import group_means

_ROUND_TRIPS = 3  # of sweeps; a path that winds more often is found a little too long


class _Tuned:
    """The tuned constants of the spatial prior. Weights are in log odds."""

    flat_cost = 0.05  # of a step across a typical gradient
    side = 100  # steps across the level, whatever its number of cells
    near = 0.5  # distance within which all cells are about as near
    in_training = 0.3  # of its weight in the result
    margin = 2.0  # log odds by which a stroke should win on its own pixels
    reserve = 1.5  # times what it lacks, since a claim fades before the thing's rim
    claim = 15.0  # the most log odds that it gets for that
    twin_weight = 40.0  # between two classes that look the same
    twin_gap = 0.05
    twin_texture = 0.1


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
    lengths = np.multiply(spacing, _Tuned.side / np.multiply(spacing, shape)[1:].prod() ** 0.5)
    flat = _Tuned.flat_cost * lengths.reshape(3, 1, 1, 1)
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
                        row[x] = np.minimum(row[x], found[z - way, y, x] + costs[0, z + back, y, x])
                if 0 <= y - way < height:
                    for x in range(width):
                        row[x] = np.minimum(row[x], found[z, y - way, x] + costs[1, z, y + back, x])
                for x in range(1, width):
                    row[x] = min(row[x], row[x - 1] + costs[2, z, y, x])
                for x in range(width - 1, 0, -1):
                    row[x - 1] = min(row[x - 1], row[x] + costs[2, z, y, x])


class SpatialPrior:
    """The strokes of one frame, as the `classes` of painted pixels and their (3, n) `cells`."""

    def __init__(self, classes: Integers, cells: Integers, costs: Floats, likeness: Floats) -> None:
        self._classes, self._cells, self._costs = classes, cells, costs
        self._n_classes = len(likeness)
        self._near = -np.log(_Tuned.near + self._distances(0))
        absent = np.isinf(self._near)  # That class is painted in other frames only.
        self._near[absent] = self._near[~absent].mean()
        behind = [
            (alike.reshape(-1, 1, 1, 1) * (own - self._near)).min(axis=0)
            for own, alike in zip(self._near, likeness, strict=True)
        ]
        self._twins = _Tuned.twin_weight * np.array(behind)

    def _distances(self, start: Floats | float) -> Floats:
        starts = np.full((self._n_classes, *self._costs.shape[1:]), np.inf, np.float32)
        starts[self._classes, *self._cells] = start
        return distances(starts, self._costs)

    def in_training(self, cells: Integers) -> Floats:
        """Nearness counts less than in the result, or the features learn the strokes' layout."""
        return _Tuned.in_training * self._near[:, *cells] + self._twins[:, *cells]

    def log_odds(self, scores: Floats, strokes: Integers) -> Floats:
        """Nearness, given the features' `scores` at the painted pixels, and their strokes.

        A stroke that they get wrong claims the thing that it lies on, the more so the more wrong.
        """
        is_own = np.arange(self._n_classes)[:, None] == self._classes
        behind = np.where(is_own, -np.inf, scores).max(axis=0) - (scores * is_own).sum(axis=0)
        stroke = np.unique(strokes, return_inverse=True)[1]
        lack = group_means(behind[:, None], stroke)[stroke, 0] + _Tuned.margin
        claims = np.clip(_Tuned.reserve * lack, 1e-9, _Tuned.claim)
        return self._near + self._twins + np.exp(-self._distances(-np.log(claims)))


def likeness(looks: Floats, textures: Floats, classes: Integers) -> Floats:
    """(k, k): near 1 for twins, two classes that look the same and can be parted only by place."""
    means = group_means(np.vstack([looks, _Tuned.twin_texture * textures]).T, classes)
    spreads = group_means(np.square(looks.T - means[classes, : len(looks)]), classes).sum(axis=1)
    gaps = np.square(means[:, None] - means).sum(axis=2) + spreads + spreads[:, None]
    return np.exp(-gaps / _Tuned.twin_gap).astype(np.float32)
