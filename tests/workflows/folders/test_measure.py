import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile
from scipy.ndimage import gaussian_filter

import napari_clusterseg as cs
from napari_clusterseg.cli import main


@pytest.fixture
def plate(tmp_path, well, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "masks").mkdir()
    for name, count in {"a": 2, "b": 0, "c": 3}.items():
        labels = well(tmp_path / f"in/{name}.tif", count)
        tifffile.imwrite(f"masks/{name}_cp_masks.tif", np.float32(labels) * 7)
    return tmp_path


def test_another_program_s_labels_are_measured_and_counted(plate, well):
    command = ["measure", "masks", "in", "-o", "cells.csv", "--cells-from", "gfp"]
    assert main(command) == 0
    table = pd.read_csv("cells.csv")
    assert table["label"].tolist() == [7, 14, 7, 14, 21]
    assert table["mean_intensity_GFP"].tolist() == [10, 20, 10, 20, 30]
    assert {"area (µm²)", "cell_area (µm²)"} < set(table)
    assert pd.read_csv("cells-report/results.csv")["n_labels"].tolist() == [2, 0, 3]
    assert len([*plate.glob("cells-report/**/*.png")]) == 4
    tifffile.imwrite("masks/b_cp_masks.tif", well(plate / "unused.tif", 1))
    well(plate / "in/unlabelled.tif", 1)
    assert main(command) == 1
    assert pd.read_csv("cells.csv")["image"].str[0].tolist() == [*"aabccc"]


def test_a_table_of_other_labels_is_replaced_only_on_request(plate):
    cs.measure_files("masks", "in", "cells.csv")
    with pytest.raises(FileExistsError, match="rows that this run would not give again"):
        cs.measure_files("masks/a_cp_masks.tif", "in/a.tif", "cells.csv")
    cs.measure_files("masks/a_cp_masks.tif", "in/a.tif", "cells.csv", overwrite=True)
    assert len(pd.read_csv("cells.csv")) == 2


def test_labels_that_do_not_fit_write_no_table(plate):
    tifffile.imwrite("wrong.tif", np.ones((5, 6), np.uint8))
    with pytest.raises(ValueError, match=r"shape \(5, 6\).*\(60, 100\)"):
        cs.measure_files("wrong.tif", "in/a.tif", "cells.csv")
    assert not (plate / "cells.csv").exists()


@pytest.mark.parametrize("share", [1, 0.1])
def test_an_image_is_not_taken_for_labels(plate, share):
    is_lit = np.arange(100) < 100 * share
    photo = 2 + is_lit * np.random.default_rng(0).poisson(50, (60, 100))
    tifffile.imwrite("photo.tif", photo.astype("u1"))
    with pytest.raises(ValueError, match="Give the labels first"):
        cs.measure_files("photo.tif", "masks/a_cp_masks.tif", "cells.csv")


def test_labels_are_measured_in_the_slices_and_the_unit_that_they_were_made_in(plate, well):
    planes = [well(plate / "unused.tif", count) for count in (1, 3)]
    tifffile.imwrite("stack.tif", np.uint8(np.array(planes) > 0) * 99)
    recipe = cs.Recipe(cs.methods.resolve("otsu", per_slice=True), edits=(cs.edits.SplitObjects(),))
    run = cs.segment_files("stack.tif", "out", recipe, spacing=(3, 2, 2), unit="um")
    cs.measure_files("out/stack.labels.tif", "stack.tif", "again.csv")
    table = pd.read_csv("again.csv")
    assert table["area (µm²)"].tolist() == [4 * planes[0].sum()] * 4
    assert table.equals(pd.read_csv(run.plate.table_path))
    tifffile.imwrite("theirs.tif", np.array(planes))
    assert main(["measure", "theirs.tif", "stack.tif", "-o", "theirs.csv", "--per-slice"]) == 0
    assert pd.read_csv("theirs.csv")["frame"].tolist() == [0, 1, 1, 1]
    assert pd.read_csv("theirs-report/results.csv")["n_labels"].tolist() == [4]
    tifffile.imwrite("out/stack.labels.tif", np.array(planes))  # as a correction
    run = cs.segment_files("stack.tif", "out", recipe, spacing=(3, 2, 2), unit="um")
    assert run.table["n_labels"] == [run.plate.count] == [4]


