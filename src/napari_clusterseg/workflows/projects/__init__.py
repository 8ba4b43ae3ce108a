"""Label a whole folder by naming a few regions.

`store` keeps what the user did, in pixels of the full images. All else is derived from that and can
be made again: `description` cuts an image into superpixels, `pool` groups the regions of all images
with k-LRMC, `lessons` finds the superpixels that the user's actions name, and `teaching` learns the
classes from them and chooses the next question.
"""

from napari_clusterseg.workflows.projects.project import Project
from napari_clusterseg.workflows.projects.records import (
    Action,
    LabelClass,
    Labelled,
    Question,
    Region,
)

__all__ = ["Action", "LabelClass", "Labelled", "Project", "Question", "Region"]
