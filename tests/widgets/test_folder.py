import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import napari_clusterseg as cs
from napari_clusterseg.widgets.parts.dock import open_dock
from tests.pictures import read_rows, two_levels, write_image


@pytest.fixture
def dock(viewer, tmp_path):
    (tmp_path / "truth").mkdir()
    for seed in range(3):
        tifffile.imwrite(
            tmp_path / f"truth/{seed}.tif", write_image(tmp_path / f"in/{seed}.tif", seed)
        )
    return open_dock(viewer, "Process a folder")


def test_a_folder_is_run_tabled_and_shown(viewer, dock, run, wait, tmp_path):
    run(dock)
    assert "Choose the folder" in dock.runner.message
    (tmp_path / "in/broken.png").touch()
    dock.images.value, dock.options["truth"].value = tmp_path / "in", tmp_path / "truth"
    dock.settings.choice.value = "fcm"
    run(dock)
    assert dock.runner.message.startswith("3 segmented, 1 failed.")
    assert "broken.png" in dock.runner.message
    assert "open the folder" in dock.runner.links.text()
    assert dock.table.frame["accuracy"].tolist()[:3] == [1, 1, 1]
    assert len(read_rows(tmp_path / "in/labels/results.csv")) == 4

    dock.table.view.selectRow(2)
    dock.runner.run_button.click()
    summary = dock.summary
    dock.show_button.click()  # The run goes on.
    wait(dock.opener)
    wait(dock.runner)
    assert dock.summary is not summary
    image, labels = viewer.layers
    assert_array_equal(labels.data, two_levels(2)[1])
    assert_allclose([image.scale, labels.scale], 0.5)

    dock.settings.n_clusters.value = 3
    run(dock)
    assert "already exists" in dock.runner.message


def test_a_recipe_takes_the_place_of_the_settings(dock, run, tmp_path):
    cs.segment(two_levels(levels=(170, 245))[0], "fcm").fitted_recipe.save(tmp_path / "r.json")
    dock.images.value, dock.recipe.value = tmp_path / "in", tmp_path / "r.json"
    assert dock.settings.choice.native.isHidden()
    run(dock)
    assert dock.table.frame["n_labels"].tolist() == [1, 1, 1]


def test_an_untouched_form_gives_each_methods_defaults(dock):
    for method in cs.METHODS:
        dock.settings.choice.value = method.name
        assert dock.settings.method() == method


def test_the_object_finder_runs_whatever_count_and_preset_were_left(dock, run, tmp_path):
    (tmp_path / "plate").mkdir()
    tifffile.imwrite(tmp_path / "plate/a.tif", data.coins())
    dock.images.value = tmp_path / "plate"
    dock.settings.n_clusters.value, dock.settings.preset.value = 3, "paper"
    dock.settings.choice.value = "objects"
    dock.channel.value = "0"
    assert not dock.settings.n_clusters.enabled
    run(dock)
    assert dock.table.frame["n_labels"].tolist() == [24]
    assert len(read_rows(tmp_path / "plate/labels/objects.csv")) == 24


def test_a_recipe_from_another_dock_runs_until_it_is_put_aside(dock, run, tmp_path):
    dock.images.value = tmp_path / "in"
    dock.set_recipe(cs.Recipe(cs.methods.resolve("otsu"), edits=(cs.edits.SplitObjects(),)))
    run(dock)
    assert dock.summary.plate.count == sum(dock.table.frame["n_labels"]) > 0
    dock.set_recipe(None)
    dock.output.value = tmp_path / "classes"
    run(dock)
    assert dock.summary.plate is None
