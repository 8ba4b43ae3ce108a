"""The default method decides whether there is anything to find."""

import io

import numpy as np
import PIL.Image
import pytest
from scipy import ndimage

import napari_clusterseg as cs
from tests.benchmarks.accuracy_pixel import dice
from tests.methods.cmeans.pictures import discs


def vignette(size, loss=0.15):
    return 1 - loss / 2 * np.add(*np.square(np.meshgrid(*[np.linspace(-1, 1, size)] * 2)))


def lens(size):
    """The cos^4 law."""
    return (1.25 - 0.25 * vignette(size, 2)) ** -2


def camera(light, shape=None):
    return np.random.default_rng(0).poisson(light, shape).astype(np.uint16)


def noise(size):
    return np.random.default_rng(0).normal(size=(size, size))


def jpeg(picture, quality):
    PIL.Image.fromarray(np.uint8(picture.round())).save(
        file := io.BytesIO(), "JPEG", quality=quality
    )
    return np.asarray(PIL.Image.open(file))


DEPTH = np.exp(-np.linspace(0, 5, 16))[:, None, None]
EMPTY = {
    "camera noise": (camera(100, (256, 256)), {}),
    "small": (camera(100, (40, 40)), {}),
    "vignette": (camera(3000 * vignette(256)), {}),
    "bright, through a lens": (camera(20_000 * lens(256)), {}),
    "8 bits, through a lens": ((200 * lens(256) + noise(256)).astype(np.uint8), {}),
    "dark corners": (camera(1000 - 100 * (1 - vignette(256, 2)) ** 2), {}),
    "automatic count": (camera(100 * vignette(256)), {"n_clusters": "auto"}),
    "three classes": (camera(100, (128, 128)), {"n_clusters": 3}),
    "few photons": (camera(0.1, (256, 256)), {}),
    "hot pixels": (np.where(noise(256) > 3, 60_000, camera(100, (256, 256))), {}),
    "correlated": (ndimage.gaussian_filter(noise(256), 0.7), {}),
    "blurred": (ndimage.gaussian_filter(camera(100, (200, 200)), 1), {}),
    "median-filtered": (ndimage.median_filter(camera(100, (200, 200)), 3), {}),
    "enlarged": (ndimage.zoom(camera(100, (100, 100)), 2), {}),
    "colour": (camera([90, 120, 100], (128, 128, 3)), {}),
    "volume": (camera(100, (6, 64, 64)), {}),
    "flicker": (camera([[[100]], [[70]], [[90]]], (3, 64, 64)), {"axes": "TYX"}),
    "masked": (np.where(vignette(200, 1) > 0.6, noise(200), np.nan), {}),
    "lit well": (camera(np.where(vignette(256, 1) > 0.55, 1000, 100)), {}),
    "black corners": (camera(np.where(vignette(256, 1) > 0.5, 1000, 0)), {}),
    "black margin": (np.pad(camera(300, (200, 170)), [(0, 0), (30, 0)]), {}),
    "black margin, few photons": (np.pad(camera(3, (200, 170)), [(0, 0), (30, 0)]), {}),
    "black frame, three classes": (np.pad(camera(300, (160, 160)), 20), {"n_clusters": 3}),
    "white frame": (np.pad(camera(150, (160, 160)), 20, constant_values=255), {}),
    "rotated": (ndimage.rotate(camera(300, (200, 200)), 12, order=1), {}),
    "JPEG": (jpeg(200 * vignette(256, 0.4) + 1.5 * noise(256), 60), {}),
    "JPEG, cropped": (jpeg(200 * vignette(256, 0.05) + 4 * noise(256), 60)[3:, 5:], {}),
    "JPEG in colour": (
        jpeg(lens(256)[..., None] * (220, 200, 170) + noise(256)[..., None], 75),
        {},
    ),
    "steep decay with depth": (100 + camera(5000 * DEPTH * vignette(96) + 5), {}),
    "a laser's beam": (100 + camera(3000 * np.exp(-4 * (1 - vignette(256, 1)))), {}),
    "bleaching": (100 + camera(2000 * DEPTH[:8:2] * vignette(128, 0.3)), {"axes": "TYX"}),
    "bands": (noise(256) + 0.5 * noise(256)[0, :, None], {}),
    "a glow under one grey level": (
        np.uint8(2.5 + 0.3 * noise(96) + 0.6 * np.exp(-np.hypot(*np.indices((96, 96))) / 20)),
        {},
    ),
    "JPEG at quality 30": (jpeg(150 * vignette(256, 0.1) + 6 * noise(256), 30), {}),
    "JPEG without noise": (jpeg(180 * vignette(256, 0.2), 20), {}),
    "mosaic": (camera(2000 * np.tile(lens(96), (3, 3))), {}),
    "a camera's halves": (camera(np.repeat([1000, 1050], 96), (160, 192)), {}),
    "a camera's quarters": (camera(np.kron([[300, 310], [304, 290]], np.ones((96, 96)))), {}),
    "grey margin": (np.pad(camera(300, (160, 160)), [(20, 0), (0, 30)], constant_values=280), {}),
    "wide margin": (np.pad(camera(300, (160, 60)), [(0, 0), (100, 0)]), {}),
    "small frame with a margin": (np.pad(camera(300, (56, 56)), 8), {}),
    "constant": (np.full((64, 64), 7), {}),
}


