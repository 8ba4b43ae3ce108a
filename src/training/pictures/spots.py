"""Foci and vesicles of a few pixels, on bare ground and inside brighter cells."""

import math

import numpy as np
from numba import njit
from scipy.spatial import cKDTree

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures import bodies, clutter, strokes
from training.pictures.canvas import SHAPE, SIDE, Draw, Picture, blank, blur


def picture(draw: Draw, width: float) -> Picture:
    image, homes = clutter.ground(draw, 12, 0.4), np.ones(SHAPE)
    mottle = _mottle(draw, width)
    if draw.chance(0.7):
        cell_width = max(4 * width, draw.amount(20, 140))
        bank = bodies.spread_cells(draw) if draw.chance(0.4) else bodies.ovals(draw, 2, 0.06)
        cells = bodies.scatter(draw, bank, cell_width, draw.amount(0.1, 0.9))
        body = draw.amount(0.2, 6) * draw.brightness(cells.labels, 0.4)
        body *= (1.02 - cells.radius**2) ** draw.amount(0.05, 0.8)
        body *= 1 + draw.between(-0.7, 0.7) * (cells.middle < 0.5).astype(np.float32)
        body += draw.amount(0.02, 0.25) * (cells.labels > 0) * draw.texture(2 * width, 8 * width)
        image += blur(body, width * draw.amount(0.15, 1.5))
        # Some cells have no spots, and in some pictures the ground has none.
        has_spots = (cells.labels > 0) & (draw.each(cells.labels, 0, 1) < draw.between(0.5, 1.3))
        homes += draw.amount(0.5, 3000) * has_spots
        mottle *= np.where(cells.labels > 0, 1, draw.amount(0.1, 1))
    if draw.chance(0.15):
        image += draw.amount(0.5, 12) * draw.field(draw.amount(120, 400))
    if draw.chance(0.15):
        threads = strokes.trees(draw, width, branching=0.5, bend=0.01, jagged=False)
        image += draw.amount(0.1, 0.8) * blur(threads.strength, width / 3)
    if draw.chance(0.3):
        image += draw.amount(0.1, 0.5) * draw.dots(draw.count(3, 60), width * draw.between(1.3, 3))
    count = min(draw.count(5, 700), int(0.3 * (SIDE / width) ** 2) + 1)
    pixels = np.searchsorted(homes.cumsum(), draw.rng.random(count) * homes.sum())
    places = np.stack(np.divmod(pixels, SIDE), axis=1) + draw.rng.uniform(-0.5, 0.5, (count, 2))
    # Two spots nearer than their width are one to any eye.
    unresolved = cKDTree(places).query_pairs(max(2.5, 0.85 * width), output_type="ndarray")[:, 1]
    places = np.delete(places, unresolved, axis=0)
    spread = draw.amount(0.1, 0.7)
    peaks = np.exp(spread * draw.rng.standard_normal(len(places)).clip(-1.5, 3))
    # Outside cells there is less light and so less noise, and fainter spots can be seen.
    faintest = draw.amount(0.3, 1) if homes.max() > 1 else 1.0
    peaks *= np.where(homes[*places.round().astype(int).clip(0, SIDE - 1).T] > 1, 1, faintest)
    radii = width / 2 * np.exp(draw.rng.normal(0, draw.amount(0.03, 0.25), len(places)))
    stretch = np.exp(draw.rng.normal(0, draw.amount(0.02, 0.2), len(places)))
    spots, labels = blank(), np.zeros(SHAPE, np.int32)
    flatness = draw.between(1, 2.5) if width > 5 and draw.chance(0.4) else 1.0
    _paint(spots, labels, places, radii, stretch, peaks, flatness)
    faint = math.exp(-spread) * faintest**0.7
    image += clutter.glow(draw, spots, 2 * width) + faint * mottle
    return Picture(image, labels, faint * min(0.6, 0.13 + width / 13))


def _mottle(draw: Draw, width: float) -> Floats:
    """Grains that could be taken for spots of brightness 1, and are none."""
    if draw.chance(0.35):
        return blank()
    if width > 3.5 and draw.chance(0.4):  # Single photons are as bright, but narrower.
        count = SIDE**2 * draw.amount(0.01, 0.09)
        return draw.amount(0.15, 0.6) * draw.dots(count, draw.between(0.4, 0.35 + width / 14))
    # Chromatin and smoothed noise are as wide, but no grain stands out.
    grains = draw.field(width * draw.amount(0.6, 2))
    if draw.chance(0.3):  # Only its tips rise above the camera's black.
        return draw.amount(0.02, 0.12) * np.maximum(grains, draw.between(0, 1.5))
    return draw.between(0.03, 0.2) * grains


@njit(cache=True, fastmath=True)
def _paint(
    image: Floats,
    labels: Integers,
    places: Floats,
    radii: Floats,
    stretch: Floats,
    peaks: Floats,
    flatness: float,
) -> None:
    """A spot's label ends where it has fallen to 1/e of its peak."""
    nearest = np.ones(SHAPE, np.float32)
    for spot in range(len(places)):
        y, x = places[spot]
        radius, sine, cosine = radii[spot], math.sin(spot), math.cos(spot)
        reach = 3 * radius + 1
        for row in range(max(0, int(y - reach)), min(SIDE, int(y + reach) + 1)):
            for column in range(max(0, int(x - reach)), min(SIDE, int(x + reach) + 1)):
                along = (cosine * (column - x) + sine * (row - y)) * stretch[spot]
                across = (cosine * (row - y) - sine * (column - x)) / stretch[spot]
                squared = along * along + across * across
                image[row, column] += peaks[spot] * math.exp(-((squared / radius**2) ** flatness))
                share = squared / max(radius, 1.4) ** 2
                if share < nearest[row, column]:
                    nearest[row, column], labels[row, column] = share, spot + 1
