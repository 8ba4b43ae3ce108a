import json
import threading
from functools import partial

import numpy as np
import PIL.Image
import pytest
from qtpy.QtCore import QPoint, QSettings, Qt
from qtpy.QtGui import QColor
from qtpy.QtTest import QTest

import napari_clusterseg as cs
from napari_clusterseg import samples
from napari_clusterseg.widgets.labelling import canvas, review, session
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.widgets.parts.given import is_editable

SHAPE = 40, 60
CTRL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
NO_KEY = Qt.KeyboardModifier.NoModifier
LEFT, RIGHT = Qt.MouseButton.LeftButton, Qt.MouseButton.RightButton


class User:
    """Works the dock by the keyboard and the mouse."""

    def __init__(self, viewer, qtbot):
        self.viewer, self._qtbot = viewer, qtbot
        self.dock = open_dock(viewer, "Label a folder")
        self.layers = self.dock.session.layers
        self.canvas = viewer.window._qt_viewer.canvas.native

    project = property(lambda self: self.dock.session.project)
    sight = property(lambda self: self.dock.session.sight)
    kinds = property(lambda self: [action.kind for action in self.project.history])

    def wait(self):
        QTest.qWait(1)
        self._qtbot.waitUntil(lambda: self.dock.is_current)

    def run(self):
        self.dock.runner.run_button.click()
        self.wait()

    def press(self, *keys, held=NO_KEY):
        for key in keys:
            QTest.keyClick(self.dock, key, held)
            self.wait()

    def click(self, row, column, button=LEFT, held=NO_KEY):
        camera = self.viewer.scene.camera
        down, across = (np.subtract((row, column), camera.center[1:]) * camera.zoom).round()
        at = self.canvas.rect().center() + QPoint(int(across), int(down))
        QTest.mouseClick(self.canvas, button, held, at)
        self.wait()

    def answer(self, wrongly=False):
        is_bright = self.project.image(self.sight.name)[self.sight.question.region].mean() > 120
        self.press("2" if is_bright != wrongly else "1")

    def close(self):
        self.viewer.window.remove_dock_widget(self.dock)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_LINGER", 0)
    QSettings.setPath(QSettings.Format.IniFormat, QSettings.Scope.UserScope, str(tmp_path))
    (folder := tmp_path / "photos").mkdir()
    for at, name in enumerate(["a.png", "b.png", "c.png"]):
        picture = np.random.default_rng(at).integers(20, 40, (*SHAPE, 3), np.uint8)
        picture[:, 25 + 5 * at :] += 170
        PIL.Image.fromarray(picture).save(folder / name)
    return folder


@pytest.fixture
def user(viewer, qtbot, folder):
    user = User(viewer, qtbot)
    user.dock.form.folder.value, user.dock.form.classes.value = folder, "dark, bright"
    user.run()
    assert not user.dock.runner.has_failed, user.dock.runner.message
    return user


