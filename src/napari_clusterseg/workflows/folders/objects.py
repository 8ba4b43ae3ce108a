"""The objects of a plate: objects.csv, an overlay for each image, and the contact sheet.

Each image leaves a hidden record of its rows as soon as it is measured. The plate's files are put
together from these, one image at a time, so a later run adds to them without measuring all again.
"""

import csv
import hashlib
import io
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import PIL.Image

from napari_clusterseg.core import notices
from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.io import folders
from napari_clusterseg.io.formats.picture import is_drawn, write_drawn
from napari_clusterseg.io.writing import csv_text, write_csv, writing
from napari_clusterseg.objects.columns import with_units
from napari_clusterseg.workflows.folders import outputs
from napari_clusterseg.workflows.folders.checksums import file_digest
from napari_clusterseg.workflows.folders.outliers import Flag, ImageFigure, flags_among, traits_of
from napari_clusterseg.workflows.folders.overlays import (
    Plane,
    Tile,
    draw_overlay,
    draw_sheet,
)
from napari_clusterseg.workflows.result import Result

_FIRST_COLUMNS = ("image", "series", "label", "frame")


class Record(Parameters):
    """What is remembered of one image, beside its rows and its thumbnail."""

    image: str
    series: str
    labels: str
    """Their file, as results.csv names it."""
    checksum: str
    """Of the image, the settings, and the labels' name and pixels."""
    headings: tuple[str, ...] = ()
    count: int = 0
    aspect: float = 1
    traits: dict[str, ImageFigure] | None = None

    @property
    def key(self) -> tuple[str, str]:
        return self.image, self.series


def write_beside(labels: Path, result: Result, overwrite: bool, progress: Progress) -> None:
    """For an output that is one file: its objects and its overlay, named after it."""
    table, overlay = outputs.beside_objects(labels)
    measured = result.measure(progress)
    write_csv(table, with_units(measured.table, measured.unit), overwrite=overwrite)
    with writing(overlay, overwrite=overwrite) as draft:
        write_drawn(draft, draw_overlay(Plane.of(result.image, measured), result, measured).picture)


