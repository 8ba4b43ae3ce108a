import numpy as np
import pytest
from scipy import ndimage
from skimage import draw, measure

import napari_clusterseg as cs


def ragged(shape, seed):
    """Touching objects with holes, thin parts and stray pieces."""
    rng = np.random.default_rng(seed)
    field = ndimage.gaussian_filter(rng.normal(size=(5, *shape)), (0, *[1.5] * len(shape)))
    labels = measure.label(field.argmax(axis=0) * (rng.random(shape) > 0.05))
    return np.where(labels > 40, labels % 40, labels)


@pytest.mark.parametrize("seed", range(3))
def test_perimeter_and_solidity_agree_with_regionprops(seed):
    labels = ragged((60, 70), seed)
    ours = cs.measure_objects(labels, spacing=(0.5, 0.5))
    names = ["area", "perimeter", "solidity"]
    theirs = measure.regionprops_table(labels, properties=names, spacing=(0.5, 0.5))
    for name in names:
        np.testing.assert_allclose(ours[name], theirs[name])
    with np.errstate(divide="ignore"):
        circularity = 4 * np.pi * theirs["area"] / theirs["perimeter"] ** 2
    np.testing.assert_allclose(ours["circularity"], circularity.clip(max=1))


SCATTERED = np.random.default_rng(0).integers(-900, 12, (15, 21, 30)).clip(0)


@pytest.mark.parametrize("labels", [ragged((9, 14, 16), 0), SCATTERED])
def test_solidity_in_a_volume_agrees_with_regionprops(labels):
    solidity = cs.measure_objects(labels, spacing=(2, 0.5, 0.5)).set_index("label")["solidity"]
    # scikit-image finds no hull for flat objects.
    solid = [
        r for r in measure.regionprops(labels) if np.linalg.matrix_rank(np.diff(r.coords.T)) > 2
    ]
    assert len(solid) > 5
    np.testing.assert_allclose(solidity[[r.label for r in solid]], [r.solidity for r in solid])
    assert solidity.between(0, 1, "right").all()


def test_perimeter_with_unequal_pixels():
    block = np.pad(np.ones((11, 21), int), 1)
    assert cs.measure_objects(block, spacing=(3, 1))["perimeter"][0] == pytest.approx(100, abs=4)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (2, 0.5, 0.5)])
@pytest.mark.parametrize("radii", [(14, 14, 14), (10, 14, 22)])
def test_surface_of_an_ellipsoid(radii, spacing):
    table = cs.measure_objects(draw.ellipsoid(*radii, spacing).astype(int), spacing=spacing)
    if len(set(radii)) == 1:
        surface = 4 * np.pi * radii[0] ** 2
        assert table["sphericity"][0] > 0.98
    else:
        surface = draw.ellipsoid_stats(*radii)[1]
    assert table["surface"][0] == pytest.approx(surface, rel=0.03)
