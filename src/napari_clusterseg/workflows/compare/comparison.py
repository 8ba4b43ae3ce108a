"""Carry out a plan on one input or many, and tabulate its runs."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from napari_clusterseg.core import cache
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.metrics import shown_first
from napari_clusterseg.metrics.truth import describe
from napari_clusterseg.workflows.compare.cases import Case, sources_of
from napari_clusterseg.workflows.compare.plan import Plan, Variant
from napari_clusterseg.workflows.compare.rows import UserFunction, as_words
from napari_clusterseg.workflows.compare.runs import Group, Run, Showcase, ShownRun
from napari_clusterseg.workflows.compare.statistics import reference_among, summarize
from napari_clusterseg.workflows.compare.trials import ImageTrial, TableTrial, Trial, explain

_OF_TABLES = (
    *("accuracy", "nmi", "ari", "pairwise_f", "pri"),
    *("majority_accuracy", "dice", "iou", "voi", "covering"),
)
_OF_BOUNDARIES = ("boundary", "bde")
_MOST_NAMED = 5  # inputs on which a row failed alike; scores.csv has them all


def _some_of(names: Sequence[str]) -> str:
    rest = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {rest:,} more" * (rest > 0)


class Comparison:
    """It grows while `run` works, may be read meanwhile, and keeps what a cancelled run did."""

    def __init__(self, plan: Plan, against: str | None = None) -> None:
        self.plan = plan
        self.against = reference_among([variant.title for variant in plan.variants], against)
        """The title of the variant that the others are tested against."""
        self.runs: list[Run] = []
        self.first: Trial | None = None
        self.scenes: list[Showcase] = []
        """The first input at each noise level."""
        self.skipped: dict[str, str] = {}
        """Why an input of a folder could not be used."""
        self.notes: list[str] = []
        """How files were read."""
        self.flags: Mapping[str, Any] | None = None
        """As in `Case`."""
        self.sources: list[Path] = []
        self._n_cases = 0
        self._grouped: tuple[object, list[Group]] = None, []

    def run(self, cases: Sequence[Case], progress: Progress = silent) -> None:
        """A row that fails costs only itself, and an input of several only its rows."""
        self._n_cases, self.flags = len(cases), cases[0].flags
        self.sources = sources_of(self.plan, cases)
        kind, called = TableTrial if self.is_of_tables else ImageTrial, set[UserFunction]()
        cache.clear()  # What it holds may have been timed with loading.
        for index, case in enumerate(cases):

            def report(stage: str, done: int, total: int, before: int = index) -> None:
                progress(stage, before * total + done, len(cases) * total)

            report("Reading", 0, 1)
            try:
                trial = kind(case.name, case.read(), self.plan)
            except Exception as error:
                if len(cases) == 1:
                    raise
                self.skipped[case.name] = explain(error)
                continue
            self.first = self.first or trial
            self.notes += trial.subject.notes
            on_scene = self.scenes.append if trial is self.first else lambda _: None
            for run in trial.runs(report, on_scene, called):
                self.runs.append(run)
        if not self.runs:
            raise ValueError(f"No {self.unit} could be used. {' '.join(self.failures[:1])}")

    @property
    def is_of_tables(self) -> bool:
        return self.plan.task == "tables"

    @property
    def unit(self) -> str:
        """What the statistics count."""
        return "table" if self.is_of_tables else "image"

    @property
    def names(self) -> list[str]:
        """Of the inputs that have runs."""
        return list(dict.fromkeys(run.image for run in self.runs.copy()))

    @property
    def n_planned(self) -> int:
        return (self._n_cases - len(self.skipped)) * self.plan.n_runs

    @property
    def failures(self) -> list[str]:
        skipped = (f"{name}: {reason}" for name, reason in self.skipped.copy().items())
        alike: dict[str, dict[str, None]] = {}
        for run in (run for run in self.runs.copy() if run.error):
            alike.setdefault(f"{run.variant.title}: {run.error}", {})[run.image] = None
        return [*skipped, *(f"{_some_of(list(names))}, {why}" for why, names in alike.items())]

    @property
    def warnings(self) -> list[str]:
        found = (f"{run.variant.title}: {text}" for run in self.runs for text in run.warnings)
        gaps = (f"{g.variant.title}: {g.gaps}" for g in self.groups() if g.gaps)
        return list(dict.fromkeys([*found, *gaps]))

    @property
    def reading(self) -> str:
        """How the truths were read."""
        if self.first is None or not (truths := self.first.truths):
            return "No truth: methods are set against each other."
        if self._n_cases == 1:
            return describe(truths)
        return f"Every truth was read as {truths[0].reading}. {self.first.name}: {describe(truths)}"

    @property
    def spread(self) -> str:
        """What stands after a ±, and what an error bar is."""
        if (count := len(self.names)) > 1:
            return f"95% confidence interval over {count} {self.unit}s"
        return f"standard deviation over {self.plan.repeats} repeats" * (self.plan.repeats > 1)

    @property
    def measures(self) -> list[str]:
        """The names of the figures that runs have, the most telling first."""
        assert self.first is not None
        truths, has_clean = self.first.truths, self.first.subject.clean is not None
        psnr = ["psnr"] * (has_clean or any(noise.amounts for noise in self.plan.noises))
        if not truths:
            unaided = ["agreement"] + ["stability"] * (not self.is_of_tables)
            names = psnr + unaided if has_clean else unaided + psnr
        elif self.is_of_tables:
            names = list(_OF_TABLES)
        else:
            names = [] if self.first.n_classes else ["covering", "pri", "voi"]
            names += (name for name in shown_first(truths[0].reading) if name != "psnr")
            names = [n for n in names if self.plan.boundaries or not n.startswith(_OF_BOUNDARIES)]
            names[3:3] = psnr
        methods = (variant.method for variant in self.plan.variants)
        names += ["kernel_error"] * any(m and m.name == "nystrom" for m in methods)
        return list(dict.fromkeys([*names, "n_labels", "seconds"]))

    @property
    def main_measure(self) -> str:
        return self.measures[0]

    @property
    def has_confusion(self) -> bool:
        """The classes of one table mean nothing in the next."""
        names_classes = self.first is not None and self.first.n_classes is not None
        return names_classes and not (self.is_of_tables and self._n_cases > 1)

    def statistics(self, runs: Sequence[Run] | None = None) -> pd.DataFrame:
        """As `summarize` gives them."""
        runs = self.runs.copy() if runs is None else runs
        labels = {noise: noise.label for noise in self.plan.noises}
        figures = pd.DataFrame([run.measures for run in runs], columns=self.measures, dtype=float)
        figures = figures.assign(
            image=[run.image for run in runs],
            row=[run.variant.title for run in runs],
            noise=[labels[run.noise] for run in runs],
        )
        has_begun = any(run.variant.title == self.against for run in runs)
        return summarize(figures, self.against if has_begun else None)

    def groups(self) -> list[Group]:
        """Worked out again only once a run, a figure or `against` has changed."""
        runs, (known, groups) = self.runs.copy(), self._grouped
        if (state := (self.against, [run.measures for run in runs])) != known:
            self._grouped = state, (groups := self._groups_of(runs))
        return groups.copy()

    def _groups_of(self, runs: Sequence[Run]) -> list[Group]:
        grouped: dict[tuple[Variant, Noise], list[Run]] = {}
        for run in runs:
            grouped.setdefault((run.variant, run.noise), []).append(run)
        scores: dict[tuple[Any, Any], dict[Any, Any]] = {}
        for line in self.statistics(runs).itertuples():
            scores.setdefault((line.row, line.noise), {})[line.score] = line
        return [
            Group(variant, noise, some, scores[variant.title, noise.label])
            for (variant, noise), some in grouped.items()
        ]

    def overlay_of(self, group: Group) -> tuple[Showcase, ShownRun] | None:
        """The group's result on the first input, unless that failed."""
        found = ((scene, each) for scene in self.scenes for each in scene.overlays)
        return next((pair for pair in found if pair[1].run is group.runs[0]), None)

    def table(self) -> pd.DataFrame:
        """One line for each run."""
        measures = self.measures
        amounts = dict.fromkeys(name for noise in self.plan.noises for name in noise.amounts)
        lines = [
            {
                "image": run.image,
                **self._keys(run.variant, as_words(run.settings), run.noise),
                **{name: getattr(run.noise, name) for name in amounts},
                "repeat": run.repeat + 1,
                **{name: run.measures.get(name, math.nan) for name in measures},
                "steps": ", ".join(run.steps),
                "warnings": " ".join(run.warnings),
                "error": run.error,
            }
            for run in self.runs.copy()
        ]
        return pd.DataFrame(lines)

    def summary(self) -> pd.DataFrame:
        """One line for each group: means, and standard deviations where there are several runs."""
        groups, measures = self.groups(), self.measures
        has_spread = any(len(group.runs) > 1 for group in groups)
        lines = []
        for group in groups:
            line = self._keys(group.variant, group.settings, group.noise)
            for name in measures:
                line[name] = group.mean(name)
                if has_spread:
                    line[f"{name}_sd"] = group.sd(name)
            ending = {"n_runs": len(group.runs), "missing": group.gaps, "error": group.error}
            lines.append(line | ending)
        return pd.DataFrame(lines)

    def _keys(self, variant: Variant, settings: str, noise: Noise) -> dict[str, Any]:
        swept = {self.plan.swept: variant.swept and variant.swept[1]} if self.plan.swept else {}
        named = {"method": variant.name, "row": variant.title, "settings": settings}
        return {**named, **swept, "noise": noise.label}
