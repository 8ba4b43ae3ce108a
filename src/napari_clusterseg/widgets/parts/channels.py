"""Tell which layers are the channels of one image, and what those channels are called.

Ours say so in their metadata. napari's Split Stack and `channel_axis` leave no such mark, so their
layers are known by a shared source, one place in the world, and being drawn on top of each other.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from napari_clusterseg.core.arrays import is_lazy
from napari_clusterseg.core.channels import RGB_NAMES
from napari_clusterseg.io.layer_data import ChannelMark
from napari_clusterseg.widgets.parts.layers import is_input
from napari_clusterseg.widgets.parts.origin import SPLIT_NAME, axes_of, origin_of
from napari_clusterseg.widgets.parts.placement import Placement, finest

_NUMBERED = re.compile(r"( layer \d+)?( \[\d+\])*$")  # as napari tells namesakes apart


class _Kin(NamedTuple):
    """What a layer shares with the other channels of its image, and its place among them."""

    image: Hashable
    order: int = 0
    name: str | None = None
    """The file's, which may be empty. Where this is known, `order` is the index in the file."""
    n_channels: int | None = None
    """How many channels the file has."""


def _mark_of(layer: Any) -> ChannelMark | None:
    """Split Stack, projections and Duplicate copy a mark to layers that it is not about."""
    mark = layer.metadata.get("channel")
    is_own = isinstance(mark, ChannelMark) and layer.source.parent is None
    return mark if is_own and mark.shape == finest(layer).shape else None


def _kin_of(layer: Any) -> _Kin | None:
    if mark := _mark_of(layer):
        return _Kin(mark.identity, mark.index, mark.name, mark.count)
    if layer.rgb or layer.source.parent is not None or layer.blending == "multiplicative":
        return None
    data, origin, stated = finest(layer), origin_of(layer), layer.metadata.get("axes")
    lost = stated[: -layer.ndim] if isinstance(stated, str) else origin.lost_axis if origin else ""
    if lost in ("T", "Z") or layer.ndim > 4 or "C" in axes_of(layer):
        return None
    if isinstance(data, np.ndarray) and data.base is not None:
        kin = _Kin(id(data.base), data.__array_interface__["data"][0])
    elif is_lazy(data) and (parents := data.dask.dependencies.get(data.name)):
        kin = _Kin(frozenset(parents))
    else:
        kin = _Kin(layer.source.path or layer.source.sample or layer.unique_id)
    if split := SPLIT_NAME.fullmatch(layer.name):
        at, channels = int(split[2]), origin.channels if origin and lost == "C" else ()
        name = channels[at].name if at < len(channels) else ""
        return _Kin(kin.image, at, name, len(channels) or None)
    return kin


def channel_groups(layers: Iterable[Any]) -> dict[Any, tuple[Any, ...]]:
    """For each image layer, the layers of all its image's channels, in their order."""
    groups, found = {}, defaultdict(list)
    for layer in filter(is_input, layers):
        groups[layer] = (layer,)
        if kin := _kin_of(layer):
            place = finest(layer).shape, Placement.of(layer).to_world.tobytes()
            found[kin.image, place].append((kin.order, layer))
    for members in found.values():
        group = tuple(layer for _, layer in sorted(members, key=lambda member: member[0]))
        if _mark_of(group[0]) or sum(layer.blending != "additive" for layer in group) <= 1:
            groups |= dict.fromkeys(group, group)
    return groups


def channel_layers(layer: Any, layers: Iterable[Any]) -> tuple[Any, ...]:
    """The layers, among these, of all the channels of a layer's image."""
    return channel_groups(layers).get(layer, (layer,))


def image_name(group: Sequence[Any]) -> str:
    """One name for the layers of an image's channels."""
    first = group[0]
    if not group[1:]:
        return first.name
    if mark := _mark_of(first):
        return mark.image_name
    return _shared_stem(group) or " + ".join(layer.name for layer in group)


def _shared_stem(layers: Sequence[Any]) -> str | None:
    stems = {_NUMBERED.sub("", layer.name) for layer in layers}
    return stems.pop() if len(stems) == 1 else None


def is_incomplete(layers: Sequence[Any]) -> bool:
    """Whether their file has channels whose layers were deleted."""
    kin = _kin_of(layers[0])
    return kin is not None and len(layers) < (kin.n_channels or 0)


def channel_names(layers: Sequence[Any], axes: str) -> tuple[str, ...]:
    """One for each channel of these layers, as `distinct_names` takes them. Empty if unknown."""
    first = layers[0]
    if first.rgb or "C" in axes:
        origin = None if first.rgb else origin_of(first)
        channels = origin.channels if origin and origin.axes.find("C") == axes.find("C") else ()
        fits = channels and len(channels) == finest(first).shape[axes.index("C")]
        return tuple(channel.name for channel in channels) if fits else ()
    is_split_rgb = tuple(layer.colormap.name for layer in layers) == RGB_NAMES
    return RGB_NAMES if is_split_rgb and _shared_stem(layers) else _own_names(layers)


def _own_names(layers: Sequence[Any]) -> tuple[str, ...]:
    """A channel without a name goes by its index only where that is its index in the file too."""
    names, is_numbered = [], _shared_stem(layers) is not None
    for at, layer in enumerate(layers):
        kin, origin = _kin_of(layer), origin_of(layer)
        if kin and kin.name is not None:
            names.append(kin.name or ("" if kin.order == at else layer.name))
        elif origin and len(origin.channels) == 1 == len(layers):
            names.append(origin.channels[0].name)
        else:
            names.append("" if is_numbered else layer.name)
    return tuple(names)
