"""A comparison's pictures, for the viewer and the report: the grid, single results and scores."""

import math
import textwrap
from collections.abc import Callable, Hashable, Mapping
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image as Pillow
from PIL import ImageDraw

from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.noise import WORDING, Noise
from napari_clusterseg.metrics import Reading
from napari_clusterseg.metrics.scores import boundary_of
from napari_clusterseg.workflows.compare.comparison import Comparison
from napari_clusterseg.workflows.compare.runs import Group, Showcase, ShownRun, look_up
from napari_clusterseg.workflows.compare.statistics import MEASURES
from napari_clusterseg.workflows.plots import draw_message, picture_font, plain_palette
from napari_clusterseg.workflows.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


_SIDE, _TITLE, _GAP = 448, 46, 10  # pixels
_FONT_SIZES = (30, 25, 21, 17, 14)
_TINT = 0.6
_MOST_RESULTS = 34  # in the grid
_MOST_NUMBERED = 12  # classes in a confusion matrix that has room for figures
_MOST_SAMPLES = 2**18
_CHANNEL_COLORS = ("tab:red", "tab:green", "tab:blue")
_MARKERS = "osD^v<>"
_LONGEST_LEGEND = 14
_LINE = 28  # letters of a title

Palette = Callable[[Integers], Floats]
"""From label values to (n, 4) colours."""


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


class ResultGrid:
    """A scene's image, its truth or disagreement, and its results. The scene may yet grow."""

    def __init__(
        self, scene: Showcase, measure: str, n_results: int, palette: Palette = plain_palette
    ) -> None:
        self._scene, self._measure, self._palette = scene, measure, palette
        assert scene.image is not None
        self._image = scene.image
        self._n_cells = 2 + min(n_results, _MOST_RESULTS)
        self._tiles: dict[Hashable, Pillow.Image] = {}

    def cells(self) -> list[tuple[str, Pillow.Image]]:
        """A title and a picture for all that the scene holds by now."""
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
        return cells

    def draw(self, figure: "Figure") -> None:
        """For print, with titles that stay text."""
        cells, (height, width) = self.cells(), self._backdrop.shape[:2]
        n_rows, inches = math.ceil(len(cells) / 4), figure.get_figwidth() / 4
        figure.set_figheight(n_rows * (inches * min(height / width, 1.5) + 0.35))
        for place, (title, tile) in enumerate(cells, 1):
            axes = figure.add_subplot(n_rows, 4, place)
            axes.imshow(tile, interpolation="none")
            axes.set_title(_wrapped(title), fontsize=8)
            axes.set_axis_off()

    def picture(self, aspect: float) -> Pillow.Image:
        """For the viewer, in about this ratio of width to height."""
        height, width = self._backdrop.shape[:2]
        height, width = height + _TITLE + _GAP, max(width, _SIDE // 2) + _GAP
        # Of the layouts that show the cells largest, the one with the fewest columns.
        shapes = ((n, math.ceil(self._n_cells / n)) for n in range(1, self._n_cells + 1))
        n_columns, n_rows = min(shapes, key=lambda at: max(at[0] * width / aspect, at[1] * height))
        sheet = Pillow.new("RGB", (n_columns * width, n_rows * height))
        pen = ImageDraw.Draw(sheet)
        # Bold, since the viewer skips pixels when it shrinks a picture, and thin strokes with them.
        fonts = [picture_font(size, "-Bold") for size in _FONT_SIZES]
        for index, (title, tile) in enumerate(self.cells()):
            row, column = divmod(index, n_columns)
            left, top = column * width + _GAP // 2, row * height + _TITLE
            sheet.paste(tile, (left, top))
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
        truth = self._scene.truths[0]
        return self._colored(self._flat(truth.classes), self._flat(truth.values))

    def _colored(self, numbers: Integers, labels: Integers) -> Floats:
        """Objects share the colour of the foreground, so outlines must tell them apart."""
        picture = tinted(self._backdrop, numbers, self._palette)
        if self._scene.truths and self._scene.truths[0].reading == "objects":
            picture[boundary_of(labels)] = 1
        return picture

    def _disagreement(self) -> Floats:
        if self._scene.disagreement is None:
            return self._backdrop
        opacity = self._flat(self._scene.disagreement)[..., None]
        return _blended(self._backdrop, np.array([1.0, 0, 0]), opacity)

    def _result(self, overlay: ShownRun) -> Floats:
        labels = self._flat(overlay.output.labels)
        return self._colored(look_up(overlay.numbers, labels), labels)


def _wrapped(title: str) -> str:
    return textwrap.fill(title, _LINE, max_lines=3)


def draw_each(figure: "Figure", panels: Mapping[str, Callable[["Axes"], Any]]) -> None:
    """Panels by their titles, three to a row."""
    n_rows = math.ceil(len(panels) / 3)
    figure.set_figheight(2.1 * n_rows)
    for place, (title, draw) in enumerate(panels.items(), 1):
        axes = figure.add_subplot(n_rows, 3, place)
        axes.set_title(_wrapped(title), fontsize="medium")
        draw(axes)


def draw_confusion(axes: "Axes", group: Group, reading: Reading) -> None:
    """What share of each true class was found as each class, over all images and repeats."""
    counted = group.confusion
    classes = sorted({each for pair in counted for each in pair if each is not None})
    found = [*classes, *[None] * any(partner is None for _, partner in counted)]
    counts = np.array([[counted[true, partner] for partner in found] for true in classes], float)
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    axes.set(xlabel="Found as", ylabel="Truth", xticks=[], yticks=[])
    if len(classes) > _MOST_NUMBERED:
        return
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005:
            ink = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=ink, size=7)
    words: dict[Any, str] = {None: "other"}
    words |= {} if reading == "classes" else {0: "back", 1: "fore"}
    names = [words.get(each, str(each)) for each in found]
    axes.set_xticks(range(len(found)), names)
    axes.set_yticks(range(len(classes)), names[: len(classes)])


