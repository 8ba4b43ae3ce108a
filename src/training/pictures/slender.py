"""Rods and lines."""

import numpy as np

from napari_clusterseg.core.arrays import Floats
from training.pictures import bodies, clutter, strokes
from training.pictures.canvas import Draw, Picture, blank, blur, contacts, depth_of, grown, mix


def _boulders(draw: Draw, width: float, cover: float) -> Floats:
    """Things too wide to be what is sought: pillars, beads, cell bodies."""
    bank = bodies.crystals(draw) if draw.chance(0.5) else bodies.ovals(draw, 1.5, 0.05)
    bank = np.minimum(bank, 1.5)
    return (bodies.scatter(draw, bank, width, cover, clumping=0, squeeze=-0.5).labels > 0).astype(
        "f4"
    )


def rods(draw: Draw, width: float) -> Picture:
    are_worms = draw.chance(0.45)
    found = (strokes.worms if are_worms else strokes.bacteria)(draw, width)
    labels, boulders = found.labels, blank()
    if draw.chance(0.35):
        boulders = _boulders(draw, width * draw.amount(2.3, 9), draw.amount(0.01, 0.1))
        labels = labels * (blur(boulders, width / 3) < 0.1)
    depth = depth_of(labels)
    radius = (
        np.minimum(found.radius, 1)
        if are_worms
        else mix(np.minimum(found.radius, 1), 1 - depth.share, 0.6)
    )
    image: Floats = draw.brightness(labels, draw.amount(0.04, 0.45)) * found.strength
    image *= (1.03 - radius**2) ** draw.amount(0.08, 0.8)
    image *= np.exp(
        draw.amount(0.02, 0.3) * draw.texture(max(1, width / 5), width * draw.amount(0.6, 3))
    )
    if draw.chance(0.15):  # Only the wall takes the stain, or a gut runs down the middle.
        image *= 1 - draw.between(0.2, 0.8) * np.exp(-np.square(radius / draw.between(0.3, 0.7)))
    if draw.chance(0.3 if are_worms else 0.55):
        image *= 1 - draw.between(0.2, 0.9) * blur(contacts(labels, 1), 0.5 + width / 20)
    if not are_worms and draw.chance(0.4):  # Cells about to divide are pinched, and yet one.
        image *= 1 - draw.between(0.05, 0.25) * draw.patches(width, 0.1, 1)
    if not are_worms and draw.chance(0.35):  # Nucleoids, and granules at the poles.
        lumps = draw.field(width * draw.amount(0.5, 1.2)) * np.minimum(2 * depth.share, 1)
        image *= np.exp(draw.between(0.08, 0.3) * lumps)
    image += draw.amount(0.5, 2) * boulders + 0.5 * clutter.specks(draw, 1.3 * width)
    if are_worms and draw.chance(0.6):  # Eggs and dirt, as wide as a worm but not long.
        eggs = _boulders(draw, width * draw.amount(0.6, 1.6), draw.amount(0.002, 0.02))
        eggs = blur(eggs * np.exp(0.3 * draw.field(width / 2)), width * draw.amount(0.05, 0.3))
        image = np.maximum(image, draw.amount(0.2, 1.1) * eggs)
    image += clutter.debris(draw, 2.5 * width) * (labels == 0) * draw.chance(0.6)
    if draw.chance(0.15 if are_worms else 0.62):  # The halo of phase contrast.
        image = blur(image, width * draw.amount(0.04, 0.2))
        image = 2 * (image - draw.between(0.5, 1.15) * blur(image, width * draw.amount(0.3, 1.5)))
        image -= draw.between(0, 1) * blur(labels > 0, width * draw.amount(1, 4))
        image = np.where(image > 0, np.tanh(image), image * draw.amount(1, 3))
        labels = grown(labels, int(width / 14 + draw.between(0, 1)))
    elif draw.chance(0.1):
        image = 0.2 * image + width / 2 * draw.slope(blur(image, 1))
    else:
        image = mix(image, clutter.glow(draw, image, width), 0.3 if are_worms else 1)
    image += clutter.ground(draw, 2 * width, 0.8) + 0.3 * clutter.blurred_dirt(draw, width / 2)
    drawn = Picture(clutter.focused(draw, image, 0.6 + width / 5), labels, min(0.5, width / 22))
    return (
        clutter.in_well(draw, drawn, width, 1)
        if draw.chance(0.45 if are_worms else 0.05)
        else drawn
    )


def lines(draw: Draw, width: float) -> Picture:
    """Vessels and neurites that fork, filaments that do not, and jagged cracks."""
    family = draw.rng.choice(3, p=[0.65, 0.22, 0.13])
    bend = draw.amount(0.001, 0.015) if family == 1 else draw.amount(0.007, 0.04)
    branching = 0 if family == 1 else draw.between(0.5, 2.2)
    found = strokes.trees(draw, width, branching=branching, bend=bend, jagged=family == 2)
    radius = np.minimum(found.radius, 1)
    image = found.strength * (1.15 - radius**2) ** (draw.between(0.1, 0.7) * min(1, width / 4))
    if width > 4 and draw.chance(0.5):  # Light glints along the middle of the wider ones.
        is_wide = np.clip(depth_of((found.labels > 0).astype(np.int32)).pixels - 2, 0, 1)
        reflex = np.exp(-np.square(radius / draw.between(0.2, 0.45))) * is_wide
        image *= 1 - draw.between(0.2, 0.9) * reflex * draw.each(found.labels, 0.2, 1)
    image *= np.exp(draw.amount(0.05, 0.45) * draw.texture(max(2, width), draw.amount(20, 100)))
    if draw.chance(0.2):
        image -= draw.between(0.2, 0.7) * blur(image, width * draw.amount(0.6, 2))
    elif draw.chance(0.4):
        image = clutter.glow(draw, image, 2 * width)
    mess = draw.amount(0.3, 1.5)
    image += clutter.ground(draw, 15, 1.3 * mess)
    if draw.chance(0.5):
        image += draw.amount(0.5, 5) * draw.field(draw.amount(150, 500))
    if draw.chance(0.65):
        mottle = draw.texture(width * draw.amount(0.5, 3), draw.amount(30, 120))
        image += mess * draw.amount(0.05, 0.4) * mottle
    if draw.chance(0.25):  # Deeper vessels, or the grain of the tissue.
        streaks = draw.fibres(width * draw.amount(0.7, 4))
        image += mess * draw.amount(0.05, 0.25) * streaks * draw.patches(120, 0.6, 1.5)
    if draw.chance(0.4):
        boulders = _boulders(draw, max(14, width * draw.amount(4, 25)), draw.amount(0.01, 0.15))
        image += draw.sign() * draw.amount(0.3, 5) * blur(boulders, draw.amount(0.7, 6))
    if draw.chance(0.4):
        image += (
            draw.sign()
            * draw.amount(0.2, 1.5)
            * draw.dots(draw.count(2, 200), draw.amount(0.6, 2.5))
        )
    if draw.chance(0.25):  # Sheen, or folds that are of the other polarity.
        folds = strokes.trees(
            draw, width * draw.amount(0.7, 3), branching=0, bend=0.02, jagged=False
        )
        image -= draw.amount(0.1, 0.8) * blur(folds.strength, width / 2) * draw.patches(60, 0.5, 1)
    image += draw.sign() * clutter.blurred_dirt(draw, 15)
    drawn = Picture(
        clutter.focused(draw, image, 0.8 + width / 5), found.labels, min(1.1, 0.15 + width / 7)
    )
    return clutter.in_well(draw, drawn, 10, draw.sign()) if draw.chance(0.1) else drawn
