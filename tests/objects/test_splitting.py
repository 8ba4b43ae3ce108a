import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.draw import line

import napari_clusterseg as cs
from tests.pictures import cell_sheet


def ball(shape, center, radius, spacing=1):
    offsets = (np.moveaxis(np.indices(shape), 0, -1) - center) * spacing
    return np.linalg.norm(offsets / radius, axis=-1) < 1


def count(mask, **options):
    return int(cs.split_objects(mask, **options).max())


@pytest.mark.parametrize("radius", [5, 12, 60])
def test_a_chain_is_parted_at_any_size(radius):
    shape = (3 * radius, 7 * radius)
    centers = [(1.5 * radius, x * radius) for x in (1.5, 3.2, 4.9)]
    mask = np.any([ball(shape, center, radius) for center in centers], axis=0)
    objects = cs.split_objects(mask)
    assert_array_equal(objects > 0, mask)
    assert sorted(objects[*np.transpose(centers).astype(int)]) == [1, 2, 3]
    assert objects.max() == 3


@pytest.mark.parametrize("angle", range(0, 180, 20))
def test_a_long_ellipse_stays_whole(angle):
    ellipse = ball((100, 100), (50, 50), np.array([11, 33]))
    assert count(ndimage.rotate(ellipse.astype(float), angle, order=1) > 0.5) == 1


def test_spheres_are_parted_along_a_coarse_axis():
    shape, spacing = (16, 30, 30), np.array([3, 1, 1])
    mask = ball(shape, (4.5, 15, 15), 11, spacing) | ball(shape, (10.5, 15, 15), 11, spacing)
    objects = cs.split_objects(mask, spacing=spacing)
    assert objects.max() == 2
    assert objects[4, 15, 15] != objects[11, 15, 15]
    turned = cs.split_objects(mask.transpose(1, 2, 0), axes="YXZ", spacing=(1, 1, 3))
    assert_array_equal(turned, objects.transpose(1, 2, 0))


def test_holes_in_an_object_are_filled():
    disc = ball((60, 60), (30, 30), 22)
    for radius in (2, 15):
        assert_array_equal(cs.split_objects(disc & ~ball((60, 60), (30, 30), radius)), disc)


def test_the_gap_in_a_ring_of_objects_stays():
    angles = np.arange(8) * np.pi / 4
    centers = 45 + 24 * np.transpose([np.cos(angles), np.sin(angles)])
    centers = [*centers, *((y, x) for y in (15, 45, 75) for x in (100, 130))]
    objects = cs.split_objects(np.any([ball((90, 150), at, 11) for at in centers], axis=0))
    assert objects.max() == 14
    assert objects[45, 45] == 0


def test_specks_go_with_a_word_unless_asked_for():
    mask = ball((60, 60), (30, 30), 15)
    mask[5, 5:7] = mask[55, 5] = True
    with pytest.warns(cs.ClusterSegWarning, match="Dropped 2 speck.* up to 2 px, and kept 1 "):
        assert count(mask) == 1
    assert [count(mask, min_size=size) for size in (1, 2, 3)] == [3, 2, 1]


@pytest.mark.parametrize(("large", "small"), [(30, 9), (45, 3)])
def test_small_objects_beside_large_ones_stay(large, small):
    shape = (140, 600)
    discs = [ball(shape, (50, 50 + 100 * at), large) for at in range(6)]
    discs += [ball(shape, (120, 25 + 50 * at), small) for at in range(12)]
    assert count(np.any(discs, axis=0)) == 18


def tube(points, width):
    """All that lies within half this width of the points."""
    points = points - points.min(axis=0) + width + 0.3
    shape = (points.max(axis=0) + width + 1).astype(int)
    return KDTree(points).query(np.moveaxis(np.indices(shape), 0, -1))[0] < width / 2


def turned(points, degrees):
    along = (points[:, 0] + 1j * points[:, 1]) * np.exp(1j * np.radians(degrees))
    return np.column_stack([along.real, along.imag])


ALONG = np.linspace(0, 1, 200)
SPINES = {
    "rod": np.c_[0 * ALONG, 7 * ALONG],
    "short rod": np.c_[0 * ALONG, 2 * ALONG],
    "comma": np.c_[np.sin(2 * ALONG), np.cos(2 * ALONG)] * 1.5,
    "worm": np.c_[1.5 * np.sin(9 * ALONG), 10 * ALONG],
    "corner": np.r_[np.c_[3 * ALONG, 0 * ALONG], np.c_[0 * ALONG, 3 * ALONG]],
}


