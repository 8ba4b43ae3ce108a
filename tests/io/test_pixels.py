"""What a pixel means: absent, ink rather than light, or a colour of a palette."""

import struct

import imagecodecs
import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.io.images import read_image
from napari_clusterseg.io.truths import read_guide, read_labels, read_truth

Y, X = np.mgrid[:48, :64]
LEAF, SPOT = np.hypot(Y - 22, X - 26) < 20, np.hypot(Y - 20, X - 20) < 7
GREY = (np.where(SPOT, 170, 110) + np.random.default_rng(0).integers(0, 9, Y.shape)).astype("u1")
RGB = np.dstack([GREY, GREY // 2, GREY // 3])
ALPHA = 255 * LEAF.astype(np.uint8)
RGBA = np.dstack([RGB * LEAF[..., None], ALPHA])


def save(pixels, **options):
    return lambda path: PIL.Image.fromarray(pixels).save(path, **options)


def with_palette(path):
    picture = PIL.Image.fromarray(GREY * LEAF)
    picture.putpalette((np.arange(256)[:, None] // [1, 2, 3]).ravel().tolist())
    picture.save(path, transparency=0)


def with_mask_page(path):
    with tifffile.TiffWriter(path) as file:
        file.write(RGB * LEAF[..., None], metadata=None)
        file.write(LEAF, photometric="mask", subfiletype=4, metadata=None)


def with_nodata(pixels, value):
    tags = [(42113, "s", 0, str(value), True)]
    return lambda path: tifffile.imwrite(path, pixels, extratags=tags, metadata=None)


CUT_OUTS = {
    "alpha.png": save(RGBA),
    "alpha.webp": save(RGBA, lossless=True),
    "alpha.tif": save(RGBA),
    "grey alpha.png": save(np.dstack([GREY * LEAF, ALPHA])),
    "deep alpha.png": lambda path: path.write_bytes(imagecodecs.png_encode(RGBA * np.uint16(257))),
    "colour key.png": save(RGB * LEAF[..., None], transparency=(0, 0, 0)),
    "grey key.png": save(GREY * LEAF, transparency=0),
    "deep key.png": save(np.where(LEAF, GREY, np.uint16(999)), transparency=999),
    "palette.png": with_palette,
    "palette.gif": with_palette,
    "mask page.tif": with_mask_page,
    "nodata.tif": with_nodata(np.where(LEAF, GREY, np.int16(-9999)), -9999),
    "lowest.tif": with_nodata(np.where(LEAF, GREY, np.finfo("f4").min), "-3.40282e+38"),
    "xarray 2.zarr": lambda path: zarr.create_array(
        path,
        data=np.where(LEAF, GREY, 255),
        fill_value=255,
        zarr_format=2,
        attributes={"_ARRAY_DIMENSIONS": ["y", "x"]},
    ),
    "xarray 3.zarr": lambda path: zarr.create_array(
        path, data=np.where(LEAF, GREY, -9999.0), attributes={"_FillValue": "AAAAAICHw8A="}
    ),
    "black nodata.tif": with_nodata(RGB * LEAF[..., None] * np.uint8([1, 1, 0]), 0),
    "fill.zarr": lambda path: zarr.create_array(
        path, data=GREY * LEAF, attributes={"_FillValue": 0}
    ),
}


@pytest.mark.parametrize("name", CUT_OUTS)
def test_absent_pixels_are_neither_segmented_nor_measured(tmp_path, name):
    CUT_OUTS[name](tmp_path / name)
    stored = read_image(tmp_path / name)
    assert_array_equal(read_image(tmp_path / name, lazy=True).data, stored.data)
    result = cs.segment(stored.data, "kmeans", n_clusters=2, axes=stored.axes, rgb=stored.rgb)
    assert_array_equal(result.labels, LEAF + SPOT.astype(int))
    table = cs.measure_objects(np.ones_like(GREY), stored.data, axes=stored.axes)
    assert table.filter(like="min_intensity").iloc[0, 0] in (110, 110 * 257)
    run = cs.segment_files(tmp_path / name, tmp_path / "out", "otsu").table
    assert (run["area_total"], run["area_2"]) == ([LEAF.sum()], [SPOT.sum()])


@pytest.mark.parametrize("rgb", [None, True])
def test_an_arrays_alpha_leaves_pixels_out_too(rgb):
    assert_array_equal(cs.segment(RGBA, "kmeans", n_clusters=2, rgb=rgb).labels > 0, LEAF)


def test_a_fourth_stain_that_is_mostly_dark_leaves_nothing_out():
    stain = (400 * np.exp(-(np.hypot(Y - 20, X - 20) ** 2) / 30)).clip(0, 255).astype(np.uint8)
    result = cs.segment(np.dstack([RGB, stain]), "kmeans", n_clusters=2)
    assert (result.image.n_channels, result.labels.min()) == (4, 1)


@pytest.mark.parametrize("alpha", [0, 100, 255])
def test_alpha_that_hides_nothing_or_all_is_only_dropped(tmp_path, alpha):
    save(np.insert(RGB, 3, alpha, axis=2))(tmp_path / "a.png")
    data = read_image(tmp_path / "a.png").data
    assert (data.dtype, data.tolist()) == (np.uint8, RGB.tolist())


def test_nodata_is_unlabelled_in_a_truth_and_outside_a_mask(tmp_path):
    with_nodata(np.where(LEAF, SPOT, 255).astype(np.uint8), 255)(tmp_path / "a.tif")
    assert cs.evaluate(SPOT | ~LEAF, read_truth(tmp_path / "a.tif"))["accuracy"] == 1
    assert_array_equal(read_guide(tmp_path / "a.tif", "mask", None), SPOT)


@pytest.mark.parametrize("lazy", [None, True])
@pytest.mark.parametrize("light", [GREY, GREY * np.uint16(257), GREY / np.float32(256)])
def test_white_is_zero_becomes_light(tmp_path, light, lazy):
    ink = 1 - light if light.dtype.kind == "f" else ~light
    tifffile.imwrite(tmp_path / "a.tif", ink, photometric="miniswhite", metadata=None)
    assert_array_equal(read_image(tmp_path / "a.tif", lazy=lazy).data, light)


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (SPOT, {}),
        (SPOT, {"metadata": None}),
        (SPOT * np.uint8(255), {"description": "ImageJ=1.54f\n", "metadata": None, "software": ""}),
        (~SPOT, {"metadata": None, "software": "scanner"}),
    ],
)
def test_a_white_is_zero_mask_is_read_as_its_writer_meant(tmp_path, stored, options):
    tifffile.imwrite(tmp_path / "a.tif", stored, photometric="miniswhite", **options)
    assert_array_equal(read_labels(tmp_path / "a.tif").data != 0, SPOT)
    assert_array_equal(read_image(tmp_path / "a.tif").data != 0, SPOT)


@pytest.mark.parametrize("mode", ["CMYK", "YCbCr"])
def test_other_colour_models_become_rgb(tmp_path, mode):
    picture = PIL.Image.fromarray(RGB).convert(mode)
    if mode == "CMYK":
        picture = PIL.Image.merge(mode, [*picture.split()[:3], PIL.Image.fromarray(ALPHA // 3)])
    picture.save(tmp_path / "a.tif")
    stored = read_image(tmp_path / "a.tif")
    assert stored.rgb
    assert_allclose(stored.data, np.array(picture.convert("RGB"), int), atol=2)


def test_lab_becomes_rgb(tmp_path):
    tifffile.imwrite(
        tmp_path / "a.tif", np.dstack([ALPHA, 0 * GREY, 0 * GREY]), photometric="cielab"
    )
    assert_allclose(read_image(tmp_path / "a.tif").data, np.dstack([ALPHA] * 3).astype(int), atol=1)


def test_subsampled_ycbcr_is_whole_and_opens(tmp_path):
    body = np.insert(GREY.reshape(-1, 2), [2, 2], 128, axis=1).tobytes()
    tags = {256: 64, 257: 48, 258: 8, 259: 1, 262: 6, 273: 8, 277: 3, 278: 48, 279: len(body)}
    entries = [struct.pack("<HHII", code, 4, 1, value) for code, value in tags.items()]
    entries.append(struct.pack("<HHIHH", 530, 3, 2, 2, 1))
    header, directory = struct.pack("<2sHI", b"II", 42, 8 + len(body)), b"".join(entries)
    (tmp_path / "a.tif").write_bytes(header + body + b"\x0a\0" + directory + bytes(4))
    assert_array_equal(read_image(tmp_path / "a.tif").data, np.dstack([GREY] * 3))


@pytest.mark.parametrize("name", ["a.gif", "a.png"])
def test_an_animation_gives_its_frames(tmp_path, name):
    masks = np.stack([SPOT, LEAF, np.roll(SPOT, 20, 1)])
    frames = masks[..., None] * np.uint8([200, 30, 0])
    first, *others = map(PIL.Image.fromarray, frames)
    first.save(tmp_path / name, save_all=True, append_images=others)
    stored = read_image(tmp_path / name)
    assert (stored.axes, stored.data.tolist()) == ("TYXC", frames.tolist())
    assert_array_equal(read_labels(tmp_path / name).data, masks * 0xC81E00)


def test_a_nodata_value_that_no_pixel_can_have_leaves_nothing_out(tmp_path):
    with_nodata(GREY * LEAF, -9999)(tmp_path / "a.tif")
    assert_array_equal(read_image(tmp_path / "a.tif").data, GREY * LEAF)


def test_a_cut_out_keeps_the_scale_of_its_8_bits(tmp_path):
    save(RGBA)(tmp_path / "a.png")
    cut_out, noisy = read_image(tmp_path / "a.png").data, cs.add_noise(RGB, gaussian_variance=0.01)
    assert_array_equal(cs.add_noise(cut_out, gaussian_variance=0.01)[LEAF], noisy[LEAF])
    assert_array_equal(cs.add_noise(RGBA, gaussian_variance=0.01)[..., 3], ALPHA)
    psnr = cs.evaluate(SPOT, clean=RGB, scored=LEAF)["psnr"]
    assert_allclose([cs.evaluate(SPOT, clean=each)["psnr"] for each in (cut_out, RGBA)], psnr)


def test_cut_outs_and_whole_pictures_are_clustered_on_one_scale(tmp_path):
    for number in range(12):
        alpha = np.where((Y + X == 0) & (number % 2 == 1), 0, 255).astype(np.uint8)
        save(np.dstack([RGB // (1 + number % 2), alpha]))(tmp_path / f"{number}.png")
    whole, halved, *_ = cs.cluster_images(tmp_path, n_clusters=2).thumbnails
    assert halved.max() < 0.5 * whole.max()


def test_the_still_picture_of_an_animated_png_is_no_frame(tmp_path):
    frames = [PIL.Image.fromarray(GREY // n) for n in (2, 3)]
    save(GREY, save_all=True, append_images=frames, default_image=True)(tmp_path / "a.png")
    assert_array_equal(read_image(tmp_path / "a.png").data, frames)


def test_a_nifti_of_colours_is_rgb(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    records = np.stack([RGB, RGB]).view([(name, "u1") for name in "RGB"])[..., 0]
    nibabel.save(nibabel.Nifti1Image(records.T, np.eye(4)), tmp_path / "a.nii")
    stored = read_image(tmp_path / "a.nii")
    assert (stored.axes, stored.rgb) == ("ZYXC", True)
    assert_array_equal(stored.data, [RGB, RGB])


@pytest.mark.parametrize("lazy", [False, True])
def test_signed_values_that_imagej_saved_are_signed_again(tmp_path, lazy):
    values = np.int16([[0, 0, 7, -1000, 32767]] * 2)
    shifted = (values.astype(int) + 2**15).astype(np.uint16)
    line = {"cf": 0, "c0": -32768.0, "c1": 1.0, "vunit": "Gray Value"}
    tifffile.imwrite(tmp_path / "a.tif", shifted, imagej=True, byteorder=">", metadata=line)
    assert_array_equal(np.asarray(read_image(tmp_path / "a.tif", lazy=lazy).data), values)
    assert_array_equal(read_labels(tmp_path / "a.tif").data, values)
