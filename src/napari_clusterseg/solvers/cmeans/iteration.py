"""Move centres until they settle, and measure how far apart they are."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.progress import Progress


class Stopping(NamedTuple):
    tol: float
    """Stop once no centre moves this far."""
    max_iter: int
    progress: Progress
    min_iter: int = 1
    leash: Floats | float = np.inf
    """If a centre strays further than this from its start, all go back to theirs."""


@dataclass(frozen=True, eq=False)
class Solution:
    centers: Floats
    objective: tuple[float, ...] = ()
    converged: bool = True
    scales: Floats | None = None
    """Each cluster's own unit of distance, where labels depend on one."""
    kernel_width: float | None = None
    """The Gaussian kernel's width, where labels depend on one."""

    def darkest_first(self) -> Self:
        order = np.argsort(self.centers.sum(axis=1), kind="stable")
        scales = None if self.scales is None else self.scales[order]
        return replace(self, centers=self.centers[order], scales=scales)


def settle(
    update: Callable[[Floats], tuple[Floats, float]], centers: Floats, stopping: Stopping
) -> Solution:
    """Repeat `update`, which gives the next centres and the objective at the present ones."""
    start = centers
    objective: list[float] = []
    for done in range(stopping.max_iter):
        stopping.progress("Clustering", done, stopping.max_iter)
        previous = centers
        centers, value = update(previous)
        objective.append(float(value))
        if done + 1 < stopping.min_iter:
            continue
        if (np.linalg.norm(centers - start, axis=1) > stopping.leash).any():
            return Solution(start, tuple(objective))
        if np.linalg.norm(centers - previous, axis=1).max() <= stopping.tol:
            return Solution(centers, tuple(objective))
    return Solution(centers, tuple(objective), converged=False)


def separations(centers: Floats) -> Floats:
    """Each centre's distance from the nearest other one. A lone centre has the whole range."""
    if len(centers) == 1:
        return np.ones(1)
    distances = np.linalg.norm(centers[:, None] - centers, axis=2)
    np.fill_diagonal(distances, np.inf)
    return distances.min(axis=1)


def gap(centers: Floats) -> float:
    """The mean separation: the scale that kernel widths follow."""
    return max(float(separations(centers).mean()), 1e-6)
