import math
import threading

import dask
import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.ndimage import maximum_filter

import napari_clusterseg as cs
from napari_clusterseg.core import threads, tiles
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.progress import Cancelled, silent
from napari_clusterseg.core.sampling import sample_blocks

pytestmark = pytest.mark.usefixtures("small_tiles")
in_memory_and_lazy = pytest.mark.parametrize(
    "wrap", [np.asarray, lambda array: da.from_array(array, chunks=50)], ids=["numpy", "dask"]
)


def widen(block, progress):
    return maximum_filter(block.pixels * block.mask, (1, 3, 7, 7))


@in_memory_and_lazy
@pytest.mark.parametrize("shape", [(2, 1, 129, 200), (1, 21, 66, 70), (1, 1, 1, 9000)])
def test_tiles_with_a_halo_equal_the_whole(wrap, shape):
    values = np.random.default_rng(0).random(shape)
    mask = values < 0.9
    image = Image.from_array(wrap(values), axes="TZYX", mask=mask)
    assert len(tiles.scan_tiles(image, lambda block: block.origin)) > 1
    (tiled,) = tiles.map_tiles(image, widen, halo=(1, 3, 3), dtype=float)
    assert_array_equal(tiled, maximum_filter(values * mask, (1, 3, 7, 7)))


@in_memory_and_lazy
def test_a_block_knows_where_it_lies(wrap):
    values = np.arange(2 * 100 * 150).reshape(2, 100, 150)

    def corner(block):
        core = block.pixels[0][block.core]
        y, x = (block.origin[axis] + block.core[axis].start for axis in (1, 2))
        return core[0, 0, 0] == values[block.frame, y, x], core.size

    found = tiles.scan_tiles(Image.from_array(wrap(values), axes="TYX"), corner, halo=(0, 5, 5))
    assert all(right for right, _ in found)
    assert sum(size for _, size in found) == values.size


@in_memory_and_lazy
def test_a_scan_can_be_cancelled(wrap):
    visited = []

    def progress(*_):
        if visited:
            raise Cancelled

    with pytest.raises(Cancelled):
        tiles.scan_tiles(
            Image.from_array(wrap(np.zeros((640, 640)))),
            lambda block: visited.append(block.origin),
            progress=progress,
        )
    assert len(visited) < 100


@in_memory_and_lazy
def test_sampling_is_spread_and_keeps_a_rare_class(wrap, monkeypatch):
    monkeypatch.setattr(tiles, "PLANE_TILE_PIXELS", 2**20)
    values = np.random.default_rng(0).normal(size=(1500, 1500)).astype(np.float32)
    values[700:712, 1100:1112] += 6
    values[:200] = np.nan
    array = wrap(values)
    blocks = sample_blocks(Image.from_array(array), n_pixels=2**18)
    assert sum(block.pixels.size for block in blocks) <= 2**18
    assert not any(block.is_empty for block in blocks)
    assert len({(block.origin[1] > 800, block.origin[2] > 750) for block in blocks}) == 4
    assert (0, 640, 1024) in [block.origin for block in blocks]


@pytest.mark.parametrize("n_pixels", [10, 10**6])
def test_no_usable_pixel_is_an_error(n_pixels):
    with pytest.raises(ValueError, match="no usable pixel"):
        sample_blocks(Image.from_array(np.full((30, 30), np.nan)), n_pixels=n_pixels)


def test_quick_tiles_run_side_by_side(monkeypatch):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "2")
    monkeypatch.setattr(tiles, "_QUICK_TILE", math.inf)
    meeting = threading.Barrier(2, timeout=30)
    image = Image.from_array(np.zeros((3, 8, 8)), axes="TYX")
    assert sorted(tiles.scan_tiles(image, lambda b: b.frame and meeting.wait())) == [0, 0, 1]


def test_slow_tiles_each_report_progress(monkeypatch):
    monkeypatch.setattr(tiles, "_QUICK_TILE", -1)
    seen = []

    def work(block, progress):
        progress("Inner", 0, 1)
        return block.pixels

    image = Image.from_array(np.zeros((3, 8, 8)), axes="TYX")
    tiles.map_tiles(image, work, halo=(0, 0, 0), dtype=float, progress=lambda *s: seen.append(s[1]))
    assert seen == [0, 0, 1, 1, 2, 2]


def test_hints_on_many_frames_report_from_the_calling_thread(monkeypatch):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "3")
    monkeypatch.setattr(tiles, "_QUICK_TILE", math.inf)
    frames = np.random.default_rng(0).random((8, 40, 40))
    hints = np.zeros(frames.shape, int)
    hints[:, :4], hints[:, -4:] = 1, 2
    callers = set()
    cs.segment(
        frames, axes="TYX", hints=hints, progress=lambda *_: callers.add(threading.get_ident())
    )
    assert callers == {threading.get_ident()}


@pytest.mark.parametrize(("n_tasks", "is_shared"), [(2, True), (16, False)])
def test_lazy_tiles_share_their_kernels_only_while_cores_are_spare(monkeypatch, n_tasks, is_shared):
    monkeypatch.setenv("CLUSTERSEG_THREADS", "2")
    shared = []
    monkeypatch.setattr(threads, "_share", lambda *_: shared.append(True))
    task = dask.delayed(lambda: threads.map_threads(str, range(2)), pure=False)
    tiles.compute([task() for _ in range(n_tasks)], silent, "")
    assert bool(shared) == is_shared
