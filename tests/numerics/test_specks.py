import numpy as np
import pytest
from scipy import ndimage
from skimage.measure import label

from napari_clusterseg.numerics.specks import without_specks


def literal(labels, scored, spacing, chosen, size):
    pieces = label(labels * np.isin(labels, chosen) if chosen else labels)
    specks = (np.bincount(pieces.ravel())[pieces] <= size) & (pieces > 0)
    nearest = ndimage.distance_transform_edt(specks | ~scored, spacing, False, True)
    return np.where(specks, labels[*nearest], labels)


@pytest.mark.parametrize("shape", [(1, 50, 60), (7, 12, 13), (1, 1, 200), (30, 1, 9), (9, 20, 1)])
@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 0.5, 0.5), (0.3, 0.1, 0.1)])
@pytest.mark.parametrize(("chosen", "size"), [((), 3), ((2, 3), 12), ((), 400)])
def test_it_gives_the_labels_of_a_distance_transform(shape, spacing, chosen, size):
    rng = np.random.default_rng(0)
    labels = rng.choice(9, shape, p=[0.02, 0.38, *[0.6 / 7] * 7]).astype(np.uint8)
    scored = np.indices(shape).sum(axis=0) < 40
    labels[0, 0, 0] = 0
    found = without_specks(labels, scored, spacing, chosen=chosen, size=size)
    np.testing.assert_array_equal(found, literal(labels, scored, spacing, chosen, size))
