import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import softmax

from napari_clusterseg.core.progress import silent
from napari_clusterseg.finish import potts
from napari_clusterseg.methods.cmeans import steps
from napari_clusterseg.numerics.lattice import cheapest


@pytest.fixture
def costs():
    return np.random.default_rng(0).uniform(0.01, 8, (2, 4, 70)).astype(np.float32)


@pytest.mark.parametrize("fuzziness", [1.5, 2, 4])
def test_memberships(costs, fuzziness):
    expected = costs ** (-1 / (fuzziness - 1))
    expected /= expected.sum(axis=1, keepdims=True)
    assert_allclose(steps.to_memberships(costs, fuzziness), expected, atol=1e-6)


@pytest.mark.parametrize("fuzziness", [1.0001, 2, 10])
def test_a_sample_on_a_center_belongs_to_it(fuzziness):
    shares = steps.to_memberships(np.array([[[0], [4], [9]]], np.float32), fuzziness)
    assert_allclose(shares.ravel(), [1, 0, 0], atol=0.08)


@pytest.mark.parametrize(("fuzziness", "cut"), [(2, 0.5), (1.5, 0.2), (2, 1)])
def test_typicalities(costs, fuzziness, cut):
    scales = np.array([1, 2, 0.5, 1])
    expected = 1 / (1 + (costs / scales[:, None]) ** (1 / (fuzziness - 1)))
    best = expected.max(axis=1, keepdims=True)
    expected[(best > cut) & (expected < best)] = 0
    assert_allclose(steps.to_typicalities(costs, scales, fuzziness, cut), expected, atol=1e-6)


def test_a_leashed_center_settles_at_the_end_of_its_leash():
    start, stopping = np.array([[0.0], [1.0]]), steps.Stopping(1e-6, 99, silent)

    def attract(centers):
        return (centers + 0.5) / 2, 0

    free = steps.settle(attract, start, stopping)
    held = steps.settle(attract, start, stopping._replace(leash=np.array([0.1, 0.2])))
    assert free.closing < 1e-4
    assert held.converged
    assert_allclose([*held.centers.ravel(), held.closing], [0.1, 0.8, 0.7])


def test_probabilities_and_the_cheapest(costs):
    assert_array_equal(cheapest(costs), costs.argmin(axis=1))
    assert_allclose(potts.to_shares(costs.copy()), softmax(-costs, axis=1), atol=1e-5)


def test_kernel_distances_still_rank_centers_that_are_all_far():
    planes, centers = np.array([[0.1, 9]], np.float32), np.array([[0], [1]])
    found = steps.distances(planes, centers, 0.5)
    assert_allclose(found[0, :, 0], 2 * (1 - np.exp(-np.square([0.1, 0.9]) / 0.25)), atol=1e-4)
    assert cheapest(found).tolist() == [[0, 1]]
