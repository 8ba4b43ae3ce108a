"""How large an image's pixels are, and where it lies."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
from pydantic import Field, PositiveFloat

from napari_clusterseg.core.image import Spacing
from napari_clusterseg.core.parameters import Parameters

_PREFIXES = {
    "f": ("femto", 1e-15),
    "p": ("pico", 1e-12),
    "n": ("nano", 1e-9),
    "µ": ("micro", 1e-6),
    "m": ("milli", 1e-3),
    "c": ("centi", 1e-2),
    "d": ("deci", 1e-1),
    "": ("", 1.0),
    "k": ("kilo", 1e3),
}
METRES = {f"{p}m": size for p, (_, size) in _PREFIXES.items()}
METRES |= {"Å": 1e-10, "in": 0.0254, "ft": 0.3048}
SECONDS = {f"{p}s": size for p, (_, size) in _PREFIXES.items()}
SECONDS |= {"min": 60.0, "h": 3600.0, "d": 86400.0}
LONG_NAMES = {
    **{f"{p}m": f"{name}meter" for p, (name, _) in _PREFIXES.items()},
    **{f"{p}s": f"{name}second" for p, (name, _) in _PREFIXES.items()},
} | {"Å": "angstrom", "in": "inch", "ft": "foot", "min": "minute", "h": "hour", "d": "day"}
"""As OME-Zarr and napari spell them."""

_SYMBOLS: dict[str, str | None] = {
    **{
        name.replace("meter", meter) + end: symbol
        for symbol, name in LONG_NAMES.items()
        for meter in ("meter", "metre")
        for end in ("", "s")
    },
    **dict.fromkeys(("å", r"\u00c5"), "Å"),
    **dict.fromkeys(
        ("um", "micron", "microns", "\N{GREEK SMALL LETTER MU}m", r"\u00b5m", r"\xb5m"), "µm"
    ),
    **dict.fromkeys(("", "px", "pixel", "pixels", "unknown", "dimensionless", "reference frame")),
} | {"sec": "s", "msec": "ms", "usec": "µs"}


def unit_symbol(name: str | None) -> str | None:
    """One spelling for each unit. None stands for pixels."""
    return _SYMBOLS.get((name or "").strip().lower(), name)


class Calibration(Parameters):
    """By axis letter. An axis whose step is not known is left out."""

    scale: dict[str, PositiveFloat] = Field(default_factory=dict)
    offset: dict[str, float] = Field(default_factory=dict)
    unit: str | None = None
    time_unit: str | None = None
    affine: tuple[tuple[float, ...], ...] | None = None
    """The 4 x 4 matrix from X, Y, Z indices to the world, where a file gives an orientation."""

    @classmethod
    def of(
        cls,
        steps: Mapping[str, tuple[float | None, str | None]],
        offset: Mapping[str, float] | None = None,
        affine: Any = None,
    ) -> Self:
        """From each axis's (step, unit) as a file gives them. Lengths take the unit of X.

        One that cannot be converted to it, such as a depth in pixels beside µm, is not known.
        """
        given = {
            axis: (abs(float(step)), unit_symbol(unit))
            for axis, (step, unit) in steps.items()
            if axis in ("T", "Z", "Y", "X") and step and math.isfinite(step)
        }
        plane = given.get("X") or given.get("Y")
        unit = plane and plane[1]
        factors = {}
        for axis, (_, own) in given.items():
            if axis == "T" or (plane and own == unit):
                factors[axis] = 1.0
            elif own in METRES and unit in METRES:
                factors[axis] = METRES[own] / METRES[unit]
        is_oriented = affine is not None and np.isfinite(affine).all()
        return cls(
            scale={axis: given[axis][0] * factor for axis, factor in factors.items()},
            offset={a: at * factors[a] for a, at in (offset or {}).items() if at and a in factors},
            unit=unit,
            time_unit=given.get("T", (1.0, None))[1],
            affine=tuple(map(tuple, affine.tolist())) if is_oriented else None,
        )

    def with_spacing(self, spacing: Sequence[float], axes: str) -> Self:
        spatial = [axis for axis in axes if axis in "ZYX"]
        if len(spacing) != len(spatial) or not all(0 < step < math.inf for step in spacing):
            raise ValueError(
                f"The spacing {tuple(spacing)} needs one positive number for each of "
                f"{', '.join(spatial)}."
            )
        scale = self.scale | dict(zip(spatial, spacing, strict=True))
        return self.checked(dict(self) | {"scale": scale})

    def with_unit(self, unit: str) -> Self:
        return self.checked(dict(self) | {"unit": unit_symbol(unit)})

    def unit_of(self, axis: str) -> str | None:
        """The axis's unit, if it has a step and the unit is a known one."""
        unit, known = (self.time_unit, SECONDS) if axis == "T" else (self.unit, METRES)
        return unit if axis in self.scale and unit in known else None

    def contradicts(self, other: Self) -> bool:
        """Whether both give a length along some axis, and these differ."""
        if self.unit != other.unit and not {self.unit, other.unit} <= METRES.keys():
            return False
        factor = METRES.get(self.unit or "", 1) / METRES.get(other.unit or "", 1)
        shared = (self.scale.keys() & other.scale.keys()) - {"T"}
        return any(abs(self.scale[axis] * factor / other.scale[axis] - 1) > 1e-3 for axis in shared)

    def steps(self, axes: str) -> tuple[float, ...]:
        """One for each letter. An unknown length is taken to be as fine as the plane."""
        in_plane = min((self.scale[axis] for axis in "YX" if axis in self.scale), default=1.0)
        return tuple(self.scale.get(axis, in_plane if axis in "ZYX" else 1.0) for axis in axes)

    def spacing(self, axes: str) -> tuple[float, ...]:
        """The steps along the spatial ones of these axes."""
        return self.steps("".join(axis for axis in axes if axis in "ZYX"))

    def measures(self, is_volume: bool) -> tuple[Spacing, str]:
        """The Z, Y and X steps for a table, and their unit: such as "µm", "unit" or "pixel"."""
        axes = "ZYX"[not is_volume :]
        unit = self.pixel_size(axes)[1].rstrip("²³").replace("voxel", "pixel")
        z, y, x = self.steps("ZYX") if set(axes) <= set(self.scale) else (1.0, 1.0, 1.0)
        return (z, y, x), unit

    @property
    def frame_seconds(self) -> float | None:
        return self.scale["T"] * SECONDS[unit] if (unit := self.unit_of("T")) else None

    def image_arguments(self, sizes: Mapping[str, int], per_slice: bool = False) -> dict[str, Any]:
        """For `Image.from_array`, given the size of each axis. Settings and tables share a unit."""
        spacing, unit = self.measures(sizes.get("Z", 1) > 1 and not per_slice)
        steps = tuple(spacing["ZYX".index(axis)] for axis in sizes if axis in "ZYX")
        return {"spacing": steps, "unit": unit, "frame_seconds": self.frame_seconds}

    def pixel_size(self, axes: str) -> tuple[float, str]:
        """The area or volume of one pixel, and its unit."""
        spatial = [axis for axis in axes if axis in "ZYX"]
        is_volume = len(spatial) == 3
        if all(axis in self.scale for axis in spatial):
            size = math.prod(self.spacing(axes))
            if self.unit or size != 1:
                return size, (self.unit or "unit") + ("³" if is_volume else "²")
        return 1.0, "voxel" if is_volume else "pixel"
