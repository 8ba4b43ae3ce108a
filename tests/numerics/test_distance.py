import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from napari_clusterseg.numerics.distance import Basins, distance_map

SHAPES = (37, 50), (1, 30), (30, 1), (9, 14, 20)


def blobs(shape, seed=0):
    return ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 1 + seed)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("seed", range(3))
def test_distances_are_scipys(shape, seed):
    mask, steps = (
        (field := blobs(shape, seed)) > field.mean(),
        np.array([3.5, 1, 1.2][-len(shape) :]),
    )
    expected = ndimage.distance_transform_edt(mask, steps)
    assert_allclose(distance_map(mask, steps), expected, rtol=1e-5)
    assert_allclose(distance_map(mask.T, steps[::-1]), expected.T, rtol=1e-5)


def neighbours(place, shape):
    """Each neighbour, and whether it shares a face."""
    for step in itertools.product((-1, 0, 1), repeat=len(shape)):
        other = np.add(place, step)
        if any(step) and (other >= 0).all() and (other < shape).all():
            yield tuple(other), np.abs(step).sum() == 1


def count_inside(heights, place, step):
    """Of the face neighbours towards which this step leads."""
    padded = np.pad(heights, 1)
    return sum(padded[*(1 + np.add(place, part))] > 0 for part in np.diag(step) if part.any())


@pytest.mark.parametrize("shape", [(20, 25), (5, 6, 7)])
def test_basins_follow_the_steepest_steps_and_meet_at_their_passes(shape):
    heights = np.float32(blobs(shape) + 0.1).clip(0)
    labels, peaks, pairs, passes, side_by_side = Basins.of(heights, 0.05)
    assert_array_equal(labels > 0, heights > 0)
    expected, at_sides, n_peaks = {}, set(), 0
    for place in map(tuple, np.argwhere(heights)):
        around = list(neighbours(place, shape))
        higher = [
            (face, heights[at], at)
            for at, face in around
            if heights[at] > heights[place] and count_inside(heights, place, np.subtract(at, place))
        ]
        if higher:
            assert labels[place] == labels[max(higher)[2]]
        else:
            n_peaks += 1
            assert peaks[labels[place]] == heights[place]
        for at, face in around:
            step = np.subtract(at, place)
            sides = count_inside(heights, place, -step), count_inside(heights, at, step)
            if 0 < labels[at] != labels[place] and (face or heights[place] < 0.05):
                pair = tuple(sorted((labels[at], labels[place])))
                at_sides |= {pair} if max(sides) > 1 else set()
                expected[pair] = max(
                    expected.get(pair, 0), face * (heights[at] + heights[place]) / 2
                )
    assert set(map(tuple, pairs[side_by_side])) == at_sides
    assert n_peaks == len(peaks) - 1 > 2
    assert dict(zip(map(tuple, pairs), passes, strict=True)) == pytest.approx(expected)
