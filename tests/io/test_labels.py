import io
import os
from collections import Counter
from itertools import count
from pathlib import Path

import dask.array as da
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal
from PIL.PngImagePlugin import PngInfo

from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.labels import pixel_checksum, write_labels
from napari_clusterseg.io.truths import read_labels

CALIBRATION = Calibration(
    scale={"T": 5, "Z": 2, "Y": 0.5, "X": 0.25}, offset={"Y": 10}, unit="µm", time_unit="s"
)
RECIPE = '{"name": "é <b> & \\u001b"}'


def labels_of(*shape, highest=3):
    return np.random.default_rng(0).integers(0, highest + 1, shape, np.min_scalar_type(highest))


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("suffix", "axes", "shape", "highest"),
    [
        (".png", "YX", (30, 20), 3),
        (".PNG", "XY", (30, 20), 700),
        *(
            (suffix, *rest)
            for suffix in (".tif", ".ome.zarr")
            for rest in [
                ("YX", (1, 20), 3),
                ("ZYX", (3, 30, 4), 70_000),
                ("TZYX", (1, 4, 30, 20), 3),
                ("YXT", (30, 20, 2), 3),
            ]
        ),
    ],
)
def test_labels_come_back_as_they_were(tmp_path, suffix, axes, shape, highest, lazy):
    labels, path = labels_of(*shape, highest=highest), tmp_path / f"célls 1{suffix}"
    given = da.from_array(labels, 13) if lazy else labels
    counts = write_labels(path, given, axes, calibration=CALIBRATION, recipe_json=RECIPE)
    stored = read_labels(path)
    assert_array_equal(stored.data, labels)
    assert (stored.axes, stored.calibration, stored.note.recipe) == (axes, CALIBRATION, RECIPE)
    frames = np.moveaxis(labels, axes.index("T"), 0) if "T" in axes else labels[None]
    assert counts == Counter((at, n) for at, frame in enumerate(frames) for n in frame.flat)
    assert list(tmp_path.iterdir()) == [path]


def test_other_programs_find_the_calibration(tmp_path):
    for name in ("a.tif", "a.ome.zarr"):
        write_labels(tmp_path / name, labels_of(2, 2100, 30), "ZYX", calibration=CALIBRATION)
    with tifffile.TiffFile(tmp_path / "a.tif") as file:
        found = tifffile.xml2dict(file.ome_metadata)["OME"]["Image"]["Pixels"]
        assert [found[f"PhysicalSize{axis}"] for axis in "ZYX"] == [2, 0.5, 0.25]
        assert file.pages[0].resolution == (40_000, 20_000)
    group = zarr.open_group(tmp_path / "a.ome.zarr")
    (image,) = group.attrs["ome"]["multiscales"]
    assert image["axes"][0] == {"name": "z", "type": "space", "unit": "micrometer"}
    scale, translation = image["datasets"][-1]["coordinateTransformations"]
    assert (scale["scale"], translation["translation"]) == ([2, 2, 1], [0, 10, 0])
    assert_array_equal(group["2"][...], group["0"][:, ::4, ::4])


@pytest.mark.parametrize("name", ["a.tif", "a.ome.zarr"])
def test_each_lazy_block_is_computed_once(tmp_path, name):
    seen = []

    def block(values, block_id):
        seen.append(block_id)
        return values

    lazy = da.from_array(labels_of(600, 700), 256).map_blocks(block, meta=np.empty((0, 0), "u1"))
    write_labels(tmp_path / name, lazy, "YX")
    assert sorted(seen) == list(np.ndindex(3, 3))
    assert_array_equal(read_labels(tmp_path / name).data, labels_of(600, 700))


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.ome.zarr"])
def test_earlier_labels_survive_a_refusal_and_a_failure(tmp_path, name):
    def fail(block):
        raise OSError("No space left on device")

    labels, path = labels_of(30, 20), tmp_path / name
    write_labels(path, labels, "YX")
    with pytest.raises(FileExistsError):
        write_labels(path, labels + 1, "YX")
    with pytest.raises(OSError, match="No space"):
        write_labels(
            path, da.from_array(labels).map_blocks(fail, meta=labels), "YX", overwrite=True
        )
    assert_array_equal(read_labels(path).data, labels)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("name", "labels", "message"),
    [
        ("a.jpg", labels_of(3, 3), "Use .tif"),
        ("a.png", labels_of(3, 3, 3), "one plane"),
        ("a.png", np.full((3, 3), 70_000), "65,535"),
        ("a.png", da.ones((20_000, 20_000), "u1"), "would not reopen"),
    ],
)
def test_a_format_that_would_change_the_labels_is_refused(tmp_path, name, labels, message):
    with pytest.raises(ValueError, match=message):
        write_labels(tmp_path / name, labels, "ZYX"[-labels.ndim :])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("suffix", ["tif", "ome.zarr"])
