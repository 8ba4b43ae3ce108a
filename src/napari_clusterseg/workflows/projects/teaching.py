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

_MOST_SAMPLES = 3000  # that the classes are fitted to
_MOST_MARKS = 600


class _Tuned:
    """Chosen on every second image of CamVid, WBC and the superalloy."""

    # The more columns the points have, the less a few answers say. These two are for each column.
    ridge, pool_weight = 2.4e-4, 0.2
    evidence = 45.0  # the weight of about 30 answers, beyond which the ridge shrinks
    sharpness = 1.0
    balance = 0.3  # At 1 all classes weigh the same, and at 0 all answers do.
    temperature, curiosity = 2.0, 0.02
    least_smoothing, fine = 0.05, 0.3  # the share of unlike neighbours where classes are fine
    typical_area, helpful_area = 0.3, 0.7  # the powers by which a larger region is preferred
    exploring = 30, 40  # named regions, between which the search for new classes fades
    company, purity = 1.4, 0.5  # how much doubtful neighbours count, and an even look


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
        # Smoothing would wipe out many small things, such as the nuclei of a section.
        first, second = scores.argmax(axis=0)[description.links]
        unlike = np.count_nonzero(first != second) / max(1, len(first))
        smoothing = max(_Tuned.least_smoothing, 1 - unlike / _Tuned.fine)
        shares = spread(scores, description.links, smoothing * description.strengths, seeds)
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

        Each cluster is asked about once, through its most typical region: first those that are
        large and far from all that was named. After that a region is worth the doubt about it
        and its neighbours, unless one like it has been named already or it looks mixed.
        """
        pool, gaps = self.pool, self._gaps()
        is_seen = np.zeros(len(pool.areas), bool)
        for name in self._lessons.keys() & pool.rows.keys():
            is_seen[pool.rows[name]] = self._are_seen(name, pool.regions[pool.rows[name]])
        misses = np.square(pool.points - pool.centers[pool.clusters]).sum(axis=1)
        for cluster in np.argsort(-np.bincount(pool.clusters, pool.areas * gaps)):
            rows = np.flatnonzero(pool.clusters == cluster)
            if not is_seen[rows].any():
                order = np.argsort(misses[rows] / pool.areas[rows] ** _Tuned.typical_area)
                yield from rows[order].tolist()
        # A discriminant is surest far from all that it knows, which is where a new class lies.
        doubt = self._doubt(self._pool_scores) + _Tuned.curiosity * gaps / (gaps.mean() + 1e-9)
        # Early questions keep far from the named regions, to find classes. Later ones find borders.
        n_seen = sum(len(lesson.seen) for lesson in self._lessons.values())
        shyness = np.interp(n_seen, _Tuned.exploring, (2, 1))
        need = doubt * (1 - np.exp(-gaps / (2 * pool.reach))) ** shyness
        at_stake = need * pool.areas
        around = at_stake + at_stake[pool.neighbours].sum(axis=1)
        worth = need * around**_Tuned.company * pool.areas**_Tuned.helpful_area
        # A region that holds two classes is in doubt too, but its answer is partly wrong.
        order = np.argsort(-worth * np.exp(-_Tuned.purity * pool.scatters))
        yield from order[~is_seen[order]].tolist()

    def _gaps(self) -> Floats:
        """Each region's squared distance to the nearest that was named or passed over."""
        marks = [lesson.marks for lesson in self._lessons.values() if len(lesson.marks)]
        if not marks:
            return np.ones(len(self.pool.areas))
        # The images take turns, so that single answers are not crowded out by finished images.
        ranks = np.concatenate([np.arange(len(each)) for each in marks])
        kept = np.concatenate(marks)[np.argsort(ranks, kind="stable")[:_MOST_MARKS]]
        return squared_distances(kept, self.pool.points).min(axis=0)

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
    total = weights.sum()
    weights /= np.bincount(classes, weights)[classes] ** _Tuned.balance
    chances = np.minimum(1, _MOST_SAMPLES / len(ids) / np.bincount(classes))[classes]
    kept = np.random.default_rng(0).random(len(classes)) < chances
    points = np.concatenate([lesson.points for lesson in lessons])[kept]
    clusters = nearest(points, 1, among=pool.centers)[0][:, 0]
    labelled = Points(pool.space.expanded(points), clusters)
    ridge = _Tuned.ridge * points.shape[1] * np.clip(_Tuned.evidence / total, 0.03, 4) ** 0.6
    return ids, Discriminant.fit(
        labelled,
        classes[kept],
        (weights / chances)[kept],
        pool.sample,
        ridge,
        labelled_share=total / (total + _Tuned.pool_weight * points.shape[1]),
        sharpness=_Tuned.sharpness,
    )
