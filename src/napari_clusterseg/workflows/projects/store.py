"""The project's file: an SQLite database of its classes, and of all that was done to its images.

It holds nothing that depends on our superpixels or features. docs/labelling.md gives the format.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from napari_clusterseg.io.writing import writing
from napari_clusterseg.workflows.projects.classes import checked_names
from napari_clusterseg.workflows.projects.patches import Patch
from napari_clusterseg.workflows.projects.reading import Fingerprint
from napari_clusterseg.workflows.projects.records import (
    OF_QUESTIONS,
    Action,
    ActionKind,
    LabelClass,
)

FILE_NAME = "project.sqlite"
FORMAT = 1
_APPLICATION_ID = int.from_bytes(b"CSeg")
_PATIENCE = 30  # seconds, for another viewer's transaction
_MAX_OBJECTS = 65535
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
BEGIN;
CREATE TABLE project (
    revision INTEGER NOT NULL, learned INTEGER NOT NULL, folder TEXT NOT NULL, relative_folder TEXT
);
CREATE TABLE classes (id INTEGER PRIMARY KEY, name TEXT NOT NULL, colour TEXT NOT NULL);
CREATE TABLE images (name TEXT PRIMARY KEY, height INTEGER, width INTEGER, thumbnail BLOB);
CREATE TABLE actions (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    kind TEXT NOT NULL,
    image TEXT NOT NULL REFERENCES images,
    class_id INTEGER REFERENCES classes,
    number INTEGER,
    undone INTEGER NOT NULL DEFAULT 0,
    replaced INTEGER REFERENCES actions
);
CREATE TABLE patches (
    action INTEGER PRIMARY KEY REFERENCES actions ON DELETE CASCADE,
    y INTEGER NOT NULL,
    x INTEGER NOT NULL,
    height INTEGER NOT NULL,
    width INTEGER NOT NULL,
    pixels BLOB NOT NULL
);
COMMIT;
"""


class Contents(NamedTuple):
    """All of the file but its pixels, as it was at one moment."""

    revision: int
    classes: tuple[LabelClass, ...]
    known: Mapping[str, Fingerprint | None]
    """Every image that the folder ever held, and what it looked like when it was worked on."""
    history: tuple[Action, ...]
    """Without those that were undone."""
    by_image: Mapping[str, tuple[Action, ...]]
    done: frozenset[str]

    def require_unchanged(self, name: str, fingerprint: Fingerprint) -> None:
        if name in self.by_image and (then := self.known[name]) and not then.matches(fingerprint):
            raise ValueError(
                f"{name} is no longer the picture that was labelled. Put the original back, or "
                "rename the new file to label it afresh."
            )

    def require_open(self, name: str) -> None:
        if name in self.done:
            raise ValueError(f"{name} is marked done. Reopen it to change it.")


