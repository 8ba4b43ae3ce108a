"""From an image to a table, and on to other images."""

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import napari_clusterseg as cs
from napari_clusterseg.methods import resolve
from napari_clusterseg.samples import SampleImage
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.dock import open_dock
from tests.pictures import cell_sheet

Y, X = np.mgrid[:96, :160]
MIDDLES = [(48, 4), (30, 50), (66, 90), (30, 128)]  # The first is at the edge.


def stained(middles=MIDDLES):
    """Actin and DAPI. The lower a cell lies, the brighter is its actin."""
    actin, dapi = np.zeros((2, *Y.shape))
    for y, x in middles:
        actin[np.hypot(Y - y, X - x) < 19] = 60 + y
        dapi[np.hypot(Y - y, X - x) < 11] = 180
    noise = np.random.default_rng(0).normal(10, 2, (2, *Y.shape))
    return (gaussian_filter([actin, dapi], (0, 1, 1)) + noise).astype(np.uint8)


def add(viewer, image, name="well"):
    sample = SampleImage(name, image, spacing=(0.5, 0.5), channel_names=("actin", "DAPI"))
    for data, options, _ in sample.layers():
        viewer.add_image(data, **options)


@pytest.fixture
def found(viewer, dock, press):
    add(viewer, stained())
    press(dock.runner.run_button)
    return dock.layer.value


def test_run_finds_nuclei_in_their_stain_and_measures_every_channel(dock, found, tmp_path):
    assert (found.name, found.contour, dock.sheet.count.text()) == (
        "well DAPI: nuclei",
        1,
        "4 objects",
    )
    dock.table.export(tmp_path / "a.csv")
    saved = pd.read_csv(tmp_path / "a.csv").set_index("label").loc[found.data[66, 90]]
    assert saved["area (µm²)"] == pytest.approx(np.pi * 5.5**2, rel=0.2)
    assert saved["mean_intensity_actin"] == pytest.approx(136, abs=2)
    assert dock.finder.size.label == "Size (µm)"


def test_steps_are_repeated_on_other_images_and_corrections_are_not(
    viewer, dock, found, press, tmp_path
):
    rows = press(dock.cells.button)
    assert (rows["cell_area"] > 1.5 * rows["area"]).all()
    assert viewer.layers[f"{found.name} cells"].data[66, 105] == found.data[66, 90]
    dock.filters.edge.value = True
    press(dock.filters.remove_button)
    assert len(press("Delete", found.data[66, 90])) == 2
    dock.recipes.save(tmp_path / "a.json")
    recipe = cs.Recipe.load(tmp_path / "a.json")
    assert [step.kind for step in recipe.edits] == ["grow-cells", "filter"]

    add(viewer, stained([*MIDDLES, (72, 36)]), "other")
    assert dock.layer.value is None
    rows = press(dock.runner.run_button)
    assert (len(rows), "cell_area" in rows) == (4, True)
    assert len(press(dock.steps.undo_button)) == 5
    assert "cell_area" not in press(dock.steps.undo_button)
    assert "other DAPI: nuclei cells" not in viewer.layers

    dock.recipes.load(tmp_path / "a.json")
    assert len(press(dock.runner.run_button)) == 4
    dock.finder.kind.value = "spots"
    assert dock.finder.recipe().edits == ()


def test_a_rerun_replaces_only_what_it_gives_again(viewer, dock, found, press, settle):
    press(dock.cells.button)
    press(dock.runner.run_button)
    assert dock.layer.value is found
    found.fill((66, 90), 0)
    settle()
    press(dock.cells.button)
    press(dock.runner.run_button)
    second = dock.layer.value
    assert (second is found, found.visible, found.data[66, 90]) == (False, False, 0)
    press("Delete", 1)
    press(dock.runner.run_button)
    assert dock.layer.value is not second


