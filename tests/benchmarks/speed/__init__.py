"""Every speed and memory figure of docs/performance.md. Each section's module has `table`."""

import warnings
from importlib import import_module

from napari_clusterseg.core.notices import ClusterSegWarning

SECTIONS = (
    "peers",
    "limits",
    "viewer",
    "interfaces",
    "sizes",
    "growth",
    "strokes",
    "measuring",
    "kernels",
)


def measure(section, data):
    warnings.simplefilter("ignore", ClusterSegWarning)
    return import_module(f"{__name__}.{section}").table(data)
