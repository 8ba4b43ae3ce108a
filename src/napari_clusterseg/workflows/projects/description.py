"""One image as a project works with it: superpixels, what each looks like, and their regions."""

import io
import math
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import PIL.Image
from scipy import sparse
from scipy.interpolate import interpn

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.finish.enlargement import cell_middles, owning_cells
from napari_clusterseg.finish.merge_cost import measure_cues
from napari_clusterseg.finish.merging import border_costs, merge_order
from napari_clusterseg.numerics.adjacency import AdjacencyGraph, components
from napari_clusterseg.numerics.kmeans import group_means
from napari_clusterseg.prepare import learned
from napari_clusterseg.prepare.superpixels import Superpixels, grid_steps, smoothed
from napari_clusterseg.prepare.views import (
    N_DIRECTIONS,
    Canvas,
    fit_preprocessing,
    learn_codebook,
    texture_energy,
)
from napari_clusterseg.workflows.projects.reading import Fingerprint, Reduced

VERSION = 2
"""Raise it with any change to what is measured here. Caches are then made anew."""
REGION_COUNTS = (400, 120, 40, 12)
"""In an image, at each coarseness above that of the superpixels."""
ASKED = 1
"""The coarseness of questions. Larger regions teach more, but too often hold two classes."""
_N_CHANNELS = 8  # that are told apart
_MERGING_VIEWS = "colour", "histogram", "texture"


class _Tuned:
    """Chosen on every second image of CamVid, WBC and the superalloy."""

    n_superpixels, least_pixels, compactness = 2000, 16, 10.0
    coarse = 4  # the reduction at which texture is measured again
    near, middle, far = 3, 11, 24  # steps of diffusion between superpixels
    edge = 2.0  # times the median contrast of a border
    smoothing, firmest = 2.0, 3.0
    learned_rank, learned_steps = 96, 16


class Trait(NamedTuple):
    """Some columns of the features."""

    view: str
    width: int
    weight: float


TRAITS = {
    "channels": Trait("colour", 1 + _N_CHANNELS, 1.0),
    "stretched colour": Trait("colour", 3, 0.7),
    "relative lightness": Trait("colour", 1, 0.5),
    "surrounding colour": Trait("colour", 3, 0.5),
    "energy": Trait("texture", 4, 1.0),
    "grain": Trait("texture", 8, 0.5),
    "surrounding energy": Trait("texture", 4, 1.0),
    "surrounding grain": Trait("texture", 8, 0.7),
    "contrast": Trait("relief", 2, 0.3),
    "side of the edges": Trait("relief", 1, 0.5),
    "height": Trait("position", 1, 1.0),
    "offset": Trait("position", 1, 0.4),
}


