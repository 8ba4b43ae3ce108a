"""What Nyström's kernel sees of a pixel: its colour in grey levels, and how rough its place is."""

import numpy as np
from pydantic import Field

from napari_clusterseg.arrays import Floats
from napari_clusterseg.block import Block, Shape, Spacing
from napari_clusterseg.declared import Declared
from napari_clusterseg.features.colour import lightness, perceptual
from napari_clusterseg.features.intensity import FILL_REACH, IntensityScale
from napari_clusterseg.filters.linear import local_mean
from napari_clusterseg.filters.median import median_filter
from napari_clusterseg.filters.window import reach_of

_GREY_LEVELS = 2.55  # in one step of lightness
_CHROMA_GAIN = 1.5
_SMOOTH = 1.0  # grey levels; anything fainter is no texture
_ROUGHNESS_GAIN = 35.0  # grey levels for a factor of e
_ROUGHNESS_REACH = 3
_MOST_IN_VOLUMES = 1  # a median's reach; a wider cube costs five times as much


class Appearance(Declared):
    scale: IntensityScale
    rgb: bool
    grey: bool
    median_radius: int = Field(ge=0, le=3)
    texture: float = Field(ge=0)

    @property
    def n_colours(self) -> int:
        return 1 if self.grey else len(self.scale.low)

    @property
    def n_values(self) -> int:
        return self.n_colours + (self.texture > 0)

    def halo(self) -> int:
        return FILL_REACH + max(self.median_radius, 3 + _ROUGHNESS_REACH if self.texture else 0)

    def colours(self, block: Block) -> Floats:
        """(n_colours, Z, Y, X), unfiltered."""
        colours = perceptual(self.scale.apply(block), self.rgb)
        colours *= _GREY_LEVELS
        if self.grey:
            return lightness(colours, self.rgb)[None]
        if self.rgb:
            colours[1:] *= _CHROMA_GAIN
        return colours

    def values(self, block: Block) -> Floats:
        """The filtered colours, then the roughness if texture counts."""
        values = colours = self.colours(block)
        if self.median_radius:
            values = median_filter(colours, self._window(block.spacing, block.shape[0]))
        if self.texture:
            light = lightness(colours, self.rgb)[None]
            values = np.concatenate([values, np.float32(self.texture) * _roughness(light)])
        return values

    def _window(self, spacing: Spacing, depth: int) -> Shape:
        z, y, x = reach_of(self.median_radius, spacing, depth)
        return (z, y, x) if z == 0 else (_MOST_IN_VOLUMES, min(y, 2), min(x, 2))


def _roughness(light: Floats) -> Floats:
    # A median keeps an edge, so only what it removes is texture.
    detail = local_mean(np.abs(light - median_filter(light, (0, 1, 1))), (0, 1, 1))
    typical = median_filter(detail, (0, _ROUGHNESS_REACH, _ROUGHNESS_REACH))
    return _ROUGHNESS_GAIN * np.log(_SMOOTH + local_mean(typical, (0, 1, 1)))


def sharpened(values: Floats) -> Floats:
    """Cells that lie across an edge take the values of the nearer side, not a mixture."""
    for axis in range(1, 4):
        if values.shape[axis] < 3:
            continue
        values = np.moveaxis(values, axis, 1).copy()
        before, here, after = values[:, :-2], values[:, 1:-1], values[:, 2:]
        steps = np.square(np.diff(values, axis=1)).sum(axis=0)
        back, forth = steps[:-1], steps[1:]
        between = np.square(after - before).sum(axis=0) > back + forth
        np.copyto(here, np.where(back <= forth, before, after), where=between)
        values = np.moveaxis(values, 1, axis)
    return np.ascontiguousarray(values)
