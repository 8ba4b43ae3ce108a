"""Methods that cluster superpixels, objects, images or table rows from several views."""

from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview.lkhr import LKHR
from napari_clusterseg.methods.multiview.lrmc import KLRMC

METHODS: tuple[Method, ...] = (KLRMC(), LKHR())
