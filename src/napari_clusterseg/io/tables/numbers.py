"""Numbers as spreadsheets write them: with a decimal point or comma, and thousands marks."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np

from napari_clusterseg.arrays import Floats

_MINUS_SIGN = "\N{MINUS SIGN}"
_STYLES = {
    mark: re.compile(
        rf"[+-]?(?=\{mark}?\d)([1-9]\d{{0,2}}([{thousands} ']\d{{3}})+|\d*)"
        rf"(\{mark}\d*)?([eE][+-]?\d+)?"
    )
    for mark, thousands in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return bool(_marks_that_fit(cell))


def decimal_mark(cells: Iterable[str], separator: str) -> str:
    """The decimal mark of the first number that can be read in only one way."""
    doubtful = None
    for cell in cells:
        if "," in cell or "." in cell:
            marks = _marks_that_fit(cell)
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


def as_numbers(cells: Sequence[str], mark: str) -> Floats:
    """NaN where a cell is not a number."""
    if mark == ".":
        try:
            return np.array(cells, dtype=np.float64)
        except ValueError:
            pass
    plain = str.maketrans({".": "", ",": "", " ": "", "'": "", mark: "."})
    fits = _STYLES[mark].fullmatch
    return np.array([float(c.translate(plain)) if fits(c) else np.nan for c in map(_typed, cells)])


def _marks_that_fit(cell: str) -> list[str]:
    return [mark for mark, style in _STYLES.items() if style.fullmatch(_typed(cell))]


def _typed(cell: str) -> str:
    """With the spaces, digits and minus of a keyboard."""
    return unicodedata.normalize("NFKC", cell).replace(_MINUS_SIGN, "-")
