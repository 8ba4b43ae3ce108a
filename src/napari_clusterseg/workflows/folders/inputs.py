"""Find a run's images with their truths and guides, for folder runs and comparisons alike."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import AnyArray
from napari_clusterseg.core.image import resolve_axes
from napari_clusterseg.core.progress import Progress
from napari_clusterseg.io import folders
from napari_clusterseg.io.formats import suffix_of
from napari_clusterseg.io.images import Entry, list_entries, matching_entries, only_entry
from napari_clusterseg.io.stored import StoredImage
from napari_clusterseg.io.truths import read_truth
from napari_clusterseg.metrics.truth import Ignored, Reading, Truth, shared_reading
from napari_clusterseg.workflows.folders.options import FolderOptions

_MOST_NEIGHBOURS = 64  # truths of other images in the folder that help to judge the reading


@dataclass(frozen=True, eq=False)
class InputFile:
    """One input file, and all that goes with it."""

    path: Path
    name: str
    """Tells it from the run's other inputs."""
    stem: str
    """So does this, without the suffix where it can."""
    guides: dict[str, Path | None]
    """By their names in `segment`. None where a folder of them has none for this image."""
    views: tuple[Path | None, ...]
    truth: Path | None
    clean: Path | None

    @property
    def sources(self) -> list[Path]:
        """The files that its labels depend on."""
        return [path for path in (self.path, *self.guides.values(), *self.views) if path]

    @property
    def _has_truth_for_each(self) -> bool:
        """Whether its truths are a run's labels, which have a file for each series."""
        return self.truth is not None and folders.is_marked(self.truth, folders.FIRST_SERIES)

    def truth_of(self, entry: Entry) -> Path | None:
        if self.truth is None or not (entry.number and self._has_truth_for_each):
            return self.truth
        return self.truth.with_name(
            self.truth.name.replace(".series-1.", f".series-{entry.number}.")
        )

    def read_truth(self, entry: Entry, series: str | None, like: StoredImage) -> list[AnyArray]:
        """Each person's truth for one of its images. `series` is the user's choice, if any."""
        if (truth := self.truth_of(entry)) is None:
            return []
        is_one_of_several = entry.number and not series and not self._has_truth_for_each
        if is_one_of_several and not (
            folders.is_image(truth) and list_entries(truth, as_labels=True)[1:]
        ):
            raise ValueError(
                f"{self.path} holds several images, and its truth {truth} only one. "
                "Choose the image with --series."
            )
        return read_truth(truth, entry.number or series, like)


def read_partner(
    path: Path, series: str | int | None, like: StoredImage, axes: str | None = None
) -> AnyArray:
    """An image that goes with another, or with its labels: turned alike, with any channels last."""
    entry = only_entry(matching_entries(list_entries(path, axes=axes), series))
    stored = entry.read(axes=axes, like=like)
    return (
        np.moveaxis(stored.data, stored.axes.index("C"), -1) if "C" in stored.axes else stored.data
    )


def holds_frames(labels: Path) -> bool:
    """Whether their file says that a stack of labels is a time-lapse."""
    return folders.is_image(labels) and list_entries(labels, as_labels=True)[0].series.axes == "TYX"


