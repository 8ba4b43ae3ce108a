"""A user's array, checked once and put in one order; and the blocks of it that methods work on."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from napari_clusterseg.core import cache
from napari_clusterseg.core.arrays import AnyArray, Booleans, Floats, Integers, exact_float, is_lazy
from napari_clusterseg.core.channels import Channel, channel_indices, distinct_names
from napari_clusterseg.core.limits import MAX_CHANNELS, require_memory

T = TypeVar("T")

Shape: TypeAlias = tuple[int, int, int]
Window: TypeAlias = tuple[slice, slice, slice]
Spacing: TypeAlias = tuple[float, float, float]

ORDER = "TCZYX"
NO_USABLE_PIXEL = "The image has no usable pixel: all are masked out, NaN or infinite."


@dataclass(frozen=True, eq=False)
class Block:
    """Part or all of one frame. A plane is the one-slice case of a volume."""

    pixels: np.ndarray
    """(C, Z, Y, X) in the user's type, byte order and strides. Never written to."""
    mask: Booleans | None = None
    """(Z, Y, X): where the user wants labels. See `valid`."""
    spacing: Spacing = (1.0, 1.0, 1.0)
    rgb: bool = False
    """Whether the three channels are red, green and blue."""
    frame: int = 0
    origin: Shape = (0, 0, 0)
    """Where the block starts within its frame."""
    frame_shape: Shape | None = None
    """Of the whole frame. None if the block is all of it."""
    core: Window = (slice(None), slice(None), slice(None))
    """The part of the block that is not halo."""
    hints: Integers | None = None
    superpixels: Integers | None = None
    extra_views: tuple[np.ndarray, ...] = ()
    """Other aligned images, each (C, Z, Y, X)."""
    reusable: bool = True
    """False for the tiles of a large image, which would only flush the cache."""

    @property
    def shape(self) -> Shape:
        _, depth, height, width = self.pixels.shape
        return depth, height, width

    @property
    def window(self) -> Window:
        """Where the block lies within its frame."""
        z, y, x = (slice(at, at + n) for at, n in zip(self.origin, self.shape, strict=True))
        return z, y, x

    @cached_property
    def valid(self) -> Booleans | None:
        """(Z, Y, X): inside the mask and finite in every channel. None if all pixels are."""
        valid = self.mask
        if self.pixels.dtype.kind == "f":
            finite = np.isfinite(self.pixels)
            if not finite.all():
                valid = finite.all(axis=0) if valid is None else valid & finite.all(axis=0)
        return None if valid is None or valid.all() else valid

    @property
    def is_empty(self) -> bool:
        return self.valid is not None and not self.valid.any()

    @cached_property
    def _identity(self) -> Hashable:
        content = cache.digest(self.pixels), cache.digest(self.valid)
        return content, self.spacing, self.rgb, self.origin

    def guides_key(self) -> Hashable:
        """For the `key` of a step that reads the superpixels and extra views."""
        return tuple(map(cache.digest, (self.superpixels, *self.extra_views)))

    def cached(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Reuse work done on the same pixels, in this run or a recent one.

        `key` must name the step and hold all else that it depends on: settings, and the
        `guides_key` or the `cache.digest` of the hints if it reads those.
        """
        return cache.cached((self._identity, key), compute) if self.reusable else compute()


def as_array(data: object, name: str) -> AnyArray:
    """A real, non-empty NumPy or dask array. Chunked stores, such as zarr's, stay lazy."""
    array: AnyArray = data
    if isinstance(data, np.ma.MaskedArray):
        raise TypeError(f"The {name} is a masked array. Pass its .data, with mask=~array.mask.")
    if hasattr(data, "dims"):  # xarray
        array = array.data
    if not is_lazy(array):
        if getattr(array, "chunks", None) is not None:
            import dask.array as da

            array = da.from_array(array, chunks=array.chunks)
        else:
            array = np.asarray(array)
    if array.dtype.kind == "c":
        raise TypeError(f"The {name} is complex. Pass its magnitude or its real part.")
    if array.dtype.kind not in "buif":
        raise TypeError(
            f"The {name} must be an array of numbers, not {type(data).__name__} of {array.dtype}."
        )
    if array.size == 0:
        raise ValueError(f"The {name} is empty: its shape is {array.shape}.")
    return array


def resolve_axes(shape: Sequence[int], axes: str | None) -> str:
    """Check the given axes, or name those of a picture or volume."""
    if len(shape) < 2:
        raise ValueError(f"An image needs 2 or more dimensions; this has shape {tuple(shape)}.")
    if axes is None:
        if len(shape) > 3:
            raise ValueError(
                f"An image of shape {tuple(shape)} needs its axes named, "
                f"such as axes={ORDER[-len(shape) :]!r}, with letters from {ORDER}."
            )
        return "YX" if len(shape) == 2 else "YXC" if shape[-1] in (3, 4) else "ZYX"
    names = axes.upper()
    if len(names) != len(shape):
        raise ValueError(f"axes={axes!r} must have one letter for each of {tuple(shape)}.")
    if len(set(names)) != len(names) or not set("YX") <= set(names) <= set(ORDER):
        raise ValueError(f"axes={axes!r} must hold Y and X, and may hold T, Z and C, each once.")
    return names


def _resolve_spacing(spacing: Sequence[float] | None, axes: str) -> Spacing:
    if spacing is None:
        return 1.0, 1.0, 1.0
    spatial = [axis for axis in axes if axis in "ZYX"]
    # A napari layer's scale also has an entry for time.
    names = {len(each): each for each in (axes, axes.replace("C", ""), spatial)}
    if np.ndim(spacing) != 1 or len(spacing) not in names:
        raise ValueError(f"spacing={spacing!r} needs one number for each of {', '.join(spatial)}.")
    steps = dict(zip(names[len(spacing)], map(float, spacing), strict=True))
    if not all(0 < steps[axis] < math.inf for axis in spatial):
        raise ValueError(f"spacing={spacing!r} must be positive and finite.")
    return steps.get("Z", min(steps["Y"], steps["X"])), steps["Y"], steps["X"]


def _to_frames(array: AnyArray, axes: str, per_slice: bool) -> AnyArray:
    """Reorder to (T, C, Z, Y, X); with `per_slice`, every slice becomes a frame."""
    missing = "".join(axis for axis in ORDER if axis not in axes)
    array = array[(None,) * len(missing)].transpose([(missing + axes).index(a) for a in ORDER])
    if per_slice:
        _, n_channels, _, height, width = array.shape
        array = array.transpose(0, 2, 1, 3, 4).reshape(-1, n_channels, 1, height, width)
    return array


def _everywhere_equal(first: AnyArray, second: AnyArray) -> bool:
    def equal(a: AnyArray, b: AnyArray) -> bool:
        return bool(((a == b) | ((a != a) & (b != b))).all())

    # One row settles it for nearly every image that differs.
    middle = tuple(size // 2 for size in first.shape[:-1])
    second = np.broadcast_to(second, first.shape)
    return equal(first[middle], second[middle]) and equal(first, second)


def is_grey(colours: AnyArray) -> bool:
    """Whether the red, green and blue along the first axis are the same."""
    return all(_everywhere_equal(colours[0], colours[other]) for other in (1, 2))


class Exposure(NamedTuple):
    """How the frames of a time-lapse are brought to one exposure."""

    gains: Floats
    """(T, C), like `offsets`."""
    offsets: Floats
    extremes: Floats
    """(2, C): the least and the greatest value, at which impulses lie. They go to the `limits`."""
    limits: Floats

    def apply(self, pixels: np.ndarray, frame: int) -> Floats:
        terms = self.gains[frame], self.offsets[frame], *self.extremes, *self.limits
        columns = np.array(terms, exact_float(pixels))[..., None, None, None]
        gain, offset, least, greatest, low, high = columns
        corrected = pixels * gain + offset
        np.clip(corrected, low, high, out=corrected, where=np.isfinite(corrected))
        np.copyto(corrected, low, where=pixels == least)
        np.copyto(corrected, high, where=pixels == greatest)
        return corrected


@dataclass(frozen=True, eq=False)
class Image:
    """Frames that share one model, and the arrays that lie on them. All are (T, C, Z, Y, X)."""

    data: AnyArray
    axes: str
    """The axes of the user's array."""
    label_shape: tuple[int, ...]
    """The user's shape, less its channels."""
    spacing: Spacing
    rgb: bool
    guides: dict[str, AnyArray] = field(default_factory=dict)
    """Those given of "mask", "hints" and "superpixels"."""
    extra_views: tuple[AnyArray, ...] = ()
    exposure: Exposure | None = None
    """Applied to the blocks that are read. `data` keeps the user's values, for measuring."""
    channel_names: tuple[str, ...] = ("0",)
    """One for each channel, all different. A channel without a name has its index."""
    unit: str | None = None
    """Of the spacing, such as "µm" or "pixel". None if nothing says."""
    frame_seconds: float | None = None
    """The time from one frame to the next, if it is known."""

    @classmethod
    def from_array(
        cls,
        data: object,
        *,
        axes: str | None = None,
        spacing: Sequence[float] | None = None,
        rgb: bool | None = None,
        channel_names: Sequence[str] | None = None,
        unit: str | None = None,
        frame_seconds: float | None = None,
        per_slice: bool = False,
        mask: object = None,
        hints: object = None,
        superpixels: object = None,
        extra_views: Sequence[object] = (),
    ) -> Self:
        """Check the arguments of `segment`, which documents them."""
        array = as_array(data, "image")
        axes = resolve_axes(array.shape, axes)
        label_axes = axes.replace("C", "")
        shape = tuple(array.shape[axes.index(axis)] for axis in label_axes)
        if not is_lazy(array):
            advice = "Pass it as a dask array, which is worked on block by block."
            require_memory(math.prod(shape), f"Labelling an image of shape {shape}", advice)
        stored = _to_frames(array, axes, per_slice)
        frames, rgb = _without_alpha(stored, axes, rgb)
        named = [channel_names] if isinstance(channel_names, str) else channel_names
        named = [] if named is None else list(named)
        if len(named) not in (0, frames.shape[1], stored.shape[1]):
            raise ValueError(
                f"There are {len(named)} channel names, and {frames.shape[1]} channel(s) under "
                f"axes={axes!r}."
            )
        names = distinct_names(named, frames.shape[1], rgb)
        given = {"mask": mask, "hints": hints, "superpixels": superpixels}
        guides = {
            name: _to_frames(_as_guide(guide, name, shape, label_axes), label_axes, per_slice)
            for name, guide in given.items()
            if guide is not None
        }
        views = tuple(_to_frames(*_as_view(v, shape, label_axes), per_slice) for v in extra_views)
        steps = _resolve_spacing(spacing, axes)
        return cls(frames, axes, shape, steps, rgb, guides, views, None, names, unit, frame_seconds)

    @property
    def n_frames(self) -> int:
        return self.data.shape[0]

    @property
    def n_channels(self) -> int:
        return self.data.shape[1]

    @property
    def frame_shape(self) -> Shape:
        return self.data.shape[2:]

    @property
    def n_pixels(self) -> int:
        return math.prod(self.label_shape)

    @property
    def is_lazy(self) -> bool:
        return is_lazy(self.data)

    @property
    def label_axes(self) -> str:
        return self.axes.replace("C", "")

    def one_frame(self, frame: int) -> Self:
        """That frame of every array, to be read in blocks. `label_shape` stays the whole's."""
        only = slice(frame, frame + 1)
        guides = {name: guide[only] for name, guide in self.guides.items()}
        views = tuple(view[only] for view in self.extra_views)
        if exposure := self.exposure:
            exposure = exposure._replace(gains=exposure.gains[only], offsets=exposure.offsets[only])
        return replace(
            self, data=self.data[only], guides=guides, extra_views=views, exposure=exposure
        )

    def only(self, channel: Channel) -> Self:
        """Those channels alone, in that order. A choice that does not exist names the others."""
        chosen = channel_indices(channel, self.channel_names)
        if chosen == tuple(range(self.n_channels)):
            return self
        taken = list(chosen) if chosen[1:] else slice(chosen[0], chosen[0] + 1)
        names = tuple(self.channel_names[at] for at in chosen)
        return replace(self, data=self.data[:, taken], rgb=False, channel_names=names)

    def as_grey_if_grey(self) -> Self:
        """Keep one channel of grey stored as RGB, which then gives what the grey image gives."""
        if self.rgb and is_grey(self.data.swapaxes(0, 1)):
            return replace(self, data=self.data[:, :1], rgb=False, channel_names=("0",))
        return self

    def to_user_axes(self, frames: AnyArray) -> AnyArray:
        """Turn (..., T, Z, Y, X) into (..., *label_shape)."""
        leading = frames.shape[:-4]
        ordered = [axis for axis in ORDER if axis in self.label_axes]
        sizes = dict(zip(self.label_axes, self.label_shape, strict=True))
        array = frames.reshape(*leading, *(sizes[axis] for axis in ordered))
        moved = (len(leading) + ordered.index(axis) for axis in self.label_axes)
        return array.transpose(*range(len(leading)), *moved)

    def from_user_axes(self, labels: AnyArray) -> AnyArray:
        """Turn `label_shape` into (T, Z, Y, X)."""
        return _to_frames(labels, self.label_axes, per_slice=self.frame_shape[0] == 1)[:, 0]


def has_gaps(alpha: AnyArray) -> bool:
    """Whether some pixels are transparent. If all are, their writer left alpha unused."""
    return bool((alpha.min() == 0) & (alpha.max() > 0))


def with_gaps(pixels: AnyArray, absent: AnyArray) -> AnyArray:
    """As floats, with NaN for the absent pixels, which every method and measurement leaves out."""
    return np.where(absent, np.float32("nan"), pixels)


def shown_through(colours: AnyArray, alpha: AnyArray) -> AnyArray:
    return with_gaps(colours, alpha == 0) if has_gaps(alpha) else colours


def type_without_gaps(pixels: AnyArray) -> np.dtype:
    """The 8 or 16 bits that pixels had before `with_gaps`. Of all others, their own type."""
    if pixels.dtype != np.float32 or not (absent := np.isnan(pixels)).any():
        return pixels.dtype
    known = np.where(absent, 0, pixels)
    is_whole = (np.rint(known).clip(0, 65535) == known).all()
    # Zeros and ones are more likely floats' own black and white.
    return np.min_scalar_type(top) if is_whole and (top := int(known.max())) != 1 else pixels.dtype


def is_alpha(channel: AnyArray) -> bool:
    """Whether a fourth channel is constant, or 0 and 255 but for a rim, as no measured one is."""
    return _is_cut_out(channel) or bool(channel.min() == channel.max())


def _is_cut_out(channel: AnyArray) -> bool:
    if channel.dtype != np.uint8 or is_lazy(channel):
        return False
    n_opaque = np.count_nonzero(channel == 255)
    return bool(n_opaque > 4 * (np.count_nonzero(channel) - n_opaque))


def _without_alpha(frames: AnyArray, axes: str, rgb: bool | None) -> tuple[AnyArray, bool]:
    n_channels = frames.shape[1]
    if n_channels > MAX_CHANNELS:
        raise ValueError(
            f"The image has {n_channels} channels under axes={axes!r}; the limit is "
            f"{MAX_CHANNELS}. Check the axes, or reduce the channels first."
        )
    if rgb and n_channels not in (3, 4):
        raise ValueError(f"rgb=True needs 3 or 4 channels, and the image has {n_channels}.")
    if n_channels == 4:
        colours, alpha = frames[:, :3], frames[:, 3:]
        if rgb or (rgb is None and axes.endswith("C") and _is_cut_out(alpha)):
            frames = shown_through(colours, alpha)
        elif _everywhere_equal(alpha, alpha[0, 0, 0, 0, 0]):
            frames = colours
    return frames, (frames.shape[1] == 3 and axes.endswith("C") if rgb is None else rgb)


def _as_guide(guide: object, name: str, shape: tuple[int, ...], axes: str) -> AnyArray:
    """A mask or labels array of the labels' shape. One without the leading axes is repeated."""
    array = as_array(guide, name)
    n_left_out = len(shape) - array.ndim
    if n_left_out < 0 or array.shape != shape[n_left_out:] or set(axes[:n_left_out]) & set("YX"):
        raise ValueError(f"The shape of the {name} is {array.shape}; the image needs {shape}.")
    if name == "mask":
        array = array > 0 if array.dtype.kind == "f" else array.astype(bool, copy=False)
    elif array.dtype.kind == "f":
        raise TypeError(f"The {name} must be whole numbers, not {array.dtype}. Convert to int.")
    elif array.dtype.kind == "b":
        array = array.astype(np.uint8)
    elif array.dtype.kind == "i" and not is_lazy(array) and array.min() < 0:
        raise ValueError(f"The {name} hold {array.min()}; labels must be 0 or more.")
    return np.broadcast_to(array, shape)


def _as_view(view: object, shape: tuple[int, ...], axes: str) -> tuple[AnyArray, str]:
    array = as_array(view, "extra view")
    for view_axes, rest in ((axes, array.shape), (axes + "C", array.shape[:-1])):
        if rest == shape:
            return array, view_axes
    raise ValueError(
        f"An extra view has shape {array.shape}; the image needs {shape}, with any channels last."
    )
