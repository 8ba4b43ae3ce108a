"""Plots of a comparison's scores."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any

from napari_clusterseg.figures.fit import draw_message
from napari_clusterseg.noise import Noise
from napari_clusterseg.pipeline.compare import Comparison
from napari_clusterseg.pipeline.compare.runs import MEASURES, Group

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MARKERS = "osD^v<>"
_LONGEST_LEGEND = 14


def draw_ranking(figure: "Figure", comparison: Comparison, measure: str, noise: Noise) -> None:
    """A bar for each variant at one noise level."""
    groups = [g for g in comparison.groups() if g.noise == noise and _has(g, measure)]
    if not groups:
        draw_message(figure, "No run at this noise level has this score.")
        return
    axes = figure.subplots()
    bars = axes.barh(
        [group.variant.title for group in groups],
        [group.mean(measure) for group in groups],
        xerr=[group.spread(measure) for group in groups],
        color=[f"C{comparison.plan.variants.index(group.variant)}" for group in groups],
        ecolor=axes.xaxis.label.get_color(),
    )
    axes.bar_label(bars, fmt="%.3f", padding=3)
    axes.set(xlabel=f"{MEASURES[measure].title} ({noise.label})")
    axes.margins(x=0.2)
    axes.invert_yaxis()


def draw_by_noise(figure: "Figure", comparison: Comparison, measure: str) -> None:
    """A line for each variant across the noise levels."""
    noises = comparison.plan.noises
    varied = {name for one in noises for name in one.amounts if _differ(noises, name)}
    name = varied.pop() if len(varied) == 1 and varied != {"photons"} else None
    lines: dict[str, list[tuple[Any, Group]]] = {}
    for group in comparison.groups():
        level = getattr(group.noise, name) if name else group.noise.label.replace(" + ", "\n")
        lines.setdefault(group.variant.title, []).append((level, group))
    _draw_lines(figure, lines, measure, (name or "noise").replace("_", " ").capitalize())


def draw_by_setting(figure: "Figure", comparison: Comparison, measure: str, noise: Noise) -> None:
    """A line for each method across the swept values, at one noise level."""
    groups = [group for group in comparison.groups() if group.noise == noise]
    swept = [g for g in groups if comparison.plan.swept in type(g.variant.method).model_fields]
    values = list(dict.fromkeys(group.variant.swept_value for group in swept))
    is_numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    lines: dict[str, list[tuple[Any, Group]]] = {}
    for group in groups:
        # A method without the setting is drawn level, as a baseline.
        for value in [group.variant.swept_value] if group in swept else values:
            point = value if is_numeric else str(value), group
            lines.setdefault(group.variant.family, []).append(point)
    _draw_lines(figure, lines, measure, f"{comparison.plan.swept} ({noise.label})")


def _differ(noises: Sequence[Noise], amount: str) -> bool:
    return len({getattr(noise, amount) for noise in noises}) > 1


def _has(group: Group, measure: str) -> bool:
    return not math.isnan(group.mean(measure))


def _draw_lines(
    figure: "Figure", lines: dict[str, list[tuple[Any, Group]]], measure: str, xlabel: str
) -> None:
    if not any(_has(group, measure) for points in lines.values() for _, group in points):
        draw_message(figure, "No run has this score yet.")
        return
    axes = figure.subplots()
    for index, (name, points) in enumerate(lines.items()):
        if not isinstance(points[0][0], str):
            points = sorted(points, key=lambda point: point[0])
        places, groups = zip(*points, strict=True)
        means, spreads = [g.mean(measure) for g in groups], [g.spread(measure) for g in groups]
        marker = _MARKERS[index % len(_MARKERS)]
        axes.errorbar(places, means, spreads, label=name, marker=marker, markersize=4, capsize=2)
    axes.set(xlabel=xlabel, ylabel=MEASURES[measure].title)
    if not isinstance(places[0], str):
        axes.locator_params(axis="x", nbins=5, integer=isinstance(places[0], int))
    if len(lines) <= _LONGEST_LEGEND:
        n_columns = max(1, int(figure.get_figwidth() * 14 / (4 + max(map(len, lines)))))
        style = {"frameon": False, "columnspacing": 0.8, "handlelength": 1.2, "labelspacing": 0.2}
        figure.legend(loc="outside upper center", ncols=n_columns, **style)
