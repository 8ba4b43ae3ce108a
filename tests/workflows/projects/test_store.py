"""Nothing is lost."""

import shutil
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.workflows.projects import description
from tests.workflows.projects import scenes
from tests.workflows.projects.scenes import stroke


def all_labels(project):
    return np.array([project.labels(name) for name in project.names])


def test_it_reopens_where_it_was_even_after_a_move_with_a_damaged_cache(taught, tmp_path):
    photographs = {path: path.read_bytes() for path in taught.folder.rglob("*.png")}
    taught.paint("b.png", stroke(np.s_[3], 2))
    labels, question = all_labels(taught), taught.question()
    assert photographs == {p: p.read_bytes() for p in taught.folder.rglob("*") if p.is_file()}
    (tmp_path / "moved").mkdir()
    for folder in (taught.path, taught.folder):
        shutil.move(folder, tmp_path / "moved")
    damaged = next((tmp_path / "moved").rglob("*.npz"))
    damaged.write_bytes(damaged.read_bytes()[:999])
    with cs.Project.open(tmp_path / "moved/park.labels") as again:
        assert_array_equal(all_labels(again), labels)
        assert_array_equal(again.question().region, question.region)


def test_a_process_that_dies_while_it_saves_leaves_the_project_whole(taught):
    code = (
        "import os, sqlite3, sys; db = sqlite3.connect(sys.argv[1]);"
        "db.execute('PRAGMA cache_size = 1'); db.execute('DELETE FROM actions');"
        "db.execute('UPDATE patches SET pixels = zeroblob(99999)'); os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", code, taught.path / "project.sqlite"], check=True)
    assert (taught.path / "project.sqlite-journal").exists()
    labels = all_labels(taught)
    with cs.Project.open(taught.path) as again:
        assert_array_equal(all_labels(again), labels)


def test_images_that_moved_alone_are_found_once_named(taught, tmp_path):
    labels = all_labels(taught)
    taught.folder.rename(tmp_path / "elsewhere")
    with pytest.raises(FileNotFoundError, match="no longer in"):
        cs.Project.open(taught.path)
    with pytest.raises(ValueError, match="none of the images"):
        cs.Project.open(taught.path, images=tmp_path)
    cs.Project.open(taught.path, images=tmp_path / "elsewhere").close()
    with cs.Project.open(taught.path) as again:
        assert not again.problems
        assert_array_equal(all_labels(again), labels)


def test_answers_outlast_a_change_of_the_superpixels(taught, truths, monkeypatch):
    taught.mark_done("a.png")
    finished, regions = taught.labels("a.png"), taught.regions("b.png")
    shutil.rmtree(taught.path / "cache")
    monkeypatch.setattr(description._Tuned, "least_pixels", 9)
    with cs.Project.open(taught.path) as again:
        assert again.regions("b.png").max() > regions.max()
        assert (again.labels("b.png") == truths["b.png"]).mean() > 0.95
        assert_array_equal(again.labels("a.png"), finished)


def test_missing_changed_and_broken_images_are_named_and_the_rest_go_on(taught, truths):
    taught.paint("a.png", stroke(np.s_[3], 2))
    taught.mark_done("b.png")
    finished, folder = taught.labels("b.png"), taught.folder
    scenes.save(folder / "a.png", scenes.picture(9))
    (folder / "b.png").unlink()
    (folder / "c.jpg").write_bytes(b"\xff\xd8\xff")
    with cs.Project.open(taught.path) as again:
        with pytest.warns(cs.ClusterSegWarning) as warnings:
            assert [each.name for each in again.labelled()] == ["day 2/é.png"]
        assert len(warnings) == 3
        assert "no longer the picture" in again.problems["a.png"]
        assert "not in the folder" in again.problems["b.png"]
        assert "Cannot read" in again.problems["c.jpg"]
        assert again.question().image == "day 2/é.png"
        assert_array_equal(again.labels("b.png"), finished)
        with pytest.raises(ValueError, match="no longer the picture"):
            again.paint("a.png", stroke(np.s_[4], 2))
        scenes.save(folder / "a.png", scenes.picture(0), compress_level=0)  # other bytes
        assert_array_equal(again.corrections("a.png"), stroke(np.s_[3], 2))
        assert "a.png" not in again.problems


def test_an_image_that_went_while_the_project_was_open_counts_as_left_out(taught, tmp_path):
    (taught.folder / "b.png").unlink()
    with pytest.warns(cs.ClusterSegWarning, match="b.png"):
        found = taught.export("masks", tmp_path / "out")
    assert (found.n_predicted, found.n_left_out) == (2, 1)


def test_two_viewers_keep_all_of_each_others_work(project):
    def work(viewer, rows):
        return [viewer.add_object("a.png", stroke(np.s_[row], 1), 1).number for row in rows]

    with cs.Project.open(project.path) as other, ThreadPoolExecutor(2) as threads:
        first, second = threads.map(work, (project, other), (range(8), range(8, 16)))
        assert sorted(first + second) == list(range(1, 17))
        assert project.objects("a.png")[:16, 0].tolist() == first + second
        other.mark_done("a.png")
        with pytest.raises(ValueError, match="marked done"):
            project.paint("a.png", stroke(0, 2))


def test_what_is_no_project_of_this_format_is_refused(project, tmp_path):
    with pytest.raises(FileExistsError, match="a project already"):
        cs.Project.create(project.path, project.folder)
    with pytest.raises(FileExistsError, match="new or an empty folder"):
        cs.Project.create(project.folder, project.folder)
    with pytest.raises(FileNotFoundError, match="not a project"):
        cs.Project.open(project.folder)
    with pytest.raises(ValueError, match="holds no images"):
        cs.Project.create(tmp_path / "new", project.path)
    assert not (tmp_path / "new").exists()
    project.close()
    file = project.path / "project.sqlite"
    with closing(sqlite3.connect(file)) as db:
        db.execute("PRAGMA user_version = 2")
    with pytest.raises(ValueError, match=r"format 2.*Upgrade"):
        cs.Project.open(project.path)
    file.write_bytes(b"something else" * 99)
    with pytest.raises(ValueError, match="not a database"):
        cs.Project.open(project.path)


def test_a_project_of_format_1_opens_whole(tmp_path):
    shutil.copytree(Path(__file__).with_name("format-1"), tmp_path, dirs_exist_ok=True)
    with cs.Project.open(tmp_path / "park.labels") as project:
        assert project.classes[2] == (3, "balloon", "#ff0000")
        kinds = "answer answer answer answer pass assign paint erase object object removal"
        assert [a.kind for a in project.history] == [*kinds.split(), "done", "reopen", "done"]
        assert project.done == {"b.png"}
        assert_array_equal(project.labels("b.png"), cs.read_image(tmp_path / "b-done.png").data)
        assert project.corrections("a.png")[20, :6].tolist() == [3, 3, 0, 0, 3, 0]
        assert_array_equal(project.objects("a.png"), stroke(np.s_[30:34, 2:6], 2))
        assert (project.labels("a.png") == scenes.truth(0)).mean() > 0.85
        assert not project.problems
