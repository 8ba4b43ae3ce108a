"""What all c-means solvers share: distances, memberships, typicalities, and the loop of updates.

Costs are (n_rows, n_clusters, width). Functions named `to_...` work in place.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.numerics.compiled import decay, kernel

_ONE = np.float32(1)
_LEAST_COST = np.float32(1e-12)
_TIE_BREAK = np.float32(1e-5)


def distances(
    planes: Floats, centers: Floats, kernel_width: float | None = None, rows: slice = slice(None)
) -> Floats:
    """From these rows of the (n_channels, ..., width) planes to each centre.

    They are d^2, or with a width 2 (1 - K), where K = exp(-d^2 / width^2). Far from every centre
    K vanishes, so a trace of d^2 is added to keep the nearest one first.
    """
    sheets = planes.reshape(len(planes), -1, planes.shape[-1])
    start, stop, _ = rows.indices(sheets.shape[1])
    out = np.empty((stop - start, len(centers), sheets.shape[2]), np.float32)
    _squared_distances(sheets, np.array(centers, np.float32, order="C"), start, out)
    if kernel_width is not None:
        _to_kernel_distances(out.reshape(-1), np.float32(kernel_width**-2))
    return out


@kernel
def _squared_distances(sheets: Floats, centers: Floats, start: int, out: Floats) -> None:
    for row in range(len(out)):
        for cluster in range(len(centers)):
            total = out[row, cluster]
            for channel in range(len(sheets)):
                values, center = sheets[channel, start + row], centers[cluster, channel]
                for x in range(len(total)):
                    so_far = total[x] if channel else np.float32(0)
                    total[x] = so_far + (values[x] - center) * (values[x] - center)


@kernel
def _to_kernel_distances(values: Floats, gain: np.float32) -> None:
    for i in range(len(values)):
        scaled = values[i] * gain
        values[i] = np.float32(2) * (_ONE - decay(scaled)) + _TIE_BREAK * scaled


def similarities(kernel_distances: Floats) -> Floats:
    """K again, from 2 (1 - K)."""
    found = kernel_distances * -0.5
    found += 1
    return found.clip(0, 1, out=found)


def least(costs: Floats) -> Floats:
    return costs.min(axis=1, keepdims=True)


def to_power(values: Floats, exponent: float) -> Floats:
    if exponent == 2:
        values *= values
    elif exponent != 1:
        values **= exponent
    return values


def to_memberships(costs: Floats, fuzziness: float) -> Floats:
    """Share each sample among the clusters, in proportion to cost^(-1 / (m - 1))."""
    np.maximum(costs, _LEAST_COST, out=costs)
    # Ratios to the least cost are at most 1, so the power cannot overflow.
    to_power(np.divide(least(costs), costs, out=costs), 1 / (fuzziness - 1))
    costs /= costs.sum(axis=1, keepdims=True)
    return costs


def to_typicalities(costs: Floats, scales: Floats | float, fuzziness: float, cut: float) -> Floats:
    """1 / (1 + (cost / scale)^(1 / (m - 1))), with one scale or one for each cluster.

    A sample whose typicality exceeds `cut` is in that cluster's core, and loses all its others.
    """
    costs *= (1 / np.asarray(scales, np.float32)).reshape(-1, 1)
    with np.errstate(over="ignore"):
        to_power(costs, 1 / (fuzziness - 1))
    _to_typicalities(costs, np.float32(cut), np.empty(costs.shape[2], np.float32))
    return costs


@kernel
def _to_typicalities(ratios: Floats, cut: np.float32, lowest: Floats) -> None:
    n_rows, n_clusters, width = ratios.shape
    for row in range(n_rows):
        for x in range(width):
            lowest[x] = ratios[row, 0, x]
        for k in range(1, n_clusters):
            for x in range(width):
                lowest[x] = np.minimum(lowest[x], ratios[row, k, x])
        for k in range(n_clusters):
            for x in range(width):
                ratio = ratios[row, k, x]
                outdone = (ratio > lowest[x]) & (cut * (_ONE + lowest[x]) < _ONE)
                ratios[row, k, x] = np.float32(not outdone) / (_ONE + ratio)


def to_dissent(shares: Floats, distances: Floats, fuzziness: float) -> Floats:
    """(1 - share)^m times the distance: a pixel's vote against the clusters that it is not in."""
    if fuzziness == 2:
        _to_squared_dissent(shares.reshape(-1), distances.reshape(-1))
        return shares
    return np.multiply(to_power(1 - shares, fuzziness), distances, out=shares)


