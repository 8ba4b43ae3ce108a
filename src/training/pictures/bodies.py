"""Lay out things that have a middle: nuclei, particles, spread cells and sheets of cells.

An outline is a table of radii by angle. A picture has a small bank of them, which it turns,
scales, warps and places alone or against each other.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.ndimage import maximum_filter1d
from scipy.spatial import cKDTree

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures.canvas import COLUMNS, ROWS, SHAPE, SIDE, Draw

_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)
_BANK = 12
_MOST = 1200


class Bodies(NamedTuple):
    labels: Integers
    radius: Floats
    """0 at an object's middle, and 1 on its outline."""
    middle: Floats
    """As `radius`, for an oval as wide as the object: where a cell has its nucleus."""


def _ripples(draw: Draw, orders: range, amount: float) -> Floats:
    order = np.array(orders)[:, None]
    weights, phases = draw.rng.normal(0, amount, order.shape), draw.rng.uniform(0, 7, order.shape)
    return np.exp((weights * order[0] / order * np.cos(order * _ANGLES + phases)).sum(axis=0))


def _oval(length: float, power: float = 2) -> Floats:
    along, across = np.abs(np.cos(_ANGLES)) / length, np.abs(np.sin(_ANGLES))
    return (along**power + across**power) ** (-1 / power)


def ovals(draw: Draw, longest: float, roughness: float) -> Floats:
    """Nuclei: ellipses, some of them lobed or dented."""
    bank = []
    for _ in range(_BANK):
        outline = _oval(draw.amount(1, longest), draw.between(1.6, 2.3))
        outline *= _ripples(draw, range(2, 8), roughness * draw.amount(0.6, 1.6))
        if draw.chance(2 * roughness):
            dent = np.exp(-np.square((_ANGLES - draw.between(1, 2)) / draw.between(0.2, 0.5)))
            outline *= 1 - draw.between(0.2, 0.6) * dent
        bank.append(outline)
    return np.array(bank)


def crystals(draw: Draw) -> Floats:
    """Particles: spheres, bars, polygons or rough grains, all alike or mixed."""
    bank, mixed, family = [], draw.chance(0.25), draw.rng.random()
    length, corners = draw.amount(1.2, 14), int(draw.rng.choice([3, 4, 4, 5, 6, 6]))
    for _ in range(_BANK):
        if mixed:
            family, corners = draw.rng.random(), draw.count(3, 7)
        if family < 0.3:
            outline = _oval(draw.amount(1, 1.15))
        elif family < 0.55:
            outline = _oval(max(1, length * draw.amount(0.7, 1.3)), draw.amount(2.5, 12))
        elif family < 0.8:
            normals = (np.arange(corners) + draw.rng.normal(0, 0.04, corners)) * 2 * np.pi / corners
            faces = np.cos(_ANGLES - normals[:, None]).clip(0) / draw.rng.uniform(
                0.9, 1.1, (corners, 1)
            )
            sharpness = draw.amount(6, 40)
            outline = (faces**sharpness).sum(axis=0) ** (-1 / sharpness)
        else:
            outline = _oval(draw.amount(1, 1.7)) * _ripples(
                draw, range(2, 24), draw.amount(0.02, 0.1)
            )
        bank.append(outline)
    return np.array(bank)


def spread_cells(draw: Draw) -> Floats:
    """Cells on glass: a body drawn out into tapering processes, the first two along its axis."""
    bank, longest, reach = [], draw.amount(1.3, 3.5), draw.amount(1.7, 4.5)
    for _ in range(_BANK):
        if draw.chance(0.08):  # It has rounded up to divide.
            bank.append(_oval(draw.amount(1, 1.2)) * draw.between(0.6, 0.9))
            continue
        length = draw.amount(1, longest)
        outline = _oval(length) ** 3
        for tip in range(draw.count(2, 5)):
            angle = tip * np.pi + draw.between(-0.3, 0.3) if tip < 2 else draw.between(0, 7)
            off_axis = np.abs((_ANGLES - angle + np.pi) % (2 * np.pi) - np.pi) + 1e-3
            flank = draw.between(0.25, 0.8) / off_axis ** draw.between(0.45, 0.95)
            end = draw.between(1.1, max(1.2, reach)) * (length if tip < 2 else length**0.5)
            outline += np.minimum(flank, end) ** 3
        ragged = _ripples(draw, range(3, 30), draw.amount(0.01, 0.07))
        bank.append(outline ** (1 / 3) * ragged / 1.25)
    return np.array(bank)


