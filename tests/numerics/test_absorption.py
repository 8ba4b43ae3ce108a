import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.measure import label

from napari_clusterseg.numerics.absorption import absorb_specks


@pytest.mark.parametrize("shape", [(1, 40, 50), (9, 10, 11), (1, 1, 300)])
@pytest.mark.parametrize("least", [0, 80])
def test_pieces_are_the_connected_components_of_the_new_labels(shape, least):
    rng = np.random.default_rng(0)
    labels = rng.choice(4, shape, p=[0.02, 0.5, 0.28, 0.2])
    found, pieces = absorb_specks(labels, rng.random((2, *shape)), least)
    assert_array_equal(found == 0, labels == 0)
    assert np.array_equal(found, labels) == (least == 0)
    assert_array_equal(
        label((pieces + 1) * (found > 0), connectivity=1), label(found, connectivity=1)
    )
    assert len(np.unique(pieces[found > 0])) == label(found, connectivity=1).max()


def test_a_speck_joins_the_neighbour_that_is_most_like_it():
    labels = np.repeat([1, 3, 2], [50, 2, 50])[None, None]
    for value, host in ((0.2, 1), (0.8, 2)):
        values = np.array([0, 0, 1, value])[labels][None]
        assert absorb_specks(labels, values, 20)[0][0, 0, 50] == host


def test_a_cluster_of_small_things_keeps_them():
    labels = np.tile(np.repeat([1, 2], [40, 5]), 6)[None, None]
    assert_array_equal(absorb_specks(labels, labels[None] * 1.0, 20)[0], labels)
