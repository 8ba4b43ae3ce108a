import numpy as np
import pytest
from numpy.testing import assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit

import napari_clusterseg as cs
from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts import feature_tables, layers
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.widgets.parts.features import SETTLING, LiveMeasurements

Y, X = np.mgrid[:80, :120]


def disc(y, x):
    return np.hypot(Y - y, X - x) < 12


# Two dim nuclei that touch, and a bright one.
NUCLEI = (100 * (disc(25, 25) | disc(25, 46)) + 200 * disc(55, 90)).astype(np.uint8)


@pytest.fixture
def start(viewer, run, wait):
    def segment_and_open(image=NUCLEI, **options):
        viewer.add_image(image, name="cells", **options)
        method = open_method(viewer, resolve("fcm", n_clusters=3))
        run(method)
        dock = open_dock(viewer, "Edit clusters")
        wait(dock.measurer)
        return dock, method

    return segment_and_open


@pytest.fixture
def press(wait):
    def choose_and_click(dock, text, *labels):
        dock.list.choose(*labels)
        dock.buttons[text].click()
        wait(dock.runner)
        wait(dock.measurer)

    return choose_and_click


def cells(dock, row):
    model = dock.list.model()
    return [model.index(row, column).data() for column in range(model.columnCount())]


def test_paint_merge_and_undo(start, press):
    dock, _ = start(scale=(0.5, 0.5), units="um")
    layer = dock.layer.value
    layer.brush_size = 21
    layer.paint((60, 25), 2)
    painted = layer.data.copy()

    press(dock, "Merge", 2, 3)
    assert_array_equal(layer.data, np.minimum(painted, 2))
    assert dock.list.labels == [1, 2]
    layer.brush_size = 1
    layer.paint((3, 3), 3)
    painted[3, 3] = 3
    press(dock, "Undo")
    assert_array_equal(layer.data, painted)
    assert not dock.buttons["Undo"].isEnabled()


def test_the_list_shows_colour_name_size_and_mean(start, wait):
    dock, _ = start(scale=(2, 2), units="um")
    layer, model = dock.layer.value, dock.list.model()
    model.setData(model.index(2, 1), "<b>bright</b>")
    wait(dock.runner)
    wait(dock.measurer)
    assert cells(dock, 2) == ["3", "<b>bright</b>", f"{4 * disc(55, 90).sum():,}", "200"]
    assert model.headerData(2, Qt.Orientation.Horizontal) == "Area, µm²"
    color = model.index(2, 0).data(Qt.ItemDataRole.DecorationRole)
    assert color.getRgbF() == pytest.approx(layer.get_color(3), abs=0.01)
    assert cs.Recipe.from_json(layer.metadata["recipe"]).names == {3: "<b>bright</b>"}
    assert layer.features.set_index("index")["name"][3] == "<b>bright</b>"


def test_the_list_follows_the_brush(start, qtbot):
    dock, _ = start()
    dock.layer.value.paint((70, 10), 7)
    qtbot.waitUntil(lambda: dock.list.labels == [1, 2, 3, 7])


def test_a_name_that_is_being_typed_outlasts_a_refill(start, qtbot, wait):
    dock, _ = start()
    dock.list.edit(dock.list.model().index(1, 1))
    editor = dock.list.findChild(QLineEdit)
    qtbot.keyClicks(editor, "dim")
    dock.layer.value.paint((70, 10), 4)
    qtbot.wait(2 * SETTLING)
    wait(dock.measurer)
    qtbot.keyClick(editor, Qt.Key.Key_Return)
    qtbot.waitUntil(lambda: dock.list.labels == [1, 2, 3, 4] and cells(dock, 1)[1] == "dim")


def test_each_button_records_its_step(start, press):
    dock, _ = start()
    press(dock, "Merge", 2, 3)
    for text in ("Split again", "Remove specks", "Fill holes"):
        press(dock, text, 2)
    press(dock, "Make background", 1)
    layer = dock.layer.value
    assert layer.data[[0, 25, 55], [0, 25, 90]].tolist() == [0, 2, 4]
    recipe = layers.result_of(layer).recipe
    assert len(recipe.edits) == 5
    assert_array_equal(cs.segment(NUCLEI, recipe).labels, layer.data)


def test_a_stroke_made_while_a_step_runs_is_kept(start, wait):
    dock, _ = start()
    dock.list.choose(1)
    dock.buttons["Make background"].click()
    dock.layer.value.paint((70, 10), 3)
    wait(dock.runner)
    assert dock.layer.value.data[70, [10, 40]].tolist() == [3, 0]


