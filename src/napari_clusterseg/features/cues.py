"""What strokes can tell pixels apart by: colour, texture, shape, and which side of an edge."""

from collections.abc import Sequence

import numpy as np

from napari_clusterseg.arrays import Booleans, Floats
from napari_clusterseg.filters.edge_aware import spread
from napari_clusterseg.filters.linear import gaussian_blur, gaussian_reach

_EDGE_BLUR, _BLOB_BLUR, _SURROUND_BLUR = 1.5, 3.0, 8.0
_NEAR_LEVELS, _FAR_LEVELS = 3, 6
_EDGE_STEPS = 8  # a step between neighbours of this many typical ones is an edge
_SMOOTH = 0.3  # of lightness; anything fainter is no texture

REACH = gaussian_reach([_SURROUND_BLUR] * 3)[0] + 2**_FAR_LEVELS
"""How far a cue looks within its slice."""


def kinds(n_colours: int) -> list[str]:
    """The kind of each plane that `describe` gives."""
    by_colour = [kind for kind in ("colour", "smooth", "surround") for _ in range(n_colours)]
    return [*by_colour, "texture", "texture", "slope", "slope", "blob", "blob", "side"]


def typical_step(pictures: Sequence[Floats], valid: Sequence[Booleans | None]) -> float:
    """How much neighbours differ away from edges, in (C, Z, Y, X) pictures."""
    steps, contrast = [], 0.0
    for colours, inside in zip(pictures, valid, strict=True):
        guide = _blur(colours, _EDGE_BLUR)
        found = np.sqrt(_squared_steps(guide, -1))
        steps.append(found.ravel() if inside is None else found[inside[..., 1:]])
        contrast = max(contrast, float(np.sqrt(guide.var(axis=(1, 2, 3)).sum())))
    pooled = np.concatenate(steps)
    median = np.median(pooled[:: 1 + len(pooled) // 2**16]) if len(pooled) else 0
    return float(median + 0.005 * contrast) or 1.0


def describe(colours: Floats, light: Floats, valid: Booleans | None, step: float) -> Floats:
    """(n_cues, Z, Y, X), slice by slice, from colours and their (1, Z, Y, X) lightness."""
    down, along = _links(_blur(colours, _EDGE_BLUR), valid, step)
    fine, coarse = _blur(light, 1), _blur(light, 2)
    textures = [_blur(np.abs(light - fine), 2), _blur(np.abs(fine - coarse), 4)]
    # Contrast with the surroundings fades away from an edge. Spread, it tells a thing from its
    # background even where both are equally bright, as in relief and phase-contrast images.
    contrast = fine - _surround(light, valid)
    signed, size = spread(np.stack([contrast, np.abs(contrast)]), down, along, _FAR_LEVELS)
    return np.concatenate(
        [
            colours,
            spread(colours, down, along, _NEAR_LEVELS),
            _surround(colours, valid),
            *(np.log(_SMOOTH + texture) for texture in textures),
            *(_slope(light, axis) for axis in (-2, -1)),
            *_blobs(_blur(light, _BLOB_BLUR)),
            signed / (size + 0.1),
        ]
    )


def _blur(planes: Floats, sigma: float) -> Floats:
    return gaussian_blur(planes, (0, sigma, sigma))


def _surround(planes: Floats, valid: Booleans | None) -> Floats:
    if valid is None:
        return _blur(planes, _SURROUND_BLUR)
    weights = _blur(valid[None].astype(np.float32), _SURROUND_BLUR)
    return _blur(planes * valid, _SURROUND_BLUR) / np.maximum(weights, 1e-6)


def _squared_steps(planes: Floats, axis: int) -> Floats:
    return np.square(np.diff(planes, axis=axis)).sum(axis=0)


def _links(guide: Floats, valid: Booleans | None, step: float) -> tuple[Floats, Floats]:
    down, along = (
        np.exp(-np.minimum(_squared_steps(guide, axis) / (_EDGE_STEPS * step) ** 2, 20))
        for axis in (-2, -1)
    )
    if valid is not None:
        down *= valid[:, 1:] & valid[:, :-1]
        along *= valid[..., 1:] & valid[..., :-1]
    return down, along


def _slope(planes: Floats, axis: int) -> Floats:
    return np.gradient(planes, axis=axis) if planes.shape[axis] > 1 else np.zeros_like(planes)


def _blobs(light: Floats) -> tuple[Floats, Floats]:
    """How much a place curves up, and down, in every direction. An edge does neither."""
    slope_y, slope_x = _slope(light, -2), _slope(light, -1)
    yy, xy, xx = _slope(slope_y, -2), _slope(slope_y, -1), _slope(slope_x, -1)
    mean, spare = (xx + yy) / 2, np.sqrt(np.square((xx - yy) / 2) + np.square(xy))
    return np.maximum(mean - spare, 0), np.minimum(mean + spare, 0)
