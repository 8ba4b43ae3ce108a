"""Fit hints/scene_weights.npz to simulated dabs on things in the BSDS500 training photographs.

In each round a simulated person corrects what the weights so far give, and the network learns from
those sessions and all earlier ones. Every second photograph also serves with the learned view.
"""

from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import silent
from napari_clusterseg.hints.scene import Scene
from napari_clusterseg.hints.scene_network import WEIGHTS_FILE, claim, verdict
from napari_clusterseg.prepare.learned import DEFAULT_MODEL
from tests.benchmarks import cutouts
from tests.benchmarks.datasets import bsds
from tests.benchmarks.harness import parser

# New sessions on each scene, steps of learning, and how much harm counts.
ROUNDS = [(1, 300, 0), (2, 700, 0.3), (4, 1000, 1), (5, 3500, 1)]
DABS, BATCH, SAMPLES = 8, 16, 96  # of a session; sessions in a step; superpixels of each
HIDDEN, CLAIMS = 32, 16
AT_RANDOM = 0.2  # the share of sessions that paint without looking at the result
RATE, DECAY = 0.01, 0.05
SHARPNESS, HARM_SCALE = 3, 0.08
# Greater weights make a correction more timid: it does harm less often, and more are needed.
HARM_WEIGHT, SPOILT_WEIGHT = 3.5, 6
STEP = 3  # pixels; the person sees a reduced picture


class Session(NamedTuple):
    """The dabs on one thing, in order."""

    pair: np.ndarray
    """(DABS, n, D)."""
    own: np.ndarray
    seeds: np.ndarray
    is_inside: np.ndarray
    areas: np.ndarray
    """(2, n): of each superpixel inside and outside the thing, in shares of the thing."""
    chances: np.ndarray
    """With which each superpixel is drawn for a step."""


def things(truths):
    """Masks and their chances: regions, and what the regions away from the frame add up to."""
    masks, chances = [], []
    for truth in truths:
        regions = truth[::STEP, ::STEP]
        frame = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
        on_frame = np.bincount(frame, minlength=regions.max() + 1) / len(frame)
        wholes, count = ndimage.label(on_frame[regions] < 0.04)
        offered = [(regions == at, 1 if share < 0.15 else 0.1) for at, share in enumerate(on_frame)]
        for mask, chance in offered + [(wholes == at + 1, 2) for at in range(count)]:
            if 0.015 < mask.mean() < 0.55:
                masks.append(mask)
                chances.append(chance * min(mask.mean(), 0.15))
    return masks, np.divide(chances, sum(chances))


def simulate(scene, thing, weights, rng):
    ids, own = scene.ids[0, ::STEP, ::STEP], scene.own_cues
    areas = np.array([np.bincount(ids[side], minlength=len(own)) for side in (thing, ~thing)])
    classes = np.where(thing, cutouts.OBJECT, cutouts.REST)
    at_random = weights is None or rng.random() < AT_RANDOM
    claims, wrong = np.full((2, len(own), CLAIMS), -np.inf, np.float32), np.zeros(len(own))
    pairs, seeds, sides, mask = [], [], [], None
    for turn in range(DABS):
        if turn > 1 and not at_random:
            place = cutouts.next_place(mask, classes)
        else:
            side = thing == (turn == 0 if turn < 2 else rng.random() < 0.5)
            is_aimed = turn < 2 and rng.random() > (0.6 if at_random else 0.15)
            place = cutouts.middle(side)[1] if is_aimed else tuple(rng.choice(np.argwhere(side)))
        seeds.append(ids[place])
        sides.append(thing[place])
        pairs.append(scene.pair_cues(seeds[-1]))
        if not at_random:
            side = claims[int(sides[-1])]
            np.maximum(side, claim(pairs[-1], own[seeds[-1]], own, weights), out=side)
            if turn:
                found = verdict(claims[1], claims[0], own, weights) > 0
                found[seeds] = sides
                wrong += found != (areas[0] > areas[1])
                mask = found[ids]
                mask[np.isin(ids, seeds)] = thing[np.isin(ids, seeds)]
    chances = sum(each / (each.sum() + 1e-9) for each in (*areas, wrong)) + 0.1 / len(own)
    areas = (areas / thing.sum()).astype(np.float32)
    pair = np.array(pairs, np.float16)
    return Session(pair, own, np.array(seeds), np.array(sides), areas, chances / chances.sum())


