"""Many channels are clustered in a few components, and nothing that they show is lost."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.core import tiles
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import silent
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.projection import Projection
from tests.methods.cmeans.pictures import discs, patchwork

SIDE, NOISE, STEP = 160, 100, "principal components"


def stained(truth, n_channels=20):
    """The image without noise, and its classes' levels, darkest first."""
    levels = np.random.default_rng(0).uniform(500, 1500, (truth.max() + 1, n_channels))
    levels = levels[levels.sum(axis=1).argsort()]
    return np.moveaxis(levels[truth], -1, 0), levels


def noisy(clean):
    return np.random.default_rng(1).normal(clean, NOISE).astype(np.float32)


def projection_of(image):
    blocks = [Block(image[:, None])]
    found = Projection.fit(blocks, IntensityScale.fit(blocks), "impulses", silent)
    return found and found[0]


@pytest.fixture(scope="module")
def truth():
    return patchwork(4, size=SIDE)[1]


def test_classes_keep_their_order_their_centres_and_their_units(truth):
    clean, levels = stained(truth)
    result = cs.segment(noisy(clean), axes="CYX", n_clusters=4)
    assert result.report.steps[-4:-2] == (STEP, "non-local means")
    assert np.mean(result.labels == truth + 1) > 0.999
    assert_allclose(result.model.centers, levels, atol=0.2 * NOISE)
    assert np.std(result.prepared - clean) < 0.2 * NOISE


@pytest.mark.parametrize("noise", ["normal", "photons", "impulses", "none"])
def test_noise_of_any_kind_is_no_component(truth, noise):
    clean, _ = stained(truth)
    image = {
        "normal": noisy(clean),
        "photons": np.random.default_rng(0).poisson(clean / 50),
        "impulses": cs.add_noise(noisy(clean), salt_pepper=0.1, rgb=False),
        "none": clean,
    }[noise]
    assert 4 <= len(projection_of(image).axes) <= 6


@pytest.mark.parametrize("where", [np.s_[41:47, 61:67], (range(30, 70),) * 2], ids=["spot", "line"])
def test_a_rare_class_in_one_channel_is_kept(truth, where):
    clean, _ = stained(truth)
    assert np.linalg.norm(projection_of(noisy(clean)).axes[:, 7]) < 0.7
    clean[7][where] += 8 * NOISE
    assert np.linalg.norm(projection_of(noisy(clean)).axes[:, 7]) > 0.9


def test_it_stands_aside(truth):
    clean, _ = stained(truth)
    lit = clean.copy()
    lit[3] = np.linspace(500, 2500, SIDE)
    own_pictures = np.array([discs(9, 12, SIDE, seed)[1] * 500 for seed in range(20)])
    assert projection_of(noisy(lit)) is None
    assert projection_of(noisy(own_pictures)) is None
    assert projection_of(noisy(0 * clean)) is None
    assert projection_of(np.pad(noisy(clean), [(0, 0), (12, 12), (12, 12)])) is None


@pytest.mark.parametrize(
    ("n_channels", "settings"),
    [(9, {}), (12, {"preset": "paper"}), (12, {"preset": "solver"}), (12, {"reduce_channels": 0})],
)
def test_few_channels_and_the_presets_do_without(truth, n_channels, settings):
    image = noisy(stained(truth, n_channels)[0])
    assert STEP not in cs.segment(image, axes="CYX", n_clusters=4, **settings).report.steps


def test_a_saved_model_labels_tiles_as_it_does_the_whole(monkeypatch):
    truth = discs(9, 12, SIDE)[1]
    image = noisy(stained(truth.astype(int))[0])
    image[5, 70:90, 50:70] = np.nan
    result = cs.segment(image, axes="CYX")
    assert STEP in result.report.steps
    assert np.mean(result.foreground == truth, where=result.labels > 0) > 0.995
    recipe = cs.Recipe.from_json(result.fitted_recipe.to_json())
    monkeypatch.setattr(tiles, "PLANE_TILE_PIXELS", 64**2)
    assert_array_equal(cs.segment(da.from_array(image), recipe).labels, result.labels)
    with pytest.raises(ValueError, match="fitted on values from"):
        cs.segment(100 * image, recipe)
