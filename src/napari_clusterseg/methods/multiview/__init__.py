"""Methods that cluster superpixels, objects, images or table rows from several views."""

from napari_clusterseg.methods.base import Method

METHODS: tuple[Method, ...] = ()
