"""From an image to a model: sample its pixels, run the solver, and finish its labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from napari_clusterseg.core import cache, notices, sampling
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Block, Image, Shape
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, within
from napari_clusterseg.methods.base import ClusterCount, Fit, Report
from napari_clusterseg.methods.nystrom.features import (
    KernelFeatures,
    PixelSample,
    lattice_sample,
    sharpened,
    value_sample,
)
from napari_clusterseg.methods.nystrom.models import NystromModel, SpectralClusters
from napari_clusterseg.methods.nystrom.solver import (
    N_SPATIAL,
    Spectrum,
    kernel_error,
    minimum_error_landmarks,
    value_landmarks,
)
from napari_clusterseg.methods.region_model import FrameRegions, RegionModel
from napari_clusterseg.numerics.absorption import absorb_specks
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.intensity import FILL_REACH
from napari_clusterseg.prepare.survey import background_of_two

_PIXELS_A_LANDMARK, _FEWEST_PIXELS = 12, 3000  # in the sample
_ERROR_PIXELS = 400
_MOST_AUTOMATIC = 20  # clusters
_LEVEL_SHARE = 1 / 12  # of a frame's pixels
_SMALLEST_LEVEL, _LARGEST_LEVEL = 2**14, 2**18  # pixels
_TUNED_LEVEL = 10_000  # pixels of a slice, at which a median's radius is as asked
_SAMPLED_FRAMES = 6  # more would leave each too few of the sample's pixels
_SAMPLED_VALUES, _WHOLE_VALUES = 2**21, 2**23  # that are read with `subsample`, and without
_EMBEDDED_AFFINITIES = 2**25  # of pixels with landmarks; beyond, the eigenvectors take a sample


class _Tuning(NamedTuple):
    width: float
    """The kernel's width in grey levels is this times the root of the values' spread."""
    apart: float
    """The eigenvalue above which a cluster counts as apart from the rest."""
    floor: float
    damping: float


_TUNING = {
    "regions": _Tuning(width=1.35, apart=0.985, floor=0.01, damping=0),
    "classes": _Tuning(width=1.6, apart=0.7, floor=0, damping=0.002),
}


class NystromSettings(NamedTuple):
    """The fields of `Nystrom` that the eigenvectors depend on."""

    aim: str
    sampling: str
    n_landmarks: int
    max_iter: int
    value_width: float
    spatial_width: float
    texture: float
    smoothing: int
    grey: bool
    subsample: bool
    seed: int

    @property
    def takes_all_pixels(self) -> bool:
        return self.aim == "regions" and not self.subsample


def fit_pixels(
    image: Image, settings: NystromSettings, count: ClusterCount, progress: Progress
) -> Fit:
    """A model that labels every pixel at full size."""
    n_values = _WHOLE_VALUES if settings.takes_all_pixels else _SAMPLED_VALUES
    blocks = sampling.sample_blocks(image, progress, n_values // min(image.n_channels, 16))
    features = _features(settings, blocks, settings.smoothing)

    def values(index: int) -> Floats:
        progress("Filtering", index, len(blocks))
        return features.values(blocks[index])

    clusters, report = _cluster(settings, count, blocks, values, progress)
    is_pair = settings.aim == "classes" and len(clusters.centers) == 2
    background = background_of_two(blocks, features.preprocessing.scale) if is_pair else None
    model = NystromModel(
        n_channels=image.n_channels,
        appearance=features,
        clusters=clusters,
        background_label=background,
    )
    return Fit(model, _in_user_axes(report, image, sampling.FULL_SIZE))


def fit_level(
    image: Image,
    settings: NystromSettings,
    count: ClusterCount,
    progress: Progress,
    *,
    smallest_region: float,
    connected: bool,
) -> Fit:
    """Regions on a reduced level, where the small ones are absorbed by their neighbours."""
    n_cells = np.clip(math.prod(image.frame_shape) * _LEVEL_SHARE, _SMALLEST_LEVEL, _LARGEST_LEVEL)
    factors = sampling.reduction_factors(image, int(n_cells))
    shape = sampling.reduced_shape(image.frame_shape, factors)
    require_memory(
        image.n_frames * math.prod(shape) * (20 * image.n_channels + 16),
        f"Finding regions in {image.n_frames} frame(s)",
        'Segment fewer frames at once, or set aim="classes".',
    )
    blocks = [b for b in sampling.reduced_frames(image, factors, progress) if not b.is_empty]
    if not blocks:
        raise ValueError(NO_USABLE_PIXEL)
    zoom = max(1.0, math.sqrt(shape[1] * shape[2] / _TUNED_LEVEL))
    features = _features(settings, blocks, min(3, round(settings.smoothing * zoom)))
    values = []
    for done, block in enumerate(blocks):
        progress("Filtering", done, len(blocks))
        values.append(planes := features.values(block))
        planes[: features.n_colours] = sharpened(planes[: features.n_colours])
    every = math.ceil(len(blocks) / _SAMPLED_FRAMES)
    sampled = blocks[::every], values[::every].__getitem__
    clusters, report = _cluster(settings, count, *sampled, progress)

    # A mask can cut a piece more finely than the level shows, so pieces are then found afterwards.
    connected = connected and (image.is_lazy or "mask" not in image.guides)
    labels: Integers = np.zeros((len(blocks), *shape), np.intp)
    certainties, own_labels = [], []
    for done, (block, planes) in enumerate(zip(blocks, values, strict=True)):
        shares = clusters.shares(planes, block, within(progress, "Labelling", done, len(blocks)))
        found = (shares.argmax(axis=0) + 1) * (True if block.valid is None else block.valid)
        own_labels.append(found.astype(np.uint8).ravel())
        found, pieces = absorb_specks(found, planes, smallest_region * np.count_nonzero(found))
        labels[done] = _numbered(found, pieces) if connected else found
        certainties.append(np.take_along_axis(shares, found[None] - 1, 0).ravel())
    labels = labels if connected else _without_gaps(labels)
    cells, frames = np.arange(math.prod(shape)).reshape(shape), {}
    for at, block in enumerate(blocks):
        found = labels[at].astype(np.min_scalar_type(labels[at].max()))
        colours = values[at][: features.n_colours].reshape(features.n_colours, -1)
        tables = found.ravel(), own_labels[at], colours, features.colours, certainties[at]
        frames[block.frame] = FrameRegions(cells, found, *tables)
    model = RegionModel(
        n_channels=image.n_channels,
        frames=frames,
        frame_shape=image.frame_shape,
        factors=factors,
        reach=(FILL_REACH,) * 3,
        is_split=connected,
        before=(*("reduction",) * (factors != sampling.FULL_SIZE), *features.steps, "sharpening"),
        after=("absorption of small regions",),
    )
    return Fit(model, _in_user_axes(report, image, factors))


def _features(settings: NystromSettings, blocks: Sequence[Block], radius: int) -> KernelFeatures:
    plain = Preprocessing.unfiltered(blocks)
    texture = settings.texture if settings.aim == "regions" else 0
    return KernelFeatures(
        preprocessing=plain, grey=settings.grey, median_radius=radius, texture=texture
    )


class _Embedding(NamedTuple):
    """All that does not depend on the number of clusters."""

    offset: Floats
    widths: Floats
    landmarks: Floats
    spectrum: Spectrum
    embedded: Integers
    """The pixels of the sample that the spectrum has rows for."""
    report: Report


def _cluster(
    settings: NystromSettings,
    n_clusters: ClusterCount,
    blocks: Sequence[Block],
    values: Callable[[int], Floats],
    progress: Progress,
) -> tuple[SpectralClusters, Report]:
    """Clusters, darkest first. The report's landmarks are (frame, Z, Y, X)."""
    count = max(_FEWEST_PIXELS, _PIXELS_A_LANDMARK * settings.n_landmarks)
    if settings.aim == "regions":
        most = math.inf if settings.takes_all_pixels else count
        sample = lattice_sample(blocks, values, most, steepness=True)
    else:
        sample = value_sample(blocks, values, count, np.random.default_rng(settings.seed))
    key = settings, *map(cache.digest, sample)
    offset, widths, landmarks, spectrum, embedded, report = cache.cached(
        key, lambda: _embed(settings, sample, progress)
    )

    progress("Clustering", 0, 1)
    if not np.ptp(sample.values, axis=0).any():  # Position alone would cut it anywhere.
        wanted = 1
    elif n_clusters == "auto":
        weighed = spectrum.values[:_MOST_AUTOMATIC]
        wanted = max(2, int((weighed > _TUNING[settings.aim].apart).sum()))
        scores = dict(enumerate(weighed.tolist(), start=1))
        criterion = f"Eigenvalue (a cluster if over {_TUNING[settings.aim].apart})"
        report = replace(report, count_scores=scores, count_criterion=criterion)
    else:
        wanted = n_clusters
    labels, extension, centers = spectrum.clusters(wanted)
    if 1 < len(centers) < wanted and n_clusters != "auto":
        notices.warn(
            f"Only {len(centers)} of the {wanted} clusters could be told apart. "
            "Lower n_clusters or value_width, or raise n_landmarks."
        )
    n_light = 1 if settings.grey or blocks[0].rgb else len(blocks[0].pixels)
    light, weights = sample.values[embedded, :n_light].sum(axis=1), sample.weights[embedded]
    order = np.argsort(np.bincount(labels, light * weights) / np.bincount(labels, weights))
    if len(blocks[0].pixels) == 1:
        report = replace(report, unused={"grey": "The image has one channel."})
    clusters = SpectralClusters(
        offset=offset,
        widths=widths,
        landmarks=landmarks,
        extension=extension,
        centers=centers[order],
    )
    return clusters, report


