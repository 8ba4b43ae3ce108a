import io
from dataclasses import replace
from importlib.resources import files

import numpy as np
import PIL.Image
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

import napari_clusterseg as cs
from napari_clusterseg.core.image import Block
from napari_clusterseg.objects import network
from napari_clusterseg.objects.finding import Detector
from napari_clusterseg.objects.network import KINDS, Subject
from tests.benchmarks.spot_pictures import spot_picture


def photographed(mask, blur=0.7, noise=0.05):
    clean = ndimage.gaussian_filter(mask.astype(float), blur)
    return 100 + 200 * (clean + np.random.default_rng(0).normal(0, noise, mask.shape))


def discs(width, count=4):
    """`count` by `count` discs, a little off a grid."""
    pitch = int(max(1.8 * width, 24))
    y, x = np.ogrid[: count * pitch, : count * pitch]
    shifts = np.random.default_rng(1).uniform(0.4, 0.6, (count, count, 2))
    centres = pitch * (np.moveaxis(np.indices((count, count)), 0, -1) + shifts).reshape(-1, 2)
    return np.any([np.hypot(y - a, x - b) < width / 2 for a, b in centres], axis=0)


def plane(image, **options):
    return Block(image[None, None], **options)


def find(block, kind="nuclei", **given):
    detector = Detector.fit([block], kind, **given)
    return detector, detector.objects(detector.maps(block), block.spacing)


def dice(labels, mask):
    return 2 * np.sum((labels > 0) & mask) / (np.sum(labels > 0) + mask.sum())


@pytest.mark.parametrize(("sign", "polarity"), [(1, "bright"), (-1, "dark")])
@pytest.mark.parametrize(("width", "count"), [(3, 5), (12, 5), (60, 3), (300, 2)])
def test_size_and_polarity_are_found(width, count, sign, polarity):
    mask = discs(width, count)
    detector, labels = find(plane(sign * photographed(mask)))
    assert detector.polarity == polarity
    assert detector.size == pytest.approx(width, rel=0.3, abs=1.5)
    assert labels.max() == count**2
    assert dice(labels, mask) > (0.9 if width > 3 else 0.7)


def test_what_is_given_stands_and_size_is_in_the_units_of_the_spacing():
    block = plane(photographed(discs(20)), spacing=(1, 0.25, 0.25))
    assert Detector.fit([block], "nuclei").size == pytest.approx(5, rel=0.25)
    assert Detector.fit([block], "nuclei", polarity="dark").polarity == "dark"
    detector, labels = find(block, size=4.321)
    assert (detector.size, detector.polarity, labels.max()) == (4.321, "bright", 16)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("noise", "slope"), [(0, 0), (5, 0), (5, 0.3)])
def test_an_empty_field_has_no_objects(kind, noise, slope):
    field = np.random.default_rng(0).normal(100, noise, (200, 260)) + slope * np.arange(260)
    assert not find(plane(field.astype(np.uint8)), kind)[1].any()


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flaw", ["vignette", "margin", "corners", "stripes", "jpeg"])
def test_a_flawed_empty_field_has_no_objects(kind, flaw):
    y, x = np.mgrid[-1:1:200j, -1:1:260j]
    field = np.random.default_rng(0).normal(150, 3, y.shape)
    if flaw == "vignette":
        field *= 1 - 0.35 * (x**2 + y**2)
    elif flaw == "margin":
        field *= (abs(x) < 0.8) & (y < 0.7)
    elif flaw == "corners":
        field = ndimage.rotate(field, 20, reshape=False, order=0)
    elif flaw == "stripes":
        field += np.random.default_rng(1).normal(0, 2, (len(field), 1))
    field = field.astype(np.uint8)
    if flaw == "jpeg":
        PIL.Image.fromarray(field).save(saved := io.BytesIO(), "JPEG")
        field = np.array(PIL.Image.open(saved))
    assert not find(plane(field), kind)[1].any()


def test_a_faint_nucleus_is_found_beside_bright_ones():
    mask = discs(22)
    levels = np.where(np.arange(mask.shape[1]) < 39, 0.1, 1)
    assert find(plane(photographed(mask * levels, noise=0.01)))[1].max() == 16


@pytest.mark.parametrize("kind", ["nuclei", "cells"])
def test_a_lone_cell_is_found(kind):
    y, x = np.ogrid[:700, :900]
    mask = np.hypot((y - 610) / 10, (x - 95) / 14) < 1
    _, labels = find(plane(photographed(mask)), kind)
    assert labels.max() == 1
    assert dice(labels, mask) > 0.9


def test_heavy_noise_and_impulses():
    mask = discs(22)
    detector, labels = find(plane(cs.add_noise(photographed(mask, noise=0.5), salt_pepper=0.1)))
    assert detector.brightness.impulses
    assert labels.max() == 16
    assert dice(labels, mask) > 0.9


def test_stained_nuclei_are_told_from_eosin():
    mask = discs(18)
    eosin = np.roll(mask, 16, (0, 1)) & ~mask
    density = np.multiply.outer([1.3, 1.4, 0.6], mask) + np.multiply.outer(
        [0.02, 1.2, 0.3], eosin + 0.2
    )
    light = 240 * np.exp(-ndimage.gaussian_filter(density, (0, 1, 1)))
    _, labels = find(Block(light.astype(np.uint8)[:, None], rgb=True))
    assert len(np.unique(labels[0][mask & (labels[0] > 0)])) == 16
    assert np.mean(labels[0][eosin] > 0) < 0.1  # A round patch can pass for a pale nucleus.
    assert dice(labels, mask) > 0.9


