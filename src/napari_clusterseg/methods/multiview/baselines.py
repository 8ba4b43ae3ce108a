"""scikit-learn's k-means and spectral clustering, as baselines in comparisons of tables.

They get the same preparation as the multi-view methods, with the views side by side.
"""

import warnings
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Literal

from pydantic import Field

from napari_clusterseg.core.progress import Progress
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.problem import Partition, View


class _Baseline(MultiViewMethod):
    @abstractmethod
    def _estimator(self, n_samples: int) -> Any:
        """Of scikit-learn."""

    def _solve(self, views: Sequence[View], progress: Progress) -> Partition:
        from napari_clusterseg.methods.multiview.views import joined

        if self.n_clusters == "auto":
            raise ValueError(f"{self.title} cannot choose a count. Give n_clusters, or a truth.")
        estimator = self._estimator(views[0].n_samples)
        estimator.set_params(n_clusters=self.n_clusters, random_state=self.seed)
        with warnings.catch_warnings():
            # Clusters that lie well apart have no links, and square tables are no affinities.
            warnings.filterwarnings("ignore", "Graph is not fully|The spectral clustering API")
            return Partition(estimator.fit_predict(joined(views)))


class KMeansBaseline(_Baseline):
    """scikit-learn's KMeans, with ten starts."""

    title: ClassVar[str] = "k-means (scikit-learn)"

    name: Literal["kmeans"] = "kmeans"

    @property
    def most_samples(self) -> int:
        return 2**31

    def _estimator(self, n_samples: int) -> Any:
        from sklearn.cluster import KMeans

        return KMeans(n_init=10)


class SpectralBaseline(_Baseline):
    """scikit-learn's SpectralClustering, on a graph of nearest neighbours."""

    title: ClassVar[str] = "Spectral (scikit-learn)"

    name: Literal["spectral"] = "spectral"
    n_neighbors: int = Field(9, ge=1)
    """How many others each sample is linked to."""

    @property
    def most_samples(self) -> int:
        return 20_000

    def _estimator(self, n_samples: int) -> Any:
        from sklearn.cluster import SpectralClustering

        n_with_itself = min(self.n_neighbors + 1, n_samples)
        return SpectralClustering(affinity="nearest_neighbors", n_neighbors=n_with_itself)


BASELINES = (KMeansBaseline(), SpectralBaseline())
