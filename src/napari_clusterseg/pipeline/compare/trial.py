"""Carry out a plan on one image."""

import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from napari_clusterseg import notices
from napari_clusterseg.arrays import Floats
from napari_clusterseg.image import Image, as_array
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import Method
from napari_clusterseg.metrics import Truth, evaluate, read_truths
from napari_clusterseg.metrics.matching import Matching, look_up
from napari_clusterseg.metrics.overlap import Overlap
from napari_clusterseg.metrics.regions import pair_scores
from napari_clusterseg.noise import Noise
from napari_clusterseg.pipeline.compare.cases import Case
from napari_clusterseg.pipeline.compare.plan import Plan, Variant
from napari_clusterseg.pipeline.compare.runs import Overlay, PackedLabels, Run, Scene
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.pipeline.result import Result
from napari_clusterseg.pipeline.segment import run_recipe
from napari_clusterseg.progress import Cancelled, Progress

PROBE = Noise(gaussian_variance=0.01)
"""What stability is measured against when there is neither a truth nor a noise level."""
_WORKING_BYTES = 60  # for each pixel, to score a run
_KEPT_BYTES = 4  # for each pixel of each run that is kept to be looked at
_SEEDS = 2**31


def explain(error: Exception) -> str:
    if isinstance(error, ValueError | TypeError | OSError | ImportError):
        return str(error)
    logging.getLogger(__name__).error("A run failed unexpectedly.", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"


def _in_memory(array: Any) -> Any:
    return None if array is None else np.asarray(array)


def _alike(first: Result, second: Result) -> float:
    return pair_scores(Overlap.count(first.labels, second.labels, first.scored))["ari"]


def _disagreement(overlays: Sequence[Overlay]) -> Floats:
    matched = [look_up(each.numbers, each.result.labels).astype(np.int32) for each in overlays]
    most = np.zeros(matched[0].shape, np.uint8)
    for candidate in matched:
        votes = sum((candidate == other).view(np.uint8) for other in matched)
        np.maximum(most, votes, out=most)
    return 1 - most / np.float32(len(matched))


class Trial:
    """Reading the image and its truth, in the constructor, raises if they are not usable."""

    def __init__(self, case: Case, plan: Plan) -> None:
        subject = case.read()
        self._name, self._plan, self._calibration = case.name, plan, subject.calibration
        array = as_array(subject.arguments["image"], "image")
        image = self._image(subject.arguments, per_slice=False)
        require_memory(
            array.nbytes * (1 + len(plan.noises))
            + image.n_pixels * (_WORKING_BYTES + _KEPT_BYTES * plan.n_runs / plan.repeats),
            "This comparison",
            "Compare on a crop of the image, or with fewer methods and noise levels.",
        )
        self._arguments: dict[str, Any] = subject.arguments | {"image": np.asarray(array)}
        self._rgb = image.rgb
        self.truths: list[Truth] = []
        if subject.truth is not None:
            read = read_truths(subject.truth, image.label_shape, plan.reading, plan.ignore)
            self.truths = [
                replace(each, values=np.array(each.values), known=_in_memory(each.known))
                for each in read
            ]
        self._clean: dict[Method, Result] = {}
        self._palette = self.truths[0] if self.truths else None

    def runs(self, progress: Progress, on_scene: Callable[[Scene], Any]) -> Iterator[Run]:
        """Yield each run as it ends. Scenes are those of the first repeat, and fill as runs end."""
        plan, steps = self._plan, itertools.count()
        for repeat in range(plan.repeats):
            self._clean.clear()
            for noise in plan.noises:
                scene = Scene(self._name, noise, self._noisy(noise, repeat), self._rgb, self.truths)
                if repeat == 0:
                    on_scene(scene)
                for variant in plan.variants:
                    step = variant.title, next(steps), plan.n_runs
                    progress(*step)
                    yield self._run(scene, variant, repeat, lambda *_, at=step: progress(*at))
                if not self.truths and len(scene.overlays) > 1:
                    self._set_side_by_side(scene, progress)

    def _noisy(self, noise: Noise, repeat: int) -> dict[str, Any]:
        arguments = self._arguments
        if not noise.amounts:
            return arguments
        drawn = noise.model_copy(update={"seed": (noise.seed + repeat) % _SEEDS})
        return arguments | {"image": drawn.apply(arguments["image"], rgb=arguments.get("rgb"))}

    @staticmethod
    def _image(arguments: dict[str, Any], *, per_slice: bool) -> Image:
        options = dict(arguments)
        return Image.from_array(options.pop("image"), per_slice=per_slice, **options)

    def _segment(self, method: Method, arguments: dict[str, Any], progress: Progress) -> Result:
        is_clean = arguments is self._arguments
        if is_clean and method in self._clean:
            return self._clean[method]
        image = self._image(arguments, per_slice=method.per_slice)
        result = run_recipe(Recipe(method), image, progress)
        if is_clean:
            self._clean[method] = result
        return result

    def _run(self, scene: Scene, variant: Variant, repeat: int, progress: Progress) -> Run:
        run = Run(self._name, variant, variant.method, scene.noise, repeat)
        try:
            method = variant.for_truths(self.truths)
            run.method = method.changed(seed=(method.seed + repeat) % _SEEDS)
            result = self._segment(run.method, scene.arguments, progress)
            with notices.collecting() as messages:
                measures = self._measures(run, result, progress)
                overlay = self._overlay(run, result)
        except Cancelled:
            raise
        except Exception as error:
            run.error = explain(error)
            return run
        n_labels = len(overlay.numbers)
        run.measures = measures | {"n_labels": n_labels, "seconds": result.seconds}
        run.labels = PackedLabels.of(result, self._calibration)
        run.warnings = (*result.warnings, *messages)
        scene.overlays.append(overlay)
        return run

    def _measures(self, run: Run, result: Result, progress: Progress) -> dict[str, float]:
        if self.truths:
            return evaluate(result, self.truths)
        if run.noise.amounts:
            other = self._arguments
        elif len(self._plan.noises) == 1:
            other = self._noisy(PROBE, run.repeat)
        else:
            return {}
        return {"stability": _alike(result, self._segment(run.method, other, progress))}

    def _overlay(self, run: Run, result: Result) -> Overlay:
        if self._palette is None:
            self._palette = Truth.read(result.labels, result.labels.shape, "classes")
        matching = Matching.of(result, self._palette)
        return Overlay(run, result, matching.numbers, matching if self.truths else None)

    @staticmethod
    def _set_side_by_side(scene: Scene, progress: Progress) -> None:
        overlays = scene.overlays
        alike = np.zeros((len(overlays), len(overlays)))
        for first, second in itertools.combinations(range(len(overlays)), 2):
            progress("Agreement", first, len(overlays))
            alike[first, second] = _alike(overlays[first].result, overlays[second].result)
        for overlay, total in zip(overlays, (alike + alike.T).sum(axis=1).tolist(), strict=True):
            overlay.run.measures = {"agreement": total / (len(overlays) - 1)} | overlay.run.measures
        scene.disagreement = _disagreement(overlays)
