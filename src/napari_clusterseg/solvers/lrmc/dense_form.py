"""The paper's form: every block is minimised exactly, over dense sample-by-sample matrices."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.lrmc.problem import Fusion, Terms
from napari_clusterseg.solvers.lrmc.start import Neighborhoods
from napari_clusterseg.solvers.neighbors import link
from napari_clusterseg.solvers.simplex import minimize_quadratic, project_rows

_SETTLED = 1e-5  # the paper's least change of the objective
_BLOCK = 64  # rows that share one matrix product


def fuse(
    costs: Sequence[Floats], start: Neighborhoods, terms: Terms, n_rounds: int, progress: Progress
) -> Fusion:
    """The fused graph, and the objective after each round. `costs` are squared distances."""
    sources = start.sources
    links = [link(*view).toarray() for view in zip(start.columns, start.links, strict=True)]
    weights = [link(*view) for view in zip(sources, start.weights, strict=True)]
    overlaps = list(map(_centred_overlap, links))
    rebuilt: Any = sum(w @ s for w, s in zip(weights, links, strict=True))
    objective: list[float] = []
    while len(objective) < n_rounds and not _has_settled(objective):
        report = partial(progress, "Fusing the views", len(objective), n_rounds)
        fused = project_rows(rebuilt)
        for view, own in enumerate(links):
            report()
            rebuilt -= weights[view] @ own
            weights[view] = _best_weights(own, sources[view], fused - rebuilt, terms)
            rebuilt += weights[view] @ own
        for view, (own, weight) in enumerate(zip(links, weights, strict=True)):
            report()
            rebuilt -= weight @ own
            quadratic = terms.diversity * (sum(overlaps) - overlaps[view])
            quadratic += terms.fusion * (weight.T @ weight)
            linear = costs[view] / 2 - terms.fusion * (weight.T @ (fused - rebuilt))
            _sweep_rows(own, quadratic, linear)
            report()
            overlaps[view] = _centred_overlap(own)
            rebuilt += weight @ own
        # The HSIC of two views is the inner product of their centred overlaps.
        hsic = (_square(sum(overlaps)) - sum(map(_square, overlaps))) / 2
        value = sum(map(np.vdot, costs, links)) + terms.fusion * _square(fused - rebuilt)
        value += terms.diversity * hsic + terms.evenness * sum(_square(w.data) for w in weights)
        objective.append(float(value))
    fused = project_rows(rebuilt)
    return Fusion(sparse.csr_array(fused * (fused > 1e-12)), tuple(objective))


def _has_settled(objective: Sequence[float]) -> bool:
    return len(objective) > 1 and abs(objective[-1] - objective[-2]) < _SETTLED


def _square(matrix: Any) -> float:
    return float(np.vdot(matrix, matrix))


def _centred_overlap(links: Floats) -> Floats:
    """H S_v S_v' H."""
    centred = links - links.mean(axis=0)
    return centred @ centred.T


def _best_weights(links: Floats, sources: Integers, targets: Floats, terms: Terms) -> Any:
    ridge = terms.evenness / terms.fusion * np.eye(sources.shape[1])
    best = []
    for near, target in zip(sources, targets, strict=True):
        rows = links[near]
        best.append(minimize_quadratic(rows @ rows.T + ridge, rows @ target))
    return link(sources, np.array(best))


def _sweep_rows(links: Floats, quadratic: Floats, linear: Floats) -> None:
    """Minimise over one row at a time, in place, given the rows that are already updated."""
    for first in range(0, len(links), _BLOCK):
        block = slice(first, first + _BLOCK)
        gradients = linear[block] + quadratic[block] @ links
        changes = np.zeros_like(gradients)
        for at, (row, coupling) in enumerate(
            zip(links[block], quadratic[block, block], strict=True)
        ):
            gradient = gradients[at] + coupling[:at] @ changes[:at]
            best = project_rows(row - gradient / max(coupling[at], 1e-12))
            changes[at] = best - row
            row[:] = best
