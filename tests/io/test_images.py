import pickle
import sys
from importlib.util import find_spec

import imagecodecs
import numpy as np
import PIL.Image
import psutil
import pytest
import tifffile
import zarr
from numpy.testing import assert_array_equal

from napari_clusterseg.core.arrays import is_lazy
from napari_clusterseg.core.notices import ClusterSegWarning
from napari_clusterseg.io import images
from napari_clusterseg.io.images import read_all_series, read_image
from napari_clusterseg.io.orientation import as_stored
from napari_clusterseg.io.truths import read_labels, read_truth
from napari_clusterseg.workflows.folders.run import segment_files
from tests.pictures import write_ome_set

# The axes, shape, pixel size and unit of each file's last image, and how many images it holds.
FILES = {
    "imagej_3channel_16bit.tif": ("CYX", (3, 350, 350), (0.13249, 0.13249), "µm", 1),
    "imagej_hyperstack_zcyx_16bit_bigendian.tif": (
        "ZCYX",
        (17, 2, 88, 89),
        (0.4, 0.09413, 0.09413),
        "µm",
        1,
    ),
    "imagej_timelapse_3frames.tif": ("TYX", (3, 313, 313), (1, 1), None, 1),
    "jpeg_cmyk.jpg": ("YXC", (100, 100, 3), (1, 1), None, 1),
    "jpeg_exif_rotated.jpg": ("YXC", (1200, 1800, 3), (1, 1), None, 1),
    "leica_wavelength_sweep.lif": (
        "TCZYX",
        (2, 10, 11, 64, 64),
        (0.5002, 0.10481, 0.10481),
        "µm",
        3,
    ),
    "ngff_v04_5d.ome.zarr": ("TCZYX", (4, 3, 16, 64, 64), (1, 1, 1), None, 1),
    "ngff_v05_5d.ome.zarr": ("TCZYX", (4, 3, 16, 64, 64), (1, 1, 1), None, 1),
    "nifti_anatomical.nii": ("ZYX", (25, 41, 33), (2, 2, 2), "mm", 1),
    "nikon_cluster.nd2": ("TZCYX", (3, 10, 2, 31, 38), (0.5, 0.16781, 0.16781), "µm", 1),
    "ome_micromanager_2pos_timelapse.ome.tif": ("TYX", (10, 256, 256), (5.2304, 5.2304), "µm", 2),
    "ome_neutrophil.ome.tif": ("YX", (1024, 1024), (1, 1), "µm", 1),
    "png_16bit.png": ("YX", (1040, 1392), (1, 1), None, 1),
    "png_grey_alpha.png": ("YX", (32, 200), (1, 1), None, 1),
    "png_palette.png": ("YXC", (150, 162, 3), (1, 1), None, 1),
    "png_rgba.png": ("YXC", (150, 162, 3), (1, 1), None, 1),
    "tiff_12bit_in_16.tif": ("YX", (512, 512), (2.48592, 2.48592), "µm", 1),
    "tiff_12bit_packed.tif": ("YX", (100, 100), (1, 1), None, 1),
    "tiff_float32.tif": ("YX", (42, 60), (1, 1), None, 1),
    "tiff_jpeg_ycbcr.tif": ("YXC", (360, 480, 3), (1, 1), None, 1),
    "tiff_planar_rgb_lzw.tiff": ("CYX", (3, 374, 278), (1, 1), None, 1),
    "voc_2011_000003.jpg": ("YXC", (338, 500, 3), (1, 1), None, 1),
    "zeiss_dapi_gfp.czi": ("CYX", (2, 640, 640), (1, 1), None, 1),
}
BARE = {"metadata": None}  # As programs other than tifffile write.
READERS = {"lif": "liffile", "nd2": "nd2", "nii": "nibabel", "czi": "pylibCZIrw"}


def pixels(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype)


