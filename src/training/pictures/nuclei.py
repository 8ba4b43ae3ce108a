"""Nuclei, and how a fluorescent stain shows them."""

import numpy as np

from napari_clusterseg.core.arrays import Floats
from training.pictures import bodies, clutter
from training.pictures.bodies import Bodies
from training.pictures.canvas import Depth, Draw, Picture, blur, contacts, depth_of, mix


def laid_out(draw: Draw, width: float, cover: float, longest: float, rough: float = 0.01) -> Bodies:
    bank = bodies.ovals(draw, draw.between(1.2, longest), draw.amount(rough, 0.15))
    return bodies.scatter(
        draw,
        bank,
        width,
        cover,
        spread=draw.between(0.08, 0.35),
        warp=draw.between(rough, 0.06),
        squeeze=draw.between(0.03, 0.45),
        clumping=draw.between(0, 0.6),
        stacked=draw.chance(0.15),
    )


def chromatin(draw: Draw, found: Bodies, depth: Depth, width: float) -> Floats:
    """The pattern inside nuclei, around 1: grain, nucleoli, bright foci and a rim."""
    labels, n_nuclei = found.labels, (256 / width) ** 2
    grain = draw.texture(
        max(1, width * draw.amount(0.04, 0.15)), max(2, width * draw.amount(0.15, 0.6))
    )
    pattern = np.exp(draw.amount(0.03, 0.35) * draw.each(labels, 0.5, 1.4) * grain)
    if draw.chance(0.45):
        nucleoli = draw.dots(n_nuclei * draw.amount(1, 5), width * draw.between(0.05, 0.13))
        pattern *= 1 - draw.between(0.25, 0.9) * np.minimum(1.5 * nucleoli, 1) * np.minimum(
            2.5 * depth.share, 1
        )
    if draw.chance(0.35):
        foci = draw.dots(n_nuclei * draw.amount(2, 20), width * draw.between(0.02, 0.07))
        pattern += draw.amount(0.2, 2) * draw.each(labels, 0, 1.3) * foci
    if draw.chance(0.1):  # One or two knots hold most of the light.
        knots = draw.dots(n_nuclei * draw.amount(0.7, 3), width * draw.between(0.08, 0.2))
        pattern += draw.amount(0.7, 5) * knots * np.minimum(2 * depth.share, 1)
    if draw.chance(0.2):
        pattern *= 1 + draw.amount(0.1, 1) * np.exp(-depth.share / draw.between(0.1, 0.3))
    if draw.chance(0.12):  # Some are folded into lobes.
        creases = np.exp(-np.square(draw.field(width * draw.between(0.4, 0.8)) / 0.25))
        pattern *= 1 - draw.between(0.2, 0.6) * creases * (draw.each(labels, 0, 1) < 0.5)
    if draw.chance(0.15):  # Some are in mitosis, and show only their chromosomes.
        threads = draw.patches(
            max(1.5, width * draw.amount(0.1, 0.25)), draw.between(0.35, 0.7), 0.8
        )
        pattern = mix(pattern, 0.3 + 1.8 * threads, draw.each(labels, 0, 1) < 0.2)
    return pattern


def fluorescent(draw: Draw, width: float) -> Picture:
    found = laid_out(draw, width, draw.amount(0.015, 1.1), 2.8)
    labels, depth = found.labels, depth_of(found.labels)
    levels, faint = draw.fluorescence(labels)
    radius = mix(found.radius, 1 - depth.share, draw.between(0, 1))
    dome = (1.02 - radius**2) ** draw.amount(0.04, 0.8)
    image: Floats = levels * dome * chromatin(draw, found, depth, width)
    # People draw a nucleus out to where its light fades.
    image *= np.minimum(depth.pixels / (0.7 + width * draw.between(0, 0.09)), 1)
    if draw.chance(0.35):
        image *= 1 - draw.between(0.1, 0.6) * blur(contacts(labels, 1), 0.5 + width / 40)
    if draw.chance(0.25):
        image = mix(
            image, blur(image, width * draw.between(0.05, 0.13)), draw.patches(2 * width, 0.3, 0.6)
        )
    if draw.chance(0.25):  # The stain shows faintly in the cytoplasm.
        near = blur(labels > 0, width * draw.amount(0.3, 0.9)) * np.exp(0.6 * draw.field(width))
        near = np.minimum(5 * near, 1) * (1 + 0.2 * draw.field(width / 5))
        image += faint * draw.amount(0.05, 0.4) * near
    if draw.chance(0.2):  # Shreds of cytoplasm, far fainter than any nucleus.
        shreds = draw.patches(width * draw.amount(0.7, 2), draw.amount(0.01, 0.1), 1)
        shreds *= np.exp(0.4 * draw.field(width / 4))
        image += faint * draw.amount(0.015, 0.12) * shreds
    if draw.chance(0.2):  # Nuclei of other focal planes.
        others = laid_out(draw, width, draw.amount(0.05, 0.7), 2).labels
        image += (
            faint
            * draw.amount(0.1, 0.6)
            * blur(draw.brightness(others, 0.3), width * draw.between(0.2, 0.4))
        )
    image = clutter.glow(draw, image, width) + clutter.specks(draw, width)
    image += clutter.ground(draw, width, faint) + clutter.blurred_dirt(draw, width)
    image += clutter.flares(draw, width)
    return Picture(
        clutter.focused(draw, image, 0.7 + width / 14), labels, faint * min(1.3, width / 12)
    )
