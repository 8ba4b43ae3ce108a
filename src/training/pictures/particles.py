"""Particles under an electron beam: lit surfaces that hide each other, or their shadows."""

import numpy as np

from napari_clusterseg.core.arrays import Floats
from training.pictures import bodies, clutter
from training.pictures.bodies import Bodies
from training.pictures.canvas import Draw, Picture, blur, contacts, depth_of, mix


def picture(draw: Draw, width: float) -> Picture:
    is_surface = draw.chance(0.55)
    found = bodies.scatter(
        draw,
        bodies.crystals(draw),
        width,
        draw.amount(0.03, 2.5),
        spread=draw.amount(0.04, 0.7),
        warp=draw.between(0, 0.02),
        squeeze=draw.amount(0.03, 0.8 if is_surface else 0.35) * (1 if draw.chance(0.85) else -0.5),
        clumping=draw.between(0, 1) ** 0.5 * draw.chance(0.75),
        stacked=is_surface or draw.chance(0.3),
    )
    labels, inside = found.labels, (found.labels > 0).astype(np.float32)
    if draw.chance(0.5):  # A bar is then a cylinder, and a polygon has facets.
        found = found._replace(radius=1 - depth_of(labels).share)
    body = draw.brightness(labels, draw.amount(0.04, 0.4))
    body = (_lit if is_surface else _transmitted)(draw, found, body, width)
    if draw.chance(0.6):
        seams = np.minimum(1.5 * blur(contacts(labels, 1), 0.5 + width / 50), 1)
        # Where two overlap, less of the beam gets through.
        body *= 1 - draw.between(0.2 if is_surface else -0.5, 0.9) * seams
    rough = draw.texture(draw.amount(1, 4), max(2, width * draw.amount(0.1, 0.7)))
    body += draw.amount(0.02, 0.35) * inside * rough
    if draw.chance(0.25):  # Each is built of smaller grains.
        grain = max(0.7, width * draw.amount(0.025, 0.07))
        body *= 1 + draw.between(0.1, 0.6) * (np.abs(draw.field(5 * grain)) - 0.8)
    image = body + _substrate(draw, width) * (1 - 0.7 * is_surface * inside)
    image += 0.5 * clutter.specks(draw, width)
    drawn = Picture(clutter.focused(draw, image, 0.6 + width / 20), labels, min(0.6, width / 30))
    return clutter.lettered(draw, drawn) if draw.chance(0.6) else drawn


def _lit(draw: Draw, found: Bodies, body: Floats, width: float) -> Floats:
    """Edges give off more electrons, and the detector stands to one side."""
    inside, height = (found.labels > 0).astype(np.float32), np.sqrt(1 - found.radius**2)
    if draw.chance(0.7):
        edge = np.exp(-(1 - found.radius) / draw.amount(0.05, 0.5)) * inside
        edge *= np.exp(draw.between(0, 0.5) * draw.field(width))
        body *= draw.amount(0.08, 1) + draw.between(0, 1) * edge
    else:
        body *= 0.3 + 0.7 * height
    slope = draw.slope(blur(height, 1)).clip(-3 / width, 3 / width)
    body += draw.between(0, 0.25) * width * slope * inside
    offset = draw.rng.normal(0, width / 8, 2).astype(int)
    shadow = np.roll(blur(inside, width * draw.amount(0.05, 0.4)), offset, (0, 1))
    return body - draw.between(0, 0.6) * shadow * (1 - inside)


def _transmitted(draw: Draw, found: Bodies, body: Floats, width: float) -> Floats:
    body *= (np.sqrt(1 - found.radius**2) + 0.05) ** draw.amount(0.03, 1)
    if draw.chance(0.3):  # A core in a shell, or a hollow.
        core = np.clip((draw.between(0.4, 0.85) - found.radius) / draw.amount(0.03, 0.2), 0, 1)
        body *= mix(draw.between(0.2, 0.7), 1.2, core if draw.chance(0.6) else 1 - core)
    if draw.chance(0.3):  # Crystals diffract in bands.
        body *= 1 + draw.between(0.1, 0.3) * draw.fibres(width / 4) * draw.each(found.labels, 0, 1)
    if draw.chance(0.4):  # Fresnel fringes.
        body += draw.amount(0.3, 2) * (body - blur(body, draw.amount(0.8, 3)))
    return body


def _substrate(draw: Draw, width: float) -> Floats:
    substrate = clutter.ground(draw, width, 0.8)
    if draw.chance(0.45):
        substrate += draw.amount(0.03, 0.25) * draw.field(draw.amount(1, max(1.5, width / 6)))
    if draw.chance(0.25):  # Scratches and folds.
        creases = np.exp(-np.abs(draw.field(draw.amount(30, 120))) / draw.amount(0.02, 0.2))
        substrate += draw.sign() * draw.amount(0.05, 0.4) * creases * draw.patches(80, 0.5, 1)
    if draw.chance(0.15):  # They sit on a flake or a film.
        flake = draw.patches(width * draw.amount(5, 14), draw.between(0.3, 0.8), 0.03)
        substrate += draw.amount(0.1, 0.7) * flake * np.exp(0.3 * draw.texture(3, 3 * width))
    return substrate
