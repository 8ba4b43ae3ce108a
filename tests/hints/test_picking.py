import sys

import numpy as np
import pytest
from skimage import data

import napari_clusterseg as cs
from napari_clusterseg.hints import picking


@pytest.mark.parametrize(
    ("inside", "outside", "message"),
    [
        ([], [(1, 1)], "at least one point"),
        ((3, 4), [], r"list of \(row, column\) pairs"),
        ([(1, 2, 3)], [], r"list of \(row, column\) pairs"),
        ([(25, 5)], [], r"\(25, 5\) of inside lies beyond .* 20 rows and 30 columns"),
        ([(5, 5)], [(-1, 5)], "of outside lies beyond"),
        ([(np.nan, 5)], [], "lies beyond"),
        ([(5, 5)], [(5.2, 5)], r"\(5, 5\) is both inside and outside"),
    ],
)
def test_bad_points_are_named(inside, outside, message):
    with pytest.raises(ValueError, match=message):
        cs.pick_object(np.zeros((20, 30)), inside, outside)


@pytest.mark.parametrize("shape", [(5, 20, 30), (2, 20, 30, 3)])
def test_a_stack_is_refused(shape):
    with pytest.raises(ValueError, match="Pass one slice"):
        cs.pick_object(np.zeros(shape), [(1, 1)])


def test_without_the_extra_the_message_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ValueError, match=r"napari-clusterseg\[learned\]"):
        cs.pick_object(data.coins(), inside=[(55, 335)])


@pytest.mark.learned
def test_a_network_of_another_kind_is_refused():
    with pytest.raises(ValueError, match="needs SAM 2"):
        cs.pick_object(data.coins(), [(55, 335)], learned_model="facebook/dinov2-small")


@pytest.mark.learned
def test_clicks_pick_and_correct_a_coin_of_a_16_bit_image_from_one_embedding(monkeypatch):
    image = data.coins().astype(np.uint16) * 11
    rows, columns = np.indices(image.shape)

    def overlap(mask, row, column, radius):
        coin = np.hypot(rows - row, columns - column) < radius
        return (mask & coin).sum() / (mask | coin).sum()

    assert overlap(cs.pick_object(image, inside=[(44, 335)]), 44, 335, 29) > 0.85
    monkeypatch.setattr(picking, "_embedding", lambda *_: pytest.fail("It was embedded again."))
    other = cs.pick_object(image.copy(), inside=[(186, 347)], outside=[(44, 335)])
    assert overlap(other, 186, 347, 31.5) > 0.85
    assert cs.pick_object(image, inside=[(186, 347), (193, 275)])[[186, 193], [347, 275]].all()
