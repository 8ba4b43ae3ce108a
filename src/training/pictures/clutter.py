"""What a picture holds besides its objects: uneven ground, dirt, a well's edge, lettering."""

import string

import cv2
import numpy as np

from napari_clusterseg.core.arrays import Floats
from training.pictures.canvas import COLUMNS, ROWS, SHAPE, SIDE, Draw, Picture, blank, blur, mix


def ground(draw: Draw, width: float, strength: float = 1) -> Floats:
    """Haze, texture, steps and streaks, each in only some pictures."""
    image = blank()
    if draw.chance(0.6):
        image += draw.amount(0.02, 0.6) * draw.field(draw.amount(4, 15) * max(width, 15))
    if draw.chance(0.4):
        image += draw.amount(0.01, 0.13) * draw.texture(draw.amount(1, 5), draw.amount(6, 60))
    if draw.chance(0.12):
        steps = draw.patches(draw.amount(100, 300), draw.between(0.1, 0.9), draw.amount(0.02, 0.5))
        image += draw.amount(0.05, 0.5) * steps
    if draw.chance(0.08):
        image += draw.amount(0.02, 0.1) * draw.fibres(draw.amount(1.5, 8))
    return strength * image


def specks(draw: Draw, width: float) -> Floats:
    """Dirt that is much smaller than the objects, or nothing."""
    if width < 9 or draw.chance(0.6):
        return blank()
    sigma = draw.amount(0.5, max(0.6, width / 16))
    return draw.amount(0.15, 2.5) * draw.dots(draw.count(1, 40), sigma)


def debris(draw: Draw, width: float) -> Floats:
    """Ragged crumbs, scattered or in heaps, or nothing."""
    if width < 9 or draw.chance(0.4):
        return blank()
    grain = max(1.5, width * draw.amount(0.06, 0.2))
    crumbs = draw.patches(grain * draw.amount(1, 2.5), draw.amount(0.002, 0.05), 0.6)
    if draw.chance(0.5):
        heaps = draw.patches(width * draw.amount(0.5, 1.3), draw.amount(0.003, 0.04), 0.5)
        crumbs = np.maximum(crumbs, heaps * draw.patches(grain, 0.6, 1))
    crumbs *= np.exp(0.4 * draw.field(grain))
    return draw.amount(0.1, 0.9) * crumbs + specks(draw, width) / 2


def flares(draw: Draw, width: float) -> Floats:
    """Bright dirt just out of focus, as wide as an object but with no edge, or nothing."""
    if draw.chance(0.85):
        return blank()
    light = draw.dots(draw.count(1, 8), min(width * draw.amount(0.3, 0.9), 40))
    light += 0.5 * blur(light, min(width, 40))
    speckle = np.exp(draw.between(0.1, 0.6) * draw.field(max(1.5, width / 6)) * draw.chance(0.4))
    return draw.amount(0.5, 8) * light * speckle


def blurred_dirt(draw: Draw, width: float) -> Floats:
    """Things far out of focus, or nothing."""
    if draw.chance(0.85):
        return blank()
    return draw.amount(0.2, 5) * draw.dots(
        draw.count(1, 5), min(draw.amount(0.5, 2) * width + 4, 60)
    )


def ghosts(draw: Draw, width: float) -> Floats:
    """The faint rings and shadows of dust on other surfaces, or nothing."""
    image = blank()
    for _ in range(draw.count(1, 14) * draw.chance(0.6)):
        y, x = draw.between(0, SIDE), draw.between(0, SIDE)
        radius = min(width, 60) * draw.amount(0.15, 1.3) + 2
        beyond = (np.hypot(ROWS - y, COLUMNS - x) - radius) / draw.between(1, 1.5 + radius / 6)
        ring = np.cos(beyond + draw.between(0, 7)) / (1 + np.square(beyond / 2))
        image += draw.amount(0.02, 0.2) * (ring + draw.between(-0.5, 0.5) * (beyond < 0))
    return image


