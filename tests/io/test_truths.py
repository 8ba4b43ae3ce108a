import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal
from scipy.ndimage import gaussian_filter

import napari_clusterseg as cs
from napari_clusterseg.io import images
from napari_clusterseg.io.truths import read_guide, read_labels
from napari_clusterseg.metrics import Truth, evaluate
from tests.pictures import two_levels

INSIDE = two_levels()[1] == 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((4, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 3, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 5, 40, 48), {}),
        ((5, 40, 48), {"imagej": True}),
        ((5, 2, 40, 48), {"imagej": True}),
    ],
)
def test_a_stack_stays_whole_whatever_its_axes_are_called(tmp_path, shape, options):
    labels = np.random.default_rng(0).integers(0, 9, shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", labels, **options)
    assert_array_equal(read_labels(tmp_path / "a.tif").data, labels)


def test_planar_colours_become_numbers(tmp_path):
    planes = np.stack([INSIDE, 0 * INSIDE, ~INSIDE]).astype(np.uint8) * 255
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    assert_array_equal(read_labels(tmp_path / "a.tif").data, np.where(INSIDE, 0xFF0000, 0xFF))


@pytest.mark.parametrize(
    ("paint", "rest", "number"),
    [
        ((255, 0, 0, 255), (255, 255, 255, 0), 0xFF0000),
        ((0, 255, 0, 100), (0, 0, 0, 0), 0x00FF00),
        ((0, 0, 0, 255), (0, 0, 0, 0), 2**24),
        ((7, 7, 7, 255), (0, 0, 0, 255), 7),
        ((9, 255), (200, 0), 9),
    ],
)
def test_transparent_pixels_are_unpainted(tmp_path, paint, rest, number):
    layer = np.where(INSIDE[..., None], paint, rest).astype(np.uint8)
    PIL.Image.fromarray(layer).save(tmp_path / "a.png")
    assert_array_equal(read_labels(tmp_path / "a.png").data, number * INSIDE)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_mask_whose_palette_starts_with_white_is_not_inverted(tmp_path, name):
    picture = PIL.Image.fromarray((~INSIDE).astype(np.uint8))
    picture.putpalette([255, 255, 255, 0, 0, 0])
    picture.save(tmp_path / name)
    assert_array_equal(read_labels(tmp_path / name).data != 0, INSIDE)


def test_a_jpeg_serves_as_a_mask_but_not_as_hints(tmp_path):
    PIL.Image.fromarray(INSIDE).convert("RGB").save(tmp_path / "a.jpg")
    assert_array_equal(read_guide(tmp_path / "a.jpg", "mask", None), INSIDE)
    with pytest.raises(ValueError, match="Save the hints as PNG"):
        read_guide(tmp_path / "a.jpg", "hints", None)


def test_hints_that_fiji_saved_as_floats_are_whole_numbers(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 300 * INSIDE.astype(np.float32), imagej=True)
    hints = read_guide(tmp_path / "a.tif", "hints", None)
    assert (hints.dtype.kind, np.unique(hints).tolist()) == ("i", [0, 300])


def save_indices(path, indices, palette, **options):
    picture = PIL.Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(np.uint8(palette).tobytes())
    picture.save(path, optimize=False, **options)
    return path


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.bmp", "a.tif"])
def test_imagejs_inverting_lookup_table_leaves_the_numbers(tmp_path, name):
    path = save_indices(tmp_path / name, 255 * INSIDE, np.arange(255, -1, -1).repeat(3))
    assert_array_equal(read_labels(path).data, 255 * INSIDE)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("paint", [(255, 0, 0), (255, 255, 255)])
def test_a_mask_whose_palette_starts_with_its_paint_has_a_black_background(tmp_path, name, paint):
    path = save_indices(tmp_path / name, ~INSIDE, [paint, (0, 0, 0)])
    assert_array_equal(read_labels(path).data != 0, INSIDE)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
@pytest.mark.parametrize("first", [(255, 0, 0), (0, 0, 0)])
@pytest.mark.parametrize("clear", [0, 1, 2])
def test_a_transparent_index_is_unpainted(tmp_path, name, first, clear):
    strokes = np.zeros(INSIDE.shape, int)
    strokes[2:4], strokes[9:11] = 1, 2
    palette = [first, (0, 200, 0), (255, 255, 255)]
    path = save_indices(tmp_path / name, (strokes + clear) % 3, palette, transparency=clear)
    hints = read_guide(path, "hints", None)
    assert_array_equal(hints != 0, strokes != 0)
    assert len(np.unique(hints)) == 3


def test_a_transparent_colour_is_unpainted(tmp_path):
    colours = np.where(INSIDE[..., None], (255, 0, 0), 255).astype(np.uint8)
    PIL.Image.fromarray(colours).save(tmp_path / "a.png", transparency=(255, 255, 255))
    assert_array_equal(read_labels(tmp_path / "a.png").data, 0xFF0000 * INSIDE)


def soft(classes, paints, sigma=1):
    return np.rint(gaussian_filter(np.float64(paints)[classes], (sigma, sigma, 0))).astype(np.uint8)


DISCS = sum(
    number * (np.hypot(*np.ogrid[-row : 96 - row, -column : 128 - column]) < 17)
    for number, row, column in ((1, 25, 30), (2, 66, 90))
)


@pytest.mark.parametrize("name", ["a.png", "a.gif", "a.jpg"])
@pytest.mark.parametrize(
    "paints",
    [
        [(0, 0, 0), (255, 0, 0), (255, 0, 0)],
        [(0, 0, 0), (30, 120, 200), (30, 120, 200)],
        [(255, 255, 255), (0, 160, 0), (0, 160, 0)],
        [(0, 0, 0), (255, 0, 0), (0, 255, 0)],
    ],
)
def test_soft_edges_make_no_classes_of_their_own(tmp_path, name, paints):
    classes, picture = DISCS.clip(0, len(set(paints)) - 1), soft(DISCS, paints)
    PIL.Image.fromarray(picture).save(tmp_path / name, quality=90)
    for truth in (read_labels(tmp_path / name).data, picture):
        assert Truth.read(truth, DISCS.shape).n_classes == len(set(paints))
        assert evaluate(classes, truth)["accuracy"] > 0.995


@pytest.mark.parametrize("paint", [(255, 255, 255), (255, 0, 0)])
def test_a_soft_mask_ends_at_half_its_paint(tmp_path, paint):
    PIL.Image.fromarray(soft(DISCS, [(0, 0, 0), paint, paint])).save(tmp_path / "a.png")
    assert ((read_guide(tmp_path / "a.png", "mask", None) != 0) != (DISCS > 0)).mean() < 0.003


@pytest.mark.parametrize("side", [1, 2, 5])
@pytest.mark.parametrize("kind", ["random", "reds"])
def test_objects_in_colours_of_their_own_are_no_soft_edges(kind, side):
    ids = np.kron(np.arange(1, 201).reshape(10, 20), np.pad(np.ones((side, side), int), 2))
    paints = np.random.default_rng(0).integers(1, 256, (201, 3))
    paints = np.outer(np.arange(201), [1, 0, 0]) if kind == "reds" else paints
    picture = paints[ids] * (ids > 0)[..., None]
    assert len(np.unique(Truth.read(picture, ids.shape).values)) == 201


DISC = np.hypot(*np.ogrid[-30:34, -25:55]) < 18
SOFT = gaussian_filter(DISC.astype(float), 0.8)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "paint", [np.uint8([255, 0, 0]), np.uint8(128), np.uint16(1000), np.uint16(65535)]
)
def test_any_paint_is_cut_at_half_whatever_the_files_size(tmp_path, monkeypatch, paint, is_large):
    monkeypatch.setattr(images, "LAZY_BYTES", 100 if is_large else 2**26)
    pixels = np.rint(np.multiply.outer(SOFT, paint)).astype(paint.dtype)
    tifffile.imwrite(path := tmp_path / "a.tif", pixels, tile=(32, 32))
    assert_array_equal(read_guide(path, "mask", None), DISC)
    assert evaluate(DISC, read_labels(path).data, boundaries=False)["foreground_dice"] == 1


