"""objects.csv, the overlays and the flags, through every way that a plate is taken up again."""

import os

import numpy as np
import pandas as pd
import PIL.Image
import pytest
import tifffile

import napari_clusterseg as cs
from napari_clusterseg.workflows.folders import objects

RECIPE = cs.Recipe(cs.methods.resolve("otsu", channel="dapi"), edits=(cs.edits.SplitObjects(),))


@pytest.fixture
def plate(tmp_path, well):
    for name, count in {"A1": 3, "A2": 4, "A10": 5}.items():
        well(tmp_path / f"in/{name}.tif", count)
    return tmp_path / "in"


def run(plate, inputs=None, recipe=RECIPE, **options):
    return cs.segment_files(inputs or plate, plate.parent / "out", recipe, **options)


def counted(plate, name="objects.csv"):
    table = pd.read_csv(plate.parent / "out" / name)
    assert not table.duplicated(["image", "label"]).any()
    return table.groupby("image", sort=False).size().to_dict()


def test_each_object_has_the_row_that_python_gives_it(plate):
    summary = run(plate)
    assert [*counted(plate).items()] == [("A1.tif", 3), ("A2.tif", 4), ("A10.tif", 5)]
    table = pd.read_csv(summary.plate.table_path).query("image == 'A2.tif'")
    expected = cs.segment(plate / "A2.tif", RECIPE).table
    assert table["area (µm²)"].tolist() == expected["area"].tolist()
    assert table["max_intensity_GFP"].tolist() == [10, 20, 30, 40]
    overlay = np.array(PIL.Image.open(plate.parent / "out/overlays/A2.overlay.png"))
    assert (overlay[40, 18:28] == (255, 220, 0)).all(axis=1).any()  # the first disc's left edge
    assert not overlay[160:].any()


def test_units_and_channels_never_share_a_column(plate, well):
    well(plate / "=B1.tif", 2, order=("=RFP", "DAPI"), unit=None)
    table = pd.read_csv(run(plate).plate.table_path).set_index("image")
    assert table["area (px²)"].dropna().index.tolist() == ["'=B1.tif"] * 2
    assert table["area (px²)"].mean() == 4 * table["area (µm²)"].mean()
    assert table["max_intensity_=RFP"].dropna().tolist() == [10, 20]
    assert table["mean_intensity_DAPI"].nunique() == 1


def test_an_empty_frame_counts_zero(tmp_path, well):
    frames = np.uint8([well(tmp_path / "unused.tif", n) > 0 for n in (2, 0, 1)]) * 200
    tifffile.imwrite(tmp_path / "a.tif", frames, imagej=True, metadata={"axes": "TYX"})
    summary = cs.segment_files(tmp_path / "a.tif", tmp_path / "out", RECIPE, channel=None)
    assert summary.table["n_labels"] == [2, 0, 1]
    assert pd.read_csv(summary.plate.table_path)["frame"].tolist() == [0, 0, 2]


def test_no_row_is_lost_or_doubled_by_a_kill_a_rerun_or_more_images(plate, well, monkeypatch):
    with monkeypatch.context() as killed:  # It has written the first labels, but not their rows.
        killed.setattr(objects, "draw_overlay", lambda *_: (_ for _ in ()).throw(cs.Cancelled))
        with pytest.raises(cs.Cancelled):
            run(plate)
    run(plate)
    first = (plate.parent / "out/objects.csv").read_bytes()
    with monkeypatch.context() as unmeasured:
        unmeasured.delattr(objects, "draw_overlay")
        assert str(run(plate)) == "3 already done."
    for record in (plate.parent / "out/.objects").glob("*.zip"):
        record.write_bytes(b"damaged")
    run(plate)
    assert (plate.parent / "out/objects.csv").read_bytes() == first
    well(plate / "A3.tif", 1)
    run(plate, plate / "A3.tif")
    assert counted(plate) == {"A1.tif": 3, "A2.tif": 4, "A3.tif": 1, "A10.tif": 5}


def test_rows_follow_corrections_failures_and_other_settings(plate):
    run(plate)
    path = plate.parent / "out/A1.labels.tif"
    labels = tifffile.imread(path)
    tifffile.imwrite(path, np.float32(labels * (labels != 2)))
    (plate / "A2.tif").write_bytes(b"broken")
    run(plate, overwrite=True)
    assert counted(plate) == {"A1.tif": 2, "A10.tif": 5}
    run(plate, plate / "A10.tif", "otsu", overwrite=True)
    assert counted(plate) == {"A1.tif": 2}


def test_a_table_that_the_user_changed_is_kept(plate):
    path = run(plate).plate.table_path
    path.write_bytes(mine := path.read_bytes() + b"my note\r\n")
    for _ in range(2):
        with pytest.warns(cs.ClusterSegWarning, match="The new one is objects-2.csv"):
            run(plate, overwrite=True)
    assert (path.read_bytes(), len(counted(plate, "objects-2.csv"))) == (mine, 3)


def test_a_recipe_s_corrections_stay_with_their_image(plate):
    result = cs.segment(plate / "A1.tif", RECIPE).edited(cs.edits.MakeBackground(labels=(1,)))
    with pytest.warns(cs.ClusterSegWarning, match="corrections belong to one image"):
        assert run(plate, recipe=result.recipe).table["n_labels"] == [3, 4, 5]


