"""One frame as the solvers' samples: its superpixels, and each view as a graph of them."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.threads import alongside
from napari_clusterseg.finish.merge_cost import MergeCues, measure_cues
from napari_clusterseg.finish.merging import MOST_REGIONS, over_segmentation
from napari_clusterseg.methods.multiview.problem import View, ViewSettings
from napari_clusterseg.methods.multiview.views import ViewScale
from napari_clusterseg.numerics.adjacency import AdjacencyGraph, connected_parts, symmetric_matrices
from napari_clusterseg.numerics.kmeans import membership, summing
from napari_clusterseg.numerics.neighbors import nearest
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.superpixels import Superpixels, grid_steps, smoothed
from napari_clusterseg.prepare.views import Canvas, as_features, fit_preprocessing, learn_codebook

MAX_SUPERPIXELS = 100_000


class _Tuned:
    """The superpixels and their graphs, chosen on the BSDS500 training photographs."""

    in_plane, to_join, in_volume, fewest = 400, 800, 800, 100  # superpixels
    least_pixels, coarse_pixels = 25, 150  # of a superpixel
    joining_limit = -1.25  # superpixels that cost more to merge reach the solver apart
    # A link's weight is exp(-falloff) at the mean distance. A cut wants the first; the second
    # keeps eigenvectors off small details, so that they say what a border alone does not.
    falloff, soft_falloff = 8, 3.5
    blend = 0.25  # the share of all views' mean distance in each one's
    bridge_step = 0.5  # of the mean; all but broken links would leave eigenvalues too close to tell
    squared = ("histogram", "learned")  # views whose squared distance separates best
    looks = (("histogram", 1.0), ("textons", 0.8), ("learned", 1.0))  # of distant links
    n_distant, distant_falloff, distant_share = 6, 4, 0.002


class _Links(NamedTuple):
    first: Integers
    second: Integers
    weights: Floats
    """(n_views, n_links)."""


@dataclass(frozen=True, eq=False)
class SuperpixelFrame:
    """All that is measured on a frame. No solver's setting has a part in it."""

    preprocessing: Preprocessing
    ids: Integers
    """The superpixels, as `Superpixels.ids`."""
    sizes: Floats
    values: Floats
    """Each superpixel's mean in the scaled channels of the image and its extra views."""
    views: list[View]
    cues: MergeCues
    touch: Integers
    """(2, n): the pairs of superpixels that touch."""
    are_connected: bool
    """False if a mask has so many islands that some had to share a superpixel."""

    @classmethod
    def of(
        cls,
        block: Block,
        settings: ViewSettings,
        adjacency: bool,
        fewest: int | None,
        progress: Progress,
    ) -> Self:
        """With `fewest`, superpixels that are plainly alike are joined, down to that many."""
        key = "superpixel frame", settings, adjacency, fewest, block.guides_key()
        return block.cached(key, lambda: cls._measure(block, settings, adjacency, fewest, progress))

    @classmethod
    def _measure(
        cls,
        block: Block,
        settings: ViewSettings,
        adjacency: bool,
        fewest: int | None,
        progress: Progress,
    ) -> Self:
        preprocessing = fit_preprocessing([block], settings.denoise, progress)
        canvas = Canvas.of(block, preprocessing, progress)
        in_plane = _Tuned.to_join if fewest else _Tuned.in_plane
        drawn, codebook = alongside(
            partial(_superpixels, block, canvas.colours, settings, in_plane, progress),
            partial(_learn_codebooks, canvas, settings),
        )
        found, smooth = drawn
        describing = found, settings.views, codebook, settings.learned_model, progress
        means, borders = alongside(
            lambda: canvas.measure(*describing, thinly=found.sizes.mean() > _Tuned.coarse_pixels),
            partial(AdjacencyGraph.between, found.ids, found.count, canvas.pixel_sides),
        )
        ids, sizes, values = found.ids, found.sizes, canvas.values(found)
        touch = np.stack([borders.first, borders.second])
        borders = borders.bridged(values.mean(axis=1))
        cues = measure_cues(canvas, smooth, found, borders, means)
        falloff = _Tuned.soft_falloff if fewest else _Tuned.falloff

        def describe() -> tuple[_Links | None, Floats]:
            touches = adjacency and len(borders.lengths)
            return _links(means, borders, falloff) if touches else None, found.centroids

        if not fewest:
            links, are_connected = describe()[0], True
        else:
            join = partial(over_segmentation, cues.graph, cues.cost, fewest, _Tuned.joining_limit)
            groups, described = alongside(join, describe)
            links, centroids = described
            parts = connected_parts(groups, *touch)  # This undoes joins between a mask's islands.
            if are_connected := bool(parts.max() < MOST_REGIONS):
                groups = parts
            cues, touch, sizes = cues.grouped(groups), groups[touch], membership(groups) @ sizes
            ids = np.append(groups, -1).astype(np.int32).take(ids)
            pool = summing(groups, (found.sizes / sizes[groups]).astype(np.float32))
            values, means = pool @ values, {name: pool @ rows for name, rows in means.items()}
            if links:
                places = pool @ (centroids * canvas.pixel_sides)
                links = _with_distant(links, groups, cues, places, borders.lengths.sum())
        graphs = symmetric_matrices(len(sizes), *links) if links else [None] * len(means)
        features = {name: as_features(name, rows) for name, rows in means.items()}
        views = [
            View(name, ViewScale.measure(rows, "none").apply(rows), graph, prepared=True)
            for (name, rows), graph in zip(features.items(), graphs, strict=True)
        ]
        return cls(preprocessing, ids, sizes, values, views, cues, touch, are_connected)


