"""One row for each object: its own measurements, those of its cell's parts, and its children."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import TypeAlias

import numpy as np
from pandas import DataFrame

from napari_clusterseg.core.arrays import AnyArray, Integers
from napari_clusterseg.core.progress import Progress, silent, within_several
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.objects.columns import length_unit
from napari_clusterseg.objects.measurements import STAGE, Columns, LabelledImage, stacked
from napari_clusterseg.objects.runs import Runs

Known: TypeAlias = dict[Hashable, tuple[Integers, Columns]]
"""What was measured before on one image, by part and frame: fingerprints, and their columns."""

_MOST_BATCHES_AT_ONCE = 4  # bounds the memory


@dataclass(frozen=True, eq=False)
class Compartments:
    """Labels that lie on one image. `cells` and `rings` bear the numbers of their objects."""

    objects: LabelledImage
    cells: AnyArray | None = None
    rings: AnyArray | None = None
    """The objects grown by the ring's width."""
    children: Mapping[str, AnyArray] = field(default_factory=dict)
    centerlines: bool = False

    def measure(self, progress: Progress = silent, known: Known | None = None) -> "Measurements":
        """Objects that are `known`, pixel for pixel, are not measured again."""
        objects, parts, frames = self.objects, self._parts(), []
        children = {name: objects.beside(each, name) for name, each in self.children.items()}
        for at in range(objects.labels.n_frames):
            inner = within_several(progress, STAGE, at, objects.labels.n_frames)
            runs = objects.runs(at, inner)
            columns = objects.identities(runs.ids, at) | objects.times(runs.ids, at)
            columns |= self._measured("", runs, at, known, inner)
            for prefix, part in parts.items():
                own = part.runs(at, inner)
                found = self._measured(prefix, own, at, known, inner)
                columns |= _aligned(found, own.ids, runs.ids, prefix)
            for name, labels in children.items():
                columns |= self._counts(name, labels.runs(at, inner), runs.ids, at)
            frames.append(columns)
        table = DataFrame(stacked(frames))
        return Measurements(objects, self.cells, self.rings, self.children, self.centerlines, table)

    def _parts(self) -> dict[str, LabelledImage]:
        is_outside, parts = self.objects.array == 0, {}
        if self.cells is not None:
            parts = {"cell_": self.cells, "cytoplasm_": self.cells * is_outside}
        if self.rings is not None:
            in_cell = True if self.cells is None else self.cells == self.rings
            parts["ring_"] = self.rings * (is_outside & in_cell)
        return {prefix: self.objects.beside(labels, "cells") for prefix, labels in parts.items()}

    def _measured(
        self, prefix: str, runs: Runs, at: int, known: Known | None, progress: Progress
    ) -> Columns:
        key = prefix, at, self.centerlines
        earlier = [known[key]] if known and key in known else []
        fresh = runs.only(~np.isin(runs.fingerprints, earlier[0][0])) if earlier else runs

        def work(batch: Runs) -> tuple[Integers, Columns]:
            return batch.fingerprints, self._shape(prefix, batch) | intensities(batch, at)

        intensities = self.objects.intensities
        found = earlier + self._in_batches(work, fresh, progress)
        fingerprints = np.concatenate([each for each, _ in found])
        order = np.argsort(fingerprints)
        rows = order[np.searchsorted(fingerprints[order], runs.fingerprints)]
        columns = {name: all_[rows] for name, all_ in stacked([each for _, each in found]).items()}
        if known is not None:
            known[key] = runs.fingerprints, columns
        return columns

    def _shape(self, prefix: str, runs: Runs) -> Columns:
        if prefix not in ("", "cell_"):
            return self.objects.size(runs)
        columns = self.objects.geometry(runs, self.centerlines and not prefix)
        return {n: each for n, each in columns.items() if not (prefix and "centroid" in n)}

    def _in_batches(self, work: Callable, runs: Runs, progress: Progress) -> list:
        batches = runs.batches(len(self.objects.steps) == 2)
        return map_threads(
            lambda batch: work(runs.only(batch)),
            batches,
            progress,
            STAGE,
            at_once=_MOST_BATCHES_AT_ONCE,
        )

    def _parents(self, children: Runs, at: int) -> tuple[Integers, Integers]:
        """Each child's object, and that or else its cell. It is the one that it overlaps most."""
        order = np.argsort(np.concatenate(children.batches(len(self.objects.steps) == 2)))

        def among(parents: LabelledImage) -> Integers:
            work = partial(_most_overlapped, parents.labels.data[at])
            return np.concatenate(self._in_batches(work, children, silent))[order]

        inner = among(self.objects)
        if self.cells is None:
            return inner, inner
        return inner, np.where(inner, inner, among(self.objects.beside(self.cells, "cells")))

    def _counts(self, name: str, children: Runs, ids: Integers, at: int) -> Columns:
        inner, whole = (
            np.bincount(np.searchsorted(ids, parents[np.isin(parents, ids)]), minlength=len(ids))
            for parents in self._parents(children, at)
        )
        in_cell = {f"cell_{name}_count": whole, f"cytoplasm_{name}_count": whole - inner}
        return {f"{name}_count": inner} | ({} if self.cells is None else in_cell)

    def parents_of(self, children: LabelledImage) -> Integers:
        """For each row of the children's table: its object's or cell's number, or 0."""
        frames = range(children.labels.n_frames)
        return np.concatenate([self._parents(children.runs(at), at)[1] for at in frames])


