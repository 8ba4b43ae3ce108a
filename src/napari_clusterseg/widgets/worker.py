"""Jobs as the user sees them: Run, a progress bar, Cancel, and messages shown once."""

from collections.abc import Callable
from typing import Any

from qtpy.QtCore import QTimer
from qtpy.QtWidgets import QProgressBar, QVBoxLayout, QWidget

from napari_clusterseg.progress import Progress
from napari_clusterseg.widgets.dock import Dock, button, row, text_label
from napari_clusterseg.widgets.jobs import Jobs, T

_REPORT_EVERY = 250  # ms; each repaint composes the whole window anew
_BRIEF = 400  # ms; work that the user did not start with Run shows no bar if it ends sooner
_LONGEST_MESSAGE = 700  # characters


class Runner(QWidget):
    """Shows a dock's `Jobs`. It has a Run button only if there is an `on_run`."""

    def __init__(self, dock: Dock, on_run: Callable[[], Any] | None = None) -> None:
        super().__init__()
        self._jobs = jobs = Jobs(dock)
        self.finished, self.cancel, self.guarded = jobs.finished, jobs.cancel, jobs.guarded
        self.post, self.follow_up = jobs.post, jobs.follow_up
        self._lines: list[str] = []
        self.has_failed = False
        self.run_button: Any = on_run and button("Run", self.guarded(on_run))
        self.cancel_button = button("Cancel", self._cancel_and_say)
        self.bar = QProgressBar()
        self.bar.setMaximumHeight(self.cancel_button.sizeHint().height())
        self._working = row(self.bar, self.cancel_button)
        self._label = text_label()
        # In one row, so that a slider below does not jump away from the mouse at each run.
        controls = row(*filter(None, [self.run_button]))
        controls.layout().addWidget(self._working, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.addWidget(controls)
        layout.addWidget(self._label)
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

    def say(self, *lines: str) -> None:
        """Replace the message."""
        self.has_failed = False
        self._lines = []
        self.note(*lines)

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
