"""The views of superpixels: colour, histogram, texture, position, learned and extra.

Histograms count the entries of a codebook: an image's typical colours, or its textons.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Self

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Block, Spacing
from napari_clusterseg.core.progress import Progress, within_several
from napari_clusterseg.core.sampling import box_sums
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import gaussian_blur, gaussian_reach
from napari_clusterseg.numerics.kmeans import lloyd
from napari_clusterseg.numerics.median import ADAPTIVE_REACH
from napari_clusterseg.prepare import learned
from napari_clusterseg.prepare.colour import perceptual
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.intensity import FILL_REACH, IntensityScale
from napari_clusterseg.prepare.superpixels import Superpixels

f32 = np.float32

TEXTURE_REACH = 4  # pixels; a block must also start at a multiple of it to match the whole
_DIRECTIONS = np.array([(0, 1), (1, 1), (1, 0), (1, -1)])
N_DIRECTIONS = len(_DIRECTIONS)
_CHUNK = 512  # pixels whose distances stay in the first-level cache
_STRIP = 2**17


class _Tuned:
    """How superpixels are denoised and described."""

    harmless_noise = 0.035  # of the image's range
    harmless_impulses = 5e-4  # of its values
    blur_for_noise, most_blur = 14, 2  # pixels
    chroma_blur = 2  # times that of lightness
    chroma_gain = 2  # objects differ in hue more surely than in lightness
    faintest_texture = f32(0.5)  # of lightness
    colour_width = 6.0  # of a histogram's bin, in units of lightness
    n_colours, n_textons = 48, 32  # in the codebooks
    n_samples, n_rounds = 2048, 3  # of their k-means


def fit_preprocessing(blocks: Sequence[Block], denoise: bool, progress: Progress) -> Preprocessing:
    """Measure the blocks' range and, to `denoise` them, their impulses and noise."""
    if not denoise:
        return Preprocessing.unfiltered(blocks)
    scale = IntensityScale.fit(blocks)
    return Preprocessing.fit(blocks, scale, "impulses", 0, progress, _Tuned.harmless_impulses)[0]


def denoising_steps(preprocessing: Preprocessing) -> tuple[str, ...]:
    """What is done to the image on its way to a canvas."""
    done = {"adaptive median": preprocessing.median != "off", "Gaussian blur": _blur(preprocessing)}
    return tuple(filter(done.get, done))


def canvas_reach(preprocessing: Preprocessing) -> np.ndarray:
    """How far a canvas depends on other pixels, along Z, Y and X."""
    sigma = _Tuned.chroma_blur * _blur(preprocessing)
    median = np.multiply(ADAPTIVE_REACH, preprocessing.median != "off")
    return median + gaussian_reach((0, sigma, sigma)) + FILL_REACH


def _blur(preprocessing: Preprocessing) -> float:
    """As much as the noise calls for, which would hide colours and textures."""
    excess = preprocessing.noise - _Tuned.harmless_noise
    return float(np.clip(_Tuned.blur_for_noise * excess, 0, _Tuned.most_blur))


def n_colours(n_channels: int, rgb: bool) -> int:
    return n_channels if rgb or n_channels == 1 else n_channels + 1