@dataclass(frozen=True, eq=False)
class Description:
    """Every field is an array, so that it is cached as plain data."""

    layout: Integers
    """The full height and width, the factor of reduction, and the reduced height and width."""
    thumbnail: Floats
    packed_preview: Integers
    packed_ids: Integers
    levels: Integers
    """(n_levels, n_superpixels): each one's region, from the finest level to the coarsest."""
    sizes: Floats
    traits: Floats
    """(n_superpixels, D), in the order of `TRAITS`."""
    learned_scores: Floats
    learned_axes: Floats
    """The learned view is the product of these two, which is smaller to keep. Empty without it."""
    links: Integers
    """(2, n): the superpixels that touch."""
    strengths: Floats
    """How firmly each such pair keeps to one class."""

    @classmethod
    def of(cls, reduced: Reduced, is_learned: bool, progress: Progress) -> Self:
        block = reduced.block
        preprocessing = fit_preprocessing([block], True, progress)
        canvas = replace(Canvas.of(block, preprocessing, progress), valid=None)
        each = max(_Tuned.least_pixels, math.prod(block.shape) / _Tuned.n_superpixels)
        steps = grid_steps(block.shape, block.spacing, each)
        smooth = smoothed(canvas.colours, steps)
        found = Superpixels.connected(smooth, None, steps, _Tuned.compactness)
        codebook = learn_codebook(canvas.colour_samples())
        means = canvas.measure(found, _MERGING_VIEWS, codebook, "", silent, thinly=True)
        borders = AdjacencyGraph.between(found.ids, found.count, block.spacing)
        cues = measure_cues(canvas, smooth, found, borders, means)
        pairs, _ = merge_order(cues.graph, cues.cost, REGION_COUNTS[-1])
        merges = (pairs[: max(0, found.count - n)].T.copy() for n in (found.count, *REGION_COUNTS))
        places = (found.centroids[:, 1:] + 0.5) / block.shape[1:]
        values = preprocessing.scale.restore(canvas.values(found)) / reduced.white
        traits = _own_traits(values, means, _coarse_texture(canvas, found), places)
        traits |= _surroundings(traits, borders, borders.contrasts(smooth, 1).sum(axis=1))
        costs = border_costs(cues.graph, cues.cost)
        firmness = np.minimum(np.exp(_typical(costs) - costs), _Tuned.firmest)
        scores: Floats = np.zeros((found.count, 0))
        axes: Floats = np.zeros((0, 0))
        if is_learned:
            scores, axes = _learned_view(canvas, places, progress)
            # The network's patches are coarse and noisy. Averaged within edges, they follow things.
            scores = _Diffusion(borders, np.square(firmness))(scores, _Tuned.learned_steps)
        preview = io.BytesIO()
        PIL.Image.fromarray(reduced.preview).save(preview, "JPEG", quality=92, subsampling=0)
        return cls(
            layout=np.array([*reduced.shape, reduced.factor, *block.shape[1:]]),
            thumbnail=reduced.fingerprint.thumbnail,
            packed_preview=np.frombuffer(preview.getvalue(), np.uint8),
            packed_ids=np.frombuffer(zlib.compress(found.ids.astype("<u2").data, 1), np.uint8),
            levels=np.array([components(found.count, *ends) for ends in merges], np.int32),
            sizes=found.sizes,
            traits=np.hstack([traits[name] for name in TRAITS], dtype=np.float32),
            learned_scores=scores.astype(np.float16),
            learned_axes=axes.astype(np.float16),
            links=np.array([borders.first, borders.second], np.int32),
            strengths=_Tuned.smoothing * firmness * borders.lengths / _typical(borders.lengths),
        )

    @property
    def arrays(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Any]) -> Self:
        return cls(*(arrays[each.name] for each in fields(cls)))

    @property
    def shape(self) -> tuple[int, int]:
        """Of the full picture."""
        return int(self.layout[0]), int(self.layout[1])

    @property
    def factor(self) -> int:
        return int(self.layout[2])

    @property
    def fingerprint(self) -> Fingerprint:
        return Fingerprint(self.shape, self.thumbnail)

    @property
    def preview(self) -> Integers:
        with PIL.Image.open(io.BytesIO(self.packed_preview.data)) as picture:
            return np.array(picture.convert("RGB"))

    @cached_property
    def ids(self) -> Integers:
        """Each reduced pixel's superpixel."""
        return np.frombuffer(zlib.decompress(self.packed_ids.data), "<u2").reshape(self.layout[3:])

    def regions(self, coarseness: int) -> Integers:
        """Each superpixel's region."""
        if coarseness not in range(len(self.levels)):
            raise ValueError(f"coarseness={coarseness!r} must be from 0 to {len(self.levels) - 1}.")
        return self.levels[coarseness]

    def features(self, which: Integers | slice = slice(None)) -> Floats:
        """Of these superpixels: their traits, then the learned view."""
        seen = self.learned_scores[which].astype(np.float32) @ self.learned_axes.astype(np.float32)
        return np.hstack([self.traits[which], seen])

    def full_size_ids(self, picture: Integers) -> Integers:
        """Each pixel's superpixel, with borders moved to the edges of the full-size picture."""
        planes: Any = np.moveaxis(np.atleast_3d(picture), -1, 0)[:, None]
        middles = list(map(cell_middles, planes.shape[1:], (1, self.factor, self.factor)))
        ids = self.ids.ravel()
        seen = planes[:, *np.ix_(*middles)].reshape(len(planes), -1)
        colours = group_means(seen.T.astype(np.float32), ids)[ids].T
        return ids[owning_cells(planes, (0, 0, 0), middles, self.ids[None] + 1, colours)[0]]


def _typical(values: Floats) -> float:
    return float(np.median(values)) if len(values) else 1.0


def _widened(values: Floats, width: int) -> Floats:
    return np.pad(values[:, :width], [(0, 0), (0, max(0, width - values.shape[1]))])


