import math

import numpy as np
import pytest

import napari_clusterseg as cs
from napari_clusterseg.metrics import fidelity_psnr, stability_psnr

IMAGE = np.uint8([[0, 10, 200, 210]])


def test_fidelity_is_the_distance_to_the_segments_means():
    expected = 10 * math.log10(255**2 / 25)
    assert fidelity_psnr(IMAGE, [[7, 7, 3, 3]]) == pytest.approx(expected)
    assert fidelity_psnr(np.dstack([IMAGE] * 3), [[7, 7, 3, 3]]) == pytest.approx(expected)
    assert fidelity_psnr(IMAGE, [[1, 2, 3, 4]]) == math.inf


def test_other_types_use_their_own_range_and_skip_missing_values():
    image = np.array([[0, 10, 200, 210, np.nan]])
    assert fidelity_psnr(image, [[1, 1, 2, 2, 2]]) == pytest.approx(10 * math.log10(210**2 / 25))


def test_stability_sees_a_shift_in_brightness_but_not_in_numbering():
    assert stability_psnr(IMAGE, [[1, 1, 2, 2]], IMAGE, [[2, 2, 1, 1]]) == math.inf
    shifted = stability_psnr(IMAGE, [[1, 1, 2, 2]], IMAGE + 20, [[1, 1, 2, 2]])
    assert shifted == pytest.approx(20 * math.log10(255 / 20))


def test_shapes_must_agree():
    with pytest.raises(ValueError, match="channels last"):
        fidelity_psnr(IMAGE, [[1, 2]])


@pytest.mark.parametrize("axes", ["YXC", "CYX", "YCX"])
def test_evaluate_finds_the_clean_images_channels_and_skips_what_was_masked(axes):
    rng = np.random.default_rng(0)
    colours = np.uint8(np.repeat([40, 200], 3)[:, None, None] + rng.integers(30, size=(6, 6, 6)))
    clean, mask = np.moveaxis(colours, 2, axes.index("C")), np.tri(6, k=2, dtype=bool)
    result = cs.segment(clean, "kmeans", axes=axes, mask=mask)
    errors = [colours[result.labels == n] - colours[result.labels == n].mean(0) for n in (1, 2)]
    expected = 10 * math.log10(255**2 / np.mean(np.concatenate(errors) ** 2))
    assert cs.evaluate(result, clean=clean) == {"psnr": pytest.approx(expected)}
    assert cs.evaluate(result, mask, clean=clean)["psnr"] == pytest.approx(expected)
    assert fidelity_psnr(clean, result) == pytest.approx(expected)


def test_alpha_is_no_channel_and_flat_floats_are_exact():
    rgba = np.dstack([IMAGE, IMAGE, IMAGE, np.full_like(IMAGE, 255)])
    assert fidelity_psnr(rgba, [[1, 1, 2, 2]]) == pytest.approx(10 * math.log10(255**2 / 25))
    assert fidelity_psnr(np.repeat([[0.1, 0.7]], 999, 0), np.repeat([[1, 2]], 999, 0)) == math.inf


def test_each_frame_is_painted_by_itself():
    frames, labels = np.stack([IMAGE, IMAGE + 30]), [[[1, 1, 2, 2]], [[2, 2, 1, 1]]]
    scores = cs.evaluate(labels, clean=frames, axes="TYX")
    assert scores["psnr"] == pytest.approx(10 * math.log10(255**2 / 25))


def test_there_must_be_something_to_score_against():
    with pytest.raises(ValueError, match="a truth, or a clean image"):
        cs.evaluate([[1, 2]])


def test_fractional_labels_and_unlike_images_are_refused():
    with pytest.raises(ValueError, match="fractions in the labels"):
        fidelity_psnr([[1, 1, 2, 2]], IMAGE / 255)
    with pytest.raises(ValueError, match="They must agree"):
        stability_psnr(IMAGE, [[1, 1, 2, 2]], IMAGE.T, [[1], [1], [2], [2]])
