"""Fit classes to strokes. All that a stroke cannot change is remembered between runs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from napari_clusterseg import cache, notices, tiles
from napari_clusterseg.arrays import Booleans, Floats, Integers, is_lazy
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.features import nearness
from napari_clusterseg.features.reduction import reduced_frames, reduction_factors
from napari_clusterseg.features.sampling import sample_blocks
from napari_clusterseg.image import Image
from napari_clusterseg.limits import MAX_CLUSTERS
from napari_clusterseg.methods.base import Fit, Method, Model
from napari_clusterseg.methods.hinted.description import HALO, Description
from napari_clusterseg.methods.hinted.model import HintedModel
from napari_clusterseg.methods.hinted.strokes import Pixels, gather
from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.progress import Progress, silent
from napari_clusterseg.solvers.discriminant import Points, fit_scores, split_classes

T = TypeVar("T")

_FEWEST_CLUSTERS = 8
_LEVEL_CELLS = 2**14
# A few strokes show how a fine cue varies within a class, but say little about a wide one.
_RIDGE = {
    "colour": 0.005,
    "smooth": 0.03,
    "slope": 0.1,
    "side": 0.1,
    "learned": 0.3,
    "surround": 1.0,
    "texture": 1.0,
    "blob": 1.5,
}
_NEAR = 3.0  # distance within which all cells are about as near
_NEARNESS, _NEARNESS_IN_TRAINING = 1.0, 0.3
_TWIN_NEARNESS, _TWIN_GAP = 20.0, 0.05


def fit_strokes(method: Method, image: Image, progress: Progress) -> Fit:
    unpainted = replace(image, guides={k: v for k, v in image.guides.items() if k != "hints"})
    remembered = _memory(unpainted)
    clustered = remembered(method, partial(_cluster, method, unpainted, progress))
    learned = _learned_model(method)
    description = remembered(
        ("description", learned),
        lambda: Description.fit(sample_blocks(unpainted, progress), learned, progress),
    )
    inner = silent if image.is_lazy else progress  # Tasks may run in other processes.
    clusters_of = partial(_clusters_of, clustered.model, method, inner)
    z, y, x = map(max, HALO, clustered.model.halo(unpainted))
    work = partial(gather, description, clusters_of, method.seed, inner)
    found = tiles.scan_tiles(image, work, halo=(z, y, x), progress=progress, stage="Reading hints")
    if not any(found):
        notices.warn("No usable pixel is painted in the hints, so they had no effect.")
        return method.fit(unpainted, progress)
    pixels = Pixels.joined([part for parts in found for part in parts])

    cell = reduction_factors(image, _LEVEL_CELLS)
    costs = {
        frame: remembered(
            ("steps", frame), partial(_costs, description, unpainted, frame, cell, progress)
        )
        for frame in np.unique(pixels.places[0]).tolist()
    }
    return Fit(_learn(description, pixels, cell, costs), clustered.report)


def _memory(image: Image) -> Callable[[Hashable, Callable[[], T]], T]:
    """`cache.remembered` for work on a whole image. A lazy one may have changed on disk."""
    arrays = [image.data, *image.guides.values(), *image.extra_views]
    if any(map(is_lazy, arrays)):
        return lambda _, compute: compute()
    identity = *map(cache.digest, arrays), *image.guides, image.axes, image.spacing, image.rgb
    return lambda key, compute: cache.remembered((identity, key), compute)


def _cluster(method: Method, image: Image, progress: Progress) -> Fit:
    """The method's own clusters, more than there will be classes."""
    if method.n_clusters != "auto" or not method.finds_regions:
        count = 0 if method.n_clusters == "auto" else method.n_clusters
        method = method.changed(n_clusters=max(count, _FEWEST_CLUSTERS))
    with notices.collecting():  # Too many clusters for the image are no fault here.
        return method.fit(image, progress)


def _learned_model(method: Method) -> str | None:
    if isinstance(method, MultiViewMethod) and (method.learned or "learned" in method.views):
        return method.learned_model
    return None


def _clusters_of(model: Model, method: Method, progress: Progress, block: Block) -> Integers:
    key = "hint clusters", method, *map(cache.digest, (block.superpixels, *block.extra_views))
    return block.remembered(key, lambda: model.predict(block, progress))


