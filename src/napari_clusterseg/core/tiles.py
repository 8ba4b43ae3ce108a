"""Visit an image block by block, in memory or through dask. A small image is one block."""

import itertools
import math
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import Block, Exposure, Image, Shape, Spacing, Window
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent, within_several
from napari_clusterseg.core.threads import map_threads, n_threads, one_blas_thread, unshared

T = TypeVar("T")
Index: TypeAlias = tuple[int, ...]
"""A tile's frame, then its place along Z, Y and X."""

PLANE_TILE_PIXELS = 2**20
VOLUME_TILE_VALUES = 2**24  # larger, because a halo on six faces costs much more
NO_HALO: Shape = (0, 0, 0)
_MOST_TILES_AT_ONCE = 4  # bounds the memory
_TURNS_THAT_EVEN_OUT = 8  # tiles for each core, so that the last one's wait hardly counts
_QUICK_TILE = 0.25  # seconds


@dataclass(frozen=True)
class _BlockMaker:
    """All that a block needs but its arrays, so that a dask task need not carry the image."""

    spacing: Spacing
    rgb: bool
    frame_shape: Shape
    guide_names: tuple[str, ...]
    exposure: Exposure | None

    @classmethod
    def of(cls, image: Image) -> Self:
        return cls(image.spacing, image.rgb, image.frame_shape, tuple(image.guides), image.exposure)

    def __call__(self, arrays: Sequence[np.ndarray], frame: int, window: Window) -> Block:
        pixels, *others = arrays
        guides: dict[str, Any] = {
            name: array[0] for name, array in zip(self.guide_names, others, strict=False)
        }
        z, y, x = (part.start for part in window)
        return Block(
            pixels if self.exposure is None else self.exposure.apply(pixels, frame),
            spacing=self.spacing,
            rgb=self.rgb,
            frame_shape=self.frame_shape,
            frame=frame,
            origin=(z, y, x),
            extra_views=tuple(others[len(guides) :]),
            **guides,
        )


def _arrays(image: Image) -> list[AnyArray]:
    return [image.data, *image.guides.values(), *image.extra_views]


def whole_frame(image: Image) -> Window:
    depth, height, width = image.frame_shape
    return slice(0, depth), slice(0, height), slice(0, width)


def read_blocks(image: Image, places: Sequence[tuple[int, Window]]) -> list[Block]:
    """Bring these (frame, window) places into memory."""
    parts = [[a[frame, :, *window] for a in _arrays(image)] for frame, window in places]
    if not all(isinstance(array, np.ndarray) for array in _arrays(image)):
        import dask

        (parts,) = dask.compute(parts)
    make = _BlockMaker.of(image)
    return [make(arrays, *place) for arrays, place in zip(parts, places, strict=True)]


@dataclass(frozen=True)
class _Grid:
    edges: tuple[tuple[int, ...], ...]
    halo: Shape
    n_frames: int

    @classmethod
    def of(cls, image: Image, halo: Shape) -> Self:
        shape = image.frame_shape
        budget = PLANE_TILE_PIXELS if shape[0] == 1 else VOLUME_TILE_VALUES // image.n_channels
        if shape[0] == 1 and math.prod(shape) <= 2 * budget:
            budget *= 2  # One tile reuses what the fit has worked out, which is worth its size.
        # Powers of two line up with the chunks of most stores.
        tile = [1 << (size - 1).bit_length() for size in shape]
        while math.prod(map(min, tile, shape)) > budget:
            axis = max(range(3), key=lambda a: tile[a] / (halo[a] + 1))
            if tile[axis] < 4 * halo[axis]:
                break
            tile[axis] //= 2
        # A last piece that is thinner than the halo joins its neighbour.
        edges = tuple(
            (0, *range(side, size - reach, side), size)
            for size, side, reach in zip(shape, tile, halo, strict=True)
        )
        z, y, x = (reach if len(cuts) > 2 else 0 for reach, cuts in zip(halo, edges, strict=True))
        return cls(edges, (z, y, x), image.n_frames)

    @property
    def chunks(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(np.diff(cuts).tolist()) for cuts in self.edges)

    def indices(self) -> list[Index]:
        counts = (self.n_frames, *map(len, self.chunks))
        return list(itertools.product(*map(range, counts)))

    def window(self, index: Index, halo: Shape = NO_HALO) -> Window:
        z, y, x = (
            slice(max(0, cuts[at] - reach), min(cuts[-1], cuts[at + 1] + reach))
            for cuts, at, reach in zip(self.edges, index[1:], halo, strict=True)
        )
        return z, y, x

    def as_tile(self, block: Block, index: Index) -> Block:
        z, y, x = (
            slice(part.start - start, part.stop - start)
            for part, start in zip(self.window(index), block.origin, strict=True)
        )
        alone = self.n_frames == 1 and all(len(cuts) == 2 for cuts in self.edges)
        return replace(block, core=(z, y, x), reusable=alone)


