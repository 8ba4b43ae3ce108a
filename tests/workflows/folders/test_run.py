import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.methods import resolve
from napari_clusterseg.workflows.folders.job import FileJob
from napari_clusterseg.workflows.folders.run import load_recipe, segment_files
from tests.pictures import read_rows, snapshot, two_levels, write_image


def run(folder, method="fcm", **options):
    return segment_files(folder / "in", folder / "out", method, **options)


def test_good_files_are_done_and_broken_ones_listed(folder):
    (folder / "in/notes.txt").write_text("not an image")
    (folder / "in/cut.tif").write_bytes((folder / "in/0.tif").read_bytes()[:900])
    write_image(folder / "in/=Crème brûlée.TIFF", 5, shape=(2, 33, 35))
    summary = run(folder, truth=folder / "truth")
    assert str(summary) == "4 segmented, 1 failed."
    *plain, first_frame, second_frame, cut = read_rows(folder / "out/results.csv")
    assert [(row["area_2"], row["unit"], row["accuracy"]) for row in plain] == [
        (str(20 * width * 0.25), "µm²", "1.0") for width in (12, 13, 14)
    ]
    assert (first_frame["image"], second_frame["frame"]) == ("'=Crème brûlée.TIFF", "1")
    assert "No truth" in first_frame["warnings"]
    assert "cut short" in cut["error"]
    assert_array_equal(read_labels(folder / "out/2.labels.tif").data, two_levels(2)[1])


def test_inputs_with_one_stem_do_not_collide(tmp_path):
    names = ["x/a.tif", "x/a.tiff", "y/a.tif", "y/b.tif", "y/deep/b.tif"]
    expected = [write_image(tmp_path / name, seed) for seed, name in enumerate(names)]
    inputs = [tmp_path / "x", tmp_path / "y", tmp_path / "y/b.tif"]
    outcomes = segment_files(inputs, tmp_path / "out", "fcm", recursive=True).outcomes
    assert len({outcome.name for outcome in outcomes}) == len(names)
    for outcome, labels in zip(outcomes, expected, strict=True):
        assert_array_equal(read_labels(outcome.path).data, labels)


def test_namesakes_in_subfolders_never_share_a_truth(tmp_path):
    truths = [write_image(tmp_path / f"in/day {day}/a.tif", day) for day in (1, 2)]
    (tmp_path / "truth").mkdir()
    tifffile.imwrite(tmp_path / "truth/a.tif", truths[0])
    with pytest.raises(ValueError, match="named like both"):
        run(tmp_path, recursive=True, truth=tmp_path / "truth")
    (tmp_path / "truth/day 2").mkdir()
    tifffile.imwrite(tmp_path / "truth/day 2/a.tif", truths[1])
    assert run(tmp_path, recursive=True, truth=tmp_path / "truth").table["accuracy"] == [1, 1]


def test_every_series_gets_its_labels(tmp_path):
    with tifffile.TiffWriter(tmp_path / "plate.ome.tif") as file:
        for seed in range(2):
            file.write(two_levels(seed)[0])
    with pytest.raises(ValueError, match="--series"):
        segment_files(tmp_path / "plate.ome.tif", tmp_path / "one.tif", "fcm")
    for options, words in (({"series": "2"}, "1 segmented."), ({}, "1 segmented, 1 already done.")):
        summary = segment_files(tmp_path / "plate.ome.tif", tmp_path / "out", "fcm", **options)
        assert str(summary) == words
    assert_array_equal(
        read_labels(tmp_path / "out/plate.series-2.labels.tif").data, two_levels(1)[1]
    )
    with pytest.raises(FileExistsError, match="series-"):
        segment_files(tmp_path / "plate.ome.tif", tmp_path / "out", "otsu")


