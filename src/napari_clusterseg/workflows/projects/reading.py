"""A folder's pictures, upright: reduced for the work, and at full size for the eye."""

import math
import os
import unicodedata
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import PIL.Image
from PIL import ExifTags

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Block, Image, type_without_gaps
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import silent
from napari_clusterseg.core.sampling import reduced_frames
from napari_clusterseg.io.folders import list_images
from napari_clusterseg.io.images import read_image, reading
from napari_clusterseg.io.orientation import upright
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.learned import as_rgb

MAX_IMAGES = 20_000
MAX_PIXELS = 200_000_000
_LARGEST_VALUE = 1e30  # More would overflow, and spoil the features of the whole folder.
_WORKING_PIXELS = 400_000
_JPEG_REDUCTION = 8  # the most that its decoder offers
_FINGERPRINT_SIDE = 16
_FINGERPRINT_TOLERANCE = 0.03  # of the range


def pictures_in(folder: Path) -> dict[str, Path]:
    """The images of a folder and its subfolders, by names that are the same on every system."""
    if not os.path.isdir(folder):
        raise ValueError(f"{folder} is not a folder.")
    paths = list_images(folder, recursive=True)
    if len(paths) > MAX_IMAGES:
        raise ValueError(
            f"{folder} holds {len(paths):,} images, and the limit is {MAX_IMAGES:,}. Label a part "
            "of them, and give its classes to the rest."
        )
    names = (os.fsencode(path.relative_to(folder).as_posix()) for path in paths)
    texts = (unicodedata.normalize("NFC", name.decode(errors="backslashreplace")) for name in names)
    return dict(zip(texts, paths, strict=True))


class Fingerprint(NamedTuple):
    """What an image looks like. Unlike a checksum, it outlasts a change of the file's tags."""

    shape: tuple[int, int]
    thumbnail: Floats
    """The brightness at 16 x 16 places, row by row, with 1 for white."""

    def matches(self, other: Self) -> bool:
        tolerance = _FINGERPRINT_TOLERANCE * np.ptp(self.thumbnail)
        is_alike = np.allclose(self.thumbnail, other.thumbnail, atol=tolerance)
        return self.shape == other.shape and is_alike


class Reduced(NamedTuple):
    """A picture at the size at which it is worked on."""

    block: Block
    shape: tuple[int, int]
    """Of the full picture."""
    factor: int
    white: int
    """The greatest value of the file's type, or 1 for floats."""

    @classmethod
    def read(cls, path: Path) -> Self:
        image, shape, decoded_at = _jpeg(path, _JPEG_REDUCTION) or _any_format(path)
        factor = _factor(shape)
        rest = factor // decoded_at
        block = next(reduced_frames(image.as_grey_if_grey(), (1, rest, rest), silent))
        if block.is_empty:
            raise ValueError(NO_USABLE_PIXEL)
        if (np.isfinite(block.pixels) & (np.abs(block.pixels) > np.float64(_LARGEST_VALUE))).any():
            raise ValueError(f"It has values beyond {_LARGEST_VALUE:g}. Scale them down.")
        plain = replace(block, spacing=(1.0, 1.0, 1.0), reusable=False)
        return cls(plain, shape, factor, _white(image))

    @property
    def fingerprint(self) -> Fingerprint:
        grey = self.block.pixels[:, 0].mean(axis=0, dtype=np.float32) / self.white
        picture = PIL.Image.fromarray(np.nan_to_num(grey, posinf=0, neginf=0))
        thumbnail = picture.resize((_FINGERPRINT_SIDE,) * 2, PIL.Image.Resampling.BILINEAR)
        return Fingerprint(self.shape, np.asarray(thumbnail).ravel())

    @property
    def preview(self) -> Integers:
        return _shown(self.block, self.white)


def read_picture(path: Path) -> Integers:
    """uint8 (Y, X) or (Y, X, 3). All but 8-bit grey and RGB are stretched to fill that range."""
    image, shape, _ = _jpeg(path, 1) or _any_format(path)
    require_memory(20 * math.prod(shape), f"Showing {path.name}", "Cut it into tiles.")
    block = Block(np.asarray(image.data[0]), rgb=image.rgb, reusable=False)
    return _shown(block, _white(image))


def _factor(shape: tuple[int, int]) -> int:
    return 2 ** max(0, math.ceil(math.log(math.prod(shape) / _WORKING_PIXELS, 4)))


def _jpeg(path: Path, most: int) -> tuple[Image, tuple[int, int], int] | None:
    """A JPEG, its full shape, and by how much its decoder reduced it, which saves most time."""
    if path.suffix.lower() not in (".jpg", ".jpeg"):
        return None
    with reading(path), PIL.Image.open(path) as picture:
        width, height = picture.size
        if picture.format not in ("JPEG", "MPO") or picture.mode not in ("L", "RGB"):
            return None
        factor = min(_factor((height, width)), most) if min(height, width) >= most else 1
        picture.draft(None, (width // factor, height // factor))
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        orientation = orientation if isinstance(orientation, int) else 1
        pixels = np.asarray(picture)
    axes = "YXC"[: pixels.ndim]
    height, width = upright(np.broadcast_to(0, (height, width)), "YX", orientation).shape
    return Image.from_array(upright(pixels, axes, orientation), axes=axes), (height, width), factor


def _any_format(path: Path) -> tuple[Image, tuple[int, int], int]:
    with notices.collecting():  # They are about axes and calibration, which play no part here.
        image = read_image(path).to_image()
    depth, height, width = image.frame_shape
    if (n_planes := depth * image.n_frames) > 1:
        raise ValueError(f"{path} is a stack of {n_planes} planes. Save each as a file of its own.")
    if height * width > MAX_PIXELS:
        raise ValueError(f"{path} has over {MAX_PIXELS:,} pixels. Cut it into tiles.")
    return image, (height, width), 1


def _white(image: Image) -> int:
    dtype = image.data.dtype if image.is_lazy else type_without_gaps(image.data)
    return int(np.iinfo(dtype).max) if dtype.kind in "iu" else 1


def _shown(block: Block, white: int) -> Integers:
    if white == 255 and (block.rgb or len(block.pixels) == 1):
        planes = block.pixels[:, 0]
    else:
        planes = 255 * IntensityScale.fit([block]).apply(block)[:, 0]
    if len(planes) not in (1, 3):
        planes = as_rgb(planes)
    picture = planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1)
    if picture.dtype != np.uint8:
        picture = np.nan_to_num(picture).round()
    return np.ascontiguousarray(picture, np.uint8)
