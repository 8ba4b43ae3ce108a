"""The accuracy of the default pixel method, beside the usual recipes."""

import itertools
import warnings

import numpy as np
from scipy import ndimage
from skimage import filters
from skimage.color import rgb2gray
from sklearn.cluster import KMeans

import napari_clusterseg as cs
from tests.benchmarks import datasets
from tests.benchmarks.harness import markdown, parser
from tests.benchmarks.other_microscopes import CHANGES
from tests.methods.cmeans.pictures import discs, patchwork

# (salt and pepper, Gaussian variance): the paper's accuracy
PHANTOM_LEVELS = {
    (0.1, 0): 99.87,
    (0.2, 0): 99.78,
    (0.3, 0): 99.72,
    (0, 0.1): 99.93,
    (0, 0.15): 99.91,
    (0, 0.2): 99.78,
    (0.05, 0.05): 99.99,
    (0.1, 0.06): 99.96,
    (0.1, 0.1): 99.91,
}
BIRD_LEVELS = {(0.1, 0): 95.89, (0, 0.04): 96.70, (0.1, 0.1): 96.35}
# Whether the nuclei are the darker class.
NUCLEI = {
    "dsb2018_fluorescence": False,
    "dsb2018_histology": True,
    "nih3t3_nuclei": False,
    "ctc_sim_timelapse": False,
    "stardist_2d": False,
    "stardist_3d": False,
    "monuseg": True,
    "deepliif_ihc": True,
    "deepliif_multichannel_if": False,
}
THRESHOLDS = {
    "Otsu": filters.threshold_otsu,
    "Li": lambda values: filters.threshold_li(values[::7]),
    "triangle": filters.threshold_triangle,
}
PRESETS = "paper", "solver", "default"
SETTINGS = [
    {"generosity": generosity, "adaptation": adaptation}
    for generosity, adaptation in itertools.product((0.12, 0.24, 0.36), (0, 0.2, 0.4))
]


def accuracy(labels, truth):
    return 100 * cs.evaluate(labels, truth, reading="classes", boundaries=False)["accuracy"]


def dice(found, truth):
    return 200 * np.count_nonzero(found & truth) / (found.sum() + truth.sum())


def blur_and_otsu(grey):
    blurred = ndimage.gaussian_filter(grey.astype(float), 2)
    return blurred > filters.threshold_otsu(blurred)


def median_first(image):
    """The obvious filter against impulses, on each channel of a plane."""
    return ndimage.median_filter(image, (3, 3, 1)[: image.ndim])


def with_noise(image, seed, impulses=0.0):
    """Unclipped noise whose deviation is a fifth of the 0.1 to 99.9 percentile range."""
    rng = np.random.default_rng(seed)
    low, high = np.percentile(image, [0.1, 99.9])
    noisy = (image + rng.normal(0, 0.2 * (high - low), image.shape)).astype(np.float32)
    return cs.add_noise(noisy, salt_pepper=impulses, seed=seed) if impulses else noisy


def pictures(folder, name):
    """Yield (image, truth): planes or volumes, with any channels last."""
    for _, image, truth in datasets.microscopy(folder, name):
        if name == "ctc_sim_timelapse":
            yield from zip(image, truth, strict=True)
        elif name == "deepliif_multichannel_if":
            yield np.moveaxis(image, 0, -1), truth
        elif name == "dsb2018_fluorescence":
            yield image[..., 0], truth
        else:
            yield (image[..., :3] if image.shape[-1] == 4 else image), truth


def as_grey(image):
    return rgb2gray(image.astype(np.float32)) if image.shape[-1] == 3 else image.astype(np.float32)


