"""The two forms of the dock: which folder to label, and how to export it."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from magicgui.widgets import CheckBox
from qtpy.QtCore import QSettings
from qtpy.QtWidgets import QWidget

from napari_clusterseg.core.progress import Cancelled, Progress
from napari_clusterseg.samples import LANDSCAPE_CLASSES
from napari_clusterseg.widgets.labelling.classes import class_names, key_button
from napari_clusterseg.widgets.labelling.session import Session
from napari_clusterseg.widgets.parts import next_steps
from napari_clusterseg.widgets.parts.controls import drop_down, offer, path_box, text_box
from napari_clusterseg.widgets.parts.dock import PLUGIN, Dock, column, labelled_rows, text_label
from napari_clusterseg.widgets.parts.worker import Runner, import_for_labels
from napari_clusterseg.workflows.projects import Project

_FORMATS = [
    ("PNG masks", "masks"),
    ("COCO", "coco"),
    ("YOLO segmentation", "yolo"),
    ("labelme", "labelme"),
]
_NEW = "Choose a folder of pictures, type the names of its classes, and press Run."
_KNOWN = "This folder has a project. Run goes on where you left off, and finds new pictures."


def _beside(folder: Path, ending: str) -> Path:
    """Not inside it, so that nothing is ever written among the pictures."""
    return folder.parent / f"{folder.name}{ending}"


def _settings() -> QSettings:
    return QSettings(QSettings.Format.IniFormat, QSettings.Scope.UserScope, PLUGIN, "labelling")


class FolderForm(QWidget):
    """It starts with the folder that was last opened on this computer."""

    def __init__(self) -> None:
        super().__init__()
        self._advice = text_label(_NEW)
        self.folder = path_box(label="Folder", tooltip="The pictures. Its subfolders count too.")
        self.classes = text_box(
            "sky, road, car", label="Classes", tooltip="Names with commas. You can add more later."
        )
        self.project = path_box(
            "beside the folder",
            label="Project",
            tooltip="Where every step is saved. If the pictures have moved, choose their new "
            "folder above and then their old project here.",
        )
        self.learned = CheckBox(
            text="Learned features: better, but slower",
            tooltip="Also describe regions with DINOv2. It needs the `learned` extra.",
        )
        rows = labelled_rows(self.folder, self.classes, self.project)
        column(self._advice, rows, self.learned, within=self)
        self.folder.changed.connect(self._follow_folder)
        self.project.changed.connect(self._follow_project)
        self._filled_in: tuple[Path, Path] | None = None
        last = _settings()
        if last.contains("project") and Project.exists(last.value("project")):
            self._fill_in(Path(last.value("folder")), Path(last.value("project")))

    def opening(self) -> Callable[[Progress], Project]:
        """The work that opens or creates the project which the form describes now."""
        folder, path = self.folder.value, self._path()
        if path is None or (folder is None and not Project.exists(path)):
            raise ValueError("Choose the folder of pictures first.")
        if Project.exists(path):
            folder = None if folder == path else folder
            if self.project.value and not self._filled_in:  # The user has paired them.
                return partial(_open, partial(Project.open, path, folder, hurry=True))
            return partial(_open, partial(_reopen, path, folder))
        if not (names := class_names(self.classes.value)):
            raise ValueError("Type the names of the classes first, with commas between them.")
        assert folder is not None
        learned = self.learned.value
        return partial(_open, lambda: Project.create(path, folder, names, learned, hurry=True))

    def remember(self, project: Project) -> None:
        last = _settings()
        last.setValue("folder", str(project.folder))
        last.setValue("project", str(project.path))
        last.sync()
        self._fill_in(project.folder, project.path)

    def offer_sample(self, folder: Path) -> None:
        self.folder.value, self.classes.value = folder, ", ".join(LANDSCAPE_CLASSES)

    def _fill_in(self, folder: Path, project: Path) -> None:
        self._filled_in = None
        self.folder.value = folder
        self.project.value = project
        self._filled_in = folder, project
        self._follow_project()

    def _path(self) -> Path | None:
        folder = self.folder.value
        if self.project.value or folder is None or Project.exists(folder):
            return self.project.value or folder
        return _beside(folder.resolve(), ".labels")

    def _follow_folder(self) -> None:
        self._filled_in = None
        self.project.line_edit.value = ""
        self._follow_project()

    def _follow_project(self) -> None:
        """A folder and a project that were filled in go only with each other."""
        if self._filled_in and self.project.value != self._filled_in[1]:
            self._filled_in = None
            with self.folder.changed.blocked():
                self.folder.line_edit.value = ""
        path = self._path()
        is_known = path is not None and Project.exists(path)
        self._advice.setText(_KNOWN if is_known else _NEW)
        self.classes.enabled = self.learned.enabled = not is_known
        self.project.line_edit.native.setPlaceholderText(
            f"{path.name}, beside the folder" if path else "beside the folder"
        )


def _reopen(path: Path, folder: Path | None) -> Project:
    """It moves to this folder only if its own is gone."""
    try:
        return Project.open(path, hurry=True)
    except FileNotFoundError:
        return Project.open(path, folder, hurry=True)


def _open(make: Callable[[], Project], progress: Progress) -> Project:
    progress("Opening", 0, 1)
    import_for_labels()
    project = make()
    try:
        progress("Opening", 1, 1)
    except Cancelled:
        project.close()
        raise
    return project


class ExportPage(QWidget):
    prompt = "Every image is exported, marked as finished if it is done and else as predicted."

    def __init__(self, dock: Dock, session: Session) -> None:
        super().__init__()
        self._session = session
        self.format = drop_down(_FORMATS, label="Format")
        self.background = drop_down(
            [("none", 0)],
            label="Leave out",
            tooltip="A class that is only background. It gets 0 in masks, and no annotations.",
        )
        self.images = path_box(
            "this project's",
            label="Images",
            tooltip="Choose another folder to label it with what this project has learned.",
        )
        self.output = path_box(label="Save in", tooltip="The folder for the export.")
        self.runner = Runner(dock)
        self.button = key_button("Export", self.runner.guarded(self.export))
        rows = labelled_rows(self.format, self.background, self.images, self.output)
        hint = text_label("To label another folder with these classes, choose it under Images.")
        column(rows, hint, self.button, self.runner, within=self)
        self._classes: Any = None
        self.format.changed.connect(self._refresh)
        self.images.changed.connect(self._refresh)
        self.runner.finished.connect(lambda: self.button.setEnabled(True))
        session.follow(self._refresh)

    def export(self) -> None:
        session, project = self._session, self._session.project
        format, out = self.format.value, self.output.value or self._usual_output()
        options = {"images": self.images.value, "background": self.background.value or None}

        def work(progress: Progress) -> Any:
            session.after_changes()
            return project.export(format, out, progress=progress, **options)

        def show(exported: Any) -> None:
            self.runner.say(str(exported))
            self.runner.offer(next_steps.open_files(exported.folder))

        self.button.setEnabled(False)
        self.runner.start(work, show)

    def _usual_output(self) -> Path:
        folder = self.images.value or self._session.project.folder
        return _beside(folder.resolve(), f"-{self.format.value}")

    def _refresh(self) -> None:
        placeholder = f"{self._usual_output().name}, beside the folder"
        self.output.line_edit.native.setPlaceholderText(placeholder)
        if (classes := self._session.project.classes) != self._classes:
            self._classes = classes
            choices = [("no class", 0), *((f"{c.id}: {c.name}", c.id) for c in classes)]
            offer(self.background, choices, self.background.value)
