"""Denoising: an adaptive median against impulses, then non-local means (Buades et al., 2005)."""

import itertools
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import Booleans, Floats, Integers, row_medians
from napari_clusterseg.core.image import Block, Shape, Spacing
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.numerics.compiled import LINE, aligned_zeros, decay, kernel
from napari_clusterseg.numerics.filters import (
    flat_offsets,
    mirrored_range,
    offsets_within,
    reach_of,
)
from napari_clusterseg.numerics.median import ADAPTIVE_REACH, adaptive_median
from napari_clusterseg.prepare.colour import perceptual
from napari_clusterseg.prepare.intensity import IntensityScale, sorted_windows

MedianUse: TypeAlias = Literal["impulses", "everywhere", "off"]
PatchWeights: TypeAlias = Literal["flat", "gaussian"]

_LEAST_NOISE = 1e-6
_SQUEEZED = 0.25  # of the range; data that span less once cleaned are scaled anew
_JUMP = 0.2  # of the range, from an impulse to each of its neighbours
_BAND = 64  # rows
_PATCH = 2  # radius within the slice; the kernel spells out its five taps
_PATCH_SIGMA = 1.5  # of Gaussian patches
_GAUSSIAN_STRENGTH = 1.5  # times the noise; without the offset, like patches need a larger h
_TILE = (128, 256)  # its arrays stay in the second-level cache; with channels it is half as high
_NOISE_SAMPLES = 2**16
_N_STRAYS, _FEWEST_STRAYS = 2**10, 5
_HARMLESS_STRAY = 0.03  # of the range
_MAD_OF_NORMAL = 0.6745


class Versions(NamedTuple):
    """Each is (C, Z, Y, X)."""

    raw: Floats
    cleaned: Floats
    denoised: Floats