def noise_table(clean, truth, levels):
    rows = []
    for (impulses, variance), paper in levels.items():
        scores = []
        for seed in range(3):
            noisy = cs.add_noise(clean, gaussian_variance=variance, salt_pepper=impulses, seed=seed)
            median = median_first(noisy)
            recipes = (
                blur_and_otsu(noisy),
                blur_and_otsu(median),
                median > filters.threshold_otsu(median),
            )
            ours = (cs.segment(noisy, preset=preset) for preset in PRESETS)
            scores.append([accuracy(labels, truth) for labels in (*recipes, *ours)])
        means = np.mean(scores, axis=0).round(2)
        rows.append([f"{impulses}, {variance}", paper, means[0], means[:3].max(), *means[3:]])
    header = ["impulses, variance", "the paper", "blur + Otsu", "best rival"]
    print(markdown([*header, *(f"`{preset}`" for preset in PRESETS)], rows))
    blurred, best, *_, default = 100 - np.mean([row[2:] for row in rows], axis=0)
    print(
        f"\nThe default makes {default / best:.2f} times as many errors as the best rival, "
        f"and {default / blurred:.2f} times as many as blur + Otsu."
    )


def phantom(folder):
    clean, truth = (datasets.read(folder / f"phantom/{name}.png") for name in ("image", "truth"))
    noise_table(clean, truth, PHANTOM_LEVELS)
    noisy = cs.add_noise(clean, salt_pepper=0.1)
    flagged, impulses = cs.segment(noisy).noise > 0.5, noisy != clean
    hits = np.count_nonzero(flagged & impulses)
    print(
        f"The noise layer finds impulses with precision "
        f"{hits / flagged.sum():.3f} and recall {hits / impulses.sum():.3f}."
    )


def bird(folder):
    clean = (255 * rgb2gray(datasets.read(folder / "bsds/images/val/42049.jpg"))).astype(np.uint8)
    noise_table(clean, cs.segment(clean, "fcm").labels, BIRD_LEVELS)


def recipe_scores(image, truth, dark):
    """The Dice of each threshold, plain and then blurred."""
    grey = as_grey(image)
    return [
        dice((values > threshold(values.ravel())) ^ dark, truth)
        for values in (grey, ndimage.gaussian_filter(grey, 2))
        for threshold in THRESHOLDS.values()
    ]


def nuclei_scores(folder, name, noisy):
    """The mean Dice of each recipe, of the default, of two centres alone, and of each setting."""
    dark = NUCLEI[name]
    recipes, ours = [], []
    for seed, (image, truth) in enumerate(pictures(folder, name)):
        image, truth = with_noise(image, seed) if noisy else image, truth > 0
        recipes.append(recipe_scores(image, truth, dark))
        runs = [{}, {"outline_objects": False}, *SETTINGS]
        ours.append([dice(cs.segment(image, **run).labels == 2 - dark, truth) for run in runs])
    default, plain, *settings = np.mean(ours, axis=0)
    return np.mean(recipes, axis=0), default, plain, np.array(settings)


def nuclei(folder):
    names = [blur + name for blur in ("", "blur + ") for name in THRESHOLDS]
    found = {key: nuclei_scores(folder, *key) for key in itertools.product(NUCLEI, (False, True))}
    labels, scores = [], []
    for (name, noisy), (recipes, default, plain, settings) in found.items():
        others = [(100 - s[3]) / (100 - s[0].max()) for key, s in found.items() if key[0] != name]
        left_out = settings[np.mean(others, axis=0).argmin()]
        labels.append([name, "noisy" if noisy else "clean", names[recipes.argmax()]])
        scores.append([recipes.max(), plain, default, left_out])
    header = ["set", "", "best rival", "its Dice", "outline_objects=False", "default", "left out"]
    rows = [[*label, *row] for label, row in zip(labels, np.round(scores, 1), strict=True)]
    print(markdown(header, rows))
    errors = 100 - np.array(scores)
    pooled, by_set = errors.mean(axis=0) / errors[:, 0].mean(), (errors / errors[:, :1]).mean(0)
    print(
        f"\nMean error over the best rivals' mean error: default {pooled[2]:.2f}, left out "
        f"{pooled[3]:.2f}. Mean row ratio: {by_set[2]:.2f}, {by_set[3]:.2f}."
    )


