"""Tell the objects' usual width and their polarity, by a vote among several zooms.

The scout reads the busiest windows of each zoom as they are and inverted, and every place where it
sees an object votes for that polarity and a width. The finder then outlines the objects of one
window, and the width is measured on them.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import PIL.Image
import scipy

from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.objects.network import (
    GRID,
    SCOUT_CELL,
    Kind,
    Subject,
    finder_maps,
    scout_maps,
)

_WINDOW = 192
_MOST_WINDOWS = 3  # at each zoom
_LEAST_SIDE = 48
_BIN = 1 / 8  # octaves
_N_BINS = 80
_AGREEMENT = 0.4  # octaves, within which two votes support each other
_POWER = 8  # A vote counts by this power of its probability.
_CONTACT_REACH = 1.7
_CREDIBLE = (0.8, 2.2)  # times the voted width; beyond, the finder has outlined something else
_LEAST_SUPPORT = 0.03  # A lone, clear object has ten times as much.
# What fills the image's shorter side is a vignette, and what is huge and nearly fills it is a well.
_HUGE, _MOST_FILLED = 340, (0.7, 0.87)


class _Zooms(NamedTuple):
    clear: tuple[float, float]
    """The widths, in pixels, of which the network is a good judge."""
    most_halvings: int
    trust: float
    """A vote's gain at each halving. A whole should beat its parts, but from afar all is spots."""
    probe: float = 1
    """How much wider than voted the finder is told to expect them, since ragged things are voted
    low. 0 if the vote stands: most pixels of a tree of lines lie in its trunk."""


_ZOOMS: dict[Kind, _Zooms] = {
    "nuclei": _Zooms((8, 36), 5, 1.3),
    "cells": _Zooms((10, 38), 5, 1, probe=1.9),
    "rods": _Zooms((5, 18), 5, 1),
    "spots": _Zooms((3, 10), 2, 0.2),
    "lines": _Zooms((3, 12), 5, 1.2, probe=0),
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
    samples: Sequence[PlaneSample], subject: Subject, width: float | None, is_bright: bool | None
) -> tuple[float, bool] | None:
    """The width in pixels and whether objects are bright, or None if none are seen.

    What is given stands, and narrows the vote on the other.
    """
    windows = list(_windows(samples, _ZOOMS[subject.kind].most_halvings))
    octaves = _BIN * (np.arange(_N_BINS) + 0.5)
    votes = sum(_votes(window, subject) for window in windows)
    support = votes @ np.exp(-0.5 * np.square((octaves[:, None] - octaves) / _AGREEMENT))
    if support.max() < _LEAST_SUPPORT:
        return None
    if width is not None:
        support *= np.exp(-np.square(octaves - math.log2(width)))
    if is_bright is not None:
        support[int(not is_bright)] = 0
    if not support.any():
        return None
    polarity, best = np.unravel_index(support.argmax(), support.shape)
    if width is None:
        width = voted = float(2 ** octaves[best])
        if _ZOOMS[subject.kind].probe:
            measured = _measured(windows, subject, voted, bool(polarity))
            width = float(np.clip(measured, *np.multiply(_CREDIBLE, voted)))
        side = max(min(plane.shape) for plane, _ in samples)
        if width > np.clip(_HUGE, *np.multiply(_MOST_FILLED, side)):
            return None
    return width, bool(polarity)


def _votes(window: _Window, subject: Subject) -> Floats:
    """For dark and for bright objects, by log width."""
    presence, local = scout_maps(window.signal, subject)
    counts = window.counts[::SCOUT_CELL, ::SCOUT_CELL]
    zooms = _ZOOMS[subject.kind]
    low, high = np.log2(zooms.clear)
    # No closer look can be had than the first, so there the narrowest are believed too.
    doubt = np.maximum(local - high, (low - local) * (window.halvings > 0)).clip(0)
    weights = presence**_POWER * counts * np.exp(-4 * doubt**2) * zooms.trust**window.halvings
    bins = ((local + window.halvings) / _BIN).astype(int).clip(0, _N_BINS - 1)
    votes = np.zeros((2, _N_BINS))
    np.add.at(votes, (np.arange(2)[:, None, None], bins), weights / math.sqrt(counts.size))
    return votes


def _measured(windows: Sequence[_Window], subject: Subject, width: float, is_bright: bool) -> float:
    """The usual width of what the finder outlines when it expects this one."""
    clear = _ZOOMS[subject.kind].clear
    expected = width * _ZOOMS[subject.kind].probe
    window = next((w for w in windows if expected / 2**w.halvings <= clear[1]), windows[-1])
    signal, scale = window.signal if is_bright else -window.signal, 2**window.halvings
    probability, depth, contact = finder_maps(signal[None], subject, expected / scale)[:, 0]
    inside = (probability > 0.5) & (contact < 0.5)
    cores = inside & window.counts & (depth > 0.7) & (probability > 0.8)
    if inside.all() or not cores.any():
        return width
    distances, nearest = scipy.ndimage.distance_transform_edt(inside, return_indices=True)
    # The band of contact reaches into both objects.
    distances = (
        distances[cores] + _CONTACT_REACH * (probability * contact > 0.25)[*nearest[:, cores]]
    )
    widths = 2 * (distances - 0.3) / depth[cores]  # The depth is a share of the half-width.
    return scale * float(np.median(widths))


def _windows(samples: Sequence[PlaneSample], most_halvings: int) -> Iterator[_Window]:
    """The busiest windows of each zoom, from the closest, and within a zoom from the busiest."""
    levels = [_pyramid(plane, most_halvings + 3) for plane, _ in samples]
    for halvings in range(most_halvings + 1):
        valids = [None if v is None else v[:: 2**halvings, :: 2**halvings] for _, v in samples]
        places = [
            (*_busiest(pyramid[halvings + 2], valid), pyramid[halvings], valid)
            for pyramid, valid in zip(levels, valids, strict=True)
        ]
        for _, top, left, plane, valid in sorted(places, key=lambda p: -p[0])[:_MOST_WINDOWS]:
            part = np.s_[top : top + _WINDOW, left : left + _WINDOW]
            counts = np.ones(plane[part].shape, bool) if valid is None else valid[part]
            margins = [(0, -side % GRID) for side in counts.shape]
            yield _Window(
                halvings, np.pad(plane[part], margins, "symmetric"), np.pad(counts, margins)
            )
        if max(min(pyramid[halvings + 1].shape) for pyramid in levels) < _LEAST_SIDE:
            return


def _pyramid(plane: Floats, n_levels: int) -> list[Floats]:
    """The plane, and its means in boxes of 2, 4, ... pixels."""
    levels = [PIL.Image.fromarray(plane)]
    while len(levels) < n_levels:
        levels.append(levels[-1].reduce(2))
    return [plane, *map(np.array, levels[1:])]


def _busiest(quarter: Floats, valid: Booleans | None) -> tuple[float, int, int]:
    """The most detail that a window holds, and its corner in a plane four times this size."""
    coarse = quarter[None, None]
    detail = np.abs(gaussian_blur(coarse, (0, 1, 1)) - gaussian_blur(coarse, (0, 3, 3)))[0, 0]
    if valid is not None:
        detail *= valid[::4, ::4]
    sums = np.pad(detail.cumsum(0, float).cumsum(1), (1, 0))
    down, along = (min(_WINDOW // 4, side) for side in detail.shape)
    totals = (
        sums[down:, along:] - sums[:-down, along:] - sums[down:, :-along] + sums[:-down, :-along]
    )
    top, left = np.unravel_index(totals.argmax(), totals.shape)
    return float(totals[top, left]), 4 * int(top), 4 * int(left)
