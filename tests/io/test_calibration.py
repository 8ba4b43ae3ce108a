"""Pixel sizes and orientations, as each format states them."""

import itertools

import numpy as np
import PIL.Image
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal
from PIL import ImageOps

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.images import read_image
from napari_clusterseg.io.truths import read_labels

VOLUME = np.random.default_rng(0).integers(0, 255, (5, 9, 8), np.uint8)
INSIDE = np.zeros((6, 20, 24), np.uint8)
INSIDE[1:4, 2:9, 3:14] = 1
SCAN = (40 + 120 * INSIDE + np.random.default_rng(0).normal(0, 4, INSIDE.shape)).astype(np.uint8)


def sizes(path):
    stored = read_image(path)
    return pytest.approx(stored.spacing), stored.calibration.pixel_size(stored.axes)[1]


@pytest.mark.parametrize(
    ("plane", "depth", "expected"),
    [
        ("pm", "nm", ((2000, 4, 4), "pm³")),
        ("Å", "µm", ((20_000, 4, 4), "Å³")),
        ("µm", "pixel", ((4, 4, 4), "voxel")),
        ("µm", "reference frame", ((4, 4, 4), "voxel")),
    ],
)
def test_each_axis_has_its_own_unit(tmp_path, plane, depth, expected):
    metadata = {"axes": "ZYX", "PhysicalSizeZ": 2, "PhysicalSizeZUnit": depth}
    for axis in "YX":
        metadata |= {f"PhysicalSize{axis}": 4, f"PhysicalSize{axis}Unit": plane}
    tifffile.imwrite(tmp_path / "a.ome.tif", VOLUME, metadata=metadata)
    assert sizes(tmp_path / "a.ome.tif") == expected


def test_a_depth_alone_is_no_calibration():
    assert Calibration.of({"Z": (0.5, "µm")}).spacing("ZYX") == (1, 1, 1)


@pytest.mark.parametrize(
    ("metadata", "expected"),
    [
        ({"spacing": 0.5}, ((0.5, 0.2, 0.2), "unit³")),
        ({"spacing": 0.5, "unit": "um"}, ((0.5, 0.2, 0.2), "µm³")),
        ({"spacing": 500, "unit": "um", "zunit": "nm"}, ((0.5, 0.2, 0.2), "µm³")),
        ({}, ((1, 1, 1), "voxel")),
    ],
)
def test_imagejs_depth_goes_with_its_resolution(tmp_path, metadata, expected):
    options = {"imagej": True, "resolution": (5, 5), "metadata": {"axes": "ZYX", **metadata}}
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **options)
    assert sizes(tmp_path / "a.tif") == expected


def test_an_aperio_slide_gives_its_microns_per_pixel(tmp_path):
    text = "Aperio Image Library v12\r\n8x9 JPEG/RGB Q=70|AppMag = 20|MPP = 0.2520"
    tifffile.imwrite(tmp_path / "a.svs", VOLUME[:3].T, description=text, metadata=None)
    assert sizes(tmp_path / "a.svs") == ((0.252, 0.252), "µm²")


METAMORPH = {
    "state": ("bool", "on"),
    "x": ("float", 0.5),
    "y": ("float", 0.25),
    "units": ("", "um"),
}
PROPERTIES = "".join(
    f'<prop id="spatial-calibration-{name}" type="{kind or "string"}" value="{value}"/>'
    for name, (kind, value) in METAMORPH.items()
)


def tagged(code, text):
    return {"metadata": None, "extratags": [(code, "s", 0, text, True)]}


def metamorph(properties):
    text = f"<MetaData><PlaneInfo>{properties}</PlaneInfo></MetaData>"
    return {"metadata": None, "software": "MetaSeries", "description": text}


