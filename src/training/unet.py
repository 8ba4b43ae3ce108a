"""The network: a small U-Net that halves the picture at once, to be quick on a processor."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

N_CONDITIONS = 8

_QUIET = 0.01  # Local contrast below this share of the picture's range is not amplified further.


def _convolution(n_in: int, n_out: int, stride: int = 1) -> nn.Module:
    # An even kernel keeps a halved map centred on the pixels that it stands for.
    convolution = nn.Conv2d(n_in, n_out, 2 + stride, stride, 1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(n_out), nn.ReLU(inplace=True))


class UNet(nn.Module):
    """Reads (n, 1, y, x) pictures, whose sides are multiples of 32, with their conditions.

    `channels` are those at 1/2, 1/4, ... of full size. It returns the finder's three maps at full
    size and the scout's two at an eighth, with shares as logits.
    """

    def __init__(self, channels: Sequence[int] = (16, 32, 48, 80, 112)) -> None:
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(8, channels[0], 3, padding=1, bias=False), nn.BatchNorm2d(channels[0])
        )
        self.early = nn.Linear(N_CONDITIONS, channels[0])
        self.late = nn.Linear(N_CONDITIONS, channels[2])
        self.first = _convolution(channels[0], channels[0])
        self.down = nn.ModuleList(
            nn.Sequential(_convolution(n_in, n_out, 2), _convolution(n_out, n_out))
            for n_in, n_out in pairwise(channels)
        )
        self.bottom = _convolution(channels[-1], channels[-1])
        rising = list(pairwise(channels[::-1]))
        self.narrow = nn.ModuleList(nn.Conv2d(n_in, n_out, 1) for n_in, n_out in rising)
        self.up = nn.ModuleList(
            nn.Sequential(*(_convolution(n, n) for _ in range(1 if n == channels[0] else 2)))
            for _, n in rising
        )
        # The heads have spare channels, because processors work on eight at a time.
        self.head = nn.Conv2d(channels[0], 16, 3, padding=1)
        self.scout = nn.Sequential(
            _convolution(channels[2], channels[2]), nn.Conv2d(channels[2], 8, 1)
        )

    def forward(self, pictures: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        maps = _features(pictures)
        if self.training:
            maps = maps.contiguous(memory_format=torch.channels_last)
        skips = [self.first((self.stem(maps) + self.early(conditions)[..., None, None]).relu())]
        for level, down in enumerate(self.down, 1):
            maps = down(skips[-1])
            skips.append(maps + self.late(conditions)[..., None, None] if level == 2 else maps)
        maps = self.bottom(skips.pop())
        for narrow, up in zip(self.narrow, self.up, strict=True):
            maps = up(functional.interpolate(narrow(maps), scale_factor=2) + skips.pop())
            if len(skips) == 2:
                opinion = self.scout(maps)
        maps = self.head(maps)
        return functional.pixel_shuffle(maps[:, :12], 2), opinion[:, 0:3:2]


def _features(pictures: Tensor) -> Tensor:
    """The picture and its local contrast, compressed, with each 2x2 square as channels."""
    squares = functional.pixel_unshuffle(pictures, 2)
    detail = squares - _local_mean(functional.avg_pool2d(pictures, 8))
    size = _local_mean(functional.avg_pool2d(detail.abs(), 4).mean(1, keepdim=True))
    both = torch.cat([3 * squares, detail / (size + _QUIET)], 1)
    return both / (1 + both.abs()).sqrt()


def _local_mean(eighths: Tensor) -> Tensor:
    """Over 56 pixels, at half size."""
    means = functional.avg_pool2d(eighths, 7, 1, 3, count_include_pad=False)
    return functional.interpolate(means, scale_factor=4, mode="bilinear")
