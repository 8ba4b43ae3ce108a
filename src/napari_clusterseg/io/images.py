"""Read image files of any known format, with their axes and pixel size."""

import errno
import json
import math
from collections.abc import Container, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import ORDER, as_array, has_gaps, resolve_axes, with_gaps
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.io.calibration import unit_symbol
from napari_clusterseg.io.formats import format_of, stem_of, suffix_of
from napari_clusterseg.io.orientation import (
    Like,
    aligned,
    upright,
    upright_calibration,
    warn_if_turned,
)
from napari_clusterseg.io.stored import (
    ArrayOnDisk,
    FileChannel,
    Note,
    Series,
    StoredImage,
    UnreadableError,
)

LAZY_BYTES = 2**26
"""A larger image is read piece by piece, if its format allows."""
MAX_FILE_VALUES = 2**39
_CHUNK_VALUES = 2**21


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever a decoder raises; each has its own kinds of error."""
    try:
        yield
    except UnreadableError:
        raise
    except Exception as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            cause = "it needs more memory than is free. Save it as tiled TIFF or OME-Zarr."
        raise UnreadableError(f"Cannot read {path}. {cause[:1].upper()}{cause[1:]}") from error


@dataclass(frozen=True, eq=False)
class Entry:
    """One image of a file, not yet read."""

    path: Path
    series: Series
    position: dict[int, int]
    """Its place along the axes of the series that tell images apart."""
    number: int | None = None
    """From 1. None if it is the file's only image."""

    @property
    def name(self) -> str:
        return f"{self.number} {self.series.name}".strip() if self.number else ""

    @property
    def note(self) -> Note | None:
        with reading(self.path):
            return Note.checked(json.loads(self.series.note)) if self.series.note else None

    def read(
        self,
        *,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        unit: str | None = None,
        rgb: bool | None = None,
        lazy: bool | None = None,
        like: Like = None,
    ) -> StoredImage:
        """`read_image` documents the options."""
        series, note = self.series, self.note
        index, names = self._index(axes)
        if series.present is not None:
            index = self._cut_to_whole_frames(index, series.present)
        if series.guess and axes is None and rgb is None:
            notices.warn(f"{self.path.name} {series.guess}")
        with reading(self.path):
            data = _load(self.path, series.pixels, index, lazy)
            reduced = () if isinstance(data, np.ndarray) else series.levels
            levels = [data, *(_load(self.path, level, index, lazy=True) for level in reduced)]
            levels, names = self._without_absent(levels, index, names, keeps_alpha=rgb is False)
            levels = [upright(level, names, series.orientation) for level in levels]
            if note is not None and axes is None:
                levels, names = [_as_noted(level, names, note) for level in levels], note.axes
            data = levels[0]
        if rgb is None and "C" in names and data.shape[names.index("C")] in (3, 4):
            rgb = series.rgb
            if rgb and data.shape[names.index("C")] == 4:
                rgb = False  # The file does not call the fourth channel alpha.
        calibration = upright_calibration(series.calibration, series.orientation)
        # A note holds more than the format does, but other programs leave it as it was.
        is_resized = note is not None and math.prod(note.shape) != data.size
        if note is not None and not (is_resized or calibration.contradicts(note.calibration)):
            calibration = note.calibration
        if spacing is not None:
            calibration = calibration.with_spacing(spacing, names)
        if unit is not None:
            if spacing is None and calibration.unit not in (None, unit_symbol(unit)):
                raise ValueError(
                    f"The file's pixel size is in {calibration.unit}. "
                    f"To replace it, give --spacing in {unit} too."
                )
            calibration = calibration.with_unit(unit)
        name = f"{stem_of(self.path)} {self.name}".strip()
        channels = () if rgb else self._channels(index, names, data.shape)
        stored = StoredImage(
            data, names, name, rgb, calibration, self.name, note, (*levels[1:],), channels
        )
        return aligned(stored, like)

    def _channels(
        self, index: tuple[Any, ...], names: str, shape: Sequence[int]
    ) -> tuple[FileChannel, ...]:
        """The file's, unless the user's axes have made other channels."""
        channels, letters = self.series.channels, self._letters(index)
        if "C" not in names:
            return channels if len(channels) == 1 else ()
        at = names.index("C")
        return channels if letters[at : at + 1] == "C" and len(channels) == shape[at] else ()

    def _letters(self, index: tuple[Any, ...]) -> str:
        """The file's, for the axes that an index keeps."""
        taken = zip(self.series.axes, index, strict=True)
        return "".join(axis for axis, part in taken if isinstance(part, slice))

    def layout(self) -> tuple[str, tuple[int, ...]]:
        """The file's letters for its axes, and its shape, without the idle axes of length 1."""
        kept, series = self._kept_axes(), self.series
        return "".join(series.axes[at] for at in kept), tuple(series.pixels.shape[a] for a in kept)

    def _kept_axes(self, count: int | None = None) -> list[int]:
        """Those of length 1 go, unless `count` letters were given for all."""
        shape = self.series.pixels.shape
        kept = [at for at in range(len(shape)) if at not in self.position]
        idle = [at for at in kept if shape[at] == 1 and self.series.axes[at] not in "YX"]
        dropped = [] if count == len(kept) else idle[: max(0, len(kept) - 2)]
        return [at for at in kept if at not in dropped]

    def _index(self, given: str | None) -> tuple[tuple[Any, ...], str]:
        """What takes this image out of its series, and the axes of what that gives."""
        series, shape = self.series, self.series.pixels.shape
        kept = self._kept_axes(None if given is None else len(given))
        index: list[Any] = [
            slice(None) if at in kept else self.position.get(at, 0) for at in range(len(shape))
        ]
        sizes = [shape[at] for at in kept]
        letters = "".join(series.axes[at] for at in kept)
        names = _named(letters, sizes) if given is None else resolve_axes(sizes, given)
        return tuple(index), names

    def _without_absent(
        self, levels: list[AnyArray], index: tuple[Any, ...], names: str, keeps_alpha: bool
    ) -> tuple[list[AnyArray], str]:
        """Without alpha, and with NaN where the file marks pixels as absent."""
        series, letters = self.series, self._letters(index)
        if series.has_alpha and not keeps_alpha and names[letters.index("S")] == "C":
            before = (slice(None),) * letters.index("S")
            is_grey = levels[0].shape[len(before)] == 2
            colours, alpha = (0, 1) if is_grey else (slice(-1), slice(-1, None))
            is_cut_out = has_gaps(levels[-1][*before, alpha])
            levels = [
                with_gaps(level[*before, colours], level[*before, alpha] == 0)
                if is_cut_out
                else level[*before, colours]
                for level in levels
            ]
            if is_grey:
                names, letters = names.replace("C", ""), letters.replace("S", "")
        if series.visible is not None:
            visible = _load(self.path, series.visible, (...,), lazy=None)
            absent = visible[tuple(slice(None) if a in "YX" else None for a in letters)] == 0
            levels = [with_gaps(levels[0], absent)] if absent.any() else levels
        if series.nodata is not None and (levels[-1] == series.nodata).any():
            marks = [level == series.nodata for level in levels]
            if series.rgb and "C" in names:  # A colour may well lack one of red, green and blue.
                marks = [each.all(names.index("C"), keepdims=True) for each in marks]
            levels = list(map(with_gaps, levels, marks))
        return levels, names

    def _cut_to_whole_frames(self, index: tuple[Any, ...], present: np.ndarray) -> tuple[Any, ...]:
        """An acquisition that was stopped early promises more frames than it has."""
        own = present[index[: present.ndim]]
        if own.all():
            return index
        letters = self.layout()[0]
        if letters[0] in "TZ":
            planes = own.reshape(len(own), -1)
            n_whole = int(planes.all(1).argmin())
            if n_whole and not planes[n_whole + 1 :].any():
                what = "frames" if letters[0] == "T" else "slices"
                notices.warn(f"{self.path.name} ends after {n_whole} of its {len(own)} {what}.")
                at = index.index(slice(None))
                return (*index[:at], slice(n_whole), *index[at + 1 :])
        raise UnreadableError(
            f"Cannot read {self.path}. It is cut short, or other files of its set are gone: "
            f"{np.count_nonzero(~own):,} planes are missing."
        )


