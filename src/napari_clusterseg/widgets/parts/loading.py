"""Load code in a thread without the garbage collections that would hold the viewer."""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_NEVER = 2**30
_FROZEN_BY_PYTHON = 10_000  # objects, at most; any more are the application's own choice
_loading = threading.Lock()


@contextmanager
def without_full_collections() -> Iterator[None]:
    """Imports make many lasting objects, and Python answers that by searching all for garbage.

    That takes 0.2 s, in which no thread runs. So they go straight to the oldest generation.
    """
    if gc.get_freeze_count() > _FROZEN_BY_PYTHON or not _loading.acquire(blocking=False):
        yield
        return
    young, *older = gc.get_threshold()
    gc.set_threshold(young, _NEVER, _NEVER)
    try:
        yield
    finally:
        gc.freeze()
        gc.unfreeze()
        gc.set_threshold(young, *older)
        _loading.release()
