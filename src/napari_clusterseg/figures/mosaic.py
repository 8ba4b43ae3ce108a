"""Results side by side in one titled picture, for the viewer and for the report."""

import colorsys
import math
from collections.abc import Callable, Hashable
from functools import cached_property

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw, ImageFont

from napari_clusterseg.arrays import Floats, Integers
from napari_clusterseg.metrics.matching import look_up
from napari_clusterseg.pipeline.compare.runs import Overlay, Scene

_SIDE, _TITLE, _GAP = 448, 46, 10  # pixels
_FONT_SIZES = (32, 26, 21, 16)
_TINT = 0.6
_MOST_RESULTS = 34

Palette = Callable[[Integers], Floats]
"""From label values to (n, 4) colours."""


def plain_palette(values: Integers) -> Floats:
    """Hues a golden angle apart, so that near values differ. 0 is clear."""
    colors = [colorsys.hsv_to_rgb(value * 0.618 % 1, 0.75, 1) for value in values.tolist()]
    return np.column_stack([colors, values != 0])


def tinted(picture: Floats, labels: Integers, palette: Palette = plain_palette) -> Floats:
    """An RGB picture on 0..1 with labels over it."""
    values, places = np.unique(labels, return_inverse=True)
    colors = (palette(values) * (1, 1, 1, _TINT)).astype(np.float32)[places]
    return _blended(picture, colors[..., :3], colors[..., 3:])


def _blended(picture: Floats, color: Floats, opacity: Floats) -> Floats:
    return picture + opacity * (color - picture)


def _plane(frames: np.ndarray) -> np.ndarray:
    """The middle plane of (T, ..., Z, Y, X), at the size of a cell."""
    plane = frames[len(frames) // 2, ..., frames.shape[-3] // 2, :, :]
    step = max(plane.shape[-2:]) / _SIDE
    rows, columns = (np.arange(min(step, n) / 2, n, step).astype(int) for n in plane.shape[-2:])
    return plane[..., rows, :][..., columns]


class Mosaic:
    """A scene's image, its truth or disagreement, and its results. The scene may yet grow."""

    def __init__(
        self, scene: Scene, measure: str, n_results: int, palette: Palette = plain_palette
    ) -> None:
        self._scene, self._measure, self._palette = scene, measure, palette
        self._image = scene.overlays[0].result.image
        self._n_cells = 2 + min(n_results, _MOST_RESULTS)
        self._tiles: dict[Hashable, Pillow.Image] = {}

    def picture(self, aspect: float) -> Pillow.Image:
        """All that the scene holds by now, in about this ratio of width to height."""
        scene = self._scene
        cells = [(scene.noise.label, self._tile("image", lambda: self._backdrop))]
        if scene.truths:
            cells.append(("truth", self._tile("truth", self._truth)))
        else:
            known = scene.disagreement is not None
            cells.append(("where they disagree", self._tile(known, self._disagreement)))
        for overlay in scene.overlays[:_MOST_RESULTS]:
            score = overlay.run.measures.get(self._measure, math.nan)
            title = overlay.run.variant.title + ("" if math.isnan(score) else f"   {score:.3f}")
            cells.append((title, self._tile(overlay, lambda each=overlay: self._result(each))))

        height, width = self._backdrop.shape[:2]
        height, width = height + _TITLE + _GAP, max(width, _SIDE // 2) + _GAP
        # Of the layouts that show the cells largest, the one with the fewest columns.
        shapes = ((n, math.ceil(self._n_cells / n)) for n in range(1, self._n_cells + 1))
        n_columns, n_rows = min(shapes, key=lambda at: max(at[0] * width / aspect, at[1] * height))
        sheet = Pillow.new("RGB", (n_columns * width, n_rows * height))
        pen = ImageDraw.Draw(sheet)
        for index, (title, tile) in enumerate(cells):
            row, column = divmod(index, n_columns)
            left, top = column * width + _GAP // 2, row * height + _TITLE
            sheet.paste(tile, (left, top))
            fonts = [ImageFont.load_default(size) for size in _FONT_SIZES]
            font = next((each for each in fonts if each.getlength(title) < width), fonts[-1])
            pen.text((left, top - _GAP), title, "white", font, anchor="ls")
        return sheet

    def _tile(self, key: Hashable, draw: Callable[..., Floats]) -> Pillow.Image:
        if key not in self._tiles:
            self._tiles[key] = Pillow.fromarray((draw() * 255).astype(np.uint8))
        return self._tiles[key]

    @cached_property
    def _backdrop(self) -> Floats:
        channels = np.moveaxis(_plane(self._image.data), 0, -1).astype(np.float32)
        channels = np.nan_to_num(channels, posinf=0, neginf=0)
        picture = channels if self._image.rgb else channels.mean(-1, keepdims=True).repeat(3, -1)
        low, high = np.percentile(picture[::4, ::4], [0.2, 99.8]).tolist()
        return ((picture - low) / ((high - low) or 1)).clip(0, 1)

    def _flat(self, array: np.ndarray) -> np.ndarray:
        return _plane(self._image.from_user_axes(array))

    def _truth(self) -> Floats:
        return tinted(self._backdrop, self._flat(self._scene.truths[0].classes), self._palette)

    def _disagreement(self) -> Floats:
        if self._scene.disagreement is None:
            return self._backdrop
        opacity = self._flat(self._scene.disagreement)[..., None]
        return _blended(self._backdrop, np.array([1.0, 0, 0]), opacity)

    def _result(self, overlay: Overlay) -> Floats:
        numbers = look_up(overlay.numbers, self._flat(overlay.result.labels))
        return tinted(self._backdrop, numbers, self._palette)
