"""`split_objects` beside scikit-image's distance watershed, in CPU time."""

import time
import timeit

import numpy as np
from scipy import ndimage
from skimage.feature import peak_local_max
from skimage.segmentation import watershed

import napari_clusterseg as cs
from tests.benchmarks.harness import duration, markdown

# Shape, objects, their radius, and the share of pixels that are pinholes.
CASES = {
    "50,000 discs in 4096²": ((4096, 4096), 50_000, 5, 0),
    "400 discs with pinholes in 1024²": ((1024, 1024), 400, 14, 0.002),
    "800 balls in 64 slices of 256²": ((64, 256, 256), 800, 7, 0),
}


def scattered(shape, count, radius, pinholes):
    rng = np.random.default_rng(0)
    ball = np.argwhere(np.ones([2 * radius + 1] * len(shape))) - radius
    ball = ball[np.linalg.norm(ball, axis=1) < radius + 0.3]
    places = rng.integers(radius, np.subtract(shape, radius), (count, 1, len(shape))) + ball
    mask = np.zeros(shape, bool)
    mask[*places.T] = True
    return mask & (rng.random(shape) >= pinholes)


def peer(mask):
    """As in scikit-image's gallery, with the quickest search for peaks and no filling of holes."""
    distance = ndimage.distance_transform_edt(mask)
    peaks = peak_local_max(distance, footprint=np.ones([3] * mask.ndim), exclude_border=False)
    markers = np.zeros(mask.shape, np.int32)
    markers[*peaks.T] = 1
    return watershed(-distance, ndimage.label(markers)[0], mask=mask)


def row(name, mask):
    cs.split_objects(mask[..., :64, :64], min_size=1)
    ours, theirs = (
        min(timeit.repeat(work, timer=time.process_time, number=1, repeat=2))
        for work in (lambda: cs.split_objects(mask, min_size=1), lambda: peer(mask))
    )
    return name, duration(ours), duration(theirs), f"{theirs / ours:.1f}x"


if __name__ == "__main__":
    rows = [row(name, scattered(*case)) for name, case in CASES.items()]
    print(markdown(["Mask", "split_objects", "scikit-image", "Speed"], rows))
