"""Run work off the GUI thread, one job at a time."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QThreadPool, Signal

from napari_clusterseg import notices
from napari_clusterseg.progress import Cancelled, Progress
from napari_clusterseg.widgets.dock import Dock

T = TypeVar("T")

_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError)
_LEAST_POOL = 8  # threads; Qt gives one a core, so two long runs would hold up every other dock
_STARTING = "Working", 0, 1

_current = threading.local()


def _explain(error: Exception) -> str:
    if isinstance(error, _EXPECTED) and str(error):
        return str(error)
    logging.getLogger(__name__).error("A run failed unexpectedly.", exc_info=error)
    return f"Unexpected {type(error).__name__}: {error}"


class _Job(QObject):
    """One call of `work` in a napari worker. All that it says reaches the GUI thread in order."""

    posted = Signal(object)

    def __init__(
        self, jobs: "Jobs", work: Callable[[Progress], Any], on_done: Callable[[Any], Any]
    ) -> None:
        super().__init__()
        self._jobs = jobs
        self._task = work, on_done
        self.state = _STARTING
        self._worker: Any = None
        self.posted.connect(self._deliver)

    def start(self) -> None:
        pool = QThreadPool.globalInstance()
        pool.setMaxThreadCount(max(pool.maxThreadCount(), _LEAST_POOL))
        self._worker = create_worker(self._clusterseg_run, _start_thread=False)
        self._worker.warned.connect(self._relay_warning)
        self._worker.finished.connect(self._finish)
        self._worker.start()

    def cancel(self) -> None:
        self._worker.quit()

    @property
    def is_cancelled(self) -> bool:
        """Also true once napari has asked the worker to quit, as it does when the window closes."""
        return self._worker.abort_requested

    def _clusterseg_run(self) -> None:
        from napari_clusterseg.compiled import on_compiling

        work, on_done = self._task
        del self._task  # napari keeps every worker for as long as the window lives.
        _current.job = self
        with notices.collecting() as messages, on_compiling(self._say_compiling):
            try:
                outcome = partial(on_done, work(self._progress))
            except Cancelled:
                return
            except Exception as error:
                outcome = partial(self._fail, _explain(error))
            finally:
                del _current.job
        self.posted.emit(outcome)
        for message in messages:
            self.posted.emit(partial(self._warn, message))

    def _fail(self, text: str) -> None:
        self._jobs.failed.emit(text)

    def _warn(self, text: str) -> None:
        self._jobs.warned.emit(text)

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.state = stage, done, total

    def _say_compiling(self) -> None:
        self.state = "Compiling, this once…", 0, 1

    def _relay_warning(self, warning: tuple[Any, ...]) -> None:
        message, category, *_ = warning
        if not issubclass(category, DeprecationWarning | ResourceWarning | ImportWarning):
            self._deliver(partial(self._warn, str(message)))

    def _deliver(self, call: Callable[[], Any]) -> None:
        if not self.is_cancelled:
            self._jobs.guarded(call)()

    def _finish(self) -> None:
        jobs = self._jobs
        del self._jobs
        if jobs.is_alive:
            jobs.advance()


class Jobs(QObject):
    """One job works at a time, and the newest wins. All end when the dock closes."""

    started = Signal()
    finished = Signal()
    """Nothing is running any more, whether it ended, failed or was cancelled."""
    failed = Signal(str)
    warned = Signal(str)

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self.is_running = False
        self._job: _Job | None = None
        self._next: _Job | None = None
        dock.closed.connect(self.cancel)

    @property
    def state(self) -> tuple[str, int, int]:
        """The latest progress report."""
        return _STARTING if self._job is None or self._job.is_cancelled else self._job.state

    @property
    def is_alive(self) -> bool:
        """False once Qt has deleted the dock, as it does when the window closes."""
        try:
            self.objectName()
        except RuntimeError:
            return False
        return True

    def start(self, work: Callable[[Progress], T], on_done: Callable[[T], Any]) -> None:
        """Call `work` in a worker, then `on_done` here. Any earlier job is dropped."""
        self._next = _Job(self, work, on_done)
        self._set_running(True)
        if self._job is None:
            self.advance()
        else:
            self._job.cancel()

    def follow_up(self, work: Callable[[Progress], None]) -> None:
        """From inside `on_done`: go on with more work, as part of the same run."""
        self._next = _Job(self, work, lambda _: None)

    def advance(self) -> None:
        """The last job has left its thread: start the one that waits, if any."""
        self._job, self._next = self._next, None
        if self._job is None:
            self._set_running(False)
        else:
            self._job.start()

    def cancel(self) -> None:
        """Drop the job at once. Its thread follows at its next progress report."""
        self._next = None
        if self._job is not None:
            self._job.cancel()
        self._set_running(False)

    def post(self, function: Callable[..., Any], *args: Any) -> None:
        """From inside `work`: call `function` on the GUI thread, unless the job was dropped."""
        _current.job.posted.emit(partial(function, *args))

    def guarded(self, function: Callable[..., Any]) -> Callable[..., None]:
        """A slot that announces the function's error instead of raising it into Qt."""

        def slot(*args: Any) -> None:
            try:
                function(*args)
            except Exception as error:
                self.failed.emit(_explain(error))

        return slot

    def _set_running(self, is_running: bool) -> None:
        if is_running != self.is_running:
            self.is_running = is_running
            (self.started if is_running else self.finished).emit()