def _coarse_texture(canvas: Canvas, found: Superpixels) -> Floats:
    lightness = PIL.Image.fromarray(canvas.colours[0, 0]).reduce(_Tuned.coarse)
    energies = texture_energy(np.asarray(lightness)[None])
    height, width = ((side + 1) // 2 for side in found.ids.shape[1:])
    halved = energies.repeat(_Tuned.coarse, 2).repeat(_Tuned.coarse, 3)[..., :height, :width]
    return found.means(np.ascontiguousarray(halved))


def _own_traits(
    values: Floats, means: Mapping[str, Floats], coarse_texture: Floats, places: Floats
) -> dict[str, Floats]:
    """Only "channels" is in the file's own units. The rest has each image stretched by itself."""
    roots = np.cbrt(values[:, :_N_CHANNELS])
    brightness = roots.mean(axis=1, keepdims=True)
    lightness = means["colour"][:, :1]
    texture = np.hstack([means["texture"], coarse_texture]).reshape(len(values), -1, N_DIRECTIONS)
    upright, slanted = texture[..., 0] - texture[..., 2], texture[..., 1] - texture[..., 3]
    return {
        "channels": np.hstack([brightness, 3 * _widened(roots - brightness, _N_CHANNELS)]),
        "stretched colour": _widened(means["colour"], 3),
        "relative lightness": (lightness - np.median(lightness)) / (lightness.std() + 0.1),
        "energy": texture.mean(axis=2),
        "grain": np.hstack([upright, np.abs(slanted)]),  # A mirror image has the same classes.
        "height": places[:, :1],
        "offset": np.abs(places[:, 1:] - 0.5),
    }


def _surroundings(
    own: Mapping[str, Floats], borders: AdjacencyGraph, contrasts: Floats
) -> dict[str, Floats]:
    edges = np.square(contrasts / (_Tuned.edge * _typical(contrasts) + 1e-3))
    anywhere = _Diffusion(borders, np.ones(len(edges)))
    within_edges = _Diffusion(borders, np.exp(-np.minimum(edges, 20)))
    colour = own["stretched colour"]
    lightness = colour[:, :1]
    contrast = lightness - anywhere(lightness, _Tuned.middle)
    # Spread within edges, contrast tells a thing from a background that is just as bright.
    side = within_edges(np.hstack([contrast, np.abs(contrast)]), _Tuned.far)
    return {
        "surrounding colour": anywhere(colour, _Tuned.far),
        "surrounding energy": anywhere(own["energy"], _Tuned.middle),
        "surrounding grain": anywhere(own["grain"], _Tuned.middle),
        "contrast": np.hstack([lightness - anywhere(lightness, _Tuned.near), contrast]),
        "side of the edges": side[:, :1] / (side[:, 1:] + 0.1),
    }


def _learned_view(canvas: Canvas, places: Floats, progress: Progress) -> tuple[Floats, Floats]:
    """The network's features at these (n, 2) places in 0..1, as scores on their main axes."""
    patches = learned.patch_features(canvas.layers[0][:, 0], learned.DEFAULT_MODEL, progress)
    rows = patches.reshape(-1, patches.shape[2])
    axes = np.linalg.eigh(rows.T @ rows)[1][:, -_Tuned.learned_rank :]
    padded = np.pad(patches @ axes, [(1, 1), (1, 1), (0, 0)], "edge")
    middles = [(np.arange(n + 2) - 0.5) / n for n in patches.shape[:2]]
    return interpn(middles, padded, places), axes.T


class _Diffusion:
    """Between touching superpixels, by the length of their border times a weight."""

    def __init__(self, borders: AdjacencyGraph, weights: Floats) -> None:
        own = np.arange(borders.count)
        starts = np.concatenate([borders.first, borders.second])
        ends = np.concatenate([borders.second, borders.first])
        links = np.tile(borders.lengths * weights, 2)
        degrees = np.bincount(starts, links, borders.count)
        # In a step half of a value moves on, or less where all links are weak.
        rates = 0.5 / (degrees + 0.05 * degrees.mean() + 1e-9)
        shares = np.append(rates[starts] * links, 1 - rates * degrees).astype(np.float32)
        self._step = sparse.csr_array((shares, (np.append(starts, own), np.append(ends, own))))

    def __call__(self, values: Floats, n_steps: int) -> Floats:
        values = values.astype(np.float32)
        for _ in range(n_steps):
            values = self._step @ values
        return values
