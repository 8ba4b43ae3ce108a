import napari
import numpy as np
import PIL.Image
import pytest
import tifffile
from napari.layers import Labels
from napari.settings import get_settings
from numpy.testing import assert_allclose, assert_array_equal

import napari_clusterseg as cs
from napari_clusterseg.cli import main
from napari_clusterseg.io import images
from napari_clusterseg.io.folders import note_of
from napari_clusterseg.io.labels import write_labels
from napari_clusterseg.widgets.menu import menu_name
from napari_clusterseg.widgets.parts.dock import PLUGIN, open_dock
from napari_clusterseg.widgets.parts.layers import add_result
from napari_clusterseg.widgets.parts.source import LayerInput
from napari_clusterseg.workflows.folders.run import segment_files
from tests.pictures import two_levels, write_image


@pytest.fixture
def open_calibrated(viewer, wait):
    def open_file(path):
        dock = open_dock(viewer, "Open with calibration")
        dock.open(path)
        wait(dock.runner)
        assert dock.runner.message == ""
        return viewer.layers[-1]

    return open_file


@pytest.mark.parametrize("suffix", [".labels.tif", ".labels.png", ".labels.ome.zarr"])
def test_a_saved_layer_reopens_in_its_place(viewer, open_calibrated, tmp_path, suffix):
    affine = [[1, 0.1, 3], [0, 1, 4], [0, 0, 1]]
    place = {"scale": (0.5, -0.25), "translate": (7, 9), "rotate": 30, "shear": [0.2]}
    image = viewer.add_image(two_levels()[0], affine=affine, units="µm", **place)
    result = cs.segment(image.data, "fcm")
    labels = add_result(viewer, result, "labels", LayerInput.of(image).placement)
    (path,) = labels.save(str(tmp_path / f"a{suffix}"))
    layer = open_calibrated(path) if "zarr" in suffix else viewer.open(path, plugin=PLUGIN)[0]
    assert isinstance(layer, Labels)
    assert_array_equal(layer.data, result.labels)
    assert_allclose(layer.data_to_world((10, 20)), image.data_to_world((10, 20)))
    assert layer.units == image.units
    assert cs.Recipe.from_json(layer.metadata["recipe"]) == result.recipe


@pytest.mark.parametrize("reader", ["napari", PLUGIN])
def test_labels_lie_on_their_image_however_it_was_opened(viewer, open_calibrated, tmp_path, reader):
    stack, truth = two_levels(shape=(5, 2, 40, 48))
    metadata = {"axes": "ZCYX", "unit": "um", "spacing": 3}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, resolution=(2, 2), metadata=metadata)
    segment_files(tmp_path / "a.tif", tmp_path, "fcm")
    path = tmp_path / "a.tif"
    image = viewer.open(path)[0] if reader == "napari" else open_calibrated(path)
    (labels,) = viewer.open(tmp_path / "a.labels.tif", plugin=PLUGIN)
    assert_allclose(labels.extent.world, image.extent.world[:, -labels.ndim :])
    assert_array_equal(labels.data, truth if reader == "napari" else truth[:, 0])
    assert labels.scale[-1] == (1 if reader == "napari" else 0.5)


def test_naparis_own_reader_takes_our_tiff_for_labels(viewer, tmp_path):
    write_labels(tmp_path / "a.tif", two_levels()[1], "YX")
    assert isinstance(viewer.open(tmp_path / "a.tif")[0], Labels)


def test_large_labels_open_as_a_pyramid_that_pans(viewer, open_calibrated, tmp_path, monkeypatch):
    monkeypatch.setattr(images, "LAZY_BYTES", 0)
    labels = np.tile(two_levels()[1], (100, 100))
    write_labels(tmp_path / "a.ome.zarr", labels, "YX")
    layer = open_calibrated(tmp_path / "a.ome.zarr")
    assert len(layer.data) == 4
    viewer.scene.camera.zoom, viewer.scene.camera.center = 4, (3010, 2410)
    viewer.screenshot(flash=False)
    assert layer.data_level == 0
    assert layer.get_value((3010, 2410))[1] == labels[3010, 2410]


@pytest.fixture
def command_window(viewer, monkeypatch):
    """Commands get the tests' viewer, and return instead of waiting for it to close."""
    monkeypatch.setattr(napari, "Viewer", lambda **_: viewer)
    monkeypatch.setattr(napari, "run", lambda: None)


