import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage

from napari_clusterseg.numerics.median import adaptive_median, median_filter


@pytest.mark.parametrize("reach", [(0, 0, 0), (0, 1, 1), (0, 2, 2), (0, 3, 3), (1, 1, 2)])
def test_median_equals_scipys(reach):
    planes = np.random.default_rng(0).random((2, 4, 19, 23), np.float32)
    expected = ndimage.median_filter(planes, (1, *(2 * side + 1 for side in reach)))
    assert_array_equal(median_filter(planes, reach), expected)


def literal_adaptive_median(padded, y, x):
    for r in (1, 2, 3):
        window = padded[y - r : y + r + 1, x - r : x + r + 1]
        low, median, high = window.min(), np.median(window), window.max()
        if low < median < high:
            return padded[y, x] if low < padded[y, x] < high else median
    return median


def test_adaptive_median_follows_its_definition():
    plane = np.random.default_rng(0).choice(4, (20, 25), p=[0.5, 0.1, 0.1, 0.3]).astype("f4")
    padded = np.pad(plane, 3, "symmetric")
    expected = [literal_adaptive_median(padded, y + 3, x + 3) for y, x in np.ndindex(plane.shape)]
    assert_array_equal(adaptive_median(plane[None, None], None).ravel(), expected)


def test_a_stack_is_cleaned_slice_by_slice_across_strips():
    planes = np.random.default_rng(0).choice(4, (3, 3, 130, 300)).astype("f4")
    expected = [adaptive_median(p[None, None], p == 0) for p in planes.reshape(9, 130, 300)]
    assert_array_equal(adaptive_median(planes, planes == 0).ravel(), np.ravel(expected))


def test_only_suspects_are_replaced():
    planes = np.full((1, 1, 9, 9), 0.5, np.float32)
    planes[..., 2, 2], planes[..., 6, 6] = 1, 0.9
    cleaned = adaptive_median(planes, planes == 1)
    assert (cleaned[0, 0, 2, 2], cleaned[0, 0, 6, 6]) == (0.5, np.float32(0.9))
