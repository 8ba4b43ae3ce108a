"""Objects as runs of pixels along X, so that work follows their size and not the image's."""

import base64
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import AnyArray, Booleans, Integers
from napari_clusterseg.core.image import Block, Image, Window
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.numerics.components import run_lengths

_PLANE_BATCH, _VOLUME_BATCH = (1, 1024, 1024), (64, 512, 512)
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio


@dataclass(frozen=True, eq=False)
class Runs:
    """The objects of one (Z, Y, X) frame."""

    ids: Integers
    """Their numbers, rising."""
    starts: Integers
    """Object i has the `rows` from `starts[i]` to `starts[i + 1]`, in reading order."""
    rows: Integers
    """(n_runs, 4): z, y, the first x, and the x after the last."""

    @classmethod
    def of(cls, labels: np.ndarray, origin: Sequence[int] = (0, 0, 0)) -> Self:
        _, height, width = labels.shape
        firsts, lengths, values = run_lengths(labels)
        is_object = values != 0
        line, x = np.divmod(firsts[is_object], width)
        rows = np.stack([*np.divmod(line, height), x, x + lengths[is_object]], axis=1)
        values = values[is_object]
        order = np.argsort(values, kind="stable")
        return cls._grouped(values[order], rows[order]).moved(origin)

    @classmethod
    def in_frame(cls, labels: Image, frame: int, progress: Progress) -> Self:
        """Lazy labels are read tile by tile."""
        if not labels.is_lazy:
            return cls.of(labels.data[frame, 0])
        only = labels.one_frame(frame)
        return cls.joined(tiles.scan_tiles(only, cls._of_block, progress=progress, stage="Reading"))

    @classmethod
    def _of_block(cls, block: Block) -> Self:
        return cls.of(block.pixels[0], block.origin)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        """Of the tiles of one frame. Runs that a tile's edge has cut become whole."""
        values = np.concatenate([part.ids[part.owners] for part in parts])
        rows = np.concatenate([part.rows for part in parts])
        order = np.lexsort((*rows.T[2::-1], values))
        values, rows = values[order], rows[order]
        is_first = np.ones(len(rows), bool)
        is_first[1:] = (rows[1:, :3] != rows[:-1, [0, 1, 3]]).any(axis=1) | (np.diff(values) != 0)
        whole = np.column_stack([rows[is_first, :3], rows[np.roll(is_first, -1), 3]])
        return cls._grouped(values[is_first], whole)

    @classmethod
    def _grouped(cls, values: np.ndarray, rows: Integers) -> Self:
        if len(values) and values[-1] >= 2**63:
            raise ValueError(
                f"The label {values[-1]} is too large. Number the objects below 2**63."
            )
        is_first = np.ones(len(values), bool)
        is_first[1:] = values[1:] != values[:-1]
        starts = np.append(np.flatnonzero(is_first), len(values))
        return cls(values[is_first].astype(np.int64), starts, rows.astype(np.int32))

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def owners(self) -> Integers:
        """For each run, the position of its object in `ids`."""
        return np.repeat(np.arange(len(self)), np.diff(self.starts))

    @cached_property
    def lengths(self) -> Integers:
        return np.subtract(self.rows[:, 3], self.rows[:, 2], dtype=np.int64)

    def each(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce the values of each object's runs, such as by `np.add`."""
        return operation.reduceat(values, self.starts[:-1])

    @cached_property
    def sizes(self) -> Integers:
        return self.each(np.add, self.lengths)

    @cached_property
    def low(self) -> Integers:
        """(n, 3): the first corner of each object's box."""
        return self.each(np.minimum, self.rows[:, :3]).astype(np.int64)

    @cached_property
    def high(self) -> Integers:
        """(n, 3): just past its last corner."""
        return self.each(np.maximum, self.rows[:, [0, 1, 3]]) + np.array([1, 1, 0])

    @cached_property
    def window(self) -> Window:
        """The box around all objects."""
        high = self.high.max(axis=0, initial=0)
        low = np.minimum(self.low.min(axis=0, initial=2**31), high)
        z, y, x = map(slice, low.tolist(), high.tolist())
        return z, y, x

    @cached_property
    def fingerprints(self) -> Integers:
        """A number for each object that changes with any of its pixels."""
        mixed = np.zeros(len(self.rows), np.uint64)
        for column in self.rows.T:
            mixed = (mixed + column.astype(np.uint64) + 1) * _SCRAMBLER
            mixed ^= mixed >> 29
        return self.each(np.add, mixed * _SCRAMBLER)

    def only(self, chosen: Booleans | Integers) -> Self:
        """By a mask, or by rising positions in `ids`."""
        counts = np.diff(self.starts)[chosen]
        rows = self.rows[_ranges(self.starts[:-1][chosen], counts)]
        return type(self)(self.ids[chosen], np.append(0, np.cumsum(counts)), rows)

    def moved(self, shifts: Sequence[int] | Integers) -> Self:
        """By one (z, y, x) for all, or one for each object."""
        by = np.asarray(shifts, np.int32)[..., [0, 1, 2, 2]]
        return replace(self, rows=self.rows + (by if by.ndim == 1 else by[self.owners]))

    def cropped(self) -> tuple[Self, tuple[int, ...]]:
        """Moved to the corner of their `window`, and its shape."""
        shape = tuple(part.stop - part.start for part in self.window)
        return self.moved([-part.start for part in self.window]), shape

    def places(self, shape: Sequence[int]) -> Integers:
        """All pixels, object by object, as indices into a flattened array of this shape."""
        z, y, x, _ = self.rows.T.astype(np.int64)
        return _ranges((z * shape[1] + y) * shape[2] + x, self.lengths)

    def drawn(self, shape: Sequence[int], numbers: np.ndarray) -> np.ndarray:
        """A frame with one of these numbers on each object, and 0 elsewhere."""
        frame = np.zeros(shape, numbers.dtype)
        frame.ravel()[self.places(shape)] = np.repeat(numbers, self.sizes)
        return frame

    def within(self, window: Window) -> Self:
        """The parts inside a window, counted from its corner."""
        rows = self.moved([-part.start for part in window]).rows
        depth, height, width = (part.stop - part.start for part in window)
        rows[:, 2:] = rows[:, 2:].clip(0, width)
        z, y, first, last = rows.T
        inside = (z >= 0) & (z < depth) & (y >= 0) & (y < height) & (first < last)
        return self._grouped(self.ids[self.owners][inside], rows[inside])

    def batches(self, is_flat: bool) -> list[Integers]:
        """Positions in `ids`, in one or more groups of objects that lie near each other."""
        cells = self.low // (_PLANE_BATCH if is_flat else _VOLUME_BATCH)
        keys = cells @ np.array([2**42, 2**21, 1])
        order = np.argsort(keys, kind="stable")
        return np.split(order, np.flatnonzero(np.diff(keys[order])) + 1)

    def values_in(self, channels: AnyArray) -> Iterator[np.ndarray]:
        """For each channel of a (C, Z, Y, X) frame, the pixels of one object after another."""
        cropped, shape = self.cropped()
        under = channels[:, *self.window]
        n_bytes = 2 * under.nbytes + 32 * self.sizes.sum()
        require_memory(
            n_bytes, "Measuring such large objects", "Work on a part or a coarser level."
        )
        places = cropped.places(shape)
        return (channel.ravel()[places] for channel in np.asarray(under))

    def to_text(self) -> str:
        steps = np.diff(np.column_stack([self.ids[self.owners], self.rows]), axis=0, prepend=0)
        return base64.b64encode(zlib.compress(steps.T.astype("<i8").tobytes())).decode()

    @classmethod
    def from_text(cls, text: str) -> Self:
        try:
            steps = np.frombuffer(zlib.decompress(base64.b64decode(text)), "<i8").reshape(5, -1)
        except (ValueError, zlib.error):
            raise ValueError("The record of the removed objects is damaged.") from None
        table = np.cumsum(steps.T, axis=0)
        return cls._grouped(table[:, 0], table[:, 1:])


def _ranges(firsts: Integers, counts: Integers) -> Integers:
    """Each first and the numbers after it, so many in all, in one array."""
    ends = np.cumsum(counts)
    return np.repeat(firsts + counts - ends, counts) + np.arange(counts.sum())