def test_the_pictures_are_no_inputs(plate):
    for _ in range(2):
        summary = cs.segment_files(plate, plate, RECIPE, recursive=True)
    assert str(summary) == "3 already done."


def test_cells_stay_the_same_when_labels_are_measured_again(plate):
    steps = cs.edits.GrowCells(distance=8), cs.edits.Filter(column="label", minimum=2)
    recipe = cs.Recipe(RECIPE.method, edits=(*RECIPE.edits, *steps))
    first = run(plate, recipe=recipe).plate.table_path.read_bytes()
    (plate.parent / "out/overlays/A1.overlay.png").unlink()
    assert run(plate, recipe=recipe).plate.table_path.read_bytes() == first
    assert b"cell_area" in first


def test_one_output_file_gets_its_table_beside_it(plate):
    cs.segment_files(plate / "A1.tif", plate.parent / "a.labels.tif", RECIPE, cells_from="GFP")
    assert pd.read_csv(plate.parent / "a.objects.csv")["cell_area (µm²)"].count() == 3
    assert (plate.parent / "a.overlay.png").exists()


def test_a_recipe_s_size_is_not_taken_in_another_unit(plate, well):
    well(plate / "nm.tif", 1, unit="nm")
    source = cs.segment(plate / "A1.tif", "otsu").recipe.source
    recipe = cs.Recipe(cs.methods.resolve("objects", size=5), source=source)
    with pytest.raises(ValueError, match="size is in the unit µm, and this image in nm"):
        cs.segment(plate / "nm.tif", recipe)


def test_gross_differences_are_flagged_with_their_reason(tmp_path, well):
    odd = {"empty": {"count": 0}, "small": {"radius": 2.5}, "dim": {"gain": 0.3}}
    odd["blurred"] = {"blur": 3, "radius": 6.5}
    for name, options in ({str(n): {"count": n} for n in range(8, 15)} | odd).items():
        well(tmp_path / f"in/{name}.tif", **{"count": 11} | options)
    summary = run(tmp_path / "in")
    flags = pd.read_csv(summary.table_path).set_index("image")["flagged"].dropna()
    assert {name: flag.partition(" (")[0] for name, flag in flags.items()} == {
        "blurred.tif": "Out of focus",
        "dim.tif": "Dim",
        "empty.tif": "Few objects",
        "small.tif": "Small objects",
    }
    assert flags["empty.tif"] == "Few objects (0, usually 11)."


def test_a_size_is_not_taken_in_several_units(plate, well):
    well(plate / "nm.tif", 1, unit="nm")
    with pytest.raises(ValueError, match=r"needs one unit.*nm\.tif is in nm"):
        run(plate, recipe="objects", size=5)
    steps = *RECIPE.edits, cs.edits.Filter(column="area", minimum=5)
    with pytest.raises(ValueError, match="needs one unit"):
        run(plate, recipe=cs.Recipe(RECIPE.method, edits=steps))


def test_the_recipe_s_pixel_size_reaches_the_counts_and_the_labels_too(plate, well):
    truth = well(plate / "B1.tif", 1, unit=None)
    summary = run(plate, recipe=cs.segment(plate / "A1.tif", RECIPE).recipe)
    assert set(summary.table["unit"]) == {"µm²"}
    assert summary.table["area_total"][-1] == truth.sum() / 4
    assert cs.read_labels(summary.outcomes[-1].path).spacing == (0.5, 0.5)


def test_a_correction_counts_as_a_mask_and_under_an_earlier_name(plate, well):
    run(plate)
    tifffile.imwrite(
        plate.parent / "out/A2.labels.tif", np.uint8(well(plate.parent / "x/x.tif", 2) > 0) * 255
    )
    assert run(plate, format="png").table["n_labels"] == [3, 2, 5]
    PIL.Image.new("L", (5, 5)).save(plate / "A2.png")
    table = run(plate).table
    assert table["labels"][table["image"].index("A2.tif")] == "A2.labels.tif"
    assert counted(plate)["A2.tif"] == 2


def test_a_correction_under_another_suffix_counts_unless_it_is_older_than_the_run(plate):
    before = run(plate).table["n_labels"]
    path = plate.parent / "out/A2.labels.tiff"
    tifffile.imwrite(path, np.pad(np.full((9, 9), 7, "u1"), [(0, 51), (0, 91)]))
    os.utime(path, (10**9, 10**9))
    with pytest.warns(cs.ClusterSegWarning, match=r"save it as A2\.labels\.tif\."):
        assert run(plate).table["n_labels"] == before
    os.utime(path, (2**31 - 1, 2**31 - 1))
    for _ in range(2):
        table = run(plate).table
        assert table["n_labels"][table["labels"].index(path.name)] == 1


def test_classes_that_replace_objects_leave_no_pictures_of_them(plate):
    out = run(plate).table_path.parent
    PIL.Image.new("RGB", (4, 4)).save(out / "overlays/A2.overlay.png")  # the user's own
    run(plate, plate / "A1.tif", "otsu", overwrite=True)
    assert {p.stem for p in out.glob("overlays/*")} == {"A10.overlay", "A2.overlay"}
    run(plate, recipe="otsu", overwrite=True)
    assert {p.stem for p in out.glob("overlays/*")} == {"A2.overlay"}
    assert not (out / "contact-sheet.png").exists()
