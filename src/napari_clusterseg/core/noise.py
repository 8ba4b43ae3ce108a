"""Seeded noise, for trying how well a method stands up to it."""

from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from napari_clusterseg.core.arrays import AnyArray, Floats, is_lazy
from napari_clusterseg.core.image import as_array, is_alpha, is_grey, type_without_gaps
from napari_clusterseg.core.parameters import Parameters

_STRIP = 2**20  # values; bounds the float64 working copy


class _Wording(NamedTuple):
    short: str
    full: str
    axis: str


WORDING = {
    "gaussian_variance": _Wording(
        "Gaussian {:g}", "Gaussian noise of variance {:g}", "Gaussian variance (white is 1)"
    ),
    "gaussian_mean": _Wording("shift {:g}", "a shift by {:g} of white", "Shift (white is 1)"),
    "salt_pepper": _Wording(
        "impulses {:g}", "impulses in {:g} of the pixels", "Impulses (share of the pixels)"
    ),
    "speckle_variance": _Wording(
        "speckle {:g}", "speckle of variance {:g}", "Speckle variance (of the factor)"
    ),
    "photons": _Wording(
        "{:g} photons", "shot noise of {:g} photons at white", "Photons in a white pixel"
    ),
}


class Noise(Parameters):
    """Amounts of noise, on a scale from 0 (black) to 1 (white)."""

    gaussian_variance: float = Field(0.0, ge=0, le=10)
    """Grain of the same strength everywhere, like a camera's read noise. 0.01 is clearly seen."""
    gaussian_mean: float = Field(0.0, ge=-1, le=1)
    """A shift in brightness that comes with the grain."""
    salt_pepper: float = Field(0.0, ge=0, le=1)
    """The share of values set to black or white, like dead and hot pixels."""
    speckle_variance: float = Field(0.0, ge=0, le=10)
    """Grain that grows with brightness, as in ultrasound and radar."""
    photons: float | None = Field(None, gt=0, le=1e12)
    """Shot (Poisson) noise: the photons in a white pixel. Fewer is noisier; unset is none."""
    seed: int = Field(0, ge=0, le=2**31 - 1)
    """The same seed gives the same noise."""

    @property
    def amounts(self) -> dict[str, float]:
        """Those that add something."""
        return {name: amount for name, amount in self if amount and name != "seed"}

    @property
    def label(self) -> str:
        """A short name."""
        parts = (WORDING[name].short.format(amount) for name, amount in self.amounts.items())
        return " + ".join(parts) or "as given"

    @property
    def description(self) -> str:
        """The amounts with their units."""
        parts = (WORDING[name].full.format(amount) for name, amount in self.amounts.items())
        return " + ".join(parts) or "no added noise"

    @property
    def strength(self) -> float:
        """The mean squared change of a mid-grey pixel, by which levels of any kind are sorted."""
        shot = 0.5 / self.photons if self.photons else 0
        scaled = (self.salt_pepper + self.speckle_variance) / 4
        return self.gaussian_variance + self.gaussian_mean**2 + scaled + shot

    def apply(self, image: Any, data_range: Any = None, rgb: bool | None = None) -> AnyArray:
        """A noisy copy of the image. `add_noise` documents the arguments."""
        array = as_array(image, "image")
        if array.ndim > 2 and array.shape[-1] == 4 and rgb is not False:
            alpha = array[..., 3:]
            if rgb or is_alpha(alpha):
                colors = self.apply(array[..., :3], data_range)
                return np.concatenate([colors, alpha], axis=-1)
        may_be_rgb = array.ndim > 2 and array.shape[-1] == 3 and rgb is not False
        if may_be_rgb and is_grey(np.moveaxis(array, -1, 0)):
            return np.stack([self.apply(array[..., 0], data_range, rgb=False)] * 3, axis=-1)
        low, high = full_scale(array) if data_range is None else _checked_range(data_range, array)
        if not self.amounts:
            return array.copy()
        if is_lazy(array):
            noisy = array.map_blocks(self._noisy_block, low, high, meta=array._meta)
        else:
            noisy = self._noisy_block(array, low, high)
        return noisy if type_without_gaps(array) == array.dtype else np.rint(noisy)

    def _noisy_block(
        self, block: np.ndarray, low: float, high: float, block_id: tuple[int, ...] = ()
    ) -> np.ndarray:
        rng = np.random.default_rng([self.seed, *block_id])
        noisy = np.array(block, order="C")
        flat = noisy.reshape(-1)
        for start in range(0, flat.size, _STRIP):
            strip = flat[start : start + _STRIP]
            finite = np.isfinite(strip)
            scaled = (np.where(finite, strip, 0).astype(np.float64) - low) / (high - low)
            changed = self._disturbed(scaled, rng)
            values = _as_type(changed * (high - low) + low, strip.dtype)
            np.copyto(strip, values, where=finite & (changed != scaled))
        return noisy

    def _disturbed(self, values: Floats, rng: np.random.Generator) -> Floats:
        if self.photons:
            values = rng.poisson(values.clip(0, 1) * self.photons) / self.photons
        if self.speckle_variance:
            values = values * rng.normal(1, self.speckle_variance**0.5, values.shape)
        if self.gaussian_variance or self.gaussian_mean:
            grain = rng.normal(self.gaussian_mean, self.gaussian_variance**0.5, values.shape)
            values = values + grain
        values = values.clip(0, 1)
        if self.salt_pepper:
            draws = rng.random(values.shape)
            values = np.where(draws < self.salt_pepper, draws < self.salt_pepper / 2, values)
        return values


