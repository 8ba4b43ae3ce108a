"""What k-LRMC and LKHR share: each learns one graph, which is then cut."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from napari_clusterseg.methods.multiview.base import MultiViewMethod
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.views import Partition, View


class GraphCutMethod(MultiViewMethod):
    """A method that ends in spectral clustering."""

    as_printed: ClassVar[Mapping[str, Any]] = {
        **MultiViewMethod.as_printed,
        "adjacency": False,
        "scaling": "none",
        "taper": False,
    }

    taper: bool = True
    """Where clusters are not clearly apart, cut with twice as many eigenvectors, fading out."""

    def _cut(self, affinity: Any, views: Sequence[View], progress: Progress) -> Partition:
        from napari_clusterseg.solvers.cut import cut

        return cut(
            affinity, views, self.n_clusters, taper=self.taper, seed=self.seed, progress=progress
        )
