"""Read files whose pixels are numbers rather than intensities: labels, truths, masks and hints."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.io.formats import suffix_of
from napari_clusterseg.io.images import (
    Entry,
    are_slices,
    list_entries,
    matching_entries,
    only_entry,
    reading,
)
from napari_clusterseg.io.orientation import Like, warn_if_turned
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.metrics.colours import (
    LIKE_A_PICTURE,
    census,
    colors_as_ids,
    cut_if_soft,
    is_picture,
)


def read_labels(
    path: str | Path, series: str | int | None = None, like: Like = None
) -> StoredImage:
    """Read labels, a truth, a mask or hints as the numbers that their file means.

    A palette gives its indices, each colour becomes one number, and transparent pixels are 0.

    Parameters
    ----------
    path, series
        As for `read_image`.
    like : StoredImage, optional
        Their image, whose orientation and order of axes they take.

    Returns
    -------
    StoredImage
        Its `data` has no channels.

    Examples
    --------
    >>> import PIL.Image
    >>> PIL.Image.fromarray(np.uint8([[[255, 0, 0, 255], [9, 9, 9, 0]]])).save("layer.png")
    >>> list(map(hex, read_labels("layer.png").data[0]))
    ['0xff0000', '0x0']
    """
    entries = list_entries(path, as_labels=True)
    if series is None and are_slices([entry.series for entry in entries]):
        entries = list_entries(path, as_labels=True, axes="Q" + entries[0].series.axes)
    entry = only_entry(matching_entries(entries, series))
    if entry.series.nodata == 0:  # 0 is the background of labels anyway.
        entry = replace(entry, series=replace(entry.series, nodata=None))
    stored = entry.read(axes=_axes_of(entry), rgb=False, like=like)
    if like is None:
        warn_if_turned(stored, is_image=False)
    if "C" not in stored.axes:
        return stored
    picture = np.moveaxis(stored.data, stored.axes.index("C"), -1)
    ids = colors_as_ids(without_nan(picture), entry.series.has_alpha)
    return replace(stored, data=ids, axes=stored.label_axes, levels=())


def read_to_score(path: Path, series: str | int | None = None, like: Like = None) -> StoredImage:
    """Labels to score. Another program may have blurred its mask, like a truth's."""
    stored = read_labels(path, series, like)
    if stored.note or stored.data.dtype.kind not in "iu":
        return stored
    if (cut := cut_if_soft(stored.data, *census(stored.data))) is not None:
        return replace(stored, data=cut, levels=())
    if is_picture(stored.data, allows_noise=True):
        notices.warn(f"{path.name} {LIKE_A_PICTURE} Each value is scored as a label.")
    return stored


def without_nan(numbers: AnyArray) -> AnyArray:
    return np.where(np.isnan(numbers), 0, numbers) if numbers.dtype.kind == "f" else numbers


def _axes_of(entry: Entry) -> str | None:
    """Labels have no channels but colours, so any other axis is a stack's, whatever its name."""
    letters, shape = entry.layout()
    if "S" in letters:
        colours = letters.index("S")
    elif letters[-1] in "QC" and len(shape) > 2 and shape[-1] in (3, 4):
        colours = len(shape) - 1
    else:
        colours = None
    others = letters if colours is None else letters[:colours] + letters[colours + 1 :]
    if set(others) <= set("TZYX"):
        return None
    if len(others) > 4:
        raise ValueError(f"{entry.path} has the shape {shape}. Labels have at most T, Z, Y and X.")
    names = "TZYX"[-len(others) :]
    return names if colours is None else f"{names[:colours]}C{names[colours:]}"


def read_guide(path: Path, name: str, series: str | int | None, like: Like = None) -> AnyArray:
    """The "mask", "hints" or "superpixels" of `segment`."""
    if suffix_of(path) in (".jpg", ".jpeg"):
        if name != "mask":
            raise ValueError(f"JPEG has blurred the numbers of {path}. Save the {name} as PNG.")
        stored = only_entry(list_entries(path)).read()
        brightest = stored.data.max(-1) if "C" in stored.axes else stored.data
        if brightest.min() < brightest.max() / 8:  # Without black, it is refused below.
            return brightest > brightest.max() / 2
    numbers = without_nan(read_labels(path, series, like).data)
    if numbers.dtype.kind == "f" and (numbers % 1 == 0).all():
        numbers = numbers.astype(np.int64)  # Fiji's only 32-bit type is float.
    if name != "mask":
        return numbers
    if numbers.all() and numbers.min() != numbers.max():
        raise ValueError(
            f"The mask {path} has no pixel that is 0, black or transparent, so it does not say "
            "which part to leave out. Make that part 0."
        )
    greys = numbers
    if numbers.dtype.kind == "f":  # such as probabilities
        greys = np.rint(abs(numbers) * (255 / abs(numbers).max())).astype(np.uint8)
    cut = cut_if_soft(greys, *census(greys)) if greys.dtype.kind in "iu" else None
    return numbers != 0 if cut is None else cut > cut.min()


def read_truth(
    path: str | Path, series: str | int | None = None, like: Like = None
) -> list[AnyArray]:
    """One array for each person who drew a truth: a BSDS .mat file has several, an image one."""
    path = Path(path)
    if path.suffix.lower() != ".mat":
        return [read_labels(path, series, like).data]
    from pymatreader import read_mat

    with reading(path):
        people = read_mat(path, variable_names=["groundTruth"]).get("groundTruth")
        if people is None:
            raise ValueError('It has no "groundTruth" variable, as the BSDS truths do.')
        people = people if isinstance(people, list) else [people]
        return [np.asarray(person["Segmentation"]) for person in people]
