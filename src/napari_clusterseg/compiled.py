"""The one way in which loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

# All of fastmath but its promise of no NaN and no infinity, which would delete checks for them.
_FAST_MATH = {"reassoc", "contract", "arcp", "nsz", "afn"}


def kernel(function: F) -> F:
    """Compile a serial loop that releases the GIL; `threads` spreads it over the cores.

    Never ``parallel=True``: on numba's workqueue layer, two calling threads abort the process, and
    napari runs parallel kernels of its own.
    """
    options = {"nogil": True, "fastmath": _FAST_MATH, "error_model": "numpy"}
    try:
        return cast(F, numba.njit(cache=True, **options)(function))
    except RuntimeError:  # No folder is writable, so compile in each process.
        return cast(F, numba.njit(**options)(function))
