"""Changes that make an (image, truth) pair look as if another microscope had taken it."""

import io

import numpy as np
import PIL.Image
from scipy import ndimage


def unit(image):
    return (image.astype(np.float32) - image.min()) / np.ptp(image)


def as_bytes(image):
    return np.round(255 * np.clip(image, 0, 1)).astype(np.uint8)


def on_values(change):
    return lambda image, truth: (change(unit(image)), truth)


def lit(change):
    """`change` takes the values, and Y and X from -1 to 1."""

    def apply(image, truth):
        y, x = np.meshgrid(*(np.linspace(-1, 1, n) for n in truth.shape), indexing="ij")
        channels = (...,) + (None,) * (image.ndim - 2)
        return change(unit(image), y[channels], x[channels]), truth

    return apply


def halved(image, truth):
    image, truth = (each[: len(each) // 2 * 2, : each.shape[1] // 2 * 2] for each in (image, truth))
    return sum(image[y::2, x::2] / 4 for y in (0, 1) for x in (0, 1)), truth[::2, ::2]


def enlarged(factor):
    def apply(image, truth):
        image, truth = cropped(768 // factor, 0.75)(image, truth)
        zoom = (factor, factor, 1)[: image.ndim]
        image = ndimage.zoom(unit(image), zoom, order=1, mode="nearest", grid_mode=True)
        noise = np.random.default_rng(0).normal(0, 0.01, image.shape)
        return image + noise, truth.repeat(factor, 0).repeat(factor, 1)

    return apply


def cropped(side, rank):
    """The square at this rank of fullness, among those with 1% to 90% foreground."""

    def apply(image, truth):
        starts = (range(0, max(n - side, 0) + 1, 16) for n in truth.shape)
        rows, columns = ([slice(at, at + side) for at in along] for along in starts)
        squares = [(row, column) for row in rows for column in columns]
        squares = [each for each in squares if 0.01 < truth[each].mean() < 0.9] or squares
        squares.sort(key=lambda each: truth[each].mean())
        chosen = squares[round(rank * (len(squares) - 1))]
        return image[chosen], truth[chosen]

    return apply


def as_jpeg(image):
    file = io.BytesIO()
    PIL.Image.fromarray(as_bytes(image)).save(file, "JPEG", quality=50)
    return np.asarray(PIL.Image.open(file))


def tinted(image):
    return as_bytes(image[..., None] * [0.1, 0.4, 1] if image.ndim == 2 else image * [1, 0.9, 0.7])


def bordered(image, truth):
    """As stitching or registration leaves it: zeros beside a camera's offset."""
    margins = [(0, len(truth) // 8), (truth.shape[1] // 10, 0), (0, 0)]
    return np.pad(0.2 + unit(image), margins[: image.ndim]), np.pad(truth, margins[:2])


CHANGES = {
    "half the size": halved,
    "twice the size": enlarged(2),
    "four times the size": enlarged(4),
    "48-pixel crop": cropped(48, 0.5),
    "emptiest 128-pixel crop": cropped(128, 0),
    "fullest 96-pixel crop": cropped(96, 1),
    "inverted": on_values(lambda x: 1 - x),
    "gamma 0.5": on_values(np.sqrt),
    "gamma 2": on_values(np.square),
    "Poisson, 20 photons": on_values(lambda x: np.random.default_rng(0).poisson(20 * x)),
    "16 bits with an offset": on_values(lambda x: (2000 + 3000 * x).astype(np.uint16)),
    "saturated": on_values(lambda x: np.minimum(x, np.quantile(x, 0.92))),
    "ramp": lit(lambda values, y, x: values + 0.3 * x + 0.1 * y),
    "vignette": lit(lambda values, y, x: (values + 0.3) * (1 - 0.3 * (y**2 + x**2))),
    "a bright speck": lit(lambda values, y, x: values + 8 * np.exp(-(y**2 + x**2) / 0.002)),
    "JPEG": on_values(as_jpeg),
    "tinted": on_values(tinted),
    "black borders": bordered,
}