def judge_reading(
    truths: Mapping[Path, Path | None],
    where: Path | None,
    ignore: Ignored,
    series: str | None,
    progress: Progress,
) -> Reading:
    """One reading for the truths of these images, which were found in `where`.

    Their neighbours' truths count too, so that an image alone is read as it is in its folder.
    """
    pairs = {image: truth for image, truth in truths.items() if truth}
    paths = set(pairs.values())
    if where and folders.is_folder(where):
        examples = {(image.parent, truth.parent): image for image, truth in pairs.items()}
        for (folder, truth_folder), image in examples.items():
            with suppress(ValueError, OSError):
                files = folders.list_labels(folder)
                alike = [f for f in files if folders.is_marked(f) == folders.is_marked(image)]
                others = [f for f in alike if f not in pairs and f not in paths]
                chosen = others[:: 1 + len(others) // _MOST_NEIGHBOURS]
                paths |= set(folders.pair_truths(chosen, truth_folder).values())

    def read_each() -> Iterator[Truth]:
        for path in paths:
            progress("Reading truths", 0, 1)
            # The run itself will say what is wrong with this file.
            with suppress(ValueError, TypeError, OSError):
                numbers = _series_in(path, series)
                if len(paths) == len(numbers) == 1:
                    return  # It is its own judge.
                for person in (each for number in numbers for each in read_truth(path, number)):
                    yield Truth.read(person, person.shape, "auto", ignore)

    with notices.collecting():
        return shared_reading(read_each())


def _series_in(truth: Path, chosen: str | None) -> list[str | int | None]:
    if chosen or not folders.is_image(truth):
        return [chosen]
    return [entry.number for entry in list_entries(truth, as_labels=True)]


def find_inputs(given: Sequence[Path], options: FolderOptions, advice: str = "") -> list[InputFile]:
    """The images among files and folders. `advice` ends the error if there is none."""
    if options.axes is not None:
        resolve_axes((1,) * len(options.axes), options.axes)
    if not (found := _images(given, options.recursive)):
        raise ValueError(f"There is no image in {', '.join(map(str, given[:5]))}.{advice}")
    places = {"mask": options.mask, "hints": options.hints, "superpixels": options.superpixels}
    guides = {name: _paired(found, where) for name, where in places.items() if where}
    views = [_paired(found, where) for where in options.extra_views]
    truths = _paired(found, options.truth) if options.truth else {}
    cleans = _paired(found, options.clean) if options.clean else {}
    # Masks and truths that lie among a folder's images are not to be segmented themselves.
    partners = {
        partner.resolve()
        for pairs in (truths, cleans, *guides.values(), *views)
        for path, partner in pairs.items()
        if partner.resolve() != path.resolve()
    }
    found = {path: below for path, below in found.items() if path.resolve() not in partners}
    if not found:
        raise ValueError("The images cannot be told from their truths or masks. Keep them apart.")
    files = []
    for path, (name, stem) in _tell_apart(found).items():
        own_guides = {kind: pairs.get(path) for kind, pairs in guides.items()}
        own_views = tuple(pairs.get(path) for pairs in views)
        references = truths.get(path), cleans.get(path)
        files.append(InputFile(path, name, stem, own_guides, own_views, *references))
    return files


def _images(inputs: Sequence[Path], recursive: bool) -> dict[Path, Path]:
    """Each image once, with its path below the folder that it was found in."""
    found: dict[Path, tuple[Path, Path]] = {}
    # A shell's * also gives other files, and the outputs of an earlier run.
    files = [given for given in inputs if not folders.is_folder(given)]
    if inputs[1:]:
        files = folders.images_among(files)
    wanted = set(files)
    for given in inputs:
        if not given.exists():
            raise FileNotFoundError(f"{given} does not exist.")
        if folders.is_folder(given):
            for path in folders.list_images(given, recursive=recursive):
                found.setdefault(path.absolute(), (path, path.relative_to(given)))
        elif given in wanted:
            found.setdefault(given.absolute(), (given, Path(given.name)))
    return dict(found.values())


def _paired(found: dict[Path, Path], where: Path) -> dict[Path, Path]:
    """An image in a subfolder looks in the subfolder of that name, if there is one."""
    if not folders.is_folder(where):
        return folders.pair_truths(list(found), where)
    by_folder = defaultdict(list)
    for path, below in found.items():
        spellings = (unicodedata.normalize(form, str(below.parent)) for form in ("NFC", "NFD"))
        mirrors = (where / name for name in (str(below.parent), *spellings))
        by_folder[next(filter(os.path.isdir, mirrors), where)].append(path)
    pairs: dict[Path, Path] = {}
    for folder, paths in by_folder.items():
        pairs |= folders.pair_truths(paths, folder)
    if not pairs:
        raise ValueError(f"No file in {where} is named like an image, such as {min(found).name}.")
    claimed: dict[Path, Path] = {}
    for path, partner in pairs.items():
        if (other := claimed.setdefault(partner, path)).parent != path.parent:
            raise ValueError(
                f"{partner} is named like both {other} and {path}. Run their folders one by one."
            )
    return pairs


def _tell_apart(found: dict[Path, Path]) -> dict[Path, tuple[str, str]]:
    """Each input's name and output stem. Where stems clash, they keep their suffix or folders."""
    names = {path: below.as_posix() for path, below in found.items()}
    if clashing := _clashing(names):
        whole = {path: Path(os.path.abspath(path)) for path in clashing}  # noqa: PTH100 (no "..")
        root = os.path.commonpath([path.parent for path in whole.values()])
        names |= {path: whole[path].relative_to(root).as_posix() for path in clashing}
    stems = {path: name[: len(name) - len(suffix_of(path))] for path, name in names.items()}
    stems |= {path: names[path] for path in _clashing(stems)}
    stems |= {path: f"{stems[path]}-{n}" for n, path in enumerate(_clashing(stems), 1)}
    return {path: (names[path], stems[path]) for path in found}


def _clashing(names: dict[Path, str]) -> list[Path]:
    counts = Counter(map(folders.comparable, names.values()))
    return [path for path, name in names.items() if counts[folders.comparable(name)] > 1]