def test_a_rerun_leaves_an_edited_layer_and_undo_outlasts_the_dock(viewer, start, press, run):
    dock, method = start()
    layer = dock.layer.value
    press(dock, "Merge", 2, 3)
    run(method)
    assert layer.data.max() == 2
    viewer.window.remove_dock_widget(dock)
    dock = open_dock(viewer, "Edit clusters")
    dock.layer.value = layer
    press(dock, "Undo")
    assert layer.data.max() == 3


def test_the_slider_recounts_and_can_be_undone(viewer, start, press, wait):
    dock, _ = start()
    dock.count.value = 2
    wait(dock.runner)
    assert dock.layer.value.data.max() == 2
    press(dock, "Uncertainty")
    assert viewer.layers["cells: fcm uncertainty"].data.any()
    press(dock, "Undo")
    assert (dock.layer.value.data.max(), dock.count.value) == (3, 3)
    assert "cells: fcm uncertainty" not in viewer.layers


def test_paint_on_one_channel_of_a_hyperstack_is_kept(start, press):
    stack = np.broadcast_to(NUCLEI, (2, 2, *NUCLEI.shape))
    dock, _ = start(stack, axis_labels=("t", "c", "y", "x"))
    dock.layer.value.paint((0, 1, 70, 10), 3)
    press(dock, "Make background", 1)
    assert dock.layer.value.data[:, :, 70, 10].tolist() == [[3, 3], [0, 0]]


def test_a_missing_choice_or_layer_is_explained(viewer, start, press):
    dock, _ = start()
    press(dock, "Merge", 2)
    assert "two or more" in dock.runner.message
    viewer.layers.clear()
    assert dock.list.labels == []
    assert not dock.buttons["Merge"].isEnabled()


def outlined(viewer):
    found = [each for each in viewer.layers if layers.role_of(each) == layers.CHOICE]
    labels = viewer.layers["cells: fcm"].data
    return [n for each in found for n in np.unique(labels[each.data[:] > 0]).tolist()]


def test_a_click_replaces_the_choice_and_a_modifier_adds(viewer, start, click, wait, qtbot):
    dock, _ = start()
    layer = viewer.layers.selection.active = dock.layer.value
    viewer.reset_view()
    qtbot.wait(100)
    click(25, 25)
    click(55, 90)
    assert (dock.list.chosen, outlined(viewer)) == ((3,), [3])
    click(25, 25, Qt.KeyboardModifier.ControlModifier)
    assert (dock.list.chosen, outlined(viewer)) == ((2, 3), [2, 3])
    click(25, 25)
    assert dock.list.chosen == (2,)
    click(55, 90, Qt.KeyboardModifier.ShiftModifier)
    dock.buttons["Merge"].click()
    wait(dock.runner)
    wait(dock.measurer)
    assert np.unique(layer.data).tolist() == [1, 2]
    assert (dock.list.chosen, outlined(viewer)) == ((), [])
    layer.mode = "pick"
    click(70, 10)
    qtbot.waitUntil(lambda: outlined(viewer) == [1])
    assert viewer.layers.selection.active is layer
    viewer.window.remove_dock_widget(dock)
    assert outlined(viewer) == []


def test_a_choice_does_not_outlast_its_clusters(start, run, wait):
    dock, method = start()
    dock.list.choose(2)
    method.set_recipe(cs.Recipe(resolve("fcm", n_clusters=2)))
    run(method)
    wait(dock.measurer)
    assert dock.list.chosen == ()


def test_naparis_undo_paints_no_old_number_into_a_merged_layer(start, press):
    dock, _ = start()
    layer = dock.layer.value
    layer.paint((55, 90), 1)
    press(dock, "Merge", 2, 3)
    layer.undo()
    assert layer.data.max() == 2


def test_the_dock_acts_on_the_result_that_shows(viewer, start, press, run, wait):
    dock, method = start()
    first = dock.layer.value
    method.inputs.image.value = viewer.add_image(NUCLEI[::-1].copy(), name="second")
    run(method)
    wait(dock.measurer)
    press(dock, "Make background", 1)
    second = viewer.layers["second: fcm"]
    assert (first.data.min(), second.data.min()) == (1, 0)
    viewer.layers.selection.active = first
    assert dock.layer.value is first
    first.visible = False
    assert dock.layer.value is second


