"""One module a format, each imported only when a file needs it.

Every module has ``open_series(path, as_labels) -> list[Series]``.
"""

import os
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

SUFFIXES = {
    **dict.fromkeys((".ome.tif", ".ome.tiff", ".tif", ".tiff", ".btf", ".lsm", ".svs"), "tiff"),
    **dict.fromkeys((".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp"), "picture"),
    **dict.fromkeys((".ome.zarr", ".zarr"), "ome_zarr"),
    **dict.fromkeys((".nd2", ".lif", ".czi"), "vendor"),
    **dict.fromkeys((".nii", ".nii.gz"), "nifti"),
}
UNREAD_SUFFIXES = (
    *(".avi", ".avif", ".bif", ".dcm", ".dm3", ".dm4", ".dv", ".heic", ".ims", ".jp2", ".mp4"),
    *(".mrc", ".mrxs", ".ndpi", ".nrrd", ".oib", ".oir", ".qptiff", ".scn", ".stk", ".vsi", ".zvi"),
    *(".dng", ".emd", ".fits", ".flex", ".ics", ".jfif", ".jxl", ".mha", ".mhd", ".oif", ".pgm"),
    *(".ppm", ".ser", ".tf8", ".vms"),
)
"""Of images that a folder must not pass over in silence."""
WRITTEN_SUFFIXES = (".tif", ".tiff", ".png", ".zarr", ".nii", ".nii.gz")


def suffix_of(path: Path) -> str:
    """The image suffix in lower case, such as ".ome.tif". Empty if the name has none."""
    name = path.name.lower()
    return next((suffix for suffix in SUFFIXES if name.endswith(suffix)), "")


def stem_of(path: Path) -> str:
    """The name without its whole suffix: "a.b" for "a.b.ome.tif"."""
    return path.name[: len(path.name) - len(suffix_of(path) or path.suffix)]


def is_zarr(path: Path) -> bool:
    """A store, or a part of one such as a well or its labels, under any name."""
    # Unlike Path.is_file, this does not raise in a folder that may not be read.
    marks = (path / name for name in ("zarr.json", ".zarray", ".zgroup"))
    return os.path.isdir(path) and any(map(os.path.isfile, marks))


def format_of(path: Path) -> ModuleType:
    if not (suffix := ".zarr" if is_zarr(path) else suffix_of(path)):
        raise ValueError(f"{path} is not named like an image. Known: {' '.join(SUFFIXES)}.")
    return import_module(f"{__name__}.{SUFFIXES[suffix]}")


def library(name: str, package: str = '"napari-clusterseg[formats]"') -> Any:
    """A format's library that is installed apart."""
    try:
        return import_module(name)
    except ImportError:
        raise ValueError(f"This format needs another package: pip install {package}") from None
