"""The four layers that show a project's image, with the keys, clicks and strokes made on them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from napari.layers import Image, Labels
from napari.utils.colormaps import CyclicLabelColormap
from qtpy.QtCore import QObject, Qt, Signal
from qtpy.QtGui import QColor
from qtpy.QtWidgets import QApplication

from napari_clusterseg.widgets.labelling.pyramid import Pyramid
from napari_clusterseg.widgets.labelling.sight import Sight
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.highlight import ends_as_click
from napari_clusterseg.widgets.parts.pickers import PaintWatcher
from napari_clusterseg.widgets.parts.placement import Placement
from napari_clusterseg.workflows.projects import LabelClass
from napari_clusterseg.workflows.projects.patches import Patch

_TINT = 0.35
_BRUSHES_ACROSS = 40  # the image's longer side
_DRAG_POLL, _BETWEEN_LAYERS = 30, 10  # ms
_HELP = "Hold H to see the bare picture."
_POINTED_AT = 255, 255, 255, 110
_PAINTING = ("paint", "erase", "fill", "polygon")


def _is_dragging() -> bool:
    return QApplication.mouseButtons() != Qt.MouseButton.NoButton


class ProjectLayers(QObject):
    """The same layers show every image. One that the user removes comes back when needed.

    The brush has a layer of its own, since napari ignores paint on pixels that already have its
    label: on the predicted classes, a stroke could not confirm one.
    """

    clicked = Signal(tuple, object)
    """The (row, column), and napari's mouse event."""
    painted = Signal(str, object, object, tuple)
    """The image's name; of a crop, the new corrections and where they changed; its origin."""
    pointed = Signal(str)
    """The name of the class under the pointer."""
    took_brush = Signal()

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._viewer = dock.viewer
        self.name, self.is_sharp = "", False
        self._saved = np.zeros((2, 2), np.uint8)
        """The corrections, as far as the project knows them or has been told."""
        self._classes: Sequence[LabelClass] = ()
        self._sight: Sight | None = None
        self._pointed_at: int | None = None
        self._colormap: Any = None
        rgb, blank, rgba = (Pyramid((2, 2), np.zeros((1, 1, *n), np.uint8)) for n in ([3], [], [4]))
        self.image = Image(rgb.levels, name="image", rgb=True)
        self.classes = Labels(blank.levels, name="classes", opacity=_TINT)
        self.corrections = Labels(self._saved.copy(), name="corrections", opacity=_TINT)
        self.outlines = Image(rgba.levels, name="outlines", rgb=True)
        self._pyramids = {self.image: rgb, self.classes: blank, self.outlines: rgba}
        self._all = self.image, self.classes, self.corrections, self.outlines
        self._placement = Placement.of(self.image)
        self._opacities = {layer: layer.opacity for layer in self._all}
        for layer in self._all:
            # They change with the image, so no other dock may run on them or edit them.
            layer.metadata.update(role="labelling", placement=self._placement)
            layer.mouse_drag_callbacks.append(self._follow_click)
            layer.mouse_move_callbacks.append(self._follow_pointer)
            layer.bind_key("H", self._hide_while_held)
        dock.listen(self._viewer.events.help, self._show_help)
        dock.listen(self.corrections.events.mode, self._follow_mode)
        # napari announces a stroke of a script before it paints it.
        self._stroke_ended = dock.timer(self._follow_stroke)
        self._watcher = PaintWatcher(dock, lambda _: self._stroke_ended.start(0))
        self._watcher.watch([self.corrections])
        self._adding = dock.timer(self._add_next)
        dock.closed.connect(self._remove)

    def open(self) -> None:
        """napari is slow to add a layer, so they come one by one while images are prepared."""
        self._adding.start(0)

    def _add_next(self) -> None:
        if absent := [layer for layer in self._all if layer not in self._viewer.layers]:
            self._viewer.layers.append(absent[0])
            self._adding.start(_BETWEEN_LAYERS)
        else:
            self._viewer.layers.selection.active = self.corrections

    def can_show(self, sight: Sight) -> bool:
        """A stroke or a click ends on the image that it began on."""
        return not (self._adding.isActive() or (self.is_new(sight) and _is_dragging()))

    def is_new(self, sight: Sight) -> bool:
        """Whether it is of another picture. The file under one name may have been replaced."""
        if self._sight is None or sight.name != self.name:
            return True
        return not np.array_equal(sight.preview, self._sight.preview)

    def bind(self, keys: Mapping[str, Callable[[], Any]]) -> None:
        """The keys belong to these layers, so they act only while one of them is selected."""

        def press(action: Callable[[], Any]) -> Callable[[Any], Iterator[None]]:
            def once(_: Any) -> Iterator[None]:  # napari does not repeat a generator's held key.
                if not _is_dragging():
                    action()
                yield

            return once

        for key, action in keys.items():
            for layer in self._all:
                layer.bind_key(key, press(action), overwrite=True)

    def colour(self, classes: Sequence[LabelClass]) -> None:
        """napari's map from labels to colours would take seconds to compile, so this is a cycle."""
        if classes != self._classes:
            colours = np.zeros((256, 4))
            for each in classes:
                colours[each.id] = QColor(each.colour).getRgbF()
            self._classes, self._colormap = classes, CyclicLabelColormap(colors=colours)
        for layer in (self.classes, self.corrections):
            if not np.array_equal(layer.colormap.colors, self._colormap.colors):
                layer.colormap = self._colormap.model_copy()

    def show(self, sight: Sight, *, is_editable: bool) -> None:
        """The image's preview. If it is showing at full size, that stays until `sharpen`."""
        is_new, shape = self.is_new(sight), sight.corrections.shape
        if is_new:
            self.flush()
            self.name, self.is_sharp = sight.name, False
        if shape != self._saved.shape:
            self.corrections.brush_size = max(max(shape) // _BRUSHES_ACROSS, 1)
        self._correct(sight.corrections)
        self.corrections.editable = is_editable
        if is_new:
            self._fill(self.image, sight.preview)
        if sight.question or not self.is_sharp:
            self._fill(self.classes, sight.labels)
        self._fill(self.outlines, sight.outlines)
        self._sight, self._pointed_at = sight, None
        self.restore(self.image, *[self.outlines] * bool(sight.question))
        if is_new:
            self._viewer.fit_to_view(layers=[self.corrections])

    def sharpen(self, picture: np.ndarray | None, labels: np.ndarray) -> None:
        """Show the full size. The picture is needed only once."""
        if picture is not None:
            self._fill(self.image, picture)
        self._fill(self.classes, labels)
        self.is_sharp = True

    def restore(self, *needed: Any) -> bool:
        """Put the layers in sight and in hand. True if the `needed` ones were in sight already."""
        layers, dims = self._viewer.layers, self._viewer.dims
        solid = [e for e in layers if e in self._all or (e.visible and type(e) in (Image, Labels))]
        is_on_top = tuple(solid[-len(self._all) :]) == self._all
        was_in_sight = is_on_top and dims.ndisplay == 2
        for layer in self._all:
            if not self._placement.holds_for(layer):
                was_in_sight = False
                self._placement.move(layer)
            if layer not in layers:
                layers.append(layer)
            elif not is_on_top:
                layers.move(layers.index(layer), len(layers))
            if layer in needed and not (layer.visible and layer.opacity):
                was_in_sight = False
                layer.visible, layer.opacity = True, layer.opacity or self._opacities[layer]
        if not was_in_sight:
            dims.ndisplay = 2
        if layers.selection.active not in self._all or not is_on_top:
            layers.selection.active = self.corrections
        return was_in_sight

    def hold_brush(self, is_held: bool) -> None:
        if is_held:
            self.restore(self.corrections)
            self._viewer.layers.selection.active = self.corrections
        if is_held != (self.corrections.mode in _PAINTING):
            self.corrections.mode = "paint" if is_held else "pan_zoom"

    def flush(self) -> None:
        """Emit `painted` now for any stroke that has just ended, or is under way."""
        if self._stroke_ended.isActive() or _is_dragging():
            self._stroke_ended.stop()
            self._announce_strokes()

    def _follow_stroke(self) -> None:
        if _is_dragging():
            self._stroke_ended.start(_DRAG_POLL)
        else:
            self._announce_strokes()

    def _announce_strokes(self) -> None:
        """Emit `painted`, if the corrections differ from what was last shown or announced."""
        shown = self.corrections.data
        if not self.name or shown.shape != self._saved.shape:
            return
        changed = Patch.around(shown != self._saved)
        if changed.values.size:
            self._saved[changed.window] = new = np.array(shown[changed.window])
            self.corrections._reset_history()  # The project's undo takes the place of napari's.
            self.painted.emit(self.name, new, changed.values.copy(), (changed.y, changed.x))

    def clear(self) -> None:
        """Leave the layers blank, for the next project."""
        self._announce_strokes()
        self.name, self._sight, self.corrections.editable = "", None, False
        self._correct(np.zeros_like(self._saved))
        for layer, pyramid in self._pyramids.items():
            self._fill(layer, np.zeros_like(pyramid.picture[:1, :1]))

    def _remove(self) -> None:
        for layer in self._all:
            if layer in self._viewer.layers:
                self._viewer.layers.remove(layer)

    def _correct(self, corrections: np.ndarray) -> None:
        """Show these, with any stroke that is under way."""
        shown, before, self._saved = self.corrections.data, self._saved, corrections
        if not shown.shape == before.shape == corrections.shape:
            self.corrections.data = corrections.copy()
        elif not np.array_equal(before, corrections):
            np.copyto(shown, corrections, where=shown == before)
            self.corrections.refresh(extent=False)

    def _fill(self, layer: Any, picture: np.ndarray) -> None:
        pyramid = self._pyramids[layer]
        if pyramid.shape != self._saved.shape or layer.data[0] is not pyramid.levels[0]:
            self._pyramids[layer] = Pyramid(self._saved.shape, picture)
            layer.data = self._pyramids[layer].levels
        elif not np.array_equal(pyramid.picture, picture):
            pyramid.exchange(picture)
            layer.refresh(extent=False)

    def _follow_click(self, layer: Any, event: Any) -> Iterator[None]:
        if layer.mode != "pan_zoom":
            return
        point = np.rint(self.corrections.world_to_data(event.position))
        if (yield from ends_as_click(event)) and ((point >= 0) & (point < self._saved.shape)).all():
            self.clicked.emit(tuple(point.astype(int).tolist()), event)

    def _follow_pointer(self, _: Any, event: Any) -> None:
        """Name the class under the pointer, and light up the region that a click would take."""
        if (sight := self._sight) is None:
            return
        place = np.add(self.corrections.world_to_data(event.position), 0.5) / self._saved.shape
        point = np.floor(place * sight.labels.shape).astype(int)
        at = tuple(point) if ((point >= 0) & (point < sight.labels.shape)).all() else None
        names = [each.name for each in self._classes if at and each.id == sight.labels[at]]
        self.pointed.emit("".join(names))
        region = sight.regions[at] if at and sight.regions is not None else None
        if region != self._pointed_at:
            self._pointed_at, lit = region, sight.outlines.copy()
            lit[sight.regions == region] = _POINTED_AT
            self._fill(self.outlines, lit)

    def _show_help(self) -> None:
        """In place of napari's, which tells of number keys that name classes here."""
        if self._viewer.layers.selection.active in self._all:
            self._viewer.help = _HELP

    def _hide_while_held(self, _: Any) -> Iterator[None]:
        tints = self.classes, self.corrections
        for layer in tints:
            self._opacities[layer], layer.opacity = layer.opacity or self._opacities[layer], 0
        yield
        for layer in tints:
            layer.opacity = self._opacities[layer]

    def _follow_mode(self) -> None:
        if self.corrections.mode in _PAINTING:
            self.took_brush.emit()
