"""The napari docks and the pieces that they share: the only code that knows Qt and napari."""
