"""The solvers that C-KPCM-NLS descends from or is measured against, and the count of classes.

All but FLICM look at each sample alone, so a histogram or a sample can stand for an image.
"""

from dataclasses import replace
from typing import Literal, NamedTuple, Self

import numpy as np
from threadpoolctl import threadpool_limits

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.cmeans import steps
from napari_clusterseg.methods.cmeans.steps import Solution, Stopping, distances, gap, settle
from napari_clusterseg.numerics.kmeans import spread_centers
from napari_clusterseg.numerics.lattice import Lattice

SILHOUETTE = "Silhouette (higher is better)"

_MOST_CLASSES = 8
_N_STARTS = 4
_TRIAL_ITERATIONS = 12
_TRIAL_SAMPLES = 2048
_BINS = 1021  # a prime, so that no common grey level lies on an edge, where rounding would matter
_OTSU_BINS = 257


def _histogram_bins(values: Floats, n_bins: int) -> Integers:
    return ((values - values.min()) * (n_bins / (np.ptp(values) or 1))).astype(np.intp)


class Samples(NamedTuple):
    values: Floats  # (n_channels, n_samples), C-contiguous float32
    weights: Floats  # how many pixels each stands for

    @classmethod
    def of(cls, values: Floats) -> Self:
        return cls(np.array(values, np.float32, order="C"), np.ones(values.shape[1], np.float32))

    def condensed(self, size: int = 8192) -> Self:
        """A histogram of one channel; of more, about `size` samples that keep the rare colours."""
        if len(self.values) == 1:
            (values,) = self.values
            bins = _histogram_bins(values, _BINS)
            counts, sums = np.bincount(bins, self.weights), np.bincount(bins, self.weights * values)
            used = counts > 0
            means = (sums[used] / counts[used]).astype(np.float32)
            return type(self)(means[None], counts[used].astype(np.float32))
        if len(self.weights) <= size:
            return self
        # Half the draws go by weight and half by distance from the mean; weights undo the bias.
        spread = distances(self.values, self.values.mean(axis=1)[None])[0, 0]
        running = np.cumsum(self.weights * (1 + spread / (spread.mean() or 1)), dtype=np.float64)
        marks = (np.arange(size) + np.random.default_rng(0).random(size)) * (running[-1] / size)
        drawn = np.minimum(np.searchsorted(running, marks), len(running) - 1)
        weights = running[-1] / size / (1 + spread[drawn] / (spread.mean() or 1))
        return type(self)(self.values.take(drawn, axis=1), weights.astype(np.float32))


class FuzzySetup(NamedTuple):
    """The settings of any method that starts from FCM."""

    n_clusters: int
    fuzziness: float
    seed: int
    stopping: Stopping

    def start(self, samples: Samples) -> Solution:
        """FCM from the most promising of a few seedings, darkest centre first."""
        count, fuzziness, seed, stopping = self
        rng = np.random.default_rng(seed)
        few = samples.condensed(_TRIAL_SAMPLES) if len(samples.values) > 1 else samples
        brief = stopping._replace(max_iter=_TRIAL_ITERATIONS)
        trials = [
            fuzzy_c_means(few, _distinct_seeds(few, count, rng), fuzziness, brief)
            for _ in range(_N_STARTS)
        ]
        # Starts that end alike differ only by rounding, which must not choose between them.
        lowest = min(trial.objective[-1] for trial in trials)
        best = next(trial for trial in trials if trial.objective[-1] <= lowest * 1.001)
        return fuzzy_c_means(samples, best.centers, fuzziness, stopping).darkest_first()


def _distinct_seeds(samples: Samples, count: int, rng: np.random.Generator) -> Floats:
    """k-means++ seeds; fewer than `count` if the samples have fewer distinct values."""
    seeds = spread_centers(samples.values.T, count, rng, samples.weights)
    return np.array(sorted(set(map(tuple, seeds.tolist()))))


def _fuzzy_weights(samples: Samples, costs: Floats, fuzziness: float) -> Floats:
    shares = steps.to_memberships(costs.copy(), fuzziness)
    return steps.to_power(shares, fuzziness) * samples.weights


def fuzzy_c_means(
    samples: Samples, centers: Floats, fuzziness: float, stopping: Stopping
) -> Solution:
    def update(centers: Floats) -> tuple[Floats, float]:
        costs = distances(samples.values, centers)
        weights = _fuzzy_weights(samples, costs, fuzziness)
        moved = steps.weighted_centers(centers, (weights, samples.values))
        return moved, float(np.vdot(weights, costs))

    return settle(update, centers, stopping)


