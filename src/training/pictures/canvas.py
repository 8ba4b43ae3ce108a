"""The random amounts, fields and filters from which every picture is made."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers

SIDE = 256
SHAPE = (SIDE, SIDE)
ROWS, COLUMNS = np.indices(SHAPE, np.float32)


class Picture(NamedTuple):
    """A specimen before the camera's noise. Objects are bright, and about 1 above their ground."""

    image: Floats
    labels: Integers
    noise: float
    """The greatest deviation of noise under which its objects can still be seen."""
    is_stained: bool = False
    """Whether the network is told that this is the density of a stain."""


class Draw:
    """Seeded random choices. Most amounts are log-uniform, so that every scale is as likely."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def between(self, low: float, high: float) -> float:
        return low + (high - low) * self.rng.random()

    def amount(self, low: float, high: float) -> float:
        return math.exp(self.between(math.log(low), math.log(high)))

    def count(self, low: float, high: float) -> int:
        return int(self.amount(low, high + 1))

    def sign(self) -> int:
        return 1 if self.chance(0.5) else -1

    def each(self, labels: Integers, low: float, high: float) -> Floats:
        """A uniform amount for each object, on its pixels."""
        return self.rng.uniform(low, high, labels.max() + 1).astype(np.float32).take(labels)

    def brightness(self, labels: Integers, spread: float) -> Floats:
        """A log-normal amount for each object, on its pixels, and 0 outside."""
        levels = np.exp(spread * self.rng.standard_normal(labels.max() + 1, np.float32).clip(-2, 2))
        levels[0] = 0
        return levels.take(labels)

    def fluorescence(self, labels: Integers) -> tuple[Floats, float]:
        """As `brightness`, with a few objects far fainter at times, and the level of faint ones."""
        spread = self.amount(0.08, 0.9)
        levels, faint = self.brightness(labels, spread), math.exp(-spread)
        if self.chance(0.7):
            return levels, faint
        dimming = self.amount(0.05, 0.4)
        is_dim = self.each(labels, 0, 1) < self.between(0.15, 0.7)
        return levels * mix(1.0, dimming, is_dim), faint * dimming**0.8

    def field(self, scale: float) -> Floats:
        """Smooth noise of unit deviation, whose bumps are about `scale` pixels wide."""
        if scale < 3:
            noise = blur(self.rng.random(SHAPE, np.float32) - 0.5, scale / 2.5)
            return noise / noise[::4].std()
        step = min(scale, 2 * SIDE) / 2
        knots = self.rng.standard_normal((int(SIDE / step) + 6,) * 2, np.float32)
        zoomed = cv2.resize(blur(knots, 0.8), None, fx=step, fy=step, interpolation=cv2.INTER_CUBIC)
        top, left = self.rng.integers(int(2 * step), int(3 * step) + 1, 2)
        return 2.8 * zoomed[top : top + SIDE, left : left + SIDE]

    def texture(self, fine: float, coarse: float) -> Floats:
        """Noise of unit deviation with detail at three scales."""
        weights = self.rng.dirichlet((1.5, 1.5, 1.5)) ** 0.5
        layers = zip(weights.tolist(), np.geomspace(fine, coarse, 3).tolist(), strict=True)
        return sum((weight * self.field(scale) for weight, scale in layers), blank())

    def fibres(self, width: float) -> Floats:
        """Wavy, parallel streaks of unit deviation."""
        angle, stretch = self.between(0, math.pi), self.amount(3, 15)
        across = math.cos(angle) * COLUMNS + math.sin(angle) * ROWS
        along = math.cos(angle) * ROWS - math.sin(angle) * COLUMNS
        across += self.between(0, 14) * self.field(self.amount(50, 150))
        zoom = 3 / max(width, 1)
        return sample(self.field(3), along * (zoom / stretch), across * zoom)

    def patches(self, scale: float, share: float, softness: float = 0.1) -> Floats:
        """Irregular areas of 1 that cover about `share` of the picture."""
        field = self.field(scale) + self.between(0, 0.4) * self.field(scale / 3)
        level = float(np.quantile(field[::8, ::8], 1 - share))
        return np.clip((field - level) / softness + 0.5, 0, 1)

    def dots(self, count: float, sigma: float) -> Floats:
        """Gaussian dots whose peaks are about 1."""
        points, count = blank(), int(min(count, 6000))
        points.ravel()[self.rng.integers(0, SIDE**2, count)] = self.rng.uniform(0.4, 1.4, count)
        return blur(points, sigma) * max(1.0, 2 * math.pi * sigma**2)

    def slope(self, height: Floats) -> Floats:
        """The gradient along a random direction, as side lighting and DIC show it."""
        angle = self.between(0, 2 * math.pi)
        down, along = np.gradient(height)
        return np.add(math.cos(angle) * down, math.sin(angle) * along)


def blank() -> Floats:
    return np.zeros(SHAPE, np.float32)


def blur(image: np.ndarray, sigma: float) -> Floats:
    image = image.astype(np.float32, copy=False)
    if sigma < 6:
        return cv2.GaussianBlur(image, (0, 0), max(sigma, 0.1))
    small = cv2.resize(image, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)
    return cv2.resize(blur(small, sigma / 4), image.shape[::-1])


def sample(image: Floats, rows: Floats, columns: Floats) -> Floats:
    return cv2.remap(image, columns, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)


def mix(under: Floats | float, over: Floats | float, cover: np.ndarray | float) -> Floats:
    return under + (over - under) * np.asarray(cover, np.float32)


def contacts(labels: Integers, reach: int) -> np.ndarray:
    """Where two objects are both within `reach` pixels."""
    window = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    numbers = labels.astype(np.uint16)
    # Background wraps round to the greatest number, and so never is the least.
    return cv2.dilate(numbers, window) > cv2.erode(numbers - 1, window).astype(np.int32) + 1


def grown(labels: Integers, reach: int) -> Integers:
    """Each object extended over the ground."""
    window = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach + 1,) * 2)
    return np.where(labels > 0, labels, cv2.dilate(labels.astype(np.uint16), window))


class Depth(NamedTuple):
    """How far inside its own object each pixel lies."""

    pixels: Floats
    share: Floats
    """Of the object's greatest depth."""
    greatest: Floats
    """By label."""


def depth_of(labels: Integers) -> Depth:
    numbers, cross = labels.astype(np.uint16), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    inner = (cv2.morphologyEx(numbers, cv2.MORPH_GRADIENT, cross) == 0) & (labels > 0)
    distance = cv2.distanceTransform(inner.view(np.uint8), cv2.DIST_L2, 5)
    pixels = (np.minimum(distance, SIDE) + 0.7) * (labels > 0)
    greatest = np.full(labels.max() + 1, 0.7, np.float32)
    np.maximum.at(greatest, labels.ravel(), pixels.ravel())
    return Depth(pixels, pixels / greatest.take(labels), greatest)
