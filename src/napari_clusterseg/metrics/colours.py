"""Labels that were painted: one number for each colour, whatever softened their edges.

And pictures, which are no labels.
"""

import itertools
from functools import reduce

import numpy as np

from napari_clusterseg.core.arrays import AnyArray, Floats, is_lazy
from napari_clusterseg.core.image import is_grey
from napari_clusterseg.metrics.overlap import Overlap

_PAINTED_BLACK = 2**24  # One more than white, because 0 stands for the unpainted pixels.
_MOST_PAINTS = 16
_FEWEST_BLENDS = 3
_APART = 48  # Two paints differ by this much, of 255.
_SAME_PAINT = 8
_EDGE = 3  # pixels on either side of a soft edge
_OFF_BLEND = 0.15  # how far a blend may lie off the line between two paints, of its length
_LUMA = np.array([0.299, 0.587, 0.114])
_GLANCE = 1024  # pixels along a side, and the fewest in all, that tell labels from a picture
_MOST_BORDER = 0.4  # of a label's pixels; real truths have up to 0.27, and pictures 0.7 or more
FEWEST_GREYS, _LEAST_CORRELATION = 24, 0.3  # between neighbours, in a picture
LIKE_A_PICTURE = (
    "looks like an image, or like labels that JPEG or resizing has blurred: its values are strewn "
    "among each other."
)


