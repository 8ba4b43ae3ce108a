"""The small network that weighs the cues of a `Scene`. It sees no pixel, and knows no class.

Each painted superpixel makes a claim on every other, and a class has the greatest of its claims.
The verdict sets those against the claims of all other classes. It is fitted to simulated dabs on
the BSDS500 training photographs: `python -m tests.benchmarks.fit_scene_network` writes the
weights. `claim` and `verdict` take that script's tensors too.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core.arrays import Floats

WEIGHTS_FILE = Path(__file__).with_name("scene_weights.npz")


@cache
def shipped_weights() -> dict[str, Floats]:
    with np.load(WEIGHTS_FILE) as arrays:
        return dict(arrays)


def claim(pair: Any, of_seed: Any, own: Any, weights: Mapping[str, Any] | None = None) -> Any:
    """(n, D), from the cues of the pairs, of the painted superpixel, and of all n."""
    w = weights or shipped_weights()
    hidden = pair @ w["pair"] + (of_seed @ w["seed"] + w["claim bias"]) + own @ w["claimed"]
    return hidden.clip(min=0) @ w["claim"]


def verdict(ours: Any, theirs: Any, own: Any, weights: Mapping[str, Any] | None = None) -> Any:
    """(n,) log odds. Exchanging the two sides only changes their sign."""
    w = weights or shipped_weights()
    shared = (ours + theirs) @ w["sum"] + (own @ w["judged"] + w["verdict bias"])
    lead = (ours - theirs) @ w["lead"]
    return ((shared + lead).clip(min=0) - (shared - lead).clip(min=0)) @ w["verdict"]


def log_odds(claims: Floats, own: Floats) -> Floats:
    """(k, n), from the (k, n, D) claims of the classes."""
    second, first = np.sort(claims, axis=0)[-2:]
    verdicts = [verdict(each, np.where(each < first, first, second), own) for each in claims]
    return np.array(verdicts) / 2