def _named(letters: str, shape: Sequence[int]) -> str:
    if set(letters) == {"Q"} and len(letters) <= 3:
        return resolve_axes(shape, None)
    names = letters.replace("S", "C")
    if names.count("Q") == 1:
        # Between a volume's depth and its rows, only channels are ever stored.
        guesses = "CT" if "Z" in names[: names.index("Q")] else "ZTC"
        names = names.replace("Q", next((a for a in guesses if a not in names), "Q"))
    if "Q" in names:
        raise ValueError(
            f"The file does not name the axes of its shape {tuple(shape)}. Give them, "
            f"such as --axes {ORDER[-len(shape) :]}, with letters from {ORDER}."
        )
    return resolve_axes(shape, names)


def _as_noted(array: AnyArray, names: str, note: Note) -> AnyArray:
    """Bring back the order of axes and the axes of length 1 that a format does not keep."""
    missing = "".join(axis for axis in note.axes if axis not in names)
    return array[(None,) * len(missing)].transpose([(missing + names).index(a) for a in note.axes])


def list_entries(
    path: str | Path, *, as_labels: bool = False, axes: str | None = None
) -> list[Entry]:
    """Every series and position of a file. `as_labels` keeps the indices of a palette.

    Series that are alike make one stack if `axes` has a letter more than each of them.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist.")
    reader = format_of(path)
    with reading(path):
        found = reader.open_series(path, as_labels)
        if not found:
            raise ValueError("It holds no image.")
    if axes is not None and are_slices(found) and len(axes) == len(found[0].axes) + 1:
        found = [_stacked(found)]
    entries = []
    for series in found:
        sizes = series.pixels.shape
        letters = [
            "Q" if size == 1 else axis for axis, size in zip(series.axes, sizes, strict=True)
        ]
        apart = [
            at
            for at, axis in enumerate(letters)
            if axis not in ORDER + "QS" or (axis == "C" and {"C", "S"} & set(letters[at + 1 :]))
        ]
        for place in np.ndindex(*(sizes[at] for at in apart)):
            if series.positions is None or place in series.positions:
                entries.append(Entry(path, series, dict(zip(apart, place, strict=True))))
    return [replace(e, number=n) for n, e in enumerate(entries, 1)] if entries[1:] else entries


def entries_among(path: Path, inputs: Container[Path], axes: str | None = None) -> list[Entry]:
    """A file's images, less those that start in another of these resolved paths."""

    def is_elsewhere(first: Path) -> bool:
        return first in inputs and first != path.resolve()

    # Listing a file opens its whole set, which for each file in turn would take quadratic time.
    if suffix_of(path).endswith((".tif", ".tiff")) and path.is_file():
        with reading(path):
            firsts = format_of(path).first_files(path)
        if firsts and all(map(is_elsewhere, firsts)):
            return []
    entries = list_entries(path, axes=axes)
    return [each for each in entries if not any(map(is_elsewhere, each.series.files[:1]))]