@pytest.mark.parametrize(("image", "options"), EMPTY.values(), ids=EMPTY)
def test_an_empty_field_has_one_class(image, options):
    with pytest.warns(cs.ClusterSegWarning, match="Nothing stands out"):
        result = cs.segment(image, **options)
    assert result.labels.max() == 1
    assert not result.foreground.any()
    assert result.report.form == "an empty field"


def test_an_empty_field_is_clustered_on_request():
    assert cs.segment(noise(64), detect_empty=False).labels.max() == 2


def test_a_recipe_from_an_empty_field_still_finds_objects():
    with pytest.warns(cs.ClusterSegWarning):
        recipe = cs.segment(noise(64)).fitted_recipe
    image, truth = discs(5, 8, 128)
    assert dice(cs.segment(image, recipe).foreground, truth) > 99


@pytest.mark.parametrize(
    ("radius", "contrast", "loss", "count"),
    [
        (7, 12, 0, 2),
        (7, -12, 0, 2),
        (7, 12, 0.15, 2),
        (20, 3, 0, 2),
        (10, 24, 0, "auto"),
        (7, 500, 0, 2),
    ],
)
def test_a_lone_cell_is_found(radius, contrast, loss, count):
    cell = discs(1, radius, 768, seed=4)[1]
    image = 80 * vignette(768, loss) + contrast * cell + noise(768)
    assert dice(cs.segment(image, n_clusters=count).foreground, cell) > 90


@pytest.mark.parametrize("contrast", [-0.3, 0.3])
@pytest.mark.parametrize("place", [(2, 200), (60, 300), (350, 350)])
def test_a_lone_cell_is_found_on_the_slope_of_a_vignette(place, contrast):
    cell = np.hypot(*(np.indices((384, 384)).T - place).T) < 10
    assert dice(cs.segment(camera(1500 * lens(384) * (1 + contrast * cell))).foreground, cell) > 95


CELL = np.hypot(*(np.indices((256, 256)).T - (100, 140)).T) < 8
LONE = {
    "black margin": camera((300 - 150 * CELL) * (np.arange(256) > 40)),
    "grey margin": np.where(np.arange(256) > 60, camera(300 + 150 * CELL), 400),
    "wide margin": camera((300 + 150 * CELL) * (abs(np.arange(256) - 140) < 50)),
    "mosaic": camera(1000 * np.tile(vignette(128), (2, 2)) * (1 + 0.5 * CELL)),
    "a camera's halves": camera(np.repeat([1000, 1050], 128) + 400 * CELL),
    "well": camera(np.where(vignette(256, 1) > 0.55, 1000 - 250 * CELL, 100)),
    "JPEG": jpeg(200 * vignette(256, 0.3) * (1 - 0.2 * CELL) + 2 * noise(256), 30),
    "blurred noise": ndimage.gaussian_filter(camera(100 + 40 * CELL), 1),
    "a vignette in the other channel": camera([100 + 150 * CELL, 30_000 * lens(256)]),
    "a vignette in green": camera(np.dstack([10 + 60 * CELL, 150 * lens(256), 5 + 0 * CELL])),
}


