"""Where a layer's pixels lie in the world, so that outputs sit exactly on their input."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from napari.utils.transforms import Affine, CompositeAffine

from napari_clusterseg.arrays import AnyArray, Floats
from napari_clusterseg.io.calibration import unit_symbol
from napari_clusterseg.widgets.part import Part


@dataclass(frozen=True, eq=False)
class Placement:
    """A layer's transforms, as they were when the work started."""

    scale: Floats
    translate: Floats
    rotate: Floats
    shear: Floats
    """As a matrix."""
    affine: Floats
    units: tuple[Any, ...]
    axis_labels: tuple[str, ...]
    channels: tuple[int, int] | None = None
    """(axis, length) of a channel axis that results lack, and must be repeated along."""
    part: Part | None = None
    """For results: what they cover of their input."""

    @classmethod
    def of(cls, layer: Any) -> Self:
        shear = CompositeAffine(shear=layer.shear, ndim=layer.ndim).linear_matrix
        transforms = (layer.scale, layer.translate, layer.rotate, shear, layer.affine.affine_matrix)
        scale, translate, rotate, shear, affine = (np.array(each, float) for each in transforms)
        return cls(scale, translate, rotate, shear, affine, layer.units, layer.axis_labels)

    @property
    def ndim(self) -> int:
        return len(self.scale)

    @property
    def unit(self) -> str:
        """The symbol of the unit of length, such as "µm", or "pixel"."""
        return unit_symbol(f"{self.units[-1]:~}") or "pixel"

    @property
    def to_world(self) -> Floats:
        """The homogeneous matrix from pixel indices to world coordinates."""
        return self.affine @ self._to_physical.affine_matrix

    @property
    def _to_physical(self) -> Any:
        return CompositeAffine(self.scale, self.translate, rotate=self.rotate, shear=self.shear)

    def layer_options(self) -> dict[str, Any]:
        """Keyword arguments for any layer class."""
        return {
            "scale": self.scale,
            "translate": self.translate,
            "rotate": self.rotate,
            "shear": self.shear,
            "affine": Affine(affine_matrix=self.affine, units=self.units),
            "units": self.units,
            "axis_labels": self.axis_labels,
        }

    def fit(self, array: AnyArray) -> AnyArray:
        """Give a result the dimensions of its layer."""
        if self.channels is None or array.ndim == self.ndim:
            return array
        axis, length = self.channels
        return np.repeat(np.expand_dims(array, axis), length, axis=axis)

    def unfit(self, shown: AnyArray, known: AnyArray) -> AnyArray:
        """Undo `fit` on a layer that was given `known`. A stroke has landed on only one channel."""
        if self.channels is None:
            return shown
        axis = self.channels[0]
        painted = (shown != np.expand_dims(known, axis)).argmax(axis, keepdims=True)
        return np.take_along_axis(shown, painted, axis).squeeze(axis)

    def moved(self, offset: Sequence[float]) -> Self:
        """The placement of a crop that starts at these pixel indices."""
        return replace(self, translate=np.asarray(self._to_physical(offset), float))

    def coarser(self, factors: Sequence[float]) -> Self:
        """The placement of a pyramid level. Its outer edges, not its first centre, stay put."""
        return replace(self.moved([(each - 1) / 2 for each in factors]), scale=self.scale * factors)

    def without_channels(self, axis: int, length: int) -> Self:
        """For results. napari aligns layers by their last axes, so only the first axis can go."""
        if axis > 0:
            return replace(self, channels=(axis, length))
        square = slice(1, None), slice(1, None)
        return type(self)(
            self.scale[1:],
            self.translate[1:],
            self.rotate[square],
            self.shear[square],
            self.affine[square],
            self.units[1:],
            self.axis_labels[1:],
        )

    def with_leading_axis(self, name: str) -> Self:
        def grown(matrix: Floats) -> Floats:
            larger = np.eye(len(matrix) + 1)
            larger[1:, 1:] = matrix
            return larger

        return type(self)(
            np.insert(self.scale, 0, 1),
            np.insert(self.translate, 0, 0),
            grown(self.rotate),
            grown(self.shear),
            grown(self.affine),
            ("pixel", *self.units),
            (name, *self.axis_labels),
            self.channels and (self.channels[0] + 1, self.channels[1]),
        )
