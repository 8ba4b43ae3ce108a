import pytest

from napari_clusterseg.filters.window import neighbour_weights, reach_of


def test_a_window_is_shorter_along_a_coarse_axis():
    assert reach_of(6, (3, 1, 2), depth=9) == (2, 6, 3)
    assert reach_of(6, (1, 1, 1), depth=1) == (0, 6, 6)


def test_neighbours_weigh_the_same_in_planes_and_volumes():
    plane, volume = neighbour_weights(1, (1, 1, 1), 1), neighbour_weights(1, (2, 1, 1), 5)
    assert plane[0, 1].tolist() == [0.5, 0, 0.5]
    assert volume.sum() == pytest.approx(plane.sum())
    assert volume[0, 1, 1] < volume[1, 0, 1]
