"""The controls that say which objects or images to cluster, and by what."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from magicgui.types import FileDialogMode
from magicgui.widgets import FileEdit

from napari_clusterseg.features import pictures
from napari_clusterseg.features.objects import views as object_views
from napari_clusterseg.features.objects.measurements import Objects
from napari_clusterseg.features.objects.splitting import labels_as_image
from napari_clusterseg.image import Image, as_array
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.pipeline import collections
from napari_clusterseg.progress import Progress
from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.form import Checklist, drop_down
from napari_clusterseg.widgets.guides import finest
from napari_clusterseg.widgets.layers import RESULT, is_input, is_labels, result_of, role_of
from napari_clusterseg.widgets.object_features import features_of
from napari_clusterseg.widgets.pickers import LayerChecklist, LayerPicker
from napari_clusterseg.widgets.source import Source, axes_of, shape_of

Work: TypeAlias = Callable[[MultiViewMethod, Progress], Any]

KINDS = {
    "objects": "objects, by their looks",
    "features": "objects, by the layer's features",
    "stack": "the slices of a stack",
    "folder": "the images in a folder",
}
_PLACES = ("centroid", "touches_edge")  # say where an object is, not what it is


def _holds_objects(layer: Any) -> bool:
    result = result_of(layer)
    return result is None or result.recipe.finds_objects


def _on_one_channel(labels: np.ndarray, layer: Any) -> np.ndarray:
    """A result that lies on a layer with channels is repeated along them."""
    channels = layer.metadata["placement"].channels if role_of(layer) else None
    return labels if channels is None else np.take(labels, 0, channels[0])


class CollectionInputs:
    """Each control shows only for the kinds of sample that use it."""

    def __init__(self, dock: Dock) -> None:
        self.kind = drop_down([(text, kind) for kind, text in KINDS.items()], label="Cluster")
        self.objects = LayerPicker(
            dock,
            lambda layer: is_labels(layer) and role_of(layer) in ("", RESULT),
            prefer=_holds_objects,
            label="Objects",
            tooltip='A labels layer with a number for each object, as from "Edit clusters".',
        )
        self.image = LayerPicker(
            dock,
            optional=True,
            prefer=self._lies_under_objects,
            none_text="as segmented",
            label="Image",
            tooltip="The image whose intensity and texture describe the objects.",
        )
        self.channels = LayerChecklist(
            dock,
            lambda layer: self._is_further_channel(layer),
            label="More channels",
            tooltip="Other layers of the same shape, such as markers.",
        )
        self.stack = LayerPicker(
            dock, lambda layer: is_input(layer) and layer.ndim > 2, label="Stack"
        )
        self.folder: Any = FileEdit(mode=FileDialogMode.EXISTING_DIRECTORY, label="Folder")
        self.views = Checklist(label="Views", tooltip="Tick what should tell the kinds apart.")
        self.columns = Checklist(label="Features", tooltip="Tick what should tell the kinds apart.")
        self.main = self.kind, self.objects, self.image, self.stack, self.folder
        self.more = self.views, self.channels, self.columns
        self._dock = dock
        self._followed: Any = None
        self._offered: list[Any] = []
        self.objects.changed.connect(self._follow_objects)
        self.image.changed.connect(self.channels.refresh)
        self._follow_objects()

    @property
    def has_objects(self) -> bool:
        return self.kind.value in ("objects", "features")

    def follow_kind(self) -> None:
        """Show the controls of the chosen kind. They must be in a dock by now."""
        kind = self.kind.value
        used = {
            "objects": (self.objects, self.image, self.views, self.channels),
            "features": (self.objects, self.columns),
            "stack": (self.stack, self.views),
            "folder": (self.folder, self.views),
        }[kind]
        for control in (*self.main[1:], *self.more):
            control.visible = any(control is each for each in used)
        known = list(object_views.VIEWS if kind == "objects" else pictures.VIEWS)
        learned = ("learned (a download)", collections.LEARNED)
        self.views.offer([*zip(known, known, strict=True), learned], known)

    def work(self) -> tuple[str, Work]:
        """A name for the samples, and their clustering. It no longer needs the layers."""
        kind, views = self.kind.value, self.views.value
        if self.has_objects:
            return self.objects.required().name, self._on_objects(kind == "features")
        name, read = self._slices() if kind == "stack" else self._files()
        return name, lambda method, progress: collections.cluster_images(
            read(), method, views=views, progress=progress
        )

    def _files(self) -> tuple[str, Callable[[], Any]]:
        folder = Path(self.folder.value).expanduser()
        if not self.folder.line_edit.value.strip():
            raise ValueError("No folder is chosen. Choose the one that holds the images.")
        return folder.name, lambda: folder

    def _slices(self) -> tuple[str, Callable[[], Any]]:
        source = Source.of(self.stack.required())

        def read() -> list[Image]:
            image = source.image(per_slice=True)
            return [Image.from_array(each, axes="CZYX", rgb=image.rgb) for each in image.data]

        return source.name, read

    def _on_objects(self, by_features: bool) -> Work:
        layer, under = self.objects.required(), self.image.value
        labels, result = (
            _on_one_channel(as_array(finest(layer), "objects").copy(), layer),
            result_of(layer),
        )
        steps = np.abs(layer.scale).tolist()
        source = None if by_features or under is None else self._under(labels.ndim)
        axes = None if source or result else axes_of(layer)
        views, features = self.views.value, None
        if by_features:
            table = features_of(layer)
            keys = [key for key in ("label", "frame") if key in table]
            views, features = None, table[[*keys, *self.columns.value]].copy()

        def work(method: MultiViewMethod, progress: Progress) -> Any:
            if source is not None:
                objects = Objects.on(source.image(), labels)
            elif result is not None:
                objects = Objects.on(result.image, labels)
            else:
                objects = Objects(labels_as_image(labels, axes, steps), None)
            return collections.sort_objects(objects, method, views, features, progress)

        return work

    def _under(self, n_dims: int) -> Source:
        """The chosen image. A first axis that the objects lack holds its channels."""
        image = self.image.value
        axes = axes_of(image)
        if len(axes.replace("C", "")) == n_dims + 1:
            axes = "C" + axes[1:]
        return Source.of(image, channels=self.channels.value, axes=axes)

    def _lies_under_objects(self, layer: Any) -> bool:
        objects = self.objects.value
        if objects is None or result_of(objects) is not None:
            return False
        return shape_of(layer)[-objects.ndim :] == shape_of(objects)

    def _is_further_channel(self, layer: Any) -> bool:
        image = self.image.value
        if image is None or layer is image or not is_input(layer):
            return False
        return shape_of(layer) == shape_of(image) and not (layer.rgb or image.rgb)

    def _follow_objects(self) -> None:
        if self._followed is not None:
            self._dock.ignore(self._followed.events.features, self._offer_columns)
        self._followed = self.objects.value
        if self._followed is not None:
            self._dock.listen(self._followed.events.features, self._offer_columns)
        self.image.refresh()
        self._offer_columns()

    def _offer_columns(self) -> None:
        layer = self.objects.value
        numeric = [] if layer is None else layer.features.select_dtypes(["number", "bool"]).columns
        names = [name for name in numeric if name not in collections.NOT_FEATURES]
        if names != self._offered:
            self._offered = names
            ticked = [name for name in names if not str(name).startswith(_PLACES)]
            self.columns.offer([(str(name), name) for name in names], ticked)
