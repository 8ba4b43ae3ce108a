import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from napari_clusterseg.filters.linear import gaussian_blur, local_mean

pytestmark = pytest.mark.parametrize("shape", [(2, 5, 30, 41), (1, 1, 1, 7), (1, 2, 2, 2)])


def test_gaussian_blur_equals_scipys(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.gaussian_filter(planes, (0, 1, 2, 1.5), truncate=3)
    assert_allclose(gaussian_blur(planes, (1, 2, 1.5)), expected, atol=1e-6)


def test_local_mean_equals_scipys(shape):
    planes = np.random.default_rng(0).random(shape, np.float32)
    expected = ndimage.uniform_filter(planes, (1, 1, 3, 5))
    assert_allclose(local_mean(planes, (0, 1, 2)), expected, atol=1e-6)
