"""A guard against a crash in napari 0.10 that adding and removing many layers runs into.

When a layer is removed, napari sends its OpenGL deletions to whichever context is current. After
any other widget has been painted that is the window's, not the canvas's, and a later draw crashes.
"""

from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

_guarded: WeakSet[Any] = WeakSet()


def guard_layer_removal(viewer: Any) -> None:
    """Make the canvas's context current before each removal, for as long as the viewer lives."""
    if viewer not in _guarded:
        _guarded.add(viewer)
        viewer.layers.events.removing.connect(partial(_make_current, viewer))


def _make_current(viewer: Any, _: object) -> None:
    # napari has no public way to the canvas. Where it has moved or is gone, go unguarded.
    with suppress(AttributeError, RuntimeError):
        viewer.window._qt_viewer.canvas.native.makeCurrent()
