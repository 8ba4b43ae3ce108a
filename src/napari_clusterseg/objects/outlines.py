"""The exact outlines of labels, as polygons along the edges of their pixels."""

from typing import Any, TypeAlias

import numpy as np
import skimage

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.components import by_label

Polygon: TypeAlias = list[Integers]
"""The outer ring, then those of its holes. A ring is (n, 2) corners as (x, y), and not closed."""


def outlines(plane: np.ndarray) -> dict[int, list[Polygon]]:
    """One polygon for each piece of each label but 0. Pixels that only share a corner are apart.

    No ring touches itself, as GeoJSON's readers require. Outer rings run clockwise on the screen,
    and those of holes the other way.

    Parameters
    ----------
    plane : (Y, X) array
        Labels or a mask. The pixel in row r and column c spans x from c and y from r, by 1.

    Returns
    -------
    dict
        The polygons of each label, in rising order of labels.

    Examples
    --------
    >>> ((ring,),) = outlines(np.array([[0, 7, 7]]))[7]
    >>> ring.tolist()
    [[1, 0], [3, 0], [3, 1], [1, 1]]
    """
    pieces, count = skimage.measure.label(plane, connectivity=1, return_num=True)
    corners, rings = _trace(np.pad(pieces.astype(np.int32, copy=False), 1))
    corners = corners.reshape(-1, 2) - 1
    polygons: list[Polygon] = [[] for _ in range(count + 1)]
    for piece, start, stop in rings.reshape(-1, 3).tolist():
        polygons[piece].append(corners[start:stop])
    found: dict[int, list[Polygon]] = {}
    for label, polygon in zip(by_label(pieces, plane)[1:].tolist(), polygons[1:], strict=True):
        found.setdefault(int(label), []).append(polygon)
    return dict(sorted(found.items()))


@kernel
def _trace(pieces: Integers) -> tuple[Integers, Integers]:
    """Flat (x, y) corners, and flat (piece, start, stop) rings. A piece's outer ring is its first.

    Each walk starts along a pixel's upper edge, and keeps its piece on the right.
    """
    corners, rings = [0][:0], [0][:0]
    is_walked = np.zeros(pieces.shape, np.bool_)
    for row in range(1, pieces.shape[0] - 1):
        for column in range(1, pieces.shape[1] - 1):
            piece: Any = np.int64(pieces[row, column])
            if piece == 0 or pieces[row - 1, column] == piece or is_walked[row, column]:
                continue
            start = len(corners) // 2
            x, y, dx, dy = column, row, 1, 0
            corners.extend([x, y])
            while True:
                if dx == 1:
                    is_walked[y, x] = True
                x, y = x + dx, y + dy
                if x == column and y == row:
                    break
                if pieces[y + (dy - dx - 1) // 2, x + (dx + dy - 1) // 2] == piece:
                    dx, dy = dy, -dx
                elif pieces[y + (dy + dx - 1) // 2, x + (dx - dy - 1) // 2] != piece:
                    dx, dy = -dy, dx
                else:
                    continue
                corners.append(x)
                corners.append(y)
            rings.extend([piece, start, len(corners) // 2])
    return np.array(corners), np.array(rings)
