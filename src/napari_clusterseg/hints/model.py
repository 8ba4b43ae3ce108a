"""Classes that were learnt from strokes."""

from collections.abc import Callable, Hashable
from functools import partial
from itertools import product
from typing import Annotated, Any, NamedTuple, Self

import numpy as np
from pydantic import Field, model_validator

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Block, Image, Shape
from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.core.parameters import StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.threads import map_threads
from napari_clusterseg.hints.discriminant import Discriminant, softmax
from napari_clusterseg.hints.features import PixelFeatures, Slab
from napari_clusterseg.methods.base import Model
from napari_clusterseg.numerics.compiled import kernel
from napari_clusterseg.numerics.filters import resampled
from napari_clusterseg.prepare.intensity import IntensityScale

_STRIP_PIXELS = 2**17


class FramePrior(NamedTuple):
    """What a pixel's place in a painted frame says about its class."""

    log_odds: Floats
    """(k, Z, Y, X), in cells of `cell` pixels."""
    cell: Shape
    trust: float
    """How much the features count beside it."""


class Painting(NamedTuple):
    """What belongs to the painted image. It is not saved, and acts only together with hints."""

    clustering: Model
    """The method's own fit, which guided the learning."""
    priors: dict[int, FramePrior]
    """By frame."""
    owner: Hashable
    """Whom the image's features are held for, or None."""
    caveat: str | None


def hinted_halo(features: PixelFeatures, clustering: Model, image: Image) -> Shape:
    """One for learning and labelling, so that both describe the same blocks, in whole boxes."""
    z, y, x = map(max, features.halo, clustering.halo(image))
    return z, y + -y % features.reduction, x + -x % features.reduction


