"""The one way in which loops are compiled, and what helps them to run on vectors."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import caching, event

from napari_clusterseg.core.arrays import Floats

F = TypeVar("F", bound=Callable[..., Any])

# All of fastmath but its promise of no NaN and no infinity, which would delete checks for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}
LINE = 16
"""The float32 values in a line of the processor's cache."""
_LARGEST = 30  # exp(-30) is as good as 0, and its square is still a normal float32


class _ProbingOnce:
    """numba probes a folder with `tempfile`, which on Windows meets a refusal with 2**31 tries."""

    def ensure_cache_path(self: Any) -> None:
        folder = Path(self.get_cache_path())
        folder.mkdir(parents=True, exist_ok=True)
        probe = folder / os.urandom(8).hex()
        probe.touch(exist_ok=False)
        probe.unlink()


class _ForgivingCache(caching.FunctionCache):
    """A damaged entry or a full disk costs a compilation, and never a run."""

    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = tuple(
            type(each.__name__, (_ProbingOnce, each), {})
            for each in caching.CompileResultCacheImpl._locator_classes
        )

    def load_overload(self, *arguments: Any) -> Any:
        with self._forgetting_on_error():
            return super().load_overload(*arguments)

    def save_overload(self, *arguments: Any) -> None:
        with self._forgetting_on_error():
            super().save_overload(*arguments)

    @contextmanager
    def _forgetting_on_error(self) -> Iterator[None]:
        try:
            yield
        except Exception:  # Unpickling a damaged file may raise anything.
            # The index is saved before the code, so it may now point to an older version's.
            with suppress(OSError):
                Path(self.cache_path, f"{self._impl.filename_base}.nbi").unlink()


def kernel(function: F) -> F:
    """Compile a serial loop that releases the GIL; `threads` spreads it over the cores.

    Never ``parallel=True``: on numba's workqueue layer, two calling threads abort the process, and
    napari runs parallel kernels of its own.

    Update an array by `np.minimum` or `np.maximum`. `min`, or ``a[i] = b if ... else a[i]``,
    compiles to a masked store, which takes an AMD processor four times as long.
    """
    compiled: Any = numba.njit(nogil=True, fastmath=_FAST_MATH, error_model="numpy")(function)
    with suppress(RuntimeError):  # No folder is writable, so compile in each process.
        compiled._cache = _ForgivingCache(function)  # What cache=True does, with numba's own class.
    return cast(F, compiled)


def on_compiling(
    callback: Callable[[], None], *, or_loading: bool = False
) -> AbstractContextManager[Any]:
    """Call back when any thread compiles a kernel and, if asked, when one comes from the cache."""

    class Listener(event.Listener):
        def on_start(self, _: object) -> None:
            callback()

        on_end = on_start

    return event.install_listener(
        "numba:compiler_lock" if or_loading else "numba:compile", Listener()
    )


def aligned_zeros(*shape: int) -> Floats:
    """float32 that starts on a `LINE`. A vector that straddles two costs twice as much."""
    size = math.prod(shape)
    room = np.zeros(size + LINE, np.float32)
    return room[-room.ctypes.data // room.itemsize % LINE :][:size].reshape(shape)


@kernel
def decay(x: np.float32) -> np.float32:
    """exp(-x) for x >= 0, to 3e-6: a Taylor series at x / 32, squared five times."""
    # A call of libm's would stop the loop around it from being vectorised.
    y = min(x, np.float32(_LARGEST)) * np.float32(-1 / 32)
    value = np.float32(1 / 6) + y * np.float32(1 / 24)
    value = np.float32(1) + y * (np.float32(1) + y * (np.float32(1 / 2) + y * value))
    for _ in range(5):
        value *= value
    return value
