"""Dice and object F1 at IoU 0.5 of `find_objects`, with only the kind given.

Every third image of a set in name order, from the first, is unseen: it played no part in choosing
the generator, the weights or the thresholds. A set of one image cannot be split, and is in both.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize, spatial

import napari_clusterseg as cs
from tests.benchmarks import datasets, harness
from tests.benchmarks.spot_pictures import spot_picture

VOID = 65535
NOISY = "dsb2018_fluorescence, noise and impulses"


class Target(NamedTuple):
    kind: str
    dice: int | None
    f1: int | None


TARGETS = {
    "dsb2018_fluorescence": Target("nuclei", 93, 92),
    NOISY: Target("nuclei", 91, None),
    "dsb2018_histology": Target("nuclei", 88, 77),
    "monuseg": Target("nuclei", 78, None),
    "nih3t3_nuclei": Target("nuclei", 90, None),
    "stardist_3d": Target("nuclei", None, 78),
    "emps_particles": Target("nuclei", None, 72),
    "alizarine_endothelium": Target("cells", None, 97),
    "msc_cytoplasm": Target("cells", 78, 55),
    "usiigaci_phase": Target("cells", 82, 55),
    "bbbc010_worms": Target("rods", 87, 75),
    "deepcell_ecoli": Target("rods", 88, 78),
    "chase_vessels": Target("lines", 77, None),
}


def with_noise(image, seed):
    """Grey, with noise of a fifth of the 0.1 to 99.9 percentile range, and 5% impulses."""
    grey = image[..., 0]
    deviation = 0.2 * np.ptp(np.percentile(grey, [0.1, 99.9]))
    noisy = grey + np.random.default_rng(seed).normal(0, deviation, grey.shape)
    return cs.add_noise(noisy.astype(np.float32), salt_pepper=0.05, seed=seed)


def cases(folder, name, unseen):
    every = list(datasets.microscopy(folder, name.partition(",")[0]))
    for index, (_, image, truth) in enumerate(every):
        if len(every) == 1 or (index % 3 == 0) == unseen:
            yield with_noise(image, index) if name == NOISY else image, truth


def dice(labels, truth):
    found, true = (labels > 0)[truth != VOID], (truth > 0)[truth != VOID]
    return 200 * np.count_nonzero(found & true) / (found.sum() + true.sum())


def object_f1(labels, truth):
    """An object that lies mostly in the void is not scored."""
    is_void = truth == VOID
    is_scored = np.bincount(labels.ravel(), is_void.ravel() - 0.5) < 0
    found, true = (np.where(is_void, 0, each) for each in (labels * is_scored[labels], truth))
    return 100 * cs.evaluate(found, true, reading="objects", boundaries=False)["object_f1"]


def cell(score, target):
    return "-" if target is None else f"{score:.1f}"


def row(folder, name, unseen):
    target, scores = TARGETS[name], []
    for image, truth in cases(folder, name, unseen):
        labels = cs.find_objects(image, target.kind).labels
        scores.append([dice(labels, truth), object_f1(labels, truth) if target.f1 else 0])
    return name, target.kind, len(scores), *map(cell, np.mean(scores, axis=0), target[1:])


def spot_rows(unseen):
    """F1 of centres matched one to one within 2 pixels, pooled over 12 pictures."""
    counts = np.zeros((2, 2))
    for seed in range(12):
        image, places, is_inside = spot_picture(seed + 1000 * unseen)
        labels = cs.find_objects(image, "spots").labels
        centres = ndimage.center_of_mass(labels > 0, labels, range(1, labels.max() + 1))
        distances = spatial.distance.cdist(np.reshape(centres, (-1, 2)), places)
        found, true = optimize.linear_sum_assignment(distances > 2)
        matched = true[distances[found, true] <= 2]
        # A centre counts as inside or outside with the true spot that is nearest to it.
        counts[0] += np.bincount(is_inside[matched], minlength=2)
        counts[1] += np.bincount(np.r_[is_inside, is_inside[distances.argmin(axis=1)]], minlength=2)
    for where, score in zip(("outside", "inside"), 200 * counts[0] / counts[1], strict=True):
        yield f"generated spots {where} cells", "spots", 12, "-", f"{score:.1f}"


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--images", choices=("tuning", "unseen"), default="unseen")
    options = parser.parse_args()
    unseen = options.images == "unseen"
    rows = [*(row(options.data, name, unseen) for name in TARGETS), *spot_rows(unseen)]
    print(harness.markdown(["Set", "Kind", "Images", "Dice", "F1"], rows))
    targets = ((name, *target) for name, target in TARGETS.items())
    print("\nTargets (that of the generated spots is an F1 of 95):\n")
    print(harness.markdown(["Set", "Kind", "Dice", "F1"], targets))


if __name__ == "__main__":
    main()
