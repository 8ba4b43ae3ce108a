"""What it costs to merge two touching regions: the log odds that people draw a border there.

The cost is a logistic regression on the logs of its cues. It is fitted to people's annotations of
the BSDS500 training photographs: `python -m tests.benchmarks.fit_merge_cost` writes the weights.
"""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.finish.merging import Cost, RegionGraph
from napari_clusterseg.numerics.adjacency import AdjacencyGraph
from napari_clusterseg.prepare.superpixels import Superpixels
from napari_clusterseg.prepare.views import N_DIRECTIONS, Canvas

WEIGHTS_FILE = Path(__file__).with_name("merge_weights.json")
WEIGHTS = json.loads(WEIGHTS_FILE.read_bytes())
"""By kind of image, then "alone" or "with the solver": the bias, and each cue's weight."""


class _Tuned:
    """What is not fitted by the regression."""

    broad_reach = 3  # pixels
    edge_width = 3.5  # pixels; a thinner region is a blurred edge
    widest_edge = 0.08  # of the image's side
    counts = (3, 8, 16)  # of clusters, at which the solver's affinity is read


class Cue(NamedTuple):
    """It adds ``weight * log((value + floor) / typical)``, so an unticked view shifts nothing."""

    floor: float
    typical: float


CUES = {
    "smaller size": Cue(0, 0.05),
    "larger size": Cue(0, 0.18),
    "border length": Cue(0, 0.45),
    "sharp lightness step": Cue(0.1, 10),
    "sharp colour step": Cue(0.2, 6),
    "broad lightness step": Cue(0.1, 19),
    "broad colour step": Cue(0.2, 22),
    "lightness": Cue(4, 240),
    "histogram": Cue(0.02, 0.7),
    "textons": Cue(0.02, 0.37),
    "grain": Cue(0.01, 0.09),
    "learned step": Cue(0.01, 0.2),
    "learned": Cue(0.01, 0.4),
    "affinity 3": Cue(0.01, 0.1),
    "affinity 8": Cue(0.01, 0.3),
    "affinity 16": Cue(0.01, 0.7),
    "clusters": Cue(0.02, 1.0),
}
_HISTOGRAMS = ("histogram", "textons", "clusters")


class MergeCues(NamedTuple):
    """A region adjacency graph, and the names of the cues that it holds."""

    graph: RegionGraph
    contrasts: tuple[str, ...]
    """The cues that are averaged along a border."""
    widths: Mapping[str, int]
    """The number of columns of each cue that compares the regions' means."""
    has_colour: bool
    thinnest: float
    """Thinner regions are blurred edges, not regions. As a share of the image's side."""

    @property
    def names(self) -> tuple[str, ...]:
        return "smaller size", "larger size", "border length", *self.contrasts, *self.widths

    @property
    def variant(self) -> tuple[str, str]:
        """Its place in `WEIGHTS`."""
        kind = ("colour" if self.has_colour else "grey") + ", learned" * ("learned" in self.widths)
        return kind, "with the solver" if "clusters" in self.widths else "alone"

    @property
    def cost(self) -> Cost:
        kind, stage = self.variant
        weights = np.array([WEIGHTS[kind][stage][name] for name in self.names], float)
        floors, typical = np.transpose([CUES[name] for name in self.names]).copy()
        return Cost(
            WEIGHTS[kind][stage]["bias"] - weights @ np.log(typical),
            weights,
            floors,
            np.cumsum([1, *self.widths.values()]),
            np.array([name in _HISTOGRAMS for name in self.widths], np.int64),
            self.thinnest,
        )

    def features(self, name: str) -> Floats:
        """(n_regions, D): the rows whose squared distance is this cue."""
        stop = 1 + np.cumsum(list(self.widths.values()))[list(self.widths).index(name)]
        means = self.graph.sums[:, stop - self.widths[name] : stop] / self.graph.sums[:, :1]
        return np.sqrt(means) if name in _HISTOGRAMS else means

    def grouped(self, groups: Integers) -> Self:
        return self._replace(graph=self.graph.grouped(groups))

    def adding(self, contrasts: Mapping[str, Floats], features: Mapping[str, Floats]) -> Self:
        """With more cues: a value for each border, or a row for each region."""
        sums, first, second, borders = self.graph
        sums = np.column_stack([sums, *(rows * sums[:, :1] for rows in features.values())])
        borders = np.column_stack([borders, *(each * borders[:, 0] for each in contrasts.values())])
        return self._replace(
            graph=RegionGraph(sums, first, second, borders),
            contrasts=(*self.contrasts, *contrasts),
            widths={**self.widths, **{name: rows.shape[1] for name, rows in features.items()}},
        )

    def with_solver(self, embedding: Floats, memberships: Floats) -> Self:
        """Add what a solver made of the regions, as gPb adds the gradients of its eigenvectors.

        The first k columns Y of the (n_regions, n_views, n) `embedding` give the affinity Y Y' for
        k clusters, so one solve serves several k. Each cue is 2 - 2 cos across the border.
        """
        steps = {}
        for count in _Tuned.counts:
            rows = embedding[..., :count].reshape(len(embedding), -1)
            rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-12)
            across = rows[self.graph.first] - rows[self.graph.second]
            steps[f"affinity {count}"] = np.square(across).sum(axis=1)
        shares = memberships / np.maximum(memberships.sum(axis=1, keepdims=True), 1e-12)
        return self.adding(steps, {"clusters": shares})


def measure_cues(
    canvas: Canvas,
    smooth: Floats,
    superpixels: Superpixels,
    borders: AdjacencyGraph,
    means: Mapping[str, Floats],
) -> MergeCues:
    """The cues of the views in `means`. Sizes and lengths are relative to the whole image's."""
    contrasts: dict[str, Floats] = {}
    features = {}
    has_colour = len(canvas.layers[0]) > 1
    if "colour" in means:
        scales = ("sharp", canvas.colours, 0), ("broad", smooth, _Tuned.broad_reach)
        for width, planes, reach in scales:
            lightness, colour = borders.contrasts(planes, reach).T
            if has_colour:
                contrasts |= {f"{width} lightness step": lightness, f"{width} colour step": colour}
            else:  # Extra views are not colour, whose lack would speak against a border.
                contrasts[f"{width} lightness step"] = np.maximum(lightness, colour)
        features["lightness"] = means["colour"][:, :1]
    if "histogram" in means:
        features["histogram"] = means["histogram"]
    if "texture" in means:
        features["textons"] = superpixels.shares(*canvas.texton_codes)
        by_scale = means["texture"].reshape(superpixels.count, -1, N_DIRECTIONS)
        grain = by_scale - by_scale.mean(axis=2, keepdims=True)
        features["grain"] = grain.reshape(superpixels.count, -1)
    if "learned" in means:
        contrasts["learned step"] = borders.squared_steps(means["learned"])
        features["learned"] = means["learned"]
    for name, values in contrasts.items():
        values[borders.n_faces == 0] = CUES[name].typical

    shares = superpixels.sizes / superpixels.sizes.sum()
    n_dimensions = 3 if len(superpixels.ids) > 1 else 2
    side = (superpixels.sizes.sum() * math.prod(canvas.pixel_sides)) ** (1 / n_dimensions)
    lengths = borders.lengths / side ** (n_dimensions - 1)
    graph = RegionGraph(shares[:, None], borders.first, borders.second, lengths[:, None])
    thinnest = min((_Tuned.edge_width + 2 * canvas.blur) / side, _Tuned.widest_edge)
    return MergeCues(graph, (), {}, has_colour, thinnest).adding(contrasts, features)
