"""A labels layer's features: measurements, types and names, beside the user's own columns."""

import itertools
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from pandas import DataFrame

TYPE = "cluster"
"""The column of the objects' types."""
_BLANK_ROWS = 2**16  # the most that may fill the gaps between labels


def features_of(layer: Any) -> "DataFrame":
    """A copy of the layer's features, with a column "label" that says whose each row is."""
    table = layer.features.reset_index(drop=True)
    if "label" not in table:  # Without "index", napari goes by position.
        table = table.assign(label=table.get("index", table.index))
    if len(table) and table["label"].dtype.kind not in "biuf":
        raise ValueError(
            f'The feature "label" of "{layer.name}" must hold the objects\' numbers. Rename it.'
        )
    values = table.drop(columns=["label", "index"], errors="ignore").select_dtypes(exclude=bool)
    is_blank = values.isna().all(axis=1)
    table = table[~(is_blank & (table["label"] == 0))].reset_index(drop=True)
    return table.apply(_plain) if len(table) else table


def _plain(column: Any) -> Any:
    """A column in NumPy's type, if only blank rows made it need one of pandas'."""
    kind = getattr(column.dtype, "numpy_dtype", None)
    return column if kind is None or column.isna().any() else column.astype(kind)


def set_features(layer: Any, columns: "DataFrame", *, drop_other_rows: bool = False) -> None:
    """Add or replace these columns, matching rows by label and frame. Other columns stay.

    A dropped row is set aside, so that the notes on an erased object come back with it.
    """
    from pandas import concat

    old = features_of(layer)
    keys = [key for key in ("label", "frame") if key in columns and key in old]
    others = [name for name in old if name not in {*columns, "index"}]
    if others:
        order = dict.fromkeys([*keys, *old.columns.drop("index", errors="ignore"), *columns])
        notes = old[keys + others]
        if drop_other_rows:
            notes = concat([notes, layer.metadata.get("notes")])[keys + others]
            layer.metadata["notes"] = notes = notes.drop_duplicates(keys)
        how = "right" if drop_other_rows else "outer"
        columns = notes.merge(columns, how=how, on=keys)[list(order)]
    layer.features = as_features(columns)


def set_measurements(layer: Any, table: "DataFrame") -> None:
    """Replace the last measurements. A column of the user's with one of their names is kept."""
    earlier = layer.metadata.get("measured", ())
    with layer.events.features.blocker():
        _set_aside(layer, table.columns.difference([*earlier, "label", "frame"]))
        if stale := [name for name in earlier if name in layer.features and name not in table]:
            layer.features = layer.features.drop(columns=[n for n in stale if n != "index"])
    layer.metadata["measured"] = (*table, "index")
    set_features(layer, table, drop_other_rows=True)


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
    # napari's tooltips find a label's row by "index"; other plugins read "label".
    return table.assign(index=table["label"])


def show_names(layer: Any, names: Mapping[int, str], labels: Iterable[int]) -> None:
    """Put these labels' names in the features. One that was typed there stays, until renamed."""
    if names or "name" in layer.features:
        last, layer.metadata["named"] = layer.metadata.get("named", {}), dict(names)
        typed = {n: x for n, x in names_in(layer).items() if x != last.get(n) == names.get(n)}
        set_features(layer, name_table({**names, **typed}, labels))


def names_in(layer: Any) -> dict[int, str]:
    if "name" not in getattr(layer, "features", ()):
        return {}
    named = features_of(layer)[["label", "name"]].dropna().itertuples(index=False)
    return {int(label): str(name) for label, name in named if label > 0 and name != ""}


def name_table(names: Mapping[int, str], labels: Iterable[int]) -> "DataFrame":
    from pandas import DataFrame

    return DataFrame([(label, names.get(label, "")) for label in labels], columns=["label", "name"])
