"""The named views of superpixels: colour, histogram, texture, position, learned and extra."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.block import Spacing
from napari_clusterseg.features import learned
from napari_clusterseg.features.colour import perceptual
from napari_clusterseg.features.reduction import box_sums
from napari_clusterseg.features.superpixels.segments import Superpixels
from napari_clusterseg.features.superpixels.words import (
    learn_words,
    nearest_words,
    softened,
    word_samples,
)
from napari_clusterseg.features.texture import texture_energy
from napari_clusterseg.filters.linear import gaussian_blur
from napari_clusterseg.progress import Progress, within_several

N_COLOUR_WORDS = 48
CHROMA_BLUR = 2  # times that of lightness
_N_TEXTONS = 32
_WORD_WIDTH = 6.0  # in units of lightness
_CHROMA_GAIN = 2  # objects differ in hue more surely than in lightness


def n_colours(n_channels: int, rgb: bool) -> int:
    return n_channels if rgb or n_channels == 1 else n_channels + 1


def _colours(scaled: Floats, rgb: bool) -> Floats:
    """Lightness in 0..100, then whatever else tells colours apart, on the same scale."""
    values = perceptual(scaled, rgb)
    if rgb:
        values[1:] *= _CHROMA_GAIN
    if rgb or len(values) == 1:
        return values
    lightness = values.mean(axis=0, keepdims=True)
    return np.concatenate([lightness, values - lightness])


@dataclass(frozen=True, eq=False)
class Canvas:
    """A block in the units in which superpixels are drawn and measured."""

    layers: list[Floats]
    """The image, then each extra view, as (C, Z, Y, X) in 0..1."""
    rgb: bool
    valid: Booleans | None
    spacing: Spacing
    blur: float
    """The width in pixels by which lightness is smoothed."""

    @property
    def pixel_sides(self) -> Spacing:
        """The spacing in units of the finest one, and 1 along an axis of one pixel."""
        sides = np.where(np.greater(self.layers[0].shape[1:], 1), self.spacing, np.inf)
        z, y, x = np.divide(sides, sides.min(), out=np.ones(3), where=sides < np.inf).tolist()
        return z, y, x

    @cached_property
    def colours(self) -> Floats:
        """(C, Z, Y, X): lightness, the rest of the colour, then the channels of extra views."""
        own, *extras = self.layers
        parts = [_colours(own, self.rgb), *(extra * np.float32(100) for extra in extras)]
        colours = np.concatenate(parts) if extras else parts[0]
        if self.blur:
            for planes, times in ((colours[:1], 1), (colours[1:], CHROMA_BLUR)):
                planes[...] = gaussian_blur(planes, (0, times * self.blur, times * self.blur))
        return colours

    @cached_property
    def _coarse_colours(self) -> Floats:
        return np.ascontiguousarray(self.colours[..., ::2, ::2])

    @cached_property
    def _coarse_valid(self) -> Booleans | None:
        return None if self.valid is None else box_sums(self.valid[None], (1, 2, 2))[0] > 0

    @cached_property
    def _texture(self) -> Floats:
        return texture_energy(self.colours[0])

    def colour_samples(self) -> Floats:
        return word_samples(self._coarse_colours, self._coarse_valid)

    def values(self, superpixels: Superpixels) -> Floats:
        """Each superpixel's mean in every channel of `layers`."""
        return np.hstack([superpixels.means(layer) for layer in self.layers])

    def textons(self, superpixels: Superpixels) -> Floats:
        """Each superpixel's histogram of this canvas's own typical textures."""
        words = learn_words(word_samples(self._texture, self._coarse_valid), _N_TEXTONS)
        return superpixels.shares(nearest_words(self._texture, words), len(words))

    def measure(
        self,
        superpixels: Superpixels,
        names: Sequence[str],
        words: Floats,
        learned_model: str,
        progress: Progress,
        *,
        thinly: bool,
    ) -> dict[str, Floats]:
        """Each superpixel's mean in the named views and in every extra view.

        `thinly` counts a quarter of the pixels into histograms, which large superpixels allow.
        """
        own, *extras = self.layers
        widths = [n_colours(len(own), self.rgb), *map(len, extras)]
        colour, *others = np.split(superpixels.means(self.colours), np.cumsum(widths)[:-1], axis=1)
        means = {}
        for done, name in enumerate(names):
            progress("Measuring superpixels", done, len(names))
            if name == "colour":
                means[name] = colour
            elif name == "histogram":
                counted = self._coarse_colours if thinly else self.colours
                shares = superpixels.shares(nearest_words(counted, words), len(words))
                means[name] = softened(shares, words, _WORD_WIDTH)
            elif name == "texture":
                means[name] = superpixels.means(self._texture)
            elif name == "position":
                means[name] = (superpixels.centroids * self.spacing).astype(np.float32)
            elif name == "learned":
                means[name] = _pooled_patches(own, superpixels, learned_model, progress)
        return means | {f"image {number}": view for number, view in enumerate(others, start=2)}


def as_features(name: str, means: Floats) -> Floats:
    """Rows whose Euclidean distance compares superpixels: Hellinger's, for histograms."""
    return np.sqrt(means) if name == "histogram" else means


def _pooled_patches(
    scaled: Floats, superpixels: Superpixels, model: str, progress: Progress
) -> Floats:
    from scipy import sparse

    sums: Floats | float = 0.0
    for z, ids in enumerate(superpixels.ids):
        inner = within_several(progress, "Learned view", z, len(superpixels.ids))
        patches = learned.patch_features(scaled[:, z], model, inner)
        n_rows, n_columns, _ = patches.shape
        y, x = np.nonzero(ids >= 0)
        patch = y * n_rows // ids.shape[0] * n_columns + x * n_columns // ids.shape[1]
        shape = superpixels.count, n_rows * n_columns
        overlap = sparse.csr_array((np.ones(len(patch), np.float32), (ids[y, x], patch)), shape)
        sums = sums + overlap @ patches.reshape(shape[1], -1)
    return (sums / superpixels.sizes[:, None]).astype(np.float32)
