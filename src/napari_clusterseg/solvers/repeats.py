"""Equal samples, as among counts, ratings and rounded measurements.

Their nearest neighbours are each other, so a neighbour graph falls into one piece for each value.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Integers
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.neighbors import nearest
from napari_clusterseg.solvers.preparation import joined, prepare
from napari_clusterseg.solvers.views import Scaling, View

_HARMLESS = 3  # equal samples; so few leave room for other neighbours
_DIRECTIONS = 6
_LONGEST_STEP = 1.5  # of the usual distance between distinct samples


def distinct_rows(views: Sequence[View]) -> tuple[Integers, Integers]:
    """The first of each set of equal samples, and the set of each sample."""
    rng = np.random.default_rng(0)
    checksums = np.zeros(views[0].n_samples, np.uint64)
    for table in (view.features for view in views):
        salts = rng.integers(2**64, size=table.shape[1], dtype=np.uint64) | 1
        if sparse.issparse(table):
            stored = table.tocoo()
            np.add.at(checksums, stored.row, _scrambled(stored.data, salts[stored.col]))
        else:
            checksums += _scrambled(table, salts).sum(axis=1)
    _, firsts, sets = np.unique(checksums, return_index=True, return_inverse=True)
    order = np.argsort(firsts)  # Checksums change with the units, and must not order anything.
    return firsts[order], np.argsort(order)[sets]


def _scrambled(values: np.ndarray, salts: Integers) -> Integers:
    bits = np.add(values, 0.0, dtype=np.float64).view(np.uint64)  # Adding 0 turns -0 into 0.
    bits = (bits ^ bits >> 32) * salts
    return bits ^ bits >> 29


def spread_repeats(
    views: Sequence[View],
    firsts: Integers,
    sets: Integers,
    scaling: Scaling,
    seed: int,
    progress: Progress,
) -> list[View]:
    """Undo rounding: move each repeat a random way towards the nearest distinct samples."""
    moves = np.bincount(sets)[sets] > _HARMLESS
    moves[firsts] = False
    if not moves.any():
        return list(views)
    others, sq_distances = nearest(joined(prepare(views, scaling))[firsts], _DIRECTIONS, progress)
    distances = np.sqrt(np.maximum(sq_distances, 1e-30))
    # A long step would build a bridge to another cluster.
    reach = np.minimum(1, _LONGEST_STEP * np.median(distances[:, 0]) / distances)

    rng, (rows,) = np.random.default_rng(seed), np.nonzero(moves)
    steps = rng.dirichlet(np.full(others.shape[1], 0.5), len(rows)) * reach[sets[rows]]
    steps *= np.sqrt(rng.random((len(rows), 1)))
    places = np.repeat(rows, others.shape[1]), firsts[others[sets[rows]]].ravel()
    towards = sparse.csr_array((steps.ravel(), places), shape=(len(sets), len(sets)))
    mix = towards + sparse.diags_array(1 - towards.sum(axis=1))
    return [replace(view, features=mix @ view.features) for view in views]
