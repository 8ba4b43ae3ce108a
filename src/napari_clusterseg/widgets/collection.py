"""The "Cluster objects or images" dock: sort cells into types, or pictures into groups."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Image

from napari_clusterseg import cache
from napari_clusterseg.arrays import Floats
from napari_clusterseg.figures.affinity import draw_affinity, draw_map, embedding
from napari_clusterseg.methods import multiview
from napari_clusterseg.pipeline.collections import (
    IMAGES_METHOD,
    OBJECTS_METHOD,
    ImageClustering,
    ObjectClustering,
)
from napari_clusterseg.progress import Progress
from napari_clusterseg.widgets.collection_inputs import CollectionInputs
from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.guides import finest
from napari_clusterseg.widgets.layers import add_layer, placement_of
from napari_clusterseg.widgets.object_features import set_features
from napari_clusterseg.widgets.placement import Placement
from napari_clusterseg.widgets.plot import Plot
from napari_clusterseg.widgets.settings import Settings
from napari_clusterseg.widgets.table import Table
from napari_clusterseg.widgets.worker import Runner

_MOST_MAPPED = 5000  # samples; t-SNE cannot be cancelled, and more would take minutes
_NEIGHBOURHOOD = 6  # spacings between samples, across the canvas after a click


class ClusterObjects(Dock):
    """A click on the map, or on a row of the table, goes to that object or image."""

    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.inputs = CollectionInputs(self)
        self.settings = Settings(multiview.METHODS, "objects or whole images", ["learned"])
        self.runner = Runner(self, self.run)
        self.plot = Plot(self, height=170)
        self.table = Table(self.runner)
        self.points: Floats | None = None
        """Each sample's place on the map."""
        self._outputs: dict[Any, tuple[str, Hashable]] = {}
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
        placement = layer and placement_of(layer)

        def in_worker(progress: Progress) -> tuple[Any, Any]:
            found = work(method, progress)  # type: ignore[arg-type]
            return found, found.montage() if isinstance(found, ImageClustering) else None

        self.runner.start(in_worker, lambda done: self._show(name, layer, placement, *done))

    def go_to(self, sample: int) -> None:
        """Bring one object or image to the middle of the canvas."""
        layer, dims, camera = self._colored, self.viewer.dims, self.viewer.scene.camera
        if layer not in self.viewer.layers:
            raise ValueError("The layer of these clusters has been deleted. Run again.")
        world = np.asarray(layer.data_to_world(self._places[sample]))
        point = np.array(dims.point)
        point[-len(world) :] = world
        dims.point = tuple(point)
        camera.center = tuple(point[list(dims.displayed)])
        area = np.ptp(layer.extent.world[:, -2:], axis=0).prod()
        n_in_plane = max(1, len(self._places) / np.prod(finest(layer).shape[:-2]))
        across = _NEIGHBOURHOOD * np.sqrt(area / n_in_plane) / 2
        camera.zoom = max(camera.zoom, min(self.viewer.canvas.size) / (across or 1))
        row = self.table.frame.iloc[sample]
        self.runner.say(
            ", ".join(f"{key} {value}" for key, value in row.items()).capitalize() + "."
        )
        if self.points is not None and self._marker is not None:
            self._marker.set_data(*self.points[sample, :, None])
            self.plot.canvas.draw_idle()

    def _follow_kind(self) -> None:
        self.inputs.follow_kind()
        self.settings.choice.value = OBJECTS_METHOD if self.inputs.has_objects else IMAGES_METHOD

    def _show(self, name: str, layer: Any, placement: Placement, found: Any, montage: Any) -> None:
        self._drop_last_outputs(f"{name} ")
        if isinstance(found, ObjectClustering):
            samples, added = "Objects", [self._show_objects(name, layer, placement, found)]
        else:
            samples, added = "Images", self._show_montage(name, montage)
        self._outputs = {each: self._state(each) for each in added}
        self._colored, self.points = added[-1], None
        self.table.set_frame(found.table)
        self.plot.hide()
        sizes = ", ".join(map(str, np.bincount(found.labels)[1:]))
        self.runner.say(f"{samples} in each cluster: {sizes}.")
        if found.affinity is None:
            self.runner.note("So many samples are clustered through anchors, which gives no map.")
            return
        colors = self._colored.colormap.map(found.labels)

        def make_map(progress: Progress) -> None:
            progress("Mapping", 0, 1)
            points = embedding(found.affinity) if len(found.labels) <= _MOST_MAPPED else None
            self.runner.post(self._show_plot, found, points, colors)

        self.runner.follow_up(make_map)

    @staticmethod
    def _state(layer: Any) -> tuple[str, Hashable]:
        return layer.name, cache.digest(finest(layer))

    def _drop_last_outputs(self, prefix: str) -> None:
        """A rerun on the same samples replaces the layers that the user has left as they were."""
        for layer, state in self._outputs.items():
            is_ours = layer in self.viewer.layers and layer.name.startswith(prefix)
            if is_ours and self._state(layer) == state:
                self.viewer.layers.remove(layer)

    def _show_objects(
        self, name: str, layer: Any, placement: Placement, found: ObjectClustering
    ) -> Any:
        set_features(layer, found.table)
        layer.visible = False
        self._places = found.centroids
        if placement.channels is not None:
            self._places = np.insert(self._places, placement.channels[0], 0, axis=1)
        name = f"{name} clusters"
        return add_layer(
            self.viewer, "labels", found.painted, name, placement, "kinds", opacity=0.5
        )

    def _show_montage(self, name: str, montage: Any) -> list[Any]:
        """Beside the other layers, so that it hides none of them."""
        placement = Placement.of(Image(np.zeros((2, 2))))
        if len(self.viewer.layers):
            extent = self.viewer.layers.extent
            top, right = extent.world[0, -2], extent.world[1, -1]
            placement = replace(
                placement,
                scale=np.full(2, extent.step[-1]),
                translate=np.array([top, right + 0.1 * np.ptp(extent.world[:, -1])]),
                units=extent.units[-2:] if extent.units else placement.units,
            )
        add = partial(add_layer, self.viewer, placement=placement, role="montage")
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
            right.set_title("t-SNE: click a point")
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
