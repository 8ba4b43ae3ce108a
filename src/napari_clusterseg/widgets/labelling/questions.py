"""The page that asks for the class of one region after another."""

import html

from qtpy.QtGui import QImage, QPixmap
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_clusterseg.widgets.labelling.classes import key_button
from napari_clusterseg.widgets.labelling.session import Session
from napari_clusterseg.widgets.labelling.sight import THUMBNAIL, Sight
from napari_clusterseg.widgets.parts.dock import column, text_label

_ROWS, _COLUMNS = 3, 2
_ASKING = "What is in the yellow outline? Press its number. When most colours fit, go to Review."


class QuestionPage(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._answered: Sight | None = None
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
            "Skip this region (S)", pass_over, "For one that is mixed, or that you cannot tell."
        )
        column(self.pass_button, self._caption, holder, within=self)
        session.layers.bind({"S": pass_over})
        session.updated.connect(self._refresh)

    @property
    def prompt(self) -> str:
        sight = self._session.sight
        if sight is not None and sight.question is not None:
            return _ASKING
        if sight is None or self._session.is_behind:
            return "Finding a region to ask about…"
        return "No question is left. Go on to Review."

    def answer(self, class_id: int | None) -> None:
        """A key that comes before the next question shows is not an answer to it."""
        session = self._session
        if session.bookmark.page == "Questions" and session.sight is not self._answered:
            sight = session.seen(session.layers.outlines)
            if (question := sight.question) is not None:
                self._answered = sight
                session.change(lambda project: project.answer(question, class_id))

    def _refresh(self) -> None:
        look_alikes = self._session.sight.look_alikes if self._session.sight else ()
        self._caption.setText("Regions like it, in other images:" * bool(look_alikes))
        for thumbnail in self.thumbnails:
            thumbnail.clear()
        for thumbnail, (name, rgba) in zip(self.thumbnails, look_alikes, strict=False):
            picture = QImage(rgba.tobytes(), *THUMBNAIL, QImage.Format.Format_RGBA8888)
            thumbnail.setPixmap(QPixmap.fromImage(picture.copy()))
            thumbnail.setToolTip(f"<p>{html.escape(name)}</p>")
