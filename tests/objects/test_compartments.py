import dask.array as da
import numpy as np
import pandas as pd
import pytest

import napari_clusterseg as cs
from napari_clusterseg.core import tiles
from napari_clusterseg.objects import runs

NUCLEI = np.array([[0, 0, 0, 5, 5, 0, 0, 0, 9, 0]])
CELLS = np.array([[5, 5, 5, 5, 5, 5, 0, 0, 9, 0]])
SPOTS = np.array([[1, 0, 2, 2, 0, 3, 3, 4, 0, 0]])
IMAGE = np.arange(10)[None]


def test_nucleus_cytoplasm_and_ring_share_one_row():
    table = cs.measure_objects(NUCLEI, IMAGE, cells=CELLS, ring=1)
    wanted = {
        "area": [2, 1],
        "cell_area": [6, 1],
        "cytoplasm_area": [4, 0],
        "ring_area": [2, 0],
        "mean_intensity": [3.5, 8],
        "cell_total_intensity": [15, 8],
        "cytoplasm_median_intensity": [1.5, np.nan],
        "ring_mean_intensity": [3.5, np.nan],
    }
    pd.testing.assert_frame_equal(table[list(wanted)], pd.DataFrame(wanted), check_dtype=False)
    assert cs.measure_objects(NUCLEI, ring=1)["ring_area"].tolist() == [2, 2]


def test_children_are_counted_once_and_know_their_parents():
    table = cs.measure_objects(NUCLEI, cells=CELLS, children={"foci": SPOTS})
    assert table.filter(like="foci").to_dict("list") == {
        "foci_count": [1, 0],
        "cell_foci_count": [3, 0],
        "cytoplasm_foci_count": [2, 0],
    }
    assert cs.measure_objects(SPOTS, parents=CELLS)["parent"].tolist() == [5, 5, 5, 0]
    assert cs.measure_objects([[1, 1, 1]], parents=[[2, 7, 7]])["parent"].tolist() == [7]
    assert cs.measure_objects(NUCLEI, children={"a": 0 * SPOTS})["a_count"].tolist() == [0, 0]


def test_cells_with_other_numbers_are_refused():
    with pytest.raises(ValueError, match="Object 5 lies in cell 10"):
        cs.measure_objects(NUCLEI, cells=2 * CELLS)
    with pytest.raises(ValueError, match="The spots have shape"):
        cs.measure_objects(NUCLEI, children={"spots": SPOTS[:, 1:]})


def test_tiles_and_batches_change_nothing(monkeypatch):
    rng = np.random.default_rng(0)
    labels, spots = rng.integers(0, 60, (2, 2, 8, 9)).repeat(5, -1).repeat(5, -2)
    spots, image = np.roll(spots, 1, -1), rng.random((2, 2, 40, 45))
    options = {"axes": "TCYX", "children": {"spots": spots}, "parents": spots}
    whole = cs.measure_objects(labels, image, **options)
    monkeypatch.setattr(tiles, "PLANE_TILE_PIXELS", 2**8)
    monkeypatch.setattr(runs, "_PLANE_BATCH", (1, 16, 16))
    lazy = cs.measure_objects(da.from_array(labels, 17), da.from_array(image, 23), **options)
    pd.testing.assert_frame_equal(lazy, whole)


def test_the_children_of_a_cell_without_its_object_go_to_no_other():
    cells, spots = [[2, 2, 5, 5, 7, 7, 9, 9]], {"spots": [[0, 0, 0, 1, 0, 2, 0, 3]]}
    table = cs.measure_objects([[2, 0, 0, 0, 7, 0, 0, 0]], cells=cells, children=spots)
    assert table["cell_spots_count"].tolist() == [0, 1]
