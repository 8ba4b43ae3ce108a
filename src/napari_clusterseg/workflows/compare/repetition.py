"""All that it takes to repeat a comparison: every setting, the versions and the command."""

import os
import platform
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import scipy

from napari_clusterseg.core import version
from napari_clusterseg.core.channels import channel_indices
from napari_clusterseg.core.noise import Noise
from napari_clusterseg.io.writing import csv_text
from napari_clusterseg.methods.base import Method
from napari_clusterseg.metrics import Truth
from napari_clusterseg.workflows.cluster import as_views
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.plan import Variant
from napari_clusterseg.workflows.compare.rows import OutsideResult, UserFunction, setting_text
from napari_clusterseg.workflows.compare.runs import Run
from napari_clusterseg.workflows.recipe import Recipe, command_line

_LIBRARIES = ("numpy", "scipy", "numba", "scikit-image", "scikit-learn", "pandas", "onnxruntime")


def versions() -> str:
    libraries = (f"{name} {metadata.version(name)}" for name in _LIBRARIES)
    python = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    return ", ".join([f"napari-clusterseg {version()}", *libraries, python])


def every_setting(runs: list[Run], task: Any) -> str:
    """Of one variant's runs, with each value that a setting took."""
    source = runs[0].variant.row.source
    if isinstance(source, UserFunction):
        return f"The function {source.address}."
    if isinstance(source, OutsideResult):
        where = f", in {source.labels}" if isinstance(source.labels, Path) else ""
        return f"Labels that were made elsewhere{where}."
    values: dict[str, dict[str, None]] = {}
    for method in dict.fromkeys(run.method.as_run() for run in runs if run.method):
        for name, value in method:
            if name not in method.idle_settings(task):
                values.setdefault(name, {})[setting_text(value)] = None
    settings = ", ".join(f"{name}={' or '.join(taken)}" for name, taken in values.items())
    if isinstance(source, Recipe):
        parts = ["its fitted model"] * (source.model is not None) + list(map(str, source.edits))
        return f"A recipe: {'; '.join([settings, *parts])}."
    return f"{settings}."


