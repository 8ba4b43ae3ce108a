"""`clusterseg evaluate` and `compare`."""

import json
import math
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import Parameter

import napari_clusterseg as cs
from napari_clusterseg.cli import terminal
from napari_clusterseg.cli.terminal import Flags, Several, Switch
from napari_clusterseg.core import notices
from napari_clusterseg.core.progress import silent
from napari_clusterseg.workflows.folders.options import ImageOptions, TruthOptions

if TYPE_CHECKING:
    from napari_clusterseg.core.arrays import AnyArray
    from napari_clusterseg.io.stored import StoredImage
    from napari_clusterseg.metrics import Scores


def evaluate(
    labels: Path,
    truth: Path | None = None,
    /,
    *,
    as_json: Annotated[bool, Parameter(name="--json", negative=())] = False,
    series: str | None = None,
    tolerance: float = 2.0,
    mask: Path | None = None,
    scoring: Flags[TruthOptions] | None = None,
) -> int:
    """Score labels against a truth or a clean image, whatever their numbering.

    Parameters
    ----------
    labels
        A labels file, or a folder of them.
    truth
        Classes, a mask, object ids or a BSDS .mat file; or a folder of files named like the labels.
    as_json
        Print JSON: the scores by name, or for a folder, those of each file.
    series
        Of a truth that holds several images: the number from 1, or the name. Left out, the number
        in a name like a.series-2.labels.tif.
    tolerance
        How many pixels apart two boundaries may lie and still match.
    mask
        Score only where this is not 0: a file, or a folder of files named alike.
    """
    from napari_clusterseg.io.folders import is_folder
    from napari_clusterseg.workflows.folders.inputs import judge_reading

    options = scoring or TruthOptions()
    if truth is None and options.clean is None:
        raise ValueError("There is nothing to score against. Give a truth, or --clean.")
    paths, (truths, cleans, masks) = _pair_labels(labels, truth, options.clean, mask)
    if options.truth_as == "auto":
        options = replace(
            options, truth_as=judge_reading(truths, truth, options.ignore, series, silent)
        )
    found = {}
    for path in paths:
        try:
            if truth and path not in truths:
                raise ValueError("No truth is named like it.")
            if options.clean and path not in cleans:
                raise ValueError("No clean image is named like it.")
            if mask and path not in masks:
                raise ValueError("No mask is named like it.")
            own = replace(options, clean=cleans.get(path))
            chosen = _series_of(path, truths.get(path), series, is_one_of_many=is_folder(labels))
            found[path.name] = _score(
                path, truths.get(path), masks.get(path), own, chosen, tolerance
            )
        except (ValueError, OSError) as error:
            if not is_folder(labels):
                raise
            terminal.complain(f"{path.name}: {error}")
    if as_json:
        plain = {name: _with_nulls(scores) for name, scores in found.items()}
        print(json.dumps(plain if is_folder(labels) else plain[labels.name], indent=2))
        # The JSON holds numbers only.
        for reading in dict.fromkeys(scores.reading for scores in found.values() if truth):
            print(reading, file=sys.stderr)
    else:
        for name, scores in found.items():
            terminal.say(*[name] * is_folder(labels))
            terminal.print_scores(scores)
    return terminal.DONE if len(found) == len(paths) else terminal.FAILED


def _pair_labels(labels: Path, *places: Path | None) -> tuple[list[Path], list[dict[Path, Path]]]:
    """The files to score, and their partners in each place, such as their truths."""
    from napari_clusterseg.io import folders

    every = folders.list_labels(labels) if folders.is_folder(labels) else [labels]
    paths = list(filter(folders.is_marked, every)) or every  # Ours may lie among their images.
    partners = [folders.pair_truths(paths, where) if where else {} for where in places]
    for where, pairs in zip(places, partners, strict=True):
        if where and not pairs:
            raise ValueError(f"No file in {where} is named like the labels in {labels}.")
    explained = {*paths, *(path for pairs in partners for path in pairs.values())}
    stems = set(map(folders.image_stem, paths))
    others = [
        f for f in every if f not in explained and not {f.name, folders.image_stem(f)} & stems
    ]
    folders.pass_over(others, "only the files named NAME.labels are scored here")
    return paths, partners


