"""Work off the GUI thread: jobs, the Run button that shows them, and a method's warm-up."""

import atexit
import logging
import threading
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any, TypeAlias, TypeVar

import numpy as np
from napari.qt.threading import create_worker
from qtpy.QtCore import QEventLoop, QObject, Qt, QThreadPool, QTimer, Signal
from qtpy.QtWidgets import QLabel, QProgressBar, QWidget

from napari_clusterseg.core import notices
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Cancelled, Progress
from napari_clusterseg.methods.base import Method
from napari_clusterseg.widgets.parts.dock import Dock, button, column, row, text_label
from napari_clusterseg.widgets.parts.loading import without_full_collections
from napari_clusterseg.workflows.recipe import Recipe
from napari_clusterseg.workflows.segment import run_recipe

T = TypeVar("T")
Actions: TypeAlias = dict[str, tuple[Callable[[], Any], str]]
"""By each button's text: what it does, and its tooltip."""

_EXPECTED = (ValueError, TypeError, OSError, ImportError, MemoryError)
_POOL_THREADS = 16  # one a core would let two long runs hold up every other dock
_STACK_BYTES = 2**24  # as Python's threads get on macOS, where Qt's 512 KB is too little for LLVM
_STARTING = "Working", 0, 1
_REPORT_EVERY = 250  # ms; each repaint composes the whole window anew
_BRIEF = 400  # ms; work that the user did not start with Run shows no bar if it ends sooner
_SETTLING = 100  # ms, for a dock or a result to be drawn
_LONGEST_MESSAGE = 700  # characters
_LINK = '<a href="{0}" style="color: #3d95e8; white-space: nowrap">{0}</a>'  # suits both themes
_SIDE = 48  # pixels, of the warm-up's picture

_current = threading.local()
_working: set["_Job"] = set()
_warm: set[str] = set()


@cache
def pool() -> QThreadPool:
    """The docks' own threads. Those of Qt's shared pool keep the stack that they began with."""
    threads = QThreadPool()
    threads.setMaxThreadCount(_POOL_THREADS)
    threads.setStackSize(_STACK_BYTES)
    atexit.register(_end_jobs)
    return threads


def _end_jobs() -> None:
    """Python aborts if it ends while one of Qt's threads is still running Python code."""
    for job in _working:
        job.cancel()
    pool().waitForDone()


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
        self._worker = create_worker(self._clusterseg_run, _start_thread=False)
        self._worker.warned.connect(self._relay_warning)
        self._worker.finished.connect(self._finish)
        _working.add(self)
        pool().start(self._worker)

    def cancel(self) -> None:
        self._worker.quit()

    @property
    def is_cancelled(self) -> bool:
        """Also true once napari has asked the worker to quit, as it does when the window closes."""
        return self._worker.abort_requested

    def _clusterseg_run(self) -> None:
        from napari_clusterseg.numerics.compiled import on_compiling

        work, on_done = self._task
        del self._task  # napari keeps every worker for as long as the window lives.
        _current.job = self
        with notices.collecting() as messages, on_compiling(self._say_compiling):
            try:
                outcome = partial(on_done, work(self._progress))
            except Cancelled:
                return
            except Exception as error:
                outcome = partial(self._fail, error)
            finally:
                del _current.job
        self.posted.emit(outcome)
        for message in messages:
            self.posted.emit(partial(self._warn, message))

    def _fail(self, error: Exception) -> None:
        self._jobs.failed.emit(_explain(error))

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
        _working.discard(self)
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


