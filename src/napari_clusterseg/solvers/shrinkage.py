"""Lower each singular value of a matrix by a threshold, to no less than 0, without an SVD."""

import numpy as np
import scipy.linalg

from napari_clusterseg.arrays import Floats

_MARGIN = 1.2  # eigenvectors up to this multiple of the threshold are kept for the next matrix
_INVERSE_STEPS = 2


def shrink_singular_values(matrix: Floats, threshold: float) -> Floats:
    """For any square matrix."""
    squares, vectors = scipy.linalg.eigh((matrix.T @ matrix).T, driver="evd", check_finite=False)
    kept = squares > threshold**2
    vectors = vectors[:, kept] * np.sqrt(1 - threshold / np.sqrt(squares[kept]))
    return (matrix @ vectors) @ vectors.T


class SymmetricShrinker:
    """For a series of symmetric matrices, each close to the one before.

    Subtracting the threshold from the diagonal is right for every eigenvalue above it. The few
    below it are found in full once, and then followed by inverse iteration.
    """

    def __init__(self) -> None:
        self._vectors: Floats | None = None

    def shrink(self, matrix: Floats, threshold: float) -> Floats:
        """Change the matrix in place, and return it."""
        if threshold == 0:
            return matrix
        values, self._vectors = self._follow(matrix, threshold) or scipy.linalg.eigh(
            matrix.T, subset_by_value=(-np.inf, _MARGIN * threshold), check_finite=False
        )
        below = values < threshold
        lifts = np.minimum(threshold - values[below], 2 * threshold)
        lifted = self._vectors[:, below] * np.sqrt(lifts)
        matrix += lifted @ lifted.T.copy()  # NumPy's symmetric product is slower at low rank.
        matrix[np.diag_indices_from(matrix)] -= threshold
        return matrix

    def _follow(self, matrix: Floats, threshold: float) -> tuple[Floats, Floats] | None:
        """The least eigenpairs, or None where the last ones are no cheap and safe guide."""
        vectors = self._vectors
        if vectors is None or not 0 < vectors.shape[1] < len(matrix) / 5:
            return None
        try:
            factor = scipy.linalg.cho_factor(matrix.T, lower=True, check_finite=False)
            for _ in range(_INVERSE_STEPS):
                vectors = scipy.linalg.cho_solve(factor, vectors, check_finite=False)
                vectors /= np.linalg.norm(vectors, axis=0)
            values, mix = scipy.linalg.eigh(vectors.T @ (matrix @ vectors), vectors.T @ vectors)
        except np.linalg.LinAlgError:  # Some eigenvalue is not positive.
            return None
        return (values, vectors @ mix) if values[-1] > _MARGIN * threshold else None