@pytest.mark.parametrize("chunks", [None, (7, 2, 11)])
def test_the_seal_fits_the_labels_as_read_and_no_others(tmp_path, suffix, chunks):
    labels = np.random.default_rng(0).integers(4, size=(20, 3, 30)).astype(np.uint8)
    given = labels if chunks is None else da.from_array(labels, chunks)
    counts = write_labels(tmp_path / f"a.{suffix}", given, "YTX", sealed=True)
    stored = read_labels(tmp_path / f"a.{suffix}")
    assert counts.total() == labels.size
    assert stored.note.seal == pixel_checksum(stored.data, stored.axes)
    others = [labels[::-1], labels[:, ::-1], np.roll(labels, 1, 2), 3 - labels]
    assert len({pixel_checksum(each, "YTX") for each in (labels, *others)}) == 5


@pytest.mark.parametrize("lazy", [False, True])
@pytest.mark.parametrize(
    ("label", "given", "stored"),
    [
        (3, "u1", "i4"),  # QuPath refuses uint32.
        (2**31 - 1, "u8", "i4"),
        (2**31, "i8", "u4"),
        (2**32, "u8", "i8"),
        (-(2**40), "i8", "i8"),
        (2**64 - 1, "u8", "u8"),
        (0.1, "f8", "f8"),
    ],
)
def test_a_tiff_holds_any_number_as_it_is(tmp_path, label, given, stored, lazy):
    labels = np.eye(6, dtype=given)[None].repeat(2, 0) * np.array(label, given)
    array = da.from_array(labels) if lazy else labels
    write_labels(tmp_path / "a.tif", array, "TYX", calibration=CALIBRATION)
    found = read_labels(tmp_path / "a.tif")
    assert (found.data.tolist(), found.data.dtype) == (labels.tolist(), stored)
    assert (found.axes, found.calibration) == ("TYX", CALIBRATION)


@pytest.mark.parametrize("failure", [PermissionError(13, "Denied"), KeyboardInterrupt()])
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("step", [0, 1])
def test_a_store_is_old_or_new_wherever_its_overwrite_stops(
    tmp_path, monkeypatch, step, when, failure
):
    labels, path, steps, move = labels_of(30, 20), tmp_path / "a.ome.zarr", count(), Path.replace
    write_labels(path, labels, "YX")

    def stopping(source, target):
        stops = next(steps) == step
        if not (stops and when == "before"):
            move(source, target)
        if stops:
            raise failure

    monkeypatch.setattr(Path, "replace", stopping)
    with pytest.raises(type(failure)):
        write_labels(path, labels + 1, "YX", overwrite=True)
    assert_array_equal(read_labels(path).data, labels + ((step, when) == (1, "after")))
    assert list(tmp_path.iterdir()) == [path]


def test_an_old_store_that_cannot_be_put_back_is_kept_and_named(tmp_path, monkeypatch):
    labels, path, move = labels_of(30, 20), tmp_path / "a.ome.zarr", os.rename
    write_labels(path, labels, "YX")

    def refusing(source, target):
        if target == path:
            raise PermissionError(13, "Denied")
        move(source, target)

    for name in ("replace", "rename"):
        monkeypatch.setattr(os, name, refusing)
    with pytest.raises(OSError, match="now in") as caught:
        write_labels(path, labels + 1, "YX", overwrite=True)
    (kept,) = tmp_path.iterdir()
    assert str(kept) in str(caught.value)
    assert_array_equal(read_labels(kept).data, labels)


@pytest.mark.parametrize("name", ["a.labels.tif", "a.labels.ome.zarr"])
def test_scratch_paths_are_hardly_longer_than_the_files(tmp_path, monkeypatch, name):
    """Windows allows 260 characters."""
    opened, real = [], io.open

    def recording(file, *arguments, **options):
        opened.append(str(file))
        return real(file, *arguments, **options)

    monkeypatch.setattr(io, "open", recording)
    write_labels(tmp_path / name, da.from_array(labels_of(30, 20)), "YX")
    longest = max(len(each) for each in opened if each.startswith(str(tmp_path)))
    assert longest - max(len(str(each)) for each in tmp_path.rglob("*")) <= 20


def test_resized_labels_lose_the_pixel_size_in_their_note(tmp_path):
    calibration = Calibration(unit="µm").with_spacing((2, 2), "YX")
    write_labels(tmp_path / "a.png", np.eye(4, dtype="u1"), "YX", calibration=calibration)
    with PIL.Image.open(tmp_path / "a.png") as picture:
        (text := PngInfo()).add_text("clusterseg", picture.info["clusterseg"])
        picture.resize((2, 2)).save(tmp_path / "b.png", pnginfo=text)
    assert [read_labels(tmp_path / n).calibration.unit for n in ("a.png", "b.png")] == ["µm", None]
