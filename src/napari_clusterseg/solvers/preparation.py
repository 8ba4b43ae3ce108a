"""Bring views into comparable units: in each, the mean squared distance between samples is 1."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from napari_clusterseg.arrays import Floats
from napari_clusterseg.solvers.views import Scaling, View

WIDE = 100  # columns; such views are mostly histograms, word counts or pixels, in one unit
_MIXED = 100  # the ratio of spreads that betrays columns in different units
_LEAST_GAIN = 1e-15  # below it, unscaled squared distances would overflow float32
_CLIP = 3.0  # standard deviations
_ROUNDING = 1e-12  # a spread below this share of the mean is that of a constant


@dataclass(frozen=True, eq=False)
class ViewScale:
    """``gain * clip(factor * (row - offset))``, measured on some samples and applied to any."""

    is_sparse: bool
    """Whether rows are held sparse, and so not centred, which changes no distance."""
    unit_rows: bool
    """Whether rows are first scaled to unit length."""
    offset: Floats
    factor: Floats
    clip: bool
    """Whether values beyond three standard deviations are cut off."""
    gain: float

    @classmethod
    def measure(cls, features: Any, how: Scaling) -> Self:
        if how == "auto":
            is_uniform = features.shape[1] >= WIDE and not _has_mixed_units(features)
            how = "unit-rows" if is_uniform else "z-score"
        is_sparse = sparse.issparse(features) and features.shape[1] >= WIDE
        rows = _as_rows(features, is_sparse, how == "unit-rows")
        mean, spread = _moments(rows)
        varies = spread > _ROUNDING * np.abs(mean)
        factor = varies / np.where(varies & (how == "z-score"), spread, 1)
        scale = cls(is_sparse, how == "unit-rows", mean, factor, how == "z-score", 1.0)
        spread = _moments(scale._standardise(rows))[1] if scale.clip else spread * factor
        size = float(np.sqrt(2) * np.hypot.reduce(spread))
        return replace(scale, gain=1 / size) if size > 0 else scale

    def apply(self, features: Any) -> Any:
        """float32 features."""
        rows = _as_rows(features, self.is_sparse, self.unit_rows)
        return (self._standardise(rows) * self.gain).astype(np.float32)

    def _standardise(self, rows: Any) -> Any:
        limit = _CLIP if self.clip else np.inf
        if not sparse.issparse(rows):
            return np.clip((rows - self.offset) * self.factor, -limit, limit)
        scaled = rows.copy()
        middle = (self.offset * self.factor)[rows.indices]
        scaled.data = np.clip(rows.data * self.factor[rows.indices], middle - limit, middle + limit)
        return scaled


def prepare(views: Sequence[View], how: Scaling, *, balance: bool = True) -> list[View]:
    """Standardise the features that are not prepared yet. `balance` weighs all views alike."""
    prepared = []
    for view in views:
        if not view.prepared and view.features is not None:
            scale = ViewScale.measure(view.features, how)
            if not balance and scale.gain < _LEAST_GAIN:
                raise ValueError(f"{view.name!r} is too large in its own units. Set a scaling.")
            scale = scale if balance else replace(scale, gain=1.0)
            view = replace(view, features=scale.apply(view.features), prepared=True)
        prepared.append(view)
    return prepared


def joined(views: Sequence[View]) -> Any:
    """The prepared views' features side by side, sparse if any of them is."""
    parts = [view.features for view in views if view.features is not None]
    if any(map(sparse.issparse, parts)):
        return sparse.hstack(list(map(sparse.csr_array, parts)), format="csr", dtype=np.float32)
    return np.hstack(parts, dtype=np.float32)


def _has_mixed_units(features: Any) -> bool:
    if sparse.issparse(features):
        return False
    # A histogram's rarely filled bins have tiny spreads too, and are passed over.
    filled = features[:, 2 * np.count_nonzero(features, axis=0) > len(features)]
    spreads = filled.std(axis=0, dtype=np.float64)
    spreads = spreads[spreads > 0]
    return len(spreads) > 0 and np.percentile(spreads, 90) > _MIXED * np.percentile(spreads, 10)


def _as_rows(features: Any, is_sparse: bool, unit_length: bool) -> Any:
    if is_sparse:
        rows = sparse.csr_array(features, dtype=np.float64)
    else:
        dense = features.toarray() if sparse.issparse(features) else features
        rows = np.asarray(dense, dtype=np.float64, order="C")
    if not unit_length:
        return rows
    lengths = np.sqrt((rows * rows).sum(axis=1))
    scaled: Any = rows * (1 / np.where(lengths > 0, lengths, 1))[:, None]
    return scaled.tocsr() if sparse.issparse(scaled) else scaled


def _moments(rows: Any) -> tuple[Floats, Floats]:
    """The mean and standard deviation of each column."""
    mean = rows.mean(axis=0)
    if sparse.issparse(rows):
        return mean, np.sqrt(np.maximum((rows * rows).mean(axis=0) - mean**2, 0))
    return mean, rows.std(axis=0)
