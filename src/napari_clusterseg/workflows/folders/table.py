"""The table of a folder run: a row for each image, or for each frame of a time-lapse.

An earlier table may hold other images' rows and the user's own columns, so it is brought up to date
cell by cell, as text.
"""

import csv
import io
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self, TypeAlias

from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.io.folders import unused
from napari_clusterseg.io.writing import csv_text, writing
from napari_clusterseg.metrics import SCORES
from napari_clusterseg.workflows.folders.job import Outcome
from napari_clusterseg.workflows.folders.outputs import as_listed, as_text, save_even_if_open
from napari_clusterseg.workflows.recipe import Recipe

TABLE_NAME = "results.csv"
_KEYS = ("image", "series", "frame")
_RESULTS = ("labels", "n_labels", "unit", "area_total", "truth_as", "steps", "warnings", "error")
_FLAGGED = "flagged"
_AREA = re.compile(r"area_(\d+)(_.*)?")

_Column: TypeAlias = tuple[str, int]
"""A heading, and a number that tells it from others like it. That of a run's own column is 0."""
_Row: TypeAlias = dict[_Column, str]


def tabulate(outcomes: Sequence[Outcome], folder: Path, recipe: Recipe) -> dict[str, list[Any]]:
    """Columns by name."""
    names = recipe.names
    found = {label for outcome in outcomes for _, label in outcome.counts} - {0}
    # An object's or a piece's number means something else in every image.
    classes = [] if recipe.finds_objects or len(found) > MAX_CLUSTERS else sorted(found)
    headings = {n: f"area_{n}" + (f"_{names[n]}" if n in names else "") for n in classes}
    rows = [row for outcome in outcomes for row in _rows(outcome, folder, headings)]
    columns = [
        "image",
        *(name for name in ("series", "frame") if any(row.get(name, "") != "" for row in rows)),
        *("labels", "n_labels"),
        *[_FLAGGED] * any(outcome.flag is not None for outcome in outcomes),
        *("unit", "area_total", *headings.values()),
        *dict.fromkeys(name for outcome in outcomes for name in outcome.scores),
        *(["truth_as"] if any(outcome.truth_as for outcome in outcomes) else []),
        *("steps", "warnings", "error"),
    ]
    return {name: [row.get(name) for row in rows] for name in columns}


def _rows(outcome: Outcome, folder: Path, headings: Mapping[int, str]) -> Iterator[dict[str, Any]]:
    identity = {"image": outcome.name, "series": outcome.series}
    if outcome.path is None:
        yield identity | {"error": outcome.error}
        return
    size, unit = outcome.pixel_size
    frames: dict[int, dict[int, int]] = defaultdict(dict)
    for (frame, label), count in outcome.counts.items():
        frames[frame] |= {label: count} if label else {}
    for frame, counts in sorted(frames.items()):
        yield {
            **identity,
            "frame": frame if outcome.has_frames else "",
            "labels": as_listed(outcome.path, folder),
            "n_labels": len(counts),
            _FLAGGED: outcome.flag,
            "unit": unit,
            "area_total": _area(sum(counts.values()), size),
            **{heading: _area(counts.get(label, 0), size) for label, heading in headings.items()},
            **outcome.scores,
            "truth_as": outcome.truth_as,
            "steps": ", ".join(outcome.steps),
            "warnings": " ".join(outcome.warnings),
        }


def _area(count: int, size: float) -> float:
    return count if size == 1 else float(f"{count * size:.10g}")


def save_table(
    table: Mapping[str, list[Any]],
    outcomes: Sequence[Outcome],
    folder: Path,
    *,
    is_whole: bool,
    overwrite: bool,
) -> Path:
    """Update results.csv. If that would change a figure of unchanged labels, take another name.

    `is_whole` says that the run took a whole folder, so that failures of files now gone may go.
    """
    new, first = _Sheet.parse(csv_text(table)), folder / TABLE_NAME
    assert new is not None
    relabelled = {
        (_spelling(outcome.name), _spelling(outcome.series))
        for outcome in outcomes
        if outcome.path and (outcome.is_corrected or not outcome.was_kept)
    }
    updates = []
    for path in [first, *sorted(folder.glob(f"{first.stem}-*.csv"))] if first.exists() else []:
        if old := _Sheet.load(path):  # Even `overwrite` spares a table that no run wrote.
            updates.append(old.updated(new, is_whole))
            if overwrite or old.is_within(updates[-1], relabelled):
                return save_even_if_open(path, updates[-1].save)
    return save_even_if_open(unused(first), next(iter(updates), new).save)


