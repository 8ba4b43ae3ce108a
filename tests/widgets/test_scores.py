import csv

import numpy as np
import PIL.Image
import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QComboBox

from napari_clusterseg.methods import resolve
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.dock import open_dock

TRUTH = np.repeat([[0, 1]], 20, axis=0).repeat(10, axis=1).astype(np.uint8)


def with_errors(n_rows):
    labels = TRUTH + 1
    labels[:n_rows] = 1
    return labels


@pytest.fixture
def scores(viewer, qtbot):
    """The dock, and `scores.column(name)`: {layer: value} once it is up to date."""
    dock = open_dock(viewer, "Scores")

    def column(name):
        qtbot.waitUntil(lambda: dock.is_current)
        frame = dock.table.frame
        return dict(zip(frame.get("layer", ()), frame.get(name, ()), strict=True))

    dock.column = column
    return dock


def test_a_dock_that_opens_later_shows_its_choice(viewer):
    viewer.add_labels(TRUTH, name="truth")
    picker = open_dock(viewer, "Scores").truth.layer
    assert picker.native.findChild(QComboBox).currentText() == "truth"


def test_rows_follow_layers_that_come_change_and_go(viewer, scores):
    truth = viewer.add_labels(TRUTH, name="My Truth")
    good, bad = (viewer.add_labels(with_errors(n), name=f"{n} rows") for n in (0, 4))
    assert scores.column("accuracy") == {"0 rows": 1, "4 rows": 0.9}
    good.name, truth.name = "good", "reference"
    bad.fill((10, 15), 1)
    assert scores.column("accuracy") == {"good": 1, "4 rows": 0.5}
    bad.undo()
    viewer.layers.remove(good)
    assert scores.column("accuracy") == {"4 rows": 0.9}
    viewer.layers.remove(truth)
    assert scores.column("layer") == {"4 rows": "4 rows"}
    assert "accuracy" not in scores.table.frame


@pytest.mark.parametrize("mode", ["L", "P"])
def test_a_mask_that_opened_as_an_image_is_a_truth(viewer, scores, tmp_path, mode):
    picture = PIL.Image.fromarray(TRUTH * 255 if mode == "L" else TRUTH).convert(mode)
    if mode == "P":
        picture.putpalette([0, 0, 0, 200, 30, 30])
    picture.save(tmp_path / "truth.png")
    viewer.open(tmp_path / "truth.png")
    viewer.add_labels(with_errors(0), name="found")
    assert scores.column("foreground_dice") == {"found": 1}
    assert "a mask" in scores.reading.text()
    assert scores.reading.width() > 300


def test_zero_can_be_ignored_and_a_wrong_shape_costs_only_its_row(viewer, scores):
    viewer.add_labels(TRUTH, name="truth")
    viewer.add_labels(np.ones_like(TRUTH), name="one")
    viewer.add_labels(TRUTH[:5], name="small")
    assert scores.column("n_scored")["one"] == 400
    scores.truth.ignore.value = "0"
    assert scores.column("n_scored")["one"] == 200
    assert "(5, 20)" in scores.column("note")["small"]
    assert "last column" in scores.reading.text()


@pytest.mark.parametrize("of_the_slice_alone", [False, True])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_run_on_one_slice_is_scored_against_it(viewer, scores, run, axis, of_the_slice_alone):
    truth = np.stack([TRUTH.T, TRUTH, TRUTH.T], axis)
    viewer.add_image(truth * 9.0, name="stack", rgb=False)
    viewer.add_labels(TRUTH if of_the_slice_alone else truth, name="truth")
    viewer.dims.order = (axis, 1 - axis, 2)
    viewer.dims.set_point(axis, 1)
    widget = open_method(viewer, resolve("fcm"))
    widget.inputs.scope.value = "slice"
    run(widget)
    assert scores.column("accuracy") == {f"stack ({'zy'[axis]}=1): fcm": 1}


