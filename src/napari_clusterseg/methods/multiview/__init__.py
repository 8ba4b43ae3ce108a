"""Methods that cluster superpixels, objects, images or table rows from several views."""

from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview.lkhr import LKHR
from napari_clusterseg.methods.multiview.lrmc import KLRMC
from napari_clusterseg.methods.multiview.nomf import NOMFMVC

METHODS: tuple[Method, ...] = (NOMFMVC(), KLRMC(), LKHR())