def are_slices(found: Sequence[Series]) -> bool:
    """Whether these could be one stack that was written piece by piece."""
    kinds = {(each.name, each.axes, each.pixels.shape, each.pixels.dtype) for each in found}
    return len(kinds) == 1 < len(set(found)) and not found[0].name


def _stacked(found: Sequence[Series]) -> Series:
    parts = tuple(series.pixels for series in found)
    shape, dtype, chunks = parts[0].shape, parts[0].dtype, getattr(parts[0], "chunks", None)
    read = partial(_read_stacked, parts)
    pixels = ArrayOnDisk((len(parts), *shape), dtype, read, chunks and (1, *chunks))
    return replace(found[0], pixels=pixels, axes="Q" + found[0].axes, levels=(), visible=None)


def _read_stacked(parts: tuple[Any, ...], index: Any) -> np.ndarray:
    first, *rest = (slice(None), slice(None)) if index is ... else index
    if not isinstance(first, slice):
        return parts[first][tuple(rest)]
    return np.stack([part[tuple(rest)] for part in parts[first]])


def choose_entries(entries: Sequence[Entry], series: str | int | None) -> list[Entry]:
    """The entry with this number (from 1) or name; all of them for None."""
    if series is None:
        return list(entries)
    for number, entry in enumerate(entries, 1):
        if str(series) in (str(number), entry.name, entry.series.name):
            return [entry]
    raise ValueError(f"{entries[0].path} has no series {series}. It has: {_listed(entries)}.")


def matching_entries(entries: Sequence[Entry], series: str | int | None) -> list[Entry]:
    """Of a file that goes with a series of another. Its only image goes with any."""
    return choose_entries(entries, series if entries[1:] else None)


def only_entry(entries: Sequence[Entry], other_way: str = "") -> Entry:
    if len(entries) > 1:
        is_stack = are_slices([entry.series for entry in entries])
        as_stack = " If they are one stack, name its axes, such as --axes ZYX." * is_stack
        raise ValueError(
            f"{entries[0].path} holds {len(entries)} images: {_listed(entries)}. "
            f"Choose one with --series NUMBER{other_way}.{as_stack}"
        )
    return entries[0]


def _listed(entries: Sequence[Entry]) -> str:
    return ", ".join(e.name or "1" for e in entries[:20]) + (", ..." if len(entries) > 20 else "")


