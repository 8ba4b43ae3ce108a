"""What the multi-view solvers take and give. They never know what the samples are."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from napari_clusterseg.arrays import Integers

Scaling: TypeAlias = Literal["auto", "unit-rows", "z-score", "none"]


@dataclass(frozen=True, eq=False)
class View:
    """One description of the samples: as features, or as a graph that already links them."""

    name: str
    features: Any = None
    """(n_samples, n_features), dense or sparse."""
    graph: Any = None
    """Sparse, symmetric (n_samples, n_samples) affinities, such as of touching superpixels."""
    prepared: bool = False
    """Whether the features are already in comparable units, and must not be standardised."""

    @property
    def n_samples(self) -> int:
        return (self.graph if self.features is None else self.features).shape[0]


@dataclass(frozen=True, eq=False)
class Partition:
    """A solver's answer. The fields after `labels` are those of a method's `Report`."""

    labels: Integers
    """(n_samples,) from 0."""
    affinity: Any
    converged: bool = True
    n_iterations: int = 0
    objective: tuple[float, ...] = ()
    form: str = ""
    count_scores: Mapping[int, float] = field(default_factory=dict)
    count_criterion: str = ""
    view_weights: Mapping[str, float] = field(default_factory=dict)
