"""The aim "classes": anchors stand for many small superpixels, and vote on those of any block."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS, require_memory
from napari_clusterseg.core.parameters import Parameters, StoredArray
from napari_clusterseg.core.progress import Progress, within_several
from napari_clusterseg.core.sampling import SAMPLE_PIXELS, sample_blocks
from napari_clusterseg.finish.merging import join_classes
from napari_clusterseg.methods.base import ClusterCount, Fit, Model
from napari_clusterseg.methods.cmeans.baselines import SILHOUETTE, Samples, silhouettes
from napari_clusterseg.methods.multiview.anchors import vote
from napari_clusterseg.methods.multiview.problem import (
    Partition,
    Solver,
    View,
    ViewName,
    ViewSettings,
)
from napari_clusterseg.methods.multiview.views import ViewScale, joined
from napari_clusterseg.numerics.filters import gaussian_reach
from napari_clusterseg.numerics.kmeans import darkest_first, group_means, spread_centers
from napari_clusterseg.prepare.denoising import Preprocessing
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.superpixels import (
    Superpixels,
    blur_sigmas,
    grid_steps,
    slic_cells,
    slic_reach,
    smoothed,
)
from napari_clusterseg.prepare.survey import background_of_two
from napari_clusterseg.prepare.views import (
    TEXTURE_REACH,
    Canvas,
    as_features,
    canvas_reach,
    denoising_steps,
    fit_preprocessing,
    learn_codebook,
    n_colours,
    quantise,
)

_LONGEST_STEP = 1024  # pixels


class _Tuned:
    """The superpixels, the anchors, and how the solver's clusters are joined."""

    plane_pixels, volume_pixels = 25, 64  # of one superpixel
    fewest_superpixels = 1000
    n_anchors, n_sampled, n_counted = 200, 4096, 2048  # the last two are of superpixels
    # A small superpixel's histogram is noisy, and its texture reaches beyond it.
    weights = (("histogram", 0.4), ("texture", 0.3))
    coherent = 0.4  # the correlation of neighbours from which a view has its full weight
    least_trust = 0.05
    spare_clusters = 14
    leading = 0.25  # of the widest view's variance; as a rule, that leaves colour and extra views
    tie = 0.003  # the few superpixels that straddle an edge gain this much as classes of their own


class SuperpixelDescription(Parameters):
    """How a block becomes superpixels and their views."""

    preprocessing: Preprocessing
    steps: Shape
    compactness: float = Field(gt=0, le=1000)
    views: tuple[ViewName, ...]
    learned_model: str
    codebook: StoredArray

    @model_validator(mode="after")
    def _check(self) -> Self:
        own = n_colours(self.preprocessing.n_channels, self.preprocessing.rgb)
        width = own + sum(self._view_widths)
        if self.codebook.shape[1:] != (width,) or not len(self.codebook):
            raise ValueError(f"the codebook should have rows of {width} number(s)")
        if not all(1 <= step <= _LONGEST_STEP for step in self.steps):
            raise ValueError(f"the steps should be 1 to {_LONGEST_STEP}")
        return self

    @property
    def _view_widths(self) -> list[int]:
        return [len(scale.low) for scale in self.preprocessing.view_scales]

    def of(self, block: Block, progress: Progress) -> tuple[Integers, Floats, dict[str, Floats]]:
        """The block's superpixels (as `Superpixels.ids`), their values, and their views."""
        if list(map(len, block.extra_views)) != self._view_widths:
            raise ValueError(
                f"The model was fitted with {len(self.preprocessing.view_scales)} extra view(s). "
                "Give views of the same channels, or use the recipe without its model."
            )
        key = "superpixel classes", self.model_dump_json(), block.guides_key()
        return block.cached(key, lambda: self._measure(block, progress))

    def _measure(
        self, block: Block, progress: Progress
    ) -> tuple[Integers, Floats, dict[str, Floats]]:
        canvas = Canvas.of(block, self.preprocessing, progress)
        cells = block.superpixels
        if cells is None:
            # Cells are left in pieces: joining those would let far pixels decide near ones.
            smooth = smoothed(canvas.colours, self.steps)
            cells = slic_cells(
                smooth, block.valid, self.steps, self.compactness, block.origin, progress
            )
        found = Superpixels.numbered(cells, block.valid)
        codebook = np.array(self.codebook, np.float32)
        means = canvas.measure(
            found, self.views, codebook, self.learned_model, progress, thinly=False
        )
        values = canvas.values(found)
        if "colour" in means:  # Lab would part stained tissue from glass before nuclei from tissue.
            means["colour"] = values[:, : len(block.pixels)]
        if "position" in means:
            means["position"] += np.multiply(block.origin, block.spacing)
        views = {name: as_features(name, rows) for name, rows in means.items()}
        return found.ids, values, views


