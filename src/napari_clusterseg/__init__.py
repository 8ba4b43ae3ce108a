"""Segment images by clustering, with no training data."""

import lazy_loader

# Lazy, so that napari's menus and `clusterseg --help` load neither numba nor scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
