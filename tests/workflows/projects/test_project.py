"""Questions, corrections, objects and classes, as a user meets them."""

import threading
from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.prepare import learned
from napari_clusterseg.workflows.projects import catalogue, preparation
from tests.workflows.projects import scenes
from tests.workflows.projects.scenes import stroke


def test_a_few_answers_label_every_image(project, truths):
    assert project.names == tuple(truths)
    assert not project.labels("a.png").any()
    assert project.question().guess is None
    scenes.answer(project, truths, 6)
    for name, truth in truths.items():
        assert (project.labels(name) == truth).mean() > 0.95


def test_the_first_questions_go_through_the_solvers_clusters(project):
    pool, asked = project._state.preparation.pool(), []
    for _ in range(pool.clusters.max() + 1):
        question = project.question()
        rows = pool.rows[question.image]
        region = project.regions(question.image)[question.small][0]
        asked += pool.clusters[rows][pool.regions[rows] == region].tolist()
        project.answer(question, None)
    assert asked[0] == np.bincount(pool.clusters, pool.areas).argmax()
    assert sorted(asked) == list(range(len(asked)))
    assert not project.labels("a.png").any()


def test_look_alikes_are_of_the_same_class_in_other_images(project, truths):
    question = project.question()
    regions = [question, *question.look_alikes]
    assert sorted(each.image for each in regions) == list(truths)
    assert len({np.median(truths[each.image][each.region]) for each in regions}) == 1


def test_any_answer_can_be_undone_and_redone(taught):
    before, question = taught.labels("a.png"), taught.question()
    right = taught.history[0]
    wrong = taught.answer(question, question.guess % 3 + 1)
    assert (taught.labels(question.image)[question.region] == wrong.class_id).all()
    assert taught.undo() == wrong
    assert_array_equal(taught.labels("a.png"), before)
    assert_array_equal(taught.question().region, question.region)
    taught.undo(right)
    assert right not in taught.history
    with pytest.raises(ValueError, match="not there to be undone"):
        taught.undo(right)
    assert [taught.redo(), taught.redo(), taught.redo()] == [right, wrong, None]


@pytest.mark.parametrize("is_taken_back", [False, True])
def test_undoing_a_changed_answer_restores_the_old_one(taught, is_taken_back):
    before = taught.history
    old = before[1]
    new = taught.change_answer(old, None if is_taken_back else old.class_id % 3 + 1)
    changed = taught.history
    assert set(changed) ^ set(before) == {old, new or old}
    if new:
        region = taught.question_of(old).region
        assert_array_equal(taught.question_of(new).region, region)
        assert (taught.labels(old.image)[region] == new.class_id).all()
    with pytest.raises(ValueError, match="not there"):
        taught.change_answer(old, 1)
    taught.undo()
    assert taught.history == before
    taught.redo()
    assert taught.history == changed
    assert [taught.undo() for _ in range(len(before) + 2)] == [new or old, *before[::-1], None]


def test_changed_answers_are_undone_one_by_one_after_reopening(taught, tmp_path):
    histories, answer = [taught.history], taught.history[1]
    for _ in range(2):
        answer = taught.change_answer(answer, answer.class_id % 3 + 1)
        histories.append(taught.history)
    with cs.Project.open(tmp_path / "park.labels") as reopened:
        for history in histories[::-1]:
            assert reopened.history == history
            reopened.undo()
        assert reopened.history == histories[0][:-1]


def test_undo_leaves_what_another_viewer_did_meanwhile(taught):
    *earlier, last_but_one, last = taught.history
    with cs.Project.open(taught.path) as other:
        assert other.undo() == last
        theirs = other.answer(other.question(), 1)
    assert taught.undo() == last_but_one
    assert taught.history == (*earlier, theirs)


def test_corrections_are_kept_exactly_whatever_is_learnt_later(taught, truths):
    strokes = stroke(np.s_[2, 3:30], 3) + stroke(np.s_[38, 5], 1)
    taught.paint("a.png", strokes)
    region = taught.region_at("a.png", (36, 50))
    taught.assign(region, "sky")
    scenes.answer(taught, truths, 3)
    expected = np.where(region.region, 1, strokes)
    assert_array_equal(taught.corrections("a.png"), expected)
    assert_array_equal(taught.labels("a.png")[expected > 0], expected[expected > 0])


def test_strokes_alone_teach_the_other_images(project, truths):
    project.paint("a.png", truths["a.png"] * stroke(np.s_[::6], 1))
    assert (project.labels("b.png") == truths["b.png"]).mean() > 0.95


