import json
import re
from functools import partial

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.ndimage import gaussian_filter
from skimage import data, draw, measure

import napari_clusterseg as cs
from napari_clusterseg.core.notices import ClusterSegWarning
from napari_clusterseg.core.sampling import sample_blocks
from napari_clusterseg.hints import features, fitting, unpainted
from napari_clusterseg.workflows.recipe import Recipe
from tests.benchmarks.strokes import dabs

WITH_WIDGETS = [method.name for method in cs.METHODS if method.purpose]


def patches(seed=0, shape=(120, 140)):
    """Three classes from 1, in rounded patches."""
    fields = np.random.default_rng(seed).normal(size=(3, *shape))
    return (gaussian_filter(fields, (0, 12, 12)).argmax(axis=0) + 1).astype(np.uint8)


def picture(classes, levels=(50, 120, 190), sigma=12):
    noise = np.random.default_rng(1).normal(size=classes.shape) * sigma
    return np.array([0, *levels])[classes] + noise


def twins():
    y, x = np.indices((120, 140))
    return (1 + (np.hypot(y - 50, x - 35) < 24) + 2 * (np.hypot(y - 70, x - 100) < 24)).astype("u1")


@pytest.mark.parametrize("method", WITH_WIDGETS)
def test_every_method_follows_strokes_and_uses_their_numbers(method):
    classes, numbers = patches(), np.array([0, 700, 3, 41])
    hints = numbers[dabs(classes, 0, count=2)]
    hints[0, 0] = 3 if classes[0, 0] != 2 else 700  # Even a slip of the brush keeps its number.
    result = cs.segment(picture(classes), method, hints=hints)
    assert_array_equal(result.labels[hints > 0], hints[hints > 0])
    assert np.mean(result.labels == numbers[classes]) > 0.98
    assert_allclose(result.memberships.sum(axis=0), 1, atol=1e-5)
    assert_array_equal(np.array([3, 41, 700])[result.memberships.argmax(axis=0)], result.labels)


def test_a_class_may_be_both_darker_and_brighter_than_another():
    classes, merged = patches(), np.array([0, 1, 2, 1])
    labels = cs.segment(picture(classes), hints=merged[dabs(classes, 0, count=1)]).labels
    assert np.mean(labels == merged[classes]) > 0.98


def test_texture_parts_classes_of_one_brightness():
    classes = np.minimum(patches(), 2)
    image = picture(classes, (128, 128), sigma=np.where(classes == 1, 5, 20))
    assert np.mean(cs.segment(image, hints=dabs(classes, 0)).labels == classes) > 0.95


def test_nearness_parts_things_that_look_the_same():
    classes = twins()
    labels = cs.segment(picture(classes, (60, 180, 180)), hints=dabs(classes, 0, count=1)).labels
    assert min(np.mean(labels[classes == each] == each) for each in (1, 2, 3)) > 0.95


