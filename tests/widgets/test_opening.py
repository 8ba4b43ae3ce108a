import subprocess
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


def test_loading_starts_no_full_collection_and_keeps_no_garbage_for_good():
    script = """
import gc, weakref
from napari_clusterseg.widgets.parts.loading import without_full_collections
class Cycle:
    def __init__(self): self.own = self
thresholds, before = gc.get_threshold(), gc.get_stats()[2]["collections"]
with without_full_collections():
    lasting = [Cycle() for _ in range(300_000)]
assert (gc.get_threshold(), gc.get_stats()[2]["collections"]) == (thresholds, before)
last = weakref.ref(lasting.pop())
gc.collect()
assert last() is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)  # The tests' viewer is frozen.


def test_a_failed_import_reaches_napari(unloaded):
    unloaded(lambda _: __import__("no_such_module"))
    with pytest.raises(ImportError, match="no_such_module"):
        opening.AddNoise  # noqa: B018
