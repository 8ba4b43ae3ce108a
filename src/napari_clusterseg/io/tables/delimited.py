"""One CSV file as one view. pandas parses it; we find the table among its titles and units."""

import io
import re
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.io.tables.roles import Role, Roles, Tables, gather, is_usual_heading

_NUMBERS = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)([1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|\d*)"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?"
    )
    for mark, thousands in (".,", ",.")
}
"""As spreadsheets write them, by their decimal mark."""
_QUOTED = re.compile(r'"(?<![^\t;, \n]")[^"]*"("[^"]*")*')
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "?"}
_SUMMARIES = {"total", "totals", "grand total", "sum", "mean", "average"}
_GLANCE = 200  # rows that decide the separator, the header and which columns hold numbers
_SWAP_MARKS = str.maketrans(",.", ".,")
_STRIPPED = np.frompyfunc(str.strip, 1, 1)
_AS_CLASS = np.frompyfunc(lambda cell: _typed(cell).casefold(), 1, 1)


class _Cells(NamedTuple):
    """Of the rows that hold anything."""

    columns: list[np.ndarray]
    filled: np.ndarray
    lines: list[int]


def read_delimited(path: Path, roles: Roles) -> Tables:
    require_memory(30 * path.stat().st_size, "Reading it", "Save it as .mat.")
    text = path.read_text(encoding="utf-8-sig", errors="replace")
    separator, width = _layout(text)
    parse = partial(_parse, text.encode(), separator, width)
    head = parse(nrows=_GLANCE)
    header, start, numeric = _find_table(np.stack(head.columns, axis=1))
    names = [f"#{at + 1}" if header is None else head.columns[at][header] for at in range(width)]
    # Ids keep their spelling, as in 007. Beside commas or semicolons, a point may mark thousands.
    plain = [at for at in numeric if at and not is_usual_heading(names[at])]
    has_commas = separator == ";" or any("," in "".join(head.columns[at]) for at in numeric)
    try:
        body = parse(head.lines[start], () if has_commas else plain)
    except ValueError:  # The cells' text is needed, to read it or to name what is wrong.
        body = parse(head.lines[start])
    _check_shape(body, None if header is None else head.filled[header])
    if header is None and not body.filled[:, 1:].any() and is_usual_heading(path.stem):
        names[0] = path.stem  # labels.csv
    texts = {at: cells for at, cells in enumerate(body.columns) if cells.dtype == object}
    # The glance can miss a column that is mostly empty, or that lies under many lines of notes.
    numeric |= {
        at for at in texts.keys() - numeric if all(map(_is_number, filter(None, texts[at])))
    }
    mark = _decimal_mark((cell for at in texts.keys() & numeric for cell in texts[at]), separator)

    features: dict[int, np.ndarray] = {}
    set_aside: list[tuple[str, Role, Any]] = []
    for at, cells in enumerate(body.columns):
        if not (is_filled := body.filled[:, at].any()) and (header is None or not names[at]):
            continue
        values = _numbers(cells, mark) if at in numeric else _AS_CLASS(cells)
        if at not in numeric and set(values) <= {"true", "false"}:
            values = (values == "true").astype(float)
        role = roles.of(names[at], values, names) if is_filled else "ignored"
        title = f"Column {names[at] or at + 1!r}"
        _check_column(title, role, values, cells, body.lines)
        if role == "features":
            features[at] = values
        else:
            set_aside.append((f"{title} of {path.name}", role, cells if role == "id" else values))

    skipped = ", ".join(str(head.lines[row]) for row in range(start) if row != header)
    notes = [f"Line(s) {skipped} of {path.name} are not data."] if skipped else []
    if not features:
        if all(role == "ignored" for _, role, _ in set_aside):
            raise ValueError("It has no column left to cluster.")
        return gather({}, set_aside, notes)
    table = np.stack(list(features.values()), axis=1)
    could_tell = len(table) > 4 and table.shape[1] > 1 and table[-1].all()
    if could_tell and np.allclose(table[:-1].sum(axis=0), table[-1], rtol=1e-4, atol=0):
        raise _summary_error(body.lines[-1])
    listed = textwrap.shorten(", ".join(names[at] for at in features), 200)
    notes.append(f"{path.name} has {len(features):,} feature(s): {listed}.")
    return gather({path.stem: table}, set_aside, notes)


