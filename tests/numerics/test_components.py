import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import ndimage
from skimage.measure import label

from napari_clusterseg.core.image import Image
from napari_clusterseg.numerics.components import holes, split_pieces, without_holes

SHAPES = [(1, 50, 60), (9, 12, 13), (2, 9, 9), (1, 1, 40), (9, 20, 1)]


def speckled(shape):
    return np.random.default_rng(0).choice(4, shape, p=[0.12, 0.12, 0.7, 0.06]).astype(np.uint8)


def enclosed(mask, connectivity):
    gaps = label(~mask, connectivity=connectivity)
    edges = [gaps.take([0, -1], axis).ravel() for axis in range(len(mask) == 1, 3)]
    return gaps * ~np.isin(gaps, np.concatenate(edges))


def literal_fill(labels, chosen, size):
    labels = labels.copy()
    for number in chosen:
        gaps, sealed = enclosed(labels == number, 1), enclosed(labels == number, 3) > 0
        thick = ndimage.binary_erosion(gaps, np.ones((min(len(labels), 2), 2, 2)))
        for gap in (gaps == each for each in np.unique(gaps[gaps > 0])):
            if (sealed | thick)[gap].any() and gap.sum() <= size:
                labels[gap] = number
    return labels


@pytest.mark.parametrize("shape", SHAPES)
def test_pieces_are_numbered_by_cluster_and_then_in_reading_order(shape):
    labels = speckled(shape)
    expected = np.zeros(shape, int)
    for cluster in (1, 2, 3):
        expected += (label(labels == cluster, connectivity=1) + expected.max()) * (
            labels == cluster
        )
    assert_array_equal(split_pieces(labels, Image.from_array(labels, axes="ZYX")), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_each_enclosed_gap_has_a_number_of_its_own(shape):
    mask = speckled(shape) == 2
    found, expected = holes(mask), enclosed(mask, 1)
    assert_array_equal(found > 0, expected > 0)
    assert len(np.unique(found)) == len(np.unique(expected))


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("chosen", "size"), [((2,), None), ((300, 1, 2), 4)])
def test_filling_holes_follows_its_definition(shape, chosen, size):
    labels = speckled(shape)
    expected = literal_fill(labels, chosen, size or np.inf)
    assert_array_equal(without_holes(labels, chosen=chosen, size=size), expected)


def test_a_ring_in_one_slice_of_a_volume_encloses_nothing():
    labels = np.zeros((3, 7, 7), np.uint8)
    labels[1, 1:6, 1:6] = np.pad(np.zeros((3, 3)), 1, constant_values=1)
    assert_array_equal(without_holes(labels, chosen=[1], size=None), labels)
    assert without_holes(labels[1:2], chosen=[1], size=None).sum() == 25
