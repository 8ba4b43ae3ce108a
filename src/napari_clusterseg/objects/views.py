"""Describe objects for the multi-view solvers. No view depends on an object's place or angle."""

from collections.abc import Callable

import numpy as np
from scipy import ndimage

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.objects.measurements import ObjectFrame, statistics
from napari_clusterseg.objects.shapes import proportions, run_moments

_GRAINS = (1, 2, 4)  # pixels
_MARGIN = 0.15  # of an object's length, around its picture


def _intensity(frame: ObjectFrame) -> Floats:
    measured = [statistics(values, frame.runs.sizes) for _, values in frame.channels()]
    return np.transpose([channel[name] for channel in measured for name in ("mean", "max")])


def _shape(frame: ObjectFrame) -> Floats:
    steps = np.array(frame.spacing[frame.shape[0] == 1 :])
    return np.log(list(proportions(run_moments(frame.runs, len(steps)), steps).values())).T


def _texture(frame: ObjectFrame) -> Floats:
    """For each channel: the contrast at each grain, and how much brighter the middle is."""
    fine = min(frame.spacing[frame.shape[0] == 1 :])
    positions = (
        np.multiply(at, step) for at, step in zip(frame.places, frame.spacing, strict=True)
    )
    radii = np.sum([np.square(at - frame.mean(at)[frame.owners]) for at in positions], axis=0)
    inward = np.sign(frame.mean(radii)[frame.owners] - radii)
    columns = []
    for _, values in frame.channels():
        # Relative to each object's own mean, so that its outline is not texture.
        deviations = np.nan_to_num(values - frame.mean(values)[frame.owners])
        deviations /= np.abs(deviations).max(initial=0) or 1
        sharp = np.zeros((1, *frame.shape), np.float32)
        sharp[0][frame.places] = finer = deviations
        for grain in _GRAINS:
            smooth = gaussian_blur(sharp, [grain * fine / step for step in frame.spacing])
            coarser = smooth[0][frame.places]
            columns.append(frame.mean(np.square(finer - coarser)) ** 0.25)
            finer = coarser
        columns.append(frame.mean(deviations * inward))
    return np.transpose(columns)


VIEWS: dict[str, Callable[[ObjectFrame], Floats]] = {
    "intensity": _intensity,
    "shape": _shape,
    "texture": _texture,
}


def crops(frame: ObjectFrame) -> list[np.ndarray]:
    """A square (C, Y, X) picture around each object; in a volume, of its largest slice."""
    assert frame.pixels is not None
    pictures = []
    for number, box in enumerate(ndimage.find_objects(frame.numbers), 1):
        z = box[0].start + (frame.numbers[box] == number).sum(axis=(1, 2)).argmax()
        side = (1 + 2 * _MARGIN) * max(part.stop - part.start for part in box[1:])
        y, x = (
            slice(max(0, int((p.start + p.stop - side) / 2)), int((p.start + p.stop + side) / 2))
            for p in box[1:]
        )
        pictures.append(frame.pixels[:, z, y, x].copy())
    return pictures
