"""A labels layer's features: measurements, types and names, beside the user's own columns."""

import itertools
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame

TYPE = "cluster"
"""The column of the objects' types."""
_KEYS = {"label", "frame", "index"}
_Follow = Callable[["DataFrame"], "DataFrame"]
_BLANK_ROWS = 2**16  # the most that may fill the gaps between labels


def features_of(layer: Any) -> "DataFrame":
    """A copy of the layer's features, with a column "label" that says whose each row is."""
    table = layer.features.reset_index(drop=True)
    if "label" not in table:  # Without "index", napari goes by position.
        table = table.assign(label=table.get("index", table.index))
    is_numbers = table.empty or table["label"].dtype.kind in "biuf"
    values = table.drop(columns=["label", "index"], errors="ignore").select_dtypes(exclude=bool)
    is_empty, texts = values.isna(), _text_columns(values)
    is_empty[texts] |= values[texts].isin([""])
    is_blank = is_empty.all(axis=1)
    table = table[~(is_blank & (table["label"] == 0))].reset_index(drop=True)
    keys = table.columns.intersection(["label", "frame"])
    if not is_numbers or table[table["label"] != 0].duplicated(keys).any():
        raise ValueError(
            f'The feature "label" of "{layer.name}" must hold each object\'s number once, or once '
            'for each value of "frame". Rename that column.'
        )
    return table.apply(_plain) if len(table) else table


def _text_columns(table: "DataFrame") -> list[Any]:
    from pandas.api.types import infer_dtype

    return [name for name, values in table.items() if infer_dtype(values) == "string"]


def _plain(column: Any) -> Any:
    """A column in NumPy's type, if only blank rows made it need one of pandas'."""
    kind = getattr(column.dtype, "numpy_dtype", None)
    return column if kind is None or column.isna().any() else column.astype(kind)


def set_features(layer: Any, columns: "DataFrame") -> None:
    """Add or replace these columns, matching rows by label and frame. Other columns stay."""
    _join(layer, columns, "outer", lambda notes: notes)


def set_measurements(layer: Any, table: "DataFrame", follow: _Follow) -> None:
    """Replace the last measurements. `follow` brings the rows of all other columns up to date."""
    earlier = layer.metadata.get("measured", ())
    with layer.events.features.blocker():
        _set_aside(layer, table.columns.difference([*earlier, "label", "frame"]))
        if stale := [name for name in earlier if name in layer.features and name not in table]:
            layer.features = layer.features.drop(columns=[n for n in stale if n != "index"])
    layer.metadata["measured"] = (*table, "index")
    _join(layer, table, "right", follow)


def _join(layer: Any, columns: "DataFrame", how: Any, follow: _Follow) -> None:
    if layer.features.columns.difference([*columns, "index"]).size:
        old = features_of(layer).drop(columns="index", errors="ignore")
        keys = [key for key in ("label", "frame") if key in columns]
        notes = follow(old.drop(columns=columns.columns.difference(keys), errors="ignore"))
        keys = [key for key in keys if key in notes]
        order = dict.fromkeys([*keys, *old, *notes, *columns])
        columns = notes.merge(columns, how=how, on=keys)[list(order)]
    layer.features = as_features(columns)


def own_columns(layer: Any) -> "DataFrame | None":
    """The features that measuring would not give again, with those that say whose they are."""
    measured = set(layer.metadata.get("measured", ())) - _KEYS
    own = layer.features.drop(columns=list(measured), errors="ignore")
    return own.copy() if set(own) - _KEYS else None


def has_notes(layer: Any) -> bool:
    """Whether the features say more than the labels' names."""
    return bool(set(layer.features) - {*_KEYS, "name"})


def as_text(features: "DataFrame") -> str:
    """JSON with each column's type. pandas' own would round small numbers."""
    columns = {
        str(name): (str(values.dtype), values.astype(object).where(values.notna(), None).tolist())
        for name, values in features.items()
    }
    return json.dumps(columns, separators=(",", ":"), default=_as_json)


def _as_json(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)


def from_text(text: str) -> "DataFrame":
    from pandas import DataFrame, Series

    columns = {}
    for name, (dtype, values) in json.loads(text).items():
        columns[name] = Series(values, dtype=object)
        with suppress(TypeError, ValueError):  # A type that only another program knows.
            columns[name] = Series(values, dtype=dtype)
    return DataFrame(columns)


def set_types(layer: Any, types: "DataFrame") -> None:
    """Replace the last types. Those that the user has given or changed are set aside."""
    last, features = layer.metadata.get("types"), features_of(layer)
    if TYPE in features:
        given = features.filter(list(types)).dropna()
        is_numbers = last is not None and given[TYPE].dtype.kind in "iuf"
        if not (is_numbers and len(given.merge(last)) == len(given)):
            _set_aside(layer, [TYPE])
    layer.metadata["types"] = types
    set_features(layer, types)


def _set_aside(layer: Any, names: Iterable[str]) -> None:
    """Give these columns of the features, if there are any, names that begin with "own_"."""
    features = layer.features
    for name in features.columns.intersection(list(names)):
        spare = ("own_" * times + name for times in itertools.count(1))
        features = features.rename(columns={name: next(n for n in spare if n not in features)})
    if features is not layer.features:
        layer.features = features


def as_features(table: "DataFrame") -> "DataFrame":
    """Put label n in row n, where napari's Features table looks for it. Blank rows have label 0."""
    labels = table["label"]
    if labels.is_unique and labels.between(0, len(table) + _BLANK_ROWS).all() and len(table):
        whole = dict.fromkeys(table.select_dtypes("integer"), "Int64")
        flags = dict.fromkeys(table.select_dtypes(bool), False)  # The table draws no missing tick.
        table = table.astype(whole | dict.fromkeys(flags, "boolean"))
        table = table.set_index(labels.astype(int).to_numpy()).reindex(range(int(labels.max()) + 1))
        table = table.fillna({"label": 0, **flags}).apply(_plain).astype({"label": np.int64})
    # napari's table takes only numbers in a cell that holds NaN.
    table = table.fillna(dict.fromkeys(_text_columns(table), ""))
    # napari's tooltips find a label's row by "index"; other plugins read "label".
    return table.assign(index=table["label"])


def show_names(layer: Any, names: Mapping[int, str], labels: Iterable[int]) -> None:
    """Put these labels' names in the features. One that was typed there stays, until renamed."""
    if names or "name" in layer.features:
        last, layer.metadata["named"] = layer.metadata.get("named", {}), dict(names)
        shown = names_in(layer).items()
        typed = {n: x for n, x in shown if x and x != last.get(n) == names.get(n)}
        set_features(layer, name_table({**names, **typed}, labels))


def names_in(layer: Any) -> dict[int, str]:
    """The name of each label that has a row, which may be empty."""
    if "name" not in getattr(layer, "features", ()):
        return {}
    rows = features_of(layer)[["label", "name"]].dropna().sort_values("name", key=_is_given)
    return {int(label): str(name) for label, name in rows.itertuples(index=False) if label > 0}


def _is_given(names: Any) -> Any:
    """A label has a row in each frame, and only one may hold its name."""
    return names != ""


def name_table(names: Mapping[int, str], labels: Iterable[int]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame([(label, names.get(label, "")) for label in labels], columns=["label", "name"])
