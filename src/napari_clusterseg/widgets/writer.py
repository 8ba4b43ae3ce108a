"""Save a labels layer with its calibration, its place and its recipe."""

from typing import Any

import numpy as np

from napari_clusterseg.image import as_array
from napari_clusterseg.io import labels
from napari_clusterseg.io.calibration import Calibration

_TRANSFORMS = ("scale", "translate", "rotate", "shear", "affine")


def write_labels(path: str, data: Any, meta: dict[str, Any]) -> list[str]:
    """napari's dialog has already asked about overwriting."""
    array = as_array(data[0] if meta["multiscale"] else data, "labels layer")
    metadata = meta["metadata"]
    units = [str(unit) for unit in meta["units"]]
    placement: Any = {name: np.asarray(meta[name], float).tolist() for name in _TRANSFORMS}
    placement |= {"units": units, "axis_labels": list(meta["axis_labels"])}
    dimensions = list(range(array.ndim))
    repeated = getattr(metadata.get("placement"), "channels", None)
    if repeated and (array == array.take([0], repeated[0])).all():
        # The layer only repeats its labels along the image's channels, to stay aligned with them.
        array, placement = array.take(0, dimensions.pop(repeated[0])), None
    if array.ndim > 4:
        raise ValueError(f"Labels have at most T, Z, Y and X; this layer has shape {array.shape}.")
    axes = metadata.get("axes")
    if not isinstance(axes, str) or sorted(axes) != sorted(set(axes) & set("TZYX")):
        axes = ""
    axes = axes if len(axes) == array.ndim else "TZYX"[-array.ndim :]
    at = dict(zip(axes, dimensions, strict=True))
    calibration = Calibration.of(
        {axis: (abs(meta["scale"][at[axis]]), units[at[axis]]) for axis in axes},
        {axis: float(meta["translate"][at[axis]]) for axis in axes},
    )
    recipe = metadata.get("recipe")
    labels.write_labels(
        path,
        array,
        axes,
        calibration=calibration,
        recipe_json=recipe if isinstance(recipe, str) else None,
        overwrite=True,
        placement=placement,
    )
    return [path]
