"""Readers for the public data that the benchmarks and some tests measure on."""

import os
from pathlib import Path

import numpy as np
import PIL.Image
import scipy.io
import tifffile

DEFAULT_FOLDER = Path(os.environ.get("CLUSTERSEG_DATA", Path(__file__).parents[3] / "shared/data"))


def read(path):
    if path.suffix in (".tif", ".tiff"):
        return tifffile.imread(path)
    with PIL.Image.open(path) as picture:
        return np.asarray(picture)


def microscopy(folder, name):
    """Yield (stem, image, truth) for one set, as stored."""
    root = Path(folder) / "microscopy" / name
    truths = {path.stem: path for path in (root / "truth").iterdir()}
    for path in sorted((root / "images").iterdir()):
        yield path.stem, read(path), read(truths[path.stem])


def bsds(folder, split):
    """Yield (stem, image, several people's truths) for "train" or "val"."""
    root = Path(folder) / "bsds"
    for path in sorted((root / "images" / split).glob("*.jpg")):
        people = scipy.io.loadmat(root / "truth" / split / f"{path.stem}.mat")["groundTruth"][0]
        yield path.stem, read(path), [person["Segmentation"][0, 0] for person in people]
