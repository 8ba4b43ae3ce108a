import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_clusterseg.hints.discriminant import softmax
from napari_clusterseg.hints.spreading import spread


def problem(seed, count=30):
    rng = np.random.default_rng(seed)
    links = np.array(np.nonzero(np.triu(rng.random((count, count)) < 0.15, 1)))
    seeds = np.where(rng.random(count) < 0.2, rng.integers(3, size=count), -1)
    return rng.normal(size=(3, count)), links, rng.random(links.shape[1]), seeds


@pytest.mark.parametrize("seed", range(3))
def test_each_sample_is_the_weighted_mean_of_its_scores_and_its_neighbours(seed):
    scores, links, strengths, seeds = problem(seed)
    weights = np.zeros((len(seeds), len(seeds)))
    weights[*links] = weights[*links[::-1]] = strengths
    expected = softmax(scores)
    for _ in range(300):
        expected = (0.5 * softmax(scores) + expected @ weights) / (0.5 + weights.sum(axis=0))
        expected[:, seeds >= 0] = np.eye(3)[:, seeds[seeds >= 0]]
    assert_allclose(spread(scores, links, strengths, seeds, 0.5), expected, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_a_further_seed_adds_to_its_own_class_and_to_no_other(seed):
    scores, links, strengths, seeds = problem(seed)
    before = spread(scores, links, strengths, seeds)
    seeds[seeds.argmin()] = 0
    change = spread(scores, links, strengths, seeds) - before
    assert change[0].min() > -1e-9
    assert change[1:].max() < 1e-9
