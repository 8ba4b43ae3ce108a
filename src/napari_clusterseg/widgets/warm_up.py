"""Load or compile a method's kernels while the user is still choosing settings."""

from functools import partial
from importlib import import_module

import numpy as np

from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Method
from napari_clusterseg.pipeline.recipe import Recipe
from napari_clusterseg.pipeline.segment import run_recipe
from napari_clusterseg.progress import Progress
from napari_clusterseg.widgets.dock import Dock
from napari_clusterseg.widgets.jobs import Jobs

_SIDE = 48  # pixels
_warm: set[str] = set()


def import_for_labels() -> None:
    """In a worker: import what napari's first labels layer would import on the GUI thread."""
    for module in ("pandas", "skimage.color.colorconv"):
        import_module(module)


def _rehearse(method: Method, progress: Progress) -> None:
    picture = np.random.default_rng(0).integers(0, 60, (_SIDE, _SIDE, 3), np.uint8)
    picture[:, _SIDE // 2 :] += 150
    for data in (picture[..., 0], picture):
        result = run_recipe(Recipe(method), Image.from_array(data), progress)
    result.noise  # noqa: B018
    hints = np.zeros((_SIDE, _SIDE), np.uint16)
    hints[:4, :4], hints[:4, -4:] = 1, 2
    run_recipe(Recipe(method), Image.from_array(picture, hints=hints), progress)
    import_for_labels()
    import_module("matplotlib.figure")
    _warm.add(method.name)


class WarmUp(Jobs):
    """Works out of sight. A fault here would show in the real run too."""

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._wanted = ""
        self.failed.connect(lambda _: _warm.add(self._wanted))

    def prepare(self, method: Method) -> None:
        is_underway = self.is_running and method.name == self._wanted
        if not (method.name in _warm or is_underway):
            self._wanted = method.name
            self.start(partial(_rehearse, method), lambda _: None)
