"""The calibration and the note in a TIFF's tags, in each program's own form."""

import math
from typing import Any
from xml.etree import ElementTree

import tifffile

from napari_clusterseg.io.calibration import Calibration

NOTE_START = "clusterseg:"
OME_KEYS = {"T": "TimeIncrement"} | {axis: f"PhysicalSize{axis}" for axis in "ZYX"}
_COARSEST_PIXEL = 10.0  # µm; a plain TIFF with larger pixels gives a printer's resolution


def read_metadata(file: Any, series: Any, number: int) -> tuple[Calibration, str | None]:
    if file.ome_metadata:
        images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
        # An image whose file is gone has no series, so numbers can slip.
        named = [image for image in images if image.get("Name") == series.name]
        for image in named if len(named) == 1 else images[number : number + 1]:
            return _ome_metadata(image)
    page = series.keyframe
    per_unit = dict(zip("XY", page.resolution, strict=True))
    if imagej := file.imagej_metadata:
        unit = imagej.get("unit")
        steps = {
            "T": (imagej.get("finterval"), imagej.get("tunit", "s")),
            "Z": (abs(imagej.get("spacing", bool(unit))), imagej.get("zunit", unit)),
            "Y": (unit and per_unit["Y"] and 1 / per_unit["Y"], imagej.get("yunit", unit)),
            "X": (unit and per_unit["X"] and 1 / per_unit["X"], unit),
        }
        return Calibration.of(steps), None
    if file.is_lsm:
        sizes = {axis: file.lsm_metadata[f"VoxelSize{axis}"] for axis in "ZYX"}
        return Calibration.of({axis: (1e6 * size, "µm") for axis, size in sizes.items()}), None
    microns = {tifffile.RESUNIT.INCH: 25400, tifffile.RESUNIT.CENTIMETER: 1e4}
    length = microns.get(page.resolutionunit, math.inf)
    if length < _COARSEST_PIXEL * min(per_unit.values()):
        return Calibration.of({axis: (length / n, "µm") for axis, n in per_unit.items()}), None
    return Calibration(), None


def _ome_metadata(image: Any) -> tuple[Calibration, str | None]:
    given = image.find("{*}Pixels").attrib
    steps = {
        axis: (float(given.get(key, 0)), given.get(f"{key}Unit", "s" if axis == "T" else "µm"))
        for axis, key in OME_KEYS.items()
    }
    before, _, note = image.findtext("{*}Description", "").partition(NOTE_START)
    return Calibration.of(steps), None if before else note or None