@pytest.mark.parametrize(("name", "quality"), [("a.webp", 50), ("a.webp", 95), ("a.jpg", 95)])
@pytest.mark.parametrize("paint", [(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)])
def test_a_colour_mask_survives_lossy_compression(tmp_path, name, quality, paint):
    PIL.Image.fromarray(np.uint8(DISC[..., None] * paint)).save(tmp_path / name, quality=quality)
    assert (read_guide(tmp_path / name, "mask", None) != DISC).sum() < 0.02 * DISC.sum()
    assert evaluate(DISC, read_labels(tmp_path / name).data)["foreground_dice"] > 0.99


@pytest.mark.parametrize("first", [1, 1000, 26000])
@pytest.mark.parametrize("gap", [0, 2])
def test_objects_with_high_numbers_are_no_soft_mask(first, gap):
    numbers = np.arange(first, first + 300).reshape(15, 20)
    ids = np.pad(np.kron(numbers, np.pad(np.ones((5, 5), int), gap)), 40)
    assert_array_equal(Truth.read(ids, ids.shape).values, ids)


def test_a_colour_cut_out_as_a_mask_is_all_that_is_opaque(tmp_path):
    picture = np.random.default_rng(0).integers(0, 256, (*DISC.shape, 4), np.uint8)
    picture[:28] = 0
    picture[..., 3] = 255 * DISC
    PIL.Image.fromarray(picture).save(tmp_path / "a.png")
    assert_array_equal(read_guide(tmp_path / "a.png", "mask", None), DISC)