class Store:
    """Each change is one transaction. No connection stays open, so the folder can be moved."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / FILE_NAME
        self._contents: Contents | None = None
        with self._transaction() as db:
            (kind,), (version,) = (
                db.execute(f"PRAGMA {name}").fetchone()
                for name in ("application_id", "user_version")
            )
            if kind != _APPLICATION_ID:
                raise ValueError(f"{self._path} is not the file of a labelling project.")
            if version > FORMAT:
                raise ValueError(
                    f"{folder} has format {version}, and this napari-clusterseg reads up to "
                    f"{FORMAT}. Upgrade napari-clusterseg to open it."
                )
            query = "SELECT learned, folder, relative_folder FROM project"
            is_learned, absolute, relative = db.execute(query).fetchone()
        self.is_learned = bool(is_learned)
        beside = [] if relative is None else [(folder / relative).resolve()]
        self.places = [*beside, Path(absolute)]
        """Where the images may be: moved along with the project, or where they were."""

    @classmethod
    def create(
        cls, folder: Path, images: Path, classes: Sequence[tuple[str, str]], is_learned: bool
    ) -> Self:
        with (
            writing(folder / FILE_NAME, overwrite=False) as draft,
            closing(sqlite3.connect(draft)) as db,
        ):
            db.executescript(_SCHEMA)
            values = is_learned, *_places(images, folder)
            db.execute("INSERT INTO project VALUES (0, ?, ?, ?)", values)
            db.executemany("INSERT INTO classes (name, colour) VALUES (?, ?)", classes)
            db.commit()
        return cls(folder)

    @contextmanager
    def _transaction(self, mode: str = "DEFERRED") -> Iterator[sqlite3.Connection]:
        if not os.path.isfile(self._path):
            raise FileNotFoundError(f"{self._path.parent} is not a project: it has no {FILE_NAME}.")
        try:
            with closing(sqlite3.connect(self._path, _PATIENCE, isolation_level=None)) as db:
                db.execute("PRAGMA foreign_keys = ON")
                db.execute(f"BEGIN {mode}")
                yield db
                db.execute("COMMIT")
        except (sqlite3.DatabaseError, zlib.error) as error:
            raise ValueError(f"Cannot use {self._path}: {error}.") from error

    @contextmanager
    def _changing(self) -> Iterator[tuple[sqlite3.Connection, Contents]]:
        """No other viewer can write between the reading of these contents and the change."""
        with self._transaction("IMMEDIATE") as db:
            yield db, self._read(db)
            db.execute("UPDATE project SET revision = revision + 1")

    def contents(self) -> Contents:
        with self._transaction() as db:
            return self._read(db)

    def _read(self, db: sqlite3.Connection) -> Contents:
        (revision,) = db.execute("SELECT revision FROM project").fetchone()
        if (contents := self._contents) and contents.revision == revision:
            return contents
        classes = tuple(map(LabelClass._make, db.execute("SELECT * FROM classes ORDER BY id")))
        known = {
            name: thumbnail and Fingerprint((height, width), np.frombuffer(thumbnail, "<f4"))
            for name, height, width, thumbnail in db.execute("SELECT * FROM images")
        }
        query = f"SELECT {', '.join(Action._fields)} FROM actions WHERE NOT undone ORDER BY id"
        history = tuple(map(Action._make, db.execute(query)))
        lists: dict[str, list[Action]] = {}
        for action in history:
            lists.setdefault(action.image, []).append(action)
        last = {each.image: each.kind for each in history if each.kind not in OF_QUESTIONS}
        done = frozenset(name for name, kind in last.items() if kind == "done")
        by_image = {name: tuple(actions) for name, actions in lists.items()}
        self._contents = contents = Contents(revision, classes, known, history, by_image, done)
        return contents

    def replaced(self) -> dict[Action, Action]:
        """For each changed answer, the one before it."""
        query = f"SELECT replaced, {', '.join(Action._fields)} FROM actions WHERE kind = 'answer'"
        with self._transaction() as db:
            rows = [(old, Action._make(action)) for old, *action in db.execute(query)]
        by_id = {action.id: action for _, action in rows}
        return {action: by_id[old] for old, action in rows if old}

    def patch(self, action: Action) -> Patch:
        with self._transaction() as db:
            query = "SELECT y, x, height, width, pixels FROM patches WHERE action = ?"
            y, x, height, width, pixels = db.execute(query, [action.id]).fetchone()
            values = np.frombuffer(zlib.decompress(pixels), np.uint8)
        return Patch(y, x, values.reshape(height, width))

    def move_images(self, images: Path) -> None:
        with self._changing() as (db, _):
            places = _places(images, self._path.parent)
            db.execute("UPDATE project SET folder = ?, relative_folder = ?", places)

    def add_images(self, names: Iterable[str]) -> None:
        if new := set(names) - set(self.contents().known):
            with self._changing() as (db, _):
                db.executemany("INSERT OR IGNORE INTO images (name) VALUES (?)", zip(sorted(new)))

    def save_class(self, class_id: int | None, name: str, colour: str) -> LabelClass:
        """Change a class or, without an id, add one."""
        with self._changing() as (db, contents):
            others = [each.name for each in contents.classes if each.id != class_id]
            name = checked_names([*others, name])[-1]
            query = "INSERT INTO classes VALUES (?, ?, ?) ON CONFLICT (id) DO UPDATE SET "
            saved = LabelClass(class_id or len(others) + 1, name, colour)
            db.execute(query + "name = excluded.name, colour = excluded.colour", saved)
        return saved

    def record(
        self,
        kind: ActionKind,
        name: str,
        fingerprint: Fingerprint | None = None,
        patch: Patch | None = None,
        class_id: int | None = None,
        number: int | None = None,
        replaced: Action | None = None,
    ) -> Action:
        """Save an action. An object without a `number` gets one that the image never had."""
        packed = patch and zlib.compress(patch.values.tobytes(), 1)
        with self._changing() as (db, contents):
            _set_undone(db, contents, replaced, True)
            if kind == "reopen" and name not in contents.done:
                raise ValueError(f"{name} is not marked done.")
            if kind not in (*OF_QUESTIONS, "reopen"):
                contents.require_open(name)
            if fingerprint:
                _note_looks(db, contents, name, fingerprint)
            if kind == "object" and number is None:
                query = "SELECT coalesce(max(number), 0) + 1 FROM actions WHERE image = ?"
                (number,) = db.execute(query, [name]).fetchone()
                if number > _MAX_OBJECTS:
                    raise ValueError(f"An image can have {_MAX_OBJECTS:,} objects.")
            values = kind, name, class_id, number
            query = "INSERT INTO actions (kind, image, class_id, number, replaced) VALUES "
            added = db.execute(query + "(?, ?, ?, ?, ?)", (*values, replaced and replaced.id))
            action = Action._make([added.lastrowid, *values])
            if patch:
                row = action.id, patch.y, patch.x, *patch.values.shape, packed
                db.execute("INSERT INTO patches VALUES (?, ?, ?, ?, ?, ?)", row)
        return action

    def exchange(self, undone: Action | None, restored: Action | None) -> None:
        """Take one action out of the history and bring another back, both or neither."""
        with self._changing() as (db, contents):
            _set_undone(db, contents, undone, True)
            _set_undone(db, contents, restored, False)


def _set_undone(
    db: sqlite3.Connection, contents: Contents, action: Action | None, is_undone: bool
) -> None:
    if action is None:
        return
    if action.kind in ("done", "reopen"):
        edits = contents.by_image.get(action.image, ())
        if any(each.id > action.id and each.kind not in OF_QUESTIONS for each in edits):
            raise ValueError(f"First undo the later changes to {action.image}.")
    elif action.kind not in OF_QUESTIONS:
        contents.require_open(action.image)
    query = "UPDATE actions SET undone = ? WHERE id = ? AND image = ? AND undone != ?"
    if not db.execute(query, (is_undone, action.id, action.image, is_undone)).rowcount:
        raise ValueError(f"That {action.kind} is not there to be undone or redone.")


def _places(images: Path, project: Path) -> tuple[str, str | None]:
    """Between two drives of Windows there is no relative path."""
    is_near = images.drive == project.drive
    return str(images), Path(os.path.relpath(images, project)).as_posix() if is_near else None


def _note_looks(db: sqlite3.Connection, contents: Contents, name: str, now: Fingerprint) -> None:
    contents.require_unchanged(name, now)
    if not ((then := contents.known[name]) and then.matches(now)):
        # These were all undone, and would not fit the new picture.
        db.execute("DELETE FROM actions WHERE image = ?", [name])
        values = *now.shape, now.thumbnail.astype("<f4").tobytes(), name
        db.execute("UPDATE images SET height = ?, width = ?, thumbnail = ? WHERE name = ?", values)
