"""Objects in photographs, and a simulated person who corrects a mask until it fits."""

import itertools
from pathlib import Path

import cv2
import numpy as np

from tests.benchmarks.datasets import bsds, read

GOAL, HARM = 0.85, 0.05  # of IoU
MOST_DABS, RADIUS = 20, 5
OBJECT, REST = 1, 2


def bsds_objects(folder, split):
    """Yield (image, classes): the first person's largest region that is a thing, if there is one.

    A thing covers 3 to 40% of the picture, and less than 15% of its frame.
    """
    for _, image, (regions, *_) in bsds(folder, split):
        frame = np.concatenate([regions[0], regions[-1], regions[:, 0], regions[:, -1]])
        areas = np.bincount(regions.ravel()) / regions.size
        on_frame = np.bincount(frame, minlength=len(areas)) / len(frame)
        things = areas * ((areas > 0.03) & (areas < 0.4) & (on_frame < 0.15))
        if things.any():
            yield image, np.where(regions == things.argmax(), OBJECT, REST).astype(np.uint8)


def grabcut_objects(folder):
    """Likewise, with 0 where the truth is void."""
    root = Path(folder) / "photographs/grabcut"
    for path in sorted((root / "images").iterdir()):
        truth = read(root / "truth" / path.name)
        yield read(path)[..., :3], np.select([truth == 1, truth == 0], [OBJECT, REST]).astype("u1")


def sets(folder, count):
    yield "BSDS500 val", list(itertools.islice(bsds_objects(folder, "val"), count))
    yield "GrabCut", list(itertools.islice(grabcut_objects(folder), count))


def overlap(mask, classes):
    return (mask & (classes == OBJECT)).sum() / ((mask & (classes > 0)) | (classes == OBJECT)).sum()


def middle(area):
    """The depth and the place of the pixel that lies deepest in an area."""
    depths = cv2.distanceTransform(np.pad(area, 1).astype(np.uint8, order="C"), cv2.DIST_L2, 5)[
        1:-1, 1:-1
    ]
    return depths.max(), tuple(map(int, np.unravel_index(depths.argmax(), area.shape)))


def next_place(mask, classes):
    """The middle of the largest error."""
    return max(middle(~mask & (classes == OBJECT)), middle(mask & (classes == REST)))[1]


def dab(strokes, classes, place):
    """A disc, cut to the class at its middle."""
    disc = cv2.circle(np.zeros(strokes.shape, np.uint8), place[::-1], RADIUS, 1, cv2.FILLED) > 0
    strokes[disc & (classes == classes[place])] = classes[place]


def dab_until_it_fits(follow, classes):
    """The IoU after each dab from the second on. `follow` turns strokes into a mask."""
    strokes, overlaps = np.zeros(classes.shape, np.uint8), []
    dab(strokes, classes, middle(classes == OBJECT)[1])
    mask = np.ones(classes.shape, bool)
    while len(overlaps) + 1 < MOST_DABS and max(overlaps, default=0) < GOAL:
        dab(strokes, classes, next_place(mask, classes))
        mask = follow(strokes)
        overlaps.append(overlap(mask, classes))
    return overlaps


def summary(sessions):
    """The mean number of dabs, and the percentage of corrections that did harm."""
    changes = np.concatenate([np.diff(overlaps) for overlaps in sessions])
    harmful = 100 * np.count_nonzero(changes < -HARM) / max(1, len(changes))
    return np.mean([len(overlaps) + 1 for overlaps in sessions]), harmful
