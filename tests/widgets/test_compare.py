import threading

import numpy as np
import pandas as pd
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtWidgets import QFileDialog

import napari_clusterseg as cs
from napari_clusterseg.io.images import read_image
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.compare.choices import typed_values
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.widgets.parts.layers import result_of

TRUTH = np.kron([[5, 2, 9], [9, 5, 2]], np.ones((24, 20), np.uint8)).astype(np.uint8)
CLEAN = np.select([TRUTH == 5, TRUTH == 9], [40, 128], 215).astype(np.uint8)
IMAGE = cs.add_noise(CLEAN, gaussian_variance=0.01)


@pytest.fixture
def dock(viewer):
    viewer.add_image(IMAGE, name="cells", scale=(0.5, 0.25), translate=(3, 4))
    viewer.add_labels(TRUTH, name="truth", scale=(0.5, 0.25), translate=(3, 4))
    dock = open_dock(viewer, "Compare methods")
    dock.choices.methods.value = ("fcm", "flicm")
    return dock


@pytest.fixture
def settle(dock, qtbot):
    return lambda: qtbot.waitUntil(lambda: dock.is_current)


@pytest.fixture
def compare(dock, settle):
    def click_and_settle():
        dock.runner.run_button.click()
        settle()

    return click_and_settle


def visible(viewer):
    return [layer.name for layer in viewer.layers if layer.visible]


def test_a_methods_widget_leaves_the_compared_layers_alone(viewer, compare, run):
    compare()
    compared = result_of(viewer.layers["cells: fcm"])
    run(open_method(viewer, resolve("fcm")))
    assert result_of(viewer.layers["cells: fcm"]) is compared


def test_from_run_to_export(viewer, dock, compare, settle, tmp_path, monkeypatch):
    dock.choices.noise_levels.value = "0, 0.02"
    dock.choices.repeats.value = 2
    compare()
    assert "3 classes" in dock.runner.message
    assert list(dock.table.frame)[:5] == ["method", "noise", "accuracy", "margin", "dice"]
    assert len(dock.table.frame) == 4
    assert visible(viewer) == ["cells: comparison"]
    noisy_grid = viewer.layers["cells: comparison"].data
    dock.level.value = dock.level.choices[0]
    settle()
    assert (viewer.layers["cells: comparison"].data != noisy_grid).any()
    layer = viewer.layers["cells: fcm"]
    assert_array_equal(layer.data, cs.segment(IMAGE, "fcm", n_clusters=3).labels)
    assert layer.data_to_world((10, 20)) == viewer.layers["cells"].data_to_world((10, 20))
    for label, true_value in {1: 5, 2: 9, 3: 2}.items():
        assert_allclose(layer.get_color(label), viewer.layers["truth"].get_color(true_value))

    for name in dock.plot_name.choices:
        dock.plot_name.value = name
        dock.plot.canvas.draw()
        assert dock.plot.figure.axes or dock.plot.figure.texts

    dock.table.view.selectRow(2)
    settle()
    assert visible(viewer)[1:] == ["cells: fcm (Gaussian 0.02)", "cells: fcm wrong"]
    accuracy = dock.comparison.table()["accuracy"][2]
    assert 1 - viewer.layers["cells: fcm wrong"].data.mean() == pytest.approx(accuracy)

    monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(tmp_path))
    dock.export_button.click()
    settle()
    assert pd.read_csv(tmp_path / "scores.csv")["accuracy"][2] == pytest.approx(accuracy)
    saved = [read_image(path) for path in tmp_path.glob("labels/*.tif")]
    assert [each.spacing for each in saved] == [(0.5, 0.25)] * 8
    assert (tmp_path / "report.html").exists()


def test_use_these_settings_opens_the_method_and_restores_the_view(viewer, dock, compare):
    dock.choices.swept.value, dock.choices.swept_values.value = "fuzziness", "1.5 3"
    compare()
    dock.table.view.selectRow(1)
    dock.runner.links.linkActivated.emit("process a folder")
    recipe = open_dock(viewer, "Process a folder").chosen_recipe()
    assert recipe.method == resolve("fcm", n_clusters=3, fuzziness=3)
    dock.use_button.click()
    widget = open_dock(viewer, "More c-means methods")
    assert widget.settings.method() == resolve("fcm", n_clusters=3, fuzziness=3)
    assert visible(viewer) == ["cells", "truth"]


