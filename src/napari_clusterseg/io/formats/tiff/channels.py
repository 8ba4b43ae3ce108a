"""The names and colours of a TIFF's channels, in each program's form."""

import itertools
import re
from typing import Any

import numpy as np

from napari_clusterseg.io.stored import FileChannel

_IMPORTED_LABEL = re.compile(r"(?:c:(\d+)/\d+|[zt]:\d+/\d+)\b.*")  # as in "c:1/2 z:3/9 - a.czi"
_IMPORTED_NAME = re.compile(r"^ ?(?:Information\|Image\|Channel\|)?Name #0*(\d+) = (.*)$", re.M)


def read_channels(file: Any, series: Any, ome: Any) -> tuple[FileChannel, ...]:
    """`ome` is the series' element of OME's XML, if it has one."""
    if ome is not None:
        listed = ome.iterfind("{*}Pixels/{*}Channel")
        return tuple(FileChannel(c.get("Name", ""), _rgba(c.get("Color", ""))) for c in listed)
    if file.is_lsm:
        shown = file.lsm_metadata.get("ChannelColors") or {}
        return _paired(shown.get("ColorNames", []), shown.get("Colors", []))
    if file.is_mmstack:
        return _paired(file.micromanager_metadata["Summary"].get("ChNames", []), [])
    if imagej := file.imagej_metadata:
        count = series.sizes.get("channel", 1)
        tables = np.reshape(imagej.get("LUTs", []), (-1, 3, 256))[:count]
        return _paired(_imagej_names(imagej, count) if count > 1 else [], tables[..., -1].tolist())
    return ()


def _paired(names: list[str], colours: list[Any]) -> tuple[FileChannel, ...]:
    return tuple(itertools.starmap(FileChannel.of, itertools.zip_longest(names, colours)))


def _rgba(signed: str) -> int | None:
    return (int(signed) >> 8) & 0xFFFFFF if re.fullmatch(r"-?\d+", signed) else None


def _imagej_names(imagej: dict[str, Any], count: int) -> list[str]:
    """ImageJ labels each plane. A channel's name is the label that all its planes have."""
    labels = [label.partition("\n")[0] for label in np.atleast_1d(imagej.get("Labels", ()))]
    # Bio-Formats' labels tell each channel's number in the file that it came from, even after the
    # channels were rearranged, and it lists that file's names among the notes.
    imported = dict(_IMPORTED_NAME.findall(imagej.get("Info", "")))
    labels = [
        imported.get(match[1], "") if (match := _IMPORTED_LABEL.fullmatch(label)) else label
        for label in labels
    ]
    own = (set(labels[at::count]) - {""} for at in range(count))
    return [names.pop() if len(names) == 1 else "" for names in own]
