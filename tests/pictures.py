"""Small images with a known answer, for the tests of files, folders and commands."""

import csv

import numpy as np
import tifffile


def two_levels(seed=0, shape=(40, 48), levels=(60, 180)):
    """A noisy image, and its labels: 2 in a box whose width follows the seed, 1 around it."""
    labels = np.ones(shape, np.uint8)
    labels[..., 8:28, 8 : 20 + seed % 20] = 2
    noise = np.random.default_rng(seed).integers(-8, 9, shape)
    return (np.take(levels, labels - 1) + noise).astype(np.uint8), labels


def write_image(path, seed=0, **options):
    """Save one with pixels of 0.5 µm, and return its labels."""
    image, labels = two_levels(seed, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    metadata = {"unit": "um", "axes": "TYX"[-image.ndim :]}
    tifffile.imwrite(path, image, imagej=True, resolution=(2, 2), metadata=metadata)
    return labels


def read_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
