"""Fit classes to strokes. All that a stroke cannot change is cached between runs."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeVar

import numpy as np

from napari_clusterseg.core import cache, notices, tiles
from napari_clusterseg.core.arrays import Booleans, Floats, Integers, is_lazy
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.progress import Progress, on_this_thread, silent
from napari_clusterseg.core.sampling import reduced_frames, reduction_factors, sample_blocks
from napari_clusterseg.finish.enlargement import cell_middles
from napari_clusterseg.hints.discriminant import Discriminant, Points
from napari_clusterseg.hints.features import HALO, PixelFeatures
from napari_clusterseg.hints.model import HintedModel
from napari_clusterseg.hints.spatial_prior import SpatialPrior, likeness, step_costs
from napari_clusterseg.methods.base import Fit, Model

_UNPAINTED = 2000  # pixels of a tile
_PAINTED = 1000  # pixels of each number in a tile
_LEVEL_CELLS = 2**14  # of the level that holds the spatial prior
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

T = TypeVar("T")


class KeyedSolver(NamedTuple):
    fit: Callable[[Image, Progress], Fit]
    key: Hashable
    """Equal for solvers that give the same."""


@dataclass(frozen=True, eq=False)
class Unpainted:
    """What following strokes needs to know of the image itself."""

    image: Image
    oversegment: KeyedSolver
    find_regions: KeyedSolver | None
    learned_model: str | None
    progress: Progress

    @cached_property
    def cell(self) -> Shape:
        return reduction_factors(self.image, _LEVEL_CELLS)

    @cached_property
    def _identity(self) -> Hashable:
        image = self.image
        arrays = [image.data, *image.guides.values(), *image.extra_views]
        if any(map(is_lazy, arrays)):  # It may have changed on disk.
            return None
        arrays += image.exposure or ()
        return *map(cache.digest, arrays), *image.guides, image.spacing, image.rgb

    def _cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        return cache.cached((self._identity, key), compute) if self._identity else compute()

    def _fit(self, solver: KeyedSolver) -> Fit:
        with notices.collecting():  # Too many clusters for the image are no fault here.
            return solver.fit(self.image, self.progress)

    def oversegmentation(self) -> Fit:
        solver = self.oversegment
        return self._cached(("oversegmentation", solver.key), lambda: self._fit(solver))

    @cached_property
    def regions(self) -> Integers | None:
        """(T, Z, Y, X) on the level."""
        solver = self.find_regions
        return solver and self._cached(("regions", solver.key), lambda: self._on_level(solver))

    def _on_level(self, solver: KeyedSolver) -> Integers:
        model = self._fit(solver).model

        def label(block: Block, progress: Progress) -> Integers:
            if block.is_empty:
                return np.zeros((1, *block.shape), np.uint8)
            return model.predict(block, progress)[None]

        halo, dtype = model.halo(self.image), np.min_scalar_type(model.n_labels)
        labels = tiles.map_tiles(
            self.image, label, halo=halo, dtype=dtype, progress=self.progress, stage="Labelling"
        )[0]
        for axis, middles in enumerate(map(cell_middles, labels.shape[1:], self.cell), 1):
            labels = np.take(labels, middles, axis)
        return np.asarray(labels, np.intp)

    @cached_property
    def pixel_features(self) -> PixelFeatures:
        def fit() -> PixelFeatures:
            blocks = sample_blocks(self.image, self.progress)
            return PixelFeatures.fit(blocks, self.learned_model, self.progress)

        return self._cached(("features", self.learned_model), fit)

    def step_costs(self, frame: int) -> Floats:
        def measure() -> Floats:
            one = replace(self.image, extra_views=()).one_frame(frame)
            (level,) = reduced_frames(one, self.cell, self.progress)
            return step_costs(self.pixel_features.preprocessing.colours(level), level.spacing)

        return self._cached(("step costs", frame), measure)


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

    def cells_in(self, frame: int, cell: Shape) -> tuple[Booleans, Integers]:
        """Which pixels lie in a frame, and their (3, n) places on a level with such cells."""
        here = self.places[0] == frame
        return here, self.places[1:, here] // np.reshape(cell, (3, 1))


def fit_strokes(image: Image, unpainted: Unpainted, seed: int, progress: Progress) -> Fit | None:
    """Learn the classes that are painted in the image's hints; None if no usable pixel is."""
    clustered = unpainted.oversegmentation()
    # A lazy image's tasks may run in other processes.
    inner = silent if image.is_lazy else on_this_thread(progress)
    key = unpainted.oversegment.key
    work = partial(_gather, unpainted.pixel_features, clustered.model, key, seed, inner)
    z, y, x = map(max, HALO, clustered.model.halo(image))
    found = tiles.scan_tiles(image, work, halo=(z, y, x), progress=progress, stage="Reading hints")
    parts = [part for parts in found for part in parts]
    if not parts:
        return None
    model = _learn(unpainted, _Gathered.joined(parts))
    return Fit(model.model_copy(update={"clustering": clustered.model}), clustered.report)


