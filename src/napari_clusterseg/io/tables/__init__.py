"""Read feature tables: MATLAB files, and CSV as spreadsheets save it."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.io.tables.delimited import read_delimited
from napari_clusterseg.io.tables.matlab import read_matlab
from napari_clusterseg.io.tables.roles import ClusterRoles, Roles, Tables

__all__ = ["Tables", "read_tables"]

TABLE_SUFFIXES = (".mat", ".csv", ".tsv", ".txt")


def read_tables(
    paths: Sequence[str | Path], *, truth: str | None = None, ignore: Sequence[str] = ()
) -> Tables:
    r"""Read a .mat file, or CSV files with one view each.

    Parameters
    ----------
    paths : sequence of str or Path
        Files that both have ids are paired by them, and others row by row.
    truth : str, optional
        The column or variable that holds true classes, if its name is not a usual one.
    ignore : sequence of str
        Columns or variables to leave out.

    Returns
    -------
    Tables
        Its `views` are (n_samples, n_features) matrices by name, for `cluster`. It also has
        `truth`, `ids`, and `notes` on what was left out.

    Examples
    --------
    >>> _ = Path("cells.csv").write_text("id;area;class\nc1;12,5;round\nc2;40;long\nc3;9;long")
    >>> tables = read_tables(["cells.csv"])
    >>> tables.views["cells"].tolist(), tables.ids, tables.truth.tolist()
    ([[12.5], [40.0], [9.0]], ['c1', 'c2', 'c3'], [2, 1, 1])
    """
    roles = Roles(truth, ignore)
    parts = {path: _read(path, roles) for path in map(Path, paths)}
    roles.check_all_were_found()
    if not any(part.views for part in parts.values()):
        raise ValueError(f"There are no features to cluster in {', '.join(map(str, paths))}.")
    (first, merged), *others = parts.items()
    for path, part in others:
        merged = _joined(merged, part, f"{path} and {first}")
    return merged


def read_clusters(path: Path, like: Tables) -> Any:
    """Another tool's cluster for each row of `like`, paired by ids if both have them."""
    table = _read(path, roles := ClusterRoles())
    if len(roles.candidates) != 1:
        raise ValueError(f'{path} should have a column "cluster", or only one beside its ids.')
    return _joined(replace(like, truth=None), table, f"{path} and the table").truth


def _read(path: Path, roles: Roles) -> Tables:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise ValueError(f"{path} is not a table. Save it as .csv or .mat.")
    try:
        return (read_matlab if path.suffix.lower() == ".mat" else read_delimited)(path, roles)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _joined(left: Tables, right: Tables, both: str) -> Tables:
    if left.n_samples != right.n_samples:
        raise ValueError(
            f"{both} have {right.n_samples:,} and {left.n_samples:,} rows. "
            "Every view needs one row a sample."
        )
    if left.ids and right.ids and left.ids != right.ids:
        right = _in_order(right, left.ids, both)
    truth = right.truth if left.truth is None else left.truth
    views = dict(left.views)
    for name, view in right.views.items():
        while name in views:
            name = f"{name} {len(views) + 1}"
        views[name] = view
    return Tables(views, truth, left.ids or right.ids, left.notes + right.notes)


def _in_order(table: Tables, ids: list[str], both: str) -> Tables:
    rows = {name: row for row, name in enumerate(table.ids or ())}
    if len(rows) < len(ids) or set(ids) != set(rows):
        row, own = next((r, own) for r, own in enumerate(table.ids or ()) if own != ids[r])
        raise ValueError(
            f"{both} name different samples: row {row + 1} is {own!r} in one and {ids[row]!r} in "
            "the other. Give them the same ids, or ignore that column to pair the rows in order."
        )
    order = np.array([rows[name] for name in ids])
    return replace(
        table,
        views={name: view[order] for name, view in table.views.items()},
        truth=None if table.truth is None else table.truth[order],
        notes=(*table.notes, f"The rows of {both} were paired by their ids."),
    )
