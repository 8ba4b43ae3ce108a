"""The page that asks for the class of one region after another."""

import html
from typing import Any

from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_clusterseg.widgets.labelling.classes import key_button, key_list
from napari_clusterseg.widgets.labelling.session import Session
from napari_clusterseg.widgets.labelling.sight import THUMBNAIL
from napari_clusterseg.widgets.parts.dock import column, row, text_label
from napari_clusterseg.workflows.projects import Action

_ROWS, _COLUMNS = 3, 2
_ASKING = "What is in the yellow outline? Press its number. When most colours fit, go to Review."


class QuestionPage(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.thumbnails = [QLabel() for _ in range(_ROWS * _COLUMNS)]
        holder = QWidget()
        grid = QGridLayout(holder)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(3)
        for at, thumbnail in enumerate(self.thumbnails):
            thumbnail.setFixedSize(*THUMBNAIL)
            grid.addWidget(thumbnail, *divmod(at, _COLUMNS))
        self._caption = text_label()
        pass_over = session.action(lambda: self.answer(None))
        self.pass_button = key_button(
            "", pass_over, "Skip a region that is mixed, or that you cannot tell."
        )
        self.earlier = key_list(session.action(self._recall))
        self.earlier.setToolTip("Look at an earlier answer, to change it or take it back.")
        self._listed: tuple[Any, ...] = ()
        self._answers: list[Action | None] = []
        column(row(self.pass_button, self.earlier), self._caption, holder, within=self)
        session.layers.bind({"S": pass_over})
        session.follow(self._refresh)

    @property
    def prompt(self) -> str:
        sight = self._session.sight
        if self._session.bookmark.recalled:
            return "This is an earlier answer. Press another number to change it."
        if sight is not None and sight.question is not None:
            return _ASKING
        if sight is None or self._session.is_behind:
            return "Finding a region to ask about…"
        return "No question is left. Go on to Review."

    def answer(self, class_id: int | None) -> None:
        """A key that comes before the next question shows is not an answer to it."""
        session, recalled = self._session, self._session.bookmark.recalled
        if session.bookmark.page != "Questions" or session.is_behind:
            return
        if (question := session.seen(session.layers.outlines).question) is None:
            return
        if recalled:
            session.change(lambda project: project.change_answer(recalled, class_id))
            session.go(recalled=None)
        else:
            session.change(lambda project: project.answer(question, class_id))

    def _recall(self, place: int) -> None:
        self._session.go(recalled=self._answers[place])

    def _list_answers(self) -> None:
        project, recalled = self._session.project, self._session.bookmark.recalled
        answers = [each for each in project.history if each.kind == "answer"]
        if self._listed != (answers, project.classes):
            self._listed, self._answers = (answers, project.classes), [None, *reversed(answers)]
            names = {each.id: each.name for each in project.classes}
            texts = [f"{at}: {names[each.class_id]}" for at, each in enumerate(answers, 1)]
            self.earlier.clear()
            self.earlier.addItems(["Earlier answers", *reversed(texts)])
        self.earlier.setCurrentIndex(self._answers.index(recalled) if recalled in answers else 0)
        self.pass_button.setText("Take it back (S)" if recalled else "Skip this region (S)")

    def _refresh(self) -> None:
        self._list_answers()
        look_alikes = self._session.sight.look_alikes if self._session.sight else ()
        self._caption.setText("Regions like it, in other images:" * bool(look_alikes))
        for thumbnail in self.thumbnails:
            thumbnail.clear()
        for thumbnail, (name, rgba) in zip(self.thumbnails, look_alikes, strict=False):
            picture = QImage(rgba.tobytes(), *THUMBNAIL, QImage.Format.Format_RGBA8888)
            thumbnail.setPixmap(QPixmap.fromImage(picture.copy()))
            thumbnail.setToolTip(f"<p>{html.escape(name)}</p>")
