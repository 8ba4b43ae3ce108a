"""Whole things in a scene: each stroke takes what lies near it, looks like it and joins on to it.

A frame is a graph of superpixels, whose links are weak where people would draw a border. A
superpixel leans to the class of the painted one that is nearest, and `spread` evens that out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.ndimage import binary_erosion
from scipy.sparse.csgraph import dijkstra

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.merge_cost import MergeCues
from napari_clusterseg.finish.merging import border_costs, merge_order, merge_regions
from napari_clusterseg.hints.discriminant import softmax
from napari_clusterseg.hints.spreading import smoothed, spread
from napari_clusterseg.methods.multiview.frame import SuperpixelFrame
from napari_clusterseg.methods.multiview.problem import ViewName, ViewSettings
from napari_clusterseg.numerics.adjacency import symmetric_matrices
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.prepare.superpixels import Superpixels

_N_SUPERPIXELS = 1200
_MOST_SUPERPIXELS = 4000  # a mask of more islands is no scene


class _Tuned:
    """Chosen on objects in the BSDS500 training photographs. Lengths are shares of the side."""

    # A border's height comes from its merge cost, the cost at which it goes, and the regions.
    own_cost, final_cost, between_regions, usual_cost = 0.3, 0.55, 1.0, -4.0
    hold, look_hold = 0.22, 0.65  # of a usual link
    looks = (("histogram", 1.0), ("textons", 0.6), ("learned", 10.0))
    # How remote a superpixel is from a painted one.
    near, alike, unlike = 0.16, 0.026, 1.55
    other_region, other_region_if_learned = 4.15, 2.0
    fading, reach, least_clearance, main_reach = 2.0, 2.9, 0.035, 0.3
    # How remote it is from the rim, and how much it stands out from a plain one.
    rim_near, rim_weight, rim_likeness, rim_offset = 0.1, 0.8, 0.34, -0.9
    rim_width, standing_out, least_depth = 1 / 6, 1.6, -0.35
    # Which class is the rim's.
    vote_sharpness, sureness, doubt = 4.0, 12.0, 1.2
    sharpness = 1.5
    blur = 1.0  # pixels


class _Reach(NamedTuple):
    """What painting one superpixel says of all."""

    remoteness: Floats
    distances: Floats
    clearance: float
    """How far the superpixel lies from the edge of its region."""


@dataclass(frozen=True, eq=False)
class Scene:
    """All that no stroke changes. Superpixels are numbered from 0."""

    ids: Integers
    """(Z, Y, X), and -1 where a pixel is not valid."""
    sizes: Floats
    """With a mean of 1, like a usual link's strength."""
    places: Floats
    regions: Integers
    rim: Integers
    """The superpixels at the edge of the picture, or of its mask."""
    links: Integers
    strengths: Floats
    paths: Any
    """The sparse matrix of the links' lengths, which grow with their borders' heights."""
    looks: Floats
    """(n, D), with a mean squared distance of 1."""
    other_region: float
    """The remoteness of another region. It counts less where looks tell more."""

    @classmethod
    def of(
        cls, block: Block, regions: Integers | None, learned_model: str | None, progress: Progress
    ) -> Self | None:
        """Without the method's (Z, Y, X) `regions`, merging finds some."""
        views: tuple[ViewName, ...] = ("colour", "histogram", "texture")
        views += ("learned",) if learned_model else ()
        settings = ViewSettings(views, learned_model or "", _N_SUPERPIXELS, 10.0, True)
        frame = SuperpixelFrame.of(block, settings, False, None, progress)
        cues, count, valid = frame.cues, len(frame.sizes), frame.ids >= 0
        if not 1 < count <= _MOST_SUPERPIXELS:
            return None
        if regions is None:
            own = merge_regions(cues.graph, cues.cost, None, 0)[0]
        else:
            own = _majorities(frame.ids[valid], regions[valid], count)
        sides = np.where(np.greater(block.shape, 1), block.spacing, 0)
        side = (valid.sum() * math.prod(sides[sides > 0])) ** (1 / np.count_nonzero(sides))
        places = Superpixels(frame.ids, count).centroids * sides / side
        links = np.array([cues.graph.first, cues.graph.second])
        heights = _border_heights(cues) + _Tuned.between_regions * np.not_equal(*own[links])
        steps = np.linalg.norm(np.subtract(*places[links]), axis=1)
        costs = steps * np.exp(heights) + 1e-9
        (paths,) = symmetric_matrices(count, links[0], links[1], costs[None])
        sizes, lengths = frame.sizes / frame.sizes.mean(), cues.graph.borders[:, 0]
        strengths = lengths / lengths.mean() * np.exp(-heights)
        looks = _looks(cues, lambda x: smoothed(x, links, strengths, _Tuned.look_hold * sizes))
        rim = np.unique(frame.ids[valid & ~binary_erosion(valid, np.ones((1, 3, 3)))])
        other = _Tuned.other_region_if_learned if learned_model else _Tuned.other_region
        return cls(frame.ids, sizes, places, own, rim, links, strengths, paths, looks, other)

    def log_shares(self, classes: Integers, cells: Integers, strokes: Integers) -> Floats | None:
        """(k, Z, Y, X), from the classes, (3, n) cells and stroke numbers of painted pixels.

        None if the strokes are too close together for each class to have a superpixel.
        """
        seeds = self._seeds(classes, self.ids[*cells], strokes)
        painted = [np.flatnonzero(seeds == each) for each in range(classes.max() + 1)]
        if not all(map(len, painted)):
            return None
        reaches = [[self._reach(seed) for seed in each.tolist()] for each in painted]
        remoteness = np.array([_nearest(each) for each in reaches])
        # The class that the rim is most like surrounds the others, and takes what none reaches.
        to_rim = [np.min([one.remoteness[self.rim] for one in each], axis=0) for each in reaches]
        votes = softmax(-_Tuned.vote_sharpness * np.array(to_rim)).mean(axis=1)
        doubt = _Tuned.doubt * (1 - np.tanh(_Tuned.sureness * (2 * votes.max() - 1)))
        outer, (from_rim, standing_out) = votes.argmax(), self._against_rim
        remoteness[outer] = np.minimum(remoteness[outer], from_rim + doubt) + standing_out
        scores = -_Tuned.sharpness * remoteness
        shares = spread(scores, self.links, self.strengths, seeds, _Tuned.hold * self.sizes)
        by_superpixel = np.log(shares + 0.02).astype(np.float32)
        return gaussian_blur(by_superpixel.take(self.ids, axis=1), (0, _Tuned.blur, _Tuned.blur))

    def _seeds(self, classes: Integers, ids: Integers, strokes: Integers) -> Integers:
        """Each superpixel's painted class, or -1. One that a stroke only grazes is left free."""
        _, pairs, counts = np.unique(strokes * len(self.sizes) + ids, False, True, True)
        most = np.zeros(strokes.max() + 1)
        np.maximum.at(most, strokes, counts[pairs])
        firm = 2 * counts[pairs] > most[strokes]
        return _majorities(ids[firm], classes[firm] + 1, len(self.sizes)) - 1

    @cached_property
    def _reach(self) -> Callable[[int], _Reach]:
        """A further stroke measures only its own superpixels."""
        return cache(self._measure_reach)

    def _measure_reach(self, seed: int) -> _Reach:
        is_other = self.regions != self.regions[seed]
        unlike = np.square(self.looks - self.looks[seed]).sum(axis=1)
        remoteness = np.log(_Tuned.near + dijkstra(self.paths, indices=seed))
        remoteness += _Tuned.unlike * np.log(_Tuned.alike + unlike)
        remoteness += self.other_region * is_other
        distances = np.linalg.norm(self.places - self.places[seed], axis=1)
        is_other[self.rim] = True
        clearance = max(distances[is_other].min(), _Tuned.least_clearance)
        return _Reach(remoteness, distances, clearance)

    @cached_property
    def _against_rim(self) -> tuple[Floats, Floats]:
        """How remote each superpixel is from the rim, and how it stands out if that is plain."""
        depth = np.log(_Tuned.rim_near + dijkstra(self.paths, indices=self.rim, min_only=True))
        norms = np.square(self.looks).sum(axis=1)
        gaps = norms[:, None] + norms[self.rim] - 2 * self.looks @ self.looks[self.rim].T
        likeness = np.exp(-gaps / _Tuned.rim_width).mean(axis=1) + 0.003
        unlike, plainness = -np.log(likeness), likeness[self.rim].mean()
        remoteness = _Tuned.rim_offset + _Tuned.rim_weight * depth + _Tuned.rim_likeness * unlike
        enclosed = np.maximum(depth - _Tuned.least_depth, 0)
        return remoteness, _Tuned.standing_out * plainness * enclosed * unlike


