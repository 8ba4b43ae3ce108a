"""A plan's runs over one image or many, and their tables."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from napari_clusterseg.metrics import shown_first
from napari_clusterseg.metrics.truth import describe
from napari_clusterseg.noise import Noise
from napari_clusterseg.pipeline.compare.cases import Case
from napari_clusterseg.pipeline.compare.plan import (
    Plan,
    Variant,
    as_words,
    names_classes,
    settings_of,
)
from napari_clusterseg.pipeline.compare.runs import Group, Overlay, Run, Scene
from napari_clusterseg.pipeline.compare.trial import Trial, explain
from napari_clusterseg.progress import Progress, silent

if TYPE_CHECKING:
    import pandas as pd


class Comparison:
    """It grows while `run` works, may be read meanwhile, and keeps what a cancelled run did."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.runs: list[Run] = []
        self.scenes: list[Scene] = []
        """The first image at each noise level."""
        self.skipped: dict[str, str] = {}
        """Why an image of a folder could not be used."""
        self._n_cases = 0

    def run(self, cases: Sequence[Case], progress: Progress = silent) -> None:
        """A method that fails costs only its row, and an image of several only its rows."""
        self._n_cases = len(cases)
        for index, case in enumerate(cases):

            def report(stage: str, done: int, total: int, before: int = index) -> None:
                progress(stage, before * total + done, len(cases) * total)

            report("Reading", 0, 1)
            try:
                trial = Trial(case, self.plan)
            except Exception as error:
                if len(cases) == 1:
                    raise
                self.skipped[case.name] = explain(error)
                continue
            on_scene = (lambda _: None) if self.scenes else self.scenes.append
            for run in trial.runs(report, on_scene):
                self.runs.append(run)
        if not self.runs:
            raise ValueError(f"No image could be used. {' '.join(self.failures[:1])}")

    @property
    def n_planned(self) -> int:
        return (self._n_cases - len(self.skipped)) * self.plan.n_runs

    @property
    def failures(self) -> list[str]:
        skipped = (f"{name}: {reason}" for name, reason in self.skipped.copy().items())
        failed = (f"{r.image}, {r.variant.title}: {r.error}" for r in self.runs if r.error)
        return list(dict.fromkeys([*skipped, *failed]))

    @property
    def reading(self) -> str:
        """How the first image's truth was read."""
        truths = self.scenes[0].truths if self.scenes else ()
        return describe(truths) if truths else "No truth: methods are set against each other."

    @property
    def warnings(self) -> list[str]:
        found = (f"{run.variant.title}: {text}" for run in self.runs for text in run.warnings)
        return list(dict.fromkeys(found))

    @property
    def notes(self) -> list[str]:
        return [self.reading, *self.warnings]

    @property
    def measures(self) -> list[str]:
        """The names of the figures that runs have, the most telling first."""
        truths = self.scenes[0].truths if self.scenes else ()
        if not truths:
            return ["agreement", "stability", "n_labels", "seconds"]
        names = [] if names_classes(truths) else ["covering", "pri", "voi"]
        names += shown_first(truths[0].reading)
        # Other images' truths may be of another kind.
        names += (name for run in self.runs for name in run.measures)
        return list(dict.fromkeys([*names, "n_labels", "seconds"]))

    @property
    def main_measure(self) -> str:
        return self.measures[0]

    def groups(self) -> list[Group]:
        grouped: dict[tuple[Variant, Noise], list[Run]] = {}
        for run in self.runs.copy():
            grouped.setdefault((run.variant, run.noise), []).append(run)
        return [Group(*key, runs) for key, runs in grouped.items()]

    def overlay_of(self, group: Group) -> tuple[Scene, Overlay] | None:
        """The group's result on the first image, unless that failed."""
        found = ((scene, each) for scene in self.scenes for each in scene.overlays)
        return next((pair for pair in found if pair[1].run is group.runs[0]), None)

    def table(self) -> "pd.DataFrame":
        """One row for each run."""
        import pandas as pd

        measures = self.measures
        amounts = dict.fromkeys(name for noise in self.plan.noises for name in noise.amounts)
        rows = [
            {
                "image": run.image,
                "method": run.method.name,
                "settings": as_words(settings_of(run.method)),
                **self._conditions(run.variant, run.noise),
                **{name: getattr(run.noise, name) for name in amounts},
                "repeat": run.repeat + 1,
                **{name: run.measures.get(name, math.nan) for name in measures},
                "warnings": " ".join(run.warnings),
                "error": run.error,
            }
            for run in self.runs.copy()
        ]
        return pd.DataFrame(rows)

    def summary(self, groups: Sequence[Group] | None = None) -> "pd.DataFrame":
        """One row for each of `groups`: means, and standard deviations where there are several."""
        import pandas as pd

        groups, measures = self.groups() if groups is None else groups, self.measures
        has_spread = any(len(group.runs) > 1 for group in groups)
        rows = []
        for group in groups:
            row: dict[str, Any] = {"method": group.variant.method.name, "settings": group.settings}
            row |= self._conditions(group.variant, group.noise)
            for name in measures:
                row[name] = group.mean(name)
                if has_spread:
                    row[f"{name}_sd"] = group.spread(name)
            rows.append(row | {"n_runs": len(group.runs), "error": group.error})
        return pd.DataFrame(rows)

    def _conditions(self, variant: Variant, noise: Noise) -> dict[str, Any]:
        swept = {self.plan.swept: variant.swept_value} if self.plan.swept else {}
        return {**swept, "noise": noise.label}
