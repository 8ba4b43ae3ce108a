"""Compact things: fluorescent nuclei, nuclei in stained tissue, and particles."""

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures import bodies, clutter
from training.pictures.bodies import Bodies
from training.pictures.canvas import Depth, Draw, Picture, blur, contacts, depth_of, mix
from training.pictures.cells import bordered


def picture(draw: Draw, width: float) -> Picture:
    look = (fluorescent, tissue, particles, bordered)[draw.rng.choice(4, p=[0.4, 0.33, 0.25, 0.02])]
    # Tissue may be in grey, and other things in colour.
    return look(draw, width)._replace(is_stained=draw.chance(0.85 if look is tissue else 0.03))


def _nuclei(draw: Draw, width: float, cover: float, longest: float, rough: float = 0.01) -> Bodies:
    bank = bodies.ovals(draw, draw.between(1.2, longest), draw.amount(rough, 0.12))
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


def _chromatin(draw: Draw, found: Bodies, depth: Depth, width: float) -> Floats:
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
    found = _nuclei(draw, width, draw.amount(0.015, 1.1), 2.6)
    labels, depth = found.labels, depth_of(found.labels)
    levels, faint = draw.fluorescence(labels)
    radius = mix(found.radius, 1 - depth.share, draw.between(0, 1))
    dome = (1.02 - radius**2) ** draw.amount(0.04, 0.8)
    image: Floats = levels * dome * _chromatin(draw, found, depth, width)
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
    if draw.chance(0.2):  # Nuclei of other focal planes.
        others = _nuclei(draw, width, draw.amount(0.05, 0.7), 2).labels
        image += (
            faint
            * draw.amount(0.1, 0.6)
            * blur(draw.brightness(others, 0.3), width * draw.between(0.2, 0.4))
        )
    image = clutter.glow(draw, image, width) + clutter.specks(draw, width)
    image += clutter.ground(draw, width, faint) + clutter.blurred_dirt(draw, width)
    return Picture(
        clutter.focused(draw, image, 0.7 + width / 14), labels, faint * min(1.3, width / 12)
    )


def _stroma(draw: Draw, width: float) -> Floats:
    """Cytoplasm and fibres, around 1, torn by clefts and vacuoles."""
    pattern = draw.between(0.1, 0.4) * draw.texture(
        draw.amount(1.2, 3), width * draw.amount(0.5, 3)
    )
    if draw.chance(0.6):
        streaks = draw.fibres(max(1.5, width * draw.amount(0.1, 0.5)))
        pattern += (
            draw.between(0.1, 0.5) * streaks * draw.patches(6 * width, draw.between(0.2, 0.9), 1)
        )
    stroma = np.exp(pattern) * np.exp(draw.between(0, 0.35) * draw.field(6 * width))
    for scale in (draw.amount(0.3, 1), draw.amount(1.5, 8)):
        if draw.chance(0.65):
            stroma *= 1 - draw.between(0.6, 1) * draw.patches(
                scale * width, draw.amount(0.04, 0.5), draw.amount(0.1, 1)
            )
    if draw.chance(0.3):
        stroma *= 1 - 0.9 * np.exp(
            -np.square(draw.field(width * draw.amount(1, 4)) / draw.amount(0.08, 0.3))
        )
    return stroma


def _loose_cells(draw: Draw, nuclei: Integers, stroma: Floats, width: float) -> Floats:
    """Tissue that has come apart: cytoplasm round each nucleus, and shreds that have none."""
    beyond = depth_of((nuclei == 0).astype(np.int32)).pixels / width
    reach = draw.amount(0.12, 0.6) * np.exp(draw.between(0.3, 0.8) * draw.field(width))
    cytoplasm = np.clip((reach - beyond) * width / 1.5, 0, 1)
    shreds = _nuclei(draw, width * draw.amount(0.5, 1.4), draw.amount(0.03, 0.5), 3, 0.05).labels
    cytoplasm = np.maximum(cytoplasm, draw.each(shreds, 0.4, 1) * (shreds > 0))
    whole = draw.patches(width * draw.amount(3, 10), draw.between(0.05, 0.8), 0.5)
    return stroma * mix(draw.amount(0.02, 0.6), 1.0, np.maximum(cytoplasm, whole))