class Runner(QWidget):
    """Shows a dock's `Jobs`. It has a Run button only if there is an `on_run`."""

    def __init__(self, dock: Dock, on_run: Callable[[], Any] | None = None) -> None:
        super().__init__()
        self._jobs = jobs = Jobs(dock)
        self.started, self.finished = jobs.started, jobs.finished
        self.cancel, self.guarded = jobs.cancel, jobs.guarded
        self.post, self.follow_up = jobs.post, jobs.follow_up
        self._lines: list[str] = []
        self.has_failed = False
        self.run_button: Any = on_run and button("Run", self.guarded(on_run))
        self.cancel_button = button("Cancel", self._cancel_and_say)
        self.bar = QProgressBar()
        self.bar.setMaximumHeight(self.cancel_button.sizeHint().height())
        self._working = row(self.bar, self.cancel_button)
        self._label = text_label()
        self._offered: dict[str, Callable[[], Any]] = {}
        self.links = QLabel(wordWrap=True, visible=False)
        self.links.setTextInteractionFlags(Qt.TextInteractionFlag.TextBrowserInteraction)
        self.links.linkActivated.connect(self.guarded(lambda text: self._offered[text]()))
        # In one row, so that a slider below does not jump away from the mouse at each run.
        controls = row(*filter(None, [self.run_button]))
        controls.layout().addWidget(self._working, 1)
        column(controls, self._label, self.links, within=self)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._show_progress)
        self._working.hide()
        self._label.hide()
        jobs.started.connect(self._show_start)
        jobs.finished.connect(self._show_end)
        jobs.failed.connect(self.fail)
        jobs.warned.connect(self.note)

    @property
    def is_running(self) -> bool:
        return self._jobs.is_running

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
        if not keep_message:
            self.say("")
        self._jobs.start(work, on_done)

    def buttons(self, actions: Actions) -> dict[str, Any]:
        """Their errors show here."""
        return {text: button(text, self.guarded(act), tip) for text, (act, tip) in actions.items()}

    def beside(self) -> Jobs:
        """For work that must not overtake a run. It has no bar, and its errors show here."""
        jobs = Jobs(self._jobs.parent())
        jobs.failed.connect(self.fail)
        jobs.warned.connect(self.note)
        return jobs

    def wait(self) -> None:
        """Handle the viewer's events until nothing is running."""
        if self.is_running:
            loop = QEventLoop()
            self.finished.connect(loop.quit)
            loop.exec()

    def say(self, *lines: str) -> None:
        """Replace the message."""
        self.has_failed = False
        self._lines = []
        self.note(*lines)

    def offer(self, steps: dict[str, Callable[[], Any]]) -> None:
        """Show what could be done next, as links that stay until others are offered."""
        self._offered = steps
        self.links.setText("Next: " + ", ".join(map(_LINK.format, steps)))
        self.links.setVisible(bool(steps))

    def note(self, *lines: str) -> None:
        """Add those lines that the message does not have yet."""
        self._lines = list(dict.fromkeys([*self._lines, *filter(None, lines)]))
        text = self.message
        self._label.setText(text[:_LONGEST_MESSAGE] + "…" * (len(text) > _LONGEST_MESSAGE))
        self._label.setVisible(bool(text))

    def fail(self, text: str) -> None:
        self.say(f"⚠ {text}")
        self.has_failed = True

    def _show_start(self) -> None:
        if self.run_button is None:
            self._timer.start(_BRIEF)
        else:
            self.run_button.setEnabled(False)
            self._show_progress()

    def _show_progress(self) -> None:
        stage, done, total = self._jobs.state
        self._timer.start(_REPORT_EVERY)
        self._working.show()
        self.bar.setFormat(stage)
        self.bar.setValue(int(100 * done / total) if total else 0)

    def _show_end(self) -> None:
        self._timer.stop()
        self._working.hide()
        if self.run_button is not None:
            self.run_button.setEnabled(True)

    def _cancel_and_say(self) -> None:
        self.cancel()
        self.note("Cancelled.")


def import_for_labels() -> None:
    """In a worker: import what napari's first labels layer would import on the GUI thread."""
    for module in ("pandas", "skimage.color.colorconv"):
        import_module(module)


@without_full_collections()
def _rehearse(method: Method, progress: Progress) -> None:
    picture = np.random.default_rng(0).integers(0, 60, (_SIDE, _SIDE, 3), np.uint8)
    picture[:, _SIDE // 2 :] += 150
    for data in (picture[..., 0], picture):
        result = run_recipe(Recipe(method), Image.from_array(data), progress)
    if method.finds_objects:
        result.measure(progress)
    else:
        result.noise  # noqa: B018
        hints = np.zeros((_SIDE, _SIDE), np.uint16)
        hints[:4, :4], hints[:4, -4:] = 1, 2
        run_recipe(Recipe(method), Image.from_array(picture, hints=hints), progress)
    import_for_labels()
    import_module("matplotlib.figure")
    _warm.add(method.name)


class WarmUp(Jobs):
    """Loads or compiles kernels while the user chooses settings. A run reports any fault."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._wanted = ""
        self._soon = dock.timer(super().advance)
        self.failed.connect(lambda _: _warm.add(self._wanted))

    def advance(self) -> None:
        """Not at once: loading is Python's work, with which drawing would have to take turns."""
        self._soon.start(_SETTLING)

    def prepare(self, method: Method) -> None:
        is_underway = self.is_running and method.name == self._wanted
        if not (method.name in _warm or is_underway):
            self._wanted = method.name
            self.start(partial(_rehearse, method), lambda _: None)
