"""Save a comparison: tables, labels, figures, and one HTML page that holds them."""

import base64
import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from importlib import resources
from pathlib import Path
from typing import Any

from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.io.formats.picture import SOFTWARE
from napari_clusterseg.io.labels import write_labels
from napari_clusterseg.io.writing import write_csv, writing
from napari_clusterseg.metrics import Score
from napari_clusterseg.workflows.compare import destination, figures, repetition, typeset
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.runs import Run, Showcase
from napari_clusterseg.workflows.compare.statistics import MEASURES
from napari_clusterseg.workflows.compare.typeset import ScoreTable
from napari_clusterseg.workflows.folders.outputs import save_even_if_open
from napari_clusterseg.workflows.plots import (
    draw_affinity,
    draw_convergence,
    draw_view_weights,
    show_as_typed,
)

_DPI = 200
_COLUMN, _PAGE = 3.5, 7.1  # inches: a journal's column, and the width of A4 within its margins
_FOR_PRINT = {"font.size": 8, "svg.fonttype": "none", "pdf.fonttype": 42}
"""Text stays text, in the kind of font that journals accept."""
_MOST_PANELS = 12
_SCORES_ACROSS = 5  # in a table that fits the page


@contextmanager
def _for_print() -> Iterator[None]:
    """`rc_context` would put back all settings, also those that the viewer's thread had changed."""
    import matplotlib

    settings: Any = matplotlib.rcParams
    before = {name: settings[name] for name in _FOR_PRINT}
    settings.update(_FOR_PRINT)
    try:
        yield
    finally:
        settings.update(before)


@dataclass(frozen=True, eq=False)
class _Illustration:
    name: str
    caption: str
    draw: Callable[[Any], Any]
    inches: float = _COLUMN

    @cached_property
    def files(self) -> dict[str, bytes]:
        """By name, in each format."""
        from matplotlib.figure import Figure

        files = {}
        with _for_print():
            figure = Figure((self.inches, 2.8), _DPI, layout="constrained")
            self.draw(figure)
            show_as_typed(figure)
            for suffix in destination.FORMATS:
                mark = {"Software": SOFTWARE} if suffix == "png" else None  # for folder runs
                figure.savefig(content := io.BytesIO(), format=suffix, dpi=_DPI, metadata=mark)
                figure.set_layout_engine("none")  # The first layout serves for all.
                files[f"{self.name}.{suffix}"] = content.getvalue()
        return files

    @property
    def source(self) -> str:
        return "data:image/png;base64," + base64.b64encode(self.files[f"{self.name}.png"]).decode()


def _score_plots(comparison: Comparison, measure: str) -> Iterator[_Illustration]:
    plan, heading = comparison.plan, MEASURES[measure].heading
    bars = comparison.spread and f" Error bars: {comparison.spread}."
    of_all: dict[str, Any] = {"comparison": comparison, "measure": measure}
    of_first: dict[str, Any] = of_all | {"noise": plan.noises[0]}
    ranking = partial(figures.draw_ranking, **of_first)
    yield _Illustration("ranking", f"{heading} of each method.{bars}", ranking)
    if plan.noises[1:]:
        by_noise = partial(figures.draw_by_noise, **of_all)
        yield _Illustration("by-noise", f"{heading} against the noise level.{bars}", by_noise)
    if plan.noises[1:] and measure != "psnr":
        fidelity = partial(figures.draw_by_noise, comparison=comparison, measure="psnr")
        yield _Illustration("psnr-by-noise", f"PSNR against the noise level.{bars}", fidelity)
    if plan.swept:
        by_setting = partial(figures.draw_by_setting, **of_first)
        yield _Illustration("by-setting", f"{heading} against {plan.swept}.{bars}", by_setting)
    groups = [g for g in comparison.groups() if g.noise == plan.noises[0] and g.confusion]
    if comparison.has_confusion and groups:
        draw = partial(figures.draw_confusion, reading=comparison.scenes[0].truths[0].reading)
        yield _panels(
            "confusion",
            "The share of each true class that was found as each class, over all runs with "
            f"{plan.noises[0].description}. Labels are paired with classes in each run.",
            {group.variant.title: partial(draw, group=group) for group in groups},
        )


def _panels(name: str, caption: str, panels: Mapping[str, Callable[..., Any]]) -> _Illustration:
    caption += f" The first {_MOST_PANELS} rows are shown." * (len(panels) > _MOST_PANELS)
    shown = dict(list(panels.items())[:_MOST_PANELS])
    return _Illustration(name, caption, partial(figures.draw_each, panels=shown), _PAGE)


def _grids(scenes: Sequence[Showcase], measure: str) -> Iterator[_Illustration]:
    for number, scene in enumerate(scenes[: destination.MOST_GRIDS], 1):
        if scene.image is not None:
            caption = f"{scene.name}, with {scene.noise.description}."
            caption += " Its middle plane is shown." * (len(scene.image.label_shape) > 2)
            caption += f" The figures are its {MEASURES[measure].heading}."
            grid = figures.ResultGrid(scene, measure, len(scene.overlays))
            yield _Illustration(f"results-{number}", caption, grid.draw, _PAGE)