class Preprocessing(Parameters):
    """An image's range, colours and noise, measured once so that all blocks are treated alike.

    Every method's features are built on it. With only `scale` given, nothing is filtered.
    """

    scale: IntensityScale
    rgb: bool = False
    median: MedianUse = "off"
    noise: float = Field(0, ge=0, le=10)
    search_radius: int = Field(0, ge=0, le=15)
    patch_weights: PatchWeights = "flat"
    filter_strength: float | None = Field(None, ge=1e-4, le=10)
    view_scales: tuple[IntensityScale, ...] = ()
    """The range of each extra view."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        is_paired = all(len(s.low) == len(s.high) > 0 for s in (self.scale, *self.view_scales))
        if not is_paired or (self.rgb and self.n_channels != 3):
            raise ValueError("the scales do not match the channels")
        return self

    @classmethod
    def unfiltered(cls, blocks: Sequence[Block], scale: IntensityScale | None = None) -> Self:
        """Measure only the ranges of the image and its extra views."""
        view_scales = []
        for number, view in enumerate(zip(*map(_view_blocks, blocks), strict=True), start=1):
            if not (usable := [block for block in view if not block.is_empty]):
                raise ValueError(f"Extra view {number} is not finite anywhere that the image is.")
            view_scales.append(IntensityScale.fit(usable))
        scale = scale or IntensityScale.fit(blocks)
        return cls(scale=scale, rgb=blocks[0].rgb, view_scales=tuple(view_scales))

    @classmethod
    def fit(
        cls,
        blocks: Sequence[Block],
        scale: IntensityScale,
        median: MedianUse,
        search_radius: int,
        progress: Progress,
        harmless: float = 0.0,
        **means: Any,
    ) -> tuple[Self, list[Versions]]:
        """Measure the noise, and filter the blocks. Impulses up to a `harmless` share stay.

        `means` may give `patch_weights` and `filter_strength`.
        """
        plain = cls.unfiltered(blocks, scale).model_copy(update=means)

        def compute() -> tuple[Self, list[Versions]]:
            raw = [scale.apply(block) for block in blocks]
            # Without impulses, the median would only erase thin lines.
            needless = median == "impulses" and not any(
                has_impulses(x, scale, harmless) for x in raw
            )
            filters = {"median": "off" if needless else median, "search_radius": search_radius}
            first = plain.model_copy(update=filters)
            inner = progress if len(blocks) == 1 else silent
            cleaned = map_threads(lambda x: first._clean(x, inner), raw, progress, "Denoising")
            if first.median != "off" and (narrower := _range_of(cleaned, blocks)).span < _SQUEEZED:
                # Many hot pixels far above the data had squeezed it into a corner of the range.
                low, high = map(tuple, scale.restore(np.array(narrower[:2])).tolist())
                anew = scale._replace(low=low, high=high)
                return cls.fit(blocks, anew, median, search_radius, progress, harmless, **means)
            noise = noise_level(cleaned, [block.valid for block in blocks])
            fitted = first.model_copy(update={"noise": noise})
            parts = list(zip(blocks, raw, cleaned, strict=True))
            return fitted, map_threads(
                lambda part: fitted._finish(*part, inner), parts, progress, "Denoising"
            )

        if len(blocks) > 1:
            return compute()
        return blocks[0].cached(("denoiser", plain, median, search_radius, harmless), compute)

    @property
    def n_channels(self) -> int:
        return len(self.scale.low)

    @property
    def averages(self) -> bool:
        """Whether non-local means runs. Left to itself, it leaves a clean image alone."""
        return self.search_radius > 0 and (self.filter_strength or self.noise) >= _LEAST_NOISE

    def colours(self, block: Block) -> Floats:
        """(C, Z, Y, X), unfiltered: Lab, or the channels on lightness's scale of 0..100."""
        return perceptual(self.scale.apply(block), self.rgb)

    def layers(self, block: Block, progress: Progress) -> list[Floats]:
        """The image without its impulses, then each extra view, as (C, Z, Y, X) in 0..1."""
        views = zip(self.view_scales, _view_blocks(block), strict=True)
        return [self.apply(block, progress).cleaned, *(scale.apply(view) for scale, view in views)]

    def reach(self, spacing: Spacing, depth: int) -> Shape:
        z, y, x = np.add(ADAPTIVE_REACH, self._search(spacing, depth)).tolist()
        return z, y + _PATCH, x + _PATCH

    def apply(self, block: Block, progress: Progress) -> Versions:
        return self._finish(block, None, None, progress)

    def _finish(
        self, block: Block, raw: Floats | None, cleaned: Floats | None, progress: Progress
    ) -> Versions:
        def compute() -> Versions:
            scaled = self.scale.apply(block) if raw is None else raw
            clean = self._clean(scaled, progress) if cleaned is None else cleaned
            if not self.averages:
                return Versions(scaled, clean, clean)
            search = self._search(block.spacing, block.shape[0])
            options = self.patch_weights, self.filter_strength, progress
            return Versions(scaled, clean, non_local_means(clean, self.noise, search, *options))

        return block.cached(("denoised", self), compute)

    def _clean(self, raw: Floats, progress: Progress) -> Floats:
        if self.median == "off":
            return raw
        suspects = extremes(raw, self.scale) if self.median == "impulses" else None
        return adaptive_median(raw, suspects, progress)

    def _search(self, spacing: Spacing, depth: int) -> Shape:
        """A volume's window trades width for depth, and holds about as many pixels."""
        across = min(1, reach_of(self.search_radius / 3, spacing, depth)[0])
        _, y, x = reach_of(self.search_radius * (0.5 if across else 1), spacing, depth)
        return across, y, x


def _view_blocks(block: Block) -> list[Block]:
    return [Block(view, block.valid) for view in block.extra_views]


def _range_of(images: Sequence[Floats], blocks: Sequence[Block]) -> IntensityScale:
    return IntensityScale.fit(
        [Block(x, b.valid, rgb=b.rgb) for x, b in zip(images, blocks, strict=True)]
    )


def extremes(raw: Floats, scale: IntensityScale) -> Booleans:
    """Where values lie at an end of their channel's range, as impulses do."""
    low, high = (end.reshape(-1, 1, 1, 1) for end in scale.limits)
    return (raw == low) | (raw == high)