def full_scale(array: AnyArray) -> tuple[float, float]:
    """Black and white: the limits of an 8-bit type, else the finite values' own range."""
    if array.dtype.kind == "b":
        return 0.0, 1.0
    if (dtype := type_without_gaps(array)).itemsize == 1:
        return float(np.iinfo(dtype).min), float(np.iinfo(dtype).max)
    low, high = float(array.min()), float(array.max())
    if not np.isfinite([low, high]).all():
        finite = np.isfinite(array)
        low = float(np.where(finite, array, np.inf).min())
        high = float(np.where(finite, array, -np.inf).max())
    # A constant image has no range of its own.
    return (low, high) if low < high else (min(low, 0.0), max(high, 1.0))


def _checked_range(data_range: Any, array: AnyArray) -> tuple[float, float]:
    ends = np.array([0, data_range] if np.ndim(data_range) == 0 else data_range, float)
    if ends.shape != (2,) or not -np.inf < ends[0] < ends[1] < np.inf:
        raise ValueError(
            f"data_range={data_range!r} should be the values of black and white, as in (0, 4095)."
        )
    if array.dtype.kind != "b":
        limits = np.finfo(array.dtype) if array.dtype.kind == "f" else np.iinfo(array.dtype)
        if ends[0] < limits.min or ends[1] > float(limits.max) + 1:
            raise ValueError(f"data_range={data_range!r} is more than {array.dtype} can hold.")
    return float(ends[0]), float(ends[1])


def _as_type(values: Floats, dtype: np.dtype) -> np.ndarray:
    if dtype.kind in "iu":
        # The largest 64-bit integer rounds up as a float, and would wrap.
        values = values.clip(np.iinfo(dtype).min, np.nextafter(float(np.iinfo(dtype).max), 0))
    return (values if dtype.kind == "f" else np.rint(values)).astype(dtype)


def add_noise(
    image: Any, *, data_range: Any = None, rgb: bool | None = None, **amounts: Any
) -> AnyArray:
    """Return a noisy copy of an image, of the same type.

    In order: Poisson, speckle and Gaussian noise, clipping, then impulses. Each channel gets its
    own noise, but grey stored as RGB stays grey. Alpha, and values that are not finite, stay as
    they are.

    Parameters
    ----------
    image : array
        Of any real type and shape. A dask array gives a lazy one.
    data_range : (float, float) or float, optional
        The values of black and white, or of white alone. Left out, they are the type's limits for
        8-bit images and the data's own range for others.
    rgb : bool, optional
        Whether the last axis holds colours. Left out, it does if its length is 3, or 4 with an
        alpha that is constant, or nearly all 0 and 255.
    **amounts
        `gaussian_variance`, `gaussian_mean`, `salt_pepper`, `speckle_variance`, `photons` and
        `seed`, on a scale from 0 (black) to 1 (white). Each amount defaults to none.

    Returns
    -------
    array
        Of the image's shape and type.

    Examples
    --------
    >>> noisy = add_noise(np.full((64, 64), 100, np.uint8), salt_pepper=0.1)
    >>> np.unique(noisy).tolist()
    [0, 100, 255]
    """
    return Noise.checked(amounts).apply(image, data_range, rgb)
