"""Sort whole images, or the objects of a labels image, into kinds."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pandas import DataFrame, MultiIndex

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Floats, Integers
from napari_clusterseg.core.image import Image, as_array, type_without_gaps
from napari_clusterseg.core.limits import require_memory
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.io.folders import list_images
from napari_clusterseg.io.images import read_all_series
from napari_clusterseg.io.tables.roles import PLACES
from napari_clusterseg.methods.base import Method
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.objects import views as object_views
from napari_clusterseg.objects.measurements import Columns, LabelledImage, stacked
from napari_clusterseg.prepare import pictures
from napari_clusterseg.prepare.learned import picture_features
from napari_clusterseg.workflows.cluster import Clustering, multiview_method, run_clustering
from napari_clusterseg.workflows.measure import labelled_image

LEARNED = "learned"
IMAGES_METHOD, OBJECTS_METHOD = "lkhr", "k-lrmc"
NOT_FEATURES = ("index", "label", "frame", "time", "parent", "cluster")
_NEARLY = 0.6  # of the best count's score


@dataclass(frozen=True, eq=False)
class ImageClustering(Clustering):
    """The cluster of each image."""

    names: tuple[str, ...] = field(repr=False)
    skipped: Mapping[str, str]
    """Why each file that is left out could not be used."""
    thumbnails: Sequence[Floats] = field(repr=False)
    """(C, Y, X) in 0..1."""

    @property
    def table(self) -> DataFrame:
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

    Returns
    -------
    ImageClustering
        One of its `labels` for each of its `names`, also as a `table` and a `montage()`.

    Examples
    --------
    >>> noise = np.random.default_rng(0).random((20, 32, 32))
    >>> images = noise + 3 * (np.arange(20) >= 12)[:, None, None]
    >>> np.bincount(cluster_images(images, n_clusters=2).labels).tolist()
    [0, 12, 8]
    """
    progress = progress or silent
    chosen = multiview_method(method, "objects or whole images", **parameters)
    names, learned = _chosen_views(views, pictures.VIEWS, chosen)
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
    clustering = run_clustering(chosen, tables, progress, list(tables))
    return ImageClustering(
        **vars(clustering), names=image_names, skipped=skipped, thumbnails=thumbnails
    )


def _by_name(images: Any) -> list[tuple[str, Any]]:
    if isinstance(images, Mapping):
        return [(str(name), image) for name, image in images.items()]
    if isinstance(images, str | PathLike):
        if Path(images).is_file():
            raise ValueError(f"{images} is one file. Give a folder or a list of files.")
        images = list_images(Path(images))
    elif not isinstance(images, list | tuple):
        images = as_array(images, "stack")
        if images.ndim < 3 or (images.ndim == 3 and images.shape[-1] in (3, 4)):
            raise ValueError(f"Shape {images.shape} is one image. Give a stack or a list of them.")
    paths = [
        Path(each if isinstance(each, str | PathLike) else str(at))
        for at, each in enumerate(images)
    ]
    are_distinct = len({path.name for path in paths}) == len(set(paths))
    names = (path.name if are_distinct else path.as_posix() for path in paths)
    return list(zip(names, images, strict=True))


def _read(name: str, item: Any) -> Iterator[tuple[str, Image]]:
    if not isinstance(item, str | PathLike):
        yield name, item if isinstance(item, Image) else Image.from_array(item)
        return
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
                (part, pictures.thumbnail(image.as_grey_if_grey()), type_without_gaps(image.data))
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


@dataclass(frozen=True, eq=False)
class ObjectClustering(Clustering):
    """The cluster of each object."""

    identities: Columns = field(repr=False)
    """Each object's "label", and in a time-lapse its "frame"."""
    centroids: Floats = field(repr=False)
    """(n_objects, painted.ndim), in pixels."""
    painted: Integers = field(repr=False)
    """The labels image, with each object's cluster in place of its number."""

    @property
    def table(self) -> DataFrame:
        return DataFrame({**self.identities, "cluster": self.labels})


def cluster_objects(
    objects: Any,
    image: Any = None,
    method: str | Method = OBJECTS_METHOD,
    *,
    views: Sequence[str] | None = None,
    features: Any = None,
    axes: str | None = None,
    spacing: Sequence[float] | None = None,
    rgb: bool | None = None,
    progress: Progress | None = None,
    **parameters: Any,
) -> ObjectClustering:
    """Sort the objects of a labels image, such as cells, into types.

    Parameters
    ----------
    objects : integer array
        0 for background, and a number for each object. Each time point has its own objects.
    image : array, optional
        The image under the objects. Without it, only their shape is known.
    method : str or Method
        ``"k-lrmc"``, ``"lkhr"`` or ``"nomf-mvc"``.
    views : sequence of str, optional
        Some of ``"intensity"``, ``"shape"``, ``"texture"`` and ``"learned"``. Left out, all but
        the last.
    features : DataFrame or dict of columns, optional
        Your own measurements, in place of the views. A column "label" says which object a row
        describes, with "frame" in a time-lapse. Objects without a row are left out. Of a whole
        table from `measure_objects`, the columns that say where an object lies are left out.
    axes, spacing, rgb : optional
        As for `measure_objects`.
    progress, **parameters
        As for `cluster`.

    Returns
    -------
    ObjectClustering
        One of its `labels` an object, also as a `table` and `painted` on the objects.

    Examples
    --------
    >>> objects = np.zeros((20, 200), int)
    >>> for at in range(20):
    ...     objects[1 : 5 if at < 12 else 19, 10 * at : 10 * at + 4] = at + 1
    >>> np.bincount(cluster_objects(objects, n_clusters=2).labels).tolist()
    [0, 12, 8]
    """
    checked = labelled_image(objects, image, axes=axes, spacing=spacing, rgb=rgb)
    chosen = multiview_method(method, "objects or whole images", **parameters)
    if features is not None and "touches_edge" in features and "centroid_x" in features:
        features = DataFrame(features).filter(regex=f"^(?!{'|'.join(PLACES)})")
    return sort_objects(checked, chosen, views, features, progress or silent)


