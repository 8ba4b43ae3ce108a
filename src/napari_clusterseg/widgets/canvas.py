"""A guard against a crash in napari 0.10 that adding and removing many layers runs into.

When a layer is removed, napari sends its OpenGL deletions to whichever context is current. After
any other widget has been painted that is the window's, not the canvas's, and a later draw crashes.
"""

from typing import Any
from weakref import WeakSet

_guarded: WeakSet[Any] = WeakSet()


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas's context current before each removal, for as long as the viewer lives."""
    if viewer in _guarded or not hasattr(viewer, "window"):
        return
    _guarded.add(viewer)
    canvas = viewer.window._qt_viewer.canvas.native
    viewer.layers.events.removing.connect(lambda _: canvas.makeCurrent())
