"""What segmenting an image gives."""

from dataclasses import dataclass, field, replace
from functools import cached_property

from napari_clusterseg.arrays import AnyArray, Floats
from napari_clusterseg.image import Image
from napari_clusterseg.methods.base import Model, Report
from napari_clusterseg.pipeline.misfit import ClusterStatistics, noise_map
from napari_clusterseg.pipeline.predict import predict_memberships
from napari_clusterseg.pipeline.recipe import Recipe


@dataclass(frozen=True, eq=False)
class Result:
    """Labels, and how they came about.

    `noise`, `memberships` and `centers` are computed on first use, from the input array as it is
    then. They describe `clusters`.
    """

    labels: AnyArray = field(repr=False)
    """The image's shape less its channels; 1..k, darkest first; 0 where masked or not finite."""
    clusters: AnyArray = field(repr=False)
    """The model's own labels: `labels` before any further splitting or editing."""
    recipe: Recipe
    """The method and its settings, to fit afresh on another image."""
    seconds: float
    warnings: tuple[str, ...]
    report: Report = field(repr=False)
    model: Model = field(repr=False)
    image: Image = field(repr=False)

    @property
    def fitted_recipe(self) -> Recipe:
        """The recipe with the model, so other images get the same classes. Regions have none."""
        return replace(self.recipe, model=self.model if self.model.is_portable else None)

    @property
    def scored(self) -> AnyArray:
        """False where the run left a pixel out, because it was masked or not finite."""
        return self.clusters > 0

    @cached_property
    def _statistics(self) -> ClusterStatistics:
        return ClusterStatistics.measure(self.image, self.model, self.clusters)

    @cached_property
    def noise(self) -> AnyArray:
        """0..1: how badly each raw pixel fits its cluster. 0.5 is three robust spreads away."""
        return noise_map(self.image, self._statistics, self.clusters)

    @cached_property
    def memberships(self) -> AnyArray:
        """(k, *labels.shape): each pixel's share in each cluster."""
        return predict_memberships(self.model, self.image)

    @cached_property
    def centers(self) -> Floats:
        """(k, n_channels) in the image's units: the model's centres, else the clusters' medians."""
        centers = self.model.centers
        return self._statistics.medians[1:] if centers is None else centers
