import numpy as np
from numpy.testing import assert_allclose

from napari_clusterseg.finish.merging import Cost, RegionGraph, merge_order, over_segmentation
from tests.benchmarks.fit_merge_cost import log_cues


def test_each_merge_is_the_cheapest_of_the_regions_so_far():
    rng = np.random.default_rng(0)
    first, second = np.nonzero(np.triu(rng.random((40, 40)) < 0.2, 1))
    # The last two pieces touch nothing.
    pieces = RegionGraph(rng.random((42, 6)), first, second, rng.random((len(first), 3)))
    cost = Cost(
        0.3, rng.normal(size=7), np.full(7, 0.01), np.array([1, 3, 6]), np.array([0, 1]), 0.0
    )
    groups = np.arange(42)
    for pair, price in zip(*merge_order(pieces, cost), strict=True):
        regions = pieces.grouped(groups)
        prices = cost.bias + log_cues(regions, cost) @ cost.weights
        low, high = regions.first[prices.argmin()], regions.second[prices.argmin()]
        assert_allclose(price, prices.min(), atol=1e-5)
        assert sorted(groups[pair]) == [low, high]
        groups = np.unique(np.where(groups == high, low, groups), return_inverse=True)[1]
    assert len(pieces.grouped(groups).first) == 0
    assert groups.max() == 2


def test_a_thin_piece_goes_first_to_its_likest_neighbour():
    sizes, values = np.array([1, 1, 0.01, 1]), np.array([0, 0.1, 5, 8])
    sums = np.column_stack([sizes, sizes * values])
    pieces = RegionGraph(sums, np.arange(3), np.arange(1, 4), np.ones((3, 1)))
    cost = Cost(0.0, np.array([0, 0, 0, 1.0]), np.zeros(4), np.array([1, 2]), np.array([0]), 0.05)
    assert merge_order(pieces, cost)[0][0].tolist() == [2, 3]


def test_an_over_segmentation_stops_at_its_count_or_its_limit():
    values = np.array([0, 1, 3, 50, 500.0])
    chain = RegionGraph(
        np.column_stack([np.ones(5), values]), np.arange(4), np.arange(1, 5), np.ones((4, 1))
    )
    cost = Cost(0.0, np.array([0, 0, 0, 1.0]), np.zeros(4), np.array([1, 2]), np.array([0]), 0.0)
    assert over_segmentation(chain, cost, 4, np.inf).tolist() == [0, 0, 1, 2, 3]
    assert over_segmentation(chain, cost, 1, np.log(100)).tolist() == [0, 0, 0, 1, 2]
