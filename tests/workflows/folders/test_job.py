"""What a folder run keeps, and what it does again."""

import errno
import os

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.io.formats import tiff
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.workflows.folders import checksums
from tests.pictures import read_rows, snapshot, two_levels, write_ome_set
from tests.workflows.folders.test_run import run

CORRECTED = np.roll(two_levels(1)[1], 5, axis=1)
CORRECTED[0, :4] = 2


def save_from_napari(path):
    cs.write_labels(path, CORRECTED, "YX", overwrite=True)


def save_from_fiji(path):
    tifffile.imwrite(path, np.float32(CORRECTED), imagej=True)


def paint_in_place(path):
    zarr.open_array(path / "0", mode="r+")[:] = CORRECTED


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize(
    ("suffix", "correct"),
    [
        ("tif", save_from_napari),
        ("tif", save_from_fiji),
        ("png", lambda path: PIL.Image.fromarray(CORRECTED).save(path)),
        ("nii.gz", save_from_napari),
        ("ome.zarr", paint_in_place),
    ],
)
def test_corrected_labels_are_kept_and_measured(folder, suffix, correct, overwrite):
    run(folder, format=suffix)
    correct(path := folder / f"out/1.labels.{suffix}")
    options = {"format": suffix, "overwrite": overwrite, "noise_map": overwrite}
    summary = run(folder, "otsu" if overwrite else "fcm", **options)
    assert str(summary) == f"2 {'segmented' if overwrite else 'already done'}, 1 kept as corrected."
    assert_array_equal(read_labels(path).data, CORRECTED)
    row = read_rows(folder / "out/results.csv")[1]
    assert (row["area_2"], row["unit"]) == ("66.0", "µm²")
    assert f"{path.name} is not as a run wrote it" in row["warnings"]


@pytest.mark.parametrize(
    ("suffix", "correct"),
    [("tif", save_from_napari), ("tif", save_from_fiji), ("ome.zarr", paint_in_place)],
)
def test_a_correction_stays_with_its_image_and_not_with_its_name(folder, suffix, correct):
    run(folder, format=suffix)
    correct(path := folder / f"out/1.labels.{suffix}")
    os.utime(folder / "in/1.tif", (10**9, 10**9))  # as a copy of the plate
    assert str(run(folder, format=suffix)) == "2 already done, 1 kept as corrected."
    image, labels = two_levels(7)
    tifffile.imwrite(folder / "in/1.tif", image)
    with pytest.raises(FileExistsError, match="another version of the input"):
        run(folder, format=suffix)
    assert str(run(folder, format=suffix, overwrite=True)) == "1 segmented, 2 already done."
    assert_array_equal(read_labels(path).data, labels)
    assert_array_equal(read_labels(folder / "out/earlier-labels" / path.name).data, CORRECTED)


def test_another_file_under_an_outputs_name_is_spared_but_a_damaged_one_is_not(folder):
    run(folder)
    tifffile.imwrite(folder / "out/0.labels.tif", np.eye(7, dtype=np.uint8))
    (folder / "out/1.labels.tif").write_bytes(b"")
    summary = run(folder, overwrite=True)
    assert str(summary) == "1 segmented, 1 already done, 1 failed."
    assert "Move it away" in summary.failures[0].error
    assert read_labels(folder / "out/0.labels.tif").data.shape == (7, 7)


@pytest.mark.parametrize("n_pieces", [256, 4])
def test_swapped_names_of_equal_size_and_date_are_noticed(folder, monkeypatch, n_pieces):
    monkeypatch.setattr(checksums, "_N_PIECES", n_pieces)
    monkeypatch.setattr(checksums, "_PIECE", 64)
    first, second = folder / "in/0.tif", folder / "in/2.tif"
    for path in (first, second):
        os.utime(path, (10**9, 10**9))
    run(folder)
    spare = first.rename(folder / "spare")
    second.rename(first)
    spare.rename(second)
    assert str(run(folder, overwrite=True)) == "2 segmented, 1 already done."
    assert_array_equal(read_labels(folder / "out/0.labels.tif").data, two_levels(2)[1])


def test_a_change_in_a_later_file_of_a_set_is_noticed(tmp_path):
    (tmp_path / "in").mkdir()
    frames, _ = two_levels(shape=(4, 40, 48))
    write_ome_set(tmp_path / "in", [frames[:2], frames[2:]], size_t=4)
    run(tmp_path)
    changed, labels = two_levels(9, shape=(2, 40, 48))
    write_ome_set(tmp_path, [frames[:2], changed], size_t=4)
    (tmp_path / "t1.ome.tif").replace(tmp_path / "in/t1.ome.tif")
    with pytest.raises(FileExistsError, match="another version of the input"):
        run(tmp_path)
    run(tmp_path, overwrite=True)
    assert_array_equal(read_labels(tmp_path / "out/t0.labels.tif").data[2:], labels)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_what_a_file_browser_leaves_in_a_store_is_no_change(tmp_path, zarr_format):
    store = tmp_path / "in/a.zarr"
    array = zarr.create_array(store, data=two_levels()[0], zarr_format=zarr_format)
    run(tmp_path)
    for name in (".DS_Store", "._0.0", "Thumbs.db"):
        for place in (store, tmp_path / "out/a.labels.ome.zarr"):
            (place / name).write_bytes(b"\0")
    before = snapshot(tmp_path)
    assert str(run(tmp_path)) == "1 already done."
    assert snapshot(tmp_path) == before
    array[0, 0] = 180
    assert str(run(tmp_path, overwrite=True)) == "1 segmented."


