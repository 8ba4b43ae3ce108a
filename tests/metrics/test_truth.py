import io

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage
from skimage.draw import disk

import napari_clusterseg as cs
from napari_clusterseg import evaluate
from napari_clusterseg.metrics import Truth
from tests.benchmarks import datasets

CLASSES = np.zeros((96, 96), np.uint8)
CLASSES[disk((40, 40), 30)] = 1
CLASSES[80:] = 2
PALETTE = np.array([[0, 0, 0], [128, 0, 0], [224, 224, 192]], np.uint8)


@pytest.mark.parametrize(
    "truth",
    [
        PALETTE[CLASSES],
        PALETTE[CLASSES] / 255,
        np.dstack([PALETTE[CLASSES], np.full_like(CLASSES, 255)]),
        np.dstack([CLASSES] * 3),
        CLASSES.astype(float),
        CLASSES.astype(">u2"),
    ],
    ids=["rgb", "float-rgb", "rgba", "grey-as-rgb", "float", "big-endian"],
)
def test_a_truth_that_opened_as_an_image_is_usable(truth):
    scores = evaluate(CLASSES, truth)
    assert scores["accuracy"] == scores["foreground_dice"] == 1
    assert "3 classes" in scores.reading


@pytest.mark.parametrize("white", [True, np.uint8(255), 1.0])
def test_two_values_are_a_mask(white):
    scores = evaluate(CLASSES == 1, (CLASSES == 1) * white)
    assert next(iter(scores.items())) == ("foreground_dice", 1)
    assert "a mask" in scores.reading


@pytest.mark.parametrize("quality", [50, 75, 95])
def test_a_mask_saved_as_jpeg_is_still_a_mask(quality):
    stored = io.BytesIO()
    PIL.Image.fromarray(np.uint8(CLASSES == 1) * 255).save(stored, "jpeg", quality=quality)
    assert evaluate(CLASSES == 1, np.asarray(PIL.Image.open(stored)))["accuracy"] == 1


def as_jpeg(picture, quality):
    PIL.Image.fromarray(picture).save(stored := io.BytesIO(), "jpeg", quality=quality)
    return np.asarray(PIL.Image.open(stored))


SOFTENED = {
    "blur": lambda picture: ndimage.gaussian_filter(picture, 1),
    "wide blur": lambda picture: ndimage.gaussian_filter(picture, 3),
    "JPEG 40": lambda picture: as_jpeg(picture, 40),
    "JPEG 90": lambda picture: as_jpeg(picture, 90),
    "blur and JPEG": lambda picture: as_jpeg(ndimage.gaussian_filter(picture, 1.5), 75),
}


@pytest.mark.parametrize("how", SOFTENED)
@pytest.mark.parametrize("greys", [(0, 128), (85, 170), (200, 50), (128, 255), (255, 0), (20, 235)])
def test_two_soft_greys_are_read_as_the_sharp_ones_are(greys, how):
    disc = np.hypot(*(np.indices((96, 120)) - 45.3)) < 27
    sharp = np.uint8(greys)[1 * disc]
    scores = evaluate(disc, SOFTENED[how](sharp))
    assert scores.reading == evaluate(disc, sharp).reading
    assert scores["accuracy"] > 0.995


@pytest.mark.parametrize("how", SOFTENED)
def test_three_soft_greys_are_refused_rather_than_read_as_a_hundred_classes(how):
    rings = np.digitize(np.hypot(*(np.indices((96, 120)) - 45.3)), [40, 20])
    with pytest.raises(ValueError, match="JPEG or resizing has blurred"):
        evaluate(rings, SOFTENED[how](np.uint8([0, 128, 255])[rings]))


@pytest.mark.parametrize(("first", "count"), [(0, 30), (1, 100)])
def test_many_classes_of_a_picture_serve_as_a_truth(first, count):
    picture = ndimage.gaussian_filter(np.random.default_rng(0).random((96, 96)), 2)
    classes = first + np.digitize(picture, np.quantile(picture, np.arange(1, count) / count))
    assert evaluate(classes, classes, boundaries=False)["accuracy"] == 1


@pytest.mark.parametrize("ignore", ["#E0e0c0", 0xE0E0C0, ["#e0e0c0", 77], " #e0e0c0, 77 "])
def test_a_colour_can_be_ignored(ignore):
    scores = evaluate(CLASSES == 1, PALETTE[CLASSES], ignore)
    assert (scores["accuracy"], scores["n_scored"]) == (1, 80 * 96)


def test_the_reading_can_be_overridden():
    assert evaluate(CLASSES > 0, CLASSES, reading="mask")["accuracy"] == 1
    assert evaluate(CLASSES, CLASSES, reading="objects")["object_f1"] == 1


@pytest.mark.parametrize(
    ("name", "reading"),
    [
        ("dsb2018_fluorescence", "objects"),
        ("dsb2018_histology", "objects"),
        ("stardist_3d", "objects"),
        ("ctc_sim_timelapse", "objects"),
        ("monuseg", "mask"),
        ("brainweb_1.5T", "classes"),
        ("vnc_em_3d", "classes"),
        ("wbc1", "classes"),
    ],
)
def test_real_truths_are_read_as_what_they_are(data_folder, name, reading):
    for stem, _, truth in datasets.microscopy(data_folder, name):
        assert Truth.read(truth, truth.shape).reading == reading, stem


def test_a_colour_is_ignored_by_its_code_in_grey_and_colour_truths():
    classes = np.array([[0, 1, 2, 2]] * 2)
    grey, color = np.uint8([[0] * 3, [9] * 3, [255] * 3]), np.uint8([[0] * 3, [9, 0, 0], [255] * 3])
    for palette in grey, color:
        assert cs.evaluate(classes, palette[classes], ignore="#ffffff")["n_scored"] == 4
    with pytest.raises(ValueError, match="#rrggbb"):
        cs.evaluate(classes, color[classes], ignore=(9, 0, 0))
    with pytest.raises(ValueError, match="scored"):
        cs.evaluate(classes, classes, ignore=classes == 2)


def test_a_truth_may_be_names_a_column_or_a_result():
    for truth in ["b", "b", "a", "c"], np.array([[2], [2], [1], [3]]):
        assert cs.evaluate([1, 1, 2, 2], truth)["accuracy"] == 0.75
    result = cs.segment(np.eye(4), "otsu")
    assert cs.evaluate(np.eye(4), result)["accuracy"] == 1