def test_a_correcting_stroke_claims_its_own_thing_and_no_other():
    y, x = np.indices((256, 256))
    discs = np.where(np.hypot(y % 64 - 32, x % 64 - 32) < 18, 1 + y // 64 * 4 + x // 64, 0)
    hints = np.zeros_like(discs)
    for row, column, number in [
        (64, 64, 1),
        (128, 192, 1),
        (32, 32, 2),
        (224, 160, 2),
        (96, 224, 1),
    ]:
        hints[np.hypot(y - row, x - column) <= 4] = number
    labels = cs.segment(picture(1 + (discs > 0), (60, 180)), hints=hints).labels
    assert np.mean(labels[discs == 8] == 1) > 0.85
    assert np.mean(labels[(discs > 0) & (discs != 8)] == 2) > 0.99


def test_the_regions_of_the_method_shape_the_result():
    hints = np.zeros((200, 300), np.uint8)
    hints[20:160, 15:18], hints[25:28, 120:170], hints[165:168, 130:170] = 1, 2, 1
    found = [
        cs.segment(data.coffee()[::2, ::2], "nystrom", aim=aim, hints=hints).labels
        for aim in ("regions", "classes")
    ]
    by_region, by_class = (np.count_nonzero(np.diff(labels)) for labels in found)
    assert by_region < by_class


def test_a_further_stroke_repeats_no_other_work(monkeypatch):
    classes = patches()
    image, method = picture(classes), cs.METHODS[0]
    cs.segment(image, method, hints=dabs(classes, 0))
    monkeypatch.setattr(type(method), "fit", None)
    monkeypatch.delattr(features, "_features")
    monkeypatch.delattr(features, "_typical_step")
    assert np.mean(cs.segment(image, method, hints=dabs(classes, 1)).labels == classes) > 0.98


def test_the_saved_model_labels_other_images_and_forgets_where_the_strokes_were():
    classes, other = patches(), patches(5, (90, 200))
    fitted = cs.segment(picture(classes), hints=7 * dabs(classes, 0)).fitted_recipe
    loaded = Recipe.from_json(fitted.to_json())
    assert np.mean(cs.segment(picture(other), loaded).labels == 7 * other) > 0.98

    image = picture(twins(), (60, 180, 180))
    fitted = cs.segment(image, hints=dabs(twins(), 0)).fitted_recipe
    mirrored = image[:, ::-1]
    saved = Recipe.from_json(fitted.to_json())
    assert_array_equal(cs.segment(mirrored, fitted).labels, cs.segment(mirrored, saved).labels)


def test_a_damaged_model_is_refused():
    classes = patches()
    stored = json.loads(cs.segment(picture(classes), hints=dabs(classes, 0)).recipe.to_json())
    stored["model"]["owners"][0] = 9
    with pytest.raises(ValueError, match="do not fit"):
        Recipe.from_json(json.dumps(stored))


def test_lazy_tiles_can_be_painted_and_equal_the_whole(request):
    classes = patches(shape=(100, 800))
    image, hints = picture(classes, sigma=40), dabs(classes, 0)
    recipe = cs.segment(image, "fcm", hints=hints).recipe
    whole = cs.segment(image, recipe).labels
    request.getfixturevalue("small_tiles")
    lazy = da.from_array(image, 100)
    tiled = cs.segment(lazy, recipe).labels
    assert tiled.npartitions > 1
    assert_array_equal(tiled.compute(), whole)
    assert np.mean(cs.segment(lazy, "fcm", hints=hints).labels.compute() == classes) > 0.96


@pytest.mark.parametrize(
    ("axes", "method"),
    [("ZYX", "c-kpcm-nls"), ("ZYX", "nomf-mvc"), ("ZYX", "nystrom"), ("TYX", "fcm")],
)
def test_strokes_in_one_slice_label_the_whole_stack(axes, method, monkeypatch):
    monkeypatch.setattr(features, "_SLAB_PIXELS", 2 * 120 * 140)
    monkeypatch.setattr(fitting, "_CLUSTERED_AT_ONCE", 3 * 120 * 140)
    classes = np.stack([np.roll(patches(), 3 * step, axis=1) for step in range(5)])
    hints = np.zeros_like(classes)
    hints[3] = dabs(classes[3], 0)
    labels = cs.segment(picture(classes), method, axes=axes, hints=hints).labels
    assert np.mean(labels == classes) > 0.98


def test_masked_and_missing_pixels_get_zero_even_if_painted():
    classes = patches()
    image, hints, mask = picture(classes), dabs(classes, 0), np.ones(classes.shape, bool)
    mask[:20], hints[:3], image[:, -5:] = False, 9, np.nan
    labels = cs.segment(image, hints=hints, mask=mask).labels
    usable = mask & np.isfinite(image)
    assert_array_equal(labels > 0, usable)
    assert np.mean(labels[usable] == classes[usable]) > 0.98


@pytest.mark.parametrize("method", ["c-kpcm-nls", "nystrom", "nomf-mvc"])
@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (1, 40), (40, 1), (30, 30)])
@pytest.mark.parametrize("slope", [0, 1])
def test_tiny_and_flat_images_follow_their_strokes(method, shape, slope):
    image = slope * np.arange(np.prod(shape)).reshape(shape)
    hints = np.zeros(shape, int)
    hints.flat[[0, -1]] = 5, 2
    labels = cs.segment(image, method, hints=hints).labels
    assert_array_equal(labels.flat[[0, -1]], [5, 2])
    assert set(labels.flat) == {2, 5}


