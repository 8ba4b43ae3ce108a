"""What both forms of k-LRMC take and give."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from scipy import sparse

_ONE_WAY = 0.05  # the worth of a link that is not returned


class Terms(NamedTuple):
    """The weights of the objective's terms."""

    fusion: float
    diversity: float
    evenness: float


@dataclass(frozen=True, eq=False)
class Fusion:
    graph: Any
    """Sparse (n, n); each row sums to 1."""
    objective: tuple[float, ...]

    def affinity(self, *, mutual: bool) -> Any:
        """The graph made symmetric: plainly, or mostly by the geometric mean of both directions."""
        if not mutual:
            return self.graph + self.graph.T
        links = self.graph - sparse.diags_array(self.graph.diagonal())
        return (links * links.T).sqrt() + _ONE_WAY * (links + links.T)