def _penalties(weights: Floats, costs: Floats) -> Floats:
    """eta: each cluster's mean distance from its centre."""
    totals = (weights * costs).sum(axis=(0, 2))
    return np.maximum(totals / np.maximum(weights.sum(axis=(0, 2)), 1e-12), 1e-6)


def _first_penalties(samples: Samples, start: Floats, m: float, width: float | None) -> Floats:
    """eta, by FCM's memberships."""
    weights = _fuzzy_weights(samples, distances(samples.values, start), m)
    return _penalties(weights, distances(samples.values, start, width))


def _possibilistic_terms(
    samples: Samples, costs: Floats, scales: Floats, fuzziness: float, cut: float
) -> tuple[Floats, float]:
    """The weights t^m, and the objective sum(t^m D) + sum(eta (1 - t)^m)."""
    typical = steps.to_typicalities(costs.copy(), scales, fuzziness, cut)
    penalty = scales @ ((1 - typical[0]) ** fuzziness @ samples.weights)
    weights = steps.to_power(typical, fuzziness) * samples.weights
    return weights, np.vdot(weights, costs) + penalty


def possibilistic_c_means(
    samples: Samples,
    start: Floats,
    setup: FuzzySetup,
    *,
    kernel_width: Literal["gap", "deviation"] | None = None,
    cut: float | None = None,
    update_penalty: bool = False,
) -> Solution:
    """PCM; with a kernel KPCM; with a cut C-PCM and C-KPCM. The keywords are their settings."""
    width = None
    if kernel_width:
        width = gap(start) if kernel_width == "gap" else steps.printed_kernel_width(*samples)
    if is_shared := cut is not None and not update_penalty:  # One eta serves all clusters.
        halfway = np.full((1, 1), gap(start) / 2, np.float32)
        scales = distances(halfway, np.zeros((len(start), 1)), width).ravel()
    else:
        scales = _first_penalties(samples, start, setup.fuzziness, width)

    def update(centers: Floats) -> tuple[Floats, float]:
        nonlocal scales
        costs = distances(samples.values, centers, width)
        weights, objective = _possibilistic_terms(samples, costs, scales, setup.fuzziness, cut or 1)
        if update_penalty:
            scales = _penalties(weights, costs)
        if kernel_width:
            weights *= steps.similarities(costs)
        return steps.weighted_centers(centers, (weights, samples.values)), objective

    solution = settle(update, start, setup.stopping)
    return solution if is_shared else replace(solution, scales=scales, kernel_width=width)


def possibilistic_fuzzy_c_means(
    samples: Samples, start: Floats, setup: FuzzySetup, *, balance: float
) -> Solution:
    """PFCM, in which typicalities weigh `balance` times as much as memberships."""
    scales = _first_penalties(samples, start, setup.fuzziness, None)

    def update(centers: Floats) -> tuple[Floats, float]:
        costs = distances(samples.values, centers)
        fuzzy = _fuzzy_weights(samples, costs, setup.fuzziness)
        typical, objective = _possibilistic_terms(samples, balance * costs, scales, 2, cut=1)
        moved = steps.weighted_centers(centers, (fuzzy + balance * typical, samples.values))
        return moved, objective + np.vdot(fuzzy, costs)

    return settle(update, start, setup.stopping)


def kernel_fuzzy_c_means(
    pairs: Samples, start: Floats, setup: FuzzySetup, *, smooth_weight: float, sharpening: float
) -> Solution:
    """KFCM_S, or with sharpening KGFCM_S. `pairs` holds the raw channels, then the smoothed."""
    raw, smooth = np.split(pairs.values, 2)
    width = gap(start)

    def update(centers: Floats) -> tuple[Floats, float]:
        own, near = distances(raw, centers, width), distances(smooth, centers, width)
        costs = own + smooth_weight * near
        weights = _fuzzy_weights(pairs, costs - sharpening * steps.least(costs), setup.fuzziness)
        moved = steps.weighted_centers(
            centers,
            (weights * steps.similarities(own), raw),
            (smooth_weight * weights * steps.similarities(near), smooth),
        )
        return moved, np.vdot(weights, costs) / 2

    return replace(settle(update, start, setup.stopping), kernel_width=width)


