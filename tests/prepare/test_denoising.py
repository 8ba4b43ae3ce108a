import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from napari_clusterseg.numerics.compiled import decay
from napari_clusterseg.numerics.filters import offsets_within
from napari_clusterseg.prepare.denoising import has_impulses, noise_level, non_local_means
from napari_clusterseg.prepare.intensity import IntensityScale


def literal_means(planes, search, sigma, offset, h):
    taps = np.exp(-np.square(np.arange(-2, 3) / sigma) / 2)
    window = np.outer(taps, taps)[None] / taps.sum() ** 2
    padded = np.pad(planes.astype(float), [(0, 0)] + [(8, 8)] * 3, "symmetric")
    sums = total = 0
    for shift in offsets_within(search):
        other = np.roll(padded, shift, (1, 2, 3))
        patch = ndimage.correlate(np.square(padded - other).mean(axis=0), window)
        weights = np.exp(-np.maximum(patch - offset, 0) / h**2)
        sums, total = sums + weights * other, total + weights
    return (sums / total)[:, 8:-8, 8:-8, 8:-8]


@pytest.mark.parametrize(
    ("shape", "search"),
    [
        ((1, 1, 134, 520), (0, 2, 3)),
        ((3, 4, 9, 11), (1, 2, 2)),
        ((2, 1, 9, 11), (0, 1, 2)),
        ((6, 1, 9, 11), (0, 0, 0)),
        ((1, 1, 1, 2), (0, 5, 5)),
    ],
)
def test_means_follow_their_equation(shape, search):
    planes = np.random.default_rng(0).random(shape, np.float32)
    expected = literal_means(planes, search, np.inf, 2 * 0.2**2, 0.2)
    assert_allclose(non_local_means(planes, 0.2, search), expected, atol=1e-4)
    printed = literal_means(planes, search, 1.5, 0, 0.4)
    assert_allclose(non_local_means(planes, 0.2, search, "gaussian", 0.4), printed, atol=1e-4)


def test_noise_is_measured_on_valid_pixels_despite_edges():
    planes = np.random.default_rng(0).normal(0, 0.1, (1, 1, 300, 300)).astype(np.float32)
    planes[..., 100:200] += 1
    planes[..., :150, :] = 0
    assert noise_level([planes], [planes[0] != 0]) == pytest.approx(0.1, rel=0.03)


@pytest.mark.parametrize("place", [(0, 0, 1, 1), (1, 2, 64, 4), (1, 1, 65, 8), (0, 2, 138, 3)])
def test_an_impulse_is_found_anywhere_but_not_on_the_border(place):
    raw, scale = np.full((2, 3, 140, 10), 0.5, np.float32), IntensityScale((0, 0), (1, 1))
    raw[0, 1, 0, 5] = raw[1, 0, 70, 9] = 1
    assert not has_impulses(raw, scale, 0)
    raw[place] = 0
    assert has_impulses(raw, scale, 0)


def test_decay_is_the_exponential():
    values = np.linspace(0, 50, 200, dtype=np.float32)
    assert_allclose([decay(x) for x in values], np.exp(-values), atol=3e-6)
