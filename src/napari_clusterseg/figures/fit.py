"""Plots of what a fit found on its way."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from napari_clusterseg.methods.base import Report

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def draw_message(figure: "Figure", text: str) -> None:
    """Say why there is nothing to plot."""
    figure.text(0.5, 0.5, text, ha="center", va="center", wrap=True)


def draw_count(figure: "Figure", report: Report, chosen: int | None = None) -> None:
    """The evidence for each cluster count that was weighed."""
    if not report.count_scores:
        draw_message(figure, "The cluster count was given, not chosen.")
        return
    axes = figure.subplots()
    axes.plot(*zip(*sorted(report.count_scores.items()), strict=True), marker=".")
    if chosen is not None:
        axes.axvline(chosen, color="C1", linestyle="--", label=f"chosen: {chosen}")
        axes.legend(frameon=False)
    axes.set(xlabel="Clusters", ylabel=report.count_criterion)
    axes.locator_params(axis="x", integer=True)


def draw_convergence(figure: "Figure", reports: Mapping[str, Report]) -> None:
    """Each objective by round, scaled so that different methods share the plot."""
    curves = {name: np.array(r.objective) for name, r in reports.items() if len(r.objective) > 1}
    if not curves:
        draw_message(figure, "None of these runs records an objective over several rounds.")
        return
    axes = figure.subplots()
    for name, curve in curves.items():
        scaled = (curve - curve.min()) / (np.ptp(curve) or 1)
        axes.plot(np.arange(1, len(curve) + 1), scaled, marker=".", label=name)
    axes.set(xlabel="Round", ylabel="Objective (scaled)")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)


def draw_view_weights(figure: "Figure", reports: Mapping[str, Report]) -> None:
    """Each view's share of the weight, a bar for each run."""
    weighted = {name: r.view_weights for name, r in reports.items() if r.view_weights}
    if not weighted:
        draw_message(figure, "Only the multi-view methods weigh views.")
        return
    views = list(dict.fromkeys(view for weights in weighted.values() for view in weights))
    axes = figure.subplots()
    thickness = 0.8 / len(weighted)
    for index, (name, weights) in enumerate(weighted.items()):
        shares = np.array([weights.get(view, 0) for view in views]) / (sum(weights.values()) or 1)
        places = np.arange(len(views)) - 0.4 + (index + 0.5) * thickness
        axes.barh(places, shares, thickness, label=name)
    axes.set(yticks=range(len(views)), yticklabels=views, xlabel="Share of the weight")
    axes.invert_yaxis()
    figure.legend(frameon=False, loc="outside upper center", ncols=2)
