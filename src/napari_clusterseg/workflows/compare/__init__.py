"""Run several methods on the same images or tables and score them, for every interface."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from napari_clusterseg.core import notices
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.metrics import Reading
from napari_clusterseg.metrics.truth import Ignored
from napari_clusterseg.workflows.compare.cases import cases_of, sources_of, task_of
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.destination import ExportFolder
from napari_clusterseg.workflows.compare.plan import Plan
from napari_clusterseg.workflows.compare.report import export_comparison
from napari_clusterseg.workflows.compare.typeset import checked_columns

_OF_INPUTS = ("clean", "mask", "drop", "axes", "spacing", "rgb", "channel_names", "unit", "series")


def compare(
    image: Any,
    truth: Any = None,
    methods: Any = None,
    *,
    results: Any = None,
    noise: Any = (),
    repeats: int = 1,
    sweep: Mapping[str, Sequence[Any]] | None = None,
    ignore: Ignored = None,
    reading: Reading = "auto",
    boundaries: bool = True,
    output: str | Path | None = None,
    against: str | None = None,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
    progress: Progress | None = None,
    **settings: Any,
) -> pd.DataFrame:
    """Run several methods on an image, a folder or a feature table, and score them.

    Parameters
    ----------
    image : array, path, list of paths, or table
        An image as for `segment`, or files or a folder of images. A table is as for `cluster`, or
        in a .csv or .mat file. A plain array counts as a table if its truth is a column.
    truth : array, list of arrays, path or str, optional
        As for `evaluate`; for files, a file or a folder of truths named like their images; for a
        table, also the name of a column. Without one, methods are set against each other.
    methods : list, or dict from names, optional
        The rows. Each is a method's name, such as ``"fcm"``, ``"c-kpcm-nls:paper"`` or
        ``"fcm:fuzziness=3"``; a `Method`; a `Recipe` or its file; or a function from the image to
        labels. A dict's keys fill the ``method`` column. Left out, a handful with a baseline.
    results : dict, optional
        By name, labels that were made elsewhere: an array, a file, or a folder of files named like
        the images.
    noise : sequence, optional
        Levels of added noise: each a Gaussian variance, or a dict of `add_noise`'s amounts.
        Every run then gets a `psnr`, against the image as it was given.
    repeats : int
        Each repeat adds one to the seeds of the noise and of the methods.
    sweep : dict, optional
        One setting and its values, such as ``{"n_clusters": [2, 3, 4]}``.
    ignore, reading, boundaries
        As for `evaluate`. All the truths of a folder are read in one way.
    output : path, optional
        A folder for the report, with its figures, tables and labels.
    against : str, optional
        The row that the report tests the others against. Left out, the first.
    columns : sequence of str, optional
        The scores in the report's first table, and in its LaTeX and Markdown.
    overwrite : bool
        Replace an earlier report in that folder.
    progress : callable, optional
        As for `segment`.
    **settings
        `axes`, `spacing`, `rgb`, `channel_names` and `mask` are as for `segment`. `clean` is the
        image without noise, for the `psnr` of one that is noisy already. `drop` lists columns of a
        table to leave out. Any other is given to each method that has it, as `channel` is.
        ``preset="all"`` runs each in every preset. Unless set, `n_clusters` and `aim` follow a
        truth of classes. `seed` seeds the noise too.

    Returns
    -------
    DataFrame
        A line for each run, which `summarize` turns into means and tests. A run that failed has
        its reason in ``error``, and raises a warning.

    Examples
    --------
    >>> import numpy as np
    >>> truth = np.repeat([[0, 1]] * 16, 8, axis=1)
    >>> table = compare(truth * 200, truth, {"ours": "fcm", "mine": lambda image: image > 100})
    >>> table["method"].tolist(), table["accuracy"].tolist()
    (['ours', 'mine'], [1.0, 1.0])
    """
    comparison = run_comparison(
        image,
        truth,
        methods,
        results=results,
        noise=noise,
        repeats=repeats,
        sweep=sweep,
        ignore=ignore,
        reading=reading,
        boundaries=boundaries,
        output=output,
        against=against,
        columns=columns,
        overwrite=overwrite,
        progress=progress or silent,
        **settings,
    )
    for failure in comparison.failures:
        notices.warn(failure)
    table = comparison.table()
    table.attrs["reading"] = comparison.reading
    return table


def run_comparison(
    given: Any,
    truth: Any = None,
    methods: Any = None,
    *,
    output: str | Path | None = None,
    against: str | None = None,
    columns: Sequence[str] | None = None,
    overwrite: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> Comparison:
    """`compare`, which documents the arguments, but with all that it keeps of the runs."""
    of_inputs = {name: options.pop(name) for name in _OF_INPUTS if name in options}
    plan = Plan.of(methods, task=task_of(given, truth), **options)
    comparison, columns = Comparison(plan, against), checked_columns(columns)
    cases = cases_of(plan, given, progress, truth=truth, **of_inputs)
    if output is not None:
        ExportFolder(output, sources_of(plan, cases)).check(overwrite)
    comparison.run(cases, progress)
    if output is not None:
        export_comparison(comparison, output, overwrite, progress, columns)
    return comparison
