import numpy as np
from numpy.testing import assert_allclose
from scipy.ndimage import zoom

from napari_clusterseg.filters.resampling import resampled


def test_a_block_gets_its_part_of_the_linear_zoom():
    grid = np.random.default_rng(0).random((2, 3, 4, 5), np.float32)
    whole = zoom(grid, (1, 2, 4, 3), order=1, mode="nearest", grid_mode=True)
    assert_allclose(
        resampled(grid, (2, 4, 3), (1, 5, 0), (5, 11, 9)), whole[:, 1:, 5:, :9], atol=1e-6
    )
