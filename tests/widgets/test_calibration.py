"""One calibration goes from a file to layers, tables and saved labels, whoever opened it."""

import numpy as np
import PIL.Image
import pytest
import tifffile
from napari.layers import Labels, Layer
from napari.layers.utils.stack_utils import stack_to_images
from numpy.testing import assert_allclose, assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.io.layer_data import file_layers
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.widgets import files
from napari_clusterseg.widgets.parts import layers, origin
from napari_clusterseg.widgets.parts.dock import PLUGIN, open_dock
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.workflows.segment import run_recipe
from tests.io.test_pixels import CUT_OUTS, GREY, LEAF, RGB, SPOT
from tests.pictures import two_levels

SIZES = {"PhysicalSizeZ": 2, "PhysicalSizeY": 0.5, "PhysicalSizeX": 0.5}


def opened(viewer, path, reader="napari"):
    if reader == "napari":
        return viewer.open(path, plugin="napari")[0]
    return viewer.add_layer(Layer.create(*file_layers(path)[0]))


def segmented(viewer, image, **options):
    source = LayerInput.of(image, **options)
    result = run_recipe(cs.Recipe(cs.methods.resolve("otsu")), source.image())
    return layers.add_result(viewer, result, "labels", source.placement)


def saved(layer, folder):
    return read_labels(layer.save(str(folder / "saved.labels.tif"))[0])


def measured(layer):
    image = layers.calibrated(layers.result_of(layer), layers.placement_of(layer)).image
    return image.spacing, image.unit


def write_stack(folder, axes):
    shape = [{"C": 2, "Z": 5, "Y": 40, "X": 48}[axis] for axis in axes]
    tifffile.imwrite(
        folder / "a.ome.tif", two_levels(shape=shape)[0], metadata={"axes": axes, **SIZES}
    )
    return folder / "a.ome.tif"


@pytest.mark.parametrize("reader", ["napari", "ours"])
@pytest.mark.parametrize("axes", ["YX", "ZYX", "ZCYX"])
def test_tables_and_saved_labels_have_the_files_calibration(viewer, tmp_path, axes, reader):
    image = opened(viewer, write_stack(tmp_path, axes), reader)
    labels = segmented(viewer, image)
    assert measured(labels) == ((2, 0.5, 0.5) if "Z" in axes else (0.5, 0.5, 0.5), "µm")
    stored = saved(labels, tmp_path)
    assert stored.calibration.pixel_size(stored.axes) == (
        (0.5, "µm³") if "Z" in axes else (0.25, "µm²")
    )
    (again,) = viewer.open(tmp_path / "saved.labels.tif", plugin=PLUGIN)
    assert_allclose(again.extent.world, labels.extent.world)
    assert saved(again, tmp_path).calibration == stored.calibration
    viewer.layers.clear()
    assert viewer.open(tmp_path / "saved.labels.tif", plugin=PLUGIN)[0].scale[-1] == 0.5


def test_a_saved_crop_keeps_its_place_in_microns_and_on_naparis_image(viewer, tmp_path):
    image = opened(viewer, write_stack(tmp_path, "ZYX"))
    labels = segmented(viewer, image, window=(slice(3, 4), slice(4, 40), slice(0, 48)))
    assert saved(labels, tmp_path).calibration.offset == {"Z": 6, "Y": 2}
    (again,) = viewer.open(tmp_path / "saved.labels.tif", plugin=PLUGIN)
    assert_allclose(again.extent.world, labels.extent.world)


@pytest.mark.parametrize("way", ["our reader", "dock open", "recent folder"])
def test_split_channels_keep_their_voxel_size(viewer, tmp_path, monkeypatch, way):
    if way == "dock open":
        open_dock(viewer, "Scores")
    monkeypatch.setattr(origin, "get_open_history", lambda: [tmp_path] * (way == "recent folder"))
    stack = opened(
        viewer, write_stack(tmp_path, "CZYX"), "ours" if way == "our reader" else "napari"
    )
    channel = stack if way == "our reader" else stack_to_images(stack, 0)[1]
    assert LayerInput.of(channel).placement.measures(is_volume=True) == ((2, 0.5, 0.5), "µm")


def test_a_file_that_only_shares_a_split_layers_name_gives_it_nothing(
    viewer, tmp_path, monkeypatch
):
    monkeypatch.chdir(write_stack(tmp_path, "CZYX").parent)
    layer = viewer.add_image(np.zeros((5, 40, 48), np.uint8), name="a.ome layer 0")
    assert LayerInput.of(layer).spacing == (1, 1, 1)


