"""Our step for many channels: keep the principal components that stand above the noise.

Each cell of 4x4 pixels is dealt into two interleaved halves. They share what the image shows but
not its noise, so their covariance holds the first alone, however the noise is distributed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from pydantic import model_validator

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.image import Block
from napari_clusterseg.core.parameters import Parameters, StoredArray
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.core.sampling import evenly
from napari_clusterseg.core.threads import map_strips, map_threads
from napari_clusterseg.prepare import bias_field
from napari_clusterseg.prepare.denoising import MedianUse, Preprocessing
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.margins import Padding
from napari_clusterseg.prepare.pixel_samples import coordinates

MANY_CHANNELS = 10

_CELL = 4
_N_PLACES = 2**11
_STRIP_PIXELS = 2**13
_LEAST_NOISE = 1e-4  # of the range


class _Tuned:
    """Variances are in units of the noise's in a half."""

    harmless_impulses = 0.002  # of the values; clipping the range's ends leaves as many
    least_cells = 20  # for each channel
    most_kept = 0.5  # of the channels; with more, little time would be saved
    chance = 2  # times the greatest variance that the halves would share by chance
    correlated = 0.2  # the most that they share of the noise, as a median or a camera leaves it
    outstanding = 1.5  # times the greatest disagreement of any cell's halves
    lit, smooth = 0.7, 0.1  # the share of a lit channel's spread that is left, with and less noise


class Projection(Parameters):
    """From many channels to a few mixes of them, between which the classes are as far apart."""

    filters: Preprocessing
    """Impulses are removed first, as each lies in one channel."""
    axes: StoredArray
    """(n_components, n_channels), orthonormal."""
    middle: StoredArray
    """(n_channels,): the scaled image's mean, which stands for all that is left out."""

    @model_validator(mode="after")
    def _check_shapes(self) -> Self:
        if not self.axes.shape[1:] == self.middle.shape == (self.filters.n_channels,):
            raise ValueError("axes and middle should hold a number for each channel")
        return self

    @classmethod
    def fit(
        cls, blocks: Sequence[Block], scale: IntensityScale, median: MedianUse, progress: Progress
    ) -> tuple[Self, list[Block]] | None:
        """With the projected blocks. None unless a few components hold all that the image shows.

        Nor if it has blank margins, or a channel of mere light: mixing would hide those from the
        steps that leave them out.
        """
        harmless = _Tuned.harmless_impulses
        filters, versions = Preprocessing.fit(blocks, scale, median, 0, progress, harmless)
        raws, images, _ = zip(*versions, strict=True)
        if Padding.blank(raws, filters.scale):
            return None
        halves, places = (
            np.concatenate(parts, axis=-1)
            for parts in zip(*map(_halves, images, blocks), strict=True)
        )
        _, n_channels, n_cells = halves.shape
        if n_cells < _Tuned.least_cells * n_channels:
            return None
        noise = np.maximum(np.std(halves[0] - halves[1], axis=1) / np.sqrt(2), _LEAST_NOISE)
        middle = halves.mean(axis=(0, 2))
        halves -= middle[:, None]
        halves /= noise[:, None].astype(np.float32)
        if _has_mere_light(halves, places):
            return None
        shown = _directions(halves, int(_Tuned.most_kept * n_channels))
        if shown is None:
            return None
        axes = _as_channels(shown * noise)
        found = cls(filters=filters, axes=axes, middle=middle / (_CELL**2 / 2))
        return found, [found.apply(b, progress, x) for b, x in zip(blocks, images, strict=True)]

    def apply(self, block: Block, progress: Progress, cleaned: Floats | None = None) -> Block:
        """The block with components for channels. Give it `cleaned` if that is at hand."""

        def compute() -> Floats:
            planes = self.filters.apply(block, progress).cleaned if cleaned is None else cleaned
            values, axes = planes.reshape(len(planes), -1), self.axes.astype(np.float32)
            mixed = np.empty((len(axes), values.shape[1]), np.float32)

            def mix(start: int, stop: int) -> None:
                np.matmul(axes, values[:, start:stop], out=mixed[:, start:stop])

            map_strips(mix, values.shape[1], _STRIP_PIXELS)
            return mixed.reshape(-1, *block.shape)

        pixels = block.cached(("projected", self.model_dump_json()), compute)
        return replace(block, pixels=pixels, mask=block.valid)

    def restore(self, values: Floats) -> Floats:
        """Bring (..., n_components) values back to the image's channels and units."""
        scaled = self.middle + (values - self.axes @ self.middle) @ self.axes
        return self.filters.scale.restore(scaled)