def _layout(text: str) -> tuple[str, int]:
    """The first separator that splits most rows, and how many cells the longest row has."""
    if "\0" in text:
        raise ValueError('It is not UTF-8 text. Save it as "CSV UTF-8".')
    lines = _QUOTED.sub("0", text).split("\n")
    if not (head := [line for line in lines if line.strip("\t;, ")][:_GLANCE]):
        raise ValueError("It is empty.")
    # Commas also mark decimals, and spaces thousands. Spaces separate only bare numbers.
    choices = "\t;," + " " * all(map(_is_number, head[-1].split()))
    separator = next((s for s in choices if 2 * sum(s in line for line in head) > len(head)), ",")
    width = 1 + max(line.count(separator) for line in lines)
    require_memory(16 * width * len(lines), "Reading it", "Make its rows equally long.")
    return separator, width


def _parse(
    text: bytes, separator: str, width: int, start: int = 1, plain: Sequence[int] = (), **more: Any
) -> _Cells:
    """The rows from line `start`. pandas converts the `plain` columns, or raises."""
    types = dict.fromkeys(range(width), object) | dict.fromkeys(plain, float)
    table = pd.read_csv(
        io.BytesIO(text),
        sep=separator,
        names=range(width),
        skiprows=start - 1,
        dtype=types,
        na_filter=False,
        skipinitialspace=True,
        skip_blank_lines=False,
        **more,
    )
    columns = [cells.to_numpy() for _, cells in table.items()]
    columns = [_STRIPPED(cells) if cells.dtype == object else cells for cells in columns]
    filled = np.stack([cells != "" for cells in columns], axis=1)
    rows = np.flatnonzero(filled.any(axis=1))
    return _Cells([cells[rows] for cells in columns], filled[rows], (rows + start).tolist())


def _find_table(rows: np.ndarray) -> tuple[int | None, int, set[int]]:
    """The header's row, if any, the first row of data, and the columns that are mostly numbers."""
    if len(rows) < 2:
        raise ValueError("It has fewer than two rows of data.")
    is_number = np.frompyfunc(_is_number, 1, 1)(rows).astype(bool)
    is_given = np.vectorize(lambda cell: cell.casefold() not in _MISSING)(rows)
    numeric = 2 * is_number[1:].sum(axis=0) >= is_given[1:].sum(axis=0).clip(1)
    if not numeric.any():
        has_names = any(map(is_usual_heading, rows[0])) or rows.shape[1] > 1
        return 0 if has_names else None, int(has_names), set()
    columns = set(np.flatnonzero(numeric).tolist())
    n_numbers, n_words = (each[:, numeric].sum(1) for each in (is_number, is_given & ~is_number))
    full = int(n_numbers.argmax())
    for at in range(max(full - 1, 0), min(full + 1, len(rows) - 1)):
        is_named = at > 0 and n_words[at - 1] == len(columns)
        if n_numbers[at] and _names_are_numbers(rows[at], rows[at + 1], is_named):
            return at, at + 1, columns
    worded = [at for at in range(full) if 2 * n_words[at] >= len(columns)]
    # Names are more varied than the titles and groups above them, or the units below.
    variety = {at: (any(map(is_usual_heading, rows[at])), len({*rows[at]} - {""})) for at in worded}
    named = max(worded, key=variety.__getitem__, default=-1)
    start = named + 1
    while start < full and not n_numbers[start] and (n_words[start] or not worded):
        start += 1
    return named if worded else None, start, columns


