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
from napari_clusterseg.numerics.distance import distance_map
from napari_clusterseg.numerics.filters import gaussian_blur, resized
from napari_clusterseg.objects.instances import Rules, label_objects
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
_PROBE = 1.5  # The finder is told to expect them wider than voted, as ragged things are voted low.
_RULES = Rules(0.45, 0.5, 0.5, 0.65, 0.3)
_CREDIBLE = (0.7, 2.2)  # times the voted width; beyond, the finder has outlined something else
# What fills the image's shorter side is a vignette, and what is huge and nearly fills it is a well.
_HUGE, _MOST_FILLED = 340, (0.7, 0.87)


class _Zooms(NamedTuple):
    clear: tuple[float, float]
    """The widths, in pixels, of which the network is a good judge."""
    most_halvings: int
    trust: float
    """A vote's gain at each halving. A whole should beat its parts, but from afar all is spots."""
    least_support: float = 0.05
    """Of a field that is not empty. A lone, clear nucleus has six times as much."""
    is_measured: bool = True
    """Otherwise the vote stands: a tree of lines is one object, as wide as its trunk."""


_ZOOMS: dict[Kind, _Zooms] = {
    "nuclei": _Zooms((8, 36), 5, 1.3),
    "cells": _Zooms((10, 38), 5, 1),
    "rods": _Zooms((5, 18), 5, 1),
    "spots": _Zooms((3, 10), 2, 0.2, least_support=0.008),
    "lines": _Zooms((3, 12), 5, 1.2, is_measured=False),
}

PlaneSample = tuple[Floats, Booleans | None]
"""A (Y, X) signal, and where it is valid."""


class _Window(NamedTuple):
    """A part of a sample that was halved several times, padded to the network's grid."""

    halvings: int
    signal: Floats
    counts: Booleans
    """False in the padding, and where the sample is not valid."""


class Sizer:
    """Judges the objects of some samples. Widths are in pixels."""

    def __init__(self, samples: Sequence[PlaneSample], subject: Subject) -> None:
        self._subject, self._zooms = subject, _ZOOMS[subject.kind]
        self._windows = list(_windows(samples, self._zooms.most_halvings))
        self._side = max(min(plane.shape) for plane, _ in samples)

    def width_and_polarity(
        self, width: float | None, is_bright: bool | None
    ) -> tuple[float, bool] | None:
        """The usual width and whether objects are bright, or None if none are seen.

        What is given stands, and narrows the vote on the other.
        """
        octaves = _BIN * (np.arange(_N_BINS) + 0.5)
        votes = sum(_votes(window, self._subject) for window in self._windows)
        support = votes @ np.exp(-0.5 * np.square((octaves[:, None] - octaves) / _AGREEMENT))
        if support.max() < self._zooms.least_support:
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
            if self._zooms.is_measured and (usual := self._usual(_PROBE * voted, bool(polarity))):
                width = float(np.clip(usual[0], *np.multiply(_CREDIBLE, voted)))
            if width > np.clip(_HUGE, *np.multiply(_MOST_FILLED, self._side)):
                return None
        return width, bool(polarity)

    def elongation(self, width: float, is_bright: bool) -> float:
        """How many times longer than wide the objects usually are."""
        usual = self._usual(width, is_bright)
        return max(1, usual[1] / width**2) if usual else 1

    def _usual(self, expected: float, is_bright: bool) -> tuple[float, float] | None:
        """The width and area of what the finder outlines in a window, if it expects this width."""
        low, high = self._zooms.clear
        clear = (window for window in self._windows if expected / 2**window.halvings <= high)
        halvings, signal, counts = next(clear, self._windows[-1])
        scale = 2.0**halvings
        if expected / scale < 1.5 * low:
            counts, scale = counts.repeat(2, 0).repeat(2, 1), scale / 2
            signal = resized(signal, *counts.shape)
        maps = finder_maps(signal[None] * (1 if is_bright else -1), self._subject, expected / scale)
        labels = label_objects(maps, _RULES, (_RULES.speck * expected / scale) ** 2)[0]
        is_inner = scipy.ndimage.morphological_gradient(labels, 3) == 0
        if not labels[counts].any() or is_inner.all():
            return None
        depths = np.zeros(labels.max() + 1, np.float32)
        np.maximum.at(depths, labels.ravel(), distance_map(is_inner, np.ones(2)).ravel())
        areas = np.bincount(labels[counts], minlength=len(depths))[1:]
        radii = depths[1:] + 0.9  # The outermost pixels are not inner.
        radius, area = (
            float(np.quantile(each, 0.5, weights=areas**0.75, method="inverted_cdf"))
            for each in (radii, areas)
        )
        return 2 * radius * scale, area * scale**2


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
