"""Print the weights of hints/scene_share.py.

Things in BSDS500 training photographs, the classes of the odd-numbered micrographs and generated
materials get random dabs and correcting ones. Each set of dabs is followed by looks alone, and as a
scene. The regression foretells which does better, and a case counts by how much.
"""

import itertools
from unittest import mock

import numpy as np
from scipy.ndimage import gaussian_filter
from skimage.color import rgb2gray
from sklearn.linear_model import LogisticRegression

import napari_clusterseg as cs
from napari_clusterseg.hints import fitting
from napari_clusterseg.hints.scene_share import SceneCues
from tests.benchmarks import cutouts, strokes
from tests.benchmarks.harness import parser

N_PHOTOGRAPHS, GREY_EVERY, N_OF_A_SET, N_MATERIALS = 64, 8, 6, 18
RANDOM_DABS, CORRECTIONS = (1, 2, 4, 8), 4
SMALL_THINGS = (
    "bbbc010_worms",
    "chase_vessels",
    "deepcell_ecoli",
    "emps_particles",
    "usiigaci_phase",
)
SHARES = 0, 1
LEAST_LACK = 0.03  # of IoU; the truth is no better than this


def follow(image, classes, hints):
    """The cues, the IoU that lacks at each of SHARES, and the best labels."""
    found, numbers = [], np.unique(classes[classes > 0])
    for share in SHARES:
        with mock.patch.object(fitting, "scene_share", return_value=share) as weigh:
            found.append(cs.segment(image, hints=hints).labels * (classes > 0))
    pairs = [[(labels == each, classes == each) for each in numbers] for labels in found]
    lacks = [np.mean([(a ^ b).sum() / (a | b).sum() for a, b in each]) for each in pairs]
    return weigh.call_args.args[0], lacks, found[np.argmin(lacks)]


def trials(image, classes, seed):
    for count in RANDOM_DABS:
        yield follow(image, classes, strokes.dabs(classes, [seed, 99], count))[:2]
    hints, numbers = np.zeros_like(classes), np.unique(classes[classes > 0])
    for number in numbers:
        cutouts.dab(hints, classes, cutouts.middle(classes == number)[1])
    for _ in range(1 + CORRECTIONS):
        cues, lacks, labels = follow(image, classes, hints)
        yield cues, lacks
        errors = [cutouts.middle((labels != each) & (classes == each)) for each in numbers]
        cutouts.dab(hints, classes, max(errors)[1])


def cases(folder):
    photographs = itertools.islice(cutouts.bsds_objects(folder, "train"), N_PHOTOGRAPHS)
    for at, (image, classes) in enumerate(photographs):
        yield image if at % GREY_EVERY else rgb2gray(image), classes
    for name in (*strokes.CLASSES, *SMALL_THINGS):
        yield from itertools.islice(strokes.cases(folder, name), 0, 2 * N_OF_A_SET, 2)
    yield from map(materials, range(N_MATERIALS))


def materials(seed):
    """Two or three in large patches, which differ in brightness or colour, or in noise alone."""
    rng = np.random.default_rng(seed)
    count, n_channels, width = rng.integers(2, 4), rng.choice([1, 3]), rng.uniform(10, 30)
    classes = gaussian_filter(rng.normal(size=(count, 160, 200)), (0, width, width)).argmax(axis=0)
    levels = rng.permuted(np.tile(np.linspace(80, 170, count), (n_channels, 1)), axis=1).T
    by_noise = seed % 3 == 0
    levels = 0 * levels + 128 if by_noise else levels
    noise = np.geomspace(4, 30, count) if by_noise else np.full(count, rng.uniform(5, 40))
    image = rng.normal(levels[classes], noise[classes, None]).clip(0, 255).astype(np.uint8)
    return image.squeeze(), (classes + 1).astype(np.uint8)


def fit(cues, lacks):
    gains = np.log((lacks[:, 0] + LEAST_LACK) / (lacks[:, -1] + LEAST_LACK))
    model = LogisticRegression().fit(cues / cues.std(axis=0), gains > 0, np.abs(gains))
    return model.intercept_[0], model.coef_[0] / cues.std(axis=0)


def main():
    numbered = enumerate(cases(parser(__doc__).parse_args().data))
    found = [trial for at, case in numbered for trial in trials(*case, at)]
    bias, weights = fit(*(np.array(each, float) for each in zip(*found, strict=True)))
    print(f"{bias:.2f}", SceneCues(*weights.round(2).tolist()))


if __name__ == "__main__":
    main()
