import math
import tracemalloc
from types import SimpleNamespace

import dask.array as da
import numpy as np
import pytest
import scipy.io
import sklearn.metrics
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from skimage.metrics import variation_of_information

from napari_clusterseg import ClusterSegWarning, evaluate, metrics
from napari_clusterseg.metrics import evaluation

TRUTH = np.array([[0, 0, 1, 1]] * 4)
LABELS = np.array([[0, 0, 0, 1]] * 4)


def random_pair(seed, shape=(12, 15)):
    rng = np.random.default_rng(seed)
    truth = rng.integers(0, rng.integers(2, 6), shape)
    others = rng.integers(0, rng.integers(2, 9), shape)
    return np.where(rng.random(shape) < rng.random(), truth, others), truth


def squares(n_side=3):
    """Objects of 4x4 pixels, numbered from 1, on a background of 0."""
    ids = np.arange(1, n_side**2 + 1).reshape(n_side, n_side)
    return np.kron(ids, np.pad(np.ones((4, 4), int), 2))


def same(first, second):
    return first == pytest.approx(second, nan_ok=True)


def test_case_worked_by_hand():
    expected = {"pri": 0.6, "voi": 1.18872, "covering": 0.58333, "accuracy": 0.75, "iou": 0.58333}
    expected |= {"majority_accuracy": 0.75, "dice": 0.73333, "foreground_dice": 2 / 3}
    expected |= {"boundary_iou": 0, "bde": 1, "n_scored": 16}
    scores = evaluate(LABELS, TRUTH)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)
    for tolerance in (0, 1):
        scores = evaluate(LABELS, TRUTH, tolerance=tolerance)
        for name in ("boundary_recall", "boundary_precision", "boundary_f1"):
            assert scores[name] == tolerance


def test_official_bsds_figures(data_folder):
    folder = data_folder / "bsds" / "reference"
    rows, n_people = [], []
    for path in sorted((folder / "segs").glob("*.mat")):
        people = scipy.io.loadmat(folder / "truth" / path.name)["groundTruth"][0]
        truths = [person["Segmentation"][0, 0] for person in people]
        scales = [evaluate(s, truths, boundaries=False) for s in scipy.io.loadmat(path)["segs"][0]]
        rows.append([[each[name] for name in ("pri", "voi", "covering")] for each in scales])
        n_people.append(len(truths))
    official = np.loadtxt(folder / "eval_RI_VOI_thr.txt")[:, 1:]
    assert np.mean(rows, axis=0)[:, :2] == pytest.approx(official, abs=1e-5)
    pooled = np.average(rows, axis=0, weights=n_people)[:, 2]
    assert pooled == pytest.approx(np.loadtxt(folder / "eval_cover_th.txt")[:, 1], abs=1e-5)


@pytest.mark.parametrize("seed", range(25))
def test_region_scores_agree_with_other_libraries(seed):
    labels, truth = (each.ravel() for each in random_pair(seed))
    table = sklearn.metrics.cluster.contingency_matrix(labels, truth)
    (_, wrongly_joined), (wrongly_parted, joined) = sklearn.metrics.pair_confusion_matrix(
        truth, labels
    )
    expected = {
        "accuracy": table[linear_sum_assignment(table, maximize=True)].sum() / truth.size,
        "pri": sklearn.metrics.rand_score(truth, labels),
        "ari": sklearn.metrics.adjusted_rand_score(truth, labels),
        "nmi": sklearn.metrics.normalized_mutual_info_score(truth, labels),
        "voi": variation_of_information(truth, labels).sum(),
        "pairwise_f": 2 * joined / (2 * joined + wrongly_joined + wrongly_parted),
    }
    scores = evaluate(labels, truth)
    assert {name: scores[name] for name in expected} == pytest.approx(expected)
    assert "bde" not in scores


@pytest.mark.parametrize("seed", range(25))
def test_numbering_changes_nothing_even_with_ties(seed):
    labels, truth = random_pair(seed, (3, 4))
    numbers = np.random.default_rng(seed).permutation(9) * 10**15 - 7
    assert same(evaluate(numbers[labels], truth), evaluate(labels, truth))


