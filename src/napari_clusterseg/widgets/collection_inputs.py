"""The controls that say which objects or images to cluster, and by what."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from napari_clusterseg.features import pictures
from napari_clusterseg.features.objects import views as object_views
from napari_clusterseg.features.objects.measurements import Objects
from napari_clusterseg.features.objects.splitting import labels_as_image
from napari_clusterseg.image import Image, as_array
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.pipeline import collections
from napari_clusterseg.progress import Progress
from napari_clusterseg.widgets.controls import Checklist, drop_down, path_box
from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.inputs import channel_checklist
from napari_clusterseg.widgets.layers import (
    RESULT,
    is_input,
    is_labels,
    labels_of,
    result_of,
    role_of,
)
from napari_clusterseg.widgets.object_features import features_of
from napari_clusterseg.widgets.pickers import LayerPicker
from napari_clusterseg.widgets.source import Source, axes_of, shape_of

Work: TypeAlias = Callable[[MultiViewMethod, Progress], Any]

KINDS = {
    "objects": "objects, by their looks",
    "features": "objects, by the layer's features",
    "stack": "the slices of a stack",
    "folder": "the images in a folder",
}


def _holds_objects(layer: Any) -> bool:
    result = result_of(layer)
    return result is None or result.recipe.finds_objects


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
        self.channels = channel_checklist(dock, self.image)
        self.stack = LayerPicker(
            dock, lambda layer: is_input(layer) and layer.ndim > 2, label="Stack"
        )
        self.folder = path_box(label="Folder")
        self.views = Checklist(label="Views", tooltip="Tick what should tell the kinds apart.")
        self.columns = Checklist(label="Features", tooltip="Tick what should tell the kinds apart.")
        self.main = self.kind, self.objects, self.image, self.stack, self.folder
        self.more = self.views, self.channels, self.columns
        self._offered: list[Any] = []
        self.objects.changed.connect(self._follow_objects)
        self.objects.listen("features", self._offer_columns)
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
        if self.folder.value is None:
            raise ValueError("No folder is chosen. Choose the one that holds the images.")
        folder = self.folder.value.expanduser()
        return folder.name, lambda: folder

    def _slices(self) -> tuple[str, Callable[[], Any]]:
        source = Source.of(self.stack.required())

        def read() -> list[Image]:
            image = source.image(per_slice=True)
            return [Image.from_array(each, axes="CZYX", rgb=image.rgb) for each in image.data]

        return source.name, read

    def _on_objects(self, by_features: bool) -> Work:
        layer, under = self.objects.required(), self.image.value
        labels, result = as_array(labels_of(layer), "objects").copy(), result_of(layer)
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

    def _follow_objects(self) -> None:
        self.image.refresh()
        self._offer_columns()

    def _offer_columns(self) -> None:
        layer = self.objects.value
        numeric = [] if layer is None else layer.features.select_dtypes(["number", "bool"]).columns
        names = [name for name in numeric if name not in collections.NOT_FEATURES]
        if names != self._offered:
            self._offered = names
            ticked = [name for name in names if not str(name).startswith(collections.PLACES)]
            self.columns.offer([(str(name), name) for name in names], ticked)
