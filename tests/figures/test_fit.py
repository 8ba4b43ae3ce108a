import pytest
from matplotlib.figure import Figure

from napari_clusterseg.figures.fit import draw_convergence, draw_count, draw_view_weights
from napari_clusterseg.methods.base import Report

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
