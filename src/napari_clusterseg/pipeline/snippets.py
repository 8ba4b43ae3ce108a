"""A call of `segment`, written out as Python or as a shell command."""

import json
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any


def as_python(method: str, settings: Mapping[str, Any], guides: Sequence[str]) -> str:
    """`method` is an expression. The image and each guide are variables of the same name."""
    arguments = [
        "image",
        method,
        *(f"{name}={literal(value)}" for name, value in settings.items()),
        *(f"{name}={name}" for name in guides),
    ]
    return f"import napari_clusterseg as cs\n\nresult = cs.segment({', '.join(arguments)})\n"


def literal(value: object) -> str:
    """Python source for a setting, in double quotes where those need no escapes."""
    if isinstance(value, str) and json.dumps(value) == f'"{value}"':
        return f'"{value}"'
    return repr(value)


def as_command(words: Sequence[str], settings: Mapping[str, Any], guides: Sequence[str]) -> str:
    """Quoted for a POSIX shell. Each guide is a TIFF file named after it."""
    values = {**settings, **{name: f"{name}.tif" for name in guides}}
    flags = (word for name, value in values.items() for word in _flag(name, value))
    return shlex.join(["clusterseg", *words, *flags])


def as_path(path: str) -> str:
    """A file name that will not be taken for a flag."""
    return f"./{path}" if path.startswith("-") else path


def _flag(name: str, value: object) -> Iterator[str]:
    spelling = name.replace("_", "-")
    flag = "-k" if name == "n_clusters" else f"--{spelling}"
    if isinstance(value, bool):
        yield flag if value else f"--no-{spelling}"
    elif value == ():
        yield f"--empty-{spelling}"
    elif name == "spacing" and isinstance(value, tuple):
        yield from [flag, *map(str, value)]
    else:
        for item in value if isinstance(value, tuple) else (value,):
            text = "none" if item is None else str(item)
            yield from [f"{flag}={text}"] if text.startswith("-") else [flag, text]
