import json

import numpy as np
import pytest
import roifile
from skimage.measure import grid_points_in_poly

import napari_clusterseg as cs

LABELS = np.random.default_rng(0).choice([0, 1, 300], (2, 3, 9, 11), p=[0.1, 0.8, 0.1])
LABELS[..., :3, :3] = 7


def filled(rings, shape=LABELS.shape[2:]):
    return sum(grid_points_in_poly(shape, np.array(ring)[:, ::-1] - 0.5) for ring in rings) % 2


def test_rois_rasterise_back_in_their_planes(tmp_path):
    table = cs.measure_objects(LABELS, axes="TZYX")
    classes = np.where(table["label"] == 7, "square", "")
    count = cs.write_outlines(tmp_path / "a.zip", LABELS, "TZYX", table=table, classes=classes)
    rois, drawn = roifile.roiread(tmp_path / "a.zip"), np.zeros_like(LABELS)
    for roi in rois:
        label = int(roi.name.split("-")[0])
        drawn[roi.t_position - 1, roi.z_position - 1] += label * filled(roi.coordinates(multi=True))
        assert roi.group == (label == 7)
    np.testing.assert_array_equal(drawn, LABELS)
    assert count == len({roi.name for roi in rois}) == 18


def test_rois_of_a_plain_stack_and_far_out_on_a_slide(tmp_path):
    stack = np.zeros((2, 1, 70_001), np.uint8)
    stack[1, 0, -1] = 1
    cs.write_outlines(tmp_path / "a.zip", stack)
    (roi,) = roifile.roiread(tmp_path / "a.zip")
    assert (roi.position, roi.z_position, roi.t_position) == (2, 2, 0)
    assert set(roi.coordinates(multi=True)[0][:, 0]) == {70_000, 70_001}


def test_geojson_rasterises_back_with_measurements_and_classes(tmp_path):
    table = cs.measure_objects(LABELS, np.where(LABELS == 7, np.nan, 1), axes="TZYX")
    path = tmp_path / "a.geojson"
    cs.write_outlines(path, LABELS, "TZYX", table=table, classes=table["label"] % 2)
    drawn = np.zeros_like(LABELS)
    for feature in json.loads(path.read_text(), parse_constant=pytest.fail)["features"]:
        geometry, properties = feature["geometry"], feature["properties"]
        label, t, z = int(properties["name"]), geometry["plane"]["t"], geometry["plane"]["z"]
        is_one = geometry["type"] == "Polygon"
        for rings in [geometry["coordinates"]] if is_one else geometry["coordinates"]:
            assert all(ring[0] == ring[-1] for ring in rings)
            drawn[t, z] += label * filled(rings)
        assert properties["measurements"]["volume"] == np.sum(LABELS[t] == label)
        assert properties["classification"]["name"] == str(label % 2)
    np.testing.assert_array_equal(drawn, LABELS)


def test_a_cell_holds_its_nucleus(tmp_path):
    cs.write_outlines(tmp_path / "a.geojson", [[0, 4]], cells=[[4, 4]])
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert feature["properties"]["objectType"] == "cell"
    assert filled(feature["geometry"]["coordinates"], (1, 2)).tolist() == [[1, 1]]
    assert filled(feature["nucleusGeometry"]["coordinates"], (1, 2)).tolist() == [[0, 1]]
    with pytest.raises(FileExistsError):
        cs.write_outlines(tmp_path / "a.geojson", [[1]])
    with pytest.raises(ValueError, match=r"Use \.zip or \.geojson"):
        cs.write_outlines(tmp_path / "a.roi", [[1]])