def _names_are_numbers(cells: Sequence[str], below: Sequence[str], is_named: bool) -> bool:
    """As in spectra ("id,400,410"), and where pandas wrote its default names ("0,1,2").

    Where each column `is_named` in the line above, "0,1" is a sample.
    """
    if any(map(is_usual_heading, cells)) and not any(map(is_usual_heading, below)):
        return True
    names = list(filter(_is_number, cells))
    is_counting = not is_named and names == [str(number) for number in range(len(names))]
    return is_counting and (len(names) > 3 or not all(map(str.isdigit, filter(_is_number, below))))


def _typed(cell: str) -> str:
    """With the spaces, digits and minus of a keyboard."""
    return unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")


def _is_number(cell: str) -> bool:
    return bool(_NUMBERS["."].fullmatch(typed := _typed(cell)) or _NUMBERS[","].fullmatch(typed))


def _decimal_mark(cells: Iterable[str], separator: str) -> str:
    """That of the first number that can be read in only one way."""
    doubtful = None
    for cell in (cell for cell in cells if "," in cell or "." in cell):
        marks = [mark for mark, number in _NUMBERS.items() if number.fullmatch(_typed(cell))]
        if len(marks) == 1:
            return marks[0]
        if marks and ("," in cell or separator == ";"):
            doubtful = cell
    if doubtful:
        raise ValueError(
            f"{doubtful!r} could have three decimals or a thousands mark. Save the table without "
            "thousands marks, and with another number of decimals."
        )
    return "."


def _numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """NaN where a cell is not a number."""
    is_plain = mark == "." or cells.dtype != object
    with suppress(ValueError):
        return np.array(cells if is_plain else [c.translate(_SWAP_MARKS) for c in cells], float)
    plain = str.maketrans(dict.fromkeys("., '", "") | {mark: "."})
    typed, fits = map(_typed, cells), _NUMBERS[mark].fullmatch
    return np.array([float(cell.translate(plain)) if fits(cell) else np.nan for cell in typed])


def _check_shape(body: _Cells, named: np.ndarray | None) -> None:
    if len(body.lines) < 2:
        raise ValueError("It has fewer than two rows of data.")
    extents = len(body.columns) - body.filled[:, ::-1].argmax(axis=1)
    allowed = np.bincount(extents).argmax() if named is None else np.flatnonzero(named)[-1] + 1
    for row in np.flatnonzero(extents > allowed)[:1]:
        raise ValueError(
            f"Line {body.lines[row]} has {extents[row]} cells, but the table has {allowed} "
            "column(s). Name every column, and put quotes round numbers with a decimal comma."
        )
    for line, cell in zip(body.lines[-4:], body.columns[0][-4:], strict=True):
        if cell.casefold().rstrip(":") in _SUMMARIES:
            raise _summary_error(line)


def _summary_error(line: int) -> ValueError:
    return ValueError(f"Line {line} sums up the others and is no sample. Delete it.")


def _check_column(
    title: str, role: Role, values: np.ndarray, cells: np.ndarray, lines: Sequence[int]
) -> None:
    is_text = values.dtype == object
    if role == "id" and is_text and "\N{REPLACEMENT CHARACTER}" in "".join(cells):
        raise ValueError(f'{title} has letters that are not UTF-8. Save the file as "CSV UTF-8".')
    if role == "features" and is_text:
        row = next(row for row, cell in enumerate(cells) if cell and not _is_number(cell))
        raise ValueError(
            f"{title} holds text, such as {cells[row]!r:.40} on line {lines[row]}. "
            "Leave it out (ignore), name it as the true classes (truth), or code it as numbers."
        )
    is_gap = values == "" if is_text else ~np.isfinite(values)
    if role in ("features", "truth") and is_gap.any():
        line, cell = lines[is_gap.argmax()], str(cells[is_gap.argmax()])
        found = f"{cell!r:.40}, not a finite number," if cell else "nothing"
        found = f"the true classes, but has {cell!r:.40}" if role == "truth" else found
        raise ValueError(
            f"{title} holds {found} on line {line}. "
            "Fill it in, delete the row, or leave the column out (ignore)."
        )
