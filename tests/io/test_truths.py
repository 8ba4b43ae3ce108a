import numpy as np
import PIL.Image
import pytest
import tifffile
from numpy.testing import assert_array_equal

from napari_clusterseg.io.truths import read_guide, read_labels
from tests.pictures import two_levels

INSIDE = two_levels()[1] == 2


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((3, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((4, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 3, 40, 48), {"photometric": "rgb", "planarconfig": "separate"}),
        ((2, 5, 40, 48), {}),
        ((5, 40, 48), {"imagej": True}),
        ((5, 2, 40, 48), {"imagej": True}),
    ],
)
def test_a_stack_stays_whole_whatever_its_axes_are_called(tmp_path, shape, options):
    labels = np.random.default_rng(0).integers(0, 9, shape, np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", labels, **options)
    assert_array_equal(read_labels(tmp_path / "a.tif").data, labels)


def test_planar_colours_become_numbers(tmp_path):
    planes = np.stack([INSIDE, 0 * INSIDE, ~INSIDE]).astype(np.uint8) * 255
    options = {"photometric": "rgb", "planarconfig": "separate", "metadata": None}
    tifffile.imwrite(tmp_path / "a.tif", planes, **options)
    assert_array_equal(read_labels(tmp_path / "a.tif").data, np.where(INSIDE, 0xFF0000, 0xFF))


@pytest.mark.parametrize(
    ("paint", "rest", "number"),
    [
        ((255, 0, 0, 255), (255, 255, 255, 0), 0xFF0000),
        ((0, 255, 0, 100), (0, 0, 0, 0), 0x00FF00),
        ((0, 0, 0, 255), (0, 0, 0, 0), 2**24),
        ((7, 7, 7, 255), (0, 0, 0, 255), 7),
        ((9, 255), (200, 0), 9),
    ],
)
def test_transparent_pixels_are_unpainted(tmp_path, paint, rest, number):
    layer = np.where(INSIDE[..., None], paint, rest).astype(np.uint8)
    PIL.Image.fromarray(layer).save(tmp_path / "a.png")
    assert_array_equal(read_labels(tmp_path / "a.png").data, number * INSIDE)


@pytest.mark.parametrize("name", ["a.png", "a.gif"])
def test_a_mask_whose_palette_starts_with_white_is_not_inverted(tmp_path, name):
    picture = PIL.Image.fromarray((~INSIDE).astype(np.uint8))
    picture.putpalette([255, 255, 255, 0, 0, 0])
    picture.save(tmp_path / name)
    assert_array_equal(read_labels(tmp_path / name).data != 0, INSIDE)


def test_a_jpeg_serves_as_a_mask_but_not_as_hints(tmp_path):
    PIL.Image.fromarray(INSIDE).convert("RGB").save(tmp_path / "a.jpg")
    assert_array_equal(read_guide(tmp_path / "a.jpg", "mask", None), INSIDE)
    with pytest.raises(ValueError, match="Save the hints as PNG"):
        read_guide(tmp_path / "a.jpg", "hints", None)


def test_hints_that_fiji_saved_as_floats_are_whole_numbers(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", 300 * INSIDE.astype(np.float32), imagej=True)
    hints = read_guide(tmp_path / "a.tif", "hints", None)
    assert (hints.dtype.kind, np.unique(hints).tolist()) == ("i", [0, 300])