def test_the_black_corners_of_a_rotated_section_are_no_nuclei():
    mask = np.pad(discs(18), 70)
    light = np.multiply.outer([0.9, 0.7, 1], 330 - photographed(mask, noise=0.02)).astype(np.uint8)
    turned = ndimage.rotate(light, 20, (1, 2), reshape=False, order=0)
    detector, labels = find(Block(turned[:, None], rgb=True))
    assert labels.max() == 16
    assert Detector.model_validate_json(detector.model_dump_json()) == detector


def test_rods_and_lines():
    y, x = np.ogrid[:160, :200]
    rods = np.hypot(y % 40 - 20, (abs(x % 100 - 50) - 20).clip(0)) < 5
    assert find(plane(-photographed(rods)), "rods")[1].max() == 8
    cross = (abs(y - 80 - 20 * np.sin(x / 30)) < 2) | (abs(x - 60 - y / 2) < 2)
    _, labels = find(plane(photographed(cross)), "lines")
    assert labels.max() == 1
    assert dice(labels, cross) > 0.85


def test_worms_that_cross_are_whole():
    y, x = np.ogrid[:180, :360]
    down, along = y - 90, x % 180 - 90
    first = np.hypot(down, (abs(along) - 60).clip(0)) < 5
    second = np.hypot(along - down / 3, (abs(down) - 60).clip(0)) < 5
    detector, labels = find(plane(-photographed(first | second)), "rods")
    assert detector.elongation > 5
    assert labels.max() == 4


def test_spots_are_counted_inside_and_outside_cells():
    image, places, _ = spot_picture(0)
    assert find(plane(image), "spots")[1].max() == pytest.approx(len(places), rel=0.07)


def test_specks_of_one_grey_level_are_not_spots():
    specks = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(96, 96)), 2) > 0.25
    spots = 150 * ndimage.gaussian_filter(discs(4).astype(float), 1.5)
    assert find(plane((specks + spots).astype(np.uint8)), "spots")[1].max() == 16


def test_hot_pixels_are_not_spots():
    image = photographed(discs(5), blur=1.2)
    image[5::24, 2::24] += 400
    assert find(plane(image), "spots")[1].max() == 16


def test_single_photons_in_a_stack_are_not_spots():
    rng, (z, y, x) = np.random.default_rng(0), np.ogrid[:12, :96, :96]
    light = 8 * np.exp(-((y % 32 - 16) ** 2 + (x % 32 - 16) ** 2) / 8 - (z - 6) ** 2 / 2)
    counts = rng.gamma(rng.poisson(0.3 + light), 500).astype(np.uint16)
    assert find(Block(counts[None], spacing=(4, 1, 1)), "spots")[1].max() == 9


@pytest.mark.parametrize("step", [1, 3, 10])
def test_balls_above_each_other_in_a_volume_of_unequal_spacing(step):
    z, y, x = np.ogrid[:70:step, :64, :96]
    centres = [(a, 32, c) for a in (20, 50) for c in (25, 70)]
    mask = np.any([(z - a) ** 2 + (y - b) ** 2 + (x - c) ** 2 < 100 for a, b, c in centres], axis=0)
    _, labels = find(Block(photographed(mask, (0, 0.7, 0.7))[None], spacing=(step, 1, 1)))
    assert labels.max() == 4
    assert dice(labels, mask) > 0.85


@pytest.mark.parametrize("size", [14, 33])
def test_a_tile_with_its_halo_gets_the_maps_of_the_whole(size):
    whole = plane(photographed(discs(size, 9 * 33 // size)))
    detector = Detector.fit([whole], "nuclei", size=size)
    _, halo, _ = detector.halo(whole.spacing, 1)
    tile = replace(whole, pixels=whole.pixels[..., 77:, 45:], origin=(0, 77, 45))
    expected = detector.maps(whole)[..., 77 + halo :, 45 + halo :]
    assert_allclose(detector.maps(tile)[..., halo:, halo:], expected, atol=0.02)


def test_a_large_plane_is_run_in_pieces_without_seams(monkeypatch):
    signal = (photographed(discs(14, 13))[None, :96, :320] - 100) / 200
    signal = np.tile(signal, (2, 1, 3))
    expected = network.finder_maps(signal, Subject("nuclei"), 14)
    monkeypatch.setattr(network, "_PIECE", 256)
    assert_allclose(network.finder_maps(signal, Subject("nuclei"), 14), expected, atol=0.02)


def test_masked_and_missing_pixels_hold_no_objects():
    image = photographed(discs(20))
    image[:36] = np.nan
    _, labels = find(plane(image, mask=np.broadcast_to(np.arange(144) < 72, (1, 144, 144))))
    assert labels.max() == 6
    assert not labels[0, :36].any()
    assert not labels[0, :, 72:].any()


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 1, 50), (1, 7, 3), (9, 2, 2)])
def test_tiny_images(shape):
    assert find(Block(np.random.default_rng(0).random((1, *shape))))[1].shape == shape


def test_a_detector_survives_json_and_a_change_of_units():
    image = photographed(discs(20))
    detector, labels = find(plane(image))
    assert Detector.model_validate_json(detector.model_dump_json()) == detector
    assert_array_equal(find(plane(1e6 + image / 1024))[1], labels)


def test_the_weights_are_small_and_named():
    folder = files("napari_clusterseg.objects") / "weights"
    assert sum(len(path.read_bytes()) for path in folder.iterdir()) < 4e6
    assert len(network.weights_name()) == 12
