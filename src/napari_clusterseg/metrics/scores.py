"""Every score of labels against a truth: its heading, its meaning and how it is computed."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.metrics.overlap import Overlap, largest_in_group
from napari_clusterseg.metrics.truth import Reading, looks_like_objects

_MATCHING_IOU = 0.5


@dataclass(frozen=True)
class Score:
    name: str
    heading: str
    higher_is_better: bool | None
    """None for a figure that is neither good nor bad."""
    meaning: str

    @property
    def title(self) -> str:
        """The heading, with an arrow that points the better way."""
        return self.heading + {True: " ↑", False: " ↓", None: ""}[self.higher_is_better]

    @property
    def explanation(self) -> str:
        direction = {True: " Higher is better.", False: " Lower is better.", None: ""}
        return self.meaning + direction[self.higher_is_better]


def by_name(*rows: tuple[str, str, bool | None, str]) -> dict[str, Score]:
    return {row[0]: Score(*row) for row in rows}


_BY_MAJORITY = "Accuracy if each label takes its commonest true class. It rewards cutting finely."
_REGIONS = by_name(
    ("accuracy", "Accuracy", True, "Share of pixels that are right, pairing labels one to one."),
    ("dice", "Dice", True, "Overlap of each true class with its paired label, averaged."),
    ("iou", "IoU", True, "Intersection over union of each true class and its label, averaged."),
    ("ari", "ARI", True, "Adjusted Rand index: 1 is perfect and 0 is chance."),
    ("nmi", "NMI", True, "Normalised mutual information: 1 is perfect and 0 is unrelated."),
    ("pri", "PRI", True, "Rand index: share of pixel pairs rightly put together or apart."),
    ("voi", "VoI", False, "Variation of information between labels and truth, in bits."),
    ("covering", "Covering", True, "Each true region's best IoU with a label, weighted by area."),
    ("pairwise_f", "Pairwise F", True, "F score of the pixel pairs that are put together."),
    ("majority_accuracy", "Majority accuracy", True, _BY_MAJORITY),
)
_FOREGROUND = by_name(
    ("foreground_dice", "Foreground Dice", True, "Overlap of all that is not background."),
)
_OBJECTS = by_name(
    ("object_f1", "Object F1", True, "Harmonic mean of object precision and recall."),
    ("object_precision", "Object precision", True, "Share of found objects that match a true one."),
    ("object_recall", "Object recall", True, "Share of true objects found, at an IoU of 0.5."),
    ("count_error", "Count error", False, "How many objects too many or too few were found."),
)
_BOUNDARIES = by_name(
    ("boundary_f1", "Boundary F1", True, "Harmonic mean of boundary precision and recall."),
    ("boundary_recall", "Boundary recall", True, "Share of the true boundary near a found one."),
    ("boundary_precision", "Boundary precision", True, "Share of found boundary near a true one."),
    ("boundary_iou", "Boundary IoU", True, "Overlap of the two boundaries, with no tolerance."),
    ("bde", "BDE", False, "Mean distance between the two boundaries, in pixels."),
)
_FIDELITY = by_name(
    ("psnr", "PSNR", True, "The clean image against its mean in each label, in dB."),
)
_COUNTS = by_name(
    ("n_scored", "Scored pixels", None, "Pixels that were neither masked nor ignored."),
)

SCORES = _REGIONS | _FOREGROUND | _OBJECTS | _BOUNDARIES | _FIDELITY | _COUNTS


def shown_first(reading: Reading) -> tuple[str, ...]:
    """The names of the scores for a kind of truth, the most telling first."""
    leading = {
        "mask": _FOREGROUND | _REGIONS,
        "objects": {"object_f1": _OBJECTS["object_f1"]} | _FOREGROUND | _OBJECTS | _REGIONS,
    }.get(reading, _REGIONS | _FOREGROUND)
    return tuple(leading | _BOUNDARIES | _FIDELITY | _COUNTS)


def _share(part: float, whole: float, *, of_nothing: float) -> float:
    return float(part / whole) if whole else of_nothing


def region_scores(overlap: Overlap) -> dict[str, float]:
    best_iou = largest_in_group(overlap.columns, overlap.iou)
    matched_iou = overlap.iou[overlap.matched]
    n_classes = len(overlap.truth_values)
    return {
        "accuracy": overlap.counts[overlap.matched].sum() / overlap.total,
        "majority_accuracy": largest_in_group(overlap.rows, overlap.counts).sum() / overlap.total,
        "dice": math.fsum(2 * matched_iou / (1 + matched_iou)) / n_classes,
        "iou": math.fsum(matched_iou) / n_classes,
        "covering": math.fsum(overlap.truth_sizes * best_iou) / overlap.total,
        "foreground_dice": _foreground_dice(overlap),
        **pair_scores(overlap),
        **_information_scores(overlap),
    }


def _foreground_dice(overlap: Overlap) -> float:
    if overlap.background is None:
        return math.nan
    found = overlap.label_values[overlap.rows] != overlap.background
    true = overlap.truth_values[overlap.columns] != 0
    counts = overlap.counts
    return _share(2 * counts @ (found & true), counts @ found + counts @ true, of_nothing=1.0)


def pair_scores(overlap: Overlap) -> dict[str, float]:
    """Scores over pairs of pixels, in Python's integers: their products overflow 64 bits."""
    both, found, true, every = (
        sum(math.comb(int(size), 2) for size in np.atleast_1d(sizes).tolist())
        for sizes in (overlap.counts, overlap.label_sizes, overlap.truth_sizes, overlap.total)
    )
    above_chance = both * every - found * true
    best_above_chance = (found + true) * every - 2 * found * true
    return {
        "pri": 1 - _share(found + true - 2 * both, every, of_nothing=0.0),
        "ari": _share(2 * above_chance, best_above_chance, of_nothing=1.0),
        "pairwise_f": _share(2 * both, found + true, of_nothing=1.0),
    }


