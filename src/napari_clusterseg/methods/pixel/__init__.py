"""The c-means family and the plain baselines, which cluster pixels."""

from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.pixel.local import FLICM, KFCMS1, KFCMS2, KGFCMS1, KGFCMS2
from napari_clusterseg.methods.pixel.nls import CKPCMNLS
from napari_clusterseg.methods.pixel.pointwise import (
    CKPCM,
    CPCM,
    FCM,
    KPCM,
    PCM,
    PFCM,
    KMeans,
    Otsu,
)

METHODS: tuple[Method, ...] = (
    CKPCMNLS(),
    CKPCM(),
    CPCM(),
    KPCM(),
    PCM(),
    FCM(),
    PFCM(),
    FLICM(),
    KFCMS1(),
    KFCMS2(),
    KGFCMS1(),
    KGFCMS2(),
    KMeans(),
    Otsu(),
)