def _embed(settings: NystromSettings, sample: PixelSample, progress: Progress) -> _Embedding:
    progress("Placing landmarks", 0, 1)
    points, widths = _points_and_widths(settings, sample)
    rng = np.random.default_rng(settings.seed)
    count, rounds, settled = min(settings.n_landmarks, len(points)), 0, True
    if settings.sampling == "random":
        odds = sample.weights / sample.weights.sum()
        landmarks = points[rng.choice(len(points), count, replace=False, p=odds)]
    elif settings.aim == "regions":
        landmarks, rounds, settled = minimum_error_landmarks(
            points, sample.gradients, sample.steps, count=count, max_iter=settings.max_iter
        )
    else:
        landmarks, rounds, settled = value_landmarks(points, count, settings.max_iter, rng)

    progress("Finding eigenvectors", 0, 1)
    offset = landmarks.mean(axis=0)
    embedded = sampling.evenly(len(points), _EMBEDDED_AFFINITIES // count)
    points, landmarks = (points[embedded] - offset) / widths, (landmarks - offset) / widths
    checked = points[rng.choice(len(points), min(len(points), _ERROR_PIXELS), replace=False)]
    # A landmark is a mean, so it is shown at the pixel that is most like it.
    likest = (2 * landmarks @ points.T - np.square(points).sum(axis=1)).argmax(axis=1)
    report = Report(
        converged=settled,
        n_iterations=rounds,
        landmarks=sample.places[embedded[likest]].astype(float),
        kernel_error=kernel_error(checked, landmarks),
    )
    _, _, floor, damping = _TUNING[settings.aim]
    spectrum = Spectrum.of(
        points, sample.weights[embedded], landmarks, floor=floor, damping=damping
    )
    return _Embedding(offset, widths, landmarks, spectrum, embedded, report)


def _points_and_widths(settings: NystromSettings, sample: PixelSample) -> tuple[Floats, Floats]:
    mean = np.average(sample.values, 0, sample.weights)
    spread = math.sqrt(np.average(np.square(sample.values - mean), 0, sample.weights).sum())
    width = settings.value_width * _TUNING[settings.aim].width * math.sqrt(max(spread, 1))
    widths = np.full(sample.values.shape[1], width, np.float32)
    if settings.aim != "regions":
        return sample.values, widths
    spans = np.ptp(sample.positions, axis=0)
    sides = (spans + sample.steps)[spans > 0]
    side = sides.prod() ** (1 / len(sides)) if len(sides) else 1
    in_space = np.full(N_SPATIAL, settings.spatial_width * side, np.float32)
    return np.hstack([sample.positions, sample.values]), np.append(in_space, widths)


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
