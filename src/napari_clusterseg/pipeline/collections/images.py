"""Sort whole images into groups."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from napari_clusterseg import notices
from napari_clusterseg.arrays import Floats
from napari_clusterseg.features import pictures
from napari_clusterseg.features.learned import picture_features
from napari_clusterseg.image import Image, as_array
from napari_clusterseg.limits import require_memory
from napari_clusterseg.methods.base import Method
from napari_clusterseg.pipeline.cluster import Clustering, multiview_method, run_clustering
from napari_clusterseg.pipeline.collections.views import LEARNED, chosen_views
from napari_clusterseg.progress import Progress, silent

if TYPE_CHECKING:
    from pandas import DataFrame

IMAGES_METHOD = "lkhr"


@dataclass(frozen=True, eq=False)
class ImageClustering(Clustering):
    """The cluster of each image."""

    names: tuple[str, ...] = field(repr=False)
    skipped: Mapping[str, str]
    """Why each file that is left out could not be used."""
    thumbnails: Sequence[Floats] = field(repr=False)
    """(C, Y, X) in 0..1."""

    @property
    def table(self) -> "DataFrame":
        from pandas import DataFrame

        return DataFrame({"image": self.names, "cluster": self.labels})

    def montage(self) -> pictures.Montage:
        """All images on one sheet. Every cluster starts a row."""
        return pictures.montage(self.thumbnails, self.labels)


def cluster_images(
    images: Any,
    method: str | Method = IMAGES_METHOD,
    *,
    views: Sequence[str] | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> ImageClustering:
    """Sort whole images, of any sizes, into groups that look alike.

    Parameters
    ----------
    images : folder, stack, list or dict
        A folder of image files; an array whose first axis runs over the images; or a list, or a
        dict by name, of arrays or files. Volumes and time-lapses count as their maximum
        projections. A file that cannot be read is left out, with a warning.
    method : str or Method
        ``"k-lrmc"``, ``"lkhr"`` or ``"nomf-mvc"``.
    views : sequence of str, optional
        Some of ``"intensity"``, ``"layout"``, ``"shape"``, ``"texture"`` and ``"learned"``. Left
        out, all but the last.
    progress, **parameters
        As for `cluster`.
    """
    progress = progress or silent
    chosen = multiview_method(method, "objects or whole images", **parameters)
    names, learned = chosen_views(views, pictures.VIEWS, chosen)
    image_names, thumbnails, skipped = _thumbnails(_by_name(images), progress)
    rows = []
    for done, picture in enumerate(thumbnails):
        progress("Describing images", done, len(thumbnails))
        rows.append(pictures.describe(picture, names))
    tables = dict(zip(names, map(np.stack, zip(*rows, strict=True)), strict=True))
    if learned:
        tables[LEARNED] = picture_features(thumbnails, chosen.learned_model, progress)
    if chosen.scaling == "auto":  # Within each view, the columns have one unit.
        chosen = chosen.changed(scaling="none")
    clustering = run_clustering(chosen, tables, progress)
    return ImageClustering(
        **vars(clustering), names=image_names, skipped=skipped, thumbnails=thumbnails
    )


def _by_name(images: Any) -> list[tuple[str, Any]]:
    if isinstance(images, Mapping):
        return [(str(name), image) for name, image in images.items()]
    if isinstance(images, str | PathLike):
        from napari_clusterseg.io.folders import list_images

        if Path(images).is_file():
            raise ValueError(f"{images} is one file. Give a folder or a list of files.")
        images = list_images(Path(images))
    elif not isinstance(images, list | tuple):
        images = as_array(images, "stack")
        if images.ndim < 3 or (images.ndim == 3 and images.shape[-1] in (3, 4)):
            raise ValueError(f"Shape {images.shape} is one image. Give a stack or a list of them.")
    return [
        (Path(image).name if isinstance(image, str | PathLike) else str(at), image)
        for at, image in enumerate(images)
    ]


def _read(name: str, item: Any) -> Iterator[tuple[str, Image]]:
    if not isinstance(item, str | PathLike):
        yield name, item if isinstance(item, Image) else Image.from_array(item)
        return
    from napari_clusterseg.io.images import read_all_series

    series = read_all_series(Path(item))
    for number, stored in enumerate(series):
        yield name if len(series) == 1 else f"{name} [{number}]", stored.to_image()


def _thumbnails(
    items: Sequence[tuple[str, Any]], progress: Progress
) -> tuple[tuple[str, ...], list[Floats], dict[str, str]]:
    """Names, pictures in 0..1 with the same channels, and the reasons for leaving files out."""
    found, skipped = [], {}
    for done, (name, item) in enumerate(items):
        progress("Reading images", done, len(items))
        try:
            found += [
                (part, pictures.thumbnail(image.as_grey_if_grey()), image.data.dtype.name)
                for part, image in _read(name, item)
            ]
        except (ValueError, OSError, ImportError) as error:
            if not isinstance(item, str | PathLike):
                raise ValueError(f"Cannot use image {name}. {error}") from None
            skipped[name] = str(error)
        if len(found) == 1:
            n_bytes = 3 * found[0][1].nbytes * len(items)
            require_memory(n_bytes, f"Clustering {len(items):,} images", "Take a sample of them.")
    if not found:
        raise ValueError(" ".join(["There is no image to cluster.", *list(skipped.values())[:1]]))
    for name, reason in skipped.items():
        notices.warn(f"{name} is left out. {reason}")
    names, thumbnails, kinds = zip(*found, strict=True)
    return names, pictures.with_same_channels(pictures.on_one_scale(thumbnails, kinds)), skipped
