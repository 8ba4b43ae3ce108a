"""A short list of an image's typical colours or textures: the bins of its joint histograms."""

from functools import partial

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats, Integers
from napari_clusterseg.compiled import kernel
from napari_clusterseg.threads import map_strips

_SAMPLES = 2048
_ROUNDS = 3
_CHUNK = 512  # pixels whose distances stay in the first-level cache
_STRIP = 2**17


def word_samples(planes: Floats, valid: Booleans | None) -> Floats:
    """(C, n): pixels at fixed random places of (C, Z, Y, X) planes."""
    values = planes.reshape(len(planes), -1) if valid is None else planes[:, valid]
    return values.take(np.random.default_rng(0).integers(values.shape[1], size=_SAMPLES), axis=1)


def learn_words(samples: Floats, count: int) -> Floats:
    """At most `count` distinct (n_words, C) k-means centres of (C, n) samples."""
    words = np.ascontiguousarray(samples[:, :: -(-samples.shape[1] // count)].T)
    for _ in range(_ROUNDS):
        nearest = nearest_words(samples, words)
        sizes = np.bincount(nearest)
        sums = np.transpose([np.bincount(nearest, channel) for channel in samples])
        words = (sums[sizes > 0] / sizes[sizes > 0, None]).astype(np.float32, order="C")
    return words


def nearest_words(planes: Floats, words: Floats) -> Integers:
    """Each pixel's nearest word, as int32, for (C, ...) planes."""
    values = np.ascontiguousarray(planes).reshape(len(planes), -1)
    nearest = np.zeros(values.shape[1], np.int32)
    map_strips(partial(_nearest, values, words, nearest), len(nearest), _STRIP)
    return nearest.reshape(planes.shape[1:])


def softened(shares: Floats, words: Floats, width: float) -> Floats:
    """Spread (n, n_words) histograms among the words that lie within about `width`."""
    exponents = np.square(words[:, None] - words).sum(axis=2) / (2 * width**2)
    overlap = np.exp(-np.minimum(exponents, 30))  # the cap keeps slow denormals out
    return shares @ (overlap / overlap.sum(axis=1, keepdims=True))


@kernel
def _nearest(values: Floats, words: Floats, nearest: Integers, start: int, stop: int) -> None:
    least, distance = np.empty(_CHUNK, np.float32), np.empty(_CHUNK, np.float32)
    for at in range(start, stop, _CHUNK):
        chosen = nearest[at : min(at + _CHUNK, stop)]
        for p in range(_CHUNK):
            least[p], distance[p] = np.inf, 0
        for word in range(len(words)):
            for c in range(len(values)):
                channel, centre = values[c, at:], words[word, c]
                for p in range(len(chosen)):
                    distance[p] += (channel[p] - centre) * (channel[p] - centre)
            for p in range(len(chosen)):
                chosen[p] = np.int32(word) if distance[p] < least[p] else chosen[p]
                least[p], distance[p] = min(least[p], distance[p]), 0