@dataclass(frozen=True, eq=False)
class Measurements(Compartments):
    """Objects, their cells and children, and the table of them all."""

    table: DataFrame = field(default_factory=DataFrame)
    """One row an object. Its columns' names hold no units: see `objects.columns`."""

    @property
    def labels(self) -> AnyArray:
        return self.objects.array

    @property
    def unit(self) -> str:
        """Of lengths."""
        return length_unit(self.objects.labels)

    def child_table(self, name: str, progress: Progress = silent) -> DataFrame:
        """One row for each child of this name, with its `parent`, or 0 if it has none."""
        if name not in self.children:
            known = ", ".join(self.children) or "none"
            raise ValueError(f"There are no children named {name!r}. There are: {known}.")
        children = self.objects.beside(self.children[name], name)
        return with_parents(Compartments(children).measure(progress), self)


def with_parents(children: Measurements, parents: Compartments) -> DataFrame:
    table = children.table.copy()
    at = len(table.columns.intersection(["label", "frame", "time"]))
    table.insert(at, "parent", parents.parents_of(children.objects))
    return table


def _aligned(columns: Columns, own: Integers, ids: Integers, prefix: str) -> Columns:
    """A part's columns, for the objects' `ids`. An empty part has no size and no intensity."""
    if np.array_equal(own, ids):
        return {prefix + name: column for name, column in columns.items()}
    table = DataFrame(columns, own).reindex(ids).fillna({"area": 0, "volume": 0})
    return {prefix + name: column.to_numpy() for name, column in table.items()}


def _most_overlapped(labels: AnyArray, runs: Runs) -> Integers:
    """For each object, the label of a (1, Z, Y, X) frame that covers most of it, or 0."""
    (values,) = runs.values_in(labels)
    owners = np.repeat(np.arange(len(runs)), runs.sizes)[values != 0]
    numbers, dense = np.unique(values[values != 0], return_inverse=True)
    pairs, counts = np.unique(owners * len(numbers) + dense, return_counts=True)
    owners, dense = np.divmod(pairs[np.argsort(-counts, kind="stable")], max(len(numbers), 1))
    covered, firsts = np.unique(owners, return_index=True)
    found = np.zeros(len(runs), np.int64)
    found[covered] = numbers[dense[firsts]]
    return found