@pytest.mark.parametrize(
    ("options", "spacing", "unit"),
    [
        (tagged(34682, "[Scan]\r\nPixelWidth=5e-007\r\nPixelHeight=2.5e-007"), (0.25, 0.5), "µm²"),
        (tagged(34682, "[Beam]\r\nHV=5000"), (1, 1), "pixel"),
        (tagged(34118, "AP_IMAGE_PIXEL_SIZE\r\nImage Pixel Size = 2.5 nm"), (2.5, 2.5), "nm²"),
        (metamorph(PROPERTIES), (0.25, 0.5), "µm²"),
        (metamorph(PROPERTIES.replace('"on"', '"off"')), (1, 1), "pixel"),
        ({"ome": True, "resolution": (2e4, 4e4), "resolutionunit": 3}, (0.25, 0.5), "µm²"),
    ],
)
def test_instruments_state_their_pixel_size_in_their_own_ways(tmp_path, options, spacing, unit):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], **options)
    assert sizes(tmp_path / "a.tif") == (spacing, unit)


def test_a_tiff_under_a_pictures_name_keeps_its_axes_and_pixel_size(tmp_path):
    metadata = {"axes": "ZYX", "spacing": 2, "unit": "um"}
    planes = np.uint8(VOLUME)
    tifffile.imwrite(tmp_path / "a.png", planes, imagej=True, resolution=(2, 2), metadata=metadata)
    assert sizes(tmp_path / "a.png") == ((2, 0.5, 0.5), "µm³")


def space(names, units=("micrometer",) * 3):
    pairs = zip(names, units, strict=True)
    return [{"name": n, "type": "space"} | ({"unit": u} if u else {}) for n, u in pairs]


def write_ngff(path, steps, data=VOLUME, **multiscale):
    multiscale["datasets"] = [{"path": "0", "coordinateTransformations": steps}]
    group = zarr.create_group(path, attributes={"ome": {"multiscales": [multiscale]}})
    group.create_array("0", data=data)
    return path


SCALE = {"type": "scale", "scale": [2, 0.5, 0.25]}
TO_WORLD = {"input": {"path": "0"}, "output": {"name": "world"}}
SYSTEMS = [{"name": "other", "axes": space("yx", "mm")}, {"name": "world", "axes": space("zyx")}]
SHIFTED = [SCALE, {"type": "translation", "translation": [1, 2, 3]}]
NGFF = {
    "other names": ([SCALE], {"axes": space(["depth", "row", "column"])}),
    "mirrored": ([SCALE | {"scale": [2, -0.5, 0.25]}], {"axes": space("zyx")}),
    "0.6": ([SCALE | TO_WORLD], {"coordinateSystems": SYSTEMS}),
    "0.6 sequence": (
        [{"type": "sequence", "transformations": SHIFTED} | TO_WORLD],
        {"coordinateSystems": SYSTEMS},
    ),
    "0.6 in two steps": (
        [{"type": "identity", "input": "0", "output": "array"}],
        {
            "coordinateSystems": [{"name": "array", "axes": space("zyx", [None] * 3)}, SYSTEMS[1]],
            "coordinateTransformations": [SCALE | {"input": "array", "output": "world"}],
        },
    ),
}


@pytest.mark.parametrize("case", NGFF)
def test_ome_zarr_gives_its_scale(tmp_path, case):
    steps, multiscale = NGFF[case]
    path = write_ngff(tmp_path / "a.zarr", steps, **multiscale)
    assert (read_image(path).axes, *sizes(path)) == ("ZYX", (2, 0.5, 0.25), "µm³")


def test_an_ome_zarr_depth_without_a_unit_is_not_known(tmp_path):
    axes = space("zyx", [None, "nanometer", "nanometer"])
    assert sizes(write_ngff(tmp_path / "a.zarr", [SCALE], axes=axes)) == (
        (0.25, 0.5, 0.25),
        "voxel",
    )


def test_a_mirrored_ome_zarr_truth_is_turned_like_its_image(tmp_path):
    image = read_image(write_ngff(tmp_path / "a.zarr", [SCALE], axes=space("zyx")))
    steps = [SCALE | {"scale": [2, -0.5, 0.25]}, {"type": "translation", "translation": [0, 4, 0]}]
    truth = write_ngff(tmp_path / "t.zarr", steps, VOLUME[:, ::-1], axes=space("zyx"))
    assert_array_equal(read_labels(truth, like=image.calibration).data, VOLUME)


