"""What the network is asked, and how its answers are marked.

It is always told the kind, and whether the picture shows the density of a stain. It looks only for
bright objects. As the finder it is also told their width, and gives foreground, depth inside the
object, and contact between two objects. As the scout it gives, for each 8x8 square, whether an
object is there and the usual width. Some of the scout's pictures are inverted, and then it must
find nothing: that is how polarity is told.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from training import camera
from training.pictures import SPECIMENS


class Batch(NamedTuple):
    planes: Tensor
    """(n, 3, y, x): the picture, depth in 0..1, and contact."""
    width: Tensor
    """(n, 1, 1, 1), as are the rest."""
    noise: Tensor
    kind: Tensor
    any_width: Tensor
    is_stained: Tensor


def loss(network: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]], batch: Batch) -> Tensor:
    planes = camera.turned(batch.planes)
    keeps_scale = (batch.is_stained > 0) | (batch.kind == list(SPECIMENS).index("spots"))
    pictures = camera.photographed(planes[:, :1], batch.noise, keeps_scale)
    scouts = torch.maximum(batch.any_width, camera.chance(pictures, 0.4))
    is_bright = 1 - scouts * camera.chance(pictures, 0.27) * (1 - batch.is_stained)
    octaves = (batch.width / 12).log2()
    # The scout errs too, and sometimes by far.
    error = torch.where(camera.chance(pictures, 0.2), 0.7, 0.25) * torch.randn_like(octaves)
    told = (octaves + error) * (1 - scouts)
    kinds = batch.kind == torch.arange(len(SPECIMENS))[:, None, None]
    conditions = torch.cat([told, 2.0 * kinds, 2 * scouts, 2 * batch.is_stained], 1).flatten(1)
    maps, opinion = network(pictures * (2 * is_bright - 1), conditions)

    depth, contact = planes[:, 1:2], planes[:, 2:]
    inside = (depth > 0).float()
    finding = _cross_entropy(maps[:, :1], inside)
    finding += 2 * (maps[:, 1:2].sigmoid() - depth).abs() * (inside + 0.1)
    finding += _cross_entropy(maps[:, 2:], contact) * (inside + 0.2) * (1 + contact)
    present = functional.max_pool2d(inside, 8) * is_bright
    scouting = (
        _cross_entropy(opinion[:, :1], present) + 1.2 * present * (opinion[:, 1:] - octaves).abs()
    )
    errors = (
        _mean(finding) * is_bright * (1 - 0.7 * batch.any_width) + _mean(scouting) * 0.6 * scouts
    )
    # A picture of few objects counts nearly as much as a crowded one.
    return (errors / (_mean(inside) + 0.09)).mean() / 3


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none")


def _mean(maps: Tensor) -> Tensor:
    return maps.mean((2, 3), keepdim=True)
