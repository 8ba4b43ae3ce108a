"""Whole things in a scene: each stroke takes what lies near it, looks like it and joins on to it.

A frame is a graph of superpixels, whose links are weak where people would draw a border. This file
measures how each superpixel relates to a painted one. `scene_network` turns that into log odds of
the classes, and `spread` evens them out. After a change to a cue, fit that network again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.ndimage import binary_erosion
from scipy.sparse.csgraph import dijkstra

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.finish.merge_cost import MergeCues
from napari_clusterseg.finish.merging import border_costs, merge_order, merge_regions
from napari_clusterseg.hints import scene_network
from napari_clusterseg.hints.spreading import smoother, spread
from napari_clusterseg.methods.multiview.frame import SuperpixelFrame
from napari_clusterseg.methods.multiview.problem import ViewName, ViewSettings
from napari_clusterseg.numerics.adjacency import symmetric_matrices
from napari_clusterseg.numerics.filters import gaussian_blur
from napari_clusterseg.prepare.superpixels import Superpixels

_N_SUPERPIXELS = 1200
_MOST_SUPERPIXELS = 4000  # a mask of more islands is no scene
_REMEMBERED_SEEDS = 1500
_LOOKS = "histogram", "textons", "lightness", "learned"
_LOOK_RANK = 24  # directions of each look that are kept


class _Tuned:
    """Chosen on objects in the BSDS500 training photographs."""

    # A border's height comes from its merge cost, the cost at which it goes, and the regions.
    own_cost, final_cost, between_regions, usual_cost = 0.3, 0.55, 1.0, -4.0
    hold, look_hold, walk_hold = 0.22, 0.65, 0.01  # of a usual link
    rim_width = 1 / 6  # the squared distance within which looks count as those of the rim
    blur = 1.0  # pixels


class _MergeTree(NamedTuple):
    """All merges of the superpixels, which are put in an order where every region is a run."""

    ranks: Integers
    gaps: Integers
    """The merge that joins each rank to the one before. 0 is none, and the last is never."""
    merges: Floats
    """(2, n_merges + 2): the highest cost so far, and the share of the frame that was joined."""

    @classmethod
    def of(cls, cues: MergeCues) -> Self:
        pairs, costs = merge_order(cues.graph, cues.cost._replace(thinnest=0.0))
        areas = cues.graph.sums[:, 0].tolist()
        runs, gaps = [[each] for each in range(len(areas))], np.full(len(areas), len(pairs) + 1)
        joined = [min(areas)]
        for merge, (kept, gone) in enumerate(pairs.tolist(), 1):
            gaps[runs[gone][0]] = merge
            runs[kept] += runs[gone]
            runs[gone] = []
            areas[kept] += areas[gone]
            joined.append(areas[kept])
        order = np.array([each for run in runs for each in run])
        costs = np.maximum.accumulate(np.r_[-8, costs, 4]).clip(max=4)
        return cls(np.argsort(order), gaps[order], np.array([costs, [*joined, 1]]))

    def joining(self, seed: int) -> Floats:
        """(2, n): the merge that first puts each superpixel in one region with `seed`."""
        at, running = self.ranks[seed], np.maximum.accumulate
        by_rank = np.r_[running(self.gaps[at:0:-1])[::-1], 0, running(self.gaps[at + 1 :])]
        return self.merges[:, by_rank[self.ranks]]

    def costs_between(self, pairs: Integers) -> Floats:
        """Of the merges that join (2, m) pairs of superpixels."""
        runs = np.sort(self.ranks[pairs], axis=0).T.ravel() + 1
        return self.merges[0, np.maximum.reduceat(np.append(self.gaps, 0), runs)[::2]]


@dataclass(frozen=True, eq=False)
class Scene:
    """All that no stroke changes. Superpixels are numbered from 0."""

    ids: Integers
    """(Z, Y, X), and -1 where a pixel is not valid."""
    sizes: Floats
    """With a mean of 1, like a usual link's strength."""
    places: Floats
    """In shares of the frame's side."""
    regions: Integers
    rim: Integers
    """The superpixels at the edge of the picture, or of its mask."""
    links: Integers
    strengths: Floats
    paths: Any
    """The sparse matrix of the links' lengths, which grow with their borders' heights."""
    tree: _MergeTree
    looks: list[Floats]
    """Each is (n, D), with a mean squared distance of 1, or (n, 0) if it was not measured."""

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
        links, tree = np.array([cues.graph.first, cues.graph.second]), _MergeTree.of(cues)
        heights = _border_heights(cues, tree) + _Tuned.between_regions * np.not_equal(*own[links])
        steps = np.linalg.norm(np.subtract(*places[links]), axis=1)
        costs = steps * np.exp(heights) + 1e-9
        (paths,) = symmetric_matrices(count, links[0], links[1], costs[None])
        sizes, lengths = frame.sizes / frame.sizes.mean(), cues.graph.borders[:, 0]
        strengths = lengths / lengths.mean() * np.exp(-heights)
        smooth = smoother(count, links, strengths, _Tuned.look_hold * sizes)
        looks = [_look(cues, name, smooth) for name in _LOOKS]
        rim = np.unique(frame.ids[valid & ~binary_erosion(valid, np.ones((1, 3, 3)))])
        return cls(frame.ids, sizes, places, own, rim, links, strengths, paths, tree, looks)

    def log_shares(self, classes: Integers, cells: Integers, strokes: Integers) -> Floats | None:
        """(k, Z, Y, X), from the classes, (3, n) cells and stroke numbers of painted pixels.

        None if the strokes are too close together for each class to have a superpixel.
        """
        seeds = self._seeds(classes, self.ids[*cells], strokes)
        painted = [np.flatnonzero(seeds == each).tolist() for each in range(classes.max() + 1)]
        if not all(painted):
            return None
        claims = np.array([reduce(np.maximum, map(self._claim, each)) for each in painted])
        scores = scene_network.log_odds(claims, self.own_cues)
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
    def _claim(self) -> Callable[[int], Floats]:
        """A further stroke measures only its own superpixels."""
        own = self.own_cues
        return lru_cache(_REMEMBERED_SEEDS)(
            lambda seed: scene_network.claim(self.pair_cues(seed), own[seed], own)
        )

    @cached_property
    def _walk(self) -> Callable[[Floats], Floats]:
        return smoother(len(self.sizes), self.links, self.strengths, _Tuned.walk_hold * self.sizes)

    def _chances_of_ending(self, targets: Integers | int) -> Floats:
        """How likely a random walk from each superpixel is to end in the targets."""
        return self._walk(np.isin(np.arange(len(self.sizes)), targets)[:, None] * 1.0)[:, 0]

    def pair_cues(self, seed: int) -> Floats:
        """(n, D): how each superpixel relates to this one. All cues are of the order of 1."""
        cost, area = self.tree.joining(seed)
        cues = [
            self.regions != self.regions[seed],
            cost / 2,
            np.log(area) / 2,
            np.log(0.05 + dijkstra(self.paths, indices=seed).clip(max=1e3)) / 2,
            np.log(1e-5 + self._chances_of_ending(seed) / self.sizes[seed]) / 2 + 4,
            np.log(0.02 + np.linalg.norm(self.places - self.places[seed], axis=1)) + 1,
            *(np.log(0.02 + _squared_gaps(look, [seed])[:, 0]) for look in self.looks),
        ]
        return np.array(cues, np.float32).T

    @cached_property
    def own_cues(self) -> Floats:
        """(n, D): how each superpixel lies in its region, and how it stands out from the rim.

        What is like the rim usually surrounds the things. A dab in the middle of a region means
        all of it, and one near its edge only corrects that edge.
        """
        edges = self.links[:, np.not_equal(*self.regions[self.links])]
        areas = np.bincount(self.regions, self.sizes) / len(self.sizes)
        on_rim = np.bincount(self.regions[self.rim], minlength=len(areas)) / len(self.rim)
        gaps = [_squared_gaps(look, self.rim) for look in self.looks]
        gaps.append(np.sum(gaps, axis=0) / 3)
        like_rim = [np.exp(-each / _Tuned.rim_width).mean(axis=1) for each in gaps]
        cues = [
            np.log(0.02 + self._distances(self.rim)) + 2,
            np.log(0.02 + self._distances(np.union1d(self.rim, edges))) + 3,
            np.log(0.002 + areas[self.regions]) + 2,
            np.log(0.02 + on_rim[self.regions]) + 2,
            np.log(0.05 + dijkstra(self.paths, indices=self.rim, min_only=True).clip(max=1e3)),
            np.log(0.003 + self._chances_of_ending(self.rim)) + 3,
            *(np.log(0.003 + each) / 2 + 1 for each in like_rim),
            np.log(0.003 + like_rim[-1][self.rim].mean()) + 2,  # how plain the rim is
            self.looks[-1].size > 0,
        ]
        return np.array(np.broadcast_arrays(*cues), np.float32).T

    def _distances(self, targets: Integers) -> Floats:
        return np.sqrt(_squared_gaps(self.places, targets).min(axis=1))


