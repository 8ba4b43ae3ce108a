"""Run the small network that ships with the package. `src/training` makes it.

It has two roles. As the scout, it tells the objects' size and polarity. As the finder, it is told
those, and outlines them.
"""

import hashlib
import itertools
import os
from functools import cache
from importlib.resources import files
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import numpy as np

from napari_clusterseg.core.arrays import Floats
from napari_clusterseg.core.progress import Progress, silent
from napari_clusterseg.core.threads import n_threads

Kind: TypeAlias = Literal["nuclei", "cells", "rods", "spots", "lines"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class Subject(NamedTuple):
    """What the network is told of a picture in both roles."""

    kind: Kind
    is_stained: bool = False
    """Whether the picture shows the density of a stain, which cytoplasm has too."""


GRID = 32
"""The network's input has sides that are multiples of this, and moves by it without a change."""
REACH = 128
"""How far the finder looks, in its own pixels. What lies beyond has next to no effect."""
SCOUT_CELL = 8
UNIT_WIDTH = 12
"""The network takes and gives widths in octaves from this many pixels."""

_PIECE = 1280  # the longest side run at once, margins aside; it bounds the memory


def _weights(name: str) -> bytes:
    return (files(__package__) / "weights" / f"{name}.onnx").read_bytes()


@cache
def weights_name() -> str:
    """A short digest of the weights, for a recipe to record."""
    return hashlib.sha256(_weights("finder") + _weights("scout")).hexdigest()[:12]


@cache
def _session(name: str, n_workers: int, process_id: int) -> Any:
    # Keyed on the process, because a forked child inherits the session but not its threads.
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = n_workers
    # Idle threads would spin on the cores that the next step needs.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(_weights(name), options, ["CPUExecutionProvider"])


def _run(planes: Floats, subject: Subject, width: float | None) -> Floats:
    """With no width, the network scouts."""
    name = "finder" if width else "scout"
    switches = np.r_[np.equal(KINDS, subject.kind), not width, subject.is_stained]
    conditions = np.r_[np.log2((width or UNIT_WIDTH) / UNIT_WIDTH), 2 * switches]
    inputs = {
        "pictures": np.ascontiguousarray(planes[:, None], np.float32),
        "conditions": conditions[None].astype(np.float32),
    }
    return _session(name, n_threads(), os.getpid()).run(None, inputs)[0]


def finder_maps(
    planes: Floats, subject: Subject, width: float, progress: Progress = silent
) -> Floats:
    """Foreground, depth within the object, and contact between objects: (3, n, Y, X) in 0..1.

    `planes` is (n, Y, X), with sides that are multiples of `GRID`. Its median is near 0, and its
    objects are about `width` pixels wide and up to about 1 bright.
    """
    count, height, length = planes.shape
    at_once = max(1, _PIECE**2 // (4 * height * length))
    pieces = list(itertools.product(range(0, count, at_once), _spans(height), _spans(length)))
    maps = np.empty((3, *planes.shape), np.float32)
    for done, (first, rows, columns) in enumerate(pieces):
        progress("Finding objects", done, len(pieces))
        some = slice(first, first + at_once)
        found = _run(planes[some, rows[0], columns[0]], subject, width).swapaxes(0, 1)
        if len(pieces) == 1:
            return found
        maps[:, some, rows[1], columns[1]] = found[..., rows[2], columns[2]]
    return maps


def _spans(length: int) -> list[tuple[slice, slice, slice]]:
    """For each piece of an axis: what it reads, what it fills, and where that lies within it."""
    n_pieces = max(1, -(-(length - 2 * REACH) // _PIECE))
    cuts = GRID * np.linspace(0, length // GRID, n_pieces + 1).astype(int)
    spans = []
    for start, stop in itertools.pairwise(cuts.tolist()):
        first = max(0, start - REACH)
        spans.append(
            (slice(first, stop + REACH), slice(start, stop), slice(start - first, stop - first))
        )
    return spans


def scout_maps(plane: Floats, subject: Subject) -> tuple[Floats, Floats]:
    """The probability that each 8x8 square holds an object, and log2 of their width in pixels.

    Each is (2, Y / 8, X / 8): for dark objects, then for bright. The plane is as for `finder_maps`.
    """
    maps = _run(np.array([-plane, plane]), subject, None)
    return maps[:, 0], maps[:, 1] + np.log2(UNIT_WIDTH)
