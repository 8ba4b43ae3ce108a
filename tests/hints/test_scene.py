from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from skimage import data

import napari_clusterseg as cs
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import silent
from napari_clusterseg.finish.merging import merge_order
from napari_clusterseg.hints import scene, scene_network
from napari_clusterseg.methods.multiview.frame import SuperpixelFrame
from napari_clusterseg.methods.multiview.problem import ViewSettings
from tests.benchmarks.fit_scene_share import materials
from tests.benchmarks.strokes import dabs


def test_the_merge_tree_knows_which_merge_joins_any_two_superpixels():
    block = Block(np.moveaxis(data.coffee()[::8, ::8], -1, 0)[:, None], rgb=True)
    settings = ViewSettings(("colour", "histogram", "texture"), "", 60, 10.0, True)
    cues = SuperpixelFrame.of(block, settings, False, None, silent).cues
    pairs, costs = merge_order(cues.graph, cues.cost._replace(thinnest=0.0))
    areas = cues.graph.sums[:, 0]
    regions, expected = np.arange(len(areas)), np.zeros((2, len(areas), len(areas)))
    for at, (kept, gone) in enumerate(pairs):
        a, b = regions == kept, regions == gone
        joined = np.outer(a, b) | np.outer(b, a)
        expected[:, joined] = [[np.clip(costs[: at + 1].max(), -8, 4)], [areas[a | b].sum()]]
        regions[b] = kept
    tree, others = scene._MergeTree.of(cues), ~np.eye(len(areas), dtype=bool)
    found = np.stack([tree.joining(seed) for seed in range(len(areas))], axis=1)
    assert_allclose(found[:, others], expected[:, others])
    first, second = cues.graph.first, cues.graph.second
    assert_allclose(tree.costs_between(np.array([first, second])), expected[0, first, second])


def test_the_network_favours_no_class():
    rng, weights = np.random.default_rng(0), scene_network.shipped_weights()
    claims = rng.normal(size=(3, 20, len(weights["sum"])))
    own = rng.normal(size=(20, len(weights["judged"])))
    odds = scene_network.log_odds(claims, own)
    assert_allclose(2 * odds[0], scene_network.verdict(claims[0], claims[1:].max(axis=0), own))
    for order in map(list, permutations(range(3))):
        assert_array_equal(scene_network.log_odds(claims[order], own), odds[order])


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_large_patches_of_materials_are_no_scene(seed):
    image, classes = materials(seed)
    assert np.mean(cs.segment(image, hints=dabs(classes, 0, count=2)).labels == classes) > 0.93
