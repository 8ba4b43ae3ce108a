"""What the dock shows of one image, drawn away from the GUI thread."""

from dataclasses import dataclass

import numpy as np
import PIL.Image
from scipy import ndimage
from skimage.segmentation import find_boundaries

from napari_clusterseg.workflows.projects import Project, Question, Region
from napari_clusterseg.workflows.projects.patches import Patch

THUMBNAIL = 150, 96  # width and height
_CONTEXT = 1.6  # A look-alike's picture is this much larger than the region.
_OUTLINE_WIDTHS = 300  # across the image
_ASKED, _OBJECT, _BORDER = (255, 255, 0, 255), (255, 255, 255, 255), (255, 255, 255, 80)
_RIM = 0, 0, 0, 255


@dataclass(frozen=True, eq=False)
class Sight:
    """All but the `corrections` are as small as the preview, so that they show at once."""

    name: str
    preview: np.ndarray
    labels: np.ndarray
    outlines: np.ndarray
    """RGBA."""
    regions: np.ndarray | None
    """Those that a click would take."""
    corrections: np.ndarray
    question: Question | None
    look_alikes: tuple[tuple[str, np.ndarray], ...]
    """The name of each one's image, and its thumbnail."""


def look_at(
    project: Project, name: str, question: Question | None, coarseness: int | None
) -> Sight:
    """With a `coarseness`, the regions that a click would take are outlined."""
    preview, labels = project.preview(name), project.labels(name, small=True)
    outlines = np.zeros((*labels.shape, 4), np.uint8)
    regions = None if coarseness is None else project.regions(name, coarseness)
    if regions is not None:
        outlines[_borders(regions)] = _BORDER
    outlines[find_boundaries(project.objects(name, small=True), mode="inner")] = _OBJECT
    look_alikes: tuple[tuple[str, np.ndarray], ...] = ()
    if question is not None:
        labels = np.where(question.small, 0, labels)  # A tint would suggest the answer.
        _outline(outlines, question.small, width=1 + max(labels.shape) // _OUTLINE_WIDTHS)
        look_alikes = tuple((r.image, _thumbnail(project, r)) for r in question.look_alikes)
    corrections = project.corrections(name)
    return Sight(name, preview, labels, outlines, regions, corrections, question, look_alikes)


def _borders(regions: np.ndarray) -> np.ndarray:
    """One pixel wide."""
    below = np.diff(regions, axis=0, append=regions[-1:])
    return (below != 0) | (np.diff(regions, axis=1, append=regions[:, -1:]) != 0)


def _outline(rgba: np.ndarray, region: np.ndarray, width: int) -> None:
    """Bright with a dark rim, to show on any ground, and outside, to cover none of the region."""
    line = ndimage.maximum_filter(region, 2 * width + 1)
    rgba[ndimage.maximum_filter(line, 3) & ~line] = _RIM
    rgba[line & ~region] = _ASKED


def _thumbnail(project: Project, region: Region) -> np.ndarray:
    """RGBA: the region, outlined in its surroundings."""
    patch = Patch.around(region.small)
    low = np.array([patch.x, patch.y])
    high = low + patch.values.shape[::-1]
    whole = np.array(region.small.shape[::-1])
    zoom = min(max(_CONTEXT * ((high - low) / THUMBNAIL).max(), 1), (whole / THUMBNAIL).min())
    size = np.maximum(np.multiply(THUMBNAIL, zoom).astype(int), 1)
    start = np.clip((low + high - size) // 2, 0, whole - size)
    box = (*start.tolist(), *(start + size).tolist())
    picture, inside = (
        PIL.Image.fromarray(each).crop(box).resize(THUMBNAIL)
        for each in (project.preview(region.image), region.small)
    )
    rgba = np.array(picture.convert("RGBA"))
    _outline(rgba, np.array(inside), width=1)
    return rgba
