"""Measuring and correcting any labels."""

import json
from functools import partial

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import roifile
from matplotlib.backend_bases import MouseEvent
from napari.layers import Labels
from numpy.testing import assert_allclose, assert_array_equal
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox

from napari_clusterseg.widgets.parts import feature_tables, layers
from napari_clusterseg.widgets.parts.features import LiveMeasurements
from tests.workflows.test_collections import agree, cells

BOXES = np.zeros((60, 100), np.uint8)
BOXES[:10, :10], BOXES[20:40, 20:40], BOXES[20:30, 60:90] = 1, 2, 7
IMAGE = 10 * BOXES


@pytest.fixture
def boxes(viewer, press):
    viewer.add_image(IMAGE, name="image")
    layer = viewer.add_labels(BOXES.copy(), name="boxes")
    press("Measure")
    viewer.reset_view()
    return layer


def lit(viewer, name, labels=BOXES):
    return (
        np.unique(labels[viewer.layers[name].data[:] > 0]).tolist() if name in viewer.layers else []
    )


@pytest.mark.usefixtures("window")
def test_rows_and_objects_go_to_each_other(viewer, dock, boxes, click, qtbot):
    dock.table.view.sortByColumn(1, Qt.SortOrder.DescendingOrder)
    qtbot.wait(50)
    click(25, 70)
    assert (dock.table.view.chosen_rows.tolist(), lit(viewer, "chosen")) == ([1], [7])
    click(5, 5, Qt.KeyboardModifier.ControlModifier)
    dock.table.view.sortByColumn(0, Qt.SortOrder.AscendingOrder)
    assert dock.sheet.chosen["label"].tolist() == [1, 7]
    click(50, 50)
    assert not viewer.layers["chosen"].visible
    dock.table.view.selectRow(1)
    assert_allclose(viewer.scene.camera.center[-2:], (29.5, 29.5))
    assert viewer.layers.selection.active is boxes


@pytest.mark.usefixtures("window")
def test_delete_merge_cut_and_undo(viewer, dock, boxes, press, settle, on_canvas, qtbot):
    assert press("Delete", 1).index.tolist() == [2, 7]
    assert press("Merge", 2, 7)["area"].tolist() == [700]
    press(dock.steps.undo_button)
    press(dock.cut.button)
    (canvas, start), (_, end) = on_canvas(10, 80), on_canvas(40, 80)
    qtbot.mousePress(canvas, Qt.MouseButton.LeftButton, pos=start)
    qtbot.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=end)
    qtbot.waitUntil(lambda: "cut" not in viewer.layers)
    assert settle()["area"].tolist() == pytest.approx([400, 200, 100], abs=10)
    assert viewer.layers.selection.active is boxes
    press(dock.steps.undo_button)
    press(dock.steps.undo_button)
    assert_array_equal(boxes.data, BOXES)
    press("Merge", 2)
    assert "two or more" in dock.runner.message


def test_measurements_follow_paint_undo_and_scale_and_keep_notes(viewer, dock, boxes, settle, wait):
    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(note=["a", "b", "c"]))
    boxes.fill((25, 25), 0)
    assert settle()["note"].to_dict() == {1: "a", 7: "c"}
    assert boxes.features["label"].tolist() == [0, 1, 0, 0, 0, 0, 0, 7]
    boxes.undo()
    assert settle()["note"].to_dict() == {1: "a", 2: "b", 7: "c"}
    dock.cells.form.set_values({"distance": 3})
    dock.cells.grow()
    settle()
    dock.layer.value = None
    boxes.scale = viewer.layers["image"].scale = (2, 2)
    viewer.layers["image"].units = "um", "um"
    wait(LiveMeasurements.find(boxes))
    assert boxes.features["area"][2] == 1600
    assert viewer.layers["boxes cells"].scale.tolist() == [2, 2]
    assert dock.finder.size.label == "Size (µm)"


@pytest.mark.parametrize("is_at_once", [False, True])
def test_notes_follow_their_objects_pixels_and_not_their_number(
    dock, boxes, press, settle, is_at_once
):
    def notes():
        return settle()["note"].to_dict()

    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(note=["a", "b", "c"]))
    boxes.fill((25, 25), 0)
    if not is_at_once:
        settle()
    boxes.paint((50, 10), 2)
    assert notes() == {1: "a", 2: "", 7: "c"}
    boxes.undo()
    boxes.undo()
    boxes.fill((5, 5), 9)
    assert notes() == {2: "b", 7: "c", 9: "a"}
    press("Merge", 2, 7)
    press("Delete", 2)
    boxes.paint((50, 10), 7)
    assert notes() == {7: "", 9: "a"}
    boxes.features.loc[7, "note"] = "new"
    for _ in range(2):
        press(dock.steps.undo_button)
    assert notes() == {2: "b", 7: "c", 9: "a", 10: "new"}


