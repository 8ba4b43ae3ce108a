"""`Project`: check what the user asks for, save it, and give the labels that follow."""

import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from napari_clusterseg.core import notices
from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.prepare.learned import require_extra
from napari_clusterseg.workflows.projects.catalogue import Catalogue, ImageProblem, missing
from napari_clusterseg.workflows.projects.classes import (
    checked_colour,
    checked_names,
    class_among,
    default_colour,
)
from napari_clusterseg.workflows.projects.description import REGION_COUNTS, Description
from napari_clusterseg.workflows.projects.export import Exported, write_dataset
from napari_clusterseg.workflows.projects.patches import Patch, checked_patch, corrections_among
from napari_clusterseg.workflows.projects.preparation import Preparation
from napari_clusterseg.workflows.projects.reading import Fingerprint, pictures_in
from napari_clusterseg.workflows.projects.records import (
    Action,
    ActionKind,
    LabelClass,
    Labelled,
    Question,
    Region,
)
from napari_clusterseg.workflows.projects.state import ProjectState
from napari_clusterseg.workflows.projects.store import FILE_NAME, Store
from napari_clusterseg.workflows.projects.undoing import UndoStack

_CACHE = "cache"


class Project:
    """A folder of images that is labelled by naming a few regions. Every change is saved at once.

    Make one with `create` or `open`. An image is named by its path within the folder, such as
    "day1/a.jpg", and a class by its name or id. All arrays are upright.

    Examples
    --------
    >>> import tifffile
    >>> os.mkdir("images")
    >>> halves = np.repeat([[40, 200]], 30, axis=1).repeat(40, axis=0).astype("uint8")
    >>> tifffile.imwrite("images/a.tif", halves)
    >>> project = Project.create("halves.labels", images="images", classes=["dark", "bright"])
    >>> for _ in range(4):
    ...     question = project.question()
    ...     _ = project.answer(question, "dark" if halves[question.region].max() < 99 else "bright")
    >>> project.labels("a.tif")[20, [5, 55]].tolist()
    [1, 2]
    """

    COARSEST: ClassVar[int] = len(REGION_COUNTS)
    """The greatest `coarseness` of a region."""
    path: Path
    """The project's own folder."""
    folder: Path
    """The folder of its images."""

    def __init__(self, path: Path, store: Store, folder: Path, hurry: bool) -> None:
        self.path, self.folder = path, folder
        self._store, self._hurry = store, hurry
        self._steps = UndoStack(store)
        self._state = self._scan()

    @classmethod
    def create(
        cls,
        path: str | Path,
        images: str | Path,
        classes: Sequence[str] = (),
        learned: bool = False,
        *,
        hurry: bool = False,
    ) -> Self:
        """Start a project in the new folder `path`, for the folder `images` and its subfolders.

        `learned` adds what a pretrained network sees. The images are prepared in the background.
        Questions and labels wait for the first 32, or with `hurry` for the first 4.
        """
        path, folder = _resolved(path), _resolved(images)
        if cls.exists(path):
            raise FileExistsError(f"{path} is a project already. Open it, or choose another name.")
        if path.exists() and (not path.is_dir() or any(path.glob("[!.]*"))):
            raise FileExistsError(f"{path} exists. A project needs a new or an empty folder.")
        names = checked_names(classes)
        if learned:
            require_extra()
        with notices.collecting():  # They come again when the project looks at its folder.
            _require_pictures(folder)
        entries = [(name, default_colour(at)) for at, name in enumerate(names, start=1)]
        return cls(path, Store.create(path, folder, entries, bool(learned)), folder, hurry)

    @classmethod
    def open(
        cls, path: str | Path, images: str | Path | None = None, *, hurry: bool = False
    ) -> Self:
        """Go on with a project. If its images were moved, `images` says where they are now."""
        path = _resolved(path)
        path = path.parent if path.name == FILE_NAME else path
        store = Store(path)
        known = store.contents().known
        if images is not None:
            with notices.collecting():
                pictures = _require_pictures(folder := _resolved(images))
            # A wrong folder's pictures would be taken in, and be missed ever after.
            if known and known.keys().isdisjoint(pictures):
                raise ValueError(
                    f"{folder} holds none of the images of {path}, such as {min(known)}. "
                    "Choose the folder that they were moved to."
                )
            store.move_images(folder)
            return cls(path, store, folder, hurry)
        if not (places := list(filter(os.path.isdir, store.places))):
            raise FileNotFoundError(
                f"The images of {path} are no longer in {store.places[-1]}. Say where they are now."
            )
        folder = max(places, key=lambda place: sum(os.path.exists(place / name) for name in known))
        return cls(path, store, folder, hurry)

    @staticmethod
    def exists(path: str | Path) -> bool:
        """Whether this folder is a project."""
        return os.path.isfile(Path(path) / FILE_NAME)

    def close(self) -> None:
        """Stop preparing images. There is nothing left to save."""
        self._state.preparation.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    # Images

    def _scan(self) -> ProjectState:
        store = self._store

        def check(name: str, fingerprint: Fingerprint) -> None:
            store.contents().require_unchanged(name, fingerprint)

        paths = pictures_in(self.folder)
        store.add_images(paths)
        catalogue = Catalogue(paths, store.is_learned, self.path / _CACHE, check)
        catalogue.problems |= {
            name: missing(name) for name in store.contents().known - paths.keys()
        }
        return ProjectState(store, Preparation(catalogue, self._hurry))

    def rescan(self) -> None:
        """Look for images that were added or put right since the project was opened."""
        before, self._state = self._state, self._scan()
        before.preparation.close()

    @property
    def learned(self) -> bool:
        """Whether it uses the learned view."""
        return self._store.is_learned

    @property
    def names(self) -> tuple[str, ...]:
        """The folder's images, in the order in which a person sorts them."""
        return tuple(self._state.catalogue.paths)

    @property
    def problems(self) -> dict[str, str]:
        """Why an image cannot be used, for those found so far to be missing, broken or changed."""
        return dict(self._state.catalogue.problems)

    @property
    def prepared(self) -> tuple[int, int]:
        """How many images are prepared, and how many there are."""
        return self._state.preparation.prepared

    def wait(self, progress: Progress = silent) -> None:
        """Return when all images are prepared. The labels then draw on all of them."""
        self._state.wait(progress)

    def _description(self, name: str) -> Description:
        return self._state.catalogue.description(_listed(name))

    def shape(self, name: str) -> tuple[int, int]:
        """An image's height and width."""
        return self._description(name).shape

    def image(self, name: str) -> Integers:
        """The image at full size, as 8-bit grey or RGB. Other types are stretched."""
        return self._state.catalogue.picture(_listed(name), self._description(name)).copy()

    def preview(self, name: str) -> Integers:
        """The image as RGB of at most 0.4 megapixels, which is the size that `small` gives."""
        return self._description(name).preview

    # Classes

    @property
    def classes(self) -> tuple[LabelClass, ...]:
        """Each with its `id`, `name`, `colour` and number `key`."""
        return self._store.contents().classes

    def add_class(self, name: str, colour: str | None = None) -> LabelClass:
        """Add a class, with the next id. A colour is "#rrggbb"."""
        colour = checked_colour(colour or default_colour(len(self.classes) + 1))
        return self._store.save_class(None, name, colour)

    def change_class(
        self, label: str | int, name: str | None = None, colour: str | None = None
    ) -> LabelClass:
        """Rename or recolour a class. Its id and its pixels stay."""
        old = class_among(self.classes, label)
        name = old.name if name is None else name
        return self._store.save_class(old.id, name, checked_colour(colour or old.colour))

    # Questions

    def question(self) -> Question | None:
        """The region whose class would help most, or None if none is left."""
        return self._state.question()

    def answer(self, question: Question, label: str | int | None) -> Action:
        """Name the class of a question's region. None passes it over."""
        class_id = None if label is None else class_among(self.classes, label).id
        description = question.description
        patch = Patch.around(question.small * np.uint8(class_id or 1))
        patch = patch.enlarged(description.factor, description.shape)
        kind: ActionKind = "answer" if class_id else "pass"
        return self._record(kind, question.image, description, patch, class_id)

    def change_answer(self, answer: Action, label: str | int | None) -> Action | None:
        """Give an earlier answer another class, or with None take it back. `undo` restores it."""
        if answer.kind != "answer":
            raise ValueError(f"Only an answer can be changed, and this is a {answer.kind!r}.")
        new = None
        if label is None:
            self._store.exchange(answer, None)
        else:
            class_id = class_among(self.classes, label).id
            patch = self._store.patch(answer).of_class(class_id)
            new = self._store.record("answer", answer.image, None, patch, class_id, replaced=answer)
        self._steps.push(new, answer)
        return new

    def question_of(self, answer: Action) -> Question:
        """What an earlier answer was about. Its `guess` is the class that was given."""
        description = self._description(answer.image)
        patch = self._store.patch(answer).reduced(description.factor, keeps_thin=False)
        members = np.zeros(description.ids.max() + 1, bool)
        members[description.ids[patch.window][patch.values > 0]] = True
        region = self._state.region(answer.image, description, members)
        return Question(**vars(region), guess=answer.class_id, look_alikes=())

    # Labels

    def labels(self, name: str, small: bool = False) -> Integers:
        """An image's class ids, from all that was taught so far. They are 0 before any answer."""
        return self._state.labels(_listed(name), small)

    def corrections(self, name: str, small: bool = False) -> Integers:
        """The class ids that are kept exactly, and 0 where they are predicted."""
        return self._state.corrections(_listed(name), small, "classes")

    def objects(self, name: str, small: bool = False) -> Integers:
        """The numbers of an image's objects, and 0 elsewhere."""
        return self._state.corrections(_listed(name), small, "objects")

    def least_certain(self, skip: Collection[str] = ()) -> str | None:
        """The prepared image that most needs a look, of those that are neither done nor skipped."""
        teaching, unwanted = self._state.teaching(), {*skip, *self.done, *self.problems}
        names = (name for name in teaching.pool.glimpses if name not in unwanted)
        return max(names, key=teaching.doubt_about, default=None)

    def labelled(
        self, images: str | Path | None = None, progress: Progress = silent
    ) -> Iterator[Labelled]:
        """The labels of each image, or of each in another folder. A warning names any left out.

        The project's own images keep their corrections, whichever folder leads to them.
        """
        self.wait(progress)
        catalogue = self._state.catalogue
        own_names = {path: name for name, path in catalogue.paths.items()}
        if images is not None:
            catalogue = Catalogue(_require_pictures(_resolved(images)), self.learned)
            for name in sorted(self.problems.keys() & self._store.contents().by_image.keys()):
                notices.warn(f"The work on an image teaches nothing: {self.problems[name]}")
        for name in sorted(catalogue.problems.keys() - catalogue.paths):
            notices.warn(f"Left out: {missing(name)}")
        for done, (name, path) in enumerate(catalogue.paths.items()):
            progress("Labelling", done, len(catalogue.paths))
            try:
                if own := own_names.get(path):
                    self._description(own)  # A done image has labels even if its file has changed.
                    found = self.labels(own), self.objects(own), own in self.done
                else:
                    description = catalogue.description(name)
                    classes = self._state.teaching().classes_of(description, None)
                    labels = catalogue.enlarged(name, description, classes)
                    found = labels, np.zeros(labels.shape, np.uint16), False
            except ImageProblem as problem:
                notices.warn(f"Left out: {problem}")
            else:
                yield Labelled(name, path, *found)

    def export(
        self,
        format: str,
        out: str | Path,
        *,
        images: str | Path | None = None,
        background: str | int | None = None,
        progress: Progress = silent,
    ) -> Exported:
        """Write "masks", "coco", "yolo" or "labelme" into the folder `out`, whole or not at all.

        `images` is another folder, to label with these classes. A `background` class is left out.
        """
        left_out = None if background is None else class_among(self.classes, background)
        folder = self.folder if images is None else _resolved(images)
        with notices.collecting():  # They come again when the folder is labelled.
            own = _require_pictures(self.folder)
            pictures = own if images is None else _require_pictures(folder)
        out = _resolved(out)
        if any(path.is_relative_to(out) for path in (*own.values(), *pictures.values())):
            raise ValueError(
                f"{out} holds pictures that are being labelled. Export to a new folder."
            )
        if own.keys() - self.names:
            self.rescan()
        if images is None:  # Those that are gone count as left out.
            pictures = {name: folder / name for name in (*self.names, *self.problems)} | own
        return write_dataset(
            format,
            out,
            self.labelled(images, progress),
            pictures=pictures,
            classes=[each for each in self.classes if each != left_out],
            sources=(self.path, folder),
        )

    # Corrections

    def regions(self, name: str, coarseness: int = 1) -> Integers:
        """The regions of `region_at`, numbered from 0 on the preview."""
        description = self._description(name)
        return description.regions(coarseness)[description.ids]

    def region_at(self, name: str, place: Sequence[float], coarseness: int = 1) -> Region:
        """The region at a row and column. `coarseness` is 0 for a superpixel, and at most 4."""
        description = self._description(name)
        row, column = (round(float(at)) for at in place)
        if not (0 <= row < description.shape[0] and 0 <= column < description.shape[1]):
            raise ValueError(f"{(row, column)} is outside {name}, of shape {description.shape}.")
        regions = description.regions(coarseness)
        ids = self._state.catalogue.full_size_ids(_listed(name), description)
        return self._state.region(_listed(name), description, regions == regions[ids[row, column]])

    def assign(self, region: Region, label: str | int) -> Action:
        """Give a region a class. Its pixels keep it, whatever is learnt later."""
        class_id = class_among(self.classes, label).id
        patch = Patch.around(region.region).of_class(class_id)
        return self._record("assign", region.image, region.description, patch, class_id)

    def paint(self, name: str, strokes: ArrayLike, origin: Sequence[int] | None = None) -> Action:
        """Set pixels to the class ids in `strokes`. Those that are 0 there stay as they are.

        With an `origin`, `strokes` is a part of the image that starts at that row and column.
        """
        description = self._description(name)
        patch = checked_patch(strokes, origin, description.shape, len(self.classes))
        return self._record("paint", name, description, patch)

    def erase(self, name: str, mask: ArrayLike, origin: Sequence[int] | None = None) -> Action:
        """Hand corrected pixels back to the prediction."""
        description = self._description(name)
        patch = checked_patch(np.not_equal(mask, 0), origin, description.shape, 1)
        return self._record("erase", name, description, patch)

    def add_object(
        self, name: str, mask: ArrayLike, label: str | int, number: int | None = None
    ) -> Action:
        """Add an object, whose number is the action's. Given a `number`, redraw that object."""
        description, class_id = self._description(name), class_among(self.classes, label).id
        patch = checked_patch(np.not_equal(mask, 0), None, description.shape, 1).of_class(class_id)
        if not patch.values.size:
            raise ValueError("The object's mask is empty.")
        number = None if number is None else self._object_number(name, number)
        return self._record("object", name, description, patch, class_id, number)

    def remove_object(self, name: str, number: int) -> Action:
        """Remove an object. Its number is not used again."""
        return self._record("removal", name, number=self._object_number(name, number))

    def _object_number(self, name: str, number: int) -> int:
        actions = corrections_among(self._store.contents().by_image.get(_listed(name), ()))
        if not any(each.number == number for each in actions if each.number):
            raise ValueError(f"{name} has no object {number}.")
        return int(number)

    @property
    def done(self) -> frozenset[str]:
        """The images that are marked done."""
        return self._store.contents().done

    def mark_done(self, name: str) -> Action:
        """Store an image's labels as they are. They never change again, unless it is reopened."""
        description = self._description(name)
        return self._record("done", name, description, Patch(0, 0, self.labels(name)))

    def reopen(self, name: str) -> Action:
        """Let a finished image be corrected again. Its labels stay as they were marked."""
        return self._record("reopen", name)

    # History

    def _record(
        self,
        kind: ActionKind,
        name: str,
        description: Description | None = None,
        patch: Patch | None = None,
        class_id: int | None = None,
        number: int | None = None,
    ) -> Action:
        looks = description.fingerprint if description else None
        action = self._store.record(kind, _listed(name), looks, patch, class_id, number)
        self._steps.push(action)
        return action

    @property
    def history(self) -> tuple[Action, ...]:
        """All actions that were not undone, oldest first."""
        return self._store.contents().history

    def undo(self, action: Action | None = None) -> Action | None:
        """Take back any action, or else the last step, and return it.

        What another viewer has done since this project was opened does not count as a step.
        """
        return self._steps.undo(action)

    def redo(self) -> Action | None:
        """Bring back what was last undone, if nothing was done since, and return it."""
        return self._steps.redo()


def _resolved(path: str | Path) -> Path:
    return Path(path).expanduser().resolve()


def _listed(name: str) -> str:
    """As `names` spells it."""
    return unicodedata.normalize("NFC", Path(name).as_posix())


def _require_pictures(folder: Path) -> dict[str, Path]:
    if not (paths := pictures_in(folder)):
        raise ValueError(f"{folder} holds no images.")
    return paths