@pytest.mark.parametrize("suffix", ["tif", "png", "ome.zarr"])
def test_a_cancelled_run_resumes_to_the_same_table(folder, monkeypatch, suffix):
    def cancel(stage, done, total):
        if done:
            raise cs.Cancelled

    monkeypatch.setenv("CLUSTERSEG_THREADS", "1")
    mask = np.ones((40, 48), np.uint8)
    mask[:10] = 0
    tifffile.imwrite(folder / "mask.tif", mask)
    options = {"format": suffix, "truth": folder / "truth", "mask": folder / "mask.tif"}
    with pytest.raises(cs.Cancelled):
        run(folder, progress=cancel, **options)
    resumed = run(folder, **options)
    assert str(resumed) == "2 segmented, 1 already done."
    assert resumed.table["n_scored"] == [30 * 48] * 3
    segment_files(folder / "in", folder / "whole", "fcm", **options)
    assert read_rows(folder / "out/results.csv") == read_rows(folder / "whole/results.csv")


def test_resuming_notices_a_changed_input_or_setting(folder):
    run(folder)
    changed = write_image(folder / "in/1.tif", 9)
    before = snapshot(folder)
    with pytest.raises(FileExistsError, match=r"1\.labels\.tif already exists.*--overwrite"):
        run(folder)
    assert snapshot(folder) == before
    assert str(run(folder, overwrite=True)) == "1 segmented, 2 already done."
    assert_array_equal(read_labels(folder / "out/1.labels.tif").data, changed)
    for options in ({"method": resolve("fcm", n_clusters=3)}, {"spacing": (2, 2)}):
        with pytest.raises(FileExistsError, match="and 2 more"):
            run(folder, **options)


def test_noise_maps_can_be_added_later(folder):
    run(folder)
    run(folder, noise_map=True)
    expected = cs.segment(two_levels(1)[0], "fcm").noise
    assert_array_equal(tifffile.imread(folder / "out/1.noise.tif"), expected)


@pytest.mark.parametrize("output", ["in", "in/labels"])
def test_outputs_within_the_input_folder_are_not_taken_for_inputs(folder, output):
    before = snapshot(folder)
    for words in ("3 segmented.", "3 already done."):
        options = {"recursive": True, "noise_map": True, "overwrite": True}
        assert str(segment_files(folder / "in", folder / output, "fcm", **options)) == words
    assert before.items() <= snapshot(folder).items()


def test_an_input_is_never_overwritten(folder):
    image, truth = folder / "in/0.tif", folder / "truth/0_mask.png"
    try:
        (folder / "link.tif").symlink_to(image)
    except OSError:  # Windows allows that only in its developer mode.
        (folder / "link.tif").hardlink_to(image)
    (folder / "hard.tif").hardlink_to(image)
    store = folder / "store.ome.zarr"
    segment_files(image, store, "fcm")
    write_image(folder / "in/0.labels.tif")
    before = snapshot(folder)
    for inputs, output in [
        (image, folder / "in/../in/0.tif"),
        (image, folder / "link.tif"),
        (image, folder / "hard.tif"),
        (image, truth),
        (store, store),
        (store, store / "labels"),
        ([image, folder / "in/0.labels.tif"], folder / "in"),
    ]:
        with pytest.raises(ValueError, match="would change the input"):
            segment_files(inputs, output, "fcm", truth=truth, overwrite=True)
    assert snapshot(folder) == before


def test_one_model_gives_a_class_the_same_number_everywhere(tmp_path):
    for name, levels, shape in (("dim", (20, 120), (40, 48)), ("bright", (120, 230), (50, 37))):
        write_image(tmp_path / f"in/{name}.tif", levels=levels, shape=shape)
    (tmp_path / "in/empty.tif").touch()
    saved = tmp_path / "plate.json"
    for words in ("2 segmented, 1 failed.", "2 already done, 1 failed."):
        summary = run(tmp_path, resolve("fcm", n_clusters=3), one_model=True, save_recipe=saved)
        assert str(summary) == words
    assert np.unique(read_labels(tmp_path / "out/dim.labels.tif").data).tolist() == [1, 2]
    assert np.unique(read_labels(tmp_path / "out/bright.labels.tif").data).tolist() == [2, 3]
    assert load_recipe(saved).model.centers.ravel() == pytest.approx([20, 120, 230], abs=2)
    with pytest.raises(ValueError, match="no model"):
        run(tmp_path, "nystrom", one_model=True)


