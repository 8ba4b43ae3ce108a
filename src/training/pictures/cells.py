"""Whole cells: fluorescent, outlined by their borders, or seen by transmitted light."""

from typing import NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures import bodies, clutter, strokes
from training.pictures.canvas import Depth, Draw, Picture, blur, contacts, depth_of, grown, mix


class Culture(NamedTuple):
    labels: Integers
    depth: Depth
    height: Floats
    """About 1 at the nucleus, and thin in lamellae and processes."""
    nucleus: Floats
    organelles: Floats
    """Grain round the nucleus, and nucleoli within it."""
    middle: Floats
    """The distance from the nucleus, in half-widths."""


def picture(draw: Draw, width: float) -> Picture:
    look = draw.rng.choice(4, p=[0.34, 0.08, 0.48, 0.1])
    return (fluorescent, bordered, phase_contrast, bright_field)[look](draw, width)


def _culture(
    draw: Draw, width: float, confluent: float, rounded: float, branched: float = 0
) -> Culture:
    """The last three are the chances of a sheet, of round cells, and of long, thin processes."""
    if draw.chance(confluent):
        found = bodies.sheet(draw, width)
    else:
        is_round = draw.chance(rounded)
        spread_out = bodies.taut_cells if draw.chance(0.6) else bodies.spread_cells
        found = bodies.scatter(
            draw,
            bodies.ovals(draw, 2, draw.amount(0.01, 0.15)) if is_round else spread_out(draw),
            width,
            draw.amount(0.07, 1.2 if is_round else 0.8),
            spread=draw.between(0.1, 0.45),
            warp=draw.between(0, 0.06) if is_round else draw.between(0.04, 0.16),
            squeeze=draw.between(0.05, 0.5),
            clumping=draw.between(0, 0.7),
        )
        if draw.chance(branched):
            found = found._replace(labels=strokes.with_processes(draw, found, width))
    labels, depth = found.labels, depth_of(found.labels)
    inside = labels > 0
    mound = np.exp(-np.square(found.middle / draw.between(0.7, 1.8))) * inside
    lamella = draw.amount(0.08, 0.8)
    height = np.float32(lamella) * inside
    height += (1 - lamella) * mix(mound, depth.share, draw.between(0, 0.8))
    height *= np.exp(draw.between(0.05, 0.3) * draw.field(width * draw.amount(0.4, 1.2)))
    nucleus = np.clip((draw.between(0.35, 0.65) - found.middle) * draw.amount(5, 20), 0, 1) * inside
    n_cells = (256 / width) ** 2
    granules = draw.dots(n_cells * draw.amount(10, 90), max(0.5, width * draw.amount(0.015, 0.04)))
    grain = draw.between(0, 1) * granules + 0.3 * draw.field(
        max(1, width * draw.amount(0.04, 0.15))
    )
    nucleoli = draw.dots(n_cells * draw.amount(4, 14), max(0.6, width * draw.between(0.03, 0.06)))
    grain *= draw.amount(0.05, 0.3) * inside + mound ** draw.between(1, 2)
    organelles = mix(grain, draw.between(0.3, 1.3) * nucleoli, nucleus)
    return Culture(labels, depth, height, nucleus, organelles, found.middle)


def fluorescent(draw: Draw, width: float) -> Picture:
    cells = _culture(draw, width, 0.18, 0.18, 0.55)
    levels, faint = draw.fluorescence(cells.labels)
    image = cells.height * (1 + draw.between(-0.9, 0.7) * cells.nucleus)
    image *= np.exp(draw.amount(0.05, 0.7) * cells.organelles.clip(-2, 2))
    if draw.chance(0.25):
        image *= np.exp(draw.between(0.1, 0.35) * draw.fibres(draw.amount(1.2, 3)))
    if draw.chance(0.2):  # Actin gathers at the edge.
        image += draw.amount(0.1, 0.8) * np.exp(-cells.depth.pixels / 2 + 0.5 * draw.field(width))
    image *= 1.4 * levels
    if draw.chance(0.5):
        image *= 1 - draw.between(0.2, 0.8) * blur(contacts(cells.labels, 1), 0.5 + width / 30)
    image = mix(image, clutter.glow(draw, image, width), 0.3) + clutter.specks(draw, width)
    image += clutter.ground(draw, width, 0.35 * faint)
    image += 0.2 * faint * clutter.blurred_dirt(draw, width)
    return Picture(
        clutter.focused(draw, image, 0.7 + width / 30), cells.labels, min(1.3, width / 24) * faint
    )


