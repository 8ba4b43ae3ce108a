import numpy as np
from numpy.testing import assert_allclose

from napari_clusterseg.filters.edge_aware import spread


def test_values_spread_as_far_as_stated_and_never_across_a_broken_link():
    planes = np.zeros((31, 31), np.float32)
    planes[15, 15] = 1
    down, along = np.ones((30, 31), np.float32), np.ones((31, 30), np.float32)
    along[:, 17] = 0
    found = spread(planes, down, along, 3)
    rows, columns = np.nonzero(found > 1e-6)
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (8, 22, 8, 17)
    assert_allclose(found.sum(), 1, rtol=1e-5)
