"""Tell the objects' usual width and their polarity, by a vote among several zooms.

The scout reads the busiest windows of each zoom as they are and inverted, and every place where it
sees an object votes for that polarity and a width. The finder then outlines the objects of one
window, and the width is measured on them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.sampling import combine_boxes
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.objects.network import GRID, SCOUT_CELL, Kind, finder_maps, scout_maps

_WINDOW = 192
_MOST_WINDOWS = 3  # at each zoom
_LEAST_SIDE = 48
_BIN = 1 / 8  # octaves
_N_BINS = 80
_AGREEMENT = 0.4  # octaves, within which two votes support each other
_POWER = 4
_CONTACT_REACH = 1.7
_SETTLED = 1.3  # A width that grows by more is measured once more.
_LEAST_SHARE = 0.7


class _Zooms(NamedTuple):
    clear: tuple[float, float]
    """The widths, in pixels, of which the network is a good judge."""
    most_halvings: int
    trust: float
    """What is left of a vote at each halving. From afar, a cell is a spot and a well is a rod."""
    probe: float = 1
    """How much wider than voted the finder is told to expect them. Ragged things are voted low."""


_ZOOMS: dict[Kind, _Zooms] = {
    "nuclei": _Zooms((8, 36), 5, 1),
    "cells": _Zooms((10, 38), 5, 1, probe=1.6),
    "rods": _Zooms((5, 18), 5, 0.5),
    "spots": _Zooms((3, 10), 2, 0.2),
    "lines": _Zooms((3, 12), 5, 0.9, probe=1.6),
}

PlaneSample = tuple[Floats, Booleans | None]
"""A (Y, X) signal, and where it is valid."""


class _Window(NamedTuple):
    """A part of a sample that was halved several times, padded to the network's grid."""

    halvings: int
    signal: Floats
    counts: Booleans
    """False in the padding, and where the sample is not valid."""


def width_and_polarity(
    samples: Sequence[PlaneSample], kind: Kind, width: float | None, is_bright: bool | None
) -> tuple[float, bool] | None:
    """The width in pixels and whether objects are bright, or None if none are seen.

    What is given stands, and narrows the vote on the other.
    """
    windows = list(_windows(samples, _ZOOMS[kind].most_halvings))
    octaves = _BIN * (np.arange(_N_BINS) + 0.5)
    votes = sum(_votes(window, kind) for window in windows)
    support = votes @ np.exp(-0.5 * np.square((octaves[:, None] - octaves) / _AGREEMENT))
    if width is not None:
        support *= np.exp(-np.square(octaves - math.log2(width)))
    if is_bright is not None:
        support[int(not is_bright)] = 0
    if support.max() < 1e-6:
        return None
    polarity, best = np.unravel_index(support.argmax(), support.shape)
    if width is None:
        voted = float(2 ** octaves[best])
        width = _measured(windows, kind, voted, bool(polarity))
        if width > _SETTLED * voted:
            width = _measured(windows, kind, width, bool(polarity))
    return width, bool(polarity)


def _votes(window: _Window, kind: Kind) -> Floats:
    """For dark and for bright objects, by log width."""
    presence, local = scout_maps(window.signal, kind)
    counts = window.counts[::SCOUT_CELL, ::SCOUT_CELL]
    zooms = _ZOOMS[kind]
    low, high = np.log2(zooms.clear)
    # No closer look can be had than the first, so there the narrowest are believed too.
    doubt = np.maximum(local - high, (low - local) * (window.halvings > 0)).clip(0)
    weights = presence**_POWER * counts * np.exp(-4 * doubt**2) * zooms.trust**window.halvings
    bins = ((local + window.halvings) / _BIN).astype(int).clip(0, _N_BINS - 1)
    votes = np.zeros((2, _N_BINS))
    np.add.at(votes, (np.arange(2)[:, None, None], bins), weights / math.sqrt(counts.size))
    return votes


def _measured(windows: Sequence[_Window], kind: Kind, width: float, is_bright: bool) -> float:
    """The usual width of what the finder outlines when it expects this one."""
    clear = _ZOOMS[kind].clear
    expected = width * _ZOOMS[kind].probe
    window = next((w for w in windows if expected / 2**w.halvings <= clear[1]), windows[-1])
    signal, scale = window.signal if is_bright else -window.signal, 2**window.halvings
    probability, depth, contact = finder_maps(signal[None], kind, expected / scale)[:, 0]
    inside = (probability > 0.5) & (contact < 0.5)
    cores = inside & window.counts & (depth > 0.7)
    if inside.all() or not cores.any():
        return width
    distances, nearest = scipy.ndimage.distance_transform_edt(inside, return_indices=True)
    # The band of contact reaches into both objects.
    distances = (
        distances[cores] + _CONTACT_REACH * (probability * contact > 0.25)[*nearest[:, cores]]
    )
    widths = 2 * (distances - 0.3) / depth[cores]  # The depth is a share of the half-width.
    # Ragged outlines read too narrow, and a finder that expects less would then find only dirt.
    return max(scale * float(np.median(widths)), width * _LEAST_SHARE)


def _windows(samples: Sequence[PlaneSample], most_halvings: int) -> Iterator[_Window]:
    """The busiest windows of each zoom, from the closest, and within a zoom from the busiest."""
    for halvings in range(most_halvings + 1):
        halved = [
            (_halved(plane), None if valid is None else valid[::2, ::2]) for plane, valid in samples
        ]
        places = [_busiest(*half) for half in halved]
        ranked = sorted(zip(places, samples, strict=True), key=lambda each: -each[0][0])
        for (_, top, left), (plane, valid) in ranked[:_MOST_WINDOWS]:
            part = np.s_[top : top + _WINDOW, left : left + _WINDOW]
            counts = np.ones(plane[part].shape, bool) if valid is None else valid[part]
            margins = [(0, -side % GRID) for side in counts.shape]
            yield _Window(
                halvings, np.pad(plane[part], margins, "symmetric"), np.pad(counts, margins)
            )
        if max(min(half.shape) for half, _ in halved) < _LEAST_SIDE:
            return
        samples = halved


def _halved(plane: Floats) -> Floats:
    even = np.pad(plane, [(0, side % 2) for side in plane.shape], "edge")
    return combine_boxes(np.add, even[None, None], (1, 2, 2), np.float32)[0, 0] / 4


def _busiest(half: Floats, valid: Booleans | None) -> tuple[float, int, int]:
    """The most detail that a window holds, and its corner in the plane of which this is half."""
    coarse = _halved(half)[None, None]
    detail = np.abs(gaussian_blur(coarse, (0, 1, 1)) - gaussian_blur(coarse, (0, 3, 3)))[0, 0]
    if valid is not None:
        detail *= valid[::2, ::2]
    sums = np.pad(detail.cumsum(0, float).cumsum(1), (1, 0))
    down, along = (min(_WINDOW // 4, side) for side in detail.shape)
    totals = (
        sums[down:, along:] - sums[:-down, along:] - sums[down:, :-along] + sums[:-down, :-along]
    )
    top, left = np.unravel_index(totals.argmax(), totals.shape)
    return float(totals[top, left]), 4 * int(top), 4 * int(left)