def _series_of(
    labels: Path, truth: Path | None, series: str | None, is_one_of_many: bool
) -> str | None:
    """The name of a run's labels says which of a truth's images is theirs."""
    from napari_clusterseg.io import folders
    from napari_clusterseg.io.images import list_entries

    if not (number := folders.series_number(labels)) or (series and not is_one_of_many):
        return series
    if not (truth and is_one_of_many) or f".series-{number}" in truth.name:
        return str(number)
    if not (folders.is_image(truth) and list_entries(truth, as_labels=True)[1:]):
        raise ValueError(f"It is one of several series, and {truth} holds only one truth.")
    return str(number)


def _score(
    labels: Path,
    truth: Path | None,
    mask: Path | None,
    options: TruthOptions,
    series: str | None,
    tolerance: float,
) -> "Scores":
    from napari_clusterseg.io.truths import read_guide, read_to_score, read_truth
    from napari_clusterseg.workflows.folders.inputs import holds_frames, read_partner

    stored = read_to_score(labels, series)
    # Other programs save frames as slices, so the truth may know better.
    if not stored.note and stored.axes == "ZYX" and truth and holds_frames(truth):
        stored = replace(stored, axes="TYX")
    inside = read_guide(mask, "mask", series, stored) if mask else None
    return cs.evaluate(
        stored.data,
        truth and read_truth(truth, series, stored),
        options.ignore,
        reading=options.truth_as,
        tolerance=tolerance,
        axes=stored.axes,
        spacing=stored.spacing,
        scored=_scored(labels, stored, inside),
        clean=options.clean and read_partner(options.clean, series, stored),
    )


def _scored(path: Path, labels: "StoredImage", inside: "AnyArray | None") -> "AnyArray | None":
    """The pixels that count. A 0 may have been left out by the run, or be background."""
    import numpy as np

    from napari_clusterseg.metrics.truth import both
    from napari_clusterseg.workflows.folders import outputs

    note, recipe = labels.note, outputs.recipe_in(labels.note)
    is_untouched = note and (note.seal is None or outputs.is_as_written(labels))
    known = labels.scored if is_untouched else None
    if inside is not None:
        shape = labels.data.shape
        if inside.shape != shape[-inside.ndim :]:
            raise ValueError(f"The mask has the shape {inside.shape}, and the labels {shape}.")
        return both(known, np.broadcast_to(inside, shape))
    if known is not None or labels.data.all():
        return known
    if recipe and recipe.source and "mask" in recipe.source.guides:
        if not recipe.skips_zero:
            raise ValueError(
                f"{path.name} was made with a mask, and its 0 may be background or lie outside "
                "that mask. Give the run's --mask."
            )
        notices.warn(
            f"{path.name} was made with a mask and then saved again, so no 0 is scored. "
            "If you erased pixels within the mask, give the run's --mask."
        )
        return labels.data != 0
    if recipe is None and outputs.recorded_source(path):
        notices.warn(
            f"{path.name} has lost its recipe, so each 0 is scored as background. "
            "If its run had a mask, give that --mask."
        )
    return None


def _with_nulls(scores: Mapping[str, float]) -> dict[str, float | None]:
    """JSON has neither NaN nor the infinity of a perfect PSNR."""
    return {name: value if math.isfinite(value) else None for name, value in scores.items()}