class HintedModel(Model):
    """Scores each class by its best component and, on the painted image, by nearness to strokes."""

    painted_numbers: tuple[Annotated[int, Field(ge=1, lt=2**63)], ...] = Field(
        min_length=2, max_length=MAX_CLUSTERS
    )
    features: PixelFeatures
    owners: tuple[int, ...]
    """Each component's class, from 0."""
    slopes: StoredArray
    offsets: StoredArray
    painting: Any = Field(None, exclude=True)
    """A `Painting`, until the model is saved."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not (
            list(self.painted_numbers) == sorted(set(self.painted_numbers))
            and set(self.owners) == set(range(self.n_labels))
            and self.slopes.shape == (len(self.owners), len(self.features.kinds))
            and self.offsets.shape == (len(self.owners),)
            and self.features.preprocessing.n_channels == self.n_channels
        ):
            raise ValueError("The model's arrays do not fit its classes and channels")
        return self

    @property
    def fitted_range(self) -> IntensityScale:
        return self.features.preprocessing.scale

    @property
    def n_labels(self) -> int:
        return len(self.painted_numbers)

    @property
    def numbers(self) -> tuple[int, ...]:
        return self.painted_numbers

    @property
    def of_solver(self) -> Model:
        return self.painting.clustering if self.painting else self

    @property
    def preparation(self) -> tuple[str, ...]:
        return self.of_solver.preparation if self.painting else ()

    @property
    def finishing(self) -> tuple[str, ...]:
        before = self.of_solver.finishing if self.painting else ()
        return (*before, "classes learnt from strokes")

    @property
    def caveat(self) -> str | None:
        return self.painting and self.painting.caveat

    def halo(self, image: Image) -> Shape:
        if self.painting is None:
            return self.features.halo
        return hinted_halo(self.features, self.of_solver, image)

    def predict(self, block: Block, progress: Progress) -> Integers:
        labels = np.zeros((1, *block.shape), np.uint8)
        self._fill(labels, _write_best, block, progress)
        painted, classes = self._strokes(block)
        labels.flat[painted] = classes + 1
        return labels[0]

    def memberships(self, block: Block, progress: Progress) -> Floats:
        shares = np.zeros((self.n_labels, *block.shape), np.float32)
        self._fill(shares, _write_shares, block, progress)
        painted, classes = self._strokes(block)
        certain = np.arange(self.n_labels)[:, None] == classes
        shares.reshape(self.n_labels, -1)[:, painted] = certain
        return shares

    def _strokes(self, block: Block) -> tuple[Integers, Integers]:
        """The flat indices of the painted pixels, and their classes from 0."""
        if block.hints is None:
            return np.zeros(0, np.intp), np.zeros(0, np.intp)
        painted = np.flatnonzero(block.hints > 0)
        classes = np.searchsorted(self.painted_numbers, block.hints.flat[painted])
        return painted, np.minimum(classes, self.n_labels - 1)  # Others lie outside the mask.

    def _fill(
        self,
        out: np.ndarray,
        write: Callable[[Floats, int, int, np.ndarray], None],
        block: Block,
        progress: Progress,
    ) -> None:
        """Only the rows of the block's core, strip by strip."""
        painting = None if block.hints is None else self.painting
        prior = painting and painting.priors.get(block.frame)
        side, (_, height, width) = self.features.reduction, block.shape
        rows = max(1, _STRIP_PIXELS // width)
        first, last, _ = block.core[1].indices(height)

        def fill(slab: Slab, reduced: dict[int, Floats], at: tuple[int, int]) -> None:
            z, top = at
            strip = out[:, z, top : min(top + rows, last)]
            if side > 1:
                write(reduced[z], side, top, strip)
            else:
                write(self._scores(slab, block.origin, prior, z, top, strip.shape[1]), 1, 0, strip)

        for slab in self.features.slabs(block, painting and painting.owner, progress):
            slices = range(slab.slices.start, slab.slices.stop)
            whole = partial(self._scores, slab, block.origin, prior)
            reduced = {z: whole(z, 0, slab.planes.shape[2]) for z in slices if side > 1}
            strips = list(product(slices, range(first, last, rows)))
            map_threads(partial(fill, slab, reduced), strips)

    def _scores(
        self, slab: Slab, origin: Shape, prior: FramePrior | None, z: int, top: int, count: int
    ) -> Floats:
        """(k, count, X) for some rows of the features, in slice `z` of the block."""
        n_features, _, height, width = slab.planes.shape
        start = ((z - slab.slices.start) * height + top) * width
        discriminant = Discriminant(np.array(self.owners), self.slopes * slab.units, self.offsets)
        part = slice(start, start + count * width)
        scores = discriminant.scores(slab.planes.reshape(n_features, -1), part)
        scores = scores.reshape(-1, count, width)
        if prior is not None:
            sides = 1, self.features.reduction, self.features.reduction
            cell = np.divide(prior.cell, sides).tolist()
            corner = np.add(np.floor_divide(origin, sides), (z, top, 0)).tolist()
            scores *= prior.trust
            scores += resampled(prior.log_odds, cell, corner, (1, count, width))[:, 0]
        return scores


def _write_shares(scores: Floats, side: int, top: int, strip: Floats) -> None:
    """The (k, rows, X) `strip` starts at row `top` of the scores, once enlarged `side` times."""
    if side > 1:
        shape = 1, strip.shape[1], strip.shape[2]
        scores = resampled(scores[:, None], (1, side, side), (0, top, 0), shape)[:, 0]
    strip[:] = softmax(scores)


def _write_best(scores: Floats, side: int, top: int, strip: Integers) -> None:
    """Likewise one more than `argmax` over the first axis, which is slow."""
    if side > 1:
        _find_best_enlarged(scores, side, top, strip[0])
    else:
        _find_best(scores.reshape(len(scores), -1), strip.reshape(-1))


@kernel
def _find_best(scores: Floats, labels: Integers) -> None:
    best = scores[0].copy()
    labels[:] = 1
    for label in range(1, len(scores)):
        own, number = scores[label], np.uint8(label + 1)
        for p in range(len(best)):
            before, score, leader = labels[p], own[p], best[p]
            labels[p], best[p] = number if score > leader else before, max(score, leader)


@kernel
def _find_best_enlarged(scores: Floats, side: int, top: int, labels: Integers) -> None:
    """Between two cells with the same best class, no other can win. So few pixels are scored."""
    n_classes, height, width = scores.shape
    line, leaders = np.empty((n_classes, width), np.float32), np.empty(width, np.uint8)
    for y, row in enumerate(labels):
        place = min(max((top + y + 0.5) / side - 0.5, 0), height - 1)
        above, down = int(place), np.float32(place % 1)
        for label in range(n_classes):
            upper, lower = scores[label, above], scores[label, min(above + 1, height - 1)]
            for cell in range(width):
                line[label, cell] = upper[cell] + down * (lower[cell] - upper[cell])
        _find_best(line, leaders)
        done = 0
        for cell in range(width - 1):
            if leaders[cell] != leaders[cell + 1]:
                start = cell * side + side // 2
                row[done:start], done = leaders[cell], min(start + side, len(row))
                for x in range(start, done):
                    across, most = (x - start + 0.5) / side, -np.inf
                    for label in range(n_classes):
                        score = line[label, cell] * (1 - across) + line[label, cell + 1] * across
                        if score > most:
                            row[x], most = label + 1, score
        row[done:] = leaders[-1]
