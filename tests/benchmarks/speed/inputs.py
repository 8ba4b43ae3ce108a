"""Images of any size and kind, made from bundled pictures or generated."""

import numpy as np
import PIL.Image
from skimage import data

import napari_clusterseg as cs
from napari_clusterseg import methods

MAIN_METHODS = tuple(method.name for method in methods.METHODS if method.purpose)


def resized(picture, height, width):
    image = PIL.Image.fromarray(picture).resize((width, height), PIL.Image.Resampling.BICUBIC)
    return np.array(image)


def photographs():
    pictures = data.coffee(), data.chelsea(), data.rocket(), data.astronaut()
    return [resized(picture, 321, 481) for picture in pictures]


def _noisy(values, dtype):
    """From 0..255 to 8 bits, or to 12 bits held in 16, with noise of 5% of the range."""
    top = 255 if dtype == np.uint8 else 4095
    noise = np.random.default_rng(0).standard_normal(values.shape, np.float32)
    return (top * (values / np.float32(255) + 0.05 * noise).clip(0, 1)).astype(dtype)


def tissue(side, n_channels=1, dtype=np.uint8):
    """One stained section at every size, with fresh noise at the scale of the pixels."""
    rgb = resized(data.immunohistochemistry(), side, side)
    if n_channels == 1:
        return _noisy(rgb[..., 2], dtype)
    return _noisy(np.dstack([rgb, rgb[::-1, :, : n_channels - 3]]), dtype)


def volume(side):
    z, y, x = np.ogrid[:side, :side, :side]
    blobs = np.sin(z / 11) + np.sin(y / 13) + np.sin(x / 17) > 0.7
    return _noisy(np.where(blobs, np.uint8(160), np.uint8(70)), np.uint16)


def three_classes(side):
    """A noisy image, and its truth."""
    rows, columns = np.ogrid[:side, :side]
    truth = np.digitize(np.sin(rows / 31) + np.cos(columns / 43), [-0.5, 0.5]).astype(np.uint8)
    return cs.add_noise(50 + 70 * truth, gaussian_variance=0.002), truth


def many_samples(n_samples):
    """Three 16-column views of ten overlapping clusters."""
    rng = np.random.default_rng(0)
    truth = rng.integers(10, size=n_samples)
    centers = 0.7 * rng.normal(size=(3, 10, 16))
    return [own[truth] + rng.normal(size=(n_samples, 16)) for own in centers]
