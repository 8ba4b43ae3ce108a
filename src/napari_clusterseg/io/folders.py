"""Find the images of a folder, and the truths that go with them."""

import hashlib
import itertools
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from napari_clusterseg.core import notices
from napari_clusterseg.io.formats import UNREAD_SUFFIXES, format_of, is_zarr, stem_of, suffix_of
from napari_clusterseg.io.images import list_entries
from napari_clusterseg.io.stored import Note, UnreadableError

LABELS_MARK = ".labels"
FIRST_SERIES = f".series-1{LABELS_MARK}"
NOISE_MARK = ".noise"
OVERLAY_MARK = ".overlay"
MONTAGE_MARK = ".montage"
SHEET_STEM = "contact-sheet"
EXPORT_RECORD = ".clusterseg-export.json"
"""In the folder of a project's export, the list of its files."""
COMPARISON_RECORD = ".clusterseg-comparison.json"
"""The same, for a comparison's."""
_TRUTH_WORDS = r"((cp_)?masks?|labels?|gt|truth|ground[-_ ]?truth|seg|segmentation|annotations?)"
_TRUTH_AFFIX = re.compile(rf"^{_TRUTH_WORDS}[-_. ]|[-_. ]{_TRUTH_WORDS}$", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(r"^(img|image|raw)[-_. ]|[-_. ](img|image|raw)$")
_LONGEST_STEM = 220  # bytes; a name has 255, and an output adds its series, mark and suffix


def comparable(name: str) -> str:
    """As macOS compares names: neither case counts, nor how an accented letter is composed."""
    return unicodedata.normalize("NFC", name.casefold())


def shortened(stem: str) -> str:
    """The stem, or if it leaves no room for an output's suffix, its start and a checksum."""
    content = os.fsencode(unicodedata.normalize("NFC", stem))
    if len(content) <= _LONGEST_STEM:
        return stem
    checksum = hashlib.sha256(os.fsencode(comparable(stem))).hexdigest()[:8]
    return f"{content[: _LONGEST_STEM - 20].decode(errors='ignore')}-{checksum}"


def is_image(path: Path) -> bool:
    """A file by its name. Of folders, only Zarr stores are images."""
    suffix = suffix_of(path)
    if os.path.isdir(path):
        return suffix.endswith(".zarr") or is_zarr(path)
    return bool(suffix) and not suffix.endswith(".zarr")


def is_marked(path: Path, mark: str | tuple[str, ...] = LABELS_MARK) -> bool:
    """Whether it is named like this package's labels, or like its noise maps."""
    return stem_of(path).lower().endswith(mark)


def note_of(path: Path) -> Note | None:
    """What this package wrote into a file, if it did."""
    try:
        return list_entries(path, as_labels=True)[0].note
    except (OSError, UnreadableError):
        return None


def is_output(path: Path) -> bool:
    """Whether it is labels, a noise map or a picture that this package wrote, and is named so."""
    return (is_marked(path) and note_of(path) is not None) or _is_by_product(path)


def _is_by_product(path: Path) -> bool:
    if is_marked(path, NOISE_MARK):
        return note_of(path) is not None
    is_named_so = is_marked(path, (OVERLAY_MARK, MONTAGE_MARK)) or path.name.startswith(SHEET_STEM)
    return (
        suffix_of(path) == ".png"
        and (is_named_so or os.path.exists(path.with_name(COMPARISON_RECORD)))
        and format_of(path).is_drawn(path)
    )


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not is_image(path)


def unused(path: Path, may_go: Callable[[Path], bool] = lambda _: False) -> Path:
    """The path, or the first of "name-2", "name-3" and so on that does not exist or `may_go`."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in itertools.count(2))
    return next(p for p in itertools.chain([path], numbered) if not os.path.exists(p) or may_go(p))


def natural_order(name: object) -> tuple[str, str]:
    """A key that sorts as a person does: 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(name).casefold()), str(name)


def visible(folder: Path) -> list[Path]:
    return sorted((p for p in folder.iterdir() if not p.name.startswith(".")), key=natural_order)


def pass_over(paths: Sequence[Path], why: str) -> None:
    if paths:
        others = f" and {len(paths) - 1:,} more" if paths[1:] else ""
        notices.warn(f"Passed over {paths[0]}{others}: {why}.")


