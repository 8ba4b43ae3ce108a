"""Pictures to check a plate by: each image with its objects outlined, and a sheet of them all."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import PIL.Image
from PIL import ImageDraw, ImageFont

from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats, Integers
from napari_clusterseg.core.image import Image
from napari_clusterseg.finish.object_edits import CountChildren, GrowCells
from napari_clusterseg.objects.compartments import Measurements
from napari_clusterseg.workflows.plots import picture_font
from napari_clusterseg.workflows.result import Result

_THUMBNAIL = 256  # pixels along the longer side
_LONGEST_SIDE = 2048  # pixels; a larger plane is read with a stride
_ENLARGED_SIDE = 1024  # A small plane is enlarged towards this, or lines would hide its objects.
_MOST_ENLARGED = 4  # times
_MOST_NUMBERED, _NUMBERED_WIDTH = 500, 20  # objects, and their usual width in the picture
_OBJECT, _CELL, _CHILD = (255, 220, 0), (0, 220, 255), (255, 60, 60)
_CELL_STAIN, _CHILD_STAIN = (0, 0.7, 0), (1, 0, 1)
_SHEET_SIDE = 5120  # pixels across, at most
_GAP, _LINE = 6, 15  # pixels around a tile, and for a line of its caption
_PAPER, _INK, _ALARM = "#202020", "#e8e8e8", "#ff5050"


@dataclass(frozen=True, eq=False)
class Plane:
    """The plane that stands for an image: of its middle frame, the slice amid its objects."""

    image: Image
    frame: int
    index: tuple[int, slice, slice]

    @classmethod
    def of(cls, image: Image, measured: Measurements) -> Self:
        frame, table, (depth, *sides) = image.n_frames // 2, measured.table, image.frame_shape
        rows = table[table["frame"] == frame] if "frame" in table else table
        z = depth // 2
        if "centroid_z" in rows and len(rows):
            z = round(rows["centroid_z"].quantile(0.5, "nearest") / image.spacing[0])
        every = slice(None, None, math.ceil(max(sides) / _LONGEST_SIDE))
        return cls(image, frame, (z, every, every))

    def labels(self, labels: AnyArray) -> Integers:
        return np.asarray(self.image.from_user_axes(labels)[self.frame, *self.index])

    def pixels(self, image: Image) -> Floats:
        """(C, Y, X) of some of the image's channels, with NaN for what is not finite."""
        pixels = np.asarray(image.data[self.frame, :, *self.index], np.float32)
        return np.where(np.isfinite(pixels), pixels, np.float32("nan"))


def edges(labels: Integers) -> Booleans:
    """The pixels of objects that lie beside another label."""
    found = np.zeros(labels.shape, bool)
    for own, marked in ((labels, found), (labels.T, found.T)):
        differs = own[1:] != own[:-1]
        marked[1:] |= differs
        marked[:-1] |= differs
    return found & (labels != 0)


