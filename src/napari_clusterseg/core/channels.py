"""Name an image's channels, and choose among them by name or by index."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, TypeAlias

from pydantic import BeforeValidator, Field

RGB_NAMES = ("red", "green", "blue")
_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
_MOST_LISTED = 20


def _in_one_form(channel: Any) -> Any:
    """A command gives every choice as a list of words."""
    if isinstance(channel, list | tuple | range):
        parts = tuple(map(_in_one_form, channel))
        return parts[0] if len(parts) == 1 else parts
    return int(channel) if isinstance(channel, str) and _NUMBER.fullmatch(channel) else channel


OneChannel: TypeAlias = Annotated[int, Field(ge=0)] | str
Channel: TypeAlias = Annotated[
    OneChannel | Annotated[tuple[OneChannel, ...], Field(min_length=1)] | None,
    BeforeValidator(_in_one_form),
]
"""An index from 0, a name, or several of them. None stands for all."""


def distinct_names(given: Sequence[str], n_channels: int, rgb: bool = False) -> tuple[str, ...]:
    """A name for each channel that picks it alone. One without a usable name gets its index."""
    if not given:
        return RGB_NAMES if rgb else tuple(map(str, range(n_channels)))
    names = [" ".join(str(name).split()) for name in given[:n_channels]]
    # A name such as "1" would be taken for another channel's index.
    names = ["" if _NUMBER.fullmatch(name) and int(name) <= n_channels else name for name in names]
    while True:
        counts = Counter(name.casefold() for name in names if name)
        if max(counts.values(), default=1) == 1:
            return tuple(name or str(at) for at, name in enumerate(names))
        names = [f"{n} {at}" if counts[n.casefold()] > 1 else n for at, n in enumerate(names)]


def as_choice(name: str) -> int | str:
    """How a recipe stores one of `distinct_names`."""
    return _in_one_form(name)


def channel_indices(channel: Channel, names: Sequence[str]) -> tuple[int, ...]:
    """Where the chosen channels lie among `distinct_names`. Letter case does not count."""
    if channel is None:
        return tuple(range(len(names)))
    places = {str(at): at for at in range(len(names))}
    places |= {name.casefold(): at for at, name in enumerate(names)}
    indices = []
    for each in channel if isinstance(channel, tuple | list) else [channel]:
        if (at := places.get(" ".join(str(each).casefold().split()))) is None:
            raise ValueError(f"There is no channel {each!r:.60}. The image has {_listed(names)}.")
        indices.append(at)
    return tuple(dict.fromkeys(indices))


def _listed(names: Sequence[str]) -> str:
    if tuple(names) == distinct_names((), len(names)):
        known = f"channels 0 to {len(names) - 1}" if names[1:] else "only channel 0"
        return f"{known}, without names"
    choices = [name if name == str(at) else f"{at} ({name})" for at, name in enumerate(names)]
    return ", ".join(choices[:_MOST_LISTED]) + ", ..." * (len(names) > _MOST_LISTED)
