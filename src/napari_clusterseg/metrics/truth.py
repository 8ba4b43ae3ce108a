"""What a truth array means: classes, a mask or object ids."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeAlias, get_args

import numpy as np

from napari_clusterseg.arrays import AnyArray
from napari_clusterseg.image import as_array
from napari_clusterseg.metrics.overlap import Overlap

Reading: TypeAlias = Literal["auto", "classes", "mask", "objects"]
Ignored: TypeAlias = float | str | Sequence[float | str] | None

_GLANCE = 2**22  # pixels looked at to judge how large the labelled things are


def colors_as_ids(picture: AnyArray) -> AnyArray:
    """One number a pixel from (..., channels): its grey if all is grey, else 0xRRGGBB."""
    red = picture[..., 0]
    if picture.shape[-1] < 3 or bool((picture[..., 1:3] == picture[..., :1]).all()):
        return red
    if picture.dtype.kind == "f" and picture.max() <= 1:
        picture = np.rint(picture * 255)
    base = 256 if picture.max() < 256 else 65536
    red, green, blue = (picture[..., channel].astype(np.int64) for channel in range(3))
    return (red * base + green) * base + blue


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


def _ignored_values(ignore: Ignored) -> list[int]:
    if isinstance(ignore, str):
        ignore = re.findall(r"[^\s,;]+", ignore)
    values = []
    for each in np.array([] if ignore is None else ignore, dtype=object).ravel():
        try:
            is_color = isinstance(each, str) and re.fullmatch("#[0-9a-fA-F]{6}", each)
            number = int(each[1:], 16) if is_color else float(each)
            if number != int(number):
                raise ValueError
        except (TypeError, ValueError, OverflowError):
            raise ValueError(
                f"Cannot ignore {each!r}. Give whole numbers, such as 255, or colours as #rrggbb."
            ) from None
        values.append(int(number))
    return values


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


def _has_soft_edges(values: np.ndarray, sizes: np.ndarray) -> bool:
    """Whether this is a 0/255 mask that JPEG or resizing has blurred."""
    white, grey = sizes @ (values >= 240), sizes @ ((values >= 16) & (values < 240))
    return values[0] == 0 and values[-1] == 255 and values[-2] >= 240 and white > grey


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
        array = as_array(truth, "truth")
        if len(shape) > 1 and array.shape[:-1] == shape and array.shape[-1] <= 4:
            array = colors_as_ids(array)
        check_shape(array.shape, shape)
        array, known = whole_numbers(array, "truth")
        ignored = _ignored_values(ignore)
        for value in ignored:
            known = both(known, array != value)
        census = Overlap.count(array, array, known)
        values, sizes = census.truth_values, census.truth_sizes
        if len(values) == 0:
            raise ValueError("All of the truth is ignored or not finite: nothing is left to score.")

        if reading in ("auto", "mask") and _has_soft_edges(values, sizes):
            reading, array = "mask", (array >= 128).astype(np.uint8)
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
        return cls(array, known, reading, n_classes, f"Truth read as {description}.")

    @property
    def classes(self) -> AnyArray:
        """What pixels are scored against: the values, or the foreground of object ids."""
        return (self.values != 0).astype(np.uint8) if self.reading == "objects" else self.values


def check_shape(truth: tuple[int, ...], labels: tuple[int, ...]) -> None:
    if truth != labels:
        raise ValueError(
            f"The truth has shape {truth} and the labels have shape {labels}. "
            "Choose the truth of this image, at the same size."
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


def describe(truths: Sequence[Truth]) -> str:
    if len(truths) == 1:
        return truths[0].description
    return f"Mean over {len(truths)} truths. First: {truths[0].description}"
