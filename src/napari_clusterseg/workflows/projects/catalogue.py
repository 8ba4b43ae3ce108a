"""A folder's images by name, described when first asked for, with the descriptions kept on disk."""

import hashlib
import threading
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.progress import Cancelled, Progress, silent
from napari_clusterseg.io.writing import writing
from napari_clusterseg.prepare.learned import DEFAULT_MODEL, load_encoder
from napari_clusterseg.workflows.projects.description import VERSION, Description
from napari_clusterseg.workflows.projects.reading import Fingerprint, Reduced, read_picture

_RECENT, _RECENT_IN_FULL = 48, 2  # images that stay in memory
_network_lock = threading.Lock()  # The network uses all cores by itself.


class ImageProblem(ValueError):
    """One image is missing, broken or changed. The others are not affected."""


class Catalogue:
    """One listing of a folder. `check` may refuse an image by its name and fingerprint."""

    def __init__(
        self,
        paths: Mapping[str, Path],
        is_learned: bool,
        cache: Path | None = None,
        check: Callable[[str, Fingerprint], None] = lambda *_: None,
    ) -> None:
        self.paths = paths
        self.is_learned = is_learned
        self.problems: dict[str, str] = {}
        self._cache, self._check = cache, check
        self._described = _recent(_RECENT, self._describe)
        self._pictures = _recent(_RECENT_IN_FULL, self._read_picture)
        self._full_size_ids = _recent(_RECENT_IN_FULL, self._place_borders)

    @contextmanager
    def _blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except Cancelled:
            raise
        except Exception as error:  # Whatever it is, the other images go on.
            cause = missing(name) if type(error) is FileNotFoundError else str(error)
            is_named = Path(name).name in cause
            self.problems[name] = cause if is_named else f"Cannot label {name}. {cause}"
            raise ImageProblem(self.problems[name]) from error

    def description(self, name: str, progress: Progress = silent) -> Description:
        """Of the file as it is now."""
        if name not in self.paths:
            raise ImageProblem(missing(name))
        with self._blaming(name):
            status = self.paths[name].stat()
        found = self._described((name, status.st_size, status.st_mtime_ns), progress)
        with self._blaming(name):
            self._check(name, found.fingerprint)
        self.problems.pop(name, None)
        return found

    def is_cached(self, name: str) -> bool:
        return self._cache is not None and (self._cache / cache_name(name)).exists()

    def _describe(self, key: tuple[str, int, int], progress: Progress) -> Description:
        name, stamp = key[0], [VERSION, *key[1:]]
        file = self._cache and self._cache / cache_name(name)
        if file and (found := _recall(file, stamp)):
            return found
        with _network_lock if self.is_learned else nullcontext(), notices.collecting():
            if self.is_learned:  # If it cannot be had, that is no fault of this image.
                load_encoder(DEFAULT_MODEL, progress)
            with self._blaming(name):
                found = Description.of(Reduced.read(self.paths[name]), self.is_learned, progress)
        if file:
            # A full disk, or another viewer that is reading the file, only costs time later.
            with suppress(OSError), writing(file, overwrite=True) as draft:
                np.savez(draft, stamp=np.array(stamp), **found.arrays)
        return found

    def picture(self, name: str, description: Description) -> Integers:
        """At full size. Callers must not change it."""
        return self._pictures((name, description))

    def _read_picture(self, key: tuple[str, Description]) -> Integers:
        name, description = key
        with self._blaming(name):
            picture = read_picture(self.paths[name])
            if picture.shape[:2] != description.shape:
                raise ValueError(f"{name} changed while it was being labelled.")
        return picture

    def full_size_ids(self, name: str, description: Description) -> Integers:
        """Each pixel's superpixel."""
        is_whole = description.factor == 1
        return description.ids if is_whole else self._full_size_ids((name, description))

    def enlarged(self, name: str, description: Description, table: np.ndarray) -> np.ndarray:
        """Each full-size pixel's entry in a table of the superpixels."""
        return table[self.full_size_ids(name, description)]

    def _place_borders(self, key: tuple[str, Description]) -> Integers:
        return key[1].full_size_ids(self.picture(*key))


def missing(name: str) -> str:
    return f"{name} is not in the folder."


def cache_name(name: str) -> str:
    """Short, for Windows, and in no relation to the order of the images."""
    return f"{hashlib.sha256(name.encode()).hexdigest()[:20]}.npz"


def _recent(count: int, work: Callable[..., Any]) -> Callable[..., Any]:
    """Remember results by the first argument. Two threads never work on the same one."""
    return cached(LRUCache(count), lambda key, *_: key, condition=threading.Condition())(work)


def _recall(file: Path, stamp: list[int]) -> Description | None:
    """None if it is absent, damaged or out of date."""
    damage = OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile
    with suppress(*damage), file.open("rb") as stream, np.load(stream) as arrays:
        if arrays["stamp"].tolist() == stamp:
            return Description.from_arrays(arrays)
    return None
