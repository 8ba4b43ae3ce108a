"""Export a project's labels, or those that it gives another folder, as a data set."""

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from napari_clusterseg.core import notices
from napari_clusterseg.io.datasets.destination import Destination
from napari_clusterseg.io.datasets.writers import WRITERS, AnnotatedImage, unique_stems
from napari_clusterseg.workflows.projects.reading import read_picture
from napari_clusterseg.workflows.projects.records import LabelClass, Labelled


@dataclass(frozen=True)
class Exported:
    """How many images were written, and where. A warning names each that was left out."""

    folder: Path
    n_finished: int
    n_predicted: int
    n_left_out: int

    def __str__(self) -> str:
        counts = f"{self.n_finished:,} finished and {self.n_predicted:,} predicted"
        left_out = f", {self.n_left_out:,} left out" * bool(self.n_left_out)
        return f"Exported to {self.folder}. Images: {counts}{left_out}."


def write_dataset(
    format: str,
    out: Path,
    labelled: Iterable[Labelled],
    *,
    pictures: Mapping[str, Path],
    classes: Sequence[LabelClass],
    sources: Sequence[Path],
) -> Exported:
    """Write those of the `pictures` that are `labelled`. Other classes than these become 0.

    An earlier export in `out` is replaced only if it has the same `sources`.
    """
    if format not in WRITERS:
        raise ValueError(f"There is no format {format!r}. Choose one of: {', '.join(WRITERS)}.")
    # A checksum, so that a data set which is passed on does not tell where it was made.
    source = hashlib.sha256(b"\0".join(map(os.fsencode, sources))).hexdigest()
    destination, stems = (
        Destination(out, format, source),
        unique_stems(pictures, WRITERS[format].separator),
    )
    kept, ids = np.zeros(256, np.uint8), [each.id for each in classes]
    kept[ids] = ids
    counts, is_blank = Counter[bool](), True
    with destination.replacing():
        writer = WRITERS[format](destination, classes)
        for name, path, labels, objects, is_done in labelled:
            if name in stems:
                labels, read = kept[labels], partial(read_picture, path)
                image = AnnotatedImage(name, path, labels, objects * (labels > 0), is_done, read)
                writer.add(image, stems[name])
                counts[is_done] += 1
                is_blank &= not labels.any()
        if not counts:
            raise ValueError("None of the images can be read, so nothing was exported.")
        writer.finish()
    if is_blank:
        notices.warn("No pixel has a class yet, so the exported labels are empty.")
    return Exported(out, counts[True], counts[False], len(pictures) - counts.total())
