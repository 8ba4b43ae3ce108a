"""The aim "regions": a solver clusters each frame's superpixels, and guides their merging."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Block, Image, Shape
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, within_several
from napari_clusterseg.core.sampling import FULL_SIZE, reduced_frames, reduction_factors
from napari_clusterseg.finish.merge_cost import MergeCues
from napari_clusterseg.finish.merging import merge_regions
from napari_clusterseg.methods.base import ClusterCount, Fit, Report
from napari_clusterseg.methods.multiview.frame import SuperpixelFrame
from napari_clusterseg.methods.multiview.problem import Partition, Solver, ViewSettings
from napari_clusterseg.methods.region_model import FrameRegions, RegionModel, exact_for_drawings
from napari_clusterseg.numerics.adjacency import connected_parts
from napari_clusterseg.numerics.kmeans import darkest_first
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.views import canvas_reach, denoising_steps

FEWEST_SAMPLES = 128  # joined superpixels that the solver gets before merging
_N_CLUSTERS = 16  # that it makes of them
_PLANE_PIXELS, _VOLUME_PIXELS = 2**19, 2**21  # of the level that is measured
_LEVEL_VALUES = 2**24
_COUNTS_SHOWN = 30
_LEAST_CELLS = 64  # of a superpixel on a reduced level


def fit_regions(
    image: Image,
    settings: ViewSettings,
    solve: Solver,
    progress: Progress,
    *,
    n_clusters: ClusterCount,
    adjacency: bool,
    merge: bool,
    detail: float,
    connected: bool,
) -> Fit:
    """Cut each frame on its own, on a reduced level if it is large."""
    factors = _level(image, settings.n_superpixels)
    count = None if n_clusters == "auto" else n_clusters
    fewest = max(FEWEST_SAMPLES, 2 * (count or 0)) if merge else None
    frames, reports, reach = {}, [], np.zeros(3, int)
    # The user's superpixels may themselves be in pieces, which only the pixels can tell.
    is_split = connected and (image.is_lazy or "superpixels" not in image.guides)
    steps = dict.fromkeys(["reduction"] * (factors != FULL_SIZE))
    for block in reduced_frames(image, factors, progress):
        if block.is_empty:
            continue
        inner = within_several(progress, "Frames", block.frame, image.n_frames)
        frame = SuperpixelFrame.of(block, settings, adjacency, fewest, inner)
        if not np.ptp(frame.values, axis=0).max() > 1e-6:
            solved = Partition(labels := np.zeros(len(frame.sizes), int))
        elif merge:
            labels, solved = _merged(frame, solve, count, detail, inner)
        else:
            solved = solve(frame.views, n_clusters, inner)
            labels = solved.labels
        labels = connected_parts(labels, *frame.touch) if connected else labels
        frames[block.frame] = _regions(frame, labels, solved.labels)
        reports.append(solved.report)
        is_split &= frame.are_connected
        steps |= dict.fromkeys(denoising_steps(frame.preprocessing))
        reach = np.maximum(reach, canvas_reach(frame.preprocessing))
    if not reports:
        raise ValueError(NO_USABLE_PIXEL)
    model = RegionModel(
        n_channels=image.n_channels,
        frames=frames,
        frame_shape=image.frame_shape,
        factors=factors,
        reach=reach.tolist(),
        is_split=is_split,
        before=(*steps, "superpixels", *["joining of like superpixels"] * merge),
        after=("region merging",) * merge,
    )
    # The report is the first frame's, but a solver that did not settle in any frame must show.
    report = replace(reports[0], converged=all(each.converged for each in reports))
    fit = _with_superpixels(model, report, image, progress)
    return exact_for_drawings(fit, image) if merge and connected and n_clusters == "auto" else fit


def solved_cues(
    frame: SuperpixelFrame, solve: Solver, progress: Progress
) -> tuple[MergeCues, Partition]:
    """The frame's cues with the solver's affinity, where it has enough superpixels for one."""
    solved = solve(frame.views, _N_CLUSTERS, progress)
    if solved.embedding is None or solved.memberships is None:
        return frame.cues, solved
    return frame.cues.with_solver(solved.embedding, solved.memberships), solved


def _merged(
    frame: SuperpixelFrame, solve: Solver, count: int | None, detail: float, progress: Progress
) -> tuple[Integers, Partition]:
    """Each superpixel's region, and the solver's answer that guided the merging."""
    cues, solved = solved_cues(frame, solve, progress)
    regions, costs = merge_regions(cues.graph, cues.cost, count, -detail)
    if count is None:  # The cost of the merge that would leave one region fewer.
        scores = dict(zip(range(2, _COUNTS_SHOWN), costs[::-1].tolist(), strict=False))
        solved = solved.reporting(count_scores=scores, count_criterion="Cost of a merge")
    return regions, solved


def _regions(frame: SuperpixelFrame, labels: Integers, clusters: Integers) -> FrameRegions:
    """The superpixels' regions and the solver's clusters, numbered from 1, darkest first."""
    own = frame.values[:, : frame.preprocessing.n_channels]
    labels, clusters = (
        np.append(0, darkest_first(each, own, frame.sizes) + 1) for each in (labels, clusters)
    )
    superpixels = (frame.ids + 1).astype(np.min_scalar_type(len(labels)))
    labels = labels.astype(np.min_scalar_type(labels.max()))
    values = np.pad(frame.values.T, ((0, 0), (1, 0)))
    planes = partial(_planes, frame.preprocessing)
    return FrameRegions(superpixels, superpixels, labels, clusters, values, planes)


def _planes(preprocessing: Preprocessing, block: Block, progress: Progress) -> Floats:
    first, *others = preprocessing.layers(block, progress)
    return np.concatenate([first, *others]) if others else first


def _level(image: Image, n_superpixels: int | None) -> Shape:
    """The factors of reduction, once it is clear that the work fits in memory."""
    n_channels = sum(array.shape[1] for array in (image.data, *image.extra_views))
    limit = _VOLUME_PIXELS if image.frame_shape[0] > 1 else _PLANE_PIXELS
    limit = min(limit, _LEVEL_VALUES // n_channels)
    limit = max(limit, (n_superpixels or 0) * _LEAST_CELLS)
    given = "superpixels" in image.guides
    factors = FULL_SIZE if given else reduction_factors(image, limit)
    n_pixels = math.prod(image.frame_shape) / math.prod(factors)
    require_memory(
        n_pixels * (80 + 24 * n_channels + 2 * image.n_frames),
        f"Finding regions in {image.n_frames:,} frame(s) of {image.frame_shape}",
        "Leave out your own superpixels, so that a reduced level is used."
        if given
        else 'Segment fewer frames at once, or set aim="classes".',
    )
    return factors


def _with_superpixels(model: RegionModel, report: Report, image: Image, progress: Progress) -> Fit:
    """Report the superpixels at full size. In memory, the model then keeps those."""
    (superpixels,) = tiles.map_tiles(
        image,
        model.samples,
        halo=model.halo(image),
        dtype=np.result_type(*(frame.samples for frame in model.frames.values())),
        progress=progress,
        stage="Outlining superpixels",
    )
    if not image.is_lazy:
        frames = {
            t: frame._replace(samples=superpixels[t], segments=superpixels[t])
            for t, frame in model.frames.items()
        }
        model = model.model_copy(update={"frames": frames, "factors": FULL_SIZE})
    return Fit(model, replace(report, superpixels=image.to_user_axes(superpixels)))
