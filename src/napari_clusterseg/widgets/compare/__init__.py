"""The "Compare methods" dock."""

from napari_clusterseg.widgets.compare.dock import CompareMethods

__all__ = ["CompareMethods"]