@pytest.mark.parametrize("lazy", [None, True])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_tag_turns_as_pillow_turns_exif(tmp_path, orientation, lazy):
    picture = PIL.Image.fromarray(VOLUME[0])
    picture.getexif()[274] = orientation
    expected, tags = np.array(ImageOps.exif_transpose(picture)), [(274, "H", 1, orientation, True)]
    options = {"resolution": (1e4, 2e4), "resolutionunit": "CENTIMETER", "extratags": tags}
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0], **options)
    picture.save(tmp_path / "a.webp", lossless=True, exif=picture.getexif())
    grey = np.dstack([VOLUME[0], *[np.full_like(VOLUME[0], 128)] * 2])
    tifffile.imwrite(tmp_path / "y.tif", grey, photometric="ycbcr", subsampling=(1, 1), **options)
    stored = read_image(tmp_path / "a.tif", lazy=lazy)
    assert_array_equal(stored.data, expected)
    assert stored.spacing == ((1, 0.5) if orientation > 4 else (0.5, 1))
    assert_array_equal(read_labels(tmp_path / "a.tif").data, expected)
    for name in ("a.webp", "y.tif"):
        assert_array_equal(read_image(tmp_path / name, lazy=lazy).data[..., 0], expected)


@pytest.fixture
def nibabel():
    return pytest.importorskip("nibabel")