def test_a_mask_that_was_doubled_in_size_is_still_a_mask():
    doubled = np.array(PIL.Image.fromarray(255 * np.uint8(DISC)).resize((160, 128), 2))
    assert_array_equal(Truth.read(doubled, doubled.shape).values, doubled >= 128)


def test_a_textured_picture_as_a_mask_keeps_its_dark_parts(tmp_path):
    picture = DISC * np.random.default_rng(0).integers(1, 256, DISC.shape, np.uint8)
    PIL.Image.fromarray(picture).save(tmp_path / "a.png")
    assert_array_equal(read_guide(tmp_path / "a.png", "mask", None), DISC)


@pytest.mark.parametrize(("inside", "outside"), [((255, 0, 0), (255, 255, 255)), ((1,), (2,))])
def test_a_mask_without_a_zero_is_refused(tmp_path, inside, outside):
    picture = np.uint8(np.where(DISC[..., None], inside, outside)).squeeze()
    PIL.Image.fromarray(picture).save(tmp_path / "a.png")
    with pytest.raises(ValueError, match="no pixel that is 0"):
        read_guide(tmp_path / "a.png", "mask", None)


def test_a_mask_of_any_type_is_what_is_not_0(tmp_path):
    tifffile.imwrite(tmp_path / "negative.tif", -np.int16(DISC))
    assert_array_equal(read_guide(tmp_path / "negative.tif", "mask", None), DISC)
    tifffile.imwrite(tmp_path / "chances.tif", np.float32(0.02 + 0.96 * DISC))
    PIL.Image.fromarray(np.uint8(150 + 100 * DISC)).save(tmp_path / "grey.jpg")
    for name in ("chances.tif", "grey.jpg"):
        with pytest.raises(ValueError, match="no pixel that is 0"):
            read_guide(tmp_path / name, "mask", None)


def test_a_soft_mask_of_fractions_is_cut_at_half(tmp_path):
    soft = gaussian_filter(np.float32(DISC), 1)
    tifffile.imwrite(tmp_path / "a.tif", soft)
    assert_array_equal(read_guide(tmp_path / "a.tif", "mask", None), soft > 0.5)


def test_a_layer_of_16_bits_has_alpha(tmp_path):
    layer = np.where(DISC[..., None], [65535, 0, 0, 65535], [65535, 0, 0, 0]).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", layer)
    assert_array_equal(read_guide(tmp_path / "a.tif", "mask", None), DISC)


def test_truths_that_were_read_as_images_keep_their_foreground(tmp_path):
    PIL.Image.fromarray(np.uint8(DISC[..., None] * [0, 0, 0, 255])).save(tmp_path / "layer.png")
    imagej = PIL.Image.fromarray(255 * np.uint8(DISC))
    imagej.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    imagej.save(tmp_path / "imagej.png")
    for name in ("layer.png", "imagej.png"):
        truth = Truth.read(cs.read_image(tmp_path / name).data, DISC.shape)
        assert_array_equal(truth.values != 0, DISC)
        assert truth.known is None


def test_a_truth_of_one_value_among_absent_pixels_is_in_doubt():
    with pytest.warns(cs.ClusterSegWarning, match="If they are its background"):
        assert evaluate(DISC, np.where(DISC, 1, np.nan))["n_scored"] == DISC.sum()


def test_a_photograph_is_not_made_into_a_few_paints(tmp_path):
    from skimage.data import immunohistochemistry

    PIL.Image.fromarray(picture := immunohistochemistry()[:150, :150]).save(tmp_path / "a.png")
    n_colours = len(np.unique(picture.reshape(-1, 3), axis=0))
    assert len(np.unique(read_labels(tmp_path / "a.png").data)) == n_colours
