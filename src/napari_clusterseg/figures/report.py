"""A comparison's pictures, and one HTML page that holds them with its table."""

import base64
import io
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import resources
from typing import Any

from napari_clusterseg import release
from napari_clusterseg.figures import fit, results, scores
from napari_clusterseg.figures.mosaic import Mosaic
from napari_clusterseg.figures.text import show_as_typed
from napari_clusterseg.metrics import Score
from napari_clusterseg.pipeline.compare import Comparison
from napari_clusterseg.pipeline.compare.runs import MEASURES, Group

_DPI = 100
_HALF, _FULL = 5.6, 11.6  # inches
_MOST_PANELS = 12
_MOST_SCENES = 10


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    caption: str
    draw: Callable[[Any], Any]
    inches: float = _HALF

    @property
    def width(self) -> int:
        return round(self.inches * _DPI)

    @cached_property
    def png(self) -> bytes:
        from matplotlib.figure import Figure

        figure = Figure((self.inches, 3.8), _DPI, layout="constrained")
        self.draw(figure)
        show_as_typed(figure)
        content = io.BytesIO()
        figure.savefig(content, format="png", dpi=_DPI)
        return content.getvalue()

    @property
    def source(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.png).decode()


def _draw_mosaic(figure: Any, mosaic: Mosaic) -> None:
    picture = mosaic.picture(aspect=2)
    figure.set_figheight(figure.get_figwidth() * picture.height / picture.width)
    axes = figure.add_subplot()
    axes.imshow(picture)
    axes.set_axis_off()


def pictures_of(comparison: Comparison) -> dict[str, list[Picture]]:
    """By section. Each is drawn when its content is first asked for."""
    plan, measure = comparison.plan, comparison.main_measure
    scenes = [scene for scene in comparison.scenes if scene.overlays][:_MOST_SCENES]
    if not scenes:
        return {}
    first, heading = scenes[0], MEASURES[measure].heading
    arguments: dict[str, Any] = {"comparison": comparison, "measure": measure}
    ranking = partial(scores.draw_ranking, **arguments, noise=first.noise)
    plots = [Picture("ranking", f"{heading} of each method.", ranking)]
    if len(plan.noises) > 1:
        by_noise = partial(scores.draw_by_noise, **arguments)
        plots.append(Picture("by-noise", f"{heading} against the noise level.", by_noise))
    if plan.swept:
        by_setting = partial(scores.draw_by_setting, **arguments, noise=first.noise)
        plots.append(Picture("by-setting", f"{heading} against {plan.swept}.", by_setting))
    is_stack = first.overlays[0].result.labels.ndim > 2
    grids = [
        Picture(
            f"results-{number}",
            f"{scene.name}, {scene.noise.label}." + " Its middle plane is shown." * is_stack,
            partial(_draw_mosaic, mosaic=Mosaic(scene, measure, len(scene.overlays))),
            _FULL,
        )
        for number, scene in enumerate(scenes, 1)
    ]

    def panels(name: str, caption: str, draw: Callable[..., Any]) -> Picture:
        each = partial(results.draw_each, overlays=first.overlays[:_MOST_PANELS], draw=draw)
        return Picture(name, caption, each, _FULL)

    details = [
        panels(
            "histograms",
            "The image's values, and each method's cluster centres.",
            lambda axes, overlay: results.draw_histogram(axes, overlay.result),
        )
    ]
    if first.truths:
        details.append(
            panels(
                "confusion",
                "The share of each true class that went to each label.",
                lambda axes, overlay: results.draw_confusion(axes, overlay.matching),
            )
        )
    reports = first.reports
    if any(len(report.objective) > 1 for report in reports.values()):
        convergence = partial(fit.draw_convergence, reports=reports)
        details.append(Picture("convergence", "Convergence.", convergence))
    if any(report.view_weights for report in reports.values()):
        weights = partial(fit.draw_view_weights, reports=reports)
        details.append(Picture("view-weights", "The weight of each view.", weights))
    return {
        "Scores": plots,
        "Results": grids,
        f"In detail: {first.name}, {first.noise.label}": details,
    }


def _cell(group: Group, rivals: Sequence[Group], measure: Score) -> tuple[str, bool]:
    """The text, and whether it is the best among the rivals."""
    mean, spread = group.mean(measure.name), group.spread(measure.name)
    if math.isnan(mean):
        return "", False
    if measure.higher_is_better is None:
        return f"{mean:,.10g}" if mean.is_integer() else f"{mean:,.1f}", False
    means = [each for rival in rivals if not math.isnan(each := rival.mean(measure.name))]
    is_best = len(means) > 1 and mean == (max if measure.higher_is_better else min)(means)
    return f"{mean:.3f}" + ("" if math.isnan(spread) else f" ± {spread:.3f}"), is_best


def report_html(comparison: Comparison, sections: Mapping[str, Sequence[Picture]]) -> str:
    """A page that needs no other file."""
    from jinja2 import Environment, StrictUndefined

    groups = comparison.groups()
    names = dict.fromkeys([*comparison.measures[:3], "seconds", *comparison.measures])
    measures = [MEASURES[n] for n in names if not all(math.isnan(g.mean(n)) for g in groups)]
    levels = [[g for g in groups if g.noise == noise] for noise in comparison.plan.noises]
    images = list(dict.fromkeys(run.image for run in comparison.runs))
    template = resources.files(__package__).joinpath("report.html.j2").read_text("utf-8")
    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    return environment.from_string(template).render(
        subject=images[0] if len(images) == 1 else f"{len(images)} images",
        reading=comparison.reading,
        n_runs=len(comparison.runs),
        n_planned=comparison.n_planned,
        has_spread=any(len(group.runs) > 1 for group in groups),
        measures=measures,
        tables=[
            [(group, [_cell(group, level, measure) for measure in measures]) for group in level]
            for level in levels
        ],
        failures=comparison.failures,
        warnings=comparison.warnings,
        sections=sections,
        version=release.version(),
    )
