"""Tell features from the ids and true classes that are stored beside them."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from napari_clusterseg.core.arrays import Integers

Role = Literal["features", "truth", "id", "ignored"]

_TRUTH = re.compile(
    r"(true|real|ground|cell)? ?(class|label|truth)(e?s)?( ?(id|name))?"
    r"|y( ?true)?|gnd|gt|targets?|species|category|(cell )?type|group|diagnosis"
    r"|variety|phenotype|true (cluster|group|type)"
)
_ID = re.compile(
    r"|unnamed 0|(.* )?(ids?|index)|(sample|file|image|object|cell|row) ?(ids?|names?|number|no)"
    r"|names?|idx|no|nr"
)
_ID_IF_DISTINCT = re.compile(r"sample|file|image|object|cell|row")
PLACES = ("centroid", "touches_edge", "cell_touches_edge")
"""How the columns of `measure_objects` begin that say where an object is, not what it is."""
_OBJECT_KEYS = ("label", "frame", "time", "time (s)", "parent", "image", "file", "series", "unit")
_MEASUREMENT = re.compile(r"\W{0,2}\d+([.,]\d+)?\s?(%|[^\W\d_]{1,3})?")  # 12.5 µm is no id
_FEWEST_NUMBERED = 10  # rows, before 1, 2, 3... is taken for a numbering rather than data


@dataclass(frozen=True, eq=False)
class Tables:
    """What table files hold."""

    views: dict[str, Any]
    """Dense or sparse matrices by name, one row a sample."""
    truth: Integers | None
    """The true classes, numbered from 1, if the files hold any."""
    ids: list[str] | None
    notes: tuple[str, ...]
    """How the files were read: what was left out, and why."""

    @property
    def n_samples(self) -> int:
        parts: list[Any] = [*self.views.values(), self.truth, self.ids]
        return next(np.shape(part)[0] for part in parts if part is not None)


class Roles:
    """What each column or variable is for: as the user says, else by its name and values."""

    def __init__(self, truth: str | None, ignore: Sequence[str]) -> None:
        self._told: dict[str, Role] = {_plain(name): "ignored" for name in ignore}
        if truth is not None:
            self._told[_plain(truth)] = "truth"
        self._seen: dict[str, str] = {}

    def told(self, name: str) -> Role | None:
        self._seen[_plain(name)] = name
        return self._told.get(_plain(name))

    def check_all_were_found(self) -> None:
        for name in self._told.keys() - self._seen.keys():
            known = ", ".join(list(self._seen.values())[:30])
            raise ValueError(f"There is no column or variable {name!r}. There are: {known}.")

    def of(self, name: str, values: np.ndarray, others: Sequence[str] = ()) -> Role:
        """The role of a vector of numbers or text, beside columns with the names `others`."""
        if told := self.told(name):
            return told
        plain = _plain(name)
        is_text = values.dtype.kind in "UO"
        is_whole = is_text or bool(np.all((values == np.round(values)) | np.isnan(values)))
        n_distinct = len(np.unique(values)) if is_whole else 0
        is_distinct = n_distinct == len(values)
        is_key = name.startswith(PLACES) or name in _OBJECT_KEYS
        if is_key and "touches_edge" in others and any(n.startswith("centroid_x") for n in others):
            return "id" if name == "label" and is_distinct else "ignored"
        is_position = plain == "y" and not is_text and ("x" in map(_plain, others) or is_distinct)
        if is_whole and _TRUTH.fullmatch(plain) and not is_position:
            # Object tables call their ids "label".
            if is_distinct:
                return "id"
            return "truth" if n_distinct > 1 and "truth" not in self._told.values() else "ignored"
        if is_whole and (_ID.fullmatch(plain) or plain == "cluster"):
            return "id" if is_distinct else "ignored" if plain or is_text else "features"
        if is_distinct and (_ID_IF_DISTINCT.fullmatch(plain) or _are_names(values)):
            return "id"
        return "features"


class ClusterRoles(Roles):
    """For a result: its classes are the column "cluster", or else all that is not an id."""

    def __init__(self) -> None:
        super().__init__(None, ())
        self.candidates: list[str] = []

    def of(self, name: str, values: np.ndarray, others: Sequence[str] = ()) -> Role:
        if _plain(name) != "cluster":
            if super().of(name, values, others) == "id":
                return "id"
            if "cluster" in map(_plain, others):
                return "ignored"
        self.candidates.append(name)
        return "truth"


def is_usual_heading(name: str) -> bool:
    """Whether ids or true classes often have this name."""
    plain = _plain(name)
    return len(plain) > 1 and any(each.fullmatch(plain) for each in (_TRUTH, _ID, _ID_IF_DISTINCT))


def gather(
    views: dict[str, Any], set_aside: Sequence[tuple[str, Role, Any]], notes: Sequence[str]
) -> Tables:
    """Take the first true classes and the most telling ids, and say what was set aside."""
    truths = [(name, values) for name, role, values in set_aside if role == "truth"]
    ids = [(name, values) for name, role, values in set_aside if role == "id"]
    ids.sort(key=lambda each: str(each[1][0]).isdigit())  # names before row numbers
    used = {name: "the ids" for name, _ in ids[:1]}
    used |= {name: "the true classes" for name, _ in truths[:1]}
    told = [
        f"{name} holds {used[name]}, and is not a feature."
        if name in used
        else f"{name} is left out."
        for name in dict.fromkeys(name for name, _, _ in set_aside)
    ]
    return Tables(
        views,
        np.unique(truths[0][1], return_inverse=True)[1] + 1 if truths else None,
        [str(value) for value in ids[0][1].tolist()] if ids else None,
        (*notes, *told),
    )


def _plain(name: str) -> str:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    return " ".join(re.findall(r"[^\W_]+", words))


def _are_names(values: np.ndarray) -> bool:
    """Whether distinct values name their rows, in words or as 1, 2, 3..."""
    if values.dtype.kind in "UO":
        return not all(map(_MEASUREMENT.fullmatch, values))
    return len(values) >= _FEWEST_NUMBERED and values[0] in (0, 1) and all(np.diff(values) == 1)