def tissue(draw: Draw, width: float) -> Picture:
    """The density of haematoxylin in a section."""
    found = _nuclei(draw, width, draw.amount(0.08, 0.65), 3.2, 0.03)
    labels, depth = found.labels, depth_of(found.labels)
    level = draw.amount(0.2, 1.3) if draw.chance(0.62) else draw.amount(0.01, 0.15)
    ground = level * _stroma(draw, width)
    if draw.chance(0.4):  # Cytoplasm shrinks from the nucleus, or is denser round it.
        near = np.minimum(2 * blur(labels > 0, width * draw.amount(0.08, 0.4)), 1)
        ground *= 1 + draw.between(-0.8, 0.6) * near * draw.patches(2 * width, 0.6, 1)
    if level > 0.1 and draw.chance(0.6):
        ground = _loose_cells(draw, labels, ground, width)
    if draw.chance(0.5):  # Red cells, and slivers of nuclei that the knife only grazed.
        others = _nuclei(draw, width * draw.amount(0.4, 1.1), draw.amount(0.02, 0.3), 3).labels
        ghosts = blur(draw.brightness(others, 0.3), width * draw.amount(0.04, 0.2))
        ground += (
            min(0.02 + level, draw.between(0.06, 0.28)) * ghosts * (1 + 0.3 * draw.field(width / 4))
        )
    dense = draw.brightness(labels, draw.between(0.08, 0.4)) * _chromatin(draw, found, depth, width)
    if level < 0.15 and draw.chance(0.55):  # Beside an immunostain, the counterstain is pale.
        is_pale = draw.each(labels, 0, 1) < draw.between(0.3, 0.95)
        dense *= mix(1.0, 1.5 * level + draw.amount(0.08, 0.4), is_pale)
    # The same chromatin is the paler in a larger nucleus.
    dense *= (width / 2 / depth.greatest.clip(width / 3).take(labels)) ** draw.between(0, 0.7)
    dense *= (1.05 - found.radius**2) ** draw.amount(0.03, 0.35)
    dense *= np.exp(draw.between(0.05, 0.35) * draw.field(width))  # The knife cuts some aslant.
    if draw.chance(0.6):  # Vesicular nuclei are pale, within a membrane and round a nucleolus.
        membrane = np.exp(-depth.pixels / max(1, width * draw.between(0.05, 0.12)))
        clumps = draw.dots((256 / width) ** 2 * draw.amount(2, 10), width * draw.between(0.04, 0.1))
        pale = draw.between(-0.3 * level, 0.5) + draw.between(0.5, 1.1) * membrane * (
            1 + 0.3 * draw.field(width / 3)
        )
        dense *= mix(1.0, pale + 0.7 * clumps, draw.each(labels, 0, 1) < draw.between(0.2, 1))
    image = mix(ground, dense + mix(level, ground, draw.between(0.2, 0.7)), labels > 0)
    image *= 1 + draw.amount(0.02, 0.15) * draw.field(max(1, width * draw.amount(0.06, 0.2)))
    # A section is thicker than the depth of field, so each nucleus casts a shade round itself.
    image = np.maximum(
        image, draw.between(0.6, 1.15) * blur(image, 0.5 + width * draw.amount(0.03, 0.1))
    )
    image += 0.5 * clutter.ghosts(draw, width)
    image = clutter.focused(
        draw, image + 0.4 * clutter.specks(draw, width), 0.7 + width / 18, 0.45 + width / 80
    )
    if draw.chance(0.5):  # As light lost, which saturates, instead of as density.
        depth_of_stain = draw.amount(0.3, 1.3)
        image = -np.expm1(-depth_of_stain * image) / depth_of_stain * 1.5
    return Picture(image, labels, min(0.1, 0.03 + level / 3))


def particles(draw: Draw, width: float) -> Picture:
    """Under an electron beam: lit surfaces that hide each other, or shadows of their thickness."""
    is_surface = draw.chance(0.55)
    found = bodies.scatter(
        draw,
        bodies.crystals(draw),
        width,
        draw.amount(0.03, 1.6),
        spread=draw.amount(0.04, 0.6),
        warp=draw.between(0, 0.02),
        squeeze=draw.amount(0.03, 0.7 if is_surface else 0.25) * (1 if draw.chance(0.85) else -0.5),
        clumping=draw.between(0, 1) ** 0.5 * draw.chance(0.75),
        stacked=is_surface,
    )
    labels = found.labels
    inside, height = (labels > 0).astype(np.float32), np.sqrt(1 - found.radius**2)
    body = draw.brightness(labels, draw.amount(0.04, 0.35))
    if is_surface:
        edge = np.exp(-(1 - found.radius) / draw.amount(0.05, 0.5)) * inside
        body *= (
            draw.between(0.1, 1) + draw.between(0, 1) * edge
            if draw.chance(0.7)
            else 0.3 + 0.7 * height
        )
        body += (
            draw.between(0, 0.25)
            * width
            * draw.slope(blur(height, 1)).clip(-3 / width, 3 / width)
            * inside
        )
        shadow = np.roll(
            blur(inside, width * draw.amount(0.05, 0.4)),
            draw.rng.normal(0, width / 8, 2).astype(int),
            (0, 1),
        )
        body -= draw.between(0, 0.6) * shadow * (1 - inside)
    else:
        body *= (height + 0.05) ** draw.amount(0.03, 1)
        if draw.chance(0.25):  # A core in a shell, or a hollow.
            core = np.clip((draw.between(0.4, 0.85) - found.radius) / draw.amount(0.03, 0.2), 0, 1)
            body *= mix(draw.between(0.25, 0.7), 1.2, core if draw.chance(0.65) else 1 - core)
        if draw.chance(0.4):  # Fresnel fringes.
            body += draw.amount(0.3, 2) * (body - blur(body, draw.amount(0.8, 3)))
    if draw.chance(0.6):
        body *= 1 - draw.between(0.2, 0.9) * np.minimum(
            1.5 * blur(contacts(labels, 1), 0.5 + width / 50), 1
        )
    rough = draw.texture(draw.amount(1, 4), max(2, width * draw.amount(0.1, 0.7)))
    body += draw.amount(0.02, 0.35) * inside * rough
    if draw.chance(0.2):  # Each is built of smaller grains.
        grain = max(0.7, width * draw.amount(0.025, 0.07))
        body *= 1 + draw.between(0.1, 0.45) * (np.abs(draw.field(5 * grain)) - 0.8)
    substrate = clutter.ground(draw, width, 0.8)
    if draw.chance(0.4):
        substrate += draw.amount(0.03, 0.2) * draw.field(draw.amount(1, max(1.5, width / 8)))
    if draw.chance(0.2):  # Scratches and folds.
        creases = np.exp(-np.abs(draw.field(draw.amount(30, 120))) / draw.amount(0.02, 0.2))
        substrate += draw.sign() * draw.amount(0.05, 0.4) * creases * draw.patches(80, 0.5, 1)
    image = body + substrate * (1 - 0.7 * is_surface * inside) + 0.5 * clutter.specks(draw, width)
    drawn = Picture(clutter.focused(draw, image, 0.6 + width / 25), labels, min(0.5, width / 40))
    return clutter.lettered(draw, drawn) if draw.chance(0.5) else drawn
