import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy.sparse import csr_array

from napari_clusterseg.methods.base import Report
from napari_clusterseg.prepare.pictures import montage
from napari_clusterseg.workflows.plots import (
    draw_affinity,
    draw_convergence,
    draw_count,
    draw_map,
    draw_view_weights,
    embedding,
    marked_montage,
)

REPORT = Report(objective=(9, 3, 1), view_weights={"a": 1, "b": 3}, count_scores={3: 0.9, 2: 0.5})


def drawn(draw, *arguments):
    figure = Figure()
    draw(figure, *arguments)
    return figure


def test_count_marks_the_choice():
    evidence, choice = drawn(draw_count, REPORT, 3).axes[0].lines
    assert evidence.get_xydata().tolist() == [[2, 0.5], [3, 0.9]]
    assert choice.get_xdata() == [3, 3]


def test_convergence_is_scaled_and_skips_runs_with_no_objective():
    (line,) = drawn(draw_convergence, {"one": REPORT, "other": Report()}).axes[0].lines
    assert line.get_ydata().tolist() == [1, 0.25, 0]


def test_view_weights_are_shares():
    bars = drawn(draw_view_weights, {"one": REPORT}).axes[0].patches
    assert [bar.get_width() for bar in bars] == [0.25, 0.75]


@pytest.mark.parametrize(
    ("draw", "empty"), [(draw_count, Report()), (draw_convergence, {}), (draw_view_weights, {})]
)
def test_nothing_to_plot_is_said(draw, empty):
    figure = drawn(draw, empty)
    assert (len(figure.axes), len(figure.texts)) == (0, 1)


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


def test_a_saved_montage_marks_each_cluster():
    labels = np.array([2, 1, 1, 2, 3])
    sheet = montage([np.full((1, 32, 32), 0.5)] * 5, labels)
    picture = np.asarray(marked_montage(sheet, labels))
    numbers, framed = np.split(picture, [-sheet.borders.shape[1]], axis=1)
    colors = [np.unique(framed[sheet.borders == label], axis=0) for label in (1, 2, 3)]
    assert len(np.unique(np.concatenate(colors), axis=0)) == sum(map(len, colors)) == 3
    assert all(rows.any() for rows in np.split(numbers, 3))
