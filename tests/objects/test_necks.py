import numpy as np
import pytest
from numpy.testing import assert_allclose

from napari_clusterseg.objects import necks
from napari_clusterseg.objects.shapes import ellipse_excess


@pytest.mark.parametrize("shape", [(20, 30), (6, 7, 8)])
def test_moments_and_excess_are_as_defined(shape):
    labels = np.random.default_rng(0).integers(0, 3, shape)
    sums = necks.moments(labels)
    for label in (1, 2):
        terms = np.insert(np.argwhere(labels == label), 0, 1, axis=1)
        assert_allclose(sums[label], terms.T @ terms)
        assert_allclose(necks._excess(sums[label].copy()), ellipse_excess(sums[label]))
