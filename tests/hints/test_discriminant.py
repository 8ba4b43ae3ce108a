import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from napari_clusterseg.hints.discriminant import Discriminant, Points, softmax, split_classes


def line(*groups):
    """Ten points around each value, as one cluster each."""
    values = np.repeat(groups, 10) + np.random.default_rng(0).normal(0, 0.05, 10 * len(groups))
    return Points(values[None], np.arange(len(groups)).repeat(10))


def test_a_class_splits_only_where_another_lies_between_its_clusters():
    _, owners = split_classes(line(0, 1, 4), np.repeat([0, 0, 1], 10))
    assert_array_equal(owners, [0, 1])
    classes = np.repeat([0, 1, 0], 10)
    components, owners = split_classes(line(0, 1, 2), classes)
    assert len(owners) == 3
    assert_array_equal(owners[components], classes)


def test_without_unlabelled_points_in_play_it_is_linear_discriminant_analysis():
    rng = np.random.default_rng(0)
    classes = np.arange(90) % 3
    features = rng.normal(size=(4, 90)) + np.eye(4)[:, classes]
    untouched = Points(rng.normal(9, 1, (4, 50)), np.ones(50, int))
    labelled = Points(features, np.zeros(90, int))
    _, slopes, offsets = Discriminant.fit(labelled, classes, np.ones(90), untouched, 0)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features.T, classes)
    shares = softmax(slopes @ features + offsets[:, None])
    assert_allclose(shares.T, expected.predict_proba(features.T), atol=1e-6)


def test_unlabelled_points_move_the_boundary_into_the_gap():
    rng = np.random.default_rng(0)
    labelled = Points(np.array([[0.9, 1.1, 5.9, 6.1]]), np.array([0, 0, 1, 1]))
    clusters = np.arange(2).repeat(500)
    others = Points(rng.normal(5 * clusters, 0.5)[None], clusters)
    _, slopes, offsets = Discriminant.fit(labelled, labelled.clusters, np.ones(4), others, 1)
    boundary = -np.diff(offsets)[0] / np.diff(slopes[:, 0])[0]
    assert 2.5 < boundary < 3  # The labelled points alone put it at 3.5.


@pytest.mark.parametrize("count", [1, 3])
def test_one_point_for_each_class_is_enough(count):
    classes, nothing = np.arange(count), Points(np.zeros((5, 0)), np.zeros(0, int))
    points = Points(np.eye(5)[:, :count], classes)
    fitted = Discriminant.fit(points, classes, np.ones(count), nothing, 0.1)
    assert_array_equal(fitted.scores(points.features).argmax(axis=0), classes)


@pytest.mark.parametrize("dtype", [np.float32, np.int16])
def test_scores_are_those_of_each_classs_best_component(dtype):
    rng = np.random.default_rng(0)
    features = rng.integers(-9, 9, (4, 1300)).astype(dtype)
    fitted = Discriminant(np.array([0, 1, 0]), rng.normal(size=(3, 4)), rng.normal(size=3))
    first, second, third = fitted.slopes @ features + fitted.offsets[:, None]
    best = np.array([np.maximum(first, third), second])
    expected = -12 * np.log(1 + (best.max(axis=0) - best) / 12)
    assert_allclose(fitted.scores(features, slice(100, 1250)), expected[:, 100:1250], atol=1e-4)