def _colours(scaled: Floats, rgb: bool) -> Floats:
    """Lightness in 0..100, then whatever else tells colours apart, on the same scale."""
    values = perceptual(scaled, rgb)
    if rgb:
        values[1:] *= _Tuned.chroma_gain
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

    @classmethod
    def of(cls, block: Block, preprocessing: Preprocessing, progress: Progress) -> Self:
        layers = preprocessing.layers(block, progress)
        return cls(layers, preprocessing.rgb, block.valid, block.spacing, _blur(preprocessing))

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
            for planes, times in ((colours[:1], 1), (colours[1:], _Tuned.chroma_blur)):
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

    @cached_property
    def texton_codes(self) -> tuple[Integers, int]:
        """The nearest of this canvas's typical textures, on the halved grid, and their number."""
        codebook = learn_codebook(_samples(self._texture, self._coarse_valid), _Tuned.n_textons)
        return quantise(self._texture, codebook), len(codebook)

    def colour_samples(self) -> Floats:
        return _samples(self._coarse_colours, self._coarse_valid)

    def values(self, superpixels: Superpixels) -> Floats:
        """Each superpixel's mean in every channel of `layers`."""
        return np.hstack([superpixels.means(layer) for layer in self.layers])

    def measure(
        self,
        superpixels: Superpixels,
        names: Sequence[str],
        codebook: Floats,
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
                shares = superpixels.shares(quantise(counted, codebook), len(codebook))
                means[name] = _softened(shares, codebook, _Tuned.colour_width)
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


def _samples(planes: Floats, valid: Booleans | None) -> Floats:
    """(C, n): pixels at fixed random places of (C, Z, Y, X) planes."""
    values = planes.reshape(len(planes), -1) if valid is None else planes[:, valid]
    places = np.random.default_rng(0).integers(values.shape[1], size=_Tuned.n_samples)
    return values.take(places, axis=1)


def learn_codebook(samples: Floats, count: int = _Tuned.n_colours) -> Floats:
    """At most `count` distinct (n_codes, C) k-means centres of (C, n) samples."""
    codebook = np.ascontiguousarray(samples[:, :: -(-samples.shape[1] // count)].T)

    def nearest(_: Floats, centers: Floats) -> Integers:
        return quantise(samples, centers)

    def means(_: Floats, codes: Integers) -> Floats:
        sums = [np.bincount(codes, channel) for channel in samples]
        return np.ascontiguousarray((sums / np.bincount(codes)).T, np.float32)

    return lloyd(samples.T, codebook, _Tuned.n_rounds, nearest, means=means)[1]


def quantise(planes: Floats, codebook: Floats) -> Integers:
    """Each pixel's nearest code, as int32, for (C, ...) planes."""
    values = np.ascontiguousarray(planes).reshape(len(planes), -1)
    nearest = np.zeros(values.shape[1], np.int32)
    map_strips(partial(_nearest, values, codebook, nearest), len(nearest), _STRIP)
    return nearest.reshape(planes.shape[1:])


def _softened(shares: Floats, codebook: Floats, width: float) -> Floats:
    """Spread (n, n_codes) histograms among the codes that lie within about `width`."""
    exponents = np.square(codebook[:, None] - codebook).sum(axis=2) / (2 * width**2)
    overlap = np.exp(-np.minimum(exponents, 30))  # the cap keeps slow denormals out
    return shares @ (overlap / overlap.sum(axis=1, keepdims=True))


@kernel
def _nearest(values: Floats, codebook: Floats, nearest: Integers, start: int, stop: int) -> None:
    least, distance = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for at in range(start, stop, _CHUNK):
        chosen = nearest[at : min(at + _CHUNK, stop)]
        for p in range(_CHUNK):
            least[p], distance[p] = np.inf, 0
        for code in range(len(codebook)):
            for c in range(len(values)):
                channel, centre = values[c, at:], codebook[code, c]
                for p in range(len(chosen)):
                    distance[p] += (channel[p] - centre) * (channel[p] - centre)
            for p in range(len(chosen)):
                chosen[p] = max(chosen[p], np.int32(np.int32(distance[p] < least[p]) * code))
                least[p], distance[p] = min(least[p], distance[p]), 0


def texture_energy(lightness: Floats) -> Floats:
    """Log energy of (Z, Y, X) lightness within each slice, in 4 directions at each of 2 scales.

    Returns (8, Z, Y / 2, X / 2), the sizes rounded up: texture needs no finer grid.
    """
    _, height, width = lightness.shape
    fine = np.pad(lightness, ((0, 0), (1, 1 + height % 2), (1, 1 + width % 2)), "edge")
    coarse = np.pad(_halve(fine[:, 1:-1, 1:-1]), ((0, 0), (1, 1), (1, 1)), "edge")
    energies = np.concatenate([_halve(_energy(fine)), _energy(coarse)])
    energies += _Tuned.faintest_texture
    return np.log(energies, out=energies)


def _halve(planes: Floats) -> Floats:
    rows = planes[..., ::2, :] + planes[..., 1::2, :]
    return (rows[..., ::2] + rows[..., 1::2]) * f32(0.25)


def _energy(padded: Floats) -> Floats:
    depth, height, width = padded.shape
    energy = np.empty((N_DIRECTIONS, depth, height - 2, width - 2), f32)
    _oriented_energy(padded, _DIRECTIONS, energy)
    return energy


@kernel
def _oriented_energy(padded: Floats, directions: np.ndarray, energy: Floats) -> None:
    """The magnitude of the smallest quadrature pair: a first and a second difference."""
    _, depth, height, width = energy.shape
    for direction, (dy, dx) in enumerate(directions):
        for z in range(depth):
            for y in range(height):
                before = padded[z, y + 1 - dy, 1 - dx :]
                here, after = padded[z, y + 1, 1:], padded[z, y + 1 + dy, 1 + dx :]
                row = energy[direction, z, y]
                for x in range(width):
                    odd = f32(0.5) * (after[x] - before[x])
                    even = here[x] - f32(0.5) * (after[x] + before[x])
                    row[x] = np.sqrt(odd * odd + even * even)