@pytest.mark.parametrize("truth_has_channels", [False, True])
def test_labels_that_repeat_along_channels_are_scored_once(viewer, scores, run, truth_has_channels):
    truth = np.stack([TRUTH.T, TRUTH, TRUTH.T])
    drawn = np.stack([truth, 0 * truth], axis=1)
    viewer.add_image(drawn * 9.0, name="stack", axis_labels=tuple("zcyx"))
    viewer.add_labels(drawn if truth_has_channels else truth, name="truth")
    run(open_method(viewer, resolve("fcm")))
    assert scores.column("n_scored") == {"stack: fcm": truth.size}
    assert scores.column("accuracy") == {"stack: fcm": 1}
    viewer.layers["stack: fcm"].data_setitem(tuple(np.array([[0], [1], [0], [0]])), 2)
    assert scores.column("accuracy") == {"stack: fcm": 1 - 1 / truth.size}


def test_a_run_on_a_coarser_level_is_scored_against_the_full_truth(viewer, scores, run):
    viewer.add_image([TRUTH * 9.0, TRUTH[::2, ::2] * 9.0], name="pyramid")
    viewer.add_labels(TRUTH, name="truth")
    widget = open_method(viewer, resolve("fcm"))
    widget.inputs.level.value = 1
    run(widget)
    assert scores.column("accuracy") == {"pyramid (level 1): fcm": 1}


def test_a_run_on_the_nuclei_gets_object_scores(viewer, scores, run):
    viewer.open_sample("napari-clusterseg", "nuclei")
    run(open_method(viewer, resolve("c-kpcm-nls")))
    assert scores.column("foreground_dice")["nuclei: c-kpcm-nls"] > 0.93
    assert scores.column("object_f1")["nuclei: c-kpcm-nls"] > 0.5
    assert "60 objects" in scores.reading.text()


def test_the_table_sorts_as_numbers_marks_only_winners_and_exports_text(viewer, scores, tmp_path):
    import pandas as pd

    table = scores.table
    scores.column("layer")
    frame = pd.DataFrame({"layer": ["=1+1", "b", "c", "d"], "bde": [10.2, None, 9.5, 100]})
    table.set_frame(frame, {"bde": False})
    table.view.sortByColumn(1, Qt.SortOrder.AscendingOrder)
    model = table.view.model()
    assert [model.index(at, 0).data() for at in range(4)] == ["c", "=1+1", "d", "b"]
    marked = [model.index(at, 1).data(Qt.ItemDataRole.FontRole) is not None for at in range(4)]
    assert marked == [False] * 4
    table.set_frame(frame, {"bde": False}, marked=[(2, "bde")])
    assert model.index(0, 1).data(Qt.ItemDataRole.FontRole).bold()
    assert model.headerData(1, Qt.Orientation.Horizontal) == "bde ↓"
    table.copy()
    assert QApplication.clipboard().text().splitlines()[:2] == ["layer\tbde", "c\t9.5"]
    table.export(tmp_path / "scores.csv")
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        assert [row["layer"] for row in csv.DictReader(file)] == ["c", "'=1+1", "d", "b"]


@pytest.mark.parametrize("axes", ["ZYX", "ZCYX"])
def test_a_clean_image_gives_the_psnr_of_the_slice_that_was_segmented(viewer, scores, axes):
    plane = np.where(TRUTH, 200, 50).astype(np.uint8)
    plane[::2] += 10  # Each pixel is 5 from its class's mean.
    stack = (
        np.stack([plane // 2, plane])
        if axes == "ZYX"
        else np.array([[plane // 2] * 2, [plane] * 2])
    )
    clean = viewer.add_image(stack, name="clean")
    viewer.add_image(stack + 3, name="noisy", metadata={"axes": axes})
    viewer.dims.set_current_step(0, 1)
    widget = open_method(viewer, resolve("fcm"))
    widget.inputs.scope.value = "slice"
    name = widget().name
    scores.clean.value = clean
    assert scores.column("psnr") == {name: pytest.approx(20 * np.log10(255 / 5))}
    scores.clean.value = None
    assert scores.column("layer") == {name: name}
    assert "psnr" not in scores.table.frame