def test_notes_leave_with_their_clusters_and_come_back(viewer, start, press, wait, run):
    dock, method = start()
    layer = dock.layer.value
    press(dock, "Merge", 2, 3)
    dock.rename(2, "nuclei")
    wait(dock.runner)
    wait(dock.measurer)
    layer.features = layer.features.assign(note=["", "", "check"])
    dock.count.value = 2
    wait(dock.runner)
    wait(dock.measurer)
    assert layer.features.empty
    run(method)
    assert dock.layer.value is not layer
    dock.layer.value = layer
    press(dock, "Undo")
    assert layer.visible
    assert layer.features.loc[2, ["name", "note"]].tolist() == ["nuclei", "check"]


def test_hinted_classes_keep_their_names(viewer, start, run, wait, tmp_path):
    dock, method = start()
    hints = viewer.add_labels(np.zeros(NUCLEI.shape, np.uint8))
    hints.data[70:74, 5:20], hints.data[53:57, 88:92] = 1, 5
    method.live.hints.value = hints
    run(method)
    dock.rename(5, "bright")
    wait(dock.runner)
    wait(dock.measurer)
    for number, x in ((5, 25), (2, 46)):
        hints.data[23:27, x - 2 : x + 2] = number
        run(method)
    (layer,) = filter(layers.is_result, viewer.layers)
    assert np.unique(layer.data).tolist() == [1, 2, 5]
    assert layers.result_of(layer).names == {5: "bright"}
    assert layer.features["name"][5] == "bright"

    layer.save(str(tmp_path / "a.labels.tif"), plugin="napari-clusterseg")
    (opened,) = viewer.open(tmp_path / "a.labels.tif", plugin="napari-clusterseg")
    assert opened.features["name"][5] == "bright"

    hints.data = np.roll(hints.data, 10, axis=1)  # Other strokes are other classes.
    run(method)
    assert (dock.layer.value is layer, layers.result_of(dock.layer.value).names) == (False, {})


@pytest.mark.parametrize("reader", ["napari-clusterseg", "napari"])
def test_reopened_labels_keep_their_names_and_can_be_edited(
    viewer, start, press, wait, qtbot, tmp_path, reader
):
    dock, _ = start()
    dock.rename(3, "bright")
    wait(dock.runner)
    (path,) = dock.layer.value.save(str(tmp_path / "a.labels.tif"), plugin="napari-clusterseg")
    viewer.layers.clear()
    (opened,) = viewer.open(path, plugin=reader)
    qtbot.waitUntil(lambda: dock.list.labels == [1, 2, 3])
    viewer.add_image(NUCLEI)
    qtbot.waitUntil(lambda: cells(dock, 2)[1::2] == ["bright", "200"])
    press(dock, "Merge", 2, 3)
    assert (opened.data.max(), layers.result_of(opened).names) == (2, {2: "bright"})
    press(dock, "Split again", 2)
    assert opened.data[25, 25] != opened.data[55, 90]


def test_a_number_that_is_used_again_inherits_no_name_or_note(viewer, press, wait, qtbot, tmp_path):
    def settle():
        qtbot.wait(2 * SETTLING)
        wait(dock.measurer)
        wait(LiveMeasurements.find(given))
        return given.features.loc[1:, ["name", "note"]].fillna("").to_numpy().tolist()

    notes = {"index": [1, 2], "name": ["pair", "lone"], "note": ["a", "b"]}
    given = viewer.add_labels(NUCLEI // 100, features=notes)
    dock = open_dock(viewer, "Edit clusters")
    dock.take_button.click()
    qtbot.waitUntil(lambda: dock.list.labels == [1, 2])
    settle()
    given.fill((55, 90), 0)
    given.paint((70, 10), 2)
    assert (settle(), cells(dock, 1)[1]) == ([["pair", "a"], ["", ""]], "")
    (path,) = given.save(str(tmp_path / "a.labels.tif"), plugin="napari-clusterseg")
    press(dock, "Make background", 1)
    given.paint((70, 100), 1)
    assert (settle(), layers.result_of(given).names) == ([["", ""], ["", ""]], {})

    (opened,) = viewer.open(path, plugin="napari-clusterseg")
    qtbot.waitUntil(lambda: layers.is_result(opened))
    assert layers.result_of(opened).names == {1: "pair"}


def test_another_tools_names_are_kept(viewer, press, qtbot):
    names = {"index": [1, 2], "name": ["dim", "bright"]}
    given = viewer.add_labels(NUCLEI // 100, features=names)
    dock = open_dock(viewer, "Edit clusters")
    dock.take_button.click()
    qtbot.waitUntil(lambda: dock.list.labels == [1, 2])
    press(dock, "Make background", 1)
    assert (feature_tables.names_in(given)[2], np.unique(given.data).tolist()) == ("bright", [0, 2])
