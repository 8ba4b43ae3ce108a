import numpy as np
import pytest
from numpy.testing import assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.core.progress import silent
from napari_clusterseg.finish import edits
from napari_clusterseg.workflows.given_labels import result_of_labels
from napari_clusterseg.workflows.history import History

STRIPES = np.repeat([[0, 20, 100, 200]], 40, axis=0).repeat(10, axis=1).astype(np.uint8)
STEPS = [
    edits.Merge(labels=(2, 3)),
    edits.MakeBackground(labels=(1,)),
    edits.SplitCluster(label=1),
    edits.RemoveSpecks(size=9),
    edits.FillHoles(labels=(2,)),
    edits.Rename(label=2, name="cells"),
]


@pytest.fixture
def history():
    return History.of(cs.segment(STRIPES, "fcm", n_clusters=3))


def paint(history, place, label):
    shown = history.shown.copy()
    shown[place] = label
    return history.seeing(shown)


@pytest.mark.filterwarnings("ignore:The input has too few distinct values")
@pytest.mark.parametrize("seed", range(20))
def test_undoing_everything_leaves_exactly_the_paint(history, seed):
    rng, expected, first = np.random.default_rng(seed), history.shown.copy(), history.result
    for row in range(0, 40, 3):
        place, label = (row, rng.integers(40)), rng.integers(5)
        if history.shown[place] != label:
            history, expected[place] = paint(history, place, label), label
        if history.before and rng.random() < 0.3:
            history = history.undone()
        else:
            history = history.edited(STEPS[rng.integers(len(STEPS))], silent)
    while history.before:
        history = history.undone()
    assert_array_equal(history.shown, expected)
    assert history.result is first


def test_tidying_goes_around_paint_and_merging_takes_it_along(history):
    history = paint(history, (20, 25), 3).edited(edits.Rename(label=1, name="glass"), silent)
    for step in (edits.RemoveSpecks(size=9), edits.FillHoles(labels=(2,))):
        assert history.edited(step, silent).shown[20, 25] == 3
    assert history.edited(edits.Merge(labels=(1, 3)), silent).shown[20, 25] == 1


def test_a_split_does_not_take_a_painted_number(history):
    split = paint(history, (20, 25), 4).edited(edits.SplitCluster(label=1), silent)
    assert split.shown[20, [5, 15, 25]].tolist() == [1, 5, 4]
    assert cs.segment(STRIPES, split.result.recipe).labels[20, 15] == 5


def test_strokes_made_during_a_step_stay(history):
    during = paint(history, (3, 3), 2).shown
    merged = history.edited(STEPS[1], silent).with_strokes(history.shown, during)
    assert merged.shown[3, 2:4].tolist() == [0, 2]
    assert merged.undone().shown[3, 2:4].tolist() == [1, 2]


def test_a_run_of_recounts_is_one_step_that_keeps_the_paint(history):
    merged = paint(history, (3, 3), 9).edited(STEPS[0], silent)
    recounted = merged.recounted(2, silent).recounted(4, silent)
    assert recounted.shown[3, [3, 5, 15, 25, 35]].tolist() == [9, 1, 2, 3, 4]
    assert recounted.result.recipe.edits == ()
    assert recounted.undone() is merged


def test_an_object_that_comes_back_is_not_joined_to_one_that_took_its_number():
    history = History.of(result_of_labels([[1, 0, 2, 2, 0, 0]], None))
    deleted = history.edited(edits.MakeBackground(labels=(2,)), silent)
    assert paint(deleted, (0, 5), 2).undone().shown.tolist() == [[1, 0, 2, 2, 0, 3]]
    assert paint(deleted, np.s_[0, 3:5], 2).undone().shown.tolist() == [[1, 0, 2, 2, 2, 0]]


def test_an_erased_object_takes_its_name_along_and_a_class_keeps_it(history):
    name = edits.Rename(label=2, name="this")
    objects = History.of(result_of_labels(history.shown, None, None, axes="YX"))
    for before, names in ((history, {2: "this"}), (objects, {})):
        named = before.edited(name, silent)
        assert paint(named, (0, 25), 0).current.names == {2: "this"}
        moved = paint(paint(named, named.shown == 2, 0), (0, 0), 2)
        assert moved.current.names == names
        assert moved.seeing(named.shown).current.names == {2: "this"}
    assert paint(named, named.shown == 2, 9).current.names == {9: "this"}
    assert paint(named, named.shown == 2, 3).current.names == {}