def sort_objects(
    objects: LabelledImage,
    method: MultiViewMethod,
    views: Sequence[str] | None,
    features: Any,
    progress: Progress,
) -> ObjectClustering:
    """`cluster_objects`, on checked arguments."""
    if features is not None and (views is not None or method.learned):
        raise ValueError("Give either views or features, not both.")
    if objects.image is None and views is None:
        views = ["shape"]
    names, learned = _chosen_views(views, object_views.VIEWS, method)
    if features is not None:
        names = []
    if objects.image is None and (learned or set(names) - {"shape"}):
        raise ValueError("Only the shape view works without an image. Give the image too.")
    identities, places, parts, crops = [], [], [], []
    for at, frame in enumerate(objects.frames(progress)):
        if len(frame.ids):
            identities.append(objects.identities(frame.ids, at))
            places.append(objects.centroids(frame, at))
            parts.append({name: object_views.VIEWS[name](frame) for name in names})
            crops += object_views.crops(frame) if learned else []
    if not identities:
        raise ValueError("The labels hold no object: every pixel is 0.")
    ids, centroids, tables = stacked(identities), np.concatenate(places), stacked(parts)
    is_kept = np.ones(len(centroids), bool)
    for table in tables.values():
        is_kept &= np.isfinite(table).all(axis=1)
    if features is not None:
        is_kept, tables["features"] = _matching_rows(features, ids)
    elif not is_kept.all():
        notices.warn(f"{np.sum(~is_kept)} object(s) lie wholly on NaN, and are left out.")
        tables = {name: table[is_kept] for name, table in tables.items()}
    if method.scaling == "auto":  # The columns have different units, however many there are.
        method = method.changed(scaling="z-score")
    if learned:
        crops = [crop for crop, kept in zip(crops, is_kept, strict=True) if kept]
        crops = pictures.on_one_scale(crops, [None] * len(crops))
        tables[LEARNED] = picture_features(crops, method.learned_model, progress)
    clustering = _fewest_types(method, tables, progress, list(tables) if features is None else ())
    ids = {name: column[is_kept] for name, column in ids.items()}
    return ObjectClustering(
        **vars(clustering),
        identities=ids,
        centroids=centroids[is_kept],
        painted=objects.painted(ids, clustering.labels, progress),
    )


def _fewest_types(
    method: MultiViewMethod, tables: Any, progress: Progress, measured: Sequence[str]
) -> Clustering:
    """An automatic count takes the fewest types that stand out nearly as well as any.

    Among few objects, every handful that looks alike by chance stands out too.
    """
    first = run_clustering(method, tables, progress, measured)
    if not (scores := first.report.count_scores):
        return first
    count = min(count for count in scores if scores[count] >= _NEARLY * max(scores.values()))
    if count >= first.labels.max():
        return first
    again = run_clustering(method.changed(n_clusters=count), tables, progress, measured)
    criterion = first.report.count_criterion
    report = replace(again.report, count_scores=scores, count_criterion=criterion)
    return replace(again, method=method, seconds=first.seconds + again.seconds, report=report)


def _matching_rows(features: Any, identities: Columns) -> tuple[np.ndarray, DataFrame]:
    """Which objects have a row, and those rows' features, in the objects' order."""
    table = DataFrame(features)
    if "label" in table.index.names and "label" not in table:
        table = table.reset_index()
    if "label" not in table and "index" in table:  # napari's name for it
        table = table.rename(columns={"index": "label"})
    if "label" not in table:
        raise ValueError('The features need a column "label" that says which object a row is.')
    keys = [name for name in identities if name in table]
    rows = MultiIndex.from_frame(table[keys])
    if rows.has_duplicates:
        label = table["label"][rows.duplicated()].iloc[0]
        raise ValueError(f"The features have several rows for label {label}. Keep one of them.")
    found = rows.get_indexer(MultiIndex.from_arrays([identities[name] for name in keys]))
    columns = [name for name in table.columns if name not in NOT_FEATURES]
    if not columns or (found < 0).all():
        raise ValueError("The features have no measurement of any of these objects.")
    if (found < 0).any():
        notices.warn(f"{np.sum(found < 0)} object(s) have no row of features, and are left out.")
    return found >= 0, table.iloc[found[found >= 0]][columns]


def _chosen_views(
    views: Sequence[str] | None, known: Collection[str], method: MultiViewMethod
) -> tuple[list[str], bool]:
    """The views to measure, and whether to add the learned one."""
    names = list(known) if views is None else [views] if isinstance(views, str) else list(views)
    if not (names or method.learned) or set(names) - {*known, LEARNED}:
        raise ValueError(f"views={views!r:.80} must be some of {', '.join([*known, LEARNED])}.")
    return [name for name in known if name in names], method.learned or LEARNED in names
