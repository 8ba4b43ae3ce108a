"""Fit classes to strokes. All that a stroke cannot change is remembered between runs."""

from functools import partial

import numpy as np

from napari_clusterseg import notices, tiles
from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.image import Image
from napari_clusterseg.limits import MAX_CLUSTERS
from napari_clusterseg.methods.base import Fit, Method
from napari_clusterseg.methods.hinted.description import HALO
from napari_clusterseg.methods.hinted.groundwork import Groundwork
from napari_clusterseg.methods.hinted.model import HintedModel
from napari_clusterseg.methods.hinted.place import Place, likeness
from napari_clusterseg.methods.hinted.strokes import Pixels, gather
from napari_clusterseg.progress import Progress, on_this_thread, silent
from napari_clusterseg.solvers.discriminant import Points, fit_scores, split_classes

# A few strokes show how a fine cue varies within a class, but say little about a wide one.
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


def fit_strokes(method: Method, image: Image, progress: Progress) -> Fit:
    ground = Groundwork(method, image, progress)
    clustered = ground.clustered()
    # A lazy image's tasks may run in other processes.
    inner = silent if image.is_lazy else on_this_thread(progress)
    work = partial(gather, ground.description, method, clustered.model, inner)
    z, y, x = map(max, HALO, clustered.model.halo(image))
    found = tiles.scan_tiles(image, work, halo=(z, y, x), progress=progress, stage="Reading hints")
    if not any(found):
        notices.warn("No usable pixel is painted in the hints, so they had no effect.")
        return method.fit(ground.image, progress)
    pixels = Pixels.joined([part for parts in found for part in parts])
    return Fit(_learn(ground, pixels), clustered.report)


def _learn(ground: Groundwork, pixels: Pixels) -> HintedModel:
    painted, others = pixels.where(pixels.numbers > 0), pixels.where(pixels.numbers == 0)
    numbers, classes = np.unique(painted.numbers, return_inverse=True)
    _check_count(numbers)
    kinds = np.array(ground.description.kinds)
    mean, spread = _standardisation(pixels.cues, kinds)
    labelled, unlabelled = (Points((p.cues - mean) / spread, p.clusters) for p in (painted, others))
    looks = painted.cues[kinds == "smooth"] / np.hypot.reduce(spread[kinds == "smooth"])
    components, owners = split_classes(Points(looks, painted.clusters), classes)
    alike = likeness(looks, labelled.features[kinds == "texture"], classes)

    places, training = {}, np.zeros((len(numbers), len(others.numbers)))
    for frame in np.unique(painted.places[0]).tolist():
        here, cells = painted.cells_in(frame, ground.cell)
        places[frame] = Place(classes[here], cells, ground.step_costs(frame), alike)
        here, cells = others.cells_in(frame, ground.cell)
        training[:, here] = places[frame].in_training(cells)

    weights = 1 / (np.bincount(classes)[classes] * len(numbers))
    ridge = np.array([_RIDGE[kind] for kind in kinds])
    slopes, offsets = fit_scores(labelled, components, weights, unlabelled, training[owners], ridge)
    slopes = slopes / spread.T
    model = HintedModel(
        n_channels=ground.image.n_channels,
        painted_numbers=tuple(numbers.tolist()),
        description=ground.description,
        owners=tuple(owners.tolist()),
        slopes=slopes,
        offsets=offsets - slopes @ mean[:, 0],
        cell=ground.cell,
    )

    leanings = {}
    for frame, place in places.items():
        here, _ = painted.cells_in(frame, ground.cell)
        leanings[frame] = place.leanings(model.scores(painted.cues[:, here]))
        if ground.method.finds_regions:
            here, cells = others.cells_in(frame, ground.cell)
            scores = model.scores(others.cues[:, here])
            leanings[frame] = place.by_region(leanings[frame], ground.regions[frame], cells, scores)
    return model.model_copy(update={"leanings": leanings})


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


def _standardisation(cues: Floats, kinds: np.ndarray) -> tuple[Floats, Floats]:
    mean, spread = cues.mean(axis=1, dtype=np.float64), cues.std(axis=1, dtype=np.float64)
    if "learned" in kinds:  # The network's main directions should count for more than its lesser.
        spread[kinds == "learned"] = spread[kinds == "learned"].max()
    return mean[:, None], np.maximum(spread, _LEAST_SPREAD)[:, None]
