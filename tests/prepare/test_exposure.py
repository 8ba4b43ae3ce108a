"""Classes hold through bleaching, and still appear and vanish."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter

import napari_clusterseg as cs
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import silent
from napari_clusterseg.prepare.exposure import measure_exposure

N = 16
BLEACHING = np.geomspace(1, 0.4, N)
COURSES = {
    "bleaching": BLEACHING,
    "brightening": BLEACHING[::-1],
    "step": np.where(np.arange(N) < 7, 1, 0.5),
    "flicker": np.random.default_rng(0).uniform(0.5, 1, N),
}


def cells(count=9, nucleus=7, shift=0):
    """Background, cytoplasm and nuclei, as 0, 1 and 2."""
    y, x = np.mgrid[:120, :120]
    places = [(20 + 40 * (n // 3), 20 + 40 * (n % 3) + shift) for n in range(count)]
    distance = np.min([np.full(y.shape, 99), *(np.hypot(y - a, x - b) for a, b in places)], axis=0)
    return (distance < 14).astype(int) + (distance < nucleus)


def filmed(classes, gains, dark=100, levels=(100, 500, 1000), noise=15):
    clean = gaussian_filter(np.array(levels, float)[classes], (0, 0.7, 0.7))
    grain = np.random.default_rng(0).normal(0, noise, clean.shape)
    return (dark + clean * np.reshape(gains, (-1, 1, 1)) + grain).clip(0).astype(np.uint16)


def exposure_of(movie, axes="TYX", **options):
    return measure_exposure(Image.from_array(movie, axes=axes, **options), silent)


def assert_areas_hold(labels, classes):
    for kind in (1, 2):
        found, true = (labels == kind + 1).sum(axis=(1, 2)), (classes == kind).sum(axis=(1, 2))
        assert_allclose(found, true, rtol=0.1, atol=5)


@pytest.mark.parametrize("course", COURSES)
@pytest.mark.parametrize("levels", [(100, 500, 1000), (400, 800, 1600), (1000, 600, 150)])
def test_the_gain_undoes_the_exposure(course, levels):
    classes, gains = np.stack([cells(shift=t % 5) for t in range(N)]), COURSES[course]
    found = exposure_of(filmed(classes, gains, levels=levels)).gains[:, 0]
    assert_allclose(found, gains.max() / gains, rtol=0.05)


@pytest.mark.parametrize("method", ["c-kpcm-nls", "nystrom"])
@pytest.mark.parametrize("course", COURSES)
def test_classes_hold(course, method):
    classes = np.stack([cells(shift=t % 5) for t in range(N)])
    aim = {"aim": "classes"} if method == "nystrom" else {}
    result = cs.segment(filmed(classes, COURSES[course]), method, axes="TYX", n_clusters=3, **aim)
    assert_areas_hold(result.labels, classes)
    assert result.report.steps[0] == "bleaching correction"


@pytest.mark.parametrize("nucleus", [4, 5, 7])
def test_the_automatic_count_keeps_a_small_bright_class(nucleus):
    classes = np.stack([cells(5, nucleus, shift=t % 5) for t in range(0, N, 2)])
    movie = np.random.default_rng(0).poisson(filmed(classes, BLEACHING[::2], noise=0))
    labels = cs.segment(movie, axes="TYX", n_clusters="auto").labels
    assert np.mean(labels == classes + 1) > 0.99
    assert labels.max() == 3


@pytest.mark.parametrize("speed", [0, 3, 14])
@pytest.mark.parametrize("bleaches", [False, True])
def test_a_pan_to_brighter_objects_is_no_change_of_exposure(speed, bleaches):
    texture = gaussian_filter(np.random.default_rng(1).normal(size=(2, 120, 340)), (0, 4, 4))
    scene = 300 + 2000 * texture[0] + (texture[1] > 0.05) * np.linspace(300, 1200, 340)
    gains = BLEACHING if bleaches else np.ones(N)
    movie = np.stack([scene[:, speed * t :][:, :120] * gain for t, gain in enumerate(gains)])
    found = exposure_of(np.random.default_rng(0).normal(movie, 5))
    assert_allclose(found.gains[:, 0] if found else 1, 1 / gains, rtol=0.07)


CHANGES = {
    "nuclei vanish": [cells(nucleus=7 * (t < 8)) for t in range(N)],
    "nuclei appear": [cells(nucleus=7 * (t > 8)) for t in range(N)],
    "large nuclei vanish": [cells(nucleus=11 * (t < 8)) for t in range(N)],
    "cells arrive": [cells(count=min(9, max(0, t - 3))) for t in range(N)],
    "cells leave": [cells(count=9 * (t < 10)) for t in range(N)],
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_of_content_is_no_change_of_exposure(change):
    assert exposure_of(filmed(np.stack(CHANGES[change]), np.ones(N))) is None


@pytest.mark.parametrize("change", CHANGES)
def test_a_class_appears_and_vanishes_while_the_rest_bleaches(change):
    classes = np.stack(CHANGES[change])
    labels = cs.segment(filmed(classes, BLEACHING), axes="TYX", n_clusters=3).labels
    assert_areas_hold(labels, classes)


def test_each_channel_bleaches_at_its_own_rate_and_slices_share_their_time_point():
    classes = np.stack([cells()] * N)
    channels = np.stack([filmed(classes, gains) for gains in (BLEACHING, np.ones(N))], axis=1)
    stack = np.stack([channels, channels], axis=2)
    found = exposure_of(stack, "TCZYX", per_slice=True).gains
    assert_allclose(found.T, [np.repeat(1 / BLEACHING, 2), np.ones(2 * N)], rtol=0.05)


def test_impulses_masks_and_empty_frames_do_not_disturb_it():
    classes = np.stack([cells()] * N)
    movie = cs.add_noise(filmed(classes, BLEACHING), salt_pepper=0.05).astype(np.float32)
    movie[[0, 5]] = np.nan
    labels = cs.segment(movie, axes="TYX", n_clusters=3).labels
    classes[[0, 5]] = 0
    assert_areas_hold(labels, classes)


def test_a_lazy_time_lapse_and_a_saved_model_give_the_same_labels():
    movie = filmed(np.stack([cells()] * N), BLEACHING)
    result = cs.segment(movie, axes="TYX", n_clusters=3)
    recipe = cs.Recipe.from_json(result.fitted_recipe.to_json())
    assert_array_equal(cs.segment(da.from_array(movie), recipe).labels, result.labels)
    assert_array_equal(result.image.data[:, 0, 0], movie)


def test_it_can_be_switched_off():
    movie = filmed(np.stack([cells()] * N), BLEACHING)
    result = cs.segment(movie, axes="TYX", n_clusters=3, follow_exposure=False)
    assert np.mean(result.labels[-1] == 3) < 0.01