def _superpixels(
    block: Block, colours: Floats, settings: ViewSettings, in_plane: int, progress: Progress
) -> tuple[Superpixels, Floats]:
    """The user's superpixels or SLIC's, and the smoothed colours that those are drawn on."""
    most = _Tuned.in_volume if block.shape[0] > 1 else in_plane
    n_valid = math.prod(block.shape) if block.valid is None else block.valid.sum()
    usual = min(max(n_valid / _Tuned.least_pixels, _Tuned.fewest), most)
    steps = grid_steps(block.shape, block.spacing, n_valid / (settings.n_superpixels or usual))
    smooth = smoothed(colours, steps)
    if block.superpixels is None:
        found = Superpixels.connected(smooth, block.valid, steps, settings.compactness, progress)
    else:
        found = Superpixels.numbered(block.superpixels, block.valid)
    if found.count > MAX_SUPERPIXELS:
        raise ValueError(
            f"There are {found.count:,} superpixels, and the limit for regions is "
            f'{MAX_SUPERPIXELS:,}. Use larger ones or a simpler mask, or set aim="classes".'
        )
    return found, smooth


def _learn_codebooks(canvas: Canvas, settings: ViewSettings) -> Floats:
    """Returns that of the colours. The canvas keeps the textons."""
    if "texture" in settings.views:
        canvas.texton_codes  # noqa: B018
    return learn_codebook(canvas.colour_samples())


def _links(means: Mapping[str, Floats], borders: AdjacencyGraph, falloff: float) -> _Links:
    """One for each border, strong where a border is long and its sides are alike."""
    steps = np.array([borders.squared_steps(as_features(*view)) for view in means.items()], float)
    steps **= [[1 if name in _Tuned.squared else 0.5] for name in means]
    steps /= np.maximum(steps.mean(axis=1, keepdims=True), 1e-6)
    # A view that is blind to a border must not link firmly across it.
    steps += _Tuned.blend * (steps.mean(axis=0) - steps)
    steps[:, borders.n_faces == 0] = _Tuned.bridge_step
    return _Links(
        borders.first, borders.second, borders.lengths * (np.exp(-falloff * steps) + 1e-8)
    )


def _with_distant(
    links: _Links, groups: Integers, cues: MergeCues, places: Floats, length: float
) -> _Links:
    """The links between groups, and weak ones between look-alikes that need not touch.

    Through those the solver sees what merging, which compares only neighbours, cannot.
    """
    links = _Links(groups[links.first], groups[links.second], links.weights)
    sums, first, second, _ = cues.graph
    parts = [gain * cues.features(name) for name, gain in _Tuned.looks if name in cues.widths]
    if not parts:
        return links
    looks, shares = np.hstack(parts), sums[:, 0]
    step = np.square(looks[first] - looks[second]).sum(axis=1).mean()
    side = np.sqrt(6 * places.var(axis=0).sum())  # of a square with this spread
    points = np.hstack([looks / np.sqrt(step + 1e-6), places / (side + 1e-6)])
    others, sq_distances = nearest(points - points.mean(axis=0), _Tuned.n_distant)
    own, others = np.arange(len(sums)).repeat(others.shape[1]), others.ravel()
    likeness = np.exp(-np.minimum(_Tuned.distant_falloff * sq_distances.ravel(), 30))
    weights = _Tuned.distant_share * length * likeness * np.minimum(shares[own], shares[others])
    in_views = np.hstack([links.weights, np.tile(weights, (len(links.weights), 1))])
    return _Links(np.append(links.first, own), np.append(links.second, others), in_views)
