import numpy as np
import pytest
import tifffile
import zarr

import napari_clusterseg as cs
from napari_clusterseg.io.stored import FileChannel

PIXELS = np.arange(2 * 2 * 6 * 7, dtype=np.uint8).reshape(2, 2, 6, 7)
IMPORTED = "Information|Image|Channel|Name #1 = DAPI\nInformation|Image|Channel|Name #3 = Cy5\n"


def imagej(path, **metadata):
    tifffile.imwrite(path, PIXELS, imagej=True, metadata={"axes": "ZCYX", **metadata})
    return path


@pytest.mark.parametrize(
    ("metadata", "names"),
    [
        ({"Labels": ["DAPI", "GFP"] * 2}, ("DAPI", "GFP")),
        ({"Labels": ["DAPI\nnotes", "GFP", "", ""]}, ("DAPI", "GFP")),
        ({"Labels": ["DAPI"]}, ("DAPI", "1")),
        ({"Labels": ["a.tif", "b.tif", "c.tif", "d.tif"]}, ("0", "1")),
        ({"Labels": ["c:3/3 z:1/2 - a", "c:1/3 z:1/2 - a"], "Info": IMPORTED}, ("Cy5", "DAPI")),
        ({"Labels": ["c:1/2 - a", "c:2/2 - a"] * 2}, ("0", "1")),
        ({"Info": IMPORTED}, ("0", "1")),
    ],
)
def test_imagej_names(tmp_path, metadata, names):
    assert cs.read_image(imagej(tmp_path / "a.tif", **metadata)).to_image().channel_names == names


def test_imagej_colours(tmp_path):
    ramps = [np.outer(end, np.arange(256)).astype(np.uint8) for end in ([0, 0, 1], [1, 1, 0])]
    stored = cs.read_image(imagej(tmp_path / "a.tif", LUTs=ramps))
    assert [channel.colour for channel in stored.channels] == [0x0000FF, 0xFFFF00]


def test_ome_tiff_has_signed_rgba(tmp_path):
    channels = {"Name": ["DAPI", "RFP"], "Color": [65535, -16776961]}
    tifffile.imwrite(tmp_path / "a.ome.tif", PIXELS, metadata={"axes": "ZCYX", "Channel": channels})
    stored = cs.read_image(tmp_path / "a.ome.tif")
    assert stored.channels == (FileChannel("DAPI", 0x0000FF), FileChannel("RFP", 0xFF0000))


def test_ome_zarr(tmp_path):
    multiscales = [{"axes": [{"name": a} for a in "zcyx"], "datasets": [{"path": "0"}]}]
    omero = {"channels": [{"label": "DAPI", "color": "0000ff"}, {}]}
    attributes = {"ome": {"multiscales": multiscales, "omero": omero}}
    zarr.create_group(tmp_path / "a.zarr", attributes=attributes).create_array("0", data=PIXELS)
    assert cs.read_image(tmp_path / "a.zarr").channels == (("DAPI", 0x0000FF), ("", None))


def test_names_stay_behind_when_other_axes_become_the_channels(tmp_path):
    path = imagej(tmp_path / "a.tif", Labels=["DAPI", "GFP"] * 2)
    assert cs.read_image(path, axes="CZYX").channels == ()
    assert cs.read_image(path, axes="TCYX").channel_names == ("DAPI", "GFP")
