"""What a row of a comparison can be, and how one is typed.

``fcm``, ``c-kpcm-nls:paper`` and ``fcm:fuzziness=3:seed=1`` are methods, and ``tuned.json`` is a
recipe. ``script.py:segment`` and ``package.module:segment`` are functions. Any other path holds
results.
"""

import os
import pkgutil
import re
import runpy
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args, get_origin

from napari_clusterseg.core.parameters import Parameters
from napari_clusterseg.methods import METHODS, MULTIVIEW_METHODS, OBJECT_FINDER
from napari_clusterseg.methods.base import Method, Task
from napari_clusterseg.methods.multiview import MultiViewMethod
from napari_clusterseg.methods.multiview.baselines import BASELINES
from napari_clusterseg.metrics.truth import as_labels
from napari_clusterseg.workflows.recipe import Recipe

OFFERED: dict[Task, tuple[Method, ...]] = {
    "segmenting an image": (*METHODS, OBJECT_FINDER),
    "tables": (*MULTIVIEW_METHODS, *BASELINES),
}


@dataclass(frozen=True, eq=False)
class UserFunction:
    """From an image, or a table's views, to labels."""

    call: Callable[[Any], Any]
    address: str
    """As it would be typed."""

    @classmethod
    def of(cls, call: Callable[[Any], Any]) -> "UserFunction":
        module = getattr(call, "__module__", None) or "module"
        file = getattr(sys.modules.get(module), "__file__", None) or ""
        if ("." not in module and Path(file).name == f"{module}.py") or module == "__main__":
            module = file or "script.py"  # Outside a package, another process may not find it.
        return cls(call, f"{module}:{getattr(call, '__qualname__', 'function')}")

    @classmethod
    def at(cls, address: str) -> "UserFunction":
        where, _, name = address.rpartition(":")
        is_script = where.lower().endswith(".py")
        # As when Python runs it, it can import what lies beside it.
        folder = str(Path(where).resolve().parent if is_script else Path.cwd())
        if folder not in sys.path:
            sys.path.append(folder)
        try:
            call = runpy.run_path(where)[name] if is_script else pkgutil.resolve_name(address)
        except Exception as error:  # A script may raise anything.
            raise ValueError(f"Cannot load the function {address}. {error!r}") from None
        if not callable(call):
            raise ValueError(f"{address} is not a function.")
        return cls(call, address)


@dataclass(frozen=True, eq=False)
class OutsideResult:
    """Labels that were made elsewhere, of the input as it was given."""

    labels: Any
    """An array, or the `Path` of a file or a folder."""


@dataclass(frozen=True, eq=False)
class Row:
    name: str | None
    """As the user gave it."""
    source: Method | Recipe | UserFunction | OutsideResult
    default_name: str
    typed: frozenset[str] = frozenset()
    """The settings that its text names. Those that are given to all methods leave them alone."""
    chosen: frozenset[str] = frozenset()
    """Those given to its `Method`, even at their defaults. The truth leaves them alone."""


def as_rows(methods: Any, results: Any, task: Task) -> list[Row]:
    """Each of the two is one row, a list of them, or a dict of them by name."""
    rows = [_row(name, given, task) for name, given in _named(methods)]
    rows += [_outside(name, given) for name, given in _named(results)]
    if not rows:
        raise ValueError("No method is chosen. Choose one or more to compare.")
    names = [row.name for row in rows if row.name is not None]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise ValueError(f"Two rows are called {repeated[0]!r}. Give each its own name.")
    return rows


def listed(given: Any) -> list[Any]:
    """A list of what may be one thing, several, or None."""
    is_one = isinstance(given, str | Mapping | Parameters) or not isinstance(given, Iterable)
    return [] if given is None else [given] if is_one else list(given)


def _named(given: Any) -> list[tuple[str | None, Any]]:
    if isinstance(given, Mapping):
        return [(str(name).strip() or None, each) for name, each in given.items()]
    return [_split_name(each) for each in ([given] if hasattr(given, "shape") else listed(given))]


def _split_name(given: Any) -> tuple[str | None, Any]:
    """Text may start with ``name=``, or with ``name==`` if the name itself holds : or =."""
    found = isinstance(given, str) and (
        re.fullmatch(r"(.+)==(.+)", given, re.DOTALL) or re.fullmatch(r"([^:=]+)=(.+)", given)
    )
    if not found or os.path.exists(given):
        return None, given
    return found[1].strip(), found[2].strip()


def _row(name: str | None, given: Any, task: Task) -> Row:
    if isinstance(given, str | Path):
        return _typed_row(name, str(given), task)
    is_for_images = isinstance(given, Method | Recipe) and not isinstance(given, MultiViewMethod)
    if task == "tables" and is_for_images:
        raise ValueError(f"Recipes and pixel methods are for images. {_choices(task)}")
    if isinstance(given, Method):
        # A copy, such as a recipe's method, counts all its settings as given.
        is_copy = given.model_fields_set >= type(given).model_fields.keys()
        chosen = frozenset(() if is_copy else given.model_fields_set)
        return Row(name, given, given.name, chosen=chosen)
    if isinstance(given, Recipe):
        return Row(name, given, f"{given.method.name} recipe")
    if callable(given):
        return Row(name, UserFunction.of(given), getattr(given, "__name__", "function"))
    return _outside(name, given)


def _typed_row(name: str | None, text: str, task: Task) -> Row:
    head, *parts = re.split(r":(?=\w+(?:=|:|$))", text)
    for method in OFFERED[task]:
        if method.name == head.lower().replace("_", "-"):
            pairs = (part.split("=", 1) if "=" in part else ("preset", part) for part in parts)
            settings = {key: typed_value(method, key, value) for key, value in pairs}
            shown = ":".join([method.name, *parts])
            return Row(name, method.changed(**settings), shown, frozenset(settings))
    if text.lower().endswith(".json"):
        return Row(name, _row(name, Recipe.load(text), task).source, Path(text).stem)
    if os.path.exists(text):
        return _outside(name, text)
    if found := re.fullmatch(r"(?:.+\.py|[\w.]+):([\w.]+)", text):
        return Row(name, UserFunction.at(text), found[1])
    raise ValueError(f"Unknown method {text!r}, and no file has that name. {_choices(task)}")


def _choices(task: Task) -> str:
    return f"Choose {', '.join(method.name for method in OFFERED[task])}."


def _outside(name: str | None, given: Any) -> Row:
    if not isinstance(given, str | Path):
        return Row(name, OutsideResult(as_labels(given, f"result {name or 'labels'}")), "labels")
    if not (path := Path(given)).exists():
        raise FileNotFoundError(f"{path} does not exist.")
    return Row(name, OutsideResult(path), path.resolve().stem)


def typed_value(method: Method, name: str, value: Any) -> Any:
    """A setting as `setting_text` writes it. The method's own check converts the rest."""
    field = type(method).model_fields.get(name)
    if not isinstance(value, str) or field is None:
        return value
    if value.lower() == "none" and type(None) in get_args(field.annotation):
        return None
    is_several = get_origin(field.annotation) is tuple or (name == "channel" and "+" in value)
    return tuple(value.split("+")) if is_several else value


def setting_text(value: Any) -> str:
    return "+".join(map(str, value)) if isinstance(value, tuple) else str(value)


def settings_of(method: Method | None) -> dict[str, str]:
    """The preset, unless it is the default, and the settings that differ from it, as text."""
    if method is None:
        return {}
    preset = {} if method.preset == "default" else {"preset": method.preset}
    return preset | {name: setting_text(value) for name, value in method.changed_settings.items()}


def as_words(settings: Mapping[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in settings.items())
