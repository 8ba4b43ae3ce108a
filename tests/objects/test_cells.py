import dask.array as da
import numpy as np
import pytest
from scipy import ndimage
from skimage.segmentation import expand_labels, find_boundaries

import napari_clusterseg as cs

Y, X = np.mgrid[:120, :200]
CENTRES = {3: (40, 40, 26), 8: (52, 84, 26), 20: (80, 155, 22)}


def discs(share=1.0, shift=0):
    depths = [1 - np.hypot(Y - y, X - x - shift) / (share * r) for y, x, r in CENTRES.values()]
    return np.take(list(CENTRES), np.argmax(depths, axis=0)) * (np.max(depths, axis=0) > 0)


CELLS, NUCLEI = discs(), discs(0.35, shift=6)
BORDERS = find_boundaries(CELLS, mode="inner")
BODIES = np.select([CELLS == 3, CELLS == 8, CELLS == 20], [100, 60, 35]) * (1 - 0.4 * BORDERS)
STAINS = {
    "cytoplasm": BODIES,
    "dark nuclei": BODIES * (NUCLEI == 0),
    "uneven light": BODIES + 0.1 * X,
    "dark on bright": 200 - BODIES,
    "membranes": 200 * BORDERS,
}


def photographed(stain):
    noise = np.random.default_rng(0).normal(0, 3, stain.shape)
    return 500 + ndimage.gaussian_filter(stain.astype(float), 1) + noise


def overlaps(cells, truth=CELLS):
    return [
        np.sum((cells == n) & (truth == n)) / np.sum((cells == n) | (truth == n)) for n in CENTRES
    ]


@pytest.mark.parametrize("stain", STAINS)
def test_cells_stop_at_the_background_and_meet_at_their_borders(stain):
    cells = cs.grow_objects(NUCLEI, photographed(STAINS[stain]))
    assert min(overlaps(cells)) > 0.85
    np.testing.assert_array_equal(cells[NUCLEI > 0], NUCLEI[NUCLEI > 0])


def test_cells_that_fill_the_field_leave_no_gap():
    sheet = expand_labels(CELLS, 200)
    cells = cs.grow_objects(NUCLEI, photographed(100 - 50 * find_boundaries(sheet)))
    assert cells.all()
    assert min(overlaps(cells, sheet)) > 0.9


def test_a_nucleus_without_stain_around_it_gets_no_cytoplasm():
    cells = cs.grow_objects(NUCLEI, photographed(BODIES * (CELLS != 20)))
    assert np.sum(cells == 20) < 1.1 * np.sum(NUCLEI == 20)


def test_a_volume_in_coarse_slices():
    cells, nuclei = np.zeros((2, 12, *CELLS.shape), int)
    cells[3:9], nuclei[5:7] = CELLS, NUCLEI
    grown = cs.grow_objects(nuclei, 50 * (cells > 0), spacing=(5, 1, 1))
    assert min(overlaps(grown, cells)) > 0.85


def test_distances_are_in_the_units_of_the_spacing():
    grown = cs.grow_objects(NUCLEI, distance=7, spacing=(2, 0.5))
    np.testing.assert_array_equal(grown, expand_labels(NUCLEI, 7, spacing=(2, 0.5)))
    limited = cs.grow_objects(NUCLEI, photographed(BODIES), 4)
    np.testing.assert_array_equal(limited, expand_labels(NUCLEI, 4))


def test_each_frame_grows_alone_also_in_a_lazy_image():
    frames, stain = np.stack([NUCLEI, 0 * NUCLEI]), np.stack([photographed(BODIES)] * 2)
    cells = cs.grow_objects(frames, da.from_array(stain, 64), axes="TYX")
    np.testing.assert_array_equal(cells, [cs.grow_objects(NUCLEI, stain[0]), 0 * NUCLEI])


def test_cells_too_large_for_memory_grow_tile_by_tile(monkeypatch):
    monkeypatch.setattr("napari_clusterseg.core.tiles.PLANE_TILE_PIXELS", 2**11)
    monkeypatch.setattr("napari_clusterseg.objects.cells.has_memory", lambda _: False)
    cells = cs.grow_objects(da.from_array(NUCLEI), distance=6)
    assert cells.npartitions > 4
    np.testing.assert_array_equal(cells.compute(), expand_labels(NUCLEI, 6))


def test_absent_pixels_stay_empty_and_a_blank_stain_is_no_error():
    stain = np.where(X < 25, np.nan, photographed(BODIES))
    assert not cs.grow_objects(NUCLEI, stain)[:, :25].any()
    assert cs.grow_objects(NUCLEI, np.zeros(NUCLEI.shape))[NUCLEI > 0].all()


def test_bad_arguments_name_the_cause():
    with pytest.raises(ValueError, match="or a distance"):
        cs.grow_objects(NUCLEI)
    with pytest.raises(TypeError, match="distance=5"):
        cs.grow_objects(NUCLEI, 5)
    with pytest.raises(ValueError, match="greater than 0"):
        cs.grow_objects(NUCLEI, distance=-1)
    with pytest.raises(ValueError, match="channels 0 to 1"):
        cs.grow_objects(NUCLEI, [BODIES, BODIES], channel="actin")