class Repetition:
    """The command, and the `files` that it needs for whatever was only in memory."""

    def __init__(self, comparison: Comparison, folder: Path, columns: list[str]) -> None:
        self._comparison, self._folder = comparison, folder
        self.files: dict[str, Callable[[Path], object]] = {}
        """How to write each, by its path within the folder."""
        plan = comparison.plan
        flags = dict(comparison.flags or self._saved_subject())
        if isinstance(flags.get("mask"), np.ndarray):
            flags["mask"] = self._saved_array("mask", flags["mask"])
        # A row of a sweep stands for all its values.
        rows = {variant.row: variant for variant in plan.variants}.values()
        swept = dict.fromkeys(setting_text(v.swept[1]) for v in plan.variants if v.swept)
        ignored = plan.ignore if comparison.flags else None  # A saved truth has gaps instead.
        flags |= {
            "methods": tuple(self._typed(place, row) for place, row in enumerate(rows, 1)),
            "noise": tuple(map(_typed_noise, plan.noises)) if plan.noises != (Noise(),) else None,
            "repeats": plan.repeats if plan.repeats > 1 else None,
            "sweep": f"{plan.swept}={','.join(swept)}" if swept else None,
            "ignore": None if ignored is None else ",".join(map(str, np.ravel(ignored))),
            "boundaries": None if plan.boundaries else False,
            "against": comparison.against if plan.variants[1:] else None,
            "columns": tuple(columns) or None,
        }
        if plan.reading != "auto":
            flags["truth_as"] = plan.reading
        self._words = ["compare", *flags.pop("inputs"), "-o", Path(f"{folder.resolve()}-again")]
        self._flags = {name: value for name, value in flags.items() if value is not None}

    @property
    def command(self) -> str:
        try:
            return command_line(self._words, self._flags)
        except ValueError as error:
            return f"The command cannot be written. {error}"

    def _saved(self, name: str, write: Callable[[Path], object]) -> Path:
        self.files[f"inputs/{name}"] = write
        return self._folder / "inputs" / name

    def _saved_array(self, name: str, array: Any) -> Path:
        import tifffile

        array = np.asarray(array)
        if array.ndim == 1:
            text = csv_text({"class": array.tolist()})
            return self._saved(f"{name}.csv", lambda to: to.write_text(text, "utf-8", newline=""))
        array = array.astype(np.uint8) if array.dtype.kind == "b" else array
        return self._saved(
            f"{name}.tif", lambda to: tifffile.imwrite(to, array, photometric="minisblack")
        )

    def _saved_matlab(self, name: str, variables: dict[str, Any]) -> Path:
        return self._saved(f"{name}.mat", lambda to: scipy.io.savemat(to, variables))

    def _saved_subject(self) -> dict[str, Any]:
        trial = self._comparison.first
        assert trial is not None
        arguments, truths = trial.subject.arguments, list(map(_with_gaps, trial.truths))
        if (image := self._comparison.scenes[0].image) is None:
            views = [view.features for view in as_views(arguments["data"])]
            variables = {f"view{number}": view for number, view in enumerate(views, 1)}
            variables |= {"truth": truths[0][:, None]} if truths else {}
            return {"inputs": [self._saved_matlab("table", variables)]}
        flags = {
            "inputs": [self._saved_array("image", arguments["data"])],
            "axes": image.axes,
            "spacing": tuple(image.spacing["ZYX".index(a)] for a in image.axes if a in "ZYX"),
            "rgb": image.rgb if "C" in image.axes else None,
            "mask": arguments.get("mask"),
        }
        if truths[1:]:
            people = np.array([[{"Segmentation": truth} for truth in truths]], object)
            flags["truth"] = self._saved_matlab("truth", {"groundTruth": people})
        elif truths:
            flags["truth"] = self._saved_array("truth", truths[0])
        if trial.subject.clean is not None:
            flags["clean"] = self._saved_array("clean", trial.subject.clean)
        return flags | ({"truth_as": trial.truths[0].reading} if truths else {})

    def _typed(self, place: int, variant: Variant) -> str:
        source = variant.row.source
        if isinstance(source, Method):
            text = self._typed_method(variant)
        elif isinstance(source, Recipe):
            text = str(self._saved(f"recipe-{place}.json", source.save))
        elif isinstance(source, UserFunction):
            text = source.address
        elif isinstance(source.labels, Path):
            # A folder may be named like the method that filled it.
            text = os.path.join(os.curdir, source.labels)  # noqa: PTH118 (Path drops the dot)
        else:
            text = str(self._saved_array(f"result-{place}", source.labels))
        sign = "==" if {":", "="} & set(variant.family) else "="
        return text if text == variant.family else variant.family + sign + text

    def _typed_method(self, variant: Variant) -> str:
        """With the settings that differ from its preset's, or that the truth must not fill in."""
        method, plan, image = (
            variant.method,
            self._comparison.plan,
            self._comparison.scenes[0].image,
        )
        assert method is not None
        settable = set(type(method).model_fields) - method.idle_settings(plan.task)
        names = {*method.changed_settings, *({"n_clusters", "aim"} & settable)}
        names |= {plan.swept or ""} & settable
        names -= {*variant.open_settings, "preset", variant.swept and variant.swept[0]}
        settings = {name: value for name, value in method if name in names}
        if image and "channel" in settings and not self._comparison.flags:
            settings["channel"] = channel_indices(method.channel, image.channel_names)
        has_preset = method.preset != "default" or plan.swept == "preset"
        preset = [method.preset] * (has_preset and not (variant.swept and plan.swept == "preset"))
        typed = (f"{name}={setting_text(value)}" for name, value in settings.items())
        return ":".join([method.name, *preset, *typed])


def _with_gaps(truth: Truth) -> np.ndarray:
    return truth.values if truth.known is None else np.where(truth.known, truth.values, np.nan)


def _typed_noise(noise: Noise) -> str:
    amounts = noise.amounts | ({"seed": noise.seed} if noise.seed else {})
    return ",".join(f"{name}={amount}" for name, amount in amounts.items()) or "0"