def test_view_opens_an_image_with_its_truth(viewer, command_window, tmp_path):
    tifffile.imwrite(tmp_path / "t.tif", write_image(tmp_path / "a.tif"))
    assert main(["view", str(tmp_path / "a.tif"), "--truth", str(tmp_path / "t.tif")]) == 0
    assert [(each.name, *each.scale) for each in viewer.layers] == [
        ("a", 0.5, 0.5),
        ("a truth", 0.5, 0.5),
    ]
    assert len(viewer.window.dock_widgets) == 3  # Scores, the objects and the default method


def test_the_demo_segments_both_samples(viewer, command_window, wait):
    assert main(["demo"]) == 0
    wait(open_dock(viewer, menu_name(cs.METHODS[0])).runner)
    assert "coins: c-kpcm-nls" in viewer.layers
    labels, truth = (viewer.layers[f"noisy phantom{end}"] for end in (": c-kpcm-nls", " truth"))
    assert cs.evaluate(labels.data, truth.data)["accuracy"] > 0.99
    assert_allclose(labels.extent.world, truth.extent.world)


def test_labels_lie_on_a_photo_that_napari_shows_on_its_side(viewer, tmp_path):
    (grey, truth), exif = two_levels(), PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(grey).convert("RGB").save(tmp_path / "a.jpg", exif=exif, quality=100)
    segment_files(tmp_path / "a.jpg", tmp_path, "fcm")
    assert viewer.open(tmp_path / "a.jpg")[0].data.shape[:2] == grey.shape
    assert_array_equal(viewer.open(tmp_path / "a.labels.tif", plugin=PLUGIN)[0].data, truth)


def test_remembering_our_reader_leaves_other_tiffs_to_napari(viewer, tmp_path, monkeypatch):
    settings = get_settings().plugins
    monkeypatch.setattr(settings, "extension2reader", {})
    write_image(tmp_path / "a.tif")
    segment_files(tmp_path / "a.tif", tmp_path, "fcm")
    viewer.open(tmp_path / "a.labels.tif", plugin=PLUGIN)
    settings.extension2reader = {"*.tif": PLUGIN}  # As the chooser does.
    assert settings.extension2reader == {"*.labels.tif": PLUGIN}
    assert viewer.open(tmp_path / "a.labels.tif", plugin=None)[0].scale[-1] == 0.5
    assert not isinstance(viewer.open(tmp_path / "a.tif", plugin=None)[0], Labels)


@pytest.mark.parametrize("way", ["saved", "folder run", "comparison"])
def test_a_reopened_result_leaves_its_background_clear(viewer, tmp_path, way):
    dark_on_bright = two_levels(levels=(180, 60))[0]
    if way == "saved":
        source = LayerInput.of(viewer.add_image(dark_on_bright))
        result = add_result(viewer, cs.segment(dark_on_bright), "a", source.placement)
        result.save(str(tmp_path / "a.labels.tif"))
    elif way == "comparison":
        cs.compare(dark_on_bright, methods=["c-kpcm-nls"], output=tmp_path / "out")
        next(tmp_path.glob("out/labels/*.tif")).rename(tmp_path / "a.labels.tif")
    else:
        tifffile.imwrite(tmp_path / "a.tif", dark_on_bright)
        segment_files(tmp_path / "a.tif", tmp_path / "a.labels.tif")
    for _ in range(2):
        (opened,) = viewer.open(tmp_path / "a.labels.tif", plugin="napari-clusterseg")
        assert opened.colormap.map(np.array([1, 2, 51]))[:, 3].tolist() == [1, 0, 1]
        opened.save(str(tmp_path / "a.labels.tif"))


def test_a_file_that_napari_opened_is_saved_with_all_that_it_held(viewer, tmp_path):
    write_image(tmp_path / "a.tif")
    segment_files(tmp_path / "a.tif", path := tmp_path / "a.labels.tif")
    before = note_of(path)
    (opened,) = viewer.open(path, plugin="napari")
    opened.save(str(path), plugin=PLUGIN)
    calibration = note_of(path).calibration
    assert (calibration.steps("YX"), calibration.unit) == ((0.5, 0.5), "µm")
    for name in ("recipe", "image", "background"):
        assert getattr(note_of(path), name) == getattr(before, name)
    (opened,) = viewer.open(path, plugin="napari")
    open_dock(viewer, "Add noise")
    assert opened.colormap.map(np.array([1, 2]))[:, 3].tolist() == [0, 1]
