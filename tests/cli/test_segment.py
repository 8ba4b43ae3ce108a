import shlex
import sys
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import get_args

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.cli import methods as command
from napari_clusterseg.cli import terminal
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.methods import resolve
from napari_clusterseg.workflows.folders.options import FolderOptions
from tests.pictures import snapshot, two_levels, write_image

EVERY_METHOD = pytest.mark.parametrize("method", cs.METHODS, ids=lambda method: method.name)


def with_every_setting_changed(method, candidates):
    """Each setting takes the first of the candidates, or of its own choices, that it accepts."""
    for name, field in type(method).model_fields.items():
        if name in method.idle_settings("segmenting an image"):
            continue
        parts = (field.annotation, *get_args(field.annotation))
        words = [word for part in parts for word in get_args(part) if isinstance(word, str)]
        for value in (*candidates, words[:2], *words):
            with suppress(ValueError):
                if (changed := method.changed(**{name: value})) != method:
                    method = changed
                    break
    return method


@pytest.mark.parametrize("candidates", [(None, (), -0.5, 1e-5, 3, True, False), (1.5, 0, 1, 7)])
@EVERY_METHOD
def test_a_copied_command_gives_back_every_setting(call, monkeypatch, method, candidates):
    received = []
    monkeypatch.setattr(command, "_process", lambda chosen, *_: received.append(chosen))
    assert not set(type(method).model_fields) & {each.name for each in fields(FolderOptions)}
    variant = with_every_setting_changed(method, candidates)
    assert call(*shlex.split(cs.Recipe(variant).to_command())[1:]).err == ""
    assert received == [variant] != [method]


def test_a_copied_command_leaves_out_what_only_tables_use():
    method = resolve("k-lrmc")
    assert "--scaling" not in cs.Recipe(method.changed(**method.as_printed)).to_command()


@EVERY_METHOD
def test_a_copied_command_gives_the_same_labels(call, method):
    image = np.stack([two_levels(seed)[0] for seed in range(2)])
    mask = np.ones((40, 48), np.uint8)
    mask[:, :3] = 0
    result = cs.segment(image, method, n_clusters=2, axes="CYX", spacing=(2, 1), mask=mask, seed=3)
    tifffile.imwrite("image.tif", image)
    tifffile.imwrite("mask.tif", mask)
    assert call(*shlex.split(result.recipe.to_command())[1:]).status == 0
    assert_array_equal(read_labels("labels.tif").data, result.labels)


def test_a_saved_recipe_keeps_its_classes(call):
    write_image(Path("first.tif"))
    write_image(Path("dark.tif"), levels=(50, 70))
    call("segment", "fcm", "first.tif", "-o", "first.png", "--save-recipe", "r.json")
    done = call("run", "r.json", "dark.tif", "-o", "kept.tif")
    assert done.out == "Wrote 1 label to kept.tif\nSteps: FCM.\n"
    assert "Wrote 2 labels to new.tif" in call("run", "first.png", "dark.tif", "-o", "new.tif").out


def test_hints_give_the_numbers(call):
    labels = write_image(Path("a.tif"))
    strokes = np.zeros(labels.shape, np.uint16)
    strokes[1:4, 1:40], strokes[14:20, 11:16] = 7, 300
    tifffile.imwrite("strokes.tif", strokes)
    assert call("segment", "fcm", "a.tif", "-o", "b.png", "--hints", "strokes.tif").status == 0
    assert np.mean(read_labels("b.png").data == np.where(labels == 1, 7, 300)) > 0.97


def test_a_terminal_gets_a_progress_bar_and_a_pipe_none(call, monkeypatch):
    write_image(Path("a.tif"))
    assert call("segment", "KFCM_S1", "a.tif", "-o", "b.tif").err == ""
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "Labelling" in call("segment", "fcm", "a.tif", "-o", "c.tif").err