def _nearest(reaches: list[_Reach]) -> Floats:
    """The remoteness of one class.

    A dab in the middle of a thing means all of it, and one near its edge only corrects that edge.
    So each fades within a few times its clearance, and the class's deepest reaches further.
    """
    remoteness, distances, clearances = map(np.array, zip(*reaches, strict=True))
    radii = _Tuned.reach * clearances + _Tuned.main_reach * (clearances / clearances.max()) ** 8
    fading = _Tuned.fading * np.log1p(np.square(distances / radii[:, None]))
    return (remoteness + fading).min(axis=0)


def _border_heights(cues: MergeCues) -> Floats:
    graph = cues.graph
    final, ends = np.zeros(len(graph.first)), np.array([graph.first, graph.second])
    pairs, costs = merge_order(graph, cues.cost._replace(thinnest=0.0))
    for (kept, gone), cost in zip(pairs.tolist(), costs, strict=True):
        final[ends[0] != ends[1]] = cost
        ends[ends == gone] = kept
    heights = _Tuned.own_cost * (border_costs(graph, cues.cost) - _Tuned.usual_cost)
    return np.clip(heights + _Tuned.final_cost * (final - _Tuned.usual_cost), -9, 7)


def _looks(cues: MergeCues, smooth: Callable[[Floats], Floats]) -> Floats:
    weights = {name: weight for name, weight in _Tuned.looks if name in cues.widths}
    views = [smooth(cues.features(name)) for name in weights]
    scales = np.divide([*weights.values()], [2 * each.var(axis=0).sum() + 1e-9 for each in views])
    scales = np.sqrt(scales / sum(weights.values()))
    return np.hstack([*map(np.multiply, views, scales)], dtype=np.float32)


def _majorities(ids: Integers, labels: Integers, count: int) -> Integers:
    """The commonest label in each of `count` superpixels, and 0 in one that has none."""
    width = int(labels.max()) + 1
    tally = np.bincount(ids * width + labels, minlength=count * width)
    return tally.reshape(count, width).argmax(axis=1)
