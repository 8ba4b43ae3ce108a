"""Fit classes to strokes: by what pixels look like, and by where they lie."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import skimage

from napari_clusterseg.core import cache, tiles
from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress, on_this_thread, silent
from napari_clusterseg.hints.discriminant import Discriminant, Points
from napari_clusterseg.hints.features import PixelFeatures, only_slices, runs_of_slices
from napari_clusterseg.hints.model import FramePrior, HintedModel, Painting, hinted_halo
from napari_clusterseg.hints.scene_share import SceneCues, scene_share
from napari_clusterseg.hints.spatial_prior import SpatialPrior, likeness
from napari_clusterseg.hints.unpainted import Unpainted
from napari_clusterseg.methods.base import Fit, Model
from napari_clusterseg.numerics.components import by_label
from napari_clusterseg.numerics.filters import resampled

_UNPAINTED = 2000  # pixels of a tile
_PAINTED = 1000  # pixels of each number in a tile
_CLUSTERED_AT_ONCE = 2**22  # pixels
# A few strokes show how a fine feature varies within a class, but say little about a wide one.
_RIDGE = {
    "colour": 0.005,
    "smooth": 0.03,
    "slope": 0.075,
    "side": 0.12,
    "learned": 1.0,
    "surround": 1.05,
    "texture": 1.5,
    "blob": 2.25,
}
_LEAST_SPREAD = 1e-3
_NOTABLE_DRIFT, _NOTABLE_LOSS = 0.005, 0.25  # of the image, and of one class


class _Tuned:
    """The tuned constants of fitting."""

    scene_weight = 4.0  # of its log shares
    least_trust = 0.03  # in the features, which then only place borders within superpixels


@dataclass(frozen=True, eq=False)
class _Gathered:
    """Every array has one column a pixel."""

    numbers: Integers
    """As painted; 0 for an unpainted pixel."""
    places: Integers
    """Frame, Z, Y and X."""
    features: Floats
    clusters: Integers

    @classmethod
    def joined(cls, parts: list[Self]) -> Self:
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return cls(*(np.concatenate(arrays, axis=-1) for arrays in columns))

    def where(self, chosen: np.ndarray) -> "_Gathered":
        return _Gathered(*(array[..., chosen] for array in vars(self).values()))

    def cells(self, cell: Shape) -> Integers:
        """(3, n): the places on a level with such cells."""
        return self.places[1:] // np.reshape(cell, (3, 1))


def fit_strokes(image: Image, unpainted: Unpainted) -> Fit | None:
    """Learn the classes that are painted in the image's hints; None if no usable pixel is."""
    clustered, progress = unpainted.oversegmentation, unpainted.progress
    reader = _Reader(
        unpainted.features,
        clustered.model,
        unpainted.identity and (unpainted.identity, unpainted.oversegmenter),
        unpainted.owner,
        unpainted.nearness_cell,
        unpainted.method.seed,
        # A lazy image's tasks may run in other processes.
        silent if image.is_lazy else on_this_thread(progress),
        whole=bool(unpainted.owner) and image.n_frames * image.frame_shape[0] == 1,
    )
    halo = hinted_halo(unpainted.features, clustered.model, image)
    found = tiles.scan_tiles(image, reader, halo=halo, progress=progress, stage="Reading hints")
    parts = [part for parts in found for part in parts]
    if not any(part.numbers.any() for part in parts):
        return None
    return Fit(_learn(unpainted, _Gathered.joined(parts)), clustered.report)


