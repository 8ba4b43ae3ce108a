"""The c-means family and the plain baselines, which cluster pixels."""

from napari_clusterseg.methods.base import Method

METHODS: tuple[Method, ...] = ()
