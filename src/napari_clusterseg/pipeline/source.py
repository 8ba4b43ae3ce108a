"""How the image behind a result was read: what it takes, beside the settings, to repeat it."""

from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import PositiveFloat, PositiveInt, model_validator

from napari_clusterseg.declared import Declared
from napari_clusterseg.image import Image, resolve_axes


def _guessed_axes(shape: Sequence[int]) -> str | None:
    return resolve_axes(shape, None) if len(shape) in (2, 3) else None


class Source(Declared):
    shape: tuple[PositiveInt, ...]
    """Without any alpha channel."""
    axes: str
    spacing: tuple[PositiveFloat, ...]
    """Along each spatial axis, in the order of `axes`."""
    rgb: bool = False
    guides: tuple[Literal["mask", "hints", "superpixels", "extra_views"], ...] = ()
    """The other arrays that the run was given."""

    @model_validator(mode="after")
    def _fits_its_shape(self) -> Self:
        resolve_axes(self.shape, self.axes)
        return self

    @classmethod
    def of(cls, image: Image) -> Self:
        sizes = dict(zip(image.label_axes, image.label_shape, strict=True), C=image.n_channels)
        steps = dict(zip("ZYX", image.spacing, strict=True))
        return cls.checked(
            {
                "shape": [sizes[axis] for axis in image.axes],
                "axes": image.axes,
                "spacing": [steps[axis] for axis in image.axes if axis in steps],
                "rgb": image.rgb,
                "guides": [*image.guides, *(["extra_views"] if image.extra_views else [])],
            }
        )

    @property
    def arguments(self) -> dict[str, Any]:
        """Those of `axes`, `spacing` and `rgb` that `segment` might not guess."""
        arguments: dict[str, Any] = {}
        if self.axes != _guessed_axes(self.shape):
            arguments["axes"] = self.axes
        if set(self.spacing) != {1}:
            arguments["spacing"] = self.spacing
        if self.rgb or (self.axes.endswith("C") and self.shape[-1] == 3):
            arguments["rgb"] = self.rgb
        return arguments

    def arguments_for(self, shape: Sequence[int], axes: str | None) -> dict[str, Any]:
        """`arguments`, if an array of this shape and these axes is of the same kind."""
        if axes is None:
            alike = _guessed_axes(shape) == _guessed_axes(self.shape)
        else:
            alike = axes.upper() == self.axes
        if not alike or len(shape) != len(self.shape):
            return {}
        arguments = self.arguments
        if "C" in self.axes and shape[self.axes.index("C")] not in (3, 4):
            arguments.pop("rgb", None)
        return arguments
