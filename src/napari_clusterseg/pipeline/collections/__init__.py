"""Sort the objects of a labels image, or whole images, into kinds."""

from napari_clusterseg.pipeline.collections.images import (
    IMAGES_METHOD,
    ImageClustering,
    cluster_images,
)
from napari_clusterseg.pipeline.collections.objects import (
    NOT_FEATURES,
    OBJECTS_METHOD,
    PLACES,
    ObjectClustering,
    cluster_objects,
    sort_objects,
)
from napari_clusterseg.pipeline.collections.views import LEARNED

__all__ = [
    "IMAGES_METHOD",
    "LEARNED",
    "NOT_FEATURES",
    "OBJECTS_METHOD",
    "PLACES",
    "ImageClustering",
    "ObjectClustering",
    "cluster_images",
    "cluster_objects",
    "sort_objects",
]
