"""The page for going through the images and correcting them."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from qtpy.QtWidgets import QWidget

from napari_clusterseg.hints.picking import pick_object
from napari_clusterseg.widgets.labelling.classes import key_button, key_list
from napari_clusterseg.widgets.labelling.session import Session, usable_from
from napari_clusterseg.widgets.labelling.sight import Sight
from napari_clusterseg.widgets.parts.dock import column, row, text_label
from napari_clusterseg.workflows.projects import Action, Project

Point = tuple[int, int]

_TOOLS = {
    "Region": ("R", "Click a region to give it the chosen class."),
    "Brush": ("P", "Paint with the chosen class. [ and ] change the size, and E erases paint."),
    "Object": (
        "T",
        "Click an object. Then Shift-click what it lacks, or right-click what is too much. "
        "Ctrl-click removes an object.",
    ),
}
_DONE, _REOPEN = "Mark as done, and go on (G)", "Done. Reopen it (G)"
_RIGHT_BUTTON = 2


class _Clicks(NamedTuple):
    """Those that outlined an object."""

    class_id: int
    number: int | None = None
    inside: tuple[Point, ...] = ()
    outside: tuple[Point, ...] = ()


class ReviewPage(QWidget):
    prompt = "Choose a class and a tool, and correct what is wrong. The other images learn from it."

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._searching = session.runner.beside()
        self._visited: set[str] = set()
        self._clicks: dict[Path, dict[Action, _Clicks]] = {}
        """By the project, and the action that they led to."""
        self._listed: object = None
        self.images = key_list(session.action(lambda _: self._go(self.images.currentData())))
        self.buttons: dict[str, Any] = {}
        tools = [
            self._button(n, key, partial(self.take, n), tip) for n, (key, tip) in _TOOLS.items()
        ]
        for tool in tools:
            tool.setCheckable(True)
        self._advice = text_label()
        self._sizes = row(
            self._button("Finer", "Q", partial(self.coarsen, -1), "Smaller regions."),
            self._button("Coarser", "W", partial(self.coarsen, 1), "Larger regions."),
        )
        steps = row(
            self._button("Previous", "A", partial(self.step, -1)),
            self._button("Next", "D", partial(self.step, 1)),
        )
        uncertain = self._button("Least certain image", "U", self.go_to_least_certain)
        done = self._button("Done", "G", self.toggle_done, "A done image never changes again.")
        column(
            self.images, steps, uncertain, done, row(*tools), self._sizes, self._advice, within=self
        )
        session.layers.clicked.connect(session.action(self._click))
        session.layers.took_brush.connect(self._follow_brush)
        session.follow(self._refresh)

    @property
    def is_busy(self) -> bool:
        return self._searching.is_running

    def _button(self, name: str, key: str, function: Callable[[], Any], tooltip: str = "") -> Any:
        action = self._session.action(function)
        self._session.layers.bind({key: action})
        self.buttons[name] = key_button(f"{name} ({key})", action, tooltip)
        return self.buttons[name]

    def take(self, tool: str) -> None:
        self._session.go(page="Review", tool=tool)
        if tool == "Brush" and self._session.sight is not None:
            self._session.layers.corrections.mode = "paint"  # also in place of the eraser

    def coarsen(self, step: int) -> None:
        coarseness = min(max(self._session.bookmark.coarseness + step, 0), Project.COARSEST)
        self._session.go(page="Review", tool="Region", coarseness=coarseness)

    def step(self, step: int) -> None:
        self._go(usable_from(self._session.project, self._session.bookmark.image, step))

    def go_to_least_certain(self) -> None:
        """Each press goes to another image, until all that are not done have had their turn."""
        session, project = self._session, self._session.project
        visited = frozenset(self._visited)

        def search(_: object) -> str | None:
            session.after_changes()
            return project.least_certain(skip=visited) or project.least_certain()

        def show(name: str | None) -> None:
            if name is None:
                session.runner.say("Every image is done.")
            elif project is session.project:
                self._visited = {name} if name in visited else {name, *visited}
                self._go(name)

        self._searching.start(search, show)

    def toggle_done(self) -> None:
        session = self._session
        if session.bookmark.page != "Review":
            session.go(page="Review")
            return
        sight = session.seen(session.layers.classes)
        if session.is_behind:  # A second press would act on an image that is not yet showing.
            return
        if sight.name in session.project.done:
            session.change(lambda project: project.reopen(sight.name))
        else:
            session.change(partial(_mark_done, sight), lambda _: self.step(1))

    def _go(self, name: str) -> None:
        self._searching.cancel()
        self._session.go(page="Review", image=name)

    def _click(self, point: Point, event: Any) -> None:
        session, bookmark = self._session, self._session.bookmark
        if bookmark.page != "Review":
            session.runner.say("To correct the image by clicks, go to Review.")
            return
        name = session.seen().name
        if name in session.project.done:
            raise ValueError("This image is done. To change it, reopen it first.")
        is_right = event.button == _RIGHT_BUTTON
        if bookmark.tool == "Region" and not is_right:
            session.change(
                lambda project: project.assign(
                    project.region_at(name, point, bookmark.coarseness), bookmark.class_id
                )
            )
        elif bookmark.tool == "Object" and any(k in event.modifiers for k in ("Control", "Meta")):
            session.change(partial(_remove_object, name, point))
        elif bookmark.tool == "Object":
            is_new = not (is_right or "Shift" in event.modifiers)
            fresh = _Clicks(bookmark.class_id) if is_new else None
            session.runner.say("Outlining the object. An image's first one takes some seconds.")
            work = partial(self._pick, name, point, fresh, not is_right)
            session.change(work, lambda _: session.runner.say(""))

    def _pick(
        self, name: str, point: Point, fresh: _Clicks | None, is_inside: bool, project: Project
    ) -> None:
        """Start an object, or correct the image's latest, as far as that is not undone."""
        known = self._clicks.setdefault(project.path, {})
        own = (known.get(each) for each in reversed(project.history) if each.image == name)
        if (clicks := fresh or next(filter(None, own), None)) is None:
            raise ValueError("First click an object, with no key held. Further clicks correct it.")
        inside = (*clicks.inside, *[point] * is_inside)
        outside = (*clicks.outside, *[point] * (not is_inside))
        mask = pick_object(project.image(name), inside, outside)
        action = project.add_object(name, mask, clicks.class_id, number=clicks.number)
        known[action] = _Clicks(clicks.class_id, action.number, inside, outside)

    def _follow_brush(self) -> None:
        """The user may also take it from napari's own controls."""
        bookmark = self._session.bookmark
        if self._session.project and (bookmark.page, bookmark.tool) != ("Review", "Brush"):
            self._session.go(page="Review", tool="Brush")

    def _refresh(self) -> None:
        session, bookmark = self._session, self._session.bookmark
        done, problems = session.project.done, session.project.problems
        names = [name for name in session.project.names if name not in problems]
        if (names, done) != self._listed:
            self._listed = names, done
            self.images.clear()
            for place, name in enumerate(names, 1):
                self.images.addItem(
                    f"{place} of {len(names)}:  {name}{'  ✓' * (name in done)}", name
                )
        shown = session.sight and session.sight.name
        self.images.setCurrentIndex(self.images.findData(shown))
        self.buttons["Done"].setText(_REOPEN if shown in done else _DONE)
        for tool in _TOOLS:
            self.buttons[tool].setChecked(tool == bookmark.tool)
        self._advice.setText(_TOOLS[bookmark.tool][1])
        self._sizes.setVisible(bookmark.tool == "Region")
        self.buttons["Finer"].setEnabled(bookmark.coarseness > 0)
        self.buttons["Coarser"].setEnabled(bookmark.coarseness < Project.COARSEST)
        if shown:
            session.layers.hold_brush((bookmark.page, bookmark.tool) == ("Review", "Brush"))


def _mark_done(sight: Sight, project: Project) -> None:
    """Another viewer may have changed the prediction since it was shown."""
    if not sight.labels.any():
        raise ValueError("This image has no labels yet. Answer a question or click a region first.")
    if not np.array_equal(project.labels(sight.name, small=True), sight.labels):
        raise ValueError("The labels have just changed. Look at them again, then mark them done.")
    project.mark_done(sight.name)


def _remove_object(name: str, point: Point, project: Project) -> None:
    if not (number := int(project.objects(name)[point])):
        raise ValueError("There is no picked object here to remove.")
    project.remove_object(name, number)
