"""Plots of what a fit found: the cluster count, convergence, weights, affinities, a montage."""

import colorsys
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clusterseg.core.arrays import Booleans, Floats, Integers
from napari_clusterseg.methods.base import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection
    from matplotlib.figure import Figure
    from PIL import Image as Pillow
    from PIL.ImageFont import FreeTypeFont

    from napari_clusterseg.prepare.pictures import Montage

_SIDE = 300  # cells; more samples are pooled, which unlike skipping some loses no link
_LARGEST_PERPLEXITY = 30
_MOST_BARS = 50


def plain_palette(values: Integers) -> Floats:
    """(n, 4) hues a golden angle apart, so that near values differ. 0 is clear."""
    colors = [colorsys.hsv_to_rgb(value * 0.618 % 1, 0.75, 1) for value in values.tolist()]
    return np.column_stack([colors, values != 0])


def picture_font(size: float, style: str = "") -> "FreeTypeFont":
    """matplotlib's, since Pillow's own lacks µ and accents."""
    import matplotlib
    from PIL import ImageFont

    path = Path(matplotlib.get_data_path(), f"fonts/ttf/DejaVuSans{style}.ttf")
    return ImageFont.truetype(path, size)


def show_as_typed(figure: "Figure") -> None:
    """Call once a figure is filled, or matplotlib reads what lies between dollars as a formula.

    Its own setting would not do: that is shared by all threads, and ticks are made when drawn.
    """
    from matplotlib.text import Text

    for text in figure.findobj(Text):
        text.set_parse_math(False)


def draw_message(figure: "Figure", text: str) -> None:
    """Say why there is nothing to plot."""
    figure.text(0.5, 0.5, text, ha="center", va="center", wrap=True)


def draw_histogram(figure: "Figure", values: Floats, is_red: Booleans, heading: str) -> "Axes":
    """How many objects have each value. Whole numbers get a bar each, if they are few."""
    axes, known = figure.subplots(), np.isfinite(values)
    values, is_red = values[known], is_red[known]
    edges = np.histogram_bin_edges(values, min(_MOST_BARS, 2 + int(2 * np.sqrt(len(values)))))
    if len(values) and np.ptp(values) < _MOST_BARS and (values == np.rint(values)).all():
        edges = np.arange(values.min() - 0.5, values.max() + 1)
        axes.locator_params(axis="x", integer=True, min_n_ticks=1)
    for shown, colour in ((values, "C3"), (values[~is_red], "C0")):
        axes.stairs(np.histogram(shown, edges)[0], edges, fill=True, color=colour)
    axes.set(xlabel=heading, ylabel="Objects")
    axes.locator_params(axis="y", integer=True, nbins=3)
    return axes


def draw_count(figure: "Figure", report: Report, chosen: int | None = None) -> None:
    """The evidence for each cluster count that was weighed."""
    if not report.count_scores:
        draw_message(figure, "No cluster counts were weighed: it was given, or came with a model.")
        return
    axes = figure.subplots()
    axes.plot(*zip(*sorted(report.count_scores.items()), strict=True), marker=".")
    if chosen is not None:
        axes.axvline(chosen, color="C1", linestyle="--", label=f"chosen: {chosen}")
        axes.legend(frameon=False)
    axes.set(xlabel="Clusters", ylabel=report.count_criterion)
    axes.locator_params(axis="x", integer=True)


def draw_convergence(figure: "Figure", reports: Mapping[str, Report]) -> None:
    """Each objective by round, scaled so that different methods share the plot."""
    curves = {name: np.array(r.objective) for name, r in reports.items() if len(r.objective) > 1}
    if not curves:
        draw_message(figure, "None of these runs records an objective over several rounds.")
        return
    axes = figure.subplots()
    for name, curve in curves.items():
        label = name if reports[name].converged else f"{name} (stopped at max_iter)"
        scaled = (curve - curve.min()) / (np.ptp(curve) or 1)
        axes.plot(np.arange(1, len(curve) + 1), scaled, marker=".", label=label)
    axes.set(xlabel="Round", ylabel="Objective (scaled)")
    axes.locator_params(axis="x", integer=True)
    axes.legend(frameon=False)