def test_a_merged_object_keeps_the_notes_of_the_part_that_had_any(dock, boxes, press, settle):
    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(note=["a", "", "c"]))
    settle()
    assert press("Merge", 2, 7)["note"].to_dict() == {1: "a", 7: "c"}
    assert press(dock.steps.undo_button)["note"].to_dict() == {1: "a", 2: "", 7: "c"}


@pytest.mark.parametrize("by_bucket", [False, True])
def test_a_merged_object_quotes_the_notes_that_differ(dock, boxes, press, settle, by_bucket):
    own = {"note": ["a", "b", "c"], "score": [1, 2, 3], "dose": [0.5, 4, 4]}
    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(**own))
    settle()
    boxes.fill((25, 70), 2) if by_bucket else press("Merge", 2, 7)
    assert settle()[["note", "score", "merged_notes"]].to_numpy().tolist() == [
        ["a", 1, ""],
        ["b", 2, "[from 7, note: c, score: 3]"],
    ]
    boxes.data_setitem(np.nonzero(boxes.data == 2), 9)
    assert settle()["merged_notes"].to_dict() == {1: "", 9: "[from 7, note: c, score: 3]"}
    boxes.undo()
    settle()
    boxes.undo() if by_bucket else press(dock.steps.undo_button)
    assert settle()[[*own]].to_dict("list") == own
    assert not any(settle()["merged_notes"])


def test_an_object_without_a_row_quotes_one_that_it_takes_in(viewer, press, settle):
    layer = viewer.add_labels(BOXES.copy(), features={"index": [7], "note": ["c"]})
    press("Measure")
    layer.fill((25, 70), 2)
    assert settle()["merged_notes"].to_dict() == {1: "", 2: "[from 7, note: c]"}


def test_nothing_is_exported_or_filtered_by_a_table_that_is_behind(dock, boxes, settle, tmp_path):
    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(note=["a", "b", "c"]))
    settle()
    path, outlines = tmp_path / "a.csv", partial(dock.saving.export_outlines, tmp_path / "a.zip")
    for stroke in (partial(boxes.fill, (25, 25), 0), boxes.undo):
        stroke()
        for action in (partial(dock.table.export, path), dock.remove_rejected, outlines):
            with pytest.raises(ValueError, match="still being measured"):
                action()
        settle()
    boxes.refresh()  # As a slider does.
    boxes.features.loc[2, "note"] = "typed"
    dock.table.export(path)
    assert pd.read_csv(path)["note"].tolist() == ["a", "typed", "c"]
    dock.filters.limits.value = 350, None
    dock.remove_rejected()
    assert (settle().index.tolist(), dock.runner.message) == ([2], "Removed 2 objects.")


def test_a_correction_in_another_frame_goes_there(viewer, press):
    viewer.add_image(np.stack([IMAGE] * 2), axis_labels="tyx")
    viewer.add_labels(np.stack([BOXES * (BOXES < 7), BOXES]))
    press("Measure")
    viewer.dims.set_current_step(0, 0)
    press("Delete", 7)
    assert viewer.dims.current_step[0] == 1


def test_objects_that_are_moved_off_their_image_say_so(viewer, dock, boxes, qtbot):
    assert dock.outdated.isHidden()
    boxes.translate = 0, 3
    qtbot.waitUntil(lambda: not dock.outdated.isHidden())
    assert "no longer lie on their image" in dock.outdated.text()
    viewer.layers["image"].translate = 0, 3
    qtbot.waitUntil(dock.outdated.isHidden)


@pytest.mark.usefixtures("window")
def test_an_open_fold_leaves_the_tables_headings_in_sight(dock, boxes, qtbot):
    dock.filter_fold.expand()
    dock.filter_fold.opened.emit()
    qtbot.wait(200)
    for widget in (dock.table.view.horizontalHeader(), dock.filters.plot):
        assert widget.visibleRegion().boundingRect().height() == widget.height()