def middle_of(array: AnyArray) -> np.ndarray:
    """The middle of its middle plane."""
    *leading, height, width = array.shape
    sides = (slice(max(0, n - _GLANCE) // 2, (n + _GLANCE) // 2) for n in (height, width))
    return np.asarray(array[*(n // 2 for n in leading), *sides])


def is_picture(numbers: AnyArray, *, allows_noise: bool) -> bool:
    """Grey levels are strewn among each other, as labels are not.

    So are the classes of a noisy image, which are few, and random numbers, which show no shapes.
    """
    plane = middle_of(numbers)
    rows = plane[:: 1 + plane.size // 2**17]
    left, right = rows[:, :-1], rows[:, 1:]
    if np.count_nonzero(is_pair := (left != 0) & (right != 0)) < _GLANCE * len(rows) / len(plane):
        return False
    differs = (left != right)[is_pair]
    values, owners = np.unique(left[is_pair], return_inverse=True)
    if np.median(np.bincount(owners, differs) / np.bincount(owners)) <= _MOST_BORDER:
        return False
    if allows_noise and (
        len(values) < FEWEST_GREYS
        or np.corrcoef(left[is_pair], right[is_pair])[0, 1] < _LEAST_CORRELATION
    ):
        return False
    from skimage.measure import label

    # The pieces of a noisy segmentation are as small, but each has a number of its own.
    n_pieces = label(plane, connectivity=1).max()
    return bool(differs.mean() > 0.9 or n_pieces >= 2 * len(np.unique(plane)))


def has_colour(picture: AnyArray) -> bool:
    return picture.shape[-1] >= 3 and not is_grey(np.moveaxis(picture, -1, 0))


def colors_as_ids(picture: AnyArray, has_alpha: bool = False) -> AnyArray:
    """One number a pixel from (..., channels): its grey if all is grey, else 0xRRGGBB.

    With `has_alpha`, the last channel says where there is paint, and other pixels are 0.
    """
    if picture.dtype.kind == "f" and (absent := np.isnan(picture).any(-1, keepdims=True)).any():
        # `read_image` gives NaN for a transparent pixel.
        colours = np.where(absent, 0, picture[..., : -1 if has_alpha else None])
        picture, has_alpha = np.concatenate([colours, ~absent], axis=-1), True
    if not has_alpha:
        return _packed(picture) if has_colour(picture) else picture[..., 0]
    alpha = picture[..., -1]
    painted = alpha >= alpha.max() / 2
    if painted.all():
        return colors_as_ids(picture[..., :-1])
    return only_painted(colors_as_ids(picture[..., :-1] * painted[..., None]), painted)


def only_painted(ids: AnyArray, painted: AnyArray) -> AnyArray:
    """0 where nothing is painted. Black paint then needs another number."""
    black = painted & (ids == 0)
    # Where black outweighs the transparent pixels, it is the background of the other colours.
    if black.any() and (black.sum() < (~painted).sum() or not ids[painted].any()):
        ids = np.where(black, np.int64(_PAINTED_BLACK), ids)
    return ids * painted


def _packed(picture: AnyArray) -> AnyArray:
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = np.rint(picture * 255)
    base = 256 if picture.max() < 256 else 65536
    red, green, blue = (picture[..., channel].astype(np.int64) for channel in range(3))
    ids = (red * base + green) * base + blue
    if ids.ndim < 2:
        return ids
    values, sizes = census(ids)
    colours = np.stack([values // base**2, values // base % base, values % base], axis=1)
    if (paints := paints_of(ids, values, sizes, colours := colours * (255 / (base - 1)))) is None:
        return ids

    def sharpened(block: np.ndarray) -> np.ndarray:
        return values[paints][np.searchsorted(values, block)]

    sharp = ids.map_blocks(sharpened, meta=ids._meta) if is_lazy(ids) else sharpened(ids)
    is_stray = np.linalg.norm(colours - colours[paints], axis=1) > _APART / 2
    return ids if _is_photograph(ids, sharp, values, paints, is_stray) else sharp


def _is_photograph(
    ids: AnyArray, sharp: AnyArray, values: np.ndarray, paints: np.ndarray, is_stray: np.ndarray
) -> bool:
    """Whether colours stray from their paints away from all edges, where nothing is blended."""
    inner, before, after = slice(_EDGE, -_EDGE), slice(-2 * _EDGE), slice(2 * _EDGE, None)
    around = (before, inner), (after, inner), (inner, before), (inner, after)
    is_deep = reduce(np.logical_and, (sharp[..., inner, inner] == sharp[..., *a] for a in around))
    if not is_deep.any():
        return False
    deep, counts = census(ids[..., inner, inner], is_deep)
    at = np.searchsorted(values, deep)
    totals, strays = (np.bincount(paints[at], each) for each in (counts, counts * is_stray[at]))
    has_false_paint = ((totals > 100) & (strays > 0.7 * totals)).any()
    return bool(has_false_paint or strays.sum() > totals.sum() / 4)


def census(ids: AnyArray, where: AnyArray | None = None) -> tuple[np.ndarray, Floats]:
    """The sorted values of whole numbers, in memory or lazy, and how many pixels each has."""
    overlap = Overlap.count(ids, ids, where)
    return overlap.truth_values, overlap.truth_sizes


def cut_if_soft(greys: AnyArray, values: np.ndarray, sizes: Floats) -> AnyArray | None:
    """Two greys, each pixel as the nearer one. None unless JPEG or resizing has blurred them."""
    top = values[-1]
    if values[0] < 0 or len(values) < 3 or not _APART < top <= 65535:  # Beyond it lie colours.
        return None
    shown, dark, light = values * (255 / top), 0, top
    if 255 < top < 65535 and not _is_mostly(dark, light, values, sizes):
        return None  # It spares the numbers of many objects a search for paints.
    white, grey = sizes @ (shown >= 240), sizes @ ((shown >= 16) & (shown < 240))
    # JPEG leaves specks far from any edge, which only their brightness tells from labels.
    if not (values[0] == 0 and top == 255 and shown[-2] >= 240 and white > grey):
        paints = paints_of(greys, values, sizes, shown[:, None]) if greys.ndim > 1 else None
        if paints is None or len(set(paints)) != 2:
            return None
        dark, light = values[np.unique(paints)]
        dark *= dark > _SAME_PAINT * top / 255  # JPEG may lift black a little.
        if not _is_mostly(dark, light, values, sizes):
            return None  # It is a picture, whose greys between the two are no mere edges.
    return np.where(greys > (int(dark) + int(light)) / 2, light, dark)


def _is_mostly(dark: int, light: int, values: np.ndarray, sizes: Floats) -> bool:
    """Whether each of two greys has a third as many pixels as all others, or more."""
    is_paint = [abs(values - each) <= 0.15 * (light - dark) for each in (dark, light)]
    return bool(3 * min(is_paint @ sizes) > sizes @ ~np.logical_or(*is_paint))


def paints_of(
    ids: AnyArray, values: np.ndarray, sizes: np.ndarray, colours: Floats
) -> np.ndarray | None:
    """For each of the `values`, the position of the paint that it is a soft edge of.

    None unless the picture is a few flat paints, and blends of two where they meet. `sizes` and
    `colours`, in 0..255, are those of the sorted `values`.
    """
    if len(values) < 2 + _FEWEST_BLENDS or min(ids.shape[-2:]) < 3:
        return None
    inner = ids[..., 1:-1, 1:-1]
    around = ids[..., :-2, 1:-1], ids[..., 2:, 1:-1], ids[..., 1:-1, :-2], ids[..., 1:-1, 2:]
    flat, counts = census(inner, reduce(np.logical_and, (inner == each for each in around)))
    flat_sizes = np.zeros(len(values))
    flat_sizes[np.searchsorted(values, flat)] = counts
    paints: list[int] = []
    distance = np.full(len(values), np.inf)
    while len(paints) <= _MOST_PAINTS and (distance > _APART).any():
        claims = flat_sizes * (distance > _APART)
        if len(paints) > 1 and not claims.any():
            break
        # Lines that are too thin to be flat anywhere show their paint at their middle.
        paints.append(int((claims if claims.any() else distance).argmax()))
        distance = np.minimum(distance, np.linalg.norm(colours - colours[paints[-1]], axis=1))
    is_blend = distance > _SAME_PAINT
    if not 2 <= len(paints) <= _MOST_PAINTS or is_blend.sum() < _FEWEST_BLENDS:
        return None
    if flat_sizes[is_blend].sum() > 0.02 * sizes[is_blend].sum():
        return None  # Colours that fill areas are labels, however alike.
    on_blend = np.isin(inner, values[is_blend])
    on_slope = reduce(np.logical_or, ((a != inner) & (a != values[paints[0]]) for a in around))
    if 2 * np.count_nonzero(on_blend & on_slope) < np.count_nonzero(on_blend):
        return None  # So are specks that touch only the background.
    off, nearest = np.full(len(values), np.inf), np.zeros(len(values), int)
    is_explained = np.zeros(len(values), bool)
    # JPEG and WebP blur hue further than brightness, so each may be a blend of its own.
    parts = _luma_and_chroma(colours) if colours.shape[1] == 3 else ()
    for first, second in itertools.combinations(paints, 2):
        line, offsets = colours[second] - colours[first], colours - colours[first]
        along, rest = _along(offsets, line)
        length = np.linalg.norm(line)
        aside = np.linalg.norm(rest, axis=1) / length
        nearest = np.where(aside < off, np.where(along < 0.5, first, second), nearest)
        off = np.minimum(off, aside)
        if parts:
            luma, chroma = (_along(p - p[first], p[second] - p[first])[1] for p in parts)
            is_explained |= np.linalg.norm(luma + chroma, axis=1) <= _OFF_BLEND * length
    is_odd = is_blend & (off > _OFF_BLEND) & ~is_explained
    return nearest if sizes @ is_odd < 0.2 * sizes[is_blend].sum() else None


def _along(offsets: Floats, line: Floats) -> tuple[Floats, Floats]:
    """How far along the line each lies, in 0..1, and what is left of it from there."""
    along = (offsets @ line / max(float(line @ line), 1)).clip(0, 1)
    return along, offsets - along[:, None] * line


def _luma_and_chroma(colours: Floats) -> tuple[Floats, Floats]:
    """As colours that add up to these."""
    luma = (colours @ _LUMA)[..., None] * np.ones(3)
    return luma, colours - luma