def test_a_new_input_keeps_its_images_voxel_size(viewer, tmp_path):
    image = opened(viewer, write_stack(tmp_path, "ZYX"))
    copy = layers.make_layer("image", image.data // 2, "dim", LayerInput.of(image).placement)
    assert LayerInput.of(copy).spacing == (2, 0.5, 0.5)


def test_the_users_scale_overrules_the_file(viewer, tmp_path):
    image = opened(viewer, write_stack(tmp_path, "ZYX"))
    image.scale = (3, 1, 1)
    assert measured(segmented(viewer, image)) == ((3, 1, 1), "unit")


def test_a_scale_that_is_set_after_a_run_reaches_the_list_and_the_objects(viewer, qtbot):
    image = viewer.add_image(two_levels()[0])
    labels = segmented(viewer, image)
    dock = open_dock(viewer, "Edit clusters")
    for layer in (image, labels):
        layer.scale = (0.5, 0.5)
    with pytest.MonkeyPatch.context() as patch:  # about the moment when only one has units
        patch.setattr("napari._vispy.canvas.show_warning", lambda _: None)
        image.units = labels.units = ("um", "um")
    model = dock.list.model()
    qtbot.waitUntil(lambda: "Area, µm²" in model._headings)
    dock.list.choose(2)
    dock.runner.links.linkActivated.emit("count and measure")
    measuring = open_dock(viewer, "Find and measure objects")
    qtbot.waitUntil(lambda: measuring.is_current)
    objects = measuring.layer.value
    assert_allclose(objects.extent.world, image.extent.world)
    assert objects.features["area"].sum() == 0.25 * np.count_nonzero(two_levels()[1] == 2)


@pytest.mark.parametrize("told", [{"axis_labels": "tyx"}, {"units": ("s", "um", "um")}])
def test_a_time_lapse_is_saved_as_one(tmp_path, told):
    options = {"scale": (30, 0.5, 0.5), "units": ("s", "um", "um"), "axis_labels": "012"} | told
    options["axis_labels"] = tuple(options["axis_labels"])
    stored = saved(Labels(np.ones((3, 8, 9), int), **options), tmp_path)
    assert (stored.axes, stored.calibration.time_unit) == ("TYX", "s")
    assert stored.calibration.scale == {"T": 30, "Y": 0.5, "X": 0.5}


def test_labels_painted_on_an_image_take_its_calibration(viewer, tmp_path):
    image = opened(viewer, write_stack(tmp_path, "ZYX"))
    stored = saved(viewer.add_labels(np.ones(image.data.shape, int)), tmp_path)
    assert (stored.spacing, stored.calibration.unit) == ((2, 0.5, 0.5), "µm")


@pytest.mark.parametrize("orientation", [3, 6])
def test_labels_of_a_photo_that_napari_shows_turned_are_saved_upright(
    viewer, tmp_path, orientation
):
    exif = PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(SPOT).convert("RGB").save(tmp_path / "a.jpg", exif=exif, quality=100)
    upright = cs.read_image(tmp_path / "a.jpg").data[..., 0] > 127
    labels = segmented(viewer, opened(viewer, tmp_path / "a.jpg"))
    assert_array_equal(saved(labels, tmp_path).data == 2, upright)
    (again,) = viewer.open(tmp_path / "saved.labels.tif", plugin=PLUGIN)
    assert_array_equal(again.data, labels.data)
    for layer in (again, viewer.add_labels(2 * SPOT)):
        assert_array_equal(saved(layer, tmp_path).data == 2, upright)


@pytest.mark.parametrize("reader", ["napari", "ours"])
@pytest.mark.parametrize("name", CUT_OUTS)
def test_absent_pixels_are_left_out_whoever_opened_the_file(viewer, tmp_path, name, reader):
    CUT_OUTS[name](tmp_path / name)
    labels = layers.result_of(segmented(viewer, opened(viewer, tmp_path / name, reader))).labels
    assert_array_equal(labels.squeeze(), LEAF + SPOT.astype(int))


def test_ink_counts_as_light_until_the_user_changes_the_pixels(viewer, tmp_path):
    PIL.Image.fromarray(RGB).convert("CMYK").save(tmp_path / "a.tif")
    assert_array_equal(segmented(viewer, opened(viewer, tmp_path / "a.tif")).data, SPOT + 1)
    tifffile.imwrite(tmp_path / "b.tif", ~GREY, photometric="miniswhite", metadata=None)
    image = opened(viewer, tmp_path / "b.tif")
    assert_array_equal(segmented(viewer, image).data, SPOT + 1)
    image.data = 9 * LEAF.astype(np.uint8)
    assert_array_equal(segmented(viewer, image).data, LEAF + 1)


def test_imagejs_mask_is_the_same_truth_when_napari_opens_it(viewer, tmp_path):
    mask = PIL.Image.fromarray(255 * SPOT.astype(np.uint8))
    mask.putpalette(np.arange(255, -1, -1).repeat(3).tolist())
    mask.save(tmp_path / "a.png")
    assert_array_equal(origin.truth_of(opened(viewer, tmp_path / "a.png")) != 0, SPOT)


def test_nifti_files_open_on_each_other_and_labels_keep_the_affine(viewer, wait, tmp_path):
    nibabel = pytest.importorskip("nibabel")
    affine = np.array([[-1, 0, 0, 63], [0, 1, 0, 0], [0, 0, 2, 0], [0, 0, 0, 1]])
    volume = nibabel.Nifti1Image(np.stack([GREY] * 5).T, affine)
    nibabel.save(volume, tmp_path / "a.nii")
    nibabel.save(nibabel.as_closest_canonical(volume), tmp_path / "b.nii")
    dock = open_dock(viewer, "Open with calibration")
    dock.open(tmp_path / "a.nii", tmp_path / "b.nii")
    wait(dock.runner)
    assert_array_equal(viewer.layers["b"].data, viewer.layers["a"].data)
    (path,) = segmented(viewer, viewer.layers["a"]).save(str(tmp_path / "a.labels.nii.gz"))
    assert_allclose(nibabel.load(path).affine, affine)


@pytest.mark.parametrize("name", ["cells c-kpcm-nls", "cells.ome fcm"])
def test_the_proposed_name_gets_a_suffix_and_replaces_nothing(tmp_path, name):
    for label, ending in ((1, ""), (2, "-2")):
        data, meta, _ = Labels(np.full((4, 5), label)).as_layer_data_tuple()
        (path,) = files.write_labels(str(tmp_path / name), data, meta)
        assert path == str(tmp_path / f"{name}{ending}.labels.tif")
    assert read_labels(tmp_path / f"{name}.labels.tif").data.max() == 1
