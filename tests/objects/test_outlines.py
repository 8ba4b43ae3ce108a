import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import grid_points_in_poly

from napari_clusterseg.objects.outlines import outlines


def inside(ring, shape):
    return grid_points_in_poly(shape, ring[:, ::-1] - 0.5)


def signed_area(ring):
    x, y = ring.T
    return (x * np.roll(y, -1) - y * np.roll(x, -1)).sum() / 2


@pytest.mark.parametrize("seed", range(6))
def test_polygons_rasterise_back_and_are_valid(seed):
    plane = np.random.default_rng(seed).choice([0, 3, 70000], (19, 23), p=[0.2, 0.7, 0.1])
    drawn = np.zeros_like(plane)
    for label, polygons in outlines(plane).items():
        assert len(polygons) == ndimage.label(plane == label)[1]
        for outer, *holes in polygons:
            assert signed_area(outer) > 0 > max(map(signed_area, holes), default=-1)
            drawn += label * inside(outer, plane.shape)
            drawn -= label * sum(inside(hole, plane.shape) for hole in holes)
            for ring in (outer, *holes):
                assert len(np.unique(ring, axis=0)) == len(ring)
                assert (np.roll(ring, 2, axis=0) != ring).all()  # Every point is a corner.
    np.testing.assert_array_equal(drawn, plane)


def test_a_mask_and_an_empty_plane():
    assert list(outlines(np.ones((2, 2), bool))) == [1]
    assert outlines(np.zeros((2, 2), np.uint8)) == {}
