"""Scores that follow from the table of overlaps."""

import math

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.metrics.overlap import Overlap, largest_in_group


def share(part: float, whole: float, *, of_nothing: float) -> float:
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
    return share(2 * counts @ (found & true), counts @ found + counts @ true, of_nothing=1.0)


def pair_scores(overlap: Overlap) -> dict[str, float]:
    """Scores over pairs of pixels, in Python's integers: their products overflow 64 bits."""
    both, found, true, every = (
        sum(math.comb(int(size), 2) for size in np.atleast_1d(sizes).tolist())
        for sizes in (overlap.counts, overlap.label_sizes, overlap.truth_sizes, overlap.total)
    )
    above_chance = both * every - found * true
    best_above_chance = (found + true) * every - 2 * found * true
    return {
        "pri": 1 - share(found + true - 2 * both, every, of_nothing=0.0),
        "ari": share(2 * above_chance, best_above_chance, of_nothing=1.0),
        "pairwise_f": share(2 * both, found + true, of_nothing=1.0),
    }


def _entropy(sizes: Floats) -> float:
    shares = sizes / sizes.sum()
    return -math.fsum(shares * np.log2(shares))


def _information_scores(overlap: Overlap) -> dict[str, float]:
    apart = _entropy(overlap.label_sizes) + _entropy(overlap.truth_sizes)
    mutual = max(0.0, apart - _entropy(overlap.counts))
    return {"voi": max(0.0, apart - 2 * mutual), "nmi": share(2 * mutual, apart, of_nothing=1.0)}
