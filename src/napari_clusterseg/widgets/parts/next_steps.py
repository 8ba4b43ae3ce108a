"""What a dock offers once its work is done. Docks open each other by name."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices

from napari_clusterseg.methods import DEFAULT_METHOD, resolve
from napari_clusterseg.widgets.menu import (
    COMPARE,
    EDIT_CLUSTERS,
    FIND_OBJECTS,
    PROCESS_FOLDER,
    menu_name,
)
from napari_clusterseg.widgets.parts.dock import open_dock
from napari_clusterseg.workflows.recipe import Recipe

Offer: TypeAlias = dict[str, Callable[[], Any]]
"""For `Runner.offer`. Join several with |."""


def find_objects(viewer: Any) -> Offer:
    return {"find or measure objects": lambda: open_dock(viewer, FIND_OBJECTS)}


def compare(viewer: Any) -> Offer:
    return {"compare methods": lambda: open_dock(viewer, COMPARE)}


def segment(viewer: Any) -> Offer:
    return {"segment": lambda: open_dock(viewer, menu_name(resolve(DEFAULT_METHOD)))}


def measure(viewer: Any, labels: Any, chosen: Callable[[], tuple[int, ...]] = tuple) -> Offer:
    return {"count and measure": lambda: open_dock(viewer, FIND_OBJECTS).take(labels, chosen())}


def edit(viewer: Any, labels: Any) -> Offer:
    def open_on_labels() -> None:
        open_dock(viewer, EDIT_CLUSTERS).layer.value = labels

    return {"edit clusters": open_on_labels}


def process_folder(viewer: Any, recipe: Callable[[], Recipe]) -> Offer:
    return {"process a folder": lambda: open_folder_dock(viewer, recipe())}


def open_files(folder: Path) -> Offer:
    return {"open the folder": lambda: open_outside(folder)}


def open_outside(path: Path) -> None:
    """In the program that the system has for it."""
    QDesktopServices.openUrl(QUrl.fromLocalFile(str(path.resolve())))


def open_folder_dock(viewer: Any, recipe: Recipe) -> None:
    open_dock(viewer, PROCESS_FOLDER).set_recipe(recipe)
