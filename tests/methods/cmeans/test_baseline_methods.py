import numpy as np
import pytest
import skfuzzy
from numpy.testing import assert_allclose
from skimage import data, filters
from sklearn.cluster import KMeans

import napari_clusterseg as cs
from napari_clusterseg.methods.cmeans import FuzzyMethod
from tests.methods.cmeans.pictures import discs, patchwork

FUZZY = [method for method in cs.METHODS if isinstance(method, FuzzyMethod)]
CAMERA = data.camera()[::4, ::4]


def test_fcm_agrees_with_scikit_fuzzy():
    centers = skfuzzy.cmeans(CAMERA.reshape(1, -1) / 1.0, 3, 2, 1e-5, 500, seed=0)[0]
    assert_allclose(cs.segment(CAMERA, "fcm", n_clusters=3).centers, np.sort(centers, 0), atol=0.5)


def test_kmeans_agrees_with_scikit_learn_on_all_pixels():
    image = data.astronaut()[::2, ::2]
    theirs = KMeans(3, n_init=3, random_state=0).fit_predict(image.reshape(-1, 3))
    ours = cs.segment(image, "kmeans", n_clusters=3).labels.ravel()
    assert cs.evaluate(ours, theirs)["accuracy"] > 0.98


@pytest.mark.parametrize("count", [2, 3, 4])
def test_otsu_agrees_with_scikit_image(count):
    theirs = np.digitize(CAMERA, filters.threshold_multiotsu(CAMERA, count), right=True) + 1
    assert np.mean(cs.segment(CAMERA, "otsu", n_clusters=count).labels == theirs) > 0.99


@pytest.mark.parametrize("name", ["flicm", "kfcm-s1", "kfcm-s2", "kgfcm-s1", "kgfcm-s2"])
def test_neighbours_mend_most_of_fcms_errors(name):
    image, truth = patchwork(3, size=128)
    noisy = cs.add_noise(image, gaussian_variance=0.02)
    ours, plain = (cs.segment(noisy, each, n_clusters=3).labels for each in (name, "fcm"))
    assert np.mean(ours != truth + 1) < 0.25 * np.mean(plain != truth + 1)


@pytest.mark.parametrize("name", ["fcm", "otsu", "flicm"])
def test_objects_are_the_foreground_whether_bright_or_dark(name):
    image, truth = discs(8, 10, 128)
    for each in (image, 255 - image):
        assert np.mean(cs.segment(each, name).foreground == truth) > 0.995
    assert cs.segment(np.repeat([[0] * 40 + [9] * 40], 80, axis=0), name).foreground is None


@pytest.mark.parametrize("name", ["pcm", "kpcm", "c-kpcm"])
def test_the_paper_preset_is_another_fit(name):
    noisy = cs.add_noise(discs(6, 14, 96)[0], gaussian_variance=0.005)
    usual, printed = (cs.segment(noisy, name, preset=each) for each in ("default", "paper"))
    assert printed.report.objective != usual.report.objective
    assert_allclose(printed.centers.ravel(), [56, 199], atol=15)


def test_stopping_early_is_reported():
    with pytest.warns(cs.ClusterSegWarning, match="max_iter"):
        result = cs.segment(CAMERA, "fcm", n_clusters=5, max_iter=1)
    assert not result.report.converged


def test_merged_centers_are_reported():
    noise = np.random.default_rng(0).normal(size=(100, 100))
    with pytest.warns(cs.ClusterSegWarning, match="same centre"):
        cs.segment(noise, "kpcm", n_clusters=3)


@pytest.mark.parametrize("fuzziness", [0.8, 1])
def test_fuzziness_must_exceed_one(fuzziness):
    with pytest.raises(ValueError, match="greater than 1"):
        cs.segment(CAMERA, "fcm", fuzziness=fuzziness)


@pytest.mark.filterwarnings("ignore::napari_clusterseg.ClusterSegWarning")
@pytest.mark.parametrize("method", FUZZY, ids=lambda method: method.name)
@pytest.mark.parametrize("fuzziness", [1.0001, 10])
def test_extreme_fuzziness_gives_finite_memberships(method, fuzziness):
    result = cs.segment(CAMERA, method, n_clusters=3, fuzziness=fuzziness, max_iter=20)
    assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-4)


@pytest.mark.parametrize("count", range(2, 7))
@pytest.mark.parametrize(("name", "n_channels"), [("c-kpcm-nls", 1), ("fcm", 3)])
def test_the_automatic_count(name, n_channels, count):
    noisy = cs.add_noise(patchwork(count, n_channels)[0], gaussian_variance=0.005, salt_pepper=0.02)
    result = cs.segment(noisy, name, n_clusters="auto")
    scores = result.report.count_scores
    assert result.labels.max() == count
    assert scores[count] > 0.83 > scores[count + 1]


def test_the_automatic_count_keeps_a_dim_class_beside_a_bright_one():
    truth = np.maximum(discs(6, 12, 200, seed=1)[1], 2 * discs(6, 12, 200, seed=2)[1])
    light = filters.gaussian(np.array([100.0, 500, 5000])[truth], 1)
    assert cs.segment(np.random.default_rng(0).poisson(light), n_clusters="auto").labels.max() == 3


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("fcm", "levels", [[0.1, 0.2]]),
        ("fcm", "levels", []),
        ("fcm", "scale", [[0, 0], [1]]),
        ("pcm", "scales", [1.0]),
        ("otsu", "mix", [1, 1]),
        ("flicm", "radius", 99),
        ("c-kpcm-nls", "evidence", [[[1.0]]]),
        ("c-kpcm-nls", "levelled_centers", [[1.0]]),
        ("fcm", "background_label", 3),
    ],
)
def test_a_damaged_model_is_refused(name, field, value):
    result = cs.segment(patchwork(2, size=40)[0], name)
    with pytest.raises(ValueError, match=field):
        result.recipe.method.load_model(result.model.model_dump(mode="json") | {field: value})