def batch(sessions, rng):
    rows = []
    for at in rng.integers(len(sessions), size=BATCH):
        pair, own, seeds, is_inside, areas, chances = sessions[at]
        points = (np.arange(SAMPLES) + rng.random()) / SAMPLES
        drawn = np.searchsorted(np.cumsum(chances)[:-1], points)
        areas = areas[:, drawn] / chances[drawn] / SAMPLES
        rows.append(
            (pair[:, drawn], own[seeds, None], own[None, drawn], is_inside, *areas[:, None])
        )
    return [torch.from_numpy(np.array(each, np.float32)) for each in zip(*rows, strict=True)]


def loss(weights, caution, pair, of_seeds, own, is_inside, inside, outside):
    """The error after each dab from the second, and the IoU and area that each later one spoils."""
    claims, sides = claim(pair, of_seeds, own, weights), []
    for is_other in (1 - is_inside, is_inside):
        greatest = list((claims - 1e4 * is_other[..., None, None]).unbind(1))
        for turn in range(1, DABS):
            greatest[turn] = torch.maximum(greatest[turn - 1], greatest[turn])
        sides.append(torch.stack(greatest[1:], 1))
    odds = verdict(*sides, own, weights)
    softplus, shares = torch.nn.functional.softplus, torch.sigmoid(SHARPNESS * odds)
    entropy = (inside * softplus(-odds) + outside * softplus(odds)).sum(-1)
    union = (inside + outside * shares).sum(-1)
    overlap = (inside * shares).sum(-1) / union
    harm = torch.tanh(-overlap.diff(dim=1).clip(max=0) / HARM_SCALE)
    spoilt = ((outside - inside) * shares.diff(dim=1)).clip(min=0).sum(-1) / union[:, 1:]
    care = HARM_WEIGHT * harm.mean() + SPOILT_WEIGHT * spoilt.mean()
    return 0.5 * torch.log1p(entropy).mean() + (1 - overlap).mean() + caution * care


def first_weights(session, rng):
    n_pair, n_own = session.pair.shape[-1], session.own.shape[-1]
    shapes = {
        "pair": (n_pair, HIDDEN),
        **dict.fromkeys(["seed", "claimed", "judged"], (n_own, HIDDEN)),
        **dict.fromkeys(["sum", "lead"], (CLAIMS, HIDDEN)),
        **dict.fromkeys(["claim bias", "verdict bias", "verdict"], (HIDDEN,)),
        "claim": (HIDDEN, CLAIMS),
    }
    return {name: rng.normal(0, 0.12, shape).astype(np.float32) for name, shape in shapes.items()}


def learn(weights, sessions, n_steps, caution, rng):
    tensors = {name: torch.tensor(each, requires_grad=True) for name, each in weights.items()}
    optimiser = torch.optim.AdamW(tensors.values(), weight_decay=DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, RATE, n_steps, pct_start=0.1)
    losses = []
    for _ in range(n_steps):
        optimiser.zero_grad()
        losses.append(loss(tensors, caution, *batch(sessions, rng)))
        losses[-1].backward()
        torch.nn.utils.clip_grad_norm_(tensors.values(), 1)
        optimiser.step()
        schedule.step()
    print(f"{len(sessions)} sessions, loss {torch.stack(losses[-200:]).mean():.3f}", flush=True)
    return {name: each.detach().numpy() for name, each in tensors.items()}


def cases(folder):
    for at, (_, picture, truths) in enumerate(bsds(folder, "train")):
        block = Block(np.moveaxis(picture, -1, 0)[:, None].astype(np.float32), rgb=True)
        masks, chances = things(truths)
        for model in [None, DEFAULT_MODEL][: 2 - at % 2] if masks else ():
            yield Scene.of(block, None, model, silent), masks, chances


def main():
    scenes = list(cases(parser(__doc__).parse_args().data))
    rng, sessions, weights = np.random.default_rng(0), [], None
    for n_new, n_steps, caution in ROUNDS:
        for scene, masks, chances in scenes:
            for at in rng.choice(len(masks), n_new, p=chances):
                sessions.append(simulate(scene, masks[at], weights, rng))
        weights = weights or first_weights(sessions[0], rng)
        weights = learn(weights, sessions, n_steps, caution, rng)
    np.savez(WEIGHTS_FILE, **weights)


if __name__ == "__main__":
    main()
