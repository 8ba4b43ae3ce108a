"""What follows from the stored actions. Each part is worked out again only when they change it."""

import threading
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from cachetools import LRUCache

from napari_clusterseg.core.arrays import Booleans, Integers
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.workflows.projects.catalogue import ImageProblem
from napari_clusterseg.workflows.projects.description import ASKED, Description
from napari_clusterseg.workflows.projects.lessons import Lesson
from napari_clusterseg.workflows.projects.patches import Collage, corrections_among
from napari_clusterseg.workflows.projects.pool import Pool
from napari_clusterseg.workflows.projects.preparation import Preparation
from napari_clusterseg.workflows.projects.records import Action, Question, Region
from napari_clusterseg.workflows.projects.store import Contents, Store
from napari_clusterseg.workflows.projects.teaching import Teaching

_N_LOOK_ALIKES = 6
_FINISHED_THAT_TEACH = 32  # images as a whole; the answers and corrections of all others do too
_RECENT_COLLAGES = 6


class ProjectState:
    """The labels and questions for one listing of the folder. Any thread may ask for them."""

    def __init__(self, store: Store, preparation: Preparation) -> None:
        self.preparation, self.catalogue = preparation, preparation.catalogue
        self._store = store
        self._lock = threading.RLock()
        self._collages: Any = LRUCache(_RECENT_COLLAGES)
        self._lessons: dict[str, tuple[tuple[Pool, list[Action]], Lesson]] = {}
        self._teaching: tuple[Any, Teaching] | None = None

    def _laid(
        self, purpose: str, actions: list[Action], shape: tuple[int, int], factor: int
    ) -> Collage:
        key = purpose, actions[0].image if actions else None, shape, factor
        if key not in self._collages:
            self._collages[key] = Collage(shape, factor)
        return self._collages[key].showing(actions, self._store.patch)

    def corrections(self, name: str, small: bool, layer: str) -> Integers:
        """A copy of the "classes" or "objects" that are kept exactly."""
        contents = self._store.contents()
        if name in contents.done and not small and (looks := contents.known[name]):
            shape, factor = looks.shape, 1  # It needs nothing of its file.
        else:
            description = self.catalogue.description(name)
            shape, factor = description.shape, description.factor if small else 1
        actions = corrections_among(contents.by_image.get(name, ()))
        with self._lock:
            return getattr(self._laid("shown", actions, shape, factor), layer).copy()

    def labels(self, name: str, small: bool) -> Integers:
        labels = self.corrections(name, small, "classes")
        if name not in self._store.contents().done:
            description = self.catalogue.description(name)
            classes = self.teaching().classes_of(description, name)
            enlarged = partial(self.catalogue.enlarged, name, description)
            predicted = classes[description.ids] if small else enlarged(classes)
            np.copyto(labels, predicted, where=labels == 0)
        return labels

    def teaching(self) -> Teaching:
        """A newer pool waits for the next action, so no labels change before the user's eyes."""
        pool = self.preparation.pool()
        with self._lock:
            contents = self._store.contents()
            key = contents.history, contents.by_image.keys() & set(self.catalogue.problems)
            if self._teaching is None or self._teaching[0] != key:
                self._teaching = key, Teaching(pool, dict(self._all_lessons(pool, contents)))
            return self._teaching[1]

    def wait(self, progress: Progress) -> None:
        self.preparation.wait(progress)
        with self._lock:
            self._teaching = None

    def _all_lessons(self, pool: Pool, contents: Contents) -> Iterator[tuple[str, Lesson]]:
        finished = [each for each in contents.history if each.kind == "done"]
        outdated = set(finished[:-_FINISHED_THAT_TEACH])
        for name, actions in contents.by_image.items():
            key = pool, [each for each in actions if each not in outdated]
            with suppress(ImageProblem):
                is_known = name in self._lessons and self._lessons[name][0] == key
                if not is_known or name in self.catalogue.problems:
                    self._lessons[name] = key, self._lesson(name, *key)
                yield name, self._lessons[name][1]

    def _lesson(self, name: str, pool: Pool, actions: list[Action]) -> Lesson:
        description = self.catalogue.description(name)
        grid = description.shape, description.factor
        answers = [each for each in actions if each.kind == "answer"]
        named = self._laid("taught", sorted(answers + corrections_among(actions)), *grid)
        passes = [each for each in actions if each.kind == "pass"]
        passed = Collage(*grid).showing(passes, self._store.patch)
        return Lesson.of(description, pool.space, named.classes, passed.classes)

    def region(self, name: str, description: Description, members: Booleans) -> Region:
        enlarged = partial(self.catalogue.enlarged, name, description)
        return Region(name, description, members, enlarged)

    def question(self) -> Question | None:
        teaching, done = self.teaching(), self._store.contents().done
        for row, region in self._regions(teaching.pool, teaching.worth_asking(), done):
            alike = self._regions(teaching.pool, teaching.look_alikes(row), ())
            look_alikes = tuple(each for _, each in islice(alike, _N_LOOK_ALIKES))
            return Question(**vars(region), guess=teaching.guess(row), look_alikes=look_alikes)
        return None

    def _regions(
        self, pool: Pool, rows: Iterable[int], skipped: Container[str]
    ) -> Iterator[tuple[int, Region]]:
        """The rows of the pool whose images can still be used."""
        names = list(pool.rows)
        for row in rows:
            name = names[pool.images[row]]
            if name not in skipped and name not in self.catalogue.problems:
                with suppress(ImageProblem):
                    description = self.catalogue.description(name)
                    if (members := description.levels[ASKED] == pool.regions[row]).any():
                        yield row, self.region(name, description, members)
