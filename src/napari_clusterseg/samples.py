"""Pictures to try the methods on: generated ones with their truth, and scikit-image's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core.noise import add_noise

_STAIN_COLOURS = (0x3060FF, 0x00C000, 0xFF4040)


@dataclass(frozen=True, eq=False)
class SampleImage:
    """A picture, with its truth and the cluster count that suits it."""

    name: str
    image: np.ndarray
    truth: np.ndarray | None = None
    n_clusters: int = 2
    spacing: tuple[float, ...] | None = None
    channel_names: tuple[str, ...] = ()
    """If it has them, its channels come first, and its `spacing` is in µm."""

    def layers(self) -> list[tuple[np.ndarray, dict[str, Any], str]]:
        """As napari takes them. The truth starts hidden, so that it is not taken for a result."""
        if self.channel_names:
            return self._channel_layers()
        shared: dict[str, Any] = {} if self.spacing is None else {"scale": self.spacing}
        layers = [(self.image, {"name": self.name, **shared}, "image")]
        if self.truth is not None:
            options = {"name": f"{self.name} truth", "visible": False, **shared}
            layers.append((self.truth, options, "labels"))
        return layers

    def _channel_layers(self) -> list[tuple[np.ndarray, dict[str, Any], str]]:
        from napari_clusterseg.io.calibration import Calibration
        from napari_clusterseg.io.layer_data import coloured_layers
        from napari_clusterseg.io.stored import FileChannel, StoredImage

        calibration = Calibration(unit="µm").with_spacing(self.spacing or (1, 1), "YX")
        channels = tuple(map(FileChannel, self.channel_names, _STAIN_COLOURS))
        return coloured_layers(
            StoredImage(self.image, "CYX", self.name, calibration=calibration, channels=channels)
        )


def _shapes() -> np.ndarray:
    """A disc, a ring, a triangle and ever thinner bars, as classes 0, 1 and 2."""
    y, x = np.mgrid[:256, :256]
    classes = np.zeros((256, 256), np.uint8)
    classes[np.hypot(y - 70, x - 70) < 48] = 1
    classes[np.hypot(y - 70, x - 70) < 20] = 2
    classes[abs(np.hypot(y - 70, x - 186) - 36) < 9] = 2
    classes[(y < 232) & (2 * abs(x - 70) < y - 136)] = 1
    for left, width in ((140, 18), (172, 11), (197, 7), (218, 4)):
        classes[144:232, left : left + width] = 1
    return classes


def phantom() -> SampleImage:
    """Two grey levels without noise, to add some to.

    Returns
    -------
    SampleImage

    Examples
    --------
    >>> phantom().image.shape
    (256, 256)
    """
    truth = (_shapes() > 0).astype(np.uint8)
    return SampleImage("phantom", np.array([70, 170], np.uint8)[truth], truth)


def noisy_phantom() -> SampleImage:
    """`phantom` under Gaussian noise and impulses.

    Returns
    -------
    SampleImage

    Examples
    --------
    >>> noisy_phantom().n_clusters
    2
    """
    clean = phantom()
    image = add_noise(clean.image, gaussian_variance=0.02, salt_pepper=0.1)
    return SampleImage("noisy phantom", image, clean.truth)


def three_classes() -> SampleImage:
    truth = _shapes()
    clean = np.array([50, 125, 200], np.uint8)[truth]
    image = add_noise(clean, gaussian_variance=0.01, salt_pepper=0.05)
    return SampleImage("three classes", image, truth, n_clusters=3)


def _nuclei(name: str, shape: Sequence[int], spacing: tuple[float, ...], count: int) -> SampleImage:
    """Round nuclei of unequal brightness, some touching, under shot and read noise."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    grid = np.moveaxis(np.indices(shape), 0, -1) * spacing
    extent = np.multiply(shape, spacing)
    ids, placed = np.zeros(shape, np.uint16), list[tuple[np.ndarray, float]]()
    while len(placed) < count:
        radius = rng.uniform(10, 15)
        center = rng.uniform(radius, extent - radius)
        if all(np.linalg.norm(center - at) > 0.92 * (radius + size) for at, size in placed):
            placed.append((center, radius))
            stretched = (grid - center) * rng.uniform(0.9, 1.1, len(shape))
            ids[(np.linalg.norm(stretched, axis=-1) < radius) & (ids == 0)] = len(placed)
    brightness = np.array([35, *rng.uniform(100, 170, count)])
    clean = gaussian_filter(brightness[ids], np.divide(1, spacing)).astype(np.uint8)
    image = add_noise(clean, photons=40, gaussian_variance=0.006, salt_pepper=0.02)
    return SampleImage(name, image, ids, spacing=spacing)


LANDSCAPE_CLASSES = ("sky", "grass", "road", "tree", "house")
_LANDSCAPE_COLOURS = (150, 190, 235), (120, 160, 70), (115, 112, 112), (45, 95, 50), (185, 95, 70)
_LANDSCAPE_GRAIN = (12, 30), (9, 0.6), (4, 0.5), (16, 1.6), (7, 1)  # strength and size