def flicm_costs(
    planes: Floats, lattice: Lattice, centers: Floats, fuzziness: float, n_passes: int
) -> Floats:
    own = lattice.gather(len(centers), lambda rows: distances(planes, centers, rows=rows))

    def vote(costs: Floats, rows: slice) -> Floats:
        return steps.to_dissent(steps.to_memberships(costs, fuzziness), own[rows], fuzziness)

    votes = lattice.gather(len(centers), lambda rows: vote(own[rows].copy(), rows))
    return lattice.relax(own, votes, vote, n_passes - 1)


def flicm(
    planes: Floats, counted: Floats, lattice: Lattice, start: Floats, setup: FuzzySetup
) -> Solution:
    """FLICM's centres. `counted` is (n_rows, 1, width): how much each pixel weighs in them."""
    fuzziness = setup.fuzziness
    shares = steps.to_memberships(distances(planes, start), fuzziness)

    def update(centers: Floats) -> tuple[Floats, float]:
        nonlocal shares
        own = distances(planes, centers)
        costs = lattice.costs(own, steps.to_dissent(shares, own, fuzziness))
        shares = steps.to_memberships(costs.copy(), fuzziness)
        weights = shares**fuzziness * counted
        return steps.weighted_centers(centers, (weights, planes)), float(np.vdot(weights, costs))

    return settle(update, start, setup.stopping)


def k_means(samples: Samples, count: int, seed: int) -> Solution:
    from sklearn.cluster import KMeans

    count = min(count, np.unique(samples.values, axis=1).shape[1])
    fitted = KMeans(count, n_init=4, tol=1e-6, random_state=seed)
    with threadpool_limits(1, "openmp"):  # The samples are few, and its threads would only spin.
        fitted.fit(samples.values.T.astype(np.float64), sample_weight=samples.weights)
    return Solution(fitted.cluster_centers_, (fitted.inertia_,))


def otsu(values: Floats, mix: Floats, count: int) -> Solution:
    """The means of Otsu's classes of ``mix @ values``. His thresholds lie halfway between them."""
    bins = _histogram_bins(mix @ values, max(_OTSU_BINS, 2 * count))
    counts = np.bincount(bins)
    sums = np.array([np.bincount(bins, channel) for channel in values])[:, counts > 0]
    counts = counts[counts > 0]
    starts = _best_cuts(counts, mix @ sums, min(count, len(counts)))
    return Solution((np.add.reduceat(sums, starts, axis=1) / np.add.reduceat(counts, starts)).T)


def _best_cuts(counts: Integers, sums: Floats, n_classes: int) -> list[int]:
    """The first bin of each class, for the most variance between classes.

    Dynamic programming finds what scikit-image's search of all thresholds does, which takes
    minutes from six classes on.
    """
    running = np.pad(np.cumsum([counts, sums], axis=1), [(0, 0), (1, 0)])
    mass, moment = running[:, None] - running[:, :, None]
    # gain[i, j]: what a class of bins i..j-1 adds.
    gain = np.divide(moment**2, mass, out=np.full(mass.shape, -np.inf), where=mass > 0)
    best, choices = gain[0], []
    for _ in range(n_classes - 1):
        totals = best[:, None] + gain
        choices.append(totals.argmax(axis=0))
        best = totals.max(axis=0)
    ends = [len(counts)]
    for choice in reversed(choices):
        ends.append(int(choice[ends[-1]]))
    return [0, *ends[:0:-1]]


def silhouettes(
    samples: Samples, seed: int, progress: Progress, *, of_worst: bool = False
) -> dict[int, float]:
    """For each count, the mean of 1 - (distance to the nearest centre) / (that to the next).

    `of_worst` takes it in the cluster where it is lowest, so that a wide background has no say.
    """
    scores, stopping = {}, Stopping(1e-3, 30, progress)
    for count in range(2, _MOST_CLASSES + 1):
        centers = FuzzySetup(count, 2, seed, stopping).start(samples).centers
        if len(centers) < count:
            break
        costs = distances(samples.values, centers)[0]
        nearest, second = np.sort(costs, axis=0)[:2]
        ratios = np.sqrt(nearest / np.maximum(second, 1e-20))
        groups = np.unique(costs.argmin(axis=0) * of_worst, return_inverse=True)[1]
        means = np.bincount(groups, ratios * samples.weights) / np.bincount(groups, samples.weights)
        scores[count] = 1 - float(means.max())
    return scores