def solver_share(folder):
    """What each step adds on the nuclei: means over the sets."""
    rows = []
    for noisy in (False, True):
        by_set = []
        for name, dark in NUCLEI.items():
            scores = []
            for seed, (image, truth) in enumerate(pictures(folder, name)):
                image = with_noise(image, seed) if noisy else image
                result = cs.segment(image)
                alone = [cs.segment(image, preset=preset).labels for preset in PRESETS[:2]]
                # An image that needs no levelling is cut halfway between its centres.
                unvoted = cs.segment(image, spatial_strength=0, tidy=False).labels
                cut = 1 + (result.prepared > 0) if "levelling" in result.report.steps else unvoted
                found = *alone, cut, result.solver_labels, result.labels
                changed = 100 * np.mean(unvoted != result.solver_labels)
                scores.append([*(dice(each == 2 - dark, truth > 0) for each in found), changed])
            by_set.append(np.mean(scores, axis=0))
        rows.append(["noisy" if noisy else "clean", *np.mean(by_set, axis=0).round(2)])
    header = [
        "",
        "`paper`",
        "`solver`",
        "levelled, cut at 0",
        "levelled, C-KPCM-NLS",
        "and Potts smoothing",
    ]
    print(markdown([*header, "pixels that the votes change, %"], rows))