def taut_cells(draw: Draw) -> Floats:
    """Fibroblasts: edges that sag between a few anchors, from fans to long spindles."""
    bank, longest = [], draw.amount(1.5, 9)
    for _ in range(_BANK):
        n_anchors, length = draw.count(3, 7), draw.amount(1, longest)
        turns = (np.arange(n_anchors) + draw.rng.normal(0, 0.17, n_anchors)) * 2 * np.pi / n_anchors
        anchors = draw.rng.uniform(0.7, 1.3, n_anchors) * np.exp(1j * turns)
        way = np.linspace(0, 1, 40, endpoint=False)[:, None]
        sag = draw.rng.uniform(-0.25, 0.5, n_anchors) * np.sin(np.pi * way) ** 0.7
        points = ((anchors * (1 - way) + np.roll(anchors, -1) * way) * (1 - sag)).ravel()
        points = points.real * length + 1j * points.imag
        outline = np.interp(_ANGLES, np.angle(points), np.abs(points), period=2 * np.pi)
        # Anchors are blunt: the tip is cut off, and what is left of it widened.
        outline = np.minimum(outline, np.quantile(outline, draw.between(0.93, 1)))
        outline = maximum_filter1d(outline, draw.count(1, 10 / length + 1), mode="wrap")
        outline /= np.quantile(outline, 0.3)
        bank.append(np.minimum(outline, 9) * _ripples(draw, range(4, 30), draw.amount(0.005, 0.05)))
    return np.array(bank)


