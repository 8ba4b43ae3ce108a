"""An open project in the viewer: changes go to it in order, and the canvas follows."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np
from pydantic import BaseModel, Field
from qtpy.QtCore import QObject, Qt, Signal

from napari_clusterseg.core.progress import Progress
from napari_clusterseg.io.writing import writing
from napari_clusterseg.widgets.labelling.canvas import ProjectLayers
from napari_clusterseg.widgets.labelling.sight import Sight, look_at
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.projects import Action, Project

T = TypeVar("T")

_BOOKMARK = "viewer.json"
_RETRY = 30  # ms
_LINGER = 150  # ms before a new image is read at full size, which a quick user may never need


class Bookmark(BaseModel):
    """Where the user is. It is kept in the project's folder."""

    page: Literal["Questions", "Review", "Export"] = "Questions"
    image: str = ""
    tool: Literal["Region", "Brush", "Object"] = "Region"
    coarseness: int = Field(1, ge=0, le=Project.COARSEST)
    class_id: int = 1
    recalled: Action | None = Field(None, exclude=True)
    """An earlier answer, whose question shows in place of a new one."""


class Session(QObject):
    """Never holds the viewer. Looking may be overtaken and dropped, but no change ever is."""

    _updated = Signal()
    _changed = Signal(object)

    def __init__(self, dock: Dock, runner: Runner) -> None:
        super().__init__(dock)
        self.project: Any = None
        self.bookmark = Bookmark()
        self.sight: Sight | None = None
        self.layers, self.runner = ProjectLayers(dock), runner
        self._looking, self._sharpening = runner.beside(), runner.beside()
        self._sharpen_soon = dock.timer(self._sharpen)
        self._held_back: Any = None
        self._show_soon = dock.timer(runner.guarded(lambda: self._show(self._held_back)))
        self._queue = ThreadPoolExecutor(1)  # Python ends only when it is empty.
        self._n_waiting = 0
        self._shown_for: Bookmark | None = None
        self._changed.connect(self._follow_change, Qt.ConnectionType.QueuedConnection)
        self.layers.painted.connect(self._save_strokes)
        dock.closed.connect(self.close)

    @property
    def is_busy(self) -> bool:
        jobs = self._looking.is_running or self._sharpening.is_running
        timers = self._sharpen_soon.isActive() or self._show_soon.isActive()
        return bool(self._n_waiting or jobs or timers)

    @property
    def is_behind(self) -> bool:
        """Whether the sight was made for an earlier bookmark or state of the project."""
        return bool(self._n_waiting) or self._shown_for is not self.bookmark

    def open(self, project: Project) -> None:
        self.close()
        self.project, self.bookmark = project, Bookmark()
        with suppress(OSError, ValueError):  # Without one, the user starts with the questions.
            self.bookmark = Bookmark.model_validate_json((project.path / _BOOKMARK).read_bytes())
        self.layers.open()
        self.go()

    def close(self) -> None:
        self.layers.clear()
        self._stop_looking()
        if self.project is not None:
            self._queue.submit(self.project.close)
        self.project = self.sight = None

    def follow(self, callback: Callable[[], Any]) -> None:
        """Call back whenever the bookmark, the project or the sight has changed."""
        self._updated.connect(self.runner.guarded(callback))

    def action(self, function: Callable[..., Any]) -> Callable[..., None]:
        """A slot for a key or a button, which shows any error in place of the last message."""

        def act(*arguments: Any) -> None:
            if self.project is not None:
                self.runner.say("")
                function(*arguments)
                if self.is_behind and not self.is_busy:  # The last look failed.
                    self.go()

        return self.runner.guarded(act)

    def go(self, **bookmark: Any) -> None:
        """Change these fields of the bookmark, and show what it then points to."""
        if "page" in bookmark:
            bookmark.setdefault("recalled", None)
        self.bookmark = self.bookmark.model_copy(update=bookmark)
        self._updated.emit()
        self._stop_looking()
        if not self._n_waiting:
            self._looking.start(partial(_look, self.project, self.bookmark), self._show)

    def seen(self, *needed: Any) -> Sight:
        """What the user acts on. That is refused while the image or a needed layer is hidden."""
        if self.sight is None:
            raise ValueError("No image is showing yet.")
        if not self.layers.restore(self.layers.image, *needed):
            raise ValueError("The layers were out of sight, and are back now. Please try again.")
        return self.sight

    def change(self, work: Callable[[Project], T], then: Callable[[T], Any] | None = None) -> None:
        """Call `work` after all earlier changes, and `then` here with its result."""
        self.layers.flush()
        self._stop_looking()
        self._n_waiting += 1
        future = self._queue.submit(work, self.project)
        future.add_done_callback(partial(self._report, self.project, then))

    def after_changes(self) -> None:
        """In a worker: wait until all changes so far are saved."""
        self._queue.submit(bool).result()

    def _report(self, *outcome: Any) -> None:
        with suppress(RuntimeError):  # The dock is gone.
            self._changed.emit(outcome)

    def _follow_change(self, outcome: tuple[Project, Any, Future[Any]]) -> None:
        project, then, future = outcome
        self._n_waiting -= 1
        is_current = then is not None and project is self.project
        self.runner.guarded(lambda: (then if is_current else bool)(future.result()))()
        if self.project is not None:
            self.go()

    def _save_strokes(self, name: str, new: np.ndarray, changed: np.ndarray, origin: Any) -> None:
        strokes, erased = np.where(changed, new, 0), changed & (new == 0)
        if strokes.any():
            self.change(lambda project: project.paint(name, strokes, origin))
        if erased.any():
            self.change(lambda project: project.erase(name, erased, origin))

    def _stop_looking(self) -> None:
        self._looking.cancel()
        self._sharpening.cancel()
        self._sharpen_soon.stop()
        self._show_soon.stop()

    def _show(self, sight: Sight) -> None:
        if not self.layers.can_show(sight):
            self._held_back = sight
            self._show_soon.start(_RETRY)
            return
        is_new = self.layers.is_new(sight)
        self.layers.colour(self.project.classes)
        self.layers.show(sight, is_editable=sight.name not in self.project.done)
        self.sight, self.bookmark = sight, self.bookmark.model_copy(update={"image": sight.name})
        self._shown_for = self.bookmark
        self._updated.emit()
        self._sharpen_soon.start(_LINGER if is_new else 0)

    def _sharpen(self) -> None:
        project, sight, has_picture = self.project, self.sight, self.layers.is_sharp
        assert sight is not None

        def read(progress: Progress) -> tuple[np.ndarray | None, np.ndarray]:
            labels = project.labels(sight.name)
            if sight.question is not None:
                labels = np.where(sight.question.region, 0, labels)
            progress("Reading", 1, 2)
            return None if has_picture else _as_rgb(project.image(sight.name)), labels

        self._sharpening.start(read, lambda found: self.layers.sharpen(*found))