def test_notes_are_told_apart_by_frame(viewer, press, settle):
    viewer.add_image(np.stack([IMAGE] * 2), axis_labels="tyx")
    notes = {"index": [1, 2, 7], "note": ["a", "b", "c"]}
    layer = viewer.add_labels(np.stack([BOXES] * 2), features=notes)
    press("Measure")
    layer.fill((1, 25, 25), 0)
    layer.paint((1, 50, 10), 2)
    assert settle()["note"].tolist() == ["a", "b", "c", "a", "", "c"]


def test_a_choice_of_classes_is_no_choice_of_their_objects(dock, boxes, press):
    assert len(press("Split into objects", 2, 7)) == 2
    assert dock.sheet.chosen.empty


def test_a_step_leaves_the_array_that_the_user_gave(viewer, dock, press):
    layer = viewer.add_labels(given := BOXES.copy())
    press("Measure")
    press("Delete", 1)
    assert press("Delete", 2).index.tolist() == [7]
    assert (np.unique(layer.data).tolist(), np.array_equal(given, BOXES)) == ([0, 7], True)


def test_a_feature_of_classes_is_not_taken_for_the_objects_numbers():
    layer = Labels(BOXES, features={"index": [1, 2, 7], "label": [1, 1, 2], "note": list("abc")})
    with pytest.raises(ValueError, match="Rename that column"):
        feature_tables.features_of(layer)


@pytest.mark.parametrize("suffix", ["tif", "png"])
@pytest.mark.parametrize("reader", ["napari-clusterseg", "napari"])
def test_types_and_notes_are_saved_with_the_labels(viewer, dock, press, tmp_path, reader, suffix):
    own = {"note": ["<b>µ", None, "c"], "dose": [1e-30, np.nan, 2.0], "cluster": [2, 1, 2]}
    layer = viewer.add_labels(BOXES.copy(), features={"index": [1, 2, 7], **own})
    before = press("Measure")
    (path,) = layer.save(str(tmp_path / f"a.labels.{suffix}"), plugin="napari-clusterseg")
    viewer.layers.clear()
    (dock.layer.value,) = viewer.open(path, plugin=reader)
    pd.testing.assert_frame_equal(press("Measure")[[*own]], before[[*own]])
    assert viewer.layers[f"{dock.layer.value.name} types"].data[25, [25, 70]].tolist() == [1, 2]


@pytest.mark.usefixtures("window")
def test_naparis_table_selects_its_own_object_and_takes_notes(viewer, dock, boxes, qtbot):
    feature_tables.set_features(boxes, pd.DataFrame({"label": [1], "note": ["a"]}))
    _, widget = viewer.window.add_plugin_dock_widget("napari", "Features table widget")
    model = widget.table.model()
    widget.table.setCurrentIndex(model.index(int(boxes.features["mean_intensity"].idxmax()), 1))
    assert boxes.selected_label == 7
    for column, role in np.ndindex(model.columnCount(), 11):  # A blank row can be drawn.
        model.index(3, column).data(role)
    assert "mean_intensity: 70" in boxes._get_tooltip_text((25, 70))
    qtbot.waitUntil(lambda: "note" in dock.sheet.rows)
    columns = range(model.columnCount())
    headings = [model.headerData(at, Qt.Orientation.Horizontal) for at in columns]
    assert model.setData(model.index(2, headings.index("note")), "typed")
    qtbot.waitUntil(lambda: dock.table.frame["note"].tolist() == ["a", "typed", ""])


def test_a_filter_shows_what_it_would_remove_first(viewer, dock, boxes, press, qtbot):
    filters = dock.filters
    dock.show()
    dock.filter_fold.expand()
    qtbot.waitUntil(lambda: bool(filters.plot.figure.axes))
    canvas = filters.plot.canvas
    canvas.draw()
    for name, area in (("press", 90), ("motion", 350), ("release", 350)):
        name = "motion_notify_event" if name == "motion" else f"button_{name}_event"
        place = canvas.figure.axes[0].transData.transform((area, 0.5))
        canvas.callbacks.process(name, MouseEvent(name, canvas, *place, 1))
    qtbot.waitUntil(lambda: lit(viewer, "to remove") == [2])
    assert filters.limits.numbers() == [None, pytest.approx(350, abs=3)]
    filters.edge.value = True
    assert filters.remove_button.text() == "Remove 2 objects"
    assert_array_equal(boxes.data, BOXES)
    assert press(filters.remove_button).index.tolist() == [7]
    assert not viewer.layers["to remove"].visible
    filters.limits.value = "1,5", None
    qtbot.waitUntil(lambda: "decimal point" in filters.problem.text())