def test_answers_label_every_image_and_are_exported(user, viewer, folder):
    asked, outlines = user.sight.question, np.asarray(user.layers.outlines.data[0])
    assert outlines[..., 3].any()
    assert not outlines[asked.region].any()
    assert {name for name, _ in user.sight.look_alikes} == {*user.project.names} - {asked.image}
    for each in user.project.classes:
        assert QColor.fromRgbF(*user.layers.classes.get_color(each.id)).name() == each.colour
    user.press("s")
    user.press("z", held=CTRL)
    assert np.array_equal(user.sight.question.region, asked.region)
    user.answer(wrongly=True)
    for _ in range(4):
        user.answer()
    wrong = user.project.history[0]
    user.dock.questions.earlier.activated.emit(5)
    user.wait()
    assert np.array_equal(user.sight.question.region, asked.region)
    user.answer()
    assert user.kinds == ["answer"] * 5
    assert wrong not in user.project.history
    user.press("z", held=CTRL)
    assert user.project.history[0] == wrong
    user.press("z", held=CTRL | SHIFT)
    assert user.layers.corrections.mode == "pan_zoom"  # napari's 1 and 2 are eraser and brush.
    for step in ("review the images", "export the labels"):
        user.dock.runner.links.linkActivated.emit(step)
    assert user.dock.export.isVisible()
    user.dock.export.format.value = "coco"
    user.dock.export.button.click()
    user.dock.export.runner.wait()
    assert "open the folder" in user.dock.export.runner.links.text()
    coco = json.loads((folder.parent / "photos-coco/annotations.json").read_bytes())
    dark = [each["area"] for each in coco["annotations"] if each["category_id"] == 1]
    assert dark == pytest.approx([40 * 25, 40 * 30, 40 * 35], abs=20)

    # A key answers only a question that was seen.
    user.dock.tabs.tabBarClicked.emit(0)
    user.wait()
    for key in "12":
        QTest.keyClick(user.dock, key)
    user.wait()
    QTest.keyClicks(user.dock.classes.new, "1 sad")
    assert user.kinds == ["answer"] * 6
    user.layers.image.name = "renamed"
    for hide in (
        partial(setattr, user.layers.outlines, "visible", False),
        partial(setattr, user.layers.image, "translate", (9, 9)),
        partial(viewer.layers.remove, user.layers.image),
        partial(viewer.add_image, np.zeros(SHAPE)),
    ):
        before = user.kinds
        hide()
        user.dock.classes.buttons[1].click()
        user.wait()
        assert "out of sight" in user.dock.runner.message
        assert user.kinds == before
        user.press("1")
        assert user.kinds == [*before, "answer"]


def test_review_by_keys_clicks_and_the_brush(user):
    user.press("d")
    first = user.sight.name
    user.press("1", "q")
    user.click(20, 5)
    region = user.project.region_at(first, (20, 5), 0).region
    assert np.array_equal(user.project.corrections(first), region)
    assert np.array_equal(user.layers.classes.data[0], user.project.labels(first))
    assert np.array_equal(user.layers.image.data[0], user.project.image(first))
    # A stroke that agrees with the prediction is kept too.
    user.press("p")
    user.layers.corrections.brush_size = 5
    user.click(8, 50)
    stroke = (user.layers.corrections.data == 1) & ~region
    assert stroke[8, 50]
    user.press("2")
    user.click(30, 50)
    assert np.array_equal(user.project.corrections(first), user.layers.corrections.data)
    assert (user.project.labels(first)[stroke] == 1).all()
    user.press("e")
    user.click(8, 50)
    assert not user.project.corrections(first)[stroke].any()
    user.press("d")
    assert not user.layers.corrections.data.any()
    user.press("z", held=CTRL)
    assert user.sight.name == first
    assert user.layers.corrections.data[stroke].all()
    user.press("g")
    assert user.project.done == {first} != {user.sight.name}
    user.press("a", "p")
    user.click(30, 5)
    assert "reopen" in user.dock.runner.message
    assert user.kinds == ["assign", "paint", "paint", "done"]
    visited = {user.press("u") or user.sight.name for _ in range(3)}
    assert visited == {*user.project.names} - {first}

    # Labels that changed unseen are not marked done.
    with cs.Project.open(user.project.path) as other_viewer:
        other_viewer.paint(user.sight.name, np.ones(SHAPE, int))
    user.press("g")
    assert "just changed" in user.dock.runner.message
    user.press("g")
    assert len(user.project.done) == 2


def test_a_stroke_ends_on_the_image_that_it_began_on(user, monkeypatch, qtbot):
    assert not is_editable(user.layers.corrections)  # Another dock's undo would cross images too.
    user.press("p")
    first = user.sight.name
    QTest.keyClick(user.dock, "d")
    with monkeypatch.context() as held:
        held.setattr(canvas, "_is_dragging", lambda: True)
        qtbot.waitUntil(lambda: not user.dock.session._looking.is_running)
        user.layers.corrections.paint((5, 5), 2)
    qtbot.waitUntil(lambda: user.kinds == ["paint"] and user.dock.is_current)
    assert user.project.history[0].image == first != user.sight.name
    assert not user.layers.corrections.data.any()


