import sys
import threading
import types

import pytest
from qtpy.QtCore import QTimer

from napari_clusterseg.widgets import opening


@pytest.fixture
def unloaded(monkeypatch, qapp):
    """Call it with what importing the dock "Add noise" then does."""
    monkeypatch.delitem(sys.modules, "napari_clusterseg.widgets.add_noise", raising=False)
    return lambda load: monkeypatch.setattr(opening, "import_module", load)


def test_events_are_handled_while_a_dock_loads(unloaded):
    handled = threading.Event()
    unloaded(lambda _: types.SimpleNamespace(AddNoise=handled.wait(30)))
    QTimer.singleShot(0, handled.set)
    assert opening.AddNoise is True


def test_a_failed_import_reaches_napari(unloaded):
    unloaded(lambda _: __import__("no_such_module"))
    with pytest.raises(ImportError, match="no_such_module"):
        opening.AddNoise  # noqa: B018
