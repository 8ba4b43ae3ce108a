"""Which pixels of which layer a run took."""

from dataclasses import dataclass, field

import numpy as np

from napari_clusterseg.arrays import AnyArray


@dataclass(frozen=True)
class Part:
    """A window on one level of a layer."""

    layer: object
    """The layer's `unique_id`, which outlasts renaming."""
    axes: str
    whole: tuple[int, ...]
    """The shape of the finest level."""
    level: tuple[int, ...]
    """The shape of the level that was taken."""
    window: tuple[slice, ...] = field(hash=False)

    def meets(self, other: "Part | None") -> bool:
        """Whether the two share pixels."""
        if other is None or (self.layer, self.whole) != (other.layer, other.whole):
            return False
        sides = zip(self.window, self.level, other.window, other.level, strict=True)
        return all(a.start / m < b.stop / n and b.start / n < a.stop / m for a, m, b, n in sides)

    def cut(self, truth: AnyArray) -> AnyArray:
        """This part of a truth of the whole layer, or of one that was drawn for its slice alone."""
        sides = list(zip(self.whole, self.level, self.window, strict=True))
        if "C" in self.axes:
            if truth.shape == self.whole:  # napari gives a new labels layer the channel axis too.
                truth = truth.max(axis=self.axes.index("C"))
            del sides[self.axes.index("C")]
        if truth.shape[: len(sides)] != tuple(whole for whole, *_ in sides):
            held = [at for at, (*_, taken) in enumerate(sides) if taken.stop - taken.start == 1]
            is_slice = truth.ndim == len(sides) - len(held)
            return np.expand_dims(truth, tuple(held)) if is_slice else truth
        for axis, (whole, level, taken) in enumerate(sides):
            middles = (2 * np.arange(taken.start, taken.stop) + 1) * whole // (2 * level)
            truth = truth[(slice(None),) * axis + (taken if whole == level else middles,)]
        return truth