def test_a_recipes_names_head_the_columns(folder):
    result = cs.segment(two_levels()[0], "fcm").edited(cs.edits.Rename(label=2, name="cell"))
    assert run(folder, result.fitted_recipe).table["area_2_cell"] == [60, 65, 70]


def test_objects_are_counted_and_get_no_columns(folder):
    result = cs.segment(two_levels()[0], "fcm").edited(cs.edits.SplitObjects(labels=(2,)))
    table = run(folder, result.fitted_recipe).table
    assert (table["n_labels"], table["area_total"]) == ([1, 1, 1], [60, 65, 70])
    assert "area_1" not in table


def test_an_image_without_its_mask_fails(folder):
    (folder / "truth/1_mask.png").unlink()
    (failure,) = run(folder, mask=folder / "truth").failures
    assert failure.error == "No mask file is named like 1.tif."


def test_a_run_says_and_records_its_steps(folder):
    steps = cs.segment(two_levels()[0], "flicm", connected=True).report.steps
    for _ in ("segmented", "already done"):
        summary = run(folder, resolve("flicm", connected=True))
        assert summary.table["steps"] == [", ".join(steps)] * 3
        assert summary.notes == [f"Steps: {', '.join(steps)}."]


def test_psnr_is_against_the_clean_image_of_the_same_name(folder):
    expected = []
    (folder / "clean").mkdir()
    for seed in range(2):
        labels = two_levels(seed)[1]
        clean = np.uint8(100 * labels + (seed + 1) * (-1) ** np.arange(40)[:, None])
        PIL.Image.fromarray(clean).convert("RGB").save(folder / f"clean/{seed}.png")
        expected.append(pytest.approx(20 * np.log10(255 / (seed + 1))))
    summary = run(folder, clean=folder / "clean")
    assert summary.table["psnr"] == [*expected, None]
    assert "No clean image" in summary.table["warnings"][2]


def test_a_spacing_without_a_unit_is_refused_where_the_files_differ(folder):
    assert run(folder, spacing=(2, 2)).table["unit"] == ["µm²"] * 3
    tifffile.imwrite(folder / "in/nm.tif", two_levels()[0], imagej=True, metadata={"unit": "nm"})
    tifffile.imwrite(folder / "in/plain.tif", two_levels()[0])
    with pytest.raises(ValueError, match=r"--unit.* nm\.tif is in nm, plain\.tif is in pixels"):
        run(folder, spacing=(2, 2), overwrite=True)
    table = run(folder, spacing=(2, 2), unit="mm", overwrite=True).table
    assert (table["unit"], table["area_total"]) == (["mm²"] * 5, [4 * 40 * 48] * 5)


@pytest.mark.parametrize("into", ["out", "a.tif"])
def test_running_out_of_memory_is_put_in_words(folder, monkeypatch, into):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr(FileJob, "read", exhaust)
    try:
        message = segment_files(folder / "in/0.tif", folder / into, "fcm").failures[0].error
    except ValueError as error:
        message = str(error)
    assert message.startswith("This image needs more memory than is free.")


def test_a_model_takes_its_channels_by_name(tmp_path, well):
    for name, order in {"a": ("DAPI", "GFP"), "b": ("GFP", "DAPI")}.items():
        well(tmp_path / f"in/{name}.tif", 3, order=order)
    first = cs.segment(tmp_path / "in/a.tif", "fcm", n_clusters=2)
    again = cs.segment(tmp_path / "in/b.tif", first.fitted_recipe)
    assert np.array_equal(again.labels, first.labels)
    assert np.array_equal(cs.segment(tmp_path / "in/a.tif", again.recipe).labels, first.labels)
    areas = run(tmp_path, resolve("fcm", n_clusters=2), one_model=True).table["area_2"]
    assert areas == [np.count_nonzero(first.labels == 2) / 4] * 2


def test_one_model_is_not_fitted_across_bit_depths(tmp_path):
    for name, dtype, top in (("a", "u1", 200), ("b", "u2", 50000)):
        tifffile.imwrite(tmp_path / f"{name}.tif", np.array([[0, 0, top, top]] * 4, dtype))
    with pytest.raises(ValueError, match="8-bit and deeper"):
        segment_files(tmp_path, tmp_path / "out", "fcm", one_model=True)