@pytest.mark.parametrize("name", FILES)
def test_real_files_give_their_axes_and_pixel_size(data_folder, name):
    if (reader := READERS.get(name[-3:])) and not find_spec(reader):
        pytest.skip(f"{reader} is not installed.")
    axes, shape, spacing, unit, count = FILES[name]
    *others, stored = read_all_series(data_folder / "files" / name)
    assert (stored.axes, stored.data.shape, stored.calibration.unit) == (axes, shape, unit)
    assert stored.spacing == pytest.approx(spacing, rel=1e-4)
    assert len(others) + 1 == count
    lazy = read_all_series(data_folder / "files" / name, lazy=True)[-1].data
    assert_array_equal(lazy.compute(), stored.data)


def test_truths_keep_palette_indices_and_every_person(data_folder):
    (mask,) = read_truth(data_folder / "files/voc_2011_000003_mask.png")
    assert np.unique(mask).tolist() == [0, 5, 15, 255]
    people = read_truth(data_folder / "bsds/truth/val/42049.mat")
    assert [person.shape for person in people] == [(321, 481)] * 5


@pytest.mark.parametrize(
    ("suffix", "package"), [("czi", "pylibCZIrw"), ("nd2", r".napari-clusterseg\[formats\]")]
)
def test_a_missing_reader_is_named(tmp_path, monkeypatch, suffix, package):
    for module in ("nd2", "pylibCZIrw.czi"):
        monkeypatch.setitem(sys.modules, module, None)
    (tmp_path / f"a.{suffix}").touch()
    with pytest.raises(ValueError, match=f"pip install {package}"):
        read_image(tmp_path / f"a.{suffix}")


@pytest.mark.parametrize(
    ("shape", "options", "axes", "kept"),
    [
        ((9, 8, 4), {"photometric": "rgb", **BARE}, "YXC", (9, 8, 3)),
        ((9, 8, 4), {"photometric": "rgb", "extrasamples": ["unspecified"]}, "YXC", (9, 8, 4)),
        ((9, 8, 4), {"photometric": "minisblack", "planarconfig": "contig"}, "YXC", (9, 8, 4)),
        ((9, 8, 2), {"photometric": "minisblack", "extrasamples": ["unassalpha"]}, "YX", (9, 8)),
        ((4, 9, 8), {"imagej": True, "metadata": {"axes": "CYX"}}, "CYX", (4, 9, 8)),
        ((3, 9, 8), {"photometric": "rgb", "planarconfig": "separate", **BARE}, "CYX", (3, 9, 8)),
        ((9, 8, 4), {"photometric": "rgb", "metadata": {"axes": "YXC"}}, "YXC", (9, 8, 4)),
        ((5, 9, 8), {"metadata": {"axes": "tyx"}}, "TYX", (5, 9, 8)),
        ((5, 9, 8), {}, "ZYX", (5, 9, 8)),
        ((5, 9, 8, 3), {"photometric": "rgb"}, "ZYXC", (5, 9, 8, 3)),
        ((1, 1, 9, 8), {}, "YX", (9, 8)),
        ((1, 8), {}, "YX", (1, 8)),
    ],
)
def test_only_alpha_is_dropped(tmp_path, shape, options, axes, kept):
    tifffile.imwrite(tmp_path / "a.tif", pixels(*shape), **options)
    stored = read_image(tmp_path / "a.tif")
    assert (stored.axes, stored.data.shape) == (axes, kept)
    assert stored.to_image().n_channels == dict(zip(axes, kept, strict=True)).get("C", 1)


def test_the_user_can_overrule_the_file(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, pixels(9, 8, 4), photometric="rgb")
    assert read_image(path, rgb=False).to_image().n_channels == 4
    stored = read_image(path, axes="zyx", spacing=(2, 1, 1), unit="um")
    assert (stored.data.shape, stored.calibration.pixel_size("ZYX")) == ((9, 8, 4), (2, "µm³"))
    with pytest.raises(ValueError, match="one positive number for each of Y, X"):
        read_image(path, spacing=(2, 1, 1), rgb=True)