def draw_pixel_values(axes: "Axes", result: Result) -> None:
    """The first three channels' values, with a dashed line at each cluster's centre."""
    image = result.seen
    scored = image.from_user_axes(result.scored)
    step = math.ceil(image.n_pixels / _MOST_SAMPLES)
    for channel in range(min(image.n_channels, len(_CHANNEL_COLORS))):
        color = _CHANNEL_COLORS[channel] if image.n_channels > 1 else "tab:gray"
        values = image.data[:, channel].flat[::step][scored.flat[::step]].astype(float)
        if len(values) == 0:
            continue
        bins: Any = 64
        if image.data.dtype.kind != "f":  # Bins that split whole numbers unevenly give a comb.
            width = math.ceil((np.ptp(values) + 1) / bins)
            bins = np.arange(values.min() - 0.5, values.max() + width, width)
        axes.stairs(*np.histogram(values, bins), color=color, fill=True, alpha=0.45)
        for center in result.centers[:, channel]:
            axes.axvline(center, color=color if image.n_channels > 1 else "C1", ls="--", lw=1)
    axes.set(xlabel="Value (dashed: centres)", ylabel="Pixels (log)", yscale="log")
    axes.tick_params(axis="y", which="both", left=False, labelleft=False)


def draw_ranking(figure: "Figure", comparison: Comparison, measure: str, noise: Noise) -> None:
    """A bar for each variant at one noise level."""
    groups = [g for g in comparison.groups() if g.noise == noise and _has(g, measure)]
    if not groups:
        draw_message(figure, "No run at this noise level has this score.")
        return
    axes, means = figure.subplots(), [group.mean(measure) for group in groups]
    bars = axes.barh(
        range(len(groups)),
        np.nan_to_num(means, posinf=0),  # A perfect PSNR has no length to draw.
        xerr=[group.margin(measure) for group in groups],
        color=[f"C{comparison.plan.variants.index(group.variant)}" for group in groups],
        ecolor=axes.xaxis.label.get_color(),
    )
    axes.bar_label(bars, [f"{mean:.3f}" for mean in means], padding=3)
    axes.set_yticks(range(len(groups)), [_wrapped(_named(each, measure)) for each in groups])
    axes.set(xlabel=MEASURES[measure].title + _under(comparison, noise))
    axes.margins(x=0.3)
    axes.invert_yaxis()


