"""Lay out long things: rods that pack or cross, and lines that branch."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures.bodies import Bodies
from training.pictures.canvas import SHAPE, SIDE, Draw, blank


class Strokes(NamedTuple):
    labels: Integers
    radius: Floats
    """0 on a stroke's axis and 1 on its outline. It goes on a little beyond."""
    strength: Floats
    """The stroke's contrast, fading over the pixel at its outline."""

    @classmethod
    def empty(cls) -> "Strokes":
        return cls(np.zeros(SHAPE, np.int32), np.full(SHAPE, 9, np.float32), blank())


@njit(cache=True, fastmath=True)
def paint(
    strokes: Strokes, label: int, path: Floats, radii: Floats, contrasts: Floats, stacked: bool
) -> None:
    """Sweep a disc along the (n, 2) path. If `stacked`, it hides the strokes that it crosses."""
    for point in range(len(path) - 1):
        y, x, radius = path[point, 0], path[point, 1], radii[point]
        down, right = path[point + 1, 0] - y, path[point + 1, 1] - x
        squared = down * down + right * right + 1e-9
        reach = radius + math.sqrt(squared) + 1
        for row in range(max(0, int(y - reach)), min(SIDE, int(y + reach) + 1)):
            for column in range(max(0, int(x - reach)), min(SIDE, int(x + reach) + 1)):
                along = min(max(((row - y) * down + (column - x) * right) / squared, 0.0), 1.0)
                distance = math.sqrt(
                    (row - y - along * down) ** 2 + (column - x - along * right) ** 2
                )
                cover = min(radius + 0.5 - distance, 1.0) * contrasts[point]
                strokes.strength[row, column] = max(strokes.strength[row, column], cover)
                is_inside = distance < max(radius, 0.65)
                hides = stacked and is_inside and strokes.labels[row, column] != label
                if hides or distance < radius * strokes.radius[row, column]:
                    strokes.radius[row, column] = distance / radius
                    if is_inside:
                        strokes.labels[row, column] = label


def walk(
    draw: Draw, start: Floats, heading: float, length: float, step: float, bend: float
) -> Floats:
    """(n, 2) points of a smooth random walk. `bend` is its usual turn in radians a pixel."""
    n_points = max(2, round(length / step) + 1)
    n_knots = 2 + int(length * bend * draw.amount(0.5, 2.5))
    knots = draw.rng.normal(0, bend * step, n_knots)
    headings = (
        heading
        + np.interp(np.linspace(0, n_knots - 1, n_points), np.arange(n_knots), knots).cumsum()
    )
    return start + step * np.stack([np.sin(headings), np.cos(headings)], axis=1).cumsum(axis=0)


def with_processes(draw: Draw, cells: Bodies, width: float) -> Integers:
    """The cells' labels, with thin processes that run on from their tips until they meet a cell."""
    strokes, longest = Strokes.empty(), width * draw.amount(1.5, 7)
    for label in range(1, min(cells.labels.max(), 40) + 1):
        pixels = np.argwhere(cells.labels == label)
        if len(pixels) < width:
            continue
        offsets = pixels - pixels.mean(axis=0)
        tip = np.square(offsets).sum(axis=1).argmax()
        for _ in range(draw.rng.integers(3)):
            length, heading = longest * draw.amount(0.3, 1), math.atan2(*offsets[tip])
            path = walk(draw, pixels[tip], heading, length, 2, draw.amount(0.2, 1) / length)
            path += pixels[tip] - path[0]
            met = cells.labels[*path.astype(int).clip(0, SIDE - 1).T]
            path = path[np.cumsum((met > 0) & (met != label)) == 0]
            radii = width * np.geomspace(draw.between(0.05, 0.14), 0.04, len(path))
            paint(strokes, label, path, radii.clip(0.7), np.ones(len(path)), False)
            tip = (offsets @ offsets[tip]).argmin()
    return np.where(cells.labels > 0, cells.labels, strokes.labels)


def worms(draw: Draw, width: float) -> Strokes:
    """Long, tapered rods, straight or curled, that touch and cross."""
    strokes, length = Strokes.empty(), width * draw.amount(6, 20)
    bend, taper = draw.amount(0.3, 8) / length, draw.between(0.15, 0.6)
    path: Floats = draw.rng.uniform(0, SIDE, (2, 2))
    for label in range(1, 2 + min(150, int(draw.amount(0.06, 0.4) * SIDE**2 / (width * length)))):
        start, heading = draw.rng.uniform(0, SIDE, 2), draw.between(0, 7)
        if draw.chance(0.25):  # Side by side with the last one.
            at = draw.rng.integers(len(path) - 1)
            heading = math.atan2(*(path[at + 1] - path[at])) + draw.between(-0.3, 0.3)
            start = path[at] + draw.sign() * width * np.array(
                [math.cos(heading), -math.sin(heading)]
            )
        elif draw.chance(0.15):  # From the last one's tip.
            start = path[-1]
        own_length = length * draw.amount(0.7, 1.3)
        path = walk(
            draw, start, heading, own_length, max(1, width / 3), bend * draw.amount(0.3, 1.5)
        )
        along = np.linspace(0.01, 0.99, len(path))
        profile = np.sin(np.pi * along ** draw.between(0.8, 1.25)) ** taper
        radii = width / 2 * draw.amount(0.85, 1.15) * profile
        paint(strokes, label, path, radii, profile ** draw.between(0, 1), draw.chance(0.7))
    return strokes


