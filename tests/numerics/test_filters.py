import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from scipy.ndimage import zoom

from napari_clusterseg.numerics.filters import (
    gaussian_blur,
    local_mean,
    neighbour_weights,
    reach_of,
    resampled,
    resized,
    spread,
)

each_shape = pytest.mark.parametrize("shape", [(2, 5, 30, 41), (1, 1, 1, 7), (1, 2, 2, 2)])


@each_shape
def test_gaussian_blur_equals_scipys(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(planes, (0, 1, 2, 1.5), truncate=3)
    assert_allclose(gaussian_blur(planes, (1, 2, 1.5)), expected, atol=1e-6)


@each_shape
def test_local_mean_equals_scipys(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.uniform_filter(planes, (1, 1, 3, 5))
    assert_allclose(local_mean(planes, (0, 1, 2)), expected, atol=1e-6)


def test_values_spread_as_far_as_stated_and_never_across_a_broken_link():
    planes = np.zeros((31, 31), np.float32)
    planes[15, 15] = 1
    down, along = np.ones((30, 31), np.float32), np.ones((31, 30), np.float32)
    along[:, 17] = 0
    found = spread(planes, down, along, 3)
    rows, columns = np.nonzero(found > 1e-6)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (8, 22, 8, 17)
    assert_allclose(found.sum(), 1, rtol=1e-5)


def test_a_block_gets_its_part_of_the_linear_zoom():
    grid = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    whole = zoom(grid, (1, 2, 4, 3), order=1, mode="nearest", grid_mode=True)
    assert_allclose(
        resampled(grid, (2, 4, 3), (1, 5, 0), (5, 11, 9)), whole[:, 1:, 5:, :9], atol=1e-6
    )


def test_a_window_is_shorter_along_a_coarse_axis():
    assert reach_of(6, (3, 1, 2), depth=9) == (2, 6, 3)
    assert reach_of(6, (1, 1, 1), depth=1) == (0, 6, 6)


def test_neighbours_weigh_the_same_in_planes_and_volumes():
    plane, volume = neighbour_weights(1, (1, 1, 1), 1), neighbour_weights(1, (2, 1, 1), 5)
    assert plane[0, 1].tolist() == [0.5, 0, 0.5]
    assert volume.sum() == pytest.approx(plane.sum())
    assert volume[0, 1, 1] < volume[1, 0, 1]


def test_resized_interpolates_between_pixel_centres_and_averages_as_it_shrinks():
    planes = np.random.default_rng(0).random((2, 3, 8, 10), np.float32)
    expected = zoom(planes, (1, 1, 2, 3), order=1, mode="nearest", grid_mode=True)
    assert_allclose(resized(planes, 16, 30), expected, atol=1e-6)
    stripes = np.tile(np.float32([0, 0, 0, 1]), (8, 10))
    assert_allclose(resized(stripes, 2, 10)[:, 1:-1], 0.25, atol=1e-6)