def _stretched(pixels: Floats) -> Floats:
    """In 0..1, by one scale for all that is given."""
    known = pixels[~np.isnan(pixels)]
    sample = known[:: 1 + len(known) // 2**18]
    low, high = np.quantile(sample, [0.001, 0.9995]) if len(known) else (0, 1)
    high = high if high > low else known.max(initial=low)
    return np.nan_to_num((pixels - np.float32(low)) / np.float32(high - low or 1)).clip(0, 1)


def _backdrop(plane: Plane, result: Result) -> np.ndarray:
    """The segmented channels in grey, and those of cells and children in colour."""
    seen = result.seen
    if seen.rgb:
        return np.moveaxis(_stretched(plane.pixels(seen)), 0, -1)

    def grey(image: Image) -> Floats:
        return np.max([_stretched(channel) for channel in plane.pixels(image)], axis=0)[..., None]

    picture = np.repeat(grey(seen), 3, axis=-1)
    children = [step for step in result.recipe.edits if isinstance(step, CountChildren)]
    cells = [step for step in result.recipe.edits if isinstance(step, GrowCells)][-1:]
    for steps, colour in ((cells, _CELL_STAIN), (children, _CHILD_STAIN)):
        for channel in {step.channel for step in steps} - {None, result.recipe.method.channel}:
            np.maximum(
                picture, grey(result.image.only(channel)) * np.array(colour, "f4"), out=picture
            )
    return picture


class Overlay(NamedTuple):
    picture: PIL.Image.Image
    thumbnail: PIL.Image.Image
    """Without the numbers, which would look like specks."""


def draw_overlay(plane: Plane, result: Result, measured: Measurements) -> Overlay:
    """Objects in yellow, with their numbers where there is room, cells in blue, children in red."""
    backdrop = PIL.Image.fromarray(np.rint(255 * _backdrop(plane, result)).astype(np.uint8))
    others = [(measured.cells, _CELL), *((each, _CHILD) for each in measured.children.values())]
    layers = [(plane.labels(labels), colour) for labels, colour in others if labels is not None]
    layers.append((objects := plane.labels(measured.labels), _OBJECT))
    longest = max(backdrop.size)
    factor = min(max(1, _ENLARGED_SIDE // longest), _MOST_ENLARGED)
    picture = _outlined(backdrop, layers, factor)
    _write_numbers(picture, objects, factor)
    # Drawn anew, since the picture's thin lines would fade away in it.
    step = math.ceil(longest / (2 * _THUMBNAIL))
    few = [(labels[::step, ::step], colour) for labels, colour in layers]
    thumbnail = _outlined(backdrop.reduce(step), few, min(math.ceil(_THUMBNAIL / longest), factor))
    thumbnail.thumbnail((_THUMBNAIL, _THUMBNAIL))
    return Overlay(picture, thumbnail)


def _outlined(
    backdrop: PIL.Image.Image, layers: Iterable[tuple[Integers, tuple[int, ...]]], factor: int
) -> PIL.Image.Image:
    """Enlarged by this factor, with the edges of each labels plane in its colour."""
    picture = np.asarray(backdrop).repeat(factor, 0).repeat(factor, 1)
    for labels, colour in layers:
        picture[edges(labels.repeat(factor, 0).repeat(factor, 1))] = colour
    return PIL.Image.fromarray(picture)


def _write_numbers(overlay: PIL.Image.Image, labels: Integers, factor: int) -> None:
    places = np.nonzero(labels)
    numbers, owners, sizes = np.unique(labels[places], return_inverse=True, return_counts=True)
    if 0 < len(numbers) <= _MOST_NUMBERED and factor * np.median(sizes) ** 0.5 >= _NUMBERED_WIDTH:
        rows, columns = (factor * (np.bincount(owners, at) / sizes + 0.5) for at in places)
        pen, font = ImageDraw.Draw(overlay), ImageFont.load_default(11)
        for number, y, x in zip(numbers, rows, columns, strict=True):
            pen.text((x, y), str(number), _OBJECT, font, "mm", stroke_width=1, stroke_fill="black")


class Tile(NamedTuple):
    """One image on the contact sheet."""

    thumbnail: PIL.Image.Image
    name: str
    found: str
    """How many objects, in words."""
    alarm: str
    """What is unusual about it, in a few words."""


def draw_sheet(tiles: Iterable[Tile], n_tiles: int, aspect: float) -> PIL.Image.Image:
    """Row by row. `aspect` is the images' usual height over their width."""
    n_columns = math.ceil(math.sqrt(1.5 * n_tiles)) if n_tiles > 3 else n_tiles
    width = min(_THUMBNAIL, max(1, _SHEET_SIDE // n_columns - _GAP))
    height = max(1, round(width * min(1, max(aspect, 0.25))))
    n_lines = 2 * (width >= _THUMBNAIL // 4)
    across, down = width + _GAP, height + _GAP + n_lines * _LINE
    size = n_columns * across + _GAP, math.ceil(n_tiles / n_columns) * down + _GAP
    sheet = PIL.Image.new("RGB", size, _PAPER)
    pen, font = ImageDraw.Draw(sheet), picture_font(12)
    for at, (thumbnail, name, count, alarm) in enumerate(tiles):
        left, top = _GAP + at % n_columns * across, _GAP + at // n_columns * down
        thumbnail.thumbnail((width, height))
        sheet.paste(thumbnail, (left, top))
        if alarm:
            box = left - 2, top - 2, left + thumbnail.width + 1, top + thumbnail.height + 1
            pen.rectangle(box, outline=_ALARM, width=3)
        for line, text in enumerate([name, f"{count}: {alarm}" if alarm else count][:n_lines]):
            place = left, top + height + 2 + line * _LINE
            pen.text(place, _fitted(text, font, width), _ALARM if alarm else _INK, font)
    return sheet


def _fitted(text: str, font: Any, width: int) -> str:
    """The middle goes, since a plate's names differ at either end."""
    shown = text = " ".join(text.encode(errors="replace").decode().split())
    kept = min(len(text), width) // 2
    while kept > 1 and font.getlength(shown) > width:
        kept -= 1
        shown = f"{text[:kept]}...{text[-kept:]}"
    return shown