def scatter(
    draw: Draw,
    bank: Floats,
    width: float,
    cover: float,
    *,
    spread: float = 0.2,
    warp: float = 0.05,
    squeeze: float = 0.2,
    clumping: float = 0.3,
    stacked: bool = False,
) -> Bodies:
    """Place outlines until they cover about `cover` of the picture, or no more fit.

    `spread` is the deviation of log size, `squeeze` how far they press into each other, and
    `clumping` the share placed against a neighbour. If `stacked`, later ones hide earlier ones.
    """
    area = np.pi * np.square(bank).mean() * (width / 2) ** 2
    count = int(np.clip(cover * SIDE**2 / area, 1, _MOST))
    radii = width / 2 * np.exp(spread * draw.rng.standard_normal(count).clip(-2.5, 2))
    if count > 5 and draw.chance(0.25):  # A few are giants, which must be placed first, or dwarfs.
        n_odd = max(1, count // 30)
        radii[:n_odd] *= draw.rng.uniform(1.5, 3, n_odd)
        radii[n_odd : 4 * n_odd] *= draw.between(0.35, 0.7)
    turns = draw.between(0, 7) + draw.rng.normal(0, 0.3 if draw.chance(0.3) else 9, count)
    shift = warp * width
    rows, columns = (axis + shift * draw.field(1.5 * width + 3) for axis in (ROWS, COLUMNS))
    bodies = Bodies(np.zeros(SHAPE, np.int32), np.ones(SHAPE, "f4"), np.full(SHAPE, 9, "f4"))
    seed = draw.rng.integers(2**31)
    _place(bodies, bank, radii, turns, rows, columns, 2 * shift, squeeze, clumping, stacked, seed)
    return bodies


@njit(cache=True, fastmath=True)
def _place(
    bodies: Bodies,
    bank: Floats,
    radii: Floats,
    turns: Floats,
    rows: Floats,
    columns: Floats,
    margin: float,
    squeeze: float,
    clumping: float,
    stacked: bool,
    seed: int,
) -> None:
    np.random.seed(seed)  # noqa: NPY002
    uniform = np.random.uniform
    places, n_placed = np.zeros((len(radii), 2)), 0
    for index in range(len(radii)):
        outline, turn = bank[index % len(bank)] * radii[index], turns[index]
        core = outline * (1 - squeeze * uniform(0.2, 1.0))
        for _ in range(12):
            y, x = uniform(-0.02, 1.02) * SIDE, uniform(-0.02, 1.02) * SIDE
            if n_placed and uniform(0, 1) < clumping:
                y, x = places[int(uniform(0, n_placed))]
                heading, step = uniform(0, 2 * np.pi), max(0.7, 0.12 * radii[index])
                for _ in range(50):
                    y, x = y + step * math.sin(heading), x + step * math.cos(heading)
                    if _is_free(bodies.labels, core, turn, y, x):
                        break
            is_near = max(abs(y - SIDE / 2), abs(x - SIDE / 2)) < SIDE / 2 + radii[index] / 2
            if is_near and _is_free(bodies.labels, core, turn, y, x):
                places[n_placed] = y, x
                n_placed += 1
                _paint(bodies, n_placed, outline, turn, y, x, rows, columns, margin, stacked)
                break


@njit(cache=True, fastmath=True)
def _is_free(labels: Integers, outline: Floats, turn: float, y: float, x: float) -> bool:
    for share in (0.1, 1.0, 0.55):
        for step in range(0, len(outline), 16):
            angle, reach = turn + _ANGLES[step], share * outline[step]
            row, column = int(y + reach * math.sin(angle)), int(x + reach * math.cos(angle))
            if labels[min(max(row, 0), SIDE - 1), min(max(column, 0), SIDE - 1)]:
                return False
    return True


@njit(cache=True, fastmath=True)
def _paint(
    bodies: Bodies,
    label: int,
    outline: Floats,
    turn: float,
    y: float,
    x: float,
    rows: Floats,
    columns: Floats,
    margin: float,
    stacked: bool,
) -> None:
    """A contested pixel goes to the object to which it is nearer, in that object's own radii."""
    longest, n_angles = outline.max(), len(outline)
    half_width, reach = np.sort(outline)[n_angles // 6], longest + margin + 1
    sine, cosine = math.sin(turn), math.cos(turn)
    for row in range(max(0, int(y - reach)), min(SIDE, int(y + reach) + 1)):
        for column in range(max(0, int(x - reach)), min(SIDE, int(x + reach) + 1)):
            down, right = rows[row, column] - y, columns[row, column] - x
            distance = math.sqrt(down * down + right * right)
            if distance >= longest:
                continue
            along, across = cosine * right + sine * down, cosine * down - sine * right
            place = (math.atan2(across, along) / (2 * np.pi) + 1) * n_angles
            below, rest = int(place), place - int(place)
            edge = (1 - rest) * outline[below % n_angles] + rest * outline[(below + 1) % n_angles]
            if distance < edge * (1 if stacked else bodies.radius[row, column]):
                bodies.labels[row, column] = label
                bodies.radius[row, column] = distance / edge
                bodies.middle[row, column] = math.hypot(along / 1.35, across) / half_width


def sheet(draw: Draw, width: float) -> Bodies:
    """A confluent sheet: the Voronoi cells of a shaken honeycomb, stretched, warped and holed."""
    pitch, stretch = max(1.25 * width, 4), draw.amount(1, 2.2) if draw.chance(0.4) else 1.0
    steps = np.arange(-int(0.9 * SIDE / pitch) - 2, int(0.9 * SIDE / pitch) + 3)
    down, right = np.meshgrid(steps, steps, indexing="ij")
    sites = np.stack([0.87 * down, right + down % 2 / 2], axis=-1).reshape(-1, 2)
    disorder = draw.between(0.05, 0.4)
    sites = pitch * (sites + draw.rng.normal(0, disorder, sites.shape) + draw.rng.random(2))
    sites = sites[draw.rng.random(len(sites)) > draw.between(0, disorder)]
    rows, columns = (
        axis - SIDE / 2 + disorder * width * (0.3 * draw.field(1.5 * pitch) + draw.field(5 * pitch))
        for axis in (ROWS, COLUMNS)
    )
    turned = (columns + 1j * rows) * np.exp(1j * draw.between(0, 7))
    points = np.stack([turned.real / stretch, turned.imag], axis=-1)
    distance, nearest = cKDTree(sites).query(points)
    present = np.bincount(nearest.ravel()) > 0
    labels = np.cumsum(present).astype(np.int32).take(nearest)
    radius = (distance / (0.75 * pitch)).astype(np.float32)
    if draw.chance(0.25):
        gaps = draw.patches(draw.amount(3, 10) * pitch, draw.between(0.1, 0.6))
        is_kept = np.bincount(labels.ravel(), gaps.ravel() - 0.5) < 0
        labels *= is_kept.take(labels)
    return Bodies(labels, np.minimum(radius, 1), 1.5 * radius)
