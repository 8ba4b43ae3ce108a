"""Run every row of a plan on one image or table, and time and score each run."""

import itertools
import logging
import sys
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core import cache, notices
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Image, as_array, is_grey
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.core.progress import Cancelled, Progress
from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.metrics import Truth, evaluate, read_truths
from napari_clusterseg.metrics.overlap import Overlap
from napari_clusterseg.metrics.psnr import channels_last
from napari_clusterseg.metrics.scores import pair_scores
from napari_clusterseg.metrics.truth import as_labels, both, whole_numbers
from napari_clusterseg.numerics.compiled import on_compiling
from napari_clusterseg.workflows.cluster import as_views, run_clustering
from napari_clusterseg.workflows.compare.cases import ComparedInput
from napari_clusterseg.workflows.compare.plan import Plan, Variant, later_seed
from napari_clusterseg.workflows.compare.rows import OutsideResult, UserFunction
from napari_clusterseg.workflows.compare.runs import (
    Matching,
    PackedLabels,
    Run,
    RunOutput,
    Showcase,
    ShownRun,
    look_up,
)
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.segment import run_recipe

_PROBE = Noise(gaussian_variance=0.01)
"""What stability is measured against when there is neither a truth nor a noise level."""
_MOST_CLASSES = 12  # More labels in an image's truth are taken to outline regions.
_WORKING_BYTES = 60  # for each pixel, to score a run
_KEPT_BYTES = 4  # for each pixel of each run that is kept to be looked at
_MEMORY_ADVICE = "Compare on a crop of the image, or with fewer methods and noise levels."


