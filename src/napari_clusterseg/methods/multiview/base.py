"""What the three multi-view methods share."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import ClusterCount, Fit, Method, Model
from napari_clusterseg.progress import Progress
from napari_clusterseg.solvers.views import Partition, Scaling, View


class MultiViewMethod(Method):
    """A solver over views. The fields here say how an image becomes its samples."""

    n_clusters: ClusterCount = "auto"
    """How many clusters to find, or "auto" to let the data decide."""
    aim: Literal["regions", "classes"] = "regions"
    """Regions are the connected things in a scene; classes are one material wherever it is."""
    scaling: Scaling = "auto"
    """How a table's columns become comparable. Auto: z-scores, or unit rows from 100 columns."""

    @property
    def finds_regions(self) -> bool:
        return self.aim == "regions"

    @property
    @abstractmethod
    def most_samples(self) -> int:
        """The largest job that the solver takes directly; larger ones go through anchors."""

    @abstractmethod
    def _solve(self, views: Sequence[View], progress: Progress) -> Partition:
        """Cluster prepared views of any number of samples up to `most_samples`."""

    def solve(self, views: Sequence[View], progress: Progress) -> Partition:
        """Cluster samples of any kind."""
        from napari_clusterseg.solvers.anchors import through_anchors
        from napari_clusterseg.solvers.preparation import prepare

        return through_anchors(
            lambda samples: self._solve(samples, progress),
            prepare(views, self.scaling),
            limit=self.most_samples,
            seed=self.seed,
            progress=progress,
        )

    def fit(self, image: Image, progress: Progress) -> Fit:
        raise NotImplementedError

    def load_model(self, stored: Mapping[str, Any]) -> Model:
        raise NotImplementedError
