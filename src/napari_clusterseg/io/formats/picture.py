"""PNG, JPEG, BMP, GIF and WebP, through Pillow."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image
from PIL import ExifTags, ImageSequence, PngImagePlugin

from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.io.formats import format_of
from napari_clusterseg.io.formats.palette import is_inverting, palette_labels
from napari_clusterseg.io.stored import Note, Series

_NOTE_KEY = "clusterseg"
SOFTWARE = "napari-clusterseg"
_AS_STORED = ("1", "L", "LA", "I", "I;16", "F", "RGB", "RGBA")


def open_series(path: Path, as_labels: bool) -> list[Series]:
    try:
        picture = PIL.Image.open(path)
    except (PIL.Image.DecompressionBombError, PIL.Image.DecompressionBombWarning) as error:
        raise ValueError(f"{error} Save an image this large as TIFF or OME-Zarr.") from None
    with picture:
        if picture.format == "TIFF":  # under another name; Pillow would lose its axes and its size
            return format_of(path.with_suffix(".tif")).open_series(path, as_labels)
        is_png = picture.format == "PNG"
        # A JPEG's further frames are previews of its first.
        n_frames = getattr(picture, "n_frames", 1) if picture.format != "MPO" else 1
        require_memory(
            3 * n_frames * picture.width * picture.height * len(picture.getbands()),
            f"A picture of {picture.width:,} x {picture.height:,} pixels",
            "Save it as TIFF or OME-Zarr, which are read piece by piece.",
        )
        is_deep = is_png and ";16" in str(picture.tile[0].args) and n_frames == 1
        if is_deep and (picture.mode != "I;16" or picture.has_transparency_data):
            import imagecodecs  # Pillow would keep only 8 of the 16 bits.

            pixels = imagecodecs.png_decode(path.read_bytes())
        elif n_frames == 1:
            pixels = _decoded([picture], as_labels)[0]
        else:
            frames = [each.copy() for each in ImageSequence.Iterator(picture)]
            # An animated PNG may start with a picture for the viewers that cannot play it.
            pixels = _decoded(frames[getattr(picture, "default_image", False) :], as_labels)
        orientation = picture.getexif().get(ExifTags.Base.Orientation)
        is_converted = picture.mode not in _AS_STORED or "transparency" in picture.info
        note = picture.info.get(_NOTE_KEY)
    axes = "TYXS"[n_frames == 1 :][: pixels.ndim]
    n_samples = pixels.shape[-1] if "S" in axes else 1
    return [
        Series(
            pixels,
            axes,
            rgb=n_samples >= 3,
            has_alpha=n_samples in (2, 4),
            is_converted=is_converted,
            orientation=orientation if isinstance(orientation, int) else 1,
            note=note,
        )
    ]


def _decoded(frames: list[Any], as_labels: bool) -> np.ndarray:
    """All in one mode: only the first frame of a GIF keeps its palette."""
    first, modes = frames[0], {frame.mode for frame in frames}
    if modes == {"P"}:
        every_index = first.resize((256, 1))  # It keeps the palette and its transparency.
        every_index.putdata(range(256))
        indices, palette = np.stack(frames), np.array(every_index.convert("RGBA"))[0]
        is_imagej_mask = is_inverting(palette) and np.isin(indices, (0, 255)).all()
        if as_labels or is_imagej_mask:
            return palette_labels(indices, palette)
    mode = first.mode if len(modes) == 1 and first.mode in _AS_STORED else "RGBA"
    if "transparency" in first.info:  # One colour stands for the absent pixels.
        mode = {"1": "LA", "L": "LA", "RGB": "RGBA"}.get(mode, mode)
    return np.stack([frame if frame.mode == mode else frame.convert(mode) for frame in frames])


def write_drawn(path: Path, picture: PIL.Image.Image) -> None:
    """A PNG to look at, such as an overlay, marked so that no run takes it for an input."""
    text = PngImagePlugin.PngInfo()
    text.add_text("Software", SOFTWARE)
    picture.save(path, "PNG", pnginfo=text, compress_level=1)


def is_drawn(path: Path) -> bool:
    with suppress(OSError, PIL.Image.DecompressionBombError), PIL.Image.open(path) as picture:
        return picture.info.get("Software") == SOFTWARE
    return False


def write(path: Path, labels: np.ndarray, note: Note) -> None:
    """Labels of one plane, as 8- or 16-bit grey."""
    highest = int(labels.max())
    if highest > 65535 or labels.min() < 0 or (labels.dtype.kind == "f" and (labels % 1).any()):
        raise ValueError("PNG holds labels from 0 to 65,535 only. Write .tif or .ome.zarr.")
    text = PngImagePlugin.PngInfo()
    text.add_text(_NOTE_KEY, note.model_dump_json(exclude_defaults=True))
    picture = PIL.Image.fromarray(labels.astype(np.min_scalar_type(highest)))
    picture.save(path, "PNG", pnginfo=text, compress_level=3)
