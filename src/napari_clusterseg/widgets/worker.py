"""Run work off the GUI thread, with a progress bar, Cancel, and messages shown once."""

import logging
import threading
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from napari.qt.threading import create_worker
from qtpy.QtCore import QObject, QThreadPool, QTimer, Signal
from qtpy.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from napari_clusterseg import notices
from napari_clusterseg.progress import Cancelled, Progress
from napari_clusterseg.widgets.dock import Dock, button, row, text_label

T = TypeVar("T")

_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError)
_REPORT_EVERY = 100  # ms
_BRIEF = 400  # ms; work that the user did not start with Run shows no bar if it ends sooner
_LEAST_POOL = 8  # threads; Qt gives one a core, so two long runs would hold up every other dock
_LONGEST_MESSAGE = 700  # characters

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
        self, runner: "Runner", work: Callable[[Progress], Any], on_done: Callable[[Any], Any]
    ) -> None:
        super().__init__()
        self._runner = runner
        self._task = work, on_done
        self.state = "Working", 0, 1
        """The latest progress report. The bar looks at it now and then: repainting is not free."""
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
                outcome = partial(self._runner.fail, _explain(error))
            finally:
                del _current.job
        self.posted.emit(outcome)
        self.posted.emit(partial(self._runner.note, *messages))

    def _progress(self, stage: str, done: int, total: int) -> None:
        if self.is_cancelled:
            raise Cancelled
        self.state = stage, done, total

    def _say_compiling(self) -> None:
        self.state = "Compiling, this once…", 0, 1

    def _relay_warning(self, warning: tuple[Any, ...]) -> None:
        message, category, *_ = warning
        if not issubclass(category, DeprecationWarning | ResourceWarning | ImportWarning):
            self._deliver(partial(self._runner.note, str(message)))

    def _deliver(self, call: Callable[[], Any]) -> None:
        if not self.is_cancelled:
            self._runner.guarded(call)()

    def _finish(self) -> None:
        runner = self._runner
        del self._runner
        if runner.is_alive:
            runner.advance()


class Runner(QWidget):
    """The Run button and what follows from it. One job works at a time, and the newest wins."""

    finished = Signal()
    """Nothing is running any more, whether it ended, failed or was cancelled."""

    def __init__(
        self, dock: Dock, on_run: Callable[[], Any] | None = None, text: str = "Run"
    ) -> None:
        super().__init__()
        self._job: _Job | None = None
        self._next: _Job | None = None
        self._lines: list[str] = []
        self._is_busy = False
        self.has_failed = False
        self.run_button = button(text, self.guarded(on_run or self.cancel))
        self.cancel_button = button("Cancel", self._cancel_and_say)
        self.bar = QProgressBar()
        self._working = row(self.bar, self.cancel_button)
        self._label = text_label()
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        # In one row, so that a slider below does not jump away from the mouse at each run.
        controls = row(self.run_button, self._working)
        controls.layout().setStretch(1, 1)
        self.bar.setMaximumHeight(self.run_button.sizeHint().height())
        layout.addWidget(controls)
        layout.addWidget(self._label)
        self.run_button.setVisible(on_run is not None)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._show_progress)
        self._working.hide()
        self._label.hide()
        dock.closed.connect(self.cancel)

    @property
    def is_running(self) -> bool:
        return self._is_busy

    @property
    def is_alive(self) -> bool:
        """False once Qt has deleted the widget, as it does when the window closes."""
        try:
            self.objectName()
        except RuntimeError:
            return False
        return True

    @property
    def message(self) -> str:
        return "\n".join(self._lines)

    def start(
        self,
        work: Callable[[Progress], T],
        on_done: Callable[[T], Any],
        *,
        keep_message: bool = False,
    ) -> None:
        """Call `work` in a worker, then `on_done` here. Any earlier job is dropped."""
        if not keep_message:
            self.say("")
        self._next = _Job(self, work, on_done)
        self._set_busy(True)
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
            self._set_busy(False)
        else:
            self._job.start()

    def cancel(self) -> None:
        """Drop the job at once. Its thread follows at its next progress report."""
        self._next = None
        if self._job is not None:
            self._job.cancel()
        self._set_busy(False)

    def post(self, function: Callable[..., Any], *args: Any) -> None:
        """From inside `work`: call `function` on the GUI thread, unless the job was dropped."""
        _current.job.posted.emit(partial(function, *args))

    def guarded(self, function: Callable[..., Any]) -> Callable[..., None]:
        """A slot that shows the function's error here instead of raising it into Qt."""

        def slot(*args: Any) -> None:
            try:
                function(*args)
            except Exception as error:
                self.fail(_explain(error))

        return slot

    def say(self, text: str) -> None:
        """Replace the message."""
        self.has_failed = False
        self._lines = []
        self.note(text)

    def note(self, *lines: str) -> None:
        """Add those lines that the message does not have yet."""
        self._lines = list(dict.fromkeys([*self._lines, *filter(None, lines)]))
        text = self.message
        self._label.setText(text[:_LONGEST_MESSAGE] + "…" * (len(text) > _LONGEST_MESSAGE))
        self._label.setVisible(bool(text))

    def fail(self, text: str) -> None:
        self.say(f"⚠ {text}")
        self.has_failed = True

    def _show_progress(self) -> None:
        stage, done, total = ("Working", 0, 1) if self._job is None else self._job.state
        self._timer.start(_REPORT_EVERY)
        self._working.show()
        self.bar.setFormat(stage)
        self.bar.setValue(int(100 * done / total) if total else 0)

    def _cancel_and_say(self) -> None:
        self.cancel()
        self.note("Cancelled.")

    def _set_busy(self, is_busy: bool) -> None:
        if is_busy == self._is_busy:
            return
        self._is_busy = is_busy
        self.run_button.setEnabled(not is_busy)
        if not is_busy:
            self._timer.stop()
            self._working.hide()
            self.finished.emit()
        elif self.run_button.isHidden():
            self._timer.start(_BRIEF)
        else:
            self._show_progress()
