import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.core.image import Block
from napari_clusterseg.prepare.intensity import FILL_REACH, IntensityScale, sorted_windows


def background():
    return np.random.default_rng(0).integers(100, 200, (1, 1, 200, 200)).astype(np.uint16)


def test_hot_pixels_do_not_set_the_range_but_a_small_spot_does():
    pixels = background()
    pixels[..., ::50, ::50] = 60_000
    assert IntensityScale.fit([Block(pixels)]).high == (199,)
    pixels[..., 20:23, 20:23] = 900
    assert IntensityScale.fit([Block(pixels)]).high == (900,)


def test_lone_pixels_on_a_constant_image_are_kept():
    pixels = np.zeros((1, 1, 100, 100), bool)
    pixels[..., 5, 5] = True
    block = Block(pixels)
    assert_array_equal(IntensityScale.fit([block]).apply(block), pixels)


def test_channels_keep_their_proportions_and_are_restored():
    block = Block(np.concatenate([background(), background() // 4]))
    scale = IntensityScale.fit([block])
    scaled = scale.apply(block)
    assert (scaled.min(), scaled.max()) == (0, 1)
    assert_allclose(scale.restore(scaled.T).T, block.pixels, atol=1e-4)


def test_filling_depends_only_on_pixels_within_reach():
    rng = np.random.default_rng(0)
    pixels = np.where(rng.random((1, 12, 20, 20)) < 0.02, rng.random((1, 12, 20, 20)), np.nan)
    scale = IntensityScale((0.0,), (1.0,))
    whole, part = scale.apply(Block(pixels)), scale.apply(Block(pixels[:, 2:, 5:, 7:]))
    assert np.isfinite(whole).all()
    inner = (slice(FILL_REACH, None),) * 3
    assert_array_equal(part[0][inner], whole[0, 2:, 5:, 7:][inner])


def two_dyes(marker, marker_noise=30):
    """Nuclei 3,000 counts bright, half of which have a marker, under a vignette."""
    y, x = np.mgrid[:128, :128]
    nuclei = np.hypot(y % 32 - 16, x % 32 - 16) < 9
    marked = nuclei & (x // 32 % 2 == 0)
    light = 200 - 0.005 * ((y - 64) ** 2 + (x - 64) ** 2)
    noise = np.random.default_rng(0).normal(0, [[[30]], [[marker_noise]]], (2, 128, 128))
    return light + np.stack([3000 * nuclei, marker * marked]) + noise, nuclei * 1 + marked


@pytest.mark.parametrize("method", ["c-kpcm-nls", "fcm", "kmeans", "nystrom", "nomf-mvc"])
@pytest.mark.parametrize(("marker", "noise"), [(600, 30), (600, 100), (60, 8)])
def test_a_dim_channel_counts(method, marker, noise):
    image, truth = two_dyes(marker, noise)
    aim = {"aim": "classes"} if method in ("nystrom", "nomf-mvc") else {}
    result = cs.segment(image, method, axes="CYX", n_clusters=3, **aim)
    assert cs.evaluate(result.labels, truth)["ari"] > 0.85
    assert abs(result.centers[2, 1] - result.centers[1, 1] - marker) < 0.2 * marker


@pytest.mark.parametrize("noise", [0, 3, 30, 100])
def test_an_empty_channel_is_not_amplified(noise):
    image, _ = two_dyes(0, noise)
    image[1] = image[1] if noise > 3 else image[1] * 0.2
    assert IntensityScale.fit([Block(image[:, None])]).stretched == ()


def test_a_dim_colour_is_not_amplified():
    image, _ = two_dyes(600)
    assert IntensityScale.fit([Block(image[[0, 1, 1], None], rgb=True)]).stretched == ()


@pytest.mark.parametrize("shape", [(2, 5, 7), (1, 1, 4), (1, 3, 1)])
def test_windows_are_sorted_and_pass_over_invalid_pixels(shape):
    rng = np.random.default_rng(0)
    plane, valid = rng.integers(0, 50, shape, np.uint16), rng.random(shape) > 0.05

    def windows(values):
        padded = np.pad(values, [(0, 0), (1, 1), (1, 1)], "edge")
        return np.lib.stride_tricks.sliding_window_view(padded, (1, 3, 3)).reshape(-1, 9)

    expected = np.sort(windows(plane))[windows(valid).all(axis=1)]
    assert sorted_windows(plane, valid, np.arange(plane.size)).tolist() == expected.tolist()