def landscape(seed: int) -> SampleImage:
    """A drawn picture in a light of its own. Its truth numbers the `LANDSCAPE_CLASSES` from 1."""
    from scipy.ndimage import gaussian_filter

    between = np.random.default_rng(seed).uniform
    y, x = np.mgrid[:360, :480]

    def grain(size: float) -> np.ndarray:
        field = gaussian_filter(between(-1, 1, y.shape), size)
        return (field - field.mean()) / field.std()

    depth = y - between(130, 190) - 14 * np.sin(x / between(60, 140) + between(0, 6))
    truth = np.where(depth < 0, 1, 2).astype(np.uint8)
    middle = between(170, 310) + between(-0.5, 0.5) * depth + 18 * np.sin(depth / 45)
    truth[(depth >= 0) & (abs(x - middle) < 6 + 0.45 * depth)] = 3
    house, *trees = np.random.default_rng(seed).permutation([45, 120, 365, 435])
    foot, half = between(205, 240), between(30, 45)
    truth[(abs(x - house) < half) & (y < foot) & (y > foot - 2 * half + 0.7 * abs(x - house))] = 5
    ragged = 4 * grain(3)
    for column in trees[: 1 + seed % 3]:
        foot, radius = between(215, 260), between(30, 48)
        truth[np.hypot(x - column, 0.75 * (y - foot + 2 * radius)) + ragged < radius] = 4
        truth[(abs(x - column) < 5) & (y < foot) & (y > foot - radius)] = 4
    picture = np.zeros((*y.shape, 3))
    for label, (colour, (strength, size)) in enumerate(
        zip(_LANDSCAPE_COLOURS, _LANDSCAPE_GRAIN, strict=True), 1
    ):
        picture[truth == label] = (colour + strength * grain(size)[..., None])[truth == label]
    light = between(0.7, 1.1) * between(0.9, 1.1, 3)
    picture = gaussian_filter(picture * light, (0.6, 0.6, 0)).clip(0, 255).astype(np.uint8)
    return SampleImage(f"landscape {seed}", picture, truth, len(LANDSCAPE_CLASSES))


def write_landscapes(folder: Path) -> None:
    """A folder to try labelling on. Files that it has already are left as they are."""
    import PIL.Image

    from napari_clusterseg.io.writing import writing

    for number in range(1, 13):
        if not (path := folder / f"landscape{number}.png").exists():
            with writing(path, overwrite=False) as draft:
                PIL.Image.fromarray(landscape(number).image).save(draft, compress_level=1)


def _stained_cells() -> SampleImage:
    """Nuclei, cytoplasm and foci, in cells of two types: dim with few foci, bright with many."""
    from scipy.ndimage import gaussian_filter

    rng, shape = np.random.default_rng(0), (480, 600)
    grid, middles = np.moveaxis(np.indices(shape), 0, -1), list[np.ndarray]()
    while len(middles) < 32:
        middle = rng.uniform(0, shape)
        if all(np.linalg.norm(middle - at) > 66 for at in middles):
            middles.append(middle)
    nuclei, cells, foci = np.zeros((3, *shape))
    around = np.linspace(0, 2 * np.pi, 6, endpoint=False)
    sites = np.array([(0, 0), *zip(np.sin(around), np.cos(around), strict=True)])
    for middle in middles:
        is_bright, angle = rng.random() < 0.4, rng.uniform(0, np.pi)
        turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
        y, x = np.moveaxis((grid - middle) @ turn, -1, 0)
        radius = rng.uniform(14, 18)
        nuclei[np.hypot(y, x / 1.2) < radius] = rng.uniform(110, 170)
        reach = 33 + 4 * np.sin(3 * np.arctan2(y, x) + angle)
        body = np.clip(3 * (1.1 - np.hypot(y, x / 1.2) / reach), 0, 1)
        body[np.hypot(y, x / 1.2) < radius] = 0.35
        cells = np.maximum(cells, body * (130 if is_bright else 60))
        count = rng.integers(4, 8) if is_bright else rng.integers(3)
        for row, column in (middle + 0.6 * radius * rng.permutation(sites)[:count]).astype(int):
            if min(row, column) >= 0:
                foci[row : row + 3, column : column + 3] = 300
    channels = (gaussian_filter(each, 1.3) + 12 for each in (nuclei, cells, foci))
    image = add_noise(np.stack([*channels]).clip(0, 255).astype(np.uint8), photons=400)
    return SampleImage(
        "cells", image, spacing=(0.4, 0.4), channel_names=("DAPI", "tubulin", "foci")
    )


def _bundled(function: str, name: str, n_clusters: int) -> SampleImage:
    import skimage.data

    return SampleImage(name, getattr(skimage.data, function)(), n_clusters=n_clusters)


_CATALOG: dict[str, tuple[str, Callable[[], SampleImage]]] = {
    "cells": ("Stained cells, in three channels", _stained_cells),
    "nuclei": ("Noisy nuclei, with truth", partial(_nuclei, "nuclei", (384, 384), (1, 1), 60)),
    "nuclei_3d": (
        "Noisy nuclei in a volume, with truth",
        partial(_nuclei, "nuclei 3D", (32, 128, 128), (2, 1, 1), 20),
    ),
    "noisy_phantom": ("Noisy phantom, with truth", noisy_phantom),
    "three_classes": ("Noisy phantom of three classes, with truth", three_classes),
    "phantom": ("Clean phantom, with truth", phantom),
    "cell": ("A cell in phase imaging", partial(_bundled, "cell", "cell", 2)),
    "coins": ("Coins", partial(_bundled, "coins", "coins", 2)),
    "ihc": ("Stained tissue", partial(_bundled, "immunohistochemistry", "tissue", 3)),
    "coffee": ("A photograph of coffee", partial(_bundled, "coffee", "coffee", 5)),
    "astronaut": ("A photograph of an astronaut", partial(_bundled, "astronaut", "astronaut", 6)),
}
TITLES = {key: title for key, (title, _) in _CATALOG.items()}
SAMPLES = {key: make for key, (_, make) in _CATALOG.items()}


def __getattr__(name: str) -> Callable[[], Any]:
    """`open_<key>`: the commands that the manifest names for File > Open Sample."""
    key = name.removeprefix("open_")
    if key == name or key not in SAMPLES:
        raise AttributeError(name)
    return lambda: SAMPLES[key]().layers()