def bacteria(draw: Draw, width: float) -> Strokes:
    """Blunt rods: alone, in chains, or in colonies where neighbours line up."""
    strokes, length = Strokes.empty(), width * draw.amount(1.8, 7)
    is_colony = draw.chance(0.62)
    cover = draw.between(0.3, 2.5) if is_colony else draw.amount(0.02, 0.4)
    count = int(np.clip(cover * SIDE**2 / (width * length), 1, 900))
    lengths = length * np.exp(draw.rng.normal(0, draw.between(0.15, 0.45), count))
    clumping = draw.between(0.93, 1) if is_colony else draw.between(0, 0.7)
    gap, disorder, bend = draw.between(0.82, 1.12), draw.amount(0.04, 0.3), draw.amount(0.01, 0.12)
    _pack(strokes, width, lengths, clumping, gap, disorder, bend, draw.rng.integers(2**31))
    return strokes


@njit(cache=True, fastmath=True)
def _pack(
    strokes: Strokes,
    width: float,
    lengths: Floats,
    clumping: float,
    gap: float,
    disorder: float,
    bend: float,
    seed: int,
) -> None:
    """Start each rod beside or behind another, and grow it both ways until it meets one."""
    np.random.seed(seed)  # noqa: NPY002
    uniform, normal = np.random.uniform, np.random.normal
    placed, n_placed, step = np.zeros((len(lengths), 4)), 0, width / 4
    for length in lengths:
        n_steps = max(2, int((length - width) / step))
        path = np.zeros((2 * n_steps + 1, 2))
        is_clumped = n_placed > 0 and uniform(0, 1) < clumping
        for _ in range(25):
            y, x, heading = uniform(0, SIDE), uniform(0, SIDE), uniform(0, 7)
            if is_clumped:
                y, x, heading, half = placed[int(uniform(0, n_placed))]
                side = 1 if uniform(0, 1) < 0.5 else -1
                along, across = uniform(-half, half), side * width * gap * uniform(1, 1.1)
                if uniform(0, 1) < 0.35:
                    along, across = side * (half + width * uniform(0.85, 1.05)), 0.0
                y += along * math.sin(heading) + across * math.cos(heading)
                x += along * math.cos(heading) - across * math.sin(heading)
                heading += normal(0, disorder)
            room = 0.4 * width * gap
            if not (0 <= y < SIDE and 0 <= x < SIDE and _has_room(strokes.labels, y, x, room)):
                continue
            path[n_steps], ends, turn = (y, x), np.full(2, n_steps), normal(0, bend) / 4
            for _ in range(n_steps):
                for end, way in enumerate((-1, 1)):
                    at = ends[end]
                    angle = heading + turn * (at - n_steps)
                    y = path[at, 0] + way * step * math.sin(angle)
                    x = path[at, 1] + way * step * math.cos(angle)
                    if ends[1] - ends[0] < n_steps and _has_room(strokes.labels, y, x, room):
                        path[at + way], ends[end] = (y, x), at + way
            first, last = ends
            if last - first >= max(2, 0.45 * n_steps):
                y, x = path[(first + last) // 2]
                placed[n_placed] = y, x, heading, step * (last - first) / 2
                n_placed += 1
                ones = np.ones(last - first + 1)
                radii = ones * width / 2 * uniform(0.92, 1.08)
                paint(strokes, n_placed, path[first : last + 1], radii, ones, False)
                break


@njit(cache=True, fastmath=True)
def _has_room(labels: Integers, y: float, x: float, radius: float) -> bool:
    for step in range(8):
        row = round(y + radius * math.sin(step * np.pi / 4))
        column = round(x + radius * math.cos(step * np.pi / 4))
        if 0 <= row < SIDE and 0 <= column < SIDE and labels[row, column]:
            return False
    return True


def trees(draw: Draw, width: float, *, branching: float, bend: float, jagged: bool) -> Strokes:
    """Lines that narrow and fork, the thinner ones fainter. Each stretch has its own label."""
    strokes, label = Strokes.empty(), 0
    fading, narrowing = draw.between(0.2, 1.1), draw.between(0.6, 1)
    hub = draw.rng.uniform(0.2, 0.8, 2) * SIDE if draw.chance(0.25) else None
    waiting = []
    for _ in range(draw.count(4, max(5, (60 if branching else 110) / (width + 1)))):
        start, heading = draw.rng.uniform(0, SIDE, 2), draw.between(0, 7)
        if hub is not None:
            start = hub + draw.between(0, 4) * width * np.array(
                [math.sin(heading), math.cos(heading)]
            )
        elif draw.chance(0.7):
            start -= 0.6 * SIDE * np.array([math.sin(heading), math.cos(heading)])
        waiting.append((start, heading, width / 2 * draw.amount(0.6, 2), draw.amount(0.7, 1.4)))
    while waiting and label < 90:
        start, heading, radius, contrast = waiting.pop(0)
        length = draw.amount(100, 420) * min(1, 2 * radius / width + 0.2)
        winding = bend * draw.amount(0.5, 1.5) * math.sqrt(width / 2 / radius)
        path = walk(draw, start, heading, length, max(2, radius), winding)
        path += start - path[0]
        if jagged:
            path += draw.rng.normal(0, draw.between(0.2, 0.6) * max(2, radius), path.shape).cumsum(
                axis=0
            )
        radii = (radius * np.geomspace(1, narrowing, len(path))).clip(0.45)
        label += 1
        paint(strokes, label, path, radii, contrast * (2 * radii / width) ** fading, False)
        for at in draw.rng.integers(0, len(path) - 1, draw.rng.poisson(branching) * (radius > 0.7)):
            onward = math.atan2(*(path[at + 1] - path[at])) + draw.sign() * draw.between(0.35, 1.4)
            if (child := radii[at] * draw.between(0.35, 0.85)) > width / 10:
                waiting.append((path[at], onward, child, contrast))
    return strokes