@pytest.mark.parametrize("case", LONE)
def test_a_lone_cell_is_found_beside_what_the_instrument_adds(case):
    image = LONE[case]
    result = cs.segment(image, axes="CYX" if len(image) == 2 else None)
    assert dice(result.foreground, CELL) > 95


def test_a_vignette_in_one_channel_does_not_hide_many_cells_in_another():
    cells = discs(25, 8, 256)[1]
    image = camera([100 + 150 * cells, 3000 * lens(256)])
    assert dice(cs.segment(image, axes="CYX").labels == 2, cells) > 98


@pytest.mark.parametrize("levels", [(0, 200), (1, 3)])
def test_a_drawing_is_neither_margin_nor_jpeg(levels):
    square = np.pad(np.ones((160, 160), bool), 16)
    assert dice(cs.segment(np.uint8(levels)[1 * square]).labels == 2, square) == 100


@pytest.mark.parametrize("colour", [220, (220, 200, 170)], ids=["grey", "RGB"])
def test_a_few_cells_are_found_under_a_vignette(colour):
    cells = discs(4, 7, 320)[1]
    image = camera(np.multiply.outer(5 * lens(320) * (1 - 0.3 * cells), colour))
    assert dice(cs.segment(image).foreground, cells) > 95


@pytest.mark.parametrize("contrast", [-5, 5])
def test_the_tails_of_the_noise_are_no_specks_around_a_lone_cell(contrast):
    cell = np.hypot(*(np.indices((512, 512)).T - (200, 300)).T) < 8
    found = cs.segment(noise(512) + contrast * ndimage.gaussian_filter(1.0 * cell, 1)).foreground
    assert dice(found, cell) > 90
    assert ndimage.label(found)[1] <= 4


@pytest.mark.parametrize("contrast", [-5, -8])
def test_a_cell_that_the_sampled_patches_miss_is_not_smoothed_away(contrast):
    cell = np.linalg.norm(np.indices((20, 128, 128)).T - (10, 40, 70), axis=-1).T < 5
    image = contrast * cell + np.random.default_rng(0).normal(size=cell.shape)
    assert dice(cs.segment(image).foreground, cell) > 95


@pytest.mark.parametrize("speck", [0, 8], ids=["alone", "beside a speck"])
def test_many_faint_objects_are_not_an_empty_field(speck):
    truth = discs(45, 18, 512)[1]
    image = 0.7 * truth + noise(512) + speck * discs(1, 4, 512, seed=9)[1]
    assert dice(cs.segment(image).labels == 2, truth) > 70


@pytest.mark.parametrize(("size", "contrast"), [(48, 2), (256, 1)])
def test_wide_classes_in_heavy_noise_are_not_an_empty_field(size, contrast):
    truth = np.indices((size, size))[1] > 0.43 * size
    assert np.mean((cs.segment(contrast * truth + noise(size)).labels == 2) == truth) > 0.97


@pytest.mark.parametrize("count", [2, 3, 4])
def test_straight_bands_that_differ_by_more_than_a_seam_are_classes(count):
    truth = np.indices((128, 128))[1] * count // 128
    labels = cs.segment(100 + 30 * truth + 8 * noise(128), n_clusters=count).labels
    assert np.mean(labels == 1 + truth) > 0.99


def test_the_sides_of_a_large_faint_square_are_no_seams():
    square = np.pad(np.ones((160, 160), bool), 48)
    assert dice(cs.segment(180 + 3 * square + noise(256)).labels == 2, square) > 98


