"""The names of a run's outputs, and refusal before any work if writing them would lose data."""

import os
import re
import threading
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from napari_clusterseg.core import notices
from napari_clusterseg.io import folders
from napari_clusterseg.io.formats import UNREAD_SUFFIXES, stem_of, suffix_of
from napari_clusterseg.io.images import list_entries
from napari_clusterseg.io.labels import check_writable, pixel_checksum
from napari_clusterseg.io.stored import Note, StoredImage, UnreadableError
from napari_clusterseg.io.truths import read_labels
from napari_clusterseg.workflows.recipe import Recipe

OBJECTS_NAME, SHEET_NAME = "objects.csv", f"{folders.SHEET_STEM}.png"
RECORDS = ".objects"
"""A hidden folder with the rows of each image, from which objects.csv is put together."""
_OTHER_FILES = (".csv", ".h5", ".json", ".mat", ".npy", ".npz", ".txt", *UNREAD_SUFFIXES)
_SET_ASIDE = "earlier-labels"
_SOURCES = ".clusterseg-sources"  # Editors drop our note, so a correction cannot name its image.
_recording = threading.Lock()
_OWN_PART = re.compile(r"\d+|zarr\.json|thumbs\.db|desktop\.ini", re.IGNORECASE)  # of a store
_SERIES = re.compile(r"\.series-\d+(?=\.(labels|noise)\.)")


def check_output(output: Path, n_images: int, format: str | None) -> None:
    if is_one_file(output):
        check_writable(output)
        if n_images > 1:
            raise ValueError(f"There are {n_images} images, so {output} must be a folder.")
        if format is not None:
            raise ValueError(f"The name {output.name} sets the format. Leave out --format.")
    elif output.exists() and not output.is_dir():
        raise ValueError(f"{output} is a file. Name a folder, or a .tif, .png or .ome.zarr.")


def series_path(labels: Path, series: int | None) -> Path:
    if series is None:
        return labels
    stem, mark, suffix = labels.name.rpartition(folders.LABELS_MARK)
    return labels.with_name(f"{stem}.series-{series}{mark}{suffix}")


def with_noise(labels: Path, noise_map: bool) -> list[Path]:
    """The files that one image gives."""
    return [labels, noise_path(labels)] if noise_map else [labels]


def noise_path(labels: Path) -> Path:
    stem = stem_of(labels).removesuffix(folders.LABELS_MARK)
    suffix = ".ome.zarr" if labels.suffix.lower() == ".zarr" else ".tif"
    return labels.with_name(stem + folders.NOISE_MARK + suffix)


def overlay_path(labels: Path) -> Path:
    """In a folder run."""
    return labels.parent / "overlays" / beside_objects(labels)[1].name


def beside_objects(labels: Path) -> list[Path]:
    """The table and the overlay of an output that is one file."""
    stem = stem_of(labels).removesuffix(folders.LABELS_MARK)
    return [
        labels.with_name(stem + end) for end in (f".{OBJECTS_NAME}", f"{folders.OVERLAY_MARK}.png")
    ]


def as_text(name: object) -> str:
    """A file's name as a table can hold it, though it may not be valid Unicode."""
    return str(name).encode(errors="replace").decode()


def as_listed(labels: Path, folder: Path) -> str:
    """How a folder's tables name a labels file."""
    return (
        labels.relative_to(folder) if labels.is_relative_to(folder) else labels.absolute()
    ).as_posix()


def is_one_file(output: Path) -> bool:
    """Whether an output is named like a file. If not, it is a folder."""
    return bool(suffix_of(output)) or output.suffix.lower() in _OTHER_FILES


def existing(outputs: Sequence[Path]) -> dict[Path, set[Path]]:
    """What lies under each of these names, for a file's only image or for its series."""
    series = defaultdict(set)
    for folder in {output.parent for output in outputs}:
        for path in folder.iterdir() if folder.is_dir() else ():
            if _SERIES.search(path.name):
                series[folder, _composed(_SERIES.sub("", path.name))].add(path)
    return {
        name: series[name.parent, _composed(name.name)] | set(filter(os.path.exists, [name]))
        for name in outputs
    }


def labels_by_stem(outputs: Sequence[Path], top: Path) -> dict[str, list[Path]]:
    """The labels that lie beside these, in any format, by their image's path below `top`."""
    found = defaultdict(list)
    for folder in filter(os.path.isdir, {output.parent for output in outputs}):
        for path in filter(folders.is_marked, folders.visible(folder)):
            stem = stem_of(path).removesuffix(folders.LABELS_MARK)
            found[(folder.relative_to(top) / stem).as_posix()].append(path)
    return found