def draw_by_noise(figure: "Figure", comparison: Comparison, measure: str) -> None:
    """A line for each variant across the noise levels."""
    noises = comparison.plan.noises
    varied = {a for one in noises for a in one.amounts if len({getattr(n, a) for n in noises}) > 1}
    name = varied.pop() if len(varied) == 1 else None
    is_numeric = name and all(getattr(noise, name) is not None for noise in noises)
    lines: dict[str, list[tuple[Any, Group]]] = {}
    for group in comparison.groups():
        level = textwrap.fill(group.noise.description, 14)
        place = getattr(group.noise, name) if name and is_numeric else level
        lines.setdefault(group.variant.title, []).append((place, group))
    _draw_lines(figure, lines, measure, WORDING[name].axis if name and is_numeric else "Noise")


def draw_by_setting(figure: "Figure", comparison: Comparison, measure: str, noise: Noise) -> None:
    """A line for each method across the swept values, at one noise level."""
    groups = [group for group in comparison.groups() if group.noise == noise]
    values = list(dict.fromkeys(g.variant.swept[1] for g in groups if g.variant.swept))
    is_numeric = all(isinstance(value, Real) and not isinstance(value, bool) for value in values)
    lines: dict[str, list[tuple[Any, Group]]] = {}
    for group in groups:
        # A method without the setting is drawn level, as a baseline.
        for value in [group.variant.swept[1]] if group.variant.swept else values:
            point = value if is_numeric else str(value), group
            lines.setdefault(group.variant.family, []).append(point)
    _draw_lines(figure, lines, measure, f"{comparison.plan.swept}{_under(comparison, noise)}")


def _under(comparison: Comparison, noise: Noise) -> str:
    return f"\nwith {noise.description}" * (comparison.plan.noises != (Noise(),))


def _named(group: Group, measure: str) -> str:
    score = group.scores[measure]
    return group.variant.title + f" (n = {score.n_images})" * bool(score.n_missing)


def _has(group: Group, measure: str) -> bool:
    return not math.isnan(group.mean(measure))


def _draw_lines(
    figure: "Figure", lines: dict[str, list[tuple[Any, Group]]], measure: str, xlabel: str
) -> None:
    if not any(_has(group, measure) for points in lines.values() for _, group in points):
        draw_message(figure, "No run has this score yet.")
        return
    axes = figure.subplots()
    for index, (name, points) in enumerate(lines.items()):
        if not any(_has(group, measure) for _, group in points):
            continue
        if not isinstance(points[0][0], str):
            points = sorted(points, key=lambda point: point[0])
        places, groups = zip(*points, strict=True)
        means, spreads = [g.mean(measure) for g in groups], [g.margin(measure) for g in groups]
        marker = _MARKERS[index % len(_MARKERS)]
        drawn = np.where(np.isfinite(means), means, np.nan)
        is_short = any(g.scores[measure].n_missing and _has(g, measure) for g in groups)
        name += " (with gaps)" * is_short
        axes.errorbar(
            places,
            drawn,
            spreads,
            label=name,
            color=f"C{index}",
            marker=marker,
            markersize=4,
            capsize=2,
        )
    axes.set(xlabel=xlabel, ylabel=MEASURES[measure].title)
    if not isinstance(places[0], str):
        axes.locator_params(axis="x", nbins=5, integer=isinstance(places[0], int))
    if len(lines) <= _LONGEST_LEGEND:
        style = {"frameon": False, "columnspacing": 0.8, "handlelength": 1.2, "labelspacing": 0.2}
        # Left to itself, matplotlib leaves out a name that starts with an underscore.
        handles: Any = axes.containers
        names = [str(each.get_label()) for each in handles]
        n_columns = max(1, int(figure.get_figwidth() * 14 / (4 + max(map(len, names)))))
        figure.legend(handles, names, loc="outside upper center", ncols=n_columns, **style)
