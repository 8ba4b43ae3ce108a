"""Colours in which distance follows what the eye sees."""

import numpy as np

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.threads import map_strips
from napari_clusterseg.numerics.compiled import kernel

f32 = np.float32  # an unmarked constant would turn a loop to float64

_STRIP = 2**17


def perceptual(scaled: Floats, rgb: bool) -> Floats:
    """(C, ...) values in 0..1 as Lab if they are RGB, and else on lightness's scale of 0..100."""
    return to_lab(scaled) if rgb else scaled * f32(100)


def lightness(colours: Floats, rgb: bool) -> Floats:
    """One channel, 0..100, of what `perceptual` gave."""
    return colours[0] if rgb or len(colours) == 1 else colours.mean(axis=0)


def to_lab(rgb: Floats) -> Floats:
    """Turn (3, ...) sRGB in 0..1 into float32 CIE Lab (D65), to within 0.05."""
    planes = np.require(rgb, f32, ["C", "W"]).reshape(3, -1)
    lab = np.empty_like(planes)

    def convert(start: int, stop: int) -> None:
        _convert(*planes[:, start:stop], *lab[:, start:stop])

    map_strips(convert, planes.shape[1], _STRIP)
    return lab.reshape(rgb.shape)


# The powers below are two of Halley's steps from a square root, because `**` does not vectorise.


@kernel
def _linear(value: f32) -> f32:
    base = (value + f32(0.055)) / f32(1.055)
    square, root = base * base, np.sqrt(base)
    for _ in range(2):
        fifth = root * root * root * root * root
        root *= (f32(2) * fifth + f32(3) * square) / (f32(3) * fifth + f32(2) * square)
    return square * root if value > f32(0.04045) else value / f32(12.92)


@kernel
def _compressed(value: f32) -> f32:
    root = np.sqrt(np.sqrt(value))
    for _ in range(2):
        cube = root * root * root
        root *= (cube + f32(2) * value) / (f32(2) * cube + value)
    return root if value > f32(0.008856) else f32(7.787) * value + f32(16 / 116)


@kernel
def _convert(red: Floats, green: Floats, blue: Floats, light: Floats, a: Floats, b: Floats) -> None:
    # Two loops, since one with six powers is too long for the compiler to vectorise.
    for linear, channel in ((light, red), (a, green), (b, blue)):
        for i in range(len(channel)):
            linear[i] = _linear(channel[i])
    for i in range(len(light)):
        r, g, bl = light[i], a[i], b[i]
        x = _compressed(f32(0.433946) * r + f32(0.376214) * g + f32(0.189825) * bl)
        y = _compressed(f32(0.212671) * r + f32(0.715160) * g + f32(0.072169) * bl)
        z = _compressed(f32(0.017757) * r + f32(0.109469) * g + f32(0.872705) * bl)
        light[i], a[i], b[i] = f32(116) * y - f32(16), f32(500) * (x - y), f32(200) * (y - z)
