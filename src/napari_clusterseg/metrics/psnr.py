"""Peak signal-to-noise ratios of images painted with their segments' mean colours."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats, Integers
from napari_clusterseg.core.image import as_array, is_alpha, shown_through
from napari_clusterseg.core.noise import full_scale
from napari_clusterseg.metrics.overlap import short_codes
from napari_clusterseg.metrics.truth import as_labels, both, whole_numbers

_ROUNDING = 1e-20  # of the squared peak; the mean of equal floats is not quite their value


def fidelity_psnr(image: Any, labels: Any) -> float:
    """How close an image is to its segments' means. Compare it at equal counts of segments.

    Parameters
    ----------
    image : array
        With any channels last. The peak is 255 for 8 bits, else the image's range.
    labels : Result or integer array

    Returns
    -------
    float
        In dB; infinite if every segment is flat.

    Examples
    --------
    >>> round(fidelity_psnr(np.uint8([[0, 10, 200, 210]]), [[1, 1, 2, 2]]), 2)
    34.15
    """
    frame = _frame(image, labels)
    return psnr_of_frames([frame], frame[1])


def stability_psnr(image: Any, labels: Any, noisy_image: Any, noisy_labels: Any) -> float:
    """How close the painted segments of an image and of its noisy copy are.

    Parameters
    ----------
    image, labels, noisy_image, noisy_labels
        As for `fidelity_psnr`. Pass the clean image twice to measure the labels' change alone.

    Returns
    -------
    float
        In dB; infinite if the two are painted alike.

    Examples
    --------
    >>> image = np.uint8([[0, 10, 200, 210]])
    >>> round(stability_psnr(image, [[1, 1, 2, 2]], image + 5, [[2, 2, 1, 1]]), 2)
    34.15
    """
    clean, noisy = _frame(image, labels), _frame(noisy_image, noisy_labels)
    if clean[1].shape != noisy[1].shape:
        raise ValueError(
            f"The image has shape {np.shape(image)} and the noisy one {np.shape(noisy_image)}. "
            "They must agree."
        )
    pairs = zip(_painted(*clean), _painted(*noisy), strict=True)
    return _decibels((first[1] - second[1] for first, second in pairs), clean[1])


def channels_last(image: Any, shape: tuple[int, ...], axes: str | None = None) -> AnyArray:
    """An image as (*shape, n_channels), without any alpha. `axes` may place its channels."""
    image = as_array(image, "image")
    if image.shape == shape:
        return image[..., None]
    named = [axes.upper().index("C")] if axes and "C" in axes.upper() else []
    for axis in (*named, len(shape), 0):
        if image.shape[:axis] + image.shape[axis + 1 :] == shape:
            image = np.moveaxis(image, axis, -1)
            has_alpha = image.shape[-1] == 4 and is_alpha(image[..., 3])
            return shown_through(image[..., :3], image[..., 3:]) if has_alpha else image
    raise ValueError(
        f"The labels have shape {shape} and the image {image.shape}. "
        "They must agree, with any channels last."
    )


def psnr_of_frames(frames: Iterable[Any], image: AnyArray) -> float:
    """Pool the (labels, pixels, scored) of an image's frames, each painted with its own means."""
    errors = (own - means for frame in frames for own, means in _painted(*frame))
    return _decibels(errors, image)


def _frame(image: Any, given: Any) -> tuple[Integers, np.ndarray, Booleans | None]:
    labels, finite = whole_numbers(np.asarray(as_labels(given, "labels array")), "labels")
    axes = given.image.axes if hasattr(given, "image") else None
    pixels = np.asarray(channels_last(image, labels.shape, axes))
    return labels, pixels, both(finite, getattr(given, "scored", None))


def _painted(
    labels: Integers, pixels: np.ndarray, scored: Booleans | None
) -> Iterator[tuple[Floats, Floats]]:
    """For each channel, its values and the mean of each one's segment; NaN where left out."""
    usable = (np.isfinite(pixels).all(axis=-1) & (True if scored is None else scored)).ravel()
    segments = (short_codes(labels.ravel())[1] + 1) * usable
    sizes = np.bincount(segments).clip(1)
    for channel in np.moveaxis(pixels, -1, 0):
        values = np.where(usable, channel.ravel(), np.float64("nan"))
        yield values, (np.bincount(segments, values) / sizes)[segments]


def _decibels(errors: Iterable[Floats], image: AnyArray) -> float:
    total = count = 0.0
    for error in errors:
        known = error[~np.isnan(error)]
        total, count = total + float(known @ known), count + len(known)
    if not count:
        raise ValueError("No pixel is left for the PSNR: each one is masked or not finite.")
    low, high = full_scale(image)
    share = total / count / (high - low) ** 2
    return -10 * math.log10(share) if share > _ROUNDING else math.inf
