"""What a truth array means: classes, a mask or object ids."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import as_array
from napari_clusterseg.metrics import colours
from napari_clusterseg.metrics.colours import census, colors_as_ids, cut_if_soft, has_colour

Reading: TypeAlias = Literal["auto", "classes", "mask", "objects"]
Ignored: TypeAlias = float | str | Sequence[float | str] | None

_FEW_CLASSES = 64
_GLANCE = 2**22  # pixels looked at to judge how large the labelled things are


def as_labels(given: Any, name: str) -> AnyArray:
    """The numbers of an array or a result. Names, one for each row of a table, are numbered."""
    if not hasattr(given, "shape"):
        given = getattr(given, "labels", given)
    if np.ndim(given) == 1 and len(given) and all(isinstance(each, str) for each in given):
        return np.unique(np.asarray(given, str), return_inverse=True)[1] + 1
    return as_array(given, name)


def whole_numbers(array: AnyArray, name: str) -> tuple[AnyArray, AnyArray | None]:
    """Labels as integers, and where they are finite if that is not everywhere."""
    if array.dtype.kind == "b":
        return array.astype(np.uint8), None
    if array.dtype.kind != "f":
        return array.astype(np.int64) if array.dtype == np.uint64 else array, None
    finite = np.isfinite(array)
    array = np.where(finite, array, 0)
    if bool((array != np.rint(array)).any()):
        raise ValueError(
            f"There are fractions in the {name}, as in an image or a probability map. "
            "Labels are whole numbers: threshold it or choose another array."
        )
    return array.astype(np.int64), None if bool(finite.all()) else finite


def both(first: AnyArray | None, second: AnyArray | None) -> AnyArray | None:
    """Where two masks hold. None stands for everywhere."""
    return second if first is None else first if second is None else first & second


def _ignored_values(ignore: Ignored, in_color: bool) -> list[int]:
    if isinstance(ignore, str):
        ignore = re.findall(r"[^\s,;]+", ignore)
    given = np.array([] if ignore is None else ignore, dtype=object)
    if given.ndim > 1 or any(isinstance(each, bool) for each in given.flat):
        raise ValueError("ignore takes values of the truth. To leave out places, pass scored.")
    values = [_ignored_value(each, in_color) for each in given.flat]
    if in_color and len(values) in (3, 4) and max(values) <= 255:
        raise ValueError(f"To ignore the colour {values}, write it as #rrggbb.")
    return values


def _ignored_value(given: Any, in_color: bool) -> int:
    if isinstance(given, str) and re.fullmatch("#[0-9a-fA-F]{6}", given):
        is_grey = len(set(bytes.fromhex(given[1:]))) == 1
        return int(given[1:3] if is_grey and not in_color else given[1:], 16)
    with suppress(TypeError, ValueError):
        if float(given).is_integer():
            return int(float(given))
    raise ValueError(
        f"Cannot ignore {given!r}. Give whole numbers, such as 255, or colours as #rrggbb."
    )


def looks_like_objects(labels: AnyArray, values: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether these are many small things on a background of 0, rather than classes."""
    if labels.ndim < 2 or len(values) <= 3 or values[sizes.argmax()] != 0:
        return False
    if len(values) > 256:
        return True
    from scipy.ndimage import find_objects

    step = math.ceil((labels.size / _GLANCE) ** (1 / labels.ndim))
    glance = np.asarray(labels[(slice(None, None, step),) * labels.ndim])
    others = values[values != 0]
    numbered = (np.searchsorted(others, glance) + 1) * np.isin(glance, others)
    boxes = [glance[box].size for box in find_objects(numbered) if box]
    # A class is spread over the image. The fewer the labels, the smaller objects must be.
    return not boxes or bool(np.median(boxes) < glance.size / (8 if len(others) > 5 else 64))