@kernel
def _to_squared_dissent(shares: Floats, distances: Floats) -> None:
    for i in range(len(shares)):
        shares[i] = (_ONE - shares[i]) * (_ONE - shares[i]) * distances[i]


def weighted_centers(previous: Floats, *terms: tuple[Floats, Floats]) -> Floats:
    """Means over (weights, planes) terms. A cluster that has no weight stays where it was."""
    sums, totals = np.zeros(previous.shape), np.zeros((len(previous), 1))
    for weights, planes in terms:
        rows = planes.reshape(len(planes), len(weights), -1).swapaxes(0, 1)
        sums += np.vecdot(weights[:, :, None], rows[:, None]).sum(axis=0)
        totals[:, 0] += weights.sum(axis=(0, 2))
    return np.divide(sums, totals, out=previous.astype(np.float64), where=totals > 1e-6)


class Stopping(NamedTuple):
    tol: float  # stop once no centre moves this far
    max_iter: int
    progress: Progress
    min_iter: int = 1
    leash: Floats | None = None  # each centre stays within this distance of its start


@dataclass(frozen=True, eq=False)
class Solution:
    centers: Floats
    objective: tuple[float, ...] = ()
    converged: bool = True
    scales: Floats | None = None  # each cluster's own unit of distance, where labels depend on one
    kernel_width: float | None = None  # the Gaussian kernel's width, where labels depend on one
    closing: float = 1.0  # the least distance between centres, over what it was at the start

    def darkest_first(self) -> Self:
        order = np.argsort(self.centers.sum(axis=1), kind="stable")
        scales = None if self.scales is None else self.scales[order]
        return replace(self, centers=self.centers[order], scales=scales)


def settle(
    update: Callable[[Floats], tuple[Floats, float]], centers: Floats, stopping: Stopping
) -> Solution:
    """Repeat `update`, which gives the next centres and the objective at the present ones."""
    start, converged = centers, False
    objective: list[float] = []
    while not converged and len(objective) < stopping.max_iter:
        stopping.progress("Clustering", len(objective), stopping.max_iter)
        previous = centers
        centers, value = update(previous)
        objective.append(float(value))
        if stopping.leash is not None:
            strayed = np.maximum(_lengths(centers - start), 1e-12)
            centers = start + (centers - start) * np.minimum(1, stopping.leash / strayed)[:, None]
        moved = _lengths(centers - previous).max()
        converged = len(objective) >= stopping.min_iter and bool(moved <= stopping.tol)
    closing = separations(centers).min() / max(separations(start).min(), 1e-12)
    return Solution(centers, tuple(objective), converged, closing=float(closing))


def separations(centers: Floats) -> Floats:
    """Each centre's distance from the nearest other one. A lone centre has the whole range."""
    if len(centers) == 1:
        return np.ones(1)
    apart = _lengths(centers[:, None] - centers)
    apart.sort()  # Each centre's distance from itself comes first.
    return apart[:, 1]


def _lengths(vectors: Floats) -> Floats:
    return np.sqrt(np.square(vectors).sum(axis=-1))


def printed_kernel_width(values: Floats, weights: Floats | None = None) -> float:
    """Fan et al.'s eq. 14, with its missing square: the deviation of |x - mean|, x in (C, n)."""
    radii = np.linalg.norm(values.T - np.average(values, 1, weights), axis=1)
    squares = np.square(radii - np.average(radii, weights=weights))
    return max(float(np.sqrt(np.average(squares, weights=weights))), 1e-6)


def gap(centers: Floats) -> float:
    """The mean separation: the scale that kernel widths follow."""
    return max(float(separations(centers).mean()), 1e-6)