def _entropy(sizes: Floats) -> float:
    shares = sizes / sizes.sum()
    return -math.fsum(shares * np.log2(shares))


def _information_scores(overlap: Overlap) -> dict[str, float]:
    apart = _entropy(overlap.label_sizes) + _entropy(overlap.truth_sizes)
    mutual = max(0.0, apart - _entropy(overlap.counts))
    return {"voi": max(0.0, apart - 2 * mutual), "nmi": _share(2 * mutual, apart, of_nothing=1.0)}


def boundary_of(labels: np.ndarray, scored: Booleans | None = None) -> Booleans:
    """Pixels whose label differs from the next pixel's along some axis, where both are scored."""
    boundary = np.zeros(labels.shape, bool)
    for axis in range(labels.ndim):
        before = (slice(None),) * axis
        here, following = (*before, slice(None, -1)), (*before, slice(1, None))
        differs = labels[here] != labels[following]
        boundary[here] |= differs if scored is None else differs & scored[here] & scored[following]
    return boundary


def _distances(source: Booleans, target: Booleans, steps: Sequence[float]) -> Floats:
    """From each pixel of `source` to the nearest of `target`, in float32."""
    from napari_clusterseg.numerics.distance import distance_map

    if not (source.any() and target.any()):
        return np.full(np.count_nonzero(source), np.inf, np.float32)
    return distance_map(~target, np.array(steps, float))[source]


def boundary_scores(
    frames: Sequence[tuple[Booleans, Booleans]], *, tolerance: float, steps: Sequence[float]
) -> dict[str, float]:
    """Pool pairs of found and true boundaries. `steps` is the pixel's length along each axis."""
    to_true = np.concatenate([_distances(found, true, steps) for found, true in frames])
    to_found = np.concatenate([_distances(true, found, steps) for found, true in frames])
    neither = float(len(to_true) + len(to_found) == 0)
    precision, recall = (
        _share((distances <= np.float32(tolerance)).sum(), len(distances), of_nothing=neither)
        for distances in (to_true, to_found)
    )
    n_shared = int((to_true == 0).sum())
    # A frame in which only one side has a boundary has no distances to give.
    to_true_known, to_found_known = to_true[np.isfinite(to_true)], to_found[np.isfinite(to_found)]
    if len(to_true_known):
        displacement = (to_true_known.mean(dtype=float) + to_found_known.mean(dtype=float)) / 2
    else:
        displacement = 0.0 if neither else math.nan
    return {
        "boundary_recall": recall,
        "boundary_precision": precision,
        "boundary_f1": _share(2 * precision * recall, precision + recall, of_nothing=0.0),
        "boundary_iou": _share(n_shared, len(to_true) + len(to_found) - n_shared, of_nothing=1.0),
        "bde": displacement,
    }


def _as_objects(labels: Integers, whole: Overlap) -> tuple[Integers, int | None]:
    """Object ids, and their background. Of classes, each piece of the foreground is an object."""
    background = whole.background
    if labels.ndim == 1 or looks_like_objects(labels, whole.label_values, whole.label_sizes):
        return labels, background
    from skimage.measure import label

    outside = whole.label_values[0] - 1 if background is None else background
    _, n_pieces = label(labels, background=outside, return_num=True)
    if n_pieces <= np.count_nonzero(whole.label_values != outside):  # No label is in two places.
        return labels, background
    return label(labels != outside, connectivity=1), 0


def _counts(overlap: Overlap, background: int | None) -> tuple[int, int, int]:
    """Matches, found objects and true objects."""
    found, true = overlap.label_values != background, overlap.truth_values != 0
    close = (overlap.iou >= _MATCHING_IOU) & found[overlap.rows] & true[overlap.columns]
    # An object cut exactly in half reaches the threshold twice, and is one match.
    n_involved = len(np.unique(overlap.rows[close])) + len(np.unique(overlap.columns[close]))
    return n_involved - int(close.sum()), int(found.sum()), int(true.sum())


def object_scores(
    frames: Iterable[tuple[Integers, Integers, Booleans | None]], whole: Overlap
) -> dict[str, float]:
    """Pool frames of labels, true ids and scored pixels. `whole` is the table of them all."""
    counts = []
    for labels, truth, scored in frames:
        objects, background = _as_objects(labels, whole)
        counts.append(_counts(Overlap.count(objects, truth, scored), background))
    n_matches, n_found, n_true = map(sum, zip(*counts, strict=True))
    return {
        "object_precision": _share(n_matches, n_found, of_nothing=float(n_true == 0)),
        "object_recall": _share(n_matches, n_true, of_nothing=float(n_found == 0)),
        "object_f1": _share(2 * n_matches, n_found + n_true, of_nothing=1.0),
        "count_error": sum(abs(found - true) for _, found, true in counts),
    }
