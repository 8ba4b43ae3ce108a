"""The density of haematoxylin in a section or a smear."""

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from training.pictures import clutter, nuclei
from training.pictures.bodies import Bodies
from training.pictures.canvas import Draw, Picture, blur, depth_of, mix


def picture(draw: Draw, width: float) -> Picture:
    longest = 7 if draw.chance(0.25) else 3
    found = nuclei.laid_out(draw, width, draw.amount(0.06, 0.65), longest, 0.03)
    labels, has_stroma = found.labels, draw.chance(0.62)
    level = draw.amount(0.25, 1.3) if has_stroma else draw.amount(0.01, 0.12)
    ground = level * _stroma(draw, width)
    if has_stroma:
        ground = _with_cytoplasm(draw, labels, ground, width)
    elif draw.chance(0.25):  # In a smear, each nucleus lies somewhere in a round cell.
        offset = draw.rng.normal(0, width / 7, 2).astype(int)
        near = blur(labels > 0, width * draw.between(0.25, 0.5))
        cells = np.clip((np.roll(near, offset, (0, 1)) - draw.amount(0.05, 0.3)) * 25, 0, 1)
        level = draw.between(0.16, 0.55)
        ground += level * cells * np.exp(draw.amount(0.05, 0.25) * draw.texture(1.5, width))
    if draw.chance(0.5):  # Red cells, and slivers of nuclei that the knife only grazed.
        others = nuclei.laid_out(draw, width * draw.amount(0.4, 1.1), draw.amount(0.02, 0.3), 3)
        ghosts = blur(draw.brightness(others.labels, 0.3), width * draw.amount(0.04, 0.2))
        ghosts *= 1 + 0.3 * draw.field(width / 4)
        ground += min(0.02 + level / 2, draw.between(0.06, 0.28)) * ghosts
    dense = _density(draw, found, level, width)
    image = mix(ground, dense + mix(level, ground, draw.between(0.1, 0.6)), labels > 0)
    image *= 1 + draw.amount(0.02, 0.15) * draw.field(max(1, width * draw.amount(0.06, 0.2)))
    # A section is thicker than the depth of field, so parts of it are blurred, and each nucleus
    # casts a shade round itself.
    unfocused = blur(image, 0.5 + width * draw.amount(0.04, 0.13))
    image = mix(image, unfocused, draw.patches(1.5 * width, draw.between(0.05, 0.8), 1.5))
    image = np.maximum(image, draw.between(0.5, 1.1) * unfocused)
    image += 0.5 * clutter.ghosts(draw, width) + 0.4 * clutter.specks(draw, width)
    image = clutter.focused(draw, image, 0.6 + width / 22, 0.4)
    if draw.chance(0.6 if has_stroma else 0.3):  # As light lost, which saturates.
        depth_of_stain = draw.amount(0.3, 1.3)
        image = -np.expm1(-depth_of_stain * image) / depth_of_stain * 1.5
    return Picture(image, labels, min(0.08, 0.025 + level / 3))


def _density(draw: Draw, found: Bodies, level: float, width: float) -> Floats:
    """Of the nuclei alone, around 1, beside a stroma of this `level`."""
    labels, depth = found.labels, depth_of(found.labels)
    dense = draw.brightness(labels, draw.between(0.08, 0.4))
    dense *= nuclei.chromatin(draw, found, depth, width).clip(0) ** draw.between(0.3, 1)
    if level < 0.15 and draw.chance(0.75):  # On a clear ground, even the palest show.
        is_pale = draw.each(labels, 0, 1) < draw.between(0.2, 0.9)
        paleness = 1.5 * level + draw.amount(0.08, 0.4) * draw.each(labels, 0.6, 1.6)
        dense *= mix(1.0, paleness, is_pale)
    # The same chromatin is the paler in a larger nucleus.
    dense *= (width / 2 / depth.greatest.clip(width / 3).take(labels)) ** draw.between(0, 0.7)
    dense *= (1.03 - found.radius**2) ** draw.amount(0.03, 0.4 if level > 0.15 else 0.8)
    dense *= np.exp(draw.between(0.05, 0.45) * draw.field(width))  # The knife cuts some aslant.
    if draw.chance(0.6):  # Vesicular nuclei are pale, within a membrane and round a nucleolus.
        membrane = np.exp(-depth.pixels / max(1, width * draw.between(0.05, 0.12)))
        membrane *= draw.between(0.5, 1.1) * (1 + 0.4 * draw.field(width / 3))
        clumps = draw.dots((256 / width) ** 2 * draw.amount(2, 10), width * draw.between(0.04, 0.1))
        pale = draw.between(-0.45 * level, 0.5) + membrane + 0.7 * clumps
        dense *= mix(1.0, pale, draw.each(labels, 0, 1) < draw.between(0.1, 1))
    return dense


def _stroma(draw: Draw, width: float) -> Floats:
    """Cytoplasm and fibres, around 1, torn by clefts and vacuoles."""
    grain = draw.texture(draw.amount(1.2, 3), width * draw.amount(0.5, 3))
    pattern = draw.between(0.1, 0.35) * grain + draw.between(0, 0.35) * draw.field(6 * width)
    if draw.chance(0.6):
        streaks = draw.fibres(max(1.5, width * draw.amount(0.1, 0.5)))
        streaks *= draw.patches(6 * width, draw.between(0.2, 0.9), 1)
        pattern += draw.between(0.1, 0.45) * streaks
    stroma = np.exp(pattern)
    for scale in (draw.amount(0.3, 1), draw.amount(1.5, 8)):
        if draw.chance(0.7):
            gaps = draw.patches(scale * width, draw.amount(0.04, 0.5), draw.amount(0.1, 1))
            stroma *= 1 - draw.between(0.6, 1) * gaps
    if draw.chance(0.6):  # Clefts, or a lace of membranes.
        seams = np.exp(-np.square(draw.field(width * draw.amount(0.7, 4)) / draw.amount(0.08, 0.3)))
        seams *= draw.patches(2 * width, draw.between(0.3, 0.9), 1)
        stroma = stroma * (1 - 0.9 * seams) if draw.chance(0.5) else stroma + 0.5 * seams
    return stroma


def _with_cytoplasm(draw: Draw, labels: Integers, stroma: Floats, width: float) -> Floats:
    """Cytoplasm round each nucleus, denser or paler than the rest, and shreds that have none."""
    beyond = depth_of((labels == 0).astype(np.int32)).pixels / width
    reach = draw.amount(0.1, 0.6) * np.exp(draw.between(0.3, 0.9) * draw.field(width))
    cytoplasm = np.clip((reach - beyond) * width / draw.amount(1, 3), 0, 1)
    if draw.chance(0.35):
        return stroma * (1 + draw.between(-0.7, 0.6) * cytoplasm * draw.patches(2 * width, 0.6, 1))
    shreds = nuclei.laid_out(draw, width * draw.amount(0.5, 1.4), draw.amount(0.03, 0.5), 4, 0.08)
    cytoplasm = np.maximum(cytoplasm, draw.each(shreds.labels, 0.4, 1) * (shreds.labels > 0))
    whole = draw.patches(width * draw.amount(3, 10), draw.between(0.05, 0.8), 0.5)
    whole *= draw.between(0.5, 1)
    dense = mix(stroma, float(np.quantile(stroma[::8, ::8], 0.7)), draw.between(0, 0.8))
    return mix(stroma * mix(draw.amount(0.02, 0.6), 1.0, whole), dense, cytoplasm)
