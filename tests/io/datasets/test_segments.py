import numpy as np
import pycocotools.mask
import pytest
from scipy import ndimage
from skimage.measure import points_in_poly

from napari_clusterseg.io.datasets.segments import one_ring, segments_of
from napari_clusterseg.io.datasets.writers import coco_counts


def blobs(seed):
    """Classes with holes, islands and pixels that meet at a corner, and an object in pieces."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(1, 40, 2)
    field, other = (ndimage.gaussian_filter(rng.normal(size=shape), seed % 3) for _ in range(2))
    labels = np.digitize(field, np.quantile(field, [0.1, 0.75])).astype(np.uint8)
    objects = (other > np.quantile(other, 0.7)) * np.uint16(300)
    labels[objects > 0] = 2
    return labels, objects


def placed(segment, shape):
    x, y, width, height = segment.box
    mask = np.zeros(shape, bool)
    mask[y : y + height, x : x + width] = segment.mask
    return mask


@pytest.mark.parametrize("seed", range(12))
def test_segments_tile_the_labels_and_every_encoding_is_exact(seed):
    labels, objects = blobs(seed)
    centres = np.argwhere(np.ones_like(labels))[:, ::-1] + 0.5
    total, numbered = np.zeros_like(labels), np.zeros_like(objects)
    for segment in segments_of(labels, objects):
        mask = placed(segment, labels.shape)
        total[mask] += segment.class_id
        numbered[mask] += segment.number or 0
        theirs = pycocotools.mask.encode(np.asfortranarray(mask, np.uint8))["counts"].decode()
        assert coco_counts(segment.run_lengths(*labels.shape)) == theirs
        inside = points_in_poly(centres, one_ring(segment.polygons()))
        assert np.array_equal(inside.reshape(labels.shape), mask)
    assert np.array_equal(total, labels)
    assert np.array_equal(numbered, objects)


@pytest.mark.parametrize("shape", [(1, 1), (3, 2), (700, 900)])
def test_a_segment_that_fills_the_image(shape):
    (segment,) = segments_of(np.ones(shape, np.uint8), np.zeros(shape, np.uint16))
    theirs = pycocotools.mask.encode(np.ones(shape, np.uint8, order="F"))["counts"].decode()
    assert coco_counts(segment.run_lengths(*shape)) == theirs


def test_no_bridge_runs_through_a_hole():
    """Most programs also fill a polygon's outline, so it would leave a line there."""
    import cv2

    labels = np.ones((60, 40), np.uint8)
    labels[5:20, 3:37] = labels[24:40, 10:30] = labels[44:55, 18:25] = 0
    (segment,) = segments_of(labels, np.zeros_like(labels))
    filled = cv2.fillPoly(np.zeros_like(labels), [segment.polygons()[0].astype(np.int32)], 1)
    assert not filled[ndimage.binary_erosion(labels == 0)].any()
    assert filled[labels == 1].all()