def test_yesterdays_file_brings_back_its_cells_and_can_be_edited(
    viewer, dock, found, press, tmp_path, monkeypatch
):
    press(dock.cells.button)
    before = press("Delete", found.data[30, 50])
    path = str(tmp_path / "a.labels.tif")
    monkeypatch.setattr("napari_clusterseg.widgets.objects.saving.ask_to_save", lambda *_: path)
    press(dock.saving.widgets[0])
    viewer.layers.clear()
    add(viewer, stained())
    (opened,) = viewer.open(path, plugin="napari-clusterseg")
    pd.testing.assert_frame_equal(press("Measure"), before)
    assert len(press("Merge", *before.index[:2])) == 2
    assert dock.layer.value is opened


def test_a_file_is_measured_on_its_own_image_and_lifted_above_it(viewer, dock, press, tmp_path):
    for name, level in (("a.tif", 50), ("b.tif", 90)):
        tifffile.imwrite(tmp_path / name, np.full((8, 9), level, np.uint8))
        viewer.open(tmp_path / name, plugin="napari")
    cs.write_labels(tmp_path / "a.labels.tif", np.eye(8, 9, dtype=np.uint8), "YX", image="a.tif")
    (opened,) = viewer.open(tmp_path / "a.labels.tif", plugin="napari-clusterseg")
    viewer.layers.move(2, 0)
    assert press("Measure")["mean_intensity"].tolist() == [50]
    assert viewer.layers[-1] is opened


def test_one_frame_of_a_time_lapse_reopens_on_that_frame(viewer, dock, press, tmp_path):
    dim, bright = stained()[1] // 2, stained()[1]
    viewer.add_image(np.stack([dim, bright]), axis_labels="tyx")
    viewer.dims.set_point(0, 1)
    dock.inputs.scope.value = "slice"
    before, found = press(dock.runner.run_button), dock.layer.value
    (path,) = found.save(str(tmp_path / "a.labels.tif"), plugin="napari-clusterseg")
    viewer.layers.remove(found)
    viewer.dims.set_point(0, 0)
    viewer.open(path, plugin="napari-clusterseg")
    pd.testing.assert_frame_equal(press("Measure"), before)


def test_outlines_of_one_frame_and_level_lie_on_the_whole_image(viewer, dock, press, tmp_path):
    frames = np.stack([stained([(48, 100)])[1]] * 2)
    viewer.add_image([frames.repeat(2, 1).repeat(2, 2), frames], axis_labels="tyx")
    viewer.dims.set_point(0, 1)
    dock.inputs.scope.value, dock.inputs.level.value = "slice", 1
    press(dock.runner.run_button)
    dock.saving.export_outlines(tmp_path / "a.zip")
    dock.runner.wait()
    (roi,) = roifile.roiread(tmp_path / "a.zip")
    assert roi.t_position == 2
    assert (roi.left, roi.right, roi.top) == pytest.approx((180, 222, 76), abs=3)


def test_an_empty_field_has_an_empty_table(viewer, dock, press):
    viewer.add_image(stained([])[0])
    assert press(dock.runner.run_button).empty
    assert (dock.sheet.count.text(), dock.runner.has_failed) == ("0 objects", False)


@pytest.mark.usefixtures("window")
def test_a_method_offers_to_count_its_foreground(viewer, dock, run, settle):
    viewer.add_image(100 * (cell_sheet() > 0).astype(np.uint8))
    method = open_method(viewer, resolve("fcm"))
    run(method)
    assert layers.is_untouched(dock.layer.value)
    method.runner.links.linkActivated.emit("count and measure")
    assert len(settle()) == 64
    assert_array_equal(dock.layer.value.data > 0, cell_sheet() > 0)


@pytest.mark.usefixtures("window")
def test_a_folder_is_processed_with_the_steps_in_view(viewer, dock, found, press, run, tmp_path):
    dock.filters.edge.value = True
    press(dock.filters.remove_button)
    press("Delete", found.data[66, 90])
    named = {"axes": "CYX", "Channel": {"Name": ["actin", "DAPI"]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", stained(), metadata=named)
    dock.buttons["Process a folder…"].click()
    folder = open_dock(viewer, "Process a folder")
    folder.images.value = tmp_path
    run(folder)
    assert len(pd.read_csv(tmp_path / "labels" / "objects.csv")) == 3
