"""The images to compare on, each read only when its turn comes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from napari_clusterseg.io.calibration import Calibration
from napari_clusterseg.io.folders import is_folder, list_images, pair_truths, stem_of
from napari_clusterseg.io.images import read_image
from napari_clusterseg.io.truths import read_truth


@dataclass(frozen=True, eq=False)
class Subject:
    """An image with what belongs to it."""

    arguments: dict[str, Any]
    """For `segment`: "image", and perhaps "axes", "spacing", "rgb" and "mask"."""
    truth: Any = None
    calibration: Calibration = field(default_factory=Calibration)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    read: Callable[[], Subject]


def read_cases(images: str | Path, truths: str | Path | None = None, **options: Any) -> list[Case]:
    """One image file or a folder of them, with truths paired by name.

    The options are those of `read_image`, and a `mask`.
    """
    images = Path(images)
    paths = list_images(images) if is_folder(images) else [images]
    paired = {} if truths is None else pair_truths(paths, Path(truths))
    if is_folder(images):  # The truths may lie beside their images.
        truth_files = {truth.resolve() for truth in paired.values()}
        paths = [path for path in paths if path.resolve() not in truth_files]
    if not paths:
        raise ValueError(f"There is no image in {images}.")
    if truths is not None and not paired:
        raise ValueError(f"No truth in {truths} is named like an image in {images}.")
    stems = [stem_of(path) for path in paths]
    names = stems if len({stem.casefold() for stem in stems}) == len(stems) else None
    return [
        Case(name, partial(_read, path, paired.get(path), truths is not None, options))
        for name, path in zip(names or [path.name for path in paths], paths, strict=True)
    ]


def _read(path: Path, truth: Path | None, needs_truth: bool, options: dict[str, Any]) -> Subject:
    if needs_truth and truth is None:
        raise ValueError("No truth has its name.")
    stored = read_image(path, **{name: each for name, each in options.items() if name != "mask"})
    arguments = {name: getattr(stored, name) for name in ("axes", "spacing", "rgb")}
    arguments |= {"image": stored.data, "mask": options.get("mask")}
    return Subject(
        arguments, truth and read_truth(truth, options.get("series")), stored.calibration
    )
