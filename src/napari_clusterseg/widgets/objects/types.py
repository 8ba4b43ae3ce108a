"""Sort the measured objects into types, with a multi-view method."""

from functools import partial

from napari_clusterseg.methods import MULTIVIEW_METHODS
from napari_clusterseg.widgets.menu import CLUSTER_OBJECTS
from napari_clusterseg.widgets.objects.sheet import ObjectSheet, objects_in_words
from napari_clusterseg.widgets.parts.controls import drop_down
from napari_clusterseg.widgets.parts.dock import Dock, button, open_dock, row
from napari_clusterseg.widgets.parts.feature_tables import TYPE
from napari_clusterseg.widgets.parts.form import Form
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.worker import Runner
from napari_clusterseg.workflows.cluster import multiview_method
from napari_clusterseg.workflows.collections import OBJECTS_METHOD, ObjectClustering, sort_objects


class Types:
    def __init__(self, dock: Dock, layer: LayerPicker, runner: Runner, sheet: ObjectSheet) -> None:
        self._viewer, self._layer, self._runner, self._sheet = dock.viewer, layer, runner, sheet
        self.method = drop_down([(m.title, m.name) for m in MULTIVIEW_METHODS], label="Method")
        self.method.value = OBJECTS_METHOD
        self.count = Form(type(MULTIVIEW_METHODS[0]), only=["n_clusters"]).controls["n_clusters"]
        self.count.label, self.count.value = "Types", "auto"
        self.button = button(
            "Sort into types", runner.guarded(self.sort), "By their intensity, shape and texture."
        )
        more = button(
            "More choices…", runner.guarded(self._open_dock), "Choose the views, and see a map."
        )
        self.widgets = self.method, self.count, row(self.button, more)

    def sort(self) -> None:
        objects, live = self._sheet.current().objects, self._sheet.live
        method = multiview_method(
            self.method.value, "objects or whole images", n_clusters=self.count.value
        )

        def show(types: ObjectClustering) -> None:
            live.set_types(types.table)
            sizes = types.table[TYPE].value_counts().sort_index()
            count, each = objects_in_words(len(sizes), "type"), " + ".join(map(str, sizes))
            self._runner.say(f'{count}: {each} objects. The column "{TYPE}" says which.')

        self._runner.start(partial(sort_objects, objects, method, None, None), show)

    def _open_dock(self) -> None:
        open_dock(self._viewer, CLUSTER_OBJECTS).inputs.objects.value = self._layer.required()