@pytest.mark.parametrize("width", [6, 10, 20])
@pytest.mark.parametrize("shape", SPINES)
def test_there_is_no_cut_without_a_neck(shape, width):
    spines = (turned(width * SPINES[shape], degrees) for degrees in range(0, 50, 5))
    assert {count(tube(spine, width)) for spine in spines} == {1}


@pytest.mark.parametrize("degrees", range(0, 50, 5))
def test_a_rectangle_stays_whole(degrees):
    rod = np.pad(np.ones((10, 80)), 5)
    assert count(ndimage.rotate(rod, degrees, order=1) > 0.5) == 1


def test_a_slanting_rod_in_a_volume_stays_whole():
    assert count(tube(np.outer(ALONG, [10, 17, 33]), 8)) == 1


@pytest.mark.parametrize("end", [(21, 21, 21), (9, 31, 16)])
def test_a_rod_that_slants_through_coarse_slices_stays_whole(end):
    assert count(tube(np.outer(ALONG, end), 10)[::3], spacing=(3, 1, 1)) == 1


def test_rods_are_cut_where_their_ends_touch():
    assert (
        count(tube(np.r_[np.c_[0 * ALONG, 50 * ALONG], np.c_[9 * ALONG, 59 + 50 * ALONG]], 10)) == 2
    )


@pytest.mark.parametrize("margin", [0, 5])
def test_cells_that_thin_lines_part_are_not_fused(margin):
    cells = np.pad(cell_sheet(), margin)
    objects = cs.split_objects(cells > 0)
    assert objects.max() == cells.max() == 64
    assert_array_equal(objects > 0, cells > 0)


def test_a_line_with_breaks_still_parts_cells():
    mask = (cell_sheet() > 0) | (np.random.default_rng(0).random((200, 200)) < 0.02)
    assert count(mask, min_size=20) == 64


def test_rows_of_pinholes_from_noise_are_no_lines():
    disc = ball((80, 80), (40, 40), 30)
    assert count(disc & (np.random.default_rng(0).random(disc.shape) > 0.1), min_size=20) == 1


def test_a_ring_is_not_fused_with_what_lies_in_it():
    ring, core = (ball((70, 70), (35, 35), r) for r in (30, 14))
    mask = core | (ring & ~ball((70, 70), (35, 35), 16))
    objects = cs.split_objects(mask)
    assert objects.max() == 2
    assert_array_equal(objects > 0, mask)


@pytest.mark.parametrize("width", [1, 2, 8])
@pytest.mark.parametrize("radius", [1, 2])
def test_a_speck_in_a_ring_is_an_object_if_specks_are_kept(width, radius):
    outer, inner, speck = (ball((70, 70), (35, 35), r) for r in (30, 30 - width, radius))
    objects = cs.split_objects(outer & ~inner | speck, min_size=1)
    assert objects.max() == 2
    assert_array_equal(objects == objects[35, 35], speck)


@pytest.mark.parametrize("length", [1, 8])
def test_a_sliver_does_not_join_a_body_at_its_tip(length):
    y, x = np.indices((40, 40))
    body, sliver = (abs(y - 15) + abs(x - 15) < 9), (y == 16) & (x >= 24) & (x < 24 + length)
    objects = cs.split_objects(body | sliver, min_size=1)
    assert_array_equal(objects == objects[15, 15], body)
    assert objects.max() == 2


@pytest.mark.parametrize("n_beads", [5, 6, 12])
def test_a_lone_ring_of_objects_is_not_one_hollow_object(n_beads):
    angles = np.arange(n_beads) * 2 * np.pi / n_beads
    centers = np.c_[np.cos(angles), np.sin(angles)] * 13 / np.sin(np.pi / n_beads)
    assert count(tube(centers, 30)) == n_beads


@pytest.mark.parametrize("end", [(9, 80), (40, 70), (60, 60), (80, 25)])
def test_a_slanting_line_of_one_pixel_is_one_object(end):
    mask = np.zeros((90, 90), bool)
    mask[line(3, 3, *end)] = True
    assert_array_equal(cs.split_objects(mask), mask)


