"""What a comparison keeps of its runs: figures, labels, and their pairing with the truth."""

import math
import statistics
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.methods.base import Method, Report
from napari_clusterseg.metrics import Truth
from napari_clusterseg.metrics.overlap import Overlap
from napari_clusterseg.metrics.truth import both
from napari_clusterseg.workflows.compare.plan import Variant
from napari_clusterseg.workflows.compare.rows import as_words, settings_of
from napari_clusterseg.workflows.result import Result

Confusion: TypeAlias = Counter[tuple[int, int | None]]
"""Pixels by their true class, and by the class that their label was paired with, if any."""


@dataclass(frozen=True, eq=False)
class RunOutput:
    """What a row gave on one input."""

    labels: Integers
    seconds: float = math.nan
    report: Report = field(default_factory=Report)
    warnings: tuple[str, ...] = ()
    scored: Booleans | None = None
    result: Result | None = None
    """Where one of our methods segmented an image."""


@dataclass(frozen=True, eq=False)
class PackedLabels:
    """Labels that wait for export, compressed, because a folder may give thousands."""

    content: bytes
    shape: tuple[int, ...]
    dtype: np.dtype
    axes: str
    calibration: Calibration
    recipe_json: str | None
    background: tuple[int, ...]

    @classmethod
    def of(cls, output: RunOutput, axes: str, calibration: Calibration) -> Self:
        labels, result = output.labels, output.result
        recipe = result.recipe.to_json() if result else None
        content = zlib.compress(labels.tobytes(), 1)
        background = result.background_labels if result else ()
        return cls(content, labels.shape, labels.dtype, axes, calibration, recipe, background)

    def unpacked(self) -> Integers:
        return np.frombuffer(zlib.decompress(self.content), self.dtype).reshape(self.shape)


@dataclass(eq=False)
class Run:
    """One variant on one image with one draw of noise."""

    image: str
    variant: Variant
    method: Method | None
    """As it ran."""
    noise: Noise
    repeat: int
    measures: dict[str, float] = field(default_factory=dict)
    """Replaced and never changed in place, since another thread may be reading it."""
    labels: PackedLabels | None = None
    confusion: Confusion = field(default_factory=Counter)
    steps: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    error: str = ""

    @cached_property
    def settings(self) -> dict[str, str]:
        return settings_of(self.method)


def look_up(table: Mapping[int, int], labels: Integers) -> Integers:
    """Renumber a run's labels. Those that the table lacks become 0."""
    numbers = np.zeros(max(int(labels.max()), *table, 0) + 1, np.int64)
    numbers[list(table)] = list(table.values())
    return numbers[labels]


@dataclass(frozen=True, eq=False)
class Matching:
    """Which label stands for which part of the truth: for colours, error maps and confusion."""

    labels: Integers
    truth: Truth
    scored: Booleans | None
    overlap: Overlap

    @classmethod
    def of(cls, output: RunOutput, truth: Truth) -> Self:
        """Pair labels with the truth's classes, as the scores do."""
        scored = both(output.scored, truth.known)
        overlap = Overlap.count(output.labels, truth.classes, scored)
        return cls(output.labels, truth, scored, overlap)

    @cached_property
    def _partners(self) -> dict[int, int]:
        overlap = self.overlap
        if self.truth.reading == "objects":
            return {int(own): int(own != overlap.background) for own in overlap.label_values}
        own = overlap.label_values[overlap.rows[overlap.matched]].tolist()
        true = overlap.truth_values[overlap.columns[overlap.matched]].tolist()
        return dict(zip(own, true, strict=True))

    @property
    def numbers(self) -> dict[int, int]:
        """Each label's true value. One with no partner gets a value that the truth lacks."""
        spare = [own for own in self.overlap.label_values.tolist() if own not in self._partners]
        fresh = range(max(0, int(self.overlap.truth_values[-1])) + 1, 2**63)
        return self._partners | dict(zip(spare, fresh, strict=False))

    @property
    def wrong(self) -> Booleans:
        """The pixels that count against accuracy."""
        wrong = look_up(self.numbers, self.labels) != self.truth.classes
        return wrong if self.scored is None else wrong & self.scored

    @property
    def confusion(self) -> Confusion:
        overlap, counted = self.overlap, Confusion()
        # The foreground of one mask may be 1, and that of the next 255.
        named = int if self.truth.reading == "classes" else lambda value: int(value != 0)
        pairs = overlap.truth_values[overlap.columns], overlap.label_values[overlap.rows]
        for true, own, count in zip(*pairs, overlap.counts, strict=True):
            partner = self._partners.get(own)
            counted[named(true), None if partner is None else named(partner)] += int(count)
        return counted


@dataclass(frozen=True, eq=False)
class ShownRun:
    """A run that is kept whole, to be looked at."""

    run: Run
    output: RunOutput
    numbers: dict[int, int]
    """For each label, the number whose colour it takes: the truth's, or the first run's."""
    matching: Matching | None
    """With the first truth."""


@dataclass(eq=False)
class Showcase:
    """The first input at one noise level, and the results on it."""

    name: str
    noise: Noise
    image: Image | None
    """None for a table."""
    truths: Sequence[Truth]
    overlays: list[ShownRun] = field(default_factory=list)
    disagreement: Floats | None = None
    """With no truth: the share of results that differ from the commonest answer at each pixel."""

    @property
    def reports(self) -> dict[str, Report]:
        return {each.run.variant.title: each.output.report for each in self.overlays.copy()}


@dataclass(frozen=True, eq=False)
class Group:
    """The runs of one variant at one noise level, over all images and repeats."""

    variant: Variant
    noise: Noise
    runs: list[Run]
    scores: Mapping[str, Any]
    """By name, the lines of `summarize`."""

    @property
    def settings(self) -> str:
        """Those that all its runs share."""
        first, *others = (run.settings for run in self.runs)
        return as_words({k: v for k, v in first.items() if all(o.get(k) == v for o in others)})

    @property
    def steps(self) -> str:
        """Those of most of its runs."""
        return ", ".join(statistics.mode([run.steps for run in self.runs if run.steps] or [()]))

    @property
    def error(self) -> str:
        errors = [run.error for run in self.runs if run.error]
        if len(errors) in (0, len(self.runs)):
            return "".join(errors[:1])
        return f"{len(errors)} of {len(self.runs)} runs failed: {errors[0]}"

    @property
    def gaps(self) -> str:
        """Says which means cover only some of the images."""
        names: dict[str, list[str]] = {}
        for name, score in self.scores.items():
            if score.n_images and score.n_missing:
                share = f"{score.n_images} of the {score.n_images + score.n_missing} inputs"
                names.setdefault(share, []).append(name)
        return " ".join(
            f"Only {share} have {', '.join(some) if len(some) < 4 else 'its scores'}."
            for share, some in names.items()
        )

    @property
    def confusion(self) -> Confusion:
        return sum((run.confusion for run in self.runs), Confusion())

    def mean(self, name: str) -> float:
        return self.scores[name].mean

    def sd(self, name: str) -> float:
        """Over the images. Where there is only one, over its repeats."""
        if not self._has_one_image(name):
            return self.scores[name].sd
        values = [run.measures.get(name, math.nan) for run in self.runs]
        return statistics.stdev(values) if values[1:] and np.isfinite(values).all() else math.nan

    def margin(self, name: str) -> float:
        """Half the confidence interval. One image has none, and gives its `sd`."""
        score = self.scores[name]
        return self.sd(name) if self._has_one_image(name) else score.high - score.mean

    def _has_one_image(self, name: str) -> bool:
        return self.scores[name].n_images + self.scores[name].n_missing == 1
