"""Colormaps for labels. All are cycles: napari compiles for a second to draw its first dict."""

import colorsys
from collections.abc import Iterable
from typing import Any

import numpy as np
from napari.utils.colormaps import CyclicLabelColormap
from numpy.typing import ArrayLike

_MOST_COLOURS = 2**16 - 3  # With a longer cycle, napari fails to draw 32-bit labels.
_N_HUES, _HUE_STEP = 47, 0.382  # Neighbouring numbers get colours that are far apart.
_GREY = 0.5, 0.5, 0.5, 1


def _cycle(colours: ArrayLike, **options: Any) -> CyclicLabelColormap:
    """The first RGBA colour is that of label 1."""
    colours = np.vstack([np.zeros(4), colours])
    controls = np.linspace(0, 1, len(colours) + 1)
    return CyclicLabelColormap(colors=colours, controls=controls, **options)


def one_colour(name: str) -> CyclicLabelColormap:
    return CyclicLabelColormap(colors=["transparent", name], controls=[0, 0.5, 1])


def bright_colours() -> CyclicLabelColormap:
    """Half of napari's own are too dark for a thin line on a dark image."""
    hues = (colorsys.hsv_to_rgb((0.5 + at * _HUE_STEP) % 1, 0.65, 1) for at in range(_N_HUES))
    return _cycle([(*hue, 1) for hue in hues])


def given_colours(labels: Iterable[int], colours: ArrayLike) -> CyclicLabelColormap:
    """An RGBA colour for each of these labels. Others are grey."""
    numbers = np.fromiter(labels, np.int64)
    table = np.full((np.clip(numbers.max(initial=0), 255, _MOST_COLOURS), 4), _GREY)
    table[(numbers[numbers != 0] - 1) % len(table)] = np.reshape(colours, (-1, 4))[numbers != 0]
    return _cycle(table)


def clear_colormap(colormap: Any, labels: Iterable[int], dtype: Any) -> CyclicLabelColormap:
    """A cycle of colours in which these labels are transparent, and no other."""
    # It is as long as the labels' type, so that no other label shares their colour.
    n_colours = min(np.iinfo(dtype).max, _MOST_COLOURS)
    clear = [label - 1 for label in labels if 0 < label <= n_colours]
    is_as_wanted = np.flatnonzero(colormap.colors[1:, 3] == 0).tolist() == clear
    if is_as_wanted and (not clear or len(colormap.colors) > n_colours):
        return colormap
    colours = np.resize(colormap.colors[1:], (n_colours, 4))
    colours[:, 3], colours[clear, 3] = 1, 0
    return _cycle(colours, use_selection=colormap.use_selection, selection=colormap.selection)
