"""The learned view: patch features of a pretrained vision transformer."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from napari_clusterseg.arrays import Floats
from napari_clusterseg.features.pretrained import load_network
from napari_clusterseg.progress import Progress, silent

DEFAULT_MODEL = "facebook/dinov2-small"

_FEWEST_PATCHES, _MOST_PATCHES = 256, 1024  # a picture; attention's cost grows with their square
_THUMBNAIL_PATCHES = 8  # along each side, for small pictures such as objects; twice that for others
_BATCH_PATCHES = 1024
_IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32).reshape(3, 1, 1)
_IMAGENET_SPREAD = np.array([0.229, 0.224, 0.225], np.float32).reshape(3, 1, 1)
_STAGE = "Learned view"


def patch_features(picture: Floats, model: str, progress: Progress = silent) -> Floats:
    """Unit vectors, (rows, columns, D), on a grid that covers a (C, Y, X) picture in 0..1."""
    network = load_network(model, progress)
    sides = np.divide(picture.shape[1:], network.config.patch_size)
    zoom = math.sqrt(np.clip(sides.prod(), _FEWEST_PATCHES, _MOST_PATCHES) / sides.prod())
    rows, columns = np.clip(np.rint(sides * zoom), 1, _MOST_PATCHES).astype(int).tolist()
    tokens = _tokens(network, [picture], (rows, columns), progress)[0, -rows * columns :]
    return _unit(tokens).reshape(rows, columns, -1)


def picture_features(pictures: Sequence[Floats], model: str, progress: Progress = silent) -> Floats:
    """One unit vector for each (C, Y, X) picture in 0..1. Their sizes may differ."""
    network = load_network(model, progress)
    typical = np.median([max(picture.shape[1:]) for picture in pictures])
    side = _THUMBNAIL_PATCHES * (1 + (typical > _THUMBNAIL_PATCHES * network.config.patch_size))
    batch = _BATCH_PATCHES // side**2
    features = []
    for start in range(0, len(pictures), batch):
        progress(_STAGE, start, len(pictures))
        tokens = _tokens(network, pictures[start : start + batch], (side, side), silent)
        features.append(np.hstack([tokens[:, 0], tokens[:, -(side**2) :].mean(axis=1)]))
    return _unit(np.concatenate(features))


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def _as_rgb(picture: Floats) -> Floats:
    """Channels take turns as red, green and blue; one channel is grey."""
    n_channels = len(picture)
    planes = [picture[colour % n_channels :: 3].max(axis=0) for colour in range(3)]
    return (np.stack(planes, dtype=np.float32) - _IMAGENET_MEAN) / _IMAGENET_SPREAD


def _tokens(
    network: Any, pictures: Sequence[Floats], grid: tuple[int, int], progress: Progress
) -> Floats:
    """The last layer, (n_pictures, n_tokens, D): the class token first and the patches last."""
    import torch

    size = [int(count) * network.config.patch_size for count in grid]
    inputs = [torch.from_numpy(_as_rgb(picture))[None] for picture in pictures]
    resize = torch.nn.functional.interpolate
    batch = torch.cat([resize(each, size, mode="bilinear", antialias=True) for each in inputs])
    progress(_STAGE, 0, 1)
    with torch.inference_mode():
        output = network(pixel_values=batch.to(network.device), interpolate_pos_encoding=True)
    return output.last_hidden_state.cpu().numpy()