def test_erasing_a_stroke_takes_back_what_it_taught(taught):
    before = taught.labels("a.png")
    taught.paint("a.png", np.full((1, 12), 3), origin=(1, 1))
    assert (taught.labels("a.png") != before).any()
    taught.erase("a.png", np.ones((1, 12), bool), origin=(1, 1))
    assert not taught.corrections("a.png").any()
    assert (taught.labels("a.png") == before).mean() > 0.99


def test_coarser_regions_hold_the_finer_ones(project):
    masks = [project.region_at("a.png", (3, 3), n).region for n in range(project.COARSEST + 1)]
    assert masks[0][3, 3]
    assert (np.diff(np.array(masks, int), axis=0) >= 0).all()
    assert masks[-1].sum() > 4 * masks[0].sum()


def test_a_finished_image_never_changes(taught, truths):
    taught.paint("a.png", stroke(np.s_[:2], 2))
    painting, finished = taught.history[-1], taught.labels("a.png")
    taught.mark_done("a.png")
    for action in taught.history[:3]:
        taught.undo(action)
    taught.paint("b.png", truths["b.png"] % 3 + 1)
    assert taught.question().image != "a.png"
    for change in (
        lambda: taught.paint("a.png", stroke(np.s_[5], 1)),
        lambda: taught.undo(painting),
        lambda: taught.add_object("a.png", stroke(np.s_[5], 1), "ball"),
    ):
        with pytest.raises(ValueError, match="Reopen it"):
            change()
    assert_array_equal(taught.labels("a.png"), finished)
    reopening = taught.reopen("a.png")
    taught.paint("a.png", stroke(np.s_[0], 3))
    assert_array_equal(taught.labels("a.png")[1:], finished[1:])
    with pytest.raises(ValueError, match="First undo the later changes"):
        taught.undo(reopening)


def test_objects_keep_their_numbers(taught):
    left, right = stroke(np.s_[:9, :9], 1), stroke(np.s_[:9, 9:18], 1)
    assert [taught.add_object("a.png", mask, "ball").number for mask in (left, right)] == [1, 2]
    taught.add_object("a.png", stroke(np.s_[:5, :9], 1), "grass", number=1)
    taught.paint("a.png", stroke(np.s_[0], 3))
    expected = stroke(np.s_[1:5, :9], 1) + 2 * right
    assert_array_equal(taught.objects("a.png"), expected)
    assert (taught.labels("a.png")[expected == 1] == 2).all()
    taught.remove_object("a.png", 2)
    assert taught.add_object("a.png", right, "ball").number == 3
    taught.mark_done("a.png")
    assert np.unique(taught.objects("a.png")).tolist() == [0, 1, 3]


def test_the_least_certain_image_is_the_one_with_something_new(taught):
    unknown = scenes.picture(5)
    unknown[:, :40] = 85, 155, 150  # between sky and grass
    scenes.save(taught.folder / "c.png", unknown)
    taught.rescan()
    assert taught.least_certain() == "c.png"
    taught.mark_done("c.png")
    assert taught.least_certain(skip=["a.png", "b.png"]) == "day 2/é.png"


def test_the_classes_label_another_folder(taught, tmp_path):
    scenes.save(tmp_path / "more/a.png", scenes.picture(7, (50, 44)))
    (tmp_path / "more/broken.png").write_bytes(b"no picture")
    taught.mark_done("a.png")
    with pytest.warns(cs.ClusterSegWarning, match="broken.png"):
        (found,) = taught.labelled(tmp_path / "more")
    assert (found.labels == scenes.truth(7, (50, 44))).mean() > 0.9
    assert not found.is_done


def test_own_images_keep_their_corrections_when_their_folder_is_named(taught):
    taught.add_object("day 2/é.png", stroke(np.s_[:3], 1), "ball")
    taught.mark_done("day 2/é.png")
    for folder in (taught.folder, taught.folder / "day 2", taught.folder.parent):
        *_, found = taught.labelled(folder)
        assert found.is_done
        assert_array_equal(found.labels, taught.labels("day 2/é.png"))
        assert_array_equal(found.objects, stroke(np.s_[:3], 1))


def test_labelling_another_folder_names_the_work_that_it_lacks(project, truths, tmp_path):
    project.paint("a.png", truths["a.png"])
    scenes.save(tmp_path / "more/c.png", scenes.picture(7))
    (project.folder / "a.png").unlink()
    with cs.Project.open(project.path) as again:
        with pytest.warns(cs.ClusterSegWarning, match="teaches nothing: a.png"):
            (found,) = again.labelled(tmp_path / "more")
        assert not found.labels.any()


