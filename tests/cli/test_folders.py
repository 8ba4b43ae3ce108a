"""Folders as people keep them: images, truths and earlier outputs all together."""

import json
from pathlib import Path

import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

from napari_clusterseg.io.truths import read_labels
from tests.pictures import read_rows, two_levels, write_image, write_ome_set


@pytest.fixture
def plate(call):
    for well in range(2):
        labels = write_image(Path(f"plate/a{well}.tif"), well)
        PIL.Image.fromarray(255 * (labels - 1)).save(f"plate/a{well}_mask.png")
    return Path("plate")


def test_a_shells_star_passes_over_truths_and_earlier_outputs(call, plate):
    for expected in ("2 segmented.", "2 already done."):
        done = call("segment", "fcm", *sorted(plate.iterdir()), "-o", plate, "--truth", plate)
        assert (done.status, done.err) == (0, "")
        assert done.out.startswith(expected)
    assert [row["accuracy"] for row in read_rows(plate / "results.csv")] == ["1.0", "1.0"]


@pytest.mark.parametrize("output", ["plate", "elsewhere"])
def test_labels_are_scored_against_their_truth_and_not_their_image(call, plate, output):
    call("segment", "fcm", *plate.glob("*.tif"), "-o", output)
    done = call("evaluate", "--ignore", "7,9", output, plate, "--json")
    scores = {name: each["accuracy"] for name, each in json.loads(done.out).items()}
    assert (done.status, scores) == (0, {"a0.labels.tif": 1, "a1.labels.tif": 1})


def test_images_of_other_formats_are_not_passed_over_in_silence(call, plate):
    (plate / "b.OIR").touch()
    (plate / "notes.txt").touch()
    done = call("segment", "fcm", plate, "-o", "out", "--truth", plate)
    assert done.err.startswith(f"Warning: Passed over {plate / 'b.OIR'}: convert")


def test_a_noise_map_of_earlier_labels_is_set_aside(call, plate):
    command = ("segment", "fcm", plate, "-o", "out", "--truth", plate)
    call(*command, "--noise-map")
    call(*command, "--seed", 1, "--overwrite")
    assert call(*command, "--seed", 1).out.startswith("2 already done.")
    assert not list(Path("out").glob("*.noise.tif"))
    assert len(list(Path("out/earlier-labels").glob("*.noise.tif"))) == 2


def test_one_file_s_noise_map_goes_only_with_its_own_labels(call):
    write_image(Path("a.tif"))
    call("segment", "fcm", "a.tif", "-o", "b.tif", "--noise-map")
    call("segment", "otsu", "a.tif", "-o", "b.png")
    assert Path("b.noise.tif").exists()
    done = call("segment", "otsu", "a.tif", "-o", "b.tif", "--overwrite")
    assert "b.noise.tif belongs to other labels" in done.err
    assert not Path("b.noise.tif").exists()


def test_an_image_that_is_spread_over_files_is_segmented_once(call):
    frames, labels = two_levels(shape=(6, 40, 48))
    write_ome_set(Path(), [frames[:2], frames[2:4], frames[4:]], size_t=9)
    for expected in ("1 segmented.", "1 already done."):
        done = call("segment", "fcm", ".", "-o", "out")
        assert done.out.startswith(expected)
        assert done.err.endswith("t0.ome.tif ends after 6 of its 9 frames.\n")
    assert_array_equal(read_labels("out/t0.labels.tif").data, labels)


def test_a_series_is_scored_against_the_same_series_of_its_truth(call):
    for seed in (0, 9):
        image, labels = two_levels(seed)
        tifffile.imwrite("a.tif", image, append=True)
        tifffile.imwrite("truth.tif", labels, append=True)
    call("segment", "fcm", "a.tif", "-o", "out")
    command = ("evaluate", "out/a.series-2.labels.tif", "truth.tif", "--json")
    assert json.loads(call(*command).out)["accuracy"] == 1
    assert json.loads(call(*command, "--series", 1).out)["accuracy"] < 1
    Path("truths").mkdir()
    Path("truth.tif").rename("truths/a_mask.tif")
    scores = json.loads(call("evaluate", "out", "truths", "--json").out)
    assert [each["accuracy"] for each in scores.values()] == [1, 1]
    tifffile.imwrite("truths/a_mask.tif", labels)
    assert call("evaluate", "out", "truths").err.count("holds only one truth") == 2


def test_a_recipe_says_when_a_file_names_other_axes(call):
    write_image(Path("a.tif"), shape=(5, 40, 48))
    call("segment", "fcm", "a.tif", "-o", "first.tif", "--axes", "ZYX")
    done = call("run", "first.tif", "a.tif", "-o", "second.tif")
    assert "ran on axes ZYX, and this file says TYX" in done.err


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("segment My_Image.tif -o out", "Name a method before My_Image.tif."),
        ("segment fcm plate -o out --axes QQ", "must hold Y and X"),
        ("segment fcm plate/a0.tif -o labels.mat", "Cannot write labels as labels.mat."),
        ("segment fcm stack.tif -o a.tif --truth plate/a0.tif", "truth has shape (40, 48) and"),
        ("run gone.json plate -o out", "gone.json: No such file or directory."),
        ("cluster lkhr gone -o out.csv", "gone does not exist."),
    ],
)
def test_a_wrong_call_names_its_cause(call, plate, words, message):
    write_image(Path("stack.tif"), shape=(5, 40, 48))
    done = call(*words.split())
    assert done.status == 2
    assert message in done.err


def test_a_star_that_the_shell_left_is_expanded(call, plate):
    write_image(Path("plate [2]/b.tif"))
    call("segment", "fcm", "plate/a?.tif", "plate [2]/*.tif", "-o", "out")
    assert [row["image"] for row in read_rows(Path("out/results.csv"))] == [
        "a0.tif",
        "a1.tif",
        "b.tif",
    ]
    done = call("segment", "fcm", "*.nd2", "-o", "out")
    assert (done.status, done.err) == (2, "Error: *.nd2 does not exist.\n")
