"""The "Cluster objects or images" dock: sort cells into types, or pictures into groups."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from napari.layers import Labels

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.image import Image, as_array
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods import MULTIVIEW_METHODS
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.objects import views as object_views
from napari_clusterseg.objects.measurements import LabelledImage, labels_as_image
from napari_clusterseg.prepare import pictures
from napari_clusterseg.widgets.parts import feature_tables, layers, next_steps
from napari_clusterseg.widgets.parts.channel_pickers import ImagePicker
from napari_clusterseg.widgets.parts.controls import Checklist, drop_down, path_box
from napari_clusterseg.widgets.parts.dock import Dock
from napari_clusterseg.widgets.parts.form import MethodSettings
from napari_clusterseg.widgets.parts.highlight import go_to
from napari_clusterseg.widgets.parts.inputs import channel_checklist
from napari_clusterseg.widgets.parts.origin import axes_of
from napari_clusterseg.widgets.parts.outputs import fingerprint, steps_in_words
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.placement import Placement, finest
from napari_clusterseg.widgets.parts.plot import Plot
from napari_clusterseg.widgets.parts.source import LayerInput, shape_of
from napari_clusterseg.widgets.parts.table import Table
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows import collections
from napari_clusterseg.workflows.collections import ImageClustering, ObjectClustering
from napari_clusterseg.workflows.plots import draw_affinity, draw_map, embedding

_Work: TypeAlias = Callable[[MultiViewMethod, Progress], Any]

_KINDS = {
    "objects": "objects, by their looks",
    "features": "objects, by the layer's features",
    "stack": "the slices of a stack",
    "folder": "the images in a folder",
}
_MOST_MAPPED = 5000  # samples; t-SNE cannot be cancelled, and more would take minutes
_SIZES_APART = 5  # how much smaller than their spacing samples are taken to be, for the zoom


def _holds_objects(layer: Any) -> bool:
    result = layers.result_of(layer)
    return result is None or result.recipe.finds_objects


def _run_of(layer: Any) -> object:
    """Changes when a rerun puts other objects into the layer, but not with their edits."""
    result = layer and layers.result_of(layer)
    return result and result.model


class CollectionInputs:
    """Each control shows only for the kinds of sample that use it."""

    def __init__(self, dock: Dock) -> None:
        self.kind = drop_down([(text, kind) for kind, text in _KINDS.items()], label="Cluster")
        self.objects = LayerPicker(
            dock,
            layers.is_own_labels,
            prefer=_holds_objects,
            label="Objects",
            tooltip="A labels layer with a number for each object, such as found nuclei.",
        )
        self.image = ImagePicker(
            dock,
            optional=True,
            prefer=self._lies_under_objects,
            none_text="as segmented",
            label="Image",
            tooltip="The image whose intensity and texture describe the objects.",
        )
        self.channels = channel_checklist(dock, self.image)
        self.stack = LayerPicker(
            dock, lambda layer: layers.is_input(layer) and layer.ndim > 2, label="Stack"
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

    def work(self) -> tuple[str, _Work]:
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
        source = LayerInput.of(self.stack.required())

        def read() -> list[Image]:
            image = source.image(per_slice=True)
            return [Image.from_array(each, axes="CZYX", rgb=image.rgb) for each in image.data]

        return source.name, read

    def _on_objects(self, by_features: bool) -> _Work:
        layer, under = self.objects.required(), self.image.value
        labels = as_array(layers.labels_of(layer), "objects").copy()
        result = layers.result_of(layer)
        result = result and layers.calibrated(result, layers.placement_of(layer))
        source = None if by_features or under is None else self._under(labels.ndim)
        axes = "" if source or result else axes_of(layer)
        steps = Placement.of(layer, axes).calibration.spacing(axes)
        views, features = self.views.value, None
        if by_features:
            table = feature_tables.features_of(layer)
            keys = [key for key in ("label", "frame") if key in table]
            views, features = None, table[[*keys, *self.columns.value]].copy()

        def work(method: MultiViewMethod, progress: Progress) -> Any:
            if source is not None:
                objects = LabelledImage.on(source.image(), labels)
            elif result is not None:
                objects = LabelledImage.on(result.image, labels)
            else:
                objects = LabelledImage(labels_as_image(labels, axes, steps), None)
            return collections.sort_objects(objects, method, views, features, progress)

        return work

    def _under(self, n_dims: int) -> LayerInput:
        """The chosen image. A first axis that the objects lack holds its channels."""
        image = self.image.value
        axes = axes_of(image)
        if len(axes.replace("C", "")) == n_dims + 1:
            axes = "C" + axes[1:]
        return LayerInput.of(image, channels=(*self.image.layers, *self.channels.value), axes=axes)

    def _lies_under_objects(self, layer: Any) -> bool:
        objects = self.objects.value
        if objects is None or layers.result_of(objects) is not None:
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
            usual = (name for name in names if not str(name).startswith(collections.PLACES))
            ticked = [*self.columns.value, *(name for name in usual if name not in self._offered)]
            self._offered = names
            self.columns.offer([(str(name), name) for name in names], ticked)


class ClusterObjects(Dock):
    """A click on the map, or on a row of the table, goes to that object or image."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.inputs = CollectionInputs(self)
        self.settings = MethodSettings(MULTIVIEW_METHODS, "objects or whole images", ["learned"])
        self.runner = Runner(self, self.run)
        self.plot = Plot(self, height=170)
        self.table = Table(self.runner)
        self.points: Floats | None = None
        """Each sample's place on the map."""
        self._outputs: dict[Any, Hashable] = {}
        """The last run's layers, with the name and content that they were given."""
        self._places: Floats = np.empty((0, 2))
        self._colored: Any = None
        self._marker: Any = None
        self._picking: int | None = None
        self.pin(*self.inputs.main, *self.settings.main, self.runner)
        self.add(self.plot)
        self.fold("What describes them", *self.inputs.more, expanded=True)
        self.fold("Table", self.table)
        self.fold("Settings", self.settings)
        self.plot.hide()
        self.inputs.kind.changed.connect(self._follow_kind)
        self._follow_kind()
        self.table.selected.connect(self.runner.guarded(self.go_to))

    def run(self) -> None:
        name, work = self.inputs.work()
        method, layer = self.settings.method(), self.inputs.objects.value
        placement, run = layer and layers.placement_of(layer), _run_of(layer)

        def in_worker(progress: Progress) -> tuple[Any, Any]:
            found = work(method, progress)  # type: ignore[arg-type]
            return found, found.montage() if isinstance(found, ImageClustering) else None

        def show(done: tuple[Any, Any]) -> None:
            if isinstance(done[0], ObjectClustering) and run and run is not _run_of(layer):
                raise ValueError(f'"{name}" got other objects meanwhile. Run again.')
            self._show(name, layer, placement, *done)

        self.runner.start(in_worker, show)

    def go_to(self, sample: int) -> None:
        """Bring one object or image to the middle of the canvas."""
        layer = self._colored
        if layer not in self.viewer.layers:
            raise ValueError("The layer of these clusters has been deleted. Run again.")
        shape = finest(layer).shape
        n_in_plane = max(1, len(self._places) / np.prod(shape[:-2]))
        spacing = np.sqrt(np.prod(shape[-2:]) / n_in_plane)
        go_to(self.viewer, layer, self._places[sample], spacing / _SIZES_APART)
        row = self.table.frame.iloc[sample]
        self.runner.say(
            ", ".join(f"{key} {value}" for key, value in row.items()).capitalize() + "."
        )
        if self.points is not None and self._marker is not None:
            self._marker.set_data(*self.points[sample, :, None])
            self.plot.canvas.draw_idle()

    def _follow_kind(self) -> None:
        self.inputs.follow_kind()
        self.settings.choice.value = (
            collections.OBJECTS_METHOD if self.inputs.has_objects else collections.IMAGES_METHOD
        )

    def _show(self, name: str, layer: Any, placement: Placement, found: Any, montage: Any) -> None:
        self._drop_last_outputs(f"{name} ")
        if isinstance(found, ObjectClustering):
            samples, added = "Objects", [self._show_objects(name, layer, placement, found)]
        else:
            samples, added = "Images", self._show_montage(name, montage)
        self._outputs = {each: fingerprint(each) for each in added}
        self._colored, self.points = added[-1], None
        self.table.set_frame(found.table)
        self.plot.hide()
        sizes = ", ".join(map(str, np.bincount(found.labels)[1:]))
        self.runner.say(f"{samples} in each cluster: {sizes}.", *steps_in_words(found.report))
        is_images = samples == "Images"
        self.runner.offer({} if is_images else next_steps.measure(self.viewer, layer))
        if found.affinity is None:
            self.runner.note("So many samples are clustered through anchors, which gives no map.")
            return
        colors = self._colored.colormap.map(found.labels)

        def make_map(progress: Progress) -> None:
            progress("Mapping", 0, 1)
            points = embedding(found.affinity) if len(found.labels) <= _MOST_MAPPED else None
            self.runner.post(self._show_plot, found, points, colors)

        self.runner.follow_up(make_map)

    def _drop_last_outputs(self, prefix: str) -> None:
        """A rerun on the same samples replaces the layers that the user has left as they were."""
        for layer, state in self._outputs.items():
            is_ours = layer in self.viewer.layers and layer.name.startswith(prefix)
            if is_ours and fingerprint(layer) == state:
                self.viewer.layers.remove(layer)

    def _show_objects(
        self, name: str, layer: Any, placement: Placement, found: ObjectClustering
    ) -> Any:
        feature_tables.set_types(layer, found.table)
        layer.visible = False
        self._places = found.centroids
        if placement.channels is not None:
            self._places = np.insert(self._places, placement.channels[0], 0, axis=1)
        name = f"{name} clusters"
        return layers.add_layer(
            self.viewer, "labels", found.painted, name, placement, "kinds", opacity=0.5
        )

    def _show_montage(self, name: str, montage: Any) -> list[Any]:
        """Beside the other layers, so that it hides none of them."""
        placement = Placement.of(Labels(np.zeros((2, 2), np.uint8)))
        if len(self.viewer.layers):
            extent = self.viewer.layers.extent
            top, right = extent.world[0, -2], extent.world[1, -1]
            placement = replace(
                placement,
                scale=np.full(2, extent.step[-1]),
                translate=np.array([top, right + 0.1 * np.ptp(extent.world[:, -1])]),
                units=extent.units[-2:] if extent.units else placement.units,
            )
        add = partial(layers.add_layer, self.viewer, placement=placement, role="montage")
        sheet = add("image", montage.sheet, f"{name} montage", contrast_limits=(0, 255))
        borders = add("labels", montage.borders, f"{name} clusters", opacity=1)
        self._places = montage.middles
        camera, (low, high) = self.viewer.scene.camera, sheet.extent.world
        self.viewer.dims.ndisplay = 2
        camera.center = tuple((low + high) / 2)
        camera.zoom = 0.95 * min(np.divide(self.viewer.canvas.size, high - low))
        return [sheet, borders]

    def _show_plot(self, found: Any, points: Floats | None, colors: Any) -> None:
        def draw(figure: Any) -> None:
            left, right = figure.subplots(1, 2)
            draw_affinity(left, found.affinity, found.labels)
            left.set_title("Affinity, by cluster")
            right.set_box_aspect(1)
            if points is None:
                right.set_axis_off()
                right.set_title(f"No map above {_MOST_MAPPED:,}")
                return
            draw_map(right, points, found.labels, colors)
            right.set_title("t-SNE of that affinity")
            right.set_xlabel("Noise forms groups here too.\nClick a point.")
            (self._marker,) = right.plot([], [], "o", color="red", fillstyle="none", markersize=9)

        self.points = points
        self.plot.show()
        self.plot.show_figure(draw)
        if self._picking is None:
            self._picking = self.plot.canvas.mpl_connect("pick_event", self._follow_pick)

    def _follow_pick(self, event: Any) -> None:
        assert self.points is not None
        click = event.mouseevent.xdata, event.mouseevent.ydata
        if None not in click:
            nearest = np.linalg.norm(self.points[event.ind] - click, axis=1).argmin()
            self.runner.guarded(self.go_to)(int(event.ind[nearest]))
