"""How well whole images and objects are sorted, beside k-means on plain features."""

import numpy as np
import scipy.io
from scipy import ndimage
from sklearn.cluster import KMeans
from sklearn.preprocessing import scale

import napari_clusterseg as cs
from tests.benchmarks import datasets, harness

METHODS = ("lkhr", "k-lrmc", "nomf-mvc")
MIXED = ("dsb2018_histology", "wbc1", "monuseg", "isbi2012_em", "brainweb_1.5T", "superalloy_sem")


def picture_sets(folder):
    """Yield (name, pictures, classes), shuffled."""
    rng = np.random.default_rng(0)
    for name in ("COIL20", "orl"):
        stored = scipy.io.loadmat(folder / "tables" / f"{name}.mat")
        order = rng.permutation(stored["gnd"].size)
        yield name, list(stored["fea"].T.reshape(-1, 32, 32).mT[order]), stored["gnd"][0, order]
    mixed = [
        (i, image) for i, s in enumerate(MIXED) for _, image, _ in datasets.microscopy(folder, s)
    ]
    classes, pictures = zip(*(mixed[at] for at in rng.permutation(len(mixed))), strict=True)
    yield "six microscopy sets", pictures, np.array(classes)


def cell_images(folder, name):
    """Yield (objects, image, each object's class) for the images that have both classes."""
    for _, image, truth in datasets.microscopy(folder, name):
        objects, count = ndimage.label(np.isin(truth, (1, 2)))
        classes = np.rint(ndimage.mean(truth, objects, np.arange(1, count + 1))).astype(int)
        if len(set(classes)) == 2:
            yield objects, image, classes


def agreement(labels, classes):
    """The adjusted Rand index: unlike the share that is right, it is 0 for a guess."""
    return cs.evaluate(labels + 1, classes + 1, reading="classes")["ari"]


def peer(features, classes):
    return agreement(
        KMeans(len(set(classes)), n_init=10, random_state=0).fit_predict(features), classes
    )


def picture_rows(folder, learned):
    for name, pictures, classes in picture_sets(folder):
        settings = {"n_clusters": len(set(classes)), "learned": learned}
        found = [cs.cluster_images(pictures, method, **settings) for method in METHODS]
        sides = [(np.divide((3, 32, 32), each.shape), each) for each in found[0].thumbnails]
        pixels = [ndimage.zoom(each, zoom, order=1).ravel() for zoom, each in sides]
        scores = [*(agreement(each.labels, classes) for each in found), peer(pixels, classes)]
        yield f"{name} ({len(pictures)})", *(f"{score:.2f}" for score in scores)


def object_rows(folder, learned):
    for name in ("deepliif_ihc", "deepliif_multichannel_if"):
        for views in (None, ["intensity"]):
            scores = []
            for objects, image, classes in cell_images(folder, name):
                settings = {"views": views, "n_clusters": 2, "learned": learned}
                found = [
                    cs.cluster_objects(objects, image, method, **settings) for method in METHODS
                ]
                table = cs.measure_objects(objects, image)
                table = table.filter(regex="intensity" if views else "^(?!label|centroid|touches)")
                ours = [agreement(each.labels, classes) for each in found]
                scores.append([*ours, peer(scale(table), classes)])
            title = f"{name}, {'intensity view' if views else 'all views'}"
            yield title, *(f"{score:.2f}" for score in np.mean(scores, axis=0))


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--learned", action="store_true", help="add the pretrained view")
    arguments = parser.parse_args()
    given = arguments.data, arguments.learned
    print(harness.markdown(["Images, ARI", *METHODS, "k-means on pixels"], picture_rows(*given)))
    print()
    header = ["Ki67 status of cells, ARI", *METHODS, "k-means on measurements"]
    print(harness.markdown(header, object_rows(*given)))


if __name__ == "__main__":
    main()