def compare(
    *inputs: Annotated[Path, Parameter(name="INPUT", required=True)],
    output: Annotated[Path, Parameter(alias="-o")],
    truth: str | None = None,
    methods: Several[tuple[str, ...]] = (),
    results: Several[tuple[str, ...]] = (),
    n_clusters: Annotated[int | Literal["auto"] | None, Parameter(alias="-k")] = None,
    preset: Literal["default", "solver", "paper", "all"] | None = None,
    channel: Several[tuple[str, ...]] = (),
    noise: Several[tuple[str, ...]] = (),
    repeats: int = 1,
    seed: int | None = None,
    sweep: str | None = None,
    against: str | None = None,
    columns: Several[tuple[str, ...]] = (),
    boundaries: bool = True,
    mask: Path | None = None,
    drop: Several[tuple[str, ...]] = (),
    overwrite: Switch = False,
    reading: Flags[ImageOptions] | None = None,
    scoring: Flags[TruthOptions] | None = None,
) -> int:
    """Compare methods on images or feature tables, and write scores, figures and a report.

    Parameters
    ----------
    inputs
        Image files or a folder of them; or .mat files, CSV files (one a view) or a folder of those.
    output
        The folder to write to.
    truth
        A file, or a folder of files named alike. For tables, a column. Without one, methods are
        set against each other.
    methods
        Each is like fcm, c-kpcm-nls:paper, fcm:fuzziness=3, recipe.json or script.py:function, and
        may start with NAME=. Left out, a handful with a plain baseline.
    results
        Labels that were made elsewhere, as NAME=PATH: a file, or a folder of files named alike.
    n_clusters
        For every method. Left out, the truth's number of classes.
    preset
        For every method: with our steps, as the solver alone, as printed, or all three.
    channel
        For every method: an index from 0, a name, or several. Left out, all.
    noise
        Levels to add: each a Gaussian variance, or like gaussian_variance=0.01,salt_pepper=0.1.
    repeats
        Runs of each, with other seeds.
    seed
        Of the first repeat's noise and methods.
    sweep
        One setting and its values, such as fuzziness=1.5,2,3.
    against
        The row that the others are tested against. Left out, the first.
    columns
        The scores of the printed tables. The first is also that of the figures.
    boundaries
        Whether to score the boundaries too, which takes most of the time of scoring.
    mask
        Compare only where this is not 0: a file, or a folder of files named alike.
    drop
        Columns of a table to leave out.
    overwrite
        Replace an earlier comparison in the folder.
    """
    from napari_clusterseg.workflows.compare import run_comparison, typeset

    scoring = scoring or TruthOptions()
    with terminal.progress_bar() as progress:
        comparison = run_comparison(
            terminal.expanded(inputs),
            truth,
            _at_commas(methods) or None,
            results=results,
            noise=[_noise_level(text) for text in noise],
            repeats=repeats,
            sweep=_sweep(sweep) if sweep else None,
            ignore=scoring.ignore,
            reading=scoring.truth_as,
            boundaries=boundaries,
            output=output,
            against=against,
            columns=(columns := tuple(_at_commas(columns))),
            overwrite=overwrite,
            progress=progress,
            n_clusters=n_clusters,
            preset=preset,
            channel=channel or None,
            seed=seed,
            clean=scoring.clean,
            mask=mask,
            drop=drop,
            **vars(reading or ImageOptions()),
        )
    for message in comparison.warnings:
        terminal.complain(message, "Warning")
    for message in comparison.failures:
        terminal.complain(message)
    terminal.say(*dict.fromkeys(comparison.notes), comparison.reading)
    shown = [name for name in columns if name in comparison.measures]
    for table in typeset.ScoreTable.each_level(
        comparison, typeset.chosen_scores(comparison, shown)
    ):
        print(f"\n{table.plain()}")
    print(f"\nOpen {terminal.one_line(output / 'report.html')}")
    return terminal.FAILED if comparison.failures else terminal.DONE


def _at_commas(words: Sequence[str]) -> list[str]:
    """Plain names may also be parted by commas. A path or a row's name may hold one."""
    parts = (word.split(",") if re.fullmatch(r"[\w,:-]+", word) else [word] for word in words)
    return [part for some in parts for part in some if part]


def _noise_level(text: str) -> dict[str, Any]:
    parts = (part.rpartition("=") for part in text.split(","))
    amounts = [(name.replace("-", "_") or "gaussian_variance", value) for name, _, value in parts]
    if len(dict(amounts)) < len(amounts):
        raise ValueError(f"--noise {text} gives one amount twice. Put spaces between levels.")
    return dict(amounts)


def _sweep(text: str) -> dict[str, list[str]]:
    name, _, values = text.partition("=")
    if not values:
        raise ValueError(f"--sweep {text} should be a setting and values: fuzziness=1.5,2,3.")
    return {name.replace("-", "_"): values.split(",")}