@pytest.mark.parametrize("spacing", [(1, 1, 1), (3, 0.5, 0.5)])
def test_boundary_scores_against_all_distances(spacing):
    labels, truth = np.zeros((2, 5, 9, 9), int)
    labels[1:, 2:, 6:], truth[3:, 5:, 2:] = 1, 1

    def points(array):
        steps = [np.diff(array, axis=a, append=array.take([-1], a)) != 0 for a in range(3)]
        return np.argwhere(np.any(steps, axis=0)) * spacing / min(spacing)

    distances = cdist(points(labels), points(truth))
    to_true, to_found = distances.min(axis=1), distances.min(axis=0)
    scores = evaluate(labels, truth, spacing=spacing)
    assert scores["boundary_precision"] == pytest.approx((to_true <= 2).mean())
    assert scores["boundary_recall"] == pytest.approx((to_found <= 2).mean())
    assert scores["bde"] == pytest.approx((to_true.mean() + to_found.mean()) / 2)


def test_time_has_no_boundaries():
    movie, truth = np.stack([LABELS, 1 - LABELS]), np.stack([TRUTH, TRUTH])
    assert evaluate(movie, truth, axes="TYX", spacing=(9, 1, 1))["bde"] == 1
    assert evaluate(movie, truth)["bde"] != 1


def test_one_segment_misses_every_boundary_and_covers_a_third():
    three = np.repeat([[1, 2, 3]] * 4, 4, axis=1)
    scores = evaluate(np.ones_like(three), three)
    assert scores["boundary_recall"] == scores["boundary_f1"] == scores["ari"] == 0
    assert math.isnan(scores["bde"])
    assert scores["covering"] == scores["accuracy"] == pytest.approx(1 / 3)
    flat = evaluate(np.ones_like(three), np.ones_like(three))
    assert (flat["boundary_f1"], flat["boundary_iou"], flat["bde"], flat["nmi"]) == (1, 1, 0, 1)


def test_missing_a_boundary_costs_recall_and_not_precision():
    three = np.repeat([[1, 2, 3]] * 4, 4, axis=1)
    scores = evaluate(three > 1, three)
    assert (scores["boundary_precision"], scores["boundary_recall"]) == (1, 0.5)


def test_zero_is_a_class_unless_ignored():
    as_class = evaluate([1, 1, 1, 1], [0, 0, 1, 1])
    assert (as_class["accuracy"], as_class["n_scored"]) == (0.5, 4)
    ignored = evaluate([1, 1, 1, 1], [0, 0, 1, 1], ignore=0)
    assert (ignored["accuracy"], ignored["n_scored"]) == (1, 2)
    assert "0 ignored" in ignored.reading


def test_pixels_that_a_run_left_out_are_not_scored():
    labels = np.array([[0, 1, 2, 2]] * 4)
    scores = evaluate(SimpleNamespace(labels=labels, scored=labels > 0), TRUTH)
    assert (scores["accuracy"], scores["boundary_iou"], scores["n_scored"]) == (1, 1, 12)
    assert same(evaluate(labels, TRUTH, scored=labels > 0), scores)
    assert same(evaluate(np.where(labels, labels, np.nan), TRUTH), scores)
    assert evaluate(labels, TRUTH)["accuracy"] == 0.75


def test_several_truths_are_averaged():
    assert evaluate(LABELS, [TRUTH, LABELS])["accuracy"] == 0.875


def test_object_ids_score_the_foreground_and_the_objects():
    truth = squares()
    found = np.where(truth == 9, 1, (truth > 0) + 1)  # One is missed,
    found[2:6, 6:10] = 2  # and two are joined.
    scores = evaluate(found, truth)
    assert "9 objects" in scores.reading
    assert next(iter(scores)) == "object_f1"
    assert scores["accuracy"] == 1 - 32 / truth.size
    assert scores["foreground_dice"] == pytest.approx(8 / 9)
    assert (scores["object_precision"], scores["object_recall"]) == (6 / 7, 6 / 9)
    assert (scores["object_f1"], scores["count_error"]) == (0.75, 2)
    assert set(scores) == set(metrics.SCORES) - {"psnr"}


