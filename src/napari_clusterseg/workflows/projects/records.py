"""What a project hands out: its classes, actions, regions and finished labels."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple, TypeAlias

from napari_clusterseg.core.arrays import Booleans, Integers
from napari_clusterseg.workflows.projects.description import Description

ActionKind: TypeAlias = Literal[
    "answer", "pass", "assign", "paint", "erase", "object", "removal", "done", "reopen"
]
OF_QUESTIONS = ("answer", "pass")
"""The kinds of action that teach, but fix no pixel."""
_KEYS = dict(enumerate("1234567890", start=1))


class LabelClass(NamedTuple):
    """One entry of the class list."""

    id: int
    """Its value in the labels, from 1. It never changes."""
    name: str
    colour: str
    """As "#rrggbb"."""

    @property
    def key(self) -> str | None:
        """The number key of the first ten classes."""
        return _KEYS.get(self.id)


class Action(NamedTuple):
    """One thing that was done to an image."""

    id: int
    kind: ActionKind
    image: str
    class_id: int | None
    number: int | None
    """Of the object that it drew or removed."""


@dataclass(frozen=True, eq=False)
class Region:
    """Some superpixels of one image."""

    image: str
    """The file's name within the folder."""
    description: Description = field(repr=False)
    members: Booleans = field(repr=False)
    """Which superpixels belong to it."""
    enlarged: Callable[[Booleans], Booleans] = field(repr=False)

    @cached_property
    def region(self) -> Booleans:
        """A mask of the image's shape."""
        return self.enlarged(self.members)

    @cached_property
    def small(self) -> Booleans:
        """A mask of the preview's shape."""
        return self.members[self.description.ids]


@dataclass(frozen=True, eq=False)
class Question(Region):
    """A region whose class the project would like to know."""

    guess: int | None
    """The id of the class that it has now. None before anything is taught."""
    look_alikes: tuple[Region, ...] = field(repr=False)
    """The likest regions of other images."""


class Labelled(NamedTuple):
    """One image's labels, upright and at full size."""

    name: str
    path: Path
    labels: Integers
    """uint8 class ids."""
    objects: Integers
    """uint16 object numbers, and 0 elsewhere."""
    is_done: bool
    """Whether a person finished it. If not, it is a prediction with any corrections."""