def _halves(planes: Floats, block: Block) -> tuple[Floats, Floats]:
    """The valid cells' (2, n_channels, n) sums over each half, and their (3, n) coordinates.

    Every row, column and diagonal of a cell is dealt to both halves, so a thin line is shared too.
    """
    depth, height, width = block.shape
    shape = depth, height // _CELL, width // _CELL

    def in_cells(plane: np.ndarray) -> np.ndarray:
        whole = plane[:, : _CELL * shape[1], : _CELL * shape[2]]
        return whole.reshape(*shape[:2], _CELL, shape[2], _CELL)

    halves = np.empty((2, len(planes), *shape), np.float32)

    def deal(channel: int) -> None:
        cells = in_cells(planes[channel])
        outer, inner = cells[:, :, 0] + cells[:, :, 3], cells[:, :, 1] + cells[:, :, 2]
        for half, (even, odd) in zip(halves, [(outer, inner), (inner, outer)], strict=True):
            half[channel] = even[..., 0] + odd[..., 1] + even[..., 2] + odd[..., 3]

    map_threads(deal, range(len(planes)))
    usable = np.ones(shape, bool) if block.valid is None else in_cells(block.valid).all(axis=(2, 4))
    corners = np.nonzero(usable) * np.array([[1], [_CELL], [_CELL]])
    places = np.array([*map(np.take, coordinates(block), corners)])
    sums = halves.reshape(2, len(planes), -1)
    return sums if block.valid is None else sums.compress(usable.ravel(), axis=2), places


def _has_mere_light(halves: Floats, places: Floats) -> bool:
    """Whether a smooth field explains all but the noise in some channel."""
    chosen = evenly(places.shape[1], _N_PLACES)
    sums = halves[..., chosen].sum(axis=0)
    shares, variances = bias_field.beside_light(sums, places[:, chosen]), sums.var(axis=1)
    is_smooth = shares**2 * variances - 2 < _Tuned.smooth**2 * (variances - 2)
    return bool((is_smooth & (shares < _Tuned.lit)).any())


def _directions(halves: Floats, most: int) -> Floats | None:
    """(n, n_channels): those in which the halves agree, over the image or in any one cell.

    A rare class adds next to nothing to the covariance, but stands out in its own cells. None if
    there are no such directions, or over `most`.
    """
    _, n_channels, n_cells = halves.shape
    shared = halves[0] @ halves[1].T / n_cells
    variances, vectors = np.linalg.eigh((shared + shared.T) / 2)
    usual = np.clip(np.median(variances), 0, _Tuned.correlated)
    found = vectors.T[
        abs(variances) > 2 * usual + _Tuned.chance * (2 * n_channels / n_cells) ** 0.5
    ]
    while len(found) <= most:
        rest = (np.eye(n_channels, dtype=np.float32) - found.T @ found) @ halves
        agreement = np.einsum("ij,ij->j", *rest)
        if agreement.max() <= _Tuned.outstanding * max(-agreement.min(), 1):
            return found if len(found) else None
        sums = rest.sum(axis=0)
        likeness = sums[:, agreement.argmax()] @ sums
        direction = sums[:, likeness > likeness.max() / 2].sum(axis=1)
        found = np.vstack([found, direction / np.linalg.norm(direction)])
    return None


def _as_channels(directions: Floats) -> Floats:
    """Orthonormal axes that span these and brightness, turned so that all share the latter evenly.

    Their sum is then the channels' sum, so the darkest class stays first and bright objects bright.
    """
    basis = np.linalg.qr(np.vstack([np.ones(directions.shape[1]), directions]).T)[0].T
    basis[0] = abs(basis[0])
    mirror = np.eye(len(basis))[0] - len(basis) ** -0.5
    return basis - 2 * np.outer(mirror, mirror @ basis) / (mirror @ mirror)
