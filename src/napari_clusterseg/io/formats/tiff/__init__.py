"""TIFF in its many forms, through tifffile."""

from napari_clusterseg.io.formats.tiff.series import open_series
from napari_clusterseg.io.formats.tiff.writer import write

__all__ = ["open_series", "write"]