def _squared_gaps(points: Floats, chosen: Integers | list[int]) -> Floats:
    norms = np.einsum("ij,ij->i", points, points)
    return np.maximum(norms[:, None] + norms[chosen] - 2 * points @ points[chosen].T, 0)


def _border_heights(cues: MergeCues, tree: _MergeTree) -> Floats:
    own = border_costs(cues.graph, cues.cost) - _Tuned.usual_cost
    final = tree.costs_between(np.array([cues.graph.first, cues.graph.second])) - _Tuned.usual_cost
    return np.clip(_Tuned.own_cost * own + _Tuned.final_cost * final, -9, 7)


def _look(cues: MergeCues, name: str, smooth: Callable[[Floats], Floats]) -> Floats:
    if name not in cues.widths:
        return np.zeros((len(cues.graph.sums), 0), np.float32)
    rows = cues.features(name).astype(np.float32)
    rows -= rows.mean(axis=0)
    rows = smooth(rows @ np.linalg.eigh(rows.T @ rows)[1][:, -_LOOK_RANK:])
    return (rows / np.sqrt(2 * rows.var(axis=0).sum() + 1e-9)).astype(np.float32)


def _majorities(ids: Integers, labels: Integers, count: int) -> Integers:
    """The commonest label in each of `count` superpixels, and 0 in one that has none."""
    width = int(labels.max()) + 1
    tally = np.bincount(ids * width + labels, minlength=count * width)
    return tally.reshape(count, width).argmax(axis=1)
