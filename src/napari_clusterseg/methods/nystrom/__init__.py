"""Nyström spectral clustering of pixels."""

from napari_clusterseg.methods.base import Method

METHODS: tuple[Method, ...] = ()
