"""What a run on files takes beside its recipe. The command line's flags come from these."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self, TypeAlias, get_args

Format: TypeAlias = Literal["tif", "png", "ome.zarr", "nii.gz"]


@dataclass(frozen=True, kw_only=True)
class ImageOptions:
    """How to read the images, where the files do not say or are wrong."""

    axes: str | None = None
    """One letter from TCZYX for each dimension, such as ZYX."""
    spacing: tuple[float, ...] | None = None
    """The pixel size along each spatial axis, in the order of the axes."""
    unit: str | None = None
    """The unit of the pixel size, such as um or nm."""
    rgb: bool | None = None
    """Whether the channels are red, green and blue. If not, a fourth is never dropped as alpha."""
    series: str | None = None
    """Only this series or position of each file: its number from 1, or its name."""

    @property
    def overrides(self) -> dict[str, Any]:
        """The arguments for reading an image, once its series is chosen."""
        return {"axes": self.axes, "spacing": self.spacing, "unit": self.unit, "rgb": self.rgb}


@dataclass(frozen=True, kw_only=True)
class GuideOptions:
    """Each is one file for all images, or a folder of files named like the images."""

    mask: Path | None = None
    """Segment only where this is not 0."""
    hints: Path | None = None
    """Painted strokes, 0 elsewhere. The result follows them and takes their numbers."""
    superpixels: Path | None = None
    """For the multi-view methods: labels to cluster in place of computed superpixels."""
    extra_views: tuple[Path, ...] = ()
    """For the multi-view methods: other aligned images."""


@dataclass(frozen=True, kw_only=True)
class TruthOptions:
    """How to score."""

    ignore: str | None = None
    """Values of the truth that mean "not labelled", such as 255 or 3,255."""
    truth_as: Literal["auto", "classes", "mask", "objects"] = "auto"
    """Whether the truth holds classes, a mask or object ids. Left out, judged once for all."""
    clean: Path | None = None
    """Also give the PSNR against this image without noise, or a folder's that are named alike."""


@dataclass(frozen=True, kw_only=True)
class MeasureOptions(ImageOptions):
    """All that `measure_files` takes as keywords."""

    cells_from: str | None = None
    """For objects: grow a cell around each in this channel, given by name or by index from 0."""
    recursive: bool = False
    """Also take the images in subfolders."""
    overwrite: bool = False
    """Replace outputs that exist. A folder keeps those that are up to date or corrected by hand."""


@dataclass(frozen=True, kw_only=True)
class FolderOptions(TruthOptions, GuideOptions, MeasureOptions):
    """All that `segment_files` takes as keywords."""

    truth: Path | None = None
    """Score against this file, or against the files of this folder that are named alike."""
    format: Format | None = None
    """Of the labels in a folder. Left out: ome.zarr for Zarr inputs, else tif."""
    noise_map: bool = False
    """Also write NAME.noise.tif: how badly each pixel fits its cluster, from 0 to 1."""
    one_model: bool = False
    """Fit once, on a sample of all the images, so that a class is the same in each."""
    save_recipe: Path | None = None
    """Save the recipe here, with the fitted model if there is one for all images."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> Self:
        """From keyword arguments, in which a path may be text."""
        options = cls(**given)
        if options.format not in (None, *get_args(Format)):
            raise ValueError(f"format={options.format!r} should be one of {get_args(Format)}.")
        names = ("mask", "hints", "superpixels", "truth", "clean", "save_recipe")
        paths: dict[str, Any] = {name: Path(given[name]) for name in names if given.get(name)}
        return replace(options, extra_views=tuple(map(Path, options.extra_views)), **paths)
