"""The napari docks and the pieces that they share: the only code that knows Qt and napari."""

import ast
import sys
import threading
from functools import wraps
from typing import Any


def _parse_in_turns() -> None:
    """Before 3.11.8, two threads in `ast.parse` raise a SystemError (CPython's gh-106905).

    pydantic, magicgui and scikit-image all parse as they load, so no order of imports avoids it.
    """
    lock, parse = threading.RLock(), ast.parse

    @wraps(parse)
    def parse_alone(*arguments: Any, **options: Any) -> Any:
        with lock:
            return parse(*arguments, **options)

    ast.parse = parse_alone


if sys.version_info < (3, 11, 8):
    _parse_in_turns()