def read_image(path: str | Path, *, series: str | int | None = None, **options: Any) -> StoredImage:
    """Read a file's image, with its axes and calibration. A large one stays on disk.

    Parameters
    ----------
    path : str or Path
        The suffix gives the format.
    series : int or str, optional
        Of a file with several series, positions or wells: a number from 1, or a name.
    **options
        `axes`, `spacing`, `unit` and `rgb` replace what the file says, as "ZYX", (2, 0.5, 0.5),
        "um" and False do. `lazy` forces a dask array (True) or a NumPy array (False).
        `like` is an image that this one goes with: where both files give an orientation, this
        one is turned to match. For a truth, a mask or hints, use `read_labels`.

    Returns
    -------
    StoredImage
        Pass it to `segment` or `find_objects`, which take its `data`, `axes`, `spacing`, `rgb` and
        `channel_names`. If the file marks pixels as absent, `data` holds floats, with NaN there.

    Examples
    --------
    >>> import tifffile
    >>> tifffile.imwrite("stack.tif", np.ones((5, 40, 48), "uint8"))
    >>> stored = read_image("stack.tif", spacing=(2, 0.5, 0.5), unit="um")
    >>> stored.axes, stored.data.shape, stored.calibration.unit
    ('ZYX', (5, 40, 48), 'µm')
    """
    entries = list_entries(path, axes=options.get("axes"))
    stored = only_entry(choose_entries(entries, series)).read(**options)
    warn_if_turned(stored)
    return stored


def image_arguments(image: Any, per_slice: bool = False, **given: Any) -> dict[str, Any]:
    """For `Image.from_array`, from an array, a `StoredImage` or a path. What is given wins."""
    given = {name: value for name, value in given.items() if value is not None}
    if isinstance(image, str | Path):
        image = read_image(image, axes=given.pop("axes", None), rgb=given.pop("rgb", None))
    if not isinstance(image, StoredImage):
        return {"data": as_array(image, "image"), **given}
    stated = image.arguments(per_slice)
    if given.get("axes", image.axes).upper() != image.axes:
        raise ValueError(f"It was read with axes {image.axes}. Give other axes to `read_image`.")
    if "spacing" in given or not image.calibration.scale:  # A recipe may supply one.
        del stated["spacing"], stated["unit"]
    return stated | given


def read_all_series(path: str | Path, **options: Any) -> list[StoredImage]:
    return [entry.read(**options) for entry in list_entries(path)]


def _load(path: Path, pixels: Any, index: tuple[Any, ...], lazy: bool | None) -> AnyArray:
    """`pixels[index]`. Left unset, `lazy` goes by size."""
    shape, itemsize = pixels.shape, np.dtype(pixels.dtype).itemsize
    what = f"An image of shape {shape}"
    if math.prod(shape) > MAX_FILE_VALUES:
        raise ValueError(f"{what} is past the limit of {MAX_FILE_VALUES:,} values.")
    pieces = getattr(pixels, "chunks", None)
    advice = "Save it as tiled TIFF or OME-Zarr, which are read piece by piece."
    if pieces is None or (math.prod(shape) * itemsize <= LAZY_BYTES and not lazy):
        require_memory(2 * math.prod(shape) * itemsize, what, advice)
        array = pixels[...][index]
        return _as_lazy(array, (1,) * array.ndim) if lazy else array
    require_memory(2 * math.prod(map(min, pieces, shape)) * itemsize, what, advice)
    checked = ArrayOnDisk(shape, np.dtype(pixels.dtype), partial(_read_piece, path, pixels))
    array = _as_lazy(checked, pieces)[index]
    if lazy is False or (lazy is None and array.nbytes <= LAZY_BYTES):
        require_memory(2 * array.nbytes, what, "Choose settings that need no whole image.")
        return array.compute(scheduler="threads")
    return array


def _read_piece(path: Path, pixels: Any, index: Any) -> np.ndarray:
    with reading(path):
        return pixels[index]


def _as_lazy(pixels: Any, pieces: Sequence[int]) -> AnyArray:
    """A dask array whose chunks are whole pieces, doubled until they are worth a task."""
    import dask.array as da

    shape = pixels.shape
    chunks = list(map(min, pieces, shape))
    while math.prod(chunks) < _CHUNK_VALUES:
        short = [at for at in reversed(range(len(shape))) if chunks[at] < shape[at]]
        if not short:
            break
        # Planes grow before stacks of them do.
        in_plane = [at for at in short if at >= len(shape) - 2 - (shape[-1] <= 4)]
        at = min(in_plane or short[:1], key=chunks.__getitem__)
        chunks[at] = min(2 * chunks[at], shape[at])
    meta = np.empty((0,) * len(shape), pixels.dtype)
    return da.from_array(pixels, tuple(chunks), name=False, meta=meta, fancy=False)
