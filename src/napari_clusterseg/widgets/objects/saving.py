"""Save objects: as labels to carry on with, or as outlines for other programs."""

from functools import partial
from pathlib import Path

from napari_clusterseg.io.outlines import write_outlines
from napari_clusterseg.widgets.objects.sheet import ObjectSheet, objects_in_words
from napari_clusterseg.widgets.parts import layers
from napari_clusterseg.widgets.parts.dock import PLUGIN, Dock, ask_to_save, button, row
from napari_clusterseg.widgets.parts.feature_tables import TYPE
from napari_clusterseg.widgets.parts.pickers import LayerPicker
from napari_clusterseg.widgets.parts.worker import Runner

_OUTLINES = {"ImageJ ROIs": "zip", "QuPath GeoJSON": "geojson"}


class Saving:
    def __init__(self, dock: Dock, layer: LayerPicker, runner: Runner, sheet: ObjectSheet) -> None:
        self._dock, self._layer, self._runner, self._sheet = dock, layer, runner, sheet
        save = runner.guarded(self._ask_to_save)
        exports = (
            button(f"{kind}…", runner.guarded(partial(self._ask_to_export, kind)), "As outlines.")
            for kind in _OUTLINES
        )
        self.widgets = button("Save labels…", save, "To carry on another day."), row(*exports)

    def export_outlines(self, path: str | Path, *, overwrite: bool = False) -> None:
        found, rows = self._sheet.current(), self._sheet.rows
        types = None
        if TYPE in rows:
            types = rows[TYPE].astype(object).map("type {}".format, na_action="ignore")
        noted = {"table": self._sheet.table.frame, "classes": types, "cells": found.cells}
        if part := layers.placement_of(self._layer.value).part:
            noted["within"] = part.within
        write = partial(write_outlines, path, found.labels, found.objects.labels.axes, **noted)

        def say(count: int) -> None:
            self._runner.say(f"Saved {objects_in_words(count, 'outline')} in {Path(path).name}.")

        self._runner.start(lambda progress: write(overwrite=overwrite, progress=progress), say)

    def _ask_to_save(self) -> None:
        layer, name = self._layer.required(), f"{self._sheet.file_stem}.labels.tif"
        if path := ask_to_save(self._dock, "Save labels", name, "Labels (*.labels.tif)"):
            (saved,) = layer.save(path, plugin=PLUGIN)
            self._runner.say(f"Saved {Path(saved).name}. To go on, open it with its image.")

    def _ask_to_export(self, kind: str) -> None:
        suffix = _OUTLINES[kind]
        name = f"{self._sheet.file_stem}.{suffix}"
        if path := ask_to_save(self._dock, f"Export {kind}", name, f"{kind} (*.{suffix})"):
            self.export_outlines(path, overwrite=True)  # The dialog has asked.
