"""The dock "Label a folder": answer questions, review the images, and export."""

from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt, QTimer
from qtpy.QtWidgets import QLabel, QProgressBar, QTabBar

from napari_clusterseg.samples import write_landscapes
from napari_clusterseg.widgets.labelling.classes import ClassButtons, key_button
from napari_clusterseg.widgets.labelling.forms import ExportPage, FolderForm
from napari_clusterseg.widgets.labelling.questions import QuestionPage
from napari_clusterseg.widgets.labelling.review import ReviewPage
from napari_clusterseg.widgets.labelling.session import Session
from napari_clusterseg.widgets.parts.dock import Dock, Fold, button, column, row, text_label
from napari_clusterseg.widgets.parts.next_steps import Offer
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.projects import Action, Project

_POLL = 500  # ms between looks at the preparation
_NAME_WIDTH = 90  # pixels
_MOST_LISTED = 200  # images that cannot be used
_NEXT = {"Questions": ("review the images", "Review"), "Review": ("export the labels", "Export")}


class LabelFolder(Dock):
    """Every step is saved in the project at once."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.setFocusPolicy(Qt.FocusPolicy.ClickFocus)  # napari takes the keys from here.
        self.runner = Runner(self, self.run)
        self.session = session = Session(self, self.runner)
        self.form = FolderForm()
        self.questions, self.review = QuestionPage(session), ReviewPage(session)
        self.export = ExportPage(self, session)
        self._pages: dict[str, Any] = {
            "Questions": self.questions,
            "Review": self.review,
            "Export": self.export,
        }
        self.classes = ClassButtons(session, self.choose)
        self.tabs = QTabBar(focusPolicy=Qt.FocusPolicy.NoFocus)
        for title in self._pages:
            self.tabs.addTab(title)
        self.prompt, self.status, self.problems = text_label(), text_label(), text_label()
        self._pointed_at = QLabel(textFormat=Qt.TextFormat.PlainText, maximumWidth=_NAME_WIDTH)
        self.bar = QProgressBar(format="Preparing: %v of %m. You can work meanwhile.")
        undo, redo = session.action(self.undo), session.action(self.redo)
        self.undo_button = key_button("Undo (Ctrl+Z)", undo)
        self._steps = row(self.undo_button, key_button("Redo", redo, "Ctrl+Shift+Z"))
        self.sample_button = button(
            "Try it on sample pictures",
            self.runner.guarded(lambda: self.try_sample(Path.home() / "clusterseg-demo")),
            'Draws twelve landscapes into "clusterseg-demo", in your home folder.',
        )
        starts = row(self.runner.run_button, self.sample_button)
        self._opening = Fold("Folder", self.form, starts)
        self._opening.expand()
        self._problems = Fold("", self.problems)
        pages = self._pages.values()
        self._work = column(self.tabs, self.prompt, self.classes, *pages, self._problems)
        self._footer = column(self.bar, self._steps, row(self.status, self._pointed_at))
        self.add(self._opening, self.runner, self._work)
        self.layout().addWidget(self._footer)
        for widget in (self._work, self.bar, self._steps):
            widget.hide()
        self._poll = QTimer(self)
        self._poll.timeout.connect(self.runner.guarded(self._show_status))
        self.closed.connect(self._poll.stop)
        self.tabs.tabBarClicked.connect(session.action(self._turn_to))
        self.form.classes.native.returnPressed.connect(self.runner.run_button.click)
        self.listen(session.layers.corrections.events.selected_label, self._follow_label)
        session.layers.bind({"Control-Z": undo, "Control-Shift-Z": redo})
        session.layers.pointed.connect(self._pointed_at.setText)
        session.follow(self._refresh)

    @property
    def is_current(self) -> bool:
        """Whether the canvas shows the project as it is."""
        return not (self.runner.is_running or self.session.is_busy or self.review.is_busy)

    def run(self) -> None:
        """Open the folder's project, or start one. That also finds images that were added."""
        self.runner.start(self.form.opening(), self._open)

    def try_sample(self, parent: Path) -> None:
        """Label drawn landscapes, which are kept in this folder."""
        folder = parent / "landscapes"

        def start(_: None) -> None:
            self.form.offer_sample(folder)
            self.run()

        self.runner.start(lambda _: write_landscapes(folder), start)

    def choose(self, class_id: int) -> None:
        """Answer the question, or in Review take up the class."""
        if self.session.bookmark.page == "Questions":
            self.questions.answer(class_id)
            return
        self.session.go(class_id=class_id)
        if (brush := self.session.layers.corrections).mode == "erase":
            brush.mode = "paint"

    def undo(self) -> None:
        self.session.change(Project.undo, lambda action: self._visit(action, "undo"))

    def redo(self) -> None:
        self.session.change(Project.redo, lambda action: self._visit(action, "redo"))

    def _visit(self, action: Action | None, verb: str) -> None:
        """Go to where an action was, so that nothing changes unseen."""
        if action is None:
            raise ValueError(f"There is nothing to {verb}.")
        if problem := self.session.project.problems.get(action.image):
            self.runner.say(f"That step was on an image that cannot be shown. {problem}")
        is_answer = action.kind in ("answer", "pass")
        self.session.go(page="Questions" if is_answer else "Review", image=action.image)

    def _open(self, project: Project) -> None:
        self.export.runner.cancel()
        self.export.runner.say("")
        self.export.runner.offer({})
        self.form.remember(project)
        self.session.open(project)
        self._opening.set_title(f"Folder: {project.folder.name}".replace("&", "&&"))
        self._opening.expand(False)
        self._work.show()
        self._footer.layout().insertWidget(0, self.runner)  # Its messages then move no button.
        self._poll.start(_POLL)
        self.setFocus()

    def _turn_to(self, place: int) -> None:
        if place >= 0:
            self.session.go(page=self.tabs.tabText(place))

    def _follow_label(self) -> None:
        """napari's own controls change the brush's label too."""
        session, label = self.session, self.session.layers.corrections.selected_label
        if label != session.bookmark.class_id and label in self.classes.buttons:
            session.go(class_id=label)

    def _refresh(self) -> None:
        bookmark = self.session.bookmark
        self.session.layers.corrections.selected_label = bookmark.class_id
        self.tabs.setCurrentIndex(list(self._pages).index(bookmark.page))
        for title, page in self._pages.items():
            page.setVisible(title == bookmark.page)
        self.prompt.setText(self._pages[bookmark.page].prompt)
        for widget in (self.classes, self._steps):
            widget.setVisible(bookmark.page != "Export")
        self.runner.offer(self._next_step(bookmark.page))
        self._show_status()

    def _next_step(self, page: str) -> Offer:
        if page not in _NEXT or not self.session.project.history:
            return {}
        text, following = _NEXT[page]
        return {text: self.session.action(lambda: self.session.go(page=following))}

    def _show_status(self) -> None:
        project = self.session.project
        (n_ready, n_images), problems = project.prepared, project.problems
        self.bar.setMaximum(n_images)
        self.bar.setValue(n_ready)
        self.bar.setVisible(n_ready < n_images)
        n_answers = sum(action.kind == "answer" for action in project.history)
        done = f"{len(project.done):,} of {len(project.names - problems.keys() | project.done):,}"
        self.status.setText(f"Answers: {n_answers:,}.  Done: {done}.")
        self._problems.setVisible(bool(problems))
        self._problems.set_title(f"⚠ Images that cannot be used: {len(problems):,}")
        self.problems.setText("\n".join(list(problems.values())[:_MOST_LISTED]))
