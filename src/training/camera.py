"""Spoil a batch of clean pictures as a camera would, and scale it as `find_objects` will.

This is done as a batch is drawn, so that each use of a picture gives a new one at little cost.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional


def between(like: Tensor, low: float, high: float) -> Tensor:
    """A uniform amount for each picture of the batch."""
    return torch.empty(len(like), 1, 1, 1).uniform_(low, high)


def amount(like: Tensor, low: float, high: float) -> Tensor:
    return between(like, math.log(low), math.log(high)).exp()


def chance(like: Tensor, share: float) -> Tensor:
    return between(like, 0, 1) < share


def turned(planes: Tensor) -> Tensor:
    """Each picture in one of the square's eight positions."""
    planes = torch.where(chance(planes, 0.5), planes.flip(2), planes)
    planes = torch.where(chance(planes, 0.5), planes.flip(3), planes)
    return torch.where(chance(planes, 0.5), planes.transpose(2, 3), planes).contiguous()


def _smoothed(images: Tensor) -> Tensor:
    return functional.avg_pool2d(images, 3, 1, 1, count_include_pad=False)


def _grain(images: Tensor) -> Tensor:
    """Noise of about unit deviation: white, smoothed, or enlarged as a zoom enlarges it."""
    # Where few photons are counted, the noise has a long bright tail.
    skew = torch.where(chance(images, 0.25), between(images, 0.2, 1), 0.01)
    white = ((skew * torch.randn(images.shape) - skew**2 / 2).exp() - 1) / skew / (1 + skew)
    part = int(images.shape[2] / amount(images, 1.1, 2.5)[0])
    enlarged = functional.interpolate(white[..., :part, :part], images.shape[2:], mode="bilinear")
    smoothed = torch.lerp(
        white, 1.7 * _smoothed(white), between(images, 0, 1) * chance(images, 0.4)
    )
    return torch.where(chance(images, 0.15), enlarged * part / images.shape[2] * 1.3, smoothed)


def _noise(images: Tensor, brightness: Tensor, most: Tensor) -> Tensor:
    """Read and shot noise, with a camera's stripes."""
    deviation = most * torch.where(
        chance(images, 0.33), between(images, 0.3, 1), amount(images, 0.015, 0.6)
    )
    shot = between(images, 0, 1) * chance(images, 0.6)
    stripes = torch.randn_like(images[..., :1]) * between(images, 0, 0.4) * chance(images, 0.08)
    spread = deviation * (1 - shot + shot * brightness.clamp(0.03, 2)).sqrt()
    return spread * (_grain(images) + stripes)


def photographed(images: Tensor, most_noise: Tensor, keeps_scale: Tensor) -> Tensor:
    """(n, 1, y, x) pictures with their median near 0, and their extremes near 1 or -1.

    Where `keeps_scale`, the network may learn that what is faint on that scale is no object.
    """
    knots = torch.randn(len(images), 1, 3, 3)
    lighting = functional.interpolate(knots, images.shape[2:], mode="bicubic")
    low = images.amin((2, 3), keepdim=True)
    gamma = torch.where(chance(images, 0.3), amount(images, 0.7, 1.4), 1)
    images = (images - low + 0.1) ** gamma * (
        lighting * between(images, -0.3, 0.3).clamp(min=0)
    ).exp()
    ranked = images[:, :, 4::8, 4::8].flatten(2).sort().values[..., None, None]
    floor, median = (ranked[:, :, ranked.shape[2] // part] for part in (20, 2))
    images = images + _noise(images, images - floor, most_noise)
    saturation = torch.where(chance(images, 0.15), median + amount(images, 0.8, 2.5), math.inf)
    black = torch.where(chance(images, 0.08), floor + between(images, 0, 0.1), -math.inf)
    images = images.clamp(black, saturation)
    step = most_noise * amount(images, 0.02, 0.7)
    images = torch.where(chance(images, 0.2), (images / step).round() * step, images) - median
    # Mostly the picture has objects somewhere, even if this crop does not.
    least = torch.where(chance(images, 0.85), 0.8, 1e-3)
    span = _smoothed(images).abs().amax((2, 3), keepdim=True).clamp(min=least)
    # A crop's range is not the whole picture's, from which the scale is taken.
    is_typical = chance(images, 0.7) | keeps_scale
    gain = torch.where(is_typical, amount(images, 0.6, 1.5), amount(images, 0.07, 3))
    images = images * (gain / span) + between(images, -0.5, 0.5) * between(images, 0, 1) ** 3
    impulses = torch.rand_like(images) < amount(images, 1e-4, 0.02) * chance(images, 0.12)
    heat = torch.where(chance(images, 0.5), 1.5, amount(images, 1.5, 15))
    return torch.where(impulses, heat * torch.randn(images.shape), images)