@pytest.mark.parametrize("error", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_labels_that_cannot_be_read_just_now_are_not_taken_for_damaged(folder, monkeypatch, error):
    def open_unless_corrected(path, *more, open_series=tiff.open_series):
        if path == corrected:
            raise error
        return open_series(path, *more)

    run(folder)
    save_from_fiji(corrected := folder / "out/1.labels.tif")
    before = corrected.read_bytes()
    monkeypatch.setattr(tiff, "open_series", open_unless_corrected)
    (failure,) = run(folder, "otsu", overwrite=True).failures
    assert "needs more memory than is free" in failure.error
    assert corrected.read_bytes() == before


def test_a_noise_map_from_elsewhere_is_kept_with_a_word(folder):
    run(folder, noise_map=True)
    save_from_fiji(folder / "out/1.noise.tif")
    warnings = run(folder, "otsu", noise_map=True, overwrite=True).table["warnings"]
    assert [text.partition(" ")[0] for text in warnings] == ["", "1.noise.tif", ""]


def test_the_advice_to_overwrite_one_file_says_that_it_was_corrected(folder):
    cs.segment_files(folder / "in/1.tif", path := folder / "a.tif", "fcm")
    with pytest.raises(FileExistsError, match=r"already exists\. Use"):
        cs.segment_files(folder / "in/1.tif", path, "fcm")
    save_from_fiji(path)
    with pytest.raises(FileExistsError, match="may hold your corrections"):
        cs.segment_files(folder / "in/1.tif", path, "fcm")


@pytest.mark.parametrize("holder", ["t0.ome.tif", "set.companion.ome"])
def test_files_without_metadata_belong_to_the_set_that_names_them(tmp_path, holder):
    (folder := tmp_path / "in").mkdir()
    planes = [two_levels(seed)[0][None] for seed in range(3)]
    write_ome_set(folder, planes, 3)
    text = tifffile.tiffcomment(folder / "t0.ome.tif")
    for number, plane in enumerate(planes):
        if (name := f"t{number}.ome.tif") != holder:
            tifffile.imwrite(folder / name, plane[0], ome=False, metadata=None)
    if not holder.endswith(".tif"):
        (folder / holder).write_text(text)
    table = run(tmp_path, "otsu").table
    assert (table["image"], table["frame"]) == (["t0.ome.tif"] * 3, [0, 1, 2])
    assert_array_equal(cs.read_image(folder / "t2.ome.tif").data, np.concatenate(planes))


def test_a_renamed_file_does_not_claim_the_one_that_has_its_old_name(tmp_path):
    write_ome_set(tmp_path, [np.zeros((2, 8, 8), np.uint8)], 2)
    (tmp_path / "t0.ome.tif").rename(tmp_path / "original.ome.tif")
    tifffile.imwrite(tmp_path / "t0.ome.tif", CORRECTED, ome=False)
    assert_array_equal(cs.read_image(tmp_path / "t0.ome.tif").data, CORRECTED)


def painted_in_the_first_release(path):
    cs.write_labels(path, CORRECTED, "YX", job="its checksum", overwrite=True)


def given_a_table(path):
    zarr.open_group(path).create_array("tables/mine", data=np.arange(3))


@pytest.mark.parametrize(
    ("suffix", "change"),
    [
        ("tif", painted_in_the_first_release),
        ("ome.zarr", painted_in_the_first_release),
        ("ome.zarr", given_a_table),
        ("tif", lambda path: PIL.Image.fromarray(CORRECTED).save(path, "PNG")),
    ],
)
def test_labels_that_may_hold_the_users_work_are_set_aside(folder, suffix, change):
    run(folder, format=suffix)
    change(path := folder / f"out/1.labels.{suffix}")
    before = [each.read_bytes() for each in sorted([path, *path.rglob("*")]) if each.is_file()]
    summary = run(folder, "otsu", format=suffix, overwrite=True)
    (moved,) = (folder / "out/earlier-labels").iterdir()
    assert [f.read_bytes() for f in sorted([moved, *moved.rglob("*")]) if f.is_file()] == before
    assert "now in earlier-labels" in summary.table["warnings"][1]
    assert_array_equal(read_labels(path).data, two_levels(1)[1])


def test_absent_pixels_stay_unscored_once_the_labels_are_corrected(folder):
    image = np.float32(two_levels(1)[0])
    image[:5] = np.nan
    tifffile.imwrite(folder / "in/1.tif", image)
    run(folder)
    save_from_fiji(folder / "out/1.labels.tif")
    assert run(folder, truth=folder / "truth").table["n_scored"][1] == image[5:].size


def test_what_was_erased_in_a_runs_labels_is_scored(folder, capsys):
    run(folder, format="ome.zarr")
    zarr.open_array(folder / "out/1.labels.ome.zarr/0", mode="r+")[:20] = 0
    paths = folder / "out/1.labels.ome.zarr", folder / "truth/1_mask.png"
    assert main(["evaluate", *map(str, paths), "--json"]) == 0
    assert f'"n_scored": {CORRECTED.size}' in capsys.readouterr().out
