"""Give each connected piece of a cluster its own label."""

import numpy as np

from napari_clusterseg.arrays import Integers
from napari_clusterseg.image import Image


def split_pieces(clusters: Integers, image: Image) -> Integers:
    """Number the face-connected pieces of each frame from 1, darkest cluster first."""
    from skimage.measure import label

    frames = image.from_user_axes(clusters)
    pieces = np.empty(frames.shape, np.uint32)
    for frame, output in zip(frames, pieces, strict=True):
        found, count = label(frame, connectivity=1, return_num=True)
        cluster_of = np.zeros(count + 1, frame.dtype)
        cluster_of[found] = frame
        output[...] = np.argsort(np.argsort(cluster_of, kind="stable"))[found]
    return image.to_user_axes(pieces.astype(np.min_scalar_type(pieces.max()), copy=False))