def _visit(
    image: Image,
    grid: _Grid,
    work: Callable[[Index, Block, Progress], T],
    progress: Progress,
    stage: str,
) -> list[T]:
    """Work on each tile of an image in memory."""
    indices = grid.indices()

    def visit(index: Index, inner: Progress = silent) -> T:
        (block,) = read_blocks(image, [(index[0], grid.window(index, grid.halo))])
        return work(index, grid.as_tile(block, index), inner)

    def alone(done: int) -> T:
        progress(stage, done, len(indices))
        return visit(indices[done], within_several(progress, stage, done, len(indices)))

    started = time.perf_counter()
    first = alone(0)
    # Side by side, even the tiles' serial steps use all cores, but a tile cannot be cancelled.
    if time.perf_counter() - started > _QUICK_TILE:
        return [first, *map(alone, range(1, len(indices)))]
    return [first, *map_threads(visit, indices[1:], progress, stage, at_once=_MOST_TILES_AT_ONCE)]


@one_blas_thread()
def _run_task(
    work: Callable[[Block], np.ndarray],
    grid: _Grid,
    make: _BlockMaker,
    *arrays: np.ndarray,
    block_id: Index,
) -> np.ndarray:
    index = (block_id[0], *block_id[2:])
    block = make([array[0] for array in arrays], index[0], grid.window(index, grid.halo))
    return work(grid.as_tile(block, index))[None]


def _lazy_map(
    image: Image,
    grid: _Grid,
    work: Callable[[Block], np.ndarray],
    chunks: tuple[Any, ...],
    dtype: DTypeLike,
) -> AnyArray:
    import dask.array as da

    depth = dict(enumerate((0, 0, *grid.halo)))
    tiled = [da.asarray(array).rechunk((1, -1, *grid.chunks)) for array in _arrays(image)]
    padded = [da.overlap.overlap(array, depth, "none", allow_rechunk=False) for array in tiled]
    task = partial(_run_task, work, grid, _BlockMaker.of(image))
    meta = np.empty((0,) * 5, dtype)
    return da.map_blocks(task, *padded, chunks=(1, *chunks), meta=meta, token="clusterseg")


def _core(work: Callable[[Block, Progress], np.ndarray], block: Block) -> np.ndarray:
    return work(block, silent)[:, *block.core]


@one_blas_thread()
def map_tiles(
    image: Image,
    work: Callable[[Block, Progress], np.ndarray],
    *,
    halo: Shape,
    dtype: DTypeLike,
    n_planes: int = 1,
    progress: Progress = silent,
    stage: str = "",
) -> AnyArray:
    """Assemble (n_planes, T, Z, Y, X) from each block's (n_planes, Z, Y, X); lazily for dask."""
    grid = _Grid.of(image, halo)
    if image.is_lazy:
        lazy = _lazy_map(image, grid, partial(_core, work), (n_planes, *grid.chunks), dtype)
        return lazy.swapaxes(0, 1)
    require_memory(
        n_planes * image.n_pixels * np.dtype(dtype).itemsize,
        f"A result of shape {image.label_shape}",
        "Pass the image as a dask array, which gives a lazy result.",
    )
    output = np.empty((n_planes, image.n_frames, *image.frame_shape), dtype)

    def fill(index: Index, block: Block, inner: Progress) -> None:
        output[:, index[0], *grid.window(index)] = work(block, inner)[:, *block.core]

    _visit(image, grid, fill, progress, stage)
    return output


def _boxed(work: Callable[[Block], object], block: Block) -> np.ndarray:
    box = np.empty((1, 1, 1, 1), object)
    box[0, 0, 0, 0] = work(block)
    return box


def scan_tiles(
    image: Image,
    work: Callable[[Block], T],
    *,
    halo: Shape = NO_HALO,
    progress: Progress = silent,
    stage: str = "",
) -> list[T]:
    """Gather something small from every block, frame by frame."""
    grid = _Grid.of(image, halo)
    if not image.is_lazy:
        return _visit(image, grid, lambda _, block, __: work(block), progress, stage)
    boxes = _lazy_map(image, grid, partial(_boxed, work), (1, 1, 1, 1), object)
    return [box.item() for box in compute(list(boxes.to_delayed().flat), progress, stage)]


def active_client() -> Any:
    if "distributed" not in sys.modules:
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


@one_blas_thread()
def compute(tasks: Sequence[Any], progress: Progress, stage: str) -> list[Any]:
    """Run dask tasks, on the active distributed client if there is one, and allow cancelling."""
    import dask

    progress(stage, 0, len(tasks))
    if (client := active_client()) is not None:
        from distributed import as_completed

        futures = client.compute(list(tasks))
        try:
            for done, _ in enumerate(as_completed(futures, with_results=True), 1):
                progress(stage, done, len(tasks))
            return client.gather(futures)
        finally:
            client.cancel(futures)

    def after_task(key: object, value: object, graph: object, state: Any, worker: object) -> None:
        done = len(state["finished"])
        progress(stage, done, done + sum(len(state[k]) for k in ("ready", "waiting", "running")))

    # Passed to this call alone: a registered dask Callback would see other threads' work too.
    callbacks = [(None, None, None, after_task, None)]
    n_workers = min(n_threads(), _MOST_TILES_AT_ONCE)
    run = partial(dask.compute, *tasks, callbacks=callbacks, num_workers=n_workers)
    # Where the tiles alone keep all cores busy, their kernels would only queue for helpers.
    fills_cores = n_workers == n_threads() and len(tasks) >= _TURNS_THAT_EVEN_OUT * n_workers
    return list(unshared(run) if fills_cores else run())
