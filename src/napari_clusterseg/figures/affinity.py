"""Pictures of how alike samples are."""

from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clusterseg.arrays import Floats, Integers

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import PathCollection

_SIDE = 300  # cells; more samples are pooled, which unlike skipping some loses no link
_LARGEST_PERPLEXITY = 30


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
    """(n_samples, 2): a t-SNE map in which samples that share links lie close."""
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
    if colors is None:
        from matplotlib import colormaps

        places = np.unique(labels, return_inverse=True)[1]
        palette = colormaps["tab10" if places.max() < 10 else "tab20"]
        colors = palette(places % palette.N)
    axes.set(xticks=[], yticks=[])
    size = float(np.clip(4000 / len(points), 3, 30))
    return axes.scatter(points[:, 0], points[:, 1], s=size, c=colors, linewidths=0, picker=True)
