"""The classes that the lessons of all images teach, and the region to ask about next."""

from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.hints.discriminant import Discriminant, Points, softmax
from napari_clusterseg.hints.spreading import spread
from napari_clusterseg.numerics.neighbors import nearest, squared_distances
from napari_clusterseg.workflows.projects.description import Description
from napari_clusterseg.workflows.projects.lessons import Lesson
from napari_clusterseg.workflows.projects.pool import Pool

_MOST_SAMPLES = 4000  # that the classes are fitted to
_MOST_MARKS = 600


class _Tuned:
    """Chosen on every second image of CamVid, WBC and the superalloy."""

    ridge = 0.004
    balance = 0.5  # At 1 all classes weigh the same, and at 0 all answers do.
    temperature = 2.0
    typical_area, helpful_area = 0.3, 0.5  # the powers by which a larger region is preferred


class Teaching:
    """What follows from one pool and one set of lessons."""

    def __init__(self, pool: Pool, lessons: Mapping[str, Lesson]) -> None:
        self.pool, self._lessons = pool, lessons
        self._ids: Integers = np.zeros(1, np.uint8)
        self._discriminant = None
        if taught := [lesson for lesson in lessons.values() if len(lesson.classes)]:
            self._ids, self._discriminant = _fit(pool, taught)

    def _scores(self, expanded: Floats) -> Floats:
        if self._discriminant is None:
            return np.zeros((1, expanded.shape[1]), np.float32)
        return self._discriminant.scores(expanded)

    def _doubt(self, scores: Floats) -> Floats:
        """1 less the lead of the likeliest class. With one class, all is in doubt."""
        if len(scores) == 1:
            return np.ones(scores.shape[1])
        second, first = np.sort(softmax(scores / _Tuned.temperature), axis=0)[-2:]
        return 1 - first + second

    def classes_of(self, description: Description, name: str | None) -> Integers:
        """Each superpixel's class id. An image of another folder has no `name`."""
        space = self.pool.space
        scores = self._scores(space.expanded(space.points(description.features())))
        seeds = np.full(scores.shape[1], -1)
        if name and name in self._lessons:
            named = self._lessons[name].seeds
            seeds = np.where(named, np.searchsorted(self._ids, named), -1)
        shares = spread(scores, description.links, description.strengths, seeds)
        return self._ids[shares.argmax(axis=0)]

    def doubt_about(self, name: str) -> float:
        """The mean over the image's area. None is left where its regions are named."""
        space, glimpse = self.pool.space, self.pool.glimpses[name]
        doubt = self._doubt(self._scores(space.expanded(space.points(glimpse.features))))
        is_open = ~self._are_seen(name, glimpse.regions)
        return float(np.average(doubt * is_open, weights=glimpse.areas))

    def _are_seen(self, name: str, regions: Integers) -> Booleans:
        return np.isin(regions, self._lessons[name].seen if name in self._lessons else [])

    @cached_property
    def _pool_scores(self) -> Floats:
        return self._scores(self.pool.expanded)

    def guess(self, row: int) -> int | None:
        return int(self._ids[self._pool_scores[:, row].argmax()]) or None

    def worth_asking(self) -> Iterator[int]:
        """Rows of the pool, best first.

        Each cluster is asked about once, the largest first, through its most typical region.
        After that a region is worth the doubt about it and its neighbours, unless one like it
        has been named already.
        """
        pool = self.pool
        is_seen = np.zeros(len(pool.areas), bool)
        for name in self._lessons.keys() & pool.rows.keys():
            is_seen[pool.rows[name]] = self._are_seen(name, pool.regions[pool.rows[name]])
        sizes = np.bincount(pool.clusters, pool.areas)
        misses = np.square(pool.points - pool.centers[pool.clusters]).sum(axis=1)
        for cluster in np.argsort(-sizes):
            rows = np.flatnonzero(pool.clusters == cluster)
            if not is_seen[rows].any():
                order = np.argsort(misses[rows] / pool.areas[rows] ** _Tuned.typical_area)
                yield from rows[order].tolist()
        need = self._doubt(self._pool_scores) * self._novelty()
        at_stake = need * pool.areas
        around = at_stake + at_stake[pool.neighbours].sum(axis=1)
        order = np.argsort(-need * around * pool.areas**_Tuned.helpful_area)
        yield from order[~is_seen[order]].tolist()

    def _novelty(self) -> Floats | float:
        """0 for a region just like one that was named or passed over, and 1 far from all."""
        marks = [lesson.marks for lesson in self._lessons.values() if len(lesson.marks)]
        if not marks:
            return 1.0
        # Each image keeps as many as can be, so that single answers outlast whole images.
        ranks = np.concatenate([np.arange(len(each)) for each in marks])
        kept = np.concatenate(marks)[np.argsort(ranks, kind="stable")[:_MOST_MARKS]]
        gaps = squared_distances(kept, self.pool.points).min(axis=0)
        return 1 - np.exp(-gaps / (2 * self.pool.reach))

    def look_alikes(self, row: int) -> Iterator[int]:
        """The likest row of each other image, likest first."""
        pool = self.pool
        order = np.argsort(squared_distances(pool.points[[row]], pool.points)[0])
        order = order[pool.images[order] != pool.images[row]]
        yield from order[np.sort(np.unique(pool.images[order], return_index=True)[1])].tolist()


def _fit(pool: Pool, lessons: list[Lesson]) -> tuple[Integers, Discriminant]:
    """The ids of the classes that were taught, and what tells them apart."""
    named = np.concatenate([lesson.classes for lesson in lessons])
    weights = np.concatenate([lesson.weights for lesson in lessons])
    ids, classes = np.unique(named, return_inverse=True)
    weights /= np.bincount(classes, weights)[classes] ** _Tuned.balance
    chances = np.minimum(1, _MOST_SAMPLES / len(ids) / np.bincount(classes))[classes]
    kept = np.random.default_rng(0).random(len(classes)) < chances
    points = np.concatenate([lesson.points for lesson in lessons])[kept]
    clusters = nearest(points, 1, among=pool.centers)[0][:, 0]
    labelled = Points(pool.space.expanded(points), clusters)
    # Unlabelled points would drown the answers that were asked for near the classes' borders.
    nothing = Points(labelled.features[:, :0], clusters[:0])
    weights = (weights / chances)[kept]
    return ids, Discriminant.fit(labelled, classes[kept], weights, nothing, _Tuned.ridge)