@dataclass(frozen=True)
class _Sheet:
    """A table as text, so that what the user typed comes back as it was."""

    columns: list[_Column]
    rows: list[_Row]
    title: list[list[str]] = field(default_factory=list)
    """Any lines above the headings."""

    @classmethod
    def load(cls, path: Path) -> Self | None:
        try:
            return cls.parse(path.read_bytes().decode("utf-8-sig"))
        except (OSError, UnicodeDecodeError, csv.Error):
            return None

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """A run's table, also as a spreadsheet has saved it. None for any other."""
        for delimiter in ",;\t":
            lines = list(csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
            for at, headings in enumerate(lines):
                if {"image", "n_labels"} <= set(headings):
                    headings += [""] * (max(map(len, lines[at:])) - len(headings))
                    columns = _columns(headings)
                    rows = [dict(zip(columns, line, strict=False)) for line in lines[at + 1 :]]
                    sheet = cls(columns, rows, lines[:at])
                    return sheet if delimiter == "," else sheet._with_decimal_points()
        return None

    def _with_decimal_points(self) -> Self:
        ours = self._ours
        for row in self.rows:
            for column in ours & row.keys():
                row[column] = re.sub(r"^(-?\d+),(\d+(E[-+]\d+)?)$", r"\1.\2", row[column])
        return self

    @property
    def _areas(self) -> dict[str, _Column]:
        """Each class's column. A later one, such as area_2_percent, is the user's."""
        found = ((_AREA.fullmatch(column[0]), column) for column in reversed(self.columns))
        return {match[1]: column for match, column in found if match and not column[1]}

    @property
    def _ours(self) -> set[_Column]:
        return {*((name, 0) for name in (*_RESULTS, _FLAGGED, *SCORES)), *self._areas.values()}

    def updated(self, new: Self, is_whole: bool) -> Self:
        """With the new rows in the places of their images' old ones."""
        waiting = {_key(row): row for row in new.rows}
        images = {key[:2] for key in waiting}
        files = {row["labels", 0] for row in new.rows} - {""}
        ours, rows = self._ours, []
        for row in self.rows:
            left = {column: cell for column, cell in row.items() if column not in ours}
            is_gone = is_whole and row.get(("error", 0))
            if (key := _key(row)) in waiting:
                rows.append(left | waiting.pop(key))
            elif not (key[:2] in images or row.get(("labels", 0)) in files or is_gone):
                rows.append(dict(row))
            elif any(cell for (name, n), cell in left.items() if n or name not in _KEYS):
                rows.append(left)
        rows += waiting.values()
        filled = {column for row in rows for column, cell in row.items() if cell}
        columns = [each for each in self.columns if each in filled or each not in ours]
        place = 0
        for column in new.columns:
            if column not in columns:
                columns.insert(place, column)
            place = columns.index(column) + 1
        _fill_absent_classes(rows, [*self._areas.items(), *new._areas.items()])
        return replace(self, columns=columns, rows=rows)

    def is_within(self, other: Self, relabelled: set[tuple[str, str]]) -> bool:
        """Whether the other has all its figures, but those of failures and of replaced labels."""
        rows = {_key(row): row for row in reversed(other.rows)}
        figures = self._ours - {("warnings", 0), ("steps", 0), (_FLAGGED, 0)}
        return all(
            _agree(row[column], rows.get(_key(row), {}).get(column, ""))
            for row in self.rows
            if row.get(("labels", 0)) and _key(row)[:2] not in relabelled
            for column in figures & row.keys()
        )

    def save(self, path: Path) -> None:
        lines = [[row.get(column, "") for column in self.columns] for row in self.rows]
        with (
            writing(path, overwrite=True) as draft,
            draft.open("w", encoding="utf-8-sig", errors="replace", newline="") as file,
        ):
            csv.writer(file).writerows([*self.title, [name for name, _ in self.columns], *lines])


def _columns(headings: list[str]) -> list[_Column]:
    """A run's last column is "error". Those beyond are the user's, even if named like a run's."""
    end = headings.index("error") if "error" in headings else 0
    is_in_order = {"image", "n_labels", "area_total", "warnings"} <= set(headings[:end])
    runs = set(headings[: end + 1] if is_in_order else headings)
    return [(h, headings[:at].count(h) + (h not in runs)) for at, h in enumerate(headings)]


def _spelling(name: str) -> str:
    """A name as any saved table has it: a spreadsheet may drop the apostrophe that guards it."""
    return unicodedata.normalize("NFC", as_text(name)).lstrip("'")


def _key(row: _Row) -> tuple[str, ...]:
    return tuple(_spelling(row.get((name, 0), "")) for name in _KEYS)


def _fill_absent_classes(rows: Sequence[_Row], areas: Sequence[tuple[str, _Column]]) -> None:
    """A class that only the other run found has no area in this one's images."""
    for row in rows:
        if present := {number for number, column in areas if row.get(column)}:
            row |= {column: "0" for number, column in areas if number not in present}


def _agree(old: str, new: str) -> bool:
    """A spreadsheet saves numbers as it shows them, rounded."""
    if old in ("", new):
        return True
    try:
        return abs(float(old) - float(new)) <= 0.5 * 10 ** -len(old.partition(".")[2])
    except ValueError:
        return _spelling(old) == _spelling(new)