@dataclass(frozen=True)
class Records:
    """Those of the images that were measured into a folder."""

    folder: Path

    def update(
        self, wanted: Record, overlay: Path, result: Callable[[], Result], progress: Progress
    ) -> None:
        """Measure and draw an image, unless that was done for the same checksum."""
        path = self._path(wanted)
        earlier = _load(path)
        if earlier and earlier.checksum == wanted.checksum and overlay.exists():
            return
        found = result()
        measured = found.measure(progress)
        plane = Plane.of(found.image, measured)
        picture, thumbnail = draw_overlay(plane, found, measured)
        with writing(overlay, overwrite=True) as draft:
            write_drawn(draft, picture)
        names = {"image": wanted.image} | ({"series": wanted.series} if wanted.series else {})
        table = with_units(measured.table, measured.unit).assign(**names)
        text = csv_text(table[_in_order(table)])
        record = wanted.model_copy(
            update={
                "headings": tuple(next(csv.reader(io.StringIO(text, newline="")))),
                "count": len(table),
                "aspect": picture.height / picture.width,
                "traits": traits_of(plane, found, measured),
            }
        )
        with (
            writing(path, overwrite=True) as draft,
            ZipFile(draft, "w", ZIP_DEFLATED, True, 1) as to,
        ):
            to.writestr("record.json", record.model_dump_json())
            to.writestr("rows.csv", text)
            with to.open("thumbnail.jpg", "w") as file:
                thumbnail.save(file, "JPEG", quality=90, subsampling=0)

    def all(self) -> list[Record]:
        """In the order of the images' names."""
        found = filter(None, map(_load, (self.folder / outputs.RECORDS).glob("[!.]*.zip")))
        return sorted(found, key=lambda record: [*map(folders.natural_order, record.key)])

    def keep(self, is_current: Callable[[Record], bool]) -> list[Record]:
        """Give these, and forget the others."""
        kept = []
        for record in self.all():
            if is_current(record):
                kept.append(record)
            else:
                self._path(record).unlink(missing_ok=True)
        return kept

    def wrote(self, table: Path) -> bool:
        """Whether a table is, byte for byte, one that was put together here."""
        with suppress(OSError):
            return file_digest(table) in self._digests.read_text("ascii", "replace").split()
        return False

    def save_table(
        self, records: Sequence[Record], path: Path, replacing: bool, progress: Progress
    ) -> Path:
        """Write all rows. A table that the user has changed stays, unless it is for `replacing`."""
        named = dict.fromkeys(name for record in records for name in record.headings)
        headings = _in_order(named) or ["image", "label"]

        def save(target: Path) -> None:
            with writing(target, overwrite=True) as draft:
                with draft.open("w", encoding="utf-8-sig", newline="") as file:
                    writer = csv.DictWriter(file, headings)
                    writer.writeheader()
                    for done, record in enumerate(records):
                        progress("Writing the objects", done, len(records))
                        rows = io.StringIO(self._read(record, "rows.csv").decode(), newline="")
                        own = next(csv.reader(rows))
                        if own == headings:
                            file.write(rows.read())
                        else:
                            writer.writerows(csv.DictReader(rows, own))
                # Before it is in place, so that no kill can leave it looking like the user's.
                self._digests.parent.mkdir(exist_ok=True)
                with self._digests.open("a", encoding="ascii") as digests:
                    digests.write(f"\n{file_digest(draft)}")

        return outputs.save_even_if_open(path if replacing else _free(path, self.wrote), save)

    def save_sheet(self, records: Sequence[Record], flags: Sequence[Collection[Flag]]) -> Path:
        def tiles() -> Iterator[Tile]:
            for record, own in zip(records, flags, strict=True):
                thumbnail = PIL.Image.open(io.BytesIO(self._read(record, "thumbnail.jpg")))
                count = f"{record.count:,} object{'s' * (record.count != 1)}"
                yield Tile(thumbnail, " ".join(record.key), count, ", ".join(f.what for f in own))

        sheet = draw_sheet(tiles(), len(records), statistics.median(r.aspect for r in records))

        def save(target: Path) -> None:
            with writing(target, overwrite=True) as draft:
                write_drawn(draft, sheet)

        return outputs.save_even_if_open(_free(self.folder / outputs.SHEET_NAME, is_drawn), save)

    @property
    def _digests(self) -> Path:
        return self.folder / outputs.RECORDS / "tables"

    def _path(self, record: Record) -> Path:
        name = hashlib.sha256(ascii(record.key).encode()).hexdigest()
        return self.folder / outputs.RECORDS / f"{name[:16]}.zip"

    def _read(self, record: Record, part: str) -> bytes:
        with ZipFile(self._path(record)) as file:
            return file.read(part)


@dataclass(frozen=True)
class Plate:
    """Where a run left the objects of all images, and what it noticed among them."""

    table_path: Path
    sheet_path: Path | None
    count: int
    flags: dict[tuple[str, str], str]
    """By the name and series of each image that differs grossly from the rest: how it does."""


def save_plate(
    records: Records, chosen: Sequence[Record], path: Path, replacing: bool, progress: Progress
) -> Plate:
    flags = flags_among([record.traits or {} for record in chosen])
    table = records.save_table(chosen, path, replacing, progress)
    progress("Drawing the contact sheet", 0, 1)
    if not chosen:
        remove_drawn(records.folder / outputs.SHEET_NAME)
        return Plate(table, None, 0, {})
    sheet = records.save_sheet(chosen, flags)
    reasons = {r.key: " ".join(map(str, own)) for r, own in zip(chosen, flags, strict=True) if own}
    return Plate(table, sheet, sum(record.count for record in chosen), reasons)


def remove_drawn(path: Path) -> None:
    """Remove a picture of ours that shows objects which are gone."""
    if is_drawn(path):
        with suppress(PermissionError):  # Windows keeps one that is open.
            path.unlink()


def _in_order(headings: Collection[str]) -> list[str]:
    return [*dict.fromkeys([*(name for name in _FIRST_COLUMNS if name in headings), *headings])]


def _load(path: Path) -> Record | None:
    """None also for a damaged one, whose image is then measured again."""
    with suppress(FileNotFoundError, BadZipFile, KeyError, ValueError), ZipFile(path) as file:
        return Record.model_validate_json(file.read("record.json"))
    return None


def _free(path: Path, is_ours: Callable[[Path], bool]) -> Path:
    """The path, or the first numbered one like it, that holds nothing of the user's."""
    if (free := folders.unused(path, is_ours)) != path:
        notices.warn(
            f"{path.name} is not as a run wrote it, so it is kept, and may be out of date. "
            f"The new one is {free.name}."
        )
    return free