def _as_rgb(picture: np.ndarray) -> np.ndarray:
    return picture if picture.ndim == 3 else np.dstack([picture] * 3)


def usable_from(project: Project, name: str, step: int = 0) -> str:
    """The image `step` places on, or the first beyond it that can be used. They form a ring."""
    names, problems = project.names, project.problems
    start = (names.index(name) if name in names else 0) + step
    ring = (names[(start + at * (step or 1)) % len(names)] for at in range(len(names)))
    if (found := next((each for each in ring if each not in problems), None)) is None:
        raise ValueError(f"No image of {project.folder} can be used.")
    return found


def _look(project: Project, bookmark: Bookmark, progress: Progress) -> Sight:
    if Project.exists(project.path):  # It may have been moved away meanwhile.
        with suppress(OSError), writing(project.path / _BOOKMARK, overwrite=True) as draft:
            draft.write_text(bookmark.model_dump_json(), encoding="utf-8")
    question = None
    if bookmark.page == "Questions":
        recalled = bookmark.recalled
        question = project.question_of(recalled) if recalled else project.question()
    progress("Looking", 1, 2)
    name = question.image if question else usable_from(project, bookmark.image)
    shows_regions = (bookmark.page, bookmark.tool) == ("Review", "Region")
    return look_at(project, name, question, bookmark.coarseness if shows_regions else None)
