import numpy as np
import pytest
from scipy.spatial import KDTree

import napari_clusterseg as cs

ALONG = np.linspace(0, 1, 600)[:, None]


def tube(line, radius, shape, spacing=1):
    pixels = np.moveaxis(np.indices(shape), 0, -1) * spacing
    return (KDTree(line).query(pixels, distance_upper_bound=radius)[0] <= radius).astype(int)


def lengths(labels, **options):
    return cs.measure_objects(labels, centerlines=True, **options)["length"].to_numpy()


@pytest.mark.parametrize("angle", [0, 0.2, 0.4, np.pi / 4])
@pytest.mark.parametrize(("length", "radius"), [(80, 1.2), (60, 5), (8, 4)])
def test_a_straight_rod_at_any_angle(angle, length, radius):
    line = 10.3 + ALONG * length * np.array([np.sin(angle), np.cos(angle)])
    assert lengths(tube(line, radius, (90, 100))) == pytest.approx(length + 2 * radius, abs=1.5)


def test_bent_worms_that_touch_have_their_own_lengths_and_widths():
    arc = np.hstack([np.sin(ALONG * 4.5), np.cos(ALONG * 4.5)])
    inner, outer = (tube(50 + radius * arc, 4, (100, 100)) for radius in (30, 37.5))
    table = cs.measure_objects(np.where(inner, 1, 2 * outer), centerlines=True, spacing=(2, 2))
    np.testing.assert_allclose(table["length"] / 2, [30 * 4.5 + 8, 37.5 * 4.5 + 8], rtol=0.03)
    np.testing.assert_allclose(table["width"] / 2, [8, 7.5], rtol=0.06)


def test_a_network_has_the_length_of_all_its_branches_and_loops():
    ring = 40 + 20 * np.hstack([np.sin(ALONG * 2 * np.pi), np.cos(ALONG * 2 * np.pi)])
    branches = [(40, 60) + ALONG * (15, 36), (60, 40) + ALONG * (30, 0)]
    network = tube(np.vstack([ring, *branches]), 1.6, (100, 110))
    assert lengths(network) == pytest.approx(40 * np.pi + 39 + 30, rel=0.03)


def test_a_helix_in_coarse_slices():
    helix = np.hstack([6 + 30 * ALONG, 22 + 14 * np.sin(6 * ALONG), 22 + 14 * np.cos(6 * ALONG)])
    labels = tube(helix, 3, (22, 44, 44), (2, 1, 1))
    assert lengths(labels, spacing=(2, 1, 1)) == pytest.approx(np.hypot(30, 84) + 6, rel=0.06)


def test_one_pixel_and_no_object():
    assert lengths([[0, 1]]).tolist() == [1]
    assert not len(lengths([[0, 0]]))
