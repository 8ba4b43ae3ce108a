import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.measure import label

from napari_clusterseg.objects.crossings import joined_across

WIDTH = 9
Y, X = np.ogrid[-80:80, -80:80]


def worm(degrees, start=-70, stop=70, aside=0):
    sine, cosine = np.sin(np.radians(degrees)), np.cos(np.radians(degrees))
    along, across = X * cosine + Y * sine, Y * cosine - X * sine
    return (abs(across - aside) < WIDTH / 2) & (start < along) & (along < stop)


def beneath_one(*worms):
    """The pieces that show of these worms, when another lies over them from left to right."""
    return label(np.select([worm(0), *worms], range(1, len(worms) + 2)))


@pytest.mark.parametrize("degrees", [50, 90, 120])
def test_a_worm_that_passes_under_another_is_one(degrees):
    pieces = beneath_one(worm(degrees))
    joined = joined_across(pieces, WIDTH)
    assert (pieces.max(), joined.max()) == (3, 2)
    assert len(np.unique(joined[worm(degrees) & ~worm(0)])) == 1
    assert_array_equal(joined > 0, pieces > 0)


@pytest.mark.parametrize(
    "others",
    [
        pytest.param((worm(90, 0), worm(90, stop=0, aside=40)), id="far apart"),
        pytest.param((worm(50, 0), worm(130, stop=0)), id="at an angle"),
        pytest.param((worm(0, aside=WIDTH), worm(0, aside=-WIDTH)), id="alongside"),
    ],
)
def test_worms_that_only_touch_another_stay_apart(others):
    pieces = beneath_one(*others)
    assert pieces.max() == 3
    assert_array_equal(joined_across(pieces, WIDTH), pieces)
