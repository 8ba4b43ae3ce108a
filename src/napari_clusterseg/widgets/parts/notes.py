"""The user's columns stay with their objects' pixels, since a number may be used again."""

import numpy as np
import pandas as pd

from napari_clusterseg.core.arrays import Integers
from napari_clusterseg.objects.compartments import Measurements

_PIXEL = "pixel of the object"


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


class Notes:
    """Sets aside the rows of objects that end, and gives them to those that begin in their place.

    So notes come back with Undo, and follow an object to a new number. A row that belongs to no
    pixels, such as an empty class's, waits for its number instead.
    """

    def __init__(self) -> None:
        self._aside: pd.DataFrame | None = None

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
        return pd.concat([staying, found.reindex(columns=notes.columns)]) if len(found) else staying
