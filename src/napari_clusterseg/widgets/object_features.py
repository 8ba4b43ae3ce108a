"""Keep measurements in a labels layer's features, where napari and other plugins look for them."""

from typing import Any

import pandas as pd


def features_of(layer: Any) -> pd.DataFrame:
    """A copy of the layer's features, with a column "label" that says whose each row is."""
    table = layer.features.reset_index(drop=True)
    if "label" not in table:  # Without "index", napari goes by position.
        table = table.assign(label=table.get("index", table.index))
    if len(table) and not pd.api.types.is_numeric_dtype(table["label"]):
        raise ValueError(
            f'The feature "label" of "{layer.name}" must hold the objects\' numbers. Rename it.'
        )
    return table


def set_features(layer: Any, columns: pd.DataFrame, *, drop_other_rows: bool = False) -> None:
    """Add or replace these columns, matching rows by label and frame. Other columns stay."""
    old = features_of(layer)
    keys = [key for key in ("label", "frame") if key in columns and key in old]
    others = [name for name in old if name not in {*columns, "index"}]
    if others:
        how = "right" if drop_other_rows else "outer"
        order = dict.fromkeys([*keys, *old.columns.drop("index", errors="ignore"), *columns])
        columns = old[keys + others].merge(columns, how=how, on=keys)[list(order)]
    # napari finds a label's row by "index"; other plugins read "label".
    layer.features = columns.assign(index=columns["label"])
