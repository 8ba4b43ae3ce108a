"""Means, confidence intervals and paired tests, with the image as the unit."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.metrics import SCORES
from napari_clusterseg.metrics.scores import by_name

MEASURES = SCORES | by_name(
    ("agreement", "Agreement", True, "Mean adjusted Rand index with the other methods' labels."),
    ("stability", "Stability", True, "Adjusted Rand index of its labels with and without noise."),
    ("kernel_error", "Kernel error", False, "Nyström's relative error on its kernel."),
    ("n_labels", "Labels", None, "How many labels the run gave."),
    ("seconds", "Seconds", False, "Run time of the method alone, without loading or compiling."),
)
LEVEL = 0.05
"""Of the tests. The intervals cover the rest."""


class _Mean(NamedTuple):
    """Of values along their last axis, where NaN is a missing one, with Student's t."""

    n: Integers
    mean: Floats
    sd: Floats
    margin: Floats
    """Half the confidence interval."""
    p: Floats
    """Two-sided, of the true mean being 0."""

    @classmethod
    @np.errstate(invalid="ignore", divide="ignore")
    def of(cls, values: Floats) -> "_Mean":
        known = ~np.isnan(values)
        n = known.sum(axis=-1)
        mean, freedom = values.sum(axis=-1, where=known) / n, np.where(n > 1, n - 1, np.nan)
        sd = np.sqrt(np.square(values - mean[..., None]).sum(axis=-1, where=known) / freedom)
        error = sd / np.sqrt(n)
        t = np.where(mean == 0, 0, mean / error)
        margin = error * stdtrit(freedom, 1 - LEVEL / 2)
        return cls(n, mean, sd, margin, 2 * stdtr(freedom, -np.abs(t)))


def holm(p: Floats) -> Floats:
    """Holm's step-down correction along the first axis. NaN stands for a test that was not made."""
    order = np.argsort(p, axis=0)
    remaining = (~np.isnan(p)).sum(axis=0) - np.indices(p.shape)[0]
    stepped = np.maximum.accumulate(np.take_along_axis(p, order, 0) * remaining, axis=0)
    return np.take_along_axis(np.minimum(stepped, 1), np.argsort(order, axis=0), 0)


def _paired(values: Floats, reference: Integers) -> _Mean:
    """Each row less the `reference` row of each score, of (n_rows, n_scores, n_images)."""
    scores = np.arange(values.shape[1])
    with np.errstate(invalid="ignore"):
        # Rounding errors that are alike in every image would pass for a certain difference.
        differences = (values - values[reference, scores]).round(12)
    differences[reference, scores] = np.nan
    found = _Mean.of(differences)
    # Differences that are all equal, as of counts, would give p = 0 from two images.
    is_constant = np.fmax.reduce(differences, axis=-1) == np.fmin.reduce(differences, axis=-1)
    needs_sign_test = is_constant & (found.n > 1) & (found.mean != 0)
    return found._replace(p=np.where(needs_sign_test, 0.5 ** (found.n - 1.0), found.p))


def _winners(values: Floats, own: _Mean, better: Floats) -> Booleans:
    """The best mean wins if it lacks no image, and is shown to beat each other row."""
    leader = np.where(own.n > 0, own.mean * better, -np.inf).argmax(axis=0)
    is_leader = np.arange(len(values))[:, None] == leader
    lead, is_rival = _paired(values, leader), (own.n > 0) & ~is_leader
    is_beaten = (holm(lead.p) < LEVEL) & (lead.mean * better < 0)
    is_whole = own.n == (~np.isnan(values)).any(axis=0).sum(axis=-1)
    return is_leader & is_whole & is_rival.any(axis=0) & (is_beaten | ~is_rival).all(axis=0)


def reference_among(rows: list[str], against: str | None) -> str:
    if against is not None and against not in rows:
        raise ValueError(f"No row is called {against!r}. Choose {', '.join(map(repr, rows))}.")
    return rows[0] if against is None else against


def summarize(table: pd.DataFrame, against: str | None = None) -> pd.DataFrame:
    """Means, 95% confidence intervals and paired tests of what `compare` gave.

    The image is the unit: its repeats are averaged first, and it lacks a score if any of them
    does. Tests are Student's paired t, with Holm's correction over the rows. Differences that are
    all equal have no t, and get the sign test.

    Parameters
    ----------
    table : DataFrame
        From `compare`. It may have been filtered, or joined with others.
    against : str, optional
        The value of ``row`` that the others are tested against. Left out, the first.

    Returns
    -------
    DataFrame
        A line for each ``noise``, ``row`` and ``score``. It has ``n_images``, ``n_missing``,
        ``mean``, ``sd``, and the interval from ``low`` to ``high``; the ``difference`` from
        ``against``, with its interval, ``p`` and ``p_holm``; and whether the row ``wins``.

    Examples
    --------
    >>> runs = {"image": list("abcabc"), "row": list("xxxyyy"), "noise": "as given"}
    >>> table = pd.DataFrame(runs | {"dice": [0.6, 0.7, 0.8, 0.69, 0.8, 0.91]})
    >>> summarize(table)[["row", "mean", "difference", "p_holm", "wins"]].round(3)
      row  mean  difference  p_holm   wins
    0   x   0.7         NaN     NaN  False
    1   y   0.8         0.1   0.003   True
    """
    if lacking := {"image", "row", "noise"} - set(table):
        raise ValueError(f"The table has no column {min(lacking)!r}. Pass what compare gave.")
    if table.empty:
        raise ValueError("The table has no runs to summarize.")
    against = reference_among(list(table["row"].unique()), against)
    levels, images = table.groupby("noise", sort=False), list(table["image"].unique())
    parts = [_summarize_level(runs, str(noise), images, against) for noise, runs in levels]
    return pd.concat(parts, ignore_index=True)


def _summarize_level(
    runs: pd.DataFrame, noise: str, images: list[str], against: str
) -> pd.DataFrame:
    scores = [name for name in runs if name in MEASURES]
    rows = list(runs["row"].unique())
    repeats = runs.groupby(["row", "image"], sort=False)[scores]
    means = repeats.mean().where(repeats.count().eq(repeats.size(), axis=0))
    means = means.reindex(pd.MultiIndex.from_product([rows, images]))
    values = means.to_numpy(float).reshape(len(rows), len(images), -1).transpose(0, 2, 1)
    own = _Mean.of(values)
    better = np.array([{True: 1, False: -1, None: 0}[MEASURES[n].higher_is_better] for n in scores])
    # An outside result has no runs under noise, so there the first row stands in for it.
    against = against if against in rows else rows[0]
    difference = _paired(values, np.full(len(scores), rows.index(against)))
    with np.errstate(invalid="ignore"):
        columns = {
            "n_images": own.n,
            "n_missing": len(images) - own.n,
            "mean": own.mean,
            "sd": own.sd,
            "low": own.mean - own.margin,
            "high": own.mean + own.margin,
            "against": np.full(own.n.shape, against, object),
            "n_pairs": difference.n,
            "difference": difference.mean,
            "difference_low": difference.mean - difference.margin,
            "difference_high": difference.mean + difference.margin,
            "p": difference.p,
            "p_holm": holm(difference.p),
            "wins": _winners(values, own, better),
        }
    keys = {"noise": noise, "row": np.repeat(rows, len(scores)), "score": scores * len(rows)}
    return pd.DataFrame(keys | {name: column.ravel() for name, column in columns.items()})