@pytest.fixture
def scan(nibabel, tmp_path):
    """The truth of a.nii.gz, which is stored left to right and slightly tilted."""
    affine = np.array([[-1, 0.1, 0, 23], [0.1, 1, 0, -7], [0, 0, 2, 5], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(SCAN.T, affine), tmp_path / "a.nii.gz")
    return nibabel.Nifti1Image(INSIDE.T, affine)


def test_a_nifti_truth_in_any_orientation_lies_on_its_image(nibabel, scan, tmp_path):
    like = read_image(tmp_path / "a.nii.gz").calibration
    for order in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            nibabel.save(scan.as_reoriented(np.transpose([order, signs])), tmp_path / "t.nii")
            assert_array_equal(read_image(tmp_path / "t.nii", like=like).data, INSIDE)


def test_every_command_turns_a_nifti_truth_and_mask(nibabel, scan, tmp_path, capsys):
    image, truth = tmp_path / "a.nii.gz", tmp_path / "t.nii"
    nibabel.save(scan.as_reoriented([[1, -1], [0, 1], [2, -1]]), truth)
    for _ in ("run", "resume"):
        table = cs.segment_files(image, tmp_path / "out", "otsu", truth=truth).table
        assert table["foreground_dice"][0] == 1
    cs.segment_files(image, tmp_path / "masked.tif", "otsu", mask=truth)
    assert_array_equal(read_labels(tmp_path / "masked.tif").data > 0, INSIDE)
    assert cs.compare(image, truth, methods=["otsu"])["foreground_dice"].tolist() == [1]
    assert main(["evaluate", str(tmp_path / "out/a.labels.tif"), str(truth), "--json"]) == 0
    assert '"foreground_dice": 1.0' in capsys.readouterr().out


def test_a_truth_with_a_made_up_matrix_is_paired_as_stored(nibabel, scan, tmp_path):
    nibabel.save(nibabel.Nifti1Image(INSIDE.T, np.eye(4)), tmp_path / "t.nii")
    run = cs.segment_files(
        tmp_path / "a.nii.gz", tmp_path / "out", "otsu", truth=tmp_path / "t.nii"
    )
    assert run.table["foreground_dice"][0] == 1
    assert "another orientation" in run.table["warnings"][0]


def test_labels_that_are_read_without_their_image_say_that_they_are_turned(nibabel, scan, tmp_path):
    truth = nibabel.Nifti1Image(np.uint8(INSIDE.T), scan.affine)
    nibabel.save(truth.as_reoriented([[0, -1], [1, 1], [2, 1]]), tmp_path / "turned.nii")
    stored = cs.read_image(tmp_path / "a.nii.gz")
    with pytest.warns(cs.ClusterSegWarning, match="like= that image"):
        read_labels(tmp_path / "turned.nii")
    assert_array_equal(read_labels(tmp_path / "turned.nii", like=stored).data, INSIDE)


def test_nifti_labels_have_their_images_affine(nibabel, scan, tmp_path):
    cs.segment_files(tmp_path / "a.nii.gz", tmp_path / "out", "otsu", format="nii.gz")
    written = nibabel.load(tmp_path / "out/a.labels.nii.gz")
    assert_allclose(written.affine, scan.affine, atol=1e-6)
    assert_array_equal(written.dataobj, INSIDE.T + 1)
    assert (
        cs.Recipe.from_json(read_labels(written.get_filename()).note.recipe).method.name == "otsu"
    )


@pytest.mark.parametrize("axes", ["YX", "TYX", "ZYX", "TZYX"])
def test_nifti_labels_of_other_images_have_their_pixel_size(nibabel, tmp_path, axes):
    labels = np.resize(VOLUME, (2, 5, 9, 8)[-len(axes) :])
    calibration = Calibration(scale={"Y": 500, "X": 250}, unit="nm")
    cs.write_labels(tmp_path / "a.nii", labels, axes, calibration=calibration)
    header, stored = nibabel.load(tmp_path / "a.nii").header, read_labels(tmp_path / "a.nii")
    assert (header.get_zooms()[:2], header.get_xyzt_units()[0]) == ((0.25, 0.5), "micron")
    assert (stored.axes, stored.calibration) == (axes, calibration)
    assert_array_equal(stored.data, labels)


def test_labels_of_a_one_slice_scan_have_its_shape(nibabel, tmp_path):
    nibabel.save(nibabel.Nifti1Image(SCAN[2:3].T, np.eye(4)), tmp_path / "a.nii")
    cs.segment_files(tmp_path / "a.nii", tmp_path / "b.nii", "otsu")
    assert_array_equal(nibabel.load(tmp_path / "b.nii").dataobj, INSIDE[2:3].T + 1, strict=True)


def dice(image, truth):
    summary = cs.segment_files(image, image.with_name("out"), "otsu", truth=truth)
    assert not summary.table["warnings"][0]
    return summary.table["foreground_dice"][0]


@pytest.mark.parametrize(("unit", "per_unit"), [("MILLIMETER", 2000), ("MICROMETER", 2)])
def test_a_resolution_may_be_in_finer_units(tmp_path, unit, per_unit):
    tifffile.imwrite(tmp_path / "a.tif", SCAN[0], resolution=[per_unit] * 2, resolutionunit=unit)
    assert sizes(tmp_path / "a.tif") == ((0.5, 0.5), "µm²")


def test_an_anatomical_orientation_turns_a_truth(tmp_path):
    def write(name, data, *directions):
        axes = space("zyx")
        for axis, value in zip(axes, directions, strict=True):
            axis["orientation"] = {"type": "anatomical", "value": value}
        steps = [{"type": "scale", "scale": [1, 1, 1]}]
        return write_ngff(tmp_path / name, steps, data, axes=axes)

    image = write("a.zarr", SCAN, "inferior-to-superior", "posterior-to-anterior", "left-to-right")
    turned = INSIDE[::-1, :, ::-1].transpose(1, 0, 2)
    truth = write("t.zarr", turned, "caudal-to-rostral", "dorsal-to-ventral", "right-to-left")
    assert dice(image, truth) == 1


def test_a_truth_takes_the_order_of_its_images_axes(tmp_path):
    steps, square = [{"type": "scale", "scale": [1, 1, 1]}], np.s_[:6, :6, :6]
    image = write_ngff(tmp_path / "a.zarr", steps, SCAN[square].T, axes=space("xyz"))
    truth = write_ngff(tmp_path / "t.zarr", steps, INSIDE[square], axes=space("zyx"))
    assert dice(image, truth) == 1
    movie = np.stack([np.roll(INSIDE, step, 2) for step in range(6)])
    tifffile.imwrite(tmp_path / "tz.tif", movie, metadata={"axes": "TZYX"})
    tifffile.imwrite(tmp_path / "zt.tif", movie.swapaxes(0, 1), metadata={"axes": "ZTYX"})
    like = read_image(tmp_path / "tz.tif")
    assert_array_equal(cs.read_labels(tmp_path / "zt.tif", like=like).data, movie)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_names_give_the_axes(tmp_path, zarr_format):
    names = ["time", "y", "x"]
    named = {2: {"attributes": {"_ARRAY_DIMENSIONS": names}}, 3: {"dimension_names": names}}
    zarr.create_array(
        tmp_path / "a.zarr", data=INSIDE, zarr_format=zarr_format, **named[zarr_format]
    )
    stored = read_image(tmp_path / "a.zarr")
    assert stored.axes == "TYX"
    assert_array_equal(stored.data, INSIDE)


def test_two_scans_that_are_read_in_different_orientations_are_not_passed_in_silence(
    nibabel, scan, tmp_path
):
    nibabel.save(nibabel.as_closest_canonical(scan), tmp_path / "t.nii")
    image = read_image(tmp_path / "a.nii.gz")
    assert_array_equal(cs.read_labels(tmp_path / "t.nii", like=image).data, INSIDE)
    with pytest.warns(cs.ClusterSegWarning, match="read it with like="):
        assert_array_equal(read_image(tmp_path / "t.nii").data, INSIDE[..., ::-1])
    with pytest.warns(cs.ClusterSegWarning, match="same space as t"):
        read_image(tmp_path / "a.nii.gz")


def test_a_truth_from_another_place_is_not_paired_in_silence(nibabel, scan, tmp_path):
    moved = scan.affine + np.outer([4, 0, 0, 0], [0, 0, 0, 1])
    nibabel.save(nibabel.Nifti1Image(INSIDE.T, moved), tmp_path / "t.nii")
    with pytest.warns(cs.ClusterSegWarning, match="another position"):
        cs.read_labels(tmp_path / "t.nii", like=read_image(tmp_path / "a.nii.gz"))


def test_labels_that_another_program_has_turned_or_resampled_mean_what_they_say(
    nibabel, scan, tmp_path
):
    calibration = read_image(tmp_path / "a.nii.gz").calibration
    cs.write_labels(tmp_path / "ours.nii", INSIDE, "ZYX", calibration=calibration)
    ours = nibabel.load(tmp_path / "ours.nii")
    nibabel.save(nibabel.as_closest_canonical(ours), tmp_path / "t.nii")
    assert dice(tmp_path / "a.nii.gz", tmp_path / "t.nii") == 1
    nibabel.save(ours.slicer[:, :, ::2], tmp_path / "coarse.nii")
    assert read_labels(tmp_path / "coarse.nii").spacing[0] == 4


def test_a_pixel_size_that_was_corrected_in_our_labels_counts(tmp_path):
    calibration = Calibration(scale=dict.fromkeys("ZYX", 1.0), unit="µm")
    cs.write_labels(path := tmp_path / "a.tif", INSIDE, "ZYX", calibration=calibration)
    text = tifffile.tiffcomment(path).replace('PhysicalSizeZ="1.0"', 'PhysicalSizeZ="5.0"')
    tifffile.tiffcomment(path, text.encode())
    assert sizes(path) == ((5, 1, 1), "µm³")


def test_a_voxel_size_that_is_only_in_the_matrix_counts(nibabel, tmp_path):
    volume = nibabel.Nifti1Image(SCAN.T, np.diag([0.5, 0.5, 2, 1]))
    volume.header.set_zooms((1, 1, 1))
    nibabel.save(volume, tmp_path / "a.nii")
    with pytest.warns(cs.ClusterSegWarning, match="two voxel sizes"):
        assert read_image(tmp_path / "a.nii").spacing == (2, 0.5, 0.5)


def test_nifti_labels_have_the_spacing_that_was_given(nibabel, scan, tmp_path):
    cs.segment_files(tmp_path / "a.nii.gz", tmp_path / "b.nii", "otsu", spacing=(4, 3, 2))
    labels = nibabel.load(tmp_path / "b.nii")
    assert labels.header.get_zooms() == (2, 3, 4)
    assert_allclose(labels.affine, scan.affine, atol=1e-6)
