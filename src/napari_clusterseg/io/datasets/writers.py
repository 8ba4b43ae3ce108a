"""Palette masks, COCO, YOLO and labelme. Each writer holds one image at a time."""

import json
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, Protocol

import numpy as np
import PIL.Image
import yaml
from PIL import ExifTags, ImageColor

from napari_clusterseg.io.datasets.destination import Destination
from napari_clusterseg.io.datasets.segments import one_ring, segments_of
from napari_clusterseg.io.folders import comparable, shortened
from napari_clusterseg.io.formats import stem_of
from napari_clusterseg.io.writing import write_csv

_JPEG = (".jpg", ".jpeg")
_JPEG_QUALITY = 95
_VALIDATION_STEP = 5  # Every fifth image of a YOLO data set is for validation.
_LABELME_VERSION = "5.0.0"  # the oldest whose files look like ours


class NamedClass(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def name(self) -> str: ...
    @property
    def colour(self) -> str: ...


@dataclass(frozen=True, eq=False)
class AnnotatedImage:
    """An image's upright labels, and the way to its picture."""

    name: str
    path: Path
    labels: np.ndarray
    objects: np.ndarray
    is_finished: bool
    read: Callable[[], np.ndarray]
    """Gives the picture upright, in 8 bits."""

    @property
    def status(self) -> str:
        return "finished" if self.is_finished else "predicted"

    @property
    def suffix(self) -> str:
        """That of its copy in a data set."""
        own = self.path.suffix
        return own if own.lower() in (*_JPEG, ".png") else ".png"

    def copy_to(self, target: Path) -> None:
        """The file itself, if all programs read it alike. They differ on rotation and depth."""
        if self.suffix == self.path.suffix:
            with PIL.Image.open(self.path) as picture:
                is_upright = picture.getexif().get(ExifTags.Base.Orientation, 1) == 1
                is_plain = picture.mode in ("L", "RGB") and ";16" not in str(picture.tile)
            if is_upright and is_plain:
                shutil.copyfile(self.path, target)
                return
        upright = PIL.Image.fromarray(self.read())
        upright.save(target, quality=_JPEG_QUALITY, subsampling=0, compress_level=1)


def unique_stems(names: Iterable[str], separator: str) -> dict[str, str]:
    """What each image's files are called. Those of one stem keep their suffix: "a.jpg.txt"."""
    alike = defaultdict(list)
    for name in names:
        stem = str(PurePosixPath(name).with_name(stem_of(Path(name)))).replace("/", separator)
        alike[comparable(stem)].append((name, stem))
    stems, taken = {}, set()
    for group in sorted(alike.values(), key=len):
        for name, stem in group:
            wanted = name.replace("/", separator) if group[1:] else stem
            stems[name], number = wanted, 1
            while comparable(stems[name]) in taken:
                number += 1
                stems[name] = f"{wanted}-{number}"
            taken.add(comparable(stems[name]))
    return {name: "/".join(map(shortened, stem.split("/"))) for name, stem in stems.items()}


@dataclass
class DatasetWriter:
    """Writes images.csv, which says of every image where it went and whether it is finished."""

    separator: ClassVar[str] = "/"
    """What stands between a subfolder and a file's name."""
    out: Destination
    classes: Sequence[NamedClass]
    rows: list[tuple[str, str, str]] = field(default_factory=list)

    def add(self, image: AnnotatedImage, stem: str) -> None:
        self.rows.append((image.name, self._write(image, stem), image.status))

    def finish(self) -> None:
        self._table("images.csv", ("image", "file", "status"), self.rows)

    def _write(self, image: AnnotatedImage, stem: str) -> str:
        """Write an image's files, and name the main one."""
        raise NotImplementedError

    def _table(self, name: str, headings: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
        columns = {heading: [row[at] for row in rows] for at, heading in enumerate(headings)}
        write_csv(self.out.file(name), columns, overwrite=False)

    def _text(self, name: str, text: str) -> None:
        self.out.file(name).write_text(text, encoding="utf-8", newline="\n")


class MaskWriter(DatasetWriter):
    """A palette PNG of class ids, and a 16-bit one of any picked objects' ids."""

    def _write(self, image: AnnotatedImage, stem: str) -> str:
        palette = np.zeros((256, 3), np.uint8)
        for each in self.classes:
            palette[each.id] = ImageColor.getrgb(each.colour)
        mask = PIL.Image.fromarray(image.labels)
        mask.putpalette(palette.tobytes())
        mask.save(self.out.file(f"{stem}.png"), compress_level=3)
        if image.objects.any():
            ids = PIL.Image.fromarray(image.objects)
            ids.save(self.out.file(f"objects/{stem}.objects.png"), compress_level=3)
        return f"{stem}.png"

    def finish(self) -> None:
        super().finish()
        rows = [(each.id, each.name, each.colour) for each in self.classes]
        self._table("classes.csv", ("id", "name", "colour"), rows)


def coco_counts(run_lengths: np.ndarray) -> str:
    """COCO's compressed run lengths: signed, five bits a letter, lowest first.

    From the fourth on, each is the difference from the last run of its kind.
    """
    differences = np.concatenate([run_lengths[:3], run_lengths[3:] - run_lengths[1:-2]])
    letters = bytearray()
    for value in differences.tolist():
        while not -16 <= value < 16:
            letters.append(ord("0") + 32 + value % 32)
            value >>= 5
        letters.append(ord("0") + value % 32)
    return letters.decode()


@dataclass
class CocoWriter(DatasetWriter):
    """Run lengths, which unlike COCO's polygons are exact and have holes."""

    entries: list[dict[str, Any]] = field(default_factory=list)
    n_annotations: int = 0

    def __post_init__(self) -> None:
        self._path = self.out.file("annotations.json")
        self._path.write_text('{"annotations": [')

    def _write(self, image: AnnotatedImage, stem: str) -> str:
        name, (height, width) = stem + image.suffix, image.labels.shape
        image.copy_to(self.out.file(f"images/{name}"))
        entry = {"id": len(self.entries) + 1, "file_name": name, "height": height, "width": width}
        self.entries.append({**entry, "status": image.status})
        with self._path.open("a") as file:
            for segment in segments_of(image.labels, image.objects):
                self.n_annotations += 1
                counts = coco_counts(segment.run_lengths(height, width))
                annotation = {
                    "id": self.n_annotations,
                    "image_id": entry["id"],
                    "category_id": segment.class_id,
                    "segmentation": {"size": [height, width], "counts": counts},
                    "area": int(segment.mask.sum()),
                    "bbox": segment.box,
                    "iscrowd": 0,
                    "object_id": segment.number,
                }
                file.write("," * (self.n_annotations > 1) + "\n" + json.dumps(annotation))
        return f"images/{name}"

    def finish(self) -> None:
        super().finish()
        categories = [{"id": c.id, "name": c.name, "supercategory": ""} for c in self.classes]
        rest = {"images": self.entries, "categories": categories, "info": {}, "licenses": []}
        with self._path.open("a") as file:
            file.write("\n],\n" + json.dumps(rest).removeprefix("{"))


@dataclass
class YoloWriter(DatasetWriter):
    """One line a segment, in the layout of Ultralytics. objects.csv has the picked ones' ids."""

    # Ultralytics would look for the labels of a subfolder called "images" in the wrong place.
    separator = "_"
    objects: list[tuple[str, int, str, int]] = field(default_factory=list)

    def _write(self, image: AnnotatedImage, stem: str) -> str:
        part = "train" if (len(self.rows) + 1) % _VALIDATION_STEP else "val"
        name, index_of = f"labels/{part}/{stem}.txt", {c.id: n for n, c in enumerate(self.classes)}
        image.copy_to(self.out.file(f"images/{part}/{stem}{image.suffix}"))
        lines = []
        for segment in segments_of(image.labels, image.objects):
            corners = one_ring(segment.polygons()) / image.labels.shape[::-1]
            numbers = " ".join(f"{value:.6f}" for value in corners.ravel().tolist())
            lines.append(f"{index_of[segment.class_id]} {numbers}\n")
            if segment.number:
                self.objects.append((image.name, segment.number, name, len(lines)))
        self._text(name, "".join(lines))
        return name

    def finish(self) -> None:
        super().finish()
        self._table("objects.csv", ("image", "object", "file", "line"), self.objects)
        # With no "path", Ultralytics starts from this file, so the folder can be moved.
        layout = {
            "train": "images/train",
            "val": "images/val" if len(self.rows) >= _VALIDATION_STEP else "images/train",
            "names": dict(enumerate(each.name for each in self.classes)),
        }
        self._text("data.yaml", yaml.safe_dump(layout, sort_keys=False))


class LabelmeWriter(DatasetWriter):
    """Polygons, beside a copy of the image. The pieces of a picked object share its id."""

    def _write(self, image: AnnotatedImage, stem: str) -> str:
        image.copy_to(self.out.file(stem + image.suffix))
        names = {each.id: each.name for each in self.classes}
        shapes = [
            {
                "label": names[segment.class_id],
                "points": ring.tolist(),
                "group_id": segment.number,
                "shape_type": "polygon",
                "flags": {},
            }
            for segment in segments_of(image.labels, image.objects)
            for ring in segment.polygons()
        ]
        content = {
            "version": _LABELME_VERSION,
            "flags": {"finished": image.is_finished},
            "shapes": shapes,
            "imagePath": PurePosixPath(stem + image.suffix).name,
            "imageData": None,
            "imageHeight": image.labels.shape[0],
            "imageWidth": image.labels.shape[1],
        }
        self._text(f"{stem}.json", json.dumps(content))
        return f"{stem}.json"


WRITERS: dict[str, type[DatasetWriter]] = {
    "masks": MaskWriter,
    "coco": CocoWriter,
    "yolo": YoloWriter,
    "labelme": LabelmeWriter,
}
