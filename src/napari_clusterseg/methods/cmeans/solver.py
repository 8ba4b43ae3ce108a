"""C-KPCM-NLS on arrays. Equation numbers are those of Fan, Yan, Yu, Liang and Gao (2020).

It reads two images: A, after an adaptive median, and B, the non-local means of A (eqs. 24, 25).
With K(x, v) = exp(-|x - v|^2 / sigma^2), and w_ij = 1 / (1 + distance) for the neighbours j of
pixel i, it seeks the typicalities t and the centres v that minimise

    J    = sum_ki t_ki^m D_ki + eta sum_ki (1 - t_ki)^m                              (eq. 27)
    D_ki = 2 (1 - K(A_i, v_k)) + G_ki
    G_ki = sum_j w_ij (1 - t_kj)^m 2 (1 - K(B_j, v_k))                               (eqs. 28, 30)

Images are (n_channels, Z, Y, X). The lattice holds w, and its `costs(own, votes)` is
own_i + sum_j w_ij votes_j.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.methods.cmeans import steps
from napari_clusterseg.methods.cmeans.steps import Solution, Stopping, distances, settle
from napari_clusterseg.numerics.lattice import Lattice


class NlsConstants(NamedTuple):
    kernel_width: float  # sigma
    cut: float  # beta
    fuzziness: float  # m
    penalty: float  # eta

    def to_typicalities(self, costs: Floats) -> Floats:
        """Eq. 31: t = 1 / (1 + (D / eta)^(1 / (m - 1))). A t above beta cuts its rivals to 0."""
        return steps.to_typicalities(costs, self.penalty, self.fuzziness, self.cut)


def fit_centers(
    cleaned: Floats,
    denoised: Floats,
    counted: Floats,
    lattice: Lattice,
    start: Floats,
    constants: NlsConstants,
    stopping: Stopping,
) -> Solution:
    """Update t and v in turn, from t = 0. `counted` (n_rows, 1, width) weighs each pixel in v."""
    sigma, _, m, eta = constants
    nothing = np.zeros((len(counted), len(start), counted.shape[2]), np.float32)
    atypical = nothing + 1  # (1 - t)^m

    def update(centers: Floats) -> tuple[Floats, float]:
        nonlocal atypical
        own = distances(cleaned, centers, sigma)
        near = own if denoised is cleaned else distances(denoised, centers, sigma)
        costs = lattice.costs(own, atypical * near)  # D, with G of eqs. 28 and 30
        typical = constants.to_typicalities(costs.copy())  # eq. 31
        atypical = steps.to_power(1 - typical, m)
        inside, outside = steps.to_power(typical, m), atypical * counted
        # Eqs. 32 to 34, with the sums over i and j swapped: v = sum (a A + b B) / sum (a + b).
        b = steps.similarities(near)
        b *= outside
        b *= lattice.costs(nothing, inside)
        inside *= counted
        a = steps.similarities(own)
        a *= inside
        moved = steps.weighted_centers(centers, (a, cleaned), (b, denoised))
        return moved, np.vdot(inside, costs) + eta * outside.sum()  # eq. 27

    return replace(settle(update, start, stopping), kernel_width=sigma)


def label_costs(
    cleaned: Floats,
    denoised: Floats,
    lattice: Lattice,
    centers: Floats,
    constants: NlsConstants,
    n_passes: int,
) -> Floats:
    """D in the last of `n_passes` with the centres held. A pixel's label is its least D."""
    count, sigma = len(centers), constants.kernel_width
    own = lattice.gather(count, lambda rows: distances(cleaned, centers, sigma, rows))
    near = own
    if denoised is not cleaned:
        near = lattice.gather(count, lambda rows: distances(denoised, centers, sigma, rows))

    def vote(costs: Floats, rows: slice) -> Floats:  # eq. 31, then a term of G
        return steps.to_dissent(constants.to_typicalities(costs), near[rows], constants.fuzziness)

    return lattice.relax(own, near.copy(), vote, n_passes - 1)