def bordered(draw: Draw, width: float) -> Picture:
    """Only the borders show: membrane stains, cell walls, grain boundaries."""
    cells = _culture(draw, width, 0.85, 0.9)
    labels, thickness = cells.labels, max(0.7, width * draw.amount(0.02, 0.13))
    inside = labels > 0
    beyond = depth_of((~inside).astype(np.int32)).pixels
    walls = np.exp(-np.square((cells.depth.pixels + beyond - 0.5) / thickness))
    walls *= np.exp(draw.between(0.05, 0.55) * draw.texture(max(2, width / 6), 2 * width))
    contents = draw.amount(0.02, 0.2) * (
        draw.each(labels, -1, 1) + draw.texture(1.5, width / 2 + 2)
    )
    contents += draw.amount(0.03, 0.5) * (cells.organelles + draw.between(-1, 1) * cells.nucleus)
    contents += draw.between(0, 0.3) * (1 - cells.depth.share)
    image = clutter.glow(draw, 1.3 * walls + contents * inside, width / 2)
    image += 0.5 * clutter.specks(draw, width) + clutter.ground(draw, width, 0.6)
    # Whether such cells are bright or dark is a matter of opinion, so the network learns both.
    sign = -1 if draw.chance(0.8) else 1
    return Picture(
        sign * clutter.focused(draw, image, 0.6 + width / 25), labels, min(0.5, width / 40)
    )


def _optical_path(draw: Draw, cells: Culture, thickness: Floats, width: float) -> Floats:
    """How far each part of a cell delays the light."""
    labels, depth, inside = cells.labels, cells.depth, cells.labels > 0
    phase = cells.height * (1 - draw.between(0, 0.35) * cells.nucleus) * draw.amount(0.15, 1)
    phase += draw.between(0, 0.3) * np.minimum(depth.pixels / draw.amount(1, 5), 1)
    # Ruffles lie along the edge, and most of all at the tips.
    tips = np.clip(cells.middle - 1.2, 0, 1) * draw.between(0, 1.5)
    ruffles = draw.patches(width * draw.amount(0.3, 0.9), draw.between(0.05, 0.4), 0.7)
    ruffles += tips * draw.patches(width, 0.6, 1)
    rim = np.exp(-depth.pixels / (1 + width / 12)) * (1 - depth.share) * inside
    phase += draw.between(0.1, 1.2) * ruffles * rim
    phase *= thickness * np.exp(draw.between(0.1, 0.6) * draw.field(width * draw.amount(0.7, 1.5)))
    phase += draw.amount(0.2, 1.3) * cells.organelles * draw.each(labels, 0.4, 1.3)
    if draw.chance(0.4):  # Stress fibres and mitochondria.
        phase += draw.amount(0.02, 0.12) * draw.fibres(draw.amount(1.2, 3)) * inside
    if draw.chance(0.5):  # Vacuoles and droplets.
        droplets = draw.dots((256 / width) ** 2 * draw.amount(1, 14), max(0.6, width / 28))
        phase -= draw.amount(0.3, 1.6) * droplets * depth.share * draw.each(labels, 0, 1.3)
    if draw.chance(0.6):
        phase *= 1 - draw.between(0.3, 0.9) * blur(contacts(labels, 1), draw.between(0.6, 1.5))
    return phase


