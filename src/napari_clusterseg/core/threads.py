"""Spread kernels over the cores, with results that do not depend on the number of threads."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from typing import Any, TypeVar

from napari_clusterseg.core.progress import Progress, silent

Item = TypeVar("Item")
T = TypeVar("T")

_busy: ContextVar[bool] = ContextVar("busy", default=False)
_blas_lock = threading.Lock()


def n_threads() -> int:
    """CLUSTERSEG_THREADS if it is set, else the number of cores that this process may use."""
    if wanted := os.environ.get("CLUSTERSEG_THREADS"):
        try:
            return max(1, int(wanted))
        except ValueError:
            raise ValueError(f"CLUSTERSEG_THREADS={wanted!r} should be a whole number.") from None
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def _pool(size: int, process_id: int) -> ThreadPoolExecutor:
    # Keyed on the process, because a forked child inherits the pool but not its threads.
    return ThreadPoolExecutor(size, thread_name_prefix="clusterseg")


@cache
def _blas_libraries(with_scipy: bool) -> Any:
    """Finding them takes milliseconds, so look again only once SciPy has loaded its own."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. On small matrices its others only spin, on cores that we need."""
    libraries = _blas_libraries("scipy.linalg._fblas" in sys.modules)
    with ExitStack() as limit:
        # The setting may be the whole process's. Leave one that another run holds: to restore it
        # after that run had ended would keep BLAS at one thread for good.
        with _blas_lock:
            if free := [lib.filepath for lib in libraries.lib_controllers if lib.num_threads > 1]:
                limit.enter_context(libraries.select(filepath=free).limit(limits=1))
        yield


def unshared(work: Callable[..., T], *arguments: Any) -> T:
    """Call `work` so that it, and the threads that inherit its context, spread nothing further."""
    context = copy_context()
    context.run(_busy.set, True)
    return context.run(work, *arguments)


def map_threads(
    work: Callable[[Item], T],
    items: Sequence[Item],
    progress: Progress = silent,
    stage: str = "",
    *,
    at_once: int = sys.maxsize,
) -> list[T]:
    """Apply `work` to each item on all cores. Nested calls stay on their own thread."""
    n_workers = 1 if len(items) == 1 or _busy.get() else min(n_threads(), len(items), at_once)
    if n_workers > 1:
        return _share(work, items, n_workers - 1, progress, stage)
    results = []
    for done, item in enumerate(items):
        progress(stage, done, len(items))
        results.append(work(item))
    return results


@one_blas_thread()
def _share(
    work: Callable[[Item], T], items: Sequence[Item], n_helpers: int, progress: Progress, stage: str
) -> list[T]:
    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))
    lock = threading.Lock()
    failed = threading.Event()

    def drain(report: Progress) -> None:
        try:
            while not failed.is_set():
                with lock:
                    index = next(waiting, None)
                if index is None:
                    return
                report(stage, index, len(items))
                results[index] = work(items[index])
        except BaseException:
            failed.set()
            raise

    progress(stage, 0, len(items))  # The helpers may take every item before the caller takes one.
    helpers = [
        _pool(n_threads() - 1, os.getpid()).submit(copy_context().run, unshared, drain, silent)
        for _ in range(n_helpers)
    ]
    try:
        # The caller works too, so a pool that another run has filled cannot stall this one.
        unshared(drain, progress)
    finally:
        started = [helper for helper in helpers if not helper.cancel()]
        wait(started)
    for helper in started:
        helper.result()
    return results


@one_blas_thread()
def alongside(main: Callable[[], T], aside: Callable[[], Item]) -> tuple[T, Item]:
    """Both results. `aside` takes a spare core, if there is one, and `main` may use the others."""
    if _busy.get() or n_threads() == 1:
        return main(), aside()
    helper = _pool(n_threads() - 1, os.getpid()).submit(copy_context().run, unshared, aside)
    try:
        result = main()
    finally:
        if not helper.cancel():
            wait([helper])
    return result, aside() if helper.cancelled() else helper.result()


def map_strips(
    work: Callable[[int, int], T],
    length: int,
    strip: int,
    progress: Progress = silent,
    stage: str = "",
    *,
    at_once: int = sys.maxsize,
) -> list[T]:
    """Call ``work(start, stop)`` on all cores, for fixed strips of at most `strip` items."""
    n_strips = max(1, -(-length // strip))
    strip = max(1, -(-length // n_strips))  # Even, or the second of two would be a mere rest.
    starts = range(0, length, strip)
    return map_threads(
        lambda at: work(at, min(at + strip, length)), starts, progress, stage, at_once=at_once
    )