def test_a_pixel_size_that_contradicts_the_labels_is_named(plate):
    recipe = cs.Recipe(cs.methods.resolve("otsu", channel=0), edits=(cs.edits.SplitObjects(),))
    cs.segment_files("in/a.tif", "out", recipe, spacing=(3, 3))
    summary = cs.measure_files("out/a.labels.tif", "in/a.tif", "cells.csv")
    assert "another pixel size" in summary.table["warnings"][0]


@pytest.mark.parametrize("value", [1, 128, 255])
def test_a_mask_is_not_taken_for_one_object(plate, value):
    tifffile.imwrite("mask.tif", np.uint8(tifffile.imread("masks/c_cp_masks.tif") > 0) * value)
    summary = cs.measure_files("mask.tif", "in/c.tif", "cells.csv")
    assert summary.table["n_labels"] == [summary.plate.count] == [3]
    assert "each connected piece" in summary.table["warnings"][0]


def test_a_run_s_labels_pair_with_their_series(tmp_path, well):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for count in (1, 3):
            file.write(np.uint8(well(tmp_path / "b/unused.tif", count) > 0) * 99)
    recipe = cs.Recipe(cs.methods.resolve("otsu"), edits=(cs.edits.SplitObjects(),))
    found = cs.segment_files(tmp_path, tmp_path / "out", recipe).plate.table_path
    cs.measure_files(tmp_path / "out", tmp_path, tmp_path / "again.csv")
    assert (tmp_path / "again.csv").read_bytes() == found.read_bytes()
    assert pd.read_csv(found)["series"].nunique() == 2


@pytest.mark.parametrize("name", ["mask.png", "mask.jpg"])
def test_a_soft_mask_gives_its_pieces(plate, name):
    mask = np.uint8(tifffile.imread("masks/c_cp_masks.tif") > 0) * 255
    PIL.Image.fromarray(gaussian_filter(mask, 0.8)).save(name)
    assert cs.measure_files(name, "in/c.tif", "cells.csv").table["n_labels"] == [3]


def test_classes_do_not_pass_for_objects(plate):
    tifffile.imwrite("classes.tif", np.uint8(tifffile.imread("masks/c_cp_masks.tif") == 0) + 1)
    (warning,) = cs.measure_files("classes.tif", "in/c.tif", "cells.csv").table["warnings"]
    assert "holds classes" in warning


def test_python_takes_a_mask_as_the_command_does(plate):
    labels = tifffile.imread("masks/c_cp_masks.tif").astype("u1")
    tifffile.imwrite("mask.tif", mask := np.uint8(labels > 0) * 255)
    cs.measure_files("mask.tif", "in/c.tif", "cells.csv")
    field = np.ones_like(mask)
    with pytest.warns(cs.ClusterSegWarning, match="each connected piece"):
        table = cs.measure_objects(mask, "in/c.tif")
    for found in (table, pd.read_csv("cells.csv")):
        assert found[["label", "mean_intensity_GFP"]].values.tolist() == [[1, 10], [2, 20], [3, 30]]
    with pytest.warns(cs.ClusterSegWarning, match="array of spots is a mask"):
        assert cs.measure_objects(field, children={"spots": mask})["spots_count"].tolist() == [3]
    with pytest.warns(cs.ClusterSegWarning, match="array of parents is a mask"):
        assert cs.measure_objects(labels, parents=mask)["parent"].tolist() == [1, 2, 3]


def test_labels_that_lost_their_recipe_get_the_cells_of_the_others(plate):
    def recipe(distance):
        steps = cs.edits.SplitObjects(), cs.edits.GrowCells(distance=distance)
        return cs.Recipe(cs.methods.resolve("otsu", channel=0), edits=steps)

    run = cs.segment_files("in", "out", recipe(1))
    tifffile.imwrite("out/c.labels.tif", tifffile.imread("out/c.labels.tif"))
    summary = cs.measure_files("out", "in", "cells.csv")
    assert "measured by that of the others" in summary.table["warnings"][2]
    table = pd.read_csv("cells.csv")
    assert (table["cell_area (µm²)"] > table["area (µm²)"]).all()
    assert table.equals(pd.read_csv(run.plate.table_path))
    cs.segment_files("in/a.tif", "out", recipe(2), overwrite=True)
    assert "none of a recipe's" in cs.measure_files("out", "in", "cells.csv").table["warnings"][2]