def phase_contrast(draw: Draw, width: float) -> Picture:
    """Inverted: thin parts are bright, haloes dark, and the thickest parts turn over."""
    cells = _culture(draw, width, 0.04, 0.1, 0.15)
    labels, inside = cells.labels, cells.labels > 0
    # A cell of the same volume is the thicker the less it has spread.
    narrowness = (width / 2 / cells.depth.greatest.clip(width / 5)).astype(np.float32).take(labels)
    thickness = draw.brightness(labels, draw.between(0.1, 0.55))
    thickness *= narrowness ** draw.between(0.3, 1.3)
    phase = _optical_path(draw, cells, thickness, width)
    phase = blur(phase + 0.6 * clutter.debris(draw, width), 0.45)
    near = blur(phase, max(1.2, width * draw.amount(0.05, 0.17)))
    far = blur(phase, width * draw.amount(0.3, 1))
    image = 3 * (phase - draw.between(0.9, 1.05) * mix(near, far, draw.amount(0.03, 0.5)))
    if draw.chance(0.5):  # The thick middle of a flat cell is as light as the ground, or lighter.
        mound = blur(np.square(cells.depth.share) * draw.each(labels, 0, 1), width / 8)
        image -= draw.between(0.1, 0.7) * mound * np.exp(0.5 * draw.field(width / 2))
    image = np.where(image > 0, np.tanh(image / 1.5) * 1.5, image * draw.amount(1, 2.5))
    if draw.chance(0.8):  # Steep flanks throw a bright halo, also between neighbours.
        flanks = cells.height * thickness * draw.patches(width * draw.amount(0.7, 3), 0.5, 1.5)
        beside = ~inside | contacts(labels, 1) & draw.chance(0.7)
        halo = np.minimum(blur(flanks, draw.between(1, 2 + width / 20)), 0.4) * blur(beside, 0.7)
        image -= draw.amount(1.5, 9) * halo
    if draw.chance(0.6):  # Cells that have rounded up shine.
        is_round = np.bincount(labels.ravel()) < 4.6 * cells.depth.greatest**2
        readiness = draw.each(labels, 0, 1) ** 3 + 0.7 * is_round.take(labels)
        shining = (narrowness * readiness > draw.between(0.75, 1.5)) & inside
        ring = np.exp(
            -np.square((cells.depth.share - draw.between(0.1, 0.6)) / draw.between(0.25, 0.6))
        )
        image -= draw.between(1.5, 5) * blur(shining * ring, 1 + width / 20)
    image = image.clip(-draw.between(2, 6)) + 0.5 * clutter.debris(draw, width) * ~inside
    image += clutter.ghosts(draw, width) + clutter.ground(draw, width, 0.3)
    image += 0.15 * draw.sign() * clutter.blurred_dirt(draw, width)
    sign = 1 if draw.chance(0.95) else -1
    image = sign * clutter.focused(draw, image, 0.55 + width / 50, 0.35)
    # People draw the outline in the halo, not at the dark edge within it.
    return Picture(image, grown(labels, int(width / 20 + draw.between(0, 1))), 0.15)


def bright_field(draw: Draw, width: float) -> Picture:
    """DIC shows the slope of the phase, and defocus its curvature; a stain shows the phase."""
    cells = _culture(draw, width, 0.12, 0.45)
    inside = cells.labels > 0
    grain = cells.organelles + draw.between(0, 0.5) * inside * draw.field(draw.amount(1.5, 4))
    phase = cells.height + draw.between(0.2, 1) * np.sqrt(
        np.minimum(cells.depth.pixels / draw.amount(1, 6), 1)
    )
    phase += draw.amount(0.08, 0.6) * grain + 0.6 * clutter.debris(draw, width)
    phase = blur(phase, draw.amount(0.6, 1.5))
    if draw.chance(0.5):
        image = 5 * draw.slope(phase)
    else:
        image = draw.sign() * 5 * (phase - blur(phase, draw.amount(1, 2.5)))
    image += draw.amount(0.02, 0.8) * (phase + draw.between(0, 1) * cells.nucleus)
    image += clutter.ground(draw, width, 0.6) + clutter.ghosts(draw, width)
    return Picture(clutter.focused(draw, image, 1), cells.labels, 0.6)
