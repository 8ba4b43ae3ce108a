"""The pixels that actions name, and what they add up to in one image."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.sampling import combine_boxes
from napari_clusterseg.finish.enlargement import cell_middles
from napari_clusterseg.workflows.projects.records import OF_QUESTIONS, Action


class Patch(NamedTuple):
    """A rectangle of uint8 class ids, with 0 where it says nothing."""

    y: int
    x: int
    values: Integers

    @classmethod
    def around(cls, values: np.ndarray, y: int = 0, x: int = 0) -> Self:
        """The smallest one that holds all that is not 0 in an array with its corner at `y`, `x`."""
        rows = np.flatnonzero(values.any(axis=1)).tolist()
        if not rows:
            return cls(0, 0, np.zeros((0, 0), np.uint8))
        values = values[rows[0] : rows[-1] + 1]
        columns = np.flatnonzero(values.any(axis=0)).tolist()
        return cls(y + rows[0], x + columns[0], values[:, columns[0] : columns[-1] + 1])

    @property
    def window(self) -> tuple[slice, slice]:
        height, width = self.values.shape
        return slice(self.y, self.y + height), slice(self.x, self.x + width)

    def of_class(self, class_id: int) -> Self:
        return self._replace(values=(self.values > 0) * np.uint8(class_id))

    def enlarged(self, factor: int, shape: tuple[int, int]) -> Self:
        """In the pixels of a full image of this shape."""
        y, x = self.y * factor, self.x * factor
        values = self.values.repeat(factor, axis=1).repeat(factor, axis=0)
        return type(self)(y, x, values[: shape[0] - y, : shape[1] - x])

    def reduced(self, factor: int, keeps_thin: bool) -> Self:
        """Each cell takes its middle pixel or, to keep a thin stroke, any that is not 0."""
        if factor == 1:
            return self
        (y, above), (x, before) = divmod(self.y, factor), divmod(self.x, factor)
        values = np.pad(self.values, [(above, 0), (before, 0)])
        cells = values[np.ix_(*(cell_middles(size, factor) for size in values.shape))]
        if keeps_thin:
            most = combine_boxes(np.maximum, values[None], (factor, factor, 1), np.uint8)[0]
            cells = np.where(cells, cells, most)
        return type(self)(y, x, cells)


def checked_patch(
    given: ArrayLike, origin: Sequence[int] | None, shape: tuple[int, int], n_classes: int
) -> Patch:
    """A user's array, which has the image's shape unless it has an `origin` in the image."""
    values = np.asarray(given)
    if values.dtype.kind not in "biu":
        raise ValueError(f"Strokes must be whole numbers, not of type {values.dtype}.")
    if values.ndim != 2 or (origin is None and values.shape != shape):
        raise ValueError(f"The array has shape {values.shape}, and the upright image {shape}.")
    y, x = map(int, (0, 0) if origin is None else origin)
    if min(y, x) < 0 or y + values.shape[0] > shape[0] or x + values.shape[1] > shape[1]:
        raise ValueError(f"From {(y, x)}, shape {values.shape} leaves the image of shape {shape}.")
    patch = Patch.around(values, y, x)
    for value in (patch.values.min(initial=0), patch.values.max(initial=0)):
        if not 0 <= value <= n_classes:
            raise ValueError(f"The strokes hold {int(value)}, but the last class is {n_classes}.")
    return patch._replace(values=patch.values.astype(np.uint8))


def corrections_among(actions: Sequence[Action]) -> list[Action]:
    """Those that fix pixels. Of each object only the last mask counts."""
    last = {each.number: each for each in actions}
    kept = (each for each in actions if each.number is None or last[each.number] is each)
    return [each for each in kept if each.kind not in (*OF_QUESTIONS, "removal", "reopen")]


class Collage:
    """Some actions laid over each other, on an image's grid as reduced by `factor`."""

    def __init__(self, shape: tuple[int, int], factor: int) -> None:
        self._factor = factor
        self._shape = tuple(-(-side // factor) for side in shape)
        self._clear()

    def _clear(self) -> None:
        self._laid: list[Action] = []
        self.classes = np.zeros(self._shape, np.uint8)
        self.objects = np.zeros(self._shape, np.uint16)

    def showing(self, actions: list[Action], patch_of: Callable[[Action], Patch]) -> Self:
        """As a rule only the newest action has still to be laid."""
        if actions[: len(self._laid)] != self._laid:
            self._clear()
        for action in actions[len(self._laid) :]:
            patch = patch_of(action).reduced(self._factor, action.kind in ("paint", "erase"))
            classes, objects = self.classes[patch.window], self.objects[patch.window]
            named = patch.values > 0
            values = 0 if action.kind == "erase" else patch.values
            changed = named if action.number else named & (classes != values)
            np.copyto(objects, action.number or 0, where=changed)
            np.copyto(classes, values, where=named)
            self._laid.append(action)
        return self