@dataclass(frozen=True, eq=False)
class Truth:
    """A truth that has been read, so that many results can be scored against it."""

    values: AnyArray
    """Integers, in the labels' shape."""
    known: AnyArray | None
    """False where the truth is ignored or not finite. None if that is nowhere."""
    reading: Reading
    """The reading taken; never "auto"."""
    n_classes: int
    """How many labels a perfect result has: 2 for a mask, and for objects on their background."""
    description: str
    is_blurred: bool = False
    """Whether it is a mask whose soft edges were cut."""

    @classmethod
    def read(
        cls,
        truth: Any,
        shape: tuple[int, ...],
        reading: Reading = "auto",
        ignore: Ignored = None,
    ) -> Self:
        """Read the truth for labels of this shape. It may have colours along a further axis."""
        if reading not in get_args(Reading):
            raise ValueError(f"reading={reading!r} should be one of {get_args(Reading)}.")
        array, in_color = as_labels(truth, "truth"), False
        if array.shape[:-1] == shape and array.shape[-1] <= (4 if len(shape) > 1 else 1):
            in_color = has_colour(array)
            array = colors_as_ids(array, has_alpha=array.shape[-1] in (2, 4))
        check_shape(array.shape, shape)
        array, known = whole_numbers(array, "truth")
        ignored, has_gaps = _ignored_values(ignore, in_color), known is not None
        for value in ignored:
            known = both(known, array != value)
        values, sizes = census(array, known)
        if len(values) == 0:
            raise ValueError("All of the truth is ignored or not finite: nothing is left to score.")

        if has_gaps and len(values) == 1 and values[0] != 0:
            notices.warn(
                "The truth has one value, and its other pixels are absent, so they are not scored. "
                "If they are its background, set them to 0."
            )
        shown = array if known is None else array * known
        cut = None if reading == "objects" else cut_if_soft(shown, values, sizes)
        # A result's classes are strewn too, but they are numbered on from 1, or few.
        is_numbered = values[-1] <= len(values) and (values[0] == 1 or len(values) <= _FEW_CLASSES)
        is_many = len(values) >= colours.FEWEST_GREYS and not is_numbered
        may_be_picture = is_many and cut is None and array.ndim > 1
        if may_be_picture and reading != "mask" and colours.is_picture(shown, allows_noise=True):
            raise ValueError(
                f"The truth {colours.LIKE_A_PICTURE} Save it as PNG or TIFF, and resize it only by "
                'nearest neighbour. If all but its 0 is foreground, read it as "mask".'
            )
        if cut is not None and (greys := census(cut, known)[0])[0] and reading != "mask":
            reading, array, values, cut = "classes", cut, greys, None
        elif cut is not None and reading != "classes":
            reading, array = "mask", (cut > greys[0]).astype(np.uint8)
        elif reading == "auto" and looks_like_objects(array, values, sizes):
            reading = "objects"
        elif reading == "auto":
            reading = "mask" if len(values) == 2 and 0 in values else "classes"
        elif reading == "mask":
            array = (array != 0).astype(np.uint8)

        description = {
            "classes": f"{len(values):,} class{'es' if len(values) > 1 else ''}"
            + (", 0 among them" if 0 in values else ""),
            "mask": "a mask: foreground on a background of 0",
            "objects": f"{np.count_nonzero(values):,} objects: pixel scores are of the foreground",
        }[reading]
        description += f"; {', '.join(map(str, ignored))} ignored" if ignored else ""
        n_classes = len(values) if reading == "classes" else 2
        description = f"Truth read as {description}."
        return cls(
            array, known, reading, n_classes, description, cut is not None and reading == "mask"
        )

    @property
    def classes(self) -> AnyArray:
        """What pixels are scored against: the values, or the foreground of object ids."""
        return (self.values != 0).astype(np.uint8) if self.reading == "objects" else self.values


def check_shape(truth: tuple[int, ...], labels: tuple[int, ...]) -> None:
    if truth != labels:
        raise ValueError(
            f"The truth has shape {truth} and the labels have shape {labels}. "
            "Choose the truth of this image, at the same size."
            + " If its file holds several, give --series NUMBER."
            * (truth[1:] == labels)
        )


def read_truths(
    truth: Any, shape: tuple[int, ...], reading: Reading = "auto", ignore: Ignored = None
) -> list[Truth]:
    """Read one truth or a list of several people's, all in the same way."""
    is_several = isinstance(truth, list | tuple) and (
        not truth
        or isinstance(truth[0], Truth)
        or np.ndim(truth[0]) >= (len(shape) if isinstance(truth[0], list) else min(len(shape), 2))
    )
    given = list(truth) if is_several else [truth]
    if not given:
        raise ValueError("The list of truths is empty.")
    truths = [t if isinstance(t, Truth) else Truth.read(t, shape, reading, ignore) for t in given]
    for each in truths:
        check_shape(each.values.shape, shape)
    if len({each.reading == "objects" for each in truths}) > 1 and reading == "auto":
        return read_truths(given, shape, "objects", ignore)
    return truths


def shared_reading(truths: Iterable[Truth]) -> Reading:
    """The one reading for a folder's truths, each of which was read as it seemed alone."""
    votes: Counter[str] = Counter()
    for truth in truths:
        if truth.reading == "classes" and truth.n_classes == 1:
            continue
        votes["blurred" if truth.is_blurred else truth.reading] += 1
        # One or two objects, or a few large ones, look like a mask or like classes.
        votes["against"] += truth.reading != "objects" and not _may_be_objects(truth)
    if votes["objects"] >= max(votes["against"], 1):
        return "objects"
    if not votes:
        return "auto"
    return "classes" if votes["classes"] > votes["blurred"] else "mask"


def _may_be_objects(truth: Truth) -> bool:
    """Whether each value is one connected piece, on a background of 0."""
    from skimage.measure import label

    if truth.is_blurred or truth.values.size > 16 * _GLANCE or truth.values.ndim > 3:
        return False
    values = np.asarray(truth.values if truth.known is None else truth.values * truth.known)
    return not values.all() and label(values, return_num=True)[1] < truth.n_classes


def describe(truths: Sequence[Truth]) -> str:
    if len(truths) == 1:
        return truths[0].description
    return f"Mean over {len(truths)} truths. First: {truths[0].description}"
