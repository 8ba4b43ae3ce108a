"""Pictures of single results: confusion tables and histograms."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clusterseg.metrics.matching import Matching
from napari_clusterseg.pipeline.compare.runs import Overlay
from napari_clusterseg.pipeline.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_CELLS = 10  # along each side of a confusion table
_MOST_SAMPLES = 2**18
_CHANNEL_COLORS = ("tab:red", "tab:green", "tab:blue")


def draw_each(
    figure: "Figure", overlays: Sequence[Overlay], draw: Callable[["Axes", Overlay], Any]
) -> None:
    """A titled panel for each result, three to a row."""
    n_rows = math.ceil(len(overlays) / 3)
    figure.set_figheight(2.6 * n_rows)
    for place, overlay in enumerate(overlays, 1):
        draw(figure.add_subplot(n_rows, 3, place, title=overlay.run.variant.title), overlay)


def draw_confusion(axes: "Axes", matching: Matching) -> None:
    """What share of each true class went to each label."""
    shares, true_values, labels = matching.confusion(_MOST_CELLS)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    for (row, column), share in np.ndenumerate(shares):
        if share >= 0.005:
            ink = "white" if share > 0.55 else "black"
            axes.text(column, row, f"{share:.0%}", ha="center", va="center", color=ink, size=7)
    axes.set(xticks=range(len(labels)), xticklabels=labels, xlabel="Label")
    axes.set(yticks=range(len(true_values)), yticklabels=true_values, ylabel="Truth")


def draw_histogram(axes: "Axes", result: Result) -> None:
    """The first three channels' values, with a dashed line at each cluster's centre."""
    image = result.image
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