def empty_crop(image, truth):
    """A square at least 4 pixels from all nuclei, as large as there is one; else None."""
    near = ndimage.binary_dilation(truth > 0, iterations=4)
    for side in (160, 96, 64):
        corners = itertools.product(*(range(0, size - side + 1, 16) for size in truth.shape))
        squares = [np.s_[y : y + side, x : x + side] for y, x in corners]
        if free := [each for each in squares if not near[each].any()]:
            return image[free[len(free) // 2]]
    return None


def empty_fields(folder):
    def is_empty(image):
        return cs.segment(image).report.form == "an empty field"

    planes = [name for name in NUCLEI if name != "stardist_3d"]
    pairs = {name: list(pictures(folder, name)) for name in planes}
    plain = "dsb2018_fluorescence", "nih3t3_nuclei", "ctc_sim_timelapse", "stardist_2d"
    without = [x for name in plain for pair in pairs[name] if (x := empty_crop(*pair)) is not None]
    crops = "48-pixel crop", "emptiest 128-pixel crop"
    cut = [CHANGES[c](x, t > 0) for name in planes for x, t in pairs[name][::2] for c in crops]
    holding = [image for image, truth in cut if truth.any()]
    groups = {
        "Fluorescence crops of 64 to 160 pixels without a nucleus": without,
        "Crops of 48 and 128 pixels with one": holding,
        "The same, noisy": [with_noise(image, 0) for image in holding],
    }
    rows = [[title, len(images), sum(map(is_empty, images))] for title, images in groups.items()]
    print(markdown(["", "images", "called empty"], rows))


def other_microscopes(folder):
    """On up to three images of each set of planes, cut to 512 pixels a side."""
    sets = {
        name: [(x[:512, :512], t[:512, :512] > 0) for x, t in list(pictures(folder, name))[1:6:2]]
        for name in NUCLEI
        if not name.startswith("stardist")  # These hold one image each.
    }
    rows = []
    for title, change in {"none": lambda *pair: pair, **CHANGES}.items():
        by_set = []
        for name, pairs in sets.items():
            dark, scores = NUCLEI[name] ^ (title == "inverted"), []
            for image, truth in itertools.starmap(change, pairs):
                ours = dice(cs.segment(image).labels == 2 - dark, truth)
                scores.append([*recipe_scores(image, truth, dark), ours])
            *recipes, ours = np.mean(scores, axis=0)
            by_set.append([recipes[len(THRESHOLDS)], max(recipes), ours])
        rows.append([title, *np.mean(by_set, axis=0).round(1)])
    print(markdown(["change", "blur + Otsu", "best rival", "default"], rows))


def impulses(folder):
    scores = []
    for seed, (image, truth) in enumerate(pictures(folder, "dsb2018_fluorescence")):
        noisy = with_noise(image, seed, impulses=0.05)
        ours = (cs.segment(noisy, preset=preset).labels == 2 for preset in PRESETS)
        found = *ours, blur_and_otsu(median_first(noisy)), blur_and_otsu(noisy)
        scores.append([dice(each, truth > 0) for each in found])
    paper, solver, default, recipe, unfiltered = np.mean(scores, axis=0)
    print(
        f"dsb2018_fluorescence with noise and 5% impulses: Dice {default:.1f}, against "
        f"{recipe:.1f} for a 3x3 median, blur and Otsu, and {unfiltered:.1f} without the median. "
        f"`solver` has {solver:.1f}, and `paper` {paper:.1f}."
    )


def many_classes(folder):
    rows = []
    for name, count in {"wbc1": 3, "brainweb_1.5T": 3, "sandstone_microct": 4}.items():
        scores = []
        for image, truth in pictures(folder, name):
            truth = truth @ [1, 256, 256**2] if truth.ndim == 3 else truth
            inside = np.isin(truth, (1, 2, 3)) if "brain" in name else np.ones(truth.shape, bool)
            found = [cs.segment(image, n_clusters=count, mask=inside).labels[inside]]
            blurs = (ndimage.gaussian_filter(image / 1.0, (s, s, 0)[: image.ndim]) for s in (1, 2))
            for each in (image, median_first(image), *blurs):
                grey, values = as_grey(each)[inside], each[inside].reshape(inside.sum(), -1)
                found.append(KMeans(count, random_state=0).fit_predict(values))
                found.append(np.digitize(grey, filters.threshold_multiotsu(grey, count)))
            scores.append([accuracy(labels, truth[inside]) for labels in found])
        default, *peers = np.mean(scores, axis=0).round(1)
        rows.append([name, count, max(peers[::2]), max(peers[1::2]), default])
    print(markdown(["set", "classes", "k-means", "multi-Otsu", "default"], rows))


def generated(_):
    rows = []
    for variance in (0.04, 0.1):
        scores = []
        for seed in range(5):
            image, truth = discs(5, 8, 512, seed)
            noisy = cs.add_noise(image, gaussian_variance=variance, seed=seed)
            found = blur_and_otsu(noisy), cs.segment(noisy).labels == 2
            scores.append([dice(each, truth) for each in found])
        rows.append([f"0.4% foreground, variance {variance}", *np.mean(scores, axis=0).round(1)])
    print(markdown(["Dice", "blur + Otsu", "default"], rows))
    cases = list(itertools.product(range(2, 7), (1, 3), (0.003, 0.01, 0.02), (0, 0.05)))
    right = 0
    for seed, (count, n_channels, variance, salt_pepper) in enumerate(cases):
        image, _ = patchwork(count, n_channels, seed)
        noisy = cs.add_noise(image, gaussian_variance=variance, salt_pepper=salt_pepper, seed=seed)
        right += cs.segment(noisy, n_clusters="auto").model.n_labels == count
    print(f"\nThe automatic count is right on {right} of {len(cases)} images.")


SECTIONS = {
    section.__name__: section
    for section in (
        *(phantom, bird, nuclei, impulses, solver_share),
        *(other_microscopes, many_classes, empty_fields, generated),
    )
}

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--only", nargs="+", choices=SECTIONS, default=list(SECTIONS))
    given = arguments.parse_args()
    warnings.simplefilter("ignore", cs.ClusterSegWarning)
    for title in given.only:
        print(f"\n### {title}\n")
        SECTIONS[title](given.data)
