"""How well cells are grown around nuclei, beside a watershed inside a threshold."""

import numpy as np
from scipy import ndimage
from skimage import filters, segmentation

import napari_clusterseg as cs
from tests.benchmarks import datasets, harness

VOID = 65535


def made_up_nuclei(truth, rng):
    """A disc in each cell, off its middle, since these sets have no stain of the nuclei."""
    nuclei, (y, x) = np.zeros_like(truth), np.indices(truth.shape)
    depth = ndimage.distance_transform_edt(truth * ~segmentation.find_boundaries(truth))
    for label in np.setdiff1d(truth, [0, VOID]):
        own = depth * (truth == label)
        cy, cx = rng.choice(np.argwhere(own >= 0.7 * own.max()))
        nuclei[(np.hypot(y - cy, x - cx) <= 0.55 * own.max()) & (truth == label)] = label
    return nuclei


def cases(folder, name, sign):
    rng = np.random.default_rng(0)
    for _, image, truth in datasets.microscopy(folder, name):
        grey = image.mean(axis=-1) if image.ndim == 3 else image.astype(float)
        yield made_up_nuclei(truth, rng), sign * grey, truth


def watershed(threshold, sign):
    def grow(nuclei, image):
        smooth = filters.gaussian(sign * image, 2)
        mask = threshold and (smooth > threshold(smooth)) | (nuclei > 0)
        return segmentation.watershed(-smooth, nuclei, mask=mask)

    return grow


def mean_overlap(cells, truth):
    cells = np.where(truth == VOID, 0, cells)
    pairs = ((cells == label, truth == label) for label in np.setdiff1d(truth, [0, VOID]))
    return np.mean([np.sum(a & b) / np.sum(a | b) for a, b in pairs])


SETS = {
    "Whole-cell GFP with dim processes (MSC)": ("msc_cytoplasm", 1),
    "A sheet with dark borders (Alizarine)": ("alizarine_endothelium", 1),
    "That sheet inverted, like stained membranes": ("alizarine_endothelium", -1),
}

if __name__ == "__main__":
    folder, rows = harness.parser(__doc__).parse_args().data, []
    for title, (name, sign) in SETS.items():
        thresholds = filters.threshold_otsu, filters.threshold_li, filters.threshold_triangle, None
        methods = cs.grow_objects, *(watershed(each, sign) for each in thresholds)
        scores = [
            [mean_overlap(grow(nuclei, image), truth) for grow in methods]
            for nuclei, image, truth in cases(folder, name, sign)
        ]
        rows.append([title, *(f"{score:.2f}" for score in np.mean(scores, axis=0))])
    print(harness.markdown(["Mean IoU", "Ours", "Otsu", "Li", "Triangle", "No threshold"], rows))
