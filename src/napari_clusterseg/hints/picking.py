"""Outline one object from clicks, with SAM 2.1 (Ravi et al., 2024)."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from napari_clusterseg.core import tiles
from napari_clusterseg.core.arrays import Booleans, Floats
from napari_clusterseg.core.image import NO_USABLE_PIXEL, Block, Image
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.numerics.filters import resampled
from napari_clusterseg.prepare.intensity import IntensityScale
from napari_clusterseg.prepare.learned import PICKING_MODEL, Encoder, picking_encoder


def pick_object(
    image: Any,
    inside: Sequence[Sequence[float]],
    outside: Sequence[Sequence[float]] = (),
    *,
    learned_model: str = PICKING_MODEL,
    progress: Progress | None = None,
) -> Booleans:
    """Outline the object that lies at the given points. It needs the `learned` extra.

    The first call on an image takes seconds. Further calls on it, with more points or for another
    object, take a fraction of one.

    Parameters
    ----------
    image : array
        One picture of any real type, grey or with its colours last.
    inside, outside : sequence of (row, column)
        Points on the object, at least one, and points that it must leave out.
    learned_model : str
        A SAM 2 network: a name on the Hugging Face hub, or a folder. The first use downloads it.
    progress : callable, optional
        Called as ``progress(stage, done, total)``. It may raise `Cancelled`.

    Returns
    -------
    array of bool
        True on the object, with the picture's height and width.

    Examples
    --------
    >>> from skimage import data
    >>> coin = pick_object(data.coins(), inside=[(55, 335)])  # doctest: +SKIP
    """
    block, progress = _picture(image), progress or silent
    shape = block.shape[1:]
    given = _points(inside, "inside", shape), _points(outside, "outside", shape)
    if not len(given[0]):
        raise ValueError("inside needs at least one point on the object, as [(row, column)].")
    if both := set(map(tuple, given[0].tolist())) & set(map(tuple, given[1].tolist())):
        raise ValueError(f"The point {min(both)} is both inside and outside. Take it out of one.")
    encoder = picking_encoder(learned_model, progress)
    embed = partial(_embedding, encoder, block, progress)
    embedding = block.cached(("embedding", learned_model), embed)
    places = (np.concatenate(given) + 0.5) / shape
    odds = _outline(encoder.network, embedding, places, np.arange(len(places)) < len(given[0]))
    cell = 1, *np.divide(shape, odds.shape)
    mask = resampled(odds[None, None], cell, (0, 0, 0), block.shape)[0, 0] > 0
    return mask if block.valid is None else mask & block.valid[0]


def _picture(data: Any) -> Block:
    if np.ndim(data) > 3 or (image := Image.from_array(data)).frame_shape[0] > 1:
        raise ValueError(
            f"An object is picked in one picture, and this has shape {np.shape(data)}. "
            "Pass one slice, grey or with 3 or 4 channels last."
        )
    require_memory(40 * image.n_pixels, "Picking an object", "Pass the part around it.")
    (block,) = tiles.read_blocks(image, [(0, tiles.whole_frame(image))])
    if block.is_empty:
        raise ValueError(NO_USABLE_PIXEL)
    return block


def _points(given: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    """(n, 2): the pixels that the points lie on."""
    try:
        points = np.rint([(float(row), float(column)) for row, column in given]).reshape(-1, 2)
    except (TypeError, ValueError):
        raise ValueError(f"{name}={given!r:.60} must be a list of (row, column) pairs.") from None
    for row, column in points[~((points >= 0) & (points < shape)).all(axis=1)]:
        raise ValueError(
            f"The point ({row:g}, {column:g}) of {name} lies beyond the picture, which has "
            f"{shape[0]} rows and {shape[1]} columns."
        )
    return points.astype(int)


def _embedding(encoder: Encoder, block: Block, progress: Progress) -> list[Floats]:
    """As arrays, whose size the cache can tell."""
    side = encoder.network.config.prompt_encoder_config.image_size
    batch = encoder.batch([IntensityScale.fit([block]).apply(block)[:, 0]], (side, side))
    progress("Looking at the picture", 0, 1)
    return [level.cpu().numpy() for level in encoder.network.get_image_embeddings(batch)]


def _outline(network: Any, embedding: list[Floats], places: Floats, is_inside: Booleans) -> Floats:
    """The object's log odds on a coarse grid, from (n, 2) places in 0..1."""
    import torch

    tensor = partial(torch.as_tensor, device=network.device)
    # The network takes (x, y) in the pixels of its own input, and adds half a pixel itself.
    points = places[:, ::-1] * network.config.prompt_encoder_config.image_size - 0.5
    ask = partial(
        torch.inference_mode()(network),
        image_embeddings=list(map(tensor, embedding)),
        input_points=tensor(points, dtype=torch.float32)[None, None],
        input_labels=tensor(is_inside, dtype=torch.int32)[None, None],
    )
    # It offers a whole, a part and a detail. The clicks choose first, and then its own confidence.
    offer = ask(multimask_output=True)
    odds = offer.pred_masks[0, 0].cpu().numpy()
    rows, columns = (places * odds.shape[1:]).astype(int).T
    n_obeyed = ((odds[:, rows, columns] > 0) == is_inside).sum(axis=1)
    best = odds[np.argmax(n_obeyed + offer.iou_scores[0, 0].cpu().numpy())]
    if len(places) == 1:
        return best
    refined = ask(input_masks=tensor(best)[None, None], multimask_output=False)
    return refined.pred_masks[0, 0, 0].cpu().numpy()