@pytest.mark.usefixtures("window")
def test_frames_that_share_numbers_are_corrected_apart(viewer, dock, press, settle, qtbot, click):
    viewer.add_image(np.stack([IMAGE, IMAGE // 2]), axis_labels="tyx", scale=(30, 1, 1))
    layer = viewer.add_labels(np.stack([BOXES, BOXES]))
    assert press("Measure")["mean_intensity"].tolist() == [10, 20, 70, 5, 10, 35]
    dock.table.view.selectRow(4)
    qtbot.waitUntil(lambda: "chosen" in viewer.layers)
    assert viewer.dims.point[0] == 30
    assert viewer.layers["chosen"].data[:, 25, 25].tolist() == [0, 1]
    dock.buttons["Delete"].click()
    settle()
    assert layer.data[:, 25, 25].tolist() == [2, 0]
    viewer.dims.order = 0, 2, 1
    viewer.reset_view()
    qtbot.wait(50)
    click(70, 25)
    assert dock.sheet.chosen[["label", "frame"]].to_numpy().tolist() == [[7, 1]]


def test_a_stack_is_measured_as_the_dock_reads_it(viewer, dock, press):
    viewer.add_image(np.stack([IMAGE, IMAGE // 2]))
    viewer.add_labels(np.stack([BOXES, BOXES]))
    dock.inputs.scope.value = "slices"
    assert press("Measure")["area"].tolist() == [100, 400, 300] * 2
    assert dock.outdated.isHidden()
    dock.inputs.scope.value = "all"
    assert not dock.outdated.isHidden()
    assert press("Measure")["volume"].tolist() == [200, 800, 600]
    dock.inputs.axes.value = "TYX"
    assert press("Measure")["frame"].tolist() == [0, 0, 0, 1, 1, 1]


def test_a_table_that_is_no_longer_true_says_so_or_goes(viewer, dock, boxes, press, settle):
    feature_tables.set_features(boxes, dock.sheet.rows[["label"]].assign(note=["a", "b", "c"]))
    viewer.layers["image"].data = IMAGE // 2
    assert not dock.outdated.isHidden()
    rows = press("Measure")
    assert (rows["mean_intensity"].tolist(), "".join(rows["note"])) == ([5, 10, 35], "abc")
    assert dock.outdated.isHidden()
    dock.layer.value.data = BOXES[:30]
    assert settle().empty


def test_an_object_that_is_erased_while_the_dock_is_closed_loses_its_row(dock, boxes, wait):
    assert 2 in boxes.features["label"].tolist()
    dock.close()
    boxes.fill((25, 25), 0)
    wait(LiveMeasurements.find(boxes))
    assert set(boxes.features["label"]) == {0, 1, 7}


def test_the_dock_keeps_to_its_image_and_shows_it(viewer, dock, boxes, press, settle):
    image, other = viewer.layers["image"], viewer.add_image(IMAGE // 2, name="other")
    second = viewer.add_labels(BOXES.copy())
    press("Measure")
    second.visible = False
    assert (dock.inputs.image.value, dock.layer.value) == (other, second)
    viewer.layers.remove(second)
    assert (dock.inputs.image.value, dock.layer.value) == (other, None)
    dock.inputs.image.native.findChild(QComboBox).setCurrentText("image")
    assert (list(viewer.layers), dock.layer.value) == ([other, image, boxes], boxes)
    gone = viewer.add_labels(BOXES.copy(), name="gone")
    dock.layer.value = gone
    dock.buttons["Measure"].click()
    viewer.layers.remove(gone)
    settle()
    assert '"gone" was removed' in dock.runner.message


def test_typed_names_stay_until_their_label_is_renamed():
    layer = Labels(BOXES, features={"index": [1, 2, 7], "name": ["a", "b", ""]})
    for names, shown in (({}, "ab"), ({2: "x", 7: "y"}, "axy"), ({2: "x"}, "ax")):
        feature_tables.show_names(layer, names, [1, 2, 7])
        assert "".join(feature_tables.names_in(layer).values()) == shown


def test_a_mask_is_measured_as_its_pieces_and_stays_as_it_is(viewer, dock, press):
    viewer.add_image(IMAGE, name="image")
    mask = viewer.add_labels(255 * (BOXES > 0).astype(np.uint8))
    press("Measure")
    assert dock.sheet.rows["mean_intensity"].tolist() == [10, 20, 70]
    assert (dock.layer.value.data.max(), mask.data.max()) == (3, 255)


def test_a_mask_that_opened_as_an_image_is_split_as_a_copy(viewer, dock, press):
    viewer.add_image(IMAGE, name="image", scale=(2, 2))
    mask = viewer.add_image(255 * (BOXES > 0).astype(np.uint8), name="image mask")
    assert press("Measure").index.tolist() == [1, 2, 3]
    assert sorted(press("Split into objects")["area"]) == [400, 1200, 1600]
    assert (mask.visible, mask.data.max()) == (False, 255)


def _imagej_mask(mask):
    picture = PIL.Image.fromarray(np.uint8(mask) * 255)
    picture.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    return picture


def _paint_layer(colour, mask):
    return PIL.Image.fromarray(np.uint8(np.dstack([np.full((*mask.shape, 3), colour), mask * 255])))


@pytest.mark.parametrize(
    ("suffix", "picture"),
    [
        ("png", partial(_paint_layer, (255, 0, 0))),
        ("png", partial(_paint_layer, 0)),
        ("png", _imagej_mask),
        ("png", PIL.Image.fromarray),
        ("tif", lambda mask: PIL.Image.fromarray(np.float32(mask))),
    ],
)
def test_a_mask_file_is_measured_as_the_command_reads_it(
    viewer, dock, press, tmp_path, suffix, picture
):
    picture(BOXES > 0).save(path := tmp_path / f"mask.{suffix}")
    viewer.add_image(IMAGE, name="image")
    viewer.open(path, plugin="napari")
    assert press("Measure")["area"].tolist() == [100, 400, 300]


def test_labels_that_do_not_fit_name_the_images_that_do(viewer, dock, press):
    viewer.add_image(IMAGE, name="right")
    viewer.add_image(IMAGE[:50], name="wrong")
    viewer.add_labels(BOXES.copy())
    press("Measure")
    assert 'needs (50, 100). It fits "right"' in dock.runner.message


def test_the_users_own_columns_stay(viewer, dock, press):
    own = {"index": [1, 2, 7], "area": ["north", "south", "east"], "score": [5, 0, 5]}
    layer = viewer.add_labels(BOXES.copy(), features=own)
    assert press("Measure").loc[2, ["own_area", "area"]].tolist() == ["south", 400]
    dock.filters.column.value = "score"
    dock.filters.limits.value = 1, None
    dock.filters.edge.value = True
    assert press(dock.filters.remove_button).index.tolist() == [7]
    assert [step.column for step in layers.result_of(layer).recipe.object_steps] == ["touches_edge"]


def test_another_layers_objects_are_counted_as_they_change(
    viewer, dock, boxes, press, settle, tmp_path
):
    spots = np.zeros_like(BOXES)
    spots[25, [25, 30, 70, 95]] = 1, 2, 3, 4
    dock.spots.layer.value = children = viewer.add_labels(spots)
    dock.layer.value = boxes
    assert press(dock.spots.button)["spots_count"].tolist() == [0, 2, 1]
    dock.spots.export(tmp_path / "spots.csv")
    settle()
    assert pd.read_csv(tmp_path / "spots.csv")["parent"].tolist() == [2, 2, 7, 0]
    children.fill((25, 25), 0)
    assert settle()["spots_count"].tolist() == [0, 1, 1]
    viewer.layers.remove(children)
    assert "spots_count" not in settle()


def test_types_follow_edits_and_go_into_the_outlines(viewer, dock, press, settle, tmp_path, qtbot):
    objects, image = cells("intensity")
    viewer.add_image(image)
    layer = viewer.add_labels(objects.copy(), name="nuclei")
    press("Measure")
    dock.types.count.value = 2
    assert agree(press(dock.types.button)["cluster"])
    layer.features.loc[10, "cluster"] = 3
    qtbot.waitUntil(lambda: viewer.layers["nuclei types"].data.max() == 3)
    settle()
    assert press(dock.types.button).loc[10, "own_cluster"] == 3
    press("Delete", 10)
    press(dock.steps.undo_button)
    assert_array_equal(viewer.layers["nuclei types"].data > 0, objects > 0)
    rows = press("Delete", 10)
    assert_array_equal(viewer.layers["nuclei types"].data > 0, layer.data > 0)
    for name in ("a.zip", "a.geojson"):
        dock.saving.export_outlines(tmp_path / name)
        settle()
    assert len(roifile.roiread(tmp_path / "a.zip")) == len(rows)
    first = json.loads((tmp_path / "a.geojson").read_text("utf-8"))["features"][0]["properties"]
    assert first["classification"]["name"] == f"type {rows['cluster'][20]}"
    assert first["measurements"]["area (px²)"] == rows["area"][20]
