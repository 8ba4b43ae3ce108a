"""Train the network on crops from a pool of pictures, which another process keeps renewing."""

import logging
from collections.abc import Iterator
from itertools import count

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from training import lessons
from training.pictures import SPECIMENS, example
from training.pictures.canvas import SHAPE
from training.unet import UNet

_SHARES = {"nuclei": 0.42, "cells": 0.23, "rods": 0.15, "spots": 0.09, "lines": 0.11}
_ANY_WIDTH = 0.17
# Their number and side, in turn. In small crops alone the coarsest maps would always feel the
# border, and be at a loss inside a large image.
_CROPS = ((12, 128), (5, 192), (5, 192))
_POOL = 4000
_FIRST_PICTURES = 300
_WARM_STEPS = 100
_MUON_RATE, _ADAM_RATE, _MOMENTUM, _DECAY = 0.012, 0.005, 0.92, 0.04

_log = logging.getLogger(__name__)


class _NewPictures(Dataset):
    """Each step's new picture, which depends only on the seed and the step."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    def __getitem__(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self.seed, step])
        kind = str(rng.choice(list(_SHARES), p=list(_SHARES.values())))
        any_width = rng.random() < _ANY_WIDTH
        new = example(kind, rng, any_width=any_width)
        planes = [new.image, new.depth / np.float32(255), new.contact]
        facts = [new.width, new.noise, list(SPECIMENS).index(kind), any_width, new.is_stained]
        return np.nan_to_num(np.array(planes, np.float16)), np.array(facts, np.float32)


def _new_pictures(seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    cv2.setNumThreads(0)
    return iter(DataLoader(_NewPictures(seed), None, sampler=count(), num_workers=1))


class _Pool:
    """The latest pictures."""

    def __init__(self) -> None:
        self.planes = torch.empty(_POOL, 3, *SHAPE, dtype=torch.half)
        self.facts = torch.empty(_POOL, 5)
        self.n_added = 0

    def add(self, planes: Tensor, facts: Tensor) -> None:
        place = self.n_added % _POOL
        self.planes[place], self.facts[place] = planes, facts
        self.n_added += 1

    def batch(self) -> lessons.Batch:
        n_crops, side = _CROPS[self.n_added % len(_CROPS)]
        chosen = torch.randint(min(self.n_added, _POOL), (n_crops,))
        crops = self.planes.unfold(2, side, 1).unfold(3, side, 1)
        top, left = torch.randint(crops.shape[2], (2, n_crops))
        facts = self.facts[chosen].T[..., None, None, None]
        return lessons.Batch(crops[chosen, :, top, left].float(), *facts)


class _Optimiser:
    """Muon for the inner filters, and Adam for the rest.

    Muon steps along the momentum made orthogonal, so that rare directions are learnt as quickly
    as common ones.
    """

    def __init__(self, network: UNet) -> None:
        self.momenta, others = {}, []
        for name, weights in network.named_parameters():
            if weights.ndim == 4 and not name.startswith(("head", "scout.1")):
                self.momenta[weights] = torch.zeros_like(weights)
            else:
                others.append(weights)
        self.adam = torch.optim.Adam(others, betas=(0.9, 0.98), fused=True)

    def step(self, pace: float) -> None:
        self.adam.param_groups[0]["lr"] = pace * _ADAM_RATE
        self.adam.step()
        rate = pace * _MUON_RATE
        with torch.no_grad():
            for weights, momentum in self.momenta.items():
                momentum.lerp_(weights.grad, 1 - _MOMENTUM)
                ahead = weights.grad.lerp(momentum, _MOMENTUM).flatten(1)
                weights -= rate * (_orthogonal(ahead).view(weights.shape) + _DECAY * weights)


def _orthogonal(matrix: Tensor) -> Tensor:
    """Bring all singular values near 1, by a quintic Newton-Schulz iteration."""
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(4):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=-4.775, alpha=2.0315), matrix, beta=3.4445
        )
    return matrix


def train(network: UNet, n_steps: int, seed: int, *, in_bfloat16: bool) -> None:
    """The rate falls in a straight line to 0."""
    precision = torch.autocast("cpu", torch.bfloat16, enabled=in_bfloat16)

    def answers(pictures: Tensor, conditions: Tensor) -> tuple[Tensor, Tensor]:
        with precision:
            maps, opinion = network(pictures, conditions)
        return maps.float(), opinion.float()

    pictures, pool = _new_pictures(seed), _Pool()
    for _ in range(_FIRST_PICTURES):
        pool.add(*next(pictures))
    network.to(memory_format=torch.channels_last).train()
    optimiser, losses = _Optimiser(network), []
    for step in range(1, n_steps + 1):
        pool.add(*next(pictures))
        network.zero_grad()
        loss = lessons.loss(answers, pool.batch())
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        with precision:
            optimiser.step(min(step / _WARM_STEPS, 1 - step / (n_steps + 1)))
        losses.append(loss.item())
        if step % _WARM_STEPS == 0:
            _log.info("Step %d: loss %.4f", step, np.mean(losses[-_WARM_STEPS:]))