def test_a_textured_jpeg_of_low_contrast_is_not_taken_for_its_steps():
    truth = discs(6, 18, 96)[1]
    picture = 150 + 16 * ndimage.gaussian_filter(1.0 * truth, 1) + 5 * noise(96)
    assert (
        dice(cs.segment(jpeg(np.dstack([picture] * 3) * (1, 0.9, 0.8), 60)).labels == 2, truth) > 85
    )


def test_a_fine_blurred_labyrinth_is_not_blurred_noise():
    truth = ndimage.gaussian_filter(noise(200), 1.2) > 0
    assert dice(cs.segment(ndimage.gaussian_filter(1.0 * truth, 0.7)).labels == 2, truth) > 90


def test_layers_that_meet_between_slices_are_classes():
    truth = np.indices((8, 64, 64))[0] > 3
    image = 3 * truth + np.random.default_rng(0).normal(size=truth.shape)
    assert np.mean((cs.segment(image).labels == 2) == truth) > 0.99


def test_a_lone_cell_is_found_on_a_hazy_background():
    cell, haze = discs(1, 9, 768, seed=4)[1], ndimage.gaussian_filter(noise(768), 60)
    assert dice(cs.segment(haze / haze.std() + 12 * cell + noise(768)).foreground, cell) > 90


def test_an_object_that_differs_only_in_texture_is_not_an_empty_field():
    grain = ndimage.gaussian_filter(noise(200).T, 1)
    image = noise(200) + 1.5 * grain / grain.std() * discs(1, 50, 200)[1]
    assert cs.segment(image).labels.max() == 2


def test_a_drawn_ramp_and_a_fine_chequerboard_are_not_empty_fields():
    y, x = np.indices((96, 96))
    assert dice(cs.segment(x.astype(np.uint8)).labels == 2, x > 47) > 98
    board = (y // 3 + x // 3) % 2 == 1
    assert dice(cs.segment(30 * board + noise(96)).labels == 2, board) > 98


def test_a_saturated_cell_at_the_edge_and_a_large_one_on_black_are_no_margins():
    cell = np.hypot(*(np.indices((256, 256)).T - (150, 3)).T) < 18
    assert dice(cs.segment(np.minimum(camera(100 + 900 * cell), 255)).foreground, cell) > 95
    cell = vignette(200, 1) > 0.64
    assert dice(cs.segment(camera(300 * cell)).labels == 2, cell) > 99


def test_one_large_disc_is_no_well():
    disc = vignette(256, 1) > 0.7
    assert dice(cs.segment(camera(np.where(disc, 1000, 100))).foreground, disc) > 99


def test_a_fine_texture_is_not_noise():
    y, x = np.indices((128, 128))
    truth = (y % 12 > 2) & (x % 12 > 2)
    image = ndimage.gaussian_filter(truth * 20.0, 0.7) + noise(128)
    assert dice(cs.segment(image).labels == 2, truth) > 90


@pytest.mark.parametrize(("photons", "gain"), [(0.006, 1), (0.02, 1), (0.3, 16), (0.7, 1)])
@pytest.mark.parametrize("seed", range(4))
def test_scattered_photons_are_an_empty_field_until_a_cell_shines(photons, gain, seed):
    rng = np.random.default_rng(seed)
    cell = np.hypot(*(np.indices((256, 300)) - 100)) < 12
    with pytest.warns(cs.ClusterSegWarning, match="Nothing stands out"):
        empty = cs.segment((gain * rng.poisson(photons, cell.shape)).astype(np.uint16))
    assert not empty.foreground.any()
    lit = cs.segment((gain * rng.poisson(photons + 5 * cell)).astype(np.uint16))
    assert lit.foreground[cell].mean() > 0.8
    assert lit.foreground[~cell].mean() < 0.001


def test_noise_of_two_values_is_an_empty_field():
    with pytest.warns(cs.ClusterSegWarning, match="Nothing stands out"):
        result = cs.segment(np.random.default_rng(0).integers(100, 102, (200, 200), np.uint16))
    assert not result.foreground.any()