def _gather(
    pixel_features: PixelFeatures,
    clustering: Model,
    key: Hashable,
    seed: int,
    progress: Progress,
    block: Block,
) -> list[_Gathered]:
    """The painted pixels, and some others. Slices with nothing painted are passed over."""
    assert block.hints is not None
    usable = np.zeros(block.shape, bool)
    usable[block.core] = True if block.valid is None else block.valid[block.core]
    painted = usable & (block.hints > 0)
    wanted = np.array([each.any() for each in painted])
    if not wanted.any():
        return []
    key = "hint clusters", key, block.guides_key()
    clusters = block.cached(key, lambda: clustering.predict(block, progress))
    rng = np.random.default_rng(seed)
    parts = []
    for slab, features in pixel_features.slabs(block, progress, wanted):
        others = _some(usable[slab], _UNPAINTED, rng)
        strokes = np.flatnonzero(painted[slab])
        numbers = block.hints[slab].flat[strokes].astype(np.int64)
        kept = _thinned(numbers)
        chosen = np.append(strokes[kept], others)
        z, y, x = np.unravel_index(chosen, features.shape[1:])
        corner = np.add((block.frame, *block.origin), (0, slab.start, 0, 0))
        parts.append(
            _Gathered(
                np.append(numbers[kept], np.zeros_like(others)),
                np.array([0 * z, z, y, x]) + corner[:, None],
                features[:, z, y, x],
                clusters[slab][z, y, x].astype(np.intp),
            )
        )
    return parts


def _some(usable: Booleans, count: int, rng: np.random.Generator) -> Integers:
    """Flat indices of usable pixels, painted or not, so that a stroke does not change them."""
    if usable.all():
        return rng.integers(usable.size, size=count)
    return rng.choice(np.flatnonzero(usable), count)


def _thinned(numbers: Integers) -> Booleans:
    """A fixed random share of each number's pixels, if there are many."""
    _, classes, counts = np.unique(numbers, return_inverse=True, return_counts=True)
    return np.random.default_rng(0).random(len(numbers)) * counts[classes] < _PAINTED


def _learn(unpainted: Unpainted, pixels: _Gathered) -> HintedModel:
    painted, others = pixels.where(pixels.numbers > 0), pixels.where(pixels.numbers == 0)
    numbers, classes = np.unique(painted.numbers, return_inverse=True)
    _check_count(numbers)
    kinds = np.array(unpainted.pixel_features.kinds)
    mean, spread = _standardisation(pixels.features, kinds)
    labelled, unlabelled = (
        Points((p.features - mean) / spread, p.clusters) for p in (painted, others)
    )
    looks = painted.features[kinds == "smooth"] / np.hypot.reduce(spread[kinds == "smooth"])
    alike = likeness(looks, labelled.features[kinds == "texture"], classes)

    nearness, training = {}, np.zeros((len(numbers), len(others.numbers)))
    for frame in np.unique(painted.places[0]).tolist():
        here, cells = painted.cells_in(frame, unpainted.cell)
        nearness[frame] = SpatialPrior(classes[here], cells, unpainted.step_costs(frame), alike)
        here, cells = others.cells_in(frame, unpainted.cell)
        training[:, here] = nearness[frame].in_training(cells)

    weights = 1 / (np.bincount(classes)[classes] * len(numbers))
    ridge = np.array([_RIDGE[kind] for kind in kinds])
    owners, slopes, offsets = Discriminant.fit(
        labelled, classes, weights, unlabelled, ridge, looks=looks, prior=training
    )
    slopes = slopes / spread.T
    model = HintedModel(
        n_channels=unpainted.image.n_channels,
        painted_numbers=tuple(numbers.tolist()),
        features=unpainted.pixel_features,
        owners=tuple(owners.tolist()),
        slopes=slopes,
        offsets=offsets - slopes @ mean[:, 0],
        cell=unpainted.cell,
    )

    priors = {}
    for frame, near in nearness.items():
        here, _ = painted.cells_in(frame, unpainted.cell)
        priors[frame] = near.log_odds(model.scores(painted.features[:, here]))
        if unpainted.regions is not None:
            here, cells = others.cells_in(frame, unpainted.cell)
            scores = model.scores(others.features[:, here])
            priors[frame] = near.by_region(priors[frame], unpainted.regions[frame], cells, scores)
    return model.model_copy(update={"spatial_prior": priors})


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
