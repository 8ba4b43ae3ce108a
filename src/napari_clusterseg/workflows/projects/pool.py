"""The regions of all images in one space of features, and k-LRMC's clusters of them."""

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.hints.discriminant import Points
from napari_clusterseg.methods.klrmc import KLRMC
from napari_clusterseg.methods.multiview.problem import View
from napari_clusterseg.numerics.kmeans import group_means, kmeans
from napari_clusterseg.numerics.neighbors import nearest, squared_distances
from napari_clusterseg.workflows.projects.description import ASKED, TRAITS, Description

POOL_SIZE = 8000
"""The regions that questions are chosen from."""
_N_TRAITS = sum(trait.width for trait in TRAITS.values())


class _Tuned:
    """Chosen on every second image of CamVid, WBC and the superalloy."""

    n_learned, learned_weight = 96, 5.0
    n_landmarks, falloff = 128, 0.5
    n_clusters, n_clustered = 16, 1500
    blend = 0.9  # Alone, the views of few columns would link unlike regions.
    n_neighbours = 60


class Glimpse(NamedTuple):
    """A random sample of an image's regions, in which the large ones tend to come first."""

    regions: Integers
    features: Floats
    areas: Floats
    """As shares of the image."""
    scatters: Floats
    """The variance of the learned view within each, and 0 without that view."""
    priorities: Floats
    """Falling. A sample is those above a threshold (Duffield, Lund and Thorup, 2007)."""

    @classmethod
    def of(cls, description: Description) -> Self:
        regions = description.levels[ASKED]
        areas = np.bincount(regions, description.sizes) / description.sizes.sum()
        rng = np.random.default_rng(zlib.crc32(description.thumbnail.tobytes()))
        priorities = areas / (1 - rng.random(len(areas)))
        order = np.argsort(-priorities)
        features = group_means(description.features(), regions)
        seen = description.learned_scores.astype(np.float32)
        misses = np.square(seen - group_means(seen, regions)[regions]).sum(axis=1, keepdims=True)
        scatters = group_means(misses, regions)[:, 0]
        return cls(order, features[order], areas[order], scatters[order], priorities[order])

    def first(self, count: int) -> Self:
        """A smaller sample, in which a small region also stands for those that were left out."""
        threshold = self.priorities[count] if count < len(self.priorities) else 0
        whole = self._replace(areas=np.maximum(self.areas, threshold))
        parts: list[Any] = [each[:count].copy() for each in whole]
        return type(self)(*parts)


class FeatureSpace(NamedTuple):
    """Brings features to comparable units, in which the folder has a variance of 1."""

    mean: Floats
    axes: Floats
    """(n_features, D)."""
    views: tuple[str, ...]
    """The view of each of the D columns."""
    landmarks: Floats
    whitening: Floats

    @classmethod
    def fit(cls, features: Floats) -> Self:
        mean = features.mean(axis=0, dtype=np.float64).astype(np.float32)
        centred = features - mean
        axes = np.eye(len(mean), _N_TRAITS)
        traits = [(trait.view, trait.width, trait.weight) for trait in TRAITS.values()]
        if len(mean) > _N_TRAITS:
            seen = centred[:, _N_TRAITS:]
            principal = np.linalg.eigh(seen.T @ seen)[1][:, -_Tuned.n_learned :]
            axes = np.hstack([axes, np.pad(principal, [(_N_TRAITS, 0), (0, 0)])])
            traits.append(("learned", principal.shape[1], _Tuned.learned_weight))
        views, widths, weights = zip(*traits, strict=True)
        trait_of = np.repeat(np.arange(len(traits)), widths)
        spreads = np.sqrt(np.bincount(trait_of, (centred @ axes).var(axis=0)))
        gains = np.divide(weights, spreads, out=np.zeros(len(traits)), where=spreads > 1e-6)
        axes = (axes * gains[trait_of] / np.linalg.norm(weights)).astype(np.float32)
        points = centred @ axes
        starts = np.random.default_rng(0).permutation(points)[: _Tuned.n_landmarks]
        landmarks = kmeans(points, starts, 4)[1]
        values, vectors = np.linalg.eigh(_likeness(landmarks, landmarks).astype(np.float64))
        kept = values > 1e-5 * values[-1]
        whitening = (vectors[:, kept] / np.sqrt(values[kept])).astype(np.float32)
        return cls(mean, axes, tuple(views[each] for each in trait_of), landmarks, whitening)

    def points(self, features: Floats) -> Floats:
        return (features - self.mean) @ self.axes

    def expanded(self, points: Floats) -> Floats:
        """(D', n): with Nyström features of a Gaussian kernel, so a linear border can curve."""
        return np.hstack([points, _likeness(points, self.landmarks) @ self.whitening]).T


def _likeness(points: Floats, others: Floats) -> Floats:
    return np.exp(-np.minimum(_Tuned.falloff * squared_distances(points, others), 30))


@dataclass(frozen=True, eq=False)
class Pool:
    """A sample of the folder's regions. Each array has a row for each of them."""

    space: FeatureSpace
    glimpses: Mapping[str, Glimpse]
    """Those that it was drawn from."""
    rows: Mapping[str, slice]
    """Of each image."""
    images: Integers
    """Places in `rows`."""
    regions: Integers
    areas: Floats
    scatters: Floats
    """As multiples of their mean."""
    points: Floats
    expanded: Floats
    clusters: Integers
    centers: Floats
    sample: Points
    """The regions that the solver saw, with their `expanded` features."""
    neighbours: Integers
    reach: float
    """The usual squared distance to the last of the `neighbours`."""

    @classmethod
    def of(cls, glimpses: Mapping[str, Glimpse], progress: Progress) -> Self:
        glimpses = dict(sorted(glimpses.items()))
        parts = [each.first(max(1, POOL_SIZE // len(glimpses))) for each in glimpses.values()]
        columns = map(np.concatenate, zip(*parts, strict=True))
        regions, features, areas, scatters, priorities = columns
        counts = [len(part.regions) for part in parts]
        stops = np.cumsum(counts).tolist()
        space = FeatureSpace.fit(features)
        points = space.points(features)
        clustered = np.argsort(-priorities)[: _Tuned.n_clustered]
        found = cluster(points[clustered], space.views, progress)
        clusters = found[nearest(points, 1, progress, among=points[clustered])[0][:, 0]]
        clusters = np.unique(clusters, return_inverse=True)[1]
        expanded = space.expanded(points)
        neighbours, distances = nearest(points, _Tuned.n_neighbours, progress)
        return cls(
            space,
            glimpses,
            dict(zip(glimpses, map(slice, [0, *stops], stops), strict=False)),
            np.repeat(np.arange(len(parts)), counts),
            regions,
            areas,
            scatters / (scatters.mean() + 1e-9),
            points,
            expanded,
            clusters,
            group_means(points, clusters),
            Points(expanded[:, clustered], clusters[clustered]),
            neighbours,
            float(np.median(distances.max(axis=1, initial=1e-6))),
        )


def cluster(points: Floats, views: tuple[str, ...], progress: Progress) -> Integers:
    """k-LRMC's clusters. `views` names the view of each column."""
    tables = {name: points[:, np.equal(views, name)] for name in dict.fromkeys(views)}
    given = [View(name, table, prepared=True) for name, table in tables.items()]
    return KLRMC(n_clusters=_Tuned.n_clusters, blend=_Tuned.blend).solve(given, progress).labels
