"""The units of a table of objects. They stand in its headings, and never in its columns' names."""

import re
from typing import TYPE_CHECKING

from napari_clusterseg.core.image import Image

if TYPE_CHECKING:
    from pandas import DataFrame

PIXELS, UNNAMED = "px", "unit"

_POWERS = {
    **dict.fromkeys(("diameter", "perimeter", "length", "width"), ""),
    **dict.fromkeys(("centroid_z", "centroid_y", "centroid_x"), ""),
    "area": "²",
    "surface": "²",
    "volume": "³",
}


def length_unit(image: Image) -> str:
    """The unit of its spacing; "px" if it has no spacing, and "unit" if that has no unit."""
    if image.unit not in (None, "pixel"):
        return str(image.unit)
    return PIXELS if set(image.spacing) == {1} else UNNAMED


def unit_of(column: str, unit: str) -> str:
    """A column's unit, given that of lengths. Counts, ratios and intensities have none."""
    if column == "time":
        return "s"
    power = _POWERS.get(re.sub("^(cell|cytoplasm|ring)_", "", str(column)))
    return "" if power is None else unit + power


def heading(column: str, unit: str) -> str:
    """A column's name with its unit, for people to read.

    Examples
    --------
    >>> heading("cell_area", "µm"), heading("solidity", "µm")
    ('cell_area (µm²)', 'solidity')
    """
    return f"{column} ({own})" if (own := unit_of(column, unit)) else column


def with_units(table: "DataFrame", unit: str) -> "DataFrame":
    return table.rename(columns=lambda column: heading(column, unit))