def test_unnamed_axes_are_asked_for(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", pixels(2, 5, 9, 8))
    with pytest.raises(ValueError, match="--axes"):
        read_image(tmp_path / "a.tif")
    assert read_image(tmp_path / "a.tif", axes="TZYX").to_image().n_frames == 2


def test_colour_png_keeps_16_bits(tmp_path):
    colours = pixels(9, 8, 4, dtype=np.uint16)
    (tmp_path / "a.PNG").write_bytes(imagecodecs.png_encode(colours))
    assert_array_equal(read_image(tmp_path / "a.PNG").data, colours[..., :3])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_picture_is_turned_upright_and_its_labels_back(tmp_path, orientation):
    grey, exif = pixels(9, 8), PIL.Image.Exif()
    exif[274] = orientation
    PIL.Image.fromarray(grey).save(tmp_path / "a.png", exif=exif)
    upright = read_image(tmp_path / "a.png").data
    assert np.array_equal(upright, np.rot90(grey, -1)) == (orientation == 6)
    assert_array_equal(as_stored(upright, "YX", orientation), grey)


def test_a_palette_colours_an_image_but_not_labels_or_imagej(tmp_path):
    indices, palette = pixels(9, 8), pixels(3, 256, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", indices, colormap=palette)
    tifffile.imwrite(tmp_path / "fiji.tif", indices, colormap=palette, imagej=True)
    assert_array_equal(read_image(tmp_path / "a.tif").data, palette.T[indices])
    assert_array_equal(read_labels(tmp_path / "a.tif").data, indices)
    assert_array_equal(read_image(tmp_path / "fiji.tif").data, indices)


def test_several_series_are_never_cut_to_the_first(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, size in (("left", 500), ("right", 250)):
            sizes = {"PhysicalSizeX": size, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": size / 1000}
            file.write(pixels(9, size), metadata={"Name": name, **sizes})
    with pytest.raises(ValueError, match="2 images: 1 left, 2 right"):
        read_image(tmp_path / "a.ome.tif")
    for series in (2, "2", "right"):
        stored = read_image(tmp_path / "a.ome.tif", series=series)
        assert (stored.spacing, stored.calibration.unit) == (pytest.approx((250, 250)), "nm")
    with pytest.raises(ValueError, match="no series 3"):
        read_image(tmp_path / "a.ome.tif", series=3)


def test_each_file_of_an_ome_set_gives_its_own_position(tmp_path):
    described = "".join(
        f'<Image ID="Image:{n}" Name="Pos{n}"><Pixels ID="Pixels:{n}" DimensionOrder="XYCZT" '
        f'Type="uint8" SizeX="8" SizeY="9" SizeC="1" SizeZ="1" SizeT="2" PhysicalSizeX="{n + 1}">'
        f'<TiffData PlaneCount="2"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        "</Pixels></Image>"
        for n in range(3)
    )
    for n in (1, 2):  # The first file has been left behind.
        text = f'<?xml version="1.0"?><OME xmlns="ome" UUID="urn:uuid:{n}">{described}</OME>'
        tifffile.imwrite(
            tmp_path / f"{n}.ome.tif", pixels(2, 9, 8) // n, description=text, metadata=None
        )
    for n in (1, 2):
        stored = read_image(tmp_path / f"{n}.ome.tif")
        assert (stored.axes, stored.calibration.scale["X"]) == ("TYX", n + 1)
        assert_array_equal(stored.data, pixels(2, 9, 8) // n)


def test_each_file_of_a_micromanager_set_gives_its_own_positions(data_folder, tmp_path):
    source = data_folder / "files/ome_micromanager_2pos_timelapse.ome.tif"
    with tifffile.TiffFile(source) as file:
        settings, whole = file.micromanager_metadata, file.asarray()
    index, content = settings["IndexMap"], source.read_bytes()
    start = content.index(index.tobytes())
    for position in range(2):
        own = index[index[:, 3] == position]
        shorter = np.uint32(len(own)).tobytes() + own.tobytes()
        path = tmp_path / f"{settings['Summary']['Prefix']}_MMStack_Pos{position}.ome.tif"
        path.write_bytes(content[: start - 4] + shorter + content[start - 4 + len(shorter) :])
    for position, path in enumerate(sorted(tmp_path.iterdir())):
        assert_array_equal(read_image(path).data, whole[:, position])


def test_a_zarr_plate_gives_each_field_with_its_place(tmp_path):
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    moves = [{"type": "scale", "scale": [2, 3]}, {"type": "translation", "translation": [5, 0]}]
    image = {"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": moves}]}
    plate = zarr.create_group(tmp_path / "plate.zarr", zarr_format=2)
    for well in ("A/1/0", "A/2/0"):
        field = plate.create_group(well, attributes={"multiscales": [image]})
        field.create_array("0", data=pixels(9, 8))
    first, second = read_all_series(tmp_path / "plate.zarr")
    assert (first.series, second.series) == ("1 A/1/0", "2 A/2/0")
    assert (second.spacing, second.calibration.offset) == ((2, 3), {"Y": 5})


@pytest.mark.parametrize(
    "options",
    [{}, {"byteorder": ">"}, {"compression": "lzw", "rowsperstrip": 7}, {"tile": (16, 16)}],
)
def test_a_large_tiff_stays_in_its_file(tmp_path, monkeypatch, options):
    monkeypatch.setattr(images, "LAZY_BYTES", 1000)
    monkeypatch.setattr(images, "_CHUNK_VALUES", 512)
    volume = pixels(5, 70, 50, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", volume, **options)
    data = read_image(tmp_path / "a.tif").data
    assert is_lazy(data)
    assert np.prod(data.chunksize) < 1024
    assert_array_equal(pickle.loads(pickle.dumps(data)).compute(), volume)
    assert isinstance(read_image(tmp_path / "a.tif", lazy=False).data, np.ndarray)


@pytest.mark.parametrize("count", [3, 4])
def test_planes_that_tifffile_calls_rgb_are_all_kept_with_a_warning(tmp_path, count):
    planes = pixels(count, 9, 8, dtype=np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, photometric="rgb", planarconfig="separate")
    with pytest.warns(ClusterSegWarning, match="taken as channels.*--axes ZYX"):
        image = read_image(tmp_path / "a.tif").to_image()
    assert (image.n_channels, image.rgb) == (count, False)
    assert read_image(tmp_path / "a.tif", axes="ZYX").to_image().frame_shape == planes.shape


def test_a_fourth_channel_that_tifffile_calls_alpha_is_never_lost_in_silence(tmp_path):
    tifffile.imwrite(tmp_path / "16.tif", pixels(9, 8, 4, dtype=np.uint16), photometric="rgb")
    assert read_image(tmp_path / "16.tif").to_image().n_channels == 4
    tifffile.imwrite(tmp_path / "8.tif", pixels(9, 8, 4), photometric="rgb")
    with pytest.warns(ClusterSegWarning, match="--no-rgb"):
        assert read_image(tmp_path / "8.tif").to_image().n_channels == 3


@pytest.mark.parametrize(("name", "shape"), [("a.ome.tif", (2, 9, 8)), ("a.tif", (9, 8))])
def test_a_microscopes_lookup_table_leaves_the_intensities(tmp_path, name, shape):
    green = np.outer([0, 257, 0], np.arange(256)).astype(np.uint16)
    options = {"colormap": green, "metadata": {"axes": "CYX"[-len(shape) :]}}
    tifffile.imwrite(tmp_path / name, pixels(*shape), photometric="palette", **options)
    assert_array_equal(read_image(tmp_path / name).data, pixels(*shape))


def test_a_page_of_half_the_size_is_another_image_unless_it_is_marked_reduced(tmp_path):
    for kind, shapes in enumerate([[(40, 48), (20, 24)], [(40, 48)]]):
        with tifffile.TiffWriter(tmp_path / "a.tif") as file:
            file.write(pixels(40, 48), **BARE)
            file.write(pixels(20, 24), subfiletype=kind, **BARE)
        assert [each.data.shape for each in read_all_series(tmp_path / "a.tif")] == shapes


@pytest.mark.parametrize("lazy", [None, True])
def test_an_aborted_acquisition_gives_its_whole_frames(tmp_path, lazy):
    planes = pixels(7, 9, 8)
    write_ome_set(tmp_path, [planes], size_t=10, size_c=2)
    with pytest.warns(ClusterSegWarning, match="ends after 3 of its 10 frames"):
        stored = read_image(tmp_path / "t0.ome.tif", lazy=lazy)
    assert_array_equal(stored.data, planes[:6].reshape(3, 2, 9, 8))


def test_a_set_with_a_gap_is_refused(tmp_path):
    write_ome_set(tmp_path, [pixels(2, 9, 8)] * 3, size_t=6)
    (tmp_path / "t1.ome.tif").unlink()
    with pytest.raises(ValueError, match=r"t0\.ome\.tif.*2 planes are missing"):
        read_image(tmp_path / "t0.ome.tif")


@pytest.mark.parametrize(
    ("written", "unit"), [(r"\u00C5", "Å"), ("Micrometers", "µm"), ("inch", "in")]
)
def test_units_have_one_spelling_and_are_not_just_renamed(tmp_path, written, unit):
    tifffile.imwrite(tmp_path / "a.tif", pixels(9, 8), imagej=True, metadata={"unit": written})
    assert read_image(tmp_path / "a.tif").calibration.unit_of("X") == unit
    with pytest.raises(ValueError, match="give --spacing in nm too"):
        read_image(tmp_path / "a.tif", unit="nm")


def test_a_part_of_a_zarr_store_opens_with_its_dimension_names(tmp_path):
    store = zarr.create_group(tmp_path / "a.zarr")
    store.create_array("raw", data=pixels(5, 9, 8), dimension_names=["c", "y", "x"])
    store.create_array("wavelengths", data=np.arange(5))
    for path in ("a.zarr", "a.zarr/raw"):
        assert read_image(tmp_path / path).axes == "CYX"


def write_binary_only_set(folder, planes, holder, has_own_ids=True):
    """Only `holder`, the first file or a companion, describes the volume."""
    described = "".join(
        f'<TiffData FirstZ="{z}" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID>'
        "</TiffData>"
        for z in range(len(planes))
    )
    whole = (
        '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="8" '
        f'SizeY="9" SizeC="1" SizeZ="{len(planes)}" SizeT="1" PhysicalSizeX="0.5" '
        f'PhysicalSizeY="0.5" PhysicalSizeZ="2">{described}</Pixels></Image>'
    )
    document = '<?xml version="1.0"?><OME xmlns="ome" {}>{}</OME>'.format
    (folder / holder).write_text(document('UUID="urn:uuid:set"', whole))
    for z, plane in enumerate(planes):
        name, own_id = f"z{z}.ome.tif", f'UUID="urn:uuid:{z}"' * has_own_ids
        body = (
            whole if name == holder else f'<BinaryOnly MetadataFile="{holder}" UUID="urn:uuid:"/>'
        )
        options = {"description": document(own_id, body), "metadata": None, "compression": "zlib"}
        tifffile.imwrite(folder / name, plane, **options)


@pytest.mark.parametrize("has_own_ids", [True, False])
@pytest.mark.parametrize("holder", ["z0.ome.tif", "z3.ome.tif", "set.companion.ome"])
def test_a_set_whose_metadata_lie_in_one_place_is_one_volume(tmp_path, holder, has_own_ids):
    write_binary_only_set(tmp_path, pixels(5, 9, 8), holder, has_own_ids)
    for z, lazy in enumerate([None, True, None, True, None]):
        stored = read_image(tmp_path / f"z{z}.ome.tif", lazy=lazy)
        assert (stored.spacing, stored.calibration.unit) == ((2, 0.5, 0.5), "µm")
        assert_array_equal(stored.data, pixels(5, 9, 8))
    assert segment_files(tmp_path, tmp_path / "out", "otsu").table["unit"] == ["µm³"]


def test_a_later_file_of_a_set_is_passed_over_without_opening_the_set(tmp_path, monkeypatch):
    write_binary_only_set(tmp_path, pixels(5, 9, 8), "set.companion.ome")
    monkeypatch.delattr(images, "list_entries")
    assert images.entries_among(tmp_path / "z2.ome.tif", set(tmp_path.iterdir())) == []


def test_a_file_whose_companion_is_gone_is_read_alone_with_a_warning(tmp_path):
    write_binary_only_set(tmp_path, pixels(5, 9, 8), "set.companion.ome")
    (tmp_path / "set.companion.ome").unlink()
    with pytest.warns(ClusterSegWarning, match="metadata file is missing"):
        assert_array_equal(read_image(tmp_path / "z2.ome.tif").data, pixels(5, 9, 8)[2])


@pytest.mark.parametrize("lazy", [None, True])
@pytest.mark.parametrize("compression", [None, "zlib"])
def test_appended_slices_are_a_stack_once_its_axes_are_named(tmp_path, compression, lazy):
    path, volume = tmp_path / "a.tif", pixels(6, 9, 8)
    for plane in volume:
        tifffile.imwrite(path, plane, append=True, compression=compression)
    with pytest.raises(ValueError, match=r"6 images.*--axes ZYX"):
        read_image(path)
    data = read_image(path, axes="ZYX", lazy=lazy).data
    assert_array_equal(data, volume)
    assert_array_equal(data[4], volume[4])
    assert_array_equal(read_labels(path).data, volume)
    assert segment_files(path, tmp_path / "out", "otsu", axes="ZYX").table["unit"] == ["voxel"]


def test_tables_and_slide_labels_in_a_zarr_store_are_no_images(tmp_path):
    image = {"axes": [{"name": "y"}, {"name": "x"}], "datasets": [{"path": "0"}]}
    store = zarr.create_group(tmp_path / "a.zarr", zarr_format=2)
    for number, name in enumerate(["", "", "macro image", ""]):
        field = store.create_group(
            str(number), attributes={"multiscales": [image | {"name": name}]}
        )
        field.create_array("0", data=pixels(9, 8))
    store.create_array("tables/nuclei/X", data=pixels(20, 5))
    store.create_group("OME")
    (tmp_path / "a.zarr/.DS_Store").touch()
    listing = '<OME><Image Name="a"/><Image Name="label image"/><Image/><Image Name="b"/></OME>'
    (tmp_path / "a.zarr/OME/METADATA.ome.xml").write_text(listing)
    assert [each.series for each in read_all_series(tmp_path / "a.zarr")] == ["1 0", "2 3"]


def test_a_large_tiff_is_open_only_while_it_is_read(tmp_path):
    """Windows refuses to replace a file that is open."""
    tifffile.imwrite(tmp_path / "a.tif", pixels(5, 70, 50), compression="zlib", tile=(16, 16))
    write_binary_only_set(tmp_path, pixels(5, 9, 8), "z0.ome.tif")
    for name, shape in (("a.tif", (5, 70, 50)), ("z0.ome.tif", (5, 9, 8))) * 2:
        assert_array_equal(read_image(tmp_path / name, lazy=True).data, pixels(*shape))
        assert not [each for each in psutil.Process().open_files() if str(tmp_path) in each.path]


def test_a_coarse_copy_that_comes_first_is_not_the_image(tmp_path):
    image = np.arange(24 * 32, dtype=np.uint16).reshape(24, 32)
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(image[::8, ::8], metadata=None, subfiletype=1)
        file.write(image, metadata=None)
    assert_array_equal(read_image(tmp_path / "a.tif").data, image)
    group, datasets = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2), []
    for step in (2, 1):
        group.create_array(str(step), data=image[::step, ::step])
        scale = {"type": "scale", "scale": [step / 4] * 2}
        datasets.append({"path": str(step), "coordinateTransformations": [scale]})
    group.attrs["multiscales"] = [{"axes": ["y", "x"], "datasets": datasets}]
    stored = read_image(tmp_path / "a.zarr")
    assert (stored.data.shape, stored.spacing) == (image.shape, (0.25, 0.25))
