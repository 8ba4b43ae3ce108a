import dask.array as da
import numpy as np
import pytest
import tifffile
from napari.layers import Image, Layer
from napari.layers.utils.stack_utils import split_channels, split_rgb, stack_to_images
from qtpy.QtCore import Qt

import napari_clusterseg as cs
from napari_clusterseg.io.layer_data import file_layers
from napari_clusterseg.widgets.add_noise import AddNoise
from napari_clusterseg.widgets.files import add_layers
from napari_clusterseg.widgets.method import open_method
from napari_clusterseg.widgets.parts.channels import channel_layers, channel_names

LEFT, TOP = np.indices((12, 16))[::-1] < 6
PIXELS = np.uint8([LEFT, TOP, LEFT & TOP]) * 99
NAMES = ("DAPI", "GFP", "Cy5")
FCM = cs.methods.resolve("fcm")


@pytest.fixture
def path(tmp_path):
    metadata = {"axes": "CYX", "Labels": list(NAMES), "unit": "um"}
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, imagej=True, resolution=(2, 2), metadata=metadata)
    return tmp_path / "a.tif"


def by_axis(data, **options):
    return [Layer.create(*each) for each in split_channels(data, 0, **options)]


@pytest.mark.parametrize(
    ("split", "names"),
    [
        (lambda: by_axis(PIXELS, name="cells"), ("", "", "")),
        (lambda: by_axis(PIXELS, name=list(NAMES)), NAMES),
        (lambda: by_axis(da.from_array(PIXELS), name=list(NAMES)), NAMES),
        (lambda: stack_to_images(Image(PIXELS, rgb=False), 0), ("", "", "")),
        (lambda: split_rgb(Image(PIXELS.T.copy(), rgb=True)), ("red", "green", "blue")),
    ],
)
def test_napari_s_own_splits_are_one_image(split, names):
    layers = split()
    assert channel_layers(layers[1], [Image(PIXELS[0].copy()), *layers]) == tuple(layers)
    assert channel_names(layers, "YX") == names


def test_slices_and_crops_of_one_array_are_no_channels():
    for layers in (
        [Image(plane) for plane in PIXELS],
        stack_to_images(Image(PIXELS, rgb=False, metadata={"axes": "ZYX"}), 0),
    ):
        assert channel_layers(layers[0], layers) == (layers[0],)


def test_a_file_opens_in_its_own_colours(tmp_path):
    channels = {"Name": ["a", "b"], "Color": [65535, -16776961]}
    metadata = {"axes": "CYX", "Channel": channels}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS[:2], metadata=metadata)
    layers = [Layer.create(*each) for each in file_layers(tmp_path / "a.ome.tif")]
    assert [layer.colormap.colors[-1, :3].tolist() for layer in layers] == [[0, 0, 1], [1, 0, 0]]
    assert [layer.name for layer in layers] == ["a: a", "a: b"]
    assert layers[1].blending == "additive"


@pytest.mark.parametrize("way", ["calibrated", "whole", "split"])
def test_a_channel_is_chosen_by_name_however_the_file_was_opened(viewer, path, way):
    widget = open_method(viewer, FCM)
    if way == "calibrated":
        add_layers(viewer, file_layers(path))
        viewer.layers.reverse()
    else:
        (stack,) = viewer.open(path, plugin="napari")
    if way == "split":
        viewer.layers.remove(stack)
        viewer.layers.extend(stack_to_images(stack, 0))
    assert (widget.channel.names, widget.channel.value) == (NAMES, None)
    assert widget.image._box.native.count() == 1
    layer = widget(channel="gfp")
    result = layer.metadata["result"]
    assert (layer.name, result.recipe.method.channel) == ("a GFP: fcm", "GFP")
    assert np.array_equal(layer.data == 2, TOP)
    assert (result.image.channel_names, result.image.unit) == (NAMES, "µm")
    assert np.array_equal(result.image.data[0, :, 0], PIXELS)


def test_a_choice_never_slips_to_another_channel(viewer, path, run):
    add_layers(viewer, file_layers(path))
    widget = open_method(viewer, FCM.changed(channel="RFP"))
    with pytest.raises(RuntimeError, match=r"no channel 'RFP'.*1 \(GFP\)"):
        widget()
    widget.channel.value = [2, "dapi"]
    assert widget.recipe().method.channel == ("Cy5", "DAPI")
    widget.image.value = viewer.layers["a: GFP"]
    del viewer.layers["a: DAPI"]
    assert widget.recipe().method.channel == "GFP"
    widget.channel.value = None
    assert widget.recipe().method.channel == ("GFP", "Cy5")
    noise = AddNoise(viewer)
    noise.form.controls["gaussian_variance"].value = 0.01
    run(noise)
    noise.setParent(None)
    assert channel_names(channel_layers(viewer.layers[-1], viewer.layers), "YX") == ("GFP", "Cy5")


def test_what_the_user_picks_in_the_drop_downs_is_what_runs(viewer, path, qtbot):
    add_layers(viewer, file_layers(path))
    viewer.add_image(PIXELS[0].copy(), name="newer")
    widget = open_method(viewer, FCM)
    qtbot.keyClick(widget.image._box.native, Qt.Key.Key_Down)
    assert (widget.image.value.name, widget.channel.value) == ("a: DAPI", None)
    qtbot.keyClick(widget.channel._box.native, Qt.Key.Key_End)
    widget.channel._ticks._ticks[2][0].native.click()
    assert not widget.channel._ticks.native.isHidden()
    assert widget.recipe().method.channel == ("DAPI", "Cy5")
