"""The folder of an export. It knows which files are its own, and replaces no others."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from napari_clusterseg.io.folders import EXPORT_RECORD
from napari_clusterseg.io.writing import naming, writing

_ADVICE = "Export to another folder."
_DRAFTS = ".clusterseg-export-"  # Unlike those of `writing`, which another program may be using.


class _Contents(BaseModel):
    format: str
    source: str
    """A checksum that tells one project's exports from another's."""
    files: dict[str, tuple[int, int]] = {}
    """The `_stamp` of each, by its path within the folder."""


def _stamp(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


class Destination:
    """Gathers an export's files out of sight, until all are written."""

    def __init__(self, folder: Path, format: str, source: str) -> None:
        self._folder, self._contents = folder, _Contents(format=format, source=source)
        self._drafts = folder / f"{_DRAFTS}{secrets.token_hex(4)}"
        self._names: list[str] = []
        self._earlier = self._replaceable()

    def file(self, name: str) -> Path:
        """Where to write the file that will have this path within the folder."""
        if name not in self._earlier and os.path.lexists(self._folder / name):
            raise FileExistsError(f"{self._folder / name} is not from an export. {_ADVICE}")
        self._names.append(name)
        (self._drafts / name).parent.mkdir(parents=True, exist_ok=True)
        return self._drafts / name

    @contextmanager
    def replacing(self) -> Iterator[None]:
        """If the block succeeds, its files take the place of the earlier export's."""
        is_new = not self._folder.exists()
        for abandoned in self._folder.glob(f"{_DRAFTS}*"):  # by an export that was killed
            shutil.rmtree(abandoned, ignore_errors=True)
        try:
            with naming(self._folder):
                self._drafts.mkdir(parents=True)
            yield
            self._put_in_place()
        finally:
            shutil.rmtree(self._drafts, ignore_errors=True)
            if is_new:
                with suppress(OSError):  # It is not empty.
                    self._folder.rmdir()

    def _replaceable(self) -> set[str]:
        """The files of the earlier export, if it is the same kind and as it was written."""
        record = self._folder / EXPORT_RECORD
        if not record.exists():
            return set()
        try:
            earlier = _Contents.model_validate_json(record.read_bytes())
        except ValidationError:
            raise FileExistsError(f"{record} is damaged. {_ADVICE}") from None
        names = {name for name in earlier.files if (self._folder / name).exists()}
        if names and earlier.format != self._contents.format:
            raise FileExistsError(f"{self._folder} holds a {earlier.format} export. {_ADVICE}")
        if names and earlier.source != self._contents.source:
            raise FileExistsError(
                f"{self._folder} holds the export of another project or folder. {_ADVICE}"
            )
        for name in sorted(names):
            if _stamp(self._folder / name) != earlier.files[name]:
                raise FileExistsError(
                    f"{self._folder / name} has been changed since it was exported. {_ADVICE}"
                )
        return names

    def _put_in_place(self) -> None:
        """In this order, a kill leaves files missing, but none stale or unaccounted for."""
        self._contents.files = {name: _stamp(self._drafts / name) for name in self._names}
        for name in self._replaceable():
            (self._folder / name).unlink()
            with suppress(OSError):  # Its folders go too, as far as they are empty.
                os.removedirs((self._folder / name).parent)
        with writing(self._folder / EXPORT_RECORD, overwrite=True) as draft:
            draft.write_text(self._contents.model_dump_json(), encoding="utf-8")
        for name in self._names:
            (self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self._drafts / name).rename(self._folder / name)