def test_compiling_is_announced_once(capsys):
    import numba

    with terminal.progress_bar():
        assert numba.njit(lambda: 1)() + numba.njit(lambda: 2)() == 3
    assert capsys.readouterr().err == f"{terminal.COMPILING}\n"


def test_a_warning_is_one_line_and_no_failure(call):
    tifffile.imwrite("flat.tif", np.ones((9, 9), np.uint8))
    done = call("segment", "fcm", "flat.tif", "-o", "b.tif")
    assert (done.status, done.err.count("\n")) == (0, 1)
    assert done.err.startswith("Warning: flat.tif: ")


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("segment nope a.tif -o x.tif", 2, "nope"),
        ("segment fcm a.tif", 2, "--output"),
        ("segment fcm -o x.tif", 2, "INPUT"),
        ("segment fcm a.tif -o x.tif --nope", 2, "--nope"),
        ("segment fcm a.tif -o x.tif -k 0", 2, "n_clusters=0 should be greater than or equal to 1"),
        ("segment fcm a.tif -o x.tif -k many", 2, "many"),
        ("segment fcm a.tif -o x.tif --fuzziness 1", 2, "fuzziness=1.0 should be greater than"),
        ("segment fcm a.tif -o x.tif --fuzziness nan", 2, "fuzziness"),
        ("segment fcm a.tif -o x.tif --axes ZYX", 2, "one letter for each"),
        ("segment fcm a.tif -o x.tif --truth b.tif", 2, "The truth has shape (9, 9)"),
        ("segment fcm a.tif -o x.tif --mask b.tif", 2, "mask"),
        ("segment fcm a.tif -o x.jpg", 2, "Use .tif"),
        ("segment fcm a.tif -o x.gif", 2, "Use .tif"),
        ("segment fcm a.tif -o b.tif", 2, "--overwrite"),
        ("segment fcm a.tif -o a.tif --overwrite", 2, "would change the input"),
        ("segment fcm a.tif b.tif -o x.tif", 2, "must be a folder"),
        ("segment fcm gone.tif -o x.tif", 2, "gone.tif does not exist"),
        ("segment fcm bad.json -o x.tif", 2, "not named like an image"),
        ("segment fcm cut.tif -o x.tif", 1, "Cannot read cut.tif"),
        ("run gone.json a.tif -o x.tif", 2, "gone.json"),
        ("run bad.json a.tif -o x.tif", 2, "bad.json. It is not valid JSON"),
        ("run new.json a.tif -o x.tif", 2, "new.json. It has format 99"),
        ("run odd.json a.tif -o x.tif", 2, "odd.json. n_clusters=-3"),
        ("run b.tif a.tif -o x.tif", 2, "without a recipe"),
    ],
)
def test_a_wrong_call_gets_one_line_and_changes_nothing(call, words, status, message):
    write_image(Path("a.tif"))
    tifffile.imwrite("b.tif", np.ones((9, 9), np.uint8))
    Path("cut.tif").write_bytes(Path("a.tif").read_bytes()[:500])
    Path("bad.json").write_text('{"format": 1,')
    Path("new.json").write_text('{"format": 99}')
    Path("odd.json").write_text('{"format": 1, "method": "fcm", "parameters": {"n_clusters": -3}}')
    before = snapshot(Path())
    done = call(*words.split())
    assert (done.status, done.out, done.err.count("\n")) == (status, "", 1)
    assert message in done.err
    assert snapshot(Path()) == before


def test_a_folder_with_a_broken_file_exits_with_1(call):
    write_image(Path("my images/Zoë 1.TIF"))
    Path("my images/b.png").write_text("no picture")
    done = call("segment", "fcm", "my images", "-o", "résultats")
    assert done.status == 1
    assert done.err.startswith("Error: b.png: Cannot read")
    assert sorted(p.name for p in Path("résultats").glob("[!.]*")) == [
        "Zoë 1.labels.tif",
        "results.csv",
    ]
