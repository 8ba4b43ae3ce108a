import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from napari_clusterseg.figures.affinity import draw_affinity, draw_map, embedding

LABELS = np.arange(60) % 3 + 1
BLOCKS = np.equal.outer(LABELS, LABELS) * np.random.default_rng(0).uniform(0.5, 1, (60, 60))


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_sorting_brings_the_links_to_the_diagonal(form):
    axes = Figure().subplots()
    draw_affinity(axes, form(BLOCKS), LABELS)
    expected = np.kron(np.eye(3), np.ones((20, 20))) - np.eye(60)
    assert ((axes.images[0].get_array() > 0) == expected).all()


def test_linked_samples_lie_together_on_the_map():
    points = embedding(csr_array(BLOCKS))
    distances = np.linalg.norm(points[:, None] - points, axis=2) + np.diag([np.inf] * 60)
    assert (LABELS[distances.argmin(axis=1)] == LABELS).all()
    assert (
        len(np.unique(draw_map(Figure().subplots(), points, LABELS).get_facecolor(), axis=0)) == 3
    )


@pytest.mark.parametrize("n_samples", [1, 2, 3, 5])
def test_a_few_samples_have_a_map(n_samples):
    points = embedding(BLOCKS[:n_samples, :n_samples])
    assert points.shape == (n_samples, 2)
    assert np.isfinite(points).all()
