"""The things in a labelled image, as run lengths and as polygons."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import skimage.measure
from scipy import ndimage

from napari_clusterseg.objects.outlines import outlines


@dataclass(frozen=True, eq=False)
class Segment:
    """A picked object, or a connected piece of a class."""

    class_id: int
    number: int | None
    """The id of a picked object."""
    top: int
    left: int
    mask: np.ndarray
    """Of its bounding box."""

    @property
    def box(self) -> tuple[int, int, int, int]:
        """x, y, width and height."""
        return self.left, self.top, self.mask.shape[1], self.mask.shape[0]

    def run_lengths(self, height: int, width: int) -> np.ndarray:
        """Outside and inside in turn, down the columns of an image of this size."""
        changes = np.diff(self.mask.T, axis=1, prepend=False, append=False)
        columns, rows = np.nonzero(changes)
        places, counts = np.unique(
            (columns + self.left) * height + rows + self.top, return_counts=True
        )
        # A run that ends at the foot of one column and starts at the top of the next goes on.
        places = places[(counts == 1) & (places < height * width)]
        return np.diff(places, prepend=0, append=height * width)

    def polygons(self) -> list[np.ndarray]:
        """A ring of (x, y) pixel corners for each piece, with its holes joined to it."""
        pieces = outlines(self.mask.view(np.uint8))[1]
        return [one_ring(rings) + np.array([self.left, self.top]) for rings in pieces]


def segments_of(labels: np.ndarray, objects: np.ndarray) -> Iterator[Segment]:
    """The pieces of the classes around the picked objects, and then those objects."""
    pieces = skimage.measure.label(np.where(objects, 0, labels), connectivity=1)
    for ids in (pieces, objects):
        for number, box in enumerate(ndimage.find_objects(ids), 1):
            if box is not None:
                mask = ids[box] == number
                class_id = int(labels[box][0, mask[0].argmax()])
                own_number = number if ids is objects else None
                yield Segment(class_id, own_number, box[0].start, box[1].start, mask)


def one_ring(rings: list[np.ndarray]) -> np.ndarray:
    """Join rings along the pixel grid by bridges of no width, for formats that have no holes.

    Each ring is reached from above, by the shortest way, so that no bridge crosses a hole.
    """
    from_top = (np.roll(ring, -np.lexsort(ring.T)[0], axis=0) for ring in rings)
    path, *others = sorted(from_top, key=lambda ring: ring[0, ::-1].tolist())
    for ring in others:
        start, ends = ring[0], np.roll(path, -1, axis=0)
        nearest = np.clip(start, np.minimum(path, ends), np.maximum(path, ends))
        at = np.where(nearest[:, 1] <= start[1], abs(nearest - start).sum(1), np.inf).argmin()
        bridge = np.array([nearest[at], (start[0], nearest[at, 1])])
        path = np.vstack([path[: at + 1], bridge, ring, start, bridge[::-1], path[at + 1 :]])
    return path[(path != np.roll(path, 1, axis=0)).any(1)]
