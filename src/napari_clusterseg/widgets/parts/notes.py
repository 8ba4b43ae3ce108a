"""The user's columns stay with their objects' pixels, since a number may be used again."""

from typing import Any

import numpy as np
import pandas as pd

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.objects.compartments import Measurements

_PIXEL = "pixel of the object"
_MERGED = "merged_notes"


def _frames(found: Measurements) -> Integers:
    labels = found.objects.labels
    return np.reshape(labels.data, (labels.n_frames, -1))


def _is_among(rows: pd.DataFrame, others: pd.DataFrame, keys: list[str]) -> np.ndarray:
    return pd.MultiIndex.from_frame(rows[keys]).isin(pd.MultiIndex.from_frame(others[keys]))


def ended_objects(before: Measurements | None, after: Measurements) -> pd.DataFrame:
    """The objects none of whose pixels has kept its number, each with its middle pixel."""
    ended = [pd.DataFrame(columns=["label", _PIXEL, "frame"], dtype=int)]
    if before is not None and _frames(before).shape == _frames(after).shape:
        for frame, (old, new) in enumerate(zip(_frames(before), _frames(after), strict=True)):
            is_changed = old != new
            pixels = np.flatnonzero(is_changed & (old > 0))
            if len(pixels):
                kept = old[np.isin(old, old[pixels]) & ~is_changed]
                pixels = pixels[~np.isin(old[pixels], kept)]
                gone = pd.DataFrame({"label": old[pixels].astype(int), _PIXEL: pixels})
                middles = gone.groupby("label", as_index=False).quantile(interpolation="lower")
                ended.append(middles.assign(frame=frame))
    return pd.concat(ended)


def _renumbered(rows: pd.DataFrame, frames: Integers) -> pd.DataFrame:
    """Each row with the number that its pixel has now. Those that keep their own come first."""
    labels, pixels = rows["label"].to_numpy(int), rows[_PIXEL].fillna(-1).to_numpy(int)
    at, is_placed = np.broadcast_to(rows.get("frame", 0), len(rows)).astype(int), pixels >= 0
    now = labels.copy()
    now[is_placed] = frames[at[is_placed], pixels[is_placed]]
    return rows.assign(label=now).iloc[np.argsort(now != labels, kind="stable")]


def _place(row: dict[Any, Any]) -> tuple[int, int]:
    return row.get("frame", 0), row[_PIXEL]


class Notes:
    """Sets aside the rows of objects that end, and gives them to those that begin in their place.

    So notes come back with Undo, and follow an object to a new number. A row that belongs to no
    pixels, such as an empty class's, waits for its number instead.
    """

    def __init__(self) -> None:
        self._aside: pd.DataFrame | None = None
        self._quotes: dict[tuple[int, int], str] = {}
        """What other objects quote of the rows that are set aside, by their places."""

    def follow(
        self,
        notes: pd.DataFrame,
        before: Measurements | None,
        after: Measurements,
        ended: pd.DataFrame,
    ) -> pd.DataFrame:
        """The rows for the objects of `after`, given those for the objects of `before`."""
        keys = [key for key in ("label", "frame") if key in after.table]
        objects = after.table[keys]
        if "frame" in keys and "frame" not in notes:
            notes = notes.merge(objects, how="left").fillna({"frame": 0}).astype({"frame": int})
        stays = _is_among(notes, objects, keys) & ~_is_among(notes, ended, keys)
        leaving = notes[~stays].merge(ended[[*keys, _PIXEL]], how="left")
        if len(leaving):
            self._aside = leaving if self._aside is None else pd.concat([leaving, self._aside])
        if before is None or self._aside is None:
            return notes[stays]
        is_new = ~_is_among(objects, before.table, keys) | _is_among(objects, ended, keys)
        found = (
            _renumbered(self._aside, _frames(after)).merge(objects[is_new]).drop_duplicates(keys)
        )
        staying = notes[stays & ~_is_among(notes, found, keys)]
        if len(found):
            staying = pd.concat([staying, found.reindex(columns=notes.columns)])
        notes = staying.reset_index(drop=True)
        for row in found.to_dict("records"):
            if (quote := self._quotes.pop(_place(row), "")) and _MERGED in notes:
                at = notes[_MERGED].notna() & (notes.get("frame", 0) == row.get("frame", 0))
                notes.loc[at, _MERGED] = notes.loc[at, _MERGED].str.replace(quote, "").str.strip()
        is_homeless = leaving[_PIXEL].notna() & ~_is_among(leaving, found, [_PIXEL, *keys[1:]])
        return self._quoting(notes, leaving[is_homeless], _frames(after), keys)

    def _quoting(
        self, notes: pd.DataFrame, ended: pd.DataFrame, frames: Integers, keys: list[str]
    ) -> pd.DataFrame:
        """An object that takes in another quotes those of its notes that differ."""
        for row in ended.to_dict("records"):
            frame, pixel = map(int, _place(row))
            if not (label := int(frames[frame, pixel])):
                continue
            is_host = (notes["label"] == label) & (notes.get("frame", 0) == frame)
            at = is_host.idxmax() if is_host.any() else len(notes)
            host = notes.reindex([at]).astype(object).iloc[0].dropna()
            given = pd.Series(row, dtype=object).drop([*keys, _PIXEL]).dropna().items()
            differing = ((name, x) for name, x in given if not np.array_equal(x, host.get(name)))
            if lost := [f"{name}: {x}" for name, x in differing if str(x)]:
                quote = self._quotes[frame, pixel] = f"[from {row['label']}, {', '.join(lost)}]"
                text = f"{host.get(_MERGED, '')} {quote}".strip()
                notes = notes.astype({_MERGED: object} if _MERGED in notes else {})
                notes.loc[at, [*keys, _MERGED]] = *(label, frame)[: len(keys)], text
        return notes