def explain(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    if isinstance(error, MemoryError):
        return f"This needs more memory than is free. {_MEMORY_ADVICE}"
    logging.getLogger(__name__).error("A run failed unexpectedly.", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"


def _timed(work: Callable[[Any], RunOutput], given: Callable[[], Any], is_cold: bool) -> RunOutput:
    """Work that had to load or compile code is done again, and only that is timed."""
    for _ in range(2):
        data = given()
        n_modules, loaded = len(sys.modules), threading.Event()
        with (
            cache.accounting() as account,
            on_compiling(loaded.set, or_loading=True),
        ):
            started = time.perf_counter()
            output = work(data)
            seconds = time.perf_counter() - started + account.seconds_saved
        if not (is_cold or loaded.is_set() or len(sys.modules) > n_modules):
            break
        is_cold = False
        cache.clear()
    return replace(output, seconds=seconds)


def _call(function: UserFunction, given: Any) -> RunOutput:
    try:
        return RunOutput(function.call(given))
    except Cancelled:
        raise
    except (Exception, SystemExit) as error:
        raise ValueError(f"It raised {type(error).__name__}: {error}") from error


def _alike(first: RunOutput, second: RunOutput) -> float:
    scored = both(first.scored, second.scored)
    return pair_scores(Overlap.count(first.labels, second.labels, scored))["ari"]


def _disagreement(overlays: Sequence[ShownRun]) -> Floats:
    matched = [look_up(each.numbers, each.output.labels).astype(np.int32) for each in overlays]
    most = np.zeros(matched[0].shape, np.uint8)
    for candidate in matched:
        votes = sum((candidate == other).view(np.uint8) for other in matched)
        np.maximum(most, votes, out=most)
    return 1 - most / np.float32(len(matched))


class Trial(ABC):
    """One input. The constructor raises if it or its truth is not usable."""

    def __init__(
        self, name: str, subject: ComparedInput, plan: Plan, shape: tuple[int, ...], axes: str
    ) -> None:
        self.name, self.subject, self._plan = name, subject, plan
        self._shape, self._axes = shape, axes
        reading = subject.reading if plan.reading == "auto" else plan.reading
        self.truths: list[Truth] = []
        if subject.truth is not None:
            self.truths = [
                replace(each, values=np.array(each.values), known=_in_memory(each.known))
                for each in read_truths(subject.truth, shape, reading, plan.ignore)
            ]
        self._palette = self.truths[0] if self.truths else None
        self._scored: Any = None
        """Where every row is scored, if that is not everywhere."""
        self._as_given: dict[Variant, RunOutput] = {}

    @property
    def n_classes(self) -> int | None:
        """Of a truth that names classes. Several people's truths outline regions."""
        return self.truths[0].n_classes if len(self.truths) == 1 else None

    @abstractmethod
    def _input(self, noise: Noise, repeat: int) -> Any:
        """What the rows get at this noise level."""

    @abstractmethod
    def _image(self, data: Any) -> Image | None:
        """The input as an image, to be shown."""

    @abstractmethod
    def _cluster(self, run: Run, method: Method, data: Any, progress: Progress) -> RunOutput:
        """The run of one of our methods or recipes."""

    @abstractmethod
    def _measures(self, run: Run, output: RunOutput, progress: Progress) -> dict[str, float]:
        """The scores that the run has by itself."""

    def runs(
        self, progress: Progress, on_scene: Callable[[Showcase], Any], called: set[UserFunction]
    ) -> Iterator[Run]:
        """Yield each run as it ends. Scenes are those of the first repeat, and fill as runs end.

        `called` holds the functions that have had the chance to load what they need.
        """
        plan, steps, self._called = self._plan, itertools.count(), called
        for repeat in range(plan.repeats):
            self._as_given.clear()
            for noise in plan.noises:
                data = self._input(noise, repeat)
                scene = Showcase(self.name, noise, self._image(data), self.truths)
                if repeat == 0:
                    on_scene(scene)
                for variant in (each for each in plan.variants if each.runs_under(noise)):
                    step = variant.title, next(steps), plan.n_runs
                    progress(*step)
                    yield self._run(scene, data, variant, repeat, lambda *_, at=step: progress(*at))
                if not self.truths and len(scene.overlays) > 1:
                    self._set_side_by_side(scene, progress)

    def _run(
        self, scene: Showcase, data: Any, variant: Variant, repeat: int, progress: Progress
    ) -> Run:
        run = Run(self.name, variant, variant.as_run(self.n_classes, repeat), scene.noise, repeat)
        try:
            with notices.collecting() as messages:
                output = self._output(run, data, progress)
                measures = self._measures(run, output, progress)
                if self._palette is None:
                    self._palette = Truth.read(output.labels, self._shape, "classes")
                matching = Matching.of(output, self._palette)
        except Cancelled:
            raise
        except Exception as error:
            run.error = explain(error)
            return run
        report = output.report
        measures |= {"n_labels": len(matching.numbers), "seconds": output.seconds}
        if report.kernel_error is not None:
            measures["kernel_error"] = report.kernel_error
        if self.n_classes:
            run.confusion = matching.confusion
        if not isinstance(variant.row.source, OutsideResult):
            run.labels = PackedLabels.of(output, self._axes, self.subject.calibration)
        run.measures, run.steps = measures, report.steps
        run.warnings = (*output.warnings, *report.unused_in_words, *messages)
        scene.overlays.append(
            ShownRun(run, output, matching.numbers, matching if self.truths else None)
        )
        return run

    def _output(self, run: Run, data: Any, progress: Progress) -> RunOutput:
        is_as_given = data is self.subject.arguments["data"]
        if is_as_given and run.variant in self._as_given:
            return self._as_given[run.variant]
        source, method = run.variant.row.source, run.method
        if method is not None:
            cluster = partial(self._cluster, run, method, progress=progress)
            output = _timed(cluster, lambda: data, is_cold=False)
        elif isinstance(source, UserFunction):
            is_cold = source not in self._called
            self._called.add(source)
            # Each call gets a copy, which it may change.
            output = self._checked(_timed(partial(_call, source), lambda: deepcopy(data), is_cold))
        else:
            assert isinstance(source, OutsideResult)
            is_file = isinstance(source.labels, Path)
            labels = self.subject.read_result(source.labels) if is_file else source.labels
            output = self._checked(RunOutput(labels))
        if is_as_given:
            self._as_given[run.variant] = output
        return output

    def _checked(self, output: RunOutput) -> RunOutput:
        """Labels that are not ours, as small whole numbers. 0 stays 0."""
        if isinstance(output.labels, tuple) and not all(map(np.isscalar, output.labels)):
            raise ValueError(f"It gave {len(output.labels)} things. Return only the labels.")
        labels, finite = whole_numbers(np.array(as_labels(output.labels, "labels")), "labels")
        if labels.shape != self._shape:
            raise ValueError(f"Its labels have shape {labels.shape}, and need {self._shape}.")
        if finite is not None:
            raise ValueError("Its labels hold NaN or infinity. Make those 0.")
        if labels.min() < 0 or labels.max() > max(labels.size, 255):
            labels = (np.unique(labels, return_inverse=True)[1] + 1) * (labels != 0)
        small: Integers = labels.astype(np.min_scalar_type(labels.max()))
        return replace(output, labels=small, scored=self._scored)

    @staticmethod
    def _set_side_by_side(scene: Showcase, progress: Progress) -> None:
        overlays = scene.overlays
        alike = np.zeros((len(overlays), len(overlays)))
        for first, second in itertools.combinations(range(len(overlays)), 2):
            progress("Agreement", first, len(overlays))
            alike[first, second] = _alike(overlays[first].output, overlays[second].output)
        for overlay, total in zip(overlays, (alike + alike.T).sum(axis=1).tolist(), strict=True):
            overlay.run.measures = {"agreement": total / (len(overlays) - 1)} | overlay.run.measures
        scene.disagreement = _disagreement(overlays)


def _in_memory(array: Any) -> Any:
    return None if array is None else np.asarray(array)


class TableTrial(Trial):
    def __init__(self, name: str, subject: ComparedInput, plan: Plan) -> None:
        n_samples = as_views(subject.arguments["data"])[0].n_samples
        super().__init__(name, replace(subject, reading="classes"), plan, (n_samples,), "")

    def _input(self, noise: Noise, repeat: int) -> Any:
        return self.subject.arguments["data"]

    def _image(self, data: Any) -> None:
        return None

    def _cluster(self, run: Run, method: Method, data: Any, progress: Progress) -> RunOutput:
        assert isinstance(method, MultiViewMethod)
        found = run_clustering(method, data, progress)
        return RunOutput(found.labels, report=found.report)

    def _measures(self, run: Run, output: RunOutput, progress: Progress) -> dict[str, float]:
        return evaluate(output.labels, self.truths) if self.truths else {}


class ImageTrial(Trial):
    def __init__(self, name: str, subject: ComparedInput, plan: Plan) -> None:
        array = as_array(subject.arguments["data"], "image")
        require_memory(
            array.nbytes * (1 + len(plan.noises))
            + Image.from_array(**subject.arguments).n_pixels
            * (_WORKING_BYTES + _KEPT_BYTES * plan.n_runs / plan.repeats),
            "This comparison",
            _MEMORY_ADVICE,
        )
        loaded = {"data": np.asarray(array), "mask": _in_memory(subject.arguments.get("mask"))}
        subject = replace(subject, arguments=subject.arguments | loaded)
        image = Image.from_array(**subject.arguments)
        super().__init__(name, subject, plan, image.label_shape, image.label_axes)
        self._colour_axis = _colour_axis(array, image)
        self._steps = [image.spacing["ZYX".index(axis)] for axis in self._axes if axis != "T"]
        channels = np.moveaxis(image.to_user_axes(np.moveaxis(image.data, 1, 0)), 0, -1)
        self._scored = np.isfinite(channels).all(axis=-1)
        if "mask" in image.guides:
            self._scored &= image.to_user_axes(image.guides["mask"][:, 0]) != 0
        self._reference = channels if any(noise.amounts for noise in plan.noises) else None
        """What the PSNR is measured against, with its channels last."""
        if subject.clean is not None:
            self._reference = np.asarray(channels_last(subject.clean, self._shape, image.axes))

    @property
    def n_classes(self) -> int | None:
        count = super().n_classes
        return count if count and count <= _MOST_CLASSES else None

    def _input(self, noise: Noise, repeat: int) -> Any:
        data, axis = self.subject.arguments["data"], self._colour_axis
        if not noise.amounts:
            return data
        drawn = noise.model_copy(update={"seed": later_seed(noise.seed, repeat)})
        noisy = drawn.apply(np.moveaxis(data, axis, -1), rgb=self.subject.arguments.get("rgb"))
        return np.moveaxis(noisy, -1, axis)

    def _image(self, data: Any, *, per_slice: bool = False) -> Image:
        return Image.from_array(**self.subject.arguments | {"data": data}, per_slice=per_slice)

    def _cluster(self, run: Run, method: Method, data: Any, progress: Progress) -> RunOutput:
        source = run.variant.row.source
        recipe = replace(source, method=method) if isinstance(source, Recipe) else Recipe(method)
        result = run_recipe(recipe, self._image(data, per_slice=method.per_slice), progress)
        told = result.report, result.warnings, result.scored
        return RunOutput(result.labels, result.seconds, *told, result)

    def _measures(self, run: Run, output: RunOutput, progress: Progress) -> dict[str, float]:
        scores: dict[str, float] = {}
        if self.truths or self._reference is not None:
            scores = evaluate(
                output.labels,
                self.truths or None,
                boundaries=self._plan.boundaries,
                axes=self._axes + "C",
                spacing=self._steps,
                scored=output.scored,
                clean=self._reference,
            )
        if self.truths or not run.variant.runs_under(_PROBE):
            return scores
        if run.noise.amounts:
            other = self.subject.arguments["data"]
        elif len(self._plan.noises) == 1:
            other = self._input(_PROBE, run.repeat)
        else:
            return scores
        return scores | {"stability": _alike(output, self._output(run, other, progress))}


def _colour_axis(array: np.ndarray, image: Image) -> int:
    """The axis that `Noise` must see last, if it holds copies of grey or an alpha."""
    if "C" not in image.axes:
        return -1
    axis = image.axes.index("C")
    has_alpha = array.shape[axis] > image.n_channels
    has_copies = image.n_channels == 3 and is_grey(np.moveaxis(image.data, 1, 0))
    return axis if has_alpha or has_copies else -1
