"""Measuring and editing objects, beside scikit-image."""

import warnings
from functools import partial

import numpy as np
from scipy import ndimage
from skimage import measure, morphology

import napari_clusterseg as cs
from napari_clusterseg.core.image import Image
from napari_clusterseg.workflows.given_labels import result_of_labels
from tests.benchmarks.harness import duration, markdown, once, seconds

QUICK = ["label", "area", "centroid", "axis_major_length", "axis_minor_length"]
QUICK += [f"intensity_{name}" for name in ("mean", "median", "std", "min", "max")]


def blobs(counts, side):
    """Ellipses of random sizes and slants on a grid, and a noisy image of them."""
    rng, n = np.random.default_rng(0), len(counts)
    places = np.indices((side,) * n).reshape(n, -1).T - (side - 1) / 2
    forms = (np.eye(n) + rng.normal(0, 0.15, (500, n, n))) / (0.36 * side)
    stamps = np.linalg.norm(places @ forms, axis=-1) < 1
    numbers = np.arange(1, np.prod(counts) + 1, dtype=np.int32)
    cells = (stamps[numbers % 500] * numbers[:, None]).reshape(*counts, *(side,) * n)
    labels = cells.transpose(np.arange(2 * n).reshape(2, n).T.ravel())
    labels = labels.reshape(np.multiply(counts, side))
    return labels, rng.normal(500 + 300 * (labels > 0), 30).astype(np.uint16)


def specks(share):
    rng = np.random.default_rng(0)
    mask = ndimage.zoom(rng.normal(size=(100, 100)), 31.62, order=1) > 0
    return mask ^ (rng.random(mask.shape) < share)


def row(what, ours, theirs):
    return what, duration(ours), duration(theirs), f"{theirs / ours:.1f}"


def rows(counts=(200, 250), volume_counts=(8, 16, 16)):
    for grid, more in ((counts, ["perimeter", "solidity"]), (volume_counts, ["solidity"])):
        labels, image = blobs(grid, 14)
        what = f"Measuring {labels.max():,} objects in {labels.ndim}-D"
        ours = seconds(partial(cs.measure_objects, labels, image), 2)
        theirs = partial(measure.regionprops_table, labels, image)
        yield row(what, ours, once(partial(theirs, QUICK + more)))
        if labels.ndim == 2:
            cheap = once(partial(theirs, QUICK))
            yield row("The same, where it leaves out perimeter and solidity", ours, cheap)
            start = result_of_labels(labels, Image.from_array(image))
            start.measure()
            merged = once(lambda start=start: start.edited(cs.edits.Merge(labels=(1, 2))).table)
            yield "Merging two of them, with the new table", duration(merged), "", ""
    for share in (0.002, 0.05):
        mask = specks(share)
        edit = partial(cs.segment(mask, "otsu").edited, cs.edits.RemoveSpecks(labels=(2,), size=20))
        theirs = seconds(partial(morphology.remove_small_objects, mask, max_size=20), 2)
        yield row(f"Remove specks, 10 MP with {share:.1%} noise", seconds(edit, 2), theirs)


def table(data):
    warnings.filterwarnings("ignore", module="skimage")
    return markdown(["Job", "Ours", "scikit-image", "Times as fast"], list(rows()))
