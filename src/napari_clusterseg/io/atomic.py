"""Writes that leave either the whole new file or what was there before."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def writing(path: str | Path, *, overwrite: bool) -> Iterator[Path]:
    """Yield a hidden path with the same name, and move it to `path` if the block succeeds."""
    path = Path(path)
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} already exists. Choose another name, or ask to overwrite.")
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".clusterseg-", dir=path.parent))
    try:
        draft = scratch / path.name
        yield draft
        if draft.is_dir() and path.is_dir():
            path.replace(scratch / f"{path.name}.old")  # A folder cannot be replaced in one step.
        draft.replace(path)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
