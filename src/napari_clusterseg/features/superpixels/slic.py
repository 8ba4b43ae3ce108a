"""SLIC (Achanta et al., 2012): k-means of colour and place, started from a grid.

A pixel chooses among the grid's nodes at the corners of the box that it lies in. Each box is held
contiguously, so every loop vectorises, and a cell depends on the pixels within `reach` alone.
"""

import itertools
import math

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats, Integers
from napari_clusterseg.block import Shape, Spacing
from napari_clusterseg.compiled import kernel
from napari_clusterseg.progress import Progress, silent
from napari_clusterseg.threads import map_strips

f32 = np.float32

ROUNDS = 4
_NOWHERE = f32(1e9)  # the place of a node without pixels
_STRIP_PIXELS = 2**17


def grid_steps(shape: Shape, spacing: Spacing, pixels_each: float) -> Shape:
    """The sides in pixels of a cell of this size that is as near a cube as the image allows."""
    sides = np.geomspace(min(spacing), np.multiply(shape, spacing).max(), 400)
    steps = np.clip(np.rint(sides[:, None] / spacing), 1, shape)
    z, y, x = steps[np.abs(np.log(steps.prod(axis=1) / pixels_each)).argmin()]
    return int(z), int(y), int(x)


def reach(steps: Shape) -> Shape:
    """How far the pixels of a cell, and all that decides them, lie from any one of them."""
    z, y, x = (math.ceil((ROUNDS + 1.5) * step) if step > 1 else 0 for step in steps)
    return z, y, x


def slic_cells(
    colours: Floats,
    valid: Booleans | None,
    steps: Shape,
    compactness: float,
    origin: Shape = (0, 0, 0),
    progress: Progress = silent,
) -> Integers:
    """Each pixel's cell, as int32 (Z, Y, X); -1 if it is not valid.

    `colours` is (C, Z, Y, X), and `origin` its place on the grid. A cell may be empty or in pieces.
    """
    shape = colours.shape[1:]
    before = [(at + step // 2) % step for at, step in zip(origin, steps, strict=True)]
    counts = [-(-(pad + n) // step) for pad, n, step in zip(before, shape, steps, strict=True)]
    z, y, x = (slice(pad, pad + size) for pad, size in zip(before, shape, strict=True))
    padded = np.zeros((len(colours) + 1, *np.multiply(counts, steps)), f32)
    padded[0, z, y, x] = 1 if valid is None else valid
    padded[1:, z, y, x] = colours
    split = [size for pair in zip(counts, steps, strict=True) for size in pair]
    boxes = padded.reshape(-1, *split).transpose(1, 3, 5, 0, 2, 4, 6)
    boxes = np.ascontiguousarray(boxes).reshape(math.prod(counts), len(padded), -1)

    choices = _cluster_boxes(boxes, counts, steps, compactness, progress)
    cells = choices.reshape(*counts, *steps).transpose(0, 3, 1, 4, 2, 5).reshape(padded.shape[1:])
    return np.ascontiguousarray(cells[z, y, x])


def _cluster_boxes(
    boxes: Floats, counts: list[int], steps: Shape, compactness: float, progress: Progress
) -> Integers:
    """The node of each pixel of (n_boxes, 1 + C, pixels) boxes, whose first plane is validity."""
    corners = np.array(list(itertools.product(*(range(min(step, 2)) for step in steps))))
    grid = counts + corners[-1]
    views = [tuple(map(slice, corner, corner + counts)) for corner in corners]
    numbers = np.arange(grid.prod(), dtype=np.int32).reshape(grid)
    nodes = np.stack([numbers[view].ravel() for view in views], axis=1)
    # Places count from the candidate's own node, so a block computes just what the whole does.
    within = (np.indices(steps).reshape(3, -1).T + 0.5) / steps
    places = (compactness * (within - corners[:, None])).transpose(0, 2, 1).astype(f32, order="C")

    choices = np.empty((len(boxes), boxes.shape[2]), np.int32)
    centers = np.zeros((numbers.size, boxes.shape[1] + 2), f32)
    sums = np.empty((*nodes.shape, centers.shape[1] + 1), f32)

    def assign(start: int, stop: int) -> None:
        part = slice(start, stop)
        _assign(boxes[part], nodes[part], places, centers, done, choices[part], sums[part])

    for done in range(ROUNDS + 1):
        progress("Superpixels", done, ROUNDS + 1)
        map_strips(assign, len(boxes), -(-_STRIP_PIXELS // boxes.shape[2]))
        if done == ROUNDS:
            break
        totals = np.zeros((*grid, sums.shape[2]), f32)
        for corner, view in enumerate(views):
            totals[view] += sums[:, corner].reshape(*counts, -1)
        totals = totals.reshape(numbers.size, -1)
        centers[:] = _NOWHERE
        np.divide(totals[:, 1:], totals[:, :1], out=centers, where=totals[:, :1] > 0)
    return choices


@kernel
def _assign(
    boxes: Floats,
    nodes: Integers,
    places: Floats,
    centers: Floats,
    rounds_done: int,
    choices: Integers,
    sums: Floats,
) -> None:
    """Give pixels to their nearest centres, and sum each one's count, colours and places."""
    n_boxes, n_planes, size = boxes.shape
    n_channels = n_planes - 1
    least, distance = np.empty(size, f32), np.empty(size, f32)
    for b in range(n_boxes):
        box, choice = boxes[b], choices[b]
        for k in range(len(places)):
            node, place = nodes[b, k], places[k]
            z, y, x = centers[node, -3], centers[node, -2], centers[node, -1]
            for p in range(size):
                dz, dy, dx = place[0, p] - z, place[1, p] - y, place[2, p] - x
                distance[p] = dz * dz + dy * dy + dx * dx
            for c in range(n_channels if rounds_done else 0):  # the first cells are the grid's
                mean = centers[node, c]
                for p in range(size):
                    distance[p] += (box[c + 1, p] - mean) * (box[c + 1, p] - mean)
            for p in range(size):
                nearer = (k == 0) | (distance[p] < least[p])
                least[p] = distance[p] if nearer else least[p]
                choice[p] = node if nearer else choice[p]
        for p in range(size):
            choice[p] = choice[p] if box[0, p] > 0 else np.int32(-1)
        for k in range(len(places) if rounds_done < ROUNDS else 0):  # no round follows the last
            node, place, member = nodes[b, k], places[k], distance
            count = z = y = x = f32(0)
            for p in range(size):
                member[p] = weight = f32(choice[p] == node)
                count += weight
                z += weight * place[0, p]
                y += weight * place[1, p]
                x += weight * place[2, p]
            sums[b, k, 0], sums[b, k, -3], sums[b, k, -2], sums[b, k, -1] = count, z, y, x
            for c in range(1, n_planes):
                total = f32(0)
                for p in range(size):
                    total += member[p] * box[c, p]
                sums[b, k, c] = total
