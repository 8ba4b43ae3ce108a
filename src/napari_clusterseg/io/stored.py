"""What image files hold."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveInt

from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import Image
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.io.calibration import Calibration

NOTE_START = "clusterseg:"
"""Before a `Note` in a field that other programs use too."""
_SIDE_PICTURES = ("Thumbnail", "Label", "Macro", "Overview")
_Transform = Literal["scale", "translate", "rotate", "shear", "affine", "units", "axis_labels"]


def is_side_picture(name: str) -> bool:
    """Whether a series is a slide's label or the like, as scanners and Bio-Formats name them."""
    return any(name in (each, f"{each.lower()} image") for each in _SIDE_PICTURES)


class UnreadableError(ValueError):
    """A file is damaged, too large, or not what its name says."""


class Note(Parameters):
    """What the files that this package writes say about themselves."""

    axes: str = Field(pattern="^[TZYX]{2,4}$")
    shape: tuple[PositiveInt, ...]
    calibration: Calibration = Field(default_factory=Calibration)
    recipe: str | None = None
    """As JSON."""
    image: str | None = None
    """The name of the file that was segmented."""
    job: str | None = None
    """A checksum of the input and the settings, by which a folder run resumes."""
    seal: int | None = None
    """The `pixel_checksum` of labels as a run wrote them, by which it knows a correction."""
    steps: tuple[str, ...] = ()
    """What the run did."""
    skips_zero: bool = False
    """Whether 0 marks pixels that the run left out, rather than a class."""
    background: tuple[int, ...] = ()
    """The labels of a background class, which the viewer leaves clear."""
    features: str | None = None
    """As JSON, the columns of a saved layer that measuring would not give again."""
    warnings: tuple[str, ...] = ()
    placement: dict[_Transform, Any] | None = None
    """The transforms of the napari layer that was saved."""


class FileChannel(NamedTuple):
    """What a file says of one channel."""

    name: str = ""
    colour: int | None = None
    """0xRRGGBB."""

    @classmethod
    def of(cls, name: object, colour: object = None) -> Self:
        """The colour is red, green and blue, or text that ends in their hexadecimal digits."""
        if isinstance(colour, tuple | list):
            colour = bytes(colour[:3]).hex()
        digits = re.search(r"[0-9a-fA-F]{6}$", str(colour))
        return cls("" if name is None else str(name), int(digits[0], 16) if digits else None)


@dataclass(frozen=True)
class ArrayOnDisk:
    """An array that stays in its file until indexed. It pickles, so other machines can read it."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Any], np.ndarray]
    chunks: tuple[int, ...] | None = None
    """The pieces that can be read alone. None if it can only be read whole."""

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.read(index)


@dataclass(frozen=True, eq=False)
class Series:
    """One array of a file, as its format describes it."""

    pixels: Any
    """`ArrayOnDisk`, or a NumPy or zarr array."""
    axes: str
    """Letters from TCZYX; S for the samples of a pixel, Q for unnamed, others for positions."""
    name: str = ""
    rgb: bool | None = False
    """None if the file does not say."""
    has_alpha: bool = False
    """Whether the file says that the last sample is alpha."""
    is_converted: bool = False
    """Whether the file stores something else than these values, such as ink or palette indices."""
    nodata: float | None = None
    """A value that stands for absent pixels."""
    visible: Any = None
    """(Y, X) pixels that are 0 where the image is absent."""
    orientation: int = 1
    """As EXIF and TIFF number the ways to turn the pixels upright."""
    calibration: Calibration = field(default_factory=Calibration)
    note: str | None = None
    """A `Note` as JSON."""
    levels: tuple[Any, ...] = ()
    """The reduced levels of a pyramid, finest first."""
    positions: frozenset[tuple[int, ...]] | None = None
    """Those that lie in this file, if others lie in other files of its set."""
    files: tuple[Path, ...] = ()
    """In order, if it is spread over several."""
    present: np.ndarray | None = None
    """Along the leading axes, which planes were written. None if all were."""
    guess: str = ""
    """If the file can be read in two ways, a warning to follow its name."""
    channels: tuple[FileChannel, ...] = ()


@dataclass(frozen=True, eq=False)
class StoredImage:
    """One image of a file, upright and without any alpha channel."""

    data: AnyArray
    """A NumPy array, or a dask array if it is large. NaN where the file marks pixels as absent."""
    axes: str
    name: str
    rgb: bool | None = False
    calibration: Calibration = field(default_factory=Calibration)
    series: str = ""
    """Empty unless the file holds several images."""
    note: Note | None = None
    levels: tuple[AnyArray, ...] = ()
    """The reduced levels of a large image's pyramid, finest first."""
    channels: tuple[FileChannel, ...] = ()
    """The name and colour of each channel. Empty if the file gives none."""

    @property
    def channel_names(self) -> tuple[str, ...]:
        return tuple(channel.name for channel in self.channels)

    @property
    def label_axes(self) -> str:
        return self.axes.replace("C", "")

    @property
    def sizes(self) -> dict[str, int]:
        """Along each of the `label_axes`."""
        return {axis: n for axis, n in zip(self.axes, self.data.shape, strict=True) if axis != "C"}

    @property
    def spacing(self) -> tuple[float, ...]:
        return self.calibration.spacing(self.axes)

    @property
    def scored(self) -> AnyArray | None:
        """For labels: False where the run that wrote them left a pixel out."""
        return self.data > 0 if self.note and self.note.skips_zero else None

    def arguments(self, per_slice: bool = False) -> dict[str, Any]:
        """For `Image.from_array`."""
        named = {name: getattr(self, name) for name in ("data", "axes", "rgb", "channel_names")}
        return named | self.calibration.image_arguments(self.sizes, per_slice)

    def to_image(self, per_slice: bool = False, **guides: Any) -> Image:
        return Image.from_array(**self.arguments(per_slice), per_slice=per_slice, **guides)
