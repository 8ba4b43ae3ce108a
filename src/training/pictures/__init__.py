"""Generated specimens of each kind, with what the network should say of them.

The idea is domain randomisation (Dey et al., AnyStar, arXiv 2307.07044): every amount is drawn
from a range wider than real pictures show, so that a real picture is just one more variation.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures import cells, clutter, nuclei, particles, slender, spots, tissue
from training.pictures.canvas import Depth, Draw, Picture, contacts, depth_of


class Specimens(NamedTuple):
    picture: Callable[[Draw, float], Picture]
    working: tuple[float, float]
    """The widths, in pixels, at which the finder sees its objects."""
    scouted: tuple[float, float]
    """The widths that the scout meets as it zooms out."""


def _compact(draw: Draw, width: float) -> Picture:
    looks = nuclei.fluorescent, tissue.picture, particles.picture, cells.bordered
    look = looks[draw.rng.choice(4, p=[0.38, 0.34, 0.26, 0.02])]
    # Tissue may be in grey, and other things in colour.
    is_stained = draw.chance(0.88 if look is tissue.picture else 0.03)
    return look(draw, width)._replace(is_stained=is_stained)


SPECIMENS = {
    "nuclei": Specimens(_compact, (7, 30), (2.5, 130)),
    "cells": Specimens(cells.picture, (13, 34), (5, 130)),
    "rods": Specimens(slender.rods, (5, 16), (1.5, 60)),
    "spots": Specimens(spots.picture, (2.5, 9), (1.5, 30)),
    "lines": Specimens(slender.lines, (2.5, 9), (1, 30)),
}


class Example(NamedTuple):
    image: Floats
    depth: Integers
    """0 outside objects, and 255 at each one's deepest pixel."""
    contact: np.ndarray
    width: float
    noise: float
    is_stained: bool


def example(kind: str, rng: np.random.Generator, *, any_width: bool = False) -> Example:
    draw, specimens = Draw(rng), SPECIMENS[kind]
    width = draw.amount(*(specimens.scouted if any_width else specimens.working))
    is_empty = draw.chance(0.06)
    picture = (clutter.empty_field if is_empty else specimens.picture)(draw, width)
    if draw.chance(0.15 if width < 3 or is_empty else 0.04):
        picture = clutter.in_well(draw, picture, width, draw.sign())
    if draw.chance(0.3 if is_empty else 0.04):
        picture = clutter.with_margin(draw, picture)
    if draw.chance(0.05):
        picture = picture._replace(image=clutter.compressed(draw, picture.image, 255))
    if draw.chance(0.03):
        picture = clutter.lettered(draw, picture)
    depth = depth_of(picture.labels)
    return Example(
        picture.image.astype(np.float16),
        np.ceil(255 * depth.share).astype(np.uint8),
        contacts(picture.labels, 1 if kind == "spots" else 2),
        _usual_width(picture.labels, depth) or width,
        picture.noise,
        picture.is_stained,
    )


def _usual_width(labels: Integers, depth: Depth) -> float:
    """The median of the objects' widest inscribed discs, in which slivers count for little."""
    weights = np.sqrt(np.bincount(labels.ravel())[1:])
    if not weights.any():
        return 0.0
    return 2 * float(np.quantile(depth.greatest[1:], 0.5, weights=weights, method="inverted_cdf"))