def test_with_no_truth_the_disagreement_is_shown(viewer, dock, compare, settle):
    viewer.layers.remove("truth")
    dock.choices.n_clusters.value = "3"
    compare()
    dock.table.view.selectRow(0)
    settle()
    differ = viewer.layers["cells: fcm"].data != viewer.layers["cells: flicm"].data
    assert_array_equal(viewer.layers["cells: disagreement"].data > 0, differ)
    assert dock.table.frame[["agreement", "stability"]].notna().all(axis=None)


def test_cancel_keeps_what_has_finished(viewer, dock, settle, qtbot, monkeypatch):
    def stall(method, image, progress):
        while True:
            progress("Stalling", 0, 1)
            threading.Event().wait(0.01)

    monkeypatch.setattr(type(resolve("flicm")), "fit", stall)
    dock.runner.run_button.click()
    qtbot.waitUntil(lambda: "cells: fcm" in viewer.layers)
    dock.runner.cancel_button.click()
    settle()
    assert dock.table.frame["method"].tolist() == ["fcm"]
    assert visible(viewer) == ["cells: comparison"]


def test_a_rerun_replaces_its_layers_but_not_painted_ones(viewer, dock, compare):
    compare()
    n_layers, painted = len(viewer.layers), viewer.layers["cells: fcm"]
    painted.paint((5, 5), 7)
    viewer.layers.remove("cells: flicm")
    assert visible(viewer) == ["cells", "truth"]
    compare()
    assert painted in viewer.layers
    assert len(viewer.layers) == n_layers + 1
    assert painted.data[5, 5] == 7


def test_closing_keeps_the_results_and_brings_back_the_view(viewer, dock, compare):
    compare()
    viewer.window.remove_dock_widget(dock)
    assert visible(viewer) == ["cells", "truth"]
    assert result_of(viewer.layers["cells: fcm"]).recipe.method.n_clusters == 3


def test_a_truth_of_another_size_is_refused(viewer, dock, compare):
    viewer.layers["truth"].data = TRUTH[:9]
    compare()
    assert "shape (9, 60)" in dock.runner.message
    assert len(viewer.layers) == 2


def test_the_current_slice_is_scored_against_its_own_truth(viewer, dock, compare):
    viewer.layers.clear()
    viewer.add_image(np.stack([IMAGE, CLEAN] * 3), name="stack")
    viewer.add_labels(np.stack([TRUTH.T.reshape(TRUTH.shape), TRUTH] * 3), name="truth")
    viewer.dims.set_current_step(0, 3)
    dock.inputs.scope.value = "slice"
    compare()
    assert dock.table.frame["accuracy"][0] == 1


def test_a_volume_gets_a_flat_grid_within_its_extent(viewer, dock, compare, settle):
    viewer.layers.clear()
    volume = viewer.add_image(np.stack([IMAGE] * 5), name="stack", scale=(2, 0.1, 0.1))
    compare()
    dock.table.view.selectRow(0)
    settle()
    assert not dock.runner.has_failed
    assert viewer.layers["stack: fcm"].data.shape == volume.data.shape
    assert_allclose(viewer.layers.extent.world, volume.extent.world, atol=0.7)


def test_a_folder_is_averaged(viewer, dock, compare, tmp_path):
    for name, image in (("a", IMAGE), ("b", CLEAN)):
        PIL.Image.fromarray(np.dstack([image] * 3)).save(tmp_path / f"{name}.png")
        PIL.Image.fromarray(TRUTH).save(tmp_path / f"{name}_mask.png")
    dock.choices.folder.value = dock.choices.truth_folder.value = tmp_path
    assert not dock.inputs.image.enabled
    compare()
    assert dock.table.frame["n_runs"].tolist() == [2, 2]
    assert dock.table.frame["p_holm"].isna().tolist() == [True, False]
    dock.against.value = "flicm"
    assert dock.table.frame["p_holm"].isna().tolist() == [False, True]
    assert visible(viewer) == ["a: comparison"]


@pytest.mark.parametrize("text", ["0, 0.01 0.05", "0,0.01,0.05", " 0; 0.01;0.05,"])
def test_values_as_people_type_them(text):
    assert typed_values(text) == ["0", "0.01", "0.05"]


def test_a_decimal_comma_is_not_taken_for_two_values():
    with pytest.raises(ValueError, match="0,01 could be"):
        typed_values("0, 0,01")


