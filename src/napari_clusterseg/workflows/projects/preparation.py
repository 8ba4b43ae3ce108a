"""Work through a folder on a background thread, and pool its regions as they come."""

import threading
from contextlib import suppress

from napari_clusterseg.core import notices
from napari_clusterseg.core.progress import Cancelled, Progress
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.workflows.projects.catalogue import Catalogue, ImageProblem, cache_name
from napari_clusterseg.workflows.projects.pool import POOL_SIZE, Glimpse, Pool

_IN_A_HURRY, _FIRST, _LATER = 4, 32, 256  # images, after which they are pooled
_BATCH = 12  # images; the end of the program waits for no more
_AT_ONCE = 4  # images, which bounds the memory
_GLIMPSED = 48  # regions of each image that stay in memory, at least
_POLL = 0.1  # seconds


class Preparation:
    """It starts at once, and ends when all is done, on `close`, or with the program."""

    def __init__(self, catalogue: Catalogue, hurry: bool) -> None:
        self.catalogue = catalogue
        self._glimpses: dict[str, Glimpse] = {}
        self._tried: set[str] = set()
        self._pool: Pool | None = None
        self._failure: Exception | None = None
        self._has_pool, self._is_closed = threading.Event(), threading.Event()
        stops = (_IN_A_HURRY,) * hurry + (_FIRST, _LATER, len(catalogue.paths))
        self._thread = threading.Thread(target=self._run, args=[stops], name="clusterseg project")
        self._thread.start()

    @property
    def prepared(self) -> tuple[int, int]:
        """Images that cannot be read count too. The last one counts once all are pooled."""
        total = len(self.catalogue.paths)
        return (
            min(len(self._tried), max(0, total - 1)) if self._thread.is_alive() else total
        ), total

    def close(self) -> None:
        self._is_closed.set()
        self._thread.join()

    def wait(self, progress: Progress) -> None:
        while self._thread.is_alive():
            progress("Preparing images", *self.prepared)
            self._thread.join(_POLL)
        if self._failure:
            raise self._failure

    def pool(self) -> Pool:
        """The newest one. It waits for the first."""
        while not self._has_pool.wait(_POLL):  # On Windows, Ctrl+C ends no endless wait.
            pass
        if self._failure:
            raise self._failure
        if self._pool:
            return self._pool
        if self._is_closed.is_set():
            raise ValueError("The project was closed. Open it again.")
        reasons = list(self.catalogue.problems.values())[:3]
        raise ValueError(" ".join(["No image of the folder can be used.", *reasons]))

    def _stop_if_closed(self, *_: object) -> None:
        if self._is_closed.is_set() or not threading.main_thread().is_alive():
            raise Cancelled

    def _run(self, stops: tuple[int, ...]) -> None:
        try:
            with suppress(Cancelled), notices.collecting():
                self._prepare_all(stops)
        except Exception as error:
            self._failure = error
        finally:
            self._has_pool.set()

    def _prepare_all(self, stops: tuple[int, ...]) -> None:
        # The cached come first, so a reopened project goes on from the pool that it had.
        # Among the others, the first few are a fair sample of the folder.
        is_new = {name: not self.catalogue.is_cached(name) for name in self.catalogue.paths}
        waiting = sorted(is_new, key=lambda name: (is_new[name], cache_name(name)))
        n_cached = len(is_new) - sum(is_new.values())
        at_once = 1 if self.catalogue.is_learned else _AT_ONCE
        for stop in stops:
            while waiting and (lack := max(stop, n_cached) - len(self._glimpses)) > 0:
                batch, waiting = waiting[: min(lack, _BATCH)], waiting[min(lack, _BATCH) :]
                map_threads(self._prepare, batch, self._stop_if_closed, at_once=at_once)
            if len(self._glimpses) > len(self._pool.glimpses if self._pool else ()):
                self._pool = Pool.of(self._glimpses, self._stop_if_closed)
                self._has_pool.set()

    def _prepare(self, name: str) -> None:
        with suppress(ImageProblem):
            glimpse = Glimpse.of(self.catalogue.description(name, self._stop_if_closed))
            count = max(_GLIMPSED, POOL_SIZE // len(self.catalogue.paths))
            self._glimpses[name] = glimpse.first(count)
        self._tried.add(name)