def _details(scene: Showcase) -> Iterator[_Illustration]:
    outputs = {each.run.variant.title: each.output for each in scene.overlays}
    histograms = {
        title: partial(figures.draw_pixel_values, result=output.result)
        for title, output in outputs.items()
        if output.result
    }
    if histograms:
        yield _panels("histograms", "The image's values, and the cluster centres.", histograms)
    affinities = {
        title: partial(draw_affinity, affinity=output.report.affinity, labels=output.labels)
        for title, output in outputs.items()
        if scene.image is None and output.report.affinity is not None
    }
    if affinities:
        yield _panels("affinities", "The fused graphs, sorted by the clusters found.", affinities)
    reports = scene.reports
    if any(len(report.objective) > 1 for report in reports.values()):
        yield _Illustration(
            "convergence", "Convergence.", partial(draw_convergence, reports=reports)
        )
    if any(report.view_weights for report in reports.values()):
        weights = partial(draw_view_weights, reports=reports)
        yield _Illustration("view-weights", "The weight of each view.", weights)


def _illustrations(comparison: Comparison, measure: str) -> dict[str, list[_Illustration]]:
    """By section. Each is drawn when its content is first asked for."""
    scenes = [scene for scene in comparison.scenes if scene.overlays]
    sections = {"Figures": list(_score_plots(comparison, measure))}
    if scenes:
        sections[f"In detail: {scenes[0].name}"] = [*_grids(scenes, measure), *_details(scenes[0])]
    return sections


def _report_html(comparison: Comparison, scores: Sequence[Score], **parts: Any) -> str:
    """A page that needs no other file."""
    from jinja2 import Environment, StrictUndefined

    def tables(some: Sequence[Score]) -> list[ScoreTable]:
        across = (some[at : at + _SCORES_ACROSS] for at in range(0, len(some), _SCORES_ACROSS))
        return [table for each in across for table in ScoreTable.each_level(comparison, each)]

    groups, names = comparison.groups(), comparison.names
    known = [n for n in comparison.measures if any(g.scores[n].n_images for g in groups)]
    others = [MEASURES[name] for name in known if MEASURES[name] not in scores]
    runs: dict[str, list[Run]] = {}
    for run in comparison.runs:
        runs.setdefault(run.variant.title, []).append(run)
    steps = {group.variant.title: group.steps for group in reversed(groups)}
    template = resources.files(__package__).joinpath("report.html.j2").read_text("utf-8")
    environment = Environment(autoescape=True, trim_blocks=True, undefined=StrictUndefined)
    environment.filters.update(number=typeset.number, p_value=typeset.p_value)
    return environment.from_string(template).render(
        comparison=comparison,
        subject=names[0] if len(names) == 1 else f"{len(names)} {comparison.unit}s",
        main_tables=tables(scores),
        tested=scores[0],
        tests=[g for g in groups if g.scores[scores[0].name].n_pairs > 1],
        other_tables=tables(others),
        explained=[*scores, *others],
        rows=[
            (title, repetition.every_setting(some, comparison.plan.task), steps[title])
            for title, some in runs.items()
        ],
        versions=repetition.versions(),
        **parts,
    )


def _save_labels(run: Run, path: Path, overwrite: bool) -> None:
    packed = run.labels
    assert packed is not None
    if not packed.axes:
        write_csv(path, {"cluster": packed.unpacked().tolist()}, overwrite=overwrite)
        return
    write_labels(
        path,
        packed.unpacked(),
        packed.axes,
        calibration=packed.calibration,
        recipe_json=packed.recipe_json,
        background=packed.background,
        steps=run.steps,
        sealed=True,
        overwrite=overwrite,
    )


def export_comparison(
    comparison: Comparison,
    folder: str | Path,
    overwrite: bool = False,
    progress: Progress = silent,
    columns: Sequence[str] | None = None,
) -> list[Path]:
    """Write every file whole or not at all, the report last. Returns their paths.

    `columns` are the scores of the printed tables. The first is also that of the figures.
    """
    if not comparison.runs:
        raise ValueError("There is nothing to export: no run has finished.")
    folder, scores = Path(folder), typeset.chosen_scores(comparison, columns)
    sections = _illustrations(comparison, scores[0].name)
    pictures = [each for section in sections.values() for each in section]
    again = repetition.Repetition(comparison, folder, [s.name for s in scores] if columns else [])
    place = destination.ExportFolder(folder, comparison.sources)
    label_files = place.label_files(comparison.runs, "csv" if comparison.is_of_tables else "tif")
    tables = ScoreTable.each_level(comparison, scores)
    texts = {
        destination.LATEX: "\n".join(table.latex() for table in tables),
        destination.MARKDOWN: "\n".join(table.markdown() for table in tables),
    }
    varying = [f"{each.name}.{suffix}" for each in pictures for suffix in destination.FORMATS]
    varying += filter(None, label_files)
    place.check(overwrite, [*varying, *again.files])
    contents: dict[str, bytes] = {}
    for done, picture in enumerate(pictures):
        progress("Drawing", done, len(pictures))
        contents |= picture.files
    for done, (run, name) in enumerate(zip(comparison.runs, label_files, strict=True)):
        progress("Saving labels", done, len(label_files))
        if name:
            _save_labels(run, folder / name, overwrite)
    frames = {
        destination.SCORES: comparison.table().assign(labels_file=label_files),
        destination.SUMMARY: comparison.summary(),
        destination.STATISTICS: comparison.statistics(),
    }
    saved = [
        save_even_if_open(folder / name, partial(write_csv, table=frame, overwrite=overwrite))
        for name, frame in frames.items()
    ]
    for name, write in again.files.items():
        with writing(folder / name, overwrite=overwrite) as draft:
            write(draft)
    texts[destination.REPORT] = _report_html(
        comparison, scores, sections=sections, command=again.command
    )
    contents |= {name: text.encode(errors="replace") for name, text in texts.items()}
    for name, content in contents.items():
        with writing(folder / name, overwrite=overwrite) as draft:
            draft.write_bytes(content)
    place.keep_only(varying)
    return [*saved, *(folder / name for name in (*texts, *varying, *again.files))]