def has_impulses(raw: Floats, scale: IntensityScale, harmless: float) -> bool:
    """Whether over this share of values lie at an end of the range, far from all 8 neighbours."""
    height, width = raw.shape[2:]
    n_found = 0
    for top in range(0, height - 2, _BAND):  # The first bands often settle it.
        band = raw[..., top : top + _BAND + 2, :]
        is_extreme = extremes(band, scale)
        for end in 0, -1:
            is_extreme[..., end, :] = is_extreme[..., end] = False
        places = np.flatnonzero(is_extreme)
        places += top * width + places // band[0, 0].size * (raw[0, 0].size - band[0, 0].size)
        for offset in (1, -1, *(row + dx for row in (width, -width) for dx in (-1, 0, 1))):
            places = places[np.abs(raw.take(places) - raw.take(places + offset)) > _JUMP]
        if (n_found := n_found + places.size) > harmless * raw.size:
            return True
    return False


def noise_level(images: Sequence[Floats], valid: Sequence[Booleans | None]) -> float:
    """The noise's standard deviation, from the median mixed difference at a distance of 2.

    Adjacent pixels would read low, because a median filter or a camera correlates them.
    """
    step = 1 + sum(planes.size for planes in images) // _NOISE_SAMPLES
    found = []
    for planes, usable in zip(images, valid, strict=True):
        # Whole rows are cheap to read. Each slice starts at another, so that none is favoured.
        z, y = np.divmod(np.arange(0, planes[0, :, 2:, 0].size, step), max(1, planes.shape[2] - 2))
        rise = planes[:, z, y] - planes[:, z, y + 2]
        mixed = np.abs(rise[..., 2:] - rise[..., :-2])
        if usable is not None:
            both = usable[z, y] & usable[z, y + 2]
            mixed = mixed[:, both[:, 2:] & both[:, :-2]]
        found.append(mixed.reshape(len(planes), -1))
    differences = np.concatenate(found, axis=1)
    # A flat channel, as red is in a green picture, only dilutes the others' noise.
    varies = differences.any(axis=1)
    usual = row_medians(differences[varies].ravel()) if varies.any() else 0
    noise = float(usual * np.sqrt(varies.mean())) / (2 * _MAD_OF_NORMAL)
    return noise or _stray_count(images[0], valid[0]) / 2


def _stray_count(planes: Floats, valid: Booleans | None) -> float:
    """What one photon adds, if lone ones lie on a black background and could pass for objects."""
    jumps = []
    for plane in planes:
        line, black = plane.ravel(), plane.min()
        places = 1 + np.flatnonzero((line[1:-1] > black) & (line[:-2] + line[2:] == 2 * black))
        windows = sorted_windows(plane, valid, places[evenly(len(places), _N_STRAYS)])
        jumps += [windows[(windows[:, 7] == black) & (windows[:, 8] < plane.max()), 8] - black]
    found = np.concatenate(jumps)
    jump = float(np.median(found)) if len(found) >= _FEWEST_STRAYS else 0.0
    return jump if jump > _HARMLESS_STRAY else 0.0