def test_hints_that_cannot_be_followed_say_why():
    classes = patches()
    image = picture(classes)
    with pytest.raises(ValueError, match="only number 4"):
        cs.segment(image, hints=4 * (dabs(classes, 0) > 0))
    with pytest.raises(ValueError, match="one number for each class"):
        cs.segment(image, hints=np.arange(image.size).reshape(image.shape) // 40)
    with pytest.warns(ClusterSegWarning, match="No usable pixel is painted"):
        unhinted = cs.segment(image, "fcm", hints=0 * classes).labels
    assert_array_equal(unhinted, cs.segment(image, "fcm").labels)


@pytest.mark.learned
def test_learned_features_are_used_and_saved():
    hints = np.zeros((128, 128), np.uint8)
    hints[20:40, 55:58], hints[5:50, 100:103] = 1, 2
    image = data.astronaut()[::4, ::4]
    plain = cs.segment(image, "nomf-mvc", hints=hints)
    learned = cs.segment(image, "nomf-mvc", hints=hints, learned=True)
    assert learned.model.slopes.shape[1] > plain.model.slopes.shape[1]
    loaded = Recipe.from_json(learned.recipe.to_json())
    assert_array_equal(cs.segment(image, loaded).labels, cs.segment(image, learned.recipe).labels)


def test_a_correction_mends_a_faint_thing_and_spares_the_rest():
    y, x = np.indices((256, 256))
    discs = np.hypot(y % 64 - 32, x % 64 - 32) < 18
    faint = np.hypot(y - 128, x - 128) < 14
    image = picture(1 + discs + 2 * faint, (60, 180, 105), sigma=8)
    hints = dabs((1 + discs) * ~faint, 0)
    before = cs.segment(image, hints=hints).labels
    assert np.mean(before[faint] == 2) < 0.5
    hints[np.hypot(y - 128, x - 128) <= 4] = 2
    after = cs.segment(image, hints=hints).labels
    assert np.mean(after[faint] == 2) > 0.8
    assert np.mean(after[~faint] == 1 + discs[~faint]) > 0.99


@pytest.mark.parametrize("method", ["c-kpcm-nls", "nomf-mvc"])
def test_the_steps_credit_the_strokes_and_the_solver_keeps_its_own_labels(method):
    image = np.random.default_rng(0).normal(np.linspace(0, 200, 80), 5, (60, 80))
    hints = np.zeros(image.shape, int)
    hints[20:30, 5:10], hints[20:30, 70:75] = 1, 2
    result = cs.segment(image, method, hints=hints)
    assert result.report.steps[-1] == "classes learnt from strokes"
    assert result.recipe.method.title in result.report.steps
    assert result.labels.max() == 2 < result.solver_labels.max()


def still_life():
    """Two like balls and a box on a wall and a floor, in colour, with their numbers."""
    y, x = np.indices((120, 160))
    things = np.select(
        [
            np.hypot(y - 70, x - 40) < 22,
            np.hypot(y - 70, x - 120) < 22,
            abs(y - 25) + abs(x - 80) < 16,
        ],
        [2, 3, 4],
        y > 80,
    )
    colours = np.array(
        [(90, 140, 220), (60, 120, 50), (220, 60, 40), (220, 60, 40), (240, 220, 60)]
    )
    noise = np.random.default_rng(0).normal(0, 4, (120, 160, 3))
    return (colours[things] + noise).clip(0, 255).astype(np.uint8), things


def test_in_a_scene_a_correction_takes_its_own_thing_and_nothing_else():
    image, things = still_life()
    hints = np.zeros(things.shape, np.uint8)
    hints[68:73, 38:43], hints[20:25, 130:135] = 1, 2
    before = cs.segment(image, "nomf-mvc", hints=hints).labels
    assert np.mean(before[things == 2] == 1) > 0.95 > 0.02 > np.mean(before[things < 2] == 1)
    other = 3 - before[25, 80]
    hints[23:28, 78:83] = other
    result = cs.segment(image, "nomf-mvc", hints=hints)
    assert np.mean(result.labels[things == 4] == other) > 0.9
    assert np.mean((result.labels == before)[things != 4]) > 0.99


def test_aiming_at_classes_never_takes_an_image_for_a_scene(monkeypatch):
    monkeypatch.setattr(fitting, "scene_share", lambda *_, **__: 1)
    y, x = np.indices((96, 96))
    classes = 1 + (np.hypot(y % 24 - 12, x % 24 - 12) < 7).astype(np.uint8)
    image, hints = picture(classes, (60, 180)), dabs(classes, 0, count=1, depth=5)
    by_region, by_class = (
        np.mean(cs.segment(image, "nystrom", aim=aim, hints=hints).labels[classes == 2] == 2)
        for aim in ("regions", "classes")
    )
    assert by_region < 0.5 < 0.95 < by_class


def test_many_like_things_in_colour_are_all_found_from_one_dab():
    y, x = np.indices((192, 192))
    classes = 1 + (np.hypot(y % 24 - 12, x % 24 - 12) < 7).astype(np.uint8)
    colours = np.array([(0, 0, 0), (60, 120, 50), (220, 60, 40)])[classes] + x[..., None] / 6
    image = np.random.default_rng(0).normal(colours, 6).clip(0, 255).astype(np.uint8)
    labels = cs.segment(image, "nomf-mvc", hints=dabs(classes, 0, count=1, depth=5)).labels
    assert np.mean(labels == classes) > 0.97


def test_saving_says_how_much_of_the_painted_image_the_recipe_loses(tmp_path):
    image = picture(twins(), (60, 180, 180))
    result = cs.segment(image, "fcm", hints=dabs(twins(), 0, count=1))
    drift = 100 * np.mean(cs.segment(image, result.recipe).labels != result.labels)
    with pytest.warns(ClusterSegWarning, match="of the painted image differently") as caught:
        result.recipe.save(tmp_path / "recipe.json")
    stated = re.search(r"about ([\d.]+)%", str(caught[0].message))[1]
    assert float(stated) == pytest.approx(drift, abs=2)


def test_a_recipe_that_gives_its_image_again_is_saved_without_a_warning(tmp_path):
    classes = patches()
    cs.segment(picture(classes, sigma=2), "fcm", hints=dabs(classes, 0)).recipe.save(
        tmp_path / "a.json"
    )
    assert Recipe.load(tmp_path / "a.json").model.numbers == (1, 2, 3)


def test_a_photograph_with_more_pixels_than_detail_is_described_on_a_reduced_level(monkeypatch):
    monkeypatch.setattr(unpainted, "SAMPLE_PIXELS", 2**14)
    monkeypatch.setattr(features, "_LEAST_REDUCED", 2**13)
    monkeypatch.setattr(unpainted, "sample_blocks", partial(sample_blocks, n_pixels=2**17))
    classes = patches().repeat(4, axis=0).repeat(4, axis=1)[:-1, :-3]
    image = np.dstack([picture(classes), picture(classes, (90, 20, 200)), 0 * classes])
    result = cs.segment(image, "kmeans", hints=dabs(classes, 0, radius=10))
    assert result.model.features.reduction > 1
    assert np.mean(result.labels == classes) > 0.97
    saved = Recipe.from_json(result.recipe.to_json())
    assert np.mean(cs.segment(image[::-1], saved).labels == classes[::-1]) > 0.97


def test_with_the_default_method_dabs_on_a_photograph_give_whole_things():
    hints = np.zeros((200, 300), np.uint8)
    on_cup = [(75, 145), (115, 145), (165, 130), (115, 65), (110, 220)]
    on_table = [(30, 30), (165, 270), (30, 260), (180, 20), (95, 280)]
    for number, places in enumerate([on_cup, on_table], 1):
        for place in places:
            hints[draw.disk(place, 3)] = number
    labels = cs.segment(data.coffee()[::2, ::2], hints=hints).labels
    assert measure.label(labels).max() < 30


def test_a_photograph_stays_whole_under_several_strokes_on_each_thing():
    table = [(30, 40, 330, 30), (40, 560, 370, 560), (385, 100, 385, 160)]
    saucer = [(200, 110, 320, 180), (345, 220, 350, 310), (150, 440, 260, 455)]
    cup = [(45, 240, 45, 340), (190, 230, 190, 340), (140, 250, 140, 330)]
    hints = np.zeros((400, 600), np.uint8)
    for number, lines in enumerate([table, saucer, cup], 1):
        for place in (place for line in lines for place in zip(*draw.line(*line), strict=True)):
            hints[draw.disk(place, 5)] = number
    labels = cs.segment(data.coffee(), "nomf-mvc", hints=hints).labels
    assert measure.label(labels).max() < 100  # Judged by looks alone, it has over 300 pieces.
