"""Join the two pieces of a worm that passes under another."""

import math
from itertools import combinations, groupby
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.numerics.adjacency import AdjacencyGraph, components

# Lengths are in widths of a worm.
_STUB = 2.5  # of a piece, which gives its heading
_LEAST_LEAN = 0.6  # A stub whose middle is nearer to the contact lies alongside.
_LONGEST_GAP = 3.5
_MOST_TURN = math.radians(30)


class _End(NamedTuple):
    """Where a piece runs into another object."""

    covering: int
    piece: int
    middle: Floats
    """Of its last stretch."""
    heading: Floats
    contact: Floats


def joined_across(labels: Integers, width: float) -> Integers:
    """Give (Y, X) pieces one number if they run into an object in line, from its two sides."""
    count, links = int(labels.max()) + 1, []
    for _, ends in groupby(_ends(labels, count, width), lambda end: end.covering):
        pairs = sorted(combinations(ends, 2), key=lambda pair: _turn(pair[0], pair[1], width))
        taken: set[int] = set()
        for first, second in pairs:
            pieces = first.piece, second.piece
            if _turn(first, second, width) < _MOST_TURN and taken.isdisjoint(pieces):
                taken.update(pieces)
                links.append(pieces)
    if not links:
        return labels
    return components(count, *np.transpose(links)).astype(labels.dtype).take(labels)


def _ends(labels: Integers, count: int, width: float) -> list[_End]:
    """In the order of the objects that cover them."""
    graph = AdjacencyGraph.between(labels[None] - 1, count - 1, (1, 1, 1))
    places = np.divmod(graph.faces[0], labels.shape[1])
    contacts = np.array([np.bincount(graph.border_of_face, at) for at in places]) / graph.n_faces
    ends = []
    for first, second, contact in zip(graph.first + 1, graph.second + 1, contacts.T, strict=True):
        for covering, piece in ((first, second), (second, first)):
            if stub := _stub(labels, piece, contact, width):
                ends.append(_End(covering, piece, *stub, contact))
    return sorted(ends, key=lambda end: end.covering)


def _stub(
    labels: Integers, piece: int, contact: Floats, width: float
) -> tuple[Floats, Floats] | None:
    """The middle and heading of the piece near the contact, or None if it does not end there."""
    reach = _STUB * width
    top, left = corner = (contact - reach).clip(0).astype(int)
    bottom, right = (contact + reach + 1).astype(int)
    offsets = np.argwhere(labels[top:bottom, left:right] == piece) + corner - contact
    offsets = offsets[np.hypot(*offsets.T) <= reach]
    if len(offsets) < 3:
        return None
    middle = offsets.mean(axis=0)
    axis = np.linalg.eigh(np.cov(offsets.T))[1][:, -1]
    lean = axis @ middle
    return (contact + middle, -np.sign(lean) * axis) if abs(lean) > _LEAST_LEAN * width else None


def _turn(first: _End, second: _End, width: float) -> float:
    """The greater angle between a piece's heading and the way to the other piece."""
    if math.dist(first.contact, second.contact) > _LONGEST_GAP * width:
        return math.pi
    way = second.middle - first.middle
    way /= np.linalg.norm(way) + 1e-9
    return math.acos(np.clip(min(first.heading @ way, -second.heading @ way), -1, 1))
