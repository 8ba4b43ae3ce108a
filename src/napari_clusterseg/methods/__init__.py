"""The methods, a class each, whose fields are its parameters.

Each paper has one folder, with its update rules in `solver`; C-KPCM-NLS's is `cmeans`. A class's
`as_printed` lists the settings that switch off what we add.
"""

from typing import Any

from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.cmeans import (
    CKPCM,
    CKPCMNLS,
    CPCM,
    FCM,
    FLICM,
    KFCMS1,
    KFCMS2,
    KGFCMS1,
    KGFCMS2,
    KPCM,
    PCM,
    PFCM,
    KMeans,
    Otsu,
)
from napari_clusterseg.methods.given_labels import GivenLabels
from napari_clusterseg.methods.klrmc import KLRMC
from napari_clusterseg.methods.lkhr import LKHR
from napari_clusterseg.methods.nomf_mvc import NOMFMVC
from napari_clusterseg.methods.nystrom import Nystrom
from napari_clusterseg.methods.object_finder import ObjectFinder

MULTIVIEW_METHODS = (NOMFMVC(), KLRMC(), LKHR())
METHODS: tuple[Method, ...] = (
    *(CKPCMNLS(), CKPCM(), CPCM(), KPCM(), PCM(), FCM(), PFCM(), FLICM()),
    *(KFCMS1(), KFCMS2(), KGFCMS1(), KGFCMS2(), KMeans(), Otsu(), Nystrom()),
    *MULTIVIEW_METHODS,
)
OBJECT_FINDER = ObjectFinder()
"""Ours, and no clustering, so it is not among `METHODS`. It runs wherever they do."""
DEFAULT_METHOD = "c-kpcm-nls"


def resolve(method: str | Method, /, **parameters: Any) -> Method:
    """A method, given by name or as an instance, with these parameters changed and checked.

    Parameters
    ----------
    method : str or Method
        A name from `METHODS` or "objects", in any case, or an instance.
    **parameters
        The settings to change, and perhaps a `preset` for the others.

    Returns
    -------
    Method

    Examples
    --------
    >>> resolve("FCM", n_clusters=3).n_clusters
    3
    """
    if isinstance(method, Method):
        return method.changed(**parameters)
    if not isinstance(method, str):
        raise TypeError(f"method must be a name such as {DEFAULT_METHOD!r}, not {method!r:.60}.")
    for known in (*METHODS, OBJECT_FINDER, GivenLabels()):
        if known.name == method.lower().replace("_", "-"):
            return known.changed(**parameters)
    raise ValueError(f"Unknown method {method!r}. Choose {', '.join(m.name for m in METHODS)}.")