@pytest.mark.parametrize("width", [1, 1.5, 2, 3])
@pytest.mark.parametrize("gap", [0, 9], ids=["closed", "open"])
def test_a_thin_ring_is_one_object(width, gap):
    shape, center, radii = (100, 100), (50.3, 49.6), np.array([44, 30])
    mask = ball(shape, center, radii) & ~ball(shape, center, radii - width)
    mask[45 : 45 + gap, 50:] = False
    assert count(mask, min_size=1) == 1


@pytest.mark.parametrize("period", [4, 5, 7, 9])
def test_thin_rods_that_slanting_lines_part_are_not_fused(period):
    y, x = np.indices((80, 80))
    mask = ((y + x) % period > 0) & (abs(y - x) < 20) & (abs(y + x - 80) < 25)
    assert count(mask, min_size=1) == ndimage.label(mask)[1]


@pytest.mark.parametrize("slope", [1, 0.5, 0.3])
@pytest.mark.parametrize("width", [2, 3])
def test_parallel_lines_that_meet_at_corners_are_not_fused(width, slope):
    y, x = np.indices((120, 120))
    lines, across = np.divmod(np.floor(y + slope * x), width + 1)
    mask = (across < width) & (abs(lines * (width + 1) - 80) < 20) & (abs(x - 60) < 25)
    objects = cs.split_objects(mask, min_size=1)
    assert objects.max() == len(np.unique(lines[mask]))
    assert len(np.unique(np.c_[objects[mask], lines[mask]], axis=0)) == objects.max()


def test_objects_that_meet_at_a_corner_stay_apart():
    assert count(np.kron(np.eye(3), np.ones((5, 5)))) == 3


@pytest.mark.parametrize("angle", [0, 0.3, 0.7])
@pytest.mark.parametrize(("large", "small"), [(35, 4), (80, 5)])
def test_a_small_disc_is_parted_from_a_large_one(large, small, angle):
    center = 90 + (large + small - 1) * np.array([np.sin(angle), np.cos(angle)])
    assert count(ball((200, 200), (90, 90), large) | ball((200, 200), center, small)) == 2


@pytest.mark.parametrize("towards", [(0.4, 0.9, -0.1), (1, 0.2, 0.2), (0.7, 0.6, 0.3)])
@pytest.mark.parametrize(("step", "radius"), [(2, 3), (3, 4)])
def test_small_beads_are_parted_in_coarse_slices(step, radius, towards):
    spacing, offset = np.array([step, 1, 1]), 0.92 * radius * np.array(towards)
    centers = [(12.4 + side * offset / np.linalg.norm(towards)) / spacing for side in (1, -1)]
    beads = [ball((24 // step, 24, 24), center, radius, spacing) for center in centers]
    assert count(beads[0] | beads[1], spacing=spacing) == 2


def test_a_missing_foreground_is_explained():
    with pytest.raises(ValueError, match="not objects and background"):
        cs.split_objects(None)


def test_one_huge_clump_does_not_turn_the_rest_into_specks():
    mask = ball((200, 400), (100, 100), 60)
    for y in range(20, 200, 20):
        for x in range(220, 400, 20):
            mask |= ball(mask.shape, (y, x), 6)
    assert count(mask) == 82


def test_numbers_run_on_from_frame_to_frame():
    disc = ball((20, 20), (10, 10), 6)
    objects = cs.split_objects(np.stack([disc, 0 * disc, disc]), axes="TYX")
    assert objects[:, 10, 10].tolist() == [1, 0, 2]


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (2, 2), (5, 4, 3), (1, 6, 6), (4, 1, 1)])
def test_empty_and_full_masks(shape):
    assert_array_equal(cs.split_objects(np.zeros(shape, bool)), np.zeros(shape))
    assert_array_equal(cs.split_objects(np.full(shape, 255, np.uint8)), np.ones(shape))


@pytest.mark.parametrize("seed", range(6))
def test_random_masks_lose_no_pixel_and_get_consecutive_numbers(seed):
    shape = [(50, 60), (12, 20, 24)][seed % 2]
    mask = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), seed / 2) > 0
    objects = cs.split_objects(mask, min_size=1)
    assert objects[mask].all()
    assert_array_equal(np.unique(objects), np.arange(objects.max() + 1))


def test_several_classes_are_refused():
    with pytest.raises(ValueError, match="labels == 2"):
        cs.split_objects(np.array([[1, 2], [1, 2]]))
