import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from napari_clusterseg.objects.network import KINDS
from training.pictures import SPECIMENS, example
from training.pictures.canvas import SHAPE, contacts, depth_of


def test_the_scout_is_told_the_kinds_in_the_order_in_which_it_learnt_them():
    assert tuple(SPECIMENS) == KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_a_seed_gives_one_picture(kind):
    first, again, other = (example(kind, np.random.default_rng(seed)) for seed in (1, 1, 2))
    for ours, theirs in zip(first, again, strict=True):
        assert_array_equal(ours, theirs)
    assert not np.array_equal(first.image, other.image)


@pytest.mark.parametrize("kind", KINDS)
def test_pictures_of_any_width_are_finite(kind):
    for seed in range(15):
        drawn = example(kind, np.random.default_rng(seed), any_width=True)
        assert drawn.image.shape == drawn.depth.shape == drawn.contact.shape == SHAPE
        assert np.isfinite(drawn.image).all()
        assert drawn.width > 0
        assert drawn.depth.max() in (0, 255)


@pytest.mark.parametrize("kind", ["nuclei", "rods", "spots", "lines"])
def test_objects_are_mostly_brighter_than_their_surroundings(kind):
    contrasts = []
    for seed in range(15):
        drawn = example(kind, np.random.default_rng(seed))
        around = ndimage.binary_dilation(drawn.depth, iterations=2) & (drawn.depth == 0)
        if around.any():
            contrasts.append(drawn.image[drawn.depth > 0].mean() - drawn.image[around].mean())
    assert np.mean(np.array(contrasts) > 0) > 0.8


def test_depth_and_contact_of_two_bars():
    labels = np.zeros((40, 40), np.int32)
    labels[5:35, 5:14], labels[5:35, 14:33] = 1, 2
    assert_allclose(2 * depth_of(labels).greatest[1:], [9, 19], atol=0.5)
    assert np.flatnonzero(contacts(labels, 2)[20]).tolist() == [12, 13, 14, 15]