@dataclass(frozen=True, eq=False)
class _Reader:
    """Gathers a block's painted pixels, and some others."""

    features: PixelFeatures
    clustering: Model
    clusters_key: Hashable
    owner: Hashable
    cell: Shape
    seed: int
    progress: Progress
    whole: bool
    """Whether tiles and slices in which nothing is painted are read too."""

    def __call__(self, block: Block) -> list[_Gathered]:
        assert block.hints is not None
        corner = np.array([part.start or 0 for part in block.core])[:, None]
        hints = block.hints[block.core]
        valid = np.broadcast_to(True if block.valid is None else block.valid, block.shape)
        painted = np.array(np.unravel_index(np.flatnonzero(hints > 0), hints.shape)) + corner
        painted = painted[:, valid[*painted]]
        wanted = np.bincount(painted[0], minlength=len(valid)) > 0
        wanted |= self.whole and valid[block.core].any()
        if not wanted.any():
            return []
        predict = partial(self._clusters, block)
        key = "hint clusters", self.clusters_key, block.frame, block.origin
        clusters = cache.cached(key, predict) if self.clusters_key else predict()
        rng, side, parts = np.random.default_rng(self.seed), self.features.reduction, []
        for slab in self.features.slabs(block, self.owner, self.progress, wanted):
            start, stop = slab.slices.start, slab.slices.stop
            own = painted[:, (painted[0] >= start) & (painted[0] < stop)]
            own = own[:, _thinned(block.hints[*own], own // np.reshape(self.cell, (3, 1)))]
            first = max(start, corner[0, 0])
            usable = valid[first : min(stop, corner[0, 0] + len(hints)), *block.core[1:]]
            others = _some(usable, rng) + np.vstack([first, corner[1:]])
            z, y, x = places = np.hstack([own, others])
            values = slab.planes[:, z - start, y // side, x // side] * slab.units[:, None]
            parts.append(
                _Gathered(
                    np.append(block.hints[*own].astype(np.int64), 0 * others[0]),
                    np.vstack([0 * z + block.frame, places + np.reshape(block.origin, (3, 1))]),
                    values.astype(np.float32),
                    clusters[z, y, x].astype(np.intp),
                )
            )
        return parts

    def _clusters(self, block: Block) -> Integers:
        """A volume in parts, to bound the memory. Clusters only guide, so seams do no harm."""
        clusters = np.zeros(block.shape, np.min_scalar_type(self.clustering.n_labels))
        for slices in runs_of_slices(block.shape, _CLUSTERED_AT_ONCE):
            if not (part := only_slices(block, slices)).is_empty:
                clusters[slices] = self.clustering.predict(part, self.progress)
        return clusters


def _some(usable: Booleans, rng: np.random.Generator) -> Integers:
    """(3, n) usable pixels, painted or not, so that a stroke does not change them."""
    chosen = rng.integers(usable.size, size=_UNPAINTED)
    if not usable[np.unravel_index(chosen, usable.shape)].all():
        chosen = rng.choice(np.flatnonzero(usable), _UNPAINTED)
    return np.array(np.unravel_index(chosen, usable.shape))


def _thinned(numbers: Integers, cells: Integers) -> Booleans:
    """A fixed random share of each number's pixels if there are many, but one from every cell."""
    _, classes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    kept = np.random.default_rng(0).random(len(numbers)) * counts[classes] < _PAINTED
    if not kept.all():
        marks = np.vstack([classes, cells])
        keys = np.ravel_multi_index(tuple(marks), marks.max(axis=1) + 1)
        kept[np.unique(keys, return_index=True)[1]] = True
    return kept


def _learn(unpainted: Unpainted, pixels: _Gathered) -> HintedModel:
    painted, others = pixels.where(pixels.numbers > 0), pixels.where(pixels.numbers == 0)
    numbers, classes = np.unique(painted.numbers, return_inverse=True)
    _check_count(numbers)
    kinds = np.array(unpainted.features.kinds)
    mean, spread = _standardisation(pixels.features, kinds)
    labelled, unlabelled = (
        Points((p.features - mean) / spread, p.clusters) for p in (painted, others)
    )
    looks = painted.features[kinds == "smooth"] / np.hypot.reduce(spread[kinds == "smooth"])
    alike = likeness(looks, labelled.features[kinds == "texture"], classes)

    cells, other_cells = (each.cells(unpainted.nearness_cell) for each in (painted, others))
    nearness, training = {}, np.zeros((len(numbers), len(others.numbers)))
    for frame in np.unique(painted.places[0]).tolist():
        here, there = painted.places[0] == frame, others.places[0] == frame
        costs = unpainted.step_costs(frame)
        nearness[frame] = SpatialPrior(classes[here], cells[:, here], costs, alike)
        training[:, there] = nearness[frame].in_training(other_cells[:, there])

    ridge = np.array([_RIDGE[kind] for kind in kinds])
    weights = 1 / np.bincount(classes)[classes]
    owners, slopes, offsets = Discriminant.fit(
        labelled, classes, weights, unlabelled, ridge, looks=looks, prior=training
    )
    slopes = slopes / spread.T
    discriminant = Discriminant(owners, slopes, offsets - slopes @ mean[:, 0])

    strokes, priors = _strokes(painted.places[0], cells, classes), {}
    n_strokes = np.bincount(by_label(strokes, classes)).min()
    rgb, finds_regions = unpainted.image.rgb, unpainted.method.finds_regions
    wants_classes = getattr(unpainted.method, "aim", None) == "classes"
    for frame, near in nearness.items():
        here, there = painted.places[0] == frame, others.places[0] == frame
        odds = near.log_odds(discriminant.scores(painted.features[:, here]), strokes[here])
        priors[frame] = FramePrior(odds, unpainted.nearness_cell, 1)
        if wants_classes or not np.isin(classes, classes[here]).all():
            continue
        seen, near_odds = others.where(there), odds[:, *other_cells[:, there]]
        cues = SceneCues.of(discriminant, seen.features, kinds, near_odds, seen.places[2:])
        share = scene_share(cues, n_strokes, rgb=rgb, finds_regions=finds_regions)
        if share and (scene := unpainted.scene(frame)):
            places = painted.cells(unpainted.scene_cell)[:, here]
            if (shares := scene.log_shares(classes[here], places, strokes[here])) is not None:
                priors[frame] = _blended(priors[frame], shares, unpainted.scene_cell, share)

    caveat = _caveat(numbers, discriminant, priors, pixels)
    return HintedModel(
        n_channels=unpainted.image.n_channels,
        painted_numbers=tuple(numbers.tolist()),
        features=unpainted.features,
        owners=tuple(owners.tolist()),
        slopes=discriminant.slopes,
        offsets=discriminant.offsets,
        painting=Painting(unpainted.oversegmentation.model, priors, unpainted.owner, caveat),
    )


def _strokes(frames: Integers, cells: Integers, classes: Integers) -> Integers:
    """Each painted pixel's stroke, from 0: the touching cells of one class."""
    pieces = np.empty_like(classes)
    for frame in np.unique(frames):
        here = frames == frame
        level = np.zeros(cells.max(axis=1) + 1, np.intp)
        level[*cells[:, here]] = classes[here] + 1
        pieces[here] = skimage.measure.label(level, connectivity=1)[*cells[:, here]]
    keys = (frames * (pieces.max() + 1) + pieces) * MAX_CLUSTERS + classes
    return np.unique(keys, return_inverse=True)[1]


def _blended(prior: FramePrior, log_shares: Floats, cell: Shape, share: float) -> FramePrior:
    _, depth, height, width = log_shares.shape
    ratios = np.divide(prior.cell, cell).tolist()
    near = resampled(prior.log_odds, ratios, (0, 0, 0), (depth, height, width))
    trust = max((1 - share) ** 2, _Tuned.least_trust)
    return FramePrior(trust * near + share * _Tuned.scene_weight * log_shares, cell, trust)


def _caveat(
    numbers: Integers, discriminant: Discriminant, priors: dict[int, FramePrior], pixels: _Gathered
) -> str | None:
    """How far the labels by looks alone are from those with the strokes, on the gathered pixels."""
    scores = discriminant.scores(pixels.features)
    alone, is_drawn = numbers[scores.argmax(axis=0)], pixels.numbers == 0
    for frame, prior in priors.items():
        here = pixels.places[0] == frame
        odds = prior.log_odds[:, *pixels.cells(prior.cell)[:, here]]
        scores[:, here] = prior.trust * scores[:, here] + odds
    together = np.where(is_drawn, numbers[scores.argmax(axis=0)], pixels.numbers)
    drift = np.mean((alone != together)[is_drawn])
    loss, number = max((np.mean(alone[together == each] != each), each) for each in numbers)
    if drift < _NOTABLE_DRIFT and loss < _NOTABLE_LOSS:
        return None
    return (
        f"A saved recipe judges by looks alone. Without the strokes, it labels about {drift:.1%} "
        f"of the painted image differently, and {loss:.0%} of number {number}. "
        "To keep this result, save its labels or the hints."
    )


def _check_count(numbers: Integers) -> None:
    if len(numbers) == 1:
        raise ValueError(
            f"The hints hold only number {numbers[0]}. "
            "Paint a stroke with another number too, such as on the background."
        )
    if len(numbers) > MAX_CLUSTERS:
        raise ValueError(
            f"The hints hold {len(numbers)} numbers; the limit is {MAX_CLUSTERS}. "
            "Use one number for each class, not for each object."
        )


def _standardisation(features: Floats, kinds: np.ndarray) -> tuple[Floats, Floats]:
    mean, spread = features.mean(axis=1, dtype=np.float64), features.std(axis=1, dtype=np.float64)
    if "learned" in kinds:  # The network's main directions should count for more than its lesser.
        spread[kinds == "learned"] = spread[kinds == "learned"].max()
    return mean[:, None], np.maximum(spread, _LEAST_SPREAD)[:, None]