@pytest.mark.parametrize("value", [np.uint8(255), np.int8(-1)])
def test_a_slanting_line_is_one_piece_and_a_slanting_gap_parts_two(value):
    mask = np.zeros((20, 44), bool)
    mask[:, :20], mask[:, 24:] = np.eye(20), 1 - np.eye(20)
    with pytest.warns(cs.ClusterSegWarning, match="each connected piece"):
        table = cs.measure_objects(np.stack([mask, mask]) * value, axes="TYX")
    assert table[["label", "area"]].values.tolist() == [[1, 20], [2, 190], [3, 190]] * 2


def test_images_without_axes_or_pixel_size_are_measured_as_their_run_read_them(plate):
    frames = np.stack([tifffile.imread("masks/c_cp_masks.tif") > 0] * 5).astype("u1")
    (plate / "plain").mkdir()
    for name in "ab":
        tifffile.imwrite(f"plain/{name}.tif", frames)
    steps = cs.edits.SplitObjects(), cs.edits.GrowCells(distance=1)
    recipe = cs.Recipe(cs.methods.resolve("otsu"), edits=steps)
    run = cs.segment_files("plain", "out", recipe, axes="TYX", spacing=(0.5, 0.5), unit="um")
    tifffile.imwrite("out/b.labels.tif", tifffile.imread("out/b.labels.tif"))
    assert cs.measure_files("out", "plain", "cells.csv").table["n_labels"] == [3] * 10
    assert pd.read_csv("cells.csv").equals(pd.read_csv(run.plate.table_path))
    cs.write_labels("frames.tif", tifffile.imread("out/a.labels.tif"), "TYX")
    assert cs.measure_files("frames.tif", "plain/a.tif", "a.csv").table["n_labels"] == [3] * 5


@pytest.mark.parametrize(("value", "count"), [(1, 1), (255, 2)])
def test_a_lone_object_in_two_pieces_is_read_like_the_rest_of_its_plate(plate, value, count):
    pieces = tifffile.imread("masks/a_cp_masks.tif") > 0
    tifffile.imwrite("masks/b_cp_masks.tif", pieces * np.uint16(value))
    assert cs.measure_files("masks", "in", "cells.csv").table["n_labels"] == [2, count, 3]
    tifffile.imwrite("masks/a_cp_masks.tif", pieces * np.uint16(value))
    assert cs.measure_files("masks", "in", "cells.csv").table["n_labels"] == [2, 2, 3]


def test_a_plate_of_soft_grey_masks_gives_their_pieces(plate):
    for path in plate.glob("masks/*"):
        tifffile.imwrite(path, gaussian_filter(np.uint8(tifffile.imread(path) > 0) * 200, 0.8))
    assert cs.measure_files("masks", "in", "cells.csv").table["n_labels"] == [2, 0, 3]


def test_a_plate_of_classes_on_a_background_is_not_taken_for_numbered_objects(plate):
    for name, classes in {"a": [1, 1, 1, 1], "b": [1, 2, 1, 2], "c": [2, 2, 2, 1]}.items():
        labels = np.zeros((60, 100), np.uint8)
        labels[20:30, 10:90:20] = classes
        tifffile.imwrite(f"masks/{name}_cp_masks.tif", labels)
    table = cs.measure_files("masks", "in", "cells.csv").table
    assert table["n_labels"] == [4, 2, 2]
    assert ["holds classes" in each for each in table["warnings"]] == [False, True, True]


def test_black_objects_on_white_do_not_pass_for_one_object(plate):
    PIL.Image.fromarray(tifffile.imread("masks/c_cp_masks.tif") == 0).save("mask.png")
    (warning,) = cs.measure_files("mask.png", "in/c.tif", "cells.csv").table["warnings"]
    assert "invert it" in warning
