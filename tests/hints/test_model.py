import numpy as np
import pytest
from numpy.testing import assert_array_equal

from napari_clusterseg.hints import model


@pytest.mark.parametrize(("side", "top", "shape"), [(2, 0, (14, 17)), (8, 5, (51, 66))])
def test_enlarged_labels_are_those_of_the_enlarged_shares(side, top, shape):
    scores = np.random.default_rng(0).normal(size=(3, 7, 9)).astype(np.float32)
    labels, shares = np.zeros((1, *shape), np.uint8), np.zeros((3, *shape), np.float32)
    model._write_best(scores, side, top, labels)
    model._write_shares(scores, side, top, shares)
    assert_array_equal(labels[0], shares.argmax(axis=0) + 1)
