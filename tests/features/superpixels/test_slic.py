import itertools

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from skimage.metrics import adapted_rand_error

from napari_clusterseg.features.superpixels import slic


def literal_slic(colours, valid, steps, compactness):
    """Each pixel chooses among the nodes of the grid that lie within a step of it."""
    places = np.argwhere(valid)
    points = np.hstack([colours[:, valid].T, compactness * (places + 0.5) / steps])
    lowest = (places + np.floor_divide(steps, 2)) // steps
    corners = list(itertools.product(*(range(min(step, 2)) for step in steps)))
    options = [[tuple(node) for node in low + corners] for low in lowest]
    centers = {n: compactness * np.array(n) for nodes in options for n in nodes}
    for done in range(slic.ROUNDS + 1):
        # The grid's node i lies where boxes i - 1 and i meet.
        if done == 0:
            shift = compactness * (np.floor_divide(steps, 2) / steps)
            centers = {node: center - shift for node, center in centers.items()}
        chosen = [
            min(
                (node for node in nodes if node in centers),
                key=lambda n: np.square(point[-len(centers[n]) :] - centers[n]).sum().round(4),
            )
            for point, nodes in zip(points, options, strict=True)
        ]
        centers = {n: points[[c == n for c in chosen]].mean(axis=0) for n in set(chosen)}
    return np.unique(chosen, axis=0, return_inverse=True)[1]


@pytest.mark.parametrize(("shape", "steps"), [((1, 17, 22), (1, 6, 4)), ((7, 8, 9), (4, 4, 4))])
def test_cells_follow_the_literal_algorithm(shape, steps):
    rng = np.random.default_rng(0)
    colours, valid = rng.random((2, *shape), np.float32) * 30, rng.random(shape) > 0.1
    cells = slic.slic_cells(colours, valid, steps, 10.0)
    assert_array_equal(cells < 0, ~valid)
    expected = literal_slic(colours, valid, steps, 10.0)
    assert_array_equal(np.unique(cells[valid], return_inverse=True)[1], expected)


def test_a_block_gets_the_cells_of_the_whole_beyond_their_reach():
    colours, steps = np.random.default_rng(0).random((1, 1, 20, 160), np.float32) * 99, (1, 5, 5)
    whole = slic.slic_cells(colours, None, steps, 1.0)
    part = slic.slic_cells(colours[..., 43:], None, steps, 1.0, origin=(0, 0, 43))
    reach = slic.reach(steps)[2]
    assert adapted_rand_error(whole[..., 43 + reach :] + 1, part[..., reach:] + 1)[0] == 0


@pytest.mark.parametrize(
    ("shape", "spacing", "steps"),
    [
        ((1, 300, 400), (1, 1, 1), (1, 20, 20)),
        ((1, 1, 4000), (1, 1, 1), (1, 1, 400)),
        ((30, 99, 99), (2.5, 1, 1), (4, 10, 10)),
    ],
)
def test_cells_are_cubes_in_space(shape, spacing, steps):
    assert slic.grid_steps(shape, spacing, 400) == pytest.approx(steps, rel=0.02)