def non_local_means(
    planes: Floats,
    noise: float,
    search: Shape,
    patch_weights: PatchWeights = "flat",
    strength: float | None = None,
    progress: Progress = silent,
) -> Floats:
    """Average each pixel with those within `search` whose 5x5 surroundings look alike.

    P is the mean squared difference over the patch and the channels, and h the `strength`. With
    flat patches a pixel weighs exp(-max(P - 2 noise^2, 0) / h^2), and h is the noise unless given.
    With Gaussian ones it weighs exp(-P / h^2), as in Fan et al.'s eqs. 24 and 25.
    """
    is_flat = patch_weights == "flat"
    strength = strength or noise * (1 if is_flat else _GAUSSIAN_STRENGTH)
    taps = np.exp(-np.square([2, 1]) / (np.inf if is_flat else 2 * _PATCH_SIGMA**2))
    gain = 1 / (len(planes) * ((1 + 2 * taps.sum()) * strength) ** 2)
    constants = np.array([*taps, gain, 2 * is_flat * (noise / strength) ** 2], np.float32)
    reach = search[0], search[1] + _PATCH, search[2] + _PATCH
    planes = np.asarray(planes, np.float32)
    n_channels, depth, height, width = planes.shape
    slices, lines, places = map(mirrored_range, (depth, height, width), reach)
    tall = _TILE[0] // min(n_channels, 2)
    offsets = offsets_within(search)
    # Within the slice, one weight serves both ends of an offset, so half the offsets suffice.
    offsets = offsets[(offsets[:, 0] != 0) | (np.arange(len(offsets)) > len(offsets) // 2)]
    mutual = offsets[:, 0] == 0
    out = np.empty(planes.shape, np.float32)

    def denoise(corner: tuple[int, int, int]) -> None:
        z, y, x = corner
        target = out[:, z, y : y + tall, x : x + _TILE[1]]
        _, rows, columns = target.shape
        pitch = -(-(columns + 2 * reach[2]) // LINE) * LINE
        across = places.take(np.arange(x, x + pitch), mode="clip")
        left, right = across.min(), across.max() + 1
        down = slices[z : z + 2 * reach[0] + 1, None], lines[y : y + rows + 2 * reach[1]]
        window = aligned_zeros(n_channels, *map(len, down), pitch)
        planes[:, *down, left:right].take(across - left, axis=3, out=window, mode="clip")
        tile = window.reshape(n_channels, -1)
        first = int(flat_offsets(np.array(reach), window.shape))
        count = (rows - 1) * pitch + columns
        sums = aligned_zeros(n_channels + 1, rows * pitch)
        sums[:-1, :count], sums[-1] = tile[:, first : first + count], 1
        scratch = aligned_zeros(2, window[0, 0].size)
        shifts = flat_offsets(offsets, window.shape)
        _add_alike(tile, first, count, pitch, shifts, mutual, constants, scratch, sums)
        totals = sums.reshape(-1, rows, pitch)[..., :columns]
        np.divide(totals[:-1], totals[-1], out=target)

    corners = itertools.product(range(depth), range(0, height, tall), range(0, width, _TILE[1]))
    map_threads(denoise, list(corners), progress, "Denoising")
    return out


@kernel
def _add_alike(
    tile: Floats,
    first: int,
    count: int,
    pitch: int,
    shifts: Integers,
    mutual: Booleans,
    constants: Floats,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Add each shifted copy of the flattened tile to `sums`, whose last row sums the weights."""
    far, near, gain, offset = constants[0], constants[1], constants[2], constants[3]
    weights, columns, total = scratch[0], scratch[1], sums[len(tile)]
    for index in range(len(shifts)):
        shift = shifts[index]
        back = shift if mutual[index] else 0
        both = np.float32(1 if mutual[index] else 0)
        n_weights = count + back
        corner = first - back - _PATCH * (pitch + 1)
        for channel in range(len(tile)):
            here, there = tile[channel, corner:], tile[channel, corner + shift :]
            for i in range(n_weights + 2 * _PATCH * (pitch + 1)):
                squared = (here[i] - there[i]) * (here[i] - there[i])
                weights[i] = weights[i] + squared if channel else squared
        row1, row2 = weights[pitch:], weights[2 * pitch :]
        row3, row4 = weights[3 * pitch :], weights[4 * pitch :]
        for i in range(n_weights + 2 * _PATCH):
            columns[i] = far * (weights[i] + row4[i]) + near * (row1[i] + row3[i]) + row2[i]
        # Two short loops overlap their steps better than one long one.
        for i in range(n_weights):
            patch = far * (columns[i] + columns[i + 4]) + near * (columns[i + 1] + columns[i + 3])
            weights[i] = max((patch + columns[i + 2]) * gain - offset, np.float32(0))
        for i in range(n_weights):
            weights[i] = decay(weights[i])
        forward = weights[back:]
        for channel in range(len(tile)):
            ahead, behind = tile[channel, first + shift :], tile[channel, first - back :]
            mean = sums[channel]
            if channel:
                for i in range(count):
                    mean[i] += forward[i] * ahead[i] + both * weights[i] * behind[i]
            else:  # The weights are summed while they are at hand.
                for i in range(count):
                    onward, backward = forward[i], both * weights[i]
                    mean[i] += onward * ahead[i] + backward * behind[i]
                    total[i] += onward + backward