def images_among(paths: Sequence[Path]) -> list[Path]:
    """Without this package's own outputs."""
    unread = [path for path in paths if path.suffix.lower() in UNREAD_SUFFIXES]
    pass_over(unread, "convert this format to OME-TIFF first")
    return [path for path in paths if is_image(path) and not is_output(path)]


def list_images(folder: str | Path, *, recursive: bool = False) -> list[Path]:
    """The folder's images, but neither hidden files, the labels of its images, nor exports.

    A subfolder that cannot be read is listed last, so that it fails as a broken image does.
    """
    closed = []

    def below(folder: Path) -> Iterator[Path]:
        for path in visible(folder):
            if not (recursive and is_folder(path)) or os.path.islink(path):
                yield path
                continue
            try:
                if not any(os.path.exists(path / n) for n in (EXPORT_RECORD, COMPARISON_RECORD)):
                    yield from below(path)
            except OSError:
                closed.append(path)

    found = images_among(list(below(Path(folder))))
    # Labels that were corrected in another program have lost their note.
    names = {_key(name) for path in found for name in (stem_of(path), path.name)}
    labels = [path for path in found if is_marked(path) and _key(image_stem(path)) in names]
    pass_over(labels, "it is named like an image's labels. To segment it, give it by name")
    skipped = set(labels)
    return [path for path in found if path not in skipped] + closed


def image_stem(labels: Path) -> str:
    return re.sub(rf"(\.series-\d+)?\{LABELS_MARK}$", "", stem_of(labels), flags=re.IGNORECASE)


def series_number(labels: Path) -> int | None:
    """Of the image that a run's labels belong to, if its file has several."""
    found = re.search(rf"\.series-(\d+)\{LABELS_MARK}$", stem_of(labels), flags=re.IGNORECASE)
    return int(found[1]) if found else None


def _key(stem: str) -> str:
    return comparable(shortened(stem))


def list_labels(folder: Path) -> list[Path]:
    """The files of a folder that may hold labels or a truth."""
    files = [path for path in visible(folder) if is_image(path) or path.suffix.lower() == ".mat"]
    return [path for path in files if not _is_by_product(path)]


def pair_truths(images: Sequence[Path], truth: str | Path) -> dict[Path, Path]:
    """Each image's truth: the one file given, or a folder's file of the same name.

    Suffix, letter case and Unicode form do not count, nor do words such as "_mask" and "gt_".
    An image that has no truth is left out.
    """
    truth = Path(truth)
    if not truth.exists():
        raise FileNotFoundError(f"{truth} does not exist.")
    if not is_folder(truth):
        return dict.fromkeys(images, truth)
    exact: dict[str, list[Path]] = defaultdict(list)
    loose: dict[str, list[Path]] = defaultdict(list)
    for path in list_labels(truth):
        stem = stem_of(path)
        exact[_key(stem)].append(path)
        # This package's own labels count as a truth only where nothing else does.
        if _TRUTH_AFFIX.search(stem) and not is_marked(path):
            loose[_key(_TRUTH_AFFIX.sub("", stem, 1))].append(path)
    pairs = {}
    for image in images:
        stem = _key(stem_of(image)[: -len(LABELS_MARK) if is_marked(image) else None])
        bare = _IMAGE_AFFIX.sub("", stem, 1)
        choices = [exact[stem], loose[stem], loose[bare], exact[bare], exact[stem + LABELS_MARK]]
        choices.append(exact[f"{stem}{FIRST_SERIES}"])
        if series_number(image):  # One file may hold the truths of all its image's series.
            whole = _key(image_stem(image))
            choices += [loose[whole], exact[whole]]
        if is_marked(image):  # Beside "a_mask", "a" is the image that these labels came from.
            choices.insert(0, loose[stem] or loose[bare])
        for paths in choices:
            paths = [path for path in paths if path.resolve() != image.resolve()]
            paths = [path for path in paths if path.name == image.name] or paths
            if len(paths) > 1:
                raise ValueError(
                    f"{paths[0]} and {paths[1]} both match {image.name}. Move or rename one."
                )
            if paths:
                pairs[image] = paths[0]
                break
    return pairs
