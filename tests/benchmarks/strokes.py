"""Simulated strokes on the public sets, and the trainable segmentation that hints are held to."""

import numpy as np
from scipy.ndimage import distance_transform_edt
from skimage.feature import multiscale_basic_features
from skimage.future import fit_segmenter, predict_segmenter
from sklearn.ensemble import RandomForestClassifier

from tests.benchmarks.datasets import microscopy


def _by_value(truth):
    return np.unique(truth, return_inverse=True)[1] + 1


def _foreground(truth):
    return (truth > 0) + 1


# Each turns a stored truth into classes from 1, with 0 where nothing is painted or scored.
CLASSES = {
    "wbc1": _by_value,
    "monuseg": _foreground,
    "superalloy_sem": _by_value,
    "brainweb_1.5T": lambda truth: np.where(truth <= 3, truth, 0),
    "dsb2018_fluorescence": _foreground,
    "dsb2018_histology": _foreground,
    "deepliif_ihc": lambda truth: np.where(truth < 3, truth + 1, 0),
    "isbi2012_em": _foreground,
    "sandstone_microct": lambda truth: _by_value(truth.astype(int) @ [1, 256, 256**2]),
}


def cases(folder, name):
    """Yield (image, classes), with alpha dropped and grey stored as grey."""
    for _, image, truth in microscopy(folder, name):
        if image.ndim == 3:
            grey = (image[..., :3] == image[..., :1]).all()
            image = image[..., 0] if grey else image[..., :3]
        yield image, CLASSES.get(name, _foreground)(truth).astype(np.uint8)


def dabs(classes, seed, count=4, radius=4, depth=0):
    """Discs cut to their class, on random pixels that lie `depth` inside it if it is that thick."""
    rng = np.random.default_rng(seed)
    rows, columns = np.indices(classes.shape, sparse=True)
    strokes = np.zeros_like(classes)
    for number in np.unique(classes[classes > 0]):
        own = classes == number
        inside = distance_transform_edt(own) if depth else own
        places = np.argwhere(own & (inside >= min(depth, inside.max() / 2)))
        for row, column in rng.choice(places, count):
            strokes[own & ((rows - row) ** 2 + (columns - column) ** 2 <= radius**2)] = number
    return strokes


def error(labels, classes):
    return np.mean(labels[classes > 0] != classes[classes > 0])


def peer_features(image):
    channel_axis = -1 if image.ndim == 3 else None
    return multiscale_basic_features(image, sigma_min=1, sigma_max=16, channel_axis=channel_axis)


def peer_labels(features, strokes, n_jobs=-1):
    """The forest of scikit-image's gallery, but grown on every painted pixel, not on 5% of them."""
    forest = RandomForestClassifier(n_estimators=50, max_depth=10, n_jobs=n_jobs, random_state=0)
    labels = predict_segmenter(features, fit_segmenter(strokes, features, forest))
    return np.where(strokes > 0, strokes, labels)