def empty_field(draw: Draw, width: float) -> Picture:
    """No objects, and so nothing but the ground and its noise to set the scale."""
    image = ground(draw, width) + 0.3 * blurred_dirt(draw, 2 * width + 10)
    image += draw.amount(0.01, 0.3) * draw.field(draw.amount(1, 2 + width / 2)) * draw.chance(0.6)
    if draw.chance(0.2):  # A camera's rows differ in gain, or its quarters or a mosaic's tiles.
        rows = draw.field(draw.amount(1, 6))[:, :1]
        tiles = draw.rng.normal(size=(9, 9))[*(np.indices(SHAPE) + 20) // draw.count(32, 160)]
        image += draw.amount(0.02, 0.5) * (rows if draw.chance(0.6) else tiles)
    if draw.chance(0.3):
        image = compressed(draw, image, draw.amount(4, 60))
    image /= image.std() * draw.amount(2, 8) + 1e-3
    return Picture(image, np.zeros(SHAPE, np.int32), draw.amount(0.05, 3), draw.chance(0.1))


def compressed(draw: Draw, image: Floats, n_levels: float) -> Floats:
    """Saved as a JPEG whose range has this many grey levels."""
    low, step = image.min(), (np.ptp(image) + 1e-6) / n_levels
    quality = [cv2.IMWRITE_JPEG_QUALITY, draw.count(25, 90)]
    saved = cv2.imencode(".jpg", np.rint((image - low) / step).astype(np.uint8), quality)[1]
    return low + step * np.asarray(cv2.imdecode(saved, cv2.IMREAD_GRAYSCALE), np.float32)


def with_margin(draw: Draw, picture: Picture) -> Picture:
    """Blank strips or corners, as registration and stitching leave them."""
    turn, outside = draw.between(-0.8, 0.8) * draw.chance(0.5), np.zeros(SHAPE, bool)
    for angle in turn + np.pi / 2 * draw.rng.choice(4, draw.count(1, 4), replace=False):
        distance = (ROWS - SIDE / 2) * np.sin(angle) + (COLUMNS - SIDE / 2) * np.cos(angle)
        outside |= distance > SIDE * draw.between(0.1, 0.55)
    sign = draw.sign()
    level = sign * (np.quantile(sign * picture.image[::4, ::4], 0.98) + draw.amount(0.05, 4))
    return picture._replace(
        image=mix(picture.image, float(level), outside), labels=picture.labels * ~outside
    )


def focused(draw: Draw, image: Floats, most: float, least: float = 0.45) -> Floats:
    """Blur by `least` to `most` pixels, in some pictures more on one side."""
    sharp = blur(image, draw.amount(least, most))
    if draw.chance(0.2):
        return mix(sharp, blur(sharp, most), draw.patches(120, 0.4, 1.0))
    if draw.chance(0.08):  # Sharpened for print.
        return sharp + draw.between(0.3, 1.2) * (sharp - blur(sharp, draw.amount(1, 3)))
    return sharp


def glow(draw: Draw, image: Floats, width: float) -> Floats:
    """Add light from above and below the focal plane."""
    if draw.chance(0.4):
        return image
    return image + draw.amount(0.05, 0.9) * blur(image, draw.amount(0.15, 1.2) * width)


def in_well(draw: Draw, picture: Picture, width: float, sign: int) -> Picture:
    """Shade the picture towards a round or square wall. `sign` points to the black beyond it."""
    radius, power = min(width, 15) * draw.amount(8, 35), draw.amount(2, 6)
    y, x = SIDE / 2 + draw.rng.uniform(-0.7, 0.7, 2).astype(np.float32) * radius
    distance = (np.abs((ROWS - y) / radius) ** power + np.abs((COLUMNS - x) / radius) ** power) ** (
        1 / power
    )
    inside = np.clip((1 - distance) * draw.amount(15, 120) + 0.5, 0, 1)
    vignette = (
        1 - draw.between(0, 0.75) * np.minimum(np.hypot(ROWS - y, COLUMNS - x) / radius, 1.1) ** 2
    )
    black = sign * (draw.amount(0.1, 3) + float(np.quantile(sign * picture.image[::4, ::4], 0.99)))
    image = black + (picture.image - black) * inside * vignette
    return picture._replace(
        image=image, labels=picture.labels * (inside > 0.5), noise=picture.noise / 3
    )


def lettered(draw: Draw, picture: Picture) -> Picture:
    """Print captions and a scale bar over the picture, as in a published figure."""
    image, labels = picture.image.copy(), picture.labels.copy()
    low, high = np.quantile(image[::4, ::4], [0.01, 0.99]).tolist()
    for _ in range(draw.count(1, 3)):
        ink, paper = (low - draw.between(0, 1), high + draw.between(0, 1))[:: draw.sign()]
        letters = "".join(
            draw.rng.choice(list(string.ascii_letters + 3 * "0125 "), draw.count(1, 8))
        )
        text = f"({letters[0]})" if draw.chance(0.3) else letters
        font, scale = int(draw.rng.choice([0, 2, 3, 4])), draw.amount(0.3, 1.8)
        weight = max(1, round(scale * draw.between(1, 3)))
        (length, height), _ = cv2.getTextSize(text, font, scale, weight)
        x, y = draw.rng.integers(0, SIDE - 10, 2).tolist()
        if draw.chance(0.3):  # In a corner.
            x, y = draw.rng.choice([2, SIDE - length]), draw.rng.choice([height + 2, SIDE - 4])
        if draw.chance(0.55):
            pad = int(height * draw.between(0.3, 1))
            box = np.s_[max(0, y - height - pad) : y + 2 * pad, max(0, x - pad) : x + length + pad]
            image[box], labels[box] = paper, 0
        marks = np.zeros(SHAPE, np.uint8)
        cv2.putText(marks, text, (int(x), int(y)), font, scale, 255, weight, cv2.LINE_AA)
        if draw.chance(0.5):
            top = y + height // 3
            marks[
                top : top + draw.count(1, 3 + height / 2), x : x + int(length * draw.amount(0.6, 2))
            ] = 255
        image = mix(image, ink, blur(marks, 0.5) / 255)
    return picture._replace(image=image, labels=labels)
