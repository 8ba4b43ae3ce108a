"""Potts smoothing, our step after a solver: neighbours pull on a pixel against its raw value.

Each class's histogram learns impulses and clipped noise, where a Gaussian would need to be told.
"""

from statistics import NormalDist
from typing import TypeAlias

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.numerics.compiled import decay, kernel
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.numerics.lattice import Costs, Lattice

Limits: TypeAlias = tuple[Floats, Floats]
"""Each channel's least and greatest value."""

N_BINS = 69  # one for each limit, and a prime number in between
_COUPLING = 2.19
_LEAST_SHARE = 1e-4
_MOST_PRIOR = 6.0  # over all channels; well under -log(_LEAST_SHARE), all that a value can outweigh
_NORMAL = np.array([NormalDist().inv_cdf((rank + 0.5) / 64) for rank in range(64)])
_FINE = 0.15  # the share of neighbours with unlike labels, in a structure too fine to smooth


def coarseness(labels: Integers, counted: Booleans) -> float:
    """1 for wide regions, falling to 0 for structures a few pixels across."""
    pairs = counted[..., 1:] & counted[..., :-1]
    unlike = (labels[..., 1:] != labels[..., :-1])[pairs]
    return max(0.0, 1 - float(unlike.mean()) / _FINE) if unlike.size else 0.0


def _bins(values: Floats, low: np.float32, high: np.float32) -> Integers:
    bins = np.empty(values.shape, np.uint8)
    _find_bins(np.require(values, np.float32, ["C", "W"]).ravel(), low, high, bins.ravel())
    return bins


@kernel
def _find_bins(values: Floats, low: np.float32, high: np.float32, bins: Integers) -> None:
    gain = np.float32(N_BINS - 2) / ((high - low) or np.float32(1))
    for i in range(len(values)):
        # The bounds hold for any value, since a bin is an index that nothing checks.
        scaled = max(np.float32(0), min(np.float32(N_BINS - 3), (values[i] - low) * gain))
        bins[i] = (values[i] > low) * (1 + np.int32(scaled) + (values[i] >= high))


def learn_evidence(
    raw: Floats, limits: Limits, labels: Integers, centers: Floats, noise: float, prior: float
) -> Floats:
    """(n_channels, n_classes, N_BINS): what each value costs in each class.

    With `prior` at 1 a large class claims the values that it shares; at 0 size does not count.
    The sample may miss a rare class, so each also gets one pixel's worth of its centre plus noise.
    """
    n_classes = len(centers)
    sizes = np.log(np.bincount(labels, minlength=n_classes) + 1)
    prior = min(prior, _MOST_PRIOR / max(len(raw) * np.ptp(sizes), 1))
    counts = np.zeros((len(raw), 1, n_classes, N_BINS), np.float32)
    starts, totals = np.arange(n_classes)[:, None] * N_BINS, counts.reshape(len(raw), -1)
    for total, values, levels, low, high in zip(totals, raw, centers.T, *limits, strict=True):
        seen = labels * np.intp(N_BINS) + _bins(values, low, high)
        total += np.bincount(seen, minlength=len(total))
        expected = np.clip(levels[:, None] + noise * _NORMAL, low, high)
        np.add.at(total, starts + _bins(expected, low, high), 1 / len(_NORMAL))
    counts[..., 1:-1] = gaussian_blur(counts[..., 1:-1], (0, 0, 1))
    odds = counts[:, 0] / np.maximum(counts[:, 0].sum(axis=2, keepdims=True), 1) ** (1 - prior)
    return -np.log(odds / np.maximum(odds.sum(axis=1, keepdims=True), 1e-12) + _LEAST_SHARE)


def smooth(
    raw: Floats, limits: Limits, evidence: Floats, labels: Integers, lattice: Lattice, n_passes: int
) -> Costs:
    """The costs after mean-field passes that start from the (n_rows, width) labels.

    Only differences between classes matter. So costs and shares are counted from the first class's,
    which leaves one plane less to work on.
    """
    tables = np.array(evidence[:, 1:] - evidence[:, :1], np.float32, order="C")
    sheets = raw.reshape(len(raw), -1, raw.shape[-1])
    others = np.arange(1, evidence.shape[1], dtype=labels.dtype)[:, None]

    def look_up(rows: slice) -> Floats:
        costs = np.zeros((rows.stop - rows.start, len(others), sheets.shape[2]), np.float32)
        for table, *channel in zip(tables, sheets[:, rows], *limits, strict=True):
            _add_looked_up(table, _bins(*channel), costs)
        return costs

    def first_votes(rows: slice) -> Floats:
        return np.subtract(labels[rows, None] == others, labels[rows, None] == 0, dtype=np.float32)

    def vote(costs: Floats, rows: slice) -> None:
        _to_leads(costs, *np.empty((3, costs.shape[2]), np.float32))

    def relax(band: Lattice) -> Floats:
        own, votes = (band.gather(len(others), each) for each in (look_up, first_votes))
        return band.relax(own, votes, vote, n_passes - 1)

    def with_first(costs: Floats) -> Floats:
        return np.concatenate([np.zeros_like(costs[:, :1]), costs], axis=1)

    of_others = lattice.scaled(-_COUPLING).in_bands(n_passes, relax)
    return lambda rows: with_first(of_others(rows))


def to_shares(costs: Floats) -> Floats:
    """The softmax of the negated costs."""
    np.exp(np.subtract(costs.min(axis=1, keepdims=True), costs, out=costs), out=costs)
    return np.divide(costs, costs.sum(axis=1, keepdims=True), out=costs)


@kernel
def _to_leads(costs: Floats, lowest: Floats, first: Floats, total: Floats) -> None:
    """Each class's share by `to_shares`, less that of a first class whose cost is 0."""
    n_rows, n_others, width = costs.shape
    zero, one = np.float32(0), np.float32(1)
    for row in range(n_rows):
        if n_others == 1:  # The cheaper of two has odds of 1, so one exponential will do.
            for x in range(width):
                odds = decay(abs(costs[row, 0, x]))
                costs[row, 0, x] = np.copysign((one - odds) / (one + odds), -costs[row, 0, x])
            continue
        for x in range(width):
            lowest[x] = min(zero, costs[row, 0, x])
        for k in range(1, n_others):
            for x in range(width):
                lowest[x] = np.minimum(lowest[x], costs[row, k, x])
        for x in range(width):
            first[x] = total[x] = decay(-lowest[x])
        for k in range(n_others):
            for x in range(width):
                costs[row, k, x] = decay(costs[row, k, x] - lowest[x])
                total[x] += costs[row, k, x]
        for k in range(n_others):
            for x in range(width):
                costs[row, k, x] = (costs[row, k, x] - first[x]) / total[x]


@kernel
def _add_looked_up(table: Floats, bins: Integers, costs: Floats) -> None:
    for row in range(len(costs)):
        for cluster in range(len(table)):
            total, entries, index = costs[row, cluster], table[cluster], bins[row]
            for x in range(len(total)):
                total[x] += entries[index[x]]
