"""The voting methods against their equations at m = 2, with the clusters on the first axis."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage
from scipy.special import softmax

from napari_clusterseg.core.progress import silent
from napari_clusterseg.finish import potts
from napari_clusterseg.methods.cmeans import solver
from napari_clusterseg.methods.cmeans.baselines import flicm_costs
from napari_clusterseg.methods.cmeans.steps import Stopping
from napari_clusterseg.numerics.filters import neighbour_weights
from napari_clusterseg.numerics.lattice import Lattice

CENTERS = np.array([[0.2], [0.5], [0.9]])


class Case:
    def __init__(self, shape, spacing, radius):
        self.first, self.second = np.random.default_rng(0).random((2, 1, *shape), np.float32)
        self.lattice = Lattice.of(shape, spacing, radius)
        self.window = neighbour_weights(radius, spacing, shape[0])

    def around(self, votes):
        return ndimage.correlate(votes, self.window[None], mode="nearest")

    def by_cluster(self, rows):
        return rows.swapaxes(0, 1).reshape(-1, *self.lattice.shape)


@pytest.fixture(
    params=[
        ((1, 9, 40), (1, 1, 1), 1),
        ((4, 5, 7), (2, 1, 1), 2),
        ((1, 3, 2), (1, 1, 1), 3),
        ((1, 6, 1), (1, 1, 5), 1),
    ]
)
def case(request):
    return Case(*request.param)


def squared(planes):
    return np.square(planes - CENTERS[:, :, None, None])


def test_flicm(case):
    costs = own = squared(case.first)
    for _ in range(3):
        shares = 1 / costs / (1 / costs).sum(axis=0)
        costs = own + case.around((1 - shares) ** 2 * own)
    found = flicm_costs(case.first, case.lattice, CENTERS, 2, n_passes=3)
    assert_allclose(case.by_cluster(found), costs, atol=1e-4)


def literal_nls(case, n_passes):
    own, near = (np.exp(-squared(each) / 0.3**2) for each in (case.first, case.second))
    typical = 0
    for _ in range(n_passes):
        costs = 2 * (1 - own) + case.around((1 - typical) ** 2 * 2 * (1 - near))
        typical = 1 / (1 + costs / 1.5)
        best = typical.max(axis=0)
        typical[(best > 0.2) & (typical < best)] = 0
    a, b = typical**2 * own, (1 - typical) ** 2 * near * case.around(typical**2)
    sums, totals = (each.sum(axis=(1, 2, 3)) for each in (a * case.first + b * case.second, a + b))
    return costs, sums / np.maximum(totals, 1e-12), totals > 1e-3


def test_nls(case):
    images, constants = (case.first, case.second), solver.NlsConstants(0.3, 0.2, 2, 1.5)
    found = solver.label_costs(*images, case.lattice, CENTERS, constants, n_passes=3)
    assert_allclose(case.by_cluster(found), literal_nls(case, 3)[0], atol=2e-3)
    counted = np.ones_like(found[:, :1])
    moved = solver.fit_centers(
        *images, counted, case.lattice, CENTERS, constants, Stopping(0, 1, silent)
    )
    _, centers, used = literal_nls(case, 1)
    assert_allclose(moved.centers[used, 0], centers[used], atol=1e-3)


@pytest.mark.parametrize("count", [2, 3, 5])
def test_potts(case, count):
    evidence = np.random.default_rng(0).uniform(0, 9, (1, count, potts.N_BINS))
    labels = (count * case.second[0]).astype(np.uint8)
    own = evidence[0][:, 1 + (case.first[0] * (potts.N_BINS - 2)).astype(int)]
    shares = (labels == np.arange(count).reshape(-1, 1, 1, 1)).astype(float)
    for _ in range(3):
        costs = own - 2.19 * case.around(shares)
        shares = softmax(-costs, axis=0)
    limits = np.zeros(1, np.float32), np.ones(1, np.float32)
    rows = labels.reshape(-1, labels.shape[-1])
    found = potts.smooth(case.first, limits, evidence, rows, case.lattice, n_passes=3)
    assert_allclose(case.by_cluster(found(slice(0, len(rows)))), costs - costs[0], atol=1e-3)


@pytest.mark.parametrize("radius", [1, 2])
def test_bands_get_exactly_what_the_whole_does(radius):
    case, constants = Case((1, 300, 520), (1, 1, 1), radius), solver.NlsConstants(0.3, 0.2, 2, 1.5)
    heights = []

    def costs_on(band):
        heights.append(band.shape[1])
        return solver.label_costs(case.first, case.second, band, CENTERS, constants, n_passes=3)

    whole, banded = costs_on(case.lattice), case.lattice.in_bands(3, costs_on)
    for rows in slice(0, 2), slice(100, 140), slice(290, 300):
        assert_array_equal(banded(rows), whole[rows])
    assert heights[2] == 40 + 6 * radius
