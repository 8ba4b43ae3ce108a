"""Detection, our step before clustering: whether a field holds anything, and where if it is little.

An object has an edge: the brightness rises by more than noise would, and more steeply than just
before and just after. Uneven light has none, whatever its shape, so it needs no model. The edges
that an instrument adds are seams, which run along a whole row or column. Edges are sought between
the means of squares of 4 to 32 pixels, since a square of side s keeps 1 / s of the noise.

Arrays are (n_slices, Y, X) here, and NaN marks what is left out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from napari_clusterseg.core.arrays import Booleans, Floats, best_cut, row_medians
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.prepare.denoising import MAD_OF_NORMAL
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.levelling import extreme
from napari_clusterseg.prepare.pixel_samples import sample_pixels

_SIDES = 4, 8, 16, 32  # pixels
_CELL = _SIDES[0]
_JPEG_SIDE = 8
_N_SAMPLES = 2**12
_N_ROWS = 64  # in which the noise's growth is measured
_SHARES = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
_NORMAL = 2.44  # the span of the outer quantiles, over that of the inner ones
_LEAST_NOISE = 1e-5  # of the range; a picture without noise was drawn, and means all that it shows
_WITHIN_SLICE = np.pad(ndimage.generate_binary_structure(2, 1)[None], [(1, 1), (0, 0), (0, 0)])


class _Tuned:
    """Chosen on crops with and without nuclei, and on generated fields.

    Heights are in deviations of a pixel's noise.
    """

    # The noise.
    rounding = 0.4  # of the step between values; noise counts as no less than this
    jpeg_steps, blocky = (5, 24), 1.2  # whole numbers; the jumps on its grid, over those elsewhere
    jpeg_swing = 2, 4  # times its usual step, in grey and in colour
    jpeg_flat = 0.8  # the share of neighbours that are alike, where it has removed the noise
    smoothed, levelled_off = 4, 2.5  # a variance's growth from 1 to 2 pixels, and from 4 to 8
    least_cells = 2000  # with fewer, an electron micrograph's texture may pass for such noise
    skewed, tailed = 0.09, 0.12  # how far the quantiles of noise may be from the normal ones
    few_values, drawn = 16, 0.995  # with a greater share at one value, each other pixel is meant
    scattered, flat = 0.33, 0.9  # the variance of 2x2 means over that of pixels; chance gives 0.25
    n_levels, least_patches = 12, 8  # at which it is measured, and in how many patches each
    correlated = 1.7  # how many times white noise's spread a camera's noise may have in squares
    # Edges.
    steeper = 1.3  # than the slopes before and after
    least_lit = 64  # pixels; what varies across a narrower frame is an object, not illumination
    clear = 0.65  # beyond the noise: an edge that counts by itself
    faint, rare = 0.1, 3  # so much, plus so many deviations of a rise, counts if it is common
    common, fewest = 0.005, 9  # of the squares, and in number
    sub_step, dithered = 0.85, 0.3  # both grow by this share of the rounding step beyond that
    seam_length, seam_end = 0.42, 0.1  # of a row or column
    above_seam = 4  # times the seam's usual height
    # A seam parts classes if it is higher than this share of the brightness, kept within limits.
    seam_share, seams = 0.12, (0.75, 8)
    # Classes whose edges do not show.
    grainy = 0.08  # the spread of the cells beyond the noise's
    two_levels, least_squares = 0.16, 25  # the share of the variance that they leave; a ramp: 0.25
    # What is little.
    surroundings = 6  # cells around each edge
    sparse, sparse_if_lit = 0.07, 0.4  # of the area, surroundings included
    mostly_lit = 0.2  # of the variance, in the rest
    lit = 0.7  # the most of an idle channel's spread that is not the light's


def occupied(
    images: Sequence[Floats],
    blocks: Sequence[Block],
    scale: IntensityScale,
    steps: Floats,
    beside_light: Floats,
) -> tuple[list[Block], list[int]]:
    """The blocks to fit on, given their (C, Z, Y, X) images without impulses; and idle channels.

    There are no blocks if the field is empty. If all that it holds lies in a small part of it,
    and clustering would split the rest instead, they are masked to that part. `steps` is what
    each channel's values were rounded to, or 0. `beside_light` is the share of its spread that is
    not uneven light. A channel that holds nothing but such light is idle.
    """
    are_lit = (beside_light < _Tuned.lit) & np.less(scale.low, scale.high)
    valid = [block.valid for block in blocks]
    is_narrow = min((blocks[0].frame_shape or blocks[0].shape)[1:]) < _Tuned.least_lit
    lowest, highest = scale.restore(np.array([[0], [1]]))
    found, is_full, empty = np.zeros(1, bool), False, np.zeros(len(steps), bool)
    for channel, step in enumerate(steps.tolist()):
        if is_full and not are_lit[channel]:
            continue
        planes = [each[channel] for each in images]
        pairs = _stacked(list(map(_halved, planes, valid)))
        cells, variances = _halved(pairs), _variances(pairs)
        if np.isnan(variances).all():  # It is too small to tell.
            return list(blocks), []
        variances *= _smoothing(planes[0], pairs, cells)
        brightness = _sample(cells).mean() + (lowest / (highest - lowest))[channel]
        cells, noise = _in_deviations(cells, variances, step, blocks)
        seam = np.clip(_Tuned.seam_share * brightness / noise, *_Tuned.seams) + step / noise
        floor = _Tuned.sub_step * max(step / noise - _Tuned.dithered, 0)
        edges = _EdgeTest(floor, seam, is_narrow)
        if is_full and edges.has_any(cells):
            continue
        own = edges.surroundings(cells)
        found, rest = found | own, np.where(own, np.float32(np.nan), cells)
        if own.any() and (is_full := not _is_little(found, cells, rest)):
            continue
        has_classes = edges.misses_classes(rest)
        if not (has_classes or own.any()):
            values = sample_pixels([each[None] for each in planes], valid, _N_SAMPLES)[0]
            has_classes = _was_drawn(values, variances, step)
            empty[channel] = not has_classes
        is_full = is_full or has_classes
    if empty.all():
        return [], []
    kept = blocks if is_full else _masked(blocks, found)
    return list(kept), np.flatnonzero(empty & are_lit).tolist()


def _is_little(found: Booleans, cells: Floats, rest: Floats) -> bool:
    """Whether clustering would pass over what was found, and split the rest's noise or light."""
    share = found.sum() / _known(cells).size
    if not _Tuned.sparse < share < _Tuned.sparse_if_lit:
        return bool(share <= _Tuned.sparse)
    light = _sample(rest).var() - (_Tuned.correlated / _CELL) ** 2
    return bool(light * (1 - share) > _Tuned.mostly_lit * _sample(cells).var())