def _costs(
    description: Description, image: Image, frame: int, cell: Shape, progress: Progress
) -> Floats:
    only = slice(frame, frame + 1)
    guides = {name: guide[only] for name, guide in image.guides.items()}
    one = replace(image, data=image.data[only], guides=guides, extra_views=())
    (level,) = reduced_frames(one, cell, progress)
    return nearness.step_costs(description.colours(level), level.spacing)


def _learn(
    description: Description, pixels: Pixels, cell: Shape, costs: dict[int, Floats]
) -> HintedModel:
    painted, others = pixels.where(pixels.numbers > 0), pixels.where(pixels.numbers == 0)
    numbers, classes = np.unique(painted.numbers, return_inverse=True)
    _check_count(numbers)
    kinds = np.array(description.kinds)
    mean = others.cues.mean(axis=1, dtype=np.float64, keepdims=True)
    spread = _spreads(pixels.cues, kinds)
    labelled = Points((painted.cues - mean) / spread, painted.clusters)
    unlabelled = Points((others.cues - mean) / spread, others.clusters)
    looks = painted.cues[kinds == "smooth"] / np.hypot.reduce(spread[kinds == "smooth"])
    components, owners = split_classes(Points(looks, painted.clusters), classes)
    likeness = _likeness(looks, labelled.features[kinds == "texture"], classes)

    leanings, training = {}, np.zeros((len(numbers), len(others.numbers)))
    for frame, steps in costs.items():
        strokes = np.zeros((len(numbers), *steps.shape[1:]), bool)
        here, cells = _cells_in(painted, frame, cell)
        strokes[classes[here], *cells] = True
        far, twin_far = _farness(strokes, steps, likeness)
        leanings[frame] = -_NEARNESS * far - _TWIN_NEARNESS * twin_far
        here, cells = _cells_in(others, frame, cell)
        training[:, here] = (-_NEARNESS_IN_TRAINING * far - _TWIN_NEARNESS * twin_far)[:, *cells]

    weights = 1 / (np.bincount(classes)[classes] * len(numbers))
    ridge = np.array([_RIDGE[kind] for kind in kinds])
    slopes, offsets = fit_scores(labelled, components, weights, unlabelled, training[owners], ridge)
    slopes = slopes / spread.T
    return HintedModel(
        n_channels=len(description.scale.low),
        painted_numbers=tuple(numbers.tolist()),
        description=description,
        owners=tuple(owners.tolist()),
        slopes=slopes,
        offsets=offsets - slopes @ mean[:, 0],
        cell=cell,
        leanings=leanings,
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


def _spreads(cues: Floats, kinds: np.ndarray) -> Floats:
    spreads = cues.std(axis=1, dtype=np.float64, keepdims=True)
    if "learned" in kinds:  # The network's main directions should count for more than its lesser.
        spreads[kinds == "learned"] = spreads[kinds == "learned"].max()
    return np.maximum(spreads, 1e-3)


def _likeness(looks: Floats, textures: Floats, classes: Integers) -> Floats:
    """(k, k): near 1 for twins, two classes that look the same and can be parted only by place."""
    members = [classes == each for each in range(classes.max() + 1)]
    means = np.array(
        [[*looks[:, own].mean(1), *(0.1 * textures[:, own].mean(1))] for own in members]
    )
    spreads = np.array([looks[:, own].var(axis=1).sum() for own in members])
    gaps = np.square(means[:, None] - means).sum(axis=2) + spreads + spreads[:, None]
    return np.exp(-gaps / _TWIN_GAP).astype(np.float32)


def _cells_in(pixels: Pixels, frame: int, cell: Shape) -> tuple[Booleans, Integers]:
    here = pixels.places[0] == frame
    return here, pixels.places[1:, here] // np.reshape(cell, (3, 1))


def _farness(strokes: Booleans, steps: Floats, likeness: Floats) -> tuple[Floats, Floats]:
    """Each class's log distance from its strokes, and by how much a twin of it is nearer."""
    present = strokes.any(axis=(1, 2, 3))
    far = np.empty(strokes.shape, np.float32)
    far[present] = np.log(_NEAR + nearness.distances(strokes[present], steps))
    far[~present] = far[present].mean()  # It is painted in other frames only.
    twin_far = [
        (alike.reshape(-1, 1, 1, 1) * (own - far)).max(0)
        for own, alike in zip(far, likeness, strict=True)
    ]
    return far, np.array(twin_far)
