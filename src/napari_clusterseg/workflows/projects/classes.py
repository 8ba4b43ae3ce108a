"""The class list: its names and colours, and finding a class in it."""

import colorsys
import re
from collections.abc import Iterable, Sequence

from napari_clusterseg.core.limits import MAX_CLUSTERS
from napari_clusterseg.io.folders import comparable
from napari_clusterseg.workflows.projects.records import LabelClass

_GOLDEN = 0.618034  # Hues this far apart never come back to an earlier one.


def default_colour(class_id: int) -> str:
    hue, lightness = (class_id * _GOLDEN - 0.04) % 1, (0.55, 0.42, 0.7)[(class_id - 1) // 4 % 3]
    return "#" + bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, 0.9)).hex()


def checked_colour(colour: str) -> str:
    if not re.fullmatch("#[0-9a-fA-F]{6}", str(colour)):
        raise ValueError(f'A colour is written as "#rrggbb", not as {colour!r}.')
    return colour.lower()


def checked_names(names: Iterable[str]) -> list[str]:
    """Without spaces around them. No two may differ only in case."""
    if isinstance(names, str):
        raise ValueError(f"The classes must be a list of names, not the text {names!r}.")
    kept: dict[str, str] = {}
    for name in names:
        if not isinstance(name, str) or len(name.strip().splitlines()) != 1:
            raise ValueError(f"A class needs one line of text as its name, not {name!r}.")
        if (key := comparable(name.strip())) in kept:
            raise ValueError(f"There is already a class named {kept[key]!r}.")
        kept[key] = name.strip()
    if len(kept) > MAX_CLUSTERS:
        raise ValueError(f"A project can have {MAX_CLUSTERS} classes.")
    return list(kept.values())


def class_among(classes: Sequence[LabelClass], label: str | int) -> LabelClass:
    """The class of this name or id."""
    wanted = comparable(label.strip()) if isinstance(label, str) else label
    for each in classes:
        if wanted in (each.id, comparable(each.name)):
            return each
    known = ", ".join(f"{each.id} {each.name!r}" for each in classes) or "none yet"
    raise ValueError(f"There is no class {label!r}. The classes are: {known}.")