def _was_drawn(values: Floats, variances: Floats, step: float) -> bool:
    """Whether pixels without edges vary with no noise, or by two levels in a fine pattern."""
    if np.nanmax(variances) < _LEAST_NOISE**2 < np.ptp(values) - _Tuned.few_values * step:
        return True
    return _gap(values) > step / _Tuned.rounding


def rounding_steps(
    images: Sequence[Floats], blocks: Sequence[Block], scale: IntensityScale
) -> Floats:
    """What each channel of these raw (C, Z, Y, X) images was rounded to; 0 for fractions."""
    pixels, valid = blocks[0].pixels, [block.valid for block in blocks]
    counts = np.subtract(scale.high, scale.low) * (pixels.dtype.kind in "iu")
    units = np.ptp(scale.limits, axis=0) / np.where(counts > 0, counts, np.inf)
    may_be_jpeg = pixels.dtype == np.uint8 and max(scale.high) > _Tuned.jpeg_steps[0]
    if may_be_jpeg and (step := _jpeg_step(pixels)):
        return step * units
    return np.array([_step([x[c] for x in images], valid, unit) for c, unit in enumerate(units)])


def _jpeg_step(pixels: np.ndarray) -> float:
    """JPEG trades noise for steps between its squares, wherever a crop has left their grid."""
    least, most = _Tuned.jpeg_steps
    jumps = abs(np.diff(pixels[:, 0, :: 1 + pixels.shape[2] // 64].astype(np.int16, order="C")))
    places = np.arange(jumps.shape[-1]) % _JPEG_SIDE
    usual = np.bincount(places, np.minimum(jumps, least).mean(axis=(0, 1)), _JPEG_SIDE)
    if usual.max() <= _Tuned.blocky * np.sort(usual)[-3]:
        return 0
    beside = np.maximum(jumps[..., :-2], jumps[..., 2:])
    steps = jumps[..., 1:-1][(places[1:-1] == usual.argmax()) & (beside <= 1)]
    # A square may lie a step above its level and the next one a step below, and colours err too.
    # But where little is flat, most steps in colour are the picture's own.
    grey, colour = _Tuned.jpeg_swing
    flatness = min(np.mean(jumps <= 1) / _Tuned.jpeg_flat, 1)
    factor = max(grey, colour * flatness * (len(pixels) > 1))
    return float(np.clip(factor * row_medians(np.append(steps[steps > 1], 0)), least, most))


def _step(planes: Sequence[Floats], valid: Sequence[Booleans | None], unit: float) -> float:
    """A few values were drawn if they fill flat areas, and count photons if they lie at random."""
    layers = [each[None] for each in planes]
    values, counts = np.unique(sample_pixels(layers, valid, _N_SAMPLES), return_counts=True)
    if len(values) > _Tuned.few_values:
        return unit
    means = _known(_stacked(list(map(_halved, planes, valid))))
    spread = sample_pixels(layers, valid, sum(each.size for each in planes)).var()
    if not means.size or means.var() >= _Tuned.flat * spread:
        return 0
    if means.var() < _Tuned.scattered * spread and counts.max() <= _Tuned.drawn * counts.sum():
        return float(np.diff(values).max())
    return unit if len(values) > 2 else 0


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


def _in_deviations(
    cells: Floats, variances: Floats, step: float, blocks: Sequence[Block]
) -> tuple[Floats, float]:
    """The cells on a scale where a pixel's noise is 1, and the usual size of that noise.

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
    cells = np.interp(cells, knots, heights).astype(np.float32)
    # A slice has more noise than others at its level if it is the brightest, or was brightened.
    ratios = (variances / np.interp(levels, knots, noise) ** 2).reshape(len(cells), -1, 1)
    if len(cells) > 1:
        middles = _down_columns(cells.reshape(len(cells), -1, 1))
        cells = (cells - middles) / np.sqrt(np.fmax(_down_columns(ratios), 1), dtype=np.float32)
        if not any(block.frame for block in blocks):  # Time points have each their own level.
            cells += middles
    return cells, float(np.interp(seen.mean(), knots, noise))


class _EdgeTest(NamedTuple):
    """Finds edges among cells whose pixels have a noise of 1."""

    floor: float
    """What rounding adds to the height that an edge needs."""
    seam: float
    """The highest step that an instrument may make."""
    is_narrow: bool
    """Whether the frame is too narrow for uneven light and seams, so that every slope counts."""

    def has_any(self, cells: Floats) -> bool:
        """The widest squares go first, since they are the fewest."""
        return any(self._across_edges(_squares(cells, side), side).any() for side in _SIDES[::-1])

    def surroundings(self, cells: Floats) -> Booleans:
        """The cells near an edge, and those that edges cut off from the rest of their slice.

        It stops early once they are more than a little of the area.
        """
        known, found = ~np.isnan(cells), np.zeros(cells.shape, bool)
        for side in _SIDES:
            # What has been found would spread through the wider squares.
            squares = _squares(np.where(found, np.float32(np.nan), cells), side)
            over = self._across_edges(squares, side)
            if over.any():
                near = np.zeros_like(found)
                over = over.repeat(side // _CELL, 1).repeat(side // _CELL, 2)
                near[:, : over.shape[1], : over.shape[2]] = over
                found |= extreme(np.logical_or, near[None], _Tuned.surroundings)[0]
            if np.count_nonzero(found & known) > _Tuned.sparse_if_lit * np.count_nonzero(known):
                return found & known
        pieces = ndimage.label(~found, _WITHIN_SLICE)[0]
        sizes = np.bincount(pieces.ravel(), (known & ~found).ravel())[pieces]
        return known & (found | (sizes < sizes.max(axis=(1, 2), keepdims=True)))

    def misses_classes(self, cells: Floats) -> bool:
        """Whether these cells without edges form a fine texture, or fall into two levels.

        Two levels may meet between slices or sampled patches, or too faintly for any one square.
        """
        allowed = _Tuned.correlated / _CELL + _Tuned.grainy + self.floor / 3
        # Third differences are blind to the light's curve, and have 20 times a cell's variance.
        if any(_spread(np.diff(lines, 3)) > allowed * 20**0.5 for lines in (cells, cells.mT)):
            return True
        return any(_gap(_sample(_squares(cells, side))) > self.seam for side in _SIDES[:-1])

    def _across_edges(self, squares: Floats, side: int) -> Booleans:
        return self._along_rows(squares, side) | self._along_rows(squares.mT, side).mT

    def _along_rows(self, squares: Floats, side: int) -> Booleans:
        """The squares whose left and right neighbours have an edge between them."""
        slopes = np.diff(squares, prepend=np.float32(np.nan), append=np.float32(np.nan))
        if not (count := np.count_nonzero(~np.isnan(slopes))):
            return np.zeros(squares.shape, bool)
        white = np.sqrt(2) / side  # the noise of a rise, if no two pixels share theirs
        noise = np.clip(_spread(slopes), white, _Tuned.correlated * white)
        chance = noise * np.sqrt(2 * np.log(2 * count))  # The greatest of them is seldom higher.
        # In wide squares, the light's own curve would pass for an edge at the border or a seam.
        usual, is_fine = _down_columns(slopes), side <= 2 * _CELL
        if self.is_narrow:
            heights: Floats = abs(slopes[..., :-1] + slopes[..., 1:])
        else:
            light = _leaving_frame(usual, slopes)
            heights = _heights(slopes, (light[..., :-1] + light[..., 1:]) / 2, at_border=is_fine)
            seams = _leaving_frame(_down_columns(heights, 1 - _Tuned.seam_length), heights) - noise
            heights -= np.clip(_Tuned.above_seam * seams, 0, self.seam)
        over = heights > self.floor + _Tuned.clear + chance
        faint = heights > self.floor + _Tuned.faint + _Tuned.rare * noise
        if np.count_nonzero(faint) >= max(_Tuned.common * count, _Tuned.fewest):
            over |= faint
        if is_fine:
            n_rows = np.maximum(np.count_nonzero(~np.isnan(squares), axis=1, keepdims=True), 1)
            banding = np.clip(2 * _spread(usual), chance / np.sqrt(n_rows), chance / 2)
            over |= _heights(usual, 0, at_border=False) > self.seam + banding
        return over


def _heights(slopes: Floats, usual: Floats | int, at_border: bool) -> Floats:
    """Of the rise over each two slopes, less what the slope before, after or `usual` explains.

    `at_border` makes do where the one before or after is missing.
    """
    rises = slopes[..., :-1] + slopes[..., 1:]
    padded, signs = np.pad(slopes, [(0, 0), (0, 0), (1, 1)]), np.sign(rises)
    steeper = np.fmax if at_border else np.maximum
    beside = np.fmax(signs * usual, 0)
    beside = steeper(steeper(signs * padded[..., :-3], signs * padded[..., 3:]), beside)
    return np.maximum(abs(rises) - 2 * _Tuned.steeper * beside, 0)


def _leaving_frame(usual: Floats, values: Floats) -> Floats:
    """Each column's usual value, if it lasts to an end of the column, as a box's side does not."""
    n_rows = max(1, round(_Tuned.seam_end * values.shape[1]))
    ends = (_down_columns(abs(end)) for end in (values[:, :n_rows], values[:, -n_rows:]))
    return np.sign(usual) * np.fmin(abs(usual), 2 * np.fmax(*ends))


def _squares(cells: Floats, side: int) -> Floats:
    return cells if side == _CELL else _halved(_squares(cells, side // 2))


def _spread(values: Floats) -> float:
    """The deviation of the normal values whose sizes have the same median. 0 if there are few."""
    sizes = abs(_sample(values))
    return float(row_medians(sizes)) / MAD_OF_NORMAL if len(sizes) >= _Tuned.least_squares else 0


def _down_columns(values: Floats, share: float = 0.5) -> Floats:
    """(n_slices, 1, X): a quantile of each column's known values. `nanquantile` is slow."""
    counts = np.count_nonzero(~np.isnan(values), axis=1, keepdims=True)
    ordered: Floats = np.sort(values.mT.copy()).mT  # Rows sort several times as fast as columns.
    return np.take_along_axis(ordered, (share * counts).astype(int), axis=1)


def _gap(values: Floats) -> float:
    """The distance between two levels, if the values fall into two. Else 0."""
    if len(values) < _Tuned.least_squares:
        return 0
    ranked = np.sort(values).astype(np.float64)
    cut, explained = best_cut(ranked)
    has_levels = explained > (1 - _Tuned.two_levels) * ranked.var()
    return float(ranked[cut:].mean() - ranked[:cut].mean()) if has_levels else 0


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


def _smoothing(planes: Floats, pairs: Floats, cells: Floats) -> float:
    """By how much a slight blur or enlargement has cut the noise's variance between pairs.

    That variance grows with the squares' side, and soon levels off. So does a fine texture's, but
    its values are not normal.
    """

    def variance(squares: Floats, side: int) -> float:
        top = max(0, squares.shape[1] // 2 - _N_ROWS // 2)
        rows = squares[:: 1 + len(squares) // 4, top : top + _N_ROWS]
        return (side * _spread(np.diff(np.diff(rows), axis=1))) ** 2

    def is_normal(squares: Floats) -> bool:
        rows, columns = squares[:, 2:-2], squares[..., 2:-2]
        around = rows[..., 4:] + rows[..., :-4] + columns[:, 4:] + columns[:, :-4]
        bumps = np.sort(_sample(rows[..., 2:-2] - around / 4))
        if not len(bumps):
            return False
        low, lower, middle, upper, high = bumps[(_SHARES * len(bumps)).astype(int)]
        span, tails = high - low, high - low - _NORMAL * (upper - lower)
        is_even = abs(low + high - 2 * middle) < _Tuned.skewed * span
        return is_even and abs(tails) < _Tuned.tailed * span

    if min(cells.shape[1:]) < 2 * _CELL or _known(cells).size < _Tuned.least_cells:
        return 1
    fine = variance(pairs, 2)
    if fine <= _Tuned.smoothed * variance(planes, 1):
        return 1
    wide = variance(_halved(cells), 8)
    levels_off = wide < _Tuned.levelled_off * variance(cells, 4)
    return max(wide / fine, 1) if levels_off and is_normal(cells) and is_normal(pairs) else 1


def _known(values: Floats) -> Floats:
    return values[~np.isnan(values)]


def _sample(values: Floats) -> Floats:
    known = _known(values)
    return known[evenly(len(known), _N_SAMPLES)]


def _masked(blocks: Sequence[Block], cells: Booleans) -> Iterator[Block]:
    """Every block, masked to these cells."""
    ends = np.cumsum([block.shape[0] for block in blocks])
    for block, own in zip(blocks, np.split(cells, ends[:-1]), strict=True):
        _, height, width = block.shape
        pixels = np.pad(own, [(0, 0), (0, 1), (0, 1)]).repeat(_CELL, 1).repeat(_CELL, 2)
        yield replace(block, mask=pixels[:, :height, :width])