def test_a_foreground_of_two_classes_is_not_counted_twice():
    truth = squares()
    found = (truth > 0) * (1 + np.arange(24) % 2)
    assert evaluate(found, truth)["object_f1"] == 1


def test_a_few_touching_objects_keep_their_ids():
    truth = np.array([[0, 1, 1, 2, 2, 0]] * 3)
    assert evaluate(truth, truth, reading="objects")["object_f1"] == 1


def test_objects_are_counted_in_each_frame():
    tracked = np.stack([squares()] * 3)
    renumbered = np.where(tracked, tracked + np.reshape([0, 9, 18], (3, 1, 1)), 0)
    for found in (renumbered, tracked > 0):
        assert evaluate(found, tracked, axes="TYX")["object_f1"] == 1


def test_an_object_cut_in_half_matches_once():
    truth = squares()
    found = truth.copy()
    found[2:4, 2:6] = 50
    scores = evaluate(found, truth)
    assert (scores["object_precision"], scores["object_recall"]) == (0.9, 1)


@pytest.mark.parametrize("reading", ["classes", "objects"])
def test_many_ids_need_no_dense_table(reading):
    truth = squares(200)
    evaluate(*random_pair(0))  # Imports are not the work's memory.
    tracemalloc.start()
    scores = evaluate(np.roll(truth, 1, axis=1), truth, reading=reading, boundaries=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert scores["accuracy"] == pytest.approx(1 - 8 / 64)
    assert peak < 40 * truth.size


def test_very_many_contested_labels_are_paired_greedily_with_a_warning():
    chain = np.arange(2, 40_002)
    with pytest.warns(ClusterSegWarning, match="paired greedily"):
        assert evaluate(chain // 2, (chain + 1) // 2)["accuracy"] == pytest.approx(0.5, abs=0.01)


def test_lazy_arrays_give_the_same_scores():
    truth = squares()
    labels = np.roll(truth, 1, axis=0)
    lazy = evaluate(da.from_array(labels, chunks=7), da.from_array(truth, chunks=10), ignore=3)
    assert same(lazy, evaluate(labels, truth, ignore=3))


def test_huge_labels_get_region_scores_and_a_warning(monkeypatch):
    monkeypatch.setattr(evaluation, "MAX_SHAPE_PIXELS", 10)
    with pytest.warns(ClusterSegWarning, match="Boundary and object scores"):
        scores = evaluate(da.from_array(LABELS, chunks=2), TRUTH)
    assert scores["accuracy"] == 0.75
    assert "bde" not in scores


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"truth": TRUTH[:3]}, r"\(3, 4\).*\(4, 4\)"),
        ({"truth": []}, "empty"),
        ({"truth": TRUTH / 3}, "fractions in the truth"),
        ({"labels": LABELS / 3}, "fractions in the labels"),
        ({"ignore": [0, 1]}, "nothing is left"),
        ({"ignore": "void"}, "'void'"),
        ({"ignore": 0, "scored": TRUTH == 0}, "No pixel is left"),
        ({"reading": "ids"}, "reading='ids'"),
        ({"spacing": (1, 0)}, "spacing"),
        ({"axes": "ZYX"}, "axes"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"labels": LABELS, "truth": TRUTH} | arguments)


def test_headings_say_which_way_is_better():
    assert (metrics.SCORES["dice"].title, metrics.SCORES["voi"].title) == ("Dice ↑", "VoI ↓")
    truth = squares()
    shifted = np.roll(truth * (truth > 2), (3, 3), (0, 1))
    perfect, worse = (evaluate(each, truth, tolerance=0, clean=truth) for each in (truth, shifted))
    for name, score in metrics.SCORES.items():
        if score.higher_is_better is not None and name != "majority_accuracy":
            assert perfect[name] != worse[name]
            assert (perfect[name] > worse[name]) == score.higher_is_better


def test_scores_that_memory_cannot_hold_are_left_out_and_the_rest_given(monkeypatch):
    monkeypatch.setattr(evaluation, "has_memory", lambda _: False)
    with pytest.warns(ClusterSegWarning, match="left out for want of"):
        scores = evaluate([[0, 0, 0, 1]] * 4, [[0, 0, 1, 1]] * 4)
    assert (scores["accuracy"], "bde" in scores) == (0.75, False)
