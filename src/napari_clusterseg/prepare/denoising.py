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
    copy_window,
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
_JUMP = np.float32(0.2)  # of the range, from an impulse to each of its neighbours
_PATCH = 2  # radius within the slice; the kernel spells out its five taps
_PATCH_SIGMA = 1.5  # of Gaussian patches
_GAUSSIAN_STRENGTH = 1.5  # times the noise; without the offset, like patches need a larger h
_TILE = (64, 256)  # three channels of it stay in the second-level cache; less is mostly margin
_NOISE_SAMPLES = 2**16
_N_STRAYS, _FEWEST_STRAYS = 2**10, 5
_HARMLESS_STRAY = 0.03  # of the range
MAD_OF_NORMAL = 0.6745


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

        `means` may give `patch_weights`, `filter_strength` and a `noise` that is known.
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
            noise = plain.noise or noise_level(cleaned, [block.valid for block in blocks])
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
    allowed = float(harmless * raw.size)
    return _count_impulses(raw, *scale.limits, allowed) > allowed


@kernel
def _count_impulses(raw: Floats, low: Floats, high: Floats, enough: float) -> int:
    """It stops once there are more than `enough`."""
    n_channels, depth, height, width = raw.shape
    count = 0
    for c, z, y in np.ndindex(n_channels, depth, max(height - 2, 0)):
        rows, least, greatest = raw[c, z, y:], low[c], high[c]
        in_row = np.int32(0)
        for x in range(width - 2):
            value = rows[1, x + 1]
            is_impulse = (value == least) | (value == greatest)
            for dy in range(3):
                for dx in range(3):
                    is_impulse &= (dy == dx == 1) | (abs(rows[dy, x + dx] - value) > _JUMP)
            in_row = np.int32(in_row + is_impulse)
        count += int(in_row)
        if count > enough:
            break
    return count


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
    noise = float(usual * np.sqrt(varies.mean())) / (2 * MAD_OF_NORMAL)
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
    planes = np.require(planes, np.float32, ["C", "W"])
    n_channels, depth, height, width = planes.shape
    slices, lines, places = map(mirrored_range, (depth, height, width), reach)
    tall, wide = _TILE
    all_rows, sheets = (
        planes.reshape(-1, width),
        np.add.outer(depth * np.arange(n_channels), slices),
    )
    together = (0, 1, 2) if n_channels % 3 == 0 else (0,)
    offsets = offsets_within(search)
    # Within the slice, one weight serves both ends of an offset, so half the offsets suffice.
    centre = len(offsets) // 2
    mutual = (offsets[:, 0] == 0) & (np.arange(len(offsets)) > centre)
    is_used = mutual | (offsets[:, 0] != 0)
    # The kernel takes them in pairs. An odd one goes with the pixel itself, whose weight is 1.
    is_used[centre] = is_used.sum() % 2
    offsets, mutual = offsets[is_used], mutual[is_used]
    out = np.empty(planes.shape, np.float32)

    def denoise(corner: tuple[int, int, int]) -> None:
        z, y, x = corner
        target = out[:, z, y : y + tall, x : x + wide]
        _, rows, columns = target.shape
        pitch = -(-(columns + 2 * reach[2]) // LINE) * LINE
        across = places.take(np.arange(x, x + pitch), mode="clip")
        own_sheets = sheets[:, z : z + 2 * reach[0] + 1]
        down = np.add.outer(height * own_sheets, lines[y : y + rows + 2 * reach[1]])
        window = aligned_zeros(*down.shape, pitch)
        copy_window(all_rows, down.ravel(), across, window.reshape(-1, pitch))
        tile = window.reshape(n_channels, -1)
        first = int(flat_offsets(np.array(reach), window.shape))
        count = (rows - 1) * pitch + columns
        sums = aligned_zeros(n_channels + 1, rows * pitch)
        if not is_used[centre]:
            sums[:-1, :count], sums[-1] = tile[:, first : first + count], 1
        scratch = aligned_zeros(3, window[0, 0].size)
        shifts = flat_offsets(offsets, window.shape)
        _add_alike(tile, together, first, count, pitch, shifts, mutual, constants, scratch, sums)
        totals = sums.reshape(-1, rows, pitch)[..., :columns]
        np.divide(totals[:-1], totals[-1], out=target)

    corners = itertools.product(range(depth), range(0, height, tall), range(0, width, wide))
    map_threads(denoise, list(corners), progress, "Denoising")
    return out


@kernel
def _add_alike(
    tile: Floats,
    together: tuple[int, ...],
    first: int,
    count: int,
    pitch: int,
    shifts: Integers,
    mutual: Booleans,
    constants: Floats,
    scratch: Floats,
    sums: Floats,
) -> None:
    """Add each shifted copy of the flattened tile to `sums`, whose last row sums the weights.

    Moving `sums` through the cache is most of the cost. So one loop serves two shifts, and as many
    channels as `together` is long, which the compiler knows of a tuple.
    """
    n_channels, share = len(tile), np.float32(len(together) / len(tile))
    for pair in range(0, len(shifts), 2):
        one, other = shifts[pair], shifts[pair + 1]
        backs = one * mutual[pair], other * mutual[pair + 1]
        back = max(backs)
        _weigh(tile, together, first - back, count + back, pitch, (one, other), constants, scratch)
        both = np.float32(mutual[pair]), np.float32(mutual[pair + 1])
        own, skips = np.uint64(back), (np.uint64(back - backs[0]), np.uint64(back - backs[1]))
        ahead = np.uint64(first + one), np.uint64(first + other)
        behind = np.uint64(first - backs[0]), np.uint64(first - backs[1])
        for start in range(0, n_channels, len(together)):
            for i in range(np.uint64(count)):
                a, b = scratch[0, own + i], scratch[1, own + i]
                p, q = both[0] * scratch[0, skips[0] + i], both[1] * scratch[1, skips[1] + i]
                for c in range(len(together)):
                    fore = a * tile[start + c, ahead[0] + i] + b * tile[start + c, ahead[1] + i]
                    rear = p * tile[start + c, behind[0] + i] + q * tile[start + c, behind[1] + i]
                    sums[start + c, i] += fore + rear
                sums[n_channels, i] += share * (a + b + p + q)


@kernel
def _weigh(
    tile: Floats,
    together: tuple[int, ...],
    first: int,
    count: int,
    pitch: int,
    shifts: tuple[int, int],
    constants: Floats,
    scratch: Floats,
) -> None:
    """Fill a row of `scratch` for each shift: the weights of `count` pixels from `first` on."""
    far, near, gain, offset = constants[0], constants[1], constants[2], constants[3]
    corner = first - _PATCH * (pitch + 1)
    here, there = np.uint64(corner), (np.uint64(corner + shifts[0]), np.uint64(corner + shifts[1]))
    for start in range(0, len(tile), len(together)):
        for i in range(np.uint64(count + 2 * _PATCH * (pitch + 1))):
            a, b = (scratch[0, i], scratch[1, i]) if start else (np.float32(0), np.float32(0))
            for c in range(len(together)):
                a += (tile[start + c, here + i] - tile[start + c, there[0] + i]) ** 2
                b += (tile[start + c, here + i] - tile[start + c, there[1] + i]) ** 2
            scratch[0, i], scratch[1, i] = a, b
    columns = scratch[2]
    for weights in scratch[0], scratch[1]:
        row1, row2 = weights[pitch:], weights[2 * pitch :]
        row3, row4 = weights[3 * pitch :], weights[4 * pitch :]
        for i in range(count + 2 * _PATCH):
            columns[i] = far * (weights[i] + row4[i]) + near * (row1[i] + row3[i]) + row2[i]
        for i in range(count):
            patch = far * (columns[i] + columns[i + 4]) + near * (columns[i + 1] + columns[i + 3])
            weights[i] = decay(max((patch + columns[i + 2]) * gain - offset, np.float32(0)))
