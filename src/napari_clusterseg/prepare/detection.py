"""Detection, our step before clustering: whether a field holds anything, and where if it is little.

An empty field is smooth illumination plus noise, and averaging over a square of side s leaves 1 / s
of the noise. So squares of 4 to 32 pixels are set against their neighbours: does any stand out, and
is the rest more than haze? Arrays are (n_slices, Y, X) here, and NaN marks what is left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from statistics import NormalDist
from types import MappingProxyType

import numpy as np
from numpy.polynomial.polynomial import polyvander

from napari_clusterseg.core.arrays import Booleans, Floats, quantiles, row_medians
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.levelling import blurred, extreme
from napari_clusterseg.prepare.pixel_samples import coordinates, sample_pixels
from napari_clusterseg.prepare.survey import convexity

_SIDES = 4, 8, 16, 32  # pixels
_CELL = _SIDES[0]
_JPEG_SIDE = 8
_SHAPE_SQUARES = 240  # with fewer, any haze may look like spots
_N_SAMPLES = 2**12
_VIGNETTE_DEGREE = 4  # a quadratic misses the corners of a lens's vignette, which then stand out
_LEAST_NOISE = 1e-5  # of the range; a picture without noise was drawn, and means all that it shows


class _Tuned:
    """Chosen on crops with and without nuclei, and on generated discs in heavy noise.

    Contrasts are in deviations of a pixel's noise.
    """

    rounding = 0.4  # of the step between whole numbers; noise counts as no less than this
    jpeg_step, blocky = 5, 1.2  # whole numbers; the jumps on its grid, over those elsewhere
    n_levels, least_patches = 12, 8  # at which the noise is measured, and in how many patches each
    correlated = 1.7  # how many times white noise's spread a camera's noise may have in squares
    least_lit = 64  # pixels; what varies across a narrower frame is an object, not illumination
    grainy, grainy_share = 2.5, 0.05  # a texture: its variance over the usual, in so many patches
    # Scattered counts.
    few_values, drawn = 16, 0.995  # with a greater share at one value, each other pixel is meant
    smooth = 0.75  # the variance of 2x2 means over that of pixels; chance gives 0.25
    variance_errors, gain_spread, beyond_chance = 5, 0.1, 1.8
    # What stands out.
    floors = MappingProxyType({4: 0.9, 8: 0.45, 16: 0.45, 32: 0.45})  # by side, beyond the noise
    misfit = 0.1  # of the illumination's range: what its fit misses of it in the widest squares
    surroundings = 6  # cells around each finding
    sparse, sparse_if_lit = 0.07, 0.4  # of the area, surroundings included
    lit, mostly_lit = 0.7, 0.25  # the most of a channel's spread that is not the light's
    # What is more than haze.
    haze, haze_peaks = 0.05, 4  # its usual contrast, of the strongest finding's; its peaks, of that
    sub_step = 0.2  # of the rounding step; a spread below this is a glow that rounding has shaped
    texture = 0.25  # the usual contrast beyond the noise's
    two_levels = 0.13  # their misfit over the illumination's; noise and a ramp give about 0.2
    straddling = 0.12  # of the squares
    mottled, convex = 1.2, 0.5  # faint spots: the spread over white noise's, and their convexity


def occupied(
    images: Sequence[Floats], blocks: Sequence[Block], steps: Floats, beside_light: Floats
) -> tuple[list[Block], list[int]]:
    """The blocks to fit on, given their (C, Z, Y, X) images without impulses; and idle channels.

    There are no blocks if the field is empty. If all that stands out lies in a small part of it,
    where clustering would split the noise instead, they are masked to that part. `steps` is what
    each channel's values were rounded to, or 0. `beside_light` is the share of its spread that is
    not uneven light. Where that is little, clustering would split the light, so the part may be
    larger. A channel that holds nothing but such light is idle.
    """
    most = _Tuned.sparse_if_lit if beside_light.min() < _Tuned.mostly_lit else _Tuned.sparse
    are_lit = beside_light < _Tuned.lit
    found, is_full, empty = np.zeros(1, bool), False, np.zeros(len(steps), bool)
    for channel, step in enumerate(steps):
        if is_full and not are_lit[channel]:
            continue
        planes = [each[channel] for each in images]
        pairs = _stacked([_halved(p, b.valid) for p, b in zip(planes, blocks, strict=True)])
        variances = _variances(pairs)
        if np.isnan(variances).all():  # It is too small to tell.
            return list(blocks), []
        cells, noise = _in_deviations(_halved(pairs), variances, float(step))
        cells, noise = _without_flicker(cells, variances, noise, blocks)
        known = ~np.isnan(cells)
        rounding = step / float(row_medians(_known(noise)))
        peaks, haze = _standing_out(cells, blocks, len(steps), rounding)
        found = found | extreme(np.logical_or, peaks[None], _Tuned.surroundings)[0] & known
        is_full = is_full or found.sum() > most * known.sum()
        if is_full and peaks.any():
            continue
        rest = cells if is_full else np.where(found, np.float32(np.nan), cells)
        if _is_more_than_haze(rest, blocks, haze, rounding):
            is_full = True
        elif not peaks.any():
            values = sample_pixels([p[None] for p in planes], [b.valid for b in blocks], _N_SAMPLES)
            empty[channel] = _is_noise(values[0], _known(variances), _known(noise), float(step))
    if empty.all():
        return [], []
    kept = blocks if is_full or not found.any() else _masked(blocks, found)
    return list(kept), np.flatnonzero(empty & are_lit).tolist()


def rounding_steps(block: Block, scale: IntensityScale) -> Floats:
    """What each channel's values were rounded to, on this scale; 0 for fractions."""
    counts = np.subtract(scale.high, scale.low) * (block.pixels.dtype.kind in "iu")
    # A mask's two values are no rounded noise.
    steps = np.ptp(scale.limits, axis=0) / np.where(counts > 1, counts, np.inf)
    if block.pixels.dtype != np.uint8 or max(scale.high) <= _Tuned.jpeg_step:
        return steps
    # JPEG trades noise for steps between its squares, wherever a crop has left their grid.
    rows = block.pixels[:, 0, :: 1 + block.shape[1] // 64].astype(np.int16)
    jumps = np.minimum(abs(np.diff(rows)), _Tuned.jpeg_step).mean(axis=(0, 1))
    by_place = np.sort(np.bincount(np.arange(len(jumps)) % _JPEG_SIDE, jumps, _JPEG_SIDE))
    return steps * (_Tuned.jpeg_step if by_place[-1] > _Tuned.blocky * by_place[-3] else 1)


def are_scattered_counts(images: Sequence[Floats], blocks: Sequence[Block]) -> bool:
    """Whether raw (C, Z, Y, X) images hold only a few photons a pixel, that lie at random.

    Such noise is far from normal, and filters take it for impulses. So its squares are set against
    those of the same pixels shuffled.
    """
    rng = np.random.default_rng(0)
    for channel in range(len(images[0])):
        planes = [each[channel] for each in images]
        values = sample_pixels([p[None] for p in planes], [b.valid for b in blocks], _N_SAMPLES)[0]
        counts = np.unique(values, return_counts=True)[1]
        if len(counts) > _Tuned.few_values or counts.max() > _Tuned.drawn * len(values):
            return False
        squares = _stacked([_halved(p, b.valid) for p, b in zip(planes, blocks, strict=True)])
        if (n_squares := _known(squares).size) < _N_SAMPLES:
            return False
        if _sample(squares).var() > _Tuned.smooth * values.var():
            return False
        usual = np.concatenate(
            [
                p.ravel() if b.valid is None else p[b.valid]
                for p, b in zip(planes, blocks, strict=True)
            ]
        )
        chance = rng.choice(usual, (4, n_squares)).mean(axis=0)
        while len(chance) >= _SHAPE_SQUARES // 5 and (found := _known(squares)).size:
            # The relative error of a variance, with room for the long tail of rare counts.
            error = _Tuned.variance_errors * np.sqrt(2 / len(chance)) + _Tuned.gain_spread
            is_extreme = (
                abs(found - usual.mean()).max()
                > _Tuned.beyond_chance * abs(chance - usual.mean()).max()
            )
            if is_extreme or abs(found.var() - chance.var()) > error * chance.var():
                return False
            squares, chance = (
                _halved(squares),
                chance[: len(chance) // 4 * 4].reshape(4, -1).mean(axis=0),
            )
    return True


def beyond(block: Block, excerpt: Block) -> Block:
    """The block, masked to the background outside the excerpt that `occupied` cut from it."""
    outside = ~np.asarray(excerpt.mask)
    return replace(block, mask=outside if block.valid is None else outside & block.valid)


def background_range(images: Sequence[Floats], blocks: Sequence[Block]) -> float:
    """How much these blocks of mere background vary, noise aside."""
    means = []
    for planes, block in zip(images, blocks, strict=True):
        outside = block.valid
        for _ in range(_SIDES[-1].bit_length() - 1):
            planes = np.array([_halved(each, outside) for each in planes])
            outside = ~np.isnan(planes[0])
        means.append(planes[:, outside])
    known = np.concatenate(means, axis=1)
    return (
        float(np.linalg.norm(np.diff(np.quantile(known, [0.03, 0.97], 1), axis=0)))
        if known.size
        else 0.0
    )


def _in_deviations(cells: Floats, variances: Floats, step: float) -> tuple[Floats, Floats]:
    """The cells on a scale where a pixel's noise is 1, and that noise in each patch.

    Photon noise grows with the light, so it is measured at each level that is common.
    """
    levels = _halved(_halved(cells))
    seen, spreads = _known(levels), _known(variances)
    bins = np.digitize(seen, np.linspace(seen.min(), seen.max(), _Tuned.n_levels + 1)[1:-1])
    common = np.flatnonzero(np.bincount(bins) >= _Tuned.least_patches)
    groups = [bins == each for each in common] or [bins >= 0]
    knots = [np.nanmin(cells), *(seen[each].mean() for each in groups), np.nanmax(cells)]
    usual = [row_medians(spreads[each]) for each in groups]
    noise = np.sqrt([usual[0], *usual, usual[-1]])
    noise = np.maximum(noise, max(_Tuned.rounding * step, _LEAST_NOISE))
    heights = np.cumsum([0, *(2 * np.diff(knots) / (noise[1:] + noise[:-1]))])
    return np.interp(cells, knots, heights).astype(np.float32), np.interp(levels, knots, noise)


def _is_noise(values: Floats, variances: Floats, noise: Floats, step: float) -> bool:
    """Whether pixels vary as noise does: at all, as their light has it, and not by two levels."""
    if variances.max() < _LEAST_NOISE**2:
        return bool(np.ptp(values) < max(2 * step, _LEAST_NOISE))
    grainy = variances > _Tuned.grainy * np.maximum(noise, step) ** 2
    has_levels = _two_level_misses(values).mean() + step**2 < _Tuned.two_levels * values.var()
    return not has_levels and grainy.sum() <= max(_Tuned.grainy_share * grainy.size, 3)


def _standing_out(
    cells: Floats, blocks: Sequence[Block], n_channels: int, step: float
) -> tuple[Booleans, float]:
    """The cells whose squares noise would not explain, and the contrast of haze beside them."""
    found, haze = np.zeros(cells.shape, bool), 0.0
    light = _illumination(cells, blocks, _VIGNETTE_DEGREE)
    for side, _, squares, slack in _pyramid(cells, light):
        contrasts, white = _contrasts(squares), 1 / side
        spread = np.clip(_spread(contrasts, 0.5), white, _Tuned.correlated * white)
        # The greatest of n normal values is seldom above sqrt(2 ln n).
        reach = np.sqrt(2 * np.log(_known(squares).size * n_channels)) * spread
        reach += (
            _Tuned.floors[side]
            + _Tuned.sub_step * step
            + slack
            + _Tuned.haze_peaks * _hazy(haze, side)
        )
        over = contrasts > reach
        haze = max(haze, _Tuned.haze * float(contrasts[over].max(initial=0)))
        over = over.repeat(side // _CELL, 1).repeat(side // _CELL, 2)
        found[:, : over.shape[1], : over.shape[2]] |= over
        if found.mean() > _Tuned.sparse:  # Wider squares would tell nothing more.
            break
    return found, haze


def _is_more_than_haze(cells: Floats, blocks: Sequence[Block], haze: float, step: float) -> bool:
    """Whether what varies throughout is strong, or falls into two levels, or forms spots."""
    light = _illumination(cells, blocks, 2)  # A higher degree would follow two wide classes.
    for side, values, squares, slack in _pyramid(cells, light):
        contrasts, white, count = _contrasts(squares), 1 / side, _known(squares).size
        if count < _SHAPE_SQUARES // 5 or _spread(abs(squares), 0.99) < _Tuned.sub_step * step:
            break
        allowed = _Tuned.correlated * white + _Tuned.texture + slack + _hazy(haze, side)
        if _spread(contrasts, 0.5) > allowed:
            return True
        misses = np.sort(_two_level_misses(_sample(values)))
        misfit = misses[: round((1 - _Tuned.straddling) * len(misses))].mean()
        if misfit < _Tuned.two_levels * _sample(squares).var():
            return True
        mottled = _Tuned.mottled * white + slack
        if count < _SHAPE_SQUARES or _spread(contrasts, 0.9) <= mottled:
            continue
        unbanded = _less_means(_less_means(squares, 1), 2)  # Rows and columns have their offsets.
        if _spread(_contrasts(unbanded), 0.9) > mottled:
            smooth = np.where(np.isnan(squares), squares, blurred(squares[None], 1))
            if abs(convexity([smooth])) > _Tuned.convex:
                return True
    return False


def _hazy(haze: float, side: int) -> float:
    """Haze is smooth, so it shows only in wide squares."""
    return haze if side > 2 * _CELL else 0


def _pyramid(cells: Floats, light: Floats) -> Iterator[tuple[int, Floats, Floats, float]]:
    """Each side, its squares with and without the illumination, and what that may leave."""
    rest: Floats = cells - light
    misfit = _Tuned.misfit * float(np.ptp(light[~np.isnan(cells)]))
    for side in _SIDES:
        if _known(cells).size < 4:
            return
        yield side, cells, rest, misfit * side / _SIDES[-1]
        cells, rest = _halved(cells), _halved(rest)


def _contrasts(squares: Floats) -> Floats:
    return np.abs(squares - blurred(squares[None], 2, box=True)[0])


def _spread(contrasts: Floats, share: float) -> float:
    """The deviation of the normal values whose sizes have the same quantile."""
    return float(quantiles(_sample(contrasts), share)) / NormalDist().inv_cdf((1 + share) / 2)


def _without_flicker(
    cells: Floats, variances: Floats, noise: Floats, blocks: Sequence[Block]
) -> tuple[Floats, Floats]:
    """Each frame has its own level, and more noise than the others if its bleaching was undone."""
    frames = np.repeat([block.frame for block in blocks], [block.shape[0] for block in blocks])
    for own in (frames == frame for frame in np.unique(frames) if frames.any()):
        if (ratios := _known(variances[own] / noise[own] ** 2)).size:
            excess = max(float(np.median(ratios)), 1) ** 0.5
            cells[own], noise[own] = _less_means(cells[own], None) / excess, noise[own] * excess
    return cells, noise


def _halved(planes: Floats, valid: Booleans | None = None) -> Floats:
    """The means of 2x2 squares."""
    if valid is not None:
        planes = np.where(valid, planes, np.float32(np.nan))
    _, height, width = planes.shape
    rows = planes[:, : height - 1 : 2] + planes[:, 1::2]
    return (rows[..., : width - 1 : 2] + rows[..., 1::2]) / 4


def _stacked(parts: Sequence[Floats]) -> Floats:
    """The slices of all blocks, widened to one shape."""
    depths, heights, widths = zip(*(part.shape for part in parts), strict=True)
    stack = np.full((sum(depths), max(heights), max(widths)), np.nan, parts[0].dtype)
    for part, end in zip(parts, accumulate(depths), strict=True):
        stack[end - len(part) : end, : part.shape[1], : part.shape[2]] = part
    return stack


def _variances(pairs: Floats) -> Floats:
    """Of a pixel's noise in each patch of 16x16, from 2x2 means."""
    rises = pairs[:, :-1:2] - pairs[:, 1::2]
    return _halved(_halved(np.square(rises[..., :-1:2] - rises[..., 1::2])))


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _sample(values: Floats) -> Floats:
    known = _known(values)
    return known[evenly(len(known), _N_SAMPLES)]


def _illumination(cells: Floats, blocks: Sequence[Block], degree: int) -> Floats:
    """The polynomial over the frame that is nearest to the cells. With depth it is a quadratic."""
    if min((blocks[0].frame_shape or blocks[0].shape)[1:]) < _Tuned.least_lit:
        return np.zeros_like(cells)
    z: list[Floats] = []
    y, x = z.copy(), z.copy()
    for block in blocks:
        slices, *across = coordinates(block)
        z.append(slices)
        for lines, places, size in zip((y, x), across, cells.shape[1:], strict=True):
            lines += [np.resize(places[::_CELL], size)] * len(slices)
    depths, rows, columns = (polyvander(np.array(at), degree) for at in (np.concatenate(z), y, x))
    powers = np.indices((degree + 1,) * 3)
    is_used = powers.sum(axis=0) <= np.where(powers[0] > 0, 2, degree)
    of_z, of_y, of_x = powers[:, is_used]
    known = np.flatnonzero(~np.isnan(cells))
    at_z, at_y, at_x = np.unravel_index(known[evenly(len(known), _N_SAMPLES)], cells.shape)
    design = depths[at_z][:, of_z] * rows[at_z, at_y][:, of_y] * columns[at_z, at_x][:, of_x]
    weights = np.zeros(is_used.shape)
    products = design.T @ design, design.T @ cells[at_z, at_y, at_x]
    weights[is_used] = np.linalg.lstsq(*products, rcond=1e-10)[0]
    light = (rows @ np.tensordot(depths, weights, 1) @ columns.swapaxes(1, 2)).astype(np.float32)
    if len(light) == 1:
        return light
    # Depth and bleaching dim a vignette along with all else, so each slice has its own gain.
    shape = _less_means(np.where(np.isnan(cells), cells, light), (1, 2))
    sums = partial(np.nansum, axis=(1, 2), keepdims=True)
    return light + shape * sums((cells - light) * shape) / (sums(np.square(shape)) + 1e-9)


def _less_means(values: Floats, axis: int | tuple[int, ...] | None) -> Floats:
    counts = np.sum(~np.isnan(values), axis, np.float32, keepdims=True)
    return values - np.nansum(values, axis, keepdims=True) / np.maximum(counts, 1)


def _two_level_misses(values: Floats) -> Floats:
    """The squared distances from their class's mean, after the best split into two."""
    ranked = np.sort(values).astype(np.float64)
    sizes = np.arange(1, len(ranked))
    excess = np.cumsum(ranked - ranked.mean())[:-1]
    classes = np.split(ranked, [1 + np.argmax(excess**2 / (sizes * sizes[::-1]))])
    return np.concatenate([np.square(each - each.mean()) for each in classes])


def _masked(blocks: Sequence[Block], cells: Booleans) -> Iterator[Block]:
    """Every block, masked to these cells."""
    ends = np.cumsum([block.shape[0] for block in blocks])
    for block, own in zip(blocks, np.split(cells, ends[:-1]), strict=True):
        _, height, width = block.shape
        pixels = np.pad(own, [(0, 0), (0, 1), (0, 1)]).repeat(_CELL, 1).repeat(_CELL, 2)
        yield replace(block, mask=pixels[:, :height, :width])