def _composed(name: str) -> str:
    """Some of macOS's file systems give a name back with its accents taken apart."""
    return unicodedata.normalize("NFC", name)


def is_as_written(labels: StoredImage) -> bool:
    """Whether a run wrote these labels, and nobody has changed them since."""
    note = labels.note
    if note is None or note.seal is None:  # Version 0.1.0 noted only the job.
        return note is not None and note.job is not None
    return note.seal == pixel_checksum(labels.data, labels.axes)


def recipe_in(note: Note | None) -> Recipe | None:
    """None also for one that this version cannot read."""
    with suppress(ValueError):
        return Recipe.from_json(note.recipe) if note and note.recipe else None
    return None


def record_source(labels: Path, content: str) -> None:
    """Note the checksum of the image that the labels under this name belong to."""
    with _recording, labels.with_name(_SOURCES).open("a", encoding="ascii") as file:
        file.write(f"{content} {_composed(labels.name)!a}\n")


def recorded_source(labels: Path) -> str | None:
    record, name = labels.with_name(_SOURCES), ascii(_composed(labels.name))
    text = record.read_text("utf-8-sig") if record.exists() else ""
    end = text.rfind(f" {name}\n")
    return text[text.rfind("\n", 0, end) + 1 : end] if end >= 0 else None


def set_aside_if_in_doubt(path: Path) -> tuple[str, ...]:
    """Move labels that are due to be replaced, if they may yet hold some of the user's work.

    Those of version 0.1.0 do not show whether they were painted on, a store may have gained tables,
    a file that seems damaged may open elsewhere, and a correction may be another image's. Gives a
    sentence that says where they went.
    """
    if not path.exists():
        return ()
    note = folders.note_of(path)
    parts = [part.name for part in path.glob("[!.]*")]
    is_sealed = note and note.seal is not None and all(map(_OWN_PART.fullmatch, parts))
    if is_sealed and not holds_users_work(path):
        return ()
    return _set_aside(path, "may hold your work")


def set_aside_old_noise(labels: Path, image: str, job: str | None) -> tuple[str, ...]:
    """Move an image's noise map that another run wrote, or it would pass for these labels' own."""
    note = folders.note_of(path) if os.path.exists(path := noise_path(labels)) else None
    is_old = note and note.image == image and (job is None or note.job != job)
    return _set_aside(path, "belongs to other labels") if is_old else ()


def _set_aside(path: Path, why: str) -> tuple[str]:
    folder = path.with_name(_SET_ASIDE)
    folder = folders.unused(folder) if (folder / path.name).exists() else folder
    folder.mkdir(exist_ok=True)
    path.rename(folder / path.name)
    return (f"The earlier {path.name} {why}, and is now in {folder.name}.",)


def holds_users_work(path: Path) -> bool:
    """Whether these may be labels that no run wrote as they are. A damaged file is not."""
    if not os.path.exists(path):
        return False
    try:
        list_entries(path, as_labels=True)
    except UnreadableError as error:  # The system's refusal says nothing of the content.
        return isinstance(error.__cause__, MemoryError) or bool(
            getattr(error.__cause__, "errno", 0)
        )
    try:
        return not is_as_written(read_labels(path))
    except ValueError:
        return True


def save_even_if_open(path: Path, save: Callable[[Path], object]) -> Path:
    """Windows lets nobody replace a table that is open in Excel, so save that under a new name."""
    try:
        save(path)
    except PermissionError:
        if not path.is_file():
            raise
        save(other := folders.unused(path))
        notices.warn(
            f"{path.name} is open in another program, or read-only, and is now out of date. "
            f"The new table is {other.name}."
        )
        return other
    return path


def refuse_existing(taken: Sequence[Path], why: str = "") -> None:
    if taken:
        others = f" (and {len(taken) - 1:,} more)" if taken[1:] else ""
        raise FileExistsError(
            f"{taken[0]}{others} already exists{why}. Use another name, or --overwrite."
        )


def protect(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, holds one, or lies within one."""
    identities = {}
    holders: dict[Path, Path] = {}
    for path in set(inputs):
        if os.path.exists(path):
            identities[_identity(path)] = path
            holders |= dict.fromkeys(path.resolve().parents, path)
    for output in outputs:
        real = output.resolve()
        around = (each for each in (real, *real.parents) if os.path.exists(each))
        hit = next(filter(None, (identities.get(_identity(each)) for each in around)), None)
        if hit := hit or holders.get(real):
            raise ValueError(f"Writing {output} would change the input {hit}. Choose another name.")


def _identity(path: Path) -> object:
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()