def test_the_canvas_follows_a_file_that_changes_while_it_shows(user, folder):
    user.press("d")
    name = user.sight.name
    turned = user.project.image(name)[::-1, ::-1]
    PIL.Image.fromarray(turned).save(folder / name)
    user.press("w")
    assert np.array_equal(user.layers.image.data[0], turned)
    user.click(20, 5)
    (folder / name).unlink()
    user.press("q", "q")
    user.press("z", held=CTRL)
    assert not user.kinds
    assert f"cannot be shown. {name}" in user.dock.runner.message


def test_further_clicks_correct_an_object(user, monkeypatch):
    def pick(image, inside, outside):
        mask = np.zeros(image.shape[:2], bool)
        for point in inside:
            mask[point[0] - 3 : point[0] + 4, point[1] - 3 : point[1] + 4] = True
        for point in outside:
            mask[point] = False
        return mask

    QTest.keyClicks(user.dock.classes.new, "<b>car\r")
    user.wait()
    assert user.dock.classes.buttons[3].text() == "3 <b>car"
    assert "Class 3: &lt;b&gt;car." in user.dock.classes.buttons[3].toolTip()
    user.press("t", "3")
    monkeypatch.setattr("napari_clusterseg.prepare.learned.find_spec", lambda _: None)
    user.click(10, 10)
    assert "[learned]" in user.dock.runner.message
    monkeypatch.setattr(review, "pick_object", pick)
    user.click(10, 10)
    user.click(10, 40, held=SHIFT)
    user.press("z", held=CTRL)
    user.click(11, 11, RIGHT)
    user.click(30, 30)
    user.click(30, 50)
    user.click(30, 50, held=CTRL)
    objects = user.project.objects(user.sight.name)
    assert np.bincount(objects.ravel())[1:].tolist() == [48, 49]
    assert np.array_equal(user.layers.corrections.data, 3 * (objects > 0))


def test_closing_loses_nothing_and_the_next_dock_goes_on_there(user, viewer, qtbot, folder):
    user.press("d", "w", "p", "2")
    name, project, busy = user.sight.name, user.project, threading.Event()
    user.dock.session.change(lambda _: busy.wait(60))
    user.layers.corrections.paint((5, 5), 2)
    user.close()
    assert not viewer.layers
    busy.set()
    user.dock.session.after_changes()
    assert len(project.history) == 1
    (folder / "broken.png").write_text("no picture")
    again = User(viewer, qtbot)
    again.run()
    assert (again.sight.name, again.layers.corrections.mode) == (name, "paint")
    assert again.layers.corrections.data[5, 5] == again.layers.corrections.selected_label == 2
    qtbot.waitUntil(lambda: "broken.png" in again.dock.problems.text())
    assert {again.press("d") or again.sight.name for _ in range(3)} == {"a.png", "b.png", "c.png"}

    # A project follows only the folder that the user gives it.
    user = again
    form, path = user.dock.form, user.project.path
    moved = folder.rename(folder.with_name("moved"))
    user.run()
    assert user.dock.runner.has_failed
    folder.mkdir()  # as when the pictures are moved, and not their folder
    form.folder.value = moved
    assert form.project.value is None
    form.project.value = path
    user.run()
    assert (user.project.path, user.project.folder) == (path, moved)
    form.project.value = folder.with_name("another.labels")
    assert form.folder.value is None


def test_the_sample_pictures_have_every_class_and_replace_nothing(tmp_path):
    assert np.unique(samples.landscape(1).truth).tolist() == [1, 2, 3, 4, 5]
    for number in range(2, 13):
        (tmp_path / f"landscape{number}.png").write_text("mine")
    samples.write_landscapes(tmp_path)
    assert cs.read_image(tmp_path / "landscape1.png").rgb
    assert (tmp_path / "landscape2.png").read_text() == "mine"