def test_dollars_on_an_axis_are_no_formula(dock):
    names = ["$x_$", "$y^$", "$z_$"]
    dock.plot.show_figure(lambda figure: figure.subplots().barh(names, [1, 2, 3]))
    dock.plot.canvas.draw()
    assert [label.get_text() for label in dock.plot.figure.axes[0].get_yticklabels()] == names


def test_every_layer_follows_the_chosen_noise_level(viewer, dock, compare, settle, monkeypatch):
    fit = type(resolve("otsu")).fit

    def fit_unless_noisy(method, image, progress):
        if (image.data != IMAGE).any():
            raise ValueError("Too noisy.")
        return fit(method, image, progress)

    def shown():
        settle()
        return {layer.name: layer.data for layer in viewer.layers if result_of(layer)}

    monkeypatch.setattr(type(resolve("otsu")), "fit", fit_unless_noisy)
    dock.choices.methods.value = ("fcm", "flicm", "otsu")
    dock.choices.noise_levels.value = "0, 0.05"
    compare()
    noisy = cs.add_noise(IMAGE, gaussian_variance=0.05)
    dock.level.value = dock.level.choices[0]
    assert set(shown()) == {"cells: fcm", "cells: flicm", "cells: otsu"}
    assert_array_equal(shown()["cells: fcm"], cs.segment(IMAGE, "fcm", n_clusters=3).labels)
    dock.table.view.selectRow(4)
    settle()
    assert set(shown()) == {f"cells: {name} (Gaussian 0.05)" for name in ("fcm", "flicm")}
    expected = cs.segment(noisy, "fcm", n_clusters=3).labels
    assert_array_equal(shown()["cells: fcm (Gaussian 0.05)"], expected)


def test_a_clean_layer_gives_the_psnr(viewer, dock, compare):
    dock.inputs.image.value = viewer.layers["cells"]
    dock.clean.value = viewer.add_image(CLEAN, scale=(0.5, 0.25), translate=(3, 4))
    compare()
    expected = cs.compare(IMAGE, TRUTH, ["fcm", "flicm"], clean=CLEAN, spacing=(2, 1))["psnr"]
    assert_allclose(dock.table.frame["psnr"], expected)
    dock.measure.value = "psnr"
    assert "PSNR" in dock.plot.figure.axes[0].get_xlabel()


def test_presets_typed_rows_and_layers_are_rows(viewer, dock, compare, settle):
    theirs = viewer.add_labels(TRUTH // 2, name="theirs", scale=(0.5, 0.25), translate=(3, 4))
    small = viewer.add_labels(TRUTH[:9], name="small")
    dock.choices.methods.value, dock.choices.all_presets.value = ("c-kpcm-nls",), True
    dock.choices.rows.setPlainText("\n soft=fcm:fuzziness=3 \n")
    dock.choices.layers.value = theirs, small
    compare()
    frame = dock.table.frame.set_index("method")
    presets = ["c-kpcm-nls", "c-kpcm-nls:solver", "c-kpcm-nls:paper"]
    assert list(frame.index) == [*presets, "soft", "theirs", "small ⚠"]
    assert frame["accuracy"]["theirs"] == 1
    assert "(9, 60)" in frame["note"]["small ⚠"]
    dock.table.view.selectRow(4)
    settle()
    assert not dock.use_button.isEnabled()
    shown = viewer.layers["cells: theirs"]
    shown.paint((5, 5), 7)
    compare()
    assert (shown.data[5, 5], theirs.data[5, 5], shown in viewer.layers) == (7, 2, True)


def test_a_table_is_compared_with_the_baselines(viewer, dock, compare, tmp_path):
    kinds = np.repeat([1, 2], 15)
    sizes = np.random.default_rng(0).normal(9 * kinds)
    pd.DataFrame({"size": sizes, "sort": kinds}).to_csv(tmp_path / "cells.csv", index=False)
    dock.choices.table.value, dock.choices.truth_column.value = tmp_path / "cells.csv", "sort"
    assert dock.choices.methods.value[-2:] == ("kmeans", "spectral")
    dock.choices.methods.value = ("kmeans", "spectral")
    compare()
    dock.table.view.selectRow(1)
    for name in dock.plot_name.choices:
        dock.plot_name.value = name
    assert not dock.runner.has_failed
    assert dock.table.frame["accuracy"].tolist() == [1, 1]
