"""Recent intermediate results (filters, superpixels, eigenvectors), found again by content."""

import hashlib
import threading
import time
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

from napari_clusterseg.core import notices
from napari_clusterseg.core.threads import map_strips

T = TypeVar("T")

CAPACITY = 192 * 2**20  # bytes
_HASHED_AT_ONCE = 2**20  # bytes
_OVERHEAD = 256  # bytes charged for any object, so that small entries are evicted too


def _size(value: object) -> int:
    if isinstance(value, np.ndarray):
        return _OVERHEAD + value.nbytes
    if isinstance(value, tuple | list):
        return _OVERHEAD + sum(map(_size, value))
    members = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    return _OVERHEAD + sum(map(_size, members.values()))


_entries: Any = LRUCache(CAPACITY, getsizeof=itemgetter(2))
_held: dict[Hashable, dict[Hashable, Any]] = {}
_lock = threading.Lock()


@dataclass(frozen=True)
class Account:
    """The cached steps of some work, each with the seconds that it took without those within it."""

    used: dict[object, float] = field(default_factory=dict)
    computed: dict[object, float] = field(default_factory=dict)

    @property
    def seconds_saved(self) -> float:
        return sum(seconds for step, seconds in self.used.items() if step not in self.computed)


_account: ContextVar[Account | None] = ContextVar("account", default=None)


@contextmanager
def accounting() -> Iterator[Account]:
    """Note what the cache saves, so that a method is timed as if it had run alone."""
    token = _account.set(account := Account())
    try:
        yield account
    finally:
        _account.reset(token)


def digest(array: np.ndarray | None) -> Hashable:
    """A key that changes whenever the array's content does."""
    if array is None:
        return None
    # Hash in memory order: a transposed view of contiguous data then needs no copy.
    order = np.argsort(array.strides, kind="stable")[::-1]
    content = np.ascontiguousarray(array.transpose(order)).reshape(-1).view(np.uint8)

    def of_part(start: int, stop: int) -> bytes:
        return hashlib.sha1(content[start:stop].data, usedforsecurity=False).digest()

    checksum = b"".join(map_strips(of_part, len(content), _HASHED_AT_ONCE))
    return array.shape, array.dtype.str, tuple(order.tolist()), checksum


def cached(key: Hashable, compute: Callable[[], T]) -> T:
    """Return `compute()`, or what it gave for this key recently. Callers must not change it."""
    with _lock:
        entry = _entries.get(key)
    account = _account.get() or Account()
    if entry is None:
        started = time.perf_counter()
        with notices.collecting() as messages, accounting() as within:
            value = compute()
        own = {object(): max(0, time.perf_counter() - started - sum(within.computed.values()))}
        account.computed.update(within.computed | own)
        entry = value, messages, _size((value, messages)), within.used | own
        if entry[2] <= CAPACITY:
            with _lock:
                _entries[key] = entry
    value, messages, _, steps = entry
    account.used.update(steps)
    for message in messages:
        notices.warn(message)
    return value


def held(owner: Hashable, key: Hashable, compute: Callable[[], T]) -> T:
    """Like `cached`, for what is too large for it. All is kept until another `owner` asks."""
    with _lock:
        if owner not in _held:
            _held.clear()
        values = _held.setdefault(owner, {})
    if key not in values:
        values[key] = compute()
    return values[key]


def clear() -> None:
    """Forget everything."""
    with _lock:
        _entries.clear()
        _held.clear()
