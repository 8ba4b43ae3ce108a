"""From an image to landmarks, eigenvectors, clusters and a model."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.block import Block, Shape
from napari_clusterseg.features.intensity import IntensityScale
from napari_clusterseg.features.reduction import (
    FULL_SIZE,
    reduced_frames,
    reduced_shape,
    reduction_factors,
)
from napari_clusterseg.features.sampling import sample_blocks
from napari_clusterseg.features.specks import absorb_specks
from napari_clusterseg.image import NO_USABLE_PIXEL, Image
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import Fit, Report
from napari_clusterseg.methods.nystrom.appearance import Appearance, sharpened
from napari_clusterseg.methods.nystrom.clustering import cluster_pixels
from napari_clusterseg.methods.nystrom.models import LevelModel, PixelModel
from napari_clusterseg.progress import Progress, within

if TYPE_CHECKING:
    from napari_clusterseg.methods.nystrom import Nystrom

_LEVEL_SHARE = 1 / 12  # of a frame's pixels
_SMALLEST_LEVEL, _LARGEST_LEVEL = 2**14, 2**18  # pixels
_TUNED_LEVEL = 10_000  # pixels of a slice, at which a median's radius is as asked
_SAMPLED_FRAMES = 6  # more would leave each too few of the sample's pixels
_SAMPLED_VALUES = 2**21


def fit_pixels(method: "Nystrom", image: Image, progress: Progress) -> Fit:
    blocks = sample_blocks(image, progress, _SAMPLED_VALUES // min(image.n_channels, 16))
    appearance = _appearance(method, blocks, method.smoothing)

    def values(index: int) -> Floats:
        progress("Filtering", index, len(blocks))
        return appearance.values(blocks[index])

    clusters, report = cluster_pixels(method, blocks, values, progress)
    model = PixelModel(n_channels=image.n_channels, appearance=appearance, clusters=clusters)
    return Fit(model, _in_user_axes(report, image, FULL_SIZE))


def fit_level(method: "Nystrom", image: Image, progress: Progress) -> Fit:
    n_cells = math.prod(image.frame_shape) * _LEVEL_SHARE
    factors = reduction_factors(image, int(np.clip(n_cells, _SMALLEST_LEVEL, _LARGEST_LEVEL)))
    shape = (image.n_frames, *reduced_shape(image.frame_shape, factors))
    require_memory(
        math.prod(shape) * (20 * image.n_channels + 16),
        f"Finding regions in {image.n_frames} frame(s)",
        'Segment fewer frames at once, or set aim="classes".',
    )
    frames = [frame for frame in reduced_frames(image, factors, progress) if not frame.is_empty]
    if not frames:
        raise ValueError(NO_USABLE_PIXEL)
    zoom = max(1.0, math.sqrt(shape[2] * shape[3] / _TUNED_LEVEL))
    appearance = _appearance(method, frames, min(3, round(method.smoothing * zoom)))
    values = []
    for done, frame in enumerate(frames):
        progress("Filtering", done, len(frames))
        planes = appearance.values(frame)
        planes[: appearance.n_colours] = sharpened(planes[: appearance.n_colours])
        values.append(planes)
    every = math.ceil(len(frames) / _SAMPLED_FRAMES)
    clusters, report = cluster_pixels(
        method, frames[::every], lambda i: values[i * every], progress
    )

    labels: Integers = np.zeros(shape, np.int32)
    certainty = np.ones(shape, np.float32)
    colours = np.zeros((shape[0], appearance.n_colours, *shape[1:]), np.float32)
    # A mask can cut a piece more finely than the level shows, so pieces are then found afterwards.
    connected = method.splits_pieces and (image.is_lazy or "mask" not in image.guides)
    for done, (frame, planes) in enumerate(zip(frames, values, strict=True)):
        shares = clusters.shares(planes, frame, within(progress, "Labelling", done, len(frames)))
        found = (shares.argmax(axis=0) + 1) * (True if frame.valid is None else frame.valid)
        least = method.smallest_region * np.count_nonzero(found)
        found, pieces = absorb_specks(found, planes, least)
        labels[frame.frame] = _numbered(found, pieces) if connected else found
        certainty[frame.frame] = np.take_along_axis(shares, found[None] - 1, 0)[0]
        colours[frame.frame] = planes[: appearance.n_colours]
    if not connected:
        labels = _without_gaps(labels)
    highest = int(labels.max())
    model = LevelModel(
        n_channels=image.n_channels,
        appearance=appearance,
        frame_shape=image.frame_shape,
        factors=factors,
        labels=labels.astype(np.min_scalar_type(highest)),
        colours=colours,
        certainty=certainty,
        highest=highest,
        connected=connected,
    )
    return Fit(model, _in_user_axes(report, image, factors))


def _appearance(method: "Nystrom", blocks: Sequence[Block], median_radius: int) -> Appearance:
    return Appearance(
        scale=IntensityScale.fit(blocks),
        rgb=blocks[0].rgb,
        grey=method.grey,
        median_radius=median_radius,
        texture=method.texture if method.finds_regions else 0,
    )


def _numbered(clusters: Integers, pieces: Integers) -> Integers:
    """Number the pieces from 1, darkest cluster first."""
    return _without_gaps(np.where(clusters > 0, clusters * pieces.size + pieces, 0))


def _without_gaps(labels: Integers) -> Integers:
    return np.searchsorted(np.unique(np.append(labels, 0)), labels)


def _in_user_axes(report: Report, image: Image, factors: Shape) -> Report:
    """Turn the landmarks' (frame, Z, Y, X) on a level into the axes of the labels."""
    assert report.landmarks is not None
    frame, *cells = report.landmarks.T
    middles = (np.transpose(cells) + 0.5) * factors - 0.5
    z, y, x = np.minimum(middles, np.subtract(image.frame_shape, 1)).T
    places = {"T": frame, "Z": z, "Y": y, "X": x}
    if "Z" in image.axes and image.frame_shape[0] == 1:  # Each slice is a frame.
        places["T"], places["Z"] = np.divmod(frame, image.label_shape[image.label_axes.index("Z")])
    return replace(report, landmarks=np.transpose([places[axis] for axis in image.label_axes]))