def draw_view_weights(figure: "Figure", reports: Mapping[str, Report]) -> None:
    """Each view's share of the weight, a bar for each run."""
    weighted = {name: r.view_weights for name, r in reports.items() if r.view_weights}
    if not weighted:
        draw_message(figure, "Only the multi-view methods weigh views.")
        return
    views = list(dict.fromkeys(view for weights in weighted.values() for view in weights))
    axes = figure.subplots()
    thickness = 0.8 / len(weighted)
    for index, (name, weights) in enumerate(weighted.items()):
        shares = np.array([weights.get(view, 0) for view in views]) / (sum(weights.values()) or 1)
        places = np.arange(len(views)) - 0.4 + (index + 0.5) * thickness
        axes.barh(places, shares, thickness, label=name)
    axes.set(yticks=range(len(views)), yticklabels=views, xlabel="Share of the weight")
    axes.invert_yaxis()
    figure.legend(frameon=False, loc="outside upper center", ncols=2)


def draw_affinity(axes: "Axes", affinity: Any, labels: Integers) -> None:
    """A dense or sparse matrix with its samples sorted by cluster."""
    from scipy.sparse import coo_array

    links, n_samples = coo_array(affinity), len(labels)
    side = min(_SIDE, n_samples)
    cell = np.argsort(np.argsort(labels, kind="stable")) * side // n_samples
    picture = np.zeros((side, side))
    np.maximum.at(
        picture, (cell[links.row], cell[links.col]), links.data * (links.row != links.col)
    )
    brightest = np.quantile(picture[picture > 0], 0.9) if picture.any() else 1
    extent = (0, n_samples, n_samples, 0)
    axes.imshow(picture, cmap="magma", vmin=0, vmax=brightest, extent=extent)
    sizes = np.unique(labels, return_counts=True)[1]
    for end, size in zip(np.cumsum(sizes), sizes, strict=True):
        start = end - size
        axes.plot([start, end, end, start, start], [start, start, end, end, start], "c", lw=0.6)
    axes.set(xticks=[], yticks=[], xlim=extent[:2], ylim=extent[2:])


def embedding(affinity: Any, seed: int = 0) -> Floats:
    """(n_samples, 2): a t-SNE map of the graph, on which samples that share links lie close.

    The solver made the graph to have clusters, so the map shows some even in pure noise.
    """
    from scipy.sparse import csr_array, eye_array
    from sklearn.manifold import TSNE
    from sklearn.preprocessing import normalize

    n_samples = affinity.shape[0]
    if n_samples < 3:
        return np.eye(n_samples, 2)
    step = normalize(csr_array(affinity, dtype=np.float32), norm="l1") + eye_array(n_samples)
    # Where a few steps along the links lead, in few dimensions; rows of links alone barely overlap.
    reach = np.random.default_rng(seed).normal(size=(n_samples, 48))
    for _ in range(6):
        reach = step @ reach
    perplexity = min(_LARGEST_PERPLEXITY, max(1.0, (n_samples - 1) / 3))
    tsne = TSNE(perplexity=perplexity, max_iter=400, random_state=seed)
    return tsne.fit_transform(normalize(reach - reach.mean(axis=0)))


def draw_map(
    axes: "Axes", points: Floats, labels: Integers, colors: Any = None
) -> "PathCollection":
    """One dot a sample, in `colors` (one a sample) or else coloured by label."""
    colors = plain_palette(labels)[:, :3] if colors is None else colors
    axes.set(xticks=[], yticks=[])
    size = float(np.clip(4000 / len(points), 3, 30))
    return axes.scatter(points[:, 0], points[:, 1], s=size, c=colors, linewidths=0, picker=True)


def marked_montage(montage: "Montage", labels: Integers) -> "Pillow.Image":
    """The sheet with a coloured border for each cluster, and its number beside its first row."""
    from PIL import Image as Pillow
    from PIL import ImageDraw, ImageFont

    colors = (255 * plain_palette(np.arange(labels.max() + 1))[:, :3]).astype(np.uint8)
    framed = np.where(
        montage.borders[..., None], colors[montage.borders], np.atleast_3d(montage.sheet)
    )
    font = ImageFont.load_default(np.clip(montage.middles[:, 0].min(), 10, 28))
    margin = int(font.getlength(f" {labels.max()} "))
    picture = Pillow.fromarray(np.pad(framed, [(0, 0), (margin, 0), (0, 0)]))
    for label in np.unique(labels):
        place = margin / 2, montage.middles[labels == label, 0].min()
        ImageDraw.Draw(picture).text(place, str(label), tuple(colors[label].tolist()), font, "mm")
    return picture
