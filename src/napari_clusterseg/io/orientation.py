"""Turn arrays the way that their files say: upright, and like the image that they go with."""

import itertools
from collections import deque
from dataclasses import replace
from typing import TypeAlias

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.stored import StoredImage

Like: TypeAlias = StoredImage | Calibration | None
"""The image that another array goes with. A layer has only its calibration, and the usual order."""

_last_read: deque[tuple[str, Calibration]] = deque(maxlen=1)
_FLIPPED = {2: "X", 3: "YX", 4: "Y", 6: "X", 7: "YX", 8: "Y"}
"""By the orientation of EXIF and TIFF, in which 5 to 8 first exchange rows and columns."""


def upright(array: AnyArray, axes: str, orientation: int) -> AnyArray:
    order = axes.translate(str.maketrans("YX", "XY")) if 5 <= orientation <= 8 else axes
    return _rearranged(array, axes, order, _FLIPPED.get(orientation, ""))


def as_stored(array: AnyArray, axes: str, orientation: int) -> AnyArray:
    """Undo `upright`."""
    return upright(array, axes, {6: 8, 8: 6}.get(orientation, orientation))


def upright_calibration(calibration: Calibration, orientation: int) -> Calibration:
    """Also its own inverse."""
    swap = {"Y": "X", "X": "Y"} if 5 <= orientation <= 8 else {}
    scale = {swap.get(axis, axis): step for axis, step in calibration.scale.items()}
    return calibration.model_copy(update={"scale": scale})


def _rearranged(array: AnyArray, axes: str, order: str, flipped: str) -> AnyArray:
    """Axis `order[n]` becomes `axes[n]`. Then those named in `flipped` are reversed."""
    if order != axes:
        array = array.transpose([axes.index(axis) for axis in order])
    reversal = tuple(slice(None, None, -1 if axis in flipped else 1) for axis in axes)
    return array[reversal] if flipped else array


def aligned(stored: StoredImage, like: Like) -> StoredImage:
    """With its axes in the order and direction of an image on the same grid of the world."""
    if isinstance(like, StoredImage):
        return _in_order_of(aligned(stored, like.calibration), like)
    if like is None or like.affine is None or stored.calibration.affine is None:
        return stored
    order, flipped, lies_on_it = _turn(stored, like)
    is_turned = order != stored.axes or bool(flipped)
    if not lies_on_it:
        # Scripts often save a truth with a made-up matrix, whose origin is 0.
        are_placed = all(np.array(each.affine)[:3, 3].any() for each in (stored.calibration, like))
        if is_turned or are_placed:
            notices.warn(
                f"{stored.name} has another {'orientation' if is_turned else 'position'} than its "
                "image, and does not lie on it. They are paired as stored; check that they match."
            )
    if not (is_turned and lies_on_it):
        return stored
    return replace(_rearranged_image(stored, order, flipped), calibration=like)


def _turn(stored: StoredImage, image: Calibration) -> tuple[str, str, bool]:
    """The order and flips that take it to the image's grid, and whether it then lies on that."""
    spatial = [axis for axis in "XYZ" if axis in stored.axes]
    kept = [*map("XYZ".index, spatial), 3]
    own, theirs = np.array(stored.calibration.affine), np.array(image.affine)
    to_own = (np.linalg.pinv(own) @ theirs)[np.ix_(kept, kept)][:-1]
    sources = np.abs(to_own[:, :-1]).argmax(axis=0)
    signs = np.sign(to_own[sources, range(len(spatial))])
    last = [stored.data.shape[stored.axes.index(spatial[at])] - 1 for at in sources]
    corners = np.array(list(itertools.product(*((0, end) for end in last))))
    found = (corners @ to_own[:, :-1].T + to_own[:, -1])[:, sources]
    expected = np.where(signs > 0, corners, last - corners)
    source_of = {axis: spatial[at] for axis, at in zip(spatial, sources, strict=True)}
    return (
        "".join(source_of.get(axis, axis) for axis in stored.axes),
        "".join(axis for axis, sign in zip(spatial, signs, strict=True) if sign < 0),
        len(set(sources)) == len(spatial) and np.abs(found - expected).max() <= 0.5,
    )


def _rearranged_image(stored: StoredImage, order: str, flipped: str = "") -> StoredImage:
    data, *levels = (
        _rearranged(level, stored.axes, order, flipped) for level in (stored.data, *stored.levels)
    )
    return replace(stored, data=data, levels=tuple(levels))


def _in_order_of(stored: StoredImage, image: StoredImage) -> StoredImage:
    """Such as a truth stored XYZ, for an image stored ZYX. Any channels go last."""
    own, theirs = stored.label_axes, image.label_axes
    # TIFF and PNG call their last two axes Y and X, whatever array was written to them.
    are_named = own[-2:] == theirs[-2:] or (stored.calibration.affine and image.calibration.affine)
    if own == theirs or not are_named or stored.sizes != image.sizes:
        return stored
    order = theirs + "C" * ("C" in stored.axes)
    return replace(_rearranged_image(stored, order), axes=order)


def warn_if_turned(stored: StoredImage, is_image: bool = True) -> None:
    """Arrays know nothing of their orientation, so the reader is the last that can tell."""
    if stored.calibration.affine is None:
        return
    for name, earlier in tuple(_last_read):
        order, flipped, lies_on_it = _turn(stored, earlier)
        if lies_on_it and (flipped or order != stored.axes):
            notices.warn(
                f"{stored.name} covers the same space as {name}, which was read before, in another "
                "orientation. To use them together, read it with like= that image."
            )
    if is_image:
        _last_read.append((stored.name, stored.calibration))
