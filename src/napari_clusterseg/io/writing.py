"""Write files whole or not at all, and tables so that a spreadsheet opens them as meant."""

import csv
import io
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.io.formats import suffix_of

_FORMULA_STARTS = ("=", "+", "-", "@")


@contextmanager
def writing(path: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden path with the same suffix, and move it to `path` if the block succeeds.

    The hidden path is short, since Windows allows 260 characters. Errors name `path` instead.
    """
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Choose another name, or ask to overwrite.")
    # On Windows, tempfile's folders are private to their owner, and so is all that is moved out of
    # them. It also retries without end where writing is not allowed.
    scratch = path.parent / f".clusterseg-{secrets.token_hex(4)}"
    with naming(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch.mkdir()
        try:
            draft = scratch / f"a{suffix_of(path) or path.suffix}"
            yield draft
            if draft.is_dir() and path.is_dir():
                _replace_folder(path, draft)
            else:
                draft.replace(path)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _replace_folder(path: Path, draft: Path) -> None:
    """In two steps. Between them the old one waits in plain sight, in case we are killed."""
    old = path.with_name(f"replaced-{secrets.token_hex(4)}{suffix_of(path)}")
    try:
        path.replace(old)
        draft.replace(path)
    finally:
        if not draft.exists():
            shutil.rmtree(old, ignore_errors=True)
        elif old.exists():
            try:
                old.rename(path)
            except OSError as error:
                raise OSError(f"What it held is now in {old}") from error


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Say of any error in the block that this path cannot be written, and why."""
    try:
        yield
    except OSError as error:
        # numpy reports a full disk only as "4096 requested and 0 written".
        cause = "The disk is full" if " requested and " in str(error) else error.strerror or error
        named = type(error)(f"Cannot write {path}. {str(cause).removesuffix('.')}.")
        named.errno = error.errno
        raise named from error


def csv_text(table: Any, delimiter: str = ",") -> str:
    """A DataFrame, or a mapping from names to columns, as text. Missing values are left empty."""
    names = list(table)
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter)
    writer.writerow(map(_cell, names))
    writer.writerows(zip(*(_cells(table[name]) for name in names), strict=True))
    return text.getvalue()


def write_csv(path: str | Path, table: Any, *, overwrite: bool) -> None:
    """Save a table, whole or not at all. Excel needs the byte-order mark to read accents."""
    with writing(path, overwrite=overwrite) as draft:
        draft.write_text(csv_text(table), encoding="utf-8-sig", errors="replace", newline="")


def _cells(column: Any) -> Iterable[Any]:
    """A column of plain numbers needs no look at each cell."""
    if getattr(column, "dtype", None) in ("float64", "int64") and not np.isnan(column).any():
        return column.tolist()
    return map(_cell, column)


def _cell(value: Any) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = "" if value is None else str(value)
    if not isinstance(value, str | Path):
        return "" if text in ("nan", "<NA>") else text
    is_formula = text.lstrip().startswith(_FORMULA_STARTS) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text