class ClassModel(Model):
    """Anchors in the views' space, with their classes."""

    description: SuperpixelDescription
    origins: StoredArray
    gains: StoredArray
    """With `origins`, what brings each column of the views into the anchors' units."""
    anchors: StoredArray
    classes: StoredArray
    """Of the anchors, from 0."""
    background_label: Literal[1, 2] | None = None
    is_joined: bool
    clusters: StoredArray | None = None
    """The solver's own, if `classes` were joined from them. Recipes of format 1 lack them."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        columns = self.anchors.shape[1:]
        if not (self.anchors.ndim == 2 and self.origins.shape == self.gains.shape == columns):
            raise ValueError("the anchors, origins and gains should have the same columns")
        for labels in (self.classes, self._solved):
            if labels.shape != self.anchors.shape[:1] or not self.anchors.size:
                raise ValueError("there should be one class for each anchor")
            if not np.isin(labels, np.arange(MAX_CLUSTERS)).all():
                raise ValueError(f"the classes should be whole numbers below {MAX_CLUSTERS}")
        if self.description.preprocessing.n_channels != self.n_channels:
            raise ValueError("the scales do not match the channels")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.description.preprocessing.scale

    @property
    def n_labels(self) -> int:
        return int(self.classes.max()) + 1

    @property
    def _solved(self) -> Integers:
        return self.classes if self.clusters is None else self.clusters

    @property
    def background(self) -> int | None:
        return self.background_label

    @property
    def preparation(self) -> tuple[str, ...]:
        return *denoising_steps(self.description.preprocessing), "superpixels", "anchors"

    @property
    def finishing(self) -> tuple[str, ...]:
        return ("Ward linkage", "k-means") if self.is_joined else ()

    def halo(self, image: Image) -> Shape:
        if _needs_whole_frames(self.description.views, image):
            return image.frame_shape
        steps = self.description.steps
        reach = np.add(slic_reach(steps), gaussian_reach(blur_sigmas(steps)))
        textured = (0, *(2 * step + TEXTURE_REACH for step in steps[1:]))
        filtered = canvas_reach(self.description.preprocessing)
        z, y, x = (np.maximum(reach, textured) + filtered).tolist()
        return z, y + -y % TEXTURE_REACH, x + -x % TEXTURE_REACH

    def predict(self, block: Block, progress: Progress) -> Integers:
        return self._voted(self.classes, block, progress)

    def solver_labels(self, block: Block, progress: Progress) -> Integers:
        return self._voted(self._solved, block, progress)

    def memberships(self, block: Block, progress: Progress) -> Floats:
        ids, shares = self._shares(self.classes, block, progress)
        return shares.T.take(ids, axis=1)

    def prepared(self, block: Block, progress: Progress) -> Floats:
        """Each superpixel painted with its mean."""
        ids, values, _ = self.description.of(block, progress)
        return values.T[: self.n_channels].take(ids, axis=1)

    def _voted(self, labels: Integers, block: Block, progress: Progress) -> Integers:
        ids, shares = self._shares(labels, block, progress)
        return (shares.argmax(axis=1) + 1).astype(np.uint8).take(ids)

    def _shares(
        self, labels: Integers, block: Block, progress: Progress
    ) -> tuple[Integers, Floats]:
        ids, _, views = self.description.of(block, progress)
        points = np.hstack(list(views.values()))
        if points.shape[1] != len(self.gains):
            raise ValueError("The recipe's model does not match its own views. Fit it again.")
        points = (points - self.origins.astype(np.float32)) * self.gains.astype(np.float32)
        anchors = self.anchors.astype(np.float32)
        return ids, vote(points, anchors, labels.astype(int), int(labels.max()) + 1, progress)


def fit_classes(
    image: Image,
    settings: ViewSettings,
    solve: Solver,
    progress: Progress,
    *,
    n_clusters: ClusterCount,
    merge: bool,
    seed: int,
) -> Fit:
    """One model for all frames: the solver clusters anchors among a sample of the superpixels."""
    blocks = _blocks(settings.views, image, progress)
    description = _describe(settings, image, blocks, progress)
    found = [
        description.of(block, within_several(progress, "Sampling", at, len(blocks)))
        for at, block in enumerate(blocks)
    ]
    values = np.concatenate([each for _, each, _ in found])
    chosen = np.random.default_rng(seed).permutation(len(values))[: _Tuned.n_sampled]
    values = values[chosen]
    views = {name: np.concatenate([each[name] for *_, each in found]) for name in found[0][2]}
    origins, gains = _units(views, chosen)
    points = (np.hstack([rows[chosen] for rows in views.values()]) - origins) * gains
    wanted = 0 if n_clusters == "auto" else n_clusters
    anchors, groups = _anchors(points, max(_Tuned.n_anchors, 4 * wanted), seed)
    # Texture and histograms vary along the edges of flat shapes, which are not classes for that.
    n_shades = len(np.unique(values.round(4), axis=0))
    if n_shades < max(wanted, 3):
        n_clusters = n_shades
    bounds = np.cumsum([rows.shape[1] for rows in views.values()])[:-1]
    parts = zip(views, np.split(anchors, bounds, axis=1), strict=True)
    anchor_views = [View(*part, prepared=True) for part in parts]
    if merge:
        labels, solved = _joined_classes(solve, anchor_views, groups, n_clusters, seed, progress)
    else:
        solved = solve(anchor_views, n_clusters, progress)
        labels = solved.labels
    own = group_means(values[:, : image.n_channels], groups)
    sizes = np.bincount(groups).astype(float)
    is_pair = len(np.unique(labels)) == 2
    model = ClassModel(
        n_channels=image.n_channels,
        description=description,
        origins=origins,
        gains=gains,
        anchors=anchors,
        classes=darkest_first(labels, own, sizes),
        background_label=background_of_two(blocks, description.preprocessing.scale)
        if is_pair
        else None,
        is_joined=merge,
        clusters=darkest_first(solved.labels, own, sizes) if merge else None,
    )
    form = ", ".join(filter(None, [solved.report.form, f"through {len(anchors)} anchors"]))
    superpixels = None
    if len(blocks) == image.n_frames and blocks[0].shape == image.frame_shape:
        superpixels = image.to_user_axes(np.stack([ids for ids, *_ in found]) + 1)
    return Fit(model, solved.reporting(form=form, superpixels=superpixels).report)


def _joined_classes(
    solve: Solver,
    anchors: Sequence[View],
    groups: Integers,
    n_clusters: ClusterCount,
    seed: int,
    progress: Progress,
) -> tuple[Integers, Partition]:
    """Each anchor's class, and the solver's answer. `groups` holds each superpixel's anchor."""
    spreads = np.array([view.features[groups].var(axis=0).sum() for view in anchors])
    leading = list(itertools.compress(anchors, spreads >= _Tuned.leading * spreads.max()))
    points, main = joined(anchors)[groups], joined(leading)[groups]
    if n_clusters == "auto":
        scores = silhouettes(Samples.of(main.T).condensed(_Tuned.n_counted), seed, progress)
        enough = max(scores.values(), default=0) - _Tuned.tie
        count = min((k for k, score in scores.items() if score >= enough), default=1)
        criterion = SILHOUETTE
    else:
        count, scores, criterion = n_clusters, {}, ""
    solved = solve(anchors, min(count + _Tuned.spare_clusters, MAX_CLUSTERS), progress)
    classes = np.empty(anchors[0].n_samples, int)
    classes[groups] = join_classes(solved.labels[groups], main, points, count)
    return classes, solved.reporting(count_scores=scores, count_criterion=criterion)


