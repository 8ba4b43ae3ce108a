"""ND2, LIF and CZI, whose libraries are installed apart."""

import itertools
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.formats import library, suffix_of
from napari_clusterseg.io.stored import ArrayOnDisk, FileChannel, Series

_LEICA_COLOURS = {
    "Red": 0xFF0000,
    "Green": 0x00FF00,
    "Blue": 0x0000FF,
    "Gray": 0xFFFFFF,
    "Cyan": 0x00FFFF,
    "Magenta": 0xFF00FF,
    "Yellow": 0xFFFF00,
}


def open_series(path: Path, as_labels: bool) -> list[Series]:
    readers = {".nd2": _open_nd2, ".lif": _open_lif, ".czi": _open_czi}
    return readers[suffix_of(path)](path.absolute())


def _open_nd2(path: Path) -> list[Series]:
    with library("nd2").ND2File(path) as file:
        try:
            axes = "".join(file.sizes)
        except ValueError as error:
            raise ValueError("It is cut short or damaged: its index cannot be read.") from error
        steps: dict[str, Any] = {}
        described = [] if file.is_legacy else file.metadata.channels
        channels = tuple(FileChannel.of(c.channel.name, c.channel.color) for c in described)
        for volume in (each.volume for each in described[:1]):
            for axis, size, known in zip(
                "XYZ", volume.axesCalibration, volume.axesCalibrated, strict=True
            ):
                steps[axis] = (known and size, "µm")
        for loop in file.experiment:
            if loop.type == "TimeLoop":
                steps["T"] = (loop.parameters.periodMs / 1000, "s")
        chunks = tuple(size if axis in "CYXS" else 1 for axis, size in file.sizes.items())
        pixels = ArrayOnDisk(file.shape, file.dtype, partial(_read_nd2, path), chunks)
        calibration = Calibration.of(steps)
        return [Series(pixels, axes, rgb=file.is_rgb, calibration=calibration, channels=channels)]


def _read_nd2(path: Path, index: Any) -> np.ndarray:
    with library("nd2").ND2File(path) as file:
        if index is ...:
            return np.array(file.asarray())  # A copy: it may be mapped to the file.
        return np.array(file.to_dask(wrapper=False)[index].compute(scheduler="synchronous"))


def _open_lif(path: Path) -> list[Series]:
    found = []
    with library("liffile").LifFile(path) as file:
        for number, image in enumerate(file.images):
            # A sweep of wavelengths gives the channels. Other named axes give separate images.
            letters = {"λ": "C", "Λ": "C"} | {axis: axis for axis in "TCZYXS"}
            axes = "".join(letters.get(axis, "P") for axis in image.sizes)
            steps = {
                axis: (abs(at[1] - at[0]), "s") if axis == "T" else (abs(at[1] - at[0]) * 1e6, "µm")
                for axis, at in image.coords.items()
                if axis in ("T", "Z", "Y", "X") and len(at) > 1
            }
            pixels = ArrayOnDisk(image.shape, image.dtype, partial(_read_lif, path, number))
            calibration = Calibration.of(steps)
            series = Series(pixels, axes, image.name, "S" in axes, calibration=calibration)
            found.append(replace(series, channels=_lif_channels(image)))
    return found


def _lif_channels(image: Any) -> tuple[FileChannel, ...]:
    """A sweep's are named by wavelength, and others by their lookup table, as in Leica's viewer."""
    for axis in {"λ", "Λ"} & image.coords.keys():
        return tuple(FileChannel(f"{1e9 * length:.4g} nm") for length in image.coords[axis])
    listed = image.xml_element.findall("Data/Image/ImageDescription/Channels/ChannelDescription")
    tables = [
        each.get("LUTName", "") for each in sorted(listed, key=lambda c: int(c.get("BytesInc")))
    ]
    return tuple(FileChannel(name, _LEICA_COLOURS.get(name)) for name in tables)


def _read_lif(path: Path, number: int, index: Any) -> np.ndarray:
    with library("liffile").LifFile(path) as file:
        return file.images[number].asarray()[index]


def _open_czi(path: Path) -> list[Series]:
    with library("pylibCZIrw.czi", "pylibCZIrw").open_czi(str(path)) as file:
        metadata = ElementTree.fromstring(file.raw_metadata)
        scaling = metadata.iterfind("Metadata/Scaling/*/Distance")
        listed = metadata.iterfind("Metadata/Information/Image/Dimensions/Channels/Channel")
        channels = tuple(FileChannel.of(c.get("Name"), c.findtext("Color")) for c in listed)
        steps = {d.get("Id", ""): (1e6 * float(d.findtext("Value") or 0), "µm") for d in scaling}
        planes = {a: range(*ends) for a, ends in file.total_bounding_box.items() if a not in "XY"}
        axes = "".join(axis if axis in "TCZ" else "P" for axis in planes) + "YXS"
        found = []
        for scene, box in (
            file.scenes_bounding_rectangle or {None: file.total_bounding_rectangle}
        ).items():
            corner = file.read(roi=(box.x, box.y, 1, 1), scene=scene)
            shape = (*map(len, planes.values()), box.h, box.w, corner.shape[-1])
            read = partial(_read_czi, path, scene, tuple(box), planes, shape)
            pixels = ArrayOnDisk(shape, corner.dtype, read)
            found.append(
                Series(
                    pixels,
                    axes,
                    rgb=shape[-1] == 3,
                    calibration=Calibration.of(steps),
                    channels=channels,
                )
            )
    return found


def _read_czi(
    path: Path,
    scene: int | None,
    box: tuple[int, ...],
    planes: dict[str, range],
    shape: tuple[int, ...],
    index: Any,
) -> np.ndarray:
    """A scene's tiles come stitched, and its colours as blue, green, red."""
    with library("pylibCZIrw.czi").open_czi(str(path)) as file:
        places = (dict(zip(planes, at, strict=True)) for at in itertools.product(*planes.values()))
        stack = np.stack([file.read(roi=box, plane=place, scene=scene) for place in places])
    return stack.reshape(shape)[..., ::-1][index]