def test_classes_keep_their_ids(project):
    added = project.add_class(" path ")
    assert (added.id, added.name, added.key) == (4, "path", "4")
    assert project.change_class("SKY", name="air", colour="#00AAFF") == (1, "air", "#00aaff")
    assert [each.name for each in project.classes] == ["air", "grass", "ball", "path"]
    assert len({each.colour for each in project.classes}) == 4


def test_bad_input_is_named_and_saves_nothing(project):
    for call, message in (
        (lambda: project.add_class("Ball"), "already a class named 'ball'"),
        (lambda: project.add_class(" "), "one line of text"),
        (lambda: project.change_class(1, colour="red"), "#rrggbb"),
        (lambda: project.answer(project.question(), "tree"), "no class 'tree'.*1 'sky'"),
        (lambda: project.labels("z.png"), "z.png is not in the folder"),
        (lambda: project.paint("a.png", stroke(0, 257)), "hold 257"),
        (lambda: project.paint("a.png", stroke(0, -1)), "hold -1"),
        (lambda: project.paint("a.png", stroke(0, 1).T), r"shape \(56, 40\)"),
        (lambda: project.paint("a.png", stroke(0, 1) / 2), "whole numbers"),
        (lambda: project.paint("a.png", [[1, 1]], origin=(0, 55)), "leaves the image"),
        (lambda: project.region_at("a.png", (-1, 0)), "outside"),
        (lambda: project.regions("a.png", 5), "from 0 to 4"),
        (lambda: project.remove_object("a.png", 1), "no object 1"),
        (lambda: project.reopen("a.png"), "not marked done"),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    assert project.history == ()
    assert len(project.classes) == 3


def test_work_starts_at_once_and_later_images_change_nothing_unasked(tmp_path, truths, monkeypatch):
    monkeypatch.setattr(preparation, "_IN_A_HURRY", 1)
    prepare, may_go_on = preparation.Preparation._prepare, threading.Event()

    def stall(self, name):
        if self._pool:
            may_go_on.wait(60)
        prepare(self, name)

    monkeypatch.setattr(preparation.Preparation, "_prepare", stall)
    with cs.Project.create(tmp_path / "p", tmp_path / "photos", ["a"], hurry=True) as project:
        project.answer(project.question(), "a")
        assert all(project.labels(name).all() for name in truths)
        assert project.prepared == (1, 3)
        may_go_on.set()
        project._state.preparation._thread.join()
        assert project.prepared == (3, 3)
        assert not project.question().look_alikes
        project.answer(project.question(), "a")
        assert len(project.question().look_alikes) == 2


def test_the_learned_view_tells_apart_what_colours_cannot(tmp_path, monkeypatch):
    def patch_features(picture, *_):
        """It sees one thing on the left and another on the right, which mirror each other."""
        return np.tile(np.eye(2, 120, dtype=np.float32).repeat(4, axis=0), (6, 1, 1))

    monkeypatch.setattr(learned, "patch_features", patch_features)
    monkeypatch.setattr(catalogue, "load_encoder", lambda *_: None)
    monkeypatch.setattr(learned, "find_spec", lambda _: True)
    for name in ("a.png", "b.png"):
        scenes.save(tmp_path / "plain" / name, np.full(scenes.SHAPE, 99, np.uint8))
    with cs.Project.create(tmp_path / "p", tmp_path / "plain", ["l", "r"], learned=True) as project:
        project.paint("a.png", stroke(np.s_[:, 10], 1) + stroke(np.s_[:, 45], 2))
        assert (project.labels("b.png")[:, [2, 20, 35, 53]] == [1, 1, 2, 2]).all()


def test_a_network_that_cannot_be_had_is_no_fault_of_the_images(tmp_path, truths, monkeypatch):
    monkeypatch.setattr(learned, "find_spec", lambda _: None)
    with pytest.raises(ValueError, match="pip install"):
        cs.Project.create(tmp_path / "p", tmp_path / "photos", learned=True)
    monkeypatch.setattr(learned, "find_spec", lambda _: True)
    monkeypatch.setattr(learned, "_download", Mock(side_effect=ValueError("No connection.")))
    with cs.Project.create(tmp_path / "p", tmp_path / "photos", learned=True) as project:
        with pytest.raises(ValueError, match="No connection"):
            project.question()
        assert not project.problems