def _needs_whole_frames(views: Sequence[str], image: Image) -> bool:
    """The network sees a picture as a whole, and the user's superpixels may be of any size."""
    return "learned" in views or "superpixels" in image.guides


def _blocks(views: Sequence[str], image: Image, progress: Progress) -> list[Block]:
    if not _needs_whole_frames(views, image) or image.n_pixels <= SAMPLE_PIXELS:
        return sample_blocks(image, progress)
    n_pixels = math.prod(image.frame_shape)
    require_memory(
        n_pixels * (100 + 24 * image.n_channels + 200 * ("learned" in views)),
        f"Classes from your own superpixels or the learned view, in frames of {image.frame_shape},",
        "Leave those out, and the image is labelled block by block.",
    )
    count = min(image.n_frames, max(2, SAMPLE_PIXELS // n_pixels))
    frames = np.linspace(0, image.n_frames - 1, count).round().astype(int).tolist()
    blocks = tiles.read_blocks(image, [(frame, tiles.whole_frame(image)) for frame in frames])
    return [block for block in blocks if not block.is_empty] or sample_blocks(image, progress)


def _describe(
    settings: ViewSettings, image: Image, blocks: Sequence[Block], progress: Progress
) -> SuperpixelDescription:
    n_pixels = math.prod(image.frame_shape)
    usual = _Tuned.volume_pixels if image.frame_shape[0] > 1 else _Tuned.plane_pixels
    wanted = settings.n_superpixels or max(n_pixels / usual, _Tuned.fewest_superpixels)
    z, y, x = grid_steps(image.frame_shape, image.spacing, n_pixels / wanted)
    preprocessing = fit_preprocessing(blocks, settings.denoise, progress)
    samples = [Canvas.of(block, preprocessing, progress).colour_samples() for block in blocks]
    return SuperpixelDescription(
        preprocessing=preprocessing,
        steps=(min(z, _LONGEST_STEP), min(y, _LONGEST_STEP), min(x, _LONGEST_STEP)),
        compactness=settings.compactness,
        views=settings.views,
        learned_model=settings.learned_model,
        codebook=learn_codebook(np.hstack(samples)[:, :: len(samples)]),
    )


def _units(views: Mapping[str, Floats], chosen: Integers) -> tuple[Floats, Floats]:
    """The origin and gain of each column, which give each view the spread of its weight."""
    origins, gains = [], []
    for name, rows in views.items():
        scale = ViewScale.measure(rows[chosen], "none")
        # Superpixels that follow each other are neighbours, and only noise fails to link those.
        steps = (rows[chosen] - rows[chosen - 1]) * scale.gain
        coherence = 1 - np.square(steps).sum(axis=1).mean()
        trust = np.sqrt(np.clip(coherence / _Tuned.coherent, _Tuned.least_trust, 1))
        origins.append(scale.offset)
        gains.append(dict(_Tuned.weights).get(name, 1) * trust * scale.gain * scale.factor)
    return np.hstack(origins, dtype=np.float32), np.hstack(gains, dtype=np.float32)


def _anchors(points: Floats, count: int, seed: int) -> tuple[Floats, Integers]:
    """Points that are spread over the samples, so a rare class has some; and each sample's."""
    seeds = spread_centers(points, min(count, len(points)), np.random.default_rng(seed))
    groups = np.unique(quantise(points.T, seeds), return_inverse=True)[1]
    return group_means(points, groups), groups
